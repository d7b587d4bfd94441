//! Holds the manual's reference pages to the code. The API reference is generated from the CRDs.

use std::{collections::BTreeMap, fmt::Write};

use corten_lab::{list, tools};
use serde_json::Value;

use crate::crds;

const PREFACE: &str = "Generated from corten's types. A field in bold is required wherever its parent is given.";
/// An object with fewer fields is repeated, and not referred to.
const WORTH_A_LINK: usize = 3;

#[derive(Default)]
struct Page {
    text: String,
    /// The objects that it has described so far, each with a link to its place.
    described: Vec<(Value, String)>,
}

fn type_of(schema: &Value) -> String {
    let choices = Vec::from_iter(list(&schema["enum"]).iter().map(|choice| format!("`{choice}`").replace('"', "")));
    match schema["type"].as_str() {
        _ if !choices.is_empty() => choices.join(", ").replace("``", "empty"),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        plain => plain.unwrap_or("any").into(),
    }
}

impl Page {
    fn add_kind(&mut self, crd: &Value) {
        let (spec, kind) = (&crd["spec"], crd["spec"]["names"]["kind"].as_str().unwrap());
        let versions = Vec::from_iter(list(&spec["versions"]).iter().rev());
        let names =
            Vec::from_iter(versions.iter().map(|it| format!("`{}/{}`", spec["group"], it["name"]).replace('"', "")));
        let schema = &versions[0]["schema"]["openAPIV3Schema"];
        let about = schema["description"].as_str().unwrap();
        write!(
            self.text,
            "\n## {kind}\n\n{about}\n\n{}\n\n| Field | Type | Meaning |\n|---|---|---|\n",
            names.join(", also served as ")
        )
        .unwrap();
        for part in ["spec", "status"] {
            self.add_fields(kind, part, &schema["properties"][part]);
        }
    }

    fn add_fields(&mut self, kind: &str, path: &str, schema: &Value) {
        let Some(fields) = schema["properties"].as_object() else { return };
        if fields.len() >= WORTH_A_LINK {
            if let Some((_, link)) = self.described.iter().find(|(earlier, _)| *earlier == schema["properties"]) {
                return writeln!(self.text, "| `{path}.*` | | As {link} |").unwrap();
            }
            self.described
                .push((schema["properties"].clone(), format!("[{kind}'s `{path}`](#{})", kind.to_lowercase())));
        }
        for (name, field) in fields {
            let weight = if list(&schema["required"]).contains(&name.as_str().into()) { "**" } else { "" };
            let about = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
            let default = field.get("default").map(|value| format!(" By default `{value}`.")).unwrap_or_default();
            writeln!(self.text, "| {weight}`{path}.{name}`{weight} | {} | {about}{default} |", type_of(field)).unwrap();
            for (suffix, inner) in [("", field), ("[]", &field["items"]), (".*", &field["additionalProperties"])] {
                self.add_fields(kind, &format!("{path}.{name}{suffix}"), inner);
            }
        }
    }
}

#[test]
fn the_api_reference_is_what_the_types_say() {
    let mut pages = BTreeMap::<String, Page>::new();
    for crd in crds() {
        pages.entry(crd["metadata"]["labels"]["corten/provider"].as_str().unwrap().into()).or_default().add_kind(&crd);
    }
    for (provider, page) in pages {
        let (file, text) = (
            tools::project(&format!("docs/api/{provider}.md")),
            format!("# The kinds of `{provider}`\n\n{PREFACE}\n{}", page.text),
        );
        if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
            std::fs::write(&file, &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&file).unwrap() == text,
            "{} is old; run this with INSTA_UPDATE=always",
            file.display()
        );
    }
}

#[test]
fn every_reason_to_wait_is_in_the_troubleshooting_page() {
    let read = |path: &std::path::Path| std::fs::read_to_string(path).unwrap();
    let sources = ["contract", "provision", "providers"]
        .map(|it| crate::schemas::files(&tools::project(&format!("crates/{it}"))));
    let code = String::from_iter(sources.iter().flatten().map(|file| read(file)));
    let calls =
        ["Wait::on(", "Wait::queued(", "Wait::outage(", "fault("].iter().flat_map(|call| code.split(call).skip(1));
    let mut reasons = Vec::from_iter(calls.filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next()));
    assert!(reasons.len() > 100);
    let page = read(&tools::project("docs/troubleshooting.md"));
    reasons.retain(|reason| !page.contains(&format!("`{reason}`")));
    assert_eq!(reasons, [""; 0]);
}
