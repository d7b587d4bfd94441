//! Names the installation that a disk holds. It lies in the last megabyte, after the partitions and before a GPT's backup.

use anyhow::{Result, ensure};

use crate::{disk::Disk, partitions};

const START: &str = "corten installation ";
const FROM_END: u64 = 512 << 10;

pub fn read(disk: &Disk) -> Result<Option<String>> {
    let mut mark = [0; 128];
    disk.read(disk.size.saturating_sub(FROM_END), &mut mark)?;
    let id = String::from_utf8_lossy(&mark).strip_prefix(START).and_then(|rest| Some(rest.split_once('\n')?.0.into()));
    // Whoever removed the partitions has ended the installation.
    Ok(id.filter(|_| !partitions::read(disk).is_empty()))
}

pub fn write(disk: &Disk, installation: &str) -> Result<()> {
    let at = disk.size.saturating_sub(FROM_END);
    ensure!(partitions::read(disk).iter().all(|it| it.bytes.end <= at), "the image leaves less than 1 MiB of the disk");
    disk.write(at, format!("{START}{installation}\n").as_bytes())?;
    disk.sync()
}
