//! Stands between a manager and the API server, to record its calls and inject faults.

use anyhow::Result;
use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header, request::Parts},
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
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let access = Access { url: format!("http://{}", listener.local_addr()?), ..upstream.clone() };
        let (http, url) = (upstream.http(), upstream.url.clone());
        let router = faults.around(move |parts: Parts, body: Bytes| {
            let mut headers = parts.headers;
            headers.remove(header::HOST);
            forward(http.request(parts.method, format!("{url}{}", parts.uri)).headers(headers).body(body))
        });
        Ok(Self { access, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
    }
}

async fn forward(request: reqwest::RequestBuilder) -> Response {
    match request.send().await {
        Ok(answer) => (answer.status(), Body::from_stream(answer.bytes_stream())).into_response(),
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
