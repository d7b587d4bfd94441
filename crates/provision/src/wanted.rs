//! What a host's object asks for, in words that every kind shares.

use corten_agent_protocol::{Disk, RootDeviceHints};

/// Answers the one question that a host is asking, about something that would be lost.
pub const CONSENT: &str = "corten/may-erase";
/// Has a host take whatever server its BMC now shows for its own.
pub const NEW_BOARD: &str = "corten/new-board";

#[derive(Clone, Default)]
pub struct Wanted {
    /// The host is to be emptied and let go.
    pub is_deleting: bool,
    pub online: bool,
    /// Keeps an installed server off.
    pub held_off: Option<Stop>,
    pub never_off: bool,
    /// Who uses the host.
    pub consumer: Option<String>,
    pub payload: Option<Payload>,
    pub inspection: Inspection,
    pub has_inventory: bool,
    /// From that.
    pub disks: Vec<Disk>,
    pub hints: RootDeviceHints,
    pub cleaning: Cleaning,
    /// Someone else has installed the server. Only its power is ours.
    pub external: bool,
    /// Nothing is ours for now.
    pub detached: bool,
    /// Requests that are carried out once, each with the annotation that is then removed.
    pub requests: Vec<(Request, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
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
    /// It is booted as it is, every time, and nothing is written.
    pub is_live: bool,
    /// Changes with anything that could turn a failure into a success.
    pub version: String,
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
    #[default]
    SystemDisk,
    AllDisks,
}

/// For [`Payload::version`].
pub fn version(of: &serde_json::Value) -> String {
    crate::record::short_digest(&[&of.to_string()])
}

/// Whether an annotation's value agrees to something.
pub fn is_yes(value: &str) -> bool {
    ["yes", "true"].iter().any(|yes| value.trim().eq_ignore_ascii_case(yes))
}
