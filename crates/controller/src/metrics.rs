//! The harness's Prometheus metrics. Every label has a small, fixed set of values.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use corten_api::{Kind, Meta};
use http::Method;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{Error, Wait};

pub const PREFIX: &str = "corten";

/// Is told of each pass, for metrics under another project's names.
pub type Observer = Arc<dyn Fn(Kind, &Meta, Result<(), &Wait>, Duration) + Send + Sync>;

type Labels<const N: usize> = [(&'static str, &'static str); N];

struct Metrics {
    passes: Family<Labels<2>, Counter>,
    errors: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
    objects: Family<Labels<2>, Gauge>,
    unreadable: Family<Labels<1>, Counter>,
    requests: Family<Labels<2>, Counter>,
    leader: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    passes: Family::default(),
    errors: Family::default(),
    seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
    objects: Family::default(),
    unreadable: Family::default(),
    requests: Family::default(),
    leader: Gauge::default(),
});

pub fn registry() -> Registry {
    let mut root = Registry::default();
    let registry = root.sub_registry_with_prefix(PREFIX);
    let all = &*METRICS;
    registry.register("reconciles", "Passes over an object, by result", all.passes.clone());
    registry.register("reconcile_errors", "Passes that ended in a fault or a failed request", all.errors.clone());
    registry.register("reconcile_duration_seconds", "How long a pass took", all.seconds.clone());
    registry.register("objects", "Objects by the reason of their Ready condition", all.objects.clone());
    registry.register("unreadable_objects", "Versions of objects that could not be read", all.unreadable.clone());
    registry.register("kubernetes_requests", "Requests to API servers, other than watches", all.requests.clone());
    registry.register("leader", "1 while this replica reconciles", all.leader.clone());
    root
}

pub fn pass(kind: Kind, outcome: Result<(), &Wait>, took: Duration) {
    let kind = ("kind", kind.name);
    let result = match outcome {
        Ok(()) => "done",
        Err(wait) if wait.is_trouble() => {
            METRICS.errors.get_or_create(&[kind, ("reason", wait.reason)]).inc();
            "error"
        }
        Err(_) => "waiting",
    };
    METRICS.passes.get_or_create(&[kind, ("result", result)]).inc();
    METRICS.seconds.get_or_create(&[kind]).observe(took.as_secs_f64());
}

/// Counts one object under a reason for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(kind: Kind, reason: &'static str) -> Self {
        let gauge = METRICS.objects.get_or_create(&[("kind", kind.name), ("reason", reason)]).clone();
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub fn unreadable_object(kind: Kind) {
    METRICS.unreadable.get_or_create(&[("kind", kind.name)]).inc();
}

pub fn kubernetes_request(method: Method, error: Option<&Error>) {
    let result = match error {
        None => "ok",
        Some(error) if error.is_conflict() => "conflict",
        Some(error) if error.is_not_found() => "not_found",
        Some(_) => "error",
    };
    let verb = if method == Method::GET { "read" } else { "write" };
    METRICS.requests.get_or_create(&[("verb", verb), ("result", result)]).inc();
}

pub fn leading() {
    METRICS.leader.set(1);
}
