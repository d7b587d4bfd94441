//! What the engine makes of a TenantControlPlane.

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_lab::{Tier, kubernetes::documents, name, reason};
use serde_json::{Value, json};

use super::{Site, TENANT, container, has_flag, message, tenant};
use crate::assert_says;

fn pods_digest(deployment: &Value) -> Value {
    deployment["spec"]["template"]["metadata"]["annotations"]["corten/secrets"].clone()
}

#[tokio::test]
async fn a_ready_tenant_has_what_a_worker_needs_and_sleeps_and_wakes_with_its_data() {
    let site = Site::new(Tier::Api).await.with_pods();
    let api = &site.s.api;
    let patch = json!({ "op": "replace", "path": "/maxPods", "value": 50 });
    let kubernetes = json!({ "kubelet": { "configurationJSONPatches": [patch] } });
    api.apply(tenant("t", json!({ "kubernetes": kubernetes, "addons": { "coreDNS": {}, "kubeProxy": {} } }))).await;
    let ready = api.until_ready(TENANT, "t").await;
    assert_eq!(ready["status"]["kubernetesResources"]["version"], json!({ "status": "Ready", "version": "v1.34.3" }));

    let kubeconfig = site.secret("t-admin-kubeconfig", "admin.conf").await;
    let inside = site.enter(&kubeconfig).await;
    // No field that only a newer kubelet knows.
    let kubelet =
        documents(inside.get("ConfigMap", "kubelet-config").await["data"]["kubelet"].as_str().unwrap()).remove(0);
    let mut fields: Vec<_> = kubelet.as_object().unwrap().keys().map(String::as_str).collect();
    fields.sort_unstable();
    let expected =
        "apiVersion authentication cgroupDriver clusterDNS clusterDomain kind maxPods rotateCertificates staticPodPath";
    assert_eq!((fields.join(" ").as_str(), &kubelet["clusterDNS"]), (expected, &json!(["10.96.0.10"])));
    for (kind, name) in [("Deployment", "coredns"), ("DaemonSet", "kube-proxy"), ("ConfigMap", "kubeadm-config")] {
        assert!(inside.get(kind, name).await.is_object(), "{kind} {name}");
    }
    // The tenant's own controller manager works with the files that it was given.
    inside.until("ServiceAccount", "default", |_| true).await;
    let address = ready["status"]["controlPlaneEndpoint"].as_str().unwrap().split(':').next().unwrap();
    let own = inside.within("default").until("Endpoint", "kubernetes", |_| true).await;
    assert_eq!(own["subsets"][0]["addresses"][0]["ip"], address);

    inside.apply(json!({ "kind": "Node", "metadata": { "name": "old" } })).await;
    inside.set_status("Node", "old", json!({ "nodeInfo": { "kubeletVersion": "v1.31.0" } })).await;
    let version = |version| json!({ "spec": { "kubernetes": { "version": version } } });
    api.patch(TENANT, "t", version("v1.35.0")).await;
    let held = api.until(TENANT, "t", |it| reason(it, "UpgradeAllowed") == "VersionSkew").await;
    assert_says(message(&held, "UpgradeAllowed"), &["Node old runs v1.31.0", "stays at v1.34.3"]);
    api.patch(TENANT, "t", version("v1.34.3")).await;

    let scale = |replicas| json!({ "spec": { "controlPlane": { "deployment": { "replicas": replicas } } } });
    api.patch(TENANT, "t", scale(0)).await;
    api.until_reason(TENANT, "t", "Sleeping").await;
    api.patch(TENANT, "t", json!({ "spec": { "addons": { "kubeProxy": null } } })).await;
    api.patch(TENANT, "t", scale(1)).await;
    api.until_ready(TENANT, "t").await;
    let woken = site.enter(&kubeconfig).await;
    assert_eq!(woken.within("default").get("Endpoint", "kubernetes").await["metadata"]["uid"], own["metadata"]["uid"]);
    woken.until_gone("DaemonSet", "kube-proxy").await;
    site.s.finish().await;
}

#[tokio::test]
async fn each_type_of_service_gives_its_endpoint() {
    let site = Site::new(Tier::Api).await;
    let (api, service) = (&site.s.api, |sort| json!({ "service": { "serviceType": sort } }));
    let profile = json!({ "address": "192.0.2.7", "port": 31443 });
    api.apply(tenant("node", json!({ "controlPlane": service("NodePort"), "networkProfile": profile }))).await;
    api.apply(tenant("inner", json!({ "controlPlane": service("ClusterIP") }))).await;
    api.apply(tenant("outer", json!({}))).await;
    for (name, pointer, port) in
        [("node", "", 31443), ("inner", "/spec/clusterIP", 6443), ("outer", "/status/loadBalancer/ingress/0/ip", 6443)]
    {
        let endpoint = api.until(TENANT, name, |it| reason(it, "Ready") == "WaitingForPods").await["status"]["controlPlaneEndpoint"].take();
        let service = api.get("Service", name).await;
        let address = service.pointer(pointer).and_then(Value::as_str).unwrap_or("192.0.2.7");
        assert_eq!(endpoint, format!("{address}:{port}"));
        assert!(has_flag(
            container(&site.deployment(name).await, "kube-apiserver"),
            &format!("--advertise-address={address}")
        ));
        assert_eq!(api.get("PodDisruptionBudget", name).await["spec"]["maxUnavailable"], 1);
    }
    assert_eq!(api.get("Service", "node").await["spec"]["ports"][0]["nodePort"], 31443);
    site.s.finish().await;
}

#[tokio::test]
async fn certificates_are_renewed_and_the_pods_replaced_while_the_ca_stays() {
    let mut site = Site::new(Tier::Api).await;
    site.s.start_with(|launch| launch.args(["--tenant-certificate-life=3s"])).await;
    site.s.api.apply(tenant("t", json!({}))).await;
    let before = pods_digest(&site.deployment("t").await);
    let (authority, admin) =
        (site.secret("t-ca", "ca.crt").await, site.secret("t-admin-kubeconfig", "admin.conf").await);
    site.s.api.until("Deployment", "t", |it| pods_digest(it) != before).await;
    site.s.api.until("Secret", "t-admin-kubeconfig", |it| corten_lab::secret_text(it, "admin.conf") != admin).await;
    assert_eq!(site.secret("t-ca", "ca.crt").await, authority);
    site.s.start_with(|launch| launch.args(["--tenant-certificate-life=1h"])).await;
    site.s.finish().await;
}

#[tokio::test]
async fn a_lost_ca_is_not_replaced_and_a_rotated_one_reaches_every_kubeconfig() {
    let site = Site::new(Tier::Api).await;
    let api = &site.s.api;
    api.apply(tenant("t", json!({ "addons": { "konnectivity": {} } }))).await;
    let (before, mut saved) = (pods_digest(&site.deployment("t").await), api.get("Secret", "t-ca").await);
    api.delete("Secret", "t-ca").await;
    assert_says(&api.until_reason(TENANT, "t", "AuthorityLost").await, &["t-ca is missing", "Restore"]);
    assert!(api.get("Secret", "t-ca").await.is_null());
    saved["metadata"] = json!({ "name": "t-ca" });
    api.apply(saved.clone()).await;
    api.until_reason(TENANT, "t", "WaitingForPods").await;
    assert_eq!(pods_digest(&site.deployment("t").await), before);

    api.annotate("Secret", "t-ca", "certs.steward.butlerlabs.dev/rotate", Some("")).await;
    api.until("Deployment", "t", |it| pods_digest(it) != before).await;
    let authority = BASE64_STANDARD.encode(site.secret("t-ca", "ca.crt").await);
    assert_ne!(saved["data"]["ca.crt"], authority);
    let mut checked = Vec::new();
    for secret in api.list("Secret").await.iter().filter(|secret| name(secret).ends_with("-kubeconfig")) {
        for key in secret["data"].as_object().unwrap().keys() {
            let config = documents(&corten_lab::secret_text(secret, key)).remove(0);
            assert_eq!(config["clusters"][0]["cluster"]["certificate-authority-data"], authority, "{key}");
            checked.push(key.clone());
        }
    }
    assert!(checked.contains(&"konnectivity-server.conf".into()), "{checked:?}");
    site.s.finish().await;
}

#[tokio::test]
async fn what_cannot_be_done_is_said_on_the_object() {
    let site = Site::new(Tier::Api).await;
    let api = &site.s.api;
    api.apply(tenant("partly", json!({ "addons": { "tcpProxy": {} } }))).await;
    let partly = api.until(TENANT, "partly", |it| reason(it, "Ready") == "WaitingForPods").await;
    assert_says(message(&partly, "FullySupported"), &["tcpProxy"]);

    let deployment = json!({ "additionalContainers": [{ "name": "Not A Name", "image": "i" }] });
    api.apply(tenant("wrong", json!({ "controlPlane": { "deployment": deployment } }))).await;
    assert_says(&api.until_reason(TENANT, "wrong", "InvalidConfiguration").await, &["Deployment", "Not A Name"]);

    api.apply(json!({ "kind": "Service", "metadata": { "name": "taken" }, "spec": { "ports": [{ "port": 80 }] } }))
        .await;
    api.apply(tenant("taken", json!({}))).await;
    api.until_reason(TENANT, "taken", "NameTaken").await;
    assert_eq!(api.get("Service", "taken").await["spec"]["ports"][0]["port"], 80);

    api.apply(tenant("homeless", json!({ "dataStore": "typo" }))).await;
    assert_says(&api.until_reason(TENANT, "homeless", "DataStoreNotFound").await, &["typo"]);
    let routed = tenant("routed", json!({ "controlPlane": { "ingress": { "hostname": "api.example.com" } } }));
    assert_says(&api.try_apply(&routed, "").await.unwrap_err().to_string(), &["ingress", "kubernetes"]);
    site.s.finish().await;
}
