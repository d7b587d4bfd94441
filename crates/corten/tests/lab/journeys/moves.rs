//! The real `clusterctl move`, there and back, with a manager running on each side.

use corten_lab::{
    Api, Lab, Scenario, Tier,
    clusterctl::{HOSTED_VARIABLES, beskar7_variables, maas_variables, metal3_variables},
    condition,
    hosting::{DataStore, Hosting},
    list, name,
    rack::Profile,
};
use serde_json::{Value, json};

use crate::{CORTEN, assert_says, until_running};

const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

async fn generate(s: &Scenario, provider: &str, variables: &str, flavor: &str) -> Vec<Value> {
    let flags = ["-n", &s.api.namespace, "--worker-machine-count=1", "--flavor", flavor];
    s.lab.generate(provider, "c", variables, &flags).await.unwrap()
}

/// What a move may not change.
async fn lasting(s: &Scenario, api: &Api) -> Value {
    let mut facts = Vec::new();
    for (kind, field) in
        [("Machine", "/spec/providerID"), ("IPAddress", "/spec/address"), ("Cluster", "/spec/controlPlaneEndpoint")]
    {
        facts.extend(api.list(kind).await.iter().map(|it| json!([name(it), it.pointer(field)])));
    }
    let authorities = api.list("Secret").await.into_iter().filter(|secret| name(secret).ends_with("-ca"));
    facts.extend(authorities.map(|secret| secret["data"].clone()));
    let bmcs: Vec<_> = s.rack.servers().iter().map(|server| server.bmc.faults.writes().len()).collect();
    json!([facts, bmcs, s.maas.faults.writes().len()])
}

/// `kinds` are ours, and must be ready again on each side.
async fn there_and_back(s: Scenario, objects: Vec<Value>, machines: usize, kinds: &[&str]) {
    for object in objects {
        s.api.apply(object).await;
    }
    until_running(&s, machines, &[]).await;
    s.settles().await;
    let (twin, before) = (Lab::twin(CORTEN).await, lasting(&s, &s.api).await);
    let elsewhere = ["--boot-http-port=0", "--boot-https-port=0"];
    let _manager = s.launch.clone().args(elsewhere).against(&twin.service_account).unwrap().start().await.unwrap();
    for (from, to) in [(&s.lab, &twin), (&twin, &s.lab)] {
        let (left, api) = (from.admin.api(&s.api.namespace), to.admin.api(&s.api.namespace));
        from.tool("clusterctl", &["move", "-n", &api.namespace, "--to-kubeconfig", &to.kubeconfig], &[]).await.unwrap();
        for kind in kinds {
            api.until_all(kind, |all| {
                !all.is_empty() && all.iter().all(|it| condition(it, "Ready")["status"] == "True")
            })
            .await;
            left.until_all(kind, |all| all.is_empty()).await;
        }
        api.until_all("Machine", |all| {
            all.len() == machines && all.iter().all(|it| it["status"]["phase"] == "Running")
        })
        .await;
        api.until("Cluster", "c", |it| it["status"]["initialization"]["controlPlaneInitialized"] == true).await;
        s.settles().await;
        assert_eq!(lasting(&s, &api).await, before);
    }
    s.api.delete("Cluster", "c").await;
    s.api.until_gone("Cluster", "c").await;
    for server in s.rack.servers() {
        server.bmc.until(|state| !state.is_on).await;
        assert!(corten_lab::rack::disks::installed(&server.machine.drive("system")).is_none());
    }
    assert!(s.maas.read(|state| state.held().is_empty() && state.records.is_empty()));
    s.finish().await;
}

#[tokio::test]
async fn a_maas_cluster_moves() {
    let mut s = crate::scenario(Tier::Cluster).await;
    s.maas.add_servers(3);
    s.start().await;
    let objects = generate(&s, "maas", &maas_variables(), "").await;
    there_and_back(s, objects, 2, &["MaasCluster", "MaasMachine"]).await;
}

#[tokio::test]
async fn a_metal3_cluster_moves_with_its_hosts_and_addresses() {
    let mut s = crate::scenario(Tier::Cluster).await;
    for host in ["a", "b", "spare"] {
        s.rack.add_host(host, Profile::default(), |_| {}).await;
    }
    s.start_booting(&[]).await;
    let objects = generate(&s, "metal3", &metal3_variables(&s.rack.images).replace("198.51.100", "198.18.8"), "").await;
    there_and_back(s, objects, 2, &["Metal3Cluster", "Metal3Machine", "BareMetalHost", "IPPool"]).await;
}

#[tokio::test]
async fn a_beskar7_cluster_moves_with_its_hosts() {
    let mut s = crate::scenario(Tier::Cluster).await;
    for host in ["a", "b", "spare"] {
        s.rack.add_physical_host(host, Profile::default(), |_| {}).await;
    }
    s.start_booting(&[]).await;
    let objects = generate(&s, "beskar7", &beskar7_variables(&s.rack.images, "198.18.7.3"), "").await;
    there_and_back(s, objects, 2, &["Beskar7Cluster", "Beskar7Machine", "Beskar7MachineTemplate", "PhysicalHost"])
        .await;
}

#[tokio::test]
async fn a_hosted_cluster_moves_with_its_data_once_nothing_would_be_stranded() {
    let (mut s, store) = (crate::scenario(Tier::Cluster).await, DataStore::protected().await.unwrap());
    let (namespace, mut hostings) = (s.api.namespace.clone(), Vec::new());
    for lab in [s.lab.clone(), Lab::twin(CORTEN).await] {
        lab.admin.api("").apply(store.object(&namespace)).await;
        hostings.push(Hosting::balancing(lab.clone(), lab.admin.api(&namespace)).with_pods());
    }
    s.maas.add_servers(1);
    s.start().await;
    let mut objects = generate(&s, "maas", &format!("{HOSTED_VARIABLES}DATASTORE: {namespace}"), "hosted").await;
    let plane = objects.iter_mut().find(|it| it["kind"] == "StewardControlPlane").unwrap();
    plane["spec"]["network"]["serviceAddress"] = json!("198.18.9.1");
    // The worker's Node is in the tenant's data, and its Machine runs only while that is there.
    there_and_back(s, objects, 1, &["StewardControlPlane", "TenantControlPlane", "MaasMachine"]).await;
}

#[tokio::test]
async fn a_move_that_would_strand_data_or_change_an_address_is_blocked() {
    let (mut s, store) = (crate::scenario(Tier::Api).await, DataStore::protected().await.unwrap());
    let mut object = s.api.apply(store.object(&s.api.namespace)).await;
    s.start().await;
    let spec = json!({
        "dataStore": s.api.namespace, "controlPlane": { "service": { "serviceType": "ClusterIP" } },
        "kubernetes": { "version": "v1.34.3", "kubelet": { "cgroupfs": "systemd" } },
    });
    s.api.apply(json!({ "kind": "TenantControlPlane", "metadata": { "name": "t" }, "spec": spec })).await;
    let block = async |words: &str| {
        let says = |it: &Value| it["metadata"]["annotations"][BLOCK_MOVE].as_str().is_some_and(|it| it.contains(words));
        s.api.until("TenantControlPlane", "t", says).await["metadata"]["annotations"][BLOCK_MOVE].to_string()
    };
    block("address would change").await;
    // A name with no dot is found only through the cluster's own DNS.
    let inside = list(&object["spec"]["endpoints"])[0].as_str().unwrap().replace("127.0.0.1", "localhost");
    object["spec"]["endpoints"] = json!([inside]);
    s.api.patch("DataStore", &s.api.namespace, json!({ "spec": object["spec"] })).await;
    assert_says(&block("data would stay").await, &["restore it to a DataStore"]);
    s.finish().await;
}
