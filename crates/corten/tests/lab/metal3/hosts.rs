//! Choosing, claiming, keeping and giving back hosts, and finding their Nodes.

use corten_lab::{condition, faults::Fault, operator::STALLED, reason};

use super::*;
use crate::assert_says;

const REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

#[tokio::test]
async fn a_machine_takes_a_host_turns_ready_with_its_node_and_gives_the_host_back_as_it_was() {
    let s = cluster(&[]).await;
    let before = s.operator.add_host("h", |_| {}).await;
    s.api.apply_secret("h-bmc", json!({ "password": "hush-bmc" })).await;
    add(&s, "m", json!({ "image": { "url": "https://images.invalid/a.qcow2", "checksum": "ab", "checksumType": "sha256", "diskFormat": "qcow2" } })).await;
    assert_says(&s.api.until_reason(MACHINE, "m", "WaitingForNode").await, &["metal3.io/uuid="]);

    let (host, namespace) = (s.api.get(HOST, "h").await, &s.api.namespace);
    assert_eq!(
        host["spec"]["image"],
        json!({ "url": "https://images.invalid/a.qcow2", "checksum": "ab", "checksumType": "sha256", "format": "qcow2" })
    );
    assert_eq!((&host["spec"]["userData"]["name"], &host["spec"]["consumerRef"]["name"]), (&json!("m"), &json!("m")));
    assert!(host["metadata"]["ownerReferences"].is_null(), "a machine owns only what it made");
    assert_eq!(s.api.get("Secret", "h-bmc").await["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "c");

    s.api.apply(json!({ "kind": "Node", "metadata": { "name": node(&s, "any"), "labels": { "metal3.io/uuid": host["metadata"]["uid"] } } })).await;
    let ready = s.api.until_ready(MACHINE, "m").await;
    let id = json!(format!("metal3://{namespace}/h/m"));
    assert_eq!(
        [&ready["spec"]["providerID"], &s.api.get("Node", &node(&s, "any")).await["spec"]["providerID"]],
        [&id; 2]
    );
    assert_eq!(ready["status"]["addresses"][0], json!({ "type": "InternalIP", "address": "192.0.2.7" }));
    let older = s.api.clone().at(V1BETA1, &[MACHINE]).get(MACHINE, "m").await;
    assert_eq!(
        (&older["status"]["ready"], reason(&older, "Ready"), &older["spec"]["image"]["format"]),
        (&json!(true), "Ready", &json!("qcow2"))
    );

    remove(&s, "m").await;
    assert_eq!(s.api.get(HOST, "h").await["spec"], before["spec"]);
    assert!(s.api.get("Secret", "h-bmc").await["metadata"]["labels"].is_null());
    until_nothing_is_left(&s).await;
    s.finish().await;
}

#[tokio::test]
async fn only_a_sound_matching_host_is_taken_and_a_waiting_machine_says_why_not() {
    let s = cluster(&["unlabelled"]).await;
    type Flaw = fn(&mut Value);
    let flaws: [(&str, Flaw); 8] = [
        ("detached", |host| host["metadata"]["annotations"]["baremetalhost.metal3.io/detached"] = json!("")),
        ("small", |host| host["metadata"]["labels"]["cores"] = json!("4")),
        ("erring", |host| host["status"]["errorMessage"] = json!("no BMC")),
        ("inspecting", |host| host["status"]["provisioning"]["state"] = json!("inspecting")),
        ("paused", |host| host["metadata"]["annotations"]["baremetalhost.metal3.io/paused"] = json!("")),
        ("sick", |host| host["metadata"]["annotations"]["capi.metal3.io/unhealthy"] = json!("")),
        ("taken", |host| {
            host["spec"]["consumerRef"] = json!({ "apiVersion": "example.com/v1", "kind": "Thing", "name": "m" })
        }),
        ("kept", |host| host["metadata"]["labels"][REUSE] = json!("md-other")),
    ];
    for (name, flaw) in flaws {
        add_host(&s, name, |host| {
            host["metadata"]["labels"] = json!({ "role": "worker", "cores": "64" });
            flaw(host);
        })
        .await;
    }
    add(&s, "m", json!({ "hostSelector": { "matchLabels": { "role": "worker" }, "matchExpressions": [{ "key": "cores", "operator": "Gt", "values": ["8"] }] } })).await;
    let message = s.api.until_reason(MACHINE, "m", "NoAvailableHost").await;
    assert_says(
        &message,
        &[
            "hostSelector (such as small)",
            "in error (such as erring)",
            "unhealthy (such as sick)",
            "in use (such as taken)",
            "reuse",
            "detached (such as detached)",
            "not yet available",
        ],
    );
    s.api.set_status(HOST, "inspecting", json!({ "provisioning": { "state": "available" } })).await;
    assert_eq!(host_of(&s, "m").await, "inspecting");
    s.finish().await;
}

#[tokio::test]
async fn a_host_in_the_failure_domain_is_preferred_and_any_other_will_do() {
    let s = cluster_with(&[], json!({ "controlPlaneEndpoint": { "host": "vip.invalid" }, "failureDomains": [{ "name": "b", "controlPlane": true }, { "name": "a" }] })).await;
    let domains = s.api.clone().at(V1BETA1, &[CLUSTER]).get(CLUSTER, "c").await["status"]["failureDomains"].take();
    assert_eq!(domains, json!({ "a": {}, "b": { "controlPlane": true } }));
    for domain in ["a", "b"] {
        add_host(&s, domain, |host| {
            host["metadata"]["labels"]["infrastructure.cluster.x-k8s.io/failure-domain"] = json!(domain)
        })
        .await;
    }
    for (name, expected) in [("first", "b"), ("second", "a")] {
        s.api.play_machine("c", machine(name, json!({})), json!({ "failureDomain": "b" })).await;
        assert_eq!(host_of(&s, name).await, expected);
        assert_eq!(s.api.get(MACHINE, name).await["status"]["failureDomain"], expected);
    }
    s.finish().await;
}

#[tokio::test]
async fn a_claim_never_overwrites_another_consumer_and_a_lost_answer_claims_no_second_host() {
    let s = cluster(&["a", "b", "c"]).await;
    let slow = s.kubernetes.once("PATCH baremetalhosts/a consumerRef", Fault::HoldRequest);
    let lost = s.kubernetes.once("PATCH baremetalhosts/b consumerRef", Fault::DropReply);
    add(&s, "m", json!({})).await;
    slow.sprung().await;
    let rival = json!({ "apiVersion": "example.com/v1", "kind": "Thing", "name": "rival" });
    s.api.patch(HOST, "a", json!({ "spec": { "consumerRef": rival } })).await;
    slow.release();
    assert_eq!(host_of(&s, "m").await, "b");
    lost.sprung().await;
    assert_eq!(s.api.get(HOST, "a").await["spec"]["consumerRef"], rival);
    s.finish().await;
}

#[tokio::test]
async fn a_second_host_that_names_a_running_machine_is_freed() {
    let s = cluster(&["h", "spare"]).await;
    running(&s, "m", json!({})).await;
    let consumer = s.api.get(HOST, "h").await["spec"]["consumerRef"].take();
    s.api.patch(HOST, "spare", json!({ "spec": { "consumerRef": consumer } })).await;
    s.api.until(HOST, "spare", |host| host["spec"]["consumerRef"].is_null()).await;
    assert_eq!(host_of(&s, "m").await, "h");
    s.finish().await;
}

#[tokio::test]
async fn a_running_host_is_never_given_another_image() {
    let s = cluster(&["h", "spare"]).await;
    running(&s, "m", json!({})).await;
    s.api.patch(MACHINE, "m", json!({ "spec": { "image": { "url": "https://images.invalid/other.raw" } } })).await;
    s.api.set_status(HOST, "h", json!({ "errorMessage": "the BMC is away" })).await;
    // As when the host's manifest is applied again.
    s.api.patch(HOST, "h", json!({ "spec": { "consumerRef": null, "online": false } })).await;
    s.api.until(HOST, "h", |it| it["spec"]["consumerRef"]["name"] == "m" && it["spec"]["online"] == true).await;
    s.settles().await;
    assert_eq!(reason(&s.api.get(MACHINE, "m").await, "Ready"), "Ready");

    s.api.patch(HOST, "h", json!({ "spec": { "image": null } })).await;
    s.api.until_reason(MACHINE, "m", "HostDeprovisioned").await;
    s.api.delete(HOST, "h").await;
    s.api.until_reason(MACHINE, "m", "HostLost").await;
    assert!(s.kubernetes.calls("PATCH spare").is_empty());
    remove(&s, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn a_hosts_error_shows_on_its_machine_and_an_older_providers_ownership_does_not_delete_the_host() {
    let s = cluster(&[]).await;
    add_host(&s, "h", |host| host["metadata"]["annotations"][STALLED] = json!("")).await;
    add(&s, "m", json!({ "customDeploy": { "method": "install_coreos" } })).await;
    s.api.until_reason(MACHINE, "m", "HostProvisioning").await;
    s.api.set_status(HOST, "h", json!({ "errorMessage": "Image checksum is wrong." })).await;
    assert_says(&s.api.until_reason(MACHINE, "m", "HostError").await, &["Image checksum is wrong"]);

    let owner = json!({ "apiVersion": V1BETA1, "kind": MACHINE, "name": "m", "uid": s.api.get(MACHINE, "m").await["metadata"]["uid"], "controller": true });
    s.api
        .patch(HOST, "h", json!({ "metadata": { "ownerReferences": [owner], "annotations": { STALLED: null } } }))
        .await;
    remove(&s, "m").await;
    s.settles().await;
    assert!(s.api.get(HOST, "h").await["spec"].is_object());
    s.finish().await;
}

#[tokio::test]
async fn the_provider_id_with_a_cloud_provider_with_an_older_kubelet_setting_and_with_no_bootstrap_provider() {
    let s = cluster_with(
        &["cloud"],
        json!({ "controlPlaneEndpoint": { "host": "vip.invalid" }, "noCloudProvider": false }),
    )
    .await;
    add(&s, "cloud", json!({})).await;
    assert_says(&s.api.until_reason(MACHINE, "cloud", "WaitingForNode").await, &["cloud provider"]);
    assert!(s.api.until("Node", &node(&s, "cloud"), |_| true).await["spec"]["providerID"].is_null());
    s.api
        .patch(
            "Node",
            &node(&s, "cloud"),
            json!({ "spec": { "providerID": format!("metal3://{}/cloud/cloud", s.api.namespace) } }),
        )
        .await;
    s.api.until_ready(MACHINE, "cloud").await;
    s.api.patch(CLUSTER, "c", json!({ "spec": { "cloudProviderEnabled": false } })).await;

    let older = format!("metal3://{}", s.operator.add_host("older", |_| {}).await["metadata"]["uid"].as_str().unwrap());
    s.api
        .apply(json!({ "kind": "Node", "metadata": { "name": node(&s, "older") }, "spec": { "providerID": older } }))
        .await;
    add(&s, "older", json!({})).await;
    assert_eq!(s.api.until_ready(MACHINE, "older").await["spec"]["providerID"], older);

    let name = format!("plain-{}", s.api.namespace);
    s.operator.add_host("plain", |host| host["status"]["hardware"]["hostname"] = json!(name)).await;
    s.api.play_machine("c", machine("plain", json!({})), json!({ "bootstrap": { "dataSecretName": "older" } })).await;
    let id = s.api.until_ready(MACHINE, "plain").await["spec"]["providerID"].take();
    s.api.apply(json!({ "kind": "Node", "metadata": { "name": name } })).await;
    s.api.until("Node", &name, |it| it["spec"]["providerID"] == id).await;
    s.finish().await;
}

#[tokio::test]
async fn labels_with_a_chosen_prefix_are_mirrored_to_the_node() {
    let s = cluster(&["h"]).await;
    running(&s, "m", json!({})).await;
    let node = node(&s, "h");
    s.api
        .patch(
            "Node",
            &node,
            json!({ "metadata": { "labels": { "rack.example/stale": "x", "own.example/kept": "x" } } }),
        )
        .await;
    s.api
        .patch(HOST, "h", json!({ "metadata": { "labels": { "rack.example/row": "7", "private.example/tag": "x" } } }))
        .await;
    s.api.annotate(CLUSTER, "c", "metal3.io/metal3-label-sync-prefixes", Some("zone.example, rack.example")).await;
    let synced = s.api.until("Node", &node, |it| it["metadata"]["labels"]["rack.example/row"] == "7").await;
    assert_eq!(
        synced["metadata"]["labels"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["metal3.io/uuid", "own.example/kept", "rack.example/row"]
    );
    s.api.patch(HOST, "h", json!({ "metadata": { "labels": { "rack.example/row": null } } })).await;
    s.api.until("Node", &node, |it| it["metadata"]["labels"]["rack.example/row"].is_null()).await;
    s.finish().await;
}

#[tokio::test]
async fn pausing_the_cluster_pauses_its_hosts_ready_for_a_move() {
    let s = cluster(&["h", "other"]).await;
    running(&s, "m", json!({})).await;
    running(&s, "n", json!({})).await;
    let annotations = |host: &Value| host["metadata"]["annotations"].clone();
    assert!(annotations(&s.api.get(HOST, "h").await)[BLOCK_MOVE].is_string());
    s.api.annotate(HOST, "other", "baremetalhost.metal3.io/paused", Some("by hand")).await;

    s.api.patch("Cluster", "c", json!({ "spec": { "paused": true } })).await;
    let paused = annotations(&s.api.until(HOST, "h", |it| annotations(it)[BLOCK_MOVE].is_null()).await);
    let status: Value = serde_json::from_str(paused["baremetalhost.metal3.io/status"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&paused["baremetalhost.metal3.io/paused"], &status["provisioning"]["state"], &status["hardware"]),
        (&json!("metal3.io/capm3"), &json!("provisioned"), &Value::Null)
    );
    s.api.until(HOST, "other", |it| annotations(it)[BLOCK_MOVE].is_null()).await;

    s.api.patch("Cluster", "c", json!({ "spec": { "paused": false } })).await;
    let all = s.api.until_all(HOST, |all| all.iter().all(|it| annotations(it)[BLOCK_MOVE].is_string())).await;
    assert_eq!(
        all.iter().map(|it| annotations(it)["baremetalhost.metal3.io/paused"].clone()).collect::<Vec<_>>(),
        [Value::Null, json!("by hand")]
    );
    s.finish().await;
}

async fn add_template(s: &Scenario, spec: Value, node_reuse: bool) {
    let spec = json!({ "nodeReuse": node_reuse, "template": { "spec": machine("", spec)["spec"] } });
    s.api.apply(json!({ "kind": "Metal3MachineTemplate", "metadata": { "name": "t" }, "spec": spec })).await;
}

async fn add_clone(s: &Scenario, name: &str, deployment: &str) {
    let mut clone = machine(name, json!({}));
    clone["metadata"]["labels"] = json!({ "cluster.x-k8s.io/deployment-name": deployment });
    clone["metadata"]["annotations"] = json!({ "cluster.x-k8s.io/cloned-from-name": "t", "cluster.x-k8s.io/cloned-from-groupkind": "Metal3MachineTemplate.infrastructure.cluster.x-k8s.io" });
    s.api.play_machine("c", clone, json!({})).await;
}

#[tokio::test]
async fn the_cleaning_mode_flows_from_the_template_and_decides_whether_fast_track_leaves_a_host_on() {
    let mut s = cluster(&["h"]).await;
    s.start_with(|launch| launch.env("CAPM3_FAST_TRACK", "true")).await;
    for (mode, online) in [("disabled", false), ("metadata", true)] {
        add_template(&s, json!({}), false).await;
        add_clone(&s, mode, "workers").await;
        host_of(&s, mode).await;
        add_template(&s, json!({ "automatedCleaningMode": mode }), false).await;
        s.api.until(HOST, "h", |it| it["spec"]["automatedCleaningMode"] == mode).await;
        remove(&s, mode).await;
        assert_eq!(s.api.get(HOST, "h").await["spec"]["online"], online);
    }
    s.finish().await;
}

#[tokio::test]
async fn a_reused_host_is_waited_for_kept_from_others_and_freed_with_the_cluster() {
    let s = cluster(&["z"]).await;
    add_template(&s, json!({}), true).await;
    add_clone(&s, "old", "workers").await;
    host_of(&s, "old").await;
    add_host(&s, "fresh", |_| {}).await;
    s.api.annotate(HOST, "z", STALLED, Some("")).await;
    s.api.delete(MACHINE, "old").await;
    s.api.until_reason(MACHINE, "old", "HostDeprovisioning").await;
    add_clone(&s, "new", "workers").await;
    assert_says(&s.api.until_reason(MACHINE, "new", "WaitingForHost").await, &["Host z is kept"]);
    s.api.annotate(HOST, "z", STALLED, None).await;
    assert_eq!(host_of(&s, "new").await, "z");
    assert!(s.api.get(HOST, "z").await["metadata"]["labels"][REUSE].is_null());

    // ClusterClass deletes the old template at once when it rotates it.
    s.api.delete("Metal3MachineTemplate", "t").await;
    remove(&s, "new").await;
    let kept = s.api.get(HOST, "z").await;
    assert_eq!(
        (&kept["metadata"]["labels"][REUSE], &kept["spec"]["consumerRef"]["kind"]),
        (&json!("md-workers"), &json!("Cluster"))
    );
    add_clone(&s, "stranger", "others").await;
    assert_eq!(host_of(&s, "stranger").await, "fresh");

    // An older provider kept a host by its label alone.
    add_host(&s, "labelled", |host| host["metadata"]["labels"][REUSE] = json!("md-third")).await;
    add_host(&s, "another", |_| {}).await;
    add_clone(&s, "heir", "third").await;
    assert_eq!(host_of(&s, "heir").await, "labelled");

    s.api.delete(MACHINE, "").await;
    s.api.delete(CLUSTER, "c").await;
    s.api.until_gone(CLUSTER, "c").await;
    until_nothing_is_left(&s).await;
    s.finish().await;
}

#[tokio::test]
async fn a_template_offers_the_autoscaler_the_least_of_its_hosts() {
    let s = cluster(&[]).await;
    for (name, cores, memory) in [("a", 64, 1024), ("b", 16, 4096), ("unmatched", 2, 512)] {
        add_host(&s, name, |host| {
            (host["status"]["hardware"]["cpu"]["count"], host["status"]["hardware"]["ramMebibytes"]) =
                (json!(cores), json!(memory));
            host["metadata"]["labels"]["large"] = json!((cores > 2).to_string());
        })
        .await;
    }
    add_template(&s, json!({ "hostSelector": { "matchLabels": { "large": "true" } } }), false).await;
    let template = s
        .api
        .until("Metal3MachineTemplate", "t", |it| {
            it["status"]["capacity"] == json!({ "cpu": "16", "memory": "1024Mi" })
        })
        .await;
    assert_eq!(
        (&template["status"]["nodeInfo"]["architecture"], &condition(&template, "Ready")["status"]),
        (&json!("amd64"), &json!("True"))
    );
    s.finish().await;
}

#[tokio::test]
async fn mistakes_in_a_machine_are_refused() {
    let s = crate::scenario(Tier::Operator).await;
    let url = "https://images.invalid/a";
    for (spec, complaint) in [
        (json!({}), "spec.image: is required"),
        (json!({ "image": { "url": "a.raw", "checksum": "0" } }), "is not a URL"),
        (json!({ "image": { "url": url } }), "spec.image.checksum: is required"),
        (json!({ "image": { "url": "oci://images.invalid/a", "checksum": "0" } }), "must be left out"),
        (
            json!({ "image": { "url": url, "diskFormat": "live-iso" }, "metaData": { "name": "s", "namespace": "other" } }),
            "spec.metaData.namespace",
        ),
        (
            json!({ "customDeploy": { "method": "m" }, "hostSelector": { "matchExpressions": [{ "key": "k", "operator": "Like", "values": [] }] } }),
            "not an operator",
        ),
    ] {
        let refusal = s
            .api
            .try_apply(&json!({ "kind": MACHINE, "metadata": { "name": "m" }, "spec": spec }), "")
            .await
            .unwrap_err();
        assert_says(&refusal.to_string(), &[complaint]);
    }
    s.finish().await;
}
