//! qcow2, in one pass. Tables and clusters are taken in the order in which they lie in the file, so an image whose
//! tables come before their clusters, as `qemu-img convert` writes them, goes straight to the disk.

use std::{cmp::Reverse, collections::BinaryHeap, io::BufRead, ops::Range, thread};

use anyhow::{Context, Result, anyhow, ensure};

use corten_download::Chunks;

use super::{canvas::Canvas, rewind::Rewind};

const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const READS_AS_ZERO: u64 = 1;
const COMPRESSED: u64 = 1 << 62;
/// No other entry leads to the same cluster.
const SOLE: u64 = 1 << 63;
const DIRTY: u64 = 1;
const OTHER_COMPRESSION: u64 = 1 << 3;
/// How much is unpacked at once, on all cores.
const BATCH: usize = 4 << 20;
const BROKEN: &str = "the qcow2 image is damaged or cut short";

struct Header {
    cluster_bits: u32,
    size: u64,
    first_table: u64,
    is_zstd: bool,
}

impl Header {
    fn read(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.get(..105).context(BROKEN)?;
        let number =
            |at: usize, length: usize| bytes[at..at + length].iter().fold(0, |all, byte| all << 8 | u64::from(*byte));
        let (version, cluster_bits) = (number(4, 4), number(20, 4) as u32);
        let features = if version == 2 { 0 } else { number(72, 8) };
        ensure!(number(8, 8) == 0, "the image names a backing file; flatten it with `qemu-img convert`");
        ensure!(number(32, 4) == 0, "the image is encrypted");
        ensure!(
            matches!(version, 2 | 3) && features & !(DIRTY | OTHER_COMPRESSION) == 0,
            "the image is marked corrupt, or has an external data file or subclusters; rewrite it with `qemu-img convert`"
        );
        ensure!((9..=21).contains(&cluster_bits), BROKEN);
        let header = Self {
            cluster_bits,
            size: number(24, 8),
            first_table: number(40, 8),
            is_zstd: features & OTHER_COMPRESSION != 0,
        };
        ensure!(number(36, 4) >= header.size.div_ceil(header.span()) && header.first_table <= OFFSET, BROKEN);
        Ok(header)
    }

    fn cluster(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// How much of the disk one second-level table describes.
    fn span(&self) -> u64 {
        self.cluster() * self.cluster() / 8
    }
}

/// Something in the file that is still to be read.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    offset: u64,
    /// Where on the disk it, or what it describes, begins.
    at: u64,
    what: What,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum What {
    Table,
    Plain {
        is_sole: bool,
    },
    /// It is no longer than this.
    Packed(u32),
}

struct Packed {
    offset: u64,
    at: u64,
    bytes: Vec<u8>,
}

struct Writer<'a, 'b> {
    header: Header,
    file: Rewind<'a>,
    canvas: &'a mut Canvas<'b>,
    to_read: BinaryHeap<Reverse<Item>>,
    tables_left: usize,
    batch: Vec<Packed>,
    unpacked: Vec<u8>,
}

pub fn write(stream: &mut Chunks, canvas: &mut Canvas) -> Result<()> {
    let header = Header::read(stream.fill_buf()?)?;
    canvas.must_hold(header.size)?;
    let file = Rewind::new(stream, header.cluster() as usize, canvas.disk, header.size);
    let (to_read, batch, unpacked) = Default::default();
    let mut writer = Writer { header, file, canvas, to_read, tables_left: 0, batch, unpacked };
    writer.run()?;
    writer.canvas.zero(writer.file.litter())
}

impl Writer<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let (size, span, cluster) = (self.header.size, self.header.span(), self.header.cluster());
        for (covers, entry) in self.table(self.header.first_table, 0..size, span)? {
            match entry & OFFSET {
                0 => self.canvas.zero(covers)?,
                offset => self.to_read.push(Reverse(Item { offset, at: covers.start, what: What::Table })),
            }
        }
        self.tables_left = self.to_read.len();
        let mut bytes = Vec::new();
        while let Some(Reverse(Item { offset, at, what })) = self.to_read.pop() {
            // From here on the file is read in order.
            self.file.may_return = self.tables_left > 0;
            match what {
                What::Table => self.take_table(offset, at..size.min(at + span))?,
                What::Plain { is_sole } => {
                    bytes.clear();
                    let length = cluster.min(size - at);
                    ensure!(self.file.read(offset..offset + length, &mut bytes)? as u64 == length, BROKEN);
                    if is_sole {
                        self.file.used(offset..offset + cluster);
                    }
                    self.canvas.put(at, &bytes)?;
                }
                What::Packed(length) => {
                    let packed = self.batch.push_mut(Packed { offset, at, bytes: Vec::with_capacity(length as usize) });
                    self.file.read(offset..offset + u64::from(length), &mut packed.bytes)?;
                }
            }
            // While the file still has the batch's bytes in memory, so that they need not be staged.
            let is_old = self.batch.first().is_some_and(|first| offset > first.offset + BATCH as u64);
            if is_old || self.batch.len() * cluster as usize >= BATCH {
                self.unpack()?;
            }
        }
        self.unpack()
    }

    /// The entries of a table, each with the part of the disk that it is for.
    fn table(&mut self, offset: u64, covers: Range<u64>, each: u64) -> Result<Vec<(Range<u64>, u64)>> {
        let (length, mut bytes) = ((covers.end - covers.start).div_ceil(each) * 8, Vec::new());
        ensure!(self.file.read(offset..offset + length, &mut bytes)? as u64 == length, BROKEN);
        self.file.used(offset..offset + length);
        let parts = covers.clone().step_by(each as usize).map(|at| at..covers.end.min(at + each));
        Ok(parts.zip(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes)).collect())
    }

    fn take_table(&mut self, offset: u64, covers: Range<u64>) -> Result<()> {
        for (covers, entry) in self.table(offset, covers, self.header.cluster())? {
            let (offset, what) = if entry & COMPRESSED != 0 {
                let offset_bits = 70 - self.header.cluster_bits;
                let (offset, sectors) = (entry & ((1 << offset_bits) - 1), (entry & (COMPRESSED - 1)) >> offset_bits);
                (offset, What::Packed(((sectors + 1) * 512 - offset % 512) as u32))
            } else if entry & OFFSET == 0 || entry & READS_AS_ZERO != 0 {
                self.canvas.zero(covers)?;
                continue;
            } else {
                (entry & OFFSET, What::Plain { is_sole: entry & SOLE != 0 })
            };
            self.to_read.push(Reverse(Item { offset, at: covers.start, what }));
        }
        self.tables_left -= 1;
        Ok(())
    }

    fn unpack(&mut self) -> Result<()> {
        let (cluster, is_zstd) = (self.header.cluster() as usize, self.header.is_zstd);
        self.unpacked.resize(self.batch.len() * cluster, 0);
        let share = self.batch.len().div_ceil(thread::available_parallelism()?.get().min(8)).max(1);
        let lengths = thread::scope(|scope| {
            let shares = self.batch.chunks(share).zip(self.unpacked.chunks_mut(share * cluster));
            let threads: Vec<_> = shares.map(|(from, to)| scope.spawn(move || unpack(from, to, is_zstd))).collect();
            threads.into_iter().map(|thread| thread.join().ok().flatten()).collect::<Option<Vec<_>>>()
        });
        let lengths = lengths.ok_or_else(|| anyhow!(BROKEN))?.concat();
        for ((packed, length), bytes) in self.batch.drain(..).zip(lengths).zip(self.unpacked.chunks(cluster)) {
            self.file.used(packed.offset..packed.offset + length);
            self.canvas.put(packed.at, &bytes[..cluster.min((self.header.size - packed.at) as usize)])?;
        }
        Ok(())
    }
}

/// Returns the true length of each, which the tables give only to within a sector.
fn unpack(from: &[Packed], to: &mut [u8], is_zstd: bool) -> Option<Vec<u64>> {
    let (mut deflate, mut zstd) = (flate2::Decompress::new(false), zstd::bulk::Decompressor::new().ok()?);
    let one = |(Packed { bytes, .. }, cluster): (&Packed, &mut [u8])| {
        let (read, written) = if is_zstd {
            let length = zstd::zstd_safe::find_frame_compressed_size(bytes).ok()?;
            (length as u64, zstd.decompress_to_buffer(&bytes[..length], cluster).ok()? as u64)
        } else {
            deflate.reset(false);
            deflate.decompress(bytes, cluster, flate2::FlushDecompress::Finish).ok()?;
            (deflate.total_in(), deflate.total_out())
        };
        (written == cluster.len() as u64).then_some(read)
    };
    let cluster = to.len() / from.len();
    from.iter().zip(to.chunks_mut(cluster)).map(one).collect()
}
