//! What the Prometheus operator and Grafana's sidecar pick up.

use anyhow::Result;
use corten_api::{
    Kind, Resource,
    loose::{ConfigMap, Manifest, Service},
};
use serde_json::{Value, json};

use super::manifests::{Installation, NAME, pod_labels};

const GROUP: &str = "monitoring.coreos.com";
const METRICS: &str = "corten-metrics";

pub fn manifests(installation: &Installation) -> Result<Vec<Manifest>> {
    let rules: Value = serde_saphyr::from_str(include_str!("../../../../monitoring/alerts.yaml"))?;
    let dashboard = json!({ "corten.json": include_str!("../../../../monitoring/dashboard.json") });
    let service = json!({ "selector": pod_labels(), "ports": [{ "name": "metrics", "port": 8080 }] });
    // Metrics have a `namespace` of their own.
    let monitor = json!({ "selector": { "matchLabels": pod_labels() }, "endpoints": [{ "port": "metrics", "honorLabels": true }] });
    let manifest = |kind, name, object| installation.manifest(kind, name, object);
    Ok(vec![
        manifest(Service::KIND, METRICS, json!({ "metadata": { "labels": pod_labels() }, "spec": service })),
        manifest(Kind::new(GROUP, "v1", "ServiceMonitor", "servicemonitors"), NAME, json!({ "spec": monitor })),
        manifest(Kind::new(GROUP, "v1", "PrometheusRule", "prometheusrules"), NAME, json!({ "spec": rules })),
        manifest(ConfigMap::KIND, "corten-dashboard", json!({ "data": dashboard })).labelled("grafana_dashboard", "1"),
    ])
}
