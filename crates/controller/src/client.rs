//! Requests to an API server: bounded in number, with a deadline, and written only while we lead.

use std::{pin::pin, sync::Arc, time::Duration};

use corten_api::{Key, Kind, Meta, Owner, Resource, loose::Manifest};
use futures::{AsyncBufRead, AsyncReadExt, TryStreamExt};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{Leadership, Selection, metrics};

const DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_REFUSAL: u64 = 256 << 10;
const IN_FLIGHT: usize = 32;
/// A workload cluster is its user's, who could have it answer without end.
const LONGEST_FOREIGN_ANSWER: u64 = 32 << 20;
pub(crate) const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("no answer from the API server: {0}")]
    Unreachable(String),
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("this replica no longer holds the Lease")]
    NotLeader,
    #[error("the object has changed or gone since it was read")]
    Outdated,
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    /// The object has changed since it was read, or already exists.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. } | Self::Outdated)
    }

    /// The API server will not take the object as it is. Server-side apply answers 500 to a field that is unknown.
    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Refused { code, message } if matches!(code, 400 | 422) || message.contains("typed patch object"))
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { code: 403, .. })
    }

    pub fn ignore_not_found(self) -> Result<(), Self> {
        if self.is_not_found() { Ok(()) } else { Err(self) }
    }

    fn unreachable(error: impl Into<anyhow::Error>) -> Self {
        Self::Unreachable(error.into().root_cause().to_string())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::unreachable(other),
        }
    }
}

/// A change to an object. It applies only to the version that it was worked out from, if the object was read at all.
pub enum Patch {
    /// A JSON merge patch.
    Merge(Value),
    /// JSON Patch operations.
    Operations(Vec<Value>),
    /// Replaces the whole status.
    Status(Value),
}

impl Patch {
    /// Gives an object back the owners and the finalizer that it was made with, which a restore may have stripped.
    /// `None` if it has them.
    pub fn adoption(seen: &Meta, owners: &[Owner], finalizer: Option<&str>) -> Option<Self> {
        let is_same = |old: &Owner, new: &Owner| old.kind == new.kind && old.name == new.name;
        let has = |new: &Owner| {
            seen.owner_references.iter().any(|old| old.uid == new.uid && old.api_version == new.api_version)
        };
        let finalizer = finalizer.filter(|name| !seen.has_finalizer(name));
        if seen.is_deleting() || (finalizer.is_none() && owners.iter().all(has)) {
            return None;
        }
        let others = Vec::from_iter(
            seen.owner_references.iter().filter(|old| !owners.iter().any(|new| is_same(old, new))).cloned(),
        );
        // There can be only one controller.
        let is_free = !others.iter().any(|other| other.controller);
        let ours = owners.iter().map(|owner| Owner { controller: owner.controller && is_free, ..owner.clone() });
        let finalizers = Vec::from_iter(seen.finalizers.iter().map(String::as_str).chain(finalizer));
        let owners = Vec::from_iter(others.into_iter().chain(ours));
        Some(Self::Merge(json!({ "metadata": { "ownerReferences": owners, "finalizers": finalizers } })))
    }

    /// `None` if the object has none of them.
    pub fn without_finalizers(seen: &Meta, finalizers: &[&str]) -> Option<Self> {
        let others: Vec<_> = seen.finalizers.iter().filter(|name| !finalizers.contains(&name.as_str())).collect();
        (others.len() < seen.finalizers.len()).then(|| Self::Merge(json!({ "metadata": { "finalizers": others } })))
    }
}

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    in_flight: Arc<Semaphore>,
    leadership: Leadership,
    longest_answer: u64,
}

impl Kube {
    pub fn new(config: kube::Config, leadership: Leadership) -> Result<Self, Error> {
        Ok(Self {
            client: config.try_into()?,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT)),
            leadership,
            longest_answer: 1 << 30,
        })
    }

    /// For another cluster than the management cluster.
    pub fn foreign(config: kube::Config, leadership: Leadership) -> Result<Self, Error> {
        Ok(Self { longest_answer: LONGEST_FOREIGN_ANSWER, ..Self::new(config, leadership)? })
    }

    /// The same connections, for requests that must not wait behind the others.
    pub(crate) fn apart(&self) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(1)), ..self.clone() }
    }

    /// The same connections, writing only while `leadership` holds.
    pub(crate) fn led_by(&self, leadership: Leadership) -> Self {
        Self { leadership, ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, Error> {
        match self.read(&object_path(kind, key), JSON).await {
            Ok(text) => Ok(Some(serde_json::from_str(&text)?)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed<'a, O> {
            api_version: String,
            kind: &'a str,
            #[serde(flatten)]
            object: O,
        }
        let typed = Typed { api_version: kind.api_version(), kind: kind.name, object };
        self.write(Method::POST, &collection_path(kind, namespace), JSON, &typed).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, kind: Kind, seen: &Meta, patch: Patch) -> Result<T, Error> {
        let version = &seen.resource_version;
        let pinned = |mut operations: Vec<Value>| {
            operations.push(json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": version }));
            Value::Array(operations)
        };
        let (subresource, format, body) = match patch {
            Patch::Merge(mut body) => {
                if !version.is_empty() {
                    body["metadata"]["resourceVersion"] = json!(version);
                }
                ("", "application/merge-patch+json", body)
            }
            Patch::Operations(operations) => ("", "application/json-patch+json", pinned(operations)),
            Patch::Status(status) => {
                let replace = json!({ "op": "add", "path": "/status", "value": status });
                ("/status", "application/json-patch+json", pinned(vec![replace]))
            }
        };
        self.write(Method::PATCH, &(object_path(kind, &seen.key()) + subresource), format, &body).await
    }

    /// The selected objects of a kind, for what is needed too rarely to watch.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, selection: &Selection) -> Result<Vec<T>, Error> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let text = self.read(&selection.path(kind), JSON).await?;
        Ok(serde_json::from_str::<List<T>>(&text)?.items)
    }

    /// Every object of a kind in a namespace, or in all if that is empty. None if the kind is not installed.
    pub async fn all<K: Resource>(&self, namespace: &str) -> Result<Vec<K>, Error> {
        self.selected(&Selection { namespace: namespace.into(), ..Selection::default() }).await
    }

    pub async fn selected<K: Resource>(&self, selection: &Selection) -> Result<Vec<K>, Error> {
        for version in [K::KIND.version].into_iter().chain(K::KIND.older_version) {
            match self.list(K::KIND.at(version), selection).await {
                Err(error) if error.is_not_found() => {}
                listed => return listed,
            }
        }
        Ok(Vec::new())
    }

    /// A dry run asks the API server and its webhooks, and stores nothing.
    pub async fn create_from(&self, manifest: &Manifest, is_dry_run: bool) -> Result<(), Error> {
        let path =
            collection_path(manifest.kind, manifest.key().namespace()) + if is_dry_run { "?dryRun=All" } else { "" };
        self.write::<serde::de::IgnoredAny>(Method::POST, &path, JSON, &manifest.object).await.map(drop)
    }

    pub async fn delete(&self, kind: Kind, seen: &Meta) -> Result<(), Error> {
        let request = Request::delete(object_path(kind, &seen.key())).header(header::CONTENT_TYPE, JSON);
        let options = json!({ "preconditions": { "uid": seen.uid } });
        self.send(request, serde_json::to_vec(&options)?).await.map(drop).or_else(Error::ignore_not_found)
    }

    /// Server-side apply, taking over the fields that the manifest sets.
    pub async fn apply<T: DeserializeOwned>(&self, manifest: &Manifest) -> Result<T, Error> {
        let (Manifest { kind, object }, key) = (manifest, &manifest.key());
        self.write(Method::PATCH, &(object_path(*kind, key) + "?force=true"), "application/apply-patch+yaml", object)
            .await
    }

    pub(crate) async fn read(&self, path: &str, accept: &str) -> Result<String, Error> {
        self.send(Request::get(path).header(header::ACCEPT, accept), Vec::new()).await
    }

    pub(crate) async fn stream(&self, path: &str, accept: &str) -> Result<impl AsyncBufRead + use<>, Error> {
        let request = Request::get(path).header(header::ACCEPT, accept).body(Vec::new()).map_err(Error::unreachable)?;
        tokio::time::timeout(DEADLINE, self.open(request)).await.map_err(Error::unreachable)?
    }

    /// kube's own calls would read a refusal of any length.
    async fn open(&self, request: Request<Vec<u8>>) -> Result<impl AsyncBufRead + use<>, Error> {
        let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
        let mut body = Box::pin(body.into_data_stream().map_err(std::io::Error::other).into_async_read());
        if head.status.is_success() {
            return Ok(body);
        }
        let mut text = Vec::new();
        (&mut body).take(LONGEST_REFUSAL).read_to_end(&mut text).await.map_err(Error::unreachable)?;
        let said =
            serde_json::from_slice::<Value>(&text).ok().and_then(|status| Some(status["message"].as_str()?.into()));
        Err(Error::Refused { code: head.status.as_u16(), message: said.unwrap_or_else(|| head.status.to_string()) })
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let path = format!("{path}{}fieldManager=corten", if path.contains('?') { '&' } else { '?' });
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format);
        Ok(serde_json::from_str(&self.send(request, serde_json::to_vec(body)?).await?)?)
    }

    /// Returns text, since kube's own decoding logs a body that it cannot read, and that may be a Secret.
    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Result<String, Error> {
        let request = request.body(body).map_err(Error::unreachable)?;
        let method = request.method().clone();
        let _permit = self.in_flight.acquire().await;
        if method != Method::GET && !self.leadership.holds() {
            return Err(Error::NotLeader);
        }
        let exchange = async {
            let mut text = String::new();
            let mut body = pin!(self.open(request).await?.take(self.longest_answer));
            body.read_to_string(&mut text).await.map_err(Error::unreachable)?;
            (body.limit() > 0).then_some(text).ok_or_else(|| Error::Unreachable("its answer is too long".into()))
        };
        let answer = tokio::time::timeout(DEADLINE, exchange).await.map_err(Error::unreachable).flatten();
        metrics::kubernetes_request(method, answer.as_ref().err());
        answer
    }
}

pub(crate) fn collection_path(kind: Kind, namespace: &str) -> String {
    let root = if kind.group.is_empty() { "api" } else { "apis" };
    let scope = if kind.namespaced && !namespace.is_empty() {
        format!("namespaces/{}/", escape(namespace))
    } else {
        String::new()
    };
    format!("/{root}/{}/{scope}{}", kind.api_version(), kind.plural)
}

fn object_path(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection_path(kind, key.namespace()), escape(key.name()))
}

/// Names come from users' references, and must not be able to spell another path.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED)
}
