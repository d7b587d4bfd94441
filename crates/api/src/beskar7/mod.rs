//! The Beskar7 provider's kinds. One schema takes both of its published shapes: the one with `imageURL`, and the later
//! one with `targetImageURL`. Choices are checked by admission and not by the schema, which would hide its messages.

mod cluster;
mod host;
mod machine;
mod rules;

pub use cluster::*;
pub use host::*;
pub use machine::*;
pub use rules::{DEFAULTS, Family, Mode, StaticIp};

use crate::{Kind, capi::INFRASTRUCTURE, crd::Definition};

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind::new(INFRASTRUCTURE, "v1beta1", name, plural)
}

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::of::<Beskar7ClusterSpec>("The Beskar7 side of a Cluster: its API endpoint and failure domains.")
            .short_names(&["b7c"])
            .cluster_column()
            .ready_columns()
            .column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        Definition::of::<Beskar7ClusterTemplateSpec>("What a ClusterClass makes each Beskar7Cluster from."),
        Definition::of::<Beskar7MachineSpec>("Claims a PhysicalHost for a Machine, and has a system installed on it.")
            .short_names(&["b7m"])
            .write_once("providerID")
            .cluster_column()
            .column("Phase", ".status.phase")
            .ready_columns()
            .column("Host", r".metadata.annotations.corten/physical-host"),
        Definition::of::<Beskar7MachineTemplateSpec>(
            "What each Beskar7Machine of a control plane or deployment is made from.",
        )
        .short_names(&["b7mt"])
        .column("OS", ".spec.template.spec.osFamily")
        .column("Mode", ".spec.template.spec.provisioningMode")
        .column("Machines", ".status.machineCount")
        .ready_columns(),
        Definition::of::<PhysicalHostSpec>("A server behind a Redfish BMC, for Beskar7Machines to claim.")
            .short_names(&["ph"])
            .moves_by_itself()
            .column("State", ".status.state")
            .column("Consumer", ".spec.consumerRef.name")
            .column("Power", ".status.observedPowerState")
            .ready_columns(),
    ]
}
