//! An older version of a kind, declared as its differences from the stored one. The older schema and the conversion
//! both come from that one list.
//!
//! Each version has every field of the other, so nothing is dropped. Where a value has several spellings in one
//! version and only one in the other, an annotation keeps the spelling for the way back.

use jiff::SignedDuration;
use serde_json::{Map, Value, json};

const SPELLINGS: &str = "corten/conversion";

pub struct Older {
    pub version: &'static str,
    pub differences: &'static [Difference],
    /// Fields, by name, that have a default only in the stored version.
    pub undefaulted: &'static [&'static str],
}

/// Paths are dotted, and `*` stands for each item of a list.
pub enum Difference {
    /// From its place in the stored version to its place in the older one.
    Moved(&'static str, &'static str),
    /// A list of objects with a `name` is a map by that name: to the given field, or else to the rest of the object.
    MapByName(&'static str, Option<&'static str>),
    /// A number of seconds is a duration such as `5m0s`.
    Duration(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToOlder,
    ToStored,
}

impl Older {
    pub fn convert(&self, object: &mut Value, direction: Direction) -> Result<(), String> {
        let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        let kept = annotations.and_then(|annotations| annotations.remove(SPELLINGS));
        let mut spellings = Spellings {
            kept: kept.and_then(|text| serde_json::from_str(text.as_str()?).ok()).unwrap_or_default(),
            needed: Map::new(),
        };
        let mut differences: Vec<_> = self.differences.iter().collect();
        if direction == Direction::ToStored {
            differences.reverse();
        }
        for difference in differences {
            match (difference, direction) {
                (Difference::Moved(from, to), Direction::ToOlder)
                | (Difference::Moved(to, from), Direction::ToStored) => {
                    if let Some(value) = take(object, from) {
                        put(object, to, value);
                    }
                }
                (Difference::MapByName(path, _) | Difference::Duration(path), _) => {
                    for pointer in pointers(object, path) {
                        let Some(value) = object.pointer_mut(&pointer) else { continue };
                        spellings.reshape(difference, direction, pointer, value)?;
                    }
                }
            }
        }
        if !spellings.needed.is_empty() {
            put(
                object,
                &format!("metadata.annotations.{SPELLINGS}"),
                json!(Value::Object(spellings.needed).to_string()),
            );
        } else if object["metadata"]["annotations"].as_object().is_some_and(Map::is_empty) {
            object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("annotations"));
        }
        Ok(())
    }

    pub(crate) fn schema(&self, mut schema: Value) -> Value {
        let in_schema = |path: &str| {
            path.split('.')
                .map(|step| if step == "*" { "items".into() } else { format!("properties.{step}") })
                .collect::<Vec<_>>()
                .join(".")
        };
        for difference in self.differences {
            let (from, to) = match difference {
                Difference::Moved(from, to) => (from, to),
                Difference::MapByName(path, _) | Difference::Duration(path) => (path, path),
            };
            let Some(mut field) = take(&mut schema, &in_schema(from)) else { continue };
            let description = field["description"].clone();
            match difference {
                Difference::Moved(..) => {}
                Difference::MapByName(_, value) => {
                    let mut item = field["items"].take();
                    take(&mut item, "properties.name");
                    take(&mut item, "required");
                    field = json!({ "type": "object", "description": description, "additionalProperties": value.map_or(&item, |value| &item["properties"][value]) });
                }
                Difference::Duration(_) => {
                    field = json!({ "type": "string", "description": "A duration such as `300s` or `5m`." })
                }
            }
            put(&mut schema, &in_schema(to), field);
        }
        self.tidy(&mut schema, "");
        schema
    }

    fn tidy(&self, schema: &mut Value, name: &str) {
        let Value::Object(keywords) = schema else { return };
        if self.undefaulted.contains(&name) {
            keywords.remove("default");
        }
        if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
            properties.iter_mut().for_each(|(name, field)| self.tidy(field, name));
            // What a move has emptied.
            properties.retain(|_, field| {
                field["type"] != "object"
                    || ["properties", "additionalProperties", "x-kubernetes-preserve-unknown-fields"]
                        .iter()
                        .any(|keyword| field.get(keyword).is_some())
            });
            keywords.insert("type".into(), json!("object"));
        }
        keywords.get_mut("items").into_iter().for_each(|items| self.tidy(items, ""));
    }
}

struct Spellings {
    /// By JSON pointer, what the object said when it was last in the version that it is going to.
    kept: Map<String, Value>,
    needed: Map<String, Value>,
}

impl Spellings {
    fn reshape(
        &mut self,
        difference: &Difference,
        direction: Direction,
        pointer: String,
        value: &mut Value,
    ) -> Result<(), String> {
        let back = if direction == Direction::ToOlder { Direction::ToStored } else { Direction::ToOlder };
        let still_true = |kept: &Value| difference.reshape(kept, back).as_ref() == Ok(value);
        let new = match self.kept.remove(&pointer).filter(still_true) {
            Some(kept) => kept,
            None => difference.reshape(value, direction).map_err(|why| format!("{pointer}: {why}"))?,
        };
        // A status can be long, and its order means nothing.
        if pointer.starts_with("/spec") && difference.reshape(&new, back).as_ref() != Ok(value) {
            self.needed.insert(pointer, value.clone());
        }
        *value = new;
        Ok(())
    }
}

impl Difference {
    fn reshape(&self, value: &Value, direction: Direction) -> Result<Value, String> {
        Ok(match (self, direction, value) {
            (Self::MapByName(_, field), Direction::ToOlder, Value::Array(items)) => {
                let entry = |mut item: Value| {
                    let name =
                        take(&mut item, "name").and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default();
                    (name, field.map_or(item.clone(), |field| item[field].clone()))
                };
                Value::Object(items.iter().cloned().map(entry).collect())
            }
            (Self::MapByName(_, field), Direction::ToStored, Value::Object(entries)) => {
                let item = |(name, value): (&String, &Value)| {
                    let mut item = field.map_or_else(
                        || json!(value.as_object().cloned().unwrap_or_default()),
                        |field| json!({ field: value }),
                    );
                    item["name"] = json!(name);
                    item
                };
                entries.iter().map(item).collect()
            }
            (Self::Duration(_), Direction::ToOlder, Value::Number(seconds)) => {
                json!(go_duration(seconds.as_i64().unwrap_or(0)))
            }
            (Self::Duration(_), Direction::ToStored, Value::String(text)) => {
                json!(
                    text.parse::<SignedDuration>()
                        .map_err(|_| format!("{text:?} is not a duration such as 300s or 5m"))?
                        .as_secs()
                )
            }
            // Validation has the last word on a value of the wrong type.
            _ => value.clone(),
        })
    }
}

fn go_duration(seconds: i64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        _ if seconds < 60 => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

/// Removes a value, and the objects that held nothing else.
fn take(object: &mut Value, path: &str) -> Option<Value> {
    let fields = object.as_object_mut()?;
    let Some((first, rest)) = path.split_once('.') else { return fields.remove(path) };
    let taken = take(fields.get_mut(first)?, rest)?;
    if fields[first].as_object().is_some_and(Map::is_empty) {
        fields.remove(first);
    }
    Some(taken)
}

fn put(object: &mut Value, path: &str, value: Value) {
    let parent = |object: &'_ mut Value| {
        if !object.is_object() {
            *object = json!({});
        }
    };
    *path.split('.').fold(object, |object, step| {
        parent(object);
        &mut object[step]
    }) = value;
}

fn pointers(object: &Value, path: &str) -> Vec<String> {
    path.split('.').fold(vec![String::new()], |found, step| {
        let below = |pointer: &String| match (step, object.pointer(pointer)) {
            ("*", Some(Value::Array(items))) => (0..items.len()).map(|index| format!("{pointer}/{index}")).collect(),
            _ => vec![format!("{pointer}/{step}")],
        };
        found.iter().flat_map(below).collect()
    })
}
