//! The life cycle, one function for each phase. Continuing means that the phase has changed.

use std::ops::ControlFlow::{Break, Continue};

use corten_agent_protocol::{DiskId, State, Surprise, Target};

use corten_redfish::Power;

use super::{Decision, Go, Next, Start, fault, need, unexpected};
use crate::{
    Cleaning, Form, Inspection, Payload, Phase, Record, Request, Stop,
    record::{Boot, Chosen, Install, Job},
};

/// More than a server has disks for systems.
const MOST_REMEMBERED: usize = 8;
const SETTLED: Go = Break(Next::Settled);

impl Decision<'_> {
    pub(super) fn advance(&mut self) -> Go {
        match self.record.phase {
            Phase::Registering => self.register(),
            Phase::Inspecting => self.inspect(),
            Phase::Available => self.stand_by(),
            Phase::Provisioning => self.provision(),
            Phase::Provisioned => self.keep_running(),
            Phase::Deprovisioning => self.deprovision(),
            Phase::External => self.leave_as_it_is(),
        }
    }

    fn register(&mut self) -> Go {
        if self.facts.asked.is_deleting {
            return SETTLED;
        }
        need(&self.power)?;
        if self.wanted.external {
            return self.enter(Phase::External);
        }
        self.is_ours()?;
        self.enter(if self.wanted.has_inventory { Phase::Available } else { Phase::Inspecting })
    }

    fn inspect(&mut self) -> Go {
        self.inventory = match self.wanted.inspection {
            _ if self.facts.asked.is_deleting || self.wanted.external => None,
            Inspection::None => None,
            Inspection::Bmc => Some(self.facts.inventory.clone().map_or(Break(Next::ReadInventory), Continue)?),
            Inspection::Agent => match self.perform(Job::Inspect)? {
                State::Inspected(hardware) => Some(*hardware),
                _ => return unexpected(),
            },
        };
        self.take(|request| request == Request::Inspect);
        self.rest();
        self.enter(Phase::Available)
    }

    fn stand_by(&mut self) -> Go {
        let (wanted, is_leaving) = (self.wanted, self.facts.asked.is_deleting || self.wanted.external);
        if is_leaving && (self.record.left_on || self.record.boot.is_some()) {
            self.dismiss()?;
        }
        if is_leaving {
            return if self.facts.asked.is_deleting { SETTLED } else { self.enter(Phase::External) };
        }
        if self.request(|it| (it == Request::Inspect).then_some(())).is_some() {
            return self.enter(Phase::Inspecting);
        }
        if let Some(payload) = wanted.payload.as_ref().filter(|_| wanted.online) {
            let (id, of) = (self.facts.new_id.clone(), Install::digest(&payload.url));
            let (since, form, consumer) = (self.facts.now, payload.form, wanted.consumer.clone());
            self.record.install = Some(Install { id, since, of, form, consumer, ..Install::default() });
            return self.enter(Phase::Provisioning);
        }
        if wanted.online {
            // Left to itself it might boot its old system, with addresses that are now another's.
            self.perform(Job::Rest)?;
        } else if !self.has_agent() || self.is_over(self.record.since, self.facts.deadlines.agent_linger) {
            self.dismiss()?;
        }
        self.record.failure = None;
        SETTLED
    }

    /// Continues with the installation and its payload, or with `None` if they are no longer wanted.
    fn still_wanted(&mut self) -> Go<Option<(Install, Payload)>> {
        let (wanted, is_deleting) = (self.wanted, self.facts.asked.is_deleting);
        let install = self.record.install.get_or_insert_default();
        // With nobody known to use it, a host that is only half put back would be switched off.
        let is_back = !install.is_in_doubt || wanted.online || wanted.consumer.is_some();
        if let Some(payload) = wanted.payload.clone().filter(|it| install.is_of(&it.url) && is_back && !is_deleting) {
            if install.is_in_doubt {
                install.recognise(&payload);
                self.record.dirty &= payload.form != Form::Live;
            }
            install.consumer = wanted.consumer.clone().or(install.consumer.take());
            return Continue(Some((install.clone(), payload)));
        }
        // A consumer gives a host back by taking the image away first. Both go at once when a manifest is replaced.
        install.is_in_doubt |= install.consumer.is_some() && wanted.consumer.is_none();
        let is_ready = install.is_ready;
        if is_ready && install.is_in_doubt && !is_deleting {
            let question =
                "The host no longer names the image or the consumer of the system that it runs. If that may be erased";
            self.consent(question, "Otherwise put them back")?;
        }
        self.record.left_on |= is_ready;
        self.rest();
        self.enter(Phase::Deprovisioning)?;
        Continue(None)
    }

    fn provision(&mut self) -> Go {
        let Some((install, payload)) = self.still_wanted()? else { return Continue(()) };
        if !install.is_ready {
            match install.form {
                Form::Written if !self.write(&install, &payload)? => return Continue(()),
                Form::Installer => self.prepare_for_installer()?,
                Form::Written | Form::Live => {}
            }
            self.stop(Stop::Hard)?;
            let (record, is_installer) = (&mut self.record, install.form == Form::Installer);
            record.boot = is_installer.then(|| Boot::new(&self.facts.new_id, self.facts.now, Job::Installer));
            (record.left_on, record.used, record.dirty) = (true, true, record.dirty || is_installer);
            record.install = Some(Install { is_ready: true, ..install.clone() });
        }
        match install.form {
            Form::Written => self.switch_on(Start::Disk)?,
            Form::Live => self.boot_from(Start::Medium(payload.url))?,
            Form::Installer => self.await_installer()?,
        }
        // It has only just started.
        self.take(|request| matches!(request, Request::Reboot { .. }));
        self.enter(Phase::Provisioned)
    }

    /// Continues with false if the host is to be inspected first.
    fn write(&mut self, install: &Install, payload: &Payload) -> Go<bool> {
        need(&self.facts.writable)?;
        let (disk, on_disk) = (self.choose_disk()?, &mut self.record.on_disk);
        if !on_disk.contains(&install.id) {
            on_disk.drain(..on_disk.len().saturating_sub(MOST_REMEMBERED));
            on_disk.push(install.id.clone());
        }
        let cleans = !self.record.used;
        let outcome = self.work_on(&disk, cleans, |target| Job::Install { target, version: payload.version.clone() });
        self.record.dirty |= self.record.boot.as_ref().is_some_and(|boot| matches!(boot.job, Job::Install { .. }));
        outcome
    }

    /// Continues with false if the disk has been replaced, and the host is to be inspected.
    fn work_on(&mut self, disk: &DiskId, cleans: bool, job: impl Fn(Target) -> Job) -> Go<bool> {
        loop {
            let (may_lose, is_guess) = (self.record.on_disk.clone(), self.record.is_adopted);
            let wipe_others = cleans && self.wanted.cleaning == Cleaning::AllDisks;
            let erase = self.wanted.cleaning == Cleaning::WholeSystemDisk;
            match self.perform(job(Target { disk: disk.clone(), may_lose, is_guess, wipe_others, erase }))? {
                State::Done => return Continue(true),
                State::Surprised(Surprise::Occupied(installations)) if !installations.is_empty() => {
                    self.may_lose(installations)?
                }
                State::Surprised(Surprise::Unconfigured(disk)) => {
                    let question = format!(
                        "The hints lead to {disk}, which has no config drive and so may hold data. If it may be wiped"
                    );
                    self.consent(&question, "Otherwise have the root device hints name the system's disk")?;
                    self.record.is_adopted = false;
                }
                State::Surprised(Surprise::Missing(present)) => {
                    let question = format!(
                        "The disk with {} is gone; the server has [{present}]. If it was replaced, and the hints may choose among those",
                        disk.0
                    );
                    self.consent(&question, "Otherwise put it back, and ask for a forced reboot of the host")?;
                    let record = &mut self.record;
                    (record.disk, record.install, record.dirty, record.is_adopted) = (None, None, false, false);
                    self.enter(Phase::Inspecting)?;
                    return Continue(false);
                }
                _ => return unexpected(),
            }
        }
    }

    /// Hints are resolved once, since a name such as `/dev/sda` holds only for the boot in which it was seen.
    fn choose_disk(&mut self) -> Go<DiskId> {
        let hints = self.hints();
        let mut disks = self.inventory.as_ref().map_or(&self.wanted.disks, |hardware| &hardware.storage).clone();
        let holds = |chosen: &Chosen| chosen.hints == hints && (disks.is_empty() || chosen.id.find(&disks).is_some());
        if let Some(chosen) = self.record.disk.clone().filter(holds) {
            return Continue(chosen.id);
        }
        // An inventory from a BMC or a person may not say enough.
        if disks.is_empty() {
            let State::Inspected(hardware) = self.perform(Job::Inspect)? else { return unexpected() };
            disks = hardware.storage;
        }
        match self.wanted.hints.choose(&disks) {
            Ok(id) => Continue(self.record.disk.insert(Chosen { id, hints }).id.clone()),
            Err(why) => fault("NoMatchingDisk", format!("{why}. Give the host root device hints that name one")),
        }
    }

    fn keep_running(&mut self) -> Go {
        if self.wanted.external {
            self.record.left_on = false;
            return self.enter(Phase::External);
        }
        let Some((install, payload)) = self.still_wanted()? else { return Continue(()) };
        // A manifest from Git says `online: false`, and must not stop a node.
        let online = self.wanted.online || install.consumer.is_some();
        self.keep_power(online, if install.form == Form::Live { Start::Medium(payload.url) } else { Start::AsItIs })
    }

    fn leave_as_it_is(&mut self) -> Go {
        if self.facts.asked.is_deleting {
            return SETTLED;
        }
        if self.wanted.external {
            // `online: false` stops only a server that has been wanted on, since it is what every manifest starts with.
            self.record.left_on |= self.wanted.online;
            let is_found_on = !self.record.left_on && self.power != Ok(Power::Off);
            return self.keep_power(self.wanted.online || is_found_on, Start::AsItIs);
        }
        let id = self.record.install.as_ref().map_or(&self.facts.new_id, |install| &install.id);
        let Record { install, on_disk, dirty, used, is_adopted, .. } = Record::found_running(id, None, self.wanted);
        self.record = Record { install, on_disk, dirty, used, is_adopted, ..self.record.clone() };
        self.enter(Phase::Provisioned)
    }

    fn keep_power(&mut self, online: bool, start: Start) -> Go {
        let reboot = self.request(|request| if let Request::Reboot { stop, .. } = request { Some(stop) } else { None });
        let stays_off = self.facts.asked.held_off.or((!online).then_some(Stop::Soft));
        if let Some(stop) = stays_off.max(reboot.map(|(stop, _)| stop)) {
            self.switch_off(stop)?;
            self.spent.extend(reboot.map(|(_, annotation)| annotation));
        }
        if stays_off.is_none() {
            self.switch_on(start)?;
        }
        SETTLED
    }

    fn deprovision(&mut self) -> Go {
        if let Some(install) = self.record.install.clone().filter(|install| install.is_ready) {
            // Its other disks may hold data that outlives it.
            self.stop(Stop::Soft)?;
            if install.form != Form::Written {
                self.eject()?;
            }
        }
        self.record.install = None;
        let cleans = self.record.dirty && self.wanted.cleaning != Cleaning::Nothing;
        if let Some(before) = self.record.before.clone().filter(|_| cleans) {
            self.find_installed_disk(&before)?;
        }
        if cleans && self.record.dirty {
            let recorded = self.record.disk.clone().filter(|_| !self.record.is_adopted);
            let disk = recorded.map_or_else(|| self.choose_disk(), |chosen| Continue(chosen.id))?;
            if !self.work_on(&disk, true, Job::Wipe)? {
                return Continue(());
            }
            self.record.on_disk.clear();
        }
        (self.record.dirty, self.record.is_adopted, self.record.before) = (false, false, None);
        self.rest();
        self.enter(Phase::Available)
    }
}
