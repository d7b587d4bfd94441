//! The Beskar7 provider, with simulated BMCs and the real agent.

mod admission;
mod claims;
mod images;
mod installers;
mod templates;

use std::sync::Arc;

use corten_lab::{
    Scenario, Tier, condition,
    rack::{Booted, Profile, Server, disks},
    reason,
};
use serde_json::{Value, json};

use crate::{
    assert_says,
    hosts::{has_data, put_data},
};

pub const HOST: &str = "PhysicalHost";
const MACHINE: &str = "Beskar7Machine";
pub const TEMPLATE: &str = "Beskar7MachineTemplate";

/// A manager, and a cluster `c` that is ready for machines.
pub async fn cluster(flags: &[&str]) -> Scenario {
    let mut s = crate::scenario(Tier::Api).await;
    s.start_booting(flags).await;
    let spec = json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } });
    s.api.play_cluster(json!({ "kind": "Beskar7Cluster", "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
    s.api.play_kubeconfig("c").await;
    s.api.play_provisioned("Beskar7Cluster", "c").await;
    s
}

pub async fn add_host(s: &Scenario, name: &str, shape: impl FnOnce(&mut Value)) -> Arc<Server> {
    let server = s.rack.add_physical_host(name, Profile::default(), shape).await;
    until_state(s, name, "Available").await;
    server
}

async fn until_state(s: &Scenario, host: &str, state: &str) -> Value {
    s.api.until(HOST, host, |it| it["status"]["state"] == state).await
}

/// A machine's spec for the disk image of a system `node`.
pub fn from_image(s: &Scenario) -> Value {
    let images = &s.rack.images;
    json!({ "imageURL": images.system("node")["url"], "osFamily": "ubuntu", "configURL": images.publish("node.yaml", "timezone: UTC\n") })
}

pub fn with(mut spec: Value, more: Value) -> Value {
    more.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
    spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    spec
}

/// A machine's name that no other test has, since Nodes are found by it and belong to no namespace.
fn m(s: &Scenario) -> &str {
    &s.api.namespace
}

pub async fn add_machine(s: &Scenario, name: &str, spec: Value) {
    s.api.play_machine("c", json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": spec }), json!({})).await;
}

async fn remove_machine(s: &Scenario, name: &str) {
    s.api.delete(MACHINE, name).await;
    s.api.until_gone(MACHINE, name).await;
}

pub fn template(name: &str, spec: Value) -> Value {
    json!({ "kind": TEMPLATE, "metadata": { "name": name }, "spec": { "template": { "spec": spec } } })
}

fn valid() -> Value {
    json!({ "imageURL": "https://images.invalid/node.iso", "osFamily": "kairos", "configURL": "https://images.invalid/node.yaml" })
}
