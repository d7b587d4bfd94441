//! Each mistake gets a condition with its cause and its cure, holds no server, and clears when the cause goes.

use corten_lab::{
    condition,
    faults::Fault,
    maas::{State, key},
    reason,
};

use super::*;
use crate::assert_says;

async fn clears(spec: Value, spoil: fn(&mut State), expected: (&str, &[&str]), mend: fn(&mut State)) {
    let s = cluster(1).await;
    s.maas.edit(spoil);
    add(&s, "m", spec).await;
    assert_says(&s.api.until_reason(MACHINE, "m", expected.0).await, expected.1);
    s.settles().await;
    assert_eq!(held(&s), [""; 0]);
    s.maas.edit(mend);
    s.api.until_ready(MACHINE, "m").await;
    s.finish().await;
}

#[tokio::test]
async fn unknown_image() {
    let expected: (_, &[_]) = ("ImageNotFound", &["no image custom/k8", "upload it", "custom/k8s"]);
    clears(json!({ "image": "custom/k8" }), |_| {}, expected, |state| _ = state.add_image("custom/k8")).await;
}

#[tokio::test]
async fn image_still_importing() {
    clears(
        json!({}),
        |state| state.images[0].complete = false,
        ("ImageNotReady", &["importing"]),
        |state| state.images[0].complete = true,
    )
    .await;
}

#[tokio::test]
async fn disk_image_in_memory() {
    let expected: (_, &[_]) = ("InMemoryUnsupported", &["whole-disk image", "root tarball"]);
    let spec = json!({ "ephemeralDeploy": true });
    clears(
        spec,
        |state| state.images[0].file_type = "root-dd.gz",
        expected,
        |state| state.images[0].file_type = "root-tgz",
    )
    .await;
}

#[tokio::test]
async fn old_maas_in_memory() {
    let expected: (_, &[_]) = ("InMemoryUnsupported", &["MAAS 3.4.10", "upgrade"]);
    let spec = json!({ "ephemeralDeploy": true });
    clears(spec, |state| state.version = "3.4.10".into(), expected, |state| state.version = "3.10.0~rc1".into()).await;
}

#[tokio::test]
async fn unknown_zone() {
    let mend = |state: &mut State| {
        state.zones.push("az9".into());
        state.servers[0].zone = "az9".into();
    };
    clears(
        json!({ "failureDomain": "az9" }),
        |_| {},
        ("ConstraintUnknown", &["No such zone(s): az9", "Create that in MAAS"]),
        mend,
    )
    .await;
}

#[tokio::test]
async fn unknown_pool() {
    let mend = |state: &mut State| {
        state.pools.push("gold".into());
        state.servers[0].pool = "gold".into();
    };
    clears(json!({ "resourcePool": "gold" }), |_| {}, ("ConstraintUnknown", &["No such pool(s): gold"]), mend).await;
}

#[tokio::test]
async fn unknown_tag() {
    let mend = |state: &mut State| {
        state.tags.push("gpu".into());
        state.servers[0].tags.push("gpu".into());
    };
    clears(json!({ "tags": ["gpu"] }), |_| {}, ("ConstraintUnknown", &["No such tag(s): 'gpu'"]), mend).await;
}

#[tokio::test]
async fn no_free_server() {
    let expected: (_, &[_]) = ("NoMachineAvailable", &["cpu_count=1 mem=1024", "add or free one"]);
    clears(json!({}), |state| state.servers[0].cpus = 0, expected, |state| state.servers[0].cpus = 1).await;
}

#[tokio::test]
async fn wrong_key() {
    let expected: (_, &[_]) = ("MaasUnauthorized", &["key was refused", "MAAS_API_KEY"]);
    clears(
        json!({}),
        |state| state.keys.clear(),
        expected,
        |state| drop(state.keys.insert(key("admin"), "admin".into())),
    )
    .await;
}

#[tokio::test]
async fn maas_down() {
    let s = cluster(2).await;
    running(&s, "old", json!({})).await;
    let outage = s.maas.faults.always("", Fault::DropRequest);
    s.api.until(CLUSTER, "c", |it| reason(it, "MaasAvailable") == "MaasUnreachable").await;
    add(&s, "new", json!({})).await;
    assert_says(&s.api.until_reason(MACHINE, "new", "MaasUnreachable").await, &[&s.maas.url, "that MAAS is up"]);
    s.settles().await;
    assert_eq!(
        s.api.get(MACHINE, "old").await["status"]["ready"],
        true,
        "an outage says nothing about a running server"
    );
    assert_eq!(held(&s).len(), 1);

    drop(outage);
    s.api.until_ready(MACHINE, "new").await;
    s.api.until(CLUSTER, "c", |it| condition(it, "MaasAvailable")["status"] == "True").await;
    s.finish().await;
}

#[tokio::test]
async fn many_machines_with_no_server_ask_maas_as_one() {
    let s = cluster(0).await;
    for number in 0..20 {
        add(&s, &format!("m{number}"), json!({})).await;
    }
    s.api.until_all(MACHINE, |all| all.iter().all(|it| reason(it, "Ready") == "NoMachineAvailable")).await;
    s.settles().await;
    assert!(s.maas.faults.calls("op=allocate").len() <= 4);
    s.finish().await;
}

#[tokio::test]
async fn an_error_that_names_another_server_does_not_get_it_released() {
    let s = cluster(2).await;
    s.maas.edit(|state| state.deploy_by_hand("s00001", "admin"));
    let error = s
        .maas
        .faults
        .once("op=allocate", Fault::Fail(409, "Invalid transition: Broken -> Allocated for machine s00001"));
    assert_eq!(running(&s, "m", json!({})).await, "s00002");
    error.sprung().await;
    assert!(s.maas.faults.calls("op=release").is_empty());
    s.finish().await;
}

#[tokio::test]
async fn lxd_and_static_addresses_are_kept_and_refused() {
    let s = cluster(1).await;
    for (name, field, spec) in [
        ("lxd", "spec.lxd.enabled", json!({ "lxd": { "enabled": true, "vmConfig": { "network": "br0" } } })),
        ("static", "spec.staticIP", json!({ "staticIP": { "ip": "192.0.2.9" } })),
    ] {
        add(&s, name, spec).await;
        assert_says(&s.api.until_reason(MACHINE, name, "UnsupportedField").await, &[field]);
    }
    assert_eq!(s.api.get(MACHINE, "lxd").await["spec"]["lxd"]["vmConfig"]["network"], "br0");
    add_cluster(&s, "hosts", json!({ "lxdConfig": { "enabled": true } })).await;
    assert_says(&s.api.until_reason(CLUSTER, "hosts", "UnsupportedField").await, &["spec.lxdConfig.enabled"]);
    assert!(s.maas.faults.writes().is_empty());
    s.finish().await;
}
