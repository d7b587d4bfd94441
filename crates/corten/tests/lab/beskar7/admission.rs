//! What the API server takes and refuses.

use corten_lab::{kubernetes::documents, scratch, tools};

use super::*;

/// What the real kubectl complains of.
async fn refusal(s: &Scenario, mut object: Value) -> String {
    let folder = scratch("kubectl").unwrap();
    object["apiVersion"] = json!(s.api.api_version(TEMPLATE));
    std::fs::write(folder.join("object.json"), object.to_string()).unwrap();
    let mut kubectl = tokio::process::Command::new(tools::program("kubectl"));
    kubectl.env_clear().env("HOME", &folder).current_dir(&folder);
    let arguments = ["--kubeconfig", &s.lab.kubeconfig, "-n", &s.api.namespace, "apply", "-f", "object.json"];
    let output = kubectl.args(arguments).output().await.unwrap();
    assert!(!output.status.success(), "{object} was taken");
    String::from_utf8_lossy(&output.stderr).into()
}

#[tokio::test]
#[ignore = "needs CORTEN_SHARED"]
async fn the_requirements_examples_apply_unchanged() {
    let s = crate::scenario(Tier::Api).await;
    s.api.apply(json!({ "kind": "Namespace", "metadata": { "name": "cluster-system" } })).await;
    let examples = crate::examples("beskar7.md").into_iter().flat_map(|text| documents(&text));
    let templates: Vec<_> = examples.filter(|object| object["kind"] == TEMPLATE).collect();
    assert_eq!(templates.len(), 4);
    for example in templates {
        let api = s.api.within(example["metadata"]["namespace"].as_str().unwrap());
        let (stored, warnings) = api.try_apply(&example, "&dryRun=All&fieldValidation=Strict").await.unwrap();
        assert_eq!((&stored["spec"], warnings), (&example["spec"], vec![]));
    }
    s.finish().await;
}

#[tokio::test]
async fn kubectl_shows_the_four_messages_word_for_word() {
    let s = crate::scenario(Tier::Api).await;
    s.api.apply(template("t", valid())).await;
    for (name, change, message) in [
        ("a", json!({ "imageURL": "https://images.invalid/node.txt" }), "imageURL should point to a valid image file"),
        ("b", json!({ "osFamily": "windows" }), "osFamily 'windows' is not supported"),
        ("t", json!({ "imageURL": "https://images.invalid/other.iso" }), "imageURL is immutable in machine templates"),
        ("c", json!({ "providerID": "b7://a/b" }), "providerID should not be set in machine templates"),
    ] {
        assert_says(&refusal(&s, template(name, with(valid(), change))).await, &[message]);
    }
    assert_says(&s.kubectl(&["get", "b7mt"]).await, &["\nt "]);
    let crd = s
        .kubectl(&[
            "get",
            "crd",
            "beskar7machinetemplates.infrastructure.cluster.x-k8s.io",
            "-o=jsonpath={.spec.names.categories}",
        ])
        .await;
    assert_says(&crd, &["cluster-api"]);
    s.finish().await;
}

#[tokio::test]
async fn machines_and_templates_share_their_rules_and_their_default() {
    let s = crate::scenario(Tier::Api).await;
    let families =
        ["kairos", "talos", "flatcar", "LeapMicro", "ubuntu", "rhel", "centos", "fedora", "debian", "opensuse"];
    let endings = ["yaml", "yml", "json", "toml", "conf", "cfg", "ini", "properties", "ign", "ks", "xml"];
    let target = json!({
        "imageURL": null, "osFamily": null, "configURL": null, "targetImageURL": "https://images.invalid/node",
        "targetImageDigest": format!("sha256:{}", "a".repeat(64)), "hardwareRequirements": { "minCPUCores": 4 },
    });
    let mut cases = vec![
        (json!({}), Ok(json!("RemoteConfig"))),
        (json!({ "imageURL": "ftp://images.invalid/node.qcow2.zst?sig=a.b" }), Ok(json!("RemoteConfig"))),
        (json!({ "provisioningMode": "PreBakedISO", "configURL": null }), Ok(json!("PreBakedISO"))),
        (json!({ "provisioningMode": "PXE", "configURL": null }), Ok(json!("PXE"))),
        (json!({ "provisioningMode": "iPXE" }), Ok(json!("iPXE"))),
        (target.clone(), Ok(Value::Null)),
        (with(target, json!({ "targetImageDigest": "md5:1" })), Err("targetImage")),
        (json!({ "imageURL": null }), Err("imageURL is required")),
        (json!({ "osFamily": null }), Err("osFamily is required")),
        (json!({ "imageURL": "s3://bucket/node.iso" }), Err("scheme 's3'")),
        (json!({ "provisioningMode": "USB" }), Err("provisioningMode 'USB' is not supported")),
        (json!({ "configURL": null }), Err("configURL is required")),
        (json!({ "configURL": "https://images.invalid/node.exe" }), Err("valid configuration file")),
        (json!({ "provisioningMode": "PreBakedISO" }), Err("configURL should not be set")),
    ];
    cases.extend(families.map(|family| (json!({ "osFamily": family }), Ok(json!("RemoteConfig")))));
    cases.extend(
        endings.map(|it| (json!({ "configURL": format!("https://h.invalid/c.{it}") }), Ok(json!("RemoteConfig")))),
    );
    for (change, expected) in cases {
        let spec = with(valid(), change);
        let machine = json!({ "kind": MACHINE, "metadata": { "name": "m" }, "spec": spec });
        for (object, path) in [(machine, "/spec"), (template("t", spec.clone()), "/spec/template/spec")] {
            match (s.api.try_apply(&object, "&dryRun=All").await, &expected) {
                (Ok((stored, _)), Ok(mode)) => assert_eq!(stored.pointer(path).unwrap()["provisioningMode"], *mode),
                (Err(error), Err(cause)) => assert_says(&error.to_string(), &[cause]),
                (outcome, _) => panic!("{object} gave {outcome:?}"),
            }
        }
    }
    s.finish().await;
}

#[tokio::test]
async fn a_templates_four_fields_cannot_be_changed() {
    let s = crate::scenario(Tier::Api).await;
    s.api.apply(template("t", valid())).await;
    for (field, value) in [
        ("imageURL", "https://images.invalid/other.iso"),
        ("osFamily", "talos"),
        ("provisioningMode", "iPXE"),
        ("configURL", "https://images.invalid/other.yaml"),
    ] {
        let error = s
            .api
            .try_patch(TEMPLATE, "t", json!({ "spec": { "template": { "spec": { field: value } } } }))
            .await
            .unwrap_err();
        assert_says(&error.to_string(), &[&format!("{field} is immutable in machine templates")]);
    }
    // As GitOps does, with the default left out again.
    s.api.apply(template("t", valid())).await;
    s.api.patch(TEMPLATE, "t", json!({ "metadata": { "labels": { "a": "b" } } })).await;
    s.finish().await;
}
