//! A fleet on MAAS: built, left alone, and deleted. All objects exist before the manager starts.

use std::time::Duration;

use anyhow::{Context, Result};
use corten_lab::{
    Lab,
    maas::{self, Maas, costs},
};
use serde_json::json;

use super::{Reading, collect, contender::launch, for_each, show, show_requests, show_usage};

/// Long enough for several rounds of the sweep's work and rest.
const SETTLED: Duration = Duration::from_secs(120);

pub async fn run(lab: &Lab, size: usize) -> Result<()> {
    println!("MAAS, {size} machines");
    let (api, maas) = (lab.admin.api("default"), Maas::start(None).await?);
    maas.add_servers(size);
    maas.charge_real_times();
    api.play_cluster(
        json!({ "kind": "MaasCluster", "metadata": { "name": "c" }, "spec": { "dnsDomain": "maas" } }),
        json!({}),
    )
    .await;
    api.play_kubeconfig("c").await;
    for_each(size, async |number| {
        let spec = json!({ "image": maas::IMAGE, "minCPU": 1, "minMemory": 1024 });
        api.play_machine("c", json!({ "kind": "MaasMachine", "metadata": { "name": format!("m{number}") }, "spec": spec }), json!({})).await;
        api.apply(json!({ "kind": "Node", "metadata": { "name": maas.read(|state| state.servers[number].hostname.clone()) } })).await;
    })
    .await;

    let start = Reading::take(&api).await?;
    let launch = launch(lab)?;
    let manager = launch.env("MAAS_ENDPOINT", &maas.url).env("MAAS_API_KEY", &maas::key("admin")).start().await?;
    api.play_provisioned("MaasCluster", "c").await;
    let ready =
        collect(&api, "MaasMachine", size, |machine| machine.is_some_and(|it| it["status"]["ready"] == true)).await?;
    let (took, reads, writes) = start.since(&api).await?;
    let mut lags = Vec::new();
    for (at, machine) in ready {
        let server = machine.as_ref().and_then(|machine| machine["spec"]["systemID"].as_str());
        lags.push(
            at - server.and_then(|id| maas.deployed_at(id)).context("a machine is ready with no deployed server")?,
        );
    }
    lags.sort();
    let floor = costs::ALLOCATE * size as u32 + costs::DEPLOYMENT;
    show("All ready", format!("{took:.1?}, {:.2} times MAAS's floor of {floor:.0?}", took.div_duration_f64(floor)));
    show("From deployed to ready", format!("median {:.1?}, worst {:.1?}", lags[size / 2], lags[size - 1]));
    show("MAAS server time", format!("{:.0?}", maas.busy()));
    show_requests("Kubernetes requests", reads, writes, size);

    // Events trail the work that they tell of.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (start, busy) = (Reading::take(&api).await?, maas.busy());
    tokio::time::sleep(SETTLED).await;
    let (took, _, writes) = start.since(&api).await?;
    let share = (maas.busy() - busy).div_duration_f64(took) / costs::WORKERS as f64 * 100.0;
    show(&format!("Settled for {SETTLED:?}"), format!("{writes:.0} Kubernetes writes, {share:.1}% of MAAS's workers"));

    let took = super::delete_all(&api, "MaasMachine").await?;
    show("All deleted", format!("{:.1?}, {} servers still held", took, maas.read(|state| state.held().len())));
    show_usage(&[manager.process])
}
