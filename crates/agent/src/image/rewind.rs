//! Reads a stream at any offset. The latest few megabytes are in memory, and whatever leaves them without having been
//! used up is staged at the tail of the disk, beyond the image.

use std::{
    collections::{HashMap, VecDeque},
    io::Read,
    ops::Range,
};

use anyhow::{Context, Result, ensure};

use crate::disk::Disk;

const RECENT: usize = 12 << 20;
/// Enough for the tables that a well-ordered image passes on the way, so that it needs no room on the disk.
const STAGED_IN_MEMORY: usize = 8 << 20;

pub struct Rewind<'a> {
    stream: &'a mut dyn Read,
    disk: &'a Disk,
    block: usize,
    recent: VecDeque<Block>,
    /// The number of the first of `recent`.
    first: u64,
    staged: HashMap<u64, Staged>,
    in_memory: usize,
    /// Where blocks may be staged. It is filled from its end.
    room: Range<u64>,
    /// False once nothing that has passed can be asked for.
    pub may_return: bool,
}

struct Block {
    bytes: Vec<u8>,
    used: usize,
}

enum Staged {
    Memory(Vec<u8>),
    Disk(u64),
}

impl<'a> Rewind<'a> {
    pub fn new(stream: &'a mut dyn Read, block: usize, disk: &'a Disk, image_size: u64) -> Self {
        let (recent, staged, room) = (VecDeque::new(), HashMap::new(), image_size..disk.size);
        Self { stream, disk, block, recent, first: 0, staged, in_memory: 0, room, may_return: true }
    }

    /// Appends the bytes of `range` to `to`. Returns how many there were: the stream may end sooner.
    pub fn read(&mut self, range: Range<u64>, to: &mut Vec<u8>) -> Result<usize> {
        let before = to.len();
        for (number, part) in self.parts(range) {
            while number >= self.first + self.recent.len() as u64 {
                if !self.advance()? {
                    return Ok(to.len() - before);
                }
            }
            let bytes = match (number.checked_sub(self.first), self.staged.get(&number)) {
                (Some(index), _) => &self.recent[index as usize].bytes,
                (None, Some(Staged::Memory(bytes))) => bytes,
                (None, staged) => {
                    let at = staged.and_then(|it| if let Staged::Disk(at) = it { Some(*at) } else { None });
                    let at = at.context("the image uses a cluster twice; rewrite it with `qemu-img convert`")?;
                    let start = to.len();
                    to.resize(start + part.len(), 0);
                    self.disk.read(at + part.start as u64, &mut to[start..])?;
                    continue;
                }
            };
            to.extend_from_slice(&bytes[part.start.min(bytes.len())..part.end.min(bytes.len())]);
        }
        Ok(to.len() - before)
    }

    /// These bytes will not be asked for again.
    pub fn used(&mut self, range: Range<u64>) {
        for (number, part) in self.parts(range) {
            let block = number.checked_sub(self.first).and_then(|index| self.recent.get_mut(index as usize));
            block.into_iter().for_each(|block| block.used += part.len());
        }
    }

    /// The blocks that `range` touches, with its part of each.
    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> + use<> {
        let block = self.block as u64;
        (range.start / block..range.end.div_ceil(block)).map(move |number| {
            let start = number * block;
            (number, range.start.saturating_sub(start) as usize..(range.end - start).min(block) as usize)
        })
    }

    fn advance(&mut self) -> Result<bool> {
        let mut bytes = Vec::new();
        if self.recent.len() * self.block >= RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            bytes = oldest.bytes;
            if self.may_return && oldest.used < bytes.len() {
                self.stage(&bytes)?;
            }
            self.first += 1;
        }
        bytes.clear();
        bytes.reserve_exact(self.block);
        if self.stream.take(self.block as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(false);
        }
        self.recent.push_back(Block { bytes, used: 0 });
        Ok(true)
    }

    fn stage(&mut self, bytes: &[u8]) -> Result<()> {
        let staged = if self.in_memory < STAGED_IN_MEMORY {
            self.in_memory += bytes.len();
            Staged::Memory(bytes.into())
        } else {
            ensure!(
                self.room.end - self.room.start >= self.block as u64,
                "the image's clusters are out of order, and the disk has no room to stage them; rewrite it with `qemu-img convert`"
            );
            self.room.end -= self.block as u64;
            self.disk.write(self.room.end, bytes)?;
            Staged::Disk(self.room.end)
        };
        self.staged.insert(self.first, staged);
        Ok(())
    }

    /// The part of the disk that was used for staging.
    pub fn litter(&self) -> Range<u64> {
        self.room.end..self.disk.size
    }
}
