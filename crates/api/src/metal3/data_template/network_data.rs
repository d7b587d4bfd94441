//! The template of a host's network configuration.

use serde_json::Value;

use super::{AnnotationSource, PoolRef};
use crate::{non_empty, shape};

/// The host's network, rendered in OpenStack's `network_data.json` form. Immutable.
#[shape]
pub struct NetworkData {
    #[optional]
    pub links: Links,
    #[optional]
    pub networks: Networks,
    #[optional]
    pub services: Services,
}

impl NetworkData {
    /// Each mention of a link that is not there, as a finding.
    pub fn dangling_links(&self) -> Vec<String> {
        let Self { links, networks, .. } = self;
        let mut mentions = Vec::new();
        for (index, bond) in links.bonds.iter().enumerate() {
            mentions.extend(bond.bond_links.iter().map(|link| ("links.bonds", index, "bondLinks", link)));
        }
        mentions.extend(
            links.vlans.iter().enumerate().map(|(index, vlan)| ("links.vlans", index, "vlanLink", &vlan.vlan_link)),
        );
        for (list, all) in [("networks.ipv4", &networks.ipv4), ("networks.ipv6", &networks.ipv6)] {
            mentions.extend(all.iter().enumerate().map(|(index, network)| (list, index, "link", &network.link)));
        }
        for (list, all) in [
            ("networks.ipv4DHCP", &networks.ipv4_dhcp),
            ("networks.ipv6DHCP", &networks.ipv6_dhcp),
            ("networks.ipv6SLAAC", &networks.ipv6_slaac),
        ] {
            mentions.extend(all.iter().enumerate().map(|(index, network)| (list, index, "link", &network.link)));
        }
        let ids: Vec<_> = links.all().map(|(id, _)| id).collect();
        mentions.retain(|(.., link)| !ids.contains(&link.as_str()));
        let finding = |(list, index, field, link)| {
            let known =
                if ids.is_empty() { "there are none".into() } else { format!("the ids are {}", ids.join(", ")) };
            format!(
                "spec.networkData.{list}[{index}].{field}: no link has the id {link}, so a server may come up with no network; {known}"
            )
        };
        mentions.into_iter().map(finding).collect()
    }
}

/// Interfaces. Each has an `id` by which others refer to it.
#[shape]
pub struct Links {
    /// Physical interfaces, which the server finds by their MAC addresses.
    pub ethernets: Vec<Ethernet>,
    /// Bonds of other links.
    pub bonds: Vec<Bond>,
    /// VLANs on other links.
    pub vlans: Vec<Vlan>,
}

impl Links {
    /// Each link's id, and where its MAC address comes from.
    pub fn all(&self) -> impl Iterator<Item = (&str, &MacSource)> {
        let links = self.bonds.iter().map(|it| &it.link).chain(self.ethernets.iter().map(|it| &it.link));
        links.chain(self.vlans.iter().map(|it| &it.link)).map(|link| (link.id.as_str(), &link.mac_address))
    }
}

#[shape]
pub struct Link {
    /// The name by which other links and networks refer to this one.
    pub id: String,
    /// The name to give the interface on the server.
    pub name: Option<String>,
    /// The largest packet, in bytes.
    #[schemars(extend("default" = 1500), range(max = 9000))]
    pub mtu: Option<i64>,
    pub mac_address: MacSource,
}

/// Where a MAC address comes from. The first field that is set counts.
#[shape]
pub struct MacSource {
    /// The address itself.
    pub string: Option<String>,
    /// The name of a NIC in the host's inventory.
    pub from_host_interface: Option<String>,
    pub from_annotation: Option<AnnotationSource>,
}

#[shape]
pub struct Ethernet {
    #[serde(flatten)]
    pub link: Link,
    /// The sort of interface; `phy` for a physical one.
    #[schemars(extend("enum" = ["bridge", "dvs", "hw_veb", "hyperv", "ovs", "tap", "vhostuser", "vif", "phy"]))]
    pub r#type: String,
}

#[shape]
pub struct Bond {
    #[serde(flatten)]
    pub link: Link,
    /// How traffic is shared among the links.
    #[schemars(extend("enum" = ["balance-rr", "active-backup", "balance-xor", "broadcast", "balance-tlb", "balance-alb", "802.3ad"]))]
    pub bond_mode: String,
    /// Which headers choose a packet's link.
    #[schemars(extend("enum" = ["layer2", "layer2+3", "layer3+4"]))]
    pub bond_xmit_hash_policy: Option<String>,
    /// The ids of the links in the bond.
    pub bond_links: Vec<String>,
    /// Further options of the bonding driver, such as `miimon`.
    pub parameters: Vec<BondParameter>,
}

#[shape]
pub struct BondParameter {
    /// The option, which is rendered with `bond_` before it.
    pub name: String,
    /// Its value, of any type.
    #[schemars(schema_with = "crate::schema::untyped")]
    pub value: Option<Value>,
}

#[shape]
pub struct Vlan {
    #[serde(flatten)]
    pub link: Link,
    /// The VLAN's number.
    #[serde(rename = "vlanID")]
    #[schemars(range(max = 4096))]
    pub vlan_id: i64,
    /// The id of the link that carries it.
    pub vlan_link: String,
}

/// How each link gets its addresses.
#[shape]
pub struct Networks {
    /// IPv4 addresses from pools.
    pub ipv4: Vec<StaticNetwork>,
    /// IPv6 addresses from pools.
    pub ipv6: Vec<StaticNetwork>,
    /// IPv4 addresses by DHCP.
    #[serde(rename = "ipv4DHCP")]
    pub ipv4_dhcp: Vec<AutomaticNetwork>,
    /// IPv6 addresses by DHCP.
    #[serde(rename = "ipv6DHCP")]
    pub ipv6_dhcp: Vec<AutomaticNetwork>,
    /// IPv6 addresses from router advertisements.
    #[serde(rename = "ipv6SLAAC")]
    pub ipv6_slaac: Vec<AutomaticNetwork>,
}

impl Networks {
    /// Each with its rendered type.
    pub fn automatic(&self) -> impl Iterator<Item = (&'static str, &AutomaticNetwork)> {
        let sorts = [("ipv4_dhcp", &self.ipv4_dhcp), ("ipv6_dhcp", &self.ipv6_dhcp), ("ipv6_slaac", &self.ipv6_slaac)];
        sorts.into_iter().flat_map(|(sort, networks)| networks.iter().map(move |network| (sort, network)))
    }
}

/// Of the three ways to name the pool, an annotation wins, then `fromPoolRef`.
#[shape]
pub struct StaticNetwork {
    /// A name for the network.
    pub id: String,
    /// The id of its link.
    pub link: String,
    /// The name of an IPPool.
    #[serde(rename = "ipAddressFromIPPool")]
    pub ip_address_from_ip_pool: Option<String>,
    pub from_pool_ref: Option<PoolRef>,
    /// An annotation whose value is the name of an IPPool.
    pub from_pool_annotation: Option<AnnotationSource>,
    /// Every mention of a pool shares one address, unless it has a label of its own here.
    pub address_label: Option<String>,
    /// Routes through this network. No default route is added unless it is listed.
    pub routes: Vec<Route>,
}

impl StaticNetwork {
    pub(super) fn names_pool(&self) -> bool {
        non_empty(&self.ip_address_from_ip_pool).is_some()
            || self.from_pool_ref.is_some()
            || self.from_pool_annotation.is_some()
    }
}

#[shape]
pub struct AutomaticNetwork {
    /// A name for the network.
    pub id: String,
    /// The id of its link.
    pub link: String,
    /// Further routes through this network.
    pub routes: Vec<Route>,
}

#[shape]
pub struct Route {
    /// The destination; `0.0.0.0` or `::` for the default route.
    pub network: String,
    /// The destination's prefix length.
    #[schemars(range(max = 128))]
    pub prefix: Option<i64>,
    pub gateway: Gateway,
    #[optional]
    pub services: Services,
}

/// The next hop: an address, or the gateway of a pool. The first field that is set counts.
#[shape]
pub struct Gateway {
    /// The address itself.
    pub string: Option<String>,
    /// An annotation whose value is the name of an IPPool.
    pub from_pool_annotation: Option<AnnotationSource>,
    pub from_pool_ref: Option<PoolRef>,
    /// The name of an IPPool.
    #[serde(rename = "fromIPPool")]
    pub from_ip_pool: Option<String>,
}

/// DNS servers.
#[shape]
pub struct Services {
    /// Their addresses.
    pub dns: Vec<String>,
    /// The name of an IPPool whose DNS servers come after those.
    #[serde(rename = "dnsFromIPPool")]
    pub dns_from_ip_pool: Option<String>,
}
