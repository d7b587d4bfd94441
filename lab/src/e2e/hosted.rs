//! A hosted control plane with nothing simulated: pods, kubeadm, kubelets, and the etcd that corten installs.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use corten_lab::{
    Api, Lab, Tier, condition,
    kubernetes::Access,
    manager::Launch,
    metal::{ADDRESS, Node, Workings},
    scratch, secret_text, tools,
};
use reqwest::Method;
use serde_json::{Value, json};

const TENANT: &str = "TenantControlPlane";
const PORT: u16 = 30443;
const ETCD_IMAGE: &str = "lab.invalid/etcd:3.6";

pub async fn run(corten: &Path) -> Result<()> {
    let started = Instant::now();
    let say = |text: &str| eprintln!("{:>4.0}s  {text}", started.elapsed().as_secs_f64());
    let (lab, old_tools) = (Lab::start(Tier::Api, corten).await?, tools::folder().join("previous"));
    let (workings, api) = (Workings::start(&lab).await?, lab.admin.api("default"));
    let (old, new) = (load_kubernetes(&workings.node, &old_tools)?, load_kubernetes(&workings.node, &tools::folder())?);
    workings.node.load(&[ETCD_IMAGE.into()], &[tools::program("etcd")])?;
    api.until_ready("Node", "management").await;
    say("The management cluster has a node");

    let installed = lab.install_with(&["--datastore", "--datastore-image", ETCD_IMAGE]).await?;
    ensure!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let _manager =
        Launch::new(&lab, &lab.service_account)?.serving_webhooks(&lab).env("HTTPS_PROXY", "").start().await?;
    api.until_ready("DataStore", "default").await;
    until_members(&api, 3).await;
    say("The etcd of `corten install --datastore` has three members, and authentication");

    let spec = json!({
        "controlPlane": { "service": { "serviceType": "NodePort" }, "deployment": { "replicas": 1 } },
        "kubernetes": { "version": old, "kubelet": { "cgroupfs": "cgroupfs" } },
        "networkProfile": { "address": ADDRESS, "port": PORT },
    });
    api.apply(json!({ "kind": TENANT, "metadata": { "name": "t" }, "spec": spec })).await;
    api.until_ready(TENANT, "t").await;
    let kubeconfig = secret_text(&api.get("Secret", "t-admin-kubeconfig").await, "admin.conf");
    let tenant = Access::of(&kubeconfig, &format!("https://{ADDRESS}:{PORT}"))?;
    say(&format!("The tenant is ready at {old}, on a NodePort"));

    let worker = Node::start("worker", 2, &old_tools).await?;
    let file = scratch("kubeconfig")?.join("admin.conf");
    std::fs::write(&file, kubeconfig)?;
    let join = worker.shell(&format!("kubeadm token create --print-join-command --kubeconfig '{}'", file.display()))?;
    // The checks are of the machine, which has no init system.
    worker.shell(&format!("{} --ignore-preflight-errors=all", join.trim()))?;
    tenant.api("").until_ready("Node", "worker").await;
    run_pod(&tenant, "first").await?;
    say("`kubeadm join` added a Node, which is Ready and ran a pod");

    let upgrade = async {
        api.patch(TENANT, "t", json!({ "spec": { "kubernetes": { "version": new } } })).await;
        api.until(TENANT, "t", |it| it["status"]["kubernetesResources"]["version"]["version"] == new).await;
        api.until_all("Pod", |all| all.len() == 1).await;
    };
    let answers = answering_throughout(&tenant, upgrade).await?;
    let served = tenant.api("").send(Method::GET, "/version", "", &Value::Null).await?.0;
    ensure!(served["gitVersion"] == new, "the tenant serves {served}");
    run_pod(&tenant, "upgraded").await?;
    say(&format!("Upgraded to {new}; all {answers} requests meanwhile were answered"));

    // While the node is cordoned, the member cannot come back.
    api.patch("Node", "management", json!({ "spec": { "unschedulable": true } })).await;
    workings.node.kill("--name=corten-etcd-0")?;
    api.within("corten-system").delete("Pod", "corten-etcd-0").await;
    api.within("corten-system")
        .until("Pod", "corten-etcd-0", |it| corten_lab::reason(it, "PodScheduled") == "Unschedulable")
        .await;
    until_members(&api, 2).await;
    run_pod(&tenant, "without-a-member").await?;
    let spec = json!({ "controlPlane": { "service": { "serviceType": "ClusterIP" }, "deployment": { "replicas": 0 } }, "kubernetes": { "version": new, "kubelet": { "cgroupfs": "systemd" } } });
    api.apply(json!({ "kind": TENANT, "metadata": { "name": "second" }, "spec": spec })).await;
    api.until_reason(TENANT, "second", "Sleeping").await;
    api.patch("Node", "management", json!({ "spec": { "unschedulable": false } })).await;
    until_members(&api, 3).await;
    say("With a member of etcd killed, the tenant ran a pod and a new one got its share; the member came back");

    api.delete(TENANT, "").await;
    api.until_all(TENANT, |all| all.is_empty()).await;
    ensure!(api.list("Pod").await.is_empty(), "the tenant went before its pods");
    say("Both tenants are deleted");
    Ok(())
}

/// Returns the version of the programs.
fn load_kubernetes(node: &Node, tools: &Path) -> Result<String> {
    let names = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    let programs: [PathBuf; 3] = names.map(|name| tools.join("bin").join(name));
    let said = node.shell(&format!("'{}' --version", programs[0].display()))?;
    let version = said.split_whitespace().last().context("no version")?;
    node.load(&names.map(|name| format!("registry.k8s.io/{name}:{version}")), &programs)?;
    Ok(version.into())
}

async fn until_members(api: &Api, count: usize) {
    let is_ready = |pod: &&&Value| condition(pod, "Ready")["status"] == "True";
    api.within("corten-system").until_all("Pod", |all| all.iter().filter(is_ready).count() == count).await;
}

/// Its log comes through the API server from the kubelet.
async fn run_pod(tenant: &Access, name: &str) -> Result<()> {
    let api = tenant.api("default");
    api.until("ServiceAccount", "default", |_| true).await;
    let container = json!({ "name": "echo", "image": "lab.invalid/pause:1", "command": ["busybox", "echo", name] });
    api.try_apply(&json!({ "kind": "Pod", "metadata": { "name": name }, "spec": { "restartPolicy": "Never", "containers": [container] } }), "").await?;
    api.until("Pod", name, |pod| pod["status"]["phase"] == "Succeeded").await;
    let log = api.request(Method::GET, &format!("{}/{name}/log", api.path("Pod"))).send().await?.text().await?;
    ensure!(log.trim() == name, "the pod's log is {log:?}");
    Ok(())
}

/// Reads from the tenant on a new connection five times a second until `work` ends. Returns how often.
async fn answering_throughout(tenant: &Access, work: impl Future<Output = ()>) -> Result<u32> {
    let mut answers = 0;
    let ask = async {
        loop {
            let api = tenant.api("kube-system");
            let request = api.request(Method::GET, &format!("{}/kubeadm-config", api.path("ConfigMap")));
            request.timeout(Duration::from_secs(10)).send().await?.error_for_status()?;
            answers += 1;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let outcome: Result<()> = tokio::select! {
        failure = ask => failure,
        () = work => Ok(()),
    };
    outcome.map(|()| answers).context("the API stopped answering")
}
