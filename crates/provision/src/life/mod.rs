//! One pass over a host: observe, decide, record, act.

mod link;

use std::{sync::Arc, time::Duration};

use corten_api::{
    Object,
    bmc::{QUARANTINED, UNACCOUNTED},
    condition::Conditioned,
};
use corten_controller::{Index, Pass, Wait, Wiring};
use corten_redfish::{Power, System};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Fleet, Form, HostKind, Inspection, Method, NEW_BOARD, Phase, Record, Settings, Wanted,
    decide::{Facts, Next, Plan, Step, decide},
    power::{Link, Sent},
    record::{HEARD, Heard, Job, RECORD, after, now},
    wanted::{Asked, is_yes},
};

pub struct Life<K: HostKind> {
    pub kind: Arc<K>,
    fleet: Arc<Fleet>,
    by_credentials: Index<Object<K::Spec>>,
}

pub struct Memory {
    since: Timestamp,
    link: Option<Link>,
    /// The BMC's last answer, and until when it will do.
    reading: Option<(Result<Power, Wait>, Instant)>,
    /// From that answer: `OK`, `Warning`, `Critical`, or empty.
    pub health: Box<str>,
    sent: Option<Box<Sent>>,
    is_unprepared: bool,
    /// The version of the payload whose contents could be put together.
    writable: Option<String>,
    was_in_trouble: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            since: now(),
            link: None,
            reading: None,
            health: Box::default(),
            sent: None,
            is_unprepared: false,
            writable: None,
            was_in_trouble: false,
        }
    }
}

pub struct Outcome {
    pub record: Record,
    /// What the BMC says, or why it says nothing. `None` if it was not asked.
    pub power: Option<Result<Power, Wait>>,
    /// `Ok` once the host is as wanted, or may be deleted.
    pub state: Result<(), Wait>,
    pub is_detached: bool,
}

impl Outcome {
    /// Whether the BMC answers.
    pub fn reached(&self) -> Result<(), Wait> {
        let detached =
            || Wait::on("Detached", "The host is left alone until the annotation that detaches it is removed");
        self.power.clone().ok_or_else(detached)?.map(drop)
    }
}

impl<K: HostKind> Life<K> {
    pub fn new(wiring: &mut Wiring, fleet: Arc<Fleet>, kind: K) -> Self {
        let (kind, hosts) = (Arc::new(kind), wiring.cache::<Object<K::Spec>>());
        fleet.boot.add_kind(kind.clone(), hosts.clone());
        let by_credentials = hosts.index(|host| {
            let record = Record::of(&host.metadata).and_then(Result::ok);
            Vec::from_iter(
                record.filter(|it| !it.credentials.is_empty()).map(|it| host.metadata.sibling(&it.credentials)),
            )
        });
        Self { kind, fleet, by_credentials }
    }

    /// `found` is what else is known of a host that has no record. An `Err` leaves the status as it is.
    pub async fn advance(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        wanted: &Wanted,
        found: Record,
    ) -> Result<Outcome, Wait> {
        // The inventory has the old board's MAC addresses.
        if pass.object.metadata.annotation(NEW_BOARD).is_some_and(is_yes) && wanted.inspection != Inspection::None {
            pass.annotate(K::ANNOTATIONS.inspect, Some("")).await?;
        }
        let meta = &pass.object.metadata;
        let mut record = Record::of(meta).unwrap_or(Ok(found)).map_err(|error| {
            Wait::fault(
                "RecordUnreadable",
                format!("The annotation {RECORD} is damaged ({error}); restore it, or remove it"),
            )
        })?;
        let mut asked = Asked::of(meta, &K::ANNOTATIONS);
        let hold = hold(wanted, &asked).filter(|_| asked.is_deleting);
        asked.is_deleting &= hold.is_none();
        let is_busy = record.enrolled && record.phase.is_passing() && !memory.was_in_trouble;
        let is_detached = asked.detached.as_ref().is_some_and(|arguments| !is_busy || arguments["force"] == true);
        let incarnation = meta.incarnation();
        let is_known = record.uid == incarnation;
        if !record.uid.is_empty() && !is_known {
            record.is_unaccounted = !matches!(record.phase, Phase::Provisioning | Phase::Provisioned);
        }
        if !is_known || is_detached {
            record.uid = incarnation;
            record.lose_sight();
            (memory.link, memory.reading) = (None, None);
        }
        let (power, mut state) = if is_detached {
            (None, Ok(()))
        } else {
            let state = self.drive(pass, memory, (wanted, &asked), &mut record).await?;
            (memory.reading.as_ref().map(|(power, _)| power.clone()), state)
        };
        record.is_unaccounted &= !(is_detached || wanted.external || record.left_on || power == Some(Ok(Power::Off)));
        if asked.is_deleting && state.is_ok() {
            self.let_go(pass, &mut record).await?;
        }
        self.save(pass, &record, &[]).await?;

        memory.was_in_trouble = state.as_ref().is_err_and(Wait::is_trouble);
        if asked.detached.is_some() && !is_detached && (memory.was_in_trouble || !record.phase.is_passing()) {
            pass.wake_in(Duration::ZERO);
        }
        if let Some(wait) = state.as_mut().err().filter(|wait| wait.is_trouble() && asked.is_deleting) {
            wait.message += &format!(
                ". To retire the host as it is, use `corten hosts retire`, or annotate it {}",
                K::ANNOTATIONS.detached
            );
        }
        self.show_quarantine(pass, &record, &state);
        if pass.object.status.conditions().is_true(UNACCOUNTED) == record.is_unaccounted {
            pass.take_as_original().await?;
        } else if pass.object.metadata.is_copy() {
            pass.wake_in(self.fleet.settings.bmc_step_interval);
        }
        if record.is_unaccounted {
            let message = "The host is from a backup, and its server may have been installed since. No Metal3Machine beside it gets an address before it is off";
            pass.set_condition(UNACCOUNTED, true, "Restored", message);
        } else {
            pass.status.conditions_mut().remove(UNACCOUNTED);
        }
        Ok(Outcome { record, power, state: hold.map_or(state, Err), is_detached })
    }

    /// Tells the consumer of a host that cannot be deprovisioned to stop waiting.
    fn show_quarantine(&self, pass: &mut Pass<K::Spec>, record: &Record, state: &Result<(), Wait>) {
        let trouble = state.as_ref().err().filter(|wait| wait.is_trouble());
        let is_stuck = record.phase == Phase::Deprovisioning && (record.failure.is_some() || trouble.is_some());
        // Waiting does not answer a question about its disks.
        let is_asking = record.install.is_none() && trouble.is_some_and(|wait| wait.reason == "ConsentNeeded");
        let left = if is_asking {
            Duration::ZERO
        } else {
            until(after(record.since, self.fleet.settings.deadlines.quarantine_after))
        };
        if is_stuck && left.is_zero() {
            let message =
                "The host keeps what it holds, its addresses too. Mend what Ready says, or use `corten hosts retire`";
            return pass.set_condition(QUARANTINED, true, "CannotDeprovision", message);
        }
        pass.status.conditions_mut().remove(QUARANTINED);
        if is_stuck {
            pass.wake_in(left);
        }
    }

    async fn drive(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        (wanted, asked): (&Wanted, &Asked),
        record: &mut Record,
    ) -> Result<Result<(), Wait>, Wait> {
        let linked = self.link(pass, memory, record).await;
        if let Err(wait) = linked {
            memory.reading = Some((Err(passed_on(wait)?), Instant::now() + self.fleet.settings.bmc_poll_interval));
        }
        let mut facts = Facts {
            wanted,
            asked,
            power: Ok(Power::Unsettled),
            heard: record.boot.as_ref().and_then(|boot| Heard::of(&pass.object.metadata, boot)),
            bootable: self.bootable(pass, memory, record).await,
            writable: self.writable(pass, memory, wanted, record).await,
            done: memory.sent.as_ref().filter(|sent| sent.outcome.is_ok()).map(|sent| sent.step.clone()),
            is_unprepared: memory.is_unprepared,
            inventory: None,
            now: now(),
            listening_since: memory.since,
            new_id: corten_pki::random_token(),
            deadlines: self.fleet.settings.deadlines,
        };

        // An earlier reading will do as long as nothing follows from it.
        let is_new_board = pass.object.metadata.annotation(NEW_BOARD).is_some_and(is_yes);
        if let Some((power, expires)) = &memory.reading
            && Instant::now() < *expires
            && (!is_new_board || power.as_ref().is_err_and(|wait| wait.reason != "ServerChanged"))
        {
            facts.power = power.clone();
            let plan = decide(record.clone(), &facts);
            let is_idle =
                plan.record == *record && plan.spent.is_empty() && matches!(plan.next, Next::Wait(_) | Next::Settled);
            if is_idle || power.is_err() {
                pass.wake_in(*expires - Instant::now());
                return self.follow(pass, memory, record, plan, None).await;
            }
        }
        if !pass.take_turn(&self.fleet.line) {
            return Err(Wait::queued("WaitingForTurn", "Waiting for the manager's turn to ask the BMC"));
        }
        let system = match self.read(pass, memory, record).await {
            Ok(system) => Ok(system),
            Err(wait) => Err(passed_on(wait)?),
        };
        facts.power = system.as_ref().map(System::power).map_err(Wait::clone);
        let Settings { bmc_poll_interval: slow, bmc_step_interval: quick, .. } = self.fleet.settings;
        let is_busy = record.phase.is_passing() || record.phase == Phase::Registering;
        let lasts = match &facts.power {
            Ok(Power::Unsettled) => slow.min(quick * 2),
            Ok(Power::Off) if record.boot.is_some() => slow.min(quick),
            Err(_) if is_busy || memory.sent.is_some() => slow.min(quick * 5),
            _ => slow.mul_f64(rand::random_range(1.0..1.1)),
        };
        memory.reading = Some((facts.power.clone(), Instant::now() + lasts));
        pass.wake_in(lasts);

        facts.now = now();
        let mut plan = decide(record.clone(), &facts);
        if let (Next::ReadInventory, Some(link), Ok(system)) = (&plan.next, &memory.link, &system) {
            match link.inventory(system).await {
                Ok(hardware) => plan = decide(record.clone(), &Facts { inventory: Some(hardware), ..facts }),
                Err(wait) => plan.next = Next::Wait(wait),
            }
        }
        self.follow(pass, memory, record, plan, system.as_ref().ok()).await
    }

    async fn follow(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        record: &mut Record,
        plan: Plan,
        system: Option<&System>,
    ) -> Result<Result<(), Wait>, Wait> {
        if let Some(hardware) = plan.inventory {
            self.kind.keep(pass, hardware).await?;
        }
        let before = (std::mem::replace(record, plan.record), pass.object.metadata.revision());
        self.save(pass, record, &plan.spent).await?;
        if before.0.phase != record.phase {
            tracing::info!(phase = ?record.phase, "a new phase");
        }
        plan.until.into_iter().for_each(|end| pass.wake_in(until(end)));
        let (step, wait, link, system) = match (plan.next, &memory.link, system) {
            (Next::Do(step, wait), Some(link), Some(system)) => (step, wait, link, system),
            (next, ..) => {
                memory.sent.take_if(|_| system.is_some_and(|system| system.power() != Power::Unsettled));
                return Ok(match next {
                    Next::Settled => Ok(()),
                    Next::Wait(wait) | Next::Do(_, wait) => Err(wait),
                    Next::ReadInventory => memory.reading.clone().map_or(Ok(()), |(power, _)| power.map(drop)),
                });
            }
        };
        // What the step was decided on must still be so.
        if before.1 == pass.object.metadata.revision() && memory.sent.as_ref().is_none_or(|sent| sent.step != step) {
            pass.assure_current().await?;
        }
        let mut sent = memory.sent.take().map(|sent| *sent);
        let outcome = link.carry_out(&self.fleet, system, &step, &mut sent).await;
        let pause = sent.as_ref().map_or(Duration::ZERO, |sent| sent.next_look(self.fleet.settings.bmc_step_interval));
        if let Some(Sent { step: Step::On(_), is_prepared, .. }) = sent {
            memory.is_unprepared = !is_prepared;
        }
        memory.sent = sent.map(Box::new);
        memory.reading.iter_mut().for_each(|(_, expires)| *expires = Instant::now());
        match outcome {
            Ok(true) if step == Step::Eject => pass.wake_in(Duration::ZERO),
            Ok(_) => pass.wake_in(pause),
            Err(_) => pass.wake_in(self.fleet.settings.bmc_step_interval * 5),
        }
        Ok(Err(outcome.map_or_else(passed_on, |_| Ok(wait))?))
    }

    async fn bootable(&self, pass: &Pass<K::Spec>, memory: &Memory, record: &Record) -> Result<(), Wait> {
        self.fleet.boot.is_set_up()?;
        if memory.link.as_ref().is_some_and(|link| link.access.method == Method::Network && link.access.macs.is_empty())
        {
            let message =
                "To boot from the network, the host needs the MAC address of that NIC; give it, or use virtual media";
            return Err(Wait::fault("BootMACAddressMissing", message));
        }
        match record.boot {
            None => self.kind.network(&pass.object, &pass.waker).await.map(drop),
            Some(_) => Ok(()),
        }
    }

    /// Looks at the Secrets once before each attempt, so that a mistake in them costs no boot.
    async fn writable(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        wanted: &Wanted,
        record: &Record,
    ) -> Result<(), Wait> {
        let is_to_come = record.install.as_ref().is_none_or(|install| !install.is_ready);
        let payload = wanted.payload.as_ref().filter(|payload| payload.form != Form::Live && is_to_come);
        let is_ordered = record.boot.as_ref().is_some_and(|boot| matches!(boot.job, Job::Install { .. }));
        memory.writable.take_if(|_| payload.is_none() || (record.failure.is_some() && !is_ordered));
        if let Some(payload) = payload.filter(|payload| memory.writable.as_ref() != Some(&payload.version)) {
            let contents = self.kind.contents(&pass.object, &pass.waker).await?;
            // Nothing tells us when a file or a web server has been mended.
            let pause = self.fleet.settings.bmc_step_interval * 5;
            self.fleet.boot.try_contents(contents).await.inspect_err(|_| pass.wake_in(pause))?;
            memory.writable = Some(payload.version.clone());
        }
        Ok(())
    }

    async fn save(&self, pass: &mut Pass<K::Spec>, record: &Record, spent: &[&str]) -> Result<(), Wait> {
        let (meta, text) =
            (&pass.object.metadata, serde_json::to_string(record).map_err(corten_controller::Error::from)?);
        let is_over = record.boot.as_ref().and_then(|boot| Heard::of(meta, boot)).is_none();
        let stale = (is_over && meta.annotation(HEARD).is_some()).then_some(HEARD);
        if meta.annotation(RECORD) == Some(&text) && spent.is_empty() && stale.is_none() {
            return Ok(());
        }
        let mut annotations = json!({ RECORD: text });
        spent.iter().copied().chain(stale).for_each(|name| annotations[name] = json!(null));
        Ok(pass.patch(json!({ "metadata": { "annotations": annotations } })).await?)
    }
}

/// Why a host that has been deleted must go on as it is.
fn hold(wanted: &Wanted, asked: &Asked) -> Option<Wait> {
    match (&wanted.consumer, &asked.detached) {
        (Some(user), _) if wanted.payload.is_some() => Some(Wait::on(
            "WaitingForConsumer",
            format!("{user} still runs on this host; delete its Machine, and the host goes too"),
        )),
        (_, Some(arguments)) if arguments["deleteAction"] == "delay" => Some(Wait::on(
            "DeletionDelayed",
            "The annotation that detaches the host says to delay; change or remove it",
        )),
        _ => None,
    }
}

/// Trouble with the API server ends the pass. Any other wait is a fact about the host.
fn passed_on(wait: Wait) -> Result<Wait, Wait> {
    if wait.is_retried() { Err(wait) } else { Ok(wait) }
}

fn until(end: Timestamp) -> Duration {
    end.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
