//! A user of one namespace against another's, with one manager over both.

use corten_lab::{
    Scenario, condition, name,
    operator::HOST,
    rack::{Profile, disks},
};
use serde_json::{Value, json};

use super::fleet::Provider;

/// A victim with a running machine and a spare server, and a second namespace with a cluster.
async fn neighbours(provider: Provider) -> (Scenario, Scenario, Value) {
    let lab = crate::private_lab().await;
    let (mut victim, other) = (Scenario::new(lab.clone()).await, Scenario::new(lab).await);
    victim.start_booting(&["--namespace="]).await;
    provider.add_servers(&victim, 2).await;
    for s in [&victim, &other] {
        provider.add_cluster(s, "c").await;
    }
    provider.add_machine(&victim, "c", "m").await;
    let machine = victim.api.until_ready(&provider.kind("Machine"), "m").await;
    victim.settles().await;
    (victim, other, machine)
}

/// The same object in another namespace, as far as the API server takes it.
fn copy(object: &Value) -> Value {
    let metadata = json!({ "name": name(object), "annotations": object["metadata"]["annotations"] });
    json!({ "kind": object["kind"], "metadata": metadata, "spec": object["spec"] })
}

/// Runs `attempt`, and checks that the manager has written nothing of the victim's, and read none of its Secrets.
async fn in_vain(victim: &Scenario, attempt: impl Future<Output = ()>) {
    let seen = || {
        let ours = victim.kubernetes.calls(&format!("/namespaces/{}/", victim.api.namespace)).into_iter();
        let to_bmcs = victim.rack.servers().into_iter().flat_map(|server| server.bmc.faults.writes());
        let calls = ours.filter(|call| call.is_write() || call.matches("/secrets/")).chain(to_bmcs);
        Vec::from_iter(calls.chain(victim.maas.faults.calls("POST machines")).map(|call| call.target))
    };
    let before = seen();
    attempt.await;
    victim.settles().await;
    assert_eq!(seen(), before);
}

async fn until_refused(s: &Scenario, kind: &str, name: &str) -> String {
    s.api.until(kind, name, |it| condition(it, "Ready")["status"] == "False").await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    let ready = condition(&s.api.get(kind, name).await, "Ready").clone();
    assert_eq!(ready["status"], "False");
    ready["message"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_copy_of_a_machine_with_its_provider_id_and_annotations_holds_and_releases_nothing() {
    for provider in Provider::ALL {
        let (victim, other, machine) = neighbours(provider).await;
        in_vain(&victim, async {
            other.api.play_machine("c", copy(&machine), json!({})).await;
            until_refused(&other, &provider.kind("Machine"), "m").await;
            provider.remove(&other, "Machine", "m").await;
        })
        .await;
        assert!(provider.running(&victim, &machine).is_some());
        provider.remove(&other, "Cluster", "c").await;
        tokio::join!(victim.finish(), other.finish());
    }
}

#[tokio::test]
async fn references_reach_no_secret_host_template_or_pool_of_another_namespace() {
    let (victim, other, _) = neighbours(Provider::Metal3).await;
    let theirs = |name: &str| json!({ "name": name, "namespace": victim.api.namespace });
    let image = victim.rack.images.system("node");
    in_vain(&victim, async {
        // The webhooks are not running, so it is the controllers that must refuse.
        let spare = json!({ "kind": "Metal3Machine", "metadata": { "name": "spare" }, "spec": { "image": image } });
        other.api.play_machine("c", spare, json!({})).await;
        until_refused(&other, "Metal3Machine", "spare").await;
        Provider::Metal3.remove(&other, "Machine", "spare").await;

        other
            .api
            .apply(json!({ "kind": "IPClaim", "metadata": { "name": "a" }, "spec": { "pool": theirs("p") } }))
            .await;
        crate::assert_says(&until_refused(&other, "IPClaim", "a").await, &["only its own namespace"]);

        let server = other.rack.add_host("h", Profile::default(), |_| {}).await;
        other.api.until(HOST, "h", |host| host["status"]["provisioning"]["state"] == "available").await;
        for (field, name) in [("userData", "m"), ("metaData", "m-metadata"), ("dataTemplate", "t")] {
            let spec = json!({ "image": image, field: theirs(name) });
            other
                .api
                .play_machine(
                    "c",
                    json!({ "kind": "Metal3Machine", "metadata": { "name": "x" }, "spec": spec }),
                    json!({}),
                )
                .await;
            until_refused(&other, "Metal3Machine", "x").await;
            Provider::Metal3.remove(&other, "Machine", "x").await;
        }
        other
            .api
            .patch(HOST, "h", json!({ "spec": { "online": true, "image": image, "userData": theirs("m") } }))
            .await;
        until_refused(&other, HOST, "h").await;
        assert!(disks::installed(&server.machine.drive("system")).is_none());
    })
    .await;
    tokio::join!(victim.finish(), other.finish());
}

#[tokio::test]
async fn a_host_that_borrows_a_boots_id_and_mac_address_gets_none_of_its_secrets() {
    let (victim, other, _) = neighbours(Provider::Metal3).await;
    let server = victim.rack.servers().into_iter().find(|server| !server.bmc.read(|state| state.is_on)).unwrap();
    *server.machine.firmware.lock() = None;
    Provider::Metal3.add_machine(&victim, "c", "booting").await;
    server.bmc.until(|state| state.is_on).await;
    let (host, medium) = (victim.api.get(HOST, &server.name).await, server.bmc.media().remove(0));

    // Its own BMC would be shown the medium's URL, if that came from the ID alone.
    let own = other.rack.add_server("h", Profile::default()).await.unwrap();
    *own.machine.firmware.lock() = None;
    let mut forged = other.rack.enrol("h", &own.bmc, host["spec"]["bootMACAddress"].as_str().unwrap()).await;
    other.api.apply(forged.clone()).await;
    own.bmc.until(|state| state.is_on).await;
    let record = |host: &Value| {
        serde_json::from_str::<Value>(host["metadata"]["annotations"]["corten/host"].as_str().unwrap()).unwrap()
    };
    let mut borrowed = record(&other.api.get(HOST, "h").await);
    borrowed["boot"]["id"] = record(&host)["boot"]["id"].take();
    forged["metadata"]["annotations"]["corten/host"] = json!(borrowed.to_string());
    other.api.apply(forged).await;
    own.bmc.set_power(false);
    own.bmc.until(|state| state.is_on).await;

    assert_ne!(own.bmc.media()[0], medium);
    let fetched = corten_lab::rack::read_medium(&medium, 1 << 20, async || ()).await;
    assert!(fetched.is_ok(), "the victim's boot was spoilt: {fetched:?}");
    tokio::join!(victim.finish(), other.finish());
}
