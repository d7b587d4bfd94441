//! Reads an ISO 9660 volume, and makes a view of it with files changed and added. What is new goes after the volume's
//! end, and directory records are pointed at it, so all the rest is served from where it is.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Context, Result, ensure};
use corten_agent_protocol::Files;

use super::piece::Piece;

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16;
/// Places in a volume descriptor.
const LABEL: Range<usize> = 40..72;
const SECTORS: usize = 80;
const ROOT: Range<usize> = 156..190;
/// In a directory record: the extent's sector and length, each in both byte orders.
const EXTENT: usize = 2;
const LONGEST_READ: u64 = 1 << 20;
/// Drives read ahead, and some BMCs refuse a very small image.
const PADDING: usize = 300 << 10;

pub struct Volume {
    stock: Piece,
    /// The plain one, and Joliet's if there is one.
    pub trees: Vec<Tree>,
    /// By their place in the stock volume.
    patches: BTreeMap<u64, Vec<u8>>,
    tail: Vec<u8>,
}

#[derive(Clone)]
pub struct Tree {
    descriptor: u64,
    is_joliet: bool,
    pub root: Range<u64>,
}

pub struct Entry {
    /// In lower case, and without a version.
    pub name: String,
    pub extent: Range<u64>,
    pub is_folder: bool,
    at: u64,
    record: Vec<u8>,
}

fn both_orders(number: u64) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn extent_bytes(extent: &Range<u64>) -> Vec<u8> {
    [both_orders(extent.start / SECTOR as u64), both_orders(extent.end - extent.start)].concat()
}

fn extent_of(record: &[u8]) -> Option<Range<u64>> {
    let number = |at: usize| Some(u64::from(u32::from_le_bytes(*record.get(at..)?.first_chunk()?)));
    let start = number(EXTENT)? * SECTOR as u64;
    Some(start..start + number(EXTENT + 8)?)
}

fn record(name: &[u8], extent: &Range<u64>, is_folder: bool, extra: &[u8]) -> Vec<u8> {
    let (date, flags) = ([100, 1, 1, 0, 0, 0, 0], [if is_folder { 2 } else { 0 }, 0, 0, 1, 0, 0, 1, name.len() as u8]);
    let mut record = [&[0, 0], &extent_bytes(extent)[..], &date, &flags, name].concat();
    for part in [extra, &[]] {
        record.resize(record.len().next_multiple_of(2), 0);
        record.extend_from_slice(part);
    }
    record[0] = record.len() as u8;
    record
}

impl Tree {
    fn encoded(&self, text: &str) -> Vec<u8> {
        if self.is_joliet { text.encode_utf16().flat_map(u16::to_be_bytes).collect() } else { text.into() }
    }

    /// With its name and mode also in Rock Ridge's form, which is the one that counts where a volume has it.
    fn named_record(&self, name: &str, extent: &Range<u64>, is_folder: bool) -> Vec<u8> {
        let owner = [if is_folder { 0o040555 } else { 0o100555 }, 1, 0, 0].map(both_orders).concat();
        let rock_ridge = [b"PX\x24\x01", &owner[..], b"NM", &[5 + name.len() as u8, 1, 0], name.as_bytes()].concat();
        let versioned = if is_folder { name.into() } else { format!("{name};1") };
        record(&self.encoded(&versioned), extent, is_folder, if self.is_joliet { &[] } else { &rock_ridge })
    }
}

impl Volume {
    pub fn open(stock: Piece) -> Result<Self> {
        let mut volume = Self { stock, trees: Vec::new(), patches: BTreeMap::new(), tail: Vec::new() };
        let start = (FIRST_DESCRIPTOR * SECTOR) as u64;
        let descriptors = volume.stock.part(start..start + 8 * SECTOR as u64).read_blocking()?;
        ensure!(descriptors.starts_with(b"\x01CD001"), "it is not an ISO image");
        for (bytes, descriptor) in
            descriptors.as_chunks::<SECTOR>().0.iter().zip((start..).step_by(SECTOR)).take_while(|(it, _)| it[0] != 255)
        {
            let is_joliet = bytes[0] == 2 && bytes[88..].starts_with(b"%/");
            let root = extent_of(&bytes[ROOT]).filter(|_| bytes[0] == 1 || is_joliet);
            volume.trees.extend(root.map(|root| Tree { descriptor, is_joliet, root }));
        }
        ensure!(!volume.trees.is_empty(), "it is cut short");
        Ok(volume)
    }

    pub fn blank() -> Result<Self> {
        let root = ((FIRST_DESCRIPTOR + 2) * SECTOR) as u64..((FIRST_DESCRIPTOR + 3) * SECTOR) as u64;
        let [this, parent] = [0, 1].map(|name| record(&[name], &root, true, &[]));
        let (mut bytes, first) = (vec![0; root.end as usize], FIRST_DESCRIPTOR * SECTOR);
        // One volume in the set, and the size of a sector.
        let sizes = [1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0];
        for (at, part) in [
            (first, &b"\x01CD001\x01"[..]),
            (first + 120, &sizes),
            (first + ROOT.start, &this),
            (first + 881, &[1]),
            (first + SECTOR, b"\xffCD001\x01"),
            (root.start as usize, &[this.clone(), parent].concat()),
        ] {
            bytes[at..][..part.len()].copy_from_slice(part);
        }
        Self::open(bytes.into())
    }

    pub fn part(&self, extent: Range<u64>) -> Piece {
        self.stock.part(extent)
    }

    /// Of the stock volume, as it has been patched.
    pub fn read(&self, extent: &Range<u64>) -> Result<Vec<u8>> {
        ensure!(
            extent.end - extent.start <= LONGEST_READ && extent.end <= self.stock.length(),
            "it is damaged, or cut short"
        );
        let mut bytes = self.part(extent.clone()).read_blocking()?.to_vec();
        for (at, patch) in self.patches.range(extent.clone()) {
            bytes[(at - extent.start) as usize..].iter_mut().zip(patch).for_each(|(old, new)| *old = *new);
        }
        Ok(bytes)
    }

    /// The first two are the folder itself and its parent.
    pub fn entries(&self, tree: &Tree, folder: &Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        // A record never crosses into the next sector.
        for (mut rest, mut at) in self.read(folder)?.chunks(SECTOR).zip((folder.start..).step_by(SECTOR)) {
            while let Some((record, after)) =
                rest.first().and_then(|length| rest.split_at_checked(usize::from(*length)))
                && let Some(name) = record.get(32).and_then(|length| record.get(33..33 + usize::from(*length)))
            {
                let name: String = name
                    .iter()
                    .skip(tree.is_joliet.into())
                    .step_by(1 + usize::from(tree.is_joliet))
                    .copied()
                    .map(char::from)
                    .collect();
                let name = name.to_lowercase().trim_end_matches(";1").trim_end_matches('.').into();
                let extent = extent_of(record).context("it is damaged")?;
                entries.push(Entry { name, extent, is_folder: record[25] & 2 != 0, at, record: record.into() });
                (rest, at) = (after, at + record.len() as u64);
            }
        }
        Ok(entries)
    }

    fn end(&self) -> u64 {
        self.stock.length().next_multiple_of(SECTOR as u64) + self.tail.len() as u64
    }

    pub fn append(&mut self, content: &[u8]) -> Range<u64> {
        let start = self.end();
        self.tail.extend_from_slice(content);
        self.tail.resize(self.tail.len().next_multiple_of(SECTOR), 0);
        start..start + content.len() as u64
    }

    pub fn point(&mut self, entry: &Entry, at: &Range<u64>) {
        self.patches.insert(entry.at + EXTENT as u64, extent_bytes(at));
    }

    /// Adds files, which hide any of the same name, and may set the label. Path tables stay as they are: neither Linux
    /// nor its boot loaders read them.
    pub fn finish(mut self, files: &Files, label: Option<&str>) -> Result<Vec<Piece>> {
        let placed: Vec<_> = files.iter().map(|(path, content)| (path, self.append(&content))).collect();
        for tree in self.trees.clone().into_iter().filter(|_| !placed.is_empty()) {
            let mut records: Vec<_> = self.entries(&tree, &tree.root)?.into_iter().map(|entry| entry.record).collect();
            ensure!(records.len() >= 2, "it is damaged");
            records.splice(2..2, self.records(&tree, &placed));
            let root = self.append_folder(records);
            self.patches.insert(tree.descriptor + (ROOT.start + EXTENT) as u64, extent_bytes(&root));
        }
        self.append(&[0; PADDING]);
        for tree in &self.trees {
            self.patches.insert(tree.descriptor + SECTORS as u64, both_orders(self.end() / SECTOR as u64));
            let label = label.map(|label| tree.encoded(&format!("{label:32}"))[..LABEL.len()].to_vec());
            self.patches.extend(label.map(|label| (tree.descriptor + LABEL.start as u64, label)));
        }

        let (mut pieces, mut done, length) = (Vec::new(), 0, self.stock.length());
        for (at, patch) in self.patches {
            pieces.push(self.stock.part(done..at));
            done = at + patch.len() as u64;
            pieces.push(patch.into());
        }
        let gap = vec![0; (length.next_multiple_of(SECTOR as u64) - length) as usize];
        pieces.extend([self.stock.part(done..length), gap.into(), self.tail.into()]);
        Ok(pieces)
    }

    /// For a folder with these files, whose own folders are appended.
    fn records(&mut self, tree: &Tree, files: &[(&str, Range<u64>)]) -> Vec<Vec<u8>> {
        let (mut records, mut folders) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (path, extent) in files {
            match path.split_once('/') {
                Some((folder, rest)) => folders.entry(folder).or_default().push((rest, extent.clone())),
                None => records.push(tree.named_record(path, extent, false)),
            }
        }
        for (name, files) in folders {
            let dots = [0, 1].map(|name| record(&[name], &tree.root, true, &[]));
            let within = [dots.into(), self.records(tree, &files)].concat();
            records.push(tree.named_record(name, &self.append_folder(within), true));
        }
        records
    }

    fn append_folder(&mut self, records: Vec<Vec<u8>>) -> Range<u64> {
        let mut bytes = Vec::new();
        for record in records {
            if bytes.len() % SECTOR + record.len() > SECTOR {
                bytes.resize(bytes.len().next_multiple_of(SECTOR), 0);
            }
            bytes.extend(record);
        }
        bytes.resize(bytes.len().next_multiple_of(SECTOR), 0);
        let own = extent_bytes(&(self.end()..self.end() + bytes.len() as u64));
        bytes[EXTENT..][..own.len()].copy_from_slice(&own);
        self.append(&bytes)
    }
}
