//! MaasMachine and its template.

use super::unsupported::{Lxd, StaticIp};
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    capi::{INFRASTRUCTURE, Initialization, MachineAddress, MachineTemplateStatus, Template},
    condition::{Conditions, conditioned},
    non_empty, shape,
};

pub type MaasMachine = Object<MaasMachineSpec>;

impl Spec for MaasMachineSpec {
    const KIND: Kind = Kind::new(INFRASTRUCTURE, "v1beta1", "MaasMachine", "maasmachines");
    type Status = MaasMachineStatus;
}

/// Which server to take, and what to put on it.
#[shape]
pub struct MaasMachineSpec {
    /// The image's name in MAAS, as in `custom/k8s-1-34` or `ubuntu/noble`. Immutable.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The fewest CPU cores that the server may have. Immutable.
    #[serde(rename = "minCPU")]
    #[schemars(range(min = 0))]
    pub min_cpu: i64,
    /// The least memory that the server may have, in MiB. Immutable.
    #[schemars(range(min = 0))]
    pub min_memory: i64,
    /// The smallest root disk that the server may have, in GB.
    #[schemars(range(min = 0))]
    pub min_disk_size: Option<i64>,
    /// The MAAS resource pool to take the server from.
    pub resource_pool: Option<String>,
    /// MAAS tags, all of which the server must have.
    pub tags: Vec<String>,
    /// The MAAS zone to take the server from; it wins over the Machine's. corten fills it in after deployment.
    pub failure_domain: Option<String>,
    /// Runs the image from memory and leaves the disks alone. Everything is lost when the server restarts.
    pub ephemeral_deploy: Option<bool>,
    /// Another spelling of `ephemeralDeploy`.
    pub ephemeral: Option<bool>,
    /// Another spelling of `ephemeralDeploy`.
    #[schemars(extend("default" = false))]
    pub deploy_in_memory: Option<bool>,
    /// How MAAS erases every disk of the server when the machine is deleted. MAAS's own setting decides when
    /// it is left out, and from MAAS 3.5 also whenever that is to erase.
    pub erase_on_release: Option<Erase>,
    /// `maas:///<zone>/<system ID>`, written once by corten when the server has deployed.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The server's ID in MAAS, written by corten. Setting it does not choose a server.
    #[serde(rename = "systemID")]
    pub system_id: Option<String>,
    /// The host of an LXD virtual machine. Not supported.
    pub parent: Option<String>,
    pub lxd: Option<Lxd>,
    #[serde(rename = "staticIP")]
    pub static_ip: Option<StaticIp>,
}

#[shape]
#[serde(rename_all = "lowercase")]
pub enum Erase {
    Quick,
    Secure,
    Full,
}

/// What corten has seen of the server.
#[shape]
pub struct MaasMachineStatus {
    /// True while the server is deployed and running, for Cluster API's v1beta1 contract.
    #[serde(default)]
    pub ready: bool,
    #[optional]
    pub initialization: Initialization,
    /// The server's status in MAAS.
    pub machine_state: Option<String>,
    /// True when MAAS says that the server is powered on.
    #[optional]
    pub machine_powered: bool,
    /// True when the server is in the API endpoint's DNS record.
    #[optional]
    pub dns_attached: bool,
    /// The server's short name in MAAS.
    pub hostname: Option<String>,
    /// The server's names and addresses.
    pub addresses: Vec<MachineAddress>,
    /// The zone that the server was deployed in.
    pub failure_domain: Option<String>,
    /// Set when corten has given up deploying, for Cluster API's v1beta1 contract.
    pub failure_reason: Option<String>,
    /// Why it gave up.
    pub failure_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(MaasMachineStatus);

impl MaasMachineSpec {
    pub fn in_memory(&self) -> bool {
        [self.ephemeral_deploy, self.ephemeral, self.deploy_in_memory].contains(&Some(true))
    }

    /// The field that asks for something that corten does not do.
    pub fn unsupported(&self) -> Option<&'static str> {
        [
            ("lxd.enabled", self.lxd.as_ref().is_some_and(|lxd| lxd.enabled == Some(true))),
            ("parent", non_empty(&self.parent).is_some()),
            ("staticIP", self.static_ip.is_some()),
        ]
        .into_iter()
        .find_map(|(field, set)| set.then_some(field))
    }

    fn check_at(&self, path: &str, findings: &mut Findings) {
        if let Some(field) = self.unsupported() {
            findings.warn(format!("{path}.{field}"), "corten does not support this, so no server will be allocated");
        }
        if non_empty(&self.system_id).is_some() && non_empty(&self.provider_id).is_none() {
            findings.warn(format!("{path}.systemID"), "does not choose a server; tag the server and use `tags`");
        }
    }
}

impl Rules for MaasMachineSpec {
    fn check(object: &MaasMachine, findings: &mut Findings) {
        object.spec.check_at("spec", findings);
    }

    fn check_change(old: &MaasMachine, new: &MaasMachine, findings: &mut Findings) {
        let without_erase = |spec: &Self| Self { erase_on_release: None, ..spec.clone() };
        if non_empty(&old.spec.provider_id).is_some() && without_erase(&old.spec) != without_erase(&new.spec) {
            findings.warn(
                "spec",
                "the server is deployed, so only eraseOnRelease still has an effect; change the template instead",
            );
        }
    }
}

pub type MaasMachineTemplate = Object<MaasMachineTemplateSpec>;

/// The MaasMachines to make.
#[shape]
pub struct MaasMachineTemplateSpec {
    pub template: Template<MaasMachineSpec>,
}

impl Spec for MaasMachineTemplateSpec {
    const KIND: Kind = Kind::new(INFRASTRUCTURE, "v1beta1", "MaasMachineTemplate", "maasmachinetemplates");
    type Status = MachineTemplateStatus;
}

impl Rules for MaasMachineTemplateSpec {
    fn check(object: &MaasMachineTemplate, findings: &mut Findings) {
        let spec = &object.spec.template.spec;
        spec.check_at("spec.template.spec", findings);
        if non_empty(&spec.provider_id).is_some() {
            findings
                .warn("spec.template.spec.providerID", "every machine would name that server and get none of its own");
        }
    }

    fn check_change(old: &MaasMachineTemplate, new: &MaasMachineTemplate, findings: &mut Findings) {
        let (old, new) = (&old.spec.template.spec, &new.spec.template.spec);
        findings.frozen("spec.template.spec.image", &old.image, &new.image);
        findings.frozen("spec.template.spec.minCPU", &old.min_cpu, &new.min_cpu);
        findings.frozen("spec.template.spec.minMemory", &old.min_memory, &new.min_memory);
    }
}
