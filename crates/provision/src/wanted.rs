//! What a host's object asks for, in words that every kind shares.

use corten_agent_protocol::{Disk, RootDeviceHints};
use corten_api::Meta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Answers the one question that a host is asking, about something that would be lost.
pub const CONSENT: &str = "corten/may-erase";
/// Has a host take whatever server its BMC now shows for its own.
pub const NEW_BOARD: &str = "corten/new-board";

/// What a kind calls the annotations that make requests.
pub struct Annotations {
    pub reboot: &'static str,
    /// With any key after it, it holds the server off.
    pub hold: &'static str,
    pub inspect: &'static str,
    pub detached: &'static str,
}

#[derive(Clone, Default)]
pub struct Wanted {
    pub online: bool,
    pub never_off: bool,
    /// Who uses the host, for people.
    pub consumer: Option<String>,
    pub payload: Option<Payload>,
    /// The consumer has seen the system that an installer put there run.
    pub is_confirmed: bool,
    pub inspection: Inspection,
    pub has_inventory: bool,
    /// From that.
    pub disks: Vec<Disk>,
    pub hints: RootDeviceHints,
    pub cleaning: Cleaning,
    /// Someone else has installed the server. Only its power is ours.
    pub external: bool,
}

/// What the object's metadata asks for.
#[derive(Clone)]
pub(crate) struct Asked {
    /// The host is to be emptied and let go.
    pub is_deleting: bool,
    /// Keeps an installed server off.
    pub held_off: Option<Stop>,
    /// Each is carried out once, and its annotation is then removed.
    pub requests: Vec<(Request, &'static str)>,
    /// The annotation's arguments.
    pub detached: Option<Value>,
}

impl Asked {
    pub fn of(meta: &Meta, names: &Annotations) -> Self {
        // An annotation that is not JSON has no arguments.
        let arguments = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        let stop = |text| if arguments(text)["mode"] == "hard" { Stop::Hard } else { Stop::Soft };
        let reboot = |text| Request::Reboot { stop: stop(text), force: arguments(text)["force"] == true };
        let requests = [
            meta.annotation(names.reboot).map(|text| (reboot(text), names.reboot)),
            meta.annotation(CONSENT).filter(|value| is_yes(value)).map(|_| (Request::Consent, CONSENT)),
            meta.annotation(names.inspect)
                .filter(|value| *value != "disabled")
                .map(|_| (Request::Inspect, names.inspect)),
        ];
        let is_hold = |name: &str| name.starts_with(names.hold);
        Self {
            is_deleting: meta.is_deleting(),
            held_off: meta.annotations.iter().filter(|(name, _)| is_hold(name)).map(|(_, text)| stop(text)).max(),
            requests: requests.into_iter().flatten().collect(),
            detached: meta.annotation(names.detached).map(arguments),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    Reboot {
        stop: Stop,
        /// Also while the agent is at work.
        force: bool,
    },
    Inspect,
    Consent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Soft,
    Hard,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Payload {
    /// Another one means another installation.
    pub url: String,
    pub form: Form,
    /// Changes with anything that could turn a failure into a success.
    pub(crate) version: String,
}

impl Payload {
    /// `settings` are whatever else goes into it.
    pub fn new(url: String, form: Form, settings: &Value) -> Self {
        Self { version: crate::record::short_digest(&[&url, &settings.to_string()]), url, form }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Form {
    /// A disk image, which the agent writes.
    #[default]
    Written,
    /// An ISO that is booted as it is, every time.
    Live,
    /// An ISO that is booted once, and installs a system.
    Installer,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Inspection {
    #[default]
    Agent,
    Bmc,
    None,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Cleaning {
    Nothing,
    /// Its signatures.
    #[default]
    SystemDisk,
    /// Every byte of it.
    WholeSystemDisk,
    AllDisks,
}

/// Whether an annotation's value agrees to something.
pub(crate) fn is_yes(value: &str) -> bool {
    ["yes", "true"].iter().any(|yes| value.trim().eq_ignore_ascii_case(yes))
}
