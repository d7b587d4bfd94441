//! The Metal3 provider, and what its tests share. The lab plays the Bare Metal Operator.

mod conversion;
pub mod data;
mod hosts;
mod remediation;

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_lab::{
    Scenario, Tier,
    operator::{HOST, REGISTERS},
};
use serde_json::{Value, json};

pub const MACHINE: &str = "Metal3Machine";
const CLUSTER: &str = "Metal3Cluster";
const V1BETA1: &str = "infrastructure.cluster.x-k8s.io/v1beta1";

/// A running manager, a provisioned cluster `c`, and hosts whose kubelets register by themselves.
pub async fn cluster(hosts: &[&str]) -> Scenario {
    cluster_with(hosts, json!({ "controlPlaneEndpoint": { "host": "vip.invalid" } })).await
}

async fn cluster_with(hosts: &[&str], spec: Value) -> Scenario {
    let mut s = crate::scenario(Tier::Operator).await;
    for host in hosts {
        add_host(&s, host, |_| {}).await;
    }
    s.start().await;
    s.api.play_cluster(json!({ "kind": CLUSTER, "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
    s.api.play_kubeconfig("c").await;
    s.api.play_provisioned(CLUSTER, "c").await;
    s
}

async fn add_host(s: &Scenario, name: &str, shape: impl FnOnce(&mut Value)) -> Value {
    let shape = |host: &mut Value| {
        host["metadata"]["annotations"][REGISTERS] = json!("0");
        shape(host);
    };
    s.operator.add_host(name, shape).await
}

fn machine(name: &str, mut spec: Value) -> Value {
    if spec["image"].is_null() && spec["customDeploy"].is_null() {
        spec["image"] = json!({ "url": "https://images.invalid/node.raw", "checksum": "0123" });
    }
    json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": spec })
}

pub async fn add(s: &Scenario, name: &str, spec: Value) {
    s.api.play_machine("c", machine(name, spec), json!({})).await;
}

/// Waits until a machine is ready, and returns its host.
async fn host_of(s: &Scenario, name: &str) -> String {
    let ready = s.api.until_ready(MACHINE, name).await;
    ready["metadata"]["annotations"]["metal3.io/BareMetalHost"].as_str().unwrap().split_once('/').unwrap().1.into()
}

pub async fn running(s: &Scenario, name: &str, spec: Value) -> String {
    add(s, name, spec).await;
    host_of(s, name).await
}

async fn remove(s: &Scenario, name: &str) {
    s.api.delete(MACHINE, name).await;
    s.api.until_gone(MACHINE, name).await;
}

fn node(s: &Scenario, host: &str) -> String {
    format!("{host}.{}", s.api.namespace)
}

/// The text of a rendered Secret; `key` is `metaData` or `networkData`.
async fn rendered(s: &Scenario, machine: &str, key: &str) -> String {
    let secret = s.api.get("Secret", &format!("{machine}-{}", key.to_lowercase())).await;
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}

pub async fn parsed(s: &Scenario, machine: &str, key: &str) -> Value {
    corten_lab::kubernetes::documents(&rendered(s, machine, key).await).remove(0)
}

/// Waits until nothing of any machine is left, and every host is free.
pub async fn until_nothing_is_left(s: &Scenario) {
    for kind in [MACHINE, "Metal3DataClaim", "Metal3Data", "IPClaim", "IPAddress"] {
        s.api.until_all(kind, |all| all.is_empty()).await;
    }
    s.api
        .until_all("Secret", |all| all.iter().all(|secret| secret["type"] != "infrastructure.cluster.x-k8s.io/secret"))
        .await;
    for host in s.api.list(HOST).await {
        assert_eq!(host["status"]["provisioning"]["state"], "available");
        for field in ["consumerRef", "image", "userData", "metaData", "networkData"] {
            assert!(host["spec"][field].is_null(), "{host}");
        }
        assert!(host["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"].is_null());
    }
}
