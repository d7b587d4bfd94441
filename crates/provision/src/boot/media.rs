//! What servers boot from. There is one boot image, and each boot sees it with its own ticket in the place kept for that.

use std::{collections::HashMap, fs::File, ops::Range, path::Path as FilePath, sync::Arc};

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use corten_agent_protocol::{Files, TICKET_FILE, Ticket};
use corten_controller::Waker;

use super::{
    BootServer, Purpose, cpio, directory::Booting, iso9660::Volume, piece::Piece, ranges::respond, sources::confined,
};
use crate::Method;

const TICKET: &str = "ticket";
pub const BINARY: &str = "application/octet-stream";
/// UEFI's HTTP boot goes by this.
const ISO: &str = "application/vnd.efi-iso";
const FROM_DISK: &str = "#!ipxe\necho corten: booting from the disk\niseq ${platform} efi || sanboot --no-describe --drive 0x80 ||\nexit 1\n";

pub struct BootImage {
    whole: Piece,
    files: HashMap<String, Range<u64>>,
}

impl BootImage {
    pub fn open(path: &FilePath) -> Result<Self> {
        let whole = Piece::file(File::open(path)?)?;
        let (volume, length) = (Volume::open(whole.clone())?, whole.length());
        let top = volume.entries(&volume.trees[0], &volume.trees[0].root)?;
        let files: HashMap<_, _> = top.into_iter().map(|entry| (entry.name, entry.extent)).collect();
        ensure!(files.contains_key(TICKET), "it is not corten's boot image");
        ensure!(files.values().all(|extent| extent.end <= length), "it is cut short");
        Ok(Self { whole, files })
    }

    pub fn file(&self, name: &str) -> Option<Piece> {
        Some(self.whole.part(self.files.get(name)?.clone()))
    }
}

pub fn router() -> Router<Arc<BootServer>> {
    boot_router().route("/ipxe", get(script)).route("/images/{*path}", get(image))
}

pub fn boot_router() -> Router<Arc<BootServer>> {
    Router::new().route("/b/{file}", get(boot_file))
}

async fn boot_file(State(server): State<Arc<BootServer>>, Path(file): Path<String>, headers: HeaderMap) -> Response {
    let (secret, ending) = file.split_once('.').unwrap_or_default();
    let (Ok(image), Some(booting)) = (&server.image, server.find(secret, Purpose::Medium, &Waker::nobody()).await)
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let place = image.files[TICKET].clone();
    let ticket = match server.ticket(&booting, (place.end - place.start) as usize).await {
        Ok(ticket) => ticket,
        Err(why) => {
            tracing::warn!(host = %booting.host.meta().key(), "cannot serve the boot medium: {why}");
            return (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
        }
    };
    match (ending, image.file("vmlinuz"), image.file("initrd")) {
        ("iso", ..) => respond(
            vec![image.whole.part(0..place.start), ticket, image.whole.part(place.end..u64::MAX)],
            ISO,
            &headers,
        ),
        ("vmlinuz", Some(kernel), _) => respond(vec![kernel], BINARY, &headers),
        ("initrd", _, Some(initrd)) => respond(vec![initrd, ticket], BINARY, &headers),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl BootServer {
    /// A cpio archive of `size` bytes, which the kernel unpacks after the initramfs.
    async fn ticket(&self, booting: &Booting, size: usize) -> Result<Piece, String> {
        let ticket = Ticket {
            manager: self.secure_url(),
            authority: self.authority().await.certificate,
            token: self.secret(&booting.key(), Purpose::Token).await,
            issued: booting.boot.since.as_second(),
            network: booting.host.network().await.map_err(|wait| wait.message)?,
        };
        let json = serde_json::to_vec(&ticket).map_err(|error| error.to_string())?;
        let mut archive = cpio::archive(&Files::default().with(TICKET_FILE, json));
        if archive.len() > size {
            return Err(format!("the agent's network data does not fit in {size} bytes"));
        }
        archive.resize(size, 0);
        Ok(archive.into())
    }
}

async fn script(State(server): State<Arc<BootServer>>, Query(query): Query<HashMap<String, String>>) -> String {
    let Some(mac) = query.get("mac") else {
        return format!("#!ipxe\nchain --replace {}/ipxe?mac=${{netX/mac}}\n", server.plain_url());
    };
    let booting = server.find_by_mac(mac).await.filter(|booting| booting.method == Method::Network);
    let (Some(booting), Ok(image)) = (booting, &server.image) else { return FROM_DISK.into() };
    let arguments = match image.file("cmdline") {
        Some(file) => file.read().await.unwrap_or_default(),
        None => Default::default(),
    };
    let (url, arguments) = (server.boot_url(&booting.key()).await, String::from_utf8_lossy(&arguments));
    format!(
        "#!ipxe\nkernel {url}.vmlinuz initrd=initrd {}\ninitrd --name initrd {url}.initrd\nboot\n",
        arguments.trim()
    )
}

async fn image(State(server): State<Arc<BootServer>>, Path(path): Path<String>, headers: HeaderMap) -> Response {
    send(server.settings.image_folder.as_ref().and_then(|folder| confined(folder, path.as_ref())), &headers)
}

pub fn send(file: Option<File>, headers: &HeaderMap) -> Response {
    let piece = file.and_then(|file| Piece::file(file).ok());
    piece.map_or(StatusCode::NOT_FOUND.into_response(), |piece| respond(vec![piece], BINARY, headers))
}
