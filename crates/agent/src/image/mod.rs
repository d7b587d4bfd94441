//! Writes an image to a disk as it arrives. Its content says what format it is in, whatever it is called.

mod canvas;
mod convert;
mod digest;
mod qcow2;
mod rewind;

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail};
use canvas::Canvas;
use corten_agent_protocol::{Image, Route};
use corten_download::{Chunks, Client, unpacked};

use crate::{disk::Disk, progress::Progress};

const LONGEST_DESCRIPTOR: u64 = 1 << 20;

/// The disk's first megabyte, without which it cannot boot, is written only once the digest has been found right.
pub fn write(image: &Image, route: &Route, disk: &Disk, progress: &Progress) -> Result<()> {
    let client = Client::new(route)?;
    let mut stream = unpacked(digest::download(image, &client, progress)?)?;
    if is_ovf(stream.fill_buf()?) {
        let image = Image { url: disk_of_ovf(&mut stream, &image.url)?, checksum: None };
        stream = unpacked(digest::download(&image, &client, progress)?)?;
    }
    let mut canvas = Canvas::new(disk, progress)?;
    let mut raw_end = 0;
    match stream.fill_buf()? {
        [] => bail!("the image is empty"),
        [b'Q', b'F', b'I', 0xfb, ..] => qcow2::write(&mut stream, &mut canvas)?,
        start if start.starts_with(b"# Disk DescriptorFile") => {
            bail!("the VMDK is only a list of other files; make one file of it")
        }
        start => match convert::format(start) {
            Some(format) => return convert::write(format, stream, canvas, &convert::program(&client, route)?),
            None => raw_end = write_raw(&mut stream, &mut canvas, 0)?,
        },
    }
    stream.drain()?;
    canvas.finish()?;
    convert::remove_footer(disk, raw_end)
}

/// Returns where it ends.
fn write_raw(stream: &mut Chunks, canvas: &mut Canvas, mut at: u64) -> Result<u64> {
    loop {
        let chunk = stream.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(at);
        }
        canvas.put(at, chunk)?;
        stream.consume(length);
        at += length as u64;
    }
}

fn is_ovf(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&start[..start.len().min(4096)]);
    text.trim_start_matches('\u{feff}').trim_start().starts_with('<') && text.contains("Envelope")
}

/// The URL of the first disk, which lies beside the descriptor.
fn disk_of_ovf(stream: &mut Chunks, url: &str) -> Result<String> {
    let mut text = String::new();
    stream.take(LONGEST_DESCRIPTOR).read_to_string(&mut text)?;
    stream.drain()?;
    let document = roxmltree::Document::parse(&text).context("the OVF descriptor is not XML")?;
    let named = |tag: &'static str| document.descendants().filter(move |node| node.tag_name().name() == tag);
    let attribute = |node: roxmltree::Node, name: &str| {
        node.attributes().find(|it| it.name() == name).map(|it| it.value().to_owned())
    };
    let id = named("Disk").find_map(|disk| attribute(disk, "fileRef"));
    let file = named("File")
        .find(|file| id.is_none() || attribute(*file, "id") == id)
        .and_then(|file| attribute(file, "href"));
    Ok(url::Url::parse(url)?.join(&file.context("the OVF descriptor names no disk")?)?.into())
}
