//! The chart. It has no random value and no `caBundle`, so applying it again changes nothing.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use corten_api::{core::CRD, to_yaml};
use serde_json::json;

use super::{BOOT_ADDRESS, Files, VERSION, lines, yaml};
use crate::{
    install::{
        boot::Exposure,
        manifests::{Installation, Placement},
        monitoring,
    },
    provider::Provider,
};

const NAMESPACE: &str = "the-release-namespace";
const VARIABLES: [(&str, &str); 9] = [
    (NAMESPACE, "{{ .Release.Namespace }}"),
    (BOOT_ADDRESS, "{{ .Values.boot.address }}"),
    ("the-node", "{{ .Values.boot.node }}"),
    ("the-claim", "{{ .Values.boot.imageClaim }}"),
    (
        "the-image",
        r#"{{ with .Values.registry }}{{ regexReplaceAllLiteral "^[^/]+" $.Values.image . }}{{ else }}{{ .Values.image }}{{ end }}"#,
    ),
    ("the-providers", r#"{{ join "," .Values.providers }}"#),
    (
        r#","the-flags""#,
        r#"{{ with .Values.registry }},"--registry={{ . }}"{{ end }}{{ range .Values.flags }},{{ toJson . }}{{ end }}"#,
    ),
    (r#","the-env""#, r#"{{ range .Values.env }},{{ toJson . }}{{ end }}"#),
    (r#""the-pull-secrets""#, "{{ toJson .Values.imagePullSecrets }}"),
];

pub fn files(image: &str) -> Result<Files> {
    let providers: Vec<_> = Provider::value_variants().iter().map(|provider| provider.describe()).collect();
    let names: Vec<_> = providers.iter().map(|provider| provider.name).collect();
    let chart = json!({ "apiVersion": "v2", "name": "corten", "description": env!("CARGO_PKG_DESCRIPTION"), "version": VERSION, "appVersion": VERSION });
    let values = include_str!("values.yaml").replace("IMAGE", image).replace("PROVIDERS", &names.join(", "));
    let plain = installation(Exposure::default());
    let mut files = vec![
        ("Chart.yaml".into(), to_yaml(&chart)),
        ("values.yaml".into(), values),
        ("values.schema.json".into(), schema(&names)),
        ("templates/common.yaml".into(), template(&yaml(&plain.common()))),
        ("templates/manager.yaml".into(), managers()?),
        ("templates/monitoring.yaml".into(), only_if(".Values.monitoring", &yaml(&monitoring::manifests(&plain)?))),
    ];
    for provider in &providers {
        let mut manifests = plain.of_provider(provider);
        for crd in manifests.iter_mut().filter(|manifest| manifest.kind == CRD) {
            crd.object["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
            crd.object["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] =
                json!("Prune=false,Delete=false");
        }
        let name = provider.name;
        files.push((
            format!("templates/{name}.yaml"),
            only_if(&format!("has \"{name}\" .Values.providers"), &yaml(&manifests)),
        ));
    }
    Ok(files.into_iter().map(|(path, content): (String, _)| (format!("chart/corten/{path}"), content)).collect())
}

fn installation(boot: Exposure) -> Installation {
    let placement = Placement::InCluster { image: "the-image".into(), flags: vec!["the-flags".into()], boot };
    Installation { namespace: NAMESPACE.into(), providers: Vec::new(), placement, short_name: None }
}

fn template(text: &str) -> String {
    let literal = text.replace("{{", "{{`{{`}}");
    VARIABLES.iter().fold(literal, |text, (stand_in, variable)| text.replace(stand_in, variable))
}

fn only_if(condition: &str, text: &str) -> String {
    format!("{{{{- if {condition} }}}}\n{}{{{{- end }}}}\n", template(text))
}

/// The Deployment for each way to expose the boot server, so that the chart holds no logic of its own.
fn managers() -> Result<String> {
    let mut cases = vec![("not .Values.boot.address".to_owned(), String::new())];
    for (exposure, flag) in
        [("loadBalancer", ""), ("externalIP", "--boot-external-ip"), ("node", "--boot-node=the-node")]
    {
        for (tftp, claim) in [(false, false), (false, true), (true, false), (true, true)] {
            let condition = format!(
                "and .Values.boot.address (eq .Values.boot.exposure \"{exposure}\") (eq .Values.boot.tftp {tftp}) (ne (empty .Values.boot.imageClaim) {claim})"
            );
            let (tftp, claim) = (if tftp { "--tftp" } else { "" }, if claim { "--image-claim=the-claim" } else { "" });
            cases.push((condition, format!("--boot-address={BOOT_ADDRESS} {flag} {tftp} {claim}")));
        }
    }
    let case = |(condition, flags): (String, String)| {
        let mut manifests =
            installation(Exposure::try_parse_from([""].into_iter().chain(flags.split_whitespace()))?).manager()?;
        if let Some(pod) = manifests.last_mut().map(|deployment| &mut deployment.object["spec"]["template"]["spec"]) {
            pod["imagePullSecrets"] = json!("the-pull-secrets");
            pod["containers"][0]["env"].as_array_mut().into_iter().for_each(|env| env.push(json!("the-env")));
        }
        Ok(only_if(&condition, &lines(&manifests, "").replace("--providers=", "--providers=the-providers")))
    };
    cases.into_iter().map(case).collect()
}

/// So that a misspelt value is an error, and not a manager that quietly lacks something.
fn schema(providers: &[&str]) -> String {
    let closed = |properties| json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let (text, flag, list) = (json!({ "type": "string" }), json!({ "type": "boolean" }), json!({ "type": "array" }));
    let mut boot = closed(json!({
        "address": { "type": "string", "pattern": "^([0-9]+(\\.[0-9]+){3})?$" },
        "exposure": { "enum": ["loadBalancer", "externalIP", "node"] },
        "node": text, "tftp": flag, "imageClaim": text,
    }));
    boot["if"] = json!({ "properties": { "exposure": { "const": "node" } } });
    boot["then"] = json!({ "properties": { "node": { "minLength": 1 } } });
    let schema = closed(json!({
        "image": text, "registry": text, "imagePullSecrets": list, "monitoring": flag, "env": list, "boot": boot, "global": {},
        "providers": { "type": "array", "minItems": 1, "items": { "enum": providers } },
        "flags": { "type": "array", "items": text },
    }));
    format!("{schema:#}\n")
}
