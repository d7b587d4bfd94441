//! Every vendor's ways, and the faults that other provisioners have met in the field.

use corten_lab::{
    faults::{Fault, Trap},
    rack::PASSWORD,
};

use super::*;

#[tokio::test]
async fn every_vendors_bmc_provisions_and_cleans_a_server() {
    let s = site(&[]).await;
    let journey = async |profile: Profile| {
        let name = profile.name;
        let server = s.rack.add_host(name, profile, with_image(&s)).await;
        until_runs(&s, &server, "node").await;
        s.api.delete(HOST, name).await;
        s.api.until_gone(HOST, name).await;
        assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::System("node".into()), Booted::Agent], "{name}");
        server.bmc.until(|state| state.media.is_empty() && state.sessions.is_empty() && !state.is_on).await;
    };
    futures::future::join_all(Profile::vendors().into_iter().map(journey)).await;
    let warnings: Vec<_> = s.api.list("Event").await.into_iter().filter(|event| event["type"] == "Warning").collect();
    assert!(warnings.is_empty(), "{warnings:?}");
    s.finish().await;
}

/// Provisions a server, with its BMC as `prepare` leaves it.
async fn provisioned(s: &Scenario, profile: &str, prepare: impl FnOnce(&mut corten_lab::rack::State)) -> Arc<Server> {
    let server = s.rack.add_server("h", Profile::named(profile)).await.unwrap();
    server.bmc.change(prepare);
    let mut host = s.rack.enrol("h", &server.bmc, "").await;
    with_image(s)(&mut host);
    s.api.apply(host).await;
    until_runs(s, &server, "node").await;
    assert_eq!(server.bmc.boots().len(), 2);
    server
}

/// https://github.com/bmc-toolbox/bmclib/pull/459
#[tokio::test]
async fn an_override_that_is_accepted_and_dropped_powers_nothing_on() {
    let s = site(&[]).await;
    let server = s.rack.add_server("h", Profile::named("x13")).await.unwrap();
    server.bmc.change(|state| state.ignores_overrides = true);
    s.api.apply(s.rack.enrol("h", &server.bmc, "").await).await;
    assert_says(&s.api.until_reason(HOST, "h", "BMCError").await, &["does not show that override"]);
    assert!(server.bmc.faults.calls("ResetType").is_empty());
    server.bmc.change(|state| state.ignores_overrides = false);
    until_state(&s, "h", "available").await;
    s.finish().await;
}

/// A leader that was frozen may still send its last request.
#[tokio::test]
async fn a_server_that_comes_on_ahead_of_its_medium_is_started_again() {
    let s = site(&[]).await;
    let live = json!({ "url": s.rack.images.publish("live.iso", "a live system"), "format": "live-iso" });
    for (name, is_inserted) in [("inserted", true), ("refused", false)] {
        let server = s.rack.add_server(name, Profile::default()).await.unwrap();
        let hold = || server.bmc.faults.once("InsertMedia", Fault::HoldRequest);
        let get_ahead = async |insert: Trap, boots: usize| {
            insert.sprung().await;
            server.bmc.set_power(true);
            server.bmc.until(|state| state.boots.len() == boots).await;
            if is_inserted {
                insert.release();
            }
        };
        let insert = hold();
        s.api.apply(s.rack.enrol(name, &server.bmc, "").await).await;
        get_ahead(insert, 1).await;
        until_state(&s, name, "available").await;

        let insert = hold();
        set(&s, name, json!({ "online": true, "image": live })).await;
        get_ahead(insert, 3).await;
        until_state(&s, name, "provisioned").await;
        server.bmc.until(|state| state.boots.len() == 4).await;
        assert_eq!(server.bmc.boots(), [Booted::Nothing, Booted::Agent, Booted::Nothing, Booted::Medium]);
    }
    s.finish().await;
}

#[tokio::test]
async fn a_medium_that_was_out_of_reach_does_not_go_to_a_drive_that_cannot_boot() {
    let s = site(&[]).await;
    let server = s.rack.add_server("h", Profile::named("idrac9")).await.unwrap();
    let refusal = r#"{"error":{"@Message.ExtendedInfo":[{"MessageId":"IDRAC.2.8.RAC0904"}]}}"#;
    let _unreachable = server.bmc.faults.once("InsertMedia", Fault::Fail(400, refusal));
    s.api.apply(s.rack.enrol("h", &server.bmc, "").await).await;
    until_state(&s, "h", "available").await;
    assert_eq!(server.bmc.boots(), [Booted::Agent]);
    s.finish().await;
}

/// https://github.com/ansible-collections/community.general/issues/11297, and
/// https://github.com/quadsproject/badfish/issues/447
#[tokio::test]
async fn an_idrac_10_is_written_through_its_settings_and_left_with_no_session() {
    let s = site(&[]).await;
    let server = provisioned(&s, "idrac10", |_| {}).await;
    assert!(server.bmc.faults.calls("PATCH").iter().all(|call| call.target.ends_with("/Settings")));
    let errors = server.bmc.faults.always("GET Systems", Fault::Fail(500, ""));
    server.bmc.faults.next(2, "GET Systems").await;
    drop(errors);
    assert_eq!(server.bmc.faults.calls("POST Sessions").len(), 1);

    // A restart of the BMC ends the session, and at first it is not ready for a login.
    let _starting = server.bmc.faults.once("POST Sessions", Fault::Fail(404, ""));
    server.bmc.change(|state| state.sessions.clear());
    server.bmc.until(|state| state.sessions.len() == 1).await;
    until_state(&s, "h", "provisioned").await;
    s.manager().signal("TERM");
    s.manager().exit().await;
    assert!(server.bmc.read(|state| state.sessions.is_empty()));
    s.finish().await;
}

/// https://github.com/stmcginnis/gofish/issues/171
#[tokio::test]
async fn a_bmc_that_demands_if_match_gets_it_the_first_time() {
    let s = site(&[]).await;
    assert_eq!(provisioned(&s, "sr655", |_| {}).await.bmc.faults.calls("PATCH").len(), 2);
    s.finish().await;
}

/// https://github.com/openshift/assisted-image-service/issues/183, https://github.com/quadsproject/quads/issues/311, and
/// https://github.com/aws/eks-anywhere/pull/10484: the lab's BMC reads our medium only by ranges.
#[tokio::test]
async fn an_early_idrac_9_gets_a_short_url_with_ranges_and_only_resets_that_it_lists() {
    let s = site(&[]).await;
    let server = provisioned(&s, "idrac9-early", |_| {}).await;
    s.api.annotate(HOST, "h", "reboot.metal3.io", Some("")).await;
    server.bmc.until(|state| state.boots.len() == 3).await;
    assert!(server.bmc.faults.calls("Restart").is_empty());
    s.finish().await;
}

/// https://github.com/dsx-ai-factory/infra-controller/issues/4446
#[tokio::test]
async fn a_stale_reading_does_not_pass_for_a_power_cycle() {
    let s = site(&[]).await;
    let server = provisioned(&s, "openbmc", |state| state.stale_readings = 4).await;
    s.api.annotate(HOST, "h", "reboot.metal3.io", Some(r#"{"mode":"hard"}"#)).await;
    server.bmc.until(|state| state.boots.len() == 3).await;
    s.finish().await;
}

/// https://github.com/dell/terraform-provider-redfish/issues/329
#[tokio::test]
async fn the_first_slot_is_freed_and_used() {
    let s = site(&[]).await;
    let server =
        provisioned(&s, "idrac9", |state| drop(state.media.insert("1", "http://left.invalid/over.iso".into()))).await;
    assert!(server.bmc.faults.calls("/2/Actions").is_empty());
    s.finish().await;
}

#[tokio::test]
async fn a_wrong_password_locks_nothing_and_a_new_one_works_at_once() {
    let mut s = site(&["--bmc-poll-interval=50ms"]).await;
    let server = in_use(&s, "h").await;
    server.bmc.change(|state| state.password = "hush-new".into());
    assert_says(&s.api.until_reason(HOST, "h", "BMCCredentialsRefused").await, &["Secret h-bmc"]);
    for _ in 0..3 {
        s.start().await;
        s.settles().await;
    }
    assert_eq!(server.bmc.read(|state| state.failed_logins), 1);

    server.bmc.change(|state| state.password = PASSWORD.into());
    s.api.annotate("Secret", "h-bmc", "touched", Some("")).await;
    until_state(&s, "h", "provisioned").await;
    server.bmc.change(|state| state.password = "hush-new".into());
    s.api.until_reason(HOST, "h", "BMCCredentialsRefused").await;
    server.bmc.change(|state| state.password = PASSWORD.into());
    s.api.annotate("Secret", "h-bmc", "touched", None).await;
    until_state(&s, "h", "provisioned").await;

    server.bmc.change(|state| state.password = "hush-new".into());
    let login = json!({ "username": " admin\n", "password": "hush-new\r\n", "ca.crt": s.rack.authority.certificate });
    s.api.apply_secret("rotated", login).await;
    set(&s, "h", json!({ "bmc": { "credentialsName": "rotated" } })).await;
    until_state(&s, "h", "provisioned").await;
    assert!(s.api.get("Secret", "h-bmc").await["metadata"]["finalizers"].is_null());
    assert_eq!(server.bmc.boots().len(), 2);
    s.finish().await;
}

#[tokio::test]
async fn a_certificate_is_trusted_only_as_the_user_says() {
    let s = site(&[]).await;
    let server = s.rack.add_server("h", Profile::default()).await.unwrap();
    let mut host = s.rack.enrol("h", &server.bmc, "").await;
    host["spec"]["inspectionMode"] = json!("disabled");
    let trust = async |key: &str, value: &str| {
        s.api.patch("Secret", "h-bmc", json!({ "data": { "ca.crt": null, "fingerprint": null }, "stringData": { "password": PASSWORD, key: value } })).await;
    };
    trust("unused", "").await;
    s.api.apply(host).await;
    let message = s.api.until_reason(HOST, "h", "BMCNotTrusted").await;
    assert!(server.bmc.faults.calls("").is_empty());
    let fingerprint = &message.split_once("fingerprint ").unwrap().1[..64];

    for (key, value) in [("fingerprint", fingerprint), ("ca.crt", &s.rack.certificate.certificate)] {
        trust(key, value).await;
        until_state(&s, "h", "available").await;
        trust("fingerprint", &"0".repeat(64)).await;
        assert_says(&s.api.until_reason(HOST, "h", "BMCNotTrusted").await, &["is not the pinned one"]);
    }
    trust("ca.crt", "not PEM").await;
    s.api.until_reason(HOST, "h", "BMCCredentialsInvalid").await;
    trust("unused", "").await;
    set(&s, "h", json!({ "bmc": { "disableCertificateVerification": true } })).await;
    until_state(&s, "h", "available").await;
    s.finish().await;
}

#[tokio::test]
async fn a_settled_host_costs_its_bmc_one_request_for_each_poll_however_often_it_is_edited() {
    let s = site(&["--bmc-poll-interval=1h"]).await;
    let server = in_use(&s, "h").await;
    s.settles().await;
    let before = server.bmc.faults.calls("").len();
    for number in 0..10 {
        set(&s, "h", json!({ "description": number.to_string() })).await;
        until_state(&s, "h", "provisioned").await;
    }
    assert_eq!(server.bmc.faults.calls("").len(), before);
    s.finish().await;
}

#[tokio::test]
async fn a_boot_mode_or_a_boot_url_that_the_bmc_refuses_is_not_dropped() {
    let mut s = site(&[]).await;
    let legacy = |host: &mut Value| host["spec"]["bootMode"] = json!("legacy");
    let first = s.rack.add_host("legacy", Profile::named("ilo5"), legacy).await;
    assert_says(&s.api.until_reason(HOST, "legacy", "BMCError").await, &["set to UEFI boot"]);

    let by_http = |host: &mut Value| {
        let address = &mut host["spec"]["bmc"]["address"];
        *address = json!(address.as_str().unwrap().replace("virtualmedia", "uefihttp"));
    };
    let second =
        s.rack.add_host("http", Profile { boot_refuses: &["HttpBootUri"], ..Profile::default() }, by_http).await;
    assert_says(&s.api.until_reason(HOST, "http", "BMCError").await, &["--proxy-dhcp"]);
    s.kill();
    assert!([first, second].iter().all(|server| server.bmc.faults.calls("ResetType").is_empty()));
    s.finish().await;
}
