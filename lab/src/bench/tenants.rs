//! Tenants on one etcd. No pod runs, so this is corten's own share of the time: everything up to the Deployment.

use std::sync::Arc;

use anyhow::{Result, ensure};
use corten_lab::{
    Lab,
    hosting::{DataStore, Hosting},
    reason, scratch, secret_text,
};
use serde_json::json;

use super::{Reading, collect, contender::launch, delete_all, for_each, show, show_requests, show_usage};

const TENANT: &str = "TenantControlPlane";

pub async fn run(lab: &Arc<Lab>, size: usize) -> Result<()> {
    println!("Tenants, {size} control planes");
    let (api, store) = (lab.admin.api("default"), DataStore::protected().await?);
    let _hosting = Hosting::balancing(lab.clone(), api.clone());
    api.apply(store.object("default")).await;
    let add = async |name: String| {
        let spec = json!({
            "controlPlane": { "service": { "serviceType": "LoadBalancer" } },
            "kubernetes": { "version": "v1.34.3", "kubelet": { "cgroupfs": "systemd" } },
            "addons": { "coreDNS": {}, "kubeProxy": {} },
        });
        api.apply(json!({ "kind": TENANT, "metadata": { "name": name }, "spec": spec })).await;
    };
    for_each(size, async |number| add(format!("tenant-{number}")).await).await;
    let start = Reading::take(&api).await?;
    let manager = [launch(lab)?.start().await?.process];
    collect(&api, TENANT, size, |it| it.is_some_and(|it| reason(it, "Ready") == "WaitingForPods")).await?;
    let (took, reads, writes) = start.since(&api).await?;
    show("All objects and certificates", format!("{took:.1?}"));
    show_requests("Kubernetes requests", reads, writes, size);
    show_usage(&manager)?;

    show("All deleted", format!("{:.1?}", delete_all(&api, TENANT).await?));
    show_usage(&manager)?;

    let pods = Hosting::balancing(lab.clone(), api.clone()).with_pods();
    api.until_all("Deployment", |all| all.is_empty()).await;
    let start = Reading::take(&api).await?;
    add("alone".into()).await;
    api.until("Deployment", "alone", |_| true).await;
    let rendered = start.at.elapsed();
    api.until("Deployment", "alone", |it| it["status"]["readyReplicas"].is_number()).await;
    let running = start.at.elapsed();
    api.until_ready(TENANT, "alone").await;
    let (ours, theirs) = (start.at.elapsed() - running + rendered, running - rendered);
    show("One more, with its processes", format!("{ours:.1?} of corten's, {theirs:.1?} for them to start"));

    let kubeconfig = secret_text(&api.get("Secret", "alone-admin-kubeconfig").await, "admin.conf");
    let (inside, file) = (pods.enter(&kubeconfig).await?, scratch("backup")?.join("file").display().to_string());
    let note = |number| json!({ "kind": "ConfigMap", "metadata": { "name": format!("n{number}") }, "data": { "text": "t".repeat(10_000) } });
    for_each(size * 50, async |number| drop(inside.apply(note(number)).await)).await;
    for arguments in [&["backup", "alone", &file][..], &["restore", &file, "--overwrite"]] {
        let start = std::time::Instant::now();
        let output = lab.command().arg("tenants").args(arguments).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        show(&format!("{} of {} objects of 10 kB", arguments[0], size * 50), format!("{:.2?}", start.elapsed()));
        api.patch(TENANT, "alone", json!({ "spec": { "controlPlane": { "deployment": { "replicas": 0 } } } })).await;
        api.until_all("Pod", |all| all.is_empty()).await;
    }
    Ok(())
}
