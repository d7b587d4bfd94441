//! MAAS's side of HTTP: forms, OAuth and the shapes of errors.

use std::collections::HashMap;

use axum::{
    body::Bytes,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::State;

pub struct Reply {
    pub status: u16,
    /// A string is sent as plain text.
    pub body: Value,
}

pub type Answer = Result<Value, Reply>;

pub fn refuse<T>(status: u16, text: impl Into<String>) -> Result<T, Reply> {
    Err(Reply { status, body: Value::String(text.into()) })
}

pub fn invalid<T>(field: &str, text: impl Into<String>) -> Result<T, Reply> {
    Err(Reply { status: 400, body: json!({ field: [text.into()] }) })
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        match self.body {
            Value::String(text) => (status, text).into_response(),
            body => (status, axum::Json(body)).into_response(),
        }
    }
}

pub struct Call {
    pub method: String,
    pub host: String,
    pub path: String,
    pub op: Option<String>,
    /// The query of a GET, or the body of anything else.
    pub form: Vec<(String, String)>,
    pub user: Option<String>,
    authorization: HashMap<String, String>,
}

impl Call {
    pub async fn read(parts: &Parts, body: Bytes) -> Self {
        let header = |name: &str| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let decode = |text: &[u8]| form_urlencoded::parse(text).into_owned().collect::<Vec<_>>();
        let query = decode(parts.uri.query().unwrap_or_default().as_bytes());
        let mut form = match multer::parse_boundary(header("content-type")) {
            _ if parts.method == "GET" => query.clone(),
            Ok(boundary) => multipart(body, boundary).await,
            Err(_) => decode(&body),
        };
        let op = query.iter().chain(&form).find(|(name, _)| name == "op").map(|(_, op)| op.clone());
        form.retain(|(name, _)| name != "op");
        let fields = header("authorization").trim_start_matches("OAuth ").split(',');
        let authorization = fields.flat_map(|field| decode(field.trim().replace('"', "").as_bytes())).collect();
        Self {
            method: parts.method.to_string(),
            host: header("host").into(),
            path: parts.uri.path().into(),
            op,
            form,
            user: None,
            authorization,
        }
    }

    /// A request with no nonce counts as unsigned.
    pub fn sign_in(&mut self, state: &mut State) -> Result<(), Reply> {
        let field = |name: &str| self.authorization.get(&format!("oauth_{name}")).map_or("", String::as_str);
        if field("nonce").is_empty() {
            return Ok(());
        }
        let key =
            format!("{}:{}:{}", field("consumer_key"), field("token"), field("signature").trim_start_matches('&'));
        let Some(user) = state.keys.get(&key) else { return refuse(401, "Authorization Error: Invalid API key.") };
        if field("timestamp").parse::<i64>().unwrap_or(0) < jiff::Timestamp::now().as_second() - 300 {
            return refuse(401, "Authorization Error: 'Expired timestamp'");
        }
        if !state.nonces.insert(field("nonce").into()) {
            return refuse(401, "Authorization Error: 'Nonce already used'");
        }
        self.user = Some(user.clone());
        Ok(())
    }

    pub fn all(&self, wanted: &str) -> Vec<&str> {
        self.form.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.as_str()).collect()
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    pub fn is_admin(&self) -> bool {
        self.user.as_deref() == Some("admin")
    }
}

async fn multipart(body: Bytes, boundary: String) -> Vec<(String, String)> {
    let mut parts = multer::Multipart::new(futures::stream::iter([Ok::<_, std::io::Error>(body)]), boundary);
    let mut form = Vec::new();
    while let Ok(Some(field)) = parts.next_field().await {
        let name = field.name().unwrap_or_default().to_owned();
        let encoded = field.headers().get("content-transfer-encoding").is_some_and(|encoding| encoding == "base64");
        let text = field.text().await.unwrap_or_default();
        let decoded =
            encoded.then(|| BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_default());
        form.push((name, decoded.map_or(text, |bytes| String::from_utf8_lossy(&bytes).into())));
    }
    form
}
