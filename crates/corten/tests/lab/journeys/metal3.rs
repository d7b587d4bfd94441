//! Clusters from our Metal3 templates.

use corten_lab::{
    Scenario, Tier,
    clusterctl::metal3_variables,
    name,
    rack::{Booted, Profile},
};
use serde_json::{Value, json};

use crate::{metal3::*, until_running, workers};

/// Three hosts and three machines, so there is no spare. `network` keeps this cluster's addresses apart.
async fn build(flavor: &str, network: &str) -> (Scenario, Vec<Value>) {
    let mut s = crate::scenario(Tier::Cluster).await;
    for host in ["a", "b", "c"] {
        s.rack.add_host(host, Profile::default(), |_| {}).await;
    }
    s.start_booting(&[]).await;
    let (variables, namespace) =
        (metal3_variables(&s.rack.images).replace("198.51.100", network), s.api.namespace.clone());
    let generate = async |count| {
        s.lab
            .generate(
                "metal3",
                "c",
                &variables,
                &["-n", &namespace, "--flavor", flavor, "--worker-machine-count=2", count],
            )
            .await
            .unwrap()
    };
    if flavor.is_empty() {
        let three = generate("--control-plane-machine-count=3")
            .await
            .into_iter()
            .find(|it| it["kind"] == "KubeadmControlPlane")
            .unwrap();
        let accepted = s.api.try_apply(&three, "&dryRun=All").await.unwrap().0;
        assert_eq!(accepted["spec"]["rollout"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
    }
    for object in generate("--control-plane-machine-count=1").await {
        assert_eq!(s.api.try_apply(&object, "&fieldValidation=Strict").await.unwrap().1, [""; 0]);
    }
    let machines = until_running(&s, 3, &[]).await;
    for machine in &machines {
        let address = parsed(&s, name(machine), "networkData").await["networks"][0]["ip_address"].take();
        assert!(address.as_str().unwrap().starts_with(network));
        assert_eq!(machine["status"]["nodeRef"]["name"], name(machine));
    }
    (s, machines)
}

async fn delete_leaving_nothing(s: Scenario) {
    s.api.delete("Cluster", "c").await;
    s.api.until_gone("Cluster", "c").await;
    until_nothing_is_left(&s).await;
    s.api.until_all("IPPool", |all| all.is_empty()).await;
    s.finish().await;
}

#[tokio::test]
async fn the_plain_template_gives_a_cluster_whose_workers_roll_with_no_spare_host() {
    let (s, before) = build("", "198.51.100").await;
    s.api
        .patch(
            "MachineDeployment",
            "c-md-0",
            json!({ "spec": { "rollout": { "after": format!("{:.0}", jiff::Timestamp::now()) } } }),
        )
        .await;
    until_running(&s, 3, &workers(&before)).await;
    delete_leaving_nothing(s).await;
}

#[tokio::test]
async fn data_disks_survive_an_upgrade_with_node_reuse() {
    let (s, before) = build("", "192.0.2").await;
    s.rack.add_host("0-spare", Profile::default(), |_| {}).await;
    let mut template = s.api.patch("Metal3MachineTemplate", "c-md-0", json!({ "spec": { "nodeReuse": true } })).await;
    s.api
        .until_all(MACHINE, |all| {
            all.iter().filter(|it| it["metadata"]["annotations"]["corten/node-reuse"] == "true").count() == 2
        })
        .await;
    let servers = s.rack.servers();
    servers.iter().for_each(|server| crate::hosts::put_data(server, "data"));

    template["spec"]["template"]["spec"]["image"] = s.rack.images.system("newer");
    s.api
        .apply(json!({ "kind": "Metal3MachineTemplate", "metadata": { "name": "newer" }, "spec": template["spec"] }))
        .await;
    s.api
        .patch(
            "MachineDeployment",
            "c-md-0",
            json!({ "spec": { "template": { "spec": { "infrastructureRef": { "name": "newer" } } } } }),
        )
        .await;
    until_running(&s, 3, &workers(&before)).await;
    let upgraded = servers.iter().filter(|server| server.bmc.boots().last() == Some(&Booted::System("newer".into())));
    assert_eq!(upgraded.filter(|server| server.name != "0-spare").count(), 2);
    assert!(servers.iter().all(|server| crate::hosts::has_data(server, "data")));
    delete_leaving_nothing(s).await;
}

#[tokio::test]
async fn the_cluster_class_gives_a_cluster_too() {
    let (s, _) = build("topology", "203.0.113").await;
    assert_eq!(s.api.list("MachineHealthCheck").await.len(), 2);
    delete_leaving_nothing(s).await;
}

#[tokio::test]
async fn the_hosted_flavour_is_accepted_with_no_endpoint_given() {
    let s = crate::scenario(Tier::Cluster).await;
    let flags = ["--flavor=hosted-flannel", "-n", &s.api.namespace];
    for object in s.lab.generate("metal3", "c", &metal3_variables(&s.rack.images), &flags).await.unwrap() {
        let (_, warnings) = s.api.try_apply(&object, "&dryRun=All&fieldValidation=Strict").await.unwrap();
        assert_eq!(warnings, [""; 0]);
    }
    s.finish().await;
}
