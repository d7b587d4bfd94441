//! Beskar7Cluster and its template.

use super::kind;
use crate::{
    Kind, NoStatus, Object, Spec,
    admission::{Findings, Rules},
    capi::{Endpoint, FailureDomains, Initialization, Template},
    condition::{Conditions, conditioned},
    shape,
};

pub type Beskar7Cluster = Object<Beskar7ClusterSpec>;

impl Spec for Beskar7ClusterSpec {
    const KIND: Kind = kind("Beskar7Cluster", "beskar7clusters");
    type Status = Beskar7ClusterStatus;
}

/// Where the cluster's API is.
#[shape]
pub struct Beskar7ClusterSpec {
    /// Such as a virtual IP. A hosted control plane fills it in. The port is 6443 unless it is given.
    #[optional]
    pub control_plane_endpoint: Endpoint,
}

/// What corten has seen.
#[shape]
pub struct Beskar7ClusterStatus {
    /// True once there is an endpoint, for Cluster API's v1beta1 contract.
    #[optional]
    pub ready: bool,
    #[optional]
    pub initialization: Initialization,
    /// A copy of the spec's.
    #[optional]
    pub control_plane_endpoint: Endpoint,
    /// The values of the label `topology.kubernetes.io/zone` on the namespace's hosts: a list for Cluster API 1.11 and
    /// later, a map by name before.
    #[schemars(schema_with = "crate::schema::untyped")]
    pub failure_domains: Option<FailureDomains>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Beskar7ClusterStatus);

impl Rules for Beskar7ClusterSpec {
    fn check(cluster: &Beskar7Cluster, findings: &mut Findings) {
        cluster.spec.control_plane_endpoint.check("spec.controlPlaneEndpoint", findings);
    }
}

/// The Beskar7Cluster to make.
#[shape]
pub struct Beskar7ClusterTemplateSpec {
    pub template: Template<Beskar7ClusterSpec>,
}

impl Spec for Beskar7ClusterTemplateSpec {
    const KIND: Kind = kind("Beskar7ClusterTemplate", "beskar7clustertemplates");
    type Status = NoStatus;
}

impl Rules for Beskar7ClusterTemplateSpec {
    fn check(template: &Object<Self>, findings: &mut Findings) {
        template.spec.template.spec.control_plane_endpoint.check("spec.template.spec.controlPlaneEndpoint", findings);
    }
}
