//! A real etcd with TLS, as a DataStore.

use std::process::Command;

use anyhow::Result;
use axum::{
    body::Body,
    http::{Response, StatusCode, header},
    response::IntoResponse,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    faults::Faults,
    kubernetes::{Access, Etcd},
    pki::Pair,
    process::{Process, free_port, scratch, write},
};

pub struct DataStore {
    pub endpoint: String,
    pub authority: Pair,
    pub root: Pair,
    pub process: Process,
    relay: Option<AbortOnDropHandle<std::io::Result<()>>>,
}

impl DataStore {
    /// Authentication is still off.
    pub async fn start() -> Result<Self> {
        let (folder, authority, endpoint) =
            (scratch("datastore")?, Pair::authority()?, format!("127.0.0.1:{}", free_port()));
        let (serving, root) = (authority.sign(&["localhost"])?, authority.sign_client("root")?);
        let mut command: Command = Etcd::command(&folder, &format!("https://{endpoint}"));
        command.args([
            "--client-cert-auth".into(),
            format!("--trusted-ca-file={}", write(&folder, "ca.crt", &authority.certificate)?),
            format!("--cert-file={}", write(&folder, "tls.crt", serving.certificate)?),
            format!("--key-file={}", write(&folder, "tls.key", serving.key)?),
        ]);
        let store = Self {
            endpoint,
            authority,
            root,
            process: Process::spawn(&mut command, folder.join("etcd.log"))?,
            relay: None,
        };
        store.process.ready(store.access().http().get(format!("https://{}/health", store.endpoint))).await?;
        Ok(store)
    }

    pub async fn protected() -> Result<Self> {
        let store = Self::start().await?;
        store.turn_authentication_on().await?;
        Ok(store)
    }

    pub async fn turn_authentication_on(&self) -> Result<()> {
        for (call, body) in [
            ("user/add", json!({ "name": "root", "options": { "no_password": true } })),
            ("user/grant", json!({ "user": "root", "role": "root" })),
            ("enable", json!({})),
        ] {
            self.call(&format!("auth/{call}"), body).await?;
        }
        Ok(())
    }

    /// etcd's JSON gateway, which takes no client certificate once authentication is on.
    pub async fn call(&self, path: &str, body: Value) -> Result<Value> {
        let request = self.access().http().post(format!("https://{}/v3/{path}", self.endpoint));
        Ok(serde_json::from_str(&request.body(body.to_string()).send().await?.error_for_status()?.text().await?)?)
    }

    pub fn object(&self, name: &str) -> Value {
        let pair = |pair: &Pair| {
            let content = |text: &str| json!({ "content": BASE64_STANDARD.encode(text) });
            json!({ "certificate": content(&pair.certificate), "privateKey": content(&pair.key) })
        };
        let tls = json!({ "certificateAuthority": pair(&self.authority), "clientCertificate": pair(&self.root) });
        let spec = json!({ "driver": "etcd", "endpoints": [self.endpoint], "tlsConfig": tls });
        json!({ "kind": "DataStore", "metadata": { "name": name }, "spec": spec })
    }

    /// Like `object`, but the manager's calls pass through `faults`, and on as root's.
    pub fn behind(&mut self, faults: &Faults, name: &str) -> Result<Value> {
        let (client, endpoint) = (self.access().builder().http2_prior_knowledge().build()?, self.endpoint.clone());
        let router = faults.around(move |mut parts, body| {
            parts.headers.remove(header::HOST);
            let request =
                client.post(format!("https://{endpoint}{}", parts.uri.path())).headers(parts.headers).body(body);
            async {
                let answer = request.send().await.map(|answer| Response::from(answer).map(Body::new));
                answer.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
            }
        });
        let ((url, relay), mut object) = (self.authority.sign(&[])?.serve(router)?, self.object(name));
        (self.relay, object["spec"]["endpoints"]) = (Some(relay), json!([url.trim_start_matches("https://")]));
        Ok(object)
    }

    fn access(&self) -> Access {
        let authority = self.authority.certificate.clone();
        Access { authority, client: Some(self.root.clone()), ..Access::default() }
    }
}

/// Every key in an etcd, among other bytes. It asks by gRPC, which does take a client certificate.
pub async fn stored_keys(etcd: &Access) -> Result<String> {
    // One frame: a range from the key 0 to no end, with keys only.
    const EVERY_KEY: &[u8] = b"\0\0\0\0\x08\x0a\x01\0\x12\x01\0\x40\x01";
    let request = etcd.builder().http2_prior_knowledge().build()?.post(format!("{}/etcdserverpb.KV/Range", etcd.url));
    let answer = request.header("content-type", "application/grpc").body(EVERY_KEY).send().await?.bytes().await?;
    anyhow::ensure!(!answer.is_empty(), "etcd refused to list its keys");
    Ok(String::from_utf8_lossy(&answer).into())
}
