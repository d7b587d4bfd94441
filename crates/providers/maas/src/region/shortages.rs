//! Remembers which constraints no server meets, so that all the machines waiting for one share a single question.

use std::{collections::HashMap, time::Duration};

use corten_controller::Wait;
use corten_maas_client::Constraints;
use parking_lot::Mutex;
use tokio::time::Instant;

/// After this, nobody is waiting any more.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Shortages(Mutex<HashMap<Constraints, (Instant, Wait)>>);

impl Shortages {
    /// How long ago MAAS last had no such server, and what it said.
    pub fn get(&self, constraints: &Constraints) -> Option<(Duration, Wait)> {
        self.0.lock().get(constraints).map(|(at, wait)| (at.elapsed(), wait.clone()))
    }

    pub fn note(&self, constraints: &Constraints, wait: Wait) {
        let mut shortages = self.0.lock();
        shortages.retain(|_, (at, _)| at.elapsed() < FORGET_AFTER);
        shortages.insert(constraints.clone(), (Instant::now(), wait));
    }

    pub fn end(&self, constraints: &Constraints) {
        self.0.lock().remove(constraints);
    }
}
