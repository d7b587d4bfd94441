//! What the manager and the agent on a booting server say to each other. Nothing here does I/O.
//!
//! The agent finds a [`Ticket`] on its boot medium, and then posts one [`Report`] after another. Each is answered with
//! a newer [`Order`] if there is one, or else with 204. So any replica of the manager can take any report.

mod checksum;
mod hardware;
mod hints;
mod identity;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use checksum::{Algorithm, Checksum, Digest};
use corten_api_macro::shape;
pub use hardware::*;
pub use hints::{DiskId, RootDeviceHints};
pub use identity::Identity;
use serde::{Deserialize, Serialize};

/// Where reports are posted, with the ticket's token as the bearer.
pub const REPORT_PATH: &str = "/agent";
/// The ticket's file in the agent's root.
pub const TICKET_FILE: &str = "ticket.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub manager: String,
    /// The only CA that the manager's certificate may come from, in PEM.
    pub authority: String,
    pub token: String,
    /// When the boot began, in Unix seconds, for a server whose clock is wrong.
    pub issued: i64,
    /// In the form of OpenStack's `network_data.json`. With none, every NIC asks DHCP.
    pub network: Option<serde_json::Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    /// A random value of this run of the agent. The first report binds the token to it.
    pub agent: String,
    pub identity: Identity,
    /// The number of the order that `state` is about; 0 before the first.
    pub order: u32,
    pub state: State,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    Idle,
    /// How far it has got, for people.
    Working(String),
    Inspected(Box<Hardware>),
    Surveyed(Vec<Look>),
    Done,
    /// The disks are not as the order expects, and nothing was changed.
    Surprised(Surprise),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Surprise {
    /// These installations would be lost.
    Occupied(Vec<String>),
    /// The disk, described for people, has no config drive.
    Unconfigured(String),
    /// The disk is not among these.
    Missing(String),
}

/// A disk at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Look {
    pub disk: DiskId,
    /// Of its partition table and its file systems' headers, which a mount changes too.
    pub digest: String,
    /// Of the table alone.
    pub table: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub boots: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub installation: Option<String>,
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// Counts up within a boot. An order ends all before it.
    pub number: u32,
    pub task: Task,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Rest,
    Inspect,
    Survey,
    Install(Target, Box<Installation>),
    Wipe(Target),
}

/// The disk to work on, and what may be lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub disk: DiskId,
    /// The installations that may be lost. A wipe removes them from any disk.
    pub may_lose: Vec<String>,
    /// The disk is only thought to be the system's, and counts as that only if it has a config drive.
    pub is_guess: bool,
    /// Whether every other local disk is wiped too.
    pub wipe_others: bool,
    /// Whether a wipe takes every byte of the disk, and not only its signatures.
    pub erase: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Installation {
    /// Left on the disk once it is complete.
    pub id: String,
    pub image: Image,
    pub route: Route,
    pub drive: Drive,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub url: String,
    pub checksum: Option<Checksum>,
}

/// How images are reached.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// CAs to trust beside the public ones, in PEM.
    pub authorities: String,
    pub proxy: Option<String>,
    pub no_proxy: Vec<String>,
    /// Where the archive with qemu-img is.
    pub tools: Option<String>,
}

/// A small volume that is added to the disk, from which the installed system reads its configuration.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Drive {
    pub label: String,
    pub files: Files,
    /// If the image has a partition of this name, no volume is added, and these files go there instead.
    pub home: Option<(String, Files)>,
}

/// Contents by path. They are in base64 on the way.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Files(BTreeMap<String, String>);

impl Files {
    pub fn with(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.0.insert(path.into(), BASE64_STANDARD.encode(content));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Vec<u8>)> {
        self.0.iter().map(|(path, content)| (path.as_str(), BASE64_STANDARD.decode(content).unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A URL without the parts that may be credentials.
pub fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    // A password that is not escaped can end the authority early, and then stands where a port would.
    let port = authority.rsplit(['@', ']']).next().and_then(|host| host.split_once(':'));
    let user = if port.is_none_or(|(_, port)| port.parse::<u16>().is_ok()) { authority } else { rest }.rfind('@');
    let place = &rest[user.map_or(0, |at| at + 1)..];
    format!("{scheme}{}", place.split(['?', '#']).next().unwrap_or(place))
}

/// For `#[shape]`, which leaves out what is empty.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For `#[shape]`. Reads a list with no room to spare, since objects are cached by the thousand.
pub fn exact<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Box::<[T]>::deserialize(from).map(Vec::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shown_url_has_no_password_and_no_signature() {
        assert_eq!(super::shown("https://me:p@ss@host:8/a@b.raw?sig=1#x"), "https://host:8/a@b.raw");
        assert_eq!(super::shown("http://[::1]/a@b.raw"), "http://[::1]/a@b.raw");
        for password in ["pa/ss", "pa?ss", "pa#ss", "/"] {
            assert_eq!(super::shown(&format!("https://me:{password}@host/a.raw?sig=1")), "https://host/a.raw");
        }
    }
}
