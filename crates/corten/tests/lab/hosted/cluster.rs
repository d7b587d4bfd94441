//! Under Cluster API's real managers.

use corten_lab::{Lab, Scenario, Tier, clusterctl::HOSTED_VARIABLES, hosting::DataStore};
use serde_json::json;

use super::{PLANE, Site, TENANT, container, has_flag};

#[tokio::test]
async fn maas_workers_join_a_hosted_control_plane_and_deleting_the_cluster_leaves_nothing() {
    let site = Site::new(Tier::Cluster).await.with_pods();
    let (s, namespace) = (&site.s, &site.s.api.namespace);
    s.maas.add_servers(2);
    let flags = ["--flavor=hosted", "--worker-machine-count=2", &format!("--target-namespace={namespace}")];
    let variables = format!("{HOSTED_VARIABLES}DATASTORE: {namespace}");
    for object in s.lab.generate("maas", "hosted", &variables, &flags).await.unwrap() {
        s.api.apply(object).await;
    }
    crate::until_running(s, 2, &[]).await;
    let inside = site.enter(&site.secret("hosted-kubeconfig", "value").await).await;
    assert_eq!(inside.list("Node").await.len(), 2);
    s.api.until("Cluster", "hosted", |it| corten_lab::condition(it, "ControlPlaneAvailable")["status"] == "True").await;

    s.api.delete("Cluster", "hosted").await;
    s.api.until_gone("Cluster", "hosted").await;
    s.api.until_all("Secret", |all| all.is_empty()).await;
    assert!(s.api.list(TENANT).await.is_empty() && s.maas.read(|state| state.held().is_empty()));
    assert!(!site.root().has_keys("/").await.unwrap() && !site.root().has_keys("corten/schemas/").await.unwrap());
    site.s.finish().await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_examples_apply_unchanged_and_render_for_their_version() {
    let lab = Lab::start(Tier::Cluster, crate::CORTEN.as_ref()).await.unwrap();
    let s = Scenario::in_namespace(lab.into(), "default").await;
    let site = Site::on(s, DataStore::protected().await.unwrap()).await.with_pods();
    let (api, examples, name) = (&site.s.api, crate::examples("steward.md"), "my-cluster-control-plane");
    api.apply_yaml(&examples[0]).await;
    api.until_reason(PLANE, name, "WaitingForOwner").await;
    api.apply(json!({ "kind": "MaasCluster", "metadata": { "name": "my-cluster" }, "spec": { "dnsDomain": "maas" } }))
        .await;
    api.apply_yaml(&examples[1].replace("<InfrastructureCluster>", "MaasCluster")).await;
    api.until("Cluster", "my-cluster", |it| it["status"]["initialization"]["controlPlaneInitialized"] == true).await;

    let deployment = site.deployment(name).await;
    let [server, manager] = ["kube-apiserver", "kube-controller-manager"].map(|name| container(&deployment, name));
    assert_eq!(server["image"], "registry.k8s.io/kube-apiserver:v1.29.0");
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert!(
        has_flag(server, "--service-cluster-ip-range=10.96.0.0/16")
            && has_flag(manager, "--cluster-cidr=10.244.0.0/16")
    );
    let inside = site.enter(&site.secret("my-cluster-kubeconfig", "value").await).await;
    for (kind, name, phrase) in [
        ("ConfigMap", "kubeadm-config", "kubeadm.k8s.io/v1beta3"),
        ("DaemonSet", "kube-proxy", "registry.k8s.io/kube-proxy:v1.29.0"),
        ("Deployment", "coredns", "registry.k8s.io/coredns/coredns:v1.11.1"),
    ] {
        crate::assert_says(&inside.get(kind, name).await.to_string(), &[phrase]);
    }
    site.s.finish().await;
}

#[tokio::test]
async fn a_cluster_class_makes_a_hosted_control_plane_and_upgrades_it() {
    let site = Site::new(Tier::Cluster).await;
    let api = &site.s.api;
    let template = |kind: &str, spec| json!({ "kind": kind, "metadata": { "name": "t" }, "spec": { "template": { "spec": spec } } });
    api.apply(template("StewardControlPlaneTemplate", json!({ "scheduler": { "extraArgs": ["--v=3"] } }))).await;
    api.apply(template("MaasClusterTemplate", json!({ "dnsDomain": "maas" }))).await;
    let reference = |kind| json!({ "templateRef": { "apiVersion": api.api_version(kind), "kind": kind, "name": "t" } });
    let class = json!({ "controlPlane": reference("StewardControlPlaneTemplate"), "infrastructure": reference("MaasClusterTemplate") });
    api.apply(json!({ "kind": "ClusterClass", "metadata": { "name": "hosted" }, "spec": class })).await;
    let topology = json!({ "classRef": { "name": "hosted" }, "version": "v1.33.4", "controlPlane": { "replicas": 3 } });
    api.apply(json!({ "kind": "Cluster", "metadata": { "name": "c" }, "spec": { "topology": topology } })).await;
    let deployment = api.until_all("Deployment", |all| all.len() == 1).await.remove(0);
    assert!(deployment["spec"]["replicas"] == 3 && has_flag(container(&deployment, "kube-scheduler"), "--v=3"));

    api.play_rollout(&deployment).await;
    api.until_all(PLANE, |all| all[0]["status"]["version"] == "v1.33.4").await;
    api.patch("Cluster", "c", json!({ "spec": { "topology": { "version": "v1.34.3" } } })).await;
    let is_new = |deployment: &serde_json::Value| {
        container(deployment, "kube-apiserver")["image"] == "registry.k8s.io/kube-apiserver:v1.34.3"
    };
    api.until_all("Deployment", |all| is_new(all[0])).await;
    site.s.finish().await;
}
