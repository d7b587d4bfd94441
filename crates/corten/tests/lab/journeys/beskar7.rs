//! Clusters from our Beskar7 templates.

use corten_lab::{
    Scenario, Tier,
    clusterctl::beskar7_variables,
    rack::{Booted, Profile, disks},
};
use serde_json::{Value, json};

use crate::{beskar7::*, until_running, workers};

/// Two hosts and two machines, so there is no spare.
async fn build(flavor: &str, endpoint: &str) -> (Scenario, Vec<Value>) {
    let mut s = crate::scenario(Tier::Cluster).await;
    for host in ["a", "b"] {
        s.rack.add_physical_host(host, Profile::default(), |_| {}).await;
    }
    s.start_booting(&[]).await;
    let flags =
        ["-n", &s.api.namespace, "--flavor", flavor, "--worker-machine-count=1", "--control-plane-machine-count=1"];
    for object in s.lab.generate("beskar7", "c", &beskar7_variables(&s.rack.images, endpoint), &flags).await.unwrap() {
        assert_eq!(s.api.try_apply(&object, "&fieldValidation=Strict").await.unwrap().1, [""; 0]);
    }
    let machines = until_running(&s, 2, &[]).await;
    (s, machines)
}

async fn delete_leaving_nothing(s: Scenario) {
    s.api.delete("Cluster", "c").await;
    s.api.until_gone("Cluster", "c").await;
    s.api.until_all(HOST, |all| all.iter().all(|host| host["status"]["state"] == "Available")).await;
    assert!(s.rack.servers().iter().all(|server| disks::installed(&server.machine.drive("system")).is_none()));
    s.api.until_all(TEMPLATE, |all| all.iter().all(|it| it["metadata"]["deletionTimestamp"].is_null())).await;
    s.finish().await;
}

#[tokio::test]
async fn the_plain_template_gives_a_cluster_whose_template_can_be_rotated() {
    let (s, before) = build("", "198.18.7.1").await;
    s.api
        .apply(template("newer", with(from_image(&s), json!({ "imageURL": s.rack.images.system("newer")["url"] }))))
        .await;
    let reference = json!({ "infrastructureRef": { "name": "newer" } });
    s.api.patch("MachineDeployment", "c-md-0", json!({ "spec": { "template": { "spec": reference } } })).await;
    s.api.delete(TEMPLATE, "c-md-0").await;
    until_running(&s, 2, &workers(&before)).await;
    s.api.until_gone(TEMPLATE, "c-md-0").await;
    assert!(s.rack.servers().iter().any(|server| server.bmc.boots().last() == Some(&Booted::System("newer".into()))));
    delete_leaving_nothing(s).await;
}

#[tokio::test]
async fn the_cluster_class_gives_a_cluster_whose_image_can_be_changed() {
    let (s, _) = build("topology", "198.18.7.2").await;
    let mut variables = s.api.get("Cluster", "c").await["spec"]["topology"]["variables"].take();
    let machine = variables.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == "machine").unwrap();
    machine["value"]["imageURL"] = s.rack.images.system("newer")["url"].take();
    s.api.patch("Cluster", "c", json!({ "spec": { "topology": { "variables": variables } } })).await;
    s.api
        .until_all(TEMPLATE, |all| all.iter().filter(|it| it["spec"].to_string().contains("newer")).count() == 2)
        .await;
    delete_leaving_nothing(s).await;
}
