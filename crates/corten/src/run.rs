//! `corten run`: wires the chosen providers into one manager.

use anyhow::Result;
use corten_contract::Workloads;
use corten_controller::{Manager, Settings, webhook};
use corten_provision::Fleet;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    connection::Connection,
    logging::Logging,
    provider::{Choice, HOST_KINDS, Provider},
    rivals,
};

#[derive(clap::Args)]
#[command(
    after_help = "MAAS_ENDPOINT and MAAS_API_KEY in the environment are the default MAAS credentials. Without them, \
                        the Secret capmaas-manager-bootstrap-credentials in the manager's namespace is."
)]
pub struct Run {
    #[command(flatten)]
    choice: Choice,
    /// With false, leave `hosts` and `tenants` to the Bare Metal Operator and Steward
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, value_name = "BOOL")]
    engines: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    maas: corten_maas::Settings,
    #[command(flatten)]
    metal3: corten_metal3::Settings,
    #[command(flatten)]
    servers: corten_provision::Settings,
    #[command(flatten)]
    steward: corten_steward::Settings,
    #[command(flatten)]
    tenants: corten_tenants::Settings,
}

impl Run {
    pub async fn execute(mut self) -> Result<()> {
        self.logging.start();
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        self.servers.boot_address.take_if(|host| *host == url::Host::<String>::Ipv4(std::net::Ipv4Addr::UNSPECIFIED));
        let mut providers = self.choice.providers();
        providers.retain(|provider| self.engines || !provider.is_optional());
        let descriptions: Vec<_> = providers.iter().map(|provider| provider.describe()).collect();
        let names: Vec<_> = descriptions.iter().map(|description| description.name).collect();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), providers = names.join(","), "starting");

        let mut manager = Manager::new(self.connection.config().await?, self.settings, names)?;
        let workloads = Workloads::new(&manager);
        let fleet = Fleet::start(&mut manager, self.servers, HOST_KINDS).await?;
        for (provider, description) in providers.into_iter().zip(&descriptions) {
            if description.is_engine
                && let Some(sign) = rivals::sign_of_another(&manager.kube, description).await?
            {
                tracing::warn!(
                    "not running {}: {sign} is not corten's, so another operator may be at work",
                    description.name
                );
                continue;
            }
            let wiring = &mut manager.wiring();
            match provider {
                Provider::Maas => corten_maas::wire(wiring, &workloads, self.maas.clone()),
                Provider::Metal3 => corten_metal3::wire(wiring, &workloads, self.metal3),
                Provider::Hosts => corten_hosts::wire(wiring, fleet.clone()),
                Provider::Ipam => corten_ipam::wire(wiring),
                Provider::Beskar7 => corten_beskar7::wire(wiring, &workloads, fleet.clone()),
                Provider::Steward => corten_steward::wire(wiring, self.steward.clone()),
                Provider::Tenants => corten_tenants::wire(wiring, self.tenants.clone()),
            }
        }
        let webhooks = webhook::router(
            descriptions.iter().flat_map(|description| &description.definitions),
            descriptions.iter().flat_map(|description| description.mutations),
        );
        drop(descriptions);
        let shutdown = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        manager.run(webhooks, shutdown).await
    }
}
