//! Passes, errors and durations under Beskar7's own names, so that its dashboards and alerts keep working.

use std::sync::Arc;

use corten_controller::Wiring;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

type Labels = [(&'static str, String); 3];

pub fn count(wiring: &mut Wiring) {
    let (passes, errors) = <(Family<Labels, Counter>, Family<Labels, Counter>)>::default();
    let seconds =
        Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
    let registry = wiring.manager.registry_under("beskar7_controller");
    registry.register("reconciliation", "Passes over an object, by outcome", passes.clone());
    registry.register("reconciliation_duration_seconds", "How long a pass took", seconds.clone());
    registry.register("errors", "Passes that ended in a fault or a failed request", errors.clone());
    wiring.observer = Some(Arc::new(move |kind, meta, outcome, took| {
        let labels = |name, value: &str| {
            [("controller", kind.name.to_lowercase()), (name, value.into()), ("namespace", meta.namespace.clone())]
        };
        let trouble = outcome.err().filter(|wait| wait.is_trouble());
        let ended =
            labels("outcome", if trouble.is_some() { "error" } else { outcome.map_or("requeue", |()| "success") });
        passes.get_or_create(&ended).inc();
        seconds.get_or_create(&ended).observe(took.as_secs_f64());
        let sort = trouble.map(|wait| match wait.reason {
            reason if reason.starts_with("Invalid") => "validation",
            reason if reason.starts_with("BMC") => "connection",
            reason if reason.starts_with("Power") => "power",
            "InstallTimedOut" => "timeout",
            "AttemptFailed" | "GaveUp" => "boot",
            _ if wait.is_retried() => "transient",
            _ => "unknown",
        });
        sort.into_iter().for_each(|sort| _ = errors.get_or_create(&labels("error_type", sort)).inc());
    }));
}
