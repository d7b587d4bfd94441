//! What is stored on a host object. Both annotations are JSON, and must stay readable by every later release.

use std::time::Duration;

use corten_agent_protocol::{DiskId, Identity, Look, State, Target, is_default, shown};
use corten_api::Meta;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Form, Payload, Wanted};

pub const RECORD: &str = "corten/host";
pub const HEARD: &str = "corten/agent";
/// The length of a boot's ID.
pub const BOOT_ID: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The object that this was written for. In a copy, such as a restored one, it may be out of date.
    pub(crate) uid: String,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub server: Option<Identity>,
    /// Whether this object is known to be the only one for the server.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) enrolled: bool,
    /// Whether the server, if it is on, runs something that is ours to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) left_on: bool,
    /// Whether this record is from a backup in which the server was unused, and the server may have been used since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_unaccounted: bool,
    /// Whether the system was there before this record, so that only the hints say which disk it is on.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_adopted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) disk: Option<Chosen>,
    /// Our installations that its disks may hold.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) on_disk: Vec<String>,
    /// Whether the disk has been written since the host was last available.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) dirty: bool,
    /// The disks as they were before an installer ran.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) before: Option<Vec<Look>>,
    /// Whether a system has ever been installed.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) used: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub install: Option<Install>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) boot: Option<Boot>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The Secret that carries our finalizer.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) credentials: String,
    /// The version of that Secret that the BMC refused, and when.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) refused: Option<(String, Timestamp)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    #[default]
    Registering,
    Inspecting,
    Available,
    Provisioning,
    Provisioned,
    Deprovisioning,
    External,
}

impl Phase {
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Inspecting | Self::Provisioning | Self::Deprovisioning)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chosen {
    pub id: DiskId,
    /// A digest of the hints that chose it.
    pub hints: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Install {
    pub id: String,
    /// When it was asked for.
    pub since: Timestamp,
    /// A digest of the payload's URL, which may hold credentials. Empty if that is not known.
    pub(crate) of: String,
    #[serde(skip_serializing_if = "is_default")]
    pub form: Form,
    /// Whom it is for.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) consumer: Option<String>,
    /// Whether its payload is missing, and no consumer was seen to give it back. Only that payload, or consent, ends the doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_in_doubt: bool,
    /// Whether it is complete and the server has been seen off since, so that a server that is on is running it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_ready: bool,
}

/// One boot of the agent, or of an installer. Its URLs and its token are derived from the ID, and end with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: String,
    pub since: Timestamp,
    /// Whether the BMC has shown the server on since. Until then, "off" may be a reading from before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen_on: bool,
    /// The number of the latest order.
    pub order: u32,
    pub ordered: Timestamp,
    pub job: Job,
}

/// An order, less what is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Job {
    Rest,
    Inspect,
    Survey,
    /// No agent runs: the boot is of an installer.
    Installer,
    Install {
        target: Target,
        version: String,
    },
    Wipe(Target),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub count: u32,
    pub(crate) at: Timestamp,
    /// A digest of what was wanted. Something else is tried at once.
    pub(crate) of: String,
    pub(crate) message: String,
}

/// What the agent of a boot has said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heard {
    pub boot: String,
    /// A digest of the value that binds the token.
    pub agent: String,
    pub at: Timestamp,
    pub order: u32,
    pub state: State,
    /// Why the boot is not to be trusted. Nothing more is taken from it, or given to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spoiled: Option<String>,
}

impl Record {
    /// `None` if the object has none.
    pub fn of(meta: &Meta) -> Option<serde_json::Result<Self>> {
        meta.annotation(RECORD).map(serde_json::from_str)
    }

    /// For a server that is known, from elsewhere, to be in this phase.
    pub fn found(phase: Phase) -> Self {
        Self { phase, since: now(), ..Self::default() }
    }

    /// For a server that runs a system that we did not just write. `url` is its image as the status shows it, if it
    /// does. With no payload that fits, nothing says that the system is meant to go.
    pub fn found_running(id: &str, url: Option<&str>, wanted: &Wanted) -> Self {
        let of = url.filter(|url| !url.is_empty()).map(Install::digest).unwrap_or_default();
        let (id, consumer) = (id.to_owned(), wanted.consumer.clone());
        let mut install = Install { id, of, consumer, is_in_doubt: true, is_ready: true, ..Install::default() };
        if let Some(payload) = wanted.payload.as_ref().filter(|payload| install.is_of(&payload.url)) {
            install.recognise(payload);
        }
        Self {
            on_disk: vec![install.id.clone()],
            dirty: install.form != Form::Live,
            install: Some(install),
            used: true,
            is_adopted: true,
            ..Self::found(Phase::Provisioned)
        }
    }

    /// Whether its system is known to be of this payload.
    pub fn runs(&self, payload: &Payload) -> bool {
        self.install.as_ref().is_some_and(|install| !install.is_in_doubt && install.is_of(&payload.url))
    }

    /// The object's own record, for what goes by the cache. A copy's boot is over.
    pub(crate) fn own(meta: &Meta) -> Option<Self> {
        Self::of(meta)?.ok().filter(|record| record.uid == meta.incarnation())
    }

    /// Drops what holds only while we have been watching the server.
    pub(crate) fn lose_sight(&mut self) {
        (self.enrolled, self.left_on, self.boot) = (false, false, None);
    }
}

impl Install {
    pub(crate) fn digest(url: &str) -> String {
        short_digest(&[url])
    }

    /// A record that was lost is made again from the status, which has the URL without its credentials, or none.
    pub(crate) fn is_of(&self, url: &str) -> bool {
        let is = |url: &str| Self::digest(url) == self.of;
        is(url) || (self.is_in_doubt && (self.of.is_empty() || is(&shown(url))))
    }

    pub(crate) fn recognise(&mut self, payload: &Payload) {
        (self.of, self.form, self.is_in_doubt) = (Self::digest(&payload.url), payload.form, false);
    }
}

impl Boot {
    pub(crate) fn new(random: &str, now: Timestamp, job: Job) -> Self {
        Self { id: random[..BOOT_ID].into(), since: now, seen_on: false, order: 1, ordered: now, job }
    }
}

impl Heard {
    pub fn of(meta: &Meta, boot: &Boot) -> Option<Self> {
        serde_json::from_str::<Self>(meta.annotation(HEARD)?).ok().filter(|heard| heard.boot == boot.id)
    }
}

pub fn short_digest(parts: &[&str]) -> String {
    corten_pki::digest(parts)[..16].into()
}

pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

/// A record may have been edited to hold any time.
pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.saturating_add(span).unwrap_or(Timestamp::MAX)
}
