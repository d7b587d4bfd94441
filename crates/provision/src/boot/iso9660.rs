//! Finds files on an ISO 9660 volume.

use std::{collections::HashMap, fs::File, ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};

const SECTOR: u64 = 2048;
const DESCRIPTOR: u64 = 16 * SECTOR;
const ROOT_RECORD: usize = 156;
const LONGEST_FOLDER: u64 = 1 << 20;

/// Where the files of the top folder lie, by their names in lower case.
pub fn top_files(volume: &File) -> Result<HashMap<String, Range<u64>>> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start).min(LONGEST_FOLDER) as usize];
        volume.read_exact_at(&mut bytes, range.start).context("it is not an ISO image, or is cut short").map(|()| bytes)
    };
    let descriptor = read(DESCRIPTOR..DESCRIPTOR + SECTOR)?;
    ensure!(descriptor.starts_with(b"\x01CD001"), "it is not an ISO image");
    let (_, root) = entry(&descriptor[ROOT_RECORD..]).context("it has no top folder")?;
    let mut files = HashMap::new();
    // A record never crosses into the next sector.
    for mut rest in read(root)?.chunks(SECTOR as usize) {
        while let Some((record, after)) = rest.first().and_then(|length| rest.split_at_checked(usize::from(*length)))
            && let Some((name, extent)) = entry(record)
        {
            files.insert(name, extent);
            rest = after;
        }
    }
    Ok(files)
}

fn entry(record: &[u8]) -> Option<(String, Range<u64>)> {
    let number = |at: usize| Some(u64::from(u32::from_le_bytes(*record.get(at..)?.first_chunk()?)));
    let name = String::from_utf8_lossy(record.get(33..33 + usize::from(*record.get(32)?))?).to_lowercase();
    let start = number(2)? * SECTOR;
    Some((name.trim_end_matches(";1").trim_end_matches('.').into(), start..start + number(10)?))
}
