//! Formats that qemu-img reads for us. They cannot stream, so the file is first staged in the second half of the disk.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use corten_agent_protocol::Route;
use corten_download::{Chunks, Client};
use serde_json::{Value, json};

use super::{canvas::Canvas, write_raw};
use crate::{disk::Disk, run};

const MIB: u64 = 1 << 20;
const TOOL_FOLDER: &str = "/run/tools";

/// By qemu-img's name. A fixed VHD is a raw image with a footer, and needs no converting.
pub fn format(start: &[u8]) -> Option<&'static str> {
    let signatures: [(usize, &[u8], _); 4] =
        [(0, b"KDMV", "vmdk"), (64, b"\x7f\x10\xda\xbe", "vdi"), (0, b"conectix", "vpc"), (0, b"vhdxfile", "vhdx")];
    let found = signatures.into_iter().find(|(at, magic, _)| start.get(*at..).is_some_and(|it| it.starts_with(magic)));
    found.map(|(.., format)| format)
}

/// Of a fixed VHD that has been written up to `end`.
pub fn remove_footer(disk: &Disk, end: u64) -> Result<()> {
    let (start, mut footer) = (end.saturating_sub(512), [0; 512]);
    disk.read(start, &mut footer)?;
    if format(&footer) == Some("vpc") { disk.zero(start..end).and_then(|()| disk.sync()) } else { Ok(()) }
}

/// Few images need it, so it is not in memory until one does.
pub fn program(client: &Client, route: &Route) -> Result<PathBuf> {
    let fetched = Path::new(TOOL_FOLDER).join("qemu-img");
    match &route.tools {
        _ if fetched.exists() => {}
        Some(url) if run("qemu-img", &["--version"]).is_err() => {
            let tools = zstd::Decoder::with_buffer(client.open(url)?.bytes)?;
            let partial = format!("{TOOL_FOLDER}.partial");
            tar::Archive::new(tools).unpack(&partial).context("cannot unpack qemu-img")?;
            std::fs::rename(partial, TOOL_FOLDER)?;
        }
        _ => return Ok("qemu-img".into()),
    }
    Ok(fetched)
}

pub fn write(format: &str, mut stream: Chunks, mut canvas: Canvas, qemu_img: &Path) -> Result<()> {
    let (disk, progress) = (canvas.disk, canvas.progress);
    let start = disk.size / 2 / MIB * MIB;
    let limit = || format!("an image in this format may take up half of the disk, {} MiB", start / MIB);
    let end = write_raw(&mut stream, &mut canvas, start).with_context(limit)?.next_multiple_of(512);
    canvas.finish()?;

    let window = |offset: u64, size: u64| {
        let driver = if disk.is_device() { "host_device" } else { "file" };
        json!({ "driver": "raw", "offset": offset, "size": size, "file": { "driver": driver, "filename": disk.path, "locking": "off" } })
    };
    let source = format!("json:{}", json!({ "driver": format, "file": window(start, end - start) }));
    let facts: Value = serde_json::from_str(&run(qemu_img, &["info", "--output=json", &source])?)?;
    ensure!(facts["backing-filename"].is_null(), "the image names a backing file; flatten it with `qemu-img convert`");
    let size = facts["virtual-size"].as_u64().filter(|size| *size <= start).with_context(limit)?;
    progress.begin(format!("converting the image from {format}"), None);
    run(qemu_img, &["convert", "-n", "-t", "writeback", "-O", "raw", &source, &format!("json:{}", window(0, size))])?;
    disk.zero(start..end)?;
    disk.sync()
}
