//! The few fields of MAAS's answers that corten reads.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::{Deserialize, Deserializer, Serialize};

/// MAAS's name for a machine. Safe to put in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SystemId(String);

impl TryFrom<String> for SystemId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if plain { Ok(Self(text)) } else { Err(format!("{text:?} is not a MAAS system ID")) }
    }
}

impl fmt::Display for SystemId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Machine {
    pub system_id: SystemId,
    pub hostname: String,
    #[serde(default, deserialize_with = "nullable")]
    pub fqdn: String,
    pub status: Status,
    #[serde(default, deserialize_with = "nullable")]
    pub status_name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub status_message: String,
    #[serde(default, deserialize_with = "nullable")]
    pub error_description: String,
    pub owner: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub locked: bool,
    #[serde(default, deserialize_with = "nullable")]
    pub power_state: Power,
    #[serde(default, deserialize_with = "nullable")]
    pub zone: Named,
    #[serde(default, deserialize_with = "nullable")]
    pub pool: Named,
    #[serde(default, deserialize_with = "nullable")]
    pub cpu_count: u32,
    #[serde(default, deserialize_with = "nullable")]
    pub memory: u64,
    #[serde(default, deserialize_with = "nullable")]
    pub ephemeral_deploy: bool,
    #[serde(default, deserialize_with = "nullable")]
    pub workload_annotations: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "nullable")]
    pub ip_addresses: Vec<IpAddr>,
    #[serde(default, deserialize_with = "nullable")]
    pub interface_set: Vec<Interface>,
}

impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.hostname, self.system_id)
    }
}

fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "i64")]
pub enum Status {
    Ready,
    Allocated,
    Deploying,
    Deployed,
    FailedDeployment,
    /// Releasing, or erasing its disks first.
    Releasing,
    FailedReleasing,
    Broken,
    /// Rescue mode, testing and the like: an operator is at work.
    Other,
}

impl From<i64> for Status {
    fn from(code: i64) -> Self {
        match code {
            4 => Self::Ready,
            6 => Self::Deployed,
            8 => Self::Broken,
            9 => Self::Deploying,
            10 => Self::Allocated,
            11 => Self::FailedDeployment,
            12 | 14 => Self::Releasing,
            13 | 15 => Self::FailedReleasing,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Power {
    On,
    Off,
    /// MAAS cannot ask the BMC, which says nothing about the server.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Interface {
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub links: Vec<Link>,
    /// Addresses that MAAS has seen DHCP hand out.
    #[serde(default, deserialize_with = "nullable")]
    pub discovered: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Link {
    pub ip_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct User {
    pub username: String,
    #[serde(default)]
    pub is_superuser: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Version {
    pub version: String,
}

impl Version {
    /// Major and minor.
    pub fn release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
        numbers.next().flatten().zip(numbers.next().flatten())
    }
}

/// An image for one architecture.
#[derive(Clone, Debug, Deserialize)]
pub struct BootResource {
    pub id: u64,
    /// `os/series`, or only the series of a custom image.
    pub name: String,
    /// As in `amd64/generic`.
    pub architecture: String,
    /// Only filled in when one resource is read.
    #[serde(default)]
    pub sets: BTreeMap<String, BootSet>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct BootSet {
    pub complete: bool,
    #[serde(default)]
    pub files: BTreeMap<String, BootFile>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct BootFile {
    pub filetype: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DnsRecord {
    pub id: i64,
    #[serde(default, deserialize_with = "nullable")]
    pub ip_addresses: Vec<DnsAddress>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DnsAddress {
    /// `None` for the address of a released machine, which comes back when anyone deploys that machine.
    pub ip: Option<IpAddr>,
}
