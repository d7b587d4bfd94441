//! The plain HTTP listeners: health probes and metrics.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::sync::watch::Receiver;

/// `Ok` when ready, or else what is missing.
pub type Readiness = Result<(), String>;

pub fn health(readiness: Receiver<Readiness>) -> Router {
    let ready = async move || match readiness.borrow().clone() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(missing) => (StatusCode::SERVICE_UNAVAILABLE, missing + "\n"),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

pub fn metrics(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let scrape = async move || {
        let mut text = String::new();
        let status = encode(&mut text, &registry).map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK);
        (status, [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    Router::new().route("/metrics", get(scrape))
}
