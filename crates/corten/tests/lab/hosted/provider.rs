//! StewardControlPlane, mostly with the test in the engine's place.

use corten_lab::{
    Api, Scenario, Tier, condition,
    kubernetes::{cluster_api::establish, documents},
    reason, secret_text,
};
use serde_json::{Value, json};

use super::{PLANE, Site, TENANT, container, has_flag, message, play_plane};
use crate::assert_says;

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

async fn without_engine(mut s: Scenario) -> Scenario {
    s.start_with(|launch| launch.args(["--providers=steward"])).await;
    s
}

/// The status of Steward's operator, which has no conditions.
async fn play_serving(api: &Api, name: &str, version: &str) {
    let (namespace, secret) = (&api.namespace, |role| json!({ "secretName": format!("{name}-{role}") }));
    let deployment = json!({ "name": name, "namespace": namespace, "selector": "a=b", "replicas": 2, "readyReplicas": 2, "updatedReplicas": 2, "availableReplicas": 2 });
    let status = json!({
        "controlPlaneEndpoint": "192.0.2.9:6443",
        "kubernetesResources": { "deployment": deployment, "version": { "status": "Ready", "version": version } },
        "certificates": { "ca": secret("authority") },
        "kubeconfig": { "admin": secret("admin-kubeconfig") },
    });
    api.until(TENANT, name, |_| true).await;
    api.set_status(TENANT, name, status).await;
}

async fn play_secrets(api: &Api, name: &str) {
    api.apply_secret(&format!("{name}-authority"), json!({ "ca.crt": "certificate", "ca.key": "key" })).await;
    api.apply_secret(&format!("{name}-admin-kubeconfig"), json!({ "admin.conf": "outer", "admin.svc": "inner" })).await;
}

async fn is_ready_only_after_its_secrets(s: Scenario) {
    let api = &s.api;
    play_plane(api, "c", "UnheardOfCluster", json!({ "version": "1.30.2" })).await;
    play_serving(api, "c", "v1.30.2").await;
    let early = api
        .until(PLANE, "c", |it| {
            it["spec"]["controlPlaneEndpoint"]["host"] == "192.0.2.9" && it["status"]["readyReplicas"] == 2
        })
        .await;
    assert_eq!((&early["status"]["initialized"], &early["status"]["ready"]), (&json!(false), &json!(false)));
    play_secrets(api, "c").await;
    let status = api.until_ready(PLANE, "c").await["status"].take();
    assert_eq!(
        [&status["initialized"], &status["initialization"]["controlPlaneInitialized"], &status["ready"]],
        [true; 3]
    );
    assert_eq!(status["version"], "v1.30.2");
    assert_eq!(secret_text(&api.get("Secret", "c-kubeconfig").await, "value"), "outer");
    assert_eq!(secret_text(&api.get("Secret", "c-ca").await, "tls.key"), "key");

    api.annotate(PLANE, "c", "steward.butlerlabs.dev/kubeconfig-secret-key", Some("admin.svc")).await;
    api.until("Secret", "c-kubeconfig", |it| secret_text(it, "value") == "inner").await;
    s.kubectl(&["scale", "stcp/c", "--replicas=3"]).await;
    api.until(TENANT, "c", |it| it["spec"]["controlPlane"]["deployment"]["replicas"] == 3).await;
    api.delete(PLANE, "c").await;
    api.until_gone(PLANE, "c").await;
    assert!(api.list(TENANT).await.is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_control_plane_is_ready_only_after_its_secrets_exist() {
    is_ready_only_after_its_secrets(without_engine(crate::scenario(Tier::Api).await).await).await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn it_works_with_stewards_own_crd_and_the_engine_then_stays_out() {
    let lab = crate::private_lab().await;
    let file =
        corten_lab::tools::shared("reference/upstream-crds/steward/steward.butlerlabs.dev_tenantcontrolplanes.yaml");
    let (theirs, api) = (documents(&std::fs::read_to_string(file).unwrap()), lab.admin.api(""));
    api.delete("CustomResourceDefinition", corten_lab::name(&theirs[0])).await;
    api.until_gone("CustomResourceDefinition", corten_lab::name(&theirs[0])).await;
    establish(&api, theirs).await.unwrap();
    let (refused, beside) = (lab.install_with(&["--providers=tenants"]).await.unwrap(), lab.install().await.unwrap());
    assert_says(&String::from_utf8_lossy(&refused.stderr), &["tenantcontrolplanes", "--providers"]);
    assert_says(&String::from_utf8_lossy(&beside.stderr), &["leaving out `tenants`", "Installed."]);
    let mut s = Scenario::new(lab).await;
    s.start().await;
    is_ready_only_after_its_secrets(s).await;
}

#[tokio::test]
async fn every_kind_of_infrastructure_gets_the_endpoint_in_its_own_way() {
    let (given, own) =
        (json!({ "host": "192.0.2.9", "port": 6443 }), json!({ "host": "own.example.com", "port": 443 }));
    let [empty, filled, replaced] =
        [json!({}), json!({ "controlPlaneEndpoint": own }), json!({ "controlPlaneEndpoint": given })];
    let fixed = json!({ "apiServerFixedIP": "192.0.2.9", "apiServerPort": 6443 });
    let ways = [
        ("AWS Azure Hetzner IonosCloud Listed", &filled, &replaced, false),
        ("Kubevirt Nutanix Packet", &empty, &replaced, true),
        ("OpenStack", &empty, &fixed, false),
        ("Beskar7 Maas Metal3 Proxmox Tinkerbell VSphere", &empty, &replaced, false),
        ("Proxmox Tinkerbell VSphere Unlisted", &filled, &filled, false),
    ];
    let cases = ways.iter().flat_map(|(kinds, before, after, ready)| {
        kinds.split(' ').map(move |it| (format!("{it}Cluster"), *before, *after, *ready))
    });
    let cases: Vec<_> = cases.collect();

    let s = Scenario::new(crate::private_lab().await).await;
    let crd = |kind: &str| {
        let (plural, open) =
            (kind.to_lowercase() + "s", json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true }));
        let version = json!({ "name": "v1beta1", "served": true, "storage": true, "subresources": { "status": {} }, "schema": { "openAPIV3Schema": open } });
        let spec = json!({ "group": INFRASTRUCTURE, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] });
        json!({ "kind": "CustomResourceDefinition", "metadata": { "name": format!("{plural}.{INFRASTRUCTURE}") }, "spec": spec })
    };
    let foreign = cases
        .iter()
        .map(|case| case.0.as_str())
        .filter(|kind| !["MaasCluster", "Metal3Cluster", "Beskar7Cluster"].contains(kind));
    let foreign: Vec<_> = foreign.collect();
    establish(&s.api, foreign.iter().map(|kind| crd(kind)).collect()).await.unwrap();
    let rule = json!({ "apiGroups": [INFRASTRUCTURE], "resources": ["listedclusters"], "verbs": ["get", "patch"] });
    s.api.apply(json!({ "kind": "Role", "metadata": { "name": "listed" }, "rules": [rule] })).await;
    s.kubectl(&["create", "rolebinding", "listed", "--role=listed", "--serviceaccount=corten-system:corten"]).await;
    let mut s = s;
    s.launch = s.launch.clone().args(["--dynamic-infrastructure-clusters=ListedCluster"]);
    let s = without_engine(s).await;

    let api = &s.api.clone().at(&format!("{INFRASTRUCTURE}/v1beta1"), &foreign);
    let each = cases.iter().enumerate().map(async |(number, (kind, before, after, ready))| {
        let (name, mut spec) = (format!("c{number}"), (*before).clone());
        if kind == "MaasCluster" {
            spec["dnsDomain"] = json!("maas");
        }
        api.apply(json!({ "kind": kind, "metadata": { "name": name }, "spec": spec })).await;
        play_plane(api, &name, kind, json!({ "version": "v1.34.3" })).await;
        play_secrets(api, &name).await;
        play_serving(api, &name, "v1.34.3").await;
        let plane = api.until_ready(PLANE, &name).await;
        assert_eq!(condition(&plane, "InfrastructureClusterPatched")["status"], "True", "{kind}: {plane}");
        let infrastructure = api.get(kind, &name).await;
        for (field, value) in after.as_object().unwrap() {
            assert_eq!(infrastructure["spec"][field], *value, "{kind}");
        }
        assert_eq!(infrastructure["status"]["ready"] == true, *ready, "{kind}");
    });
    futures::future::join_all(each).await;
    s.finish().await;
}

#[tokio::test]
async fn a_version_is_never_skipped_and_a_pause_holds_every_change() {
    let s = without_engine(crate::scenario(Tier::Api).await).await;
    let api = &s.api;
    play_plane(api, "c", "UnheardOfCluster", json!({ "version": "v1.30.2" })).await;
    play_secrets(api, "c").await;
    play_serving(api, "c", "v1.30.2").await;
    api.until_ready(PLANE, "c").await;
    api.patch(PLANE, "c", json!({ "spec": { "version": "v1.32.0" } })).await;
    let plane = api.until(PLANE, "c", |it| reason(it, "VersionAccepted") == "VersionSkew").await;
    assert_says(message(&plane, "VersionAccepted"), &["1.31", "stays at v1.30.2"]);
    assert_eq!(plane["status"]["ready"], true);

    api.patch("Cluster", "c", json!({ "spec": { "paused": true } })).await;
    api.until(PLANE, "c", |it| reason(it, "Paused") == "Paused").await;
    let changed = api.patch(PLANE, "c", json!({ "spec": { "version": "v1.31.1" } })).await;
    api.until(PLANE, "c", |it| condition(it, "Paused")["observedGeneration"] == changed["metadata"]["generation"])
        .await;
    assert_eq!(api.get(TENANT, "c").await["spec"]["kubernetes"]["version"], "v1.30.2");
    api.patch("Cluster", "c", json!({ "spec": { "paused": false } })).await;
    api.until(TENANT, "c", |it| it["spec"]["kubernetes"]["version"] == "v1.31.1").await;
    s.finish().await;
}

#[tokio::test]
async fn a_tenant_can_live_in_another_cluster() {
    let (s, elsewhere) = (without_engine(crate::scenario(Tier::Api).await).await, crate::scenario(Tier::Cluster).await);
    let (api, remote) = (&s.api, &elsewhere.api);
    let reference = json!({ "kubeconfigSecretName": "there", "kubeconfigSecretKey": "config", "deploymentNamespace": remote.namespace });
    let spec = json!({ "version": "v1.34.3", "deployment": { "externalClusterReference": reference } });
    play_plane(api, "c", "UnheardOfCluster", spec).await;
    assert_says(&api.until_reason(PLANE, "c", "ExternalClusterUnusable").await, &["there", "does not exist"]);
    api.apply_secret("there", json!({ "config": remote.access.kubeconfig() })).await;
    let name = format!("kcp-{}", api.get(PLANE, "c").await["metadata"]["uid"].as_str().unwrap());
    play_secrets(remote, &name).await;
    play_serving(remote, &name, "v1.34.3").await;
    api.until_ready(PLANE, "c").await;
    assert_eq!(secret_text(&api.get("Secret", "c-kubeconfig").await, "value"), "outer");
    assert!(api.list(TENANT).await.is_empty());

    let mut copy = api.get(PLANE, "c").await;
    let kept = ["annotations", "finalizers", "ownerReferences"].map(|field| (field, copy["metadata"][field].take()));
    api.apply(json!({ "kind": PLANE, "metadata": Value::from_iter(kept.into_iter().chain([("name", json!("copy"))])), "spec": copy["spec"] })).await;
    api.until_reason(PLANE, "copy", "TenantNameTaken").await;
    api.delete(PLANE, "copy").await;
    api.until_gone(PLANE, "copy").await;
    assert_eq!(remote.get(TENANT, &name).await["metadata"]["finalizers"], json!(["corten/control-plane"]));

    api.delete(PLANE, "c").await;
    api.until_gone(PLANE, "c").await;
    assert!(remote.list(TENANT).await.is_empty());
    tokio::join!(s.finish(), elsewhere.finish());
}

#[tokio::test]
async fn a_control_planes_settings_reach_its_pods_and_service() {
    let site = Site::new(Tier::Api).await;
    let mounts = json!([{ "name": "audit", "mountPath": "/audit" }]);
    let spec = json!({
        "version": "1.33.4", "replicas": 3, "registry": "mirror.example.com", "dataStoreSchema": "mine", "admissionControllers": ["AlwaysPullImages"],
        "apiServer": { "containerImageName": "api", "extraArgs": ["--allow-privileged=false"], "extraVolumeMounts": mounts, "resources": { "limits": { "cpu": "2" } } },
        "controllerManager": { "extraArgs": ["--v=4"] },
        "scheduler": { "containerImageName": "placer" },
        "kubelet": { "preferredAddressTypes": ["Hostname"] },
        "network": { "serviceType": "LoadBalancer", "serviceLabels": { "a": "b" }, "serviceAnnotations": { "c": "d" }, "loadBalancerConfig": { "loadBalancerSourceRanges": ["10.0.0.0/8"] } },
        "deployment": {
            "nodeSelector": { "role": "hosting" }, "runtimeClassName": "safe", "serviceAccountName": "planes", "tolerations": [{ "operator": "Exists" }],
            "podAdditionalMetadata": { "labels": { "team": "x" } }, "additionalMetadata": { "annotations": { "note": "y" } }, "strategy": { "type": "Recreate" },
            "extraVolumes": [{ "name": "audit", "emptyDir": {} }], "extraContainers": [{ "name": "side", "image": "side" }], "extraInitContainers": [{ "name": "first", "image": "first" }],
        },
    });
    play_plane(&site.s.api, "c", "UnheardOfCluster", spec).await;
    let (deployment, service) = (site.deployment("c").await, site.s.api.get("Service", "c").await);
    let server = container(&deployment, "kube-apiserver");
    for (object, pointer, value) in [
        (&deployment, "/metadata/annotations/note", json!("y")),
        (&deployment, "/spec/replicas", json!(3)),
        (&deployment, "/spec/strategy/type", json!("Recreate")),
        (&deployment["spec"]["template"], "/metadata/labels/team", json!("x")),
        (&deployment["spec"]["template"], "/spec/nodeSelector/role", json!("hosting")),
        (&deployment["spec"]["template"], "/spec/runtimeClassName", json!("safe")),
        (&deployment["spec"]["template"], "/spec/serviceAccountName", json!("planes")),
        (&deployment["spec"]["template"], "/spec/tolerations/0/operator", json!("Exists")),
        (&deployment["spec"]["template"], "/spec/initContainers/0/name", json!("first")),
        (container(&deployment, "side"), "/image", json!("side")),
        (container(&deployment, "kube-scheduler"), "/image", json!("mirror.example.com/placer:v1.33.4")),
        (server, "/image", json!("mirror.example.com/api:v1.33.4")),
        (server, "/resources/limits/cpu", json!("2")),
        (server, "/volumeMounts/0/mountPath", json!("/audit")),
        (&service, "/metadata/labels/a", json!("b")),
        (&service, "/metadata/annotations/c", json!("d")),
        (&service, "/spec/loadBalancerSourceRanges/0", json!("10.0.0.0/8")),
    ] {
        assert_eq!(object.pointer(pointer), Some(&value), "{pointer}");
    }
    for flag in [
        "--allow-privileged=false",
        "--etcd-prefix=/mine",
        "--kubelet-preferred-address-types=Hostname",
        "--enable-admission-plugins=AlwaysPullImages,NodeRestriction",
    ] {
        assert!(has_flag(server, flag), "{flag}");
    }
    assert!(
        !has_flag(server, "--allow-privileged=true")
            && has_flag(container(&deployment, "kube-controller-manager"), "--v=4")
    );
    site.s.finish().await;
}

#[tokio::test]
async fn the_kubeadm_bootstrap_provider_may_read_control_planes() {
    let s = crate::scenario(Tier::Api).await;
    let bootstrap = "--as=system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager";
    assert_eq!(s.kubectl(&["auth", "can-i", "get", "stewardcontrolplanes", bootstrap]).await.trim(), "yes");
    s.finish().await;
}

#[tokio::test]
async fn a_tenant_deleted_from_under_its_control_plane_is_neither_erased_nor_made_anew() {
    let site = Site::new(Tier::Api).await;
    let api = &site.s.api;
    play_plane(api, "c", "UnheardOfCluster", json!({ "version": "v1.34.3", "dataStoreSchema": "c" })).await;
    let deployment = site.deployment("c").await;
    site.root().put(b"/c/key", b"1").await.unwrap();
    api.delete(TENANT, "c").await;
    api.until(PLANE, "c", |it| message(it, "Ready").contains("runs on until")).await;
    assert!(site.root().has_keys("/c/").await.unwrap());
    assert_eq!(api.get("Deployment", "c").await["metadata"]["uid"], deployment["metadata"]["uid"]);
    api.delete(PLANE, "c").await;
    api.until_gone(PLANE, "c").await;
    assert!(!site.root().has_keys("/c/").await.unwrap());

    let s = without_engine(site.s).await;
    play_plane(&s.api, "d", "UnheardOfCluster", json!({ "version": "v1.34.3" })).await;
    play_secrets(&s.api, "d").await;
    play_serving(&s.api, "d", "v1.34.3").await;
    s.api.until_ready(PLANE, "d").await;
    s.api.delete(TENANT, "d").await;
    s.api.patch(TENANT, "d", json!({ "metadata": { "finalizers": null } })).await;
    s.api.until_reason(PLANE, "d", "TenantLost").await;
    assert!(s.api.list(TENANT).await.is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_control_plane_takes_over_no_tenant_and_no_secret_unasked() {
    let s = without_engine(crate::scenario(Tier::Api).await).await;
    let api = &s.api;
    api.apply(super::tenant("c", json!({}))).await;
    api.apply_secret("c-ca", json!({ "tls.key": "someone's" })).await;
    play_plane(api, "c", "UnheardOfCluster", json!({ "version": "v1.34.3" })).await;
    api.until_reason(PLANE, "c", "TenantNameTaken").await;
    s.kubectl(&["label", "tenantcontrolplane/c", "cluster.x-k8s.io/cluster-name=c"]).await;
    play_secrets(api, "c").await;
    play_serving(api, "c", "v1.34.3").await;
    api.until_reason(PLANE, "c", "NameTaken").await;
    assert_eq!(secret_text(&api.get("Secret", "c-ca").await, "tls.key"), "someone's");
    api.delete("Secret", "c-ca").await;
    api.until_ready(PLANE, "c").await;
    s.finish().await;
}
