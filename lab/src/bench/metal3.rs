//! Metal3 machines, and claims on one pool. All objects exist before the manager starts, a host is provisioned at
//! once, and its Node registers a second later.

use std::sync::Arc;

use anyhow::Result;
use corten_lab::{
    Api, Lab, condition,
    manager::{Launch, Manager},
    operator::{Operator, REGISTERS},
    systems::Systems,
};
use serde_json::{Value, json};

use super::{Reading, collect, delete_all, for_each, show, show_requests, show_usage};

async fn add_pool(api: &Api) {
    let spec = json!({ "namePrefix": "pool", "gateway": "10.0.0.1", "pools": [{ "subnet": "10.0.0.0/16" }] });
    api.apply(json!({ "kind": "IPPool", "metadata": { "name": "pool" }, "spec": spec })).await;
}

pub async fn claims(lab: &Lab, size: usize) -> Result<()> {
    println!("IPAM, {size} claims");
    let api = lab.admin.api("default");
    add_pool(&api).await;
    for_each(size, async |number| {
        api.apply(json!({ "kind": "IPClaim", "metadata": { "name": format!("claim-{number}") }, "spec": { "pool": { "name": "pool" } } })).await;
    })
    .await;
    let start = Reading::take(&api).await?;
    let manager = Launch::new(lab, &lab.service_account)?.serving_webhooks(lab).start().await?;
    measure(lab, &api, &manager, start, "IPClaim", size).await
}

pub async fn machines(lab: &Arc<Lab>, size: usize) -> Result<()> {
    println!("Metal3, {size} machines");
    let api = lab.admin.api("default");
    let operator = Operator::start(lab, api.clone(), Systems::new(lab.clone(), api.clone()));
    add_pool(&api).await;
    let data = json!({
        "metaData": { "objectNames": [{ "key": "name", "object": "machine" }], "ipAddressesFromPool": [{ "key": "ip", "name": "pool" }] },
        "networkData": {
            "links": { "ethernets": [{ "id": "uplink", "type": "phy", "macAddress": { "fromHostInterface": "enp1s0" } }] },
            "networks": { "ipv4": [{ "id": "nodes", "link": "uplink", "ipAddressFromIPPool": "pool" }] },
        },
    });
    api.apply(json!({ "kind": "Metal3DataTemplate", "metadata": { "name": "data" }, "spec": data })).await;
    let endpoint = json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } });
    api.play_cluster(json!({ "kind": "Metal3Cluster", "metadata": { "name": "c" }, "spec": endpoint }), json!({}))
        .await;
    api.set_status("Cluster", "c", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
    api.play_kubeconfig("c").await;
    for_each(size, async |number| {
        operator.add_host(&format!("host-{number}"), |host| host["metadata"]["annotations"][REGISTERS] = json!("1000")).await;
        api.apply_secret(&format!("host-{number}-bmc"), json!({ "username": "admin", "password": "secret" })).await;
        let spec = json!({ "image": { "url": "https://images.invalid/node.raw", "checksum": "0" }, "dataTemplate": { "name": "data" } });
        api.play_machine("c", json!({ "kind": "Metal3Machine", "metadata": { "name": format!("m{number}") }, "spec": spec }), json!({})).await;
    })
    .await;
    let start = Reading::take(&api).await?;
    let manager = Launch::new(lab, &lab.service_account)?.serving_webhooks(lab).start().await?;
    measure(lab, &api, &manager, start, "Metal3Machine", size).await
}

async fn measure(lab: &Lab, api: &Api, manager: &Manager, start: Reading, kind: &str, size: usize) -> Result<()> {
    collect(api, kind, size, |object: Option<&Value>| {
        object.is_some_and(|it| condition(it, "Ready")["status"] == "True")
    })
    .await?;
    let (took, reads, writes) = start.since(api).await?;
    show("All ready", format!("{took:.1?}"));
    show_requests("Kubernetes requests", reads, writes, size);
    show_usage(manager)?;

    for arguments in ["status", "hosts list"] {
        tokio::task::block_in_place(|| super::commands::time(lab.command().as_std_mut(), arguments))?;
    }
    let took = delete_all(api, kind).await?;
    show("All deleted", format!("{took:.1?}, {} addresses left", api.list("IPAddress").await.len()));
    show_usage(manager)
}
