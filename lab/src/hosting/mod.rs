//! What a hosted control plane needs of a management cluster that has no nodes: a load balancer, and something to run
//! its Deployment. One set of processes stands for all of a Deployment's replicas.

mod data_store;
mod pod;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, Result};
pub use data_store::{DataStore, stored_keys};
use pod::Pod;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use crate::{Api, Lab, kubernetes::Access, name};

/// Stops everything when dropped.
pub struct Hosting {
    lab: Arc<Lab>,
    api: Api,
    tasks: JoinSet<()>,
}

impl Hosting {
    /// Gives each Service of a namespace an address, and runs no pods.
    pub fn balancing(lab: Arc<Lab>, api: Api) -> Self {
        let mut hosting = Self { lab, api: api.clone(), tasks: JoinSet::new() };
        hosting.tasks.spawn(each(api, "Service", balance));
        hosting
    }

    pub fn with_pods(mut self) -> Self {
        let lab = self.lab.clone();
        self.tasks
            .spawn(each(self.api.clone(), "Deployment", move |api, deployment| run(lab.clone(), api, deployment)));
        self
    }

    /// A client that has only this kubeconfig to go by.
    pub async fn enter(&self, kubeconfig: &str) -> Result<Api> {
        let server = crate::kubernetes::documents(kubeconfig)[0]["clusters"][0]["cluster"]["server"].clone();
        let endpoint = server.as_str().and_then(|url| url.strip_prefix("https://")).context("no server")?;
        let port = self.lab.network.reach(endpoint).await?.port;
        Ok(Access::of(kubeconfig, &format!("https://127.0.0.1:{port}"))?.api("kube-system"))
    }
}

/// Runs one task for each object of a kind. Its channel closes when the object goes.
async fn each<F: Future<Output = Result<()>> + Send + 'static>(
    api: Api,
    kind: &'static str,
    task: impl Fn(Api, watch::Receiver<Value>) -> F,
) {
    let (mut objects, mut tasks) = (HashMap::<String, watch::Sender<Value>>::new(), JoinSet::new());
    let mut visit = |name: &str, object: Option<Value>| {
        match (object, objects.get(name)) {
            (None, _) => drop(objects.remove(name)),
            (Some(object), Some(known)) => drop(known.send_replace(object)),
            (Some(object), None) => {
                let work =
                    task(api.clone(), objects.entry(name.into()).or_insert(watch::Sender::new(object)).subscribe());
                tasks.spawn(async move { work.await.inspect_err(|error| eprintln!("a {kind} failed: {error:#}")) });
            }
        }
        None::<()>
    };
    while api.follow(kind, &mut visit).await.is_err() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

async fn balance(api: Api, service: watch::Receiver<Value>) -> Result<()> {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let service = service.borrow().clone();
    if service["spec"]["type"] == "LoadBalancer" && service["status"]["loadBalancer"]["ingress"].is_null() {
        let address = std::net::Ipv4Addr::from_bits(0xC612_0000 + NEXT.fetch_add(1, Ordering::Relaxed));
        let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": address }] } } });
        api.try_patch("Service", &format!("{}/status", name(&service)), status).await?;
    }
    Ok(())
}

async fn run(lab: Arc<Lab>, api: Api, mut changes: watch::Receiver<Value>) -> Result<()> {
    let mut running: Option<(Value, Pod)> = None;
    let name = name(&changes.borrow()).to_owned();
    let stop = async |running: &mut Option<_>| {
        if running.take().is_some() {
            api.delete("Pod", &name).await;
        }
    };
    loop {
        let deployment = changes.borrow_and_update().clone();
        let (template, replicas) = (&deployment["spec"]["template"], &deployment["spec"]["replicas"]);
        if *replicas == 0 {
            stop(&mut running).await;
        } else if running.as_ref().is_none_or(|(started, _)| started != template) {
            let metadata = json!({ "name": name, "labels": template["metadata"]["labels"] });
            let spec = json!({ "containers": [{ "name": "processes", "image": "none" }] });
            api.try_apply(&json!({ "kind": "Pod", "metadata": metadata, "spec": spec }), "").await?;
            let pod = Pod::start(&api, &deployment).await?;
            lab.network.listen(&pod.endpoint, Arc::downgrade(&pod.server));
            running = Some((template.clone(), pod));
        }
        api.play_rollout(&deployment).await;
        if changes.changed().await.is_err() {
            stop(&mut running).await;
            return Ok(());
        }
    }
}

impl Api {
    /// Says that all of a Deployment's pods are up to date and ready, unless it has gone.
    pub async fn play_rollout(&self, deployment: &Value) {
        let mut status = json!({ "observedGeneration": deployment["metadata"]["generation"] });
        for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
            status[count] = deployment["spec"]["replicas"].clone();
        }
        let _ =
            self.try_patch("Deployment", &format!("{}/status", name(deployment)), json!({ "status": status })).await;
    }
}
