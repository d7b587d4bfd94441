//! The real binary against a real API server. One test binary, so that all tests share the labs.

mod beskar7;
mod cli;
mod guarantees;
mod harness;
mod hosted;
mod hosts;
mod install;
mod ipam;
mod journeys;
mod maas;
mod metal3;
mod packages;
mod reference;
mod schemas;
mod takeover;

use std::sync::Arc;

use corten_lab::{Lab, Scenario, Tier, fuzz::seeds, name};
use serde_json::Value;

const CORTEN: &str = env!("CARGO_BIN_EXE_corten");

async fn scenario(tier: Tier) -> Scenario {
    Scenario::new(Lab::shared(tier, CORTEN).await).await
}

/// For a test that changes what all namespaces share.
async fn private_lab() -> Arc<Lab> {
    Arc::new(Lab::start(Tier::Api, CORTEN.as_ref()).await.unwrap())
}

fn crds() -> Vec<Value> {
    let printed = std::process::Command::new(CORTEN).args(["install", "--print"]).output().unwrap();
    let mut objects = corten_lab::kubernetes::documents(&String::from_utf8(printed.stdout).unwrap());
    objects.retain(|object| object["kind"] == "CustomResourceDefinition");
    objects
}

/// The YAML blocks of a requirement.
fn examples(requirement: &str) -> Vec<String> {
    let text = std::fs::read_to_string(corten_lab::tools::shared(&format!("requirements/{requirement}"))).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.trim_start_matches(' ').strip_prefix("yaml")).map(Into::into).collect()
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}

/// Waits until exactly `count` Machines exist, all Running and none of them among `gone`.
async fn until_running(s: &Scenario, count: usize, gone: &[Value]) -> Vec<Value> {
    let fine =
        |machine: &&Value| machine["status"]["phase"] == "Running" && gone.iter().all(|old| name(old) != name(machine));
    s.api.until_all("Machine", |all| all.len() == count && all.iter().all(fine)).await
}

fn workers(machines: &[Value]) -> Vec<Value> {
    machines
        .iter()
        .filter(|machine| machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_null())
        .cloned()
        .collect()
}

/// What a random history is played against.
enum Adversity {
    /// The one manager is killed again and again.
    Restarts,
    /// A second manager runs beside it, with no Lease to keep them apart.
    Rival(#[expect(dead_code, reason = "it runs until it is dropped")] corten_lab::manager::Manager),
}

impl Adversity {
    /// Restarts the manager with watches that lag.
    async fn begin(s: &mut Scenario, seed: u64, lag_ms: u64) -> (Self, corten_lab::faults::Trap) {
        let lag =
            s.kubernetes.always("watch=1", corten_lab::faults::Fault::Lag(std::time::Duration::from_millis(lag_ms)));
        s.start().await;
        (if seed.is_multiple_of(2) { Self::Restarts } else { Self::Rival(s.launch.start().await.unwrap()) }, lag)
    }

    async fn strike(&self, s: &mut Scenario) {
        if matches!(self, Self::Restarts) {
            // Outside a test, the wait for the Lease outlasts the dead manager's last requests.
            s.kill();
            s.kubernetes.drained().await;
            s.start().await;
        }
    }
}
