//! Brings the network up with the boot image's `ip` and DHCP client.

use std::{
    collections::HashMap,
    process::{Command, Stdio},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use corten_agent_protocol::Nic;
use serde_json::Value;

use crate::{inventory::Server, run, say};

const DAY: i64 = 24 * 3600;

#[derive(Debug, PartialEq)]
enum Step {
    Ip(String),
    Write(String, String),
    Dhcp(String),
    Warn(String),
}

/// A clock that is far out would fail every certificate.
pub fn set_clock(issued: i64) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
    if !(issued..issued + DAY).contains(&now) {
        run("date", &["-s", &format!("@{issued}")])?;
    }
    Ok(())
}

pub fn bring_up(data: Option<&Value>, server: &Server) -> Result<()> {
    let nics = server.nics();
    let names: Vec<_> = nics.iter().map(|nic| format!("{} {}", nic.name, nic.mac)).collect();
    say(if nics.is_empty() {
        "no NIC was found; it may need firmware".into()
    } else {
        format!("NICs: {}", names.join(", "))
    });
    let steps = match data {
        Some(data) => plan(data, &nics).context("cannot use the network data")?,
        None => nics.iter().flat_map(|nic| [up(&nic.name), Step::Dhcp(nic.name.clone())]).collect(),
    };
    for step in steps {
        let done = match &step {
            Step::Ip(arguments) => run("ip", &arguments.split(' ').collect::<Vec<_>>()).map(drop),
            Step::Write(path, text) => std::fs::write(path, text).with_context(|| format!("cannot set {path}")),
            Step::Warn(text) => Err(anyhow::anyhow!("{text}")),
            Step::Dhcp(link) => {
                let mut command = Command::new("udhcpc");
                command.args([
                    "-f",
                    "-i",
                    link,
                    "-t",
                    "20",
                    "-T",
                    "1",
                    "-A",
                    "3",
                    "-O",
                    "staticroutes",
                    "-s",
                    "/etc/dhcp-event",
                ]);
                command
                    .stdin(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .map(drop)
                    .context("cannot start the DHCP client")
            }
        };
        // The manager may be within reach all the same.
        done.unwrap_or_else(|error| say(format!("{error:#}")));
    }
    Ok(())
}

/// For the console of a server that cannot reach the manager.
pub fn describe() -> String {
    let show = |what| run("ip", &["-o", what]).unwrap_or_default();
    let lines = [show("link"), show("address"), show("route")].concat();
    let brief = lines.lines().filter(|line| !line.contains(": lo")).filter_map(|line| line.split('\\').next());
    brief.map(|line| format!("\n  {}", line.trim())).collect()
}

fn up(link: &str) -> Step {
    Step::Ip(format!("link set {link} up"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(Into::into)
        .or_else(|| value.as_u64().map(|number| number.to_string()))
        .filter(|it| !it.is_empty())
}

/// A mask may be written as an address or as a length. An address may carry its own.
fn with_prefix(address: &Value, mask: &Value) -> Option<String> {
    let address = text(address)?;
    let length = text(mask).filter(|_| !address.contains('/')).map(|mask| match mask.parse() {
        Ok(std::net::IpAddr::V4(mask)) => mask.to_bits().count_ones().to_string(),
        Ok(std::net::IpAddr::V6(mask)) => mask.to_bits().count_ones().to_string(),
        Err(_) => mask,
    });
    Some(length.map_or(address.clone(), |length| format!("{address}/{length}")))
}

/// From OpenStack's `network_data.json`.
fn plan(data: &Value, nics: &[Nic]) -> Result<Vec<Step>> {
    let (mut steps, mut names) = (Vec::new(), HashMap::<String, String>::new());
    let name_of = |names: &HashMap<_, String>, id: &Value| {
        text(id).and_then(|id| names.get(&id).cloned()).with_context(|| format!("there is no link {id}"))
    };
    let mut links: Vec<_> = list(&data["links"]).iter().collect();
    links.sort_by_key(|link| ["bond", "vlan"].iter().position(|sort| link["type"] == *sort));
    let members: Vec<_> = links.iter().flat_map(|link| list(&link["bond_links"])).collect();
    for (number, link) in links.iter().enumerate() {
        let name = match link["type"].as_str() {
            Some("bond") => {
                let name = format!("bond{number}");
                steps.push(Step::Ip(format!("link add {name} type bond")));
                let options =
                    ["mode", "xmit_hash_policy", "lacp_rate"].map(|it| (it, text(&link[format!("bond_{it}")])));
                for (option, value) in
                    options.into_iter().chain([("miimon", text(&link["bond_miimon"]).or(Some("100".into())))])
                {
                    steps.extend(
                        value.map(|value| Step::Write(format!("/sys/class/net/{name}/bonding/{option}"), value)),
                    );
                }
                let present = list(&link["bond_links"]).iter().flat_map(|member| name_of(&names, member));
                steps.extend(present.map(|member| Step::Ip(format!("link set {member} master {name}"))));
                name
            }
            Some("vlan") => {
                let (name, parent) = (format!("vlan{number}"), name_of(&names, &link["vlan_link"])?);
                let id = text(&link["vlan_id"]).context("a VLAN has no vlan_id")?;
                let is_roomy = |parent: &&Value| parent["id"] == link["vlan_link"] && !parent["mtu"].is_null();
                let mtu = link["mtu"].as_u64().filter(|mtu| *mtu > 1500 && !links.iter().any(is_roomy));
                steps.extend(mtu.map(|mtu| Step::Ip(format!("link set {parent} mtu {mtu}"))));
                steps.push(Step::Ip(format!("link add link {parent} name {name} type vlan id {id}")));
                name
            }
            _ => {
                let mac = text(&link["ethernet_mac_address"]).map(|mac| mac.to_lowercase().replace('-', ":"));
                let is_it = |nic: &&Nic| mac.as_ref().map_or(link["id"] == *nic.name, |mac| *mac == nic.mac);
                match (nics.iter().find(is_it), format!("the server has no NIC for link {}", link["id"])) {
                    (Some(nic), _) => nic.name.clone(),
                    // The bond's other members may do.
                    (None, why) if members.contains(&&link["id"]) => {
                        steps.push(Step::Warn(why));
                        continue;
                    }
                    (None, why) => anyhow::bail!(why),
                }
            }
        };
        steps.extend(text(&link["mtu"]).map(|mtu| Step::Ip(format!("link set {name} mtu {mtu}"))));
        // A NIC must be down to join a bond, which then brings it up.
        if !members.contains(&&link["id"]) {
            steps.push(up(&name));
        }
        names.extend(text(&link["id"]).map(|id| (id, name)));
    }

    let mut services = list(&data["services"]).to_vec();
    for network in list(&data["networks"]) {
        let link = name_of(&names, &network["link"])?;
        steps.extend((network["type"] == "ipv4_dhcp").then(|| Step::Dhcp(link.clone())));
        let is_dhcpv6 = network["type"].as_str().is_some_and(|sort| sort.starts_with("ipv6_dhcp"));
        steps.extend(is_dhcpv6.then(|| Step::Warn(format!("there is no DHCPv6 client, so {link} has only SLAAC"))));
        let address = with_prefix(&network["ip_address"], &network["netmask"]);
        steps.extend(address.map(|address| Step::Ip(format!("address add {address} dev {link}"))));
        for route in list(&network["routes"]) {
            let to = with_prefix(&route["network"], &route["netmask"]).zip(text(&route["gateway"]));
            steps.extend(to.map(|(to, gateway)| Step::Ip(format!("route add {to} via {gateway} dev {link}"))));
            services.extend_from_slice(list(&route["services"]));
        }
        services.extend_from_slice(list(&network["services"]));
    }
    let servers =
        services.iter().filter(|service| service["type"] == "dns").filter_map(|service| text(&service["address"]));
    steps.push(Step::Write(
        "/etc/resolv.conf".into(),
        servers.map(|address| format!("nameserver {address}\n")).collect(),
    ));
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_vlan_on_an_lacp_bond_is_built_from_the_bottom() {
        let nics = [("eno1", "aa:00:00:00:00:01"), ("eno2", "aa:00:00:00:00:02")].map(|(name, mac)| Nic {
            name: name.into(),
            mac: mac.into(),
            ..Nic::default()
        });
        let mut data = json!({
            "links": [
                { "id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": 7 },
                { "id": "b", "type": "bond", "bond_mode": "802.3ad", "bond_links": ["first", "eno2"] },
                { "id": "first", "type": "phy", "ethernet_mac_address": "AA-00-00-00-00-01" },
                { "id": "eno2", "type": "phy" },
            ],
            "networks": [{
                "type": "ipv4", "link": "v", "ip_address": "192.0.2.9", "netmask": "255.255.255.192",
                "routes": [{ "network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1" }],
            }],
            "services": [{ "type": "dns", "address": "192.0.2.2" }],
        });
        let ip = |arguments: &str| Step::Ip(arguments.into());
        let write = |path: &str, text: &str| Step::Write(path.into(), text.into());
        let expected = [
            ip("link add bond2 type bond"),
            write("/sys/class/net/bond2/bonding/mode", "802.3ad"),
            write("/sys/class/net/bond2/bonding/miimon", "100"),
            ip("link set eno1 master bond2"),
            ip("link set eno2 master bond2"),
            ip("link set bond2 up"),
            ip("link add link bond2 name vlan3 type vlan id 7"),
            ip("link set vlan3 up"),
            ip("address add 192.0.2.9/26 dev vlan3"),
            ip("route add 0.0.0.0/0 via 192.0.2.1 dev vlan3"),
            write("/etc/resolv.conf", "nameserver 192.0.2.2\n"),
        ];
        assert_eq!(plan(&data, &nics).unwrap(), expected);

        let missing = r#"the server has no NIC for link "eno2""#;
        assert_eq!(plan(&data, &nics[..1]).unwrap()[..2], [Step::Warn(missing.into()), ip("link add bond2 type bond")]);
        data["links"][1]["bond_links"] = json!(["first"]);
        assert_eq!(plan(&data, &nics[..1]).unwrap_err().to_string(), missing);
    }
}
