//! Systems that an installer puts on a disk of its own choice.

use std::ops::ControlFlow::Continue;

use corten_agent_protocol::{DiskId, Look, RootDeviceHints, State};

use super::{Decision, Go, Start, agent::span, fault, need, unexpected, wait};
use crate::record::{Chosen, Job};

impl Decision<'_> {
    fn survey(&mut self) -> Go<Vec<Look>> {
        if let State::Surveyed(looks) = self.perform(Job::Survey)? { Continue(looks) } else { unexpected() }
    }

    /// Notes what the disks look like before the installer runs. Any of them may be the one that it erases.
    pub(super) fn prepare_for_installer(&mut self) -> Go {
        need(&self.facts.writable)?;
        if self.record.before.is_none() {
            let looks = self.survey()?;
            let held = looks.iter().filter_map(|look| look.installation.clone());
            self.may_lose(held.filter(|id| !self.record.on_disk.contains(id)).collect())?;
            self.record.before = Some(looks);
        }
        Continue(())
    }

    /// Continues once the consumer has seen the system run, and the medium is out. An installer is never started twice:
    /// the system may be running, and only be out of the consumer's sight.
    pub(super) fn await_installer(&mut self) -> Go {
        need(&self.power)?;
        if self.wanted.is_confirmed {
            self.eject()?;
            self.record.boot = None;
            return Continue(());
        }
        let (boot, patience) = (self.record.boot.clone(), self.facts.deadlines.install_timeout);
        // Some installers power off when they are done.
        self.switch_on(
            boot.clone().filter(|boot| !boot.seen_on).map_or(Start::Disk, |boot| Start::Installer(boot.id)),
        )?;
        if self.is_over(boot.map_or(self.record.since, |boot| boot.since), patience) {
            let cure = "The server's console shows where its installer stands; delete the Machine to start again";
            return fault(
                "InstallTimedOut",
                format!("No Node has joined from this server within {}. {cure}", span(patience)),
            );
        }
        wait("Installing", "The server has been started on its installer; waiting for its Node to join")
    }

    /// Finds the disk that the installer chose, or that it wrote none.
    pub(super) fn find_installed_disk(&mut self, before: &[Look]) -> Go {
        let hinted = Some(&self.wanted.hints).filter(|hints| **hints != RootDeviceHints::default());
        let hinted = hinted.and_then(|hints| hints.choose(&self.wanted.disks).ok());
        match installed_disk(before, &self.survey()?, hinted) {
            Ok(Some(id)) => self.record.disk = Some(Chosen { id, hints: self.hints() }),
            Ok(None) => self.record.dirty = false,
            Err(doubt) => {
                let question = format!(
                    "It is not clear which of the disks with {doubt} the installer chose, so none is wiped. If the host may be used again as it is"
                );
                self.consent(&question, "Otherwise have the host's root device hints name the disk")?;
                self.record.dirty = false;
            }
        }
        self.record.before = None;
        Continue(())
    }
}

/// A data disk changes too, but does not come to boot.
fn installed_disk(before: &[Look], after: &[Look], hinted: Option<DiskId>) -> Result<Option<DiskId>, String> {
    let is_changed = |look: &&Look| before.iter().all(|old| (&old.disk, &old.digest) != (&look.disk, &look.digest));
    let changed: Vec<_> = after.iter().filter(is_changed).collect();
    let gone: Vec<_> = before.iter().filter(|old| after.iter().all(|look| look.disk != old.disk)).collect();
    // One that was not there before cannot have been chosen, and an old system that has only been started keeps its table.
    let is_new_system =
        |look: &&&Look| look.boots && before.iter().any(|old| old.disk == look.disk && old.table != look.table);
    let booting: Vec<_> = changed.iter().filter(is_new_system).collect();
    match (&booting[..], hinted.filter(|id| changed.iter().any(|look| look.disk == *id))) {
        ([only], _) => Ok(Some(only.disk.clone())),
        (_, Some(hinted)) => Ok(Some(hinted)),
        _ if changed.is_empty() && gone.is_empty() => Ok(None),
        _ => Err(changed.iter().chain(&gone).map(|look| look.disk.0.as_str()).collect::<Vec<_>>().join(" and ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_disk_that_has_come_to_boot_is_the_installers() {
        let looks = |text: &str| -> Vec<Look> {
            let look = |word: &str| Look {
                disk: DiskId(word[..1].into()),
                digest: word[1..].into(),
                table: word[1..2].into(),
                boots: word.ends_with('*'),
                installation: None,
            };
            text.split(' ').map(look).collect()
        };
        let found = |after, hint: &str| {
            installed_disk(&looks("a0 b0 c0*"), &looks(after), Some(DiskId(hint.into()))).map(|id| id.map(|id| id.0))
        };
        assert_eq!(found("a0 b0 c0*", "a"), Ok(None));
        assert_eq!(found("a1 b1* c0*", ""), Ok(Some("b".into())));
        assert_eq!(found("a1* b1* c0*", ""), Err("a and b".into()));
        assert_eq!(found("a1* b1* c0*", "b"), Ok(Some("b".into())));
        assert_eq!(found("a0 b0 c1*", ""), Ok(Some("c".into())));
        assert_eq!(found("a0 b0 c0-mounted*", "a"), Err("c".into()));
        assert_eq!(found("a1 b0 c0*", "c"), Err("a".into()));
        assert_eq!(found("b0 c0* d1*", ""), Err("d and a".into()));
    }
}
