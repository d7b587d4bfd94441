//! One MAAS, as one user sees it. Whatever many objects would each ask for is asked once here.

pub mod health;
pub mod images;
mod poller;
mod shortages;

use std::{sync::Arc, time::Duration};

use corten_api::{Spec, condition::Conditioned};
use corten_controller::{Leadership, Line, Manager, Pass, Wait, Waker};
use corten_maas_client::{Client, Error, Machine, SystemId};
use health::{Health, Metrics};
pub use poller::{Sighting, Watch};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::task::AbortOnDropHandle;

use crate::{Settings, credentials::Account};

/// What every region of this manager shares.
pub struct Common {
    settings: Settings,
    retry_interval: Duration,
    leadership: Leadership,
    metrics: Metrics,
}

impl Common {
    pub fn new(manager: &mut Manager, settings: Settings) -> Self {
        let metrics = Metrics::register(manager.registry());
        Self {
            settings,
            retry_interval: manager.settings.retry_interval,
            leadership: manager.leadership.clone(),
            metrics,
        }
    }
}

pub struct Region {
    pub client: Arc<Client>,
    pub poller: Arc<poller::Poller>,
    pub shortages: shortages::Shortages,
    pub limits: Arc<Limits>,
    common: Arc<Common>,
    health: Arc<Health>,
    user: OnceCell<String>,
    images: images::Images,
    _polling: AbortOnDropHandle<()>,
}

/// Shared by every key to one MAAS.
pub struct Limits {
    line: Arc<Line>,
    /// MAAS allocates one at a time, so a second request would only tie up one of its workers.
    pub allocating: Mutex<()>,
    /// A record is read, then replaced whole.
    pub editing_dns: Mutex<()>,
}

impl Region {
    pub fn new(account: Account, common: Arc<Common>, same_maas: Option<&Self>) -> Result<Self, String> {
        let settings = &common.settings;
        let health = Arc::new(Health::new(common.clone(), account.endpoint.clone()));
        let client =
            Arc::new(Client::new(account.endpoint, account.key, &account.trust, settings.timeout, health.clone())?);
        let poller = Arc::new(poller::Poller::new(client.clone(), settings));
        let limits = same_maas.map(|other| other.limits.clone()).unwrap_or_else(|| {
            Arc::new(Limits {
                line: Line::new(settings.concurrency.get()),
                allocating: Mutex::default(),
                editing_dns: Mutex::default(),
            })
        });
        Ok(Self {
            client,
            _polling: AbortOnDropHandle::new(tokio::spawn(poller.clone().run())),
            poller,
            shortages: Default::default(),
            limits,
            health,
            user: OnceCell::new(),
            images: Default::default(),
            common,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.common.settings
    }

    /// How often to look again for something that only MAAS knows of.
    pub fn retry_interval(&self) -> Duration {
        self.common.retry_interval
    }

    /// Every pass that calls MAAS takes a turn first, which is what bounds the requests in flight.
    pub fn turn<S: Spec<Status: Conditioned>>(&self, pass: &mut Pass<S>) -> Result<(), Wait> {
        self.health.spare_maas()?;
        let turn = pass.take_turn(&self.limits.line);
        turn.then_some(()).ok_or_else(|| {
            Wait::queued("WaitingForMaas", "Waiting for its turn to call MAAS, which serves a few machines at a time")
        })
    }

    /// Why MAAS could not be read when that was last tried.
    pub fn outage(&self, waker: &Waker) -> Result<(), Wait> {
        self.health.outage(waker)
    }

    /// Asks MAAS whether an outage is over.
    pub async fn probe<S: Spec<Status: Conditioned>>(&self, pass: &mut Pass<S>) -> Result<(), Wait> {
        self.user(pass).await?;
        if self.outage(&pass.waker).is_err() {
            self.turn(pass)?;
            self.client.whoami().await.map_err(self.failed("reach MAAS"))?;
        }
        Ok(())
    }

    /// The name of the key's user.
    pub async fn user<S: Spec<Status: Conditioned>>(&self, pass: &mut Pass<S>) -> Result<&str, Wait> {
        if !self.user.initialized() {
            self.turn(pass)?;
        }
        let ask = async || self.client.whoami().await.map(|user| user.username).map_err(self.failed("sign in"));
        self.user.get_or_try_init(ask).await.map(String::as_str)
    }

    /// Reads a server now, and tells everyone who watches it.
    pub async fn read(&self, id: &SystemId) -> Result<Sighting, Wait> {
        let sighting = self.client.machine(id).await.map_err(self.failed("read the server"))?.map(Arc::new);
        self.poller.note(id, sighting.clone());
        Ok(sighting)
    }

    /// Takes the answer to a write as the server's newest state.
    pub fn note(&self, server: Machine) -> Arc<Machine> {
        let server = Arc::new(server);
        self.poller.note(&server.system_id, Some(server.clone()));
        server
    }

    pub fn failed<'a>(&'a self, attempt: &'a str) -> impl Fn(Error) -> Wait + 'a {
        health::failed(&self.client, attempt)
    }
}
