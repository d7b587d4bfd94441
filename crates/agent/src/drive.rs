//! The config drive: a FAT volume, which suits every sector size. Its partition's last bytes name the installation.

use std::{io::Write, ops::Range};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use corten_agent_protocol::Drive;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions, format_volume};

use crate::{disk::Disk, partitions};

pub const SIZE: u64 = 64 << 20;
const MARK: &str = "corten installation ";
const MARK_SIZE: usize = 4096;
/// Where FAT 16, FAT 32 and ISO 9660 keep their labels.
const LABELS_AT: [usize; 3] = [43, 71, 0x8028];

pub fn installation_on(disk: &Disk) -> Result<Option<String>> {
    for partition in partitions::read(disk) {
        let mut mark = [0; MARK_SIZE];
        disk.read(partition.bytes.end.saturating_sub(MARK_SIZE as u64), &mut mark)?;
        let id =
            String::from_utf8_lossy(&mark).strip_prefix(MARK).and_then(|rest| Some(rest.split_once('\n')?.0.into()));
        if id.is_some() {
            return Ok(id);
        }
    }
    Ok(None)
}

fn padded(label: &str) -> String {
    format!("{:11.11}", label.to_uppercase())
}

/// The partition whose volume has this label.
pub fn labelled(disk: &Disk, label: &str) -> Option<Range<u64>> {
    let has_label = |bytes: &Range<u64>| {
        let mut start = vec![0; 0x8040];
        let is_at = |start: &[u8], at: usize| start[at..at + 11].eq_ignore_ascii_case(padded(label).as_bytes());
        disk.read(bytes.start, &mut start).is_ok() && LABELS_AT.into_iter().any(|at| is_at(&start, at))
    };
    partitions::read(disk).into_iter().map(|partition| partition.bytes).find(has_label)
}

/// An image's own volume of that label is replaced, or the system would find two.
pub fn add(disk: &Disk, drive: &Drive, installation: &str) -> Result<()> {
    let fill = |bytes| fill(disk, bytes, drive, installation);
    match labelled(disk, &drive.label) {
        Some(bytes) => fill(bytes)?,
        None => partitions::append(disk, &drive.label, SIZE, fill)?,
    }
    disk.sync()
}

fn fill(disk: &Disk, partition: Range<u64>, drive: &Drive, installation: &str) -> Result<()> {
    let volume = partition.start..partition.end - MARK_SIZE as u64;
    disk.zero(volume.start..volume.end.min(volume.start + (1 << 20)))?;
    let options = FormatVolumeOptions::new().bytes_per_sector(disk.sector as u16).volume_id(rand::random());
    format_volume(disk.window(volume.clone()), options.volume_label(padded(&drive.label).as_bytes().try_into()?))?;
    let files = FileSystem::new(disk.window(volume.clone()), FsOptions::new())?;
    for (path, content) in &drive.files {
        for (end, _) in path.match_indices('/') {
            files.root_dir().create_dir(&path[..end])?;
        }
        files.root_dir().create_file(path)?.write_all(&BASE64_STANDARD.decode(content)?)?;
    }
    files.unmount()?;
    disk.sync()?;
    disk.write(volume.end, format!("{MARK}{installation}\n").as_bytes())
}
