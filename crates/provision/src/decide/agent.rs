//! Booting the agent, giving it work, and what follows when either fails.

use std::ops::ControlFlow::Continue;

use corten_agent_protocol::State;
use corten_controller::Wait;
use corten_redfish::Power;
use jiff::SignedDuration;

use super::{Decision, Go, Start, fault, need, wait};
use crate::{
    Phase, Request, Stop,
    record::{Boot, Failure, Heard, Job},
};

/// Of one payload.
const MOST_INSTALLS: u32 = 5;
const MOST_DOUBLINGS: u32 = 5;

impl Decision<'_> {
    fn heard(&self) -> Option<&Heard> {
        self.facts.heard.as_ref().filter(|heard| self.record.boot.as_ref().is_some_and(|boot| boot.id == heard.boot))
    }

    /// An agent that reports is running, whatever a BMC says that has yet to show the server on.
    pub(super) fn doubt_stale_reading(&mut self) {
        let heard = self.heard().map(|heard| heard.at);
        let Some(boot) = &mut self.record.boot else { return };
        boot.seen_on |= self.power == Ok(Power::On);
        if let Some(at) = heard.filter(|_| !boot.seen_on && self.power == Ok(Power::Off))
            && !self.is_over(at, self.facts.deadlines.agent_timeout)
        {
            self.power =
                Err(Wait::on("WaitingForPower", "The agent has reported; waiting for the BMC to show the server on"));
        }
    }

    pub(super) fn has_agent(&self) -> bool {
        self.heard().is_some_and(|heard| heard.spoiled.is_none()) && self.power != Ok(Power::Off)
    }

    /// Continues with what the agent has to show for the job.
    pub(super) fn perform(&mut self, job: Job) -> Go<State> {
        let is_failing = self.record.failure.is_some();
        if self.take(|request| matches!(request, Request::Reboot { force, .. } if force || is_failing)) {
            (self.record.boot, self.record.failure) = (None, None);
        }
        if let Some(why) = self.heard().and_then(|heard| heard.spoiled.clone()) {
            return self.fail_boot(why);
        }
        let boot = self.order(job)?;
        let heard = self.heard().cloned();
        let state = heard.as_ref().filter(|heard| heard.order == boot.order).map(|heard| heard.state.clone());
        let doing = match state {
            Some(state @ (State::Done | State::Inspected(_) | State::Surveyed(_) | State::Surprised(_))) => {
                return Continue(state);
            }
            Some(State::Failed(why)) => {
                self.rest();
                return self.fail(format!("The agent failed: {why}"));
            }
            Some(State::Working(progress)) => Some(progress),
            Some(State::Idle) => None,
            None => Some("taking up its work".into()),
        };
        let Some(heard) = heard else { return self.await_first_report(&boot) };
        if self.power == Ok(Power::Off) {
            return self.fail_boot("The server was powered off while the agent ran".into());
        }
        let Some(doing) = doing else { return Continue(State::Idle) };
        let patience = self.facts.deadlines.agent_timeout;
        if self.is_over(heard.at.max(boot.ordered).max(self.facts.listening_since), patience) {
            return self
                .fail_boot(format!("The agent has been silent for {}; see the server's console", span(patience)));
        }
        wait("AgentAtWork", format!("The server's agent is {doing}"))
    }

    /// The order is there before the agent is, so that its first report is answered with work.
    fn order(&mut self, job: Job) -> Go<Boot> {
        let now = self.facts.now;
        let boot = match self.record.boot.clone() {
            Some(boot) if boot.job == job => boot,
            Some(boot) => {
                self.may_try()?;
                Boot { order: boot.order + 1, ordered: now, job, ..boot }
            }
            None => {
                self.may_try()?;
                need(&self.facts.bootable)?;
                self.stop(Stop::Hard)?;
                self.record.left_on = true;
                Boot::new(&self.facts.new_id, now, job)
            }
        };
        Continue(self.record.boot.insert(boot).clone())
    }

    /// Withdraws the order, if there is one.
    pub(super) fn rest(&mut self) {
        self.record.boot.take_if(|boot| boot.job == Job::Installer);
        if let Some(boot) = self.record.boot.as_mut().filter(|boot| boot.job != Job::Rest) {
            (boot.order, boot.ordered, boot.job) = (boot.order + 1, self.facts.now, Job::Rest);
        }
    }

    fn await_first_report(&mut self, boot: &Boot) -> Go<State> {
        let (patience, power) = (self.facts.deadlines.boot_timeout, need(&self.power)?);
        if self.is_over(boot.since, patience) {
            return self.fail_boot(match power {
                Power::On => format!(
                    "The agent did not report within {}. The server's console shows whether it booted, and has a network",
                    span(patience)
                ),
                _ => format!("The server did not power on within {}", span(patience)),
            });
        }
        self.boot_from(Start::Agent(boot.id.clone()))?;
        wait("Booting", "Waiting for the server to boot the agent, which takes as long as its firmware does")
    }

    /// Powers off whatever we booted, and takes its medium away.
    pub(super) fn dismiss(&mut self) -> Go {
        self.stop(Stop::Hard)?;
        if self.record.boot.is_some() {
            self.eject()?;
        }
        self.record.boot = None;
        Continue(())
    }

    /// The server stays on until the next attempt, so that its console can be read.
    fn fail_boot(&mut self, message: String) -> Go<State> {
        self.record.boot = None;
        self.fail(message)
    }

    fn fail(&mut self, message: String) -> Go<State> {
        let count = self.record.failure.as_ref().map_or(0, |failure| failure.count) + 1;
        self.record.failure = Some(Failure { count, at: self.facts.now, of: self.goal(), message });
        self.may_try()?;
        wait("Retrying", "The last attempt failed; trying again")
    }

    fn may_try(&mut self) -> Go {
        let Some(Failure { count, at, message, .. }) = self.record.failure.clone() else { return Continue(()) };
        let pause = self.facts.deadlines.host_retry_interval * 2u32.pow(count.saturating_sub(1).min(MOST_DOUBLINGS));
        if self.record.phase == Phase::Provisioning && count >= MOST_INSTALLS {
            let cure = "Change the image, or ask for a reboot of the host, to try again";
            fault("GaveUp", format!("{message}. That was attempt {count} and the last. {cure}"))
        } else if self.is_over(at, pause) {
            Continue(())
        } else {
            fault(
                "AttemptFailed",
                format!("{message}. That was attempt {count}; the next follows after {}", span(pause)),
            )
        }
    }
}

pub fn span(duration: std::time::Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}
