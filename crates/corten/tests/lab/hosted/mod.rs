//! Hosted control planes.

mod cluster;
mod engine;
mod provider;
mod storage;

use corten_lab::{
    Api, Scenario, Tier,
    hosting::{DataStore, Hosting},
    list, secret_text,
};
use serde_json::{Value, json};

const TENANT: &str = "TenantControlPlane";
const PLANE: &str = "StewardControlPlane";

/// A scenario with a load balancer, and an etcd of its own as the manager's usual DataStore.
pub struct Site {
    pub s: Scenario,
    store: DataStore,
    hosting: Hosting,
}

impl Site {
    async fn new(tier: Tier) -> Self {
        Self::on(crate::scenario(tier).await, DataStore::protected().await.unwrap()).await
    }

    pub async fn on(mut s: Scenario, store: DataStore) -> Self {
        let name = s.api.namespace.clone();
        s.api.apply(store.object(&name)).await;
        s.start_with(|launch| launch.args([format!("--datastore={name}")])).await;
        Self { hosting: Hosting::balancing(s.lab.clone(), s.api.clone()), s, store }
    }

    fn with_pods(self) -> Self {
        Self { hosting: self.hosting.with_pods(), ..self }
    }

    fn root(&self) -> corten_etcd::Client {
        root(&self.store)
    }

    async fn secret(&self, name: &str, key: &str) -> String {
        secret_text(&self.s.api.until("Secret", name, |_| true).await, key)
    }

    async fn enter(&self, kubeconfig: &str) -> Api {
        self.hosting.enter(kubeconfig).await.unwrap()
    }

    async fn deployment(&self, name: &str) -> Value {
        self.s.api.until("Deployment", name, |_| true).await
    }
}

pub fn etcd(store: &DataStore, certificate: &str, key: &str) -> corten_etcd::Client {
    let endpoints = std::slice::from_ref(&store.endpoint);
    corten_etcd::Client::new(endpoints, &store.authority.certificate, certificate, key).unwrap()
}

pub fn root(store: &DataStore) -> corten_etcd::Client {
    etcd(store, &store.root.certificate, &store.root.key)
}

fn tenant(name: &str, mut spec: Value) -> Value {
    spec["controlPlane"]["service"]["serviceType"] =
        spec["controlPlane"]["service"]["serviceType"].as_str().unwrap_or("LoadBalancer").into();
    spec["kubernetes"]["version"] = spec["kubernetes"]["version"].as_str().unwrap_or("v1.34.3").into();
    spec["kubernetes"]["kubelet"]["cgroupfs"] = json!("systemd");
    json!({ "kind": TENANT, "metadata": { "name": name }, "spec": spec })
}

/// A Cluster and its control plane, both of one name, tied together as Cluster API would.
pub async fn play_plane(api: &Api, name: &str, infrastructure: &str, spec: Value) {
    let references = json!({
        "controlPlaneRef": { "apiGroup": "controlplane.cluster.x-k8s.io", "kind": PLANE, "name": name },
        "infrastructureRef": { "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": infrastructure, "name": name },
    });
    let cluster = api.apply(json!({ "kind": "Cluster", "metadata": { "name": name }, "spec": references })).await;
    let mut plane = json!({ "kind": PLANE, "metadata": { "name": name }, "spec": spec });
    corten_lab::adopt(&mut plane, &cluster, name);
    api.apply(plane).await;
}

fn container<'a>(deployment: &'a Value, name: &str) -> &'a Value {
    list(&deployment["spec"]["template"]["spec"]["containers"]).iter().find(|it| it["name"] == name).unwrap()
}

fn has_flag(container: &Value, flag: &str) -> bool {
    list(&container["args"]).iter().any(|it| it == flag)
}

fn message<'a>(object: &'a Value, kind: &str) -> &'a str {
    corten_lab::condition(object, kind)["message"].as_str().unwrap_or_default()
}
