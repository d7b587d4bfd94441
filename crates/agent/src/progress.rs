//! How far a task has got, and the way to stop it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Default)]
struct Shared {
    step: Mutex<(String, Option<u64>)>,
    bytes: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    pub fn begin(&self, step: impl Into<String>, bytes: Option<u64>) {
        self.0.bytes.store(0, Relaxed);
        *self.0.step.lock() = (step.into(), bytes);
        crate::say(self.describe());
    }

    pub fn add(&self, bytes: u64) {
        self.0.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn describe(&self) -> String {
        match (&*self.0.step.lock(), self.0.bytes.load(Relaxed) >> 20) {
            ((step, _), _) if step.is_empty() => "starting".into(),
            ((step, _), 0) => step.clone(),
            ((step, Some(all)), done) => format!("{step}, {done} of {} MiB", all >> 20),
            ((step, None), done) => format!("{step}, {done} MiB so far"),
        }
    }

    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    pub fn go_on(&self) -> Result<()> {
        ensure!(!self.0.cancelled.load(Relaxed), "the order was withdrawn");
        Ok(())
    }
}
