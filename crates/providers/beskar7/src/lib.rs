//! The Beskar7 provider: machines on PhysicalHosts, from a stock installer or a disk image.
//!
//! A machine puts its configuration together once, in a Secret. Its host then knows nothing of families, and runs the
//! life cycle of `corten-provision`.

mod cluster;
mod configuration;
mod host;
mod machine;
mod metrics;
mod template;

use std::sync::Arc;

use corten_api::{
    Resource,
    beskar7::{Beskar7Cluster, Beskar7Machine, Beskar7MachineTemplate, PhysicalHost},
    core::Secret,
    rbac::Permission,
};
use corten_contract::Workloads;
use corten_controller::Wiring;
use corten_provision::Fleet;
pub use host::Physical;
pub use machine::fit::shortfall;

pub fn permissions() -> Vec<Permission> {
    let reconciled = [Beskar7Cluster::KIND, Beskar7Machine::KIND, Beskar7MachineTemplate::KIND, PhysicalHost::KIND];
    let own = reconciled
        .into_iter()
        .flat_map(Permission::reconcile)
        .chain([Permission::new(Secret::KIND, &["create", "patch"])]);
    own.chain(corten_provision::permissions()).chain(corten_contract::permissions()).collect()
}

pub fn wire(wiring: &mut Wiring, workloads: &Workloads, fleet: Arc<Fleet>) {
    metrics::count(wiring);
    let hosts = host::Hosts::new(wiring, fleet.clone());
    wiring.control(hosts);
    let machines = machine::Machines::new(wiring, fleet);
    let templates = template::Templates::new(wiring, machines.offer.by_namespace.clone());
    wiring.control(templates);
    let clusters = cluster::Clusters::new(wiring);
    corten_contract::cluster::control(wiring, workloads, clusters);
    corten_contract::machine::control(wiring, workloads, machines);
}
