//! Seeded bad input.

use std::ops::Range;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

use crate::list;

/// A few fixed seeds, or as many as `CORTEN_SEEDS` says, or only `CORTEN_SEED`.
pub fn seeds() -> Range<u64> {
    crate::setting("CORTEN_SEED").map_or(0..crate::setting("CORTEN_SEEDS").unwrap_or(2), |seed| seed..seed + 1)
}

/// For a history that takes minutes: by default, only one.
pub fn few_seeds() -> impl Iterator<Item = u64> {
    seeds().rev().take(if crate::setting("CORTEN_SEEDS").is_some() { usize::MAX } else { 1 })
}

/// Says which seed repeats a failure.
pub fn random(seed: u64) -> StdRng {
    eprintln!("CORTEN_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

/// For each seed, `count` copies of a sample with a few faults, most of them near bytes that are in use.
pub fn damaged(sample: Vec<u8>, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let used = Vec::from_iter((0..sample.len()).filter(|at| sample[*at] != 0));
    seeds().flat_map(move |seed| {
        let (mut random, sample, used) = (random(seed), sample.clone(), used.clone());
        (0..count).map(move |_| {
            let mut bytes = sample.clone();
            for _ in 0..random.random_range(1..4) {
                let near = used[random.random_range(0..used.len())] + random.random_range(0..8);
                let at = near.saturating_sub(4).min(bytes.len());
                let value = [0, 1, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..6)];
                match random.random_range(0..20) {
                    0 => bytes.truncate(at),
                    1 => bytes.insert(at, value),
                    sort => bytes[at..].iter_mut().take(if sort < 6 { 4 } else { 1 }).for_each(|byte| *byte = value),
                }
            }
            bytes
        })
    })
}

const TEXTS: [&str; 24] = [
    "",
    " ",
    "a",
    "b",
    "a/b~1",
    "é\u{0}\n",
    "-1",
    "5m",
    "1.5h",
    "9999999999h",
    "v1.34.3",
    "v99999999999.1.1",
    "0.0.0.0",
    "255.255.255.255",
    "10.0.0.0/31",
    "0.0.0.0/0",
    "::",
    "::/0",
    "ffff::/128",
    "http://",
    "https://[::1]:0/%",
    "file:///",
    "redfish+http://é",
    "52:54:00:00:00:00",
];

/// A value of the schema's types, but for one in `1 / wrong`.
pub fn value(schema: &Value, wrong: f64, random: &mut StdRng) -> Value {
    let sorts = ["object", "array", "integer", "boolean", "string", "null"];
    let sort = if random.random_bool(wrong) {
        sorts[random.random_range(0..6)]
    } else {
        schema["type"].as_str().unwrap_or("string")
    };
    if let Some(allowed) = list(&schema["enum"]).choose(random) {
        return allowed.clone();
    }
    let text = |random: &mut StdRng| TEXTS[random.random_range(0..TEXTS.len())];
    match sort {
        "object" => {
            let mut fields = Map::new();
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if list(&schema["required"]).iter().any(|it| it == name) || random.random_bool(0.6) {
                    fields.insert(name.clone(), value(field, wrong, random));
                }
            }
            for field in schema.get("additionalProperties").into_iter().cycle().take(random.random_range(0..3)) {
                fields.insert(text(random).into(), value(field, wrong, random));
            }
            fields.into()
        }
        "array" => (0..random.random_range(0..3)).map(|_| value(&schema["items"], wrong, random)).collect(),
        "integer" | "number" => {
            json!([0, 1, -1, 32, 129, i32::MAX.into(), i64::MAX, i64::MIN][random.random_range(0..8)])
        }
        "boolean" => json!(random.random_bool(0.5)),
        "string" => json!(text(random)),
        _ => Value::Null,
    }
}
