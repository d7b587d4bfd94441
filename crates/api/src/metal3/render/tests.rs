use serde_json::json;

use super::*;

fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Renders as a controller does: once to learn the needs, and again with an address for each.
fn rendered(template: Value) -> Result<Rendered, String> {
    let host: Host = from(json!({
        "metadata": { "name": "host", "namespace": "ns", "annotations": { "pool": "v4", "mac": "AA-BB-CC-DD-EE-FF" }, "labels": { "rack": "7" } },
        "spec": { "bootMACAddress": "52:54:00:00:00:09" },
        "status": { "hardware": { "nics": [{ "name": "eth1", "mac": "52:54:00:00:00:01" }, { "name": "eth0", "mac": "52:54:00:00:00:00" }, { "name": "eth1" }] } },
    }));
    let (machine, metal3_machine) =
        (from(json!({ "name": "machine" })), from(json!({ "name": "m3m", "namespace": "ns" })));
    let (template, none) = (from(template), BTreeMap::new());
    let inputs = Inputs {
        template: &template,
        index: 3,
        machine: &machine,
        metal3_machine: &metal3_machine,
        host: &host,
        control_plane_host: None,
        addresses: &none,
    };
    let address = |(index, need): (usize, Need)| {
        let (network, prefix) = if need.pool.name == "v6" { ("fd00::", 64) } else { ("10.0.0.", 24) };
        let ip = format!("{network}{}", 10 + index).parse().unwrap();
        (
            need,
            Address {
                ip,
                prefix,
                gateway: Some(format!("{network}1")),
                dns_servers: vec![format!("{network}2"), format!("{network}3")],
            },
        )
    };
    let addresses = render(&inputs)?.needs.into_iter().enumerate().map(address).collect();
    render(&Inputs { addresses: &addresses, ..inputs })
}

#[test]
fn every_metadata_source() {
    let pool = |key| json!([{ "key": key, "name": "v4" }]);
    let data = rendered(json!({ "metaData": {
        "fromHostInterfaces": [{ "key": "mac", "interface": "eth1" }, { "key": "boot", "fromBootMAC": true }],
        "ipAddressesFromPool": pool("ip"), "prefixesFromPool": pool("prefix"), "gatewaysFromPool": pool("gateway"), "dnsServersFromPool": pool("dns"),
        "indexes": [{ "key": "index", "step": 0 }, { "key": "label", "offset": 10, "step": 2, "prefix": "n-", "suffix": "-x" }],
        "namespaces": [{ "key": "namespace" }, { "key": "overwritten" }],
        "objectNames": [{ "key": "a", "object": "machine" }, { "key": "b", "object": "metal3machine" }, { "key": "c", "object": "baremetalhost" }],
        "fromLabels": [{ "key": "rack", "object": "baremetalhost", "label": "rack" }, { "key": "absent", "object": "machine", "label": "rack" }],
        "fromAnnotations": [{ "key": "pool", "object": "baremetalhost", "annotation": "pool" }],
        "strings": [{ "key": "overwritten", "value": "last" }, { "key": "providerid", "value": "never" }],
    } }))
    .unwrap();
    let expected = json!({
        "mac": "52:54:00:00:00:01", "boot": "52:54:00:00:00:09", "ip": "10.0.0.10", "prefix": "24", "gateway": "10.0.0.1", "dns": "10.0.0.2,10.0.0.3",
        "index": "3", "label": "n-16-x", "namespace": "ns", "a": "machine", "b": "m3m", "c": "host", "rack": "7", "absent": "", "pool": "v4",
        "overwritten": "last", "providerid": "ns/host/m3m",
    });
    assert_eq!((data.meta_data, data.network_data, data.needs.len()), (Some(expected), None, 1));
}

#[test]
fn every_link_and_network() {
    let by_annotation = |name| json!({ "object": "baremetalhost", "annotation": name });
    let data = rendered(json!({ "networkData": {
        "links": {
            "ethernets": [{ "id": "e", "type": "phy", "name": "uplink", "mtu": 9000, "macAddress": { "fromHostInterface": "eth0" } }],
            "vlans": [{ "id": "v", "vlanID": 7, "vlanLink": "b", "macAddress": { "fromAnnotation": by_annotation("mac") } }],
            "bonds": [{ "id": "b", "bondMode": "802.3ad", "bondLinks": ["e"], "parameters": [{ "name": "miimon", "value": 100 }], "macAddress": { "string": "00:11:22:33:44:55" } }],
        },
        "networks": {
            "ipv6SLAAC": [{ "id": "slaac", "link": "e" }],
            "ipv6DHCP": [{ "id": "dhcp6", "link": "e" }],
            "ipv4DHCP": [{ "id": "dhcp", "link": "e", "routes": [{ "network": "10.8.0.0", "prefix": 16, "gateway": { "fromPoolAnnotation": by_annotation("pool") } }] }],
            "ipv6": [{ "id": "six", "link": "v", "fromPoolRef": { "name": "v6" }, "routes": [{ "network": "::", "gateway": { "string": "fd00::ff" } }] }],
            "ipv4": [{ "id": "four", "link": "b", "ipAddressFromIPPool": "loses", "fromPoolAnnotation": by_annotation("pool"),
                       "routes": [{ "network": "0.0.0.0", "gateway": { "fromIPPool": "v4" }, "services": { "dns": ["9.9.9.9"] } }] }],
        },
        "services": { "dns": ["1.1.1.1"], "dnsFromIPPool": "v6" },
    } }))
    .unwrap();
    let dns = |address| json!({ "type": "dns", "address": address });
    let expected = json!({
        "links": [
            { "id": "b", "type": "bond", "mtu": 1500, "ethernet_mac_address": "00:11:22:33:44:55", "bond_mode": "802.3ad", "bond_links": ["e"], "bond_miimon": 100 },
            { "id": "e", "type": "phy", "mtu": 9000, "name": "uplink", "ethernet_mac_address": "52:54:00:00:00:00" },
            { "id": "v", "type": "vlan", "mtu": 1500, "vlan_id": 7, "vlan_link": "b", "vlan_mac_address": "aa:bb:cc:dd:ee:ff" },
        ],
        "networks": [
            { "id": "four", "link": "b", "type": "ipv4", "ip_address": "10.0.0.10", "netmask": "255.255.255.0",
              "routes": [{ "network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "10.0.0.1", "services": [dns("9.9.9.9")] }] },
            { "id": "six", "link": "v", "type": "ipv6", "ip_address": "fd00::11", "netmask": "ffff:ffff:ffff:ffff::",
              "routes": [{ "network": "::", "netmask": "::", "gateway": "fd00::ff", "services": [] }] },
            { "id": "dhcp", "link": "e", "type": "ipv4_dhcp", "routes": [{ "network": "10.8.0.0", "netmask": "255.255.0.0", "gateway": "10.0.0.1", "services": [] }] },
            { "id": "dhcp6", "link": "e", "type": "ipv6_dhcp", "routes": [] },
            { "id": "slaac", "link": "e", "type": "ipv6_slaac", "routes": [] },
        ],
        "services": [dns("1.1.1.1"), dns("fd00::2"), dns("fd00::3")],
    });
    assert_eq!((data.network_data, data.needs.len()), (Some(expected), 2));
}

#[test]
fn mentions_of_a_pool_share_an_address_unless_they_are_labelled() {
    let entry = |key, label: Option<&str>| json!({ "key": key, "name": "v4", "addressLabel": label });
    let addresses = |entries: Value| {
        let data = rendered(
            json!({ "metaData": { "ipAddressesFromPool": entries, "gatewaysFromPool": [entry("gateway", None)] } }),
        )
        .unwrap();
        (data.needs.len(), data.meta_data.map(|data| [data["a"].clone(), data["b"].clone()]).unwrap())
    };
    assert_eq!(addresses(json!([entry("a", None), entry("b", None)])), (1, [json!("10.0.0.10"), json!("10.0.0.10")]));
    assert_eq!(
        addresses(json!([entry("a", Some("x")), entry("b", Some("y"))])),
        (2, [json!("10.0.0.10"), json!("10.0.0.11")])
    );
}

#[test]
fn mistakes_are_named() {
    let link =
        |mac| json!({ "networkData": { "links": { "ethernets": [{ "id": "e", "type": "phy", "macAddress": mac }] } } });
    let pools =
        json!([{ "key": "a", "name": "p" }, { "key": "b", "name": "p", "apiGroup": "ipam.example", "kind": "Other" }]);
    for (template, complaint) in [
        (link(json!({ "fromHostInterface": "enp1s0" })), "NIC name not found enp1s0: host host has eth0, eth1."),
        (link(json!({ "string": "52:54:00" })), "is not a MAC address"),
        (
            link(json!({ "fromAnnotation": { "object": "machine", "annotation": "mac" } })),
            "Machine machine has no annotation mac",
        ),
        (
            json!({ "networkData": { "networks": { "ipv4": [{ "id": "n", "link": "e", "ipAddressFromIPPool": "v6" }] } } }),
            "is ipv4, but pool v6 gave it",
        ),
        (json!({ "networkData": { "services": { "dns": ["dns.example"] } } }), "not an IP address"),
        (json!({ "metaData": { "ipAddressesFromPool": pools } }), "both named p"),
    ] {
        let problem = rendered(template).unwrap_err();
        assert!(problem.contains(complaint), "{problem}");
    }
}
