//! Who has which address in each namespace, across all pools and both kinds of claim.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use corten_api::{
    Key, Meta, Object, Spec,
    capi::Cluster,
    ip_layout::{Layout, number},
    ipam::IPPool,
};
use corten_controller::{Cache, Holding, Index, Ledger, Wait, Wiring};
use parking_lot::Mutex;

use crate::flavour::{Capi, Flavour, Metal3};

/// On a claim: the address that it has, or is about to get.
pub const RECORD: &str = "corten/address";

#[derive(Clone, PartialEq)]
pub enum Holder {
    /// A gateway or a DNS server.
    Infrastructure,
    /// A Cluster's API endpoint, which goes only to a claim that asks for it.
    Endpoint,
    /// Kept for the claim of this name.
    Preallocated(Box<str>),
    Recorded(Claimant),
    /// It has an IPAddress, stored at this revision.
    Given(Claimant, u64),
}

#[derive(Clone, PartialEq)]
pub struct Claimant {
    pub key: Key,
    pub kind: &'static &'static str,
}

impl Claimant {
    pub fn of<F: Flavour>(key: Key) -> Self {
        Self { key, kind: const { &F::Claim::KIND.name } }
    }
}

impl std::fmt::Display for Claimant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind, self.key.name())
    }
}

/// The caches of one kind of claim and its addresses.
pub struct Shelf<F: Flavour> {
    pub claims: Cache<Object<F::Claim>>,
    pub addresses: Cache<Object<F::Address>>,
    pub addresses_by_claim: Index<Object<F::Address>>,
    pub addresses_by_pool: Index<Object<F::Address>>,
    pub claims_by_pool: Index<Object<F::Claim>>,
}

pub struct Book {
    pub ledger: Ledger<Holder>,
    pub pools: Cache<IPPool>,
    pub clusters: Cache<Cluster>,
    pub metal3: Shelf<Metal3>,
    pub capi: Shelf<Capi>,
    /// By the pool's UID: its generation, parsed.
    layouts: Mutex<HashMap<String, (i64, Arc<Layout>)>>,
}

/// The ledger's scope for an object.
pub fn namespace(meta: &Meta) -> Key {
    meta.sibling("")
}

pub fn recorded(claim: &Meta) -> Option<IpAddr> {
    claim.annotation(RECORD)?.parse().ok()
}

fn holding(meta: &Meta, address: IpAddr, holder: Holder) -> Holding<Holder> {
    Holding { scope: namespace(meta), number: number(address), holder }
}

impl<F: Flavour> Shelf<F> {
    fn new(claims: Cache<Object<F::Claim>>, addresses: Cache<Object<F::Address>>, ledger: &Ledger<Holder>) -> Self {
        ledger.track(&claims, |claim| {
            let meta = &claim.metadata;
            Vec::from_iter(recorded(meta).map(|ip| holding(meta, ip, Holder::Recorded(Claimant::of::<F>(meta.key())))))
        });
        ledger.track(&addresses, |address| {
            let (meta, given) = (&address.metadata, F::read(&address.spec));
            Vec::from_iter(given.ip.parse().map(|ip| {
                holding(meta, ip, Holder::Given(Claimant::of::<F>(meta.sibling(given.claim)), meta.revision()))
            }))
        });
        Self {
            addresses_by_claim: addresses.index(|it| vec![it.metadata.sibling(F::read(&it.spec).claim)]),
            addresses_by_pool: addresses
                .index(|it| Vec::from_iter(F::read(&it.spec).pool.map(|pool| it.metadata.sibling(pool)))),
            claims_by_pool: claims.index(|claim| Vec::from_iter(F::pool(claim))),
            claims,
            addresses,
        }
    }
}

impl Book {
    pub fn new(wiring: &mut Wiring) -> Self {
        let (ledger, pools) = (Ledger::default(), wiring.cache::<IPPool>());
        ledger.track(&pools, |pool| {
            let layout = Layout::of(&pool.spec).unwrap_or_default();
            let mut kept: Vec<_> = layout.preallocated.into_iter().collect();
            kept.sort_unstable();
            let kept = kept.into_iter().map(|(claim, ip)| (ip, Holder::Preallocated(claim.into())));
            let infrastructure = layout.infrastructure.into_iter().map(|ip| (ip, Holder::Infrastructure));
            kept.chain(infrastructure).map(|(ip, holder)| holding(&pool.metadata, ip, holder)).collect()
        });
        let clusters = wiring.optional_cache::<Cluster>();
        ledger.track(&clusters, |cluster| {
            let endpoint = cluster.spec.control_plane_endpoint.host.parse();
            Vec::from_iter(endpoint.map(|ip| holding(&cluster.metadata, ip, Holder::Endpoint)))
        });
        Self {
            metal3: Shelf::new(wiring.cache(), wiring.cache(), &ledger),
            capi: Shelf::new(wiring.optional_cache(), wiring.optional_cache(), &ledger),
            clusters,
            ledger,
            pools,
            layouts: Mutex::default(),
        }
    }

    pub fn layout(&self, pool: &IPPool) -> Result<Arc<Layout>, Wait> {
        let (meta, mut layouts) = (&pool.metadata, self.layouts.lock());
        if let Some((_, layout)) = layouts.get(&meta.uid).filter(|(generation, _)| *generation == meta.generation) {
            return Ok(layout.clone());
        }
        let layout = Layout::of(&pool.spec).map_err(|why| {
            Wait::fault("PoolNotReady", format!("IPPool {} is not valid: {why}; correct it", meta.name))
        })?;
        Ok(layouts.entry(meta.uid.clone()).insert_entry((meta.generation, Arc::new(layout))).get().1.clone())
    }

    pub fn forget(&self, pool: &Meta) {
        self.layouts.lock().remove(&pool.uid);
    }
}
