//! What to do next with a server. Pure: it is given the time and a random ID, and changes only its copy of the record.
//!
//! Each function either breaks off with the next thing to do or await, or continues because its goal holds.

mod agent;
mod installer;
mod phases;

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use corten_agent_protocol::Hardware;
use corten_controller::Wait;
use corten_redfish::Power;
use jiff::Timestamp;

use crate::{
    CONSENT, Phase, Record, Request, Stop, Wanted,
    record::{Heard, after, short_digest},
    settings::Deadlines,
    wanted::Asked,
};

#[derive(Clone)]
pub struct Facts<'a> {
    pub wanted: &'a Wanted,
    pub asked: &'a Asked,
    /// Of the right server, which is this object's alone.
    pub power: Result<Power, Wait>,
    pub heard: Option<Heard>,
    /// What stands in the way of booting the agent.
    pub bootable: Result<(), Wait>,
    /// What stands in the way of writing the payload.
    pub writable: Result<(), Wait>,
    /// The last step that this manager has carried out.
    pub done: Option<Step>,
    /// Whether its last attempt to start the server ended before the boot source was set.
    pub is_unprepared: bool,
    /// The BMC's inventory, once that has been asked for.
    pub inventory: Option<Hardware>,
    pub now: Timestamp,
    /// Since when this manager could have heard from the agent.
    pub listening_since: Timestamp,
    pub new_id: String,
    pub deadlines: Deadlines,
}

/// To be carried out in the order of its fields.
pub struct Plan {
    pub inventory: Option<Hardware>,
    pub record: Record,
    /// Annotations that have had their effect.
    pub spent: Vec<&'static str>,
    pub next: Next,
    /// When to decide again, if nothing happens sooner.
    pub until: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Do(Step, Wait),
    ReadInventory,
    Wait(Wait),
    /// For a host that is being deleted, this means that it may go.
    Settled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Off(Stop),
    On(Start),
    Eject,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// The boot with this ID.
    Agent(String),
    /// Likewise.
    Installer(String),
    Disk,
    Medium(String),
    AsItIs,
}

type Go<T = ()> = ControlFlow<Next, T>;

struct Decision<'a> {
    facts: &'a Facts<'a>,
    wanted: &'a Wanted,
    power: Result<Power, Wait>,
    record: Record,
    inventory: Option<Hardware>,
    spent: Vec<&'static str>,
    until: Option<Timestamp>,
}

pub fn decide(record: Record, facts: &Facts) -> Plan {
    let mut decision = Decision {
        facts,
        wanted: facts.wanted,
        power: facts.power.clone(),
        record,
        inventory: None,
        spent: Vec::new(),
        until: None,
    };
    decision.doubt_stale_reading();
    let goal = decision.goal();
    decision.record.failure.take_if(|failure| failure.of != goal);
    let next = loop {
        if let Break(next) = decision.advance() {
            break next;
        }
    };
    // Consent is for a question that is being asked, so it is not left lying about.
    if next == Next::Settled {
        decision.take(|request| request == Request::Consent);
    }
    let Decision { record, inventory, spent, until, .. } = decision;
    Plan { inventory, record, spent, next, until }
}

fn wait<T>(reason: &'static str, message: impl std::fmt::Display) -> Go<T> {
    Break(Next::Wait(Wait::on(reason, message)))
}

fn fault<T>(reason: &'static str, message: impl std::fmt::Display) -> Go<T> {
    Break(Next::Wait(Wait::fault(reason, message)))
}

fn unexpected<T>() -> Go<T> {
    fault(
        "AgentMismatch",
        "The agent's answer does not fit its order; give the manager the boot image of its own release",
    )
}

fn need<T: Clone>(fact: &Result<T, Wait>) -> Go<T> {
    fact.clone().map_or_else(|wait| Break(Next::Wait(wait)), Continue)
}

impl Decision<'_> {
    /// A digest of what an attempt is after.
    fn goal(&self) -> String {
        let version = self.wanted.payload.as_ref().map_or("", |payload| &payload.version);
        short_digest(&[version, &self.hints()])
    }

    fn hints(&self) -> String {
        short_digest(&[&serde_json::json!(self.wanted.hints).to_string()])
    }

    fn enter(&mut self, phase: Phase) -> Go {
        (self.record.phase, self.record.since, self.record.failure) = (phase, self.facts.now, None);
        Continue(())
    }

    /// Whether `span` has passed since `start`. If not, the host is looked at again when it has.
    fn is_over(&mut self, start: Timestamp, span: Duration) -> bool {
        let end = after(start, span);
        if self.facts.now < end {
            self.until = Some(self.until.map_or(end, |sooner| sooner.min(end)));
        }
        self.facts.now >= end
    }

    fn request<T>(&self, pick: impl Fn(Request) -> Option<T>) -> Option<(T, &'static str)> {
        let mut open = self.facts.asked.requests.iter().filter(|(_, annotation)| !self.spent.contains(annotation));
        open.find_map(|(request, annotation)| Some((pick(*request)?, *annotation)))
    }

    /// Whether this was asked for. It then counts as done.
    fn take(&mut self, wanted: impl Fn(Request) -> bool) -> bool {
        let found = self.request(|request| wanted(request).then_some(()));
        self.spent.extend(found.map(|((), annotation)| annotation));
        found.is_some()
    }

    /// Continues once the user has agreed. Each question takes a consent of its own.
    fn consent(&mut self, question: &str, otherwise: &str) -> Go {
        if self.take(|request| request == Request::Consent) {
            return Continue(());
        }
        fault("ConsentNeeded", format!("{question}, annotate the host {CONSENT}=yes. {otherwise}"))
    }

    fn may_lose(&mut self, strangers: Vec<String>) -> Go {
        if !strangers.is_empty() {
            let all = strangers.join(" and ");
            let question =
                format!("The server holds installation {all}, of which this host has no record. If that may be erased");
            self.consent(&question, "Otherwise detach the host, and boot the server from its disk")?;
        }
        self.record.on_disk.extend(strangers);
        Continue(())
    }

    /// Continues if the server is off, or runs what is ours to stop.
    fn is_ours(&mut self) -> Go<Power> {
        match need(&self.power)? {
            Power::On if !self.record.left_on => {
                self.consent(
                    "The server is powered on and corten did not start it, so it may be in use. If it may be rebooted and erased",
                    "Or power it off yourself. To keep it running, detach the host, or mark a BareMetalHost as externally provisioned",
                )?;
                self.record.left_on = true;
                Continue(Power::On)
            }
            Power::Unsettled if !self.record.left_on => {
                wait("WaitingForPower", "Waiting for the BMC to say whether the server is on or off")
            }
            power => Continue(power),
        }
    }

    /// Continues once the server has been seen off. A request that was accepted shows nothing.
    fn stop(&mut self, how: Stop) -> Go {
        self.is_ours()?;
        self.switch_off(how)?;
        self.record.left_on = false;
        Continue(())
    }

    fn switch_off(&self, how: Stop) -> Go {
        match need(&self.power)? {
            Power::Off => Continue(()),
            _ if self.wanted.never_off => fault(
                "PowerOffForbidden",
                "The next step is to power the server off; clear spec.disablePowerOff to allow it",
            ),
            _ => Break(Next::Do(Step::Off(how), Wait::on("PoweringOff", "Waiting for the server to power off"))),
        }
    }

    fn switch_on(&self, start: Start) -> Go {
        let wait = Wait::on("PoweringOn", "Waiting for the server to power on");
        match need(&self.power)? {
            Power::On => Continue(()),
            Power::Off => Break(Next::Do(Step::On(start), wait)),
            Power::Unsettled => Break(Next::Wait(wait)),
        }
    }

    /// A server that has come on ahead of its medium runs something else, and is started again.
    fn boot_from(&self, medium: Start) -> Go {
        if self.facts.is_unprepared {
            self.switch_off(Stop::Hard)?;
        }
        self.switch_on(medium)
    }

    fn eject(&self) -> Go {
        if self.facts.done == Some(Step::Eject) {
            return Continue(());
        }
        Break(Next::Do(Step::Eject, Wait::on("Ejecting", "Ejecting the virtual CD from the server")))
    }
}
