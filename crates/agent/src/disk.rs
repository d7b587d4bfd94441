//! A disk, and windows on it.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};

pub static ZEROS: [u8; 64 << 10] = [0; _];

pub struct Disk {
    file: File,
    pub path: PathBuf,
    pub size: u64,
    pub sector: u64,
}

impl Disk {
    pub fn open(path: &Path, sector: u64) -> Result<Self> {
        let opened = File::options().read(true).write(true).open(path);
        let mut file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { size: file.seek(SeekFrom::End(0))?, file, path: path.into(), sector })
    }

    pub fn is_device(&self) -> bool {
        self.file.metadata().is_ok_and(|facts| !facts.is_file())
    }

    pub fn read(&self, at: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, at).context("cannot read the disk")
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, at).context("cannot write to the disk")
    }

    /// The disk does it by itself where it can.
    pub fn zero(&self, range: Range<u64>) -> Result<()> {
        let (length, hole) =
            (range.end.saturating_sub(range.start), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        if length > ZEROS.len() as u64 && fallocate(&self.file, hole, range.start, length).is_ok() {
            return Ok(());
        }
        let mut starts = range.clone().step_by(ZEROS.len());
        starts.try_for_each(|at| self.write(at, &ZEROS[..ZEROS.len().min((range.end - at) as usize)]))
    }

    /// Has the kernel start on what is written so far, and forget what it has finished.
    pub fn push(&self) {
        let _ = fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().context("the disk did not take what was written")
    }

    pub fn window(&self, bytes: Range<u64>) -> Window<'_> {
        Window { file: &self.file, position: 0, start: bytes.start, length: bytes.end - bytes.start }
    }

    pub fn whole(&self) -> Window<'_> {
        self.window(0..self.size)
    }
}

/// A part of a disk as a file, which nothing can read or write beyond.
pub struct Window<'a> {
    file: &'a File,
    start: u64,
    length: u64,
    position: u64,
}

impl Window<'_> {
    fn room(&self, wanted: usize) -> usize {
        self.length.saturating_sub(self.position).min(wanted as u64) as usize
    }
}

impl Read for Window<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.room(buffer.len());
        self.file.read_at(&mut buffer[..room], self.start + self.position).inspect(|read| self.position += *read as u64)
    }
}

impl Write for Window<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write_at(&bytes[..self.room(bytes.len())], self.start + self.position);
        written.inspect(|written| self.position += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.filter(|position| *position <= self.length).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
