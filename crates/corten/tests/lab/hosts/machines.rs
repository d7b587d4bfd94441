//! Metal3Machines on hosts that cannot be deprovisioned.

use corten_lab::faults::Fault;

use super::*;

const MACHINE: &str = "Metal3Machine";

/// A machine `m` on host `h`.
async fn running(has_address: bool) -> (Scenario, Arc<Server>) {
    let s = site(&["--quarantine-after=500ms"]).await;
    let server = s.rack.add_host("h", Profile::default(), |_| {}).await;
    let spec = json!({ "controlPlaneEndpoint": { "host": "vip.invalid" } });
    s.api.play_cluster(json!({ "kind": "Metal3Cluster", "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
    s.api.play_kubeconfig("c").await;
    s.api.play_provisioned("Metal3Cluster", "c").await;
    s.api
        .apply_yaml(
            "{kind: IPPool, metadata: {name: pool}, spec: {namePrefix: pool, pools: [{subnet: 192.0.2.0/24}]}}\n---\n\
             {kind: Metal3DataTemplate, metadata: {name: data}, spec: {networkData: {
                links: {ethernets: [{id: up, type: phy, macAddress: {fromHostInterface: enp1s0}}]},
                networks: {ipv4: [{id: nodes, link: up, ipAddressFromIPPool: pool}]}}}}",
        )
        .await;
    let mut spec = json!({ "image": s.rack.images.system("node") });
    if has_address {
        spec["dataTemplate"] = json!({ "name": "data" });
    }
    s.api.play_machine("c", json!({ "kind": MACHINE, "metadata": { "name": "m" }, "spec": spec }), json!({})).await;
    s.api.until_ready(MACHINE, "m").await;
    (s, server)
}

/// Its BMC has then died, and it has been deleted.
async fn quarantined(has_address: bool) -> (Scenario, Arc<Server>, corten_lab::faults::Trap) {
    let (s, server) = running(has_address).await;
    let dead = server.bmc.faults.always("", Fault::DropRequest);
    s.api.until_reason(HOST, "h", "BMCUnreachable").await;
    s.settles().await;
    assert_eq!(reason(&s.api.get(MACHINE, "m").await, "Ready"), "Ready");
    s.api.delete(MACHINE, "m").await;
    s.api.until_gone(MACHINE, "m").await;
    s.settles().await;
    assert_eq!(condition(&s.api.get(HOST, "h").await, "Quarantined")["status"], "True");
    assert_eq!(s.api.list("IPAddress").await.len(), usize::from(has_address));
    (s, server, dead)
}

#[tokio::test]
async fn a_dead_bmc_lets_the_machine_go_and_its_host_is_freed_once_it_is_wiped() {
    for has_address in [true, false] {
        let (s, server, dead) = quarantined(has_address).await;
        drop(dead);
        s.api.until(HOST, "h", |host| host["spec"]["consumerRef"].is_null()).await;
        s.api.until_all("IPAddress", |all| all.is_empty()).await;
        assert_eq!(system_on(&server, "system"), None);
        s.finish().await;
    }
}

#[tokio::test]
async fn retiring_a_dead_server_frees_its_address() {
    let (s, server, _dead) = quarantined(true).await;
    server.bmc.set_power(false);
    s.api.delete(HOST, "h").await;
    s.api
        .until(HOST, "h", |host| host["status"]["errorMessage"].as_str().is_some_and(|it| it.contains("To retire")))
        .await;
    s.api.annotate(HOST, "h", "baremetalhost.metal3.io/detached", Some("")).await;
    s.api.until_gone(HOST, "h").await;
    s.api.until_all("IPAddress", |all| all.is_empty()).await;
    s.finish().await;
}

#[tokio::test]
async fn a_host_whose_manifest_was_replaced_keeps_its_address_until_it_is_wiped() {
    let (s, server) = running(true).await;
    set(&s, "h", json!({ "image": null, "consumerRef": null })).await;
    s.api.until_reason(MACHINE, "m", "HostLost").await;
    s.api.delete(MACHINE, "m").await;
    assert_says(&s.api.until_reason(MACHINE, "m", "HostError").await, &["corten/may-erase"]);
    assert_eq!(s.api.list("IPAddress").await.len(), 1);
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    s.api.until_gone(MACHINE, "m").await;
    assert_eq!((system_on(&server, "system"), s.api.list("IPAddress").await.len()), (None, 0));
    s.finish().await;
}
