//! Metal3DataClaim and Metal3Data.

use super::kind;
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    condition::{Conditions, conditioned},
    core::{ObjectRef, SecretRef},
    shape,
};

pub type Metal3DataClaim = Object<Metal3DataClaimSpec>;

impl Spec for Metal3DataClaimSpec {
    const KIND: Kind = kind("Metal3DataClaim", "metal3dataclaims");
    type Status = Metal3DataClaimStatus;
}

/// What is asked for.
#[shape]
pub struct Metal3DataClaimSpec {
    /// A Metal3DataTemplate in the same namespace. Immutable.
    #[optional]
    pub template: ObjectRef,
}

/// What came of the claim.
#[shape]
pub struct Metal3DataClaimStatus {
    /// The Metal3Data that the claim was given.
    pub rendered_data: Option<ObjectRef>,
    /// Written by other providers only; the Metal3Machine's conditions say what is wrong.
    pub error_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

impl Rules for Metal3DataClaimSpec {
    fn check(claim: &Metal3DataClaim, findings: &mut Findings) {
        claim.spec.template.check_local("spec.template", &claim.metadata, findings);
    }

    fn check_change(old: &Metal3DataClaim, new: &Metal3DataClaim, findings: &mut Findings) {
        findings.immutable("spec.template", &old.spec.template.name, &new.spec.template.name);
    }
}

pub type Metal3Data = Object<Metal3DataSpec>;

impl Spec for Metal3DataSpec {
    const KIND: Kind = kind("Metal3Data", "metal3datas");
    type Status = Metal3DataStatus;
}

/// Whose data this is, and where it is kept.
#[shape]
pub struct Metal3DataSpec {
    /// The machine's number among the template's. The object's name ends in it. Immutable.
    #[serde(default)]
    #[schemars(!default, with = "Option<i64>")]
    pub index: i64,
    /// The Metal3DataTemplate. Immutable.
    #[optional]
    pub template: ObjectRef,
    /// The Metal3DataClaim. Immutable.
    #[optional]
    pub claim: ObjectRef,
    /// The Secret with the rendered metadata.
    pub meta_data: Option<SecretRef>,
    /// The Secret with the rendered network data.
    pub network_data: Option<SecretRef>,
    /// Has no effect.
    pub template_reference: Option<String>,
}

/// Whether it has been rendered.
#[shape]
pub struct Metal3DataStatus {
    /// True once the Secrets exist.
    #[optional]
    pub ready: bool,
    /// Why they cannot be rendered.
    pub error_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Metal3DataClaimStatus, Metal3DataStatus);

impl Rules for Metal3DataSpec {
    fn check(data: &Metal3Data, findings: &mut Findings) {
        let Self { template, index, .. } = &data.spec;
        if *index < 0 || !data.metadata.name.ends_with(&format!("-{index}")) {
            findings.refuse("metadata.name", format!("must be {}-{index}, with an index of 0 or more", template.name));
        }
    }

    fn check_change(old: &Metal3Data, new: &Metal3Data, findings: &mut Findings) {
        findings.immutable("spec.index", &old.spec.index, &new.spec.index);
        findings.immutable("spec.template", &old.spec.template.name, &new.spec.template.name);
        findings.immutable("spec.claim", &old.spec.claim.name, &new.spec.claim.name);
    }
}
