//! `corten doctor`.

use corten_lab::{faults::Fault, maas, operator::HOST, rack::Profile};
use serde_json::json;

use super::*;

#[tokio::test]
async fn it_finds_each_planted_fault_and_changes_nothing() {
    let mut s = Scenario::in_namespace(crate::private_lab().await, "site").await;
    s.launch = s.launch.clone().serving_webhooks(&s.lab);
    s.start_booting(&[]).await;
    s.maas.add_servers(1);
    crate::maas::add_cluster(&s, "c", json!({})).await;
    s.api.play_provisioned("MaasCluster", "c").await;
    crate::maas::running(&s, "m", json!({})).await;
    let healthy = crate::hosts::available(&s, "healthy").await;
    let fine = corten(&s, "doctor", "").await.succeeded();
    assert!(fine.lines().all(|line| line.starts_with("ok")), "{fine}");
    assert_says(
        &fine,
        &[
            "serves v1beta2",
            "A manager answers for maas, metal3, hosts, ipam, beskar7, steward, tenants",
            "who is an admin",
            "1 BMC can be",
        ],
    );

    let locked = s.rack.add_server("locked", Profile::default()).await.unwrap();
    let host = s.rack.enrol("locked", &locked.bmc, "").await;
    s.api.patch("Secret", "locked-bmc", json!({ "stringData": { "password": "hush-wrong" } })).await;
    s.api.apply(host).await;
    s.api.until_reason(HOST, "locked", "BMCCredentialsRefused").await;
    s.settles().await;
    s.kill();
    let unlicensed = s.rack.add_host("unlicensed", Profile { slots: vec![], ..Profile::default() }, |host| {
        host["spec"]["consumerRef"] = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "Metal3Machine", "name": "gone" });
    });
    let (unlicensed, dead) = tokio::join!(unlicensed, s.rack.add_physical_host("dead", Profile::default(), |_| {}));
    let _dead = dead.bmc.faults.always("redfish", Fault::DropRequest);
    s.api.patch("MaasMachine", "m", json!({ "metadata": { "finalizers": null } })).await;
    s.api.delete("MaasMachine", "m").await;
    let address = json!({ "address": "10.0.0.9", "claim": { "name": "gone" }, "pool": { "name": "p" } });
    s.api.apply(json!({ "kind": "IPAddress", "metadata": { "name": "a" }, "spec": address })).await;
    s.api.apply_secret("c-ca", json!({ "tls.crt": s.rack.authority.sign_expired().unwrap().certificate })).await;
    s.api.delete("ClusterRoleBinding", "corten-ipam").await;
    s.api
        .patch(
            "CustomResourceDefinition",
            "ippools.ipam.metal3.io",
            json!({ "metadata": { "labels": { "corten/provider": null } } }),
        )
        .await;
    let store = corten_lab::hosting::DataStore::start().await.unwrap();
    s.api.apply(store.object("open")).await;

    let traffic = || [&healthy.bmc.faults, &unlicensed.bmc.faults, &s.maas.faults].map(|it| it.writes().len());
    let (before, tries) = (traffic(), locked.bmc.faults.calls("").len());
    assert_says(
        &corten(&s, "doctor", "").await.failed(),
        &[
            "FAIL  Webhooks      No manager answers for maas",
            "The manager may not patch ipaddressclaims/status",
            "the CRD ippools.ipam.metal3.io is another operator's",
            "is held for MaasMachine site/m, which is not here",
            "BareMetalHost site/locked: At",
            "BareMetalHost site/unlicensed: The BMC has no virtual CD drive",
            "PhysicalHost site/dead: At",
            "DataStore open has authentication off",
            "tls.crt in Secret site/c-ca expired on",
            "BareMetalHost site/unlicensed is held by Metal3Machine gone",
            "The address 10.0.0.9 in namespace site is taken, and its claim gone does not exist",
        ],
    );
    assert_eq!((traffic(), locked.bmc.faults.calls("").len()), (before, tries));
    let mut as_user = s.lab.command();
    as_user.arg("doctor").env("MAAS_ENDPOINT", &s.maas.url).env("MAAS_API_KEY", maas::key("user1"));
    assert_says(
        &run(&mut as_user, "").await.failed(),
        &["MaasCluster site/c: Only an admin's key may write the DNS record"],
    );

    s.maas.edit(|state| state.free(&state.servers[0].id.clone()));
    s.finish().await;
}
