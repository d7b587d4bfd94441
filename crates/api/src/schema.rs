//! Turns a type's JSON Schema into the structural schema that a CRD needs.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value};

pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Nothing is left nullable: the API server then prunes a `null`, as it does for the upstream CRDs.
fn make_structural(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.remove("title");
    for combinator in ["anyOf", "allOf"] {
        if let Some(Value::Array(options)) = schema.remove(combinator) {
            let options = options.into_iter().filter(|option| option["type"] != "null");
            for (keyword, value) in options.filter_map(|option| option.as_object().cloned()).flatten() {
                schema.entry(keyword).or_insert(value);
            }
        }
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    children(schema).for_each(make_structural);
}

fn children(schema: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    schema.iter_mut().flat_map(|(keyword, value)| match (keyword.as_str(), value) {
        ("properties", Value::Object(properties)) => properties.values_mut().collect(),
        ("items" | "additionalProperties", child) => vec![child],
        _ => Vec::new(),
    })
}

/// For a field whose shape a schema cannot state.
pub fn untyped(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}
