//! Which host a machine gets, and how it gives it back.

use corten_lab::faults::Fault;

use super::*;

const ZONE: &str = "topology.kubernetes.io/zone";

async fn host_of(s: &Scenario, machine: &str) -> String {
    let ready = s.api.until_ready(MACHINE, machine).await;
    ready["spec"]["providerID"].as_str().unwrap().strip_prefix(&format!("b7://{}/", s.api.namespace)).unwrap().into()
}

#[tokio::test]
async fn a_host_is_chosen_by_its_labels_and_its_zone() {
    let s = cluster(&[]).await;
    for (name, zone, role) in [("a", "east", "db"), ("b", "east", "web"), ("c", "west", "web")] {
        add_host(&s, name, |host| host["metadata"]["labels"] = json!({ ZONE: zone, "role": role })).await;
    }
    s.api
        .until("Beskar7Cluster", "c", |it| {
            ["east", "west"].iter().all(|zone| it["status"]["failureDomains"].to_string().contains(zone))
        })
        .await;
    assert!(s.rack.servers().iter().all(|server| server.bmc.boots().is_empty()));

    let web = with(from_image(&s), json!({ "hostSelector": { "matchLabels": { "role": "web" } } }));
    let machine = json!({ "kind": MACHINE, "metadata": { "name": "western" }, "spec": web });
    s.api.play_machine("c", machine, json!({ "failureDomain": "west" })).await;
    assert_eq!(host_of(&s, "western").await, "c");
    add_machine(&s, "any", web.clone()).await;
    assert_eq!(host_of(&s, "any").await, "b");
    add_machine(&s, "more", web).await;
    assert_says(&s.api.until_reason(MACHINE, "more", "WaitingForPhysicalHost").await, &["in use", "hostSelector"]);
    s.finish().await;
}

#[tokio::test]
async fn a_host_that_is_too_small_is_passed_over_and_not_written() {
    let s = cluster(&[]).await;
    let small = add_host(&s, "small", |_| {}).await;
    put_data(&small, "system");
    add_machine(&s, m(&s), with(from_image(&s), json!({ "hardwareRequirements": { "minDiskGB": 50 } }))).await;
    let explains = |it: &Value| {
        condition(it, "Ready")["message"].as_str().is_some_and(|text| text.contains("25 GB of disk, and 50"))
    };
    s.api.until(MACHINE, m(&s), explains).await;

    let large = s.rack.add_server("large", Profile::default()).await.unwrap();
    large.machine.add_drive("more", "pci-0000:00:17.0-ata-3", 64).unwrap();
    *large.machine.registers.lock() = Some(std::time::Duration::ZERO);
    s.api.apply(s.rack.enrol_physical("large", &large.bmc).await).await;
    assert_eq!(host_of(&s, m(&s)).await, "large");
    until_state(&s, "small", "Available").await;
    assert!(has_data(&small, "system"));
    s.finish().await;
}

#[tokio::test]
async fn a_mistake_in_the_configuration_holds_no_host_and_mends_by_itself() {
    let s = cluster(&[]).await;
    let server = add_host(&s, "h", |_| {}).await;
    add_machine(&s, m(&s), with(from_image(&s), json!({ "configURL": format!("{}/late.yaml", s.rack.images.url) })))
        .await;
    assert_says(&s.api.until_reason(MACHINE, m(&s), "ConfigUnavailable").await, &["404"]);
    s.rack.images.publish("late.yaml", "password: hush-document\n  b: [");
    assert_says(&s.api.until_reason(MACHINE, m(&s), "InvalidConfiguration").await, &["not valid YAML at line"]);
    assert!(server.bmc.boots().is_empty() && s.api.get(HOST, "h").await["spec"]["consumerRef"].is_null());
    s.rack.images.publish("late.yaml", "password: hush-document\n");
    s.api.until_ready(MACHINE, m(&s)).await;
    s.finish().await;
}

#[tokio::test]
async fn a_dead_bmc_keeps_no_machine_and_its_host_is_offered_only_once_wiped() {
    for flags in [&["--quarantine-after=500ms"][..], &[]] {
        let s = cluster(flags).await;
        let server = add_host(&s, "h", |_| {}).await;
        add_machine(&s, m(&s), from_image(&s)).await;
        s.api.until_ready(MACHINE, m(&s)).await;
        let dead = server.bmc.faults.always("", Fault::DropRequest);
        if flags.is_empty() {
            s.api.annotate(MACHINE, m(&s), "infrastructure.cluster.x-k8s.io/force-release", Some("true")).await;
        }
        remove_machine(&s, m(&s)).await;
        add_machine(&s, "next", from_image(&s)).await;
        s.api.until_reason(MACHINE, "next", "WaitingForPhysicalHost").await;
        remove_machine(&s, "next").await;
        drop(dead);
        until_state(&s, "h", "Available").await;
        assert!(disks::installed(&server.machine.drive("system")).is_none());
        s.finish().await;
    }
}

#[tokio::test]
async fn a_running_host_whose_manifest_was_replaced_can_be_put_back_field_by_field() {
    let s = cluster(&[]).await;
    let server = add_host(&s, "h", |_| {}).await;
    add_machine(&s, m(&s), from_image(&s)).await;
    s.api.until_ready(MACHINE, m(&s)).await;
    let spec = s.api.get(HOST, "h").await["spec"].take();
    crate::hosts::untouched(&s, &server, async {
        let [consumer, image, how] =
            ["consumerRef", "bootIsoSource", "provisioning"].map(|field| json!({ field: spec[field] }));
        let other = json!({ "bootIsoSource": "https://images.invalid/other.raw" });
        let orders = [
            vec![&consumer, &how, &other, &image],
            vec![&consumer, &image, &how],
            vec![&image, &how, &consumer],
            vec![&how, &image, &consumer],
        ];
        for (order, metadata) in
            orders.iter().flat_map(|order| [(order, json!({})), (order, json!({ "annotations": null }))])
        {
            let bare = json!({ "consumerRef": null, "bootIsoSource": null, "provisioning": null });
            s.api.patch(HOST, "h", json!({ "metadata": metadata, "spec": bare })).await;
            s.api.until_reason(HOST, "h", "ConsentNeeded").await;
            for back in order {
                let generation = s.api.patch(HOST, "h", json!({ "spec": back })).await["metadata"]["generation"].take();
                s.api.until(HOST, "h", |it| condition(it, "Ready")["observedGeneration"] == generation).await;
            }
            assert_eq!(s.api.until_ready(HOST, "h").await["status"]["image"], spec["bootIsoSource"]);
        }
    })
    .await;
    s.finish().await;
}
