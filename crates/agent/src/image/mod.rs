//! Writes an image to a disk as it arrives. Its content says what format it is in, whatever it is called.

mod canvas;
mod qcow2;
mod rewind;

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail};
use canvas::Canvas;
use corten_agent_protocol::{Image, Route};

use crate::{
    disk::Disk,
    download::{self, Chunks},
    progress::Progress,
};

/// Returns the image's size. The disk's first megabyte, without which it cannot boot, is written last, and only if the
/// digest is right.
pub fn write(image: &Image, route: &Route, disk: &Disk, progress: &Progress) -> Result<u64> {
    let mut stream = unpacked(download::open(image, route, progress)?)?;
    let mut canvas = Canvas::new(disk, progress)?;
    let size = match stream.fill_buf()? {
        [] => bail!("the image is empty"),
        [b'Q', b'F', b'I', 0xfb, ..] => qcow2::write(&mut stream, &mut canvas)?,
        start => match other_format(start) {
            Some(format) => bail!("the image is {format}; convert it to raw or qcow2"),
            None => write_raw(&mut stream, &mut canvas)?,
        },
    };
    // The digest is checked at the very end.
    io::copy(&mut stream, &mut io::sink())?;
    canvas.finish()?;
    Ok(size)
}

fn other_format(start: &[u8]) -> Option<&'static str> {
    let signatures: [(usize, &[u8], _); 7] = [
        (0, b"KDMV", "in VMDK format"),
        (0, b"# Disk DescriptorFile", "in VMDK format"),
        (64, b"\x7f\x10\xda\xbe", "in VDI format"),
        (0, b"conectix", "in VHD format"),
        (0, b"vhdxfile", "in VHDX format"),
        (0, b"PK\x03\x04", "a zip archive"),
        (257, b"ustar", "a tar archive"),
    ];
    let found = signatures.into_iter().find(|(at, magic, _)| start.get(*at..).is_some_and(|it| it.starts_with(magic)));
    found.map(|(.., format)| format)
}

fn write_raw(stream: &mut Chunks, canvas: &mut Canvas) -> Result<u64> {
    let mut at = 0;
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

fn unpacked(mut packed: Chunks) -> Result<Chunks> {
    Ok(match packed.fill_buf()? {
        [0x1f, 0x8b, ..] => decode(flate2::bufread::MultiGzDecoder::new(packed), |it| it.get_mut()),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            decode(liblzma::bufread::XzDecoder::new_multi_decoder(packed), |it| it.get_mut())
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => decode(bzip2::bufread::MultiBzDecoder::new(packed), |it| it.get_mut()),
        // The second is a frame to skip, which pzstd puts first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            decoder.window_log_max(31)?;
            decode(decoder, |it| it.get_mut())
        }
        _ => packed,
    })
}

fn decode<D: Read + Send + 'static>(decoder: D, source: fn(&mut D) -> &mut Chunks) -> Chunks {
    Chunks::of(Draining { decoder, source })
}

/// Ends only once its source has, so that no decoder can stop short of the digest's check.
struct Draining<D> {
    decoder: D,
    source: fn(&mut D) -> &mut Chunks,
}

impl<D: Read> Read for Draining<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Ok(0) => io::copy((self.source)(&mut self.decoder), &mut io::sink()).map(|_| 0),
            read => read,
        }
    }
}
