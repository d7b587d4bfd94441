//! The chart and the clusterctl components through the real tools, and what installing and removing may not touch.

use std::{collections::HashSet, path::PathBuf};

use corten_lab::{
    Lab, Scenario, Tier, clusterctl,
    faults::Fault,
    kubernetes::documents,
    manager::Launch,
    name,
    operator::HOST,
    rack::{Booted, Profile},
    scratch, tools,
};
use serde_json::{Value, json};

use crate::{CORTEN, assert_says, maas};

fn corten(arguments: &[&str]) -> String {
    let output = std::process::Command::new(CORTEN).env_clear().args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn package() -> PathBuf {
    let folder = scratch("package").unwrap();
    corten(&["package", folder.to_str().unwrap(), "--image=images.example/corten:1"]);
    folder
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

fn identity(object: &Value) -> String {
    format!("{} {}/{}", object["kind"], object["metadata"]["namespace"], name(object))
}

#[tokio::test]
async fn the_chart_renders_what_install_prints_and_the_same_each_time() {
    let (lab, chart) = (Lab::shared(Tier::Api, CORTEN).await, package().join("chart/corten"));
    let render = async |values: &str| {
        lab.tool("helm", &["template", "-n=corten-system", chart.to_str().unwrap(), "--set", values], &[]).await
    };
    for (values, flags) in [
        ("monitoring=true", "--monitoring"),
        ("providers={maas,ipam},registry=mirror.example/a", "--providers=maas,ipam --registry=mirror.example/a"),
        ("boot.address=10.0.0.5,boot.tftp=true,flags={--a=b}", "--boot-address=10.0.0.5 --tftp -- --a=b"),
        (
            "boot.address=10.0.0.5,boot.exposure=node,boot.node=n,boot.imageClaim=c",
            "--boot-address=10.0.0.5 --boot-node=n --image-claim=c",
        ),
    ] {
        let text = render(values).await.unwrap();
        assert!(text == render(values).await.unwrap() && !text.contains("caBundle:"));
        let own = ["install", "--print", "--image=images.example/corten:1"];
        let [mut rendered, mut printed] =
            [text, corten(&[&own[..], &flags.split(' ').collect::<Vec<_>>()].concat())].map(|it| documents(&it));
        printed.retain(|object| object["kind"] != "Namespace");
        for objects in [&mut rendered, &mut printed] {
            objects.sort_by_key(identity);
            for object in objects {
                object["metadata"]["annotations"].take();
                object
                    .pointer_mut("/spec/template/spec")
                    .into_iter()
                    .for_each(|pod| pod["imagePullSecrets"] = json!([]));
            }
        }
        assert_eq!(rendered.len(), printed.len());
        rendered.iter().zip(&printed).for_each(|(rendered, printed)| assert_eq!(rendered, printed));
    }
    assert_says(&render("boot.adress=10.0.0.5").await.unwrap_err().to_string(), &["adress"]);
}

#[tokio::test]
async fn helm_changes_no_ca_bundle_and_deletes_no_crd() {
    let (lab, chart) = (Lab::blank(Tier::Api, CORTEN.as_ref()).await.unwrap(), package().join("chart/corten"));
    let helm =
        async |arguments: &[&str]| lab.tool("helm", &[arguments, &["-n=corten-system"]].concat(), &[]).await.unwrap();
    let (api, chart) = (lab.admin.api("default"), chart.to_str().unwrap());
    helm(&["install", "corten", chart, "--create-namespace", "--set=providers={maas,metal3}"]).await;
    drop(
        Launch::new(&lab, &lab.sign_in().await.unwrap())
            .unwrap()
            .args(["--providers=maas,metal3"])
            .start()
            .await
            .unwrap(),
    );
    let bundles = async || {
        let crd = api.get("CustomResourceDefinition", "metal3machines.infrastructure.cluster.x-k8s.io").await;
        let webhooks = api.get("ValidatingWebhookConfiguration", "corten-maas").await;
        [&crd["spec"]["conversion"]["webhook"], &webhooks["webhooks"][0]]
            .map(|it| it["clientConfig"]["caBundle"].as_str().unwrap().to_owned())
    };
    let before = bundles().await;
    api.apply(maas::machine("m", json!({}))).await;
    helm(&["upgrade", "corten", chart, "--set=providers={maas,metal3,ipam}"]).await;
    helm(&["rollback", "corten"]).await;
    assert_eq!(bundles().await, before);
    assert_says(&String::from_utf8_lossy(&lab.install().await.unwrap().stderr), &["already installed by Helm"]);
    helm(&["uninstall", "corten"]).await;
    assert!(
        api.list("CustomResourceDefinition").await.iter().all(|crd| crd["metadata"]["deletionTimestamp"].is_null())
    );
    assert_eq!((api.list(maas::MACHINE).await.len(), api.list("IPPool").await.len()), (1, 0));
}

#[tokio::test]
async fn clusterctls_providers_are_disjoint_restricted_and_can_leave_their_engines_out() {
    let s = crate::scenario(Tier::Api).await;
    let config = clusterctl::configure(&package().join("clusterctl")).unwrap();
    let generate = async |flag, variables: &[(&str, &str)]| {
        documents(&s.lab.tool("clusterctl", &["generate", "provider", &config, flag], variables).await.unwrap())
    };
    let restricted = json!({ "labels": { "pod-security.kubernetes.io/enforce": "restricted" } });
    s.api.patch("Namespace", &s.api.namespace, json!({ "metadata": restricted })).await;
    let (mut seen, mut crds) = (HashSet::new(), 0);
    for flag in ["-i=maas", "-i=metal3", "-i=beskar7", "--ipam=metal3", "-c=steward"] {
        let objects = generate(flag, &[("MAAS_ENDPOINT", "http://maas.invalid"), ("MAAS_API_KEY", "a:b:c")]).await;
        assert!(objects.iter().all(|object| seen.insert(identity(object))), "{flag} shares an object");
        let namespace = name(of_kind(&objects, "Namespace")[0]);
        assert!(of_kind(&objects, "ClusterRole").iter().all(|role| name(role).starts_with(namespace)));
        crds += of_kind(&objects, "CustomResourceDefinition").len();
        let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"];
        s.api
            .try_apply(&json!({ "kind": "Pod", "metadata": { "name": "p" }, "spec": pod }), "&dryRun=All")
            .await
            .unwrap();
    }
    assert_eq!(crds, of_kind(&documents(&corten(&["install", "--print"])), "CustomResourceDefinition").len());

    let chosen =
        [("CORTEN_HOSTS", "true"), ("CORTEN_METAL3_BOOT_ADDRESS", "10.0.0.5"), ("CORTEN_REGISTRY", "mirror.example")];
    let text = json!(generate("-i=metal3", &chosen).await).to_string();
    assert_says(
        &text,
        &[
            "baremetalhosts.metal3.io",
            r#""externalIPs":["10.0.0.5"]"#,
            "--boot-address=10.0.0.5",
            "mirror.example/corten:1",
        ],
    );
    for (flag, variable, crd) in [
        ("-i=metal3", "CORTEN_HOSTS", "baremetalhosts.metal3.io"),
        ("-c=steward", "CORTEN_TENANTS", "datastores.steward"),
    ] {
        let text = json!(generate(flag, &[(variable, "false")]).await).to_string();
        assert!(text.contains("--engines=false") && !text.contains(crd), "{text}");
    }
    s.finish().await;
}

#[tokio::test]
async fn an_upgrade_and_an_uninstall_during_provisioning_touch_no_server() {
    let mut s = Scenario::new(crate::private_lab().await).await;
    s.maas.add_servers(1);
    s.start_booting(&[]).await;
    maas::add_cluster(&s, "c", maas::own_endpoint()).await;
    s.api.play_provisioned(maas::CLUSTER, "c").await;
    let (deploy, download) = (
        s.maas.faults.once("op=deploy", Fault::HoldRequest),
        s.rack.images.faults.once("node.raw", Fault::HoldRequest),
    );
    maas::add(&s, "m", json!({})).await;
    let image = s.rack.images.system("node");
    let server = s
        .rack
        .add_host("h", Profile::default(), |it| (it["spec"]["image"], it["spec"]["online"]) = (image, json!(true)))
        .await;
    tokio::join!(deploy.sprung(), download.sprung());
    s.settles().await;
    let writes = |s: &Scenario| (s.maas.faults.writes().len(), server.bmc.faults.writes().len());
    let before = writes(&s);

    assert!(s.lab.install().await.unwrap().status.success());
    let removed = s.lab.command().arg("uninstall").output().await.unwrap();
    assert!(removed.status.success(), "{}", String::from_utf8_lossy(&removed.stderr));
    s.kill();
    assert!(s.api.list("ValidatingWebhookConfiguration").await.is_empty());
    assert!(s.api.list("ClusterRole").await.iter().all(|role| !name(role).contains("corten")));
    assert_eq!(writes(&s), before);

    assert!(s.lab.install().await.unwrap().status.success());
    deploy.release();
    download.release();
    let access = s.lab.sign_in().await.unwrap();
    s.start_with(|launch| launch.against(&access).unwrap()).await;
    s.api.until_ready(maas::MACHINE, "m").await;
    s.api.until(HOST, "h", |host| host["status"]["provisioning"]["state"] == "provisioned").await;
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::System("node".into())]);
    s.finish().await;
}

#[tokio::test]
async fn every_image_is_listed_and_one_flag_moves_them_all() {
    let listed = corten(&["images", "--kubernetes-version=v1.34.3", "--registry=mirror.example/k"]);
    assert_says(&listed, &["registry.k8s.io/coredns/coredns:v1.12.1 mirror.example/k/coredns/coredns:v1.12.1\n"]);
    let mut s = crate::scenario(Tier::Api).await;
    let store = corten_lab::hosting::DataStore::protected().await.unwrap();
    s.api.apply(store.object(&s.api.namespace)).await;
    s.start_with(|launch| launch.args(["--registry=mirror.example/k"])).await;
    let spec = json!({
        "dataStore": s.api.namespace, "controlPlane": { "service": { "serviceType": "ClusterIP" } },
        "kubernetes": { "version": "v1.34.3", "kubelet": { "cgroupfs": "systemd" } }, "addons": { "konnectivity": {} },
    });
    s.api.apply(json!({ "kind": "TenantControlPlane", "metadata": { "name": "t" }, "spec": spec })).await;
    let mut objects = documents(&corten(&["install", "--print", "--datastore", "--registry=mirror.example/k"]));
    objects.push(s.api.until("Deployment", "t", |_| true).await);
    let containers = objects.iter().flat_map(|it| corten_lab::list(&it["spec"]["template"]["spec"]["containers"]));
    let images: Vec<_> = containers.map(|it| format!(" {}\n", it["image"].as_str().unwrap())).collect();
    assert_eq!((images.len(), listed.lines().count()), (6, 9));
    assert_says(&listed, &images.iter().map(String::as_str).collect::<Vec<_>>());
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_passes_the_alerts_and_every_metric_that_is_charted_exists() {
    let mut s = crate::scenario(Tier::Api).await;
    s.lab
        .tool(
            "../prometheus/usr/bin/promtool",
            &["test", "rules", tools::project("monitoring/alerts-test.yaml").to_str().unwrap()],
            &[],
        )
        .await
        .unwrap();
    s.start().await;
    maas::add_cluster(&s, "c", json!({ "dnsDomain": "unknown" })).await;
    s.api
        .apply_yaml("{kind: IPPool, metadata: {name: p}, spec: {namePrefix: p, pools: [{subnet: 192.0.2.0/24}]}}")
        .await;
    s.api.until_reason(maas::CLUSTER, "c", "LoadBalancerFailed").await;
    s.api.until_ready("IPPool", "p").await;
    s.settles().await;
    let text = ["alerts.yaml", "dashboard.json"]
        .map(|file| std::fs::read_to_string(tools::project(&format!("monitoring/{file}"))).unwrap())
        .concat();
    let used: Vec<_> =
        text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| word.starts_with("corten_")).collect();
    assert_says(&s.manager().metrics().await, &used);
    s.finish().await;
}
