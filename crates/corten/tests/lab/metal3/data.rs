//! The chain from a data template to a host's Secrets.

use corten_lab::{condition, faults::Fault, kubernetes::documents, name, operator::STALLED, reason, tools};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{assert_says, ipam::add_pool};

pub fn with_data() -> Value {
    json!({ "dataTemplate": { "name": "t" } })
}

pub async fn add_template(s: &Scenario, spec: Value) {
    s.api.apply(json!({ "kind": "Metal3DataTemplate", "metadata": { "name": "t" }, "spec": spec })).await;
}

/// The template `t`: an index, and one address from the pool `p`, which has room for `room`.
pub async fn add_usual(s: &Scenario, room: u8) {
    add_pool(s, "p", json!({ "prefix": 24, "gateway": "10.0.0.254", "pools": [{ "start": "10.0.0.1", "end": format!("10.0.0.{room}") }] })).await;
    let network = json!({
        "links": { "ethernets": [{ "id": "e", "type": "phy", "macAddress": { "fromHostInterface": "enp1s0" } }] },
        "networks": { "ipv4": [{ "id": "n", "link": "e", "ipAddressFromIPPool": "p" }] },
    });
    add_template(s, json!({ "metaData": { "indexes": [{ "key": "index" }] }, "networkData": network })).await;
}

async fn address(s: &Scenario, machine: &str) -> Value {
    parsed(s, machine, "networkData").await["networks"][0]["ip_address"].take()
}

/// Whether `whole` has everything that `part` has.
fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&whole[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| contains(&whole[index], item)),
        _ => whole == part,
    }
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_template_renders_the_requirements_values_under_its_names() {
    let example = |phrase: &str| {
        let text = crate::examples("metal3.md").into_iter().find(|yaml| yaml.contains(phrase)).unwrap();
        documents(&text.replace("\n...", "").replace("namespace: metal3", "namespace: NS")).remove(0)
    };
    let s = cluster(&[]).await;
    add_host(&s, "node-0", |host| {
        (host["status"]["hardware"]["nics"][0]["mac"], host["status"]["hardware"]["nics"][1]["mac"]) =
            (json!("00:fe:8d:20:55:35"), json!("00:fe:8d:20:55:36"));
    })
    .await;
    add_pool(
        &s,
        "externalv4-pool",
        json!({ "prefix": 24, "pools": [{ "start": "192.168.111.100", "end": "192.168.111.200" }] }),
    )
    .await;
    let mut spec = example("fromHostInterface");
    (spec["clusterName"], spec["metaData"]) = (json!("test1"), json!({}));
    s.api.apply(json!({ "apiVersion": V1BETA1, "kind": "Metal3DataTemplate", "metadata": { "name": "test1-controlplane-template" }, "spec": spec })).await;
    running(&s, "test1-jzktd", json!({ "dataTemplate": { "name": "test1-controlplane-template" } })).await;

    let older = s.api.clone().at(V1BETA1, &[MACHINE, "Metal3Data"]);
    for (actual, phrase) in [
        (parsed(&s, "test1-jzktd", "networkData").await, "ethernet_mac_address"),
        (older.get(MACHINE, "test1-jzktd").await, "renderedData"),
        (older.get("Metal3Data", "test1-controlplane-template-0").await, "claim:"),
    ] {
        let expected = serde_json::from_str(&example(phrase).to_string().replace("NS", &s.api.namespace)).unwrap();
        assert!(contains(&actual, &expected), "{actual} lacks {expected}");
    }
    s.finish().await;
}

#[tokio::test]
async fn the_chain_is_made_under_the_usual_names_and_an_index_is_used_again() {
    let s = cluster(&["a", "b"]).await;
    add_usual(&s, 9).await;
    running(&s, "first", with_data()).await;
    running(&s, "second", with_data()).await;
    assert_eq!(
        parsed(&s, "second", "metaData").await,
        json!({ "index": "1", "providerid": format!("{}/b/second", s.api.namespace) })
    );
    assert_eq!(s.api.get("Metal3DataClaim", "second").await["status"]["renderedData"]["name"], "t-1");
    assert_eq!(s.api.get("Metal3Data", "t-1").await["status"]["ready"], true);
    assert_eq!(s.api.get("IPClaim", "t-1-p").await["metadata"]["ownerReferences"][0]["name"], "t-1");
    assert_eq!(s.api.get(HOST, "b").await["spec"]["networkData"]["name"], "second-networkdata");
    s.api
        .until("Metal3DataTemplate", "t", |it| {
            it["status"]["indexes"] == json!([{ "name": "first", "index": 0 }, { "name": "second", "index": 1 }])
        })
        .await;

    remove(&s, "first").await;
    s.api.apply_secret("own", json!({ "metaData": "local_hostname: mine" })).await;
    running(&s, "third", json!({ "dataTemplate": { "name": "t" }, "metaData": { "name": "own" } })).await;
    let status = s.api.get(MACHINE, "third").await["status"].take();
    assert_eq!(
        [&status["renderedData"]["name"], &status["metaData"]["name"], &address(&s, "third").await],
        ["t-0", "own", "10.0.0.1"]
    );

    let edit = s.api.try_patch("Metal3DataTemplate", "t", json!({ "spec": { "metaData": { "indexes": null } } })).await;
    assert_says(&edit.unwrap_err().to_string(), &["spec.metaData: is immutable"]);
    s.api.delete("Metal3DataTemplate", "t").await;
    s.api.until_reason("Metal3DataTemplate", "t", "InUse").await;
    s.api.delete(MACHINE, "").await;
    until_nothing_is_left(&s).await;
    s.api.until_gone("Metal3DataTemplate", "t").await;
    s.finish().await;
}

#[tokio::test]
async fn a_missing_nic_is_named_with_those_that_exist_and_clears_when_the_inventory_or_the_host_changes() {
    let s = cluster(&[]).await;
    add_usual(&s, 9).await;
    let misnamed = |host: &mut Value| host["status"]["hardware"]["nics"][0]["name"] = json!("eth1");
    add_host(&s, "a", misnamed).await;
    for name in ["m", "n"] {
        add(&s, name, with_data()).await;
        assert_says(
            &s.api.until_reason(MACHINE, name, "RenderingFailed").await,
            &["NIC name not found enp1s0", "host a has enp2s0, eth1"],
        );
        match name {
            "m" => drop(add_host(&s, "b", |_| {}).await),
            _ => drop(
                s.api
                    .set_status(
                        HOST,
                        "a",
                        json!({ "hardware": { "nics": [{ "name": "enp1s0", "mac": "52:54:00:00:00:01" }] } }),
                    )
                    .await,
            ),
        }
        assert_eq!(host_of(&s, name).await, if name == "m" { "b" } else { "a" });
    }
    s.finish().await;
}

#[tokio::test]
async fn an_address_is_freed_only_after_its_host_is_deprovisioned_and_before_its_machine_goes() {
    let s = cluster(&["a", "b"]).await;
    add_usual(&s, 1).await;
    running(&s, "old", with_data()).await;
    add(&s, "new", with_data()).await;
    assert_says(
        &s.api.until_reason(MACHINE, "new", "AddressAllocationFailed").await,
        &["IP Allocation for p failed : Exhausted IP Pools"],
    );
    assert_says(s.api.get("Metal3Data", "t-1").await["status"]["errorMessage"].as_str().unwrap(), &["Exhausted"]);

    // None of these frees it either.
    for (kind, name) in [("Metal3Data", "t-0"), ("Metal3DataClaim", "old"), ("IPClaim", "t-0-p")] {
        s.api.delete(kind, name).await;
    }
    s.api.until_reason("Metal3Data", "t-0", "InUse").await;
    s.api.annotate(HOST, "a", STALLED, Some("")).await;
    s.api.delete(MACHINE, "old").await;
    s.api.until_reason(MACHINE, "old", "HostDeprovisioning").await;
    s.settles().await;
    assert_eq!(s.api.get("IPAddress", "p-10-0-0-1").await["spec"]["claim"]["name"], "t-0-p");

    s.api.annotate(HOST, "a", STALLED, None).await;
    s.api.until_gone(MACHINE, "old").await;
    assert!(s.api.get("IPClaim", "t-0-p").await.is_null());
    host_of(&s, "new").await;
    assert_eq!(address(&s, "new").await, "10.0.0.1");
    s.finish().await;
}

#[tokio::test]
async fn a_machine_that_is_removed_by_force_leaves_its_address_taken_while_its_host_runs() {
    let mut s = cluster(&["a"]).await;
    add_usual(&s, 1).await;
    running(&s, "m", with_data()).await;
    s.kill();
    s.api.patch(MACHINE, "m", json!({ "metadata": { "finalizers": null } })).await;
    s.api.delete(MACHINE, "m").await;
    s.start().await;
    assert_says(&s.api.until_reason("Metal3DataClaim", "m", "InUse").await, &["Host a"]);
    s.api.patch(HOST, "a", json!({ "spec": { "image": null } })).await;
    s.api.until_all("IPAddress", |all| all.is_empty()).await;
    s.api.until_gone("Metal3Data", "t-0").await;
    s.finish().await;
}

#[tokio::test]
async fn a_machine_that_has_lost_every_status_is_not_rendered_again() {
    let mut s = cluster(&["a"]).await;
    add_usual(&s, 9).await;
    running(&s, "m", with_data()).await;
    s.settles().await;
    s.kill();
    for (kind, name) in
        [(MACHINE, "m"), ("Metal3Data", "t-0"), ("Metal3DataClaim", "m"), ("IPClaim", "t-0-p"), ("Cluster", "c")]
    {
        s.api.set_status(kind, name, Value::Null).await;
    }
    let before = s.kubernetes.calls("").len();
    s.start().await;
    assert_eq!(s.api.until_ready(MACHINE, "m").await["status"]["renderedData"]["name"], "t-0");
    s.settles().await;
    for call in &s.kubernetes.calls("")[before..] {
        assert!(if call.is_write() { call.matches("/status") } else { !call.matches("secrets/m-") }, "{call:?}");
    }
    assert_eq!(s.api.get("Metal3Data", "t-0").await["status"]["ready"], true);
    s.finish().await;
}

#[tokio::test]
async fn data_is_rendered_again_for_another_host_only_until_one_has_been_given_it() {
    let s = cluster(&["a"]).await;
    add_usual(&s, 9).await;
    let refused = s.kubernetes.always("PATCH baremetalhosts/a userData", Fault::Fail(500, "not now"));
    add(&s, "m", with_data()).await;
    refused.sprung().await;
    let second = add_host(&s, "b", |host| host["metadata"]["annotations"][STALLED] = json!("")).await;
    add_host(&s, "c", |_| {}).await;
    s.api.delete(HOST, "a").await;
    s.api.until_reason(MACHINE, "m", "HostProvisioning").await;
    let link = parsed(&s, "m", "networkData").await["links"][0].take();
    assert_eq!(link["ethernet_mac_address"], second["status"]["hardware"]["nics"][0]["mac"]);

    s.api.delete(HOST, "b").await;
    s.api.until_reason(MACHINE, "m", "HostLost").await;
    assert!(s.kubernetes.calls("PATCH baremetalhosts/c?").is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_restored_host_keeps_its_address_until_it_is_known_to_be_empty_even_if_its_machine_is_forced_away() {
    let s = cluster(&["a"]).await;
    add_usual(&s, 9).await;
    running(&s, "m", with_data()).await;
    s.api.annotate(HOST, "a", "baremetalhost.metal3.io/paused", Some("")).await;
    s.api.set_status(HOST, "a", json!({ "provisioning": { "state": "registering" } })).await;
    s.api.delete(MACHINE, "m").await;
    s.api.until_reason(MACHINE, "m", "HostDeprovisioning").await;
    s.api.patch(MACHINE, "m", json!({ "metadata": { "finalizers": null } })).await;
    s.api.until_reason("Metal3DataClaim", "m", "InUse").await;
    assert_eq!(s.api.list("IPAddress").await.len(), 1);

    s.api.set_status(HOST, "a", json!({ "provisioning": { "state": "provisioned" } })).await;
    s.api.annotate(HOST, "a", "baremetalhost.metal3.io/paused", None).await;
    s.api.until_all("IPAddress", |all| all.is_empty()).await;
    s.api.until(HOST, "a", |host| host["spec"]["consumerRef"].is_null()).await;
    s.finish().await;
}

#[tokio::test]
async fn with_claims_named_after_hosts_a_host_keeps_its_address() {
    let mut s = cluster(&["a"]).await;
    add_usual(&s, 9).await;
    s.api.patch("IPPool", "p", json!({ "spec": { "preAllocations": { "a-p": "10.0.0.7" } } })).await;
    s.start_with(|launch| launch.args(["--enable-bmh-name-based-preallocation"])).await;
    for name in ["first", "second"] {
        running(&s, name, with_data()).await;
        assert_eq!(address(&s, name).await, "10.0.0.7");
        assert_eq!(
            s.api.get("IPClaim", "a-p").await["metadata"]["labels"]["infrastructure.cluster.x-k8s.io/pool-name"],
            "p"
        );
        remove(&s, name).await;
    }
    s.finish().await;
}

#[tokio::test]
async fn another_providers_pool_is_asked_through_cluster_apis_claims() {
    let s = cluster(&["a"]).await;
    let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "theirs" });
    let route = json!({ "network": "0.0.0.0", "gateway": { "fromPoolRef": pool } });
    add_template(&s, json!({ "networkData": { "networks": { "ipv4": [{ "id": "n", "link": "e", "fromPoolRef": pool, "routes": [route] }] } } })).await;
    add(&s, "m", with_data()).await;
    let claim = s.api.until("IPAddressClaim", "t-0-theirs", |_| true).await;
    assert_eq!(claim["spec"], json!({ "clusterName": "c", "poolRef": pool }));

    let spec = json!({ "address": "172.16.0.9", "prefix": 20, "gateway": "172.16.0.1", "claimRef": { "name": name(&claim) }, "poolRef": pool });
    s.api
        .clone()
        .cluster_apis_addresses()
        .apply(json!({ "kind": "IPAddress", "metadata": { "name": "given" }, "spec": spec }))
        .await;
    s.api.set_status("IPAddressClaim", name(&claim), json!({ "addressRef": { "name": "given" } })).await;
    host_of(&s, "m").await;
    let network = parsed(&s, "m", "networkData").await["networks"][0].take();
    assert_eq!(
        [&network["ip_address"], &network["netmask"], &network["routes"][0]["gateway"]],
        ["172.16.0.9", "255.255.240.0", "172.16.0.1"]
    );
    remove(&s, "m").await;
    assert!(s.api.list("IPAddressClaim").await.is_empty());
    s.finish().await;
}

#[tokio::test]
async fn the_endpoint_can_come_from_a_pool_and_a_machine_can_have_several_addresses_from_one() {
    let mut s = crate::scenario(Tier::Operator).await;
    s.start().await;
    add_pool(&s, "p", json!({ "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    s.api.play_cluster(json!({ "kind": CLUSTER, "metadata": { "name": "c" }, "spec": { "controlPlaneEndpointFromPool": { "name": "p" } } }), json!({})).await;
    assert_eq!(
        s.api.play_provisioned(CLUSTER, "c").await["spec"]["controlPlaneEndpoint"],
        json!({ "host": "10.0.0.1", "port": 6443 })
    );

    s.api.play_kubeconfig("c").await;
    add_host(&s, "a", |_| {}).await;
    let entries = json!([{ "key": "a", "name": "p" }, { "key": "b", "name": "p" }, { "key": "c", "name": "p", "addressLabel": "storage" }]);
    add_template(&s, json!({ "metaData": { "ipAddressesFromPool": entries } })).await;
    running(&s, "m", with_data()).await;
    let data = parsed(&s, "m", "metaData").await;
    assert!(data["control_plane_host"] == "10.0.0.1" && data["a"] == data["b"] && data["a"] != data["c"], "{data}");

    s.api.delete(CLUSTER, "c").await;
    s.api.delete(MACHINE, "m").await;
    until_nothing_is_left(&s).await;
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs Debian's cloud-init"]
async fn cloud_init_makes_the_right_network_of_a_bond_with_a_vlan_and_both_families() {
    let s = cluster(&[]).await;
    let macs = ["52:54:00:12:34:56", "52:54:00:12:34:57"];
    add_host(&s, "a", |host| {
        (0..2).for_each(|index| host["status"]["hardware"]["nics"][index]["mac"] = json!(macs[index]))
    })
    .await;
    add_pool(
        &s,
        "v4",
        json!({ "pools": [{ "subnet": "10.1.0.0/22", "gateway": "10.1.0.1", "dnsServers": ["9.9.9.9"] }] }),
    )
    .await;
    add_pool(&s, "v6", json!({ "pools": [{ "subnet": "fd00::/64", "gateway": "fd00::1" }] })).await;
    let mac = |nic| json!({ "fromHostInterface": nic });
    let network = |pool, link, route, prefix| json!([{ "id": pool, "link": link, "ipAddressFromIPPool": pool, "routes": [{ "network": route, "prefix": prefix, "gateway": { "fromIPPool": pool } }] }]);
    let links = json!({
        "ethernets": (["enp1s0", "enp2s0"].map(|nic| json!({ "id": nic, "type": "phy", "macAddress": mac(nic) }))),
        "bonds": [{ "id": "bond0", "bondMode": "802.3ad", "bondLinks": ["enp1s0", "enp2s0"], "macAddress": mac("enp1s0"), "parameters": [{ "name": "miimon", "value": 100 }] }],
        "vlans": [{ "id": "vlan7", "vlanID": 7, "vlanLink": "bond0", "mtu": 1400, "macAddress": mac("enp1s0") }],
    });
    let networks =
        json!({ "ipv4": network("v4", "bond0", "0.0.0.0", 0), "ipv6": network("v6", "vlan7", "fd01::", 48) });
    add_template(
        &s,
        json!({ "networkData": { "links": links, "networks": networks, "services": { "dnsFromIPPool": "v4" } } }),
    )
    .await;
    running(&s, "m", with_data()).await;

    // PyYAML reads YAML 1.1, in which 52:54:00:12:34:56 without quotes is a number.
    const SCRIPT: &str = "
import json, sys, types, yaml
# Python has dropped this module, which only Azure and NetBSD need.
sys.modules['crypt'] = types.ModuleType('crypt')
from cloudinit.cmd.main import main
json.dump(yaml.safe_load(sys.argv[1]), open('network_data.json', 'w'))
sys.argv = 'cloud-init devel net-convert -p network_data.json -k network_data.json -d . -D ubuntu -O netplan'.split() + sys.argv[2:]
main()
";
    let folder = corten_lab::scratch("cloud-init").unwrap();
    let mut python = tokio::process::Command::new(tools::program("python"));
    python
        .env_clear()
        .env("PYTHONPATH", tools::folder().join("cloud-init/usr/lib/python3/dist-packages"))
        .current_dir(&folder);
    python.args([
        "-c",
        SCRIPT,
        &rendered(&s, "m", "networkData").await,
        "-m",
        &format!("enp1s0,{}", macs[0]),
        "-m",
        &format!("enp2s0,{}", macs[1]),
    ]);
    let output = python.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let netplan = documents(&std::fs::read_to_string(folder.join("etc/netplan/50-cloud-init.yaml")).unwrap()).remove(0);
    let expected = json!({ "network": {
        "ethernets": { "enp1s0": { "match": { "macaddress": macs[0] } }, "enp2s0": { "match": { "macaddress": macs[1] } } },
        "bonds": { "bond0": {
            "interfaces": ["enp1s0", "enp2s0"], "parameters": { "mode": "802.3ad", "mii-monitor-interval": 100 },
            "addresses": ["10.1.0.2/22"], "routes": [{ "to": "0.0.0.0/0", "via": "10.1.0.1" }], "nameservers": { "addresses": ["9.9.9.9"] },
        } },
        "vlans": { "bond0.7": { "id": 7, "link": "bond0", "mtu": 1400, "addresses": ["fd00::2/64"], "routes": [{ "to": "fd01::/48", "via": "fd00::1" }] } },
    } });
    assert!(contains(&netplan, &expected), "{netplan:#}");
    s.finish().await;
}

/// Machines come and go at random, while caches lag, answers get lost, and the manager is killed or has a
/// rival. `finish` then checks that no host, index or address has two owners.
#[tokio::test]
async fn in_any_order_no_host_index_or_address_is_given_twice_or_leaked() {
    for seed in crate::seeds() {
        let (mut s, mut random) = (cluster(&["a", "b", "c", "d", "e", "f"]).await, StdRng::seed_from_u64(seed));
        add_usual(&s, 6).await;
        let (adversity, _lag) = crate::Adversity::begin(&mut s, seed, random.random_range(20..200)).await;
        let (mut traps, mut alive) = (Vec::new(), Vec::new());
        let writes = [
            "PATCH baremetalhosts",
            "POST metal3datas",
            "POST metal3dataclaims",
            "POST ipclaims",
            "POST secrets",
            "DELETE",
        ];
        for number in 0..60 {
            match random.random_range(0..10) {
                0 => adversity.strike(&mut s).await,
                1 | 2 => traps.push(s.kubernetes.once(writes[random.random_range(0..writes.len())], Fault::DropReply)),
                3 if !alive.is_empty() => drop(
                    s.api
                        .until(MACHINE, alive.last().map_or("", String::as_str), |it| !reason(it, "Ready").is_empty())
                        .await,
                ),
                4.. if alive.len() == 6 || (!alive.is_empty() && random.random_bool(0.3)) => {
                    s.api.delete_in_turn(MACHINE, &alive.swap_remove(random.random_range(0..alive.len()))).await;
                }
                _ if alive.len() < 6 => add(&s, alive.push_mut(format!("m{number}")), with_data()).await,
                _ => {}
            }
        }
        s.api
            .until_all(MACHINE, |all| {
                all.len() == alive.len() && all.iter().all(|it| condition(it, "Ready")["status"] == "True")
            })
            .await;
        let mut indexes = std::collections::HashSet::new();
        for name in &alive {
            assert!(indexes.insert(parsed(&s, name, "metaData").await["index"].take()), "seed {seed}");
        }
        assert_eq!(s.rack.misdeeds(), [""; 0], "seed {seed}");
        s.api.delete(MACHINE, "").await;
        until_nothing_is_left(&s).await;
        s.finish().await;
    }
}
