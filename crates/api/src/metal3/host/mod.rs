//! BareMetalHost and HardwareData. The Metal3 provider reads them whichever engine runs, so a value that a newer Bare
//! Metal Operator may add to is a string.

mod rules;
mod status;

pub use corten_agent_protocol::{Cpu, Hardware, Nic, RootDeviceHints};
pub use rules::*;
use serde_json::Value;
pub use status::*;

use super::{CleaningMode, CustomDeploy};
use crate::{
    Kind, NoStatus, Object, Spec,
    admission::Rules,
    core::{ObjectRef, SecretRef},
    crd::Definition,
    loose::Opaque,
    shape,
};

pub const HOST_PAUSED: &str = "baremetalhost.metal3.io/paused";
pub const HOST_DETACHED: &str = "baremetalhost.metal3.io/detached";
/// With any key after it, it holds a server off.
pub const HOST_HELD: &str = "reboot.metal3.io/";
/// Carries the status through a move.
pub const HOST_STATUS: &str = "baremetalhost.metal3.io/status";
/// An inventory that the user gives.
pub const HOST_INVENTORY: &str = "inspect.metal3.io/hardwaredetails";
pub const FAILURE_DOMAIN: &str = "infrastructure.cluster.x-k8s.io/failure-domain";
pub const NODE_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";
/// The present spelling, then the older one.
pub const UNHEALTHY: [&str; 2] = ["capm3.metal3.io/unhealthy", "capi.metal3.io/unhealthy"];

pub fn host_definitions() -> Vec<Definition> {
    vec![
        Definition::of::<HostSpec>("A server behind a BMC, and what it is to run.")
            .short_names(&["bmh", "bmhost"])
            .categories(&[])
            .moves_by_itself()
            .column("State", ".status.provisioning.state")
            .column("Consumer", ".spec.consumerRef.name")
            .column("Powered", ".status.poweredOn")
            .ready_columns()
            .wide_column("BMC", ".spec.bmc.address"),
        Definition::of::<HardwareDataSpec>("The inventory of the BareMetalHost of the same name. corten makes these.")
            .short_names(&["hd"])
            .categories(&[])
            .moves_by_itself(),
    ]
}

pub type Host = Object<HostSpec>;

impl Spec for HostSpec {
    const KIND: Kind = Kind::new("metal3.io", "v1alpha1", "BareMetalHost", "baremetalhosts");
    type Status = HostStatus;
}

/// How to reach the server, and what it is to run.
#[shape]
pub struct HostSpec {
    /// Whether it is to be powered on. An image is written only if so. A host that runs a consumer's system stays on
    /// whatever this says; an annotation `reboot.metal3.io/<key>` holds that off.
    #[serde(default)]
    #[schemars(!default)]
    pub online: bool,
    #[optional]
    pub bmc: Bmc,
    /// The NIC that boots from the network. Virtual media does not need it.
    #[optional]
    #[serde(rename = "bootMACAddress")]
    pub boot_mac_address: String,
    /// How the firmware boots; UEFI if left out. Secure Boot is left as the firmware has it.
    #[schemars(extend("enum" = ["UEFI", "UEFISecureBoot", "legacy"]))]
    pub boot_mode: Option<Box<str>>,
    /// Who uses the host. It is not deleted while it has both a consumer and an image.
    pub consumer_ref: Option<Box<ObjectRef>>,
    pub image: Option<Box<HostImage>>,
    /// A Secret whose key `userData` or `value` goes on the config drive as it is.
    pub user_data: Option<SecretRef>,
    /// A Secret whose key `metaData` or `value` is a YAML map, which is laid over the host's own metadata.
    pub meta_data: Option<SecretRef>,
    /// A Secret whose key `networkData` or `value` is OpenStack's network data, in YAML or JSON.
    pub network_data: Option<SecretRef>,
    /// A Secret with network data for the agent, which otherwise uses DHCP. The installed system gets it too, unless
    /// there is `networkData`.
    pub preprovisioning_network_data_name: Option<Box<str>>,
    pub root_device_hints: Option<Box<RootDeviceHints>>,
    /// With `metadata`, deprovisioning wipes the signatures of the disk that was written.
    #[schemars(extend("default" = "metadata"))]
    pub automated_cleaning_mode: Option<CleaningMode>,
    /// Where the inventory comes from: the agent (the default), the BMC (`fast`), or nowhere.
    #[schemars(extend("enum" = ["agent", "fast", "disabled"]))]
    pub inspection_mode: Option<Box<str>>,
    /// Someone else has installed the server, and only its power is managed.
    #[optional]
    pub externally_provisioned: bool,
    /// Never power it off. Whatever needs a reboot then waits.
    #[optional]
    pub disable_power_off: bool,
    /// The type of its CPUs, filled in by the inspection. Only `x86_64` can be booted.
    pub architecture: Option<Box<str>>,
    /// For people.
    pub description: Option<Box<str>>,
    /// With `empty` and no hints, the smallest disk of at least 4 GiB is written. Other profiles have no effect.
    pub hardware_profile: Option<Box<str>>,
    /// Not supported.
    pub custom_deploy: Option<CustomDeploy>,
    /// Not supported.
    pub raid: Option<Box<Opaque>>,
    /// Not supported.
    pub firmware: Option<Box<Opaque>>,
    /// Not supported.
    pub network_interfaces: Vec<Opaque>,
    /// Not supported.
    pub taints: Vec<Opaque>,
}

/// The server's management controller.
#[shape]
pub struct Bmc {
    /// Such as `redfish-virtualmedia://10.0.0.7`. The scheme says how the server boots, and a path names one of several.
    #[optional]
    pub address: String,
    /// A Secret with `username` and `password`, and optionally the BMC's CA as `ca.crt` or its certificate's SHA-256 as
    /// `fingerprint`.
    #[optional]
    pub credentials_name: String,
    /// Trust any certificate, unless the Secret says which.
    #[optional]
    pub disable_certificate_verification: bool,
}

/// What to write to the disk. Removing it, or changing its URL, deprovisions the host.
#[shape]
pub struct HostImage {
    /// Where the server fetches it, over HTTP or HTTPS.
    pub url: String,
    /// The digest of the file as it is served, in hex, or the URL of a list of digests.
    pub checksum: Option<String>,
    /// The digest's algorithm. Its length decides if this is left out or `auto`.
    #[schemars(extend("enum" = ["md5", "sha256", "sha512", "auto"]))]
    pub checksum_type: Option<Box<str>>,
    /// `live-iso` is booted as it is, and nothing is written. Any other format is told from the image itself.
    #[schemars(extend("enum" = ["raw", "qcow2", "vdi", "vmdk", "live-iso"]))]
    pub format: Option<Box<str>>,
    /// Not supported.
    pub oci_auth_secret_name: Option<Box<str>>,
}

pub type HardwareData = Object<HardwareDataSpec>;

impl Spec for HardwareDataSpec {
    const KIND: Kind = Kind::new("metal3.io", "v1alpha1", "HardwareData", "hardwaredata");
    type Status = NoStatus;
}

impl Rules for HardwareDataSpec {}

/// Outlasts the host's status, which a move or a restore drops.
#[shape]
pub struct HardwareDataSpec {
    #[optional]
    pub hardware: Hardware,
}

impl Host {
    pub fn state(&self) -> &str {
        &self.status.provisioning.state
    }

    pub fn is_available(&self) -> bool {
        matches!(self.state(), "available" | "ready")
    }

    /// Whether the host has been told what to install.
    pub fn has_image(&self) -> bool {
        self.spec.image.as_ref().is_some_and(|image| !image.url.is_empty()) || self.spec.custom_deploy.is_some()
    }

    /// A moved or restored host is like this for a while, whatever it is running.
    pub fn awaits_status(&self) -> bool {
        matches!(self.state(), "" | "registering")
    }

    /// Whether nothing that a consumer installed can still be running.
    pub fn is_vacant(&self) -> bool {
        match self.state() {
            "externally provisioned" => !self.status.powered_on,
            state => {
                self.is_available()
                    || matches!(state, "" | "registering" | "inspecting" | "preparing" | "match profile" | "unmanaged")
            }
        }
    }

    pub fn consumer(&self, kind: &Kind) -> Option<&str> {
        crate::bmc::consumer(self.spec.consumer_ref.as_deref(), &self.metadata, kind)
    }
}

/// The status without its inventory, which HardwareData carries through a move.
pub fn status_to_carry(mut host: Value) -> String {
    host["status"].as_object_mut().map(|status| status.remove("hardware"));
    host["status"].to_string()
}
