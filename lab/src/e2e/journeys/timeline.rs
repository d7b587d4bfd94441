//! Shows how long each stage of a journey took, and whose time that was.

use std::{collections::BTreeMap, time::Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// The manager.
    Corten,
    /// Our boot image, with its kernel.
    Agent,
    /// The BMC's too.
    Firmware,
    /// The node's operating system.
    System,
    /// Cluster API, kubeadm, the kubelet and pods.
    Kubernetes,
}

pub struct Timeline {
    last: Instant,
    totals: BTreeMap<Share, f64>,
}

impl Timeline {
    pub fn start(title: &str) -> Self {
        eprintln!("{title}");
        Self { last: Instant::now(), totals: BTreeMap::new() }
    }

    /// A stage starts where the one before it ended.
    pub fn end(&mut self, share: Share, stage: &str) {
        self.end_at(Instant::now(), share, stage);
    }

    pub fn end_at(&mut self, end: Instant, share: Share, stage: &str) {
        let seconds = end.saturating_duration_since(self.last).as_secs_f64();
        self.last = self.last.max(end);
        *self.totals.entry(share).or_default() += seconds;
        eprintln!("{seconds:>7.1} s  {:10}  {stage}", format!("{share:?}"));
    }

    pub fn finish(self) {
        let shares = Vec::from_iter(self.totals.iter().map(|(share, seconds)| format!("{share:?} {seconds:.0}")));
        eprintln!("{:>7.1} s  in all: {}", self.totals.values().sum::<f64>(), shares.join(", "));
    }
}
