//! Whole clusters from our templates, through Cluster API's real managers.

use corten_lab::{clusterctl::METAL3_VARIABLES, name};

use super::*;
use crate::{until_running, workers};

/// Three hosts and three machines, so there is no spare. `network` keeps this cluster's addresses apart.
async fn build(flavor: &str, network: &str) -> (Scenario, Vec<Value>) {
    let mut s = crate::scenario(Tier::Cluster).await;
    for host in ["a", "b", "c"] {
        s.operator.add_host(host, |_| {}).await;
    }
    s.start().await;
    let (variables, namespace) = (METAL3_VARIABLES.replace("198.51.100", network), s.api.namespace.clone());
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
async fn the_cluster_class_gives_a_cluster_too() {
    let (s, _) = build("topology", "203.0.113").await;
    assert_eq!(s.api.list("MachineHealthCheck").await.len(), 2);
    delete_leaving_nothing(s).await;
}
