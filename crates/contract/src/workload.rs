//! Connections to workload clusters. One lasts as long as some object holds it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use corten_api::{
    Key,
    core::{Node, Secret},
};
use corten_controller::{Cache, Index, Kube, Leadership, Manager, Secrets, Selection, Wait, Waker};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{kubeconfig, node};

#[derive(Clone)]
pub struct Workloads {
    secrets: Secrets,
    leadership: Leadership,
    open: Arc<Mutex<HashMap<Key, Weak<Workload>>>>,
}

pub struct Workload {
    pub kube: Kube,
    pub nodes: Cache<Node>,
    pub(crate) lookup: Index<Node>,
    secret: Arc<Secret>,
    _watch: AbortOnDropHandle<()>,
}

impl Workloads {
    pub fn new(manager: &Manager) -> Self {
        Self { secrets: manager.secrets.clone(), leadership: manager.leadership.clone(), open: Arc::default() }
    }

    /// Connects, keeping the connection in `held`, and succeeds once the cluster's Nodes are being watched.
    pub async fn reach<'a>(
        &self,
        cluster: &Key,
        held: &'a mut Option<Arc<Workload>>,
        waker: &Waker,
    ) -> Result<&'a Workload, Wait> {
        let key = Key::new(cluster.namespace(), &format!("{}-kubeconfig", cluster.name()));
        let Some(secret) = self.secrets.get(&key, waker).await? else {
            *held = None;
            return Err(Wait::on(
                "WaitingForKubeconfig",
                format!("Waiting for the control plane provider to write Secret {}", key.name()),
            ));
        };
        let workload = held.insert(self.shared(cluster, secret).await.map_err(|error| {
            Wait::fault(
                "KubeconfigUnusable",
                format!("Secret {} cannot be used: {error}; correct or delete it", key.name()),
            )
        })?);
        match workload.nodes.health(waker) {
            Ok(true) => Ok(workload),
            Ok(false) => Err(Wait::connecting("APIServerNotReady", "Connecting to the workload cluster")),
            Err(why) => Err(Wait::outage(
                "APIServerNotReady",
                format!(
                    "The workload cluster's API does not answer ({why}). That is normal until the first control plane machine has booted; after that, check that the manager can resolve and reach the endpoint"
                ),
            )),
        }
    }

    async fn shared(&self, cluster: &Key, secret: Arc<Secret>) -> anyhow::Result<Arc<Workload>> {
        let mut open = self.open.lock().await;
        if let Some(workload) = open.get(cluster).and_then(Weak::upgrade).filter(|old| old.secret.data == secret.data) {
            return Ok(workload);
        }
        let kube = kubeconfig::connect(&secret, "value", self.leadership.clone()).await?;
        let nodes = Cache::new(kube.clone(), Selection::default());
        let lookup = nodes.index(node::lookup_values);
        let watch = AbortOnDropHandle::new(tokio::spawn(nodes.clone().follow()));
        let workload = Arc::new(Workload { kube, nodes, lookup, secret, _watch: watch });
        open.retain(|_, workload| workload.strong_count() > 0);
        open.insert(cluster.clone(), Arc::downgrade(&workload));
        Ok(workload)
    }
}
