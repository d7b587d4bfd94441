//! The webhook server. It answers from the request alone, so every replica serves it, leader or not.

pub(crate) mod certificate;

use axum::{
    Json, Router,
    body::HttpBody,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware::{Next, from_fn},
    response::Response,
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use certificate::CA_SECRET;
use corten_api::{
    Kind,
    admission::{Change, Mutation},
    conversion::{Direction, Older},
    crd::Definition,
};
use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tokio::sync::Semaphore;

/// Twice the largest object that the API server takes, and a little more.
const BODY_LIMIT: usize = 7 << 20;

/// Also for all bodies together, since anyone in the cluster can call a webhook.
const LIST_LIMIT: usize = 96 << 20;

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
    router.layer(DefaultBodyLimit::max(BODY_LIMIT)).layer(from_fn(make_room))
}

async fn make_room(request: axum::extract::Request, next: Next) -> Result<Response, StatusCode> {
    static ROOM: Semaphore = Semaphore::const_new(LIST_LIMIT);
    let length = request.body().size_hint().exact().ok_or(StatusCode::LENGTH_REQUIRED)?;
    let length =
        u32::try_from(length).ok().filter(|it| *it as usize <= LIST_LIMIT).ok_or(StatusCode::PAYLOAD_TOO_LARGE)?;
    let _room = ROOM.try_acquire_many(length).or(Err(StatusCode::TOO_MANY_REQUESTS))?;
    Ok(next.run(request).await)
}

fn answer(request: &Request, mut response: Value) -> Json<Reviewed<Value>> {
    response["uid"] = json!(request.uid);
    Json(Reviewed { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response })
}

#[derive(Deserialize)]
struct ConversionReview {
    request: Conversion,
}

/// The objects stay text, and are parsed one at a time.
#[derive(Deserialize)]
struct Conversion {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    wanted: String,
    objects: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reviewed<R> {
    api_version: &'static str,
    kind: &'static str,
    response: R,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Converted {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

fn convert(older: &Older, Conversion { uid, wanted, objects }: Conversion) -> Reviewed<Converted> {
    let direction = if wanted.ends_with(older.version) { Direction::ToOlder } else { Direction::ToStored };
    let one = |text: Box<RawValue>| {
        let text = Some(text).filter(|text| text.get().len() <= BODY_LIMIT).ok_or("an object is too large")?;
        let mut object: serde_json::Map<_, _> = serde_json::from_str(text.get()).map_err(|error| error.to_string())?;
        if object.insert("apiVersion".into(), json!(wanted)).is_some_and(|before| before == wanted) {
            return Ok(text);
        }
        let mut object = Value::Object(object);
        older.convert(&mut object, direction)?;
        to_raw_value(&object).map_err(|error| error.to_string())
    };
    let (result, converted_objects) = match objects.into_iter().map(one).collect::<Result<_, String>>() {
        Ok(objects) => (json!({ "status": "Success" }), objects),
        Err(message) => (json!({ "status": "Failure", "message": message }), Vec::new()),
    };
    let response = Converted { uid, result, converted_objects };
    Reviewed { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response }
}
