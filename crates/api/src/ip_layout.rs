//! An IPPool's spec, parsed. Addresses are numbers, and ranges are never enumerated, so a /64 costs no more than a /24.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use rangemap::RangeInclusiveSet;

use crate::{
    ipam::{IPPoolSpec, Range},
    non_empty,
};

/// An IPv4 range loses two addresses in each network that it spans.
const MOST_NETWORKS: u128 = 65_536;

pub type Numbers = RangeInclusiveSet<u128>;

/// IPv4 addresses take their place in IPv6's own range for them, so both families share one number line.
pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
    .to_bits()
}

pub fn address(number: u128) -> IpAddr {
    Ipv6Addr::from_bits(number).to_canonical()
}

#[derive(Debug, Default)]
pub struct Layout {
    pub ranges: Vec<UsableRange>,
    pub preallocated: HashMap<String, IpAddr>,
    /// Gateways and DNS servers, which no pool of the namespace may hand out.
    pub infrastructure: Vec<IpAddr>,
}

#[derive(Debug)]
pub struct UsableRange {
    pub span: RangeInclusive<u128>,
    /// The span, less network and broadcast addresses.
    pub usable: Numbers,
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
    pub dns_servers: Vec<IpAddr>,
}

impl Layout {
    pub fn of(spec: &IPPoolSpec) -> Result<Self, String> {
        let mut layout = Self::default();
        for (index, range) in spec.pools.iter().enumerate() {
            let range = UsableRange::of(range, spec).map_err(|why| format!("spec.pools[{index}]: {why}"))?;
            layout.infrastructure.extend(range.gateway.iter().chain(&range.dns_servers));
            layout.ranges.push(range);
        }
        let mut claims = HashMap::new();
        for (claim, text) in &spec.pre_allocations {
            let problem = |why: String| format!("spec.preAllocations.{claim}: {why}");
            let address = parse(text).map_err(problem)?;
            // Even a gateway or a broadcast address: with other allocators, that is the way to keep one back.
            if !layout.ranges.iter().any(|range| range.span.contains(&number(address))) {
                return Err(problem(format!("{address} is not in any range")));
            }
            if let Some(other) = claims.insert(address, claim) {
                return Err(problem(format!("{address} is also kept for {other}")));
            }
            layout.preallocated.insert(claim.clone(), address);
        }
        Ok(layout)
    }

    pub fn range_of(&self, address: IpAddr) -> Option<&UsableRange> {
        self.ranges.iter().find(|range| range.usable.contains(&number(address)))
    }

    /// The first free address of the first range that has one, looking from `offset` within the range and round.
    pub fn first_free(&self, taken: &Numbers, offset: u128) -> Option<u128> {
        self.ranges.iter().find_map(|range| {
            let (first, last) = (*range.span.start(), *range.span.end());
            let from = first + (last - first).checked_add(1).map_or(offset, |size| offset % size);
            [from..=last, first..=from].iter().find_map(|window| {
                range.usable.overlapping(window).find_map(|usable| {
                    let both = *usable.start().max(window.start())..=*usable.end().min(window.end());
                    taken.gaps(&both).next().map(|gap| *gap.start())
                })
            })
        })
    }

    pub fn count_free(&self, taken: &Numbers) -> u128 {
        // Ranges may overlap.
        let usable: Numbers = self.ranges.iter().flat_map(|range| range.usable.iter().cloned()).collect();
        let sizes =
            usable.iter().flat_map(|usable| taken.gaps(usable)).map(|gap| (gap.end() - gap.start()).saturating_add(1));
        sizes.fold(0, u128::saturating_add)
    }
}

impl UsableRange {
    /// IPv6 gateways are usually link-local.
    pub fn has_distant_gateway(&self) -> bool {
        let network = IpNet::new(address(*self.span.start()), self.prefix).ok();
        self.gateway.zip(network).is_some_and(|(gateway, network)| gateway.is_ipv4() && !network.contains(&gateway))
    }

    fn of(range: &Range, pool: &IPPoolSpec) -> Result<Self, String> {
        let optional = |text| non_empty(text).map(parse).transpose();
        let subnet = non_empty(&range.subnet)
            .map(|text| text.trim().parse::<IpNet>().map_err(|_| format!("{text:?} is not a subnet like 10.0.0.0/24")));
        let (subnet, start, end) = (subnet.transpose()?, optional(&range.start)?, optional(&range.end)?);
        let anchor = start.or(subnet.map(|subnet| subnet.addr())).ok_or("needs `start` or `subnet`")?;
        let fits = |other: &IpAddr| other.is_ipv4() == anchor.is_ipv4();
        let own_gateway = optional(&range.gateway)?;
        if !end.iter().chain(&own_gateway).chain(&subnet.map(|subnet| subnet.addr())).all(fits) {
            return Err("mixes IPv4 and IPv6".into());
        }

        let stated = [range.prefix, pool.prefix].into_iter().flatten().find(|prefix| *prefix != 0);
        let prefix = stated.or(subnet.map(|subnet| subnet.prefix_len().into())).unwrap_or(0);
        let network = u8::try_from(prefix).ok().and_then(|prefix| IpNet::new(anchor, prefix).ok());
        let network = network.ok_or_else(|| format!("the prefix {prefix} does not fit {anchor}"))?;
        if subnet.is_some_and(|subnet| !subnet.contains(&anchor)) {
            return Err(format!("{anchor} is outside its subnet"));
        }
        // A subnet alone starts after the address that it is written with.
        let is_tiny = |network: IpNet| network.max_prefix_len() - network.prefix_len() < 2;
        let first = number(anchor).saturating_add((start.is_none() && !subnet.is_some_and(is_tiny)).into());
        let bounds = end.into_iter().chain(subnet.map(|subnet| subnet.broadcast()));
        let last = bounds.map(number).min().unwrap_or(number(network.broadcast()));
        if first > last {
            return Err("ends before it starts".into());
        }

        let mut usable = Numbers::from_iter(std::iter::once(first..=last));
        if !is_tiny(network) {
            exclude_network_addresses(&mut usable, network, last)?;
        }
        let dns_servers = if range.dns_servers.is_empty() { &pool.dns_servers } else { &range.dns_servers };
        Ok(Self {
            span: first..=last,
            usable,
            prefix: network.prefix_len(),
            gateway: own_gateway.or(optional(&pool.gateway)?.filter(fits)),
            dns_servers: dns_servers.iter().map(|text| parse(text)).collect::<Result<_, _>>()?,
        })
    }
}

fn exclude_network_addresses(usable: &mut Numbers, first: IpNet, last: u128) -> Result<(), String> {
    let base = number(first.network());
    if first.addr().is_ipv6() {
        usable.remove(base..=base);
        return Ok(());
    }
    let size = number(first.broadcast()) - base + 1;
    let networks = (last - base) / size + 1;
    if networks > MOST_NETWORKS {
        return Err(format!("spans more than {MOST_NETWORKS} networks of /{}; check its prefix", first.prefix_len()));
    }
    for edge in (0..networks).flat_map(|index| [base + index * size, base + (index + 1) * size - 1]) {
        usable.remove(edge..=edge);
    }
    Ok(())
}

fn parse(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an IP address"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn layout(mut spec: Value) -> Result<Layout, String> {
        spec["namePrefix"] = json!("p");
        Layout::of(&serde_json::from_value(spec).unwrap())
    }

    fn all(spec: Value) -> Vec<String> {
        let (layout, mut taken) = (layout(spec).unwrap(), Numbers::new());
        let free = layout.count_free(&taken);
        let next = || layout.first_free(&taken, 0).inspect(|next| taken.insert(*next..=*next));
        let all: Vec<_> = std::iter::from_fn(next).map(|number| address(number).to_string()).collect();
        assert_eq!(all.len() as u128, free);
        all
    }

    #[test]
    fn network_and_broadcast_addresses_are_left_out() {
        assert_eq!(all(json!({ "pools": [{ "subnet": "10.9.0.0/30" }] })), ["10.9.0.1", "10.9.0.2"]);
        assert_eq!(all(json!({ "pools": [{ "subnet": "10.9.0.0/31" }] })), ["10.9.0.0", "10.9.0.1"]);
        assert_eq!(
            all(json!({ "prefix": 24, "pools": [{ "start": "10.0.0.254", "end": "10.0.1.1" }] })),
            ["10.0.0.254", "10.0.1.1"]
        );
        assert_eq!(all(json!({ "prefix": 24, "pools": [{ "start": "10.0.0.253" }] })), ["10.0.0.253", "10.0.0.254"]);
        assert_eq!(
            all(json!({ "prefix": 16, "pools": [{ "subnet": "10.0.0.253/30" }] })),
            ["10.0.0.254", "10.0.0.255"]
        );
        assert_eq!(all(json!({ "prefix": 64, "pools": [{ "start": "fd00::", "end": "fd00::1" }] })), ["fd00::1"]);
    }

    #[test]
    fn ranges_are_used_in_order_and_may_overlap() {
        let pools = json!([{ "start": "10.0.0.5", "end": "10.0.0.6" }, { "start": "10.0.0.4", "end": "10.0.0.5" }]);
        assert_eq!(all(json!({ "prefix": 24, "pools": pools })), ["10.0.0.5", "10.0.0.6", "10.0.0.4"]);
    }

    #[test]
    fn a_search_from_an_offset_wraps_round_even_in_the_largest_pool() {
        let layout = layout(json!({ "pools": [{ "subnet": "::/0" }] })).unwrap();
        assert_eq!(layout.first_free(&Numbers::from_iter(std::iter::once(7..=u128::MAX)), 1 << 100), Some(1));
        assert_eq!(layout.count_free(&Numbers::new()), u128::MAX);
    }

    #[test]
    fn mistakes_are_named() {
        let range = json!([{ "subnet": "10.0.0.0/24", "gateway": "10.0.0.1" }]);
        for (spec, complaint) in [
            (json!({ "pools": [{}] }), "spec.pools[0]: needs"),
            (json!({ "pools": [{ "start": "10.0.0.9", "end": "10.0.0.1" }] }), "ends before it starts"),
            (json!({ "pools": [{ "start": "10.0.0.9", "end": "fd00::1" }] }), "mixes"),
            (json!({ "pools": [{ "start": "10.0.0.256" }] }), "not an IP address"),
            (json!({ "pools": [{ "start": "10.0.1.1", "subnet": "10.0.0.0/24" }] }), "outside its subnet"),
            (json!({ "prefix": 64, "pools": range }), "prefix 64 does not fit"),
            (json!({ "prefix": 30, "pools": [{ "subnet": "10.0.0.0/8" }] }), "spans more than"),
            (json!({ "pools": range, "preAllocations": { "a": "10.0.1.5" } }), "not in any range"),
            (json!({ "pools": range, "preAllocations": { "a": "10.0.0.2", "b": "10.0.0.2" } }), "also kept for a"),
        ] {
            let problem = layout(spec).unwrap_err();
            assert!(problem.contains(complaint), "{problem}");
        }
    }
}
