//! Watches every server of a region in batches. What it has seen may be old, so it never justifies a write.
//!
//! A list costs MAAS a fixed 0.2 s, and 30 ms for each machine *returned*. So deploying servers are polled with a
//! filter that returns only those that have finished, and running ones are swept slowly.

use std::{collections::HashMap, sync::Arc, time::Duration};

use corten_controller::{Interests, Waker};
use corten_maas_client::{Client, Error, Machine, Power, Status, SystemId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Settings;

/// `None` when the server does not exist or is hidden from this user.
pub type Sighting = Option<Arc<Machine>>;

const FULL_BATCH: usize = 100;
/// Keeps the URL well under the 8 KB that MAAS's proxy takes.
const FILTERED_BATCH: usize = 500;
/// The sweep rests this many times as long as it worked, so it takes an eighth of one of MAAS's four workers.
const SWEEP_REST: u32 = 7;

pub struct Poller {
    client: Arc<Client>,
    interval: Duration,
    sweep_interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    servers: HashMap<SystemId, Entry>,
    interests: Interests<SystemId>,
}

#[derive(Default)]
struct Entry {
    watchers: usize,
    /// Someone is waiting for its first sighting.
    urgent: bool,
    seen: Option<(Instant, Sighting)>,
}

impl Entry {
    /// How many poll intervals a sighting stays good for. `None` leaves the server to the sweep.
    fn patience(&self) -> Option<u32> {
        let Some((_, sighting)) = &self.seen else { return self.urgent.then_some(0) };
        let server = sighting.as_ref().filter(|server| server.owner.is_some())?;
        match server.status {
            Status::Deployed if server.power_state != Power::Off => None,
            Status::Deploying if !server.ip_addresses.is_empty() => Some(20),
            Status::Allocated | Status::Deploying | Status::Releasing => Some(0),
            _ => Some(4),
        }
    }

    fn seen_at(&self) -> Option<Instant> {
        self.seen.as_ref().map(|(at, _)| *at)
    }

    fn is_deploying(&self) -> bool {
        matches!(&self.seen, Some((_, Some(server))) if server.status == Status::Deploying)
    }
}

/// Keeps a server polled for as long as it lives.
pub struct Watch {
    poller: Arc<Poller>,
    id: SystemId,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let servers = &mut self.poller.state.lock().servers;
        let Some(entry) = servers.get_mut(&self.id) else { return };
        entry.watchers -= 1;
        if entry.watchers == 0 {
            servers.remove(&self.id);
        }
    }
}

impl Poller {
    pub fn new(client: Arc<Client>, settings: &Settings) -> Self {
        Self {
            client,
            interval: settings.poll_interval,
            sweep_interval: settings.sweep_interval,
            state: Mutex::default(),
        }
    }

    /// Makes `held` a watch of this server, unless it is one already.
    pub fn watch(self: &Arc<Self>, id: &SystemId, urgent: bool, held: &mut Option<Watch>) {
        if held.as_ref().is_some_and(|watch| watch.id == *id && Arc::ptr_eq(&watch.poller, self)) {
            return;
        }
        {
            let mut state = self.state.lock();
            let entry = state.servers.entry(id.clone()).or_default();
            entry.watchers += 1;
            entry.urgent |= urgent;
        }
        *held = Some(Watch { poller: self.clone(), id: id.clone() });
    }

    /// The newest sighting, if there has been one. Wakes `waker` when another one differs.
    pub fn latest(&self, id: &SystemId, waker: &Waker) -> Option<Sighting> {
        let mut state = self.state.lock();
        state.interests.add(id.clone(), waker);
        state.servers.get(id)?.seen.as_ref().map(|(_, sighting)| sighting.clone())
    }

    pub fn note(&self, id: &SystemId, sighting: Sighting) {
        self.note_as_of(Instant::now(), id, sighting);
    }

    /// A slow list must not overwrite what was learnt while it ran.
    fn note_as_of(&self, asked: Instant, id: &SystemId, sighting: Sighting) {
        let state = &mut *self.state.lock();
        let Some(entry) = state.servers.get_mut(id).filter(|entry| entry.seen_at() <= Some(asked)) else { return };
        let before = entry.seen.replace((asked, sighting.clone()));
        if before.is_none_or(|(_, before)| before != sighting) {
            state.interests.wake(id);
        }
    }

    pub async fn run(self: Arc<Self>) {
        // Failures reach objects through the region's health.
        tokio::join!(self.poll_transitions(), self.sweep());
    }

    async fn poll_transitions(&self) {
        // Failures are rare, so only every third round asks for them.
        for with_failures in [true, false, false].into_iter().cycle() {
            let started = Instant::now();
            let deploying = self.oldest_first(|entry| entry.is_deploying());
            let outcomes: &[_] = if with_failures { &["deployed", "failed_deployment"] } else { &["deployed"] };
            for batch in deploying.chunks(FILTERED_BATCH) {
                for status in outcomes {
                    let _ = self.fetch(batch, Some(status)).await;
                }
            }
            let due = |entry: &Entry| {
                entry
                    .patience()
                    .is_some_and(|intervals| entry.seen_at().is_none_or(|at| at + self.interval * intervals <= started))
            };
            let due = self.oldest_first(due);
            // A small batch keeps the next round's filtered poll on time.
            let _ = self.fetch(&due[..due.len().min(FULL_BATCH / 2)], None).await;
            sleep_until(started + self.interval).await;
        }
    }

    async fn sweep(&self) {
        loop {
            let started = Instant::now();
            let unseen = self.oldest_first(|entry| entry.seen.is_none() && !entry.urgent);
            if !unseen.is_empty() && self.fetch(&unseen[..unseen.len().min(FULL_BATCH)], None).await.is_ok() {
                continue;
            }
            let overdue = |entry: &Entry| entry.seen_at().is_some_and(|at| at + self.sweep_interval <= started);
            if self.state.lock().servers.values().any(|entry| entry.patience().is_none() && overdue(entry)) {
                let settled = self.oldest_first(|entry| entry.patience().is_none());
                if self.fetch(&settled[..settled.len().min(FULL_BATCH)], None).await.is_ok() {
                    sleep(started.elapsed() * SWEEP_REST).await;
                }
            }
            sleep_until(started + self.interval / 3).await;
        }
    }

    fn oldest_first(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<SystemId> {
        let state = self.state.lock();
        let mut entries: Vec<_> = state.servers.iter().filter(|(_, entry)| wanted(entry)).collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.seen_at());
        entries.into_iter().map(|(id, _)| id.clone()).collect()
    }

    async fn fetch(&self, ids: &[SystemId], status: Option<&str>) -> Result<(), Error> {
        let asked = Instant::now();
        let listed = self.client.machines(ids, status).await?;
        let mut listed: HashMap<_, _> =
            listed.into_iter().map(|server| (server.system_id.clone(), Arc::new(server))).collect();
        for id in ids {
            let sighting = listed.remove(id);
            if sighting.is_some() || status.is_none() {
                self.note_as_of(asked, id, sighting);
            }
        }
        Ok(())
    }
}
