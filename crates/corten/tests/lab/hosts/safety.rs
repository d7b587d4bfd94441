//! Nothing but a request stops or wipes a running server.

use std::time::Duration;

use corten_lab::{faults::Fault, rack::PASSWORD};

use super::*;

/// Replaces the host by a copy, as a restore does.
async fn restore(s: &mut Scenario, copy: &Value) {
    s.kill();
    s.api.patch(HOST, "h", json!({ "metadata": { "finalizers": null } })).await;
    s.api.delete(HOST, "h").await;
    s.api.until_gone("HardwareData", "h").await;
    s.api.apply(json!({ "kind": HOST, "metadata": { "name": "h", "annotations": copy["metadata"]["annotations"] }, "spec": copy["spec"] })).await;
    s.start().await;
}

#[tokio::test]
async fn a_bmc_that_is_down_slow_or_lying_harms_no_running_node() {
    let s = site(&["--bmc-timeout=1s", "--bmc-poll-interval=100ms"]).await;
    let server = in_use(&s, "h").await;
    for (fault, expected) in [
        (Fault::DropRequest, "BMCUnreachable"),
        (Fault::Fail(500, "<html>"), "BMCError"),
        (Fault::Delay(Duration::from_secs(5)), "BMCUnreachable"),
        (Fault::Fail(200, "{}"), "BMCError"),
    ] {
        let trap = server.bmc.faults.always("GET", fault);
        s.api.until_reason(HOST, "h", expected).await;
        assert_eq!(s.api.get(HOST, "h").await["status"]["provisioning"]["state"], "provisioned");
        drop(trap);
        until_state(&s, "h", "provisioned").await;
    }
    let writes = server.bmc.faults.writes().len();
    server.bmc.change(|state| state.claims_power = Some("Off"));
    server.bmc.faults.next(2, "POST").await;
    server.bmc.change(|state| state.claims_power = None);
    until_state(&s, "h", "provisioned").await;
    assert!(server.bmc.faults.writes()[writes..].iter().all(|call| call.body == r#"{"ResetType":"On"}"#));
    assert_eq!(server.bmc.boots().len(), 2);
    s.finish().await;
}

#[tokio::test]
async fn a_manifest_from_git_neither_stops_nor_wipes_a_node() {
    let s = site(&[]).await;
    let server = in_use(&s, "h").await;
    let before = s.api.get(HOST, "h").await;
    untouched(&s, &server, async {
        set(&s, "h", json!({ "online": false })).await;
        s.api.until(HOST, "h", |host| reason(host, "OnlineObeyed") == "HostInUse").await;
        for loses_record in [false, true] {
            set(&s, "h", json!({ "image": null, "consumerRef": null })).await;
            assert_says(&s.api.until_reason(HOST, "h", "ConsentNeeded").await, &["put them back"]);
            if loses_record {
                // As `kubectl replace` leaves it.
                s.api.patch(HOST, "h", json!({ "metadata": { "annotations": null, "finalizers": null } })).await;
                s.api.until(HOST, "h", |host| record(host).contains("enrolled")).await;
            }
            for back in [
                json!({ "consumerRef": before["spec"]["consumerRef"] }),
                json!({ "image": s.rack.images.system("other") }),
            ] {
                set(&s, "h", back).await;
                until_asking(&s, "h").await;
            }
            set(&s, "h", json!({ "image": before["spec"]["image"] })).await;
            until_state(&s, "h", "provisioned").await;
        }
        set(&s, "h", json!({ "image": null, "consumerRef": null })).await;
        until_asking(&s, "h").await;
    })
    .await;
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    until_state(&s, "h", "available").await;
    assert_eq!(system_on(&server, "system"), None);
    assert!(before["status"]["provisioning"]["ID"].as_str().is_some_and(|id| id.len() == 32));
    s.finish().await;
}

#[tokio::test]
async fn deleting_a_host_that_is_in_use_waits_for_its_consumer() {
    let s = site(&[]).await;
    let server = in_use(&s, "h").await;
    untouched(&s, &server, async {
        s.api.delete(HOST, "h").await;
        assert_says(&s.api.until_reason(HOST, "h", "WaitingForConsumer").await, &["Workload w"]);
    })
    .await;
    set(&s, "h", json!({ "image": null })).await;
    s.api.until_gone(HOST, "h").await;
    assert_eq!(system_on(&server, "system"), None);
    s.finish().await;
}

#[tokio::test]
async fn a_restored_host_goes_on_or_waits_for_consent() {
    let mut s = site(&[]).await;
    let server = available(&s, "h").await;
    let stale = s.api.get(HOST, "h").await;
    set(&s, "h", json!({ "online": true, "image": s.rack.images.system("node") })).await;
    let current = until_runs(&s, &server, "node").await;
    let writes = server.bmc.faults.writes().len();

    restore(&mut s, &current).await;
    assert_eq!(
        until_state(&s, "h", "provisioned").await["status"]["provisioning"]["ID"],
        current["status"]["provisioning"]["ID"]
    );
    let status = json!({ "baremetalhost.metal3.io/status": current["status"].to_string() });
    restore(&mut s, &json!({ "metadata": { "annotations": status }, "spec": current["spec"] })).await;
    let host = until_state(&s, "h", "provisioned").await;
    assert!(host["metadata"]["annotations"]["baremetalhost.metal3.io/status"].is_null());
    assert_eq!(s.api.until("HardwareData", "h", |_| true).await["spec"]["hardware"], current["status"]["hardware"]);
    for copy in [json!({ "spec": current["spec"] }), stale] {
        restore(&mut s, &copy).await;
        assert_says(&s.api.until_reason(HOST, "h", "ConsentNeeded").await, &["powered on", "corten/may-erase"]);
        s.settles().await;
    }
    assert_eq!(server.bmc.faults.writes().len(), writes);

    // Once it is off, it is the disk that speaks.
    server.bmc.set_power(false);
    set(&s, "h", json!({ "online": true, "image": s.rack.images.system("other") })).await;
    s.api
        .until(HOST, "h", |host| {
            host["status"]["errorMessage"].as_str().is_some_and(|it| it.contains("The server holds installation"))
        })
        .await;
    assert_eq!(system_on(&server, "system").unwrap(), "node");
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    assert!(until_runs(&s, &server, "other").await["metadata"]["annotations"]["corten/may-erase"].is_null());
    s.finish().await;
}

#[tokio::test]
async fn a_server_belongs_to_one_host_in_any_namespace() {
    let (s, other) = (site(&[]).await, site(&[]).await);
    let server = in_use(&s, "h").await;
    let mut twin = other.rack.enrol("twin", &server.bmc, "").await;
    other
        .api
        .apply_secret(
            "twin-bmc",
            json!({ "username": "admin", "password": PASSWORD, "ca.crt": s.rack.authority.certificate }),
        )
        .await;
    twin["metadata"]["annotations"] = json!({ "corten/may-erase": "yes" });
    untouched(&other, &server, async {
        other.api.apply(twin.clone()).await;
        assert_says(
            &other.api.until_reason(HOST, "twin", "DuplicateServer").await,
            &[&format!("BareMetalHost {}/h", s.api.namespace)],
        );
    })
    .await;
    set(&s, "h", json!({ "image": null })).await;
    s.api.delete(HOST, "h").await;
    until_state(&other, "twin", "available").await;
    s.finish().await;
    other.finish().await;
}

#[tokio::test]
async fn another_server_at_the_address_is_not_touched_unless_the_board_was_replaced() {
    let s = site(&[]).await;
    let server = in_use(&s, "h").await;
    let board = ("5f0c7f3e-1111-4222-8333-".to_owned() + &server.machine.macs()[0].replace(':', ""), "NEW".to_owned());
    untouched(&s, &server, async {
        server.bmc.change(|state| state.identity = board.clone());
        server.bmc.set_power(false);
        *server.machine.identity.lock() = board.clone();
        assert_says(&s.api.until_reason(HOST, "h", "ServerChanged").await, &["serial NEW", "corten/new-board"]);
    })
    .await;
    s.api.annotate(HOST, "h", "corten/new-board", Some("yes")).await;
    until_runs(&s, &server, "node").await;
    set(&s, "h", json!({ "image": null })).await;
    assert_eq!(until_state(&s, "h", "available").await["status"]["hardware"]["systemVendor"]["serialNumber"], "NEW");
    s.finish().await;
}

async fn until_asked(s: &Scenario, words: &str) {
    let asks = |host: &Value| host["status"]["errorMessage"].as_str().is_some_and(|message| message.contains(words));
    s.api.until(HOST, "h", |host| reason(host, "Ready") == "ConsentNeeded" && asks(host)).await;
}

#[tokio::test]
async fn an_adopted_hosts_hints_cannot_lead_its_cleaning_to_a_data_disk() {
    let mut s = site(&[]).await;
    let server = in_use(&s, "h").await;
    put_data(&server, "data");
    let mut host = s.api.get(HOST, "h").await;
    host["metadata"]["annotations"] = json!({ "baremetalhost.metal3.io/status": host["status"].to_string() });
    host["spec"]["rootDeviceHints"] = json!({ "minSizeGigabytes": 10 });
    restore(&mut s, &host).await;
    until_state(&s, "h", "provisioned").await;
    set(&s, "h", json!({ "image": null })).await;
    until_asked(&s, "serial data), which has no config drive").await;
    set(&s, "h", json!({ "rootDeviceHints": null })).await;
    until_state(&s, "h", "available").await;
    assert_eq!((system_on(&server, "system"), has_data(&server, "data")), (None, true));
    s.finish().await;
}

#[tokio::test]
async fn a_missing_disk_is_not_replaced_by_another_without_consent() {
    let s = site(&[]).await;
    let server = in_use(&s, "h").await;
    // Nothing is asking, so this answers nothing later.
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    s.api.until(HOST, "h", |host| host["metadata"]["annotations"]["corten/may-erase"].is_null()).await;
    put_data(&server, "data");
    server.machine.drives.lock().remove(0);
    server.machine.add_drive("new", "pci-0000:00:17.0-ata-1", 8).unwrap();
    set(&s, "h", json!({ "image": s.rack.images.system("newer"), "rootDeviceHints": { "minSizeGigabytes": 4 } })).await;
    until_asked(&s, "serial system is gone").await;
    s.api.annotate(HOST, "h", "corten/may-erase", Some("yes")).await;
    until_runs(&s, &server, "newer").await;
    assert_eq!(
        (system_on(&server, "new").unwrap().as_str(), has_data(&server, "data"), server.bmc.boots().len()),
        ("newer", true, 4)
    );
    s.finish().await;
}

#[tokio::test]
async fn cleaning_finds_our_own_systems_on_any_disk_and_asks_about_others() {
    let s = site(&[]).await;
    let (server, other) = (in_use(&s, "h").await, in_use(&s, "other").await);
    let moved = json!({ "image": s.rack.images.system("newer"), "automatedCleaningMode": "disabled", "rootDeviceHints": { "serialNumber": "data" } });
    set(&s, "h", moved).await;
    s.api
        .until(HOST, "h", |host| {
            host["status"]["provisioning"]["image"]["url"].as_str().is_some_and(|url| url.contains("newer"))
        })
        .await;
    until_state(&s, "h", "provisioned").await;
    assert_eq!(
        (system_on(&server, "system").unwrap(), system_on(&server, "data").unwrap()),
        ("node".into(), "newer".into())
    );
    let stray = other.machine.drives.lock()[0].clone();
    server.machine.drives.lock().push(corten_lab::rack::Drive { serial: "stray".into(), ..stray });
    s.api.annotate(HOST, "h", "corten/clean-disks", Some("all")).await;
    set(&s, "h", json!({ "image": null, "automatedCleaningMode": "metadata" })).await;
    until_asked(&s, "of which this host has no record").await;
    s.api.annotate(HOST, "h", "corten/clean-disks", None).await;
    until_state(&s, "h", "available").await;
    assert_eq!(
        [system_on(&server, "system"), system_on(&server, "data"), system_on(&other, "system")],
        [None, None, Some("node".into())]
    );
    s.finish().await;
}
