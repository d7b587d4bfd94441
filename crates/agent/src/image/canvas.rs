//! The disk while an image is being put on it: unbootable until the end, and spared the writing of zeros.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::{
    disk::{Disk, ZEROS},
    progress::Progress,
};

const HEAD: usize = 1 << 20;
const BETWEEN_PUSHES: usize = 32 << 20;

pub struct Canvas<'a> {
    pub disk: &'a Disk,
    pub progress: &'a Progress,
    head: Vec<u8>,
    /// A run that may yet grow.
    zeros: Range<u64>,
    unpushed: usize,
}

impl<'a> Canvas<'a> {
    pub fn new(disk: &'a Disk, progress: &'a Progress) -> Result<Self> {
        let head = vec![0; HEAD.min(disk.size as usize)];
        disk.write(0, &head)?;
        Ok(Self { disk, progress, head, zeros: 0..0, unpushed: 0 })
    }

    pub fn must_hold(&self, size: u64) -> Result<()> {
        ensure!(size <= self.disk.size, "the image is larger than the disk's {} MiB", self.disk.size >> 20);
        Ok(())
    }

    pub fn put(&mut self, mut at: u64, mut bytes: &[u8]) -> Result<()> {
        self.progress.go_on()?;
        self.must_hold(at + bytes.len() as u64)?;
        if let Some(head) = self.head.get_mut(at as usize..) {
            let length = head.len().min(bytes.len());
            head[..length].copy_from_slice(&bytes[..length]);
            (at, bytes) = (at + length as u64, &bytes[length..]);
        }
        let is_zero = |block: &[u8]| *block == ZEROS[..block.len()];
        while let Some(first) = bytes.chunks(ZEROS.len()).next() {
            let zero = is_zero(first);
            let alike = bytes.chunks(ZEROS.len()).skip(1).take_while(|block| is_zero(block) == zero);
            let (run, rest) = bytes.split_at(first.len() + alike.map(<[u8]>::len).sum::<usize>());
            if zero { self.zero(at..at + run.len() as u64) } else { self.write(at, run) }?;
            (at, bytes) = (at + run.len() as u64, rest);
        }
        Ok(())
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        self.unpushed += bytes.len();
        if self.unpushed > BETWEEN_PUSHES {
            self.disk.push();
            self.unpushed = 0;
        }
        self.disk.write(at, bytes)
    }

    pub fn zero(&mut self, range: Range<u64>) -> Result<()> {
        if range.start == self.zeros.end {
            self.zeros.end = range.end;
            return Ok(());
        }
        self.disk.zero(std::mem::replace(&mut self.zeros, range))
    }

    pub fn finish(self) -> Result<()> {
        self.disk.zero(self.zeros)?;
        self.disk.sync()?;
        self.progress.go_on()?;
        self.disk.write(0, &self.head)?;
        self.disk.sync()
    }
}
