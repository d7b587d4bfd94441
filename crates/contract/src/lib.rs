//! Cluster API's infrastructure contracts, v1beta1 and v1beta2 at once. A provider supplies only what is particular
//! to its hardware, as a [`cluster::Backend`] and a [`machine::Backend`].

pub mod claim;
pub mod cluster;
pub mod kubeconfig;
pub mod machine;
pub mod node;
mod workload;

use corten_api::{Resource, capi::Machine, rbac::Permission};
pub use workload::{Workload, Workloads};

pub fn permissions() -> Vec<Permission> {
    vec![Permission::read(Machine::KIND)]
}

/// What a contract's controller keeps between passes, beside its backend's own.
#[derive(Default)]
struct Memory<M> {
    backend: M,
    workload: Option<std::sync::Arc<workload::Workload>>,
}
