//! Objects that are valid under an upstream CRD stay valid, and whole, under ours.

use std::path::{Path, PathBuf};

use corten_lab::{kubernetes::documents, list, name, tools};
use serde_json::Value;

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn incompatibilities(theirs: &Value, ours: &Value, path: &str, found: &mut Vec<String>) {
    let is_opaque = ours["x-kubernetes-preserve-unknown-fields"] == true && ours["properties"].is_null();
    if is_opaque && (ours["type"].is_null() || ours["type"] == theirs["type"]) {
        return;
    }
    let mut complain = |what: String| found.push(format!("{path}: {what}"));
    if ours.is_null() {
        return complain("is missing".into());
    }
    if ours["type"] != theirs["type"] && !theirs["type"].is_null() {
        complain(format!("is {}, not {}", ours["type"], theirs["type"]));
    }
    // A default of `false` changes nothing that an absent field meant.
    if ours["default"] != theirs["default"] && !(theirs["default"].is_null() && ours["default"] == false) {
        complain(format!("defaults to {}, not {}", ours["default"], theirs["default"]));
    }
    for field in list(&ours["required"]).iter().filter(|field| !list(&theirs["required"]).contains(field)) {
        complain(format!("newly requires {field}"));
    }
    if !ours["enum"].is_null() && !list(&theirs["enum"]).iter().all(|value| list(&ours["enum"]).contains(value)) {
        complain(format!("allows only {}", ours["enum"]));
    }
    for (bound, sign) in [
        ("minimum", 1.0),
        ("minLength", 1.0),
        ("minItems", 1.0),
        ("maximum", -1.0),
        ("maxLength", -1.0),
        ("maxItems", -1.0),
    ] {
        if ours[bound]
            .as_f64()
            .is_some_and(|ours| theirs[bound].as_f64().is_none_or(|theirs| ours * sign > theirs * sign))
        {
            complain(format!("has a tighter {bound}"));
        }
    }
    for (field, schema) in theirs["properties"].as_object().into_iter().flatten() {
        incompatibilities(schema, &ours["properties"][field], &format!("{path}.{field}"), found);
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| theirs[inner].is_object()) {
        incompatibilities(&theirs[inner], &ours[inner], &format!("{path}[]"), found);
    }
}

#[test]
#[ignore = "needs CORTEN_SHARED"]
fn every_upstream_path_is_kept_and_nothing_is_newly_required() {
    let ours = crate::crds();
    let (mut found, mut compared) = (Vec::new(), Vec::new());
    for file in files(&tools::shared("reference/upstream-crds")) {
        let Some(crd) = ours.iter().find(|crd| {
            file.to_string_lossy().ends_with(&format!("_{}.yaml", crd["spec"]["names"]["plural"].as_str().unwrap()))
        }) else {
            continue;
        };
        let theirs = documents(&std::fs::read_to_string(&file).unwrap()).remove(0);
        // One upstream also ships drafts that have no group, and that no API server takes.
        if theirs["spec"]["group"] == "" {
            continue;
        }
        assert_eq!(
            (&crd["spec"]["names"]["kind"], &crd["spec"]["scope"]),
            (&theirs["spec"]["names"]["kind"], &theirs["spec"]["scope"])
        );
        assert!(
            list(&theirs["spec"]["names"]["shortNames"])
                .iter()
                .all(|short| list(&crd["spec"]["names"]["shortNames"]).contains(short))
        );
        for version in list(&theirs["spec"]["versions"]) {
            let served = list(&crd["spec"]["versions"])
                .iter()
                .find(|ours| ours["name"] == version["name"])
                .unwrap_or(&Value::Null);
            let schema = |version: &Value| version["schema"]["openAPIV3Schema"].clone();
            incompatibilities(
                &schema(version),
                &schema(served),
                &format!("{} {}", name(crd), version["name"]),
                &mut found,
            );
        }
        compared.push(name(crd));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
    let only_ours: Vec<_> = ours.iter().map(name).filter(|name| !compared.contains(name)).collect();
    assert_eq!(only_ours, ["beskar7clustertemplates.infrastructure.cluster.x-k8s.io"]);
}
