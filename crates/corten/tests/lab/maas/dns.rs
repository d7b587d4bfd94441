//! The API endpoint.

use corten_lab::{
    faults::Fault,
    maas::{Nic, Record, key},
    reason,
};

use super::*;
use crate::assert_says;

pub async fn add_control_plane(s: &Scenario, name: &str) {
    add_control_plane_with(s, name, json!({})).await;
}

async fn add_control_plane_with(s: &Scenario, name: &str, spec: Value) {
    let mut object = machine(name, spec);
    object["metadata"]["labels"] = json!({ "cluster.x-k8s.io/control-plane": "" });
    s.api.play_machine("c", object, json!({})).await;
}

/// Adds a control plane machine whose Node has joined, and returns its server.
async fn serving(s: &Scenario, name: &str) -> String {
    add_control_plane(s, name).await;
    let id = server_of(s, name).await;
    s.api.set_status("Machine", name, json!({ "nodeRef": { "name": name } })).await;
    id
}

async fn until_published(s: &Scenario, servers: &[&str]) {
    let addresses: Vec<_> = servers.iter().map(|id| s.maas.server(id).nics[0].address.clone()).collect();
    s.maas
        .until(&format!("the record holds {addresses:?}"), |state| {
            state.records.len() == 1 && state.records[0].addresses == addresses
        })
        .await;
}

fn times_emptied(s: &Scenario) -> usize {
    s.maas.faults.calls("PUT dnsresources").iter().filter(|call| call.body == "ip_addresses=").count()
}

#[tokio::test]
async fn the_record_follows_the_control_plane_and_goes_with_the_cluster() {
    let s = cluster_with(3, json!({})).await;
    let cluster = s.api.get(CLUSTER, "c").await;
    let record = s.maas.read(|state| state.records[0].clone());
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"], json!({ "host": record.fqdn, "port": 6443 }));
    assert_eq!((cluster["status"]["network"]["dnsName"].as_str(), record.ttl), (Some(record.fqdn.as_str()), Some(10)));

    s.maas.edit(|state| state.stalled = true);
    add_control_plane(&s, "first").await;
    until_published(&s, &["s00001"]).await;
    s.maas.edit(|state| state.stalled = false);
    s.api.until(MACHINE, "first", |it| it["status"]["dnsAttached"] == true).await;
    s.api.set_status("Machine", "first", json!({ "nodeRef": { "name": "first" } })).await;

    running(&s, "worker", json!({})).await;
    add_control_plane(&s, "second").await;
    s.api.until(MACHINE, "second", |it| reason(it, "DNSAttached") == "DNSAttachPending").await;
    s.settles().await;
    until_published(&s, &["s00001"]).await;
    s.api.set_status("Machine", "second", json!({ "nodeRef": { "name": "second" } })).await;
    until_published(&s, &["s00001", "s00003"]).await;

    remove(&s, "first").await;
    until_published(&s, &["s00003"]).await;
    assert_eq!((times_emptied(&s), s.maas.faults.calls("PUT").len()), (0, 3), "only differences are written");

    s.api.delete(CLUSTER, "c").await;
    s.api.delete(MACHINE, "").await;
    s.api.until_gone(CLUSTER, "c").await;
    s.maas.read(|state| assert!(state.records.is_empty() && state.held().is_empty()));
    s.finish().await;
}

#[tokio::test]
async fn the_record_is_never_emptied_while_a_control_plane_machine_has_an_address() {
    let mut s = cluster_with(2, json!({})).await;
    let first = serving(&s, "first").await;
    let stays_off = s.maas.faults.always("op=power_on", Fault::Fail(500, "BMC unreachable"));
    s.maas.edit(|state| state.cut_power(&first));
    stays_off.sprung().await;
    s.start().await;
    s.maas.faults.next(2, "GET dnsresources").await;
    until_published(&s, &[&first]).await;

    s.maas.edit(|state| state.stalled = true);
    add_control_plane(&s, "second").await;
    s.api.until_reason(MACHINE, "second", "MachineDeploying").await;
    remove(&s, "first").await;
    until_published(&s, &["s00002"]).await;
    assert_eq!(times_emptied(&s), 0);
    s.finish().await;
}

#[tokio::test]
async fn a_draining_or_powered_off_machine_leaves_the_record_when_another_serves() {
    let s = cluster_with(3, json!({})).await;
    let ids = [serving(&s, "a").await, serving(&s, "b").await, serving(&s, "c").await];
    until_published(&s, &ids.each_ref().map(String::as_str)).await;
    s.api.patch("Machine", "a", json!({ "metadata": { "finalizers": ["example.com/drain"] } })).await;
    s.api.delete("Machine", "a").await;
    until_published(&s, &[&ids[1], &ids[2]]).await;

    let stays_off = s.maas.faults.always("op=power_on", Fault::Fail(500, "BMC unreachable"));
    s.maas.edit(|state| state.cut_power(&ids[1]));
    until_published(&s, &[&ids[2]]).await;
    drop(stays_off);
    until_published(&s, &[&ids[1], &ids[2]]).await;
    s.finish().await;
}

#[tokio::test]
async fn a_record_that_someone_edits_or_deletes_heals() {
    let s = cluster_with(1, json!({})).await;
    let id = serving(&s, "m").await;
    until_published(&s, &[&id]).await;
    s.maas.edit(|state| state.records[0].addresses = vec!["192.0.2.1".into()]);
    until_published(&s, &[&id]).await;
    s.maas.edit(|state| state.records.clear());
    until_published(&s, &[&id]).await;
    s.finish().await;
}

#[tokio::test]
async fn a_server_is_kept_until_its_address_is_out_of_the_record_even_with_the_maas_cluster_paused() {
    let s = cluster_with(1, json!({})).await;
    let id = serving(&s, "m").await;
    until_published(&s, &[&id]).await;
    s.api.annotate(CLUSTER, "c", "cluster.x-k8s.io/paused", Some("")).await;
    let broken = s.maas.faults.always("PUT dnsresources", Fault::Fail(500, "no DNS today"));
    s.api.delete(MACHINE, "m").await;
    assert_says(&s.api.until_reason(MACHINE, "m", "MaasRequestFailed").await, &["DNS record", "no DNS today"]);
    assert_eq!(held(&s), [id]);
    drop(broken);
    s.api.until_gone(MACHINE, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn a_first_server_that_fails_leaves_the_record_before_it_is_released() {
    let s = cluster_with(0, json!({})).await;
    s.maas.add_server(|server| (server.defect, server.cpus) = (Some(corten_lab::maas::Defect::InstallationFails), 2));
    let sound = s.maas.add_server(|_| {});
    s.maas.edit(|state| state.stalled = true);
    add_control_plane(&s, "m").await;
    until_published(&s, &["s00001"]).await;
    s.maas.edit(|state| state.stalled = false);
    until_published(&s, &[&sound]).await;
    s.maas.until("the failed server is back", |state| state.held().len() == 1).await;
    s.finish().await;
}

#[tokio::test]
async fn among_several_addresses_the_chosen_one_is_published() {
    let s = cluster_with(0, json!({})).await;
    let nic = |name: &str, tag: &str, address: &str| Nic {
        name: name.into(),
        tags: vec![tag.into()],
        address: address.into(),
    };
    s.maas.add_server(|server| {
        server.nics = vec![
            nic("pxe", "boot", "192.0.2.5"),
            nic("bond0", "data", "198.51.100.5"),
            nic("ib0", "fast", "203.0.113.5"),
        ]
    });
    serving(&s, "m").await;
    for (choice, address) in [
        (json!(null), "192.0.2.5"),
        (json!({ "subnets": ["10.99.0.0/16", "203.0.113.0/24", "192.0.2.0/24"] }), "203.0.113.5"),
        (json!({ "subnets": null, "interfaceName": "bond0" }), "198.51.100.5"),
        (json!({ "interfaceName": null, "interfaceTag": "boot" }), "192.0.2.5"),
    ] {
        s.api.patch(CLUSTER, "c", json!({ "spec": { "apiServerAddress": choice } })).await;
        s.maas.until(address, |state| state.records[0].addresses == [address]).await;
    }

    s.api.patch(CLUSTER, "c", json!({ "spec": { "apiServerAddress": { "interfaceTag": "typo" } } })).await;
    s.api.until(MACHINE, "m", |it| reason(it, "DNSAttached") == "NoMatchingAddress").await;
    s.settles().await;
    assert_eq!(times_emptied(&s), 0, "a typo must not take a running cluster off the air");
    s.finish().await;
}

#[tokio::test]
async fn with_an_endpoint_of_the_users_own_there_is_no_dns_call_and_no_admin_is_needed() {
    let mut s = cluster(1).await;
    s.start_with(|launch| launch.env("MAAS_API_KEY", &key("user1"))).await;
    let on_cluster = json!({ "controlPlaneEndpoint": { "host": "api.maas", "port": 443 } });
    let blank = json!({ "dnsDomain": "maas", "controlPlaneEndpoint": { "host": "", "port": 0 } });
    s.api
        .play_cluster(json!({ "kind": CLUSTER, "metadata": { "name": "other" }, "spec": blank }), on_cluster.clone())
        .await;
    assert_eq!(
        s.api.play_provisioned(CLUSTER, "other").await["spec"]["controlPlaneEndpoint"],
        on_cluster["controlPlaneEndpoint"]
    );

    let id = serving(&s, "m").await;
    assert_eq!(s.maas.server(&id).tenancy.owner.as_deref(), Some("user1"));
    assert_eq!(s.api.get(CLUSTER, "c").await["spec"]["controlPlaneEndpoint"], own_endpoint()["controlPlaneEndpoint"]);
    remove(&s, "m").await;
    s.api.delete(CLUSTER, "").await;
    s.api.until_all(CLUSTER, |all| all.is_empty()).await;
    assert!(s.maas.faults.calls("dnsresources").is_empty() && held(&s).is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_hosted_control_plane_supplies_the_endpoint() {
    let s = cluster(0).await;
    let hosted = json!({ "controlPlaneRef": { "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "StewardControlPlane", "name": "h" } });
    s.api
        .play_cluster(json!({ "kind": CLUSTER, "metadata": { "name": "h" }, "spec": { "dnsDomain": "maas" } }), hosted)
        .await;
    s.api.until_reason(CLUSTER, "h", "WaitingForControlPlaneEndpoint").await;
    s.api.patch(CLUSTER, "h", json!({ "spec": own_endpoint() })).await;
    s.api.until_ready(CLUSTER, "h").await;
    assert!(s.maas.faults.calls("dnsresources").is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_record_that_cannot_be_made_says_why_and_blocks_no_deletion() {
    let mut s = cluster(0).await;
    add_cluster(&s, "domain", json!({ "dnsDomain": "nope.example" })).await;
    assert_says(
        &s.api.until_reason(CLUSTER, "domain", "LoadBalancerFailed").await,
        &["no domain nope.example", "create it"],
    );
    s.start_with(|launch| launch.env("MAAS_API_KEY", &key("user1"))).await;
    add_cluster(&s, "rights", json!({})).await;
    assert_says(
        &s.api.until_reason(CLUSTER, "rights", "LoadBalancerFailed").await,
        &["admin's key", "spec.controlPlaneEndpoint"],
    );
    s.api.patch(CLUSTER, "rights", json!({ "spec": own_endpoint() })).await;
    s.api.until_ready(CLUSTER, "rights").await;
    s.api.delete(CLUSTER, "").await;
    s.api.until_all(CLUSTER, |all| all.is_empty()).await;
    s.finish().await;
}

#[tokio::test]
async fn another_providers_record_is_kept_up_but_not_deleted_and_a_strangers_is_left_alone() {
    let mut s = crate::scenario(Tier::Api).await;
    let ids = s.maas.add_servers(2);
    let addresses = vec![s.maas.server(&ids[0]).nics[0].address.clone()];
    s.maas.edit(|state| {
        state.deploy_by_hand(&ids[0], "admin");
        state.records.push(Record { id: 70, fqdn: "c-abc123.maas".into(), ttl: Some(10), addresses });
    });
    let endpoint = json!({ "controlPlaneEndpoint": { "host": "c-abc123.maas", "port": 6443 } });
    for name in ["c", "stranger"] {
        add_cluster(&s, name, endpoint.clone()).await;
        s.api.set_status(CLUSTER, name, json!({ "ready": true, "network": { "dnsName": "c-abc123.maas" } })).await;
    }
    add_control_plane_with(&s, "old", json!({ "providerID": "maas:///default/s00001" })).await;
    s.api.set_status("Machine", "old", json!({ "nodeRef": { "name": "old" } })).await;
    s.start().await;
    s.api.play_provisioned(CLUSTER, "c").await;
    assert_says(&s.api.until_reason(CLUSTER, "stranger", "LoadBalancerFailed").await, &["leaves it alone"]);
    assert!(s.maas.faults.writes().is_empty());

    s.maas.add_servers(1);
    let mut intruder = machine("intruder", json!({}));
    intruder["metadata"]["labels"] = json!({ "cluster.x-k8s.io/control-plane": "" });
    s.api.set_status("Cluster", "stranger", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
    s.api.play_machine("stranger", intruder, json!({})).await;
    s.api.until_ready(MACHINE, "intruder").await;
    remove(&s, "intruder").await;
    assert!(s.maas.faults.calls("PUT").is_empty());

    serving(&s, "new").await;
    until_published(&s, &[&ids[0], &ids[1]]).await;
    s.api.delete(CLUSTER, "stranger").await;
    s.api.delete(CLUSTER, "c").await;
    s.api.delete(MACHINE, "").await;
    s.api.until_all(CLUSTER, |all| all.is_empty()).await;
    assert_eq!(s.maas.read(|state| state.records.len()), 1);
    s.finish().await;
}

#[tokio::test]
async fn the_record_is_kept_up_while_a_deleted_maas_cluster_still_has_machines() {
    let s = cluster_with(2, json!({})).await;
    let first = serving(&s, "first").await;
    s.api.delete(CLUSTER, "c").await;
    s.api.until_reason(CLUSTER, "c", "WaitingForMachines").await;
    let second = serving(&s, "second").await;
    s.maas.edit(|state| state.deploy_by_hand(&first, "user2"));
    until_published(&s, &[&second]).await;
    s.finish().await;
}

#[tokio::test]
async fn an_endpoint_that_is_changed_too_late_is_reported() {
    let s = cluster(0).await;
    s.api.patch("Cluster", "c", json!({ "spec": own_endpoint() })).await;
    s.api.patch(CLUSTER, "c", json!({ "spec": { "controlPlaneEndpoint": { "host": "other.invalid" } } })).await;
    s.api.until(CLUSTER, "c", |it| reason(it, "EndpointInForce") == "EndpointIgnored").await;
    s.finish().await;
}
