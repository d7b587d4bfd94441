//! Stands between a manager and the API server, to record its calls and inject faults.

use std::sync::Arc;

use anyhow::Result;
use axum::{
    body::{Body, Bytes},
    http::{StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Response},
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::Access;
use crate::faults::Faults;

pub struct Proxy {
    pub access: Access,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    pub async fn start(upstream: &Access, faults: &Faults) -> Result<Self> {
        Self::rewriting(upstream, faults, ToString::to_string).await
    }

    /// Under `/NAME` it looks like a cluster that has only the Node of that name.
    pub async fn of_single_nodes(upstream: &Access) -> Result<Self> {
        Self::rewriting(upstream, &Faults::default(), |uri| {
            let (node, path) = uri.path()[1..].split_once('/').unwrap_or_default();
            let only =
                if path.ends_with("/nodes") { format!("fieldSelector=metadata.name%3D{node}&") } else { String::new() };
            format!("/{path}?{only}{}", uri.query().unwrap_or_default())
        })
        .await
    }

    async fn rewriting(upstream: &Access, faults: &Faults, target: fn(&Uri) -> String) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let access = Access { url: format!("http://{}", listener.local_addr()?), ..upstream.clone() };
        let (http, upstream) = (upstream.http(), Arc::new(upstream.clone()));
        let router = faults.around(move |parts: Parts, body: Bytes| {
            let mut headers = parts.headers;
            headers.remove(header::HOST);
            // Go's client sends no token without TLS.
            headers.remove(header::AUTHORIZATION);
            let request = http.request(parts.method, format!("{}{}", upstream.url, target(&parts.uri)));
            forward(request.headers(headers).bearer_auth(&upstream.token).body(body))
        });
        Ok(Self { access, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
    }
}

async fn forward(request: reqwest::RequestBuilder) -> Response {
    match request.send().await {
        Ok(answer) => {
            let format = answer.headers().get(header::CONTENT_TYPE).cloned().map(|it| [(header::CONTENT_TYPE, it)]);
            (answer.status(), format, Body::from_stream(answer.bytes_stream())).into_response()
        }
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
