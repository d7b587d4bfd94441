//! What servers boot from. There is one boot image, and each boot sees it with its own ticket in the place kept for that.

use std::{
    collections::HashMap,
    fs::File,
    ops::Range,
    path::{Component, Path as FilePath},
    sync::Arc,
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::{Path, Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use corten_agent_protocol::{TICKET_FILE, Ticket};
use corten_controller::Waker;

use super::{
    BootServer, Purpose,
    directory::Booting,
    iso9660,
    ranges::{Piece, respond},
};
use crate::Method;

const TICKET: &str = "ticket";
const BINARY: &str = "application/octet-stream";
/// UEFI's HTTP boot goes by this.
const ISO: &str = "application/vnd.efi-iso";
const FROM_DISK: &str = "#!ipxe\necho corten: booting from the disk\niseq ${platform} efi || sanboot --no-describe --drive 0x80 ||\nexit 1\n";

pub struct BootImage {
    file: Arc<File>,
    length: u64,
    files: HashMap<String, Range<u64>>,
}

impl BootImage {
    pub fn open(path: &FilePath) -> Result<Self> {
        let file = File::open(path)?;
        let (length, files) = (file.metadata()?.len(), iso9660::top_files(&file)?);
        ensure!(files.contains_key(TICKET), "it is not corten's boot image");
        ensure!(files.values().all(|extent| extent.end <= length), "it is cut short");
        Ok(Self { file: file.into(), length, files })
    }

    pub fn file(&self, name: &str) -> Option<Piece> {
        Some(self.part(self.files.get(name)?.clone()))
    }

    fn part(&self, range: Range<u64>) -> Piece {
        Piece::File(self.file.clone(), range)
    }
}

pub fn router(server: Arc<BootServer>) -> Router {
    let router = Router::new().route("/b/{file}", get(boot_file)).route("/ipxe", get(script));
    router.route("/images/{*path}", get(image)).with_state(server)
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
        ("iso", ..) => {
            respond(vec![image.part(0..place.start), ticket, image.part(place.end..image.length)], ISO, &headers)
        }
        ("vmlinuz", Some(kernel), _) => respond(vec![kernel], BINARY, &headers),
        ("initrd", _, Some(initrd)) => respond(vec![initrd, ticket], BINARY, &headers),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl BootServer {
    /// A cpio archive of `size` bytes, which the kernel unpacks after the initramfs.
    async fn ticket(&self, booting: &Booting, size: usize) -> Result<Piece, String> {
        let ticket = Ticket {
            manager: self.url("https", self.settings.boot_https_port),
            authority: self.authority().await.certificate,
            token: self.secret(&booting.boot.id, Purpose::Token).await,
            issued: booting.boot.since.as_second(),
            network: booting.host.network().await.map_err(|wait| wait.message)?,
        };
        let json = serde_json::to_vec(&ticket).map_err(|error| error.to_string())?;
        let mut archive = Vec::with_capacity(size);
        for (name, mode, content) in [(TICKET_FILE, 0o100600, &json[..]), ("TRAILER!!!", 0, &[])] {
            let fields =
                [0, mode, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0].map(|it| format!("{it:08X}"));
            for part in [format!("070701{}{name}\0", fields.concat()).as_bytes(), content] {
                archive.extend_from_slice(part);
                archive.resize(archive.len().next_multiple_of(4), 0);
            }
        }
        if archive.len() > size {
            return Err(format!("the agent's network data does not fit in {size} bytes"));
        }
        archive.resize(size, 0);
        Ok(Piece::Bytes(archive.into()))
    }
}

async fn script(State(server): State<Arc<BootServer>>, Query(query): Query<HashMap<String, String>>) -> String {
    let Some(mac) = query.get("mac") else {
        return format!("#!ipxe\nchain --replace {}/ipxe?mac=${{netX/mac}}\n", server.plain_url());
    };
    let booting = server.find_by_mac(mac).await.filter(|booting| booting.method == Method::Network);
    let (Some(booting), Ok(image)) = (booting, &server.image) else { return FROM_DISK.into() };
    let arguments = match image.file("cmdline") {
        Some(file) => file.clone().read(0..file.length()).await.unwrap_or_default(),
        None => Default::default(),
    };
    let (url, arguments) = (server.boot_url(&booting.boot.id).await, String::from_utf8_lossy(&arguments));
    format!(
        "#!ipxe\nkernel {url}.vmlinuz initrd=initrd {}\ninitrd --name initrd {url}.initrd\nboot\n",
        arguments.trim()
    )
}

async fn image(State(server): State<Arc<BootServer>>, Path(path): Path<String>, headers: HeaderMap) -> Response {
    let is_plain =
        |part: Component| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    let open = || {
        let folder =
            server.settings.image_folder.as_ref().filter(|_| FilePath::new(&path).components().all(is_plain))?;
        // A link may not lead out of the folder either.
        let file = folder.join(&path).canonicalize().ok().filter(|file| file.is_file())?;
        let file = file.starts_with(folder.canonicalize().ok()?).then(|| File::open(file).ok())??;
        let length = file.metadata().ok()?.len();
        Some(Piece::File(file.into(), 0..length))
    };
    open().map_or(StatusCode::NOT_FOUND.into_response(), |file| respond(vec![file], BINARY, &headers))
}
