//! Cluster API: views of its kinds that read both v1beta1 and v1beta2, and the fields of its provider contracts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Key, Kind, Meta, Object, Spec,
    admission::Findings,
    condition::{Conditions, conditioned},
    shape,
};

pub const GROUP: &str = "cluster.x-k8s.io";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
pub const TOPOLOGY_DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";

/// The Cluster that owns an object, or else the one that it is labelled with.
pub fn cluster_of(meta: &Meta) -> Option<Key> {
    let owner = meta.owner(&ClusterSpec::KIND).map(|owner| owner.name.as_str());
    owner.or_else(|| meta.label(CLUSTER_NAME)).map(|name| meta.sibling(name))
}

/// The template of this kind that an object was made from.
pub fn template_of(meta: &Meta, kind: &Kind) -> Option<Key> {
    let is_kind = meta.annotation(CLONED_FROM_GROUP_KIND)?.split_once('.') == Some((kind.name, kind.group));
    meta.annotation(CLONED_FROM_NAME).filter(|_| is_kind).map(|name| meta.sibling(name))
}

/// The newest contract that the management cluster's Cluster API speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1Beta1,
    V1Beta2,
}

impl Contract {
    /// From the version at which Clusters are served.
    pub fn of(clusters: Kind) -> Self {
        if clusters.version == "v1beta1" { Self::V1Beta1 } else { Self::V1Beta2 }
    }
}

pub type Cluster = Object<ClusterSpec>;

impl Spec for ClusterSpec {
    const KIND: Kind = Kind::new(GROUP, "v1beta2", "Cluster", "clusters").or("v1beta1");
    type Status = ClusterStatus;
}

#[shape(view)]
pub struct ClusterSpec {
    pub paused: bool,
    pub cluster_network: ClusterNetwork,
    pub control_plane_endpoint: Endpoint,
    pub control_plane_ref: Option<Ref>,
    pub infrastructure_ref: Option<Ref>,
}

#[shape(view)]
pub struct ClusterNetwork {
    pub api_server_port: Option<i32>,
    pub services: Blocks,
    pub pods: Blocks,
    pub service_domain: Option<String>,
}

#[shape(view)]
pub struct Blocks {
    pub cidr_blocks: Vec<String>,
}

#[shape(view)]
pub struct ClusterStatus {
    infrastructure_ready: bool,
    initialization: ClusterInitialization,
}

#[shape(view)]
struct ClusterInitialization {
    infrastructure_provisioned: bool,
}

impl ClusterStatus {
    pub fn infrastructure_provisioned(&self) -> bool {
        self.infrastructure_ready || self.initialization.infrastructure_provisioned
    }
}

impl Cluster {
    /// Its InfraCluster, if that is of this kind.
    pub fn infrastructure(&self, kind: &Kind) -> Option<Key> {
        self.spec.infrastructure_ref.as_ref().filter(|it| it.is(kind)).map(|it| self.metadata.sibling(&it.name))
    }
}

impl Machine {
    pub fn cluster(&self) -> Key {
        self.metadata.sibling(&self.spec.cluster_name)
    }
}

/// A reference in either version's form.
#[shape(view)]
pub struct Ref {
    pub api_group: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

impl Ref {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn is(&self, kind: &Kind) -> bool {
        kind.is(&self.api_version, &self.kind) || (self.api_group == kind.group && self.kind == kind.name)
    }
}

pub type Machine = Object<MachineSpec>;

impl Spec for MachineSpec {
    const KIND: Kind = Kind::new(GROUP, "v1beta2", "Machine", "machines").or("v1beta1");
    type Status = MachineStatus;
}

#[shape(view)]
pub struct MachineSpec {
    pub cluster_name: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: Ref,
    pub failure_domain: Option<String>,
}

#[shape(view)]
pub struct Bootstrap {
    pub config_ref: Option<Ref>,
    pub data_secret_name: Option<String>,
}

#[shape(view)]
pub struct MachineStatus {
    pub node_ref: Option<NodeRef>,
}

#[shape(view)]
pub struct NodeRef {
    pub name: String,
}

/// Where the cluster's API server is reached.
#[shape]
pub struct Endpoint {
    /// A host name or an IP address.
    #[optional]
    pub host: String,
    /// A TCP port.
    #[optional]
    pub port: i32,
}

impl Endpoint {
    pub fn given(&self) -> Option<&Self> {
        (!self.host.is_empty()).then_some(self)
    }

    pub(crate) fn check(&self, path: &str, findings: &mut Findings) {
        let has_port = self.host.contains(':') && self.host.parse::<std::net::Ipv6Addr>().is_err();
        if has_port || self.host.contains(['/', ' ']) {
            findings.refuse(format!("{path}.host"), "must be a bare host name or address, not a URL, and with no port");
        }
        if !(0..=65535).contains(&self.port) {
            findings.refuse(format!("{path}.port"), "is not a TCP port");
        }
    }
}

/// Progress of the first provisioning, for Cluster API's v1beta2 contract.
#[shape]
pub struct Initialization {
    /// True once provisioning has finished. It never goes back.
    #[optional]
    pub provisioned: bool,
}

/// One way to reach a server.
#[shape]
pub struct MachineAddress {
    /// What sort of address this is.
    pub r#type: AddressType,
    /// The name or IP address.
    pub address: String,
}

#[shape]
#[derive(Default)]
pub enum AddressType {
    #[default]
    Hostname,
    InternalIP,
    ExternalIP,
    InternalDNS,
    ExternalDNS,
}

/// Metadata for the objects made from a template.
#[shape]
pub struct TemplateMeta {
    /// Labels to put on each object.
    pub labels: BTreeMap<String, String>,
    /// Annotations to put on each object.
    pub annotations: BTreeMap<String, String>,
}

/// What the objects made from this template look like.
#[shape]
pub struct Template<S> {
    #[optional]
    pub metadata: TemplateMeta,
    pub spec: S,
}

/// What a machine made from the template offers, so that an autoscaler can scale up from zero.
#[shape]
pub struct MachineTemplateStatus {
    /// The least of each resource that a machine will have.
    pub capacity: BTreeMap<String, String>,
    #[optional]
    pub node_info: NodeInfo,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(MachineTemplateStatus);

/// The platform of the Node.
#[shape]
pub struct NodeInfo {
    /// The CPU architecture, as in `amd64`. Left out while it is not known.
    pub architecture: Option<String>,
    /// The operating system, as in `linux`.
    pub operating_system: Option<String>,
}

/// A place whose servers can fail together.
#[shape]
pub struct FailureDomain {
    /// The name that Machines use for it.
    #[optional]
    pub name: String,
    /// Whether control plane machines may go there.
    pub control_plane: Option<bool>,
    /// Free-form facts about it.
    pub attributes: BTreeMap<String, String>,
}

/// The two contracts give `status.failureDomains` different shapes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FailureDomains {
    List(Vec<FailureDomain>),
    Map(BTreeMap<String, FailureDomain>),
}

impl FailureDomains {
    pub fn shaped(contract: Contract, domains: Vec<FailureDomain>) -> Option<Self> {
        let named = |mut domain: FailureDomain| (std::mem::take(&mut domain.name), domain);
        (!domains.is_empty()).then(|| match contract {
            Contract::V1Beta1 => Self::Map(domains.into_iter().map(named).collect()),
            Contract::V1Beta2 => Self::List(domains),
        })
    }
}
