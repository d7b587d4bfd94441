//! How v1beta1 differs from v1beta2.

use crate::conversion::{
    Difference::{self, Duration, MapByName, Moved},
    Older,
};

const fn older(differences: &'static [Difference]) -> Older {
    Older { version: "v1beta1", differences, undefaulted: &["apiGroup", "kind", "retryLimit"] }
}

/// The status of a cluster or a machine, after the given differences.
macro_rules! with_status {
    ($($difference:expr),*) => {
        older(&[
            $($difference,)*
            Moved("status.initialization.provisioned", "status.ready"),
            Moved("status.conditions", "status.v1beta2.conditions"),
            Moved("status.deprecated.v1beta1.conditions", "status.conditions"),
            Moved("status.deprecated.v1beta1.failureReason", "status.failureReason"),
            Moved("status.deprecated.v1beta1.failureMessage", "status.failureMessage"),
        ])
    };
}

pub const UNCHANGED: Older = older(&[]);

pub const CLUSTER: Older =
    with_status!(MapByName("spec.failureDomains", None), MapByName("status.failureDomains", None));

pub const CLUSTER_TEMPLATE: Older = older(&[MapByName("spec.template.spec.failureDomains", None)]);

pub const MACHINE: Older = with_status!(Moved("spec.image.diskFormat", "spec.image.format"));

pub const MACHINE_TEMPLATE: Older =
    older(&[Moved("spec.template.spec.image.diskFormat", "spec.template.spec.image.format")]);

pub const DATA_TEMPLATE: Older = older(&[
    Moved("spec.metaData.ipAddressesFromPool", "spec.metaData.ipAddressesFromIPPool"),
    Moved("spec.metaData.prefixesFromPool", "spec.metaData.prefixesFromIPPool"),
    Moved("spec.metaData.gatewaysFromPool", "spec.metaData.gatewaysFromIPPool"),
    Moved("spec.metaData.dnsServersFromPool", "spec.metaData.dnsServersFromIPPool"),
    MapByName("spec.networkData.links.bonds.*.parameters", Some("value")),
    MapByName("status.indexes", Some("index")),
]);

pub const REMEDIATION: Older =
    older(&[Duration("spec.strategy.timeoutSeconds"), Moved("spec.strategy.timeoutSeconds", "spec.strategy.timeout")]);

pub const REMEDIATION_TEMPLATE: Older = older(&[
    Duration("spec.template.spec.strategy.timeoutSeconds"),
    Moved("spec.template.spec.strategy.timeoutSeconds", "spec.template.spec.strategy.timeout"),
]);
