//! What is stored on a host object. Both annotations are JSON, and must stay readable by every later release.

use std::time::Duration;

use corten_agent_protocol::{DiskId, Identity, Look, State, Target, is_default};
use corten_api::Meta;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Form, Payload};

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
    /// A digest of the payload's URL, which may hold credentials.
    pub(crate) of: String,
    #[serde(skip_serializing_if = "is_default")]
    pub form: Form,
    /// Whom it is for; empty if that is not known.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) consumer: Option<String>,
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

    /// For a server that runs a system that we did not just write. With no consumer and no payload, nothing says that
    /// it is meant to go, so it is kept as if its consumer had been lost.
    pub fn found_running(id: &str, payload: Option<&Payload>, consumer: Option<String>) -> Self {
        let (of, form) = payload.map(|payload| (Install::digest(&payload.url), payload.form)).unwrap_or_default();
        let consumer = consumer.or(payload.is_none().then(String::new));
        Self {
            install: Some(Install { id: id.into(), since: Timestamp::UNIX_EPOCH, of, form, consumer, is_ready: true }),
            on_disk: vec![id.into()],
            dirty: form != Form::Live,
            used: true,
            is_adopted: true,
            ..Self::found(Phase::Provisioned)
        }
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
