//! A server's inventory, in the form that Metal3 publishes.

use serde::{Deserialize, Serialize};

use crate::shape;

/// What the server consists of.
#[shape]
pub struct Hardware {
    /// The name that the server had while it was inspected.
    #[optional]
    pub hostname: String,
    /// Its memory, in MiB.
    #[optional]
    pub ram_mebibytes: i64,
    #[optional]
    pub cpu: Cpu,
    pub system_vendor: Option<Box<SystemVendor>>,
    pub firmware: Option<Box<Firmware>>,
    /// Its network interfaces. One with two addresses is listed twice.
    pub nics: Vec<Nic>,
    /// Its local disks.
    pub storage: Vec<Disk>,
}

/// Its processors.
#[shape]
pub struct Cpu {
    /// As `uname -m` prints it.
    #[optional]
    pub arch: String,
    #[optional]
    pub model: String,
    /// How many threads can run at once.
    #[optional]
    pub count: i64,
    /// How many cores they have in all; left out if that is not known.
    #[optional]
    pub cores: i64,
    #[optional]
    pub clock_megahertz: f64,
    /// The features that the kernel lists.
    #[optional]
    #[schemars(with = "Vec<String>")]
    pub flags: Words,
}

/// A list of words in one allocation. Every host has well over a hundred CPU flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Words(pub Box<str>);

impl From<Vec<String>> for Words {
    fn from(words: Vec<String>) -> Self {
        Self(words.join(" ").into())
    }
}

impl From<Words> for Vec<String> {
    fn from(words: Words) -> Self {
        words.0.split_whitespace().map(Into::into).collect()
    }
}

/// Who made it.
#[shape]
pub struct SystemVendor {
    #[optional]
    pub manufacturer: String,
    #[optional]
    pub product_name: String,
    #[optional]
    pub serial_number: String,
}

#[shape]
pub struct Firmware {
    #[optional]
    pub bios: Bios,
}

/// The firmware that boots it.
#[shape]
pub struct Bios {
    #[optional]
    pub vendor: String,
    #[optional]
    pub version: String,
    #[optional]
    pub date: String,
}

#[shape]
pub struct Nic {
    /// The name that systemd gives it, such as `enp1s0`.
    #[optional]
    pub name: String,
    #[optional]
    pub mac: String,
    /// An address that it had while the server was inspected.
    #[optional]
    pub ip: String,
    /// The PCI vendor and device numbers.
    #[optional]
    pub model: String,
    #[optional]
    pub speed_gbps: i64,
    #[optional]
    pub pci_address: String,
    /// Whether it is the one that the host boots from.
    #[optional]
    pub pxe: bool,
    /// Its untagged VLAN. corten keeps this, but does not find it out.
    #[optional]
    pub vlan_id: i32,
    /// Its tagged VLANs. Likewise.
    pub vlans: Vec<Vlan>,
    /// What is at the other end of the cable. Likewise.
    pub lldp: Option<Box<Neighbour>>,
}

#[shape]
pub struct Vlan {
    #[optional]
    pub id: i32,
    #[optional]
    pub name: String,
}

#[shape]
pub struct Neighbour {
    #[serde(rename = "portID")]
    pub port_id: Option<String>,
    #[serde(rename = "switchID")]
    pub switch_id: Option<String>,
    pub switch_system_name: Option<String>,
}

#[shape]
pub struct Disk {
    /// Its name during the inspection, such as `/dev/sda`, which may be another disk's on the next boot.
    #[optional]
    pub name: String,
    /// Its other names, among them the one under `/dev/disk/by-path`.
    pub alternate_names: Vec<String>,
    /// `HDD`, `SSD` or `NVME`.
    #[optional]
    pub r#type: String,
    #[optional]
    pub rotational: bool,
    #[optional]
    pub size_bytes: i64,
    #[optional]
    pub vendor: String,
    #[optional]
    pub model: String,
    #[optional]
    pub serial_number: String,
    /// Its SCSI address.
    #[optional]
    pub hctl: String,
    #[optional]
    pub wwn: String,
    #[optional]
    pub wwn_vendor_extension: String,
    #[optional]
    pub wwn_with_extension: String,
}
