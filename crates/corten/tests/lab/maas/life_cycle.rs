//! From allocation to release, when nothing is against us but the hardware.

use corten_lab::{
    condition,
    faults::Fault,
    maas::{Defect, Status},
    reason,
};

use super::*;
use crate::assert_says;

#[tokio::test]
async fn a_machine_gets_a_server_a_provider_id_and_addresses_then_gives_the_server_back() {
    let s = cluster(1).await;
    let before = s.maas.server("s00001");
    add(&s, "m", json!({})).await;
    let ready = s.api.until_ready(MACHINE, "m").await;

    let server = s.maas.server("s00001");
    assert_eq!(server.tenancy.image, IMAGE);
    assert!(server.tenancy.user_data.unwrap().starts_with("#cloud-config\njoin-token"));
    assert_eq!(server.tenancy.annotations["corten-machine"], format!("{}/m", s.api.namespace));
    assert_eq!(
        (&ready["spec"]["providerID"], &ready["spec"]["failureDomain"]),
        (&json!("maas:///default/s00001"), &json!("default"))
    );
    let status = &ready["status"];
    assert_eq!([&status["ready"], &status["initialization"]["provisioned"], &status["machinePowered"]], [true; 3]);
    assert_eq!((&status["machineState"], &status["hostname"]), (&json!("Deployed"), &json!(server.hostname)));
    for address in [
        json!({ "type": "InternalIP", "address": server.nics[0].address }),
        json!({ "type": "ExternalDNS", "address": server.hostname + ".maas" }),
    ] {
        assert!(status["addresses"].as_array().unwrap().contains(&address), "{address}");
    }

    remove(&s, "m").await;
    assert_eq!(s.maas.server("s00001"), before);
    let writes: Vec<_> =
        s.maas.faults.writes().iter().map(|call| call.target.rsplit('=').next().unwrap().to_owned()).collect();
    assert_eq!(
        writes,
        ["allocate", "set_workload_annotations", "deploy", "release"],
        "nothing else about a server is changed"
    );
    s.api.until_all("Event", |events| events.iter().any(|event| event["reason"] == "SuccessfulRelease")).await;
    s.finish().await;
}

#[tokio::test]
async fn every_constraint_and_every_tag_counts() {
    let s = cluster(0).await;
    let fit = |server: &mut corten_lab::maas::Server| {
        (server.cpus, server.memory, server.disk_gb) = (16, 65536, 500);
        (server.zone, server.pool, server.tags) = ("az1".into(), "gold".into(), vec!["gpu".into(), "nvme".into()]);
    };
    let flaws: [fn(&mut corten_lab::maas::Server); 8] = [
        |server| server.cpus = 15,
        |server| server.memory = 65535,
        |server| server.disk_gb = 499,
        |server| server.zone = "az2".into(),
        |server| server.pool = "default".into(),
        |server| server.tags = vec!["gpu".into()],
        |server| server.tags = vec!["nvme".into()],
        |server| server.architecture = "arm64".into(),
    ];
    for flaw in flaws {
        s.maas.add_server(|server| {
            fit(server);
            flaw(server);
        });
    }
    let only = s.maas.add_server(fit);

    let spec = json!({ "minCPU": 16, "minMemory": 65536, "minDiskSize": 500, "resourcePool": "gold", "tags": ["gpu", "nvme"] });
    s.api.play_machine("c", machine("m", spec), json!({ "failureDomain": "az1" })).await;
    assert_eq!(server_of(&s, "m").await, only);
    s.finish().await;
}

#[tokio::test]
async fn the_whole_image_name_is_deployed() {
    let s = cluster(3).await;
    s.maas.edit(|state| {
        ["custom/k8s-next", "ubuntu/noble", "custom/noble", "ubuntu/jammy"].map(|name| _ = state.add_image(name))
    });
    for (name, wanted, deployed) in
        [("bare", "k8s", IMAGE), ("whole", "ubuntu/noble", "ubuntu/noble"), ("series", "jammy", "ubuntu/jammy")]
    {
        let id = running(&s, name, json!({ "image": wanted })).await;
        assert_eq!(s.maas.server(&id).tenancy.image, deployed);
    }
    add(&s, "either", json!({ "image": "noble" })).await;
    assert_says(&s.api.until_reason(MACHINE, "either", "ImageAmbiguous").await, &["custom/noble", "ubuntu/noble"]);
    s.finish().await;
}

#[tokio::test]
async fn all_three_spellings_deploy_to_memory_and_the_default_does_not() {
    let s = cluster(4).await;
    for (field, in_memory) in
        [("ephemeralDeploy", true), ("ephemeral", true), ("deployInMemory", true), ("ephemeralDeploy", false)]
    {
        let id = running(&s, &format!("{}-{in_memory}", field.to_lowercase()), json!({ field: in_memory })).await;
        assert_eq!(s.maas.server(&id).in_memory, in_memory, "{field}");
    }
    s.finish().await;
}

#[tokio::test]
async fn the_gates_open_one_by_one_and_none_of_them_blocks_deletion() {
    let mut s = crate::scenario(Tier::Api).await;
    s.maas.add_servers(1);
    s.start().await;
    s.api.apply(machine("lone", json!({}))).await;
    assert_says(&s.api.until_reason(MACHINE, "lone", "WaitingForOwner").await, &["spec.infrastructureRef"]);

    let no_data = json!({ "bootstrap": { "configRef": { "apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": "m" } } });
    for name in ["m", "other"] {
        s.api.play_machine("c", machine(name, json!({})), no_data.clone()).await;
    }
    s.api.until_reason(MACHINE, "m", "WaitingForCluster").await;
    add_cluster(&s, "c", own_endpoint()).await;
    s.api.until_reason(MACHINE, "m", "WaitingForClusterInfrastructure").await;
    s.api.play_provisioned(CLUSTER, "c").await;
    s.api.until_reason(MACHINE, "m", "WaitingForBootstrapData").await;
    s.api.patch("Machine", "m", json!({ "spec": { "bootstrap": { "dataSecretName": "late" } } })).await;
    s.api.until(MACHINE, "m", |it| condition(it, "Ready")["message"].as_str().unwrap().contains("Secret late")).await;
    assert_eq!(held(&s), [""; 0]);

    s.api.apply_secret("late", json!({ "value": "#cloud-config" })).await;
    s.api.until_ready(MACHINE, "m").await;
    remove(&s, "lone").await;
    remove(&s, "other").await;
    s.finish().await;
}

#[tokio::test]
async fn the_node_gets_its_provider_id_when_it_registers_and_again_if_it_registers_anew() {
    let s = cluster(0).await;
    s.maas.add_server(|server| (server.hostname, server.zone) = (server.hostname.to_uppercase(), "az2".into()));
    let id = running(&s, "m", json!({})).await;
    s.api.until(MACHINE, "m", |it| reason(it, "NodeLinked") == "WaitingForKubeconfig").await;
    s.api.play_kubeconfig("c").await;
    s.api.until(CLUSTER, "c", |it| condition(it, "APIServerAvailable")["status"] == "True").await;

    let node = format!("{}.example", s.maas.server(&id).hostname.to_lowercase());
    for _ in 0..2 {
        s.api.until(MACHINE, "m", |it| reason(it, "NodeLinked") == "WaitingForNode").await;
        s.api.apply(json!({ "kind": "Node", "metadata": { "name": node } })).await;
        s.api.until("Node", &node, |it| it["spec"]["providerID"] == "maas:///az2/s00001").await;
        s.api.until(MACHINE, "m", |it| reason(it, "NodeLinked") == "NodeLinked").await;
        s.api.delete("Node", &node).await;
    }
    s.finish().await;
}

#[tokio::test]
async fn a_server_that_moves_to_another_zone_keeps_its_provider_id() {
    let s = cluster(1).await;
    let id = running(&s, "m", json!({})).await;
    s.maas.edit(|state| (state.server(&id).zone, state.server(&id).hostname) = ("az2".into(), "moved".into()));
    let moved = s.api.until(MACHINE, "m", |it| it["status"]["hostname"] == "moved").await;
    assert_eq!(moved["spec"]["providerID"], "maas:///default/s00001");
    assert_eq!([&moved["spec"]["failureDomain"], &moved["status"]["failureDomain"]], ["default"; 2]);
    s.finish().await;
}

#[tokio::test]
async fn a_failed_deployment_moves_to_another_server() {
    let s = cluster(0).await;
    for defect in [Defect::InstallationFails, Defect::BmcUnreachable] {
        s.maas.add_server(|server| (server.defect, server.cpus) = (Some(defect), 2));
    }
    let sound = s.maas.add_server(|_| {});
    assert_eq!(running(&s, "m", json!({})).await, sound);
    s.maas.until("the failed servers are back", |state| state.held().len() == 1).await;
    s.api
        .until_all("Event", |events| {
            events.iter().any(|event| event["message"].as_str().unwrap().contains("Installation failed"))
        })
        .await;
    s.finish().await;
}

#[tokio::test]
async fn after_three_servers_it_gives_up_with_the_reason_from_maas_and_holds_none() {
    let s = cluster(0).await;
    s.maas.add_server(|server| (server.defect, server.cpus) = (Some(Defect::NoNetwork), 2));
    for _ in 0..4 {
        s.maas.add_server(|server| server.defect = Some(Defect::InstallationFails));
    }
    add(&s, "m", json!({})).await;
    let failed = s.api.until(MACHINE, "m", |it| it["status"]["failureReason"] == "CreateError").await;
    assert_says(
        condition(&failed, "Ready")["message"].as_str().unwrap(),
        &["Installation failed", "attempt 3 of 3", "delete the Machine"],
    );
    until_none_held(&s).await;
    s.settles().await;
    assert_eq!(s.maas.faults.calls("op=allocate").len(), 3);
    remove(&s, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn the_only_server_failing_is_reported_until_another_arrives() {
    let s = cluster(0).await;
    s.maas.add_server(|server| server.defect = Some(Defect::InstallationFails));
    add(&s, "m", json!({})).await;
    s.api
        .until(MACHINE, "m", |it| {
            condition(it, "Ready")["message"].as_str().is_some_and(|text| text.contains("No other free server"))
        })
        .await;
    until_none_held(&s).await;
    let second = s.maas.add_server(|_| {});
    assert_eq!(server_of(&s, "m").await, second);
    s.finish().await;
}

#[tokio::test]
async fn an_image_that_maas_refuses_is_not_tried_on_more_servers() {
    let s = cluster(3).await;
    let _refusal = s
        .maas
        .faults
        .always("op=deploy", Fault::Fail(400, "Deployment to memory not supported for custom/k8s on amd64/generic"));
    add(&s, "m", json!({ "ephemeralDeploy": true })).await;
    let failed = s.api.until(MACHINE, "m", |it| it["status"]["failureReason"] == "CreateError").await;
    assert_says(failed["status"]["failureMessage"].as_str().unwrap(), &["Deployment to memory not supported"]);
    until_none_held(&s).await;
    assert_eq!(s.maas.faults.calls("op=allocate").len(), 1);
    s.finish().await;
}

#[tokio::test]
async fn only_a_server_that_is_known_to_be_off_is_powered_on_and_it_gets_its_user_data_again() {
    let s = cluster(2).await;
    let (on_disk, in_memory) =
        (running(&s, "disk", json!({})).await, running(&s, "memory", json!({ "ephemeralDeploy": true })).await);
    for power in ["error", "unknown"] {
        s.maas.edit(|state| state.server(&on_disk).power = power.into());
        s.maas.faults.next(2, &format!("GET id={on_disk}")).await;
        let unsure = s.api.until(MACHINE, "disk", |it| it["status"]["machinePowered"].is_null()).await;
        assert_eq!(unsure["status"]["ready"], true);
    }
    assert!(s.maas.faults.calls("op=power_on").is_empty());

    s.maas.edit(|state| [&on_disk, &in_memory].map(|id| state.server(id).power = "off".into()));
    assert_says(&s.api.until_reason(MACHINE, "memory", "MachinePoweredOff").await, &["delete the Machine"]);
    s.api.until(MACHINE, "disk", |it| it["status"]["machinePowered"] == true).await;
    assert!(s.maas.server(&on_disk).tenancy.user_data.is_some());
    assert_eq!(s.maas.server(&in_memory).power, "off");
    s.finish().await;
}

#[tokio::test]
async fn release_erases_as_asked_and_the_machine_stays_until_that_is_done() {
    let s = cluster(4).await;
    let cases = [
        ("quick", "erase=true&quick_erase=true&secure_erase=false"),
        ("secure", "erase=true&quick_erase=false&secure_erase=true"),
        ("full", "erase=true&quick_erase=false&secure_erase=false"),
    ];
    for (erase, form) in cases {
        let id = running(&s, erase, json!({ "eraseOnRelease": erase })).await;
        s.maas.edit(|state| state.stalled = true);
        s.api.delete(MACHINE, erase).await;
        assert_says(&s.api.until_reason(MACHINE, erase, "MachineReleasing").await, &["Disk erasing"]);
        assert!(s.maas.faults.calls(&format!("{id} op=release")).last().unwrap().body.ends_with(form), "{erase}");
        s.maas.edit(|state| state.stalled = false);
        s.api.until_gone(MACHINE, erase).await;
    }
    running(&s, "default", json!({})).await;
    remove(&s, "default").await;
    let releases = s.maas.faults.calls("op=release");
    assert_eq!((releases.len(), releases[3].body.contains("erase")), (4, false));
    s.finish().await;
}

#[tokio::test]
async fn a_release_that_cannot_finish_says_why_and_ends_when_that_is_mended() {
    let s = cluster(1).await;
    type Change = fn(&mut corten_lab::maas::Server);
    let cases: [(&str, &str, Change, Change); 4] = [
        ("ServerLocked", "unlock", |server| server.locked = true, |server| server.locked = false),
        (
            "ServerInUse",
            "Rescue mode",
            |server| server.status = Status::RescueMode,
            |server| server.status = Status::Deployed,
        ),
        (
            "MaasRequestFailed",
            "BMC unreachable",
            |server| server.defect = Some(Defect::BmcUnreachable),
            |server| server.defect = None,
        ),
        (
            "ReleaseFailed",
            "Releasing failed",
            |server| server.status = Status::ReleasingFailed,
            |server| (server.status, server.tenancy) = Default::default(),
        ),
    ];
    for (reason, phrase, spoil, mend) in cases {
        let name = reason.to_lowercase();
        let id = running(&s, &name, json!({})).await;
        s.maas.edit(|state| spoil(state.server(&id)));
        s.api.delete(MACHINE, &name).await;
        assert_says(&s.api.until_reason(MACHINE, &name, reason).await, &[phrase]);
        s.maas.edit(|state| mend(state.server(&id)));
        s.api.until_gone(MACHINE, &name).await;
        assert_eq!(held(&s), [""; 0]);
    }
    s.finish().await;
}

#[tokio::test]
async fn a_failed_erasure_is_reported_and_not_repeated() {
    let s = cluster(0).await;
    s.maas.add_server(|server| server.defect = Some(Defect::ErasingFails));
    running(&s, "m", json!({ "eraseOnRelease": "quick" })).await;
    s.api.delete(MACHINE, "m").await;
    assert_says(&s.api.until_reason(MACHINE, "m", "ReleaseFailed").await, &["Failed disk erasing"]);
    s.settles().await;
    assert_eq!(s.maas.faults.calls("op=release").len(), 1);
    s.finish().await;
}

#[tokio::test]
async fn a_fleet_is_watched_in_batches_and_a_change_to_its_cluster_costs_maas_nothing() {
    let s = cluster(30).await;
    for number in 0..30 {
        add(&s, &format!("m{number}"), json!({})).await;
    }
    s.api.until_all(MACHINE, |all| all.iter().filter(|it| it["status"]["ready"] == true).count() == 30).await;
    s.settles().await;

    let before = s.maas.faults.calls("").len();
    s.api.annotate("Cluster", "c", "example.com/note", Some("changed")).await;
    s.maas.faults.next(3, "GET machines/?id=").await;
    for call in &s.maas.faults.calls("")[before..] {
        assert_eq!(call.target.matches("id=").count(), 30, "{call:?}");
    }
    s.finish().await;
}

#[tokio::test]
async fn requests_in_flight_are_bounded_and_those_in_line_say_so() {
    let s = cluster(10).await;
    let slow = s.maas.faults.always("op=deploy", Fault::HoldRequest);
    for number in 0..10 {
        add(&s, &format!("m{number}"), json!({})).await;
    }
    s.api.until_all(MACHINE, |all| all.iter().filter(|it| reason(it, "Ready") == "WaitingForMaas").count() >= 6).await;
    s.settles().await;
    assert_eq!(s.maas.faults.calls("op=deploy").len(), 4);
    remove(&s, "m9").await;
    slow.release();
    s.api.until_all(MACHINE, |all| all.iter().all(|it| it["status"]["ready"] == true)).await;
    assert_eq!(held(&s).len(), 9);
    s.finish().await;
}

#[tokio::test]
async fn a_template_tells_the_autoscaler_what_a_machine_offers() {
    let s = cluster(0).await;
    let metadata = json!({ "name": "t", "labels": { "cluster.x-k8s.io/cluster-name": "c" } });
    let spec = json!({ "image": IMAGE, "minCPU": 8, "minMemory": 16384, "minDiskSize": 200 });
    s.api
        .apply(json!({ "kind": "MaasMachineTemplate", "metadata": metadata, "spec": { "template": { "spec": spec } } }))
        .await;
    let template =
        s.api.until("MaasMachineTemplate", "t", |it| it["status"]["nodeInfo"]["architecture"] == "amd64").await;
    assert_eq!(template["status"]["capacity"], json!({ "cpu": "8", "memory": "16384Mi", "ephemeral-storage": "200G" }));
    assert_eq!(template["status"]["nodeInfo"]["operatingSystem"], "linux");
    s.finish().await;
}

#[tokio::test]
async fn a_server_whose_rack_stays_away_is_given_up_for_another() {
    let s = cluster(0).await;
    s.maas.add_server(|server| (server.defect, server.cpus) = (Some(Defect::NoRackController), 2));
    let sound = s.maas.add_server(|_| {});
    assert_eq!(running(&s, "m", json!({})).await, sound);
    s.maas.until("the first is back", |state| state.held().len() == 1).await;
    s.finish().await;
}
