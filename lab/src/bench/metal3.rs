//! Metal3 machines, and claims on one pool. All objects exist before the manager starts, a host is provisioned at
//! once, and its Node registers a second later.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use corten_lab::{
    Api, Lab, Process, Tier, condition,
    kubernetes::{Access, Proxy},
    operator::{Operator, REGISTERS},
    systems::Systems,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Reading, collect, commands,
    contender::{Contender, launch},
    delete_all, for_each, show, show_requests, show_spread, show_usage,
};

const MACHINE: &str = "Metal3Machine";

/// One namespace, with a pool.
struct Fleet {
    api: Api,
    operator: Operator,
}

impl Fleet {
    async fn new(lab: &Arc<Lab>, namespace: &str) -> Self {
        let api = lab.admin.api(namespace);
        api.apply(json!({ "kind": "Namespace", "metadata": { "name": namespace } })).await;
        let pools = json!([{ "start": "10.0.0.2", "end": "10.0.255.254" }]);
        let spec = json!({ "namePrefix": "pool", "gateway": "10.0.0.1", "prefix": 16, "pools": pools });
        api.apply(json!({ "kind": "IPPool", "metadata": { "name": "pool" }, "spec": spec })).await;
        Self { operator: Operator::start(lab, api.clone(), Systems::new(lab.clone(), api.clone())), api }
    }

    async fn add_cluster(&self, name: &str, nodes: &Access) {
        let data = json!({
            "clusterName": name,
            "metaData": { "objectNames": [{ "key": "name", "object": "machine" }], "ipAddressesFromPool": [{ "key": "ip", "name": "pool" }] },
            "networkData": {
                "links": { "ethernets": [{ "id": "uplink", "type": "phy", "macAddress": { "fromHostInterface": "enp1s0" } }] },
                "networks": { "ipv4": [{ "id": "nodes", "link": "uplink", "ipAddressFromIPPool": "pool" }] },
            },
        });
        self.api.apply(json!({ "kind": "Metal3DataTemplate", "metadata": { "name": name }, "spec": data })).await;
        let endpoint = json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } });
        self.api
            .play_cluster(json!({ "kind": "Metal3Cluster", "metadata": { "name": name }, "spec": endpoint }), json!({}))
            .await;
        let stages = json!({ "infrastructureProvisioned": true, "controlPlaneInitialized": true });
        self.api.set_status("Cluster", name, reached(stages, "InfrastructureReady")).await;
        let metadata =
            json!({ "name": format!("{name}-kubeconfig"), "labels": { "cluster.x-k8s.io/cluster-name": name } });
        self.api
            .apply(json!({ "kind": "Secret", "metadata": metadata, "stringData": { "value": nodes.kubeconfig() } }))
            .await;
    }

    /// With a host for its cluster.
    async fn add_machine(&self, cluster: &str, number: usize) {
        let shape = |host: &mut Value| {
            host["metadata"]["annotations"][REGISTERS] = json!("1000");
            host["metadata"]["labels"]["for"] = json!(cluster);
        };
        self.operator.add_host(&format!("host-{number}"), shape).await;
        self.api
            .apply_secret(&format!("host-{number}-bmc"), json!({ "username": "admin", "password": "secret" }))
            .await;
        let spec = json!({
            "image": { "url": "https://images.invalid/node.raw", "checksum": "0" },
            "dataTemplate": { "name": cluster },
            "hostSelector": { "matchLabels": { "for": cluster } },
        });
        let machine = json!({ "kind": MACHINE, "metadata": { "name": format!("m{number}") }, "spec": spec });
        self.api.play_machine(cluster, machine, json!({})).await;
        let status = reached(json!({ "bootstrapDataSecretCreated": true }), "BootstrapReady");
        self.api.set_status("Machine", &format!("m{number}"), status).await;
    }

    async fn with_machines(lab: &Arc<Lab>, namespace: &str, size: usize) -> Self {
        let fleet = Self::new(lab, namespace).await;
        fleet.add_cluster("c", &lab.admin).await;
        for_each(size, async |number| fleet.add_machine("c", number).await).await;
        fleet
    }

    async fn until_ready(&self, kind: &str, size: usize) -> Result<()> {
        let is_ready = |it: &Value| condition(it, "Ready")["status"] == "True" || it["status"]["address"].is_object();
        collect(&self.api, kind, size, |object| object.is_some_and(is_ready)).await.map(drop)
    }

    /// Starts the contender, and shows how it does.
    async fn build(&self, lab: &Lab, contender: Contender<'_>, kind: &str, size: usize) -> Result<Vec<Process>> {
        let start = Reading::take(&self.api).await?;
        let (programs, ready) = tokio::join!(contender.start(lab), self.until_ready(kind, size));
        let (programs, (), (took, reads, writes)) = (programs?, ready?, start.since(&self.api).await?);
        show("All ready", format!("{took:.1?}"));
        show_requests("Kubernetes requests", reads, writes, size);
        show_usage(&programs).map(|()| programs)
    }

    async fn delete(&self, programs: &[Process], kind: &str) -> Result<()> {
        let took = delete_all(&self.api, kind).await?;
        show("All deleted", format!("{took:.1?}, {} addresses left", self.api.list("IPAddress").await.len()));
        show_usage(programs)
    }

    /// Adds a machine, and returns how long it is until that has been given a host.
    async fn first_step(&self, number: usize, meanwhile: impl Future<Output = ()>) -> Duration {
        self.add_machine("c", number).await;
        let (start, name) = (Instant::now(), format!("m{number}"));
        let has_host = |it: &Value| it["metadata"]["annotations"]["metal3.io/BareMetalHost"].is_string();
        tokio::join!(async { (self.api.until(MACHINE, &name, has_host).await, start.elapsed()).1 }, meanwhile).0
    }
}

/// A status of Cluster API's. The Go provider reads the older condition.
fn reached(initialization: Value, condition: &str) -> Value {
    let conditions = json!([{ "type": condition, "status": "True", "lastTransitionTime": "2000-01-01T00:00:00Z" }]);
    json!({ "initialization": initialization, "deprecated": { "v1beta1": { "conditions": conditions } } })
}

pub async fn claims(contender: Contender<'_>, corten: &Path, size: usize) -> Result<()> {
    let site = contender.lab(Tier::Api, corten, format!("IPAM, {size} claims")).await?;
    let fleet = Fleet::new(&site.lab, "default").await;
    let claim = |number| json!({ "kind": "IPClaim", "metadata": { "name": format!("claim-{number}") }, "spec": { "pool": { "name": "pool", "namespace": "default" } } });
    for_each(size, async |number| drop(fleet.api.apply(claim(number)).await)).await;
    fleet.delete(&fleet.build(&site.lab, contender, "IPClaim", size).await?, "IPClaim").await
}

pub async fn machines(contender: Contender<'_>, corten: &Path, size: usize) -> Result<()> {
    let site = contender.lab(Tier::Operator, corten, format!("Metal3, {size} machines")).await?;
    let (lab, fleet) = (&site.lab, Fleet::with_machines(&site.lab, "default", size).await);
    if !contender.is_ours() {
        let programs = fleet.build(lab, contender, MACHINE, size).await?;
        let plan = "takeover --providers=metal3,ipam --already-stopped";
        tokio::task::block_in_place(|| commands::time(lab.command().as_std_mut(), plan))?;
        return fleet.delete(&programs, MACHINE).await;
    }

    let (other, mut gets) = (Fleet::with_machines(lab, "other", 0).await, Vec::new());
    let newcomer = async {
        sleep(Duration::from_millis(10) * size as u32).await;
        other.first_step(0, async {}).await
    };
    let get = async {
        loop {
            let start = Instant::now();
            other.api.list("Cluster").await;
            gets.push(start.elapsed());
            sleep(Duration::from_millis(250)).await;
        }
    };
    let (programs, first_step) = tokio::select! {
        both = async { tokio::join!(fleet.build(lab, contender, MACHINE, size), newcomer) } => both,
        () = get => unreachable!(),
    };
    show("Another cluster's first step", format!("{first_step:.0?}"));
    show_spread("A small list meanwhile", gets);
    for arguments in ["status", "hosts list"] {
        tokio::task::block_in_place(|| commands::time(lab.command().as_std_mut(), arguments))?;
    }

    other.until_ready(MACHINE, 1).await?;
    // Until the sums in the pool's and the template's status are written.
    sleep(Duration::from_secs(2)).await;
    drop(programs?);
    let (versions, mut restarted) = (versions_of(&fleet.api).await, None);
    let at_work = other.first_step(1, async { restarted = Some(contender.start(lab).await) }).await;
    sleep(Duration::from_secs(2) + at_work).await;
    let changed = versions_of(&fleet.api).await.iter().zip(versions).filter(|(now, before)| **now != *before).count();
    show("After a restart", format!("at work in {at_work:.1?}, {changed} settled objects written"));
    fleet.delete(&restarted.transpose()?.unwrap_or_default(), MACHINE).await
}

async fn versions_of(api: &Api) -> Vec<Value> {
    let mut versions = Vec::new();
    for kind in [MACHINE, "BareMetalHost", "Metal3Data", "Metal3DataClaim", "IPClaim", "IPAddress", "IPPool", "Secret"]
    {
        versions.extend(api.list(kind).await.iter_mut().map(|it| it["metadata"]["resourceVersion"].take()));
    }
    versions
}

pub async fn clusters(contender: Contender<'_>, corten: &Path, size: usize) -> Result<()> {
    let site = contender.lab(Tier::Operator, corten, format!("Metal3, {size} clusters of one machine")).await?;
    let (fleet, nodes) = (Fleet::new(&site.lab, "default").await, Proxy::of_single_nodes(&site.lab.admin).await?);
    for_each(size, async |number| {
        let own = Access { url: format!("{}/host-{number}.default", nodes.access.url), ..nodes.access.clone() };
        fleet.add_cluster(&format!("c{number}"), &own).await;
        fleet.add_machine(&format!("c{number}"), number).await;
    })
    .await;
    fleet.build(&site.lab, contender, MACHINE, size).await.map(drop)
}

pub async fn shards(corten: &Path, size: usize) -> Result<()> {
    let site = Contender::Corten.lab(Tier::Operator, corten, format!("Metal3, {size} machines in two shards")).await?;
    let lab = &site.lab;
    let fleets = [Fleet::with_machines(lab, "a", size / 2).await, Fleet::with_machines(lab, "b", size / 2).await];
    let (start, flags) = (Instant::now(), ["--leader-elect", "--namespace=a"]);
    let first = launch(lab)?.args(flags).start().await?;
    let second = launch(lab)?.args(flags).args(["--namespace=b", "--webhook-port=0"]).start().await?;
    futures::future::try_join_all(fleets.iter().map(|fleet| fleet.until_ready(MACHINE, size / 2))).await?;
    show("All ready", format!("{:.1?}", start.elapsed()));
    [first, second].into_iter().try_for_each(|manager| show_usage(&[manager.process]))
}
