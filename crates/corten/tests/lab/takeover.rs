//! `corten takeover`, on objects in the shapes that the Go providers leave behind, under their own CRDs.

use std::{collections::BTreeMap, sync::Arc};

use corten_lab::{
    Api, Lab, Scenario, Tier, condition,
    hosting::DataStore,
    kubernetes::{cluster_api::establish, documents},
    maas::{Record, key},
    name,
    operator::HOST,
    pki::Pair,
    rack::{Profile, disks},
    tools,
};
use serde_json::{Value, json};

use crate::{CORTEN, assert_says, maas};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

async fn blank() -> Scenario {
    Scenario::new(Arc::new(Lab::blank(Tier::Api, CORTEN.as_ref()).await.unwrap())).await
}

/// With `only`, as released before there was a second version.
async fn upstream_crds(api: &Api, folder: &str, only: Option<&str>) {
    let files = std::fs::read_dir(tools::shared(&format!("reference/upstream-crds/{folder}")))
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut crds: Vec<_> = files
        .filter(|it| it.extension() == Some("yaml".as_ref()))
        .flat_map(|it| documents(&std::fs::read_to_string(it).unwrap()))
        .collect();
    for versions in crds
        .iter_mut()
        .filter_map(|crd| crd["spec"]["versions"].as_array_mut())
        .filter(|all| all.len() > 1 && only.is_some())
    {
        versions.retain(|version| version["name"].as_str() == only);
        versions[0]["storage"] = json!(true);
    }
    establish(api, crds).await.unwrap();
}

/// A Deployment that may write `resource`, with a webhook for `kind` that fails closed.
async fn rival(api: &Api, namespace: &str, group: &str, resource: &str, kind: &str) {
    let (api, labels) = (api.within(namespace), json!({ "control-plane": "controller-manager" }));
    let pod =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "manager", "image": "go" }] } });
    let (metadata, lower) = (json!({ "name": namespace }), kind.to_lowercase());
    let rule = json!({ "apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [format!("{lower}s")] });
    let service = json!({ "namespace": namespace, "name": "webhooks", "path": format!("/validate-{}-v1-{lower}", group.replace('.', "-")) });
    let webhook = json!({ "name": "a.go.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": { "service": service }, "rules": [rule] });
    for object in [
        json!({ "kind": "Namespace", "metadata": metadata }),
        json!({ "kind": "Deployment", "metadata": { "name": "go" }, "spec": { "replicas": 1, "selector": { "matchLabels": labels }, "template": pod } }),
        json!({ "kind": "ClusterRole", "metadata": metadata, "rules": [{ "apiGroups": [group], "resources": [resource], "verbs": ["update"] }] }),
        json!({
            "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": { "kind": "ClusterRole", "name": namespace },
            "subjects": [{ "kind": "ServiceAccount", "name": "default", "namespace": namespace }],
        }),
        json!({ "kind": "ValidatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook] }),
    ] {
        api.apply(object).await;
    }
}

/// Whether it succeeded, and all that it said.
async fn takeover(s: &Scenario, flags: &[&str]) -> (bool, String) {
    let url = format!("--webhook-url=https://127.0.0.1:{}", s.lab.webhook_port);
    let output = s.lab.command().args(["takeover", &url]).args(flags).output().await.unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Returns the garbage collector.
async fn apply_and_start(s: &mut Scenario) -> impl Send + use<> {
    let (succeeded, said) = takeover(s, &["--apply", "--keep=provider/web"]).await;
    assert!(succeeded, "{said}");
    let (lab, access) = (s.lab.clone(), s.lab.sign_in().await.unwrap());
    s.launch = s.launch.clone().against(&access).unwrap().serving_webhooks(&lab);
    s.start_booting(&[]).await;
    s.lab.collect_garbage().unwrap()
}

async fn replicas(s: &Scenario, namespace: &str) -> Value {
    s.api.within(namespace).get("Deployment", "go").await["spec"]["replicas"].take()
}

async fn secrets(s: &Scenario) -> BTreeMap<String, Value> {
    s.api.list("Secret").await.iter().map(|secret| (name(secret).into(), secret["data"].clone())).collect()
}

/// Applies an object, and then its status if its kind has one.
async fn leave(api: &Api, mut object: Value) -> Value {
    let status = object.as_object_mut().unwrap().remove("status");
    let stored = api.apply(object).await;
    match status {
        Some(status) => api.set_status(stored["kind"].as_str().unwrap(), name(&stored), status).await,
        None => stored,
    }
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn maas_servers_are_marked_and_nothing_else_even_when_it_is_interrupted() {
    for release in ["fork", "upstream"] {
        let mut s = blank().await;
        upstream_crds(&s.api, &format!("maas/{release}"), None).await;
        let ids = s.maas.add_servers(4);
        let addresses = vec![s.maas.server(&ids[0]).nics[0].address.clone()];
        s.maas.edit(|state| {
            [(0, "admin"), (1, "admin"), (2, "user1")]
                .iter()
                .for_each(|(number, user)| state.deploy_by_hand(&ids[*number], user));
            state.handed_over = ids[..2].into();
            state.records.push(Record { id: 70, fqdn: "c-abc123.maas".into(), ttl: Some(10), addresses });
        });
        maas::add_cluster(&s, "c", json!({ "controlPlaneEndpoint": { "host": "c-abc123.maas", "port": 6443 } })).await;
        s.api.set_status(maas::CLUSTER, "c", json!({ "ready": true, "network": { "dnsName": "c-abc123.maas" } })).await;
        s.api.set_status("Cluster", "c", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
        for (machine, id) in ["plane", "worker", "stranger"].into_iter().zip(&ids) {
            let mut object =
                maas::machine(machine, json!({ "providerID": format!("maas:///default/{id}"), "systemID": id }));
            object["metadata"]["finalizers"] = json!(["maasmachine.infrastructure.cluster.x-k8s.io"]);
            object["metadata"]["labels"] =
                if machine == "plane" { json!({ "cluster.x-k8s.io/control-plane": "" }) } else { json!({}) };
            s.api.play_machine("c", object, json!({})).await;
            s.api.set_status("Machine", machine, json!({ "nodeRef": { "name": machine } })).await;
        }
        rival(&s.api, "capmaas-system", INFRASTRUCTURE, "maasmachines/status", maas::MACHINE).await;
        let (theirs, authority) = (s.api.within("capmaas-system"), Pair::authority().unwrap());
        let endpoint = s.maas.serve_tls(&authority.sign(&[]).unwrap()).unwrap();
        let mut credentials = json!({ "MAAS_ENDPOINT": endpoint, "MAAS_API_KEY": key("admin") });
        theirs.apply_secret("capmaas-manager-bootstrap-credentials", credentials.clone()).await;
        let (succeeded, said) = takeover(&s, &["--apply"]).await;
        assert!(!succeeded && said.contains("is not trusted") && said.contains("nothing was changed"), "{said}");

        credentials["ca.crt"] = json!(authority.certificate);
        theirs.apply_secret("capmaas-manager-bootstrap-credentials", credentials).await;
        assert_says(
            &takeover(&s, &[]).await.1,
            &["capmaas-system/go", "3 MaasMachine", "2 servers to mark", "stranger names server"],
        );
        assert!(replicas(&s, "capmaas-system").await == 1 && s.maas.faults.writes().is_empty());

        let _lost = s.maas.faults.once("set_workload_annotations", corten_lab::faults::Fault::DropRequest);
        assert_says(&takeover(&s, &["--apply", "--providers=maas"]).await.1, &["run this again"]);
        s.launch = s.launch.clone().env("MAAS_ENDPOINT", "").env("MAAS_API_KEY", "");
        let _collector = apply_and_start(&mut s).await;
        assert_eq!(replicas(&s, "capmaas-system").await, 0);
        let mut upgrade = s.lab.command();
        upgrade.args(["install", &format!("--webhook-url=https://127.0.0.1:{}", s.lab.webhook_port)]);
        assert!(
            upgrade
                .envs([("MAAS_ENDPOINT", &endpoint), ("MAAS_API_KEY", &key("admin"))])
                .output()
                .await
                .unwrap()
                .status
                .success()
        );
        for machine in ["plane", "worker"] {
            assert!(condition(&s.api.until_ready(maas::MACHINE, machine).await, "ServerOwned").is_null());
        }
        s.settles().await;
        assert!(s.maas.faults.writes().iter().all(|call| call.matches("set_workload_annotations")));

        maas::running(&s, "new", json!({})).await;
        for machine in ["plane", "worker", "stranger", "new"] {
            maas::remove(&s, machine).await;
        }
        assert_eq!(maas::held(&s), [ids[2].clone()]);
        s.finish().await;
    }
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn metal3_is_taken_over_in_either_stored_version_with_no_write_to_a_bmc() {
    tokio::join!(take_metal3_over("v1beta1"), take_metal3_over("v1beta2"));
}

async fn take_metal3_over(version: &str) {
    let mut s = blank().await;
    upstream_crds(&s.api, "metal3", (version == "v1beta1").then_some(version)).await;
    let (namespace, api_version) = (s.api.namespace.clone(), format!("{INFRASTRUCTURE}/{version}"));
    let old = s
        .api
        .clone()
        .at(&api_version, &["Metal3Cluster", "Metal3Machine", "Metal3DataTemplate", "Metal3DataClaim", "Metal3Data"]);
    let (image, server) = (s.rack.images.system("node"), s.rack.add_server("h", Profile::default()).await.unwrap());
    let file = std::fs::File::options().write(true).open(server.machine.drive("system")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &disks::system_image("old"), 0).unwrap();
    server.bmc.set_power(true);
    old.play_cluster(json!({ "kind": "Metal3Cluster", "metadata": { "name": "c" }, "spec": { "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } } }), json!({})).await;
    old.set_status("Cluster", "c", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
    old.play_kubeconfig("c").await;
    let local = |name: &str| json!({ "name": name, "namespace": namespace });
    let (spec, provider_id) =
        (json!({ "image": image, "dataTemplate": local("data") }), format!("metal3://{namespace}/h/m"));
    let mut machine = json!({ "kind": "Metal3Machine", "spec": spec, "metadata": {
            "name": "m", "finalizers": [format!("metal3machine.{INFRASTRUCTURE}")], "annotations": { "metal3.io/BareMetalHost": format!("{namespace}/h") },
        } });
    machine["spec"]["providerID"] = json!(provider_id);
    old.play_machine("c", machine, json!({})).await;
    old.apply(json!({ "kind": "Node", "metadata": { "name": "m" }, "spec": { "providerID": provider_id } })).await;
    let owner = |it: &Value| json!([{ "apiVersion": it["apiVersion"], "kind": it["kind"], "name": name(it), "uid": it["metadata"]["uid"], "controller": true }]);
    let meta = |name: &str, by: &Value, finalizers: &[&str]| json!({ "name": name, "ownerReferences": owner(by), "finalizers": finalizers, "labels": { "cluster.x-k8s.io/cluster-name": "c" } });
    let machine = old
        .set_status(
            "Metal3Machine",
            "m",
            json!({ "renderedData": local("data-0"), "networkData": local("m-networkdata") }),
        )
        .await;
    let network = json!({
        "links": { "ethernets": [{ "id": "up", "type": "phy", "macAddress": { "fromHostInterface": "enp1s0" } }] },
        "networks": { "ipv4": [{ "id": "nodes", "link": "up", "ipAddressFromIPPool": "pool" }] },
    });
    let mut template =
        json!({ "kind": "Metal3DataTemplate", "metadata": { "name": "data" }, "spec": { "networkData": network } });
    if version == "v1beta1" {
        template["spec"]["clusterName"] = json!("c");
    }
    old.apply(template).await;
    old.apply_yaml("{kind: IPPool, metadata: {name: pool}, spec: {namePrefix: pool, prefix: 24, pools: [{start: 192.0.2.10, end: 192.0.2.20}]}}").await;
    let [of_machine, of_claim, of_data] =
        ["machine", "dataclaim", "data"].map(|kind| format!("metal3{kind}.{INFRASTRUCTURE}"));
    let claim = json!({ "kind": "Metal3DataClaim", "metadata": meta("m", &machine, &[&of_machine, &of_claim]), "spec": { "template": local("data") }, "status": { "renderedData": local("data-0") } });
    let claim = leave(&old, claim).await;
    let data =
        json!({ "index": 0, "claim": local("m"), "template": local("data"), "networkData": local("m-networkdata") });
    let data = leave(&old, json!({ "kind": "Metal3Data", "metadata": meta("data-0", &claim, &[&of_claim, &of_data]), "spec": data, "status": { "ready": true } })).await;
    let wish = json!({ "kind": "IPClaim", "metadata": meta("data-0-pool", &data, &[&of_data, "ipclaim.ipam.metal3.io"]), "spec": { "pool": local("pool") }, "status": { "address": local("pool-192-0-2-10") } });
    let address =
        json!({ "address": "192.0.2.10", "prefix": 24, "claim": local("data-0-pool"), "pool": local("pool") });
    old.apply(json!({ "kind": "IPAddress", "metadata": meta("pool-192-0-2-10", &leave(&old, wish).await, &["ipaddress.ipam.metal3.io"]), "spec": address })).await;
    old.apply(json!({ "kind": "Secret", "metadata": meta("m-networkdata", &data, &[]), "stringData": { "networkData": "as: Go wrote it" } })).await;

    let mut host = s.rack.enrol("h", &server.bmc, &server.machine.macs()[0]).await;
    host["metadata"] = meta("h", &machine, &["baremetalhost.metal3.io"]);
    let consumer = json!({ "apiVersion": api_version, "kind": "Metal3Machine", "name": "m", "namespace": namespace });
    let given = json!({ "online": true, "image": image, "consumerRef": consumer, "userData": local("m"), "networkData": local("m-networkdata") });
    given.as_object().unwrap().iter().for_each(|(field, value)| host["spec"][field] = value.clone());
    let disk = json!({ "name": "/dev/sda", "serialNumber": "system", "sizeBytes": 8_u64 << 30 });
    host["status"] = json!({
        "errorCount": 0, "errorMessage": "", "operationalStatus": "OK", "poweredOn": true, "provisioningFailCount": 0,
        "provisioning": { "ID": "2c9c4d0e", "state": "provisioned", "image": image },
        "hardware": { "storage": [disk], "nics": [{ "name": "enp1s0", "mac": server.machine.macs()[0] }] },
    });
    leave(&old, host).await;
    old.apply(json!({ "kind": HOST, "metadata": { "name": "ancient" }, "spec": { "online": false, "bmc": { "address": "ipmi://bmc.invalid", "credentialsName": "x" } } })).await;
    rival(&old, "capm3-system", INFRASTRUCTURE, "metal3machines/status", "Metal3Machine").await;
    rival(&old, "metal3-ipam-system", "ipam.metal3.io", "ippools/status", "IPPool").await;
    rival(&old, "operator", "metal3.io", "hardwaredata", HOST).await;

    let (succeeded, said) = takeover(&s, &[]).await;
    assert!(succeeded, "{said}");
    assert_says(
        &said,
        &["metal3: will be taken over", "hosts: cannot be taken over", "ancient: spec.bmc.address means IPMI"],
    );
    apply_without_the_engine(&s).await;
    old.delete(HOST, "ancient").await;
    let before = secrets(&s).await;
    let _collector = apply_and_start(&mut s).await;
    assert_eq!(s.api.until_ready("Metal3Machine", "m").await["spec"]["providerID"], provider_id);
    s.api.until_ready(HOST, "h").await;
    s.settles().await;
    assert!(
        server.bmc.faults.writes().is_empty() && secrets(&s).await == before && replicas(&s, "operator").await == 0
    );

    s.rack.add_host("more", Profile::default(), |_| {}).await;
    s.api
        .play_machine("c", json!({ "kind": "Metal3Machine", "metadata": { "name": "new" }, "spec": spec }), json!({}))
        .await;
    s.api.until_ready("Metal3Machine", "new").await;
    let addresses =
        async || s.api.list("IPAddress").await.iter().map(|it| it["spec"]["address"].clone()).collect::<Vec<_>>();
    assert_eq!(addresses().await, ["192.0.2.10", "192.0.2.11"]);
    s.api.delete("Metal3Machine", "m").await;
    // The image that the lab wrote has no config drive, so its disk is not provably the system's.
    s.api.until_reason(HOST, "h", "ConsentNeeded").await;
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    s.api.until_gone("Metal3Machine", "m").await;
    let freed = s.api.until(HOST, "h", |it| it["spec"]["consumerRef"].is_null()).await;
    s.api.until_all("IPAddress", |all| all.len() == 1).await;
    assert!(
        freed["metadata"]["ownerReferences"].is_null() && disks::installed(&server.machine.drive("system")).is_none()
    );
    s.finish().await;
}

async fn apply_without_the_engine(s: &Scenario) {
    let (succeeded, said) = takeover(s, &["--apply"]).await;
    assert!(succeeded, "{said}");
    assert_eq!([replicas(s, "capm3-system").await, replicas(s, "operator").await], [0, 1]);
    assert!(!s.api.get("ValidatingWebhookConfiguration", "operator").await.is_null());
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn stewards_tenant_keeps_its_data_and_every_secret() {
    // Its Secrets have Steward's names and keys, so they are made here and stripped of all that is corten's.
    let (mut donor, store) = (crate::scenario(Tier::Api).await, DataStore::protected().await.unwrap());
    let spec = |store: &str| {
        json!({
            "dataStore": store, "controlPlane": { "service": { "serviceType": "LoadBalancer" } }, "networkProfile": { "address": "192.0.2.9" },
            "kubernetes": { "version": "v1.34.3", "kubelet": { "cgroupfs": "systemd" } },
        })
    };
    donor.api.apply(store.object(&donor.api.namespace)).await;
    donor.start().await;
    donor
        .api
        .apply(json!({ "kind": "TenantControlPlane", "metadata": { "name": "t" }, "spec": spec(&donor.api.namespace) }))
        .await;
    donor.api.until("Deployment", "t", |_| true).await;
    let before = secrets(&donor).await;
    donor.finish().await;

    let mut s = blank().await;
    upstream_crds(&s.api, "steward", None).await;
    s.api.apply(store.object("default")).await;
    let etcd = corten_etcd::Client::new(
        std::slice::from_ref(&store.endpoint),
        &store.authority.certificate,
        &store.root.certificate,
        &store.root.key,
    )
    .unwrap();
    etcd.put_if_absent("/theirs/registry/pods/a", b"a pod").await.unwrap();
    for (name, data) in &before {
        s.api.apply(json!({ "kind": "Secret", "metadata": { "name": name }, "data": data })).await;
    }
    let status = json!({
        "storage": { "dataStoreName": "default", "driver": "etcd", "setup": { "schema": "theirs", "user": "theirs" } },
        "kubernetesResources": { "version": { "version": "v1.34.3", "status": "Ready" } },
    });
    let metadata = json!({ "name": "t", "finalizers": ["finalizer.steward.butlerlabs.dev", "finalizer.steward.butlerlabs.dev/soot"] });
    leave(
        &s.api,
        json!({ "kind": "TenantControlPlane", "metadata": metadata, "spec": spec("default"), "status": status }),
    )
    .await;
    rival(&s.api, "steward-system", "steward.butlerlabs.dev", "datastores/status", "TenantControlPlane").await;

    assert_says(&takeover(&s, &["--apply"]).await.1, &["its controller was not found", "nothing was changed"]);
    rival(&s.api, "provider", "controlplane.cluster.x-k8s.io", "stewardcontrolplanes/status", "StewardControlPlane")
        .await;
    let mut bystander = s.api.within("provider").get("Deployment", "go").await;
    bystander["metadata"] = json!({ "name": "web" });
    s.api.within("provider").apply(bystander).await;
    assert_says(&takeover(&s, &["--apply"]).await.1, &["provider/go, provider/web", "nothing was changed"]);
    for providers in ["--providers=steward", "--providers=tenants"] {
        assert_says(
            &takeover(&s, &["--apply", "--keep=provider/web", providers]).await.1,
            &["steward: will be", "Installed"],
        );
    }

    let _collector = apply_and_start(&mut s).await;
    assert_eq!(s.api.within("provider").get("Deployment", "web").await["spec"]["replicas"], 1);
    assert_says(&s.api.until("Deployment", "t", |_| true).await.to_string(), &["--etcd-prefix=/theirs"]);
    let after = secrets(&s).await;
    before.iter().for_each(|(name, data)| assert!(after[name] == *data, "{name} has changed"));
    assert!(etcd.has_keys("/theirs/").await.unwrap());
    s.api
        .patch("TenantControlPlane", "t", json!({ "spec": { "controlPlane": { "deployment": { "replicas": 3 } } } }))
        .await;
    s.api.until("Deployment", "t", |it| it["spec"]["replicas"] == 3).await;
    s.api.delete("TenantControlPlane", "t").await;
    s.api.until_gone("TenantControlPlane", "t").await;
    assert!(!etcd.has_keys("/theirs/").await.unwrap());
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn beskar7s_running_host_is_left_running() {
    let mut s = blank().await;
    upstream_crds(&s.api, "beskar7/head", None).await;
    let (image, server) = (s.rack.images.system("node"), s.rack.add_server("h", Profile::default()).await.unwrap());
    server.bmc.set_power(true);
    let spec = json!({ "controlPlaneEndpoint": { "host": "vip.invalid", "port": 6443 } });
    s.api.play_cluster(json!({ "kind": "Beskar7Cluster", "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
    s.api.set_status("Cluster", "c", json!({ "initialization": { "infrastructureProvisioned": true } })).await;
    s.api.play_kubeconfig("c").await;
    let (provider_id, digest) =
        (format!("b7://{}/h", s.api.namespace), format!("sha256:{}", image["checksum"].as_str().unwrap()));
    let target = json!({ "inspectionImageURL": "http://images.invalid/i", "targetImageURL": image["url"], "targetImageDigest": digest });
    let mut machine = json!({ "kind": "Beskar7Machine", "metadata": { "name": "m", "finalizers": [format!("beskar7machine.{INFRASTRUCTURE}")] }, "spec": target });
    machine["spec"]["providerID"] = json!(provider_id);
    s.api.play_machine("c", machine, json!({})).await;
    s.api.apply(json!({ "kind": "Node", "metadata": { "name": "m" }, "spec": { "providerID": provider_id } })).await;
    let mut host = s.rack.enrol_physical("h", &server.bmc).await;
    host["spec"]["consumerRef"] = json!({ "apiVersion": s.api.api_version("Beskar7Machine"), "kind": "Beskar7Machine", "name": "m", "namespace": s.api.namespace });
    let (disks, nics) = (
        json!([{ "name": "/dev/sda", "serialNumber": "system", "sizeGB": 8 }]),
        json!([{ "macAddress": server.machine.macs()[0] }]),
    );
    host["status"] = json!({ "ready": true, "state": "Ready", "inspectionReport": { "timestamp": "2026-01-01T00:00:00Z", "disks": disks, "nics": nics } });
    leave(&s.api, host).await;
    rival(&s.api, "beskar7-system", INFRASTRUCTURE, "beskar7machines/status", "Beskar7Cluster").await;

    let _collector = apply_and_start(&mut s).await;
    s.api.until_ready("Beskar7Machine", "m").await;
    s.settles().await;
    assert!(server.bmc.faults.writes().is_empty());
    s.rack.add_physical_host("more", Profile::default(), |_| {}).await;
    s.api
        .play_machine(
            "c",
            json!({ "kind": "Beskar7Machine", "metadata": { "name": "new" }, "spec": target }),
            json!({}),
        )
        .await;
    s.api.until_ready("Beskar7Machine", "new").await;
    s.api.delete("Beskar7Machine", "m").await;
    s.api.until_gone("Beskar7Machine", "m").await;
    s.api.until_reason("PhysicalHost", "h", "ConsentNeeded").await;
    s.api.annotate("PhysicalHost", "h", "corten/may-erase", Some("yes")).await;
    s.api.until("PhysicalHost", "h", |host| host["status"]["state"] == "Available").await;
    s.finish().await;
}

#[tokio::test]
async fn an_engine_stays_out_while_another_operators_webhook_is_there() {
    let mut s = Scenario::new(crate::private_lab().await).await;
    rival(&s.api, "operator", "metal3.io", "hardwaredata", HOST).await;
    s.start().await;
    assert_says(&s.log(), &["not running hosts: the webhook configuration operator"]);
    s.finish().await;
}
