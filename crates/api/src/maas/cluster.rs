//! MaasCluster and its template.

use std::net::IpAddr;

use ipnet::IpNet;

use super::unsupported::LxdConfig;
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    capi::{Endpoint, FailureDomains, INFRASTRUCTURE, Initialization, Template},
    condition::{Conditions, conditioned},
    core::LocalRef,
    shape,
};

pub type MaasCluster = Object<MaasClusterSpec>;

impl Spec for MaasClusterSpec {
    const KIND: Kind = Kind::new(INFRASTRUCTURE, "v1beta1", "MaasCluster", "maasclusters");
    type Status = MaasClusterStatus;
}

/// How the cluster uses MAAS.
#[shape]
pub struct MaasClusterSpec {
    /// The MAAS domain in which the API endpoint gets its name. Immutable.
    #[schemars(length(min = 1))]
    pub dns_domain: String,
    /// Your own API endpoint, such as a virtual IP; MAAS's DNS is then left alone. When it is left out, corten makes
    /// a DNS record that follows the control plane machines, and writes its name here.
    #[optional]
    pub control_plane_endpoint: Endpoint,
    /// The MAAS zones over which Cluster API spreads machines.
    pub failure_domains: Vec<String>,
    /// A Secret with this cluster's `MAAS_ENDPOINT` and `MAAS_API_KEY`, and optionally `ca.crt`. When it is left out,
    /// the manager's default credentials are used.
    pub credentials_secret_ref: Option<LocalRef>,
    /// Which address of a control plane server goes into the DNS record. When it is left out, the first that MAAS
    /// lists.
    #[optional]
    pub api_server_address: AddressChoice,
    pub lxd_config: Option<LxdConfig>,
}

/// Picks one of a server's addresses. Every field that is set must hold.
#[shape]
pub struct AddressChoice {
    /// Subnets in CIDR form, most wanted first.
    pub subnets: Vec<String>,
    /// The interface's name in MAAS.
    pub interface_name: Option<String>,
    /// A tag that the interface has in MAAS.
    pub interface_tag: Option<String>,
}

impl AddressChoice {
    pub fn parsed_subnets(&self) -> Result<Vec<IpNet>, String> {
        let parse =
            |text: &String| text.trim().parse().map_err(|_| format!("{text:?} is not a subnet like 10.0.0.0/24"));
        self.subnets.iter().map(parse).collect()
    }
}

/// What corten has seen and done.
#[shape]
pub struct MaasClusterStatus {
    /// True once the endpoint is known, for Cluster API's v1beta1 contract.
    #[serde(default)]
    pub ready: bool,
    #[optional]
    pub initialization: Initialization,
    #[optional]
    pub network: Network,
    /// The zones of the spec: a list for Cluster API 1.11 and later, a map by name before.
    #[schemars(schema_with = "crate::schema::untyped")]
    pub failure_domains: Option<FailureDomains>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(MaasClusterStatus);

/// The DNS record that corten keeps in MAAS. Empty with your own endpoint.
#[shape]
pub struct Network {
    /// The record's full name.
    pub dns_name: Option<String>,
    /// The addresses in the record.
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpAddr>,
}

impl MaasClusterSpec {
    /// The field that asks for something that corten does not do.
    pub fn unsupported(&self) -> Option<&'static str> {
        self.lxd_config.as_ref().is_some_and(|lxd| lxd.enabled == Some(true)).then_some("lxdConfig.enabled")
    }

    fn check_at(&self, path: &str, findings: &mut Findings) {
        if let Some(field) = self.unsupported() {
            findings.warn(format!("{path}.{field}"), "corten does not set up LXD hosts, so this cluster will wait");
        }
        if let Err(why) = self.api_server_address.parsed_subnets() {
            findings.refuse(format!("{path}.apiServerAddress.subnets"), why);
        }
        self.control_plane_endpoint.check(&format!("{path}.controlPlaneEndpoint"), findings);
    }
}

impl Rules for MaasClusterSpec {
    fn check(object: &MaasCluster, findings: &mut Findings) {
        object.spec.check_at("spec", findings);
    }
}

/// The MaasCluster to make.
#[shape]
pub struct MaasClusterTemplateSpec {
    pub template: Template<MaasClusterSpec>,
}

impl Spec for MaasClusterTemplateSpec {
    const KIND: Kind = Kind::new(INFRASTRUCTURE, "v1beta1", "MaasClusterTemplate", "maasclustertemplates");
    /// Never written, but part of the published schema.
    type Status = MaasClusterStatus;
}

impl Rules for MaasClusterTemplateSpec {
    fn check(object: &Object<Self>, findings: &mut Findings) {
        object.spec.template.spec.check_at("spec.template.spec", findings);
    }

    fn check_change(old: &Object<Self>, new: &Object<Self>, findings: &mut Findings) {
        let (old, new) = (&old.spec, &new.spec);
        findings.frozen("spec.template.spec.dnsDomain", &old.template.spec.dns_domain, &new.template.spec.dns_domain);
    }
}
