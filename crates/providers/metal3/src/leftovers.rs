//! Parts of a machine's data that are deleted from under it, or outlive it. Each is held for as long as a server may be
//! using its addresses, and no longer.

use std::{marker::PhantomData, sync::Arc};

use corten_api::{
    Key, Object, Resource, Spec,
    condition::Conditioned,
    ipam::{CapiClaimSpec, IPClaimSpec},
    metal3::{Host, HostSpec, Metal3Data, Metal3DataClaim, Metal3DataClaimSpec, Metal3DataSpec, Metal3Machine},
};
use corten_controller::{Cache, Pass, Reconciler, Wait, Waker, Wiring};

use crate::{
    addresses::{self, Addresses},
    data::{FOR_MACHINE, ON_CLAIM, ON_DATA},
    hosts::{Edit, Hosts, LEFT_BEHIND},
};

pub fn control(wiring: &mut Wiring, hosts: Arc<Hosts>, addresses: Arc<Addresses>) {
    let users = Users { hosts, machines: wiring.cache() };
    wiring.control(Data(users.clone(), addresses));
    wiring.control(LeftBehind(users.clone()));
    wiring.control(DataClaims(users.clone()));
    wiring.control(AddressClaims::<IPClaimSpec>(users.clone(), PhantomData));
    wiring.control(AddressClaims::<CapiClaimSpec>(users, PhantomData));
}

#[derive(Clone)]
struct Users {
    hosts: Arc<Hosts>,
    machines: Cache<Metal3Machine>,
}

impl Users {
    async fn are_gone(&self, machine: &Key, waker: &Waker) -> Result<(), Wait> {
        if self.machines.get(machine, waker).is_some() || self.machines.read_afresh(machine).await?.is_some() {
            return Err(Wait::on(
                "InUse",
                format!("Metal3Machine {} still uses this; it goes with that machine", machine.name()),
            ));
        }
        for host in self.hosts.offer.of(machine, waker) {
            if host.has_image() || !host.is_vacant() || host.awaits_status() {
                let name = &host.metadata.name;
                return Err(Wait::on(
                    "InUse",
                    format!("Host {name} may still be using this; remove its spec.image to deprovision it"),
                ));
            }
            // Its machine was removed by force, so nobody else will free it.
            self.hosts.apply(Edit::of(&host).freed()).await?;
        }
        Ok(())
    }
}

struct Data(Users, Arc<Addresses>);

impl Reconciler for Data {
    type Spec = Metal3DataSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &ON_DATA;

    async fn clean_up(&self, pass: &mut Pass<Metal3DataSpec>, (): &mut ()) -> Result<(), Wait> {
        self.0.are_gone(&pass.object.metadata.sibling(&pass.object.spec.claim.name), &pass.waker).await?;
        self.1.release(&*pass.object, &pass.waker).await
    }

    fn ignores(&self, data: &Metal3Data) -> bool {
        !data.metadata.is_deleting()
    }
}

/// Frees a host that has come out of quarantine.
struct LeftBehind(Users);

impl Reconciler for LeftBehind {
    type Spec = HostSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &[];
    const WRITES_STATUS: bool = false;

    async fn reconcile(&self, pass: &mut Pass<HostSpec>, (): &mut ()) -> Result<(), Wait> {
        match pass.object.consumer(&Metal3Machine::KIND) {
            Some(machine) => self.0.are_gone(&pass.object.metadata.sibling(machine), &pass.waker).await,
            None => Ok(pass.annotate(LEFT_BEHIND, None).await?),
        }
    }

    fn ignores(&self, host: &Host) -> bool {
        host.metadata.annotation(LEFT_BEHIND).is_none()
    }
}

struct DataClaims(Users);

impl Reconciler for DataClaims {
    type Spec = Metal3DataClaimSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &ON_CLAIM;

    async fn clean_up(&self, pass: &mut Pass<Metal3DataClaimSpec>, (): &mut ()) -> Result<(), Wait> {
        self.0.are_gone(&pass.object.metadata.key(), &pass.waker).await
    }

    fn ignores(&self, claim: &Metal3DataClaim) -> bool {
        !claim.metadata.is_deleting()
    }
}

/// A claim that was created just as its machine went, and which the garbage collector has then deleted.
struct AddressClaims<S>(Users, PhantomData<S>);

impl<S: Spec<Status: Conditioned>> Reconciler for AddressClaims<S> {
    type Spec = S;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &[addresses::FINALIZER];
    const WRITES_STATUS: bool = false;

    async fn clean_up(&self, pass: &mut Pass<S>, (): &mut ()) -> Result<(), Wait> {
        let meta = &pass.object.metadata;
        self.0.are_gone(&meta.sibling(meta.annotation(FOR_MACHINE).unwrap_or_default()), &pass.waker).await
    }

    fn ignores(&self, claim: &Object<S>) -> bool {
        !claim.metadata.is_deleting() || claim.metadata.annotation(FOR_MACHINE).is_none()
    }
}
