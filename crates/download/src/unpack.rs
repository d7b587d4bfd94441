//! Takes off compression and archives, one after another. The content says which, whatever the file is called.

use std::{
    io::{self, BufRead, Read},
    thread::available_parallelism,
};

use liblzma::{bufread::XzDecoder, stream::MtStreamBuilder};

use crate::{Chunks, chunks::Outlet};

const DEEPEST: usize = 4;
/// What lies beside the image in an archive.
const NOTES: [&str; 9] = [".ovf", ".mf", ".cert", ".nvram", ".txt", ".md", ".json", ".sha256", ".asc"];
/// No disk image is smaller.
const SMALLEST: u64 = 32 << 10;
/// Past this it takes fewer threads, since a server may have only 512 MiB.
const XZ_MEMORY: u64 = 128 << 20;

type Unpack = fn(&mut Chunks, &Outlet) -> io::Result<()>;

fn unpacker(start: &[u8]) -> Option<Unpack> {
    Some(match start {
        [0x1f, 0x8b, ..] => |from, to| to.send_all(flate2::bufread::MultiGzDecoder::new(from)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => unxz,
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => |from, to| to.send_all(bzip2::bufread::MultiBzDecoder::new(from)),
        // The second is a frame to skip, which pzstd puts first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => |from, to| {
            let mut decoder = zstd::Decoder::with_buffer(from)?;
            decoder.window_log_max(31)?;
            to.send_all(decoder)
        },
        [b'P', b'K', 3, 4, ..] => unzip,
        _ if start.get(257..262) == Some(b"ustar") => untar,
        _ => return None,
    })
}

pub fn is_packed(start: &[u8]) -> bool {
    unpacker(start).is_some()
}

/// Of an archive, the first file that may be an image. It ends only once `stream` has.
pub fn unpacked(mut stream: Chunks) -> io::Result<Chunks> {
    for _ in 0..DEEPEST {
        let Some(unpack) = unpacker(stream.fill_buf()?) else { return Ok(stream) };
        stream = Chunks::produced(move |outlet| unpack(&mut stream, outlet).and_then(|()| stream.drain()));
    }
    Err(io::Error::other("the image is packed too many times over"))
}

/// On all cores, if it was packed on several. That decoder takes one stream at a time.
fn unxz(from: &mut Chunks, to: &Outlet) -> io::Result<()> {
    let mut options = MtStreamBuilder::new();
    options.threads(available_parallelism()?.get() as u32).memlimit_threading(XZ_MEMORY).memlimit_stop(u64::MAX);
    while let Some(next) = from.fill_buf()?.first() {
        match next {
            0 => from.consume(1),
            _ => to.send_all(XzDecoder::new_stream(&mut *from, options.decoder()?))?,
        }
    }
    Ok(())
}

fn may_be_image(name: &str, size: u64) -> bool {
    size >= SMALLEST && !NOTES.iter().any(|ending| name.to_lowercase().ends_with(ending))
}

fn none_within() -> io::Error {
    io::Error::other("the archive holds no image")
}

fn untar(from: &mut Chunks, to: &Outlet) -> io::Result<()> {
    for entry in tar::Archive::new(from).entries()? {
        let entry = entry?;
        if may_be_image(&String::from_utf8_lossy(&entry.path_bytes()), entry.size()) {
            let size = entry.size();
            let mut whole = entry.take(size);
            to.send_all(&mut whole)?;
            return if whole.limit() == 0 { Ok(()) } else { Err(io::Error::other("the archive is cut short")) };
        }
    }
    Err(none_within())
}

fn unzip(from: &mut Chunks, to: &Outlet) -> io::Result<()> {
    let unreadable = |error| {
        io::Error::other(format!(
            "the zip archive cannot be read as it arrives ({error}); pack the image with gzip or zstd"
        ))
    };
    while let Some(entry) = zip::read::read_zipfile_from_stream(from).map_err(unreadable)? {
        if may_be_image(&String::from_utf8_lossy(entry.name_raw()), entry.size()) {
            return to.send_all(entry);
        }
    }
    Err(none_within())
}
