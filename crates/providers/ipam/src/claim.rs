//! A claim of either kind: three writes to serve it, and its address stays until it is deleted.

use std::{marker::PhantomData, net::IpAddr, sync::Arc};

use corten_api::{
    Key, Meta, Object, Owner, Resource, capi,
    condition::READY,
    ip_layout::{self, Layout, number},
    ipam::{IPPool, REQUESTED_ADDRESS, Strategy},
    non_empty,
};
use corten_controller::{Error, Pass, Reconciler, Reservation, Wait, Waker};

use crate::{
    book::{Book, Claimant, Holder, RECORD, namespace, recorded},
    flavour::Flavour,
};

/// On an IPAddress that corten made. One without it may be in use whatever else holds its address, so it always stays.
const ARBITRATED: &str = "corten/arbitrated";

pub struct Claims<F> {
    book: Arc<Book>,
    flavour: PhantomData<F>,
}

#[derive(Default)]
pub struct Memory {
    /// Outlives a write that got no answer, so that the retry records the same address.
    reservation: Option<Box<Reservation<Holder>>>,
    /// This process chose the recorded address, so nobody can be using it yet.
    chosen_here: bool,
}

impl<F: Flavour> Reconciler for Claims<F> {
    type Spec = F::Claim;
    type Memory = Memory;

    const FINALIZERS: &'static [&'static str] = &[F::CLAIM_FINALIZER];

    async fn reconcile(&self, pass: &mut Pass<F::Claim>, memory: &mut Memory) -> Result<(), Wait> {
        let address = self.serve(pass, memory).await;
        F::report(&mut pass.status, address.as_ref());
        address.map(drop)
    }

    async fn clean_up(&self, pass: &mut Pass<F::Claim>, _: &mut Memory) -> Result<(), Wait> {
        let meta = &pass.object.metadata;
        if let Some(other) = consumer::<F>(meta) {
            return Err(Wait::on(
                "WaitingForConsumer",
                format!("The address stays taken until its user removes the finalizer {other}"),
            ));
        }
        let shelf = F::shelf(&self.book);
        // The cache may not have an address that another manager made.
        let pool = F::pool(&pass.object).and_then(|key| self.book.pools.peek(&key));
        if let Some(name) = pool.zip(recorded(meta)).map(|(pool, ip)| address_name(&pool, ip))
            && shelf.addresses.peek(&meta.sibling(&name)).is_none_or(|it| F::read(&it.spec).claim != meta.name)
        {
            shelf.addresses.read_afresh(&meta.sibling(&name)).await?;
        }
        for address in shelf.addresses_by_claim.peek(&meta.key()) {
            shelf.addresses.discard(&address.metadata, &[F::ADDRESS_FINALIZER]).await?;
        }
        Ok(())
    }

    fn cluster(&self, claim: &Object<F::Claim>, _: &Waker) -> Option<Key> {
        let pools_cluster =
            || Some(claim.metadata.sibling(non_empty(&self.book.pools.peek(&F::pool(claim)?)?.spec.cluster_name)?));
        F::cluster(claim).or_else(pools_cluster)
    }

    fn ignores(&self, claim: &Object<F::Claim>) -> bool {
        F::pool(claim).is_none()
    }
}

impl<F: Flavour> Claims<F> {
    pub fn new(book: Arc<Book>) -> Self {
        Self { book, flavour: PhantomData }
    }

    /// Returns the claim's IPAddress.
    async fn serve(&self, pass: &mut Pass<F::Claim>, memory: &mut Memory) -> Result<Key, Wait> {
        memory.reservation.take_if(|_| recorded(&pass.object.metadata).is_some());
        if let Some(address) = self.existing(pass).await? {
            let confirmed = self.confirm(pass, memory, &address).await;
            if confirmed.is_err() {
                self.free_if_unwanted(&address.metadata.key(), &pass.object.metadata).await?;
            } else {
                // A restore may bring the pool later, and only then does that matter.
                let pool = F::pool(&pass.object)
                    .and_then(|key| self.book.pools.peek(&key).or_else(|| self.book.pools.get(&key, &pass.waker)));
                let owners = self.owners(&pass.object.metadata, pool.as_deref());
                F::shelf(&self.book).addresses.adopt(&address.metadata, &owners, Some(F::ADDRESS_FINALIZER)).await?;
            }
            return confirmed;
        }
        // Only a claim that is waiting depends on its pool, whose status changes with every allocation.
        let pool = F::pool(&pass.object).map(|key| (self.book.pools.peek(&key), key));
        let allocated = self.allocate(pass, memory).await;
        if let (Err(_), Some((seen, key))) = (&allocated, pool)
            && self.book.pools.get(&key, &pass.waker) != seen
        {
            pass.waker.wake();
        }
        allocated
    }

    fn owners(&self, claim: &Meta, pool: Option<&IPPool>) -> Vec<Owner> {
        let claim = Owner::controlling(F::shelf(&self.book).claims.kind(&Waker::nobody()), claim);
        [claim].into_iter().chain(pool.map(|pool| Owner::of(IPPool::KIND, &pool.metadata))).collect()
    }

    /// The IPAddress that the claim has recorded. Any other was made for a choice that has since been withdrawn.
    async fn existing(&self, pass: &mut Pass<F::Claim>) -> Result<Option<Arc<Object<F::Address>>>, Wait> {
        let (shelf, key) = (F::shelf(&self.book), pass.object.metadata.key());
        let mut found = None;
        for address in shelf.addresses_by_claim.get(&key, &pass.waker) {
            let ip = F::read(&address.spec).ip;
            if !is_ours(&address.metadata) && recorded(&pass.object.metadata).is_none() {
                pass.annotate(RECORD, Some(ip)).await?;
            }
            let is_recorded =
                |claim: &Object<F::Claim>| recorded(&claim.metadata).is_some_and(|recorded| ip.parse() == Ok(recorded));
            if is_recorded(&pass.object) {
                found = Some(address);
            } else if F::published(&pass.object.status) == Some(&address.metadata.name) {
                // Someone has removed or edited the record of an address that is in use.
                pass.annotate(RECORD, Some(ip)).await?;
                return Ok(Some(address));
            } else if is_ours(&address.metadata)
                && shelf.claims.read_afresh(&key).await?.is_none_or(|claim| !is_recorded(&claim))
            {
                shelf.addresses.discard(&address.metadata, &[F::ADDRESS_FINALIZER]).await?;
            }
        }
        Ok(found)
    }

    async fn allocate(&self, pass: &mut Pass<F::Claim>, memory: &mut Memory) -> Result<Key, Wait> {
        let (shelf, pool) = (F::shelf(&self.book), self.pool(pass)?);
        let layout = self.book.layout(&pool)?;
        let ip = match recorded(&pass.object.metadata) {
            Some(ip) => pass.assure_current().await.map(|()| ip)?,
            None => {
                pass.await_restore(&*pool)?;
                self.record(pass, memory, &pool, &layout).await?
            }
        };
        if let Some(why) = self.obstacle(pass, &layout, ip).filter(|_| !memory.chosen_here) {
            let cure = format!("If nothing uses it, remove the annotation {RECORD} to get another");
            return Err(Wait::fault("AllocationFailed", format!("The claim's recorded address {ip} {why}. {cure}")));
        }
        // A record that was here before us may be of an address in use, so it yields only to an IPAddress.
        let outranked = self.has_rival(pass, ip, |rival| matches!(rival, Holder::Given(..)) || memory.chosen_here);
        let Some(range) = layout.range_of(ip).filter(|_| !outranked) else {
            return Err(self.give_way(pass, memory, ip).await);
        };

        let claim = pass.object.clone();
        let owners = self.owners(&claim.metadata, Some(&pool));
        let mut metadata = claim.metadata.child(&address_name(&pool, ip), owners, Some(F::ADDRESS_FINALIZER));
        metadata.annotations = metadata.annotations.with(ARBITRATED, "true");
        let (key, spec) = (metadata.key(), F::address(ip, range, &claim.metadata.key(), &pool.metadata.key()));
        let created = shelf.addresses.create(&Object { metadata, spec, ..Object::default() }).await;
        let confirmed = match created {
            // No write to the claim follows, to show that it is still there.
            Ok(_) if F::published(&claim.status).is_some() && pass.assure_current().await.is_err() => {
                Err(Error::Outdated.into())
            }
            Ok(address) => self.confirm(pass, memory, &address).await,
            Err(error) => Err(error.into()),
        };
        if confirmed.is_err() {
            self.free_if_unwanted(&key, &claim.metadata).await?;
        }
        confirmed
    }

    /// The claim may have chosen again or gone meanwhile, and then nobody else would free its address.
    async fn free_if_unwanted(&self, address: &Key, claim: &Meta) -> Result<(), Error> {
        let shelf = F::shelf(&self.book);
        while let Some(address) = shelf
            .addresses
            .read_afresh(address)
            .await?
            .filter(|it| is_ours(&it.metadata) && F::read(&it.spec).claim == claim.name)
        {
            let wants = |now: &Meta| {
                recorded(now) == F::read(&address.spec).ip.parse().ok()
                    && (!now.is_deleting() || consumer::<F>(now).is_some())
            };
            if shelf.claims.read_afresh(&claim.key()).await?.is_some_and(|now| wants(&now.metadata)) {
                break;
            }
            match shelf.addresses.discard(&address.metadata, &[F::ADDRESS_FINALIZER]).await {
                // The garbage collector edits an address as soon as its claim has gone.
                Err(error) if error.is_conflict() => {}
                done => return done,
            }
        }
        Ok(())
    }

    /// Tells the claim of its address, unless the API server stored another IPAddress with that address first. Every
    /// manager sees the same order, and both outcomes are conditional writes to the claim, so only one can happen.
    async fn confirm(
        &self,
        pass: &mut Pass<F::Claim>,
        memory: &mut Memory,
        address: &Object<F::Address>,
    ) -> Result<Key, Wait> {
        let (meta, given) = (&address.metadata, F::read(&address.spec));
        if F::published(&pass.object.status) == Some(&meta.name) || !is_ours(meta) {
            return Ok(meta.key());
        }
        F::shelf(&self.book).addresses.catch_up(meta).await?;
        // The other kind of IPAddress has its own names and its own watch, so in a pool that serves both, ask.
        let (other, pool) = (F::Other::shelf(&self.book), meta.sibling(given.pool.unwrap_or_default()));
        if other.claims_by_pool.scan(&pool, &Waker::nobody(), |claims| claims.next().is_some()) {
            other.addresses.read_afresh(&meta.key()).await?;
        }
        if let Ok(ip) = given.ip.parse()
            && self.has_rival(
                pass,
                ip,
                |rival| matches!(rival, Holder::Given(_, revision) if *revision < meta.revision()),
            )
        {
            return Err(self.give_way(pass, memory, ip).await);
        }
        F::report(&mut pass.status, Ok(&meta.key()));
        pass.condition(READY, Ok(()));
        pass.write_status().await?;
        Ok(meta.key())
    }

    fn has_rival(&self, pass: &Pass<F::Claim>, ip: IpAddr, counts: impl Fn(&Holder) -> bool) -> bool {
        let me = Claimant::of::<F>(pass.object.metadata.key());
        let is_rival = |holder: &Holder| {
            matches!(holder, Holder::Recorded(other) | Holder::Given(other, _) if *other != me) && counts(holder)
        };
        !self.book.ledger.holders(&namespace(&pass.object.metadata), number(ip), &Waker::nobody(), is_rival).is_empty()
    }

    async fn give_way(&self, pass: &mut Pass<F::Claim>, memory: &mut Memory, ip: IpAddr) -> Wait {
        if let Err(error) = pass.annotate(RECORD, None).await {
            return error.into();
        }
        if !std::mem::take(memory).chosen_here {
            pass.warning("AddressLost", &format!("{ip} is another claim's, or no longer in the pool; choosing again"));
        }
        pass.waker.wake();
        Wait::queued("AllocationPending", "Choosing another address, since another claim came first")
    }

    fn pool(&self, pass: &Pass<F::Claim>) -> Result<Arc<IPPool>, Wait> {
        let (claim, not_ready) = (&pass.object, |message: String| Wait::fault("PoolNotReady", message));
        let key = F::pool(claim).filter(|pool| pool.namespace() == claim.metadata.namespace);
        let key = key.ok_or_else(|| not_ready("A pool serves only its own namespace; make the claim there".into()))?;
        let pool = self
            .book
            .pools
            .peek(&key)
            .ok_or_else(|| not_ready(format!("There is no IPPool {}; create it", key.name())))?;
        if pool.metadata.is_deleting() {
            return Err(not_ready(format!("IPPool {} is being deleted; use another", key.name())));
        }
        if pool.metadata.annotation(capi::PAUSED).is_some() {
            return Err(Wait::on(
                "PoolNotReady",
                format!("IPPool {} is paused; remove its annotation {}", key.name(), capi::PAUSED),
            ));
        }
        // A move or a restore may still be bringing the Cluster's other addresses.
        let cluster = non_empty(&pool.spec.cluster_name).map(|name| pool.metadata.sibling(name));
        if let Some(cluster) =
            cluster.filter(|key| self.book.clusters.get(key, &pass.waker).is_none_or(|cluster| cluster.spec.paused))
        {
            return Err(Wait::on(
                "PoolNotReady",
                format!(
                    "IPPool {} belongs to Cluster {}, which is paused or does not exist",
                    key.name(),
                    cluster.name()
                ),
            ));
        }
        Ok(pool)
    }

    /// Chooses an address and writes it on the claim, together with the finalizer.
    async fn record(
        &self,
        pass: &mut Pass<F::Claim>,
        memory: &mut Memory,
        pool: &IPPool,
        layout: &Layout,
    ) -> Result<IpAddr, Wait> {
        let reservation = match &memory.reservation {
            Some(reservation) => reservation,
            None => memory.reservation.insert(Box::new(self.choose(pass, pool, layout)?)),
        };
        let ip = ip_layout::address(reservation.number());
        let written = pass.annotate(RECORD, Some(&ip.to_string())).await;
        memory.chosen_here = written.is_ok();
        memory.reservation.take_if(|_| written.is_ok());
        Ok(written.map(|()| ip)?)
    }

    /// Why this claim may not have an address that it names.
    fn obstacle(&self, pass: &Pass<F::Claim>, layout: &Layout, ip: IpAddr) -> Option<String> {
        let claim = &pass.object.metadata;
        // A DNS server may well be one of the machines.
        let is_kept_for_it = layout.preallocated.get(&claim.name) == Some(&ip)
            && layout.ranges.iter().all(|range| range.gateway != Some(ip));
        let why = |holder: &Holder| match holder {
            Holder::Infrastructure if !is_kept_for_it => Some("is a gateway or DNS server".into()),
            Holder::Preallocated(name) if **name != *claim.name => Some(format!("is kept for the claim {name}")),
            Holder::Recorded(other) | Holder::Given(other, _) if recorded(claim).is_none() => {
                Some(format!("is in use by {other}"))
            }
            _ => None,
        };
        self.book
            .ledger
            .holders(&namespace(claim), number(ip), &pass.waker, |holder| why(holder).is_some())
            .first()
            .and_then(why)
    }

    fn choose(&self, pass: &Pass<F::Claim>, pool: &IPPool, layout: &Layout) -> Result<Reservation<Holder>, Wait> {
        let (claim, ledger, failed) =
            (&pass.object.metadata, &self.book.ledger, |message: String| Wait::fault("AllocationFailed", message));
        let (scope, me) = (namespace(claim), Holder::Recorded(Claimant::of::<F>(claim.key())));
        let requested = claim.annotation(REQUESTED_ADDRESS).map(str::trim).filter(|text| !text.is_empty());
        let requested = requested.map(|text| {
            text.parse::<IpAddr>()
                .map_err(|_| failed(format!("The annotation {REQUESTED_ADDRESS} is not an IP address; correct it")))
        });
        let preallocated = layout.preallocated.get(&claim.name).copied();
        let fixed = match (requested.transpose()?, preallocated) {
            (Some(asked), Some(kept)) if asked != kept => {
                return Err(failed(format!(
                    "PreAllocation and requested ip address are conflicting: {kept} and {asked}; remove one"
                )));
            }
            (asked, kept) => asked.or(kept),
        };
        if let Some(ip) = fixed {
            let obstacle = match layout.range_of(ip) {
                Some(_) => self.obstacle(pass, layout, ip),
                None => Some(format!("is not a usable address of IPPool {}", pool.metadata.name)),
            };
            obstacle.map_or(Ok(()), |why| {
                Err(failed(format!("Requested IP not available: {ip} {why}. Free it, or ask for another")))
            })?;
        }
        let offset = if pool.spec.allocation_strategy == Some(Strategy::Random) { rand::random() } else { 0 };
        ledger
            .reserve(&scope, me, &pass.waker, |taken| fixed.map(number).or_else(|| layout.first_free(taken, offset)))
            .ok_or_else(|| {
                Wait::fault(
                    "PoolExhausted",
                    format!(
                        "Exhausted IP Pools: IPPool {} has no free address; add a range, or delete a claim",
                        pool.metadata.name
                    ),
                )
            })
    }
}

/// Another's finalizer on a claim says that a server may still be using the address.
fn consumer<F: Flavour>(claim: &Meta) -> Option<&String> {
    claim.finalizers.iter().find(|name| ![F::CLAIM_FINALIZER, "foregroundDeletion", "orphan"].contains(&name.as_str()))
}

fn is_ours(address: &Meta) -> bool {
    address.annotation(ARBITRATED).is_some()
}

fn address_name(pool: &IPPool, ip: IpAddr) -> String {
    let name = format!("{}-{}", pool.spec.name_prefix, ip.to_string().replace(['.', ':'], "-"));
    name.trim_matches('-').into()
}
