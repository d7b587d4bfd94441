//! The engine for BareMetalHosts, with simulated BMCs and the real agent.

mod agents;
mod bmcs;
mod life_cycle;
mod machines;
mod peers;
mod safety;

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use corten_lab::{
    Scenario, Tier, condition,
    operator::HOST,
    rack::{Booted, Profile, Server, disks},
    reason,
};
use serde_json::{Value, json};

use crate::assert_says;

const DATA: &[u8] = b"somebody's only copy";

pub async fn site(flags: &[&str]) -> Scenario {
    let mut s = crate::scenario(Tier::Api).await;
    s.start_booting(flags).await;
    s
}

/// Waits until the host has settled in this state, with its latest spec.
async fn until_state(s: &Scenario, host: &str, state: &str) -> Value {
    let settled = |it: &Value| {
        let ready = condition(it, "Ready");
        it["status"]["provisioning"]["state"] == state
            && ready["status"] == "True"
            && ready["observedGeneration"] == it["metadata"]["generation"]
    };
    s.api.until(HOST, host, settled).await
}

/// Waits until the host asks for consent, with its latest spec.
async fn until_asking(s: &Scenario, host: &str) {
    let is_current = |it: &Value| condition(it, "Ready")["observedGeneration"] == it["metadata"]["generation"];
    s.api.until(HOST, host, |it| reason(it, "Ready") == "ConsentNeeded" && is_current(it)).await;
}

async fn set(s: &Scenario, host: &str, spec: Value) {
    s.api.patch(HOST, host, json!({ "spec": spec })).await;
}

/// A host that is inspected and off.
pub async fn available(s: &Scenario, name: &str) -> Arc<Server> {
    let server = s.rack.add_host(name, Profile::default(), |_| {}).await;
    until_state(s, name, "available").await;
    s.api.until(HOST, name, |host| !record(host).contains("boot")).await;
    server
}

/// Asks for the system `node` in a new host's manifest.
fn with_image(s: &Scenario) -> impl FnOnce(&mut Value) + use<> {
    let image = s.rack.images.system("node");
    |host| (host["spec"]["image"], host["spec"]["online"]) = (image, json!(true))
}

pub async fn until_runs(s: &Scenario, server: &Server, system: &str) -> Value {
    server.bmc.until(|state| state.is_on && state.boots.last() == Some(&Booted::System(system.into()))).await;
    until_state(s, &server.name, "provisioned").await
}

/// A host that runs the system `node` for a consumer.
pub async fn in_use(s: &Scenario, name: &str) -> Arc<Server> {
    let server = s.rack.add_host(name, Profile::default(), with_image(s)).await;
    set(s, name, json!({ "consumerRef": { "kind": "Workload", "name": "w" } })).await;
    until_runs(s, &server, "node").await;
    server
}

fn record(host: &Value) -> &str {
    host["metadata"]["annotations"]["corten/host"].as_str().unwrap_or_default()
}

fn system_on(server: &Server, disk: &str) -> Option<String> {
    disks::installed(&server.machine.drive(disk)).map(|installed| installed.system)
}

pub fn put_data(server: &Server, disk: &str) {
    File::options().write(true).open(server.machine.drive(disk)).unwrap().write_all_at(DATA, 0).unwrap();
}

pub fn has_data(server: &Server, disk: &str) -> bool {
    let mut start = [0; DATA.len()];
    File::open(server.machine.drive(disk)).unwrap().read_exact_at(&mut start, 0).unwrap();
    start == DATA
}

/// Runs `work`, and then checks that the server has been neither switched nor given anything.
pub async fn untouched(s: &Scenario, server: &Server, work: impl Future<Output = ()>) {
    let before = server.bmc.faults.writes().len();
    work.await;
    s.settles().await;
    assert_eq!(server.bmc.faults.writes()[before..].iter().map(|call| &call.body).collect::<Vec<_>>(), [""; 0]);
}
