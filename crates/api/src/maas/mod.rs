//! The MAAS provider's kinds. Their fields are the union of the published Go providers', plus corten's own.

mod cluster;
mod machine;
mod unsupported;

pub use cluster::*;
pub use machine::*;

use crate::crd::Definition;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::of::<MaasClusterSpec>("The MAAS side of a Cluster: its API endpoint, zones and credentials.")
            .immutable(&["dnsDomain"])
            .cluster_column()
            .ready_columns()
            .column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        Definition::of::<MaasClusterTemplateSpec>("What a ClusterClass makes each MaasCluster from.")
            .column("Domain", ".spec.template.spec.dnsDomain"),
        Definition::of::<MaasMachineSpec>("One server, allocated and deployed through MAAS for a Machine.")
            .immutable(&["image", "minCPU", "minMemory"])
            .write_once("providerID")
            .cluster_column()
            .ready_columns()
            .column("Server", ".status.hostname")
            .column("State", ".status.machineState")
            .column("Address", r#".status.addresses[?(@.type=="InternalIP")].address"#)
            .wide_column("ProviderID", ".spec.providerID")
            .wide_column("Image", ".spec.image"),
        Definition::of::<MaasMachineTemplateSpec>(
            "What each MaasMachine of a control plane or deployment is made from.",
        )
        .column("Image", ".spec.template.spec.image")
        .column("CPU", ".status.capacity.cpu")
        .column("Memory", ".status.capacity.memory"),
    ]
}
