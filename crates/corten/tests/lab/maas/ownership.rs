//! A server that is not provably ours is never touched. The manager has an admin's key, so MAAS itself
//! would allow every one of these mistakes.

use corten_lab::{condition, faults::Fault, maas::Status, reason};

use super::*;
use crate::assert_says;

#[tokio::test]
async fn a_server_that_was_given_to_someone_else_is_neither_redeployed_nor_released() {
    for new_owner in ["user2", "admin"] {
        let s = cluster(2).await;
        let id = running(&s, "m", json!({})).await;
        let writes = s.maas.faults.writes().len();
        s.maas.edit(|state| state.deploy_by_hand(&id, new_owner));
        assert_says(&s.api.until_reason(MACHINE, "m", "MachineNotFound").await, &["delete the Machine"]);
        remove(&s, "m").await;
        assert_eq!(s.maas.faults.writes().len(), writes);
        s.finish().await;
    }
}

#[tokio::test]
async fn ownership_is_read_afresh_and_not_taken_from_the_poller() {
    let s = cluster(1).await;
    let id = running(&s, "m", json!({})).await;
    let stale = s.maas.faults.always("GET machines/?id=", Fault::HoldReply);
    stale.sprung().await;
    s.maas.edit(|state| state.deploy_by_hand(&id, "user2"));
    remove(&s, "m").await;
    assert_eq!(s.maas.server(&id).status, Status::Deployed);
    s.finish().await;
}

#[tokio::test]
async fn whatever_becomes_of_a_running_server_its_machine_only_reports_it() {
    let s = cluster(2).await;
    let id = running(&s, "m", json!({})).await;
    let writes = s.maas.faults.writes().len();
    for status in [Status::Broken, Status::RescueMode, Status::Allocated, Status::FailedDeployment] {
        s.maas.edit(|state| state.server(&id).status = status);
        let unwell = s.api.until(MACHINE, "m", |it| it["status"]["machineState"] == status.name()).await;
        assert_eq!((reason(&unwell, "Ready"), &unwell["status"]["ready"]), ("MachineStateUndefined", &json!(false)));
        assert_eq!(unwell["status"]["initialization"]["provisioned"], true);
    }
    s.maas.edit(|state| state.server(&id).status = Status::Deployed);
    s.api.until_ready(MACHINE, "m").await;

    s.maas.edit(|state| state.free(&id));
    s.api.until_reason(MACHINE, "m", "MachineNotFound").await;
    s.settles().await;
    assert_eq!(s.api.get(MACHINE, "m").await["spec"]["systemID"], id);
    assert_eq!(s.maas.faults.writes().len(), writes);
    s.finish().await;
}

#[tokio::test]
async fn a_server_that_was_deleted_from_maas_does_not_block_deletion() {
    let s = cluster(1).await;
    running(&s, "m", json!({})).await;
    s.maas.edit(|state| state.servers.clear());
    s.api.until_reason(MACHINE, "m", "MachineNotFound").await;
    remove(&s, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn a_proxy_that_refuses_does_not_make_a_server_look_gone() {
    for (refusal, reason) in [
        (Fault::Fail(404, "<html>no such site</html>"), "MaasEndpointWrong"),
        (Fault::Fail(403, "RBAC: access denied"), "MaasRequestFailed"),
    ] {
        let s = cluster(1).await;
        running(&s, "m", json!({})).await;
        let proxy = s.maas.faults.always("", refusal);
        s.api.delete(MACHINE, "m").await;
        s.api.until_reason(MACHINE, "m", reason).await;
        drop(proxy);
        s.api.until_gone(MACHINE, "m").await;
        assert_eq!(held(&s), [""; 0]);
        s.finish().await;
    }
}

#[tokio::test]
async fn a_copy_or_a_typed_provider_id_gives_no_hold_on_the_server() {
    let s = cluster(1).await;
    let id = running(&s, "m", json!({})).await;
    let original = s.api.get(MACHINE, "m").await;
    let mut copy = machine("copy", original["spec"].clone());
    copy["metadata"]["annotations"] = original["metadata"]["annotations"].clone();
    s.api.play_machine("c", copy, json!({})).await;
    add(&s, "typed", original["spec"].clone()).await;

    for name in ["copy", "typed"] {
        s.api.until_reason(MACHINE, name, "MachineNotFound").await;
        assert!(s.api.get(MACHINE, name).await["status"]["addresses"].is_null());
        remove(&s, name).await;
    }
    assert_eq!(s.maas.server(&id).status, Status::Deployed);
    s.finish().await;
}

#[tokio::test]
async fn another_providers_server_is_watched_but_never_written_to() {
    let s = cluster(2).await;
    s.maas.edit(|state| state.deploy_by_hand("s00002", "admin"));
    add(&s, "m", json!({ "providerID": "maas:///gone-zone/s00002" })).await;
    let observed = s.api.until_ready(MACHINE, "m").await;
    assert_eq!(
        (&observed["spec"]["providerID"], reason(&observed, "ServerOwned")),
        (&json!("maas:///gone-zone/s00002"), "ServerUnmarked")
    );

    s.maas.edit(|state| state.cut_power("s00002"));
    s.api.until_reason(MACHINE, "m", "MachinePoweredOff").await;
    remove(&s, "m").await;
    s.api.until_all("Event", |events| events.iter().any(|event| event["reason"] == "ServerLeftAlone")).await;
    assert!(s.maas.faults.writes().is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_moved_machine_keeps_its_server_and_the_original_lets_go_without_touching_it() {
    let s = cluster(2).await;
    let id = running(&s, "m", json!({})).await;
    let original = s.api.get(MACHINE, "m").await;
    let writes = s.maas.faults.writes().len();
    s.api.annotate(MACHINE, "m", "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
    s.api.delete(MACHINE, "m").await;
    s.settles().await;
    s.api.patch(MACHINE, "m", json!({ "metadata": { "finalizers": null } })).await;

    let mut moved = machine("m", original["spec"].clone());
    moved["metadata"]["annotations"] = original["metadata"]["annotations"].clone();
    s.api.play_machine("c", moved, json!({})).await;
    let moved = s.api.until_ready(MACHINE, "m").await;
    assert!(condition(&moved, "ServerOwned").is_null() && moved["metadata"]["uid"] != original["metadata"]["uid"]);
    assert_eq!(s.maas.faults.writes().len(), writes);
    remove(&s, "m").await;
    assert_eq!(s.maas.server(&id).status, Status::Ready);
    s.finish().await;
}

#[tokio::test]
async fn a_machine_restored_from_before_it_had_a_server_finds_the_one_that_it_got() {
    let mut s = cluster(0).await;
    add(&s, "m", json!({})).await;
    s.api.until_reason(MACHINE, "m", "NoMachineAvailable").await;
    let backup = s.api.get(MACHINE, "m").await;
    s.maas.add_servers(2);
    let id = server_of(&s, "m").await;

    s.kill();
    s.api.patch(MACHINE, "m", json!({ "metadata": { "finalizers": null } })).await;
    s.api.delete(MACHINE, "m").await;
    let mut restored = machine("m", json!({}));
    restored["metadata"]["annotations"] = backup["metadata"]["annotations"].clone();
    s.api.play_machine("c", restored, json!({})).await;
    s.start().await;
    assert_eq!(server_of(&s, "m").await, id);
    assert_eq!(s.maas.faults.calls("op=deploy").len(), 1);
    s.finish().await;
}

#[tokio::test]
async fn a_machine_is_released_even_when_its_machine_and_cluster_are_gone() {
    let s = cluster(1).await;
    running(&s, "m", json!({})).await;
    s.api.delete("Cluster", "c").await;
    s.api.until_reason(CLUSTER, "c", "WaitingForMachines").await;
    s.api.delete("Machine", "m").await;
    s.api.until_gone(CLUSTER, "c").await;
    assert_eq!(held(&s), [""; 0]);
    s.finish().await;
}

#[tokio::test]
async fn a_bare_not_found_is_believed_only_of_maas_3_2() {
    let s = cluster(1).await;
    let id = running(&s, "m", json!({})).await;
    let proxy = s.maas.faults.always(&format!("machines/{id}/"), Fault::Fail(404, "Not Found"));
    s.api.delete(MACHINE, "m").await;
    s.api.until_reason(MACHINE, "m", "MaasEndpointWrong").await;
    drop(proxy);
    s.maas.edit(|state| (state.version, state.servers) = ("3.2.10".into(), Vec::new()));
    s.api.until_gone(MACHINE, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn a_server_from_another_pool_is_given_back() {
    let s = cluster(0).await;
    let id = s.maas.add_server(|server| server.pool = "ours".into());
    let marking = s.maas.faults.once("op=set_workload_annotations", Fault::HoldRequest);
    add(&s, "m", json!({ "resourcePool": "ours" })).await;
    marking.sprung().await;
    s.maas.edit(|state| state.server(&id).pool = "theirs".into());
    marking.release();
    crate::assert_says(&s.api.until_reason(MACHINE, "m", "MachineDeployFailed").await, &["from the pool theirs"]);
    until_none_held(&s).await;
    assert!(s.maas.faults.calls("op=deploy").is_empty());
    s.finish().await;
}
