//! What a host's spec and annotations ask for.

use corten_lab::faults::Fault;

use super::*;

#[tokio::test]
async fn a_host_is_inspected_and_written_in_one_boot_and_then_cleaned_and_deleted() {
    let s = site(&["--agent-linger=1h"]).await;
    let server = s.rack.add_host("h", Profile::default(), |_| {}).await;
    put_data(&server, "data");
    let host = until_state(&s, "h", "available").await;
    let hardware = &host["status"]["hardware"];
    assert_eq!(
        hardware["nics"][0],
        json!({ "name": "enp1s0", "mac": server.machine.macs()[0], "pxe": true, "speedGbps": 25 })
    );
    assert_eq!((&hardware["cpu"]["count"], &hardware["cpu"]["flags"]), (&json!(32), &json!(["fpu", "sse2"])));
    assert_eq!((&hardware["ramMebibytes"], &hardware["storage"][1]["serialNumber"]), (&json!(65536), &json!("data")));
    assert_eq!(
        (&s.api.get("HardwareData", "h").await["spec"]["hardware"], &host["spec"]["architecture"]),
        (hardware, &json!("x86_64"))
    );

    s.api.apply_secret("user", json!({ "value": "#cloud-config\nhush-user: é\n" })).await;
    s.api.apply_secret("meta", json!({ "metaData": "\u{feff}name: given\r\nrack: '07'\r\n" })).await;
    s.api
        .apply_secret("net", json!({ "networkData": "links: [{id: a, ethernet_mac_address: 52:54:00:11:22:33}]" }))
        .await;
    let secrets = ["user", "meta", "net"].map(|name| json!({ "name": name }));
    let spec = json!({ "online": true, "image": s.rack.images.system("node"), "userData": secrets[0], "metaData": secrets[1], "networkData": secrets[2] });
    set(&s, "h", spec).await;
    let host = until_runs(&s, &server, "node").await;
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::System("node".into())]);
    assert!(server.bmc.read(|state| state.media.is_empty()) && host["status"]["poweredOn"] == true);
    assert!(host["status"]["operationHistory"]["provision"]["end"].is_string());
    let files = disks::installed(&server.machine.drive("system")).unwrap().files;
    let file = |name: &str| String::from_utf8(files[&format!("config-2/openstack/latest/{name}")].clone()).unwrap();
    assert_eq!((file("user_data").as_str(), files.len()), ("#cloud-config\nhush-user: é\n", 6));
    assert_says(
        &file("meta_data.json"),
        &[r#""name":"given""#, r#""rack":"07""#, r#""metal3-name":"h""#, host["metadata"]["uid"].as_str().unwrap()],
    );
    assert_says(&file("network_data.json"), &[r#""ethernet_mac_address":"52:54:00:11:22:33""#]);

    // Only another URL means another installation.
    untouched(&s, &server, set(&s, "h", json!({ "image": { "checksum": "0".repeat(64) }, "userData": null }))).await;
    set(&s, "h", json!({ "image": s.rack.images.system("newer") })).await;
    until_runs(&s, &server, "newer").await;
    assert_eq!(server.bmc.boots().len(), 4, "cleaning and writing share a boot");

    s.api.delete("Secret", "h-bmc").await;
    s.api.delete(HOST, "h").await;
    for (kind, name) in [(HOST, "h"), ("HardwareData", "h"), ("Secret", "h-bmc")] {
        s.api.until_gone(kind, name).await;
    }
    assert_eq!((system_on(&server, "system"), has_data(&server, "data")), (None, true));
    assert!(server.bmc.read(|state| !state.is_on && state.media.is_empty()));
    s.finish().await;
}

#[tokio::test]
async fn cleaning_wipes_what_it_is_told_to_and_never_a_remote_disk() {
    let s = site(&[]).await;
    let server = s.rack.add_server("h", Profile::default()).await.unwrap();
    server.machine.add_drive("san", "pci-0000:05:00.0-fc-0x5001-lun-0", 5).unwrap();
    let mut host = s.rack.enrol("h", &server.bmc, "").await;
    with_image(&s)(&mut host);
    (host["spec"]["automatedCleaningMode"], host["spec"]["rootDeviceHints"]) =
        (json!("disabled"), json!({ "minSizeGigabytes": 4 }));
    ["data", "san"].into_iter().for_each(|disk| put_data(&server, disk));
    s.api.apply(host).await;
    until_runs(&s, &server, "node").await;
    set(&s, "h", json!({ "image": null, "online": false })).await;
    until_state(&s, "h", "available").await;
    assert_eq!((server.bmc.boots().len(), system_on(&server, "system")), (2, Some("node".into())));

    // The kernel now finds the disks in another order.
    server.machine.drives.lock().reverse();
    set(
        &s,
        "h",
        json!({ "image": s.rack.images.system("newer"), "online": true, "automatedCleaningMode": "metadata" }),
    )
    .await;
    until_runs(&s, &server, "newer").await;
    assert!(has_data(&server, "data"));
    s.api.annotate(HOST, "h", "corten/clean-disks", Some("all")).await;
    set(&s, "h", json!({ "image": null })).await;
    until_state(&s, "h", "available").await;
    assert_eq!(
        (system_on(&server, "system"), has_data(&server, "data"), has_data(&server, "san")),
        (None, false, true)
    );
    s.finish().await;
}

#[tokio::test]
async fn power_follows_the_spec_and_the_annotations() {
    let s = site(&["--shutdown-timeout=300ms"]).await;
    let server = s.rack.add_host("h", Profile::default(), with_image(&s)).await;
    until_runs(&s, &server, "node").await;
    let is_on = async |on: bool| s.api.until(HOST, "h", |host| host["status"]["poweredOn"] == on).await;
    let last_stop =
        || server.bmc.faults.calls("ResetType").into_iter().rfind(|call| !call.body.contains(r#""On""#)).unwrap().body;

    set(&s, "h", json!({ "online": false })).await;
    is_on(false).await;
    assert_says(&last_stop(), &["GracefulShutdown"]);
    set(&s, "h", json!({ "online": true })).await;
    server.bmc.until(|state| state.boots.len() == 3).await;

    server.bmc.change(|state| state.ignores_shutdown = true);
    s.api.annotate(HOST, "h", "reboot.metal3.io", Some("")).await;
    server.bmc.until(|state| state.boots.len() == 4).await;
    assert!(until_state(&s, "h", "provisioned").await["metadata"]["annotations"]["reboot.metal3.io"].is_null());
    assert_says(&last_stop(), &["ForceOff"]);

    let gentle = server.bmc.faults.calls("GracefulShutdown").len();
    let both = json!({ "reboot.metal3.io/a": "", "reboot.metal3.io/b": r#"{"mode":"hard"}"# });
    s.api.patch(HOST, "h", json!({ "metadata": { "annotations": both } })).await;
    is_on(false).await;
    assert_eq!(server.bmc.faults.calls("GracefulShutdown").len(), gentle);
    untouched(&s, &server, async { drop(s.api.annotate(HOST, "h", "reboot.metal3.io/b", None).await) }).await;
    s.api.annotate(HOST, "h", "reboot.metal3.io/a", None).await;
    server.bmc.until(|state| state.boots.len() == 5).await;

    server.bmc.set_power(false);
    server.bmc.until(|state| state.boots.len() == 6).await;
    assert_eq!(server.bmc.boots().iter().filter(|booted| **booted == Booted::Agent).count(), 1);
    s.finish().await;
}

#[tokio::test]
async fn the_inventory_can_come_from_the_bmc_or_the_user_or_be_taken_again() {
    let s = site(&[]).await;
    let fast = s.rack.add_host("fast", Profile::default(), |host| host["spec"]["inspectionMode"] = json!("fast")).await;
    let details = json!({ "inspect.metal3.io": "disabled", "inspect.metal3.io/hardwaredetails": r#"{"hostname":"given","nics":[{"name":"eno1"}]}"# });
    let given = s.rack.add_host("given", Profile::default(), |host| host["metadata"]["annotations"] = details).await;
    let hardware = until_state(&s, "fast", "available").await["status"]["hardware"].take();
    assert_eq!((&hardware["nics"][1]["mac"], &hardware["cpu"]["count"]), (&json!(fast.machine.macs()[1]), &json!(32)));
    assert_eq!(until_state(&s, "given", "available").await["status"]["hardware"]["hostname"], "given");
    assert!(fast.bmc.faults.writes().is_empty() && given.bmc.faults.writes().is_empty());

    // Neither says what disks there are, so the agent is asked, in the boot that writes.
    set(
        &s,
        "given",
        json!({ "online": true, "image": s.rack.images.system("node"), "rootDeviceHints": { "serialNumber": "data" } }),
    )
    .await;
    until_runs(&s, &given, "node").await;
    assert_eq!((given.bmc.boots().len(), system_on(&given, "system")), (2, None));

    let again = available(&s, "again").await;
    again.machine.add_drive("new", "pci-0000:00:17.0-ata-3", 1).unwrap();
    s.api.annotate(HOST, "again", "inspect.metal3.io", Some("")).await;
    s.api.until("HardwareData", "again", |it| it["spec"]["hardware"]["storage"][2]["serialNumber"] == "new").await;
    s.api.until(HOST, "again", |host| host["metadata"]["annotations"]["inspect.metal3.io"].is_null()).await;
    until_state(&s, "again", "available").await;
    s.finish().await;
}

#[tokio::test]
async fn a_live_iso_is_booted_every_time_and_nothing_is_written() {
    let s = site(&[]).await;
    let server = available(&s, "h").await;
    put_data(&server, "system");
    let url = s.rack.images.publish("live.iso", "a live system");
    set(&s, "h", json!({ "online": true, "image": { "url": url, "format": "live-iso" } })).await;
    until_state(&s, "h", "provisioned").await;
    server.bmc.until(|state| state.boots.len() == 2).await;
    s.api.annotate(HOST, "h", "reboot.metal3.io", Some("")).await;
    server.bmc.until(|state| state.boots.len() == 3).await;
    set(&s, "h", json!({ "online": false, "image": null })).await;
    until_state(&s, "h", "available").await;
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::Medium, Booted::Medium]);
    assert!(has_data(&server, "system") && server.bmc.read(|state| state.media.is_empty()));
    s.finish().await;
}

#[tokio::test]
async fn a_paused_detached_or_external_host_is_left_alone() {
    let s = site(&[]).await;
    let server = in_use(&s, "h").await;
    untouched(&s, &server, async {
        s.api.annotate(HOST, "h", "baremetalhost.metal3.io/paused", Some("")).await;
        s.api.annotate(HOST, "h", "reboot.metal3.io", Some("")).await;
        s.api.annotate(HOST, "h", "baremetalhost.metal3.io/detached", Some(r#"{"deleteAction":"delay"}"#)).await;
        s.api.annotate(HOST, "h", "baremetalhost.metal3.io/paused", None).await;
        s.api.until(HOST, "h", |host| host["status"]["operationalStatus"] == "detached").await;
        set(&s, "h", json!({ "consumerRef": null })).await;
        s.api.delete(HOST, "h").await;
        s.api.until_reason(HOST, "h", "DeletionDelayed").await;
        s.api.annotate(HOST, "h", "baremetalhost.metal3.io/detached", Some("")).await;
        s.api.until_gone(HOST, "h").await;

        let mut host = s.rack.enrol("h", &server.bmc, "").await;
        host["spec"]["externallyProvisioned"] = json!(true);
        s.api.apply(host).await;
        assert_eq!(reason(&until_state(&s, "h", "externally provisioned").await, "OnlineObeyed"), "HostInUse");
        set(&s, "h", json!({ "externallyProvisioned": false, "consumerRef": { "kind": "Workload", "name": "w" } }))
            .await;
        until_asking(&s, "h").await;
        set(&s, "h", json!({ "online": true, "image": s.rack.images.system("node") })).await;
        until_state(&s, "h", "provisioned").await;
        set(&s, "h", json!({ "externallyProvisioned": true, "consumerRef": null })).await;
        until_state(&s, "h", "externally provisioned").await;
        s.api.delete(HOST, "h").await;
        s.api.until_gone(HOST, "h").await;
    })
    .await;
    s.finish().await;
}

#[tokio::test]
async fn mistakes_are_named_before_they_cost_a_boot() {
    let mut s = crate::scenario(Tier::Api).await;
    s.start().await;
    let server = s.rack.add_host("h", Profile::default(), |_| {}).await;
    assert_says(&s.api.until_reason(HOST, "h", "BootServerNotConfigured").await, &["--boot-address"]);
    s.start_booting(&[]).await;
    s.api.until(HOST, "h", |host| record(host).contains("available") && !record(host).contains("boot")).await;

    untouched(&s, &server, async {
        set(&s, "h", json!({ "online": true, "image": s.rack.images.system("node"), "metaData": { "name": "meta" } }))
            .await;
        assert_says(&s.api.until_reason(HOST, "h", "InvalidSecret").await, &["Secret meta is missing"]);
        s.api.apply_secret("meta", json!({ "metaData": "a: b\n- hush-meta" })).await;
        s.api
            .until(HOST, "h", |host| host["status"]["errorMessage"].as_str().is_some_and(|it| it.contains("line 2")))
            .await;
        set(&s, "h", json!({ "metaData": null, "rootDeviceHints": { "wwn": "0x1" } })).await;
        assert_says(&s.api.until_reason(HOST, "h", "NoMatchingDisk").await, &["/dev/sdb (16 GiB, serial data)"]);
    })
    .await;
    set(&s, "h", json!({ "rootDeviceHints": null })).await;
    until_runs(&s, &server, "node").await;
    s.finish().await;
}

#[tokio::test]
async fn a_wrong_image_leaves_the_disk_unbootable_and_is_tried_five_times_in_one_boot() {
    let s = site(&["--host-retry-interval=10ms"]).await;
    let wrong = |host: &mut Value| {
        with_image(&s)(host);
        host["spec"]["image"]["checksum"] = json!("0".repeat(64));
    };
    let server = s.rack.add_host("h", Profile::default(), wrong).await;
    assert_says(&s.api.until_reason(HOST, "h", "GaveUp").await, &["the sha256 of http://", "attempt 5"]);
    let status = s.api.get(HOST, "h").await["status"].take();
    assert_eq!((&status["errorType"], &status["provisioningFailCount"]), (&json!("provisioning error"), &json!(5)));
    assert_eq!((system_on(&server, "system"), s.rack.images.faults.calls("node.raw").len()), (None, 5));

    let slow = s.rack.images.faults.once("node.raw", Fault::HoldRequest);
    set(&s, "h", json!({ "image": s.rack.images.system("node") })).await;
    s.api
        .until(HOST, "h", |host| {
            condition(host, "Ready")["message"].as_str().is_some_and(|it| it.contains("wiping /dev/sda"))
        })
        .await;
    slow.release();
    until_runs(&s, &server, "node").await;
    assert_eq!(server.bmc.boots().len(), 2);
    s.finish().await;
}

#[tokio::test]
async fn what_is_not_supported_is_reported() {
    let s = site(&[]).await;
    let host = |spec: Value| json!({ "kind": HOST, "metadata": { "name": "h" }, "spec": spec });
    s.api.apply(host(json!({ "online": false }))).await;
    let status = s.api.until(HOST, "h", |host| reason(host, "Ready") == "NoBMC").await["status"].take();
    assert_eq!(
        (&status["provisioning"]["state"], &status["operationalStatus"]),
        (&json!("unmanaged"), &json!("discovered"))
    );

    let spec = json!({
        "online": false, "bmc": { "address": "ipmi://bmc.invalid", "credentialsName": "bmc" },
        "raid": { "hardwareRAIDVolumes": [{ "level": "1" }] }, "firmware": { "sriovEnabled": true },
    });
    let warnings = s.api.try_apply(&host(spec), "").await.unwrap().1.concat();
    assert_says(&warnings, &["IPMI", "spec.raid", "spec.firmware"]);
    assert_says(&s.api.until_reason(HOST, "h", "BMCAddressInvalid").await, &["IPMI"]);
    assert_says(
        condition(&s.api.get(HOST, "h").await, "FieldsSupported")["message"].as_str().unwrap(),
        &["spec.raid", "spec.firmware"],
    );

    let wrong = json!({ "online": true, "bootMACAddress": "5254", "image": { "url": "http://i.invalid/a" }, "userData": { "name": "a", "namespace": "b" } });
    let refusal = s.api.try_apply(&host(wrong), "").await.unwrap_err().to_string();
    assert_says(&refusal, &["spec.bootMACAddress", "spec.image.checksum", "spec.userData.namespace"]);
    s.api.delete(HOST, "h").await;
    s.api.until_gone(HOST, "h").await;
    s.finish().await;
}
