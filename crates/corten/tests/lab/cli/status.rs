//! One `corten status` names the cause of each planted fault, and its cure.

use corten_lab::{Tier, faults::Fault, hosting::DataStore, operator::HOST, rack::Profile, reason};
use serde_json::{Value, json};

use super::*;
use crate::{hosted, maas, metal3};

/// Also takes out what differs from run to run.
async fn snapshot(s: Scenario, name: &str, changing: &[&str]) {
    let shown = corten(&s, "status c", "").await.succeeded();
    let shown = changing.iter().fold(shown, |shown, text| shown.replace(text, "…"));
    let ageless = |line: &str| match line
        .split_once(" for ")
        .filter(|(_, rest)| rest.starts_with(|it: char| it.is_ascii_digit()))
    {
        Some((start, rest)) => format!("{start} for 1m{}\n", rest.trim_start_matches(|it: char| it != ' ')),
        None => format!("{line}\n"),
    };
    let shown = shown.lines().map(ageless).collect::<String>();
    assert_snapshot(name, &shown);
    s.finish().await;
}

async fn maas_fault(name: &str, spec: Value, reason: &str) {
    let s = maas::cluster(1).await;
    maas::add(&s, "m", spec).await;
    s.api.until_reason(maas::MACHINE, "m", reason).await;
    snapshot(s, name, &[]).await;
}

#[tokio::test]
async fn a_wrong_image() {
    maas_fault("wrong_image", json!({ "image": "custom/k8z" }), "ImageNotFound").await;
}

#[tokio::test]
async fn no_free_server() {
    maas_fault("no_free_server", json!({ "minCPU": 512 }), "NoMachineAvailable").await;
}

#[tokio::test]
async fn an_unknown_tag() {
    maas_fault("unknown_tag", json!({ "tags": ["gpu\u{1b}[2J"] }), "ConstraintUnknown").await;
}

#[tokio::test]
async fn a_revoked_maas_key() {
    let s = maas::cluster(1).await;
    let _revoked = s.maas.faults.always("MAAS", Fault::Fail(401, "Authorization Error"));
    maas::add(&s, "m", json!({})).await;
    s.api.until_reason(maas::MACHINE, "m", "MaasUnauthorized").await;
    s.api.until(maas::CLUSTER, "c", |it| reason(it, "MaasAvailable") == "MaasUnauthorized").await;
    let url = s.maas.url.clone();
    snapshot(s, "revoked_maas_key", &[&url]).await;
}

#[tokio::test]
async fn a_paused_cluster() {
    let s = maas::cluster(0).await;
    s.api.patch("Cluster", "c", json!({ "spec": { "paused": true } })).await;
    s.api.until(maas::CLUSTER, "c", |it| reason(it, "Paused") == "Paused").await;
    snapshot(s, "paused_cluster", &[]).await;
}

#[tokio::test]
async fn a_wrong_nic() {
    let s = metal3::cluster(&["r1"]).await;
    let links = json!({ "ethernets": [{ "id": "e", "type": "phy", "macAddress": { "fromHostInterface": "eth0" } }] });
    metal3::data::add_template(&s, json!({ "networkData": { "links": links } })).await;
    metal3::add(&s, "m", metal3::data::with_data()).await;
    s.api.until_reason("Metal3Machine", "m", "RenderingFailed").await;
    snapshot(s, "wrong_nic", &[]).await;
}

#[tokio::test]
async fn a_full_pool() {
    let s = metal3::cluster(&["r1", "r2"]).await;
    metal3::data::add_usual(&s, 1).await;
    metal3::running(&s, "first", metal3::data::with_data()).await;
    s.api.set_status("Machine", "first", json!({ "nodeRef": { "name": "r1" } })).await;
    metal3::add(&s, "second", metal3::data::with_data()).await;
    s.api.until_reason("Metal3Machine", "second", "AddressAllocationFailed").await;
    s.api.until("IPPool", "p", |it| it["status"]["usage"]["free"] == 0).await;

    let graph = corten(&s, "status c -o mermaid", "").await.succeeded();
    let node = |label: &'static str| {
        graph.lines().find(|line| line.contains(label)).and_then(|line| line.trim().split('[').next()).unwrap_or(label)
    };
    for (from, arrow, to) in [
        ("\"Cluster<br>c", "-->", "\"Machine<br>first"),
        ("Metal3Machine<br>first", "-->", "BareMetalHost<br>r1"),
        ("Metal3Machine<br>first", "-.->", "Metal3DataTemplate<br>t"),
        ("Metal3Data<br>t-0", "-.->", "Secret<br>first-networkdata"),
        ("IPClaim<br>t-1-p", "-.->", "IPPool<br>p"),
    ] {
        assert_says(&graph, &[&format!("  {} {arrow} {}\n", node(from), node(to))]);
    }
    let tree: Value = serde_json::from_str(&corten(&s, "status -o json", "").await.succeeded()).unwrap();
    assert_eq!(
        (&tree["ready"], &tree["items"][0]["children"][2]["waiting"]["reason"]),
        (&json!(false), &json!("AddressAllocationFailed"))
    );
    snapshot(s, "full_pool", &[]).await;
}

#[tokio::test]
async fn a_selector_that_matches_no_host_and_many_alike_are_folded() {
    let s = metal3::cluster(&["r1"]).await;
    for number in 10..22 {
        metal3::add(&s, &format!("m{number}"), json!({ "hostSelector": { "matchLabels": { "rack": "7" } } })).await;
    }
    s.api.until_all("Metal3Machine", |all| all.iter().all(|it| reason(it, "Ready") == "NoAvailableHost")).await;
    assert_says(&corten(&s, "status c --all", "").await.succeeded(), &["Machine m21"]);
    snapshot(s, "unmatched_selector", &[]).await;
}

#[tokio::test]
async fn a_bad_bmc_password() {
    let mut s = crate::scenario(Tier::Api).await;
    let server = s.rack.add_host("r1", Profile::default(), |_| {}).await;
    s.api.patch("Secret", "r1-bmc", json!({ "stringData": { "password": "hush-wrong" } })).await;
    s.start_booting(&[]).await;
    let spec = json!({ "controlPlaneEndpoint": { "host": "vip.invalid" } });
    s.api.play_cluster(json!({ "kind": "Metal3Cluster", "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
    s.api.play_provisioned("Metal3Cluster", "c").await;
    s.api.until_reason(HOST, "r1", "BMCCredentialsRefused").await;
    metal3::add(&s, "m", json!({})).await;
    s.api.until_reason("Metal3Machine", "m", "NoAvailableHost").await;
    snapshot(s, "bad_bmc_password", &[server.bmc.url.trim_start_matches("https://")]).await;
}

#[tokio::test]
async fn a_datastore_that_is_down() {
    let store = DataStore::protected().await.unwrap();
    store.process.signal("KILL");
    let (endpoint, lab) = (store.endpoint.clone(), crate::private_lab().await);
    let site = hosted::Site::on(Scenario::in_namespace(lab, "hosted").await, store).await;
    hosted::play_plane(&site.s.api, "c", maas::CLUSTER, json!({ "version": "v1.34.3" })).await;
    let mut infrastructure =
        json!({ "kind": maas::CLUSTER, "metadata": { "name": "c" }, "spec": { "dnsDomain": "maas" } });
    corten_lab::adopt(&mut infrastructure, &site.s.api.get("Cluster", "c").await, "c");
    site.s.api.apply(infrastructure).await;
    site.s.api.until("StewardControlPlane", "c", |it| it["status"].to_string().contains("does not answer")).await;
    site.s.api.until_reason(maas::CLUSTER, "c", "WaitingForControlPlaneEndpoint").await;
    snapshot(site.s, "datastore_down", &[&endpoint]).await;
}

#[tokio::test]
async fn no_manager() {
    let s = crate::scenario(Tier::Api).await;
    maas::add_cluster(&s, "c", maas::own_endpoint()).await;
    snapshot(s, "no_manager", &[]).await;
}

#[tokio::test]
async fn waiting_ends_when_the_last_machine_has_its_node() {
    let s = maas::cluster(1).await;
    assert_says(&corten(&s, "status other", "").await.failed(), &["there is no Cluster other in namespace"]);
    maas::add(&s, "m", json!({})).await;
    assert_says(&corten(&s, "status c --wait --timeout 1s", "").await.failed(), &["Machine m", "not ready after 1s"]);
    let mut command = s.lab.command();
    let mut watch = command
        .args(["status", "c", "--watch", "--wait", "-n", &s.api.namespace])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(watch.stdout.take().unwrap()));
    while !lines.next_line().await.unwrap().unwrap().contains("/m  WaitingForKubeconfig") {}
    s.api.set_status("Machine", "m", json!({ "nodeRef": { "name": "n" } })).await;
    assert!(watch.wait().await.unwrap().success());
    s.finish().await;
}
