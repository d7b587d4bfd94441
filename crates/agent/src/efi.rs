//! The firmware's boot entry for the disk, without which many servers would not look there.

use anyhow::{Context, Result};
use corten_agent_protocol::Disk as Described;
use fatfs::{FileSystem, FsOptions};

use crate::{disk::Disk, inventory::Server, partitions, run};

const LABEL: &str = "corten";
/// In a distribution's own folder. Otherwise it is the loader for removable media.
const LOADERS: [&str; 3] = ["shimx64.efi", "grubx64.efi", "BOOTX64.EFI"];

/// Removes our earlier entry, and puts a new one first if there is an `installed` disk.
pub fn set_boot_entry(server: &Server, described: &Described, installed: Option<&Disk>) -> Result<()> {
    if !server.root.join("sys/firmware/efi").exists() {
        return Ok(());
    }
    for line in run("efibootmgr", &[])?.lines().filter(|line| line.split_whitespace().nth(1) == Some(LABEL)) {
        run("efibootmgr", &["--bootnum", line.get(4..8).unwrap_or_default(), "--delete-bootnum"])?;
    }
    let Some(disk) = installed else { return Ok(()) };
    let partition =
        partitions::read(disk).into_iter().find(|it| it.is_efi).context("the image has no EFI partition")?;
    let files = FileSystem::new(disk.window(partition.bytes), FsOptions::new())?;
    let mut folders: Vec<_> = files.root_dir().open_dir("EFI")?.iter().flatten().map(|it| it.file_name()).collect();
    folders.sort_by_key(|folder| folder.eq_ignore_ascii_case("BOOT"));
    let candidates = folders.iter().flat_map(|folder| {
        let loaders = if folder.eq_ignore_ascii_case("BOOT") { &LOADERS[2..] } else { &LOADERS[..2] };
        loaders.iter().map(move |loader| format!("EFI/{folder}/{loader}"))
    });
    let loader = candidates.into_iter().find(|path| files.root_dir().open_file(path).is_ok());
    let loader = format!("/{}", loader.context("the image's EFI partition has no boot loader")?).replace('/', "\\");
    let part = partition.number.to_string();
    run("efibootmgr", &["--create", "--disk", &described.name, "--part", &part, "--label", LABEL, "--loader", &loader])
        .map(drop)
}
