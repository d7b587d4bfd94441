//! v1beta1 and v1beta2, through the real API server.

use corten_lab::{Api, name};
use reqwest::Method;

use super::*;

/// Writes the object back as it reads in the other version, which is what an older or newer client does.
async fn rewrite(api: &Api, object: &Value) -> Value {
    let (kind, name) = (object["kind"].as_str().unwrap(), name(object));
    let mut other = api.get(kind, name).await;
    other["metadata"]["labels"] = json!({ "rewritten": "yes" });
    api.send(Method::PUT, &format!("{}/{name}", api.path(kind)), "application/json", &other).await.unwrap().0
}

async fn round_trip(kind: &str, starts_older: bool, spec: Value) -> Value {
    let s = crate::scenario(Tier::Api).await;
    let mut apis = [s.api.clone(), s.api.clone().at(V1BETA1, &[kind])];
    if starts_older {
        apis.reverse();
    }
    let object = json!({ "kind": kind, "metadata": { "name": "t-0" }, "spec": spec });
    let created = apis[0].try_apply(&object, "&fieldValidation=Strict").await.unwrap().0;
    let mut other = rewrite(&apis[1], &created).await;
    let back = apis[0].get(kind, "t-0").await;
    assert_eq!((&back["spec"], &back["metadata"]["annotations"]), (&spec, &Value::Null));
    s.finish().await;
    other["spec"].take()
}

#[tokio::test]
async fn a_template_that_has_no_published_v1beta2_form_loses_nothing() {
    let mac = json!({ "string": "52:54:00:00:00:01" });
    let vlan = |link| json!({ "id": link, "vlanID": 7, "vlanLink": link, "mtu": 576, "macAddress": mac });
    let route = |prefix| json!({ "network": "10.0.0.0", "prefix": prefix, "gateway": { "string": "10.0.0.1" } });
    let bond = json!({ "id": "b", "bondMode": "802.3ad", "mtu": 1500, "macAddress": mac });
    let mut tuned = bond.clone();
    tuned["parameters"] = json!({ "miimon": 100, "lacp_rate": "fast", "arp_ip_target": ["10.0.0.1"] });
    let pool = json!([{ "key": "ip", "name": "p", "apiGroup": "", "kind": "" }]);
    let stored = round_trip("Metal3DataTemplate", true, json!({
        "clusterName": "c",
        "templateReference": "old",
        "metaData": { "ipAddressesFromIPPool": pool, "strings": [{ "key": "a", "value": "1" }, { "key": "a", "value": "2" }], "indexes": [{ "key": "i", "step": 0 }] },
        "networkData": {
            "links": { "vlans": [vlan("x"), vlan("y")], "bonds": [bond, tuned] },
            "networks": { "ipv4DHCP": [{ "id": "n", "link": "x", "routes": [route(8), route(16)] }] },
        },
    }))
    .await;
    assert_eq!(stored["metaData"]["ipAddressesFromPool"], pool);
    assert_eq!(stored["networkData"]["links"]["bonds"][1]["parameters"][2], json!({ "name": "miimon", "value": 100 }));
}

#[tokio::test]
async fn older_spellings_come_back_as_they_were_written() {
    let strategy = json!({ "type": "Reboot", "retryLimit": 2, "timeout": "300s" });
    let stored =
        round_trip("Metal3RemediationTemplate", true, json!({ "template": { "spec": { "strategy": strategy } } }))
            .await;
    assert_eq!(stored["template"]["spec"]["strategy"]["timeoutSeconds"], 300);

    let reference = json!({ "apiVersion": V1BETA1, "kind": "Metal3DataTemplate", "name": "t", "uid": "1234" });
    let image = json!({ "url": "https://images.invalid/a.iso", "format": "live-iso" });
    assert_eq!(
        round_trip(MACHINE, true, json!({ "image": image, "dataTemplate": reference })).await["image"]["diskFormat"],
        "live-iso"
    );
    round_trip(
        "Metal3Data",
        true,
        json!({ "index": 0, "template": reference, "claim": reference, "templateReference": "old" }),
    )
    .await;
    let cluster = json!({ "noCloudProvider": true, "controlPlaneEndpoint": { "host": "", "port": 0 }, "failureDomains": { "a": { "attributes": { "row": "1" } } } });
    assert_eq!(
        round_trip(CLUSTER, true, cluster).await["failureDomains"],
        json!([{ "name": "a", "attributes": { "row": "1" } }])
    );
}

#[tokio::test]
async fn newer_fields_and_the_order_of_lists_survive_an_older_client() {
    let spec = json!({ "failureDomains": [{ "name": "z", "controlPlane": false }, { "name": "a" }] });
    let older = round_trip(
        "Metal3ClusterTemplate",
        false,
        json!({ "template": { "metadata": { "labels": { "a": "b" } }, "spec": spec } }),
    )
    .await;
    assert_eq!(older["template"]["spec"]["failureDomains"], json!({ "a": {}, "z": { "controlPlane": false } }));
    let older =
        round_trip("Metal3Remediation", false, json!({ "strategy": { "retryLimit": 1, "timeoutSeconds": 3725 } }))
            .await;
    assert_eq!(older["strategy"]["timeout"], "1h2m5s");
}

#[tokio::test]
async fn an_edit_wins_over_a_kept_spelling_and_a_bad_duration_is_named() {
    let s = crate::scenario(Tier::Api).await;
    let kind = "Metal3Remediation";
    let older = s.api.clone().at(V1BETA1, &[kind]);
    let remediation =
        |timeout| json!({ "kind": kind, "metadata": { "name": "r" }, "spec": { "strategy": { "timeout": timeout } } });
    older.apply(remediation("300s")).await;
    s.api.patch(kind, "r", json!({ "spec": { "strategy": { "timeoutSeconds": 120 } } })).await;
    assert_eq!(older.get(kind, "r").await["spec"]["strategy"]["timeout"], "2m0s");
    for (timeout, complaint) in [("soon", "is not a duration"), ("30s", "at least 100")] {
        crate::assert_says(&older.try_apply(&remediation(timeout), "").await.unwrap_err().to_string(), &[complaint]);
    }
    s.finish().await;
}
