//! What the manager itself fetches for users: documents, installers, and `file://` URLs, which stay inside one folder.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, Read, Write},
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use corten_agent_protocol::{Route, shown};
use corten_controller::Wait;
use corten_download::{Chunks, Client, is_packed, unpacked};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;

use super::piece::{Piece, Remote};

const LONGEST_DOCUMENT: u64 = 256 << 10;
const LARGEST_COPY: u64 = 20 << 30;
const FOR_A_COPY: Duration = Duration::from_secs(3600);
const AT_ONCE: usize = 4;
/// After that, a URL is looked at afresh. One that has failed is sooner.
const FRESH: Duration = Duration::from_secs(600);
const FAILURE_STANDS: Duration = Duration::from_secs(2);

type Opening = Shared<BoxFuture<'static, (Result<Piece, String>, Instant)>>;

#[derive(Clone)]
pub struct Sources {
    client: Client,
    folder: Option<PathBuf>,
    isos: Arc<Mutex<HashMap<String, Opening>>>,
    copies: Arc<Semaphore>,
    /// Each fetch has a thread and its buffers.
    fetches: Arc<Semaphore>,
}

/// A file inside `folder`. Neither `..` nor a link may lead out, and hidden files stay hidden.
pub fn confined(folder: &Path, relative: &Path) -> Option<File> {
    let is_plain =
        |part: Component| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    let file = relative.components().all(is_plain).then(|| folder.join(relative))?.canonicalize().ok()?;
    (file.is_file() && file.starts_with(folder.canonicalize().ok()?)).then(|| File::open(file).ok())?
}

impl Sources {
    pub fn new(route: &Route, folder: Option<PathBuf>) -> Result<Self> {
        let [copies, fetches] = [AT_ONCE; 2].map(|count| Semaphore::new(count).into());
        Ok(Self {
            client: Client::new(route)?,
            folder: folder.map(std::path::absolute).transpose()?,
            isos: Arc::default(),
            copies,
            fetches,
        })
    }

    /// `None` for a URL of another scheme.
    pub fn local(&self, url: &str) -> Option<Result<File>> {
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "file")?;
        let Some(folder) = &self.folder else {
            return Some(Err(anyhow!("file:// URLs need the manager's flag --file-folder")));
        };
        let file = url.to_file_path().ok().and_then(|path| confined(folder, path.strip_prefix(folder).ok()?));
        Some(file.with_context(|| format!("{url} is not a file in the manager's folder {}", folder.display())))
    }

    pub async fn document(&self, url: &str) -> Result<Vec<u8>, String> {
        let (this, url) = (self.clone(), url.to_owned());
        let read = move || {
            let Some(file) = this.local(&url) else { return this.client.document(&url, LONGEST_DOCUMENT) };
            let file = Piece::file(file?)?;
            ensure!(file.length() <= LONGEST_DOCUMENT, "{url} is over {} KiB", LONGEST_DOCUMENT >> 10);
            Ok(file.read_blocking()?.into())
        };
        let _turn = self.fetches.acquire().await;
        tokio::task::spawn_blocking(read).map(|joined| joined?).await.map_err(|error| format!("{error:#}"))
    }

    /// Hosts that ask for one URL share the answer, and the fetch goes on if they stop waiting.
    pub async fn iso(&self, url: &str) -> Result<Piece, Wait> {
        self.forget_old();
        let open = || {
            let (this, url) = (self.clone(), url.to_owned());
            let opening = tokio::spawn(async move {
                let _turn = this.copies.clone().acquire_owned().await;
                tokio::task::spawn_blocking(move || this.open_iso(&url)).await?
            });
            opening
                .map(|joined| {
                    (
                        joined.unwrap_or_else(|error| Err(error.into())).map_err(|error| format!("{error:#}")),
                        Instant::now(),
                    )
                })
                .boxed()
                .shared()
        };
        let opening = self.isos.lock().entry(url.into()).or_insert_with(open).clone();
        opening.await.0.map_err(|why| Wait::fault("ImageUnavailable", format!("The manager {why}")))
    }

    pub fn forget_old(&self) {
        let is_fresh =
            |(opened, at): (Result<_, _>, Instant)| at.elapsed() < if opened.is_ok() { FRESH } else { FAILURE_STANDS };
        self.isos.lock().retain(|_, opening| opening.clone().now_or_never().is_none_or(is_fresh));
    }

    fn open_iso(&self, url: &str) -> Result<Piece> {
        let packed = match self.local(url).transpose().context("cannot open the image")? {
            Some(file) => {
                let whole = Piece::file(file.try_clone()?)?;
                if !is_packed(&whole.part(0..512).read_blocking()?) {
                    return Ok(whole);
                }
                Chunks::of(file)
            }
            None => match self.client.part(url, 0..512)?.filter(|(start, _)| !is_packed(start)) {
                Some((_, version)) if let Some(length) = version.split(' ').next().and_then(|it| it.parse().ok()) => {
                    return Ok(Piece::remote(Remote { client: self.client.clone(), url: url.into(), version }, length));
                }
                _ => self.client.open(url)?.bytes,
            },
        };
        copy(packed)
            .with_context(|| format!("cannot keep a copy of {} in {}", shown(url), std::env::temp_dir().display()))
    }
}

/// To a file with no name, which goes with its last use, or with the manager.
fn copy(packed: Chunks) -> Result<Piece> {
    let (mut file, mut stream, start) = (tempfile::tempfile()?, unpacked(packed)?.take(LARGEST_COPY), Instant::now());
    while let chunk @ [_, ..] = stream.fill_buf()? {
        ensure!(start.elapsed() < FOR_A_COPY, "it takes over an hour");
        let length = file.write(chunk)?;
        stream.consume(length);
    }
    ensure!(stream.limit() > 0, "it is over {} GiB", LARGEST_COPY >> 30);
    Ok(Piece::file(file)?)
}
