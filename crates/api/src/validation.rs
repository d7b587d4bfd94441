//! What the API server does to a new object before any webhook sees it: drop nulls, fill in defaults, and hold the
//! rest to the schema. Unknown fields are refused, as kubectl asks for.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::admission::Findings;

static METADATA: LazyLock<Value> = LazyLock::new(|| {
    let (text, open) = (json!({ "type": "string" }), json!({ "x-kubernetes-preserve-unknown-fields": true }));
    let texts = json!({ "type": "object", "additionalProperties": text });
    json!({ "type": "object", "properties": {
        "name": text, "generateName": text, "namespace": text, "uid": text, "resourceVersion": text, "selfLink": text,
        "labels": texts, "annotations": texts, "finalizers": { "type": "array", "items": text },
        "generation": open, "creationTimestamp": open, "deletionTimestamp": open, "deletionGracePeriodSeconds": open,
        "ownerReferences": open, "managedFields": open,
    } })
});

/// The schema of one version of a kind.
pub struct Schema(Value);

impl Schema {
    pub(crate) fn new(mut schema: Value) -> Self {
        schema["properties"]["metadata"] = METADATA.clone();
        Self(schema)
    }

    /// Leaves the object as it would be stored, less whatever is of the wrong type. Returns whether nothing was.
    pub fn admit(&self, object: &mut Value, findings: &mut Findings) -> bool {
        let mut walk = Walk { path: String::new(), findings, is_whole: true };
        walk.value(&self.0, object);
        let is_whole = walk.is_whole;
        check_names(&object["metadata"], findings);
        is_whole
    }
}

struct Walk<'a> {
    path: String,
    findings: &'a mut Findings,
    is_whole: bool,
}

impl Walk<'_> {
    fn within<T>(&mut self, step: std::fmt::Arguments, visit: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.path.len();
        let _ = std::fmt::Write::write_fmt(&mut self.path, step);
        let outcome = visit(self);
        self.path.truncate(length);
        outcome
    }

    fn refuse(&mut self, why: impl std::fmt::Display) {
        self.findings.refuse(self.path.trim_start_matches('.'), why);
    }

    /// A new object's status is dropped unread, so only unknown fields count there.
    fn spoil(&mut self, why: impl std::fmt::Display) {
        if !self.path.starts_with(".status") {
            self.is_whole = false;
            self.refuse(why);
        }
    }

    /// Returns whether the value can stay.
    fn value(&mut self, schema: &Value, value: &mut Value) -> bool {
        if let Some(whole) = value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() < 1e15) {
            *value = json!(whole as i64);
        }
        if let Some(why) = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)) {
            self.spoil(why);
            return false;
        }
        match value {
            Value::Object(fields) => self.object(schema, fields),
            Value::Array(items) if schema["items"].is_object() => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.within(format_args!("[{index}]"), |walk| walk.value(&schema["items"], item));
                }
            }
            _ => {}
        }
        true
    }

    fn object(&mut self, schema: &Value, fields: &mut Map<String, Value>) {
        let (none, is_open) = (Map::new(), schema["x-kubernetes-preserve-unknown-fields"] == true);
        let known = schema["properties"].as_object().unwrap_or(&none);
        let of = |name: &str| known.get(name).or(schema.get("additionalProperties"));
        fields.retain(|name, value| !value.is_null() || of(name).is_none());
        for (name, field) in known {
            if let Some(default) = field.get("default").filter(|_| !fields.contains_key(name)) {
                fields.insert(name.clone(), default.clone());
            }
        }
        for name in crate::loose::list(&schema["required"]).iter().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                self.within(format_args!(".{name}"), |walk| walk.spoil("is required"));
            }
        }
        fields.retain(|name, value| {
            self.within(format_args!(".{name}"), |walk| match of(name) {
                Some(schema) => walk.value(schema, value),
                None if is_open => true,
                None => {
                    walk.refuse(format_args!("unknown field{}", suggestion(name, known)));
                    false
                }
            })
        });
    }
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let (fits, wanted) = match schema["type"].as_str()? {
        "object" => (value.is_object(), "a map"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text"),
        "boolean" => (value.is_boolean(), "true or false"),
        "integer" => (value.is_i64(), "a whole number"),
        _ => (value.is_number(), "a number"),
    };
    let found = match value {
        _ if fits => return None,
        Value::Null => "empty",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
        Value::String(text) if text.contains("${") => "a variable; fill it in with `clusterctl generate` first",
        Value::String(_) => "text",
        Value::Bool(_) if wanted == "text" => "true or false; put it in quotes",
        Value::Number(_) if wanted == "text" => "a number; put it in quotes",
        Value::Bool(_) | Value::Number(_) => return Some(format!("must be {wanted}, not {value}")),
    };
    Some(format!("must be {wanted}, not {found}"))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    let bound = |keyword: &str| schema[keyword].as_f64();
    match value {
        _ if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) => {
            let choices = Vec::from_iter(choices.iter().filter_map(Value::as_str)).join(", ");
            Some(format!("{value} is not one of {choices}"))
        }
        Value::String(text) if text.is_empty() && bound("minLength").is_some() => Some("must not be empty".into()),
        Value::String(text) if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() => {
            Some("must be a time such as 2030-01-31T12:00:00Z".into())
        }
        Value::Number(number) => {
            let (number, widest) = (number.as_f64()?, (schema["format"] == "int32").then_some(f64::from(i32::MAX)));
            let least = bound("minimum").or(widest.map(|widest| -widest - 1.0)).filter(|least| number < *least);
            let most = bound("maximum").or(widest).filter(|most| number > *most);
            least
                .map(|least| format!("must be at least {least}"))
                .or(most.map(|most| format!("must be at most {most}")))
        }
        _ => None,
    }
}

/// For a field that is misspelt, or indented too little.
fn suggestion(name: &str, known: &Map<String, Value>) -> String {
    let parent = || known.iter().find(|(_, field)| field["properties"].get(name).is_some());
    match (nearest(name, known.keys().map(String::as_str)), parent()) {
        (Some(near), _) => format!("; did you mean {near}?"),
        (_, Some((parent, _))) => format!("; does it belong under {parent}?"),
        _ if known.is_empty() => String::new(),
        _ => format!("; the fields here are {}", Vec::from_iter(known.keys().map(String::as_str)).join(", ")),
    }
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let name = Some(bare(name)).filter(|name| name.len() < 64)?;
    let distances = known.map(|candidate| (bare(candidate), candidate)).filter_map(|(other, candidate)| {
        let distance = strsim::osa_distance(&name, &other);
        let is_part = name.len().min(other.len()) > 3 && (other.contains(&name) || name.contains(&other));
        (distance <= name.len().max(other.len()).div_ceil(4) || is_part).then_some((distance, candidate))
    });
    distances.min().map(|(_, candidate)| candidate)
}

fn check_names(metadata: &Value, findings: &mut Findings) {
    let text = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());
    match text("name") {
        None if text("generateName").is_none() => findings.refuse("metadata.name", "is required"),
        name => name
            .and_then(|name| check_name(name).err())
            .into_iter()
            .for_each(|why| findings.refuse("metadata.name", why)),
    }
    if text("namespace").is_some_and(|name| name.len() > 63 || name.contains('.') || check_name(name).is_err()) {
        findings.refuse("metadata.namespace", "must be up to 63 lower-case letters, digits and dashes");
    }
    for (section, values_count) in [("labels", true), ("annotations", false)] {
        for (name, value) in metadata[section].as_object().into_iter().flatten() {
            let (key, value) = (if values_count { name.clone() } else { name.to_lowercase() }, value.as_str());
            if let Err(why) = check_label(&key, value.filter(|_| values_count).unwrap_or_default()) {
                findings.refuse(format!("metadata.{section}.{name}"), why);
            }
        }
    }
}

fn is_word(text: &str, is_letter: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let (bytes, is_edge) = (text.as_bytes(), |byte: &u8| is_letter(byte) || byte.is_ascii_digit());
    bytes.first().is_some_and(is_edge)
        && bytes.last().is_some_and(is_edge)
        && bytes.iter().all(|byte| is_edge(byte) || inner.contains(byte))
}

/// The rule for an object's name.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_valid = name.len() <= 253 && name.split('.').all(|part| is_word(part, u8::is_ascii_lowercase, b"-"));
    is_valid
        .then_some(())
        .ok_or("must be lower-case letters, digits, dashes and dots, with a letter or digit at each end")
}

pub fn check_label(name: &str, value: &str) -> Result<(), &'static str> {
    let is_token = |text: &str| text.len() <= 63 && is_word(text, u8::is_ascii_alphabetic, b"-_.");
    let (prefix, bare) = name.split_once('/').unwrap_or(("none", name));
    match () {
        () if check_name(prefix).is_err() || !is_token(bare) => {
            Err("the key must be up to 63 letters, digits, dashes, dots and underscores, optionally after `domain/`")
        }
        () if !value.is_empty() && !is_token(value) => Err(
            "the value must be up to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end",
        ),
        () => Ok(()),
    }
}
