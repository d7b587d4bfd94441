//! Servers for images. Like many, the web server ignores Range, unless the query is `?ranges`.

use std::{collections::HashMap, path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result};
use axum::{Router, body::Bytes, http::StatusCode, response::IntoResponse};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::disks;
use crate::{
    faults::Faults,
    network::{accept_tunnel, open_tunnel},
    pki::Pair,
    process::{Process, free_port, poll, scratch},
    tools,
};

pub struct Images {
    pub url: String,
    pub faults: Faults,
    router: Router,
    files: Arc<Mutex<HashMap<String, Bytes>>>,
    tasks: Mutex<Vec<AbortOnDropHandle<std::io::Result<()>>>>,
}

impl Images {
    pub async fn start() -> Result<Self> {
        let (faults, files) = (Faults::default(), Arc::<Mutex<HashMap<String, Bytes>>>::default());
        let served = files.clone();
        let router = faults.around(move |request, _| {
            let file = served.lock().get(&request.uri.path()[1..]).cloned();
            let range =
                request.headers.get("range").filter(|_| request.uri.query() == Some("ranges")).and_then(|text| {
                    let (first, last) = text.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
                    first.parse::<usize>().ok().zip(last.parse::<usize>().ok())
                });
            async move {
                let (Some(file), Some((first, last))) = (&file, range) else {
                    return file.ok_or(StatusCode::NOT_FOUND).into_response();
                };
                let last = last.min(file.len() - 1);
                let sent = [("content-range", format!("bytes {first}-{last}/{}", file.len()))];
                (StatusCode::PARTIAL_CONTENT, sent, file.slice(first..=last)).into_response()
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let task = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router.clone()).into_future()));
        Ok(Self { url, faults, router, files, tasks: vec![task].into() })
    }

    /// The URL of the same files over TLS.
    pub fn secure(&self, certificate: &Pair) -> Result<String> {
        let (url, task) = certificate.serve(self.router.clone())?;
        self.tasks.lock().push(task);
        Ok(url)
    }

    /// The URL of a proxy that tunnels to this machine only, and where it has been asked to.
    pub async fn proxy(&self) -> Result<(String, Arc<Mutex<Vec<String>>>)> {
        let (listener, asked) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Vec<String>>>::default());
        let (url, noted) = (format!("http://{}", listener.local_addr()?), asked.clone());
        let tunnel = async |client, noted: Arc<Mutex<Vec<String>>>| {
            let (mut client, endpoint) = accept_tunnel(client).await?;
            let port: u16 = endpoint.rsplit(':').next().unwrap_or_default().parse()?;
            noted.lock().push(endpoint);
            open_tunnel(&mut client, port).await
        };
        self.tasks.lock().push(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::spawn(tunnel(listener.accept().await?.0, noted.clone()));
            }
        })));
        Ok((url, asked))
    }

    /// Returns its URL.
    pub fn publish(&self, name: &str, content: impl Into<Bytes>) -> String {
        self.files.lock().insert(name.into(), content.into());
        format!("{}/{name}", self.url)
    }

    /// Publishes the disk image of a system of this name, and returns its `url` and `checksum`.
    pub fn system(&self, name: &str) -> Value {
        let image = disks::system_image(name);
        json!({ "checksum": disks::sha256(&image), "url": self.publish(&format!("{name}.raw"), image) })
    }
}

/// Returns the URL of the folder, with a login in it.
pub async fn serve_ftp(folder: &Path) -> Result<(String, Process)> {
    let (port, mut python) = (free_port(), Command::new(tools::program("python")));
    python.args(["-m", "pyftpdlib", "-i127.0.0.1", "-ume", "-Pftp-password@", &format!("-p{port}"), "-d"]).arg(folder);
    let server = Process::spawn(&mut python, scratch("ftp")?.join("log"))?;
    poll(async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok())
        .await
        .with_context(|| server.log())?;
    Ok((format!("ftp://me:ftp-password%40@127.0.0.1:{port}"), server))
}
