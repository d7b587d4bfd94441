//! Hosts from their first pass to a running system, each with a simulated BMC and a real agent, and then at rest.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use corten_lab::{
    Lab, condition,
    operator::HOST,
    rack::{Profile, Rack},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Reading, collect, contender::launch, for_each, show, show_requests, show_usage};

const AT_REST: Duration = Duration::from_secs(180);

pub async fn run(lab: &Arc<Lab>, size: usize) -> Result<()> {
    println!("Hosts, {size} servers");
    let api = lab.admin.api("default");
    let rack = Rack::start(lab, &api).await?;
    let image = rack.images.system("node");
    for_each(size, async |number| {
        let shape = |host: &mut Value| (host["spec"]["image"], host["spec"]["online"]) = (image.clone(), json!(true));
        *rack.add_host(&format!("host-{number}"), Profile::default(), shape).await.machine.registers.lock() = None;
    })
    .await;
    let to_bmcs = || rack.servers().iter().map(|server| server.bmc.faults.calls("").len()).sum::<usize>() as f64;

    let start = Reading::take(&api).await?;
    let manager = rack.serve_boots(launch(lab)?)?.start().await?;
    collect(&api, HOST, size, |host| host.is_some_and(|it| it["status"]["provisioning"]["state"] == "provisioned"))
        .await?;
    let (took, reads, writes) = start.since(&api).await?;
    show("All provisioned", format!("{took:.1?}, with {:.0} BMC requests each", to_bmcs() / size as f64));
    show_requests("Kubernetes requests", reads, writes, size);

    sleep(Duration::from_secs(5)).await;
    let (start, before) = (Reading::take(&api).await?, to_bmcs());
    sleep(AT_REST).await;
    let (took, _, writes) = start.since(&api).await?;
    let rate = (to_bmcs() - before) / size as f64 / (took.as_secs_f64() / 60.0);
    show("Settled", format!("{rate:.2} BMC requests each a minute, {writes:.0} writes"));
    show_usage(&[manager.process])
}

pub async fn machines(lab: &Arc<Lab>, size: usize) -> Result<()> {
    println!("Beskar7, {size} machines");
    let api = lab.admin.api("default");
    let rack = Rack::start(lab, &api).await?;
    let endpoint = json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } });
    api.play_cluster(json!({ "kind": "Beskar7Cluster", "metadata": { "name": "c" }, "spec": endpoint }), json!({}))
        .await;
    api.set_status("Cluster", "c", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
    api.play_kubeconfig("c").await;
    let (image, config) = (rack.images.system("node")["url"].take(), rack.images.publish("node.yaml", "timezone: UTC"));
    for_each(size, async |number| {
        rack.add_physical_host(&format!("host-{number}"), Profile::default(), |_| {}).await;
        let spec = json!({ "imageURL": image, "osFamily": "ubuntu", "configURL": config });
        api.play_machine(
            "c",
            json!({ "kind": "Beskar7Machine", "metadata": { "name": format!("m{number}") }, "spec": spec }),
            json!({}),
        )
        .await;
    })
    .await;

    let start = Reading::take(&api).await?;
    let manager = rack.serve_boots(launch(lab)?)?.start().await?;
    collect(&api, "Beskar7Machine", size, |it| it.is_some_and(|it| condition(it, "Ready")["status"] == "True")).await?;
    let (took, reads, writes) = start.since(&api).await?;
    show("All ready", format!("{took:.1?}"));
    show_requests("Kubernetes requests", reads, writes, size);
    show_usage(&[manager.process])
}
