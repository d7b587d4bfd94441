//! The template's controller.

use corten_lab::{adopt, list, manager::metric_sum};

use super::*;

const PAUSED: &str = "cluster.x-k8s.io/paused";

#[tokio::test]
async fn a_template_shows_its_machines_and_goes_with_the_last_of_them() {
    let s = cluster(&[]).await;
    s.api.apply(template("t", valid())).await;
    let stored = s.api.until_ready(TEMPLATE, "t").await;
    assert_eq!(stored["metadata"]["finalizers"], json!(["beskar7machinetemplate.infrastructure.cluster.x-k8s.io"]));

    let machine = |name: &str| json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": valid() });
    let (mut owned, mut cloned) = (machine("owned"), machine("cloned"));
    adopt(&mut owned, &stored, "c");
    cloned["metadata"]["annotations"] = json!({
        "cluster.x-k8s.io/cloned-from-name": "t",
        "cluster.x-k8s.io/cloned-from-groupkind": "Beskar7MachineTemplate.infrastructure.cluster.x-k8s.io",
    });
    for object in [owned, cloned, machine("unrelated")] {
        s.api.apply(object).await;
    }
    s.api.until(TEMPLATE, "t", |it| it["status"]["machineCount"] == 2).await;
    assert_says(&s.kubectl(&["describe", "b7mt", "t"]).await, &["Machines:", "cloned", "owned"]);

    s.api.delete(TEMPLATE, "t").await;
    assert_says(&s.api.until_reason(TEMPLATE, "t", "WaitingForMachines").await, &["[cloned owned]"]);
    remove_machine(&s, "owned").await;
    s.api.until(TEMPLATE, "t", |it| it["status"]["machines"] == json!(["cloned"])).await;
    remove_machine(&s, "cloned").await;
    s.api.until_gone(TEMPLATE, "t").await;
    s.finish().await;
}

#[tokio::test]
async fn what_admission_cannot_refuse_shows_in_the_status_and_the_metrics() {
    let s = cluster(&[]).await;
    let unbootable = template("bad", with(valid(), json!({ "provisioningMode": "PXE" })));
    assert_says(&s.api.try_apply(&unbootable, "").await.unwrap().1.concat(), &["cannot be booted from the network"]);
    s.api.apply(template("good", valid())).await;
    assert_says(&s.api.until_reason(TEMPLATE, "bad", "InvalidTemplate").await, &["cannot be booted from the network"]);
    s.api.until_ready(TEMPLATE, "good").await;
    s.settles().await;

    assert_says(&s.log(), &["InvalidTemplate"]);
    let metrics = s.manager().metrics().await;
    for (metric, label) in [
        ("reconciliation_total", "outcome=\"success\""),
        ("reconciliation_total", "outcome=\"error\""),
        ("errors_total", "error_type=\"validation\""),
        ("reconciliation_duration_seconds_count", "outcome=\"success\""),
    ] {
        let name = format!("beskar7_controller_{metric}");
        assert!(
            metric_sum(&metrics, &[&name, "controller=\"beskar7machinetemplate\"", label]) >= 1.0,
            "{name} in {metrics}"
        );
    }
    s.finish().await;
}

#[tokio::test]
async fn a_paused_template_is_left_alone_and_then_gives_its_capacity() {
    let s = cluster(&[]).await;
    add_host(&s, "h", |_| {}).await;
    let mut paused = template("t", valid());
    paused["metadata"]["annotations"] = json!({ PAUSED: "true" });
    s.api.apply(paused).await;
    s.settles().await;
    let stored = s.api.get(TEMPLATE, "t").await;
    assert!(list(&stored["metadata"]["finalizers"]).is_empty() && stored["status"]["capacity"].is_null(), "{stored}");

    s.api.annotate(TEMPLATE, "t", PAUSED, None).await;
    assert_eq!(
        s.api.until_ready(TEMPLATE, "t").await["status"]["capacity"],
        json!({ "cpu": "32", "memory": "65536Mi" })
    );
    s.finish().await;
}
