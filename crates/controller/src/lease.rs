//! Leader election. It trusts no wall clock, and every write carries the resourceVersion that it was decided on.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key, Meta,
    core::{Lease, LeaseSpec},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::{Cache, Error, Kube, Patch, Selection, Signal, cache::Load};

/// Whether this replica may write. Ask just before each write: a process can be frozen for any length of time.
#[derive(Clone)]
pub struct Leadership(Option<Arc<Mutex<Instant>>>);

impl Leadership {
    pub fn uncontested() -> Self {
        Self(None)
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| Instant::now() < *deadline.lock())
    }
}

pub(crate) struct Election {
    pub leases: Cache<Lease>,
    key: Key,
    identity: String,
    duration: Duration,
    deadline: Arc<Mutex<Instant>>,
}

impl Election {
    pub fn new(kube: Kube, key: Key, duration: Duration) -> Self {
        let leases = Cache::new(kube, Selection::named(&key));
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "corten".into());
        let identity = format!("{host}_{}", corten_pki::random_token());
        Self { leases, key, identity, duration, deadline: Arc::new(Mutex::new(Instant::now())) }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(Some(self.deadline.clone()))
    }

    pub async fn win(&self) {
        info!(lease = %self.key, "waiting for the Lease");
        self.leases.loaded(Load::Listed).await;
        let signal = Arc::new(Signal::default());
        let mut last_seen = None;
        loop {
            let lease = self.leases.get(&self.key, &signal.waker());
            // A Lease that was deleted may still have a holder who has not noticed.
            let rival = lease.as_ref().or(last_seen.as_ref()).map(|lease| &lease.spec);
            if let Some(rival) =
                rival.filter(|spec| !spec.holder_identity.is_empty() && spec.holder_identity != self.identity)
            {
                let silence = Duration::from_secs(rival.lease_duration_seconds);
                last_seen = lease.clone().or(last_seen);
                if timeout(silence, signal.wait()).await.is_ok() {
                    continue;
                }
            }
            match self.claim(lease.as_deref()).await {
                Ok(()) => return info!(lease = %self.key, "leading"),
                Err(error) if error.is_conflict() => {}
                Err(error) => warn!(lease = %self.key, "cannot take the Lease: {error}"),
            }
            let _ = timeout(self.duration / 5, signal.wait()).await;
        }
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn hold(&self) {
        loop {
            let deadline = *self.deadline.lock();
            let renew = async {
                sleep(self.duration / 7).await;
                let lease = self.leases.peek(&self.key);
                if lease.as_ref().is_some_and(|lease| lease.spec.holder_identity != self.identity)
                    || Instant::now() >= deadline
                {
                    return false;
                }
                if let Err(error) = self.claim(lease.as_deref()).await {
                    warn!(lease = %self.key, "cannot renew the Lease: {error}");
                }
                true
            };
            if timeout_at(deadline, renew).await != Ok(true) {
                *self.deadline.lock() = Instant::now();
                return;
            }
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) {
        *self.deadline.lock() = Instant::now();
        if let Some(lease) = self.leases.peek(&self.key).filter(|lease| lease.spec.holder_identity == self.identity) {
            let vacate = self.leases.patch(&lease.metadata, Patch::Merge(json!({ "spec": { "holderIdentity": "" } })));
            let _ = timeout(Duration::from_secs(2), vacate).await;
        }
    }

    async fn claim(&self, lease: Option<&Lease>) -> Result<(), Error> {
        let sent = Instant::now();
        let spec = LeaseSpec {
            holder_identity: self.identity.clone(),
            lease_duration_seconds: self.duration.as_secs_f64().ceil() as u64,
            renew_time: format!("{:.6}", Timestamp::now()),
        };
        match lease {
            Some(lease) => self.leases.patch(&lease.metadata, Patch::Merge(json!({ "spec": spec }))).await?,
            None => self.leases.create(&Lease { metadata: Meta::named(&self.key), spec, ..Lease::default() }).await?,
        };
        // The last third is left for a write that was let through just in time to land.
        *self.deadline.lock() = sent + self.duration * 2 / 3;
        Ok(())
    }
}
