//! The webhook server. It answers from the request alone, so every replica serves it, leader or not.

pub(crate) mod certificate;

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use certificate::CA_SECRET;
use corten_api::{
    Kind,
    admission::{Change, Mutation},
    conversion::{Direction, Older},
    crd::Definition,
};
use serde::Deserialize;
use serde_json::{Value, json};

/// Twice the largest object that the API server takes, and a little more.
const BODY_LIMIT: usize = 7 << 20;

const LIST_LIMIT: usize = 256 << 20;

pub fn conversion_path(kind: Kind) -> String {
    path("convert", kind)
}

pub fn validation_path(kind: Kind) -> String {
    path("validate", kind)
}

pub fn mutation_path(kind: Kind) -> String {
    path("mutate", kind)
}

/// The form that Go providers use.
fn path(verb: &str, kind: Kind) -> String {
    format!("/{verb}-{}-{}-{}", kind.group.replace('.', "-"), kind.version, kind.name.to_lowercase())
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    uid: String,
    object: Value,
    old_object: Option<Value>,
    dry_run: bool,
}

pub fn router<'a>(
    definitions: impl Iterator<Item = &'a Definition>,
    mutations: impl Iterator<Item = &'static Mutation>,
) -> Router {
    let mut router = Router::new();
    for &Definition { kind, check, older, .. } in definitions {
        if let Some(older) = older {
            let convert = async move |Json(review): Json<ConversionReview>| Json(convert(older, review.request));
            // One request carries a whole page of a list.
            router = router.route(&conversion_path(kind), post(convert).layer(DefaultBodyLimit::max(LIST_LIMIT)));
        }
        let validate = async move |Json(Review { request }): Json<Review>| {
            let findings =
                check(&Change { new: &request.object, old: request.old_object.as_ref(), dry_run: request.dry_run });
            let mut response = json!({ "allowed": findings.errors.is_empty(), "warnings": findings.warnings });
            if !findings.errors.is_empty() {
                response["status"] = json!({ "code": 400, "message": findings.errors.join("; ") });
            }
            answer(&request, response)
        };
        router = router.route(&validation_path(kind), post(validate));
    }
    for mutation in mutations {
        let mutate = async move |Json(Review { request }): Json<Review>| {
            let patch = BASE64_STANDARD.encode(Value::Array((mutation.patch)(&request.object)).to_string());
            answer(&request, json!({ "allowed": true, "patchType": "JSONPatch", "patch": patch }))
        };
        router = router.route(&mutation_path(mutation.kind), post(mutate));
    }
    router.layer(DefaultBodyLimit::max(BODY_LIMIT))
}

fn answer(request: &Request, mut response: Value) -> Json<Value> {
    response["uid"] = json!(request.uid);
    Json(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
}

#[derive(Deserialize)]
struct ConversionReview {
    request: Conversion,
}

#[derive(Deserialize)]
struct Conversion {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    wanted: String,
    objects: Vec<Value>,
}

fn convert(older: &Older, Conversion { uid, wanted, mut objects }: Conversion) -> Value {
    let direction = if wanted.ends_with(older.version) { Direction::ToOlder } else { Direction::ToStored };
    let converted = objects.iter_mut().filter(|object| object["apiVersion"] != wanted).try_for_each(|object| {
        object["apiVersion"] = json!(wanted);
        older.convert(object, direction)
    });
    let mut review =
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": { "uid": uid } });
    review["response"]["result"] = match converted {
        Ok(()) => json!({ "status": "Success" }),
        Err(message) => json!({ "status": "Failure", "message": message }),
    };
    review["response"]["convertedObjects"] = Value::Array(objects);
    review
}
