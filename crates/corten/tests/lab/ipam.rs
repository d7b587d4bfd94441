//! IPPools and both kinds of claim.

use std::collections::{HashMap, HashSet};

use corten_lab::{Scenario, Tier, condition, faults::Fault, kubernetes::cluster_api, name, reason};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::assert_says;

pub const CLAIM: &str = "IPClaim";
const CAPI_CLAIM: &str = "IPAddressClaim";

pub async fn add_pool(s: &Scenario, name: &str, mut spec: Value) {
    spec["namePrefix"] = json!(name);
    s.api.apply(json!({ "kind": "IPPool", "metadata": { "name": name }, "spec": spec })).await;
}

async fn with_pool(spec: Value) -> Scenario {
    let mut s = crate::scenario(Tier::Api).await;
    add_pool(&s, "p", spec).await;
    s.start().await;
    s
}

pub fn claim(kind: &str, name: &str, pool: &str) -> Value {
    let spec = match kind {
        CLAIM => json!({ "pool": { "name": pool } }),
        _ => json!({ "poolRef": { "apiGroup": "ipam.metal3.io", "kind": "IPPool", "name": pool } }),
    };
    json!({ "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// The spec of a served claim's IPAddress.
async fn given(s: &Scenario, name: &str) -> Value {
    let claim = s.api.until_ready(CLAIM, name).await;
    s.api.get("IPAddress", claim["status"]["address"]["name"].as_str().unwrap()).await["spec"].take()
}

async fn take(s: &Scenario, name: &str, pool: &str) -> Value {
    s.api.apply(claim(CLAIM, name, pool)).await;
    given(s, name).await["address"].take()
}

async fn usage(s: &Scenario, used: u64, free: u64) -> Value {
    s.api.until("IPPool", "p", |it| it["status"]["usage"] == json!({ "used": used, "free": free })).await
}

#[tokio::test]
async fn a_pool_skips_its_network_gateway_and_broadcast_and_serves_a_waiting_claim_as_soon_as_there_is_room() {
    let s =
        with_pool(json!({ "pools": [{ "subnet": "10.9.0.0/29", "gateway": "10.9.0.1" }], "dnsServers": ["10.9.0.3"] }))
            .await;
    for (name, address) in [("a", "10.9.0.2"), ("b", "10.9.0.4"), ("c", "10.9.0.5"), ("d", "10.9.0.6")] {
        assert_eq!(take(&s, name, "p").await, address);
    }
    let first = s.api.get("IPAddress", "p-10-9-0-2").await["spec"].take();
    assert_eq!(
        (&first["prefix"], &first["gateway"], &first["dnsServers"]),
        (&json!(29), &json!("10.9.0.1"), &json!(["10.9.0.3"]))
    );
    assert_eq!(usage(&s, 4, 0).await["status"]["indexes"]["b"], "10.9.0.4");
    assert_eq!(
        s.kubernetes.writes().iter().filter(|call| call.matches("ipclaims") || call.matches("ipaddresses")).count(),
        12
    );

    for name in ["e", "f"] {
        s.api.apply(claim(CLAIM, name, "p")).await;
        let waiting = s.api.until(CLAIM, name, |it| reason(it, "Ready") == "PoolExhausted").await;
        assert_says(waiting["status"]["errorMessage"].as_str().unwrap(), &["Exhausted IP Pools"]);
        match name {
            "e" => s.api.delete(CLAIM, "b").await,
            _ => drop(
                s.api
                    .patch(
                        "IPPool",
                        "p",
                        json!({ "spec": { "pools": [{ "subnet": "10.9.0.0/28", "gateway": "10.9.0.1" }] } }),
                    )
                    .await,
            ),
        }
        assert!(s.api.until_ready(CLAIM, name).await["status"]["errorMessage"].is_null());
    }
    assert_eq!([&given(&s, "e").await["address"], &given(&s, "f").await["address"]], ["10.9.0.4", "10.9.0.7"]);

    usage(&s, 5, 7).await;
    s.manager()
        .until_metric(&format!(
            r#"corten_ip_pool_addresses{{namespace="{}",pool="p",state="free"}} 7"#,
            s.api.namespace
        ))
        .await;
    let table = s.kubectl(&["get", "ipp"]).await;
    assert_eq!(
        table
            .split_whitespace()
            .skip(2)
            .take(2)
            .chain(table.lines().nth(1).unwrap().split_whitespace().take(3))
            .collect::<Vec<_>>(),
        ["USED", "FREE", "p", "5", "7"]
    );
    let shrunk = s.api.try_patch("IPPool", "p", json!({ "spec": { "pools": [{ "subnet": "10.9.0.0/30" }] } })).await;
    assert_says(&shrunk.unwrap_err().to_string(), &["would leave out 10.9.0.5"]);
    s.finish().await;
}

#[tokio::test]
async fn preallocated_and_requested_addresses() {
    let s = with_pool(json!({ "pools": [{ "subnet": "10.0.0.0/24" }], "gateway": "10.0.0.254", "preAllocations": { "kept": "10.0.0.1", "torn": "10.0.0.9" } })).await;
    assert_eq!([take(&s, "any", "p").await, take(&s, "kept", "p").await], ["10.0.0.2", "10.0.0.1"]);
    let ask = async |name: &str, address: &str| {
        let mut claim = claim(CLAIM, name, "p");
        claim["metadata"]["annotations"] = json!({ "ipAddress": address });
        s.api.apply(claim).await;
    };
    for (name, address, complaint) in [
        ("used", "10.0.0.2", "in use by IPClaim any"),
        ("withheld", "10.0.0.9", "kept for the claim torn"),
        ("gateway", "10.0.0.254", "a gateway"),
        ("outside", "10.0.1.1", "not a usable address"),
        ("torn", "10.0.0.8", "conflicting"),
        ("typo", "10.0.0", "not an IP address"),
    ] {
        ask(name, address).await;
        assert_says(&s.api.until_reason(CLAIM, name, "AllocationFailed").await, &[complaint]);
    }
    s.api.delete(CLAIM, "any").await;
    assert_eq!(given(&s, "used").await["address"], "10.0.0.2");
    s.finish().await;
}

#[tokio::test]
async fn a_random_ipv6_pool_costs_nothing_for_its_size() {
    let s = with_pool(json!({ "pools": [{ "subnet": "fd00::/64" }], "allocationStrategy": "random", "preAllocations": { "far": "fd00::ffff:ffff:ffff:fffe" } })).await;
    assert_eq!(take(&s, "far", "p").await, "fd00::ffff:ffff:ffff:fffe");
    let [first, second] = [take(&s, "a", "p").await, take(&s, "b", "p").await]
        .map(|ip| ip.as_str().unwrap().parse::<std::net::Ipv6Addr>().unwrap().to_bits());
    assert!(first.abs_diff(second) > 1000 && first >> 64 == 0xfd00 << 48);
    usage(&s, 3, 1 << 53).await;
    assert!(s.api.try_patch("IPPool", "p", json!({ "spec": { "allocationStrategy": "sequential" } })).await.is_err());
    s.finish().await;
}

#[tokio::test]
async fn overlapping_pools_share_no_address_and_no_gateway() {
    let s = with_pool(json!({ "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    add_pool(&s, "q", json!({ "pools": [{ "subnet": "10.0.0.0/25", "gateway": "10.0.0.1" }] })).await;
    s.api.until_ready("IPPool", "q").await;
    assert_eq!(
        [take(&s, "a", "p").await, take(&s, "b", "q").await, take(&s, "c", "p").await],
        ["10.0.0.2", "10.0.0.3", "10.0.0.4"]
    );
    s.finish().await;
}

async fn serves_cluster_apis_claims(mut s: Scenario) {
    add_pool(
        &s,
        "p",
        json!({ "pools": [{ "start": "10.0.0.5", "end": "10.0.0.6" }], "prefix": 24, "gateway": "10.0.0.1" }),
    )
    .await;
    s.start().await;
    assert_eq!(take(&s, "ours", "p").await, "10.0.0.5");
    let mut foreign = claim(CAPI_CLAIM, "foreign", "p");
    foreign["spec"]["poolRef"]["kind"] = json!("InClusterIPPool");
    s.api.apply(foreign).await;
    s.api.apply(claim(CAPI_CLAIM, "first", "p")).await;
    let served = s.api.until_ready(CAPI_CLAIM, "first").await;
    let addresses = s.api.clone().cluster_apis_addresses();
    let address = addresses.get("IPAddress", served["status"]["addressRef"]["name"].as_str().unwrap()).await;
    let pool = json!({ "apiGroup": "ipam.metal3.io", "kind": "IPPool", "name": "p" });
    assert_eq!(
        address["spec"],
        json!({ "address": "10.0.0.6", "prefix": 24, "gateway": "10.0.0.1", "claimRef": { "name": "first" }, "poolRef": pool })
    );

    s.api.apply(claim(CAPI_CLAIM, "second", "p")).await;
    s.api.until_reason(CAPI_CLAIM, "second", "PoolExhausted").await;
    s.api.delete(CAPI_CLAIM, "first").await;
    s.api.until_ready(CAPI_CLAIM, "second").await;
    s.settles().await;
    let writes = s.kubernetes.writes().len();
    s.start().await;
    s.settles().await;
    assert_eq!((s.kubernetes.writes().len(), s.kubernetes.calls("foreign").len()), (writes, 0));
    s.finish().await;
}

#[tokio::test]
async fn cluster_apis_claims_share_a_pool_with_ours() {
    serves_cluster_apis_claims(crate::scenario(Tier::Api).await).await;
}

#[tokio::test]
async fn cluster_apis_older_claims_are_served_too() {
    let mut s = Scenario::new(crate::private_lab().await).await;
    cluster_api::install_crds(&s.api, "v1beta1").await.unwrap();
    s.api = s.api.clone().at("ipam.cluster.x-k8s.io/v1beta1", &[CAPI_CLAIM]);
    serves_cluster_apis_claims(s).await;
}

#[tokio::test]
async fn an_address_outlives_its_claims_deletion_while_its_user_holds_on_and_a_pool_outlives_its_addresses() {
    let s = with_pool(json!({ "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    let mut held = claim(CLAIM, "held", "p");
    held["metadata"]["finalizers"] = json!(["example.com/server"]);
    s.api.apply(held).await;
    given(&s, "held").await;
    for (kind, name) in [(CLAIM, "held"), ("IPAddress", "p-10-0-0-1"), ("IPPool", "p")] {
        s.api.delete(kind, name).await;
    }
    assert_says(&s.api.until_reason(CLAIM, "held", "WaitingForConsumer").await, &["example.com/server"]);
    s.api.until_reason("IPPool", "p", "WaitingForClaims").await;
    assert_eq!(s.api.list("IPAddress").await.len(), 1);

    s.api.patch(CLAIM, "held", json!({ "metadata": { "finalizers": ["ipclaim.ipam.metal3.io"] } })).await;
    s.api.until_gone("IPPool", "p").await;
    assert!(s.api.list("IPAddress").await.is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_pool_waits_for_pauses_with_and_goes_with_its_cluster() {
    let s = with_pool(json!({ "clusterName": "c", "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    s.api.apply(claim(CLAIM, "a", "p")).await;
    s.api.apply(claim(CLAIM, "lost", "nope")).await;
    assert_says(&s.api.until_reason(CLAIM, "lost", "PoolNotReady").await, &["no IPPool nope"]);
    assert_says(&s.api.until_reason(CLAIM, "a", "PoolNotReady").await, &["Cluster c"]);
    s.api.apply(json!({ "kind": "Cluster", "metadata": { "name": "c" }, "spec": { "paused": true } })).await;
    s.api.until(CLAIM, "a", |it| condition(it, "Paused")["status"] == "True").await;
    s.api.patch("Cluster", "c", json!({ "spec": { "paused": false } })).await;
    given(&s, "a").await;
    s.api.until_ready("IPPool", "p").await;
    s.api.delete("Cluster", "c").await;
    s.api.delete(CLAIM, "a").await;
    s.api.until_gone("IPPool", "p").await;
    s.finish().await;
}

#[tokio::test]
async fn a_restored_claim_keeps_its_address_whatever_else_is_missing() {
    let mut s = crate::scenario(Tier::Api).await;
    add_pool(&s, "p", json!({ "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    s.api.apply(claim(CLAIM, "a-newcomer", "p")).await;
    for (name, address) in [("restored", "10.0.0.1"), ("twin-1", "10.0.0.7"), ("twin-2", "10.0.0.7")] {
        let mut restored = claim(CLAIM, name, "p");
        restored["metadata"]["annotations"] = json!({ "corten/address": address });
        s.api.apply(restored).await;
    }
    // As another provider leaves it: the IPAddress is the only record.
    s.api.apply(claim(CLAIM, "inherited", "p")).await;
    let spec = json!({ "address": "10.0.0.2", "claim": { "name": "inherited" }, "pool": { "name": "p" } });
    s.api.apply(json!({ "kind": "IPAddress", "metadata": { "name": "p-10-0-0-2" }, "spec": spec })).await;
    s.start().await;
    for (name, address) in [("restored", "10.0.0.1"), ("inherited", "10.0.0.2")] {
        assert_eq!(given(&s, name).await["address"], address, "{name}");
    }
    assert_ne!(given(&s, "a-newcomer").await["address"], "10.0.0.1");
    let twins = [given(&s, "twin-1").await["address"].take(), given(&s, "twin-2").await["address"].take()];
    assert_eq!(twins.iter().filter(|address| *address == "10.0.0.7").count(), 1);
    s.finish().await;
}

#[tokio::test]
async fn no_claim_comes_by_a_gateway_a_clusters_endpoint_or_anothers_preallocation() {
    let mut s = crate::scenario(Tier::Api).await;
    let kept = json!({ "gateway": "10.0.0.1", "broadcast": "10.0.0.255", "rightful": "10.0.0.3" });
    add_pool(&s, "p", json!({ "pools": [{ "subnet": "10.0.0.0/24" }], "gateway": "10.0.0.1", "preAllocations": kept }))
        .await;
    let spec = json!({ "controlPlaneEndpoint": { "host": "10.0.0.2", "port": 6443 } });
    s.api.apply(json!({ "kind": "Cluster", "metadata": { "name": "c" }, "spec": spec })).await;
    s.start().await;
    assert_eq!(take(&s, "plain", "p").await, "10.0.0.4");
    assert_eq!(take(&s, "rightful", "p").await, "10.0.0.3");
    for (name, recorded, why) in [
        ("gateway", None, "is a gateway"),
        ("old", Some("10.0.0.1"), "recorded address 10.0.0.1 is"),
        ("older", Some("10.0.0.3"), "kept for the claim rightful"),
    ] {
        let mut claim = claim(CLAIM, name, "p");
        claim["metadata"]["annotations"] = recorded.map_or(json!({}), |address| json!({ "corten/address": address }));
        s.api.apply(claim).await;
        crate::assert_says(&s.api.until_reason(CLAIM, name, "AllocationFailed").await, &[why]);
    }
    s.finish().await;
}

/// Claims come and go at random, while caches lag, answers get lost, and the manager is killed or has a
/// rival. Every claim is watched throughout.
async fn no_address_is_ever_given_twice(seed: u64, kinds: &[&str], pools: &[&str]) {
    let (mut s, mut random) = (crate::scenario(Tier::Api).await, StdRng::seed_from_u64(seed));
    for pool in pools {
        add_pool(&s, pool, json!({ "pools": [{ "subnet": "10.0.0.0/28" }] })).await;
    }
    let (adversity, _lag) = crate::Adversity::begin(&mut s, seed, random.random_range(20..200)).await;
    let (mut traps, mut alive) = (Vec::new(), Vec::new());

    let api = s.api.clone();
    let served = std::cell::RefCell::new(HashMap::new());
    let watch = futures::future::join_all(kinds.iter().map(|kind| {
        api.until_all(kind, |all| {
            let is_served =
                |claim: &&&Value| reason(claim, "Ready") == "Ready" && claim["metadata"]["deletionTimestamp"].is_null();
            let mut distinct = HashSet::new();
            for claim in all.iter().filter(is_served) {
                let address = claim["metadata"]["annotations"]["corten/address"].clone();
                assert!(distinct.insert(address.clone()), "seed {seed}: {address} is given twice");
                assert_eq!(
                    *served.borrow_mut().entry(name(claim).to_owned()).or_insert(address.clone()),
                    address,
                    "seed {seed}: an address changed"
                );
            }
            false
        })
    }));
    let churn = async {
        for number in 0..80 {
            match random.random_range(0..10) {
                0 => adversity.strike(&mut s).await,
                1 => traps.push(s.kubernetes.once(["PATCH claims/", "POST ipaddresses"][number % 2], Fault::DropReply)),
                2..5 if !alive.is_empty() => {
                    let (kind, name): (_, String) = alive.swap_remove(random.random_range(0..alive.len()));
                    s.api.delete_in_turn(kind, &name).await;
                }
                _ => {
                    let (kind, name) = alive.push_mut((kinds[number % kinds.len()], format!("claim-{number}")));
                    s.api.apply(claim(kind, name, pools[random.random_range(0..pools.len())])).await;
                }
            }
        }
        while alive.len() > 14 {
            let (kind, name) = alive.remove(0);
            s.api.delete_in_turn(kind, &name).await;
        }
        for kind in kinds {
            let wanted = alive.iter().filter(|(its, _)| its == kind).count();
            s.api
                .until_all(kind, |all| all.len() == wanted && all.iter().all(|claim| reason(claim, "Ready") == "Ready"))
                .await;
        }
    };
    tokio::select! {
        _ = watch => unreachable!(),
        () = churn => {}
    }
    s.settles().await;
    let addresses =
        [s.api.list("IPAddress").await, s.api.clone().cluster_apis_addresses().list("IPAddress").await].concat();
    assert_eq!(addresses.len(), alive.len(), "seed {seed}: {addresses:?}");
    s.finish().await;
}

#[tokio::test]
async fn in_any_order_overlapping_pools_give_no_address_twice() {
    for seed in crate::seeds() {
        no_address_is_ever_given_twice(seed, &[CLAIM], &["p", "q"]).await;
    }
}

#[tokio::test]
async fn in_any_order_two_kinds_of_claim_get_no_address_twice() {
    for seed in crate::seeds() {
        no_address_is_ever_given_twice(seed, &[CLAIM, CAPI_CLAIM], &["p"]).await;
    }
}
