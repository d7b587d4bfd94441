//! Kubernetes Events, sent in the background so that they never slow a pass.

use corten_api::{Kind, Meta, core::EVENT};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use crate::Kube;

/// Past this many unsent events, new ones are only logged.
const BACKLOG: usize = 512;

#[derive(Clone, Copy)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<(String, Value)>);

impl Events {
    /// Also returns the future that sends them.
    pub fn new(kube: Kube) -> (Self, impl Future<Output = ()>) {
        let (sender, mut backlog) = mpsc::channel::<(String, Value)>(BACKLOG);
        let send = async move {
            while let Some((namespace, event)) = backlog.recv().await {
                if let Err(error) = kube.create::<IgnoredAny>(EVENT, &namespace, &event).await {
                    debug!("cannot record an event: {error}");
                }
            }
        };
        (Self(sender), send)
    }

    pub fn record(&self, kind: Kind, about: &Meta, severity: Severity, reason: &str, message: &str) {
        let severity = match severity {
            Severity::Normal => {
                info!(reason, "{message}");
                "Normal"
            }
            Severity::Warning => {
                warn!(reason, "{message}");
                "Warning"
            }
        };
        let now = Timestamp::now();
        let event = json!({
            "metadata": { "generateName": format!("{}-", about.name) },
            "involvedObject": {
                "apiVersion": kind.api_version(),
                "kind": kind.name,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": severity,
            "reason": reason,
            "message": message,
            "source": { "component": "corten" },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if kind.namespaced { &about.namespace } else { "default" };
        let _ = self.0.try_send((namespace.into(), event));
    }
}
