//! A Redfish client for provisioning servers.
//!
//! Nearly all of Redfish is optional, so it follows links, reads every field as if it might be missing, and tries the
//! known ways of making a change in turn. It asks who the vendor is only where a BMC offers something that then fails.

mod boot;
mod error;
mod http;
mod inventory;
mod media;
mod session;
mod system;
mod tls;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

pub use boot::{Mode, Source};
pub use error::Error;
pub use inventory::{Inventory, Nic};
use parking_lot::Mutex;
pub use session::Credentials;
pub use system::{Power, Reset, System};
pub use tls::Trust;
use url::{Origin, Url};

#[derive(Clone, Copy)]
pub struct Timing {
    /// For one request, or one task.
    pub request: Duration,
    /// Between tries of a write that the BMC is too busy for, and between looks at a task.
    pub pause: Duration,
    /// Before credentials that were refused are sent again.
    pub lockout: Duration,
}

/// What servers share: a queue and a session for each BMC, and an HTTP client for each way of trusting one.
pub struct Pool {
    timing: Timing,
    queues: Mutex<HashMap<Origin, Weak<session::Queue>>>,
    clients: Mutex<HashMap<Trust, Weak<reqwest::Client>>>,
}

/// One server behind a BMC.
pub struct Bmc {
    /// The BMC, with the system's path if the user gave one.
    address: Url,
    system_path: Mutex<Option<String>>,
    credentials: Credentials,
    client: Arc<reqwest::Client>,
    queue: Arc<session::Queue>,
    timing: Timing,
}

impl Pool {
    pub fn new(timing: Timing) -> Self {
        Self { timing, queues: Mutex::default(), clients: Mutex::default() }
    }

    /// Sends nothing yet.
    pub fn connect(&self, address: Url, trust: Trust, credentials: Credentials) -> Result<Bmc, Error> {
        let client = shared(&self.clients, trust.clone(), || http::client(&trust, self.timing))?;
        let queue = shared(&self.queues, address.origin(), || Ok(session::Queue::default()))?;
        Ok(Bmc { address, system_path: Mutex::default(), credentials, client, queue, timing: self.timing })
    }

    /// Ends every session, since a BMC has room for only a few.
    pub async fn log_out(&self) {
        let queues: Vec<_> = self.queues.lock().values().filter_map(Weak::upgrade).collect();
        let all = queues.into_iter().map(|queue| async move { queue.lock().await.log_out().await });
        tokio::task::JoinSet::from_iter(all).join_all().await;
    }
}

fn shared<K: Eq + std::hash::Hash, V>(
    all: &Mutex<HashMap<K, Weak<V>>>,
    key: K,
    make: impl FnOnce() -> Result<V, Error>,
) -> Result<Arc<V>, Error> {
    let mut all = all.lock();
    if let Some(present) = all.get(&key).and_then(Weak::upgrade) {
        return Ok(present);
    }
    if all.len() == all.capacity() {
        all.retain(|_, value| value.strong_count() > 0);
    }
    let made = Arc::new(make()?);
    all.insert(key, Arc::downgrade(&made));
    Ok(made)
}
