//! Making disk images, and reading what has been written to a disk.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Cursor, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use fatfs::{Dir, FileSystem, FsOptions, ReadWriteSeek};
use gptman::{GPT, GPTPartitionEntry};

const MIB: usize = 1 << 20;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// A GPT disk whose one partition starts with `name`.
pub fn system_image(name: &str) -> Vec<u8> {
    let mut image = Cursor::new(vec![0; 3 * MIB]);
    let mut table = GPT::new_from(&mut image, 512, [1; 16]).expect("room for a table");
    let (partition_type_guid, unique_partition_guid) = ([2; 16], [3; 16]);
    table[1] = GPTPartitionEntry {
        partition_type_guid,
        unique_partition_guid,
        starting_lba: 2048,
        ending_lba: 4095,
        ..GPTPartitionEntry::empty()
    };
    table.write_into(&mut image).and_then(|_| GPT::write_protective_mbr_into(&mut image, 512)).expect("a valid table");
    let mut image = image.into_inner();
    // Its boot code.
    image[0] = 0xeb;
    image[MIB..][..name.len()].copy_from_slice(name.as_bytes());
    image
}

/// What a server would find on a disk.
#[derive(Debug)]
pub struct Installed {
    pub system: String,
    /// The files of the volumes that it can read, by `label/path`.
    pub files: BTreeMap<String, Vec<u8>>,
}

/// `None` if firmware would not boot from it.
pub fn installed(disk: &Path) -> Option<Installed> {
    let mut file = File::open(disk).ok()?;
    let table = GPT::read_from(&mut file, 512).ok().filter(|table| table.is_primary())?;
    let read = |first: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, first * 512).ok().map(|()| bytes)
    };
    let system = String::from_utf8_lossy(&read(table[1].starting_lba, 64)?).trim_end_matches('\0').into();
    let mut files = BTreeMap::new();
    for (_, partition) in table.iter().skip(1).filter(|(_, partition)| partition.is_used()) {
        // Its few files lie at the start.
        let start = read(partition.starting_lba, (partition.size().ok()? * 512).min(4 * MIB as u64))?;
        if let Ok(volume) = FileSystem::new(Cursor::new(start), FsOptions::new()) {
            collect(&volume.root_dir(), &volume.volume_label().to_lowercase(), &mut files)?;
        }
    }
    Some(Installed { system, files })
}

fn collect(folder: &Dir<impl ReadWriteSeek>, path: &str, files: &mut BTreeMap<String, Vec<u8>>) -> Option<()> {
    for entry in folder.iter().flatten().filter(|entry| !entry.file_name().starts_with('.')) {
        let path = format!("{path}/{}", entry.file_name());
        if entry.is_dir() {
            collect(&entry.to_dir(), &path, files)?;
        } else {
            entry.to_file().read_to_end(files.entry(path).or_default()).ok()?;
        }
    }
    Some(())
}

/// An ISO 9660 volume with the files of corten's boot image, all of them blank.
pub fn placeholder_iso() -> Vec<u8> {
    iso(&["VMLINUZ.", "INITRD.", "TICKET.", "IPXE.EFI", "UNDIONLY.KPXE"].map(|name| (name, &[0; 16 << 10][..])))
}

/// Just enough of an ISO 9660 volume to find these files in, at its top.
pub fn iso(files: &[(&str, &[u8])]) -> Vec<u8> {
    const SECTOR: usize = 2048;
    let record = |name: &str, sector: usize, length: usize| {
        let mut record = vec![0; 33];
        record[2..6].copy_from_slice(&(sector as u32).to_le_bytes());
        record[10..14].copy_from_slice(&(length as u32).to_le_bytes());
        (record[0], record[32]) = (33 + name.len() as u8, name.len() as u8);
        [&record, name.as_bytes()].concat()
    };
    let (mut volume, mut folder) = (vec![0; 20 * SECTOR], ["\0", "\x01"].map(|name| record(name, 19, SECTOR)).concat());
    for (name, content) in files {
        folder.extend(record(&format!("{name};1"), volume.len() / SECTOR, content.len()));
        volume.extend_from_slice(content);
        volume.resize(volume.len().next_multiple_of(SECTOR), 0);
    }
    for (at, bytes) in [
        (16 * SECTOR, &b"\x01CD001"[..]),
        (16 * SECTOR + 156, &record("\0", 19, SECTOR)),
        (17 * SECTOR, b"\xffCD001"),
        (19 * SECTOR, &folder),
    ] {
        volume[at..][..bytes.len()].copy_from_slice(bytes);
    }
    volume
}
