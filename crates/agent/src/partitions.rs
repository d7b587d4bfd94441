//! A disk's partition table, GPT or MBR.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use gptman::{GPT, GPTPartitionEntry};
use mbrman::{BOOT_INACTIVE, CHS, MBRHeader, MBRPartitionEntry};

use crate::disk::Disk;

const MIB: u64 = 1 << 20;
/// GPT's types, in its byte order.
const EFI_SYSTEM: [u8; 16] = *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const LINUX_DATA: [u8; 16] = *b"\xaf\x3d\xc6\x0f\x83\x84\x72\x47\x8e\x79\x3d\x69\xd8\x47\x7d\xe4";
const MBR_EFI_SYSTEM: u8 = 0xef;
const MBR_LINUX: u8 = 0x83;
const MBR_PROTECTIVE: u8 = 0xee;

pub struct Partition {
    pub number: u32,
    pub bytes: Range<u64>,
    pub is_efi: bool,
    /// Only a GPT has names.
    pub name: String,
}

/// Empty if there is no table. Entries that lead beyond the disk are left out.
pub fn read(disk: &Disk) -> Vec<Partition> {
    let partition = |number, first: u64, after: u64, is_efi, name: &str| {
        let bytes = first.checked_mul(disk.sector)?..after.checked_mul(disk.sector)?;
        (!bytes.is_empty() && bytes.end <= disk.size).then_some(Partition { number, bytes, is_efi, name: name.into() })
    };
    if let Ok(gpt) = GPT::read_from(&mut disk.whole(), disk.sector) {
        let used = gpt.iter().filter(|(_, entry)| entry.is_used());
        return used
            .filter_map(|(number, it)| {
                partition(
                    number,
                    it.starting_lba,
                    it.ending_lba.checked_add(1)?,
                    it.partition_type_guid == EFI_SYSTEM,
                    it.partition_name.as_str(),
                )
            })
            .collect();
    }
    let Ok(mbr) = MBRHeader::read_from(&mut disk.whole()) else { return Vec::new() };
    let used = mbr.iter().filter(|(_, entry)| entry.is_used());
    used.filter_map(|(number, it)| {
        let first = u64::from(it.starting_lba);
        partition(number as u32, first, first + u64::from(it.sectors), it.sys == MBR_EFI_SYSTEM, "")
    })
    .collect()
}

/// Adds a partition at the end of the disk, so that the one before it can grow. `fill` runs before the table changes.
pub fn append(disk: &Disk, name: &str, size: u64, fill: impl FnOnce(Range<u64>) -> Result<()>) -> Result<()> {
    let taken = read(disk).iter().map(|partition| partition.bytes.end).max().unwrap_or(0);
    let place = |limit: u64| {
        // A GPT's backup needs the last sectors.
        let end = (limit / MIB).saturating_sub(1) * MIB;
        let start = end.checked_sub(size).filter(|start| *start >= taken);
        let start = start.with_context(|| format!("the image leaves less than {} MiB of the disk", size / MIB + 2))?;
        fill(start..end).map(|()| (start / disk.sector, size / disk.sector))
    };
    if let Ok(mut gpt) = GPT::read_from(&mut disk.whole(), disk.sector) {
        let number = gpt.iter().find(|(_, entry)| entry.is_unused()).context("the image's GPT is full")?.0;
        let (first, sectors) = place(disk.size)?;
        gpt[number] = GPTPartitionEntry {
            partition_type_guid: LINUX_DATA,
            unique_partition_guid: rand::random(),
            starting_lba: first,
            ending_lba: first + sectors - 1,
            attribute_bits: 0,
            partition_name: name.into(),
        };
        return store(disk, gpt);
    }
    let mbr = MBRHeader::read_from(&mut disk.whole()).ok().filter(|mbr| mbr.iter().any(|(_, entry)| entry.is_used()));
    let Some(mut mbr) = mbr else { bail!("the image has no partition table; it must be of a whole disk") };
    let is_for_gpt = mbr.iter().any(|(_, entry)| entry.sys == MBR_PROTECTIVE);
    ensure!(!is_for_gpt, "the image's GPT is damaged, or not for this disk's sectors of {} bytes", disk.sector);
    ensure!(disk.sector == 512, "an image with an MBR does not suit this disk's sectors of {} bytes", disk.sector);
    let free = mbr.iter_mut().find(|(_, entry)| entry.is_unused()).context("the image's MBR has no free entry")?.1;
    let (first, sectors) = place(disk.size.min(u64::from(u32::MAX) * 512))?;
    let beyond_chs = CHS::new(1023, 254, 63);
    *free = MBRPartitionEntry {
        boot: BOOT_INACTIVE,
        first_chs: beyond_chs,
        sys: MBR_LINUX,
        last_chs: beyond_chs,
        starting_lba: first as u32,
        sectors: sectors as u32,
    };
    Ok(mbr.write_into(&mut disk.whole())?)
}

/// Has an image's GPT take in the whole disk.
pub fn span_disk(disk: &Disk) -> Result<()> {
    store(disk, GPT::read_from(&mut disk.whole(), disk.sector)?)
}

/// The backup moves to the end of the disk, and the MBR before the table must cover the disk, not the image.
fn store(disk: &Disk, mut gpt: GPT) -> Result<()> {
    gpt.header.update_from(&mut disk.whole(), disk.sector)?;
    gpt.write_into(&mut disk.whole())?;
    let Ok(mut mbr) = MBRHeader::read_from(&mut disk.whole()) else { return Ok(()) };
    let is_hybrid = mbr.iter().filter(|(_, entry)| entry.is_used()).count() > 1;
    for (_, entry) in mbr.iter_mut().filter(|(_, entry)| entry.sys == MBR_PROTECTIVE && !is_hybrid) {
        entry.sectors = u32::try_from(disk.size / disk.sector - 1).unwrap_or(u32::MAX);
    }
    Ok(mbr.write_into(&mut disk.whole())?)
}
