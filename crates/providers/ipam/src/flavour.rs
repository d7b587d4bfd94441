//! The little that differs between Metal3's claims and Cluster API's.

use std::net::IpAddr;

use corten_api::{
    Key, Object, Resource, Spec,
    capi::{self, Ref},
    condition::Conditioned,
    core::ObjectRef,
    ip_layout::UsableRange,
    ipam::{
        CapiAddressSpec, CapiClaim, CapiClaimSpec, CapiClaimStatus, IPAddressSpec, IPClaim, IPClaimSpec, IPClaimStatus,
        IPPool,
    },
};
use corten_controller::Wait;

use crate::book::{Book, Shelf};

pub trait Flavour: Sized + Send + Sync + 'static {
    type Claim: Spec<Status: Conditioned>;
    type Address: Spec;
    type Other: Flavour;

    const CLAIM_FINALIZER: &'static str;
    const ADDRESS_FINALIZER: &'static str;

    fn shelf(book: &Book) -> &Shelf<Self>;
    /// The IPPool that a claim names, unless it names another provider's pool.
    fn pool(claim: &Object<Self::Claim>) -> Option<Key>;
    fn cluster(claim: &Object<Self::Claim>) -> Option<Key>;
    fn read(address: &Self::Address) -> Given<'_>;
    fn address(ip: IpAddr, range: &UsableRange, claim: &Key, pool: &Key) -> Self::Address;
    /// The IPAddress that the claim's user has been told of.
    fn published(status: &<Self::Claim as Spec>::Status) -> Option<&String>;
    fn report(status: &mut <Self::Claim as Spec>::Status, address: Result<&Key, &Wait>);
}

/// What an IPAddress of either kind says.
pub struct Given<'a> {
    pub ip: &'a str,
    pub claim: &'a str,
    /// `None` if it is from another provider's pool.
    pub pool: Option<&'a str>,
}

pub struct Metal3;

impl Flavour for Metal3 {
    type Claim = IPClaimSpec;
    type Address = IPAddressSpec;
    type Other = Capi;

    const CLAIM_FINALIZER: &'static str = "ipclaim.ipam.metal3.io";
    const ADDRESS_FINALIZER: &'static str = "ipaddress.ipam.metal3.io";

    fn shelf(book: &Book) -> &Shelf<Self> {
        &book.metal3
    }

    fn pool(claim: &IPClaim) -> Option<Key> {
        let pool = &claim.spec.pool;
        Some(if pool.namespace.is_empty() {
            claim.metadata.sibling(&pool.name)
        } else {
            Key::new(&pool.namespace, &pool.name)
        })
    }

    fn cluster(claim: &IPClaim) -> Option<Key> {
        capi::cluster_of(&claim.metadata)
    }

    fn read(address: &IPAddressSpec) -> Given<'_> {
        Given { ip: &address.address, claim: &address.claim.name, pool: Some(&address.pool.name) }
    }

    fn address(ip: IpAddr, range: &UsableRange, claim: &Key, pool: &Key) -> IPAddressSpec {
        IPAddressSpec {
            address: ip.to_string(),
            claim: ObjectRef::to(claim),
            pool: ObjectRef::to(pool),
            prefix: range.prefix.into(),
            gateway: range.gateway.map(|gateway| gateway.to_string()),
            dns_servers: range.dns_servers.iter().map(ToString::to_string).collect(),
        }
    }

    fn published(status: &IPClaimStatus) -> Option<&String> {
        status.address.as_ref().map(|address| &address.name)
    }

    fn report(status: &mut IPClaimStatus, address: Result<&Key, &Wait>) {
        status.address = address.ok().map(ObjectRef::to).or(status.address.take());
        status.error_message =
            address.err().filter(|wait| wait.is_trouble() && !wait.is_retried()).map(|wait| wait.message.clone());
    }
}

pub struct Capi;

impl Flavour for Capi {
    type Claim = CapiClaimSpec;
    type Address = CapiAddressSpec;
    type Other = Metal3;

    const CLAIM_FINALIZER: &'static str = "ipam.metal3.io/ipaddressclaim";
    const ADDRESS_FINALIZER: &'static str = "ipam.metal3.io/ipaddress";

    fn shelf(book: &Book) -> &Shelf<Self> {
        &book.capi
    }

    fn pool(claim: &CapiClaim) -> Option<Key> {
        claim.spec.pool_ref.is(&IPPool::KIND).then(|| claim.metadata.sibling(&claim.spec.pool_ref.name))
    }

    fn cluster(claim: &CapiClaim) -> Option<Key> {
        let named = Some(&claim.spec.cluster_name).filter(|name| !name.is_empty());
        named.map(|name| claim.metadata.sibling(name)).or_else(|| capi::cluster_of(&claim.metadata))
    }

    fn read(address: &CapiAddressSpec) -> Given<'_> {
        let pool = address.pool_ref.is(&IPPool::KIND).then_some(address.pool_ref.name.as_str());
        Given { ip: &address.address, claim: &address.claim_ref.name, pool }
    }

    fn address(ip: IpAddr, range: &UsableRange, claim: &Key, pool: &Key) -> CapiAddressSpec {
        CapiAddressSpec {
            address: ip.to_string(),
            claim_ref: Ref::named(claim.name()),
            pool_ref: Ref {
                api_group: IPPool::KIND.group.into(),
                kind: IPPool::KIND.name.into(),
                ..Ref::named(pool.name())
            },
            prefix: range.prefix.into(),
            gateway: range.gateway.map(|gateway| gateway.to_string()),
        }
    }

    fn published(status: &CapiClaimStatus) -> Option<&String> {
        status.address_ref.as_ref().map(|address| &address.name)
    }

    fn report(status: &mut CapiClaimStatus, address: Result<&Key, &Wait>) {
        status.address_ref = address.ok().map(|key| Ref::named(key.name())).or(status.address_ref.take());
    }
}
