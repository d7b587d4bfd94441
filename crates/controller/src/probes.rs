//! The plain HTTP listeners: health probes and metrics.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::get};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{net::TcpListener, sync::watch::Receiver};

/// `Ok` when ready, or else what is missing.
pub type Readiness = Result<(), String>;

pub async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // "Every address" on a host with no IPv6.
        Err(error) if address.ip().is_unspecified() && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    listener.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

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
