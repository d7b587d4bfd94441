//! The MAAS provider, and what its tests share.

mod admission;
mod bad_input;
mod crashes;
mod credentials;
mod dns;
mod life_cycle;
mod ownership;
mod simulator;

use corten_lab::{Scenario, Tier, maas::IMAGE};
use serde_json::{Value, json};

pub const MACHINE: &str = "MaasMachine";
pub const CLUSTER: &str = "MaasCluster";

/// A running manager, free servers, and a provisioned cluster `c` with the given spec.
pub async fn cluster_with(servers: usize, spec: Value) -> Scenario {
    let mut s = crate::scenario(Tier::Api).await;
    s.maas.add_servers(servers);
    s.start().await;
    add_cluster(&s, "c", spec).await;
    s.api.play_provisioned(CLUSTER, "c").await;
    s
}

/// Likewise, with an endpoint of the user's own.
pub async fn cluster(servers: usize) -> Scenario {
    cluster_with(servers, own_endpoint()).await
}

pub fn own_endpoint() -> Value {
    json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } })
}

pub async fn add_cluster(s: &Scenario, name: &str, mut spec: Value) {
    spec["dnsDomain"] = spec.get("dnsDomain").cloned().unwrap_or(json!("maas"));
    s.api.play_cluster(json!({ "kind": CLUSTER, "metadata": { "name": name }, "spec": spec }), json!({})).await;
}

/// A MaasMachine that any server fits, with `spec` laid over it.
pub fn machine(name: &str, spec: Value) -> Value {
    let mut whole = json!({ "image": IMAGE, "minCPU": 1, "minMemory": 1024 });
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": whole })
}

pub async fn add(s: &Scenario, name: &str, spec: Value) {
    s.api.play_machine("c", machine(name, spec), json!({})).await;
}

/// Adds a machine, waits until it is ready, and returns its server.
pub async fn running(s: &Scenario, name: &str, spec: Value) -> String {
    add(s, name, spec).await;
    server_of(s, name).await
}

pub async fn server_of(s: &Scenario, name: &str) -> String {
    s.api.until_ready(MACHINE, name).await["spec"]["systemID"].as_str().unwrap().into()
}

pub async fn remove(s: &Scenario, name: &str) {
    s.api.delete(MACHINE, name).await;
    s.api.until_gone(MACHINE, name).await;
}

pub fn held(s: &Scenario) -> Vec<String> {
    s.maas.read(|state| state.held().iter().map(|server| server.id.clone()).collect())
}

pub async fn until_none_held(s: &Scenario) {
    s.maas.until("no server is held", |state| state.held().is_empty()).await;
}
