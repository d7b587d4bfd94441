//! A management cluster comes back from a backup, or loses what ties its objects together.

use std::collections::BTreeMap;

use corten_lab::{
    Api, Scenario, Tier, fuzz,
    hosting::{DataStore, Hosting},
    list, name,
    operator::HOST,
    reason,
};
use futures::future::join_all;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::fleet::Provider;

const KINDS: &str = "Secret Service Deployment Cluster Machine MaasCluster MaasMachine Metal3Cluster Metal3Machine \
    Metal3DataTemplate Metal3DataClaim Metal3Data IPPool IPClaim IPAddress BareMetalHost HardwareData Beskar7Cluster \
    Beskar7Machine PhysicalHost StewardControlPlane TenantControlPlane";

/// By kind and name.
type Objects = BTreeMap<(String, String), Value>;

async fn everything(api: &Api) -> Objects {
    let mut objects = Objects::new();
    for kind in KINDS.split_whitespace() {
        for mut object in api.list(kind).await {
            object["kind"] = json!(kind);
            objects.insert((kind.into(), name(&object).into()), object);
        }
    }
    objects
}

fn machine(s: &Scenario, provider: Provider, which: &str) -> String {
    format!("{which}-{}-{}", provider.word(), s.api.namespace)
}

async fn run(s: &Scenario, provider: Provider, which: &str) -> Value {
    let name = machine(s, provider, which);
    provider.add_machine(s, &provider.word(), &name).await;
    let ready = s.api.until_ready(&provider.kind("Machine"), &name).await;
    corten_lab::poll(async || provider.running(s, &ready)).await.unwrap();
    ready
}

/// A cluster of each provider with these machines and two spare servers, and a hosted control plane.
async fn site(machines: &[&str]) -> (Scenario, DataStore, Hosting) {
    let (mut s, store) = (crate::scenario(Tier::Api).await, DataStore::protected().await.unwrap());
    s.start_booting(&[]).await;
    s.api.apply(store.object(&s.api.namespace)).await;
    let balancer = Hosting::balancing(s.lab.clone(), s.api.clone());
    let spec = json!({ "version": "v1.34.3", "dataStoreName": s.api.namespace, "network": { "serviceAddress": "198.19.1.1" } });
    crate::hosted::play_plane(&s.api, "hosted", "UnheardOfCluster", spec).await;
    let build = async |provider: Provider| {
        provider.add_servers(&s, machines.len() + 2).await;
        provider.add_cluster(&s, &provider.word()).await;
        for which in machines {
            run(&s, provider, which).await;
        }
    };
    join_all(Provider::ALL.map(build)).await;
    s.api.until_reason("TenantControlPlane", "hosted", "WaitingForPods").await;
    s.settles().await;
    (s, store, balancer)
}

fn is_cluster_apis(object: &Value, owner: &Value) -> bool {
    let kind = object["kind"].as_str().unwrap_or_default();
    ["Cluster", "Machine"].iter().any(|sort| owner["kind"] == *sort && kind.ends_with(sort))
        || kind == "StewardControlPlane"
}

/// Core Cluster API sets the owners of infrastructure objects itself.
async fn play_adoption(api: &Api, before: &Objects) {
    for ((kind, name), object) in before {
        let Some(owner) = list(&object["metadata"]["ownerReferences"]).iter().find(|it| is_cluster_apis(object, it))
        else {
            continue;
        };
        let mut owner = owner.clone();
        owner["uid"] = api.get(owner["kind"].as_str().unwrap(), name).await["metadata"]["uid"].take();
        api.patch(kind, name, json!({ "metadata": { "ownerReferences": [owner] } })).await;
    }
    for provider in Provider::ALL {
        api.play_provisioned(&provider.kind("Cluster"), &provider.word()).await;
    }
}

fn ties(object: &Value) -> [Vec<String>; 2] {
    let owners = list(&object["metadata"]["ownerReferences"]).iter();
    let owners = owners.map(|owner| format!("{} {} {}", owner["apiVersion"], owner["kind"], owner["name"]));
    let mut ties =
        [owners.collect::<Vec<_>>(), list(&object["metadata"]["finalizers"]).iter().map(Value::to_string).collect()];
    ties.iter_mut().for_each(|names| names.sort());
    ties
}

async fn assert_tied_as(s: &Scenario, before: &Objects, is_left_out: impl Fn(&Value) -> bool) {
    let differing = async || {
        let now = everything(&s.api).await;
        let pairs = before
            .iter()
            .filter(|(_, old)| !is_left_out(old))
            .map(|(key, old)| (key, ties(old), now.get(key).map(ties)));
        Vec::from_iter(pairs.filter(|(_, old, new)| new.as_ref() != Some(old)).map(|it| format!("{it:?}")))
    };
    corten_lab::poll(async || differing().await.is_empty().then_some(())).await;
    assert_eq!(differing().await.join("\n"), "");
}

fn outside_writes(s: &Scenario, spare: &[String]) -> Vec<String> {
    let servers = s.rack.servers().into_iter().filter(|server| !spare.contains(&server.name));
    let calls = servers.flat_map(|server| server.bmc.faults.writes()).chain(s.maas.faults.calls("POST machines"));
    calls.map(|call| format!("{} {}", call.target, call.body)).collect()
}

/// Cluster API's own checks of a provider.
#[tokio::test]
async fn finalizers_and_owners_come_back_and_then_no_version_changes() {
    let (mut s, _store, _balancer) = site(&["kept"]).await;
    let (before, writes) = (everything(&s.api).await, outside_writes(&s, &[]));
    for is_emptied in [true, false] {
        for ((kind, name), object) in &before {
            let mut owners = list(&object["metadata"]["ownerReferences"]).to_vec();
            for owner in owners.iter_mut().filter(|owner| owner["kind"].as_str().unwrap().starts_with("Metal3")) {
                owner["apiVersion"] = json!("infrastructure.cluster.x-k8s.io/v1beta1");
            }
            let metadata = if is_emptied {
                json!({ "ownerReferences": null, "finalizers": null })
            } else {
                json!({ "ownerReferences": owners })
            };
            s.api.patch(kind, name, json!({ "metadata": metadata })).await;
        }
        play_adoption(&s.api, &before).await;
        assert_tied_as(&s, &before, |_| false).await;
    }

    s.settles().await;
    let versions = async |s: &Scenario| {
        Vec::from_iter(
            everything(&s.api).await.into_iter().map(|(key, it)| (key, it["metadata"]["resourceVersion"].clone())),
        )
    };
    let settled = versions(&s).await;
    s.start().await;
    s.rack.servers()[0].bmc.faults.next(6, "GET").await;
    s.settles().await;
    assert_eq!((versions(&s).await, outside_writes(&s, &[])), (settled, writes));
    s.finish().await;
}

async fn until_held_back(s: &Scenario, machine: &str, why: &str) {
    let says = |it: &Value| corten_lab::condition(it, "Ready")["message"].as_str().is_some_and(|it| it.contains(why));
    assert!(s.api.until("Metal3Machine", machine, says).await["status"]["renderedData"].is_null());
}

/// As a backup tool does it, with the manager running.
async fn restore(api: &Api, backup: &Objects, seed: u64) {
    let mut objects = Vec::from_iter(backup.values().cloned());
    objects.shuffle(&mut fuzz::random(seed));
    for mut object in objects {
        let kept =
            ["name", "labels", "annotations", "finalizers"].map(|field| (field, object["metadata"][field].take()));
        object["metadata"] = Value::from_iter(kept);
        object.as_object_mut().unwrap().remove("status");
        if let Some(Value::Object(spec)) = object.get_mut("spec") {
            spec.retain(|field, _| !field.starts_with("clusterIP"));
        }
        object["apiVersion"] = json!(api.api_version(object["kind"].as_str().unwrap()));
        let (kind, json) = (object["kind"].as_str().unwrap(), "application/json");
        let made = api.send(reqwest::Method::POST, &api.path(kind), json, &object).await;
        assert!(made.as_ref().err().is_none_or(|error| error.to_string().starts_with("409")), "{made:?}");
    }
}

#[tokio::test]
async fn a_stale_backup_in_any_order_touches_no_server_and_reissues_nothing() {
    let second = crate::private_lab().await;
    for seed in fuzz::few_seeds() {
        let (mut s, store, _balancer) = site(&["kept", "gone"]).await;
        let backup = everything(&s.api).await;
        let late = join_all(Provider::ALL.map(|provider| run(&s, provider, "late"))).await;
        join_all(
            Provider::ALL.map(async |provider| provider.remove(&s, "Machine", &machine(&s, provider, "gone")).await),
        )
        .await;
        s.settles().await;
        let stored = |provider: Provider, which| &backup[&(provider.kind("Machine"), machine(&s, provider, which))];
        let mut running = Vec::new();
        for (provider, late) in Provider::ALL.into_iter().zip(&late) {
            running.extend(
                [stored(provider, "kept"), late].map(|it| (provider, it.clone(), provider.running(&s, it).unwrap())),
            );
        }
        let is_idle = |host: &String| running.iter().all(|(.., (server, _))| server != host);
        let idle = Vec::from_iter(s.rack.servers().iter().map(|server| server.name.clone()).filter(is_idle));
        let writes = outside_writes(&s, &idle);

        s.kill();
        s.move_to(second.clone()).await;
        let _balancer = Hosting::balancing(s.lab.clone(), s.api.clone());
        s.api.apply(store.object(&s.api.namespace)).await;
        s.start().await;
        restore(&s.api, &backup, seed).await;
        play_adoption(&s.api, &backup).await;
        for provider in Provider::ALL {
            s.api.until_ready(&provider.kind("Machine"), &machine(&s, provider, "kept")).await;
        }
        s.api.until_reason("TenantControlPlane", "hosted", "WaitingForPods").await;
        assert_tied_as(&s, &backup, |object| name(object).contains("gone")).await;

        // The late server has an address that the backup calls free.
        let newer = machine(&s, Provider::Metal3, "newer");
        Provider::Metal3.add_machine(&s, "metal3", &newer).await;
        until_held_back(&s, &newer, "restored as unused").await;
        s.settles().await;

        for (provider, machine, server) in &running {
            assert_eq!(provider.running(&s, machine).as_ref(), Some(server), "{}", name(machine));
        }
        assert_eq!(outside_writes(&s, &idle), writes);
        let now = everything(&s.api).await;
        for (key, old) in backup.iter().filter(|((kind, _), _)| ["Secret", "IPAddress"].contains(&kind.as_str())) {
            assert!(
                [&now[key]["data"], &now[key]["spec"]["address"]] == [&old["data"], &old["spec"]["address"]],
                "{key:?} changed"
            );
        }
        let strays = Vec::from_iter(running.iter().skip(1).step_by(2).map(|(.., (server, _))| server));
        for (kind, host) in [(HOST, strays[1]), ("PhysicalHost", strays[2])] {
            assert_eq!(reason(&s.api.get(kind, host).await, "Ready"), "ConsentNeeded");
        }

        // The operator's part.
        s.maas.edit(|state| state.free(strays[0]));
        s.rack.servers().iter().filter(|it| it.name == *strays[1]).for_each(|server| server.bmc.set_power(false));
        s.api.annotate(HOST, strays[1], "corten/may-erase", Some("yes")).await;
        let gone = machine(&s, Provider::Metal3, "gone");
        until_held_back(&s, &newer, &format!("{gone} was restored")).await;
        Provider::Metal3.remove(&s, "Machine", &gone).await;
        s.api.until("Metal3Machine", &newer, |it| it["status"]["renderedData"].is_object()).await;
        s.finish().await;
    }
}

#[tokio::test]
async fn a_manager_notices_that_the_api_servers_storage_has_gone_back_in_time() {
    let mut s = Scenario::new(crate::private_lab().await).await;
    s.start().await;
    let snapshot = s.lab.snapshot().await.unwrap();
    crate::ipam::add_pool(&s, "lost", json!({ "pools": [{ "subnet": "10.0.0.0/24" }] })).await;
    for count in 0..300 {
        s.api.annotate("IPPool", "lost", "count", Some(&count.to_string())).await;
    }
    s.api.until_ready("IPPool", "lost").await;
    s.lab.go_back_to(&snapshot).await.unwrap();
    crate::ipam::add_pool(&s, "new", json!({ "pools": [{ "subnet": "10.0.1.0/24" }] })).await;
    s.api.until_ready("IPPool", "new").await;
    s.finish().await;
}

#[tokio::test]
async fn after_an_etcd_snapshot_a_server_that_was_installed_since_keeps_running_with_its_address() {
    let (mut s, provider) = (Scenario::new(crate::private_lab().await).await, Provider::Metal3);
    // So that the snapshot has a server which corten has left on, and may stop.
    s.start_booting(&["--agent-linger=1h"]).await;
    provider.add_servers(&s, 2).await;
    provider.add_cluster(&s, "metal3").await;
    s.api.until_all(HOST, |all| all.iter().all(|host| host["status"]["provisioning"]["state"] == "available")).await;
    s.settles().await;
    s.kill();
    let snapshot = s.lab.snapshot().await.unwrap();
    s.start().await;
    let late = run(&s, provider, "late").await;
    let running = provider.running(&s, &late);
    s.kill();
    // A host that is on needs consent, and the next machine must find one to get as far as its address.
    s.rack.servers().iter().find(|server| server.name != running.as_ref().unwrap().0).unwrap().bmc.set_power(false);

    s.lab.go_back_to(&snapshot).await.unwrap();
    s.kubectl(&["annotate", "bmh,physicalhost,metal3machine", "--all", "--overwrite", "corten/restored=1"]).await;
    provider.add_machine(&s, "metal3", "newer").await;
    s.start().await;
    until_held_back(&s, "newer", "restored as unused").await;
    s.api.until_reason(HOST, &running.as_ref().unwrap().0, "ConsentNeeded").await;
    s.settles().await;
    assert_eq!((provider.running(&s, &late), s.api.list("IPAddress").await.len()), (running, 0));
    s.finish().await;
}
