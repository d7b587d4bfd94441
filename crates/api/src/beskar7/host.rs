//! PhysicalHost.

use corten_agent_protocol::RootDeviceHints;
use jiff::Timestamp;
use url::Url;

use super::kind;
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    bmc,
    capi::MachineAddress,
    condition::{Conditions, conditioned},
    core::ObjectRef,
    loose::Opaque,
    shape,
};

/// With any key after it, it holds a server off.
pub const HELD: &str = "corten/hold-off-";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub type PhysicalHost = Object<PhysicalHostSpec>;

impl Spec for PhysicalHostSpec {
    const KIND: Kind = kind("PhysicalHost", "physicalhosts");
    type Status = PhysicalHostStatus;
}

/// How to reach the server. corten writes the rest when a machine claims it.
#[shape]
pub struct PhysicalHostSpec {
    pub redfish_connection: Connection,
    /// The NIC that boots from the network. If it is left out, any that the BMC lists may.
    #[serde(rename = "bootMACAddress")]
    pub boot_mac_address: Option<Box<str>>,
    pub root_device_hints: Option<Box<RootDeviceHints>>,
    /// What a release does to the disk that was installed to. `Erase`, the default, overwrites all of it, which takes
    /// hours on a spinning disk. `Signatures` takes seconds, and leaves the cluster's keys for a determined reader.
    pub cleaning: Option<HostCleaning>,
    /// The machine that has claimed it.
    pub consumer_ref: Option<Box<ObjectRef>>,
    /// That machine's image.
    pub boot_iso_source: Option<String>,
    /// The Secret in which corten has put that machine's configuration together.
    pub user_data_secret_ref: Option<Box<ObjectRef>>,
    pub provisioning: Option<Box<HostProvisioning>>,
}

#[shape]
pub enum HostCleaning {
    Erase,
    Signatures,
}

/// The server's BMC.
#[shape]
pub struct Connection {
    /// Such as `https://10.0.0.7`. A path names one of several servers.
    pub address: String,
    /// The name of a Secret with `username` and `password`, and optionally the BMC's CA as `ca.crt` or its certificate's
    /// SHA-256 as `fingerprint`.
    pub credentials_secret_ref: String,
    pub ca_bundle_secret_ref: Option<BundleRef>,
    /// Trust any certificate, unless a Secret says which.
    #[optional]
    #[schemars(extend("default" = false))]
    pub insecure_skip_verify: bool,
}

/// A Secret with the BMC's CA, as `ca.crt` or `tls.crt`.
#[shape]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct BundleRef {
    /// The Secret's name.
    #[serde(default)]
    pub name: String,
}

/// How the last machine asked for the server to be booted and written. It stays for the cleaning.
#[shape]
pub struct HostProvisioning {
    /// From the network, and not by virtual media.
    #[optional]
    pub network: bool,
    /// By BIOS, and not by UEFI.
    #[optional]
    pub legacy: bool,
    /// The image is an installer's ISO.
    #[optional]
    pub installer: bool,
    /// The machine is of the shape with `targetImageURL`.
    #[optional]
    pub target: bool,
    /// The machine's `targetImageDigest`.
    pub digest: Option<String>,
    /// Its `targetDisk`.
    pub disk: Option<String>,
    /// Its `staticIP`.
    #[serde(rename = "staticIP")]
    pub static_ip: Option<String>,
}

/// What corten has seen and done. It can all be worked out again from the host's annotations.
#[shape]
pub struct PhysicalHostStatus {
    /// True while it is enrolled and nothing is wrong.
    #[optional]
    pub ready: bool,
    /// Enrolling, Available, Claimed, Provisioning, Provisioned, Deprovisioning or Error. For a machine with
    /// `targetImageURL`, the middle three are InUse or Inspecting, Deploying, and Ready.
    #[optional]
    pub state: String,
    /// On or Off, as the BMC last said.
    #[optional]
    pub observed_power_state: String,
    /// What is wrong.
    #[optional]
    pub error_message: String,
    /// The image of its system, without credentials.
    pub image: Option<Box<str>>,
    pub hardware_details: Option<Box<HardwareDetails>>,
    /// The addresses that it had while the agent inspected it.
    pub addresses: Vec<MachineAddress>,
    pub inspection_report: Option<Box<InspectionReport>>,
    /// `Complete` once the agent has inspected it. Before that the report is the BMC's, which has no disks.
    #[optional]
    pub inspection_phase: String,
    /// Written by other providers only.
    pub inspection_timestamp: Option<Timestamp>,
    /// Written by other providers only.
    pub deploying_timestamp: Option<Timestamp>,
    /// Written by other providers only.
    pub bootstrap: Option<Box<Opaque>>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(PhysicalHostStatus);

/// Who made it.
#[shape]
pub struct HardwareDetails {
    #[optional]
    pub manufacturer: String,
    #[optional]
    pub model: String,
    #[optional]
    pub serial_number: String,
    /// Its `version`.
    pub firmware: Option<Opaque>,
    /// Its `health`, as the BMC gives it.
    pub status: Option<Opaque>,
}

/// What it consists of.
#[shape]
pub struct InspectionReport {
    /// One entry, for all of them.
    pub cpus: Vec<ReportedCpu>,
    /// One entry, for all of it.
    pub memory: Vec<ReportedMemory>,
    pub disks: Vec<ReportedDisk>,
    pub nics: Vec<ReportedNic>,
    pub manufacturer: Option<Box<str>>,
    pub model: Option<Box<str>>,
    pub serial_number: Option<Box<str>>,
    pub firmware_version: Option<Box<str>>,
    /// Written by other providers only.
    pub boot_mode_detected: Option<Box<str>>,
    /// Written by other providers only.
    pub timestamp: Option<Timestamp>,
}

#[shape]
pub struct ReportedCpu {
    /// Left out if the BMC does not say.
    #[optional]
    pub cores: i64,
    #[optional]
    pub threads: i64,
    pub model: Option<Box<str>>,
    pub id: Option<Box<str>>,
    pub vendor: Option<Box<str>>,
    pub frequency: Option<Box<str>>,
}

#[shape]
pub struct ReportedMemory {
    /// Such as `65536Mi`.
    #[optional]
    pub capacity: String,
    pub id: Option<Box<str>>,
    pub r#type: Option<Box<str>>,
    pub speed: Option<Box<str>>,
}

#[shape]
pub struct ReportedDisk {
    pub name: Option<Box<str>>,
    #[optional]
    #[serde(rename = "sizeGB")]
    pub size_gb: i64,
    pub model: Option<Box<str>>,
    pub serial_number: Option<Box<str>>,
    pub r#type: Option<Box<str>>,
}

#[shape]
pub struct ReportedNic {
    pub name: Option<Box<str>>,
    pub mac_address: Option<Box<str>>,
    pub ip_addresses: Vec<String>,
    pub speed: Option<Box<str>>,
    pub driver: Option<Box<str>>,
}

impl Connection {
    pub fn url(&self) -> Result<Url, &'static str> {
        match self.address.trim().split_once("://").unwrap_or(("https", self.address.trim())) {
            (scheme @ ("http" | "https"), rest) => bmc::url(scheme, rest),
            _ => Err("must start with https:// or http://"),
        }
    }
}

impl Rules for PhysicalHostSpec {
    fn check(PhysicalHost { spec, .. }: &PhysicalHost, findings: &mut Findings) {
        let connection = &spec.redfish_connection;
        if let Err(why) = connection.url() {
            findings.refuse("spec.redfishConnection.address", why);
        }
        if connection.credentials_secret_ref.is_empty() {
            findings.refuse("spec.redfishConnection.credentialsSecretRef", "credentialsSecretRef is required");
        }
        if connection.insecure_skip_verify && connection.ca_bundle_secret_ref.is_some() {
            findings.warn("spec.redfishConnection.insecureSkipVerify", "has no effect beside caBundleSecretRef");
        }
        bmc::check_boot(
            spec.boot_mac_address.as_deref().unwrap_or_default(),
            spec.root_device_hints.as_deref(),
            findings,
        );
        if spec.boot_iso_source.is_some() && (spec.consumer_ref.is_none() || spec.provisioning.is_none()) {
            findings.warn("spec.bootIsoSource", "has no effect unless a Beskar7Machine has set it");
        }
    }
}
