//! Clusters from our MAAS templates, and from those of the requirement.

use corten_lab::{
    Lab, Scenario, Tier, condition,
    kubernetes::documents,
    maas::{IMAGE, Status},
    pki::Pair,
    tools,
};
use serde_json::{Value, json};

use crate::{maas::*, workers};

const VARIABLES: [(&str, &str); 7] = [
    ("MAAS_DNS_DOMAIN", "maas"),
    ("CONTROL_PLANE_MACHINE_IMAGE", IMAGE),
    ("CONTROL_PLANE_MACHINE_MINCPU", "2"),
    ("CONTROL_PLANE_MACHINE_MINMEMORY", "4096"),
    ("WORKER_MACHINE_IMAGE", IMAGE),
    ("WORKER_MACHINE_MINCPU", "4"),
    ("WORKER_MACHINE_MINMEMORY", "8192"),
];

async fn generate(s: &Scenario, config: &str, flags: &[&str]) -> Vec<Value> {
    s.lab.generate("maas", "c", config, &[flags, &["-n", &s.api.namespace]].concat()).await.unwrap()
}

/// With only the variables that are not optional.
async fn generate_ours(s: &Scenario, flags: &[&str]) -> Vec<Value> {
    let config = VARIABLES.map(|(name, value)| format!("{name}: {value}\n")).concat();
    generate(s, &config, &[flags, &["--kubernetes-version=v1.34.3"]].concat()).await
}

async fn start(servers: usize) -> Scenario {
    let mut s = crate::scenario(Tier::Cluster).await;
    s.maas.add_servers(servers);
    s.start().await;
    s
}

async fn apply_all(s: &Scenario, objects: Vec<Value>) {
    for object in objects {
        s.api.apply(object).await;
    }
}

async fn until_running(s: &Scenario, count: usize, gone: &[Value]) -> Vec<Value> {
    let machines = crate::until_running(s, count, gone).await;
    assert_eq!(held(s).len(), count);
    machines
}

async fn delete_leaving_maas_as_found(s: Scenario, cluster: &str) {
    s.api.delete("Cluster", cluster).await;
    s.api.until_gone("Cluster", cluster).await;
    s.maas.read(|state| {
        assert_eq!(state.records, []);
        assert!(
            state.servers.iter().all(|server| server.status == Status::Ready && server.tenancy == Default::default())
        );
    });
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_cluster_class_works_unchanged() {
    let mut s = Scenario::in_namespace(Lab::shared(Tier::Cluster, crate::CORTEN).await, "default").await;
    s.maas.add_servers(4);
    s.maas.edit(|state| _ = state.add_image("custom/u-2204-0-k-1316-0"));
    s.start().await;
    let yaml = crate::examples("maas.md").into_iter().find(|yaml| yaml.contains("kind: ClusterClass")).unwrap();
    // Server-side apply, as GitOps tools do it, is the stricter of the two.
    for object in documents(&yaml) {
        s.api.try_apply(&object, "&dryRun=All").await.unwrap();
    }
    let file = corten_lab::scratch("requirement").unwrap().join("cluster.yaml");
    std::fs::write(&file, yaml).unwrap();
    s.kubectl(&["apply", "-f", file.to_str().unwrap()]).await;
    until_running(&s, 3, &[]).await;
    delete_leaving_maas_as_found(s, "my-cluster").await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_variables_fill_every_template() {
    let s = crate::scenario(Tier::Cluster).await;
    let requirement = std::fs::read_to_string(tools::shared("requirements/maas.md")).unwrap();
    let config = requirement.split("```").find(|block| block.contains("MAAS_DNS_DOMAIN")).unwrap();
    for flavor in ["", "ephemeral", "topology"] {
        let objects =
            generate(&s, config, &["--flavor", flavor, "--control-plane-machine-count=1", "--worker-machine-count=3"])
                .await;
        let text = Value::Array(objects.clone()).to_string();
        crate::assert_says(
            &text,
            &[
                "maas.domain",
                "v1.26.4",
                r#""replicas":3"#,
                "resorcepool-controller",
                "resourcepool-worker",
                r#"["hello-world"]"#,
            ],
        );
        for object in objects {
            s.api.try_apply(&object, "&dryRun=All&fieldValidation=Strict").await.unwrap();
        }
    }
    s.finish().await;
}

#[tokio::test]
async fn workers_scale_pause_and_are_remediated() {
    let s = start(6).await;
    apply_all(&s, generate_ours(&s, &["--flavor=ephemeral-flannel", "--worker-machine-count=1"]).await).await;
    until_running(&s, 2, &[]).await;
    assert_eq!(s.maas.read(|state| state.held().iter().filter(|server| server.in_memory).count()), 1);
    let has_flannel = |binding: &Value| binding["spec"]["bindings"][0]["resources"][0]["applied"] == true;
    s.api.until("ClusterResourceSetBinding", "c", has_flannel).await;
    let scale =
        async |replicas| s.api.patch("MachineDeployment", "c-md-0", json!({ "spec": { "replicas": replicas } })).await;
    scale(3).await;
    until_running(&s, 4, &[]).await;

    s.api.patch("Cluster", "c", json!({ "spec": { "paused": true } })).await;
    s.api.until_all(MACHINE, |all| all.iter().all(|it| condition(it, "Paused")["status"] == "True")).await;
    scale(2).await;
    s.settles().await;
    assert_eq!(held(&s).len(), 4);
    s.api.patch("Cluster", "c", json!({ "spec": { "paused": false } })).await;
    let sick = workers(&until_running(&s, 3, &[]).await).remove(0);

    let check = json!({
        "clusterName": "c",
        "selector": { "matchLabels": { "cluster.x-k8s.io/deployment-name": "c-md-0" } },
        "checks": { "unhealthyNodeConditions": [{ "type": "Ready", "status": "Unknown", "timeoutSeconds": 0 }] },
    });
    s.api.apply(json!({ "kind": "MachineHealthCheck", "metadata": { "name": "workers" }, "spec": check })).await;
    s.maas.edit(|state| state.cut_power(sick["spec"]["providerID"].as_str().unwrap().rsplit('/').next().unwrap()));
    until_running(&s, 3, &[sick]).await;
    delete_leaving_maas_as_found(s, "c").await;
}

#[tokio::test]
async fn a_cluster_class_change_rotates_the_template_and_replaces_the_workers() {
    let s = start(4).await;
    s.maas.edit(|state| _ = state.add_image("custom/next"));
    apply_all(&s, generate_ours(&s, &["--flavor=topology", "--worker-machine-count=1"]).await).await;
    let before = until_running(&s, 2, &[]).await;

    let mut variables = s.api.get("Cluster", "c").await["spec"]["topology"]["variables"].take();
    let worker =
        variables.as_array_mut().unwrap().iter_mut().find(|variable| variable["name"] == "workerMachine").unwrap();
    worker["value"]["image"] = json!("custom/next");
    s.api.patch("Cluster", "c", json!({ "spec": { "topology": { "variables": variables } } })).await;
    until_running(&s, 2, &workers(&before)).await;
    assert_eq!(
        s.maas.read(|state| state.held().iter().filter(|server| server.tenancy.image == "custom/next").count()),
        1
    );
    delete_leaving_maas_as_found(s, "c").await;
}

#[tokio::test]
async fn three_control_plane_machines_spread_over_zones_and_roll_to_a_new_version() {
    let s = start(0).await;
    for zone in ["az1", "az2", "default"].repeat(2) {
        s.maas.add_server(|server| server.zone = zone.into());
    }
    s.maas.edit(|state| _ = state.add_image("custom/next"));
    // With etcd outside the cluster, the control plane provider checks no members, which the stand-ins do not have.
    let pair = Pair::authority().unwrap();
    for secret in ["c-etcd", "c-apiserver-etcd-client"] {
        s.api.apply_secret(secret, json!({ "tls.crt": pair.certificate, "tls.key": pair.key })).await;
    }
    let mut objects = generate_ours(&s, &["--control-plane-machine-count=3"]).await;
    let of_kind = |kind: &str| objects.iter().position(|object| object["kind"] == kind).unwrap();
    let (plane, infrastructure, template) =
        (of_kind("KubeadmControlPlane"), of_kind(CLUSTER), of_kind("MaasMachineTemplate"));
    let etcd = json!({ "endpoints": ["https://etcd.invalid:2379"], "caFile": "/etcd/ca.crt", "certFile": "/etcd/tls.crt", "keyFile": "/etcd/tls.key" });
    objects[plane]["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"] = etcd;
    objects[infrastructure]["spec"]["failureDomains"] = json!(["az1", "az2", "default"]);
    let mut next = objects[template].clone();
    apply_all(&s, objects).await;

    let before = until_running(&s, 3, &[]).await;
    let mut zones: Vec<_> = s.maas.read(|state| state.held().iter().map(|server| server.zone.clone()).collect());
    zones.sort();
    assert_eq!(zones, ["az1", "az2", "default"]);
    s.maas.until("all three are published", |state| state.records[0].addresses.len() == 3).await;

    (next["metadata"]["name"], next["spec"]["template"]["spec"]["image"]) = (json!("next"), json!("custom/next"));
    s.api.apply(next).await;
    let rotated =
        json!({ "version": "v1.34.4", "machineTemplate": { "spec": { "infrastructureRef": { "name": "next" } } } });
    s.api.patch("KubeadmControlPlane", "c-control-plane", json!({ "spec": rotated })).await;
    until_running(&s, 3, &before).await;
    s.maas
        .until("the new three are published", |state| {
            let published = |server: &&corten_lab::maas::Server| {
                server.tenancy.image == "custom/next" && state.records[0].addresses.contains(&server.nics[0].address)
            };
            state.records[0].addresses.len() == 3 && state.held().iter().all(published)
        })
        .await;
    assert!(s.maas.faults.calls("PUT").iter().all(|call| call.body != "ip_addresses="), "the record was emptied");
    delete_leaving_maas_as_found(s, "c").await;
}
