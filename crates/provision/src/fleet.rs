//! What the hosts of every kind share.

use std::sync::Arc;

use anyhow::Result;
use corten_api::Kind;
use corten_controller::{Leadership, Line, Manager, Secrets};
use corten_redfish::{Pool, Timing};

use crate::{Settings, boot::BootServer, registry::Registry};

/// Hosts that may be talking to their BMCs at once. Dead BMCs take up places, so there are many.
const AT_ONCE: usize = 64;

pub struct Fleet {
    pub(crate) settings: Settings,
    pub(crate) bundle: Option<Arc<str>>,
    pub(crate) pool: Pool,
    pub(crate) line: Arc<Line>,
    pub(crate) boot: Arc<BootServer>,
    pub(crate) registry: Registry,
    pub(crate) secrets: Secrets,
    pub(crate) leadership: Leadership,
}

impl Fleet {
    /// `kinds` are all that stand for servers, also those that another manager runs.
    pub async fn start(manager: &mut Manager, settings: Settings, kinds: &'static [Kind]) -> Result<Arc<Self>> {
        let timing = Timing {
            request: settings.bmc_timeout,
            pause: settings.bmc_step_interval,
            lockout: settings.bmc_login_pause,
        };
        let fleet = Arc::new(Self {
            bundle: settings.bmc_ca.as_deref().map(Into::into),
            pool: Pool::new(timing),
            line: Line::new(AT_ONCE),
            boot: BootServer::start(manager, &settings).await?,
            registry: Registry::new(manager, kinds),
            secrets: manager.secrets.clone(),
            leadership: manager.leadership.clone(),
            settings,
        });
        let leaving = fleet.clone();
        manager.on_shutdown(async move { leaving.pool.log_out().await });
        Ok(fleet)
    }

    /// Fetches a small file, such as an installer's configuration.
    pub async fn document(&self, url: &str) -> Result<Vec<u8>, String> {
        self.boot.sources.document(url).await
    }
}
