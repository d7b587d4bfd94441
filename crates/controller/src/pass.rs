//! One pass of a controller over one object.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key, ORIGINAL, Object, Resource, Spec,
    condition::{Condition, Conditioned},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Cache, Error, Line, Patch, Wait, Waker,
    events::{Events, Severity},
    line::Ticket,
    wait::Class,
};

pub struct Pass<S: Spec> {
    /// The object, including this pass's own patches.
    pub object: Arc<Object<S>>,
    /// Starts as the stored status, and is written at the end of the pass if it then differs.
    pub status: S::Status,
    /// Wakes this object for another pass.
    pub waker: Waker,
    pub(crate) cache: Cache<Object<S>>,
    pub(crate) events: Events,
    pub(crate) finalizers: &'static [&'static str],
    /// Whom this object shares its turns with.
    pub(crate) group: Key,
    pub(crate) worker: Option<Ticket>,
    /// The place in a line that the last pass left, until this pass asks for it again.
    pub(crate) earlier_ticket: Option<Ticket>,
    pub(crate) ticket: Option<Ticket>,
    pub(crate) retry_interval: Duration,
    pub(crate) restore_grace: Duration,
    pub(crate) marks_original: bool,
    pub(crate) had_turn: bool,
    /// Whether the last pass ended in a fault or an outage.
    pub(crate) in_trouble: bool,
    pub(crate) timer: Option<Instant>,
}

impl<S: Spec<Status: Conditioned>> Pass<S> {
    /// Merge-patches the object now, adding the finalizer in the same write. Record intent with this before acting.
    pub async fn patch(&mut self, mut patch: Value) -> Result<(), Error> {
        if let Some(finalizer) = self.missing_finalizer() {
            let present = self.object.metadata.finalizers.iter().map(String::as_str);
            patch["metadata"]["finalizers"] = present.chain([finalizer]).collect();
        }
        if self.lacks_mark() {
            patch["metadata"]["annotations"][ORIGINAL] = json!(self.object.metadata.incarnation());
        }
        self.object = self.cache.patch(&self.object.metadata, Patch::Merge(patch)).await.map_err(gone_is_outdated)?;
        Ok(())
    }

    /// Writes the status if it differs. The harness does this at the end; it is for a step that must know the result.
    pub async fn write_status(&mut self) -> Result<(), Error> {
        self.status.finish();
        if self.status != self.object.status {
            self.object = self
                .cache
                .patch(&self.object.metadata, Patch::Status(serde_json::to_value(&self.status)?))
                .await
                .map_err(gone_is_outdated)?;
        }
        Ok(())
    }

    /// Fails as a conflict unless the API server still has this very version, for a step that no write of the object
    /// would guard.
    pub async fn assure_current(&self) -> Result<(), Error> {
        let now = self.cache.read_afresh(&self.object.metadata.key()).await?;
        now.filter(|now| now.metadata.revision() == self.object.metadata.revision()).map(drop).ok_or(Error::Outdated)
    }

    /// Adds the finalizer now if it is missing, before something is made that will need cleaning up.
    pub async fn hold(&mut self) -> Result<(), Error> {
        if self.missing_finalizer().is_some() || self.lacks_mark() { self.patch(json!({})).await } else { Ok(()) }
    }

    /// Sets or removes an annotation, unless it is already so.
    pub async fn annotate(&mut self, name: &str, value: Option<&str>) -> Result<(), Error> {
        if self.object.metadata.annotation(name) == value {
            return Ok(());
        }
        self.patch(json!({ "metadata": { "annotations": { name: value } } })).await
    }

    /// Ends its being a [copy](corten_api::Meta::is_copy), once what that put in doubt has been seen to.
    pub async fn take_as_original(&mut self) -> Result<(), Error> {
        let meta = &self.object.metadata;
        if meta.is_copy() { self.annotate(ORIGINAL, Some(&meta.incarnation())).await } else { Ok(()) }
    }

    fn lacks_mark(&self) -> bool {
        self.marks_original && self.object.metadata.annotation(ORIGINAL).is_none()
    }

    /// For an object that hands things out. Objects are restored in any order, so just after this one has come, some
    /// of what looks free may not be.
    pub fn await_restore<K: Resource>(&mut self, source: &K) -> Result<(), Wait> {
        let meta = source.meta();
        let end =
            meta.creation_timestamp.filter(|_| meta.is_copy()).and_then(|at| at.checked_add(self.restore_grace).ok());
        let Some((end, left)) = end.and_then(|end| Some((end, end.duration_since(Timestamp::now()).try_into().ok()?)))
        else {
            return Ok(());
        };
        self.wake_in(left);
        let message = format!(
            "{} {} has just been restored or moved, and hands out nothing new before {end:.0}",
            K::KIND.name,
            meta.name
        );
        Err(Wait::on("WaitingForRestore", message))
    }

    fn missing_finalizer(&self) -> Option<&'static str> {
        let meta = &self.object.metadata;
        self.finalizers.first().copied().filter(|finalizer| !meta.has_finalizer(finalizer) && !meta.is_deleting())
    }

    /// Sets a condition: true with its own name as the reason, or false with the wait's. Returns false if the wait is
    /// of a sort that leaves what the condition already says.
    pub fn condition(&mut self, kind: &str, state: Result<(), &Wait>) -> bool {
        let Err(wait) = state else {
            self.set_condition(kind, true, kind, "");
            return true;
        };
        let holds = self.status.conditions().is_true(kind) && !self.object.metadata.is_deleting();
        let told = match wait.class {
            Class::Progress | Class::Fault => true,
            Class::Outage => !holds,
            Class::Queued => !holds && !self.in_trouble,
            Class::Connecting => self.status.conditions().get(kind).is_none(),
            Class::Stale => false,
        };
        if told {
            self.set_condition(kind, false, wait.reason, &wait.message);
        }
        told
    }

    /// For a condition whose reason, when it holds, is not its own name.
    pub fn set_condition(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        self.status.conditions_mut().set(Condition {
            r#type: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: Timestamp::from_second(Timestamp::now().as_second()).ok(),
            observed_generation: self.object.metadata.generation,
            severity: None,
        });
    }

    pub fn event(&self, reason: &str, message: &str) {
        self.events.record(S::KIND, &self.object.metadata, Severity::Normal, reason, message);
    }

    pub fn warning(&self, reason: &str, message: &str) {
        self.events.record(S::KIND, &self.object.metadata, Severity::Warning, reason, message);
    }

    /// Asks for another pass after at most `delay`.
    pub fn wake_in(&mut self, delay: Duration) {
        let at = Instant::now() + delay;
        self.timer = Some(self.timer.map_or(at, |earlier| earlier.min(at)));
    }

    /// For a step that failed without ending the pass: tries again later, unless the wait is normal progress.
    pub fn retry_later(&mut self, wait: &Wait) {
        if wait.is_trouble() || wait.is_retried() {
            self.wake_in(self.retry_interval);
        }
    }

    /// Whether it is this object's turn in `line`, which then lasts until the pass ends. If not, the object keeps its
    /// place and gets another pass when the turn comes, so it stays free to notice a pause or a deletion meanwhile.
    pub fn take_turn(&mut self, line: &Arc<Line>) -> bool {
        let held = self.ticket.take().or_else(|| self.earlier_ticket.take());
        let ticket =
            self.ticket.insert(held.filter(|held| held.is_for(line)).unwrap_or_else(|| line.join(&self.group)));
        let turn = ticket.has_turn();
        if turn {
            // A slow outside system must not tie up the workers that other objects need.
            self.worker = None;
            self.had_turn = true;
        }
        turn
    }
}

fn gone_is_outdated(error: Error) -> Error {
    if error.is_not_found() { Error::Outdated } else { error }
}
