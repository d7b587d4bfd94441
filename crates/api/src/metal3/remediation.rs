//! Metal3Remediation and its template.

use jiff::Timestamp;

use super::kind;
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    capi::Template,
    condition::{Conditions, conditioned},
    non_empty, shape,
};

const SHORTEST_TIMEOUT: i64 = 100;

pub type Metal3Remediation = Object<Metal3RemediationSpec>;

impl Spec for Metal3RemediationSpec {
    const KIND: Kind = kind("Metal3Remediation", "metal3remediations");
    type Status = Metal3RemediationStatus;
}

/// How to bring the host back.
#[shape]
pub struct Metal3RemediationSpec {
    #[optional]
    pub strategy: RemediationStrategy,
}

/// What to try, how often and for how long.
#[shape]
pub struct RemediationStrategy {
    /// `Reboot`, the only one.
    pub r#type: Option<String>,
    /// How many more reboots follow the first before the Machine is replaced.
    #[schemars(extend("default" = 1))]
    pub retry_limit: Option<i64>,
    /// How long the host gets to power off, and then its Node to recover. At least 100.
    #[schemars(extend("default" = 600))]
    pub timeout_seconds: Option<i64>,
}

/// How far the remediation has got.
#[shape]
pub struct Metal3RemediationStatus {
    /// `Running` while the host is powered off, `Waiting` while it recovers, then `Deleting machine` or `Failed`.
    pub phase: Option<String>,
    /// How many reboots have followed the first.
    #[optional]
    pub retry_count: i64,
    /// When the present phase began.
    pub last_remediated: Option<Timestamp>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(Metal3RemediationStatus);

impl RemediationStrategy {
    fn check(&self, path: &str, findings: &mut Findings) {
        if non_empty(&self.r#type).is_some_and(|name| name != "Reboot") {
            findings.refuse(format!("{path}.type"), "must be Reboot");
        }
        if self.retry_limit.is_some_and(|limit| limit < 1) {
            findings.refuse(format!("{path}.retryLimit"), "must be at least 1");
        }
        if self.timeout_seconds.is_some_and(|seconds| seconds < SHORTEST_TIMEOUT) {
            findings.refuse(
                format!("{path}.timeoutSeconds"),
                format!("must be at least {SHORTEST_TIMEOUT} s, since servers boot slowly"),
            );
        }
    }
}

impl Rules for Metal3RemediationSpec {
    fn check(remediation: &Metal3Remediation, findings: &mut Findings) {
        remediation.spec.strategy.check("spec.strategy", findings);
    }
}

/// The Metal3Remediation to make.
#[shape]
pub struct Metal3RemediationTemplateSpec {
    pub template: Template<Metal3RemediationSpec>,
}

/// Never written, but part of the published schema.
#[shape]
pub struct Metal3RemediationTemplateStatus {
    #[optional]
    pub status: Metal3RemediationStatus,
}

impl Spec for Metal3RemediationTemplateSpec {
    const KIND: Kind = kind("Metal3RemediationTemplate", "metal3remediationtemplates");
    type Status = Metal3RemediationTemplateStatus;
}

impl Rules for Metal3RemediationTemplateSpec {
    fn check(template: &Object<Self>, findings: &mut Findings) {
        template.spec.template.spec.strategy.check("spec.template.spec.strategy", findings);
    }
}
