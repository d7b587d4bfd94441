//! Why an object is not ready.

use std::fmt::Display;

use crate::Error;

/// Feeds the Ready condition, the event, the metric label and the retry.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: &'static str,
    /// What is awaited, and what to do about it.
    pub message: String,
    pub(crate) class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Progress,
    Fault,
    Outage,
    Queued,
    Connecting,
    /// The pass worked from an old copy of an object. Nothing is reported.
    Stale,
}

impl Wait {
    /// Normal progress. The object is woken by something that the pass read, or by its timer.
    pub fn on(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string(), class: Class::Progress }
    }

    /// Something that a person should look at. Woken like progress, and also announced in a warning event.
    pub fn fault(reason: &'static str, message: impl Display) -> Self {
        Self { class: Class::Fault, ..Self::on(reason, message) }
    }

    /// A request failed. It is retried with backoff, and an object that was ready stays ready: being unable to ask
    /// says nothing about a server.
    pub fn outage(reason: &'static str, message: impl Display) -> Self {
        Self { class: Class::Outage, ..Self::on(reason, message) }
    }

    /// A short wait for the manager's own turn to look. It does not hide that an object was ready, or in trouble.
    pub fn queued(reason: &'static str, message: impl Display) -> Self {
        Self { class: Class::Queued, ..Self::on(reason, message) }
    }

    /// The manager has yet to get its first answer, as after a restart. It changes no condition that is there.
    pub fn connecting(reason: &'static str, message: impl Display) -> Self {
        Self { class: Class::Connecting, ..Self::on(reason, message) }
    }

    /// For a condition that is about reaching something, which an outage does make false.
    pub fn as_news(&self) -> Self {
        Self { class: if self.class == Class::Outage { Class::Fault } else { self.class }, ..self.clone() }
    }

    /// For an outage that is expected at this stage, and so is no cause for a warning.
    pub fn into_progress(self) -> Self {
        Self { class: if self.class == Class::Outage { Class::Progress } else { self.class }, ..self }
    }

    pub fn is_trouble(&self) -> bool {
        matches!(self.class, Class::Fault | Class::Outage)
    }

    pub fn is_retried(&self) -> bool {
        matches!(self.class, Class::Outage | Class::Stale)
    }
}

impl From<Error> for Wait {
    fn from(error: Error) -> Self {
        let class = if error.is_conflict() || matches!(error, Error::NotLeader) { Class::Stale } else { Class::Outage };
        Self { class, ..Self::on("KubernetesRequestFailed", format!("{error}; trying again")) }
    }
}
