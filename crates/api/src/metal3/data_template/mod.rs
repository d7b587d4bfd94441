//! Metal3DataTemplate.

mod meta_data;
mod network_data;

use jiff::Timestamp;
pub use meta_data::*;
pub use network_data::*;

use super::kind;
use crate::{
    Kind, Object, Resource, Spec,
    admission::{Findings, Rules},
    condition::{Conditions, conditioned},
    ipam::IPPool,
    non_empty, shape,
};

pub type Metal3DataTemplate = Object<Metal3DataTemplateSpec>;

impl Spec for Metal3DataTemplateSpec {
    const KIND: Kind = kind("Metal3DataTemplate", "metal3datatemplates");
    type Status = Metal3DataTemplateStatus;
}

/// What each host is told about itself when it first boots.
#[shape]
pub struct Metal3DataTemplateSpec {
    pub meta_data: Option<MetaData>,
    pub network_data: Option<NetworkData>,
    /// Has no effect.
    pub cluster_name: Option<String>,
    /// Has no effect.
    pub template_reference: Option<String>,
}

/// Who uses the template.
#[shape]
pub struct Metal3DataTemplateStatus {
    /// The index of each claim. Left out once there are more than 512: list the Metal3Data objects instead.
    pub indexes: Vec<ClaimIndex>,
    /// Written by other providers only.
    pub last_updated: Option<Timestamp>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Metal3DataTemplateStatus);

#[shape]
pub struct ClaimIndex {
    /// The Metal3DataClaim.
    pub name: String,
    /// Its index.
    pub index: i64,
}

/// A pool of addresses in the same namespace.
#[shape]
#[derive(Eq, PartialOrd, Ord)]
pub struct PoolRef {
    /// The pool's name.
    pub name: String,
    /// The pool's API group. Any pool but Metal3's own is asked through Cluster API's IPAddressClaim.
    #[schemars(extend("default" = "ipam.metal3.io"))]
    pub api_group: Option<String>,
    /// The pool's kind.
    #[schemars(extend("default" = "IPPool"))]
    pub kind: Option<String>,
}

impl PoolRef {
    pub fn metal3(name: &str) -> Self {
        Self { name: name.into(), api_group: None, kind: None }.complete()
    }

    /// With its defaults filled in, so that two references to one pool are equal.
    pub fn complete(&self) -> Self {
        let or = |text, default: &str| Some(non_empty(text).unwrap_or(default).to_owned());
        Self {
            name: self.name.clone(),
            api_group: or(&self.api_group, IPPool::KIND.group),
            kind: or(&self.kind, IPPool::KIND.name),
        }
    }

    pub fn is_metal3(&self) -> bool {
        self.complete() == Self::metal3(&self.name)
    }
}

/// One of the three objects that make up a machine.
#[shape]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    Machine,
    Metal3Machine,
    BareMetalHost,
}

/// An annotation of the Machine, the Metal3Machine or the BareMetalHost.
#[shape]
pub struct AnnotationSource {
    /// Whose annotation.
    pub object: Subject,
    /// Its name.
    pub annotation: String,
}

impl Rules for Metal3DataTemplateSpec {
    fn check(template: &Metal3DataTemplate, findings: &mut Findings) {
        let spec = &template.spec;
        for (field, value) in [("clusterName", &spec.cluster_name), ("templateReference", &spec.template_reference)] {
            if non_empty(value).is_some() {
                findings.warn(format!("spec.{field}"), "has no effect");
            }
        }
        for (index, source) in spec.meta_data.iter().flat_map(|data| data.from_host_interfaces.iter().enumerate()) {
            if non_empty(&source.interface).is_some() == (source.from_boot_mac == Some(true)) {
                findings.refuse(
                    format!("spec.metaData.fromHostInterfaces[{index}]"),
                    "needs exactly one of interface and fromBootMAC",
                );
            }
        }
        if let Some(data) = &spec.network_data {
            check_network(data, findings);
        }
    }

    fn check_change(old: &Metal3DataTemplate, new: &Metal3DataTemplate, findings: &mut Findings) {
        findings.frozen("spec.metaData", &old.spec.meta_data, &new.spec.meta_data);
        findings.frozen("spec.networkData", &old.spec.network_data, &new.spec.network_data);
    }
}

fn check_network(data: &NetworkData, findings: &mut Findings) {
    let networks = &data.networks;
    for network in networks.ipv4.iter().chain(&networks.ipv6).filter(|network| !network.names_pool()) {
        let path = format!("spec.networkData.networks: {}", network.id);
        findings.refuse(path, "needs ipAddressFromIPPool, fromPoolRef or fromPoolAnnotation");
    }
    findings.warnings.extend(data.dangling_links());
}
