//! One journey for each provider, in manifests for Cluster API's v1beta1. `cargo xtask e2e oldest` runs them on the
//! oldest Cluster API and Kubernetes that the lab has.

use corten_lab::{
    Scenario, Tier,
    clusterctl::{HOSTED_VARIABLES, beskar7_variables, maas_variables, metal3_variables},
    hosting::{DataStore, Hosting},
    kubernetes::kinds,
    rack::Profile,
};
use serde_json::{Value, json};

use super::fleet::until_all_is_free;
use crate::{hosts::put_data, until_running};

/// The few ways in which our plain templates differ in v1beta1.
fn make_older(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.values_mut().for_each(make_older);
    fields.remove("rollout");
    if fields.remove("apiGroup").is_some() {
        fields.insert("apiVersion".into(), json!(older(fields["kind"].as_str().unwrap())));
    }
    if let Some(Value::Object(template)) = fields.get_mut("machineTemplate") {
        *template = template["spec"].as_object().unwrap().clone();
    }
    if let Some(arguments) = fields.get_mut("kubeletExtraArgs") {
        let pairs = corten_lab::list(arguments).iter().map(|it| (it["name"].as_str().unwrap(), it["value"].clone()));
        *arguments = Value::from_iter(pairs);
    }
}

fn older(kind: &str) -> String {
    kinds::api_version(kind).replace("v1beta2", "v1beta1")
}

async fn site() -> Scenario {
    let mut s = crate::scenario(Tier::Cluster).await;
    s.api = s.api.clone().at(&older("Cluster"), &["Cluster", "Machine", "MachineDeployment"]);
    s.api = s.api.clone().at(&older("IPAddressClaim"), &["IPAddressClaim"]);
    s.start_booting(&[]).await;
    s
}

/// Builds the cluster with one worker, adds another, and deletes it all.
async fn journey(s: Scenario, provider: &str, flavor: &str, variables: &str, control_plane: usize) {
    let flags = ["-n", &s.api.namespace, "--worker-machine-count=1", "--flavor", flavor];
    let variables = variables.replace("v1.34.3", &s.lab.kubernetes_version().await);
    let objects = s.lab.generate(provider, "c", &variables, &flags).await.unwrap();
    for mut object in objects.into_iter().filter(|object| object["kind"] != "MachineHealthCheck") {
        if ["Cluster", "Kubeadm", "Machine"].iter().any(|start| object["kind"].as_str().unwrap().starts_with(start)) {
            object["apiVersion"] = json!(older(object["kind"].as_str().unwrap()));
            make_older(&mut object);
        }
        s.api.apply(object).await;
    }
    until_running(&s, control_plane + 1, &[]).await;
    s.api.patch("MachineDeployment", "c-md-0", json!({ "spec": { "replicas": 2 } })).await;
    until_running(&s, control_plane + 2, &[]).await;
    s.keeps_promises().await;
    s.api.delete("Cluster", "c").await;
    s.api.until_gone("Cluster", "c").await;
    until_all_is_free(&s).await;
    s.finish().await;
}

#[tokio::test]
async fn maas() {
    let s = site().await;
    s.maas.add_servers(3);
    journey(s, "maas", "", &maas_variables(), 1).await;
}

#[tokio::test]
async fn metal3() {
    let s = site().await;
    for host in ["a", "b", "c"] {
        put_data(&*s.rack.add_host(host, Profile::default(), |_| {}).await, "data");
    }
    let variables = metal3_variables(&s.rack.images).replace("198.51.100", "198.18.10");
    journey(s, "metal3", "", &variables, 1).await;
}

#[tokio::test]
async fn beskar7() {
    let s = site().await;
    for host in ["a", "b", "c"] {
        put_data(&*s.rack.add_physical_host(host, Profile::default(), |_| {}).await, "data");
    }
    let variables = beskar7_variables(&s.rack.images, "198.18.7.4");
    journey(s, "beskar7", "", &variables, 1).await;
}

#[tokio::test]
async fn hosted() {
    let (s, store) = (site().await, DataStore::protected().await.unwrap());
    s.api.apply(store.object(&s.api.namespace)).await;
    s.maas.add_servers(2);
    let _hosting = Hosting::balancing(s.lab.clone(), s.api.clone()).with_pods();
    let variables = format!("{HOSTED_VARIABLES}DATASTORE: {}", s.api.namespace);
    journey(s, "maas", "hosted", &variables, 0).await;
}
