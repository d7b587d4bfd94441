//! Connections to workload clusters. One lasts as long as some object holds it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use corten_api::{
    Key,
    core::{Node, Secret},
};
use corten_controller::{Cache, Index, Kube, Leadership, Manager, Secrets, Selection, Wait, Waker};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::node;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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
            Ok(false) => Err(Wait::queued("APIServerNotReady", "Connecting to the workload cluster")),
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
        let kube = Kube::new(config(&secret).await?, self.leadership.clone())?;
        let nodes = Cache::new(kube.clone(), Selection::default());
        let lookup = nodes.index(node::lookup_values);
        let watch = AbortOnDropHandle::new(tokio::spawn(nodes.clone().follow()));
        let workload = Arc::new(Workload { kube, nodes, lookup, secret, _watch: watch });
        open.retain(|_, workload| workload.strong_count() > 0);
        open.insert(cluster.clone(), Arc::downgrade(&workload));
        Ok(workload)
    }
}

async fn config(secret: &Secret) -> anyhow::Result<kube::Config> {
    let text = secret.text("value").context("it has no key `value`")?;
    // The parser's own message quotes the text, which holds a private key.
    let kubeconfig = Kubeconfig::from_yaml(text).ok().context("its `value` is not a kubeconfig")?;
    ensure!(
        is_self_contained(&kubeconfig),
        "its kubeconfig runs a program or reads a file, which corten does not allow"
    );
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Ok(config)
}

/// Whoever can write the Secret must not thereby run commands as the manager, or be sent its token.
fn is_self_contained(kubeconfig: &Kubeconfig) -> bool {
    let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    clusters.all(|cluster| cluster.certificate_authority.is_none())
        && users.all(|user| {
            user.exec.is_none()
                && user.auth_provider.is_none()
                && [&user.token_file, &user.client_certificate, &user.client_key].iter().all(|path| path.is_none())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_may_not_run_programs_or_read_files() {
        let allowed = |user: &str| {
            is_self_contained(&Kubeconfig::from_yaml(&format!("users: [{{name: a, user: {user}}}]")).unwrap())
        };
        assert!(allowed("{token: abc}"));
        for user in
            ["{tokenFile: /token}", "{client-key: /key}", "{exec: {command: login}}", "{auth-provider: {name: gcp}}"]
        {
            assert!(!allowed(user), "{user}");
        }
    }
}
