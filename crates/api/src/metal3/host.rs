//! A view of BareMetalHost: the part that a consumer reads.

use serde_json::Value;

use super::{CleaningMode, CustomDeploy};
use crate::{
    Kind, Object, Spec,
    core::{ObjectRef, SecretRef},
    shape,
};

pub const HOST_PAUSED: &str = "baremetalhost.metal3.io/paused";
/// Carries the status through a move.
pub const HOST_STATUS: &str = "baremetalhost.metal3.io/status";
pub const FAILURE_DOMAIN: &str = "infrastructure.cluster.x-k8s.io/failure-domain";
pub const NODE_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";
/// The present spelling, then the older one.
pub const UNHEALTHY: [&str; 2] = ["capm3.metal3.io/unhealthy", "capi.metal3.io/unhealthy"];

pub type Host = Object<HostSpec>;

impl Spec for HostSpec {
    const KIND: Kind = Kind::new("metal3.io", "v1alpha1", "BareMetalHost", "baremetalhosts");
    type Status = HostStatus;
}

#[shape(view)]
pub struct HostSpec {
    pub online: bool,
    pub disable_power_off: bool,
    pub bmc: Bmc,
    #[serde(rename = "bootMACAddress")]
    pub boot_mac_address: String,
    pub consumer_ref: Option<Box<ObjectRef>>,
    pub image: Option<HostImage>,
    pub custom_deploy: Option<CustomDeploy>,
    pub user_data: Option<SecretRef>,
    pub meta_data: Option<SecretRef>,
    pub network_data: Option<SecretRef>,
    pub automated_cleaning_mode: Option<CleaningMode>,
}

#[shape(view)]
pub struct Bmc {
    pub credentials_name: String,
}

#[shape(view)]
pub struct HostImage {
    pub url: String,
}

#[shape(view)]
pub struct HostStatus {
    pub error_message: String,
    pub powered_on: bool,
    pub provisioning: Provisioning,
    pub hardware: Hardware,
}

#[shape(view)]
pub struct Provisioning {
    pub state: String,
}

#[shape(view)]
pub struct Hardware {
    pub hostname: String,
    pub ram_mebibytes: i64,
    pub cpu: Cpu,
    pub nics: Vec<Nic>,
}

#[shape(view)]
pub struct Cpu {
    pub arch: String,
    pub count: i64,
}

#[shape(view)]
pub struct Nic {
    pub name: String,
    pub mac: String,
    pub ip: String,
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

    /// The name of its consumer, if that is of this kind and in the host's namespace. Neither version nor UID counts.
    pub fn consumer(&self, kind: &Kind) -> Option<&str> {
        let consumer = self.spec.consumer_ref.as_ref()?;
        let local = consumer.namespace.is_empty() || consumer.namespace == self.metadata.namespace;
        (local && kind.is(&consumer.api_version, &consumer.kind)).then_some(&consumer.name)
    }
}

/// The status without its inventory, which HardwareData carries through a move.
pub fn status_to_carry(mut host: Value) -> String {
    host["status"].as_object_mut().map(|status| status.remove("hardware"));
    host["status"].to_string()
}
