//! The Metal3 provider's kinds. v1beta2 is stored, and accepts whatever either published version does.

mod cluster;
mod data;
mod data_template;
mod host;
mod machine;
mod remediation;
pub mod render;
mod v1beta1;

pub use cluster::*;
pub use data::*;
pub use data_template::*;
pub use host::*;
pub use machine::*;
pub use remediation::*;

use crate::{
    Kind,
    capi::INFRASTRUCTURE,
    condition::{Condition, Conditions, READY},
    crd::Definition,
    shape,
};

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind::new(INFRASTRUCTURE, "v1beta2", name, plural)
}

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::of::<Metal3ClusterSpec>("The bare metal side of a Cluster: its API endpoint and failure domains.")
            .short_names(&["m3c", "m3cluster", "m3clusters", "metal3c", "metal3cluster"])
            .older(&v1beta1::CLUSTER)
            .cluster_column()
            .ready_columns()
            .column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        Definition::of::<Metal3ClusterTemplateSpec>("What a ClusterClass makes each Metal3Cluster from.")
            .short_names(&["m3ct"])
            .older(&v1beta1::CLUSTER_TEMPLATE),
        Definition::of::<Metal3MachineSpec>("Claims a BareMetalHost for a Machine, and has an image written to it.")
            .short_names(&["m3m", "m3machine", "m3machines", "metal3m", "metal3machine"])
            .older(&v1beta1::MACHINE)
            .cluster_column()
            .ready_columns()
            .column("Host", r".metadata.annotations.metal3\.io/BareMetalHost")
            .wide_column("ProviderID", ".spec.providerID"),
        Definition::of::<Metal3MachineTemplateSpec>(
            "What each Metal3Machine of a control plane or deployment is made from.",
        )
        .short_names(&["m3mt", "m3machinetemplate", "m3machinetemplates", "metal3mt", "metal3machinetemplate"])
        .older(&v1beta1::MACHINE_TEMPLATE)
        .column("CPU", ".status.capacity.cpu")
        .column("Memory", ".status.capacity.memory")
        .column("Reuse", ".spec.nodeReuse"),
        Definition::of::<Metal3DataTemplateSpec>("How the metadata and network data of each host are put together.")
            .short_names(&["m3dt", "m3datatemplate", "m3datatemplates", "metal3dt", "metal3datatemplate"])
            .older(&v1beta1::DATA_TEMPLATE)
            .moves_by_itself()
            .cluster_column(),
        Definition::of::<Metal3DataClaimSpec>(
            "A Metal3Machine's request for data from a template. corten makes these.",
        )
        .short_names(&["m3dc", "m3dataclaim", "m3dataclaims", "metal3dc", "metal3dataclaim"])
        .older(&v1beta1::UNCHANGED)
        .column("Template", ".spec.template.name")
        .column("Data", ".status.renderedData.name"),
        Definition::of::<Metal3DataSpec>(
            "One machine's index in a template, and owner of its addresses and Secrets. corten makes these.",
        )
        .short_names(&["m3d", "m3data", "m3datas", "metal3d", "metal3data"])
        .older(&v1beta1::UNCHANGED)
        .column("Claim", ".spec.claim.name")
        .column("Ready", ".status.ready")
        .wide_column("Error", ".status.errorMessage"),
        Definition::of::<Metal3RemediationSpec>(
            "Reboots the host of an unhealthy Machine. A MachineHealthCheck makes these.",
        )
        .short_names(&["m3r", "m3remediation"])
        .older(&v1beta1::REMEDIATION)
        .column("Phase", ".status.phase")
        .column("Retries", ".status.retryCount")
        .ready_columns(),
        Definition::of::<Metal3RemediationTemplateSpec>("What a MachineHealthCheck makes each Metal3Remediation from.")
            .short_names(&[
                "m3rt",
                "m3remediationtemplate",
                "m3remediationtemplates",
                "metal3rt",
                "metal3remediationtemplate",
            ])
            .older(&v1beta1::REMEDIATION_TEMPLATE)
            .moves_by_itself(),
    ]
}

/// What v1beta1 shows in the place of the status's own fields.
#[shape]
pub struct Deprecated {
    #[optional]
    pub v1beta1: DeprecatedV1Beta1,
}

#[shape]
pub struct DeprecatedV1Beta1 {
    /// The Ready condition, in Cluster API's older style.
    pub conditions: Vec<Condition>,
    /// Written by other providers only.
    pub failure_reason: Option<String>,
    /// Written by other providers only.
    pub failure_message: Option<String>,
}

impl Deprecated {
    fn mirror(conditions: &Conditions) -> Self {
        let older = |ready: &Condition| Condition {
            observed_generation: 0,
            severity: (!ready.is_true()).then(|| "Info".into()),
            ..ready.clone()
        };
        Self {
            v1beta1: DeprecatedV1Beta1 {
                conditions: conditions.get(READY).map(older).into_iter().collect(),
                ..Default::default()
            },
        }
    }
}

/// Implements `Conditioned` for a status that also has `deprecated`.
macro_rules! mirrored {
    ($status:ty) => {
        $crate::condition::conditioned!($status => |status| status.deprecated = super::Deprecated::mirror(&status.conditions));
    };
}
use mirrored;
