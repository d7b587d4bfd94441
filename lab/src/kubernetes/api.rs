//! An administrator's client, on plain JSON. It panics where a test would only unwrap.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Identity, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::kinds;
use crate::{PATIENCE, name, pki::Pair, scenario::decoded};

/// How to reach an API server.
#[derive(Clone, Default)]
pub struct Access {
    pub url: String,
    pub authority: String,
    pub token: String,
    /// A client certificate, where there is no token.
    pub client: Option<Pair>,
    /// Held for writing while the server is restarted.
    pub outage: Arc<tokio::sync::RwLock<()>>,
}

impl Access {
    /// What a kubeconfig with a client certificate gives, at `url`.
    pub fn of(kubeconfig: &str, url: &str) -> Result<Self> {
        let config = documents(kubeconfig).pop().context("the kubeconfig is empty")?;
        let [certificate, key] =
            ["client-certificate-data", "client-key-data"].map(|field| decoded(&config["users"][0]["user"][field]));
        let authority = decoded(&config["clusters"][0]["cluster"]["certificate-authority-data"]);
        Ok(Self { url: url.into(), authority, client: Some(Pair { certificate, key }), ..Self::default() })
    }

    pub fn kubeconfig(&self) -> String {
        use base64::{Engine, prelude::BASE64_STANDARD};
        let cluster =
            json!({ "server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(&self.authority) });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": cluster }],
            "users": [{ "name": "lab", "user": { "token": self.token } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
        });
        config.to_string()
    }

    pub fn http(&self) -> reqwest::Client {
        self.builder().build().expect("a client")
    }

    pub(crate) fn builder(&self) -> reqwest::ClientBuilder {
        let roots = Certificate::from_pem_bundle(self.authority.as_bytes()).expect("a PEM certificate");
        let identities =
            self.client.iter().map(|pair| Identity::from_pem((pair.certificate.clone() + &pair.key).as_bytes()));
        let builder = identities.fold(crate::http(), |builder, it| builder.identity(it.expect("a PEM identity")));
        builder.tls_certs_only(roots)
    }

    pub fn api(&self, namespace: &str) -> Api {
        Api {
            access: self.clone(),
            http: self.http(),
            namespace: namespace.into(),
            versions: BTreeMap::new(),
            requests: Arc::default(),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub access: Access,
    pub namespace: String,
    /// The apiVersion to use for a kind, where it is not the usual one.
    versions: BTreeMap<String, String>,
    http: reqwest::Client,
    /// Reads and writes so far, which a benchmark takes off the API server's totals.
    pub requests: Arc<[AtomicU64; 2]>,
}

pub fn documents(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

impl Api {
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Uses another version of some kinds.
    pub fn at(mut self, api_version: &str, kinds: &[&str]) -> Self {
        self.versions.extend(kinds.iter().map(|kind| (kind.to_string(), api_version.into())));
        self
    }

    /// Makes `IPAddress` mean Cluster API's kind of that name.
    pub fn cluster_apis_addresses(self) -> Self {
        let version = self.api_version("IPAddressClaim").to_owned();
        self.at(&version, &["IPAddress"])
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        if !path.contains("watch=1") {
            self.requests[usize::from(method != Method::GET)].fetch_add(1, Ordering::Relaxed);
        }
        let request = self.http.request(method, format!("{}{path}", self.access.url));
        if self.access.client.is_some() { request } else { request.bearer_auth(&self.access.token) }
    }

    pub fn api_version(&self, kind: &str) -> &str {
        self.versions.get(kind).map_or_else(|| kinds::api_version(kind), String::as_str)
    }

    pub fn path(&self, kind: &str) -> String {
        kinds::path(self.api_version(kind), kind, &self.namespace)
    }

    /// The answer, and the warnings that came with it.
    pub async fn send(&self, method: Method, path: &str, format: &str, body: &Value) -> Result<(Value, Vec<String>)> {
        let _no_outage = self.access.outage.read().await;
        loop {
            let request = self.request(method.clone(), path);
            let request =
                if body.is_null() { request } else { request.header("content-type", format).body(body.to_string()) };
            let response = request.send().await?;
            let status = response.status();
            let warnings = response
                .headers()
                .get_all("warning")
                .iter()
                .filter_map(|text| Some(text.to_str().ok()?.into()))
                .collect();
            let text = response.text().await?;
            let answer: Value = serde_json::from_str(&text).unwrap_or_else(|_| json!({ "message": text }));
            match status.as_u16() {
                // The storage of a new CRD is still starting.
                429 => sleep(Duration::from_millis(100)).await,
                200..300 => return Ok((answer, warnings)),
                code => bail!("{code}: {}", answer["message"].as_str().unwrap_or_default()),
            }
        }
    }

    /// Server-side apply. `query` may add options such as `&dryRun=All`.
    pub async fn try_apply(&self, object: &Value, query: &str) -> Result<(Value, Vec<String>)> {
        let kind = object["kind"].as_str().context("an object has no kind")?;
        let mut object = object.clone();
        if object["apiVersion"].is_null() {
            object["apiVersion"] = json!(self.api_version(kind));
        }
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        let collection = kinds::path(object["apiVersion"].as_str().unwrap_or_default(), kind, namespace);
        let path = format!("{collection}/{}?fieldManager=lab&force=true{query}", name(&object));
        self.send(Method::PATCH, &path, "application/apply-patch+yaml", &object).await
    }

    pub async fn apply(&self, object: Value) -> Value {
        self.try_apply(&object, "").await.unwrap_or_else(|error| panic!("cannot apply {object}: {error:#}")).0
    }

    pub async fn apply_yaml(&self, yaml: &str) {
        for object in documents(yaml) {
            self.apply(object).await;
        }
    }

    /// A merge patch. `name` may end in `/status`.
    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        Ok(self
            .send(Method::PATCH, &format!("{}/{name}", self.path(kind)), "application/merge-patch+json", &patch)
            .await?
            .0)
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).await.unwrap_or_else(|error| panic!("cannot patch {kind} {name}: {error:#}"))
    }

    pub async fn set_status(&self, kind: &str, name: &str, status: Value) -> Value {
        self.patch(kind, &format!("{name}/status"), json!({ "status": status })).await
    }

    pub async fn annotate(&self, kind: &str, name: &str, annotation: &str, value: Option<&str>) -> Value {
        self.patch(kind, name, json!({ "metadata": { "annotations": { annotation: value } } })).await
    }

    /// `Null` if there is no such object.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        match self.send(Method::GET, &format!("{}/{name}", self.path(kind)), "", &Value::Null).await {
            Ok((object, _)) => object,
            Err(error) if error.to_string().starts_with("404") => Value::Null,
            Err(error) => panic!("cannot get {kind} {name}: {error:#}"),
        }
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        let listed = self.send(Method::GET, &self.path(kind), "", &Value::Null).await;
        let (mut list, _) = listed.unwrap_or_else(|error| panic!("cannot list {kind}: {error:#}"));
        list["items"].as_array_mut().map(std::mem::take).unwrap_or_default()
    }

    /// An empty name deletes every object of the kind.
    pub async fn delete(&self, kind: &str, name: &str) {
        let deleted = self
            .send(Method::DELETE, format!("{}/{name}", self.path(kind)).trim_end_matches('/'), "", &Value::Null)
            .await;
        deleted.unwrap_or_else(|error| panic!("cannot delete {kind} {name}: {error:#}"));
    }

    /// A plain deletion may overtake a finalizer that is just being added, as if that had been removed by force.
    pub async fn delete_in_turn(&self, kind: &str, name: &str) {
        loop {
            let seen = json!({ "preconditions": { "resourceVersion": self.get(kind, name).await["metadata"]["resourceVersion"] } });
            match self.send(Method::DELETE, &format!("{}/{name}", self.path(kind)), "application/json", &seen).await {
                Err(error) if error.to_string().starts_with("409") => {}
                deleted => {
                    return drop(deleted.unwrap_or_else(|error| panic!("cannot delete {kind} {name}: {error:#}")));
                }
            }
        }
    }

    /// Shows `visit` every object of a kind, then each change (`None` when one goes), until it returns something.
    /// It is called with an empty name when the first list is complete.
    pub async fn follow<T>(&self, kind: &str, mut visit: impl FnMut(&str, Option<Value>) -> Option<T>) -> Result<T> {
        let (mut list, _) = self.send(Method::GET, &self.path(kind), "", &Value::Null).await?;
        let mut version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        for object in list["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
            let name = name(&object).to_owned();
            if let Some(done) = visit(&name, Some(object)) {
                return Ok(done);
            }
        }
        if let Some(done) = visit("", None) {
            return Ok(done);
        }
        loop {
            let path = format!("{}?watch=1&resourceVersion={version}", self.path(kind));
            let response = self.request(Method::GET, &path).send().await?;
            if response.status() == 429 {
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            let (mut response, mut buffer) = (response.error_for_status()?, Vec::new());
            while let Some(chunk) = response.chunk().await? {
                buffer.extend_from_slice(&chunk);
                while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                    let mut event: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
                    let object = event["object"].take();
                    version =
                        object["metadata"]["resourceVersion"].as_str().with_context(|| object.to_string())?.into();
                    let name = name(&object).to_owned();
                    if let Some(done) = visit(&name, (event["type"] != "DELETED").then_some(object)) {
                        return Ok(done);
                    }
                }
            }
        }
    }

    /// Waits until the objects of a kind, in order of name, satisfy `done`.
    pub async fn until_all(&self, kind: &str, mut done: impl FnMut(&[&Value]) -> bool) -> Vec<Value> {
        let mut objects = BTreeMap::new();
        let watch = async {
            loop {
                let mut listed = false;
                objects.clear();
                let followed = self.follow(kind, |name, object| {
                    listed |= name.is_empty();
                    match object {
                        Some(object) => objects.insert(name.to_owned(), object),
                        None => objects.remove(name),
                    };
                    (listed && done(&objects.values().collect::<Vec<_>>())).then_some(())
                });
                if followed.await.is_ok() {
                    return;
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        if timeout(*PATIENCE, watch).await.is_err() {
            let show = |(name, object): (&String, &Value)| {
                let (meta, ready) = (&object["metadata"], crate::condition(object, "Ready"));
                let status = if ready.is_null() { &object["status"] } else { ready };
                format!(
                    "{name}: {} {} {} {}",
                    meta["deletionTimestamp"], meta["finalizers"], meta["annotations"], status
                )
            };
            let shown: Vec<_> = objects.iter().map(show).collect();
            panic!("gave up waiting on {kind} in {}:\n{}", self.namespace, shown.join("\n"));
        }
        objects.into_values().collect()
    }

    /// Waits until one object exists and satisfies `done`.
    pub async fn until(&self, kind: &str, wanted: &str, mut done: impl FnMut(&Value) -> bool) -> Value {
        let all = self.until_all(kind, |all| all.iter().any(|object| name(object) == wanted && done(object))).await;
        all.into_iter().find(|object| name(object) == wanted).unwrap_or_default()
    }

    pub async fn until_gone(&self, kind: &str, wanted: &str) {
        self.until_all(kind, |all| all.iter().all(|object| name(object) != wanted)).await;
    }

    /// Waits until an object's Ready condition has this reason, and returns its message.
    pub async fn until_reason(&self, kind: &str, name: &str, reason: &str) -> String {
        let object = self.until(kind, name, |object| crate::reason(object, "Ready") == reason).await;
        crate::condition(&object, "Ready")["message"].as_str().unwrap_or_default().into()
    }

    pub async fn until_ready(&self, kind: &str, name: &str) -> Value {
        self.until(kind, name, |object| crate::condition(object, "Ready")["status"] == "True").await
    }

    pub async fn apply_secret(&self, name: &str, data: Value) {
        self.apply(json!({ "kind": "Secret", "metadata": { "name": name }, "stringData": data })).await;
    }
}
