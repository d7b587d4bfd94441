//! The stand-in for a booted server. It knows only its host name, its address and the bootstrap data that reached
//! it, so it joins a cluster only if the provider has done its part.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    Api, Lab,
    kubernetes::{ApiServer, documents},
    pki::Pair,
};

#[derive(Clone)]
pub struct Boot {
    pub hostname: String,
    pub address: String,
    pub meta_data: BTreeMap<String, String>,
    pub user_data: String,
    /// Cancelled when the power goes.
    pub power: CancellationToken,
}

/// The files that cloud-init would write.
struct Files(Value);

impl Files {
    fn get(&self, path: &str) -> Option<&str> {
        self.0["write_files"].as_array()?.iter().find(|file| file["path"] == path)?["content"].as_str()
    }

    fn document(&self, path: &str, kind: &str) -> Option<Value> {
        documents(self.get(path)?).into_iter().find(|document| document["kind"] == kind)
    }
}

/// What kubeadm has made of the server.
struct Member {
    cluster: Arc<ApiServer>,
    registration: Value,
    /// For a control plane machine, the port that it serves on.
    port: Option<String>,
}

pub async fn run(lab: Arc<Lab>, boot: Boot) {
    let Some(joined) = boot.power.run_until_cancelled(kubeadm(&lab, &boot)).await else { return };
    let outcome = async {
        let member = joined?;
        let api = member.cluster.admin.api("kube-system");
        let node = member.registration["name"].as_str().unwrap_or(&boot.hostname).to_lowercase();
        let listener = member.port.as_ref().map(|port| format!("{}:{port}", boot.address));
        listener.iter().for_each(|listener| lab.network.listen(listener, Arc::downgrade(&member.cluster)));
        register(&api, &node, &member).await?;

        boot.power.cancelled().await;
        listener.iter().for_each(|listener| lab.network.listen(listener, Weak::new()));
        // The Node may have been deleted already.
        let _ = api
            .try_patch("Node", &format!("{node}/status"), json!({ "status": { "conditions": conditions("Unknown") } }))
            .await;
        anyhow::Ok(())
    };
    if let Err(error) = outcome.await {
        eprintln!("server {} did not join: {error:#}", boot.hostname);
    }
}

async fn kubeadm(lab: &Lab, boot: &Boot) -> Result<Member> {
    let rendered = boot.user_data.replace("{{ v1.local_hostname }}", &boot.hostname);
    let rendered = boot
        .meta_data
        .iter()
        .fold(rendered, |text, (key, value)| text.replace(&format!("{{{{ ds.meta_data.{key} }}}}"), value));
    let files = Files(serde_saphyr::from_str(&rendered).context("the user data is not cloud-config")?);
    match files.document("/run/kubeadm/kubeadm-join-config.yaml", "JoinConfiguration") {
        Some(config) => join(lab, config).await,
        None => init(lab, boot, &files).await,
    }
}

async fn init(lab: &Lab, boot: &Boot, files: &Files) -> Result<Member> {
    let document =
        |kind| files.document("/run/kubeadm/kubeadm.yaml", kind).context("the user data has no kubeadm configuration");
    let (cluster_config, init_config) = (document("ClusterConfiguration")?, document("InitConfiguration")?);
    let endpoint = cluster_config["controlPlaneEndpoint"].as_str().context("there is no endpoint")?;
    let (host, port) = endpoint.rsplit_once(':').context("the endpoint has no port")?;
    let pem =
        |name| files.get(&format!("/etc/kubernetes/pki/{name}")).map(str::to_owned).context("the user data has no CA");

    let authority = Pair { certificate: pem("ca.crt")?, key: pem("ca.key")? };
    let cluster = Arc::new(ApiServer::start(lab.etcd.clone(), &authority, host).await?);
    lab.network.listen(&format!("{}:{port}", boot.address), Arc::downgrade(&cluster));
    if files.get("/etc/kubernetes/manifests/kube-vip.yaml").is_some_and(|manifest| manifest.contains(host)) {
        lab.network.listen(endpoint, Arc::downgrade(&cluster));
    }
    // Like kubeadm, go on only once the endpoint leads here.
    ensure!(Arc::ptr_eq(&lab.network.reach(endpoint).await?, &cluster), "the endpoint leads to another cluster");
    let data = json!({ "ClusterConfiguration": serde_saphyr::to_string(&cluster_config)? });
    cluster
        .admin
        .api("kube-system")
        .try_apply(&json!({ "kind": "ConfigMap", "metadata": { "name": "kubeadm-config" }, "data": data }), "")
        .await?;
    Ok(Member { cluster, registration: init_config["nodeRegistration"].clone(), port: Some(port.into()) })
}

async fn join(lab: &Lab, config: Value) -> Result<Member> {
    let discovery = &config["discovery"]["bootstrapToken"];
    let endpoint = discovery["apiServerEndpoint"].as_str().context("there is no endpoint")?;
    let (id, secret) =
        discovery["token"].as_str().and_then(|token| token.split_once('.')).context("there is no token")?;
    let cluster = lab.network.reach(endpoint).await?;
    let stored = cluster.admin.api("kube-system").get("Secret", &format!("bootstrap-token-{id}")).await;
    ensure!(stored["data"]["token-secret"] == BASE64_STANDARD.encode(secret), "the cluster does not know the token");
    let port = endpoint.rsplit(':').next().filter(|_| config["controlPlane"].is_object()).map(Into::into);
    Ok(Member { cluster, registration: config["nodeRegistration"].clone(), port })
}

/// Does the kubelet's part.
async fn register(api: &Api, name: &str, member: &Member) -> Result<()> {
    let stored = api.get("ConfigMap", "kubeadm-config").await;
    let cluster_config = documents(stored["data"]["ClusterConfiguration"].as_str().unwrap_or("{}")).remove(0);
    let mut node =
        json!({ "kind": "Node", "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name } } });
    let mut arguments = crate::list(&member.registration["kubeletExtraArgs"]).iter();
    let listed = arguments.find(|argument| argument["name"] == "node-labels").map(|argument| &argument["value"]);
    // Before kubeadm's v1beta4 they are a map.
    let labels = listed.unwrap_or(&member.registration["kubeletExtraArgs"]["node-labels"]).as_str();
    for (label, value) in labels.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('=')) {
        node["metadata"]["labels"][label] = json!(value);
    }
    if member.port.is_some() {
        let role = "node-role.kubernetes.io/control-plane";
        node["metadata"]["labels"][role] = json!("");
        node["spec"]["taints"] =
            member.registration.get("taints").cloned().unwrap_or(json!([{ "key": role, "effect": "NoSchedule" }]));
    }
    api.try_apply(&node, "").await?;
    let status = json!({
        "conditions": conditions("True"),
        "nodeInfo": { "kubeletVersion": cluster_config["kubernetesVersion"] },
        // The API server dials this for a port-forward, and must find nothing.
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": crate::process::free_port() } },
    });
    api.try_patch("Node", &format!("{name}/status"), json!({ "status": status })).await?;

    if member.port.is_none() {
        return Ok(());
    }
    for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let pod = format!("{component}-{name}");
        let metadata = json!({
            "name": pod,
            "labels": { "tier": "control-plane", "component": component },
            "annotations": { "kubernetes.io/config.mirror": "lab" },
        });
        let spec = json!({ "nodeName": name, "containers": [{ "name": component, "image": component }] });
        api.try_apply(&json!({ "kind": "Pod", "metadata": metadata, "spec": spec }), "").await?;
        let status = json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        api.try_patch("Pod", &format!("{pod}/status"), json!({ "status": status })).await?;
    }
    Ok(())
}

fn conditions(ready: &str) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let all = [("Ready", ready), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    all.iter().map(|(kind, status)| json!({ "type": kind, "status": status, "lastTransitionTime": now })).collect()
}
