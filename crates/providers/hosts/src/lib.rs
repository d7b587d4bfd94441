//! The engine for BareMetalHost and HardwareData: their words for the life cycle that `corten-provision` runs.

mod contents;
mod inventory;
mod status;
mod wanted;

use std::sync::Arc;

use corten_api::{
    Key, Resource,
    metal3::{HOST_PAUSED, HOST_STATUS, HardwareData, Host, HostSpec},
    rbac::Permission,
};
use corten_controller::{Pass, Reconciler, Wait, Waker, Wiring};
use corten_provision::{Fleet, Life, Memory};

pub use crate::contents::BareMetal;
use crate::inventory::Inventories;

type HostPass = Pass<HostSpec>;

pub fn permissions() -> Vec<Permission> {
    let own = Permission::reconcile(Host::KIND).into_iter().chain([Permission::own(HardwareData::KIND)]);
    own.chain(corten_provision::permissions()).collect()
}

pub fn wire(wiring: &mut Wiring, fleet: Arc<Fleet>) {
    let kind = BareMetal { secrets: wiring.manager.secrets.clone(), inventories: Inventories::new(wiring) };
    let life = Life::new(wiring, fleet, kind);
    wiring.control(Hosts { life });
}

struct Hosts {
    life: Life<BareMetal>,
}

impl Reconciler for Hosts {
    type Spec = HostSpec;
    type Memory = Memory;

    const FINALIZERS: &'static [&'static str] = &["baremetalhost.metal3.io"];
    const MARKS_ORIGINAL: bool = true;
    const PAUSES: &'static [&'static str] = &[HOST_PAUSED];

    async fn reconcile(&self, pass: &mut HostPass, memory: &mut Memory) -> Result<(), Wait> {
        self.advance(pass, memory).await
    }

    async fn clean_up(&self, pass: &mut HostPass, memory: &mut Memory) -> Result<(), Wait> {
        self.advance(pass, memory).await?;
        self.life.kind.inventories.let_go(pass).await
    }

    /// A host is paused by its consumer, and only after that has saved what a move needs.
    fn cluster(&self, _: &Host, _: &Waker) -> Option<Key> {
        None
    }
}

impl Hosts {
    async fn advance(&self, pass: &mut HostPass, memory: &mut Memory) -> Result<(), Wait> {
        status::take_carried(pass)?;
        self.life.kind.inventories.complete(pass).await?;
        let wanted = wanted::of(&pass.object, &pass.status);
        let found = wanted::found(&pass.status, &wanted);
        let outcome = self.life.advance(pass, memory, &wanted, found).await?;
        if pass.object.metadata.annotation(HOST_STATUS).is_some() {
            pass.write_status().await?;
            pass.annotate(HOST_STATUS, None).await?;
        }
        status::show(pass, &wanted, outcome, &memory.health)
    }
}
