//! Whether MAAS is answering, and what to tell a person when it is not.

use std::{sync::Arc, time::Duration};

use corten_controller::{Interests, Wait, Waker};
use corten_maas_client::{Client, Endpoint, Error, Observer};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

use super::Common;

/// Words a failed call. `attempt` follows "Cannot".
pub fn failed<'a>(client: &'a Client, attempt: &'a str) -> impl Fn(Error) -> Wait + 'a {
    move |error| explain(client.endpoint(), attempt, &error)
}

fn explain(endpoint: &Endpoint, attempt: &str, error: &Error) -> Wait {
    let (reason, message) = match error {
        Error::CannotConnect(_) | Error::NoAnswer(_) => (
            "MaasUnreachable",
            format!("MAAS at {endpoint} does not answer ({error}); check MAAS_ENDPOINT, and that MAAS is up"),
        ),
        Error::Untrusted(_) => (
            "MaasCertificateUntrusted",
            format!(
                "The certificate of MAAS at {endpoint} is not trusted ({error}); put its CA in the credentials Secret as ca.crt"
            ),
        ),
        Error::Unauthorized { clock_skew } => {
            let cure = if *clock_skew { "set the clocks" } else { "put a current key in MAAS_API_KEY" };
            ("MaasUnauthorized", format!("Cannot sign in to MAAS at {endpoint}: {error}; {cure}"))
        }
        Error::NotTheApi(_) => {
            ("MaasEndpointWrong", format!("{endpoint} is not a MAAS API: {error}; correct MAAS_ENDPOINT"))
        }
        Error::Withheld | Error::Busy | Error::Refused { .. } => (
            "MaasRequestFailed",
            format!("Cannot {attempt}: {error}. Trying again; if this lasts, read MAAS's own log"),
        ),
    };
    Wait::outage(reason, message)
}

pub struct Health {
    common: Arc<Common>,
    endpoint: Endpoint,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outage: Option<(Instant, Wait)>,
    interests: Interests<()>,
}

impl Health {
    pub fn new(common: Arc<Common>, endpoint: Endpoint) -> Self {
        Self { common, endpoint, state: Mutex::default() }
    }

    pub fn outage(&self, waker: &Waker) -> Result<(), Wait> {
        let mut state = self.state.lock();
        state.interests.add((), waker);
        state.outage.as_ref().map_or(Ok(()), |(_, wait)| Err(wait.clone()))
    }

    /// Repeats a failure that has just been seen, so that a thousand machines do not each find it out.
    pub fn spare_maas(&self) -> Result<(), Wait> {
        match &self.state.lock().outage {
            Some((since, wait)) if since.elapsed() < self.common.settings.poll_interval / 2 => Err(wait.clone()),
            _ => Ok(()),
        }
    }
}

impl Observer for Health {
    fn may_write(&self) -> bool {
        self.common.leadership.holds()
    }

    fn finished(&self, call: &'static str, wrote: bool, outcome: Result<(), &Error>, took: Duration) {
        self.common.metrics.record(call, outcome, took);
        let trouble =
            outcome.err().filter(|error| !matches!(error, Error::Busy | Error::Refused { status: ..500, .. }));
        // A write can time out or fail because of one server's BMC, which is no outage.
        if wrote && trouble.is_some_and(|error| matches!(error, Error::NoAnswer(_) | Error::Refused { .. })) {
            return;
        }
        let outage = trouble.map(|error| (Instant::now(), explain(&self.endpoint, "read from MAAS", error)));
        let mut state = self.state.lock();
        if state.outage.as_ref().map(|(_, wait)| wait.reason) != outage.as_ref().map(|(_, wait)| wait.reason) {
            state.interests.wake_all();
        }
        state.outage = outage;
    }
}

pub struct Metrics {
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    seconds: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let seconds = Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.05, 3.0, 8))) as fn() -> _);
        let metrics = Self { requests: Family::default(), seconds };
        registry.register("maas_requests", "Requests to MAAS", metrics.requests.clone());
        registry.register("maas_request_duration_seconds", "How long MAAS took to answer", metrics.seconds.clone());
        metrics
    }

    fn record(&self, call: &'static str, outcome: Result<(), &Error>, took: Duration) {
        let result = match outcome {
            Ok(()) => "ok",
            Err(Error::Refused { status: ..500, .. }) => "refused",
            Err(_) => "error",
        };
        self.requests.get_or_create(&[("call", call), ("result", result)]).inc();
        self.seconds.get_or_create(&[("call", call)]).observe(took.as_secs_f64());
    }
}
