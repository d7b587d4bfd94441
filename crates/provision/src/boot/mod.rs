//! The boot server. Every replica runs it, and it keeps nothing: what it serves follows from a host's record and the
//! CA that the replicas share, so a request may go to any of them, before or after a restart.

mod agents;
mod cpio;
mod dhcp;
mod directory;
mod installer;
mod iso9660;
mod media;
mod piece;
mod ranges;
mod sources;
mod tftp;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use corten_agent_protocol::Route;
use corten_api::{Key, Object};
use corten_controller::{Authority, Cache, Manager, Wait, Waker, bind};
use directory::{Booting, Directory, Shelf};
use installer::Views;
pub use installer::{Media, Setup};
use media::BootImage;
use parking_lot::RwLock;
use sources::Sources;

use crate::{
    Contents, HostKind, Settings,
    decide::{Start, Step},
    record::{BOOT_ID, Boot, Job, after},
    settings::Deadlines,
};

pub struct BootServer {
    room: agents::Room,
    settings: Settings,
    /// Or why no server can be booted.
    image: Result<BootImage, Wait>,
    authority: Authority,
    pub sources: Sources,
    views: Views,
    kinds: RwLock<Vec<Arc<dyn Directory>>>,
}

/// What a boot's ID is turned into a secret for.
#[derive(Clone, Copy)]
enum Purpose {
    /// Short, since BMCs refuse long URLs.
    Medium,
    Token,
    Installer,
    Script,
    File,
}

impl BootServer {
    pub async fn start(manager: &mut Manager, settings: &Settings) -> Result<Arc<Self>> {
        let path = settings.boot_image.display();
        let image = match &settings.boot_address {
            Some(_) => BootImage::open(&settings.boot_image).map_err(|error| {
                let message = format!("The manager cannot use {path} as its boot image: {error:#}. Put one there, or give --boot-image, and restart it");
                tracing::error!("{message}");
                Wait::fault("BootServerNotConfigured", message)
            }),
            None => Err(Wait::fault(
                "BootServerNotConfigured",
                "The manager cannot boot servers yet; give it --boot-address, the address at which BMCs and servers reach it",
            )),
        };
        let server = Arc::new(Self {
            settings: settings.clone(),
            image,
            authority: manager.authority(),
            sources: Sources::new(&route(settings), settings.file_folder.clone())?,
            views: Views::default(),
            kinds: RwLock::default(),
            room: Default::default(),
        });
        let Some(host) = &settings.boot_address else { return Ok(server) };
        if let Some(folder) = &settings.image_folder {
            ensure!(folder.is_dir(), "--image-folder {} is not a folder", folder.display());
        }

        let plain = bind((settings.boot_listen, settings.boot_http_port).into(), "--boot-http-port").await?;
        let installers = settings.installer_media_over_http.then(installer::media_router).unwrap_or_default();
        let open = media::router().merge(installer::script_router()).merge(installers);
        manager.serve_http(plain, open.with_state(server.clone()));
        let secure = bind((settings.boot_listen, settings.boot_https_port).into(), "--boot-https-port").await?;
        manager.serve_tls(
            secure,
            Some(host.to_string().trim_matches(['[', ']'])),
            agents::router().merge(media::boot_router()).merge(installer::media_router()).with_state(server.clone()),
        )?;
        manager.serve(server.clone().tidy());
        if let Some(port) = settings.tftp_port {
            manager.serve(tftp::serve(server.clone(), port).await?);
        }
        if settings.proxy_dhcp {
            manager.serve(dhcp::serve(server.clone()).await?);
        }
        Ok(server)
    }

    async fn tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(60)).await;
            self.views.forget_idle();
            self.sources.forget_old();
        }
    }

    /// Finds what is wrong with them as far as that needs no boot.
    pub async fn try_contents(&self, contents: Contents) -> Result<(), Wait> {
        match contents {
            Contents::Installer { url, setup } => self.try_installer(&url, setup).await,
            Contents::Written { image, .. } => {
                let opened = self.sources.local(&image.url).transpose();
                opened
                    .map(drop)
                    .map_err(|error| Wait::fault("ImageUnavailable", format!("Cannot open the image: {error:#}")))
            }
        }
    }

    pub fn add_kind<K: HostKind>(&self, kind: Arc<K>, hosts: Cache<Object<K::Spec>>) {
        self.kinds.write().push(Arc::new(Shelf::new(kind, hosts)));
    }

    pub fn is_set_up(&self) -> Result<(), Wait> {
        self.image.as_ref().map(drop).map_err(Wait::clone)
    }

    fn url(&self, scheme: &str, port: u16) -> String {
        format!(
            "{scheme}://{}:{port}",
            self.settings.boot_address.as_ref().map(ToString::to_string).unwrap_or_default()
        )
    }

    fn plain_url(&self) -> String {
        self.url("http", self.settings.boot_http_port)
    }

    fn secure_url(&self) -> String {
        self.url("https", self.settings.boot_https_port)
    }

    /// The URL that the boot's files are named from.
    async fn boot_url(&self, boot: &Key) -> String {
        format!("{}/b/{}", self.plain_url(), self.secret(boot, Purpose::Medium).await)
    }

    pub async fn medium_url(&self, boot: &Key) -> String {
        self.boot_url(boot).await + ".iso"
    }

    pub async fn secure_medium_url(&self, boot: &Key) -> String {
        self.medium_url(boot).await.replacen(&self.plain_url(), &self.secure_url(), 1)
    }

    /// A BMC may quote a URL in its complaint, and whoever has that has the boot's token, or the user's signature.
    pub fn redact(&self, mut wait: Wait, namespace: &str, step: &Step) -> Wait {
        let secret = match (step, &*self.authority.borrow()) {
            (Step::On(Start::Agent(id)), Some(authority)) => {
                derive(&authority.key, &Key::new(namespace, id), Purpose::Medium)
            }
            (Step::On(Start::Installer(id)), Some(authority)) => {
                derive(&authority.key, &Key::new(namespace, id), Purpose::Installer)
            }
            (Step::On(Start::Medium(url)), _) => url.split_once('?').map_or("", |(_, query)| query).into(),
            _ => String::new(),
        };
        if !secret.is_empty() {
            wait.message = wait.message.replace(&secret, "…");
        }
        wait
    }

    async fn authority(&self) -> corten_pki::Identity {
        let mut authority = self.authority.clone();
        let known = authority.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        match known {
            Some(known) => known,
            // The manager is stopping.
            None => std::future::pending().await,
        }
    }

    async fn secret(&self, boot: &Key, purpose: Purpose) -> String {
        derive(&self.authority().await.key, boot, purpose)
    }

    /// The boot that a URL or a token is for, if that is still under way.
    async fn find(&self, secret: &str, purpose: Purpose, waker: &Waker) -> Option<Booting> {
        let (key, mut found) = (self.authority().await.key, self.look_up(secret.get(..BOOT_ID)?, waker).await);
        found.retain(|it| {
            verify_slices_are_equal(secret.as_bytes(), derive(&key, &it.key(), purpose).as_bytes()).is_ok()
        });
        found.pop().filter(|_| found.is_empty())
    }

    /// The boot that we have started for this NIC, as long as no agent has taken its token.
    async fn find_by_mac(&self, mac: &str) -> Option<Booting> {
        let mac = corten_api::bmc::mac(&mac.replace('-', ":"))?;
        // Two hosts that name one MAC address cannot be told apart.
        let [booting] = self.look_up(&mac, &Waker::nobody()).await.try_into().ok()?;
        let is_anothers =
            self.kinds.read().iter().any(|kind| kind.has_nic_elsewhere(&mac, &booting.host.meta().namespace));
        Some(booting).filter(|booting| booting.heard.is_none() && !is_anothers)
    }

    async fn look_up(&self, name: &str, waker: &Waker) -> Vec<Booting> {
        let (kinds, mut found) = (self.kinds.read().clone(), Vec::new());
        for kind in kinds {
            found.extend(kind.find(Key::new("", name), waker.clone()).await);
        }
        let Deadlines { boot_timeout, install_timeout, .. } = self.settings.deadlines;
        let patience = |boot: &Boot| if boot.job == Job::Installer { install_timeout } else { boot_timeout };
        found.retain(|it| it.heard.is_some() || jiff::Timestamp::now() < after(it.boot.since, patience(&it.boot)));
        found
    }
}

fn route(settings: &Settings) -> Route {
    let Settings { image_ca, image_proxy, image_no_proxy, boot_address, .. } = settings.clone();
    let no_proxy = image_no_proxy.into_iter().chain(boot_address.map(|host| host.to_string())).collect();
    Route { authorities: image_ca.unwrap_or_default(), proxy: image_proxy.map(Into::into), no_proxy, tools: None }
}

/// With the namespace, since a user can write any ID into a host of their own.
fn derive(key: &str, boot: &Key, purpose: Purpose) -> String {
    let (word, digits) = match purpose {
        Purpose::Medium => ("medium", 24),
        Purpose::Installer => ("installer", 24),
        Purpose::Token => ("token", 32),
        Purpose::Script => ("script", 24),
        Purpose::File => ("file", 32),
    };
    format!("{}{}", boot.name(), &corten_pki::digest(&[key, word, boot.namespace(), boot.name()])[..digits])
}
