//! The tasks. Each finds its disk afresh, and looks at what it holds before changing anything.

use anyhow::{Context, Result};
use corten_agent_protocol::{Disk as Described, Installation, State, Surprise, Task};

use crate::{
    disk::Disk, drive, efi, image, inventory::Server, mark, partitions, progress::Progress, say, survey::survey,
};

/// Every partition table and file system keeps its signature within this much of one end.
const EDGE: u64 = 1 << 20;
const ERASED_AT_ONCE: u64 = 256 << 20;

pub fn carry_out(task: &Task, server: &Server, progress: &Progress) -> Result<State> {
    let (target, installation) = match task {
        Task::Rest => return Ok(State::Idle),
        Task::Inspect => return Ok(State::Inspected(Box::new(server.hardware()))),
        Task::Survey => return survey(server).map(State::Surveyed),
        Task::Install(target, installation) => (target, Some(&**installation)),
        Task::Wipe(target) => (target, None),
    };
    let disks = server.disks();
    let Some(chosen) = target.disk.find(&disks) else {
        let all: Vec<_> = disks.iter().map(Described::to_string).collect();
        return Ok(State::Surprised(Surprise::Missing(all.join(", "))));
    };
    let disk = server.open(chosen)?;
    let held = mark::read(&disk)?;
    // A system that has been written may have run, so it is never written twice.
    if installation.is_none_or(|it| held.as_ref() != Some(&it.id)) {
        let (mut doomed, mut strangers) = (Vec::new(), Vec::new());
        for described in &disks {
            let is_meant = target.wipe_others || described == chosen;
            let held = server.open(described).and_then(|disk| mark::read(&disk));
            // A failing data disk is no reason to stop.
            let held = if is_meant { held? } else { held.unwrap_or_default() };
            let is_known = held.as_ref().is_some_and(|held| target.may_lose.contains(held));
            if is_meant || (is_known && installation.is_none()) {
                doomed.push(described);
                strangers.extend(held.filter(|_| !is_known));
            }
        }
        if !strangers.is_empty() {
            return Ok(State::Surprised(Surprise::Occupied(strangers)));
        }
        if target.is_guess && held.is_none() && drive::labelled(&disk, "config-2").is_none() {
            return Ok(State::Surprised(Surprise::Unconfigured(chosen.to_string())));
        }
        for described in doomed {
            progress.go_on()?;
            progress.begin(format!("wiping {described}"), None);
            wipe(&server.open(described)?).with_context(|| format!("cannot wipe {described}"))?;
        }
        match installation {
            Some(installation) => install(installation, &disk, progress).inspect_err(|_| drop(wipe(&disk)))?,
            None if target.erase => erase(&disk, chosen, progress)?,
            None => {}
        }
    }
    if let Err(error) = efi::set_boot_entry(server, chosen, installation.map(|_| &disk)) {
        // The BMC's override, and the firmware's own search, still find the disk.
        say(format!("the UEFI boot entry is left as it was: {error:#}"));
    }
    say("done");
    Ok(State::Done)
}

fn install(installation: &Installation, disk: &Disk, progress: &Progress) -> Result<()> {
    image::write(&installation.image, &installation.route, disk, progress)?;
    progress.begin("adding the config drive", None);
    drive::add(disk, &installation.drive).context("cannot add the config drive")?;
    mark::write(disk, &installation.id)
}

/// Removes the signatures of the disk and of its partitions, and all of a config drive, which holds keys.
fn wipe(disk: &Disk) -> Result<()> {
    let partitions = partitions::read(disk).into_iter().map(|it| (drive::may_be(disk, &it), it.bytes));
    for (may_hold_keys, part) in Vec::from_iter(partitions.chain([(false, 0..disk.size)])) {
        let edge = if may_hold_keys { part.end - part.start } else { EDGE };
        disk.zero(part.start..part.end.min(part.start + edge))?;
        disk.zero(part.end.saturating_sub(EDGE).max(part.start)..part.end)?;
    }
    disk.sync()
}

fn erase(disk: &Disk, described: &Described, progress: &Progress) -> Result<()> {
    progress.begin(format!("erasing {described}"), Some(disk.size));
    for start in (0..disk.size).step_by(ERASED_AT_ONCE as usize) {
        progress.go_on()?;
        disk.zero(start..disk.size.min(start + ERASED_AT_ONCE))?;
        disk.push();
        progress.add(ERASED_AT_ONCE);
    }
    disk.sync()
}

#[test]
fn a_wipe_takes_all_of_an_oem_partition_and_only_the_ends_of_another() -> Result<()> {
    let path = corten_lab::scratch("disk")?.join("disk");
    for (name, left) in [("OEM", [0; 4]), ("data", *b"keys")] {
        std::fs::write(&path, corten_lab::rack::disks::system_image("node"))?;
        std::fs::File::options().write(true).open(&path)?.set_len(140 << 20)?;
        let (disk, middle, mut found) = (Disk::open(&path, 512)?, 70 << 20, [1; 4]);
        partitions::append(&disk, name, 128 << 20, |_| disk.write(middle, b"keys"))?;
        wipe(&disk)?;
        disk.read(middle, &mut found)?;
        assert_eq!(found, left, "{name}");
    }
    Ok(())
}
