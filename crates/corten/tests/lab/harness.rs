//! What the harness and the contracts do for every provider, seen through MAAS's kinds.

use corten_lab::{Scenario, Tier, condition, faults::Fault, kubernetes::cluster_api, manager::metric_sum, reason};
use serde_json::{Value, json};

use crate::{assert_says, maas::*, private_lab};

const PAUSED: &str = "cluster.x-k8s.io/paused";

async fn until_paused(s: &Scenario, kind: &str, name: &str) {
    s.api.until(kind, name, |it| condition(it, "Paused")["status"] == "True").await;
}

#[tokio::test]
async fn a_pause_holds_everything_back_even_deletion() {
    let s = cluster_with(2, json!({})).await;
    running(&s, "old", json!({})).await;
    s.api.patch("Cluster", "c", json!({ "spec": { "paused": true } })).await;
    until_paused(&s, CLUSTER, "c").await;
    until_paused(&s, MACHINE, "old").await;
    let writes = s.maas.faults.writes().len();
    s.maas.edit(|state| state.records.clear());
    s.api.delete(MACHINE, "old").await;
    add(&s, "new", json!({})).await;
    s.api.annotate(MACHINE, "new", PAUSED, Some("")).await;
    until_paused(&s, MACHINE, "new").await;
    s.settles().await;
    assert_eq!(s.maas.faults.writes().len(), writes);

    s.api.patch("Cluster", "c", json!({ "spec": { "paused": false } })).await;
    s.api.until_gone(MACHINE, "old").await;
    assert_eq!(held(&s), [""; 0]);
    s.api.annotate(MACHINE, "new", PAUSED, None).await;
    assert_eq!(reason(&s.api.until_ready(MACHINE, "new").await, "Paused"), "NotPaused");
    s.finish().await;
}

#[tokio::test]
async fn what_is_managed_elsewhere_filtered_out_or_in_another_namespace_is_not_touched() {
    let (mut s, other) = (crate::scenario(Tier::Api).await, crate::scenario(Tier::Api).await);
    let labels = |value| json!({ "cluster.x-k8s.io/watch-filter": value });
    for (s, metadata) in [
        (
            &s,
            json!({ "name": "external", "labels": labels("mine"), "annotations": { "cluster.x-k8s.io/managed-by": "someone" } }),
        ),
        (&s, json!({ "name": "filtered", "labels": labels("theirs") })),
        (&s, json!({ "name": "unlabelled" })),
        (&other, json!({ "name": "elsewhere", "labels": labels("mine") })),
        (&s, json!({ "name": "mine", "labels": labels("mine") })),
    ] {
        s.api
            .play_cluster(json!({ "kind": CLUSTER, "metadata": metadata, "spec": { "dnsDomain": "maas" } }), json!({}))
            .await;
    }
    s.start_with(|launch| launch.args(["--watch-filter=mine"])).await;
    s.api.until_ready(CLUSTER, "mine").await;
    s.settles().await;
    assert!(s.kubernetes.writes().iter().all(|call| call.matches("mine")), "{:#?}", s.kubernetes.writes());
    other.finish().await;
    s.finish().await;
}

#[tokio::test]
async fn a_restart_over_a_settled_cluster_writes_nothing_and_a_lost_finalizer_comes_back() {
    let mut s = cluster_with(1, json!({})).await;
    s.api.play_kubeconfig("c").await;
    let node = s.maas.server(&running(&s, "m", json!({})).await).hostname;
    s.api.apply(json!({ "kind": "Node", "metadata": { "name": node } })).await;
    s.api.until(MACHINE, "m", |it| reason(it, "NodeLinked") == "NodeLinked").await;
    s.settles().await;

    let writes = |s: &Scenario| (s.kubernetes.writes().len(), s.maas.faults.writes().len());
    let before = writes(&s);
    s.start().await;
    s.maas.faults.next(2, "GET machines/?id=").await;
    s.settles().await;
    assert_eq!(writes(&s), before);

    for (kind, name) in [(MACHINE, "m"), (CLUSTER, "c")] {
        s.api.patch(kind, name, json!({ "metadata": { "finalizers": null } })).await;
        let finalizer = format!("{}.infrastructure.cluster.x-k8s.io", kind.to_lowercase());
        s.api.until(kind, name, |it| it["metadata"]["finalizers"] == json!([finalizer])).await;
    }
    s.finish().await;
}

#[tokio::test]
async fn secrets_are_read_by_name_and_never_listed_whole() {
    let s = cluster(1).await;
    s.api.apply_secret("unrelated", json!({ "password": "none of corten's business" })).await;
    running(&s, "m", json!({})).await;
    let lists = s.kubernetes.calls("GET /secrets?");
    assert!(
        !lists.is_empty() && lists.iter().all(|call| call.matches("limit=1&") || call.matches("watch=1")),
        "{lists:#?}"
    );
    assert!(s.kubernetes.calls("unrelated").is_empty());
    s.finish().await;
}

#[tokio::test]
async fn watches_recover_from_errors_and_from_falling_behind() {
    let mut s = cluster(1).await;
    let expired = Fault::Fail(410, r#"{"kind":"Status","code":410,"message":"too old"}"#);
    let traps = [Fault::Fail(500, "no"), Fault::DropRequest, expired]
        .map(|fault| s.kubernetes.once("maasmachines? watch=1", fault));
    s.start().await;
    traps[2].sprung().await;
    running(&s, "m", json!({})).await;
    s.finish().await;
}

#[tokio::test]
async fn metrics_count_the_work_and_logs_can_be_json() {
    let mut s = cluster(1).await;
    let text = s.log().len();
    s.start_with(|launch| launch.args(["--log-format=json"])).await;
    running(&s, "m", json!({})).await;
    add(&s, "stuck", json!({})).await;
    for reason in ["Ready", "NoMachineAvailable"] {
        s.manager().until_metric(&format!(r#"corten_objects{{kind="MaasMachine",reason="{reason}"}} 1"#)).await;
    }
    s.manager().until_metric(r#"corten_reconcile_errors_total{kind="MaasMachine",reason="NoMachineAvailable"}"#).await;
    let metrics = s.manager().metrics().await;
    assert_eq!(metric_sum(&metrics, &["corten_maas_requests_total", r#"call="deploy""#]), 1.0);
    for name in ["reconciles_total", "reconcile_duration_seconds_count", "kubernetes_requests_total", "leader"] {
        assert!(metric_sum(&metrics, &[&format!("corten_{name}")]) > 0.0, "{name}");
    }

    let lines: Vec<Value> = s.log()[text..].lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let allocated = lines.iter().find(|line| line["reason"] == "ServerAllocated").unwrap();
    assert_eq!(allocated["span"]["object"], format!("{}/m", s.api.namespace));
    s.finish().await;
}

#[tokio::test]
async fn a_shutdown_lets_the_pass_in_progress_finish_and_hands_over_at_once() {
    let mut s = cluster(1).await;
    s.start_with(|launch| launch.args(["--leader-elect", "--leader-elect-lease-duration=1h"])).await;
    let slow = s.maas.faults.once("op=allocate", Fault::HoldReply);
    add(&s, "m", json!({})).await;
    slow.sprung().await;
    s.manager().signal("TERM");
    s.manager().until_log(|log| log.contains("shutting down")).await;
    slow.release();
    assert!(s.manager().exit().await.success());
    assert_eq!(s.maas.faults.calls("op=deploy").len(), 1);
    s.start().await;
    s.api.until_ready(MACHINE, "m").await;
    s.finish().await;
}

/// A leader, and a second replica that waits.
async fn two_replicas() -> (Scenario, corten_lab::manager::Manager) {
    let mut s = cluster(3).await;
    s.start_with(|launch| launch.args(["--leader-elect", "--leader-elect-lease-duration=6s"])).await;
    s.manager().until_metric("corten_leader 1").await;
    let second = s.launch.start().await.unwrap();
    running(&s, "first", json!({})).await;
    assert_eq!(metric_sum(&second.metrics().await, &["corten_reconciles_total"]), 0.0);
    (s, second)
}

#[tokio::test]
async fn the_second_replica_takes_over_when_the_first_is_killed() {
    let (mut s, second) = two_replicas().await;
    s.kill();
    running(&s, "second", json!({})).await;
    second.until_metric("corten_leader 1").await;
    s.finish().await;
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_writes_nothing_when_it_thaws() {
    let (mut s, second) = two_replicas().await;
    // Frozen at the worst moment: it has its proof of ownership, and its next step is to deploy.
    let marked = s.maas.faults.once("op=set_workload_annotations", Fault::HoldReply);
    add(&s, "second", json!({})).await;
    marked.sprung().await;
    s.manager().signal("STOP");
    marked.release();
    s.api.until_ready(MACHINE, "second").await;
    s.settles().await;

    drop(second);
    let writes = |s: &Scenario| (s.kubernetes.writes().len(), s.maas.faults.writes().len());
    s.settles().await;
    let before = writes(&s);
    s.manager().signal("CONT");
    assert!(!s.manager().exit().await.success());
    s.settles().await;
    assert_eq!(writes(&s), before);
    assert_says(&s.log(), &["lost the Lease"]);
    s.kill();
    s.finish().await;
}

#[tokio::test]
async fn the_older_contract_is_served_and_an_upgrade_of_cluster_api_is_followed() {
    let mut s = Scenario::new(private_lab().await).await;
    cluster_api::install_crds(&s.api, "v1beta1").await.unwrap();
    s.api = s.api.clone().at("cluster.x-k8s.io/v1beta1", &["Cluster", "Machine"]);
    s.maas.add_server(|server| server.zone = "az2".into());
    s.start().await;
    add_cluster(&s, "c", json!({ "failureDomains": ["az2", "az1"] })).await;
    let status = s.api.play_provisioned(CLUSTER, "c").await["status"].take();
    assert_eq!(
        (&status["ready"], &status["failureDomains"]),
        (&json!(true), &json!({ "az1": { "controlPlane": true }, "az2": { "controlPlane": true } }))
    );
    s.api.play_machine("c", machine("m", json!({})), json!({ "failureDomain": "az2" })).await;
    assert_eq!(s.api.until_ready(MACHINE, "m").await["spec"]["failureDomain"], "az2");

    cluster_api::install_crds(&s.api, "v1beta2").await.unwrap();
    let list = json!([{ "name": "az1", "controlPlane": true }, { "name": "az2", "controlPlane": true }]);
    s.api.until(CLUSTER, "c", |it| it["status"]["failureDomains"] == list).await;
    s.finish().await;
}

#[tokio::test]
async fn an_object_that_cannot_be_read_stops_no_other_and_is_taken_up_once_corrected() {
    let mut s = cluster(1).await;
    add_cluster(&s, "bad", own_endpoint()).await;
    s.api.until_ready(CLUSTER, "bad").await;
    for restart in [false, true] {
        // The one field whose shape the schema leaves open.
        s.api.set_status(CLUSTER, "bad", json!({ "failureDomains": format!("neither list nor map, {restart}") })).await;
        if restart {
            s.start().await;
        }
        add_cluster(&s, &format!("good-{restart}"), own_endpoint()).await;
        s.api.until_ready(CLUSTER, &format!("good-{restart}")).await;
    }
    s.api
        .until_all("Event", |events| {
            events.iter().any(|event| event["reason"] == "Unreadable" && event["involvedObject"]["name"] == "bad")
        })
        .await;

    s.api.set_status(CLUSTER, "bad", json!({ "failureDomains": null, "conditions": null })).await;
    s.api.until_ready(CLUSTER, "bad").await;
    s.finish().await;
}
