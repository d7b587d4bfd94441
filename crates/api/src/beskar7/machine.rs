//! Beskar7Machine and its template.

use std::collections::BTreeMap;

use super::kind;
use crate::{
    Kind, Object, Spec,
    capi::{Initialization, MachineAddress, NodeInfo, Template},
    condition::{Conditions, READY, conditioned},
    selector::HostSelector,
    shape,
};

/// On a machine: its host, as `namespace/name`.
pub const HOST: &str = "corten/physical-host";
pub const ASSOCIATED: &str = "PhysicalHostAssociated";

pub type Beskar7Machine = Object<Beskar7MachineSpec>;

impl Spec for Beskar7MachineSpec {
    const KIND: Kind = kind("Beskar7Machine", "beskar7machines");
    type Status = Beskar7MachineStatus;
}

/// Which host to take, and what to install on it. Give `imageURL` and `osFamily`, or `targetImageURL` and its digest.
#[shape]
pub struct Beskar7MachineSpec {
    /// An installer's ISO or a disk image, by http, https, ftp or file. Its name ends in .iso, .img, .raw, .qcow2, .vmdk,
    /// .vhd, .vhdx, .ova or .ovf, and it may be compressed.
    #[serde(rename = "imageURL")]
    pub image_url: Option<String>,
    /// Says in what form the system reads its configuration: kairos, talos, flatcar, LeapMicro, ubuntu, rhel, centos,
    /// fedora, debian or opensuse.
    pub os_family: Option<String>,
    /// A document in the form of the `osFamily`, which the server gets together with its bootstrap data. RemoteConfig needs one, and
    /// PreBakedISO takes none.
    #[serde(rename = "configURL")]
    pub config_url: Option<String>,
    /// RemoteConfig, which is the default, and PreBakedISO boot by virtual media. PXE and iPXE boot from the network,
    /// and write a disk image.
    pub provisioning_mode: Option<String>,
    /// UEFI, which is the default, or Legacy.
    pub boot_mode: Option<String>,
    /// A disk image, in the place of `imageURL`. The mode is then iPXE and the family kairos, unless they are given.
    #[serde(rename = "targetImageURL")]
    pub target_image_url: Option<String>,
    /// The disk image's digest, as `sha256:` and hex. It is optional with `imageURL`.
    pub target_image_digest: Option<String>,
    /// The disk to write, by a name in the host's inventory. The host's own `rootDeviceHints` win.
    pub target_disk: Option<String>,
    /// The agent's address, as `ADDRESS::GATEWAY:MASK:DNS`, of which gateway and DNS are optional. The installed system
    /// does not get it.
    #[serde(rename = "staticIP")]
    pub static_ip: Option<String>,
    #[optional]
    pub hardware_requirements: Requirements,
    #[optional]
    pub host_selector: HostSelector,
    /// Not used: corten boots its own agent.
    #[serde(rename = "inspectionImageURL")]
    pub inspection_image_url: Option<String>,
    /// Not used; see `configURL`.
    #[serde(rename = "configurationURL")]
    pub configuration_url: Option<String>,
    /// `b7://<namespace>/<host>`, written by corten.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// The least that a host must have. One that has less is passed over.
#[shape]
pub struct Requirements {
    /// Cores, not threads.
    #[serde(rename = "minCPUCores")]
    #[schemars(range(min = 1))]
    pub min_cpu_cores: Option<i64>,
    /// Memory, in GiB.
    #[serde(rename = "minMemoryGB")]
    #[schemars(range(min = 1))]
    pub min_memory_gb: Option<i64>,
    /// All its disks together, in GB.
    #[serde(rename = "minDiskGB")]
    #[schemars(range(min = 1))]
    pub min_disk_gb: Option<i64>,
}

/// What corten has seen and done.
#[shape]
pub struct Beskar7MachineStatus {
    /// True while the server runs its system, for Cluster API's v1beta1 contract.
    #[optional]
    pub ready: bool,
    #[optional]
    pub initialization: Initialization,
    /// Pending, Associating, Inspecting, Provisioning or Provisioned.
    #[optional]
    pub phase: String,
    /// The server's name, and the addresses that it had while it was inspected.
    pub addresses: Vec<MachineAddress>,
    /// The host's zone.
    pub failure_domain: Option<String>,
    /// Written by other providers only.
    pub failure_reason: Option<String>,
    /// Written by other providers only.
    pub failure_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Beskar7MachineStatus => |status| {
    let is_inspecting = status.conditions.get(READY).is_some_and(|ready| ready.reason == "HostInspecting");
    status.phase = match status.conditions.get(ASSOCIATED).map(|associated| associated.is_true()) {
        _ if status.initialization.provisioned => "Provisioned",
        None => "Pending",
        Some(false) => "Associating",
        Some(true) if is_inspecting => "Inspecting",
        Some(true) => "Provisioning",
    }
    .into()
});

pub type Beskar7MachineTemplate = Object<Beskar7MachineTemplateSpec>;

/// The Beskar7Machines to make. Their image, family, mode and configURL cannot be changed.
#[shape]
pub struct Beskar7MachineTemplateSpec {
    pub template: Template<Beskar7MachineSpec>,
}

impl Spec for Beskar7MachineTemplateSpec {
    const KIND: Kind = kind("Beskar7MachineTemplate", "beskar7machinetemplates");
    type Status = Beskar7MachineTemplateStatus;
}

/// Whether the template is valid, who uses it, and what a machine made from it offers.
#[shape]
pub struct Beskar7MachineTemplateStatus {
    /// The machines that were made from it, and hold up its deletion; the first hundred by name.
    pub machines: Vec<String>,
    /// How many there are.
    #[serde(default)]
    pub machine_count: i64,
    /// The least of each resource that a machine will have, so that an autoscaler can scale up from zero.
    pub capacity: BTreeMap<String, String>,
    #[optional]
    pub node_info: NodeInfo,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Beskar7MachineTemplateStatus);
