//! What each disk looks like, so that the manager can tell afterwards which one an installer chose.

use anyhow::Result;
use aws_lc_rs::digest::{Context, SHA256};
use corten_agent_protocol::{DiskId, Look};

use crate::{disk::Disk, inventory::Server, mark, partitions};

/// Takes in a boot sector, a partition table, and every file system's first superblock.
const START: usize = 128 << 10;
/// A GPT's header has a digest of its entries, and is in the second sector whatever their size.
const TABLE: usize = 8 << 10;

pub fn survey(server: &Server) -> Result<Vec<Look>> {
    let disks = server.disks();
    let known = disks.iter().filter_map(|described| Some((DiskId::of(described, &disks)?, described)));
    known.map(|(id, described)| look(id, &server.open(described)?)).collect()
}

fn look(disk_id: DiskId, disk: &Disk) -> Result<Look> {
    let (mut digest, mut bytes, partitions) = (Context::new(&SHA256), vec![0; START], partitions::read(disk));
    let starts = partitions.iter().map(|partition| partition.bytes.start).chain([0]);
    for start in starts.filter(|start| start + START as u64 <= disk.size) {
        disk.read(start, &mut bytes)?;
        digest.update(&bytes);
    }
    let has_boot_code = !partitions.is_empty() && bytes[..440].iter().any(|byte| *byte != 0);
    Ok(Look {
        disk: disk_id,
        digest: hex::encode(&digest.finish().as_ref()[..8]),
        table: hex::encode(&aws_lc_rs::digest::digest(&SHA256, &bytes[..TABLE]).as_ref()[..8]),
        boots: has_boot_code || partitions.iter().any(|partition| partition.is_efi),
        installation: mark::read(disk)?,
    })
}
