//! The MAAS provider: controllers for MaasCluster, MaasMachine and MaasMachineTemplate.

pub mod adoption;
mod allocation;
mod cluster;
mod credentials;
mod dns;
mod machine;
mod region;
mod session;
mod settings;
mod template;

use std::sync::Arc;

use corten_api::{
    Resource,
    core::Secret,
    maas::{MaasCluster, MaasMachine, MaasMachineTemplate},
    rbac::Permission,
};
use corten_contract::Workloads;
use corten_controller::Wiring;
pub use credentials::{API_KEY, DEFAULT_SECRET, ENDPOINT, secret_of};
pub use session::Session;
pub use settings::Settings;

pub fn permissions() -> Vec<Permission> {
    let own = [MaasCluster::KIND, MaasMachine::KIND, MaasMachineTemplate::KIND].map(Permission::reconcile);
    // A finalizer keeps a cluster's credentials until its servers are released.
    let protect = Permission::new(Secret::KIND, &["patch"]);
    own.into_iter().flatten().chain([protect]).chain(corten_contract::permissions()).collect()
}

pub fn wire(wiring: &mut Wiring, workloads: &Workloads, settings: Settings) {
    let regions = Arc::new(credentials::Regions::new(wiring.manager, settings));
    let dns = Arc::new(dns::Dns::new(wiring));
    let clusters = cluster::Clusters::new(wiring.manager, regions.clone(), dns.clone());
    let machines = machine::Machines { regions: regions.clone(), dns, clusters: wiring.cache() };
    corten_contract::cluster::control(wiring, workloads, clusters);
    corten_contract::machine::control(wiring, workloads, machines);
    let templates = template::Templates { regions, clusters: wiring.cache(), maas_clusters: wiring.cache() };
    wiring.control(templates);
}
