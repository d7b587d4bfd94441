//! The IPAM provider: serves IPClaims and Cluster API's IPAddressClaims from IPPools.
//!
//! A claim first records its address in an annotation, which reserves it even if nothing else is restored, and only
//! then gets its IPAddress. The ledger of a whole namespace guesses what is free, and the API server settles any race.

mod book;
mod claim;
mod flavour;
mod pool;

use std::sync::Arc;

pub use book::RECORD;
use corten_api::{
    Resource,
    ipam::{CapiAddress, CapiClaim, IPAddress, IPClaim, IPPool},
    rbac::Permission,
};
use corten_controller::Wiring;
use flavour::{Capi, Metal3};

pub fn permissions() -> Vec<Permission> {
    let reconciled = [IPPool::KIND, IPClaim::KIND, CapiClaim::KIND].map(Permission::reconcile);
    reconciled.into_iter().flatten().chain([IPAddress::KIND, CapiAddress::KIND].map(Permission::own)).collect()
}

pub fn wire(wiring: &mut Wiring) {
    let book = Arc::new(book::Book::new(wiring));
    let pools = pool::Pools::new(wiring, book.clone());
    wiring.control(pools);
    wiring.control(claim::Claims::<Metal3>::new(book.clone()));
    wiring.control(claim::Claims::<Capi>::new(book));
}
