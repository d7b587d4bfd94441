//! The config drive: a FAT volume, which suits every sector size, or files on a partition of the image's own.

use std::{fs, io::Write, ops::Range, path::Path};

use anyhow::Result;
use corten_agent_protocol::Drive;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions, format_volume};

use crate::{disk::Disk, partitions, run};

const SIZE: u64 = 64 << 20;
/// Where FAT 16, FAT 32 and ISO 9660 keep their labels.
const LABELS_AT: [usize; 3] = [43, 71, 0x8028];
const MOUNT_POINT: &str = "/run/partition";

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

/// Whether `add` could have used this partition.
pub fn may_be(disk: &Disk, partition: &partitions::Partition) -> bool {
    let has_label = |label| labelled(disk, label).is_some_and(|bytes| bytes == partition.bytes);
    partition.bytes.end - partition.bytes.start <= SIZE
        || partition.name.eq_ignore_ascii_case("oem")
        || ["config-2", "cidata", "ignition"].into_iter().any(has_label)
}

/// An image's own volume of that label is replaced, or the system would find two.
pub fn add(disk: &Disk, drive: &Drive) -> Result<()> {
    let is_home = |partition: &partitions::Partition| {
        drive.home.iter().any(|(name, _)| name.eq_ignore_ascii_case(&partition.name))
    };
    match (partitions::read(disk).into_iter().find(is_home).zip(drive.home.as_ref()), labelled(disk, &drive.label)) {
        (Some((partition, (_, files))), _) => {
            partitions::span_disk(disk)?;
            place(disk, partition.bytes, files)?;
        }
        (_, Some(bytes)) => fill(disk, bytes, drive)?,
        _ => partitions::append(disk, &drive.label, SIZE, |bytes| fill(disk, bytes, drive))?,
    }
    disk.sync()
}

fn fill(disk: &Disk, volume: Range<u64>, drive: &Drive) -> Result<()> {
    disk.zero(volume.start..volume.end.min(volume.start + (1 << 20)))?;
    let options = FormatVolumeOptions::new().bytes_per_sector(disk.sector as u16).volume_id(rand::random());
    format_volume(disk.window(volume.clone()), options.volume_label(padded(&drive.label).as_bytes().try_into()?))?;
    let files = FileSystem::new(disk.window(volume), FsOptions::new())?;
    for (path, content) in drive.files.iter() {
        for (end, _) in path.match_indices('/') {
            files.root_dir().create_dir(&path[..end])?;
        }
        files.root_dir().create_file(path)?.write_all(&content)?;
    }
    files.unmount()?;
    disk.sync()
}

/// Through the kernel, which knows the file system.
fn place(disk: &Disk, volume: Range<u64>, files: &corten_agent_protocol::Files) -> Result<()> {
    run("/sbin/modprobe", &["--all", "loop", "ext4", "btrfs"])?;
    let device = run("losetup", &["-f"])?.trim().to_owned();
    run("losetup", &["-o", &volume.start.to_string(), &device, &disk.path.to_string_lossy()])?;
    fs::create_dir_all(MOUNT_POINT)?;
    let placed = run("mount", &[&device, MOUNT_POINT]).and_then(|_| {
        let written = files.iter().try_for_each(|(path, content)| {
            let path = Path::new(MOUNT_POINT).join(path);
            let mut options = fs::File::options();
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600)
                .write(true)
                .create(true)
                .truncate(true)
                .open(path)?
                .write_all(&content)
        });
        run("umount", &[MOUNT_POINT]).and(written.map_err(Into::into))
    });
    let _ = run("losetup", &["-d", &device]);
    placed
}
