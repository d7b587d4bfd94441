//! The tasks. Each finds its disk afresh, and looks at what it holds before changing anything.

use anyhow::{Context, Result};
use corten_agent_protocol::{Disk as Described, Installation, State, Target, Task};

use crate::{disk::Disk, drive, efi, image, inventory::Server, partitions, progress::Progress, say};

/// Every partition table and file system keeps its signature within this much of one end.
const EDGE: u64 = 1 << 20;

pub fn carry_out(task: &Task, server: &Server, progress: &Progress) -> Result<State> {
    let (target, installation) = match task {
        Task::Rest => return Ok(State::Idle),
        Task::Inspect => return Ok(State::Inspected(Box::new(server.hardware()))),
        Task::Install(target, installation) => (target, Some(&**installation)),
        Task::Wipe(target) => (target, None),
    };
    let disks = server.disks();
    let chosen = target.disk.find(&disks).with_context(|| {
        let all: Vec<_> = disks.iter().map(Described::to_string).collect();
        format!("the disk with {} is not among the server's: {}", target.disk.0, all.join(", "))
    })?;
    let disk = server.open(chosen)?;
    let held = drive::installation_on(&disk)?;
    // A system that has been written may have run, so it is never written twice.
    if installation.is_none_or(|it| held.as_ref() != Some(&it.id)) {
        if let Some(held) = held.filter(|held| !may_lose(target, held)) {
            return Ok(State::Occupied(held));
        }
        for described in disks.iter().filter(|other| target.wipe_others || *other == chosen) {
            progress.go_on()?;
            progress.begin(format!("wiping {described}"), None);
            wipe(&server.open(described)?).with_context(|| format!("cannot wipe {described}"))?;
        }
        if let Some(installation) = installation {
            install(installation, &disk, progress).inspect_err(|_| drop(wipe(&disk)))?;
        }
    }
    if let Err(error) = efi::set_boot_entry(server, chosen, installation.map(|_| &disk)) {
        // The BMC's override, and the firmware's own search, still find the disk.
        say(format!("the UEFI boot entry is left as it was: {error:#}"));
    }
    say("done");
    Ok(State::Done)
}

fn may_lose(target: &Target, installation: &String) -> bool {
    target.may_hold.as_ref().is_none_or(|allowed| allowed.contains(installation))
}

fn install(installation: &Installation, disk: &Disk, progress: &Progress) -> Result<()> {
    image::write(&installation.image, &installation.route, disk, progress)?;
    progress.begin("adding the config drive", None);
    drive::add(disk, &installation.drive, &installation.id).context("cannot add the config drive")
}

/// Removes the signatures of the disk and of its partitions, and all of a config drive, which holds keys.
fn wipe(disk: &Disk) -> Result<()> {
    let partitions = partitions::read(disk).into_iter().map(|partition| partition.bytes);
    for part in partitions.chain(std::iter::once(0..disk.size)) {
        let edge = if part.end - part.start <= drive::SIZE { drive::SIZE } else { EDGE };
        disk.zero(part.start..part.end.min(part.start + edge))?;
        disk.zero(part.end.saturating_sub(EDGE).max(part.start)..part.end)?;
    }
    disk.sync()
}
