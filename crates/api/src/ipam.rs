//! IP address management: Metal3's own kinds, and Cluster API's claims and addresses.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;

use crate::{
    Kind, NoStatus, Object, Spec,
    admission::{Findings, Rules},
    capi::Ref,
    condition::{Conditions, conditioned},
    core::ObjectRef,
    crd::Definition,
    ip_layout::Layout,
    shape,
};

pub const GROUP: &str = "ipam.metal3.io";
const CAPI_GROUP: &str = "ipam.cluster.x-k8s.io";

/// On a claim: asks for one particular address.
pub const REQUESTED_ADDRESS: &str = "ipAddress";

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::of::<IPPoolSpec>("Ranges of IP addresses that are handed out to claims.")
            .short_names(&[
                "ipp",
                "ippool",
                "m3ipp",
                "m3ippool",
                "m3ippools",
                "metal3ipp",
                "metal3ippool",
                "metal3ippools",
            ])
            .immutable(&["namePrefix", "allocationStrategy"])
            .moves_by_itself()
            .column("Cluster", ".spec.clusterName")
            .column("Used", ".status.usage.used")
            .column("Free", ".status.usage.free")
            .ready_columns(),
        Definition::of::<IPClaimSpec>("Asks an IPPool for one address, which it keeps until it is deleted.")
            .short_names(&[
                "ipc",
                "ipclaim",
                "m3ipc",
                "m3ipclaim",
                "m3ipclaims",
                "metal3ipc",
                "metal3ipclaim",
                "metal3ipclaims",
            ])
            .immutable(&["pool"])
            .column("Pool", ".spec.pool.name")
            .column("Address", ".metadata.annotations.corten/address")
            .ready_columns(),
        Definition::of::<IPAddressSpec>("An address that has been handed to an IPClaim.")
            .short_names(&[
                "ipa",
                "ipaddress",
                "m3ipa",
                "m3ipaddress",
                "m3ipaddresses",
                "metal3ipa",
                "metal3ipaddress",
                "metal3ipaddresses",
            ])
            .categories(&["metal3"])
            .immutable(&["address", "pool", "claim"])
            .column("Address", ".spec.address")
            .column("Pool", ".spec.pool.name")
            .column("Claim", ".spec.claim.name"),
    ]
}

pub type IPPool = Object<IPPoolSpec>;

impl Spec for IPPoolSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "IPPool", "ippools");
    type Status = IPPoolStatus;
}

/// Which addresses there are, and what goes with them.
#[shape]
pub struct IPPoolSpec {
    /// What the names of the pool's IPAddress objects begin with. Immutable.
    pub name_prefix: String,
    /// The Cluster that the pool belongs to. It is paused, moved and deleted with that Cluster.
    pub cluster_name: Option<String>,
    /// The ranges, which are used in this order.
    pub pools: Vec<Range>,
    /// The network's prefix length, for ranges that give none.
    #[schemars(range(max = 128))]
    pub prefix: Option<i64>,
    /// The gateway, for ranges that give none. It is never handed out.
    pub gateway: Option<String>,
    /// The DNS servers, for ranges that give none. They are handed out only by preallocation.
    pub dns_servers: Vec<String>,
    /// Addresses kept for the claims of these names.
    pub pre_allocations: BTreeMap<String, String>,
    /// Whether a claim gets the lowest free address or any. Immutable.
    #[schemars(extend("default" = "sequential"))]
    pub allocation_strategy: Option<Strategy>,
}

#[shape]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Sequential,
    Random,
}

/// A run of addresses. It needs `start`, `subnet` or both.
#[shape]
pub struct Range {
    /// The first address.
    pub start: Option<String>,
    /// The last address. Without it, the range runs to the end of its network.
    pub end: Option<String>,
    /// A network in CIDR form that the range stays inside.
    pub subnet: Option<String>,
    /// The network's prefix length. Without it: the pool's, or else the subnet's.
    #[schemars(range(max = 128))]
    pub prefix: Option<i64>,
    /// The gateway for this range.
    pub gateway: Option<String>,
    /// The DNS servers for this range.
    pub dns_servers: Vec<String>,
}

/// How the pool is used.
#[shape]
pub struct IPPoolStatus {
    pub usage: Option<Usage>,
    /// The address of each claim. Left out once there are more than 512: list the IPAddress objects instead.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub indexes: BTreeMap<String, String>,
    /// Written by other providers only.
    pub last_updated: Option<Timestamp>,
    #[optional]
    pub conditions: Conditions,
}

/// Counts of addresses. They stop at 2^53, which only IPv6 reaches.
#[shape]
pub struct Usage {
    /// Handed out to this pool's claims.
    pub used: i64,
    /// Left for claims that have no preallocation.
    pub free: i64,
}

impl Rules for IPPoolSpec {
    fn check(pool: &IPPool, findings: &mut Findings) {
        match Layout::of(&pool.spec) {
            Ok(layout) if layout.ranges.iter().any(|range| range.prefix == 0) => {
                findings.warn("spec.prefix", "is not set, so addresses get a netmask of zero");
            }
            Ok(layout) => {
                for (index, range) in layout.ranges.iter().enumerate().filter(|(_, range)| range.has_distant_gateway())
                {
                    findings.warn(
                        format!("spec.pools[{index}]"),
                        format!("its gateway is outside its /{}, so servers cannot reach that", range.prefix),
                    );
                }
            }
            Err(problem) => findings.errors.push(problem),
        }
    }

    fn check_change(old: &IPPool, new: &IPPool, findings: &mut Findings) {
        let (Ok(before), Ok(after)) = (Layout::of(&old.spec), Layout::of(&new.spec)) else { return };
        let used =
            old.status.indexes.iter().filter_map(|(claim, address)| Some((claim, address.parse::<IpAddr>().ok()?)));
        for (claim, address) in
            used.filter(|(_, address)| before.range_of(*address).is_some() && after.range_of(*address).is_none())
        {
            findings.refuse("spec.pools", format!("would leave out {address}, which the claim {claim} is using"));
        }
    }
}

pub type IPClaim = Object<IPClaimSpec>;

impl Spec for IPClaimSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "IPClaim", "ipclaims");
    type Status = IPClaimStatus;
}

/// Where the address is to come from.
#[shape]
pub struct IPClaimSpec {
    /// An IPPool in the same namespace. Immutable.
    pub pool: ObjectRef,
}

/// What came of the claim.
#[shape]
pub struct IPClaimStatus {
    /// The IPAddress that the claim was given.
    pub address: Option<ObjectRef>,
    /// Why it has none.
    pub error_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(IPPoolStatus, IPClaimStatus);

impl Rules for IPClaimSpec {
    fn check(claim: &IPClaim, findings: &mut Findings) {
        claim.spec.pool.check_local("spec.pool", &claim.metadata, findings);
    }
}

pub type IPAddress = Object<IPAddressSpec>;

impl Spec for IPAddressSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "IPAddress", "ipaddresses");
    type Status = NoStatus;
}

/// The address, and its network's settings as they were when it was handed out.
#[shape]
pub struct IPAddressSpec {
    /// The address itself. Immutable.
    pub address: String,
    /// The IPClaim that has it. Immutable.
    pub claim: ObjectRef,
    /// The IPPool that it is from. Immutable.
    pub pool: ObjectRef,
    /// The network's prefix length.
    #[optional]
    #[schemars(range(max = 128))]
    pub prefix: i64,
    /// The network's gateway.
    pub gateway: Option<String>,
    /// The network's DNS servers.
    pub dns_servers: Vec<String>,
}

impl Rules for IPAddressSpec {}

/// Cluster API's IPAddressClaim.
pub type CapiClaim = Object<CapiClaimSpec>;

impl Spec for CapiClaimSpec {
    const KIND: Kind = Kind::new(CAPI_GROUP, "v1beta2", "IPAddressClaim", "ipaddressclaims").or("v1beta1");
    type Status = CapiClaimStatus;
}

#[shape(view)]
pub struct CapiClaimSpec {
    pub cluster_name: String,
    pub pool_ref: Ref,
}

#[shape(view)]
pub struct CapiClaimStatus {
    pub address_ref: Option<Ref>,
    pub conditions: Conditions,
}

conditioned!(CapiClaimStatus => |status| status.conditions.suit_both_styles());

/// Cluster API's IPAddress.
pub type CapiAddress = Object<CapiAddressSpec>;

impl Spec for CapiAddressSpec {
    const KIND: Kind = Kind::new(CAPI_GROUP, "v1beta2", "IPAddress", "ipaddresses").or("v1beta1");
    type Status = NoStatus;
}

#[shape(view)]
pub struct CapiAddressSpec {
    pub address: String,
    pub claim_ref: Ref,
    pub pool_ref: Ref,
    #[required]
    pub prefix: i64,
    pub gateway: Option<String>,
}
