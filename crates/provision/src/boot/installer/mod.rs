//! Stock installers. They do not trust our CA, so their secrets are on the medium, which only the BMC fetches.

mod loaders;
mod view;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use corten_agent_protocol::{Drive, Files, shown};
use corten_api::Key;
use corten_controller::{Wait, Waker};
use futures::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};
use view::View;

use super::{BootServer, Purpose, directory::Booting, piece::Piece, ranges::respond};
use crate::Contents;

const ISO: &str = "application/x-iso9660-image";
/// How long a view is kept after its last use. It can be made again.
const IDLE: Duration = Duration::from_secs(300);
/// How long a pass waits for an ISO, before it says that it is waiting.
const PROMPT: Duration = Duration::from_secs(1);

/// How an installer is told what to do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// For its kernel. With none, the ISO is served as it is.
    pub arguments: String,
    /// Added to the medium.
    pub files: Files,
    /// Added to the initramfs.
    pub initrd: Files,
    /// Takes the place of the medium's label.
    pub label: Option<String>,
    /// Holds no secret, and is served over plain HTTP at the URL that stands for `{script}` in the arguments.
    pub script: Option<String>,
    /// A second medium, for an ISO that is not changed.
    pub volume: Option<Drive>,
}

/// By boot.
#[derive(Default)]
pub struct Views(Mutex<HashMap<Key, (Arc<View>, Instant)>>);

/// What goes into the BMC's drives.
pub struct Media {
    pub urls: Vec<String>,
    /// How many of them it must take.
    pub needed: usize,
}

pub fn media_router() -> Router<Arc<BootServer>> {
    Router::new().route("/i/{file}", get(medium))
}

pub fn script_router() -> Router<Arc<BootServer>> {
    Router::new().route("/s/{secret}", get(script))
}

async fn medium(State(server): State<Arc<BootServer>>, Path(file): Path<String>, headers: HeaderMap) -> Response {
    let (secret, ending) = file.split_once(['.', '-']).unwrap_or_default();
    let Some(booting) = server.find(secret, Purpose::Installer, &Waker::nobody()).await else {
        return StatusCode::NOT_FOUND.into_response();
    };
    match (server.view(&booting).await.as_deref(), ending) {
        (Ok(view), "iso") => respond(view.medium.clone(), ISO, &headers),
        (Ok(View { volume: Some((volume, _)), .. }), "2.iso") => respond(volume.clone(), ISO, &headers),
        (Ok(_), _) => StatusCode::NOT_FOUND.into_response(),
        (Err(wait), _) => {
            tracing::warn!(host = %booting.host.meta().key(), "cannot serve the installer: {}", wait.message);
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
    }
}

async fn script(State(server): State<Arc<BootServer>>, Path(secret): Path<String>) -> Result<String, StatusCode> {
    let booting = server.find(&secret, Purpose::Script, &Waker::nobody()).await.ok_or(StatusCode::NOT_FOUND)?;
    match booting.host.contents().await {
        Ok(Contents::Installer { setup, .. }) => setup.script.ok_or(StatusCode::NOT_FOUND),
        _ => Err(StatusCode::SERVICE_UNAVAILABLE),
    }
}

impl BootServer {
    /// Whether a view of it can be made, so that a wrong ISO costs no boot.
    pub async fn try_installer(&self, url: &str, setup: Box<Setup>) -> Result<(), Wait> {
        let fetching = || {
            Wait::on(
                "FetchingImage",
                format!("The manager is fetching {}, since it cannot read it in parts", shown(url)),
            )
        };
        let stock = timeout(PROMPT, self.sources.iso(url)).await.map_err(|_| fetching())??;
        make_view(stock, url, setup, String::new()).await.map(drop)
    }

    async fn view(&self, booting: &Booting) -> Result<Arc<View>, Wait> {
        let id = &booting.key();
        if let Some((view, used)) = self.views.0.lock().get_mut(id) {
            *used = Instant::now();
            return Ok(view.clone());
        }
        let Contents::Installer { url, setup } = booting.host.contents().await? else {
            return Err(Wait::fault("InvalidImage", "The host no longer names an installer"));
        };
        let script_url = format!("{}/s/{}", self.plain_url(), self.secret(id, Purpose::Script).await);
        let view = Arc::new(make_view(self.sources.iso(&url).await?, &url, setup, script_url).await?);
        self.views.0.lock().insert(id.clone(), (view.clone(), Instant::now()));
        Ok(view)
    }

    pub async fn installer_media(&self, boot: &Key) -> Result<Media, Wait> {
        let expired =
            || Wait::fault("InstallTimedOut", "The installer's medium has expired; delete the Machine to try again");
        let booting = self.look_up(boot.name(), &Waker::nobody()).await.into_iter().find(|it| it.key() == *boot);
        let view = self.view(&booting.ok_or_else(expired)?).await?;
        let base = if self.settings.installer_media_over_http { self.plain_url() } else { self.secure_url() };
        let start = format!("{base}/i/{}", self.secret(boot, Purpose::Installer).await);
        let urls = [format!("{start}.iso")].into_iter().chain(view.volume.as_ref().map(|_| format!("{start}-2.iso")));
        Ok(Media { urls: urls.collect(), needed: 1 + usize::from(matches!(view.volume, Some((_, true)))) })
    }
}

impl Views {
    pub fn forget_idle(&self) {
        self.0.lock().retain(|_, (_, used)| used.elapsed() < IDLE);
    }
}

async fn make_view(stock: Piece, url: &str, setup: Box<Setup>, script_url: String) -> Result<View, Wait> {
    let made = tokio::task::spawn_blocking(move || View::of(stock, &setup, &script_url)).map(|joined| joined?).await;
    made.map_err(|error| Wait::fault("InvalidImage", format!("Cannot boot {}: {error:#}", shown(url))))
}
