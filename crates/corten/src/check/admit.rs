//! Takes each object of corten's kinds through the API server's steps: the schema, conversion, and admission.

use std::sync::OnceLock;

use clap::ValueEnum;
use corten_api::{
    admission::{Change, Findings},
    conversion::Direction,
    crd::Definition,
    loose::text,
    validation::Schema,
};
use rayon::prelude::*;
use serde_json::Value;

use super::{
    documents::Document,
    report::{Level, Report},
    world::Entry,
};
use crate::provider::Provider;

struct Known {
    definition: Definition,
    /// Of the stored version, and of the older one.
    schemas: [OnceLock<Schema>; 2],
}

pub fn all(documents: Vec<Document>, namespace: Option<&str>, report: &mut Report) -> Vec<Entry> {
    let definitions = Provider::value_variants().par_iter().flat_map_iter(|provider| provider.describe().definitions);
    let known: Vec<_> = definitions.map(|definition| Known { definition, schemas: Default::default() }).collect();
    report.in_parallel(documents.into_par_iter(), |Document { place, mut value }, report| {
        let mut findings = Findings::default();
        if let (Some(namespace), Some(metadata)) = (namespace, value.get_mut("metadata").and_then(Value::as_object_mut))
        {
            metadata.entry("namespace").or_insert(namespace.into());
        }
        let is_ours = admit(&known, &mut value, &mut findings);
        let entry = Entry { place: Some(place), value, is_ours, is_sound: findings.errors.is_empty() };
        findings.errors.iter().for_each(|finding| report.about(Level::Error, &entry, finding));
        findings.warnings.iter().for_each(|finding| report.about(Level::Warning, &entry, finding));
        entry
    })
}

/// Returns whether it is of one of our kinds.
fn admit(known: &[Known], object: &mut Value, findings: &mut Findings) -> bool {
    let (api_version, name) = (text(&object["apiVersion"]).to_owned(), text(&object["kind"]));
    for field in ["apiVersion", "kind"].into_iter().filter(|field| text(&object[field]).is_empty()) {
        findings.refuse(field, "is required in a Kubernetes object");
    }
    let Some(Known { definition, schemas }) = known.iter().find(|it| it.definition.kind.is(&api_version, name)) else {
        // Other providers share our groups, and other projects our kinds' names, so only a near miss is ours.
        let group = api_version.split('/').next().unwrap_or_default();
        let is_near = |first: &str, second: &str, most| {
            first.len().abs_diff(second.len()) <= most
                && strsim::osa_distance(&first.to_lowercase(), &second.to_lowercase()) <= most
        };
        for kind in known.iter().map(|it| it.definition.kind) {
            if kind.group == group && is_near(kind.name, name, 1) {
                findings.refuse("kind", format!("there is no such kind; did you mean {}?", kind.name));
            } else if kind.name == name
                && (is_near(kind.group, group, 2) || !api_version.contains('/') || group == corten_api::capi::GROUP)
            {
                findings.refuse("apiVersion", format!("must be {}", kind.api_version()));
            }
        }
        return false;
    };
    let (kind, version) = (definition.kind, api_version.rsplit('/').next());
    let older = definition.older.filter(|older| Some(older.version) == version);
    if older.is_none() && version != Some(kind.version) {
        let or = definition.older.map(|older| format!(" or {}", older.version)).unwrap_or_default();
        findings.refuse("apiVersion", format!("must be {}{or}", kind.api_version()));
        return true;
    }
    let schema = |older| schemas[usize::from(Option::is_some(&older))].get_or_init(|| definition.schema(older));
    let is_whole = schema(older).admit(object, findings);
    if let Some(older) = older {
        older.convert(object, Direction::ToStored).unwrap_or_else(|why| findings.refuse("spec", why));
    }
    // The webhook is not called for an object with no spec.
    if object.get("spec").is_some() {
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        let mut ruled = (definition.check)(&Change { new: object, old: None, dry_run: false });
        // What is wrong with a field that the schema has refused has been said.
        let path = |finding: &String| finding.split(": ").next().unwrap_or_default().to_owned();
        let is_said = |finding: &String| {
            path(finding) == kind.name || findings.errors.iter().any(|said| path(said).starts_with(&path(finding)))
        };
        for list in [&mut ruled.errors, &mut ruled.warnings] {
            list.retain(|finding| is_whole || !is_said(finding));
        }
        findings.errors.append(&mut ruled.errors);
        findings.warnings.append(&mut ruled.warnings);
        object
            .as_object_mut()
            .into_iter()
            .zip(status)
            .for_each(|(fields, status)| _ = fields.insert("status".into(), status));
    }
    true
}
