//! Signs and sends one request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use reqwest::{Certificate, Method, header::AUTHORIZATION, redirect::Policy};
use serde::de::DeserializeOwned;

use crate::{ApiKey, Endpoint, Error, Trust, Version, error::BARE_404};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Far more than the largest list that we ask for.
const LARGEST_ANSWER: usize = 256 << 20;

pub(crate) type Form<'a> = Vec<(&'a str, String)>;

pub trait Observer: Send + Sync {
    /// Asked just before each write is sent.
    fn may_write(&self) -> bool;
    fn finished(&self, call: &'static str, wrote: bool, outcome: Result<(), &Error>, took: Duration);
}

pub struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    key: ApiKey,
    observer: Arc<dyn Observer>,
}

impl Client {
    /// Honours `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.
    pub fn new(
        endpoint: Endpoint,
        key: ApiKey,
        trust: &Trust,
        timeout: Duration,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, String> {
        // A redirect could carry the key elsewhere, and turns a POST into a GET.
        let http =
            reqwest::Client::builder().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT).timeout(timeout);
        let http = match trust {
            // Loading the system's roots fails on a host that has none, and plain HTTP does not need them.
            Trust::SystemRoots if endpoint.to_string().starts_with("http:") => http.tls_certs_only([]),
            Trust::SystemRoots => http,
            Trust::Authorities(pem) => {
                let roots = Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes()).ok();
                http.tls_certs_only(roots.filter(|roots| !roots.is_empty()).ok_or("the CA is not a PEM certificate")?)
            }
            Trust::Anything => http.tls_danger_accept_invalid_certs(true),
        };
        let http = http.user_agent(concat!("corten/", env!("CARGO_PKG_VERSION"))).build();
        Ok(Self { http: http.map_err(|error| Error::transport(error).to_string())?, endpoint, key, observer })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        name: &'static str,
        method: Method,
        path: &str,
        form: Form<'_>,
    ) -> Result<T, Error> {
        let (started, writes) = (Instant::now(), method != Method::GET);
        let request = self.http.request(method, format!("{}/api/2.0/{path}", self.endpoint));
        let request = if writes { request.form(&form) } else { request.query(&form) };
        if writes && !self.observer.may_write() {
            return Err(Error::Withheld);
        }
        let mut outcome = exchange(request.header(AUTHORIZATION, self.key.authorization())).await;
        if matches!(&outcome, Err(Error::NotTheApi(why)) if why == BARE_404) {
            let version = exchange::<Version>(self.http.get(format!("{}/api/2.0/version/", self.endpoint))).await;
            if version.is_ok_and(|it| it.release().is_some_and(|release| release < (3, 3))) {
                outcome = Err(Error::Refused { status: 404, message: "Not Found".into() });
            }
        }
        self.observer.finished(name, writes, outcome.as_ref().map(drop), started.elapsed());
        outcome
    }
}

async fn exchange<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Error> {
    let mut response = request.send().await.map_err(Error::transport)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::transport)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err(Error::NotTheApi("its answer is larger than 256 MiB".into()));
        }
    }
    if !response.status().is_success() {
        return Err(Error::answer(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&body)));
    }
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
        .map_err(|error| Error::NotTheApi(format!("its answer is not what MAAS sends: {error}")))
}
