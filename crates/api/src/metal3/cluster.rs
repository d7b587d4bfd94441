//! Metal3Cluster and its template.

use jiff::Timestamp;

use super::{Deprecated, PoolRef, kind, mirrored};
use crate::{
    Kind, NoStatus, Object, Spec,
    admission::{Findings, Rules},
    capi::{Endpoint, FailureDomain, Initialization, Template},
    condition::Conditions,
    shape,
};

/// On a Metal3Cluster: host labels with one of these prefixes, separated by commas, are mirrored to Nodes.
pub const LABEL_SYNC_PREFIXES: &str = "metal3.io/metal3-label-sync-prefixes";

pub type Metal3Cluster = Object<Metal3ClusterSpec>;

impl Spec for Metal3ClusterSpec {
    const KIND: Kind = kind("Metal3Cluster", "metal3clusters");
    type Status = Metal3ClusterStatus;
}

/// The cluster's endpoint and layout.
#[shape]
pub struct Metal3ClusterSpec {
    /// The API endpoint, such as a virtual IP. The port is 6443 unless it is given.
    #[optional]
    pub control_plane_endpoint: Endpoint,
    /// Takes the endpoint's address from this pool, unless a host is given. Each machine's metadata then has it as
    /// `control_plane_host`.
    pub control_plane_endpoint_from_pool: Option<PoolRef>,
    /// True if a cloud provider sets each Node's providerID, which corten then only waits for.
    pub cloud_provider_enabled: Option<bool>,
    /// The older, opposite spelling of `cloudProviderEnabled`, which wins over it.
    pub no_cloud_provider: Option<bool>,
    /// The domains over which Cluster API spreads machines. Hosts are put in one by the label
    /// `infrastructure.cluster.x-k8s.io/failure-domain`.
    pub failure_domains: Vec<FailureDomain>,
}

impl Metal3ClusterSpec {
    pub fn has_cloud_provider(&self) -> bool {
        self.cloud_provider_enabled.or(self.no_cloud_provider.map(|none| !none)).unwrap_or(false)
    }

    fn check_at(&self, path: &str, findings: &mut Findings) {
        if self.cloud_provider_enabled.is_some() && self.cloud_provider_enabled == self.no_cloud_provider {
            findings.warn(format!("{path}.noCloudProvider"), "contradicts cloudProviderEnabled, which wins");
        }
        self.control_plane_endpoint.check(&format!("{path}.controlPlaneEndpoint"), findings);
    }
}

/// What corten has seen and done.
#[shape]
pub struct Metal3ClusterStatus {
    #[optional]
    pub initialization: Initialization,
    /// The domains of the spec.
    pub failure_domains: Vec<FailureDomain>,
    /// Written by other providers only.
    pub last_updated: Option<Timestamp>,
    #[optional]
    pub conditions: Conditions,
    #[optional]
    pub deprecated: Deprecated,
}

mirrored!(Metal3ClusterStatus);

impl Rules for Metal3ClusterSpec {
    fn check(cluster: &Metal3Cluster, findings: &mut Findings) {
        cluster.spec.check_at("spec", findings);
    }
}

/// The Metal3Cluster to make.
#[shape]
pub struct Metal3ClusterTemplateSpec {
    pub template: Template<Metal3ClusterSpec>,
}

impl Spec for Metal3ClusterTemplateSpec {
    const KIND: Kind = kind("Metal3ClusterTemplate", "metal3clustertemplates");
    type Status = NoStatus;
}

impl Rules for Metal3ClusterTemplateSpec {
    fn check(template: &Object<Self>, findings: &mut Findings) {
        template.spec.template.spec.check_at("spec.template.spec", findings);
    }
}
