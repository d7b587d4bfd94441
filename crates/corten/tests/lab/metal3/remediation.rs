//! Reboot remediation. Deadlines are reached by backdating the phase.

use corten_lab::{condition, operator::STALLED};

use super::*;

const REMEDIATION: &str = "Metal3Remediation";

async fn one_machine() -> Scenario {
    let s = cluster(&["h"]).await;
    running(&s, "m", json!({})).await;
    s
}

async fn begin(s: &Scenario) {
    let machine = s.api.get("Machine", "m").await;
    let owner = json!({ "apiVersion": machine["apiVersion"], "kind": "Machine", "name": "m", "uid": machine["metadata"]["uid"] });
    let spec = json!({ "strategy": { "type": "Reboot", "retryLimit": 1, "timeout": "5m" } });
    s.api.apply(json!({ "apiVersion": V1BETA1, "kind": REMEDIATION, "metadata": { "name": "m", "ownerReferences": [owner] }, "spec": spec })).await;
}

async fn time_out(s: &Scenario) {
    s.api.set_status(REMEDIATION, "m", json!({ "lastRemediated": "2020-01-01T00:00:00Z" })).await;
}

fn is_held_off(host: &Value) -> bool {
    host["metadata"]["annotations"].to_string().contains("reboot.metal3.io/metal3-remediation-")
}

#[tokio::test]
async fn the_node_is_fenced_only_once_the_host_is_off_and_the_host_comes_back_once_its_volumes_have_gone() {
    let s = one_machine().await;
    let node = node(&s, "h");
    let is_tainted = |node: &Value| node["spec"]["taints"].to_string().contains("out-of-service");
    let attachment =
        json!({ "attacher": "csi.example", "nodeName": node, "source": { "persistentVolumeName": "data" } });
    s.api.apply(json!({ "kind": "VolumeAttachment", "metadata": { "name": node }, "spec": attachment })).await;
    s.api.annotate(HOST, "h", STALLED, Some("")).await;
    begin(&s).await;
    s.api.until_reason(REMEDIATION, "m", "PoweringOff").await;
    assert!(is_held_off(&s.api.get(HOST, "h").await) && !is_tainted(&s.api.get("Node", &node).await));

    s.api.annotate(HOST, "h", STALLED, None).await;
    s.api.until_reason(REMEDIATION, "m", "Draining").await;
    assert!(is_held_off(&s.api.get(HOST, "h").await) && is_tainted(&s.api.get("Node", &node).await));
    s.api.delete("VolumeAttachment", &node).await;
    s.api.until(HOST, "h", |it| it["status"]["poweredOn"] == true).await;
    s.api.until("Node", &node, |it| !is_tainted(it)).await;
    s.api.delete(REMEDIATION, "m").await;
    s.api.until_gone(REMEDIATION, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn when_reboots_do_not_help_the_host_is_marked_and_the_machine_handed_back() {
    let s = one_machine().await;
    begin(&s).await;
    s.api.until_reason(REMEDIATION, "m", "WaitingForRecovery").await;
    s.api.until(HOST, "h", |it| it["status"]["poweredOn"] == true).await;
    // The second time, the host does not even power off.
    s.api.annotate(HOST, "h", STALLED, Some("")).await;
    time_out(&s).await;
    s.api.until_reason(REMEDIATION, "m", "PoweringOff").await;
    time_out(&s).await;

    let status =
        s.api.until(REMEDIATION, "m", |it| corten_lab::reason(it, "Ready") == "RemediationFailed").await["status"]
            .take();
    assert_eq!((&status["phase"], &status["retryCount"]), (&json!("Deleting machine"), &json!(1)));
    let host = s.api.get(HOST, "h").await;
    assert!(host["metadata"]["annotations"]["capm3.metal3.io/unhealthy"].is_string() && !is_held_off(&host));
    assert_eq!(condition(&s.api.get("Machine", "m").await, "OwnerRemediated")["status"], "False");
    s.finish().await;
}

#[tokio::test]
async fn a_host_that_served_the_api_is_rebooted_all_the_same_and_a_remediation_that_ends_early_leaves_it_on() {
    let s = one_machine().await;
    let gone = corten_lab::kubernetes::Access { url: "https://127.0.0.1:9".into(), ..s.lab.admin.clone() };
    s.api.apply_secret("c-kubeconfig", json!({ "value": gone.kubeconfig() })).await;
    begin(&s).await;
    s.api.until(REMEDIATION, "m", |it| it["status"]["phase"] == "Waiting").await;
    s.api.until(HOST, "h", |it| it["status"]["poweredOn"] == true).await;

    s.api.play_kubeconfig("c").await;
    s.api.annotate(HOST, "h", STALLED, Some("")).await;
    time_out(&s).await;
    s.api.until(HOST, "h", is_held_off).await;
    s.api.delete(REMEDIATION, "m").await;
    s.api.until_gone(REMEDIATION, "m").await;
    assert!(!is_held_off(&s.api.get(HOST, "h").await));
    s.finish().await;
}
