//! A management cluster made of local processes, with simulated hardware. For development only.
//!
//! It shares no code with the product, listens and dials on loopback only (but for Cluster API's webhook listeners,
//! which have no address flag), and leaves no process behind.

pub mod clusterctl;
pub mod faults;
pub mod fuzz;
pub mod hosting;
pub mod kubernetes;
pub mod maas;
pub mod manager;
pub mod metal;
mod network;
pub mod operator;
pub mod pki;
mod play;
mod process;
mod promises;
pub mod rack;
mod scenario;
mod server;
pub mod systems;
pub mod tools;

use std::{sync::LazyLock, time::Duration};

pub use kubernetes::{Api, Lab, Tier};
pub use play::{BOOTSTRAP_DATA, adopt};
pub use process::{Process, free_port, memory, poll, scratch};
pub use scenario::{Scenario, condition, list, name, reason, secret_text};

/// How long anything may take before the lab gives up on it.
pub static PATIENCE: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_secs(setting("CORTEN_PATIENCE_SECONDS").unwrap_or(240)));

fn setting(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// Runs what outlives a test, since each test has a runtime of its own.
static BACKGROUND: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime can be started"));

pub fn http() -> reqwest::ClientBuilder {
    // Connections belong to the runtime that opened them, so clients are never shared between tests.
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}
