//! Asks pools for addresses: Metal3's through IPClaims, any other through Cluster API's IPAddressClaims.

use std::sync::Arc;

use corten_api::{
    Key, Kind, Meta, Object, Owner, Resource, Spec,
    capi::{self, Ref},
    condition::READY,
    core::ObjectRef,
    ipam::{CapiAddress, CapiClaim, CapiClaimSpec, IPAddress, IPClaim, IPClaimSpec},
    metal3::{PoolRef, render::Address},
};
use corten_controller::{Cache, Index, Patch, Wait, Waker, Wiring};
use serde_json::json;

/// Keeps the address from being freed while a server may be using it.
pub const FINALIZER: &str = "metal3data.infrastructure.cluster.x-k8s.io";

/// On a claim: its owner's kind and name, for when a restore has stripped its owner references.
const OWNER: &str = "corten/owner";

pub struct Addresses {
    claims: Claims<IPClaimSpec>,
    addresses: Cache<IPAddress>,
    capi_claims: Claims<CapiClaimSpec>,
    capi_addresses: Cache<CapiAddress>,
}

/// One address that an object wants.
pub struct Request<'a> {
    pub owner: (Kind, &'a Meta),
    pub pool: &'a PoolRef,
    /// The claim gets the first of these names, unless one exists under another.
    pub names: &'a [String],
    pub labels: &'a [(&'a str, &'a str)],
    pub annotations: &'a [(&'a str, &'a str)],
}

struct Claims<S: Spec> {
    cache: Cache<Object<S>>,
    by_owner: Index<Object<S>>,
}

/// By name, since a move or a restore changes UIDs.
fn owner_key(meta: &Meta, kind: &str, name: &str) -> Key {
    meta.sibling(&format!("{kind}/{name}"))
}

impl<S: Spec> Claims<S> {
    fn new(wiring: &mut Wiring) -> Self {
        let cache = wiring.optional_cache::<Object<S>>();
        let by_owner = cache.index(|Object { metadata, .. }| match metadata.annotation(OWNER) {
            Some(owner) if metadata.owner_references.is_empty() => vec![metadata.sibling(owner)],
            _ => metadata.owner_references.iter().map(|owner| owner_key(metadata, &owner.kind, &owner.name)).collect(),
        });
        Self { cache, by_owner }
    }

    fn owned(&self, (kind, owner): (Kind, &Meta), waker: &Waker) -> Vec<Arc<Object<S>>> {
        self.by_owner.get(&owner_key(owner, kind.name, &owner.name), waker)
    }

    /// Only for an owner whose server has no address yet.
    async fn ensure(&self, request: &Request<'_>, spec: S, waker: &Waker) -> Result<Arc<Object<S>>, Wait> {
        let ((kind, owner), name) = (request.owner, &request.names[0]);
        let mut metadata = owner.child(name, vec![Owner::controlling(kind, owner)], Some(FINALIZER));
        metadata.labels = metadata.labels.iter().chain(request.labels.iter().copied()).collect();
        let named = owner_key(owner, kind.name, &owner.name);
        metadata.annotations = request.annotations.iter().copied().chain([(OWNER, named.name())]).collect();

        let owned =
            self.owned(request.owner, waker).into_iter().find(|claim| request.names.contains(&claim.metadata.name));
        let is_owned = owned.is_some();
        let Some(claim) = owned.or_else(|| self.cache.get(&owner.sibling(name), waker)) else {
            return self.cache.create(&Object { metadata, spec, ..Object::default() }).await.map_err(
                |error| match error.is_not_found() {
                    true => Wait::outage(
                        "IPAMNotInstalled",
                        format!(
                            "The cluster has no kind {}; install an IPAM provider, such as corten's `ipam`",
                            S::KIND.name
                        ),
                    ),
                    false => error.into(),
                },
            );
        };
        let seen = &claim.metadata;
        if seen.is_deleting() || !(is_owned || (seen.owner_references.is_empty() && seen.annotation(OWNER).is_none())) {
            if is_owned {
                self.cache.discard(seen, &[FINALIZER]).await?;
            }
            return Err(Wait::on(
                "WaitingForAddress",
                format!("Waiting for an earlier {} {} to go", S::KIND.name, seen.name),
            ));
        }
        if seen.owner_references.iter().any(|it| it.uid == owner.uid) {
            return Ok(claim);
        }
        // It was made beforehand, or restored, or is an old copy of a namesake's claim. This write fails for the last.
        let finalizers: Vec<_> =
            seen.finalizers.iter().map(String::as_str).filter(|it| *it != FINALIZER).chain([FINALIZER]).collect();
        let Meta { owner_references, labels, annotations, .. } = metadata;
        let adoption = json!({ "ownerReferences": owner_references, "finalizers": finalizers, "labels": labels, "annotations": annotations });
        Ok(self.cache.patch(seen, Patch::Merge(json!({ "metadata": adoption }))).await?)
    }

    async fn keep(&self, (kind, owner): (Kind, &Meta), waker: &Waker) -> Result<(), Wait> {
        let named = owner_key(owner, kind.name, &owner.name);
        for mut claim in self.owned((kind, owner), waker) {
            // Another provider made it.
            if claim.metadata.annotation(OWNER).is_none() {
                claim = self
                    .cache
                    .patch(
                        &claim.metadata,
                        Patch::Merge(json!({ "metadata": { "annotations": { OWNER: named.name() } } })),
                    )
                    .await?;
            }
            self.cache.adopt(&claim.metadata, &[Owner::controlling(kind, owner)], Some(FINALIZER)).await?;
        }
        Ok(())
    }

    /// Returns the name of a claim that is still there.
    async fn release(&self, owner: (Kind, &Meta), waker: &Waker) -> Result<Option<String>, Wait> {
        let claims = self.owned(owner, waker);
        for claim in &claims {
            self.cache.discard(&claim.metadata, &[FINALIZER]).await?;
        }
        Ok(claims.first().map(|claim| format!("{} {}", S::KIND.name, claim.metadata.name)))
    }
}

impl Addresses {
    pub fn new(wiring: &mut Wiring) -> Self {
        Self {
            claims: Claims::new(wiring),
            addresses: wiring.optional_cache(),
            capi_claims: Claims::new(wiring),
            capi_addresses: wiring.optional_cache(),
        }
    }

    pub async fn request(&self, request: &Request<'_>, waker: &Waker) -> Result<Address, Wait> {
        let (pool, owner) = (request.pool.complete(), request.owner.1);
        let (address, trouble) = if pool.is_metal3() {
            let claim = self
                .claims
                .ensure(request, IPClaimSpec { pool: ObjectRef::to(&owner.sibling(&pool.name)) }, waker)
                .await?;
            (self.metal3_address(&claim, waker), claim.status.error_message.clone())
        } else {
            let pool_ref = Ref {
                api_group: pool.api_group.unwrap_or_default(),
                kind: pool.kind.unwrap_or_default(),
                ..Ref::named(&pool.name)
            };
            let cluster_name = capi::cluster_of(owner).map(|key| key.name().into()).unwrap_or_default();
            let claim = self.capi_claims.ensure(request, CapiClaimSpec { cluster_name, pool_ref }, waker).await?;
            let unready = claim.status.conditions.get(READY).filter(|ready| !ready.is_true());
            (self.capi_address(&claim, waker), unready.map(|ready| format!("{} {}", ready.reason, ready.message)))
        };
        address.ok_or_else(|| match trouble {
            Some(why) => Wait::fault("AddressAllocationFailed", format!("IP Allocation for {} failed : {why}", pool.name)),
            None => Wait::on("WaitingForAddress", format!("Waiting for an address from pool {}; if this lasts, look at its claim, and check that its IPAM provider runs", pool.name)),
        })
    }

    fn metal3_address(&self, claim: &IPClaim, waker: &Waker) -> Option<Address> {
        let address = self.addresses.get(&claim.metadata.sibling(&claim.status.address.as_ref()?.name), waker)?;
        let spec = Some(&address.spec).filter(|spec| spec.claim.name == claim.metadata.name)?;
        Some(Address {
            ip: spec.address.parse().ok()?,
            prefix: spec.prefix.try_into().ok()?,
            gateway: spec.gateway.clone(),
            dns_servers: spec.dns_servers.clone(),
        })
    }

    fn capi_address(&self, claim: &CapiClaim, waker: &Waker) -> Option<Address> {
        let address =
            self.capi_addresses.get(&claim.metadata.sibling(&claim.status.address_ref.as_ref()?.name), waker)?;
        let spec = Some(&address.spec).filter(|spec| spec.claim_ref.name == claim.metadata.name)?;
        Some(Address {
            ip: spec.address.parse().ok()?,
            prefix: spec.prefix.try_into().ok()?,
            gateway: spec.gateway.clone(),
            dns_servers: Vec::new(),
        })
    }

    /// Gives the owner's claims back their owner reference and their finalizer.
    pub async fn keep<K: Resource>(&self, owner: &K, waker: &Waker) -> Result<(), Wait> {
        self.claims.keep((K::KIND, owner.meta()), waker).await?;
        self.capi_claims.keep((K::KIND, owner.meta()), waker).await
    }

    /// Succeeds once every claim of the owner has gone, and its address with it.
    pub async fn release<K: Resource>(&self, owner: &K, waker: &Waker) -> Result<(), Wait> {
        let owner = (K::KIND, owner.meta());
        let left = self.claims.release(owner, waker).await?.or(self.capi_claims.release(owner, waker).await?);
        left.map_or(Ok(()), |claim| {
            Err(Wait::on(
                "ReleasingAddresses",
                format!("Waiting for {claim} to go; if this lasts, check that its IPAM provider runs"),
            ))
        })
    }
}
