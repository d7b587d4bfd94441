//! What the API server takes and refuses, and the files that users start from.

use corten_lab::{Api, kubernetes::documents, name, tools};

use super::*;
use crate::assert_says;

fn template(spec: Value) -> Value {
    json!({ "kind": "MaasMachineTemplate", "metadata": { "name": "t" }, "spec": { "template": { "spec": machine("", spec)["spec"] } } })
}

async fn refusal(api: &Api, object: &Value, query: &str) -> String {
    api.try_apply(object, query).await.expect_err("it was accepted").to_string()
}

#[tokio::test]
async fn required_fields_are_required_and_immutable_ones_immutable() {
    let s = crate::scenario(Tier::Api).await;
    for field in ["image", "minCPU", "minMemory"] {
        let (mut lone, mut templated) = (machine("m", json!({})), template(json!({})));
        lone["spec"].as_object_mut().unwrap().remove(field);
        templated["spec"]["template"]["spec"] = lone["spec"].clone();
        for object in [lone, templated] {
            assert_says(&refusal(&s.api, &object, "").await, &[field, "Required"]);
        }
    }
    assert_says(
        &refusal(&s.api, &json!({ "kind": CLUSTER, "metadata": { "name": "c" }, "spec": {} }), "").await,
        &["dnsDomain", "Required"],
    );
    assert_says(&refusal(&s.api, &machine("m", json!({ "minCPU": -1 })), "").await, &["minCPU"]);

    s.api.apply(machine("m", json!({ "providerID": "maas:///a/b" }))).await;
    s.api.apply(template(json!({}))).await;
    for change in [json!({ "image": "other" }), json!({ "minCPU": 9 }), json!({ "minMemory": 9 })] {
        assert_says(
            &s.api.try_patch(MACHINE, "m", json!({ "spec": change })).await.unwrap_err().to_string(),
            &["is immutable"],
        );
        assert_says(&refusal(&s.api, &template(change), "").await, &["is immutable", "another template"]);
    }
    assert_says(&refusal(&s.api, &machine("m", json!({})), "").await, &["providerID cannot be changed"]);
    s.api.apply(template(json!({ "tags": ["mutable"] }))).await;

    add_cluster(&s, "c", json!({})).await;
    for (change, complaint) in [
        (json!({ "dnsDomain": "other" }), "dnsDomain is immutable"),
        (json!({ "apiServerAddress": { "subnets": ["10.0.0.1"] } }), "is not a subnet"),
        (json!({ "controlPlaneEndpoint": { "host": "https://vip" } }), "not a URL"),
        (json!({ "controlPlaneEndpoint": { "host": "192.0.2.1:6443" } }), "with no port"),
        (json!({ "controlPlaneEndpoint": { "host": "fd00::1", "port": 70000 } }), "is not a TCP port"),
    ] {
        assert_says(
            &s.api.try_patch(CLUSTER, "c", json!({ "spec": change })).await.unwrap_err().to_string(),
            &[complaint],
        );
    }
    s.finish().await;
}

#[tokio::test]
async fn only_the_dry_run_of_cluster_class_may_change_a_template() {
    let s = crate::scenario(Tier::Api).await;
    s.api.apply(template(json!({}))).await;
    let mut changed = template(json!({ "image": "other" }));
    refusal(&s.api, &changed, "&dryRun=All").await;
    changed["metadata"]["annotations"] = json!({ "topology.cluster.x-k8s.io/dry-run": "" });
    refusal(&s.api, &changed, "").await;
    let (answer, _) = s.api.try_apply(&changed, "&dryRun=All").await.unwrap();
    assert_eq!(answer["spec"]["template"]["spec"]["image"], "other");
    s.finish().await;
}

#[tokio::test]
async fn a_field_that_is_not_acted_on_draws_a_warning() {
    let s = crate::scenario(Tier::Api).await;
    for (field, value) in
        [("systemID", json!("abc123")), ("parent", json!("abc123")), ("staticIP", json!({ "ip": "192.0.2.1" }))]
    {
        let (_, warnings) = s.api.try_apply(&template(json!({ field: value })), "").await.unwrap();
        assert_says(&warnings.concat(), &[&format!("spec.template.spec.{field}")]);
    }
    s.api.apply(machine("m", json!({ "providerID": "maas:///a/b" }))).await;
    let (_, warnings) =
        s.api.try_apply(&machine("m", json!({ "providerID": "maas:///a/b", "tags": ["late"] })), "").await.unwrap();
    assert_says(&warnings.concat(), &["the server is deployed"]);
    s.finish().await;
}

async fn lone_machines_wait(yaml: Vec<String>, count: usize) {
    let s = cluster(1).await;
    for object in yaml.iter().flat_map(|yaml| documents(yaml)) {
        assert_eq!(s.api.try_apply(&object, "&fieldValidation=Strict").await.unwrap().1, [""; 0]);
    }
    let machines = s.api.list(MACHINE).await;
    assert_eq!(machines.len(), count);
    for machine in &machines {
        assert_says(&s.api.until_reason(MACHINE, name(machine), "WaitingForOwner").await, &["Waiting for an owner"]);
    }
    assert_eq!(held(&s), [""; 0]);
    s.finish().await;
}

#[tokio::test]
async fn the_samples_are_accepted() {
    let read = |name| {
        std::fs::read_to_string(tools::project(&format!("config/samples/infrastructure_v1beta1_{name}.yaml"))).unwrap()
    };
    lone_machines_wait(
        ["maasmachine", "maasmachine_ephemeral", "maasmachinetemplate", "maasmachinetemplate_ephemeral"]
            .map(read)
            .into(),
        2,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_lone_machines_are_accepted_and_wait_for_an_owner() {
    lone_machines_wait(
        crate::examples("maas.md").into_iter().filter(|yaml| yaml.contains("kind: MaasMachine\n")).collect(),
        3,
    )
    .await;
}

#[tokio::test]
async fn kubectl_get_shows_what_matters() {
    let s = cluster(1).await;
    let server = s.maas.server(&running(&s, "m", json!({})).await);
    let table = s.kubectl(&["get", "maasmachines"]).await;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().take(7).collect()).collect();
    assert_eq!(rows[0], ["NAME", "CLUSTER", "READY", "REASON", "SERVER", "STATE", "ADDRESS"]);
    assert_eq!(rows[1], ["m", "c", "True", "Ready", &server.hostname, "Deployed", &server.nics[0].address]);
    s.finish().await;
}
