//! Network data, in OpenStack's form: the lists `links`, `networks` and `services`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Renderer;
use crate::{
    metal3::{AnnotationSource, Bond, Link, Links, MacSource, NetworkData, PoolRef, Route, Services, StaticNetwork},
    non_empty,
};

const DEFAULT_MTU: i64 = 1500;

/// Stands for its address family.
const V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

impl Renderer<'_> {
    pub(super) fn network_data(&mut self, template: &NetworkData) -> Result<Value, String> {
        let links = self.links(&template.links)?;
        let mut networks = Vec::new();
        for (family, list) in [(V4, &template.networks.ipv4), (V6, &template.networks.ipv6)] {
            for network in list {
                networks.push(self.static_network(network, family)?);
            }
        }
        for (sort, network) in template.networks.automatic() {
            let routes = self.routes(&network.routes, if sort.starts_with("ipv4") { V4 } else { V6 })?;
            networks.push(json!({ "id": network.id, "link": network.link, "type": sort, "routes": routes }));
        }
        Ok(json!({ "links": links, "networks": networks, "services": self.services(&template.services)? }))
    }

    fn links(&self, links: &Links) -> Result<Vec<Value>, String> {
        let bonds = links.bonds.iter().map(|bond| self.bond(bond));
        let ethernets =
            links.ethernets.iter().map(|ethernet| self.link(&ethernet.link, &ethernet.r#type, "ethernet_mac_address"));
        let vlans = links.vlans.iter().map(|vlan| {
            let mut link = self.link(&vlan.link, "vlan", "vlan_mac_address")?;
            (link["vlan_id"], link["vlan_link"]) = (json!(vlan.vlan_id), json!(vlan.vlan_link));
            Ok(link)
        });
        bonds.chain(ethernets).chain(vlans).collect()
    }

    fn link(&self, link: &Link, sort: &str, mac_key: &str) -> Result<Value, String> {
        let mtu = link.mtu.filter(|mtu| *mtu != 0).unwrap_or(DEFAULT_MTU);
        let mut rendered =
            json!({ "id": link.id, "type": sort, "mtu": mtu, mac_key: self.mac(&link.id, &link.mac_address)? });
        if let Some(name) = non_empty(&link.name) {
            rendered["name"] = json!(name);
        }
        Ok(rendered)
    }

    fn bond(&self, bond: &Bond) -> Result<Value, String> {
        let mut link = self.link(&bond.link, "bond", "ethernet_mac_address")?;
        (link["bond_mode"], link["bond_links"]) = (json!(bond.bond_mode), json!(bond.bond_links));
        if let Some(policy) = non_empty(&bond.bond_xmit_hash_policy) {
            link["bond_xmit_hash_policy"] = json!(policy);
        }
        for parameter in &bond.parameters {
            let key = format!("bond_{}", parameter.name);
            if link.get(&key).is_some() {
                return Err(format!("Bond {} sets {} twice; remove the parameter", bond.link.id, parameter.name));
            }
            link[key] = json!(parameter.value);
        }
        Ok(link)
    }

    /// In the one spelling by which cloud-init finds an interface.
    fn mac(&self, link: &str, source: &MacSource) -> Result<String, String> {
        let text = match (non_empty(&source.string), non_empty(&source.from_host_interface), &source.from_annotation) {
            (Some(text), ..) => text,
            (_, Some(name), _) => super::nic_mac(self.inputs.host, name)?,
            (_, _, Some(annotation)) => self.required_annotation(annotation)?,
            _ => return Err(format!("Link {link} has no macAddress; give it one in the data template")),
        };
        let pairs: Vec<_> = text.trim().split([':', '-']).collect();
        let valid = pairs.len() == 6
            && pairs.iter().all(|pair| pair.len() == 2 && pair.bytes().all(|digit| digit.is_ascii_hexdigit()));
        valid
            .then(|| pairs.join(":").to_lowercase())
            .ok_or_else(|| format!("Link {link}: {text:?} is not a MAC address like 52:54:00:ab:cd:ef"))
    }

    fn pool(
        &self,
        annotation: &Option<AnnotationSource>,
        reference: &Option<PoolRef>,
        name: &Option<String>,
    ) -> Result<Option<PoolRef>, String> {
        Ok(match annotation {
            Some(annotation) => Some(PoolRef::metal3(self.required_annotation(annotation)?)),
            None => reference.clone().filter(|pool| !pool.name.is_empty()).or(non_empty(name).map(PoolRef::metal3)),
        })
    }

    fn static_network(&mut self, network: &StaticNetwork, family: IpAddr) -> Result<Value, String> {
        let (id, sort) = (&network.id, if family.is_ipv4() { "ipv4" } else { "ipv6" });
        let pool =
            self.pool(&network.from_pool_annotation, &network.from_pool_ref, &network.ip_address_from_ip_pool)?;
        let pool = pool.ok_or_else(|| format!("Network {id} names no pool; give it one in the data template"))?;
        let (ip, prefix) =
            self.address(&pool, &network.address_label).map_or((family, 0), |address| (address.ip, address.prefix));
        if ip.is_ipv4() != family.is_ipv4() {
            return Err(format!("Network {id} is {sort}, but pool {} gave it {ip}; name another pool", pool.name));
        }
        let (netmask, routes) = (netmask(family, prefix.into())?, self.routes(&network.routes, family)?);
        Ok(
            json!({ "id": id, "link": network.link, "type": sort, "ip_address": ip, "netmask": netmask, "routes": routes }),
        )
    }

    fn routes(&mut self, routes: &[Route], family: IpAddr) -> Result<Vec<Value>, String> {
        let mut render = |route: &Route| {
            let source = &route.gateway;
            let gateway = match non_empty(&source.string) {
                Some(text) => Some(ip(text)?.to_string()),
                None => {
                    let pool = self.pool(&source.from_pool_annotation, &source.from_pool_ref, &source.from_ip_pool)?;
                    pool.and_then(|pool| self.settings(&pool)?.gateway.clone())
                }
            };
            Ok(json!({
                "network": ip(&route.network)?,
                "netmask": netmask(family, route.prefix.unwrap_or(0))?,
                "gateway": gateway.unwrap_or_default(),
                "services": self.services(&route.services)?,
            }))
        };
        routes.iter().map(&mut render).collect()
    }

    fn services(&mut self, services: &Services) -> Result<Vec<Value>, String> {
        let from_pool = non_empty(&services.dns_from_ip_pool).and_then(|name| self.settings(&PoolRef::metal3(name)));
        let servers = services.dns.iter().chain(from_pool.into_iter().flat_map(|address| &address.dns_servers));
        servers.map(|server| Ok(json!({ "type": "dns", "address": ip(server)? }))).collect()
    }
}

fn ip(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address; correct the data template"))
}

fn netmask(family: IpAddr, prefix: i64) -> Result<IpAddr, String> {
    let network = u8::try_from(prefix).ok().and_then(|prefix| IpNet::new(family, prefix).ok());
    network
        .map(|network| network.netmask())
        .ok_or_else(|| format!("The prefix {prefix} does not fit its address family"))
}
