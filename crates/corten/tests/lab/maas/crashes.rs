//! The manager is killed, or loses an answer, at every write. Nothing leaks, and nothing is deployed twice.

use corten_lab::{faults::Fault, maas::Status};

use super::{dns::add_control_plane, *};

const MAAS_WRITES: [&str; 8] = [
    "POST dnsresources",
    "op=allocate",
    "op=set_workload_annotations",
    "op=deploy",
    "PUT dnsresources ip_addresses=10",
    "op=power_on",
    "op=release",
    "DELETE dnsresources",
];

/// Builds a cluster with one control plane machine, cuts its power, and takes it all down again.
async fn life(s: &Scenario) {
    add_cluster(s, "c", json!({})).await;
    s.api.play_provisioned(CLUSTER, "c").await;
    add_control_plane(s, "m").await;
    let id = server_of(s, "m").await;
    s.maas
        .until("one server is held and published", |state| {
            state.held().len() == 1 && state.records.iter().all(|it| it.addresses.len() == 1)
        })
        .await;
    assert_eq!(s.maas.read(|state| state.records.len()), 1);
    s.maas.edit(|state| state.cut_power(&id));
    s.maas.until("it is on again", |state| state.held().iter().all(|server| server.power == "on")).await;
    assert_eq!(s.maas.server(&id).tenancy.deployments, 1);
    remove(s, "m").await;
    s.api.delete(CLUSTER, "c").await;
    s.api.until_gone(CLUSTER, "c").await;
}

/// `killed` says whether the manager dies when the fault strikes.
async fn survives(on_maas: bool, pattern: &str, fault: Fault, killed: bool) {
    let s = crate::scenario(Tier::Api).await;
    s.maas.add_servers(3);
    let trap = if on_maas { &s.maas.faults } else { &s.kubernetes }.once(pattern, fault);
    let mut manager = s.launch.start().await.unwrap();
    let strike = async {
        trap.sprung().await;
        if killed {
            manager.signal("KILL");
            manager.exit().await;
            drop(trap);
            manager = s.launch.start().await.unwrap();
        }
    };
    tokio::join!(life(&s), strike);
    s.maas.read(|state| assert!(state.held().is_empty() && state.records.is_empty(), "{pattern} {fault:?}"));
    let reached_maas = s.maas.faults.calls("op=deploy").len()
        - usize::from(pattern == "op=deploy" && matches!(fault, Fault::HoldRequest));
    assert_eq!(reached_maas, 1, "{pattern} {fault:?}");
    s.finish().await;
}

async fn at_every_maas_write(fault: Fault, killed: bool) {
    let writes = MAAS_WRITES.map(|pattern| survives(true, pattern, fault, killed));
    futures::future::join_all(writes).await;
}

#[tokio::test]
async fn killed_just_before_each_write_to_maas() {
    at_every_maas_write(Fault::HoldRequest, true).await;
}

#[tokio::test]
async fn killed_just_after_each_write_to_maas() {
    at_every_maas_write(Fault::HoldReply, true).await;
}

#[tokio::test]
async fn each_reply_from_maas_is_lost() {
    at_every_maas_write(Fault::DropReply, false).await;
}

#[tokio::test]
async fn killed_around_each_write_of_a_record() {
    let records = [
        "PATCH maas-dns-token",
        "PATCH controlPlaneEndpoint",
        "PATCH unanswered",
        r#"PATCH \"server\""#,
        "PATCH providerID",
    ];
    for fault in [Fault::HoldRequest, Fault::HoldReply] {
        futures::future::join_all(records.map(|pattern| survives(false, pattern, fault, true))).await;
    }
}

#[tokio::test]
async fn killed_around_taking_the_address_out_of_dns() {
    for fault in [Fault::HoldRequest, Fault::HoldReply, Fault::DropReply] {
        let mut s = cluster_with(1, json!({})).await;
        add_control_plane(&s, "m").await;
        s.api.until(MACHINE, "m", |it| it["status"]["dnsAttached"] == true).await;
        let trap = s.maas.faults.once("PUT dnsresources", fault);
        s.api.delete(MACHINE, "m").await;
        trap.sprung().await;
        s.kill();
        drop(trap);
        s.start().await;
        s.api.until_gone(MACHINE, "m").await;
        s.maas.read(|state| assert!(state.held().is_empty() && state.records[0].addresses.is_empty()));
        s.finish().await;
    }
}

#[tokio::test]
async fn an_allocation_that_takes_effect_late_is_released() {
    let mut s = cluster(2).await;
    s.start_with(|launch| launch.args(["--maas-commit-window=10m"])).await;
    let late = s.maas.faults.once("op=allocate", Fault::HoldRequest);
    add(&s, "m", json!({})).await;
    late.sprung().await;
    s.start().await;
    let id = server_of(&s, "m").await;

    let released = s.maas.faults.next(1, "op=release");
    tokio::join!(released, async { late.release() });
    s.maas.until("only the machine's server is held", |state| state.held().len() == 1).await;
    assert_eq!((held(&s), s.maas.server(&id).status), (vec![id], Status::Deployed));
    s.finish().await;
}

#[tokio::test]
async fn deletion_waits_while_an_unanswered_allocation_could_still_take_effect() {
    let mut s = cluster(1).await;
    s.start_with(|launch| launch.args(["--maas-commit-window=10m"])).await;
    let late = s.maas.faults.once("op=allocate", Fault::HoldRequest);
    add(&s, "m", json!({})).await;
    late.sprung().await;
    s.kill();
    s.api.delete(MACHINE, "m").await;
    s.start().await;
    s.api.until_reason(MACHINE, "m", "AllocationUnanswered").await;

    late.release();
    s.api.until_gone(MACHINE, "m").await;
    assert_eq!((held(&s).len(), s.maas.faults.calls("op=release").len()), (0, 1));
    s.finish().await;
}

#[tokio::test]
async fn a_deployment_that_times_out_but_has_begun_is_left_to_finish() {
    let mut s = cluster(2).await;
    s.start_with(|launch| launch.args(["--maas-timeout=1s"])).await;
    let _slow = s.maas.faults.once("op=deploy", Fault::HoldReply);
    assert_eq!(running(&s, "m", json!({})).await, "s00001");
    assert_eq!((s.maas.faults.calls("op=deploy").len(), s.maas.faults.calls("op=release").len()), (1, 0));
    s.finish().await;
}
