//! `corten install`, and the webhook certificate that needs no cert-manager.

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_lab::{Scenario, Tier, kubernetes::documents, maas::key, name};
use serde_json::{Value, json};

use crate::{
    assert_says,
    maas::{CLUSTER, MACHINE, add, add_cluster, machine, own_endpoint},
    private_lab,
};

#[tokio::test]
async fn print_needs_no_cluster_and_gives_objects_that_the_api_server_takes() {
    let print = || {
        std::process::Command::new(crate::CORTEN)
            .env_clear()
            .env("MAAS_API_KEY", "a:b:hush")
            .env("MAAS_ENDPOINT", "http://maas.invalid")
            .args(["install", "--print", "--image=example/corten:1"])
            .output()
            .unwrap()
    };
    let printed = String::from_utf8(print().stdout).unwrap();
    assert_eq!(printed.as_bytes(), print().stdout);
    let objects = documents(&printed);
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));
    let containers = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"]
        ["containers"];
    assert_eq!((containers.as_array().unwrap().len(), &containers[0]["image"]), (1, &json!("example/corten:1")));

    let s = crate::scenario(Tier::Api).await;
    for mut object in objects {
        // The lab's own installation has URLs where these name a Service.
        if object["webhooks"].is_array() {
            object["metadata"]["name"] = json!("another");
        }
        if object["spec"]["conversion"].is_object() {
            (object["spec"]["group"], object["metadata"]["name"]) =
                (json!("example.com"), json!(name(&object).replace("infrastructure.cluster.x-k8s.io", "example.com")));
        }
        assert_eq!(
            s.api.try_apply(&object, "&dryRun=All&fieldValidation=Strict").await.unwrap().1,
            [""; 0],
            "{}",
            name(&object)
        );
    }
    s.finish().await;
}

#[tokio::test]
async fn it_stores_default_credentials_waits_for_the_deployment_and_leaves_foreign_crds_alone() {
    let mut s = Scenario::new(private_lab().await).await;
    let system = s.api.within("corten-system");
    s.maas.add_servers(1);
    s.start_with(|launch| launch.env("MAAS_ENDPOINT", "").env("MAAS_API_KEY", "")).await;
    add_cluster(&s, "c", own_endpoint()).await;
    s.api.play_provisioned(CLUSTER, "c").await;
    add(&s, "m", json!({})).await;
    assert_says(
        &s.api.until_reason(MACHINE, "m", "MaasCredentialsMissing").await,
        &["corten-system/capmaas-manager-bootstrap-credentials"],
    );

    let mut install = s.lab.command();
    install
        .args(["install", "--image=example/corten:1", "--timeout=200ms"])
        .env("MAAS_ENDPOINT", &s.maas.url)
        .env("MAAS_API_KEY", key("user1"));
    let unready = install.output().await.unwrap();
    assert_says(
        &String::from_utf8_lossy(&unready.stderr),
        &["Deployment corten-system/corten is not ready", "--image"],
    );
    assert!(!unready.status.success());
    s.api.until_ready(MACHINE, "m").await;
    system.set_status("Deployment", "corten", json!({ "observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2 })).await;
    let ready = install.output().await.unwrap();
    assert!(ready.status.success(), "{}", String::from_utf8_lossy(&ready.stderr));

    assert_says(&String::from_utf8_lossy(&s.lab.install().await.unwrap().stderr), &["already runs in the cluster"]);
    assert_says(
        &String::from_utf8_lossy(&install.env_remove("MAAS_ENDPOINT").output().await.unwrap().stderr),
        &["set all of"],
    );

    let crd = "maasmachines.infrastructure.cluster.x-k8s.io";
    let foreign = system
        .patch("CustomResourceDefinition", crd, json!({ "metadata": { "labels": { "corten/provider": null } } }))
        .await;
    let refused = s.lab.install().await.unwrap();
    assert!(!refused.status.success());
    assert_says(&String::from_utf8_lossy(&refused.stderr), &["nothing was installed", crd]);
    assert_eq!(system.get("CustomResourceDefinition", crd).await, foreign);
    s.finish().await;
}

#[tokio::test]
async fn webhooks_keep_working_through_renewals_and_block_nothing_while_the_manager_is_down() {
    let mut s = Scenario::new(private_lab().await).await;
    let system = s.api.within("corten-system");
    let warned = async |s: &Scenario| {
        !s.api.try_apply(&machine("m", json!({ "parent": "host" })), "&dryRun=All").await.unwrap().1.is_empty()
    };
    assert!(!warned(&s).await);
    s.api.apply(machine("kept", json!({}))).await;
    assert!(
        s.api.try_patch(MACHINE, "kept", json!({ "spec": { "minCPU": 2 } })).await.is_err(),
        "the schema alone keeps this rule"
    );

    let lab = s.lab.clone();
    s.start_with(|launch| launch.serving_webhooks(&lab).args(["--webhook-certificate-life=3s"])).await;
    let bundle = |configuration: &Value| configuration["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let authority = system.get("Secret", "corten-webhook-ca").await["data"]["ca.crt"].take();
    assert!(s.lab.install().await.unwrap().status.success());
    for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
        assert_eq!(bundle(&system.get(kind, "corten-maas").await), authority);
    }

    // A new connection after the first certificate has expired.
    s.manager().until_log(|log| log.matches("serving webhooks").count() >= 3).await;
    let roots =
        reqwest::Certificate::from_pem_bundle(&BASE64_STANDARD.decode(authority.as_str().unwrap()).unwrap()).unwrap();
    corten_lab::http()
        .tls_certs_only(roots)
        .build()
        .unwrap()
        .get(format!("https://127.0.0.1:{}/", lab.webhook_port))
        .send()
        .await
        .unwrap();

    system.delete("Secret", "corten-webhook-ca").await;
    system.until("ValidatingWebhookConfiguration", "corten-maas", |it| bundle(it) != authority).await;
    s.start_with(|launch| launch.args(["--webhook-certificate-life=1h"])).await;
    assert!(warned(&s).await);
    s.finish().await;
}
