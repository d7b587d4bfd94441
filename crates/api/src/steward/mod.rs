//! Hosted control planes: Cluster API's side (StewardControlPlane), and the engine's (TenantControlPlane, DataStore).

mod addons;
mod control_plane;
mod data_store;
mod mapping;
mod tenant;
mod version;

use std::collections::BTreeMap;

pub use addons::*;
pub use control_plane::*;
pub use data_store::*;
pub use tenant::*;
pub use version::*;

use crate::{crd::Definition, shape};

pub const GROUP: &str = "steward.butlerlabs.dev";

/// On a tenant: its keys stay in the datastore when it is deleted.
pub const KEEP_DATA: &str = "corten/keep-data";

/// On a tenant: its StewardControlPlane still wants it, so deleting it stops and erases nothing.
pub const IN_USE: &str = "corten/control-plane";

pub fn provider_definitions() -> Vec<Definition> {
    vec![
        Definition::of::<StewardControlPlaneSpec>("A Cluster's control plane, run as pods in the management cluster.")
            .short_names(&["stcp"])
            .categories(&["cluster-api", "steward"])
            .scale(".spec.replicas", ".status.replicas", ".status.selector")
            .write_once("dataStoreUsername")
            .cluster_column()
            .column("Version", ".status.version")
            .column("Initialized", ".status.initialized")
            .ready_columns(),
        Definition::of::<StewardControlPlaneTemplateSpec>("What a ClusterClass makes each StewardControlPlane from.")
            .short_names(&["stcpt"])
            .categories(&["cluster-api", "steward"]),
    ]
}

pub fn engine_definitions() -> Vec<Definition> {
    vec![
        Definition::of::<TenantControlPlaneSpec>(
            "A Kubernetes control plane that runs as pods, and keeps its data in a DataStore.",
        )
        .short_names(&["tcp"])
        .categories(&["steward"])
        .scale(
            ".spec.controlPlane.deployment.replicas",
            ".status.kubernetesResources.deployment.replicas",
            ".status.kubernetesResources.deployment.selector",
        )
        .write_once("dataStoreSchema")
        .write_once("dataStoreUsername")
        .column("Version", ".status.kubernetesResources.version.version")
        .column("Status", ".status.kubernetesResources.version.status")
        .column("Endpoint", ".status.controlPlaneEndpoint")
        .ready_columns(),
        Definition::of::<DataStoreSpec>("An etcd cluster that tenants share, each under a prefix of its own.")
            .categories(&["steward"])
            .immutable(&["driver"])
            .column("Driver", ".spec.driver")
            .ready_columns(),
    ]
}

/// Further metadata for an object that corten makes.
#[shape]
pub struct AdditionalMetadata {
    /// Labels to add.
    pub labels: BTreeMap<String, String>,
    /// Annotations to add.
    pub annotations: BTreeMap<String, String>,
}

#[shape]
#[derive(Default)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    #[default]
    LoadBalancer,
}

/// What the cluster's kubelets are told, and how the API server reaches them.
#[shape]
pub struct Kubelet {
    /// The kubelets' cgroup driver, which must be the container runtime's. `systemd` when it is left out.
    #[schemars(extend("enum" = ["systemd", "cgroupfs"]))]
    pub cgroupfs: Option<String>,
    /// Which of a Node's addresses the API server tries, in order.
    #[schemars(extend("default" = ["InternalIP", "ExternalIP", "Hostname"]))]
    pub preferred_address_types: Vec<String>,
    /// JSON Patch operations on the KubeletConfiguration. A path that is absent counts as having its default.
    #[serde(rename = "configurationJSONPatches")]
    pub configuration_json_patches: Vec<crate::loose::Opaque>,
}
