//! Which MAAS an object talks to, and as whom. A named Secret never falls back to, or mixes with, the default.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use corten_api::{Key, Resource, capi::Cluster, maas::MaasCluster};
use corten_controller::{Cache, Manager, Secrets, Wait, Waker};
use corten_maas_client::{ApiKey, Endpoint, Trust};
use parking_lot::Mutex;

use crate::{
    Settings,
    region::{Common, Region},
};

/// In the manager's namespace. The name is the one that the Go providers use.
pub const DEFAULT_SECRET: &str = "capmaas-manager-bootstrap-credentials";
pub const ENDPOINT: &str = "MAAS_ENDPOINT";
pub const API_KEY: &str = "MAAS_API_KEY";
const AUTHORITY: &str = "ca.crt";
const SKIP_VERIFICATION: &str = "MAAS_INSECURE_SKIP_TLS_VERIFY";

pub struct Account {
    pub endpoint: Endpoint,
    pub key: ApiKey,
    pub trust: Trust,
}

impl Account {
    pub fn read(field: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        Typed::read(field).parse()
    }
}

/// Credentials as they were typed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Typed {
    endpoint: Option<String>,
    key: Option<String>,
    authority: Option<String>,
    skip_verification: Option<String>,
}

impl Typed {
    fn read(field: impl Fn(&str) -> Option<String>) -> Self {
        let field = |name| field(name).filter(|value| !value.trim().is_empty());
        Self {
            endpoint: field(ENDPOINT),
            key: field(API_KEY),
            authority: field(AUTHORITY),
            skip_verification: field(SKIP_VERIFICATION),
        }
    }

    fn parse(&self) -> Result<Account, String> {
        fn field<T: std::str::FromStr<Err = &'static str>>(name: &str, text: &Option<String>) -> Result<T, String> {
            text.as_deref().ok_or("is missing").and_then(str::parse).map_err(|why| format!("{name} {why}"))
        }
        let skip = self.skip_verification.as_deref().map_or(Ok(false), |text| text.trim().to_lowercase().parse());
        let trust = match (skip.map_err(|_| format!("{SKIP_VERIFICATION} is neither true nor false"))?, &self.authority)
        {
            (true, _) => Trust::Anything,
            (false, Some(pem)) => Trust::Authorities(pem.clone()),
            (false, None) => Trust::SystemRoots,
        };
        Ok(Account { endpoint: field(ENDPOINT, &self.endpoint)?, key: field(API_KEY, &self.key)?, trust })
    }
}

/// Hands out one connection for each set of credentials, for as long as an object holds it.
pub struct Regions {
    secrets: Secrets,
    default_secret: Key,
    environment: Option<Typed>,
    common: Arc<Common>,
    open: Mutex<HashMap<Typed, Weak<Region>>>,
}

impl Regions {
    pub fn new(manager: &mut Manager, settings: Settings) -> Self {
        let environment = Typed::read(|name| std::env::var(name).ok());
        Self {
            secrets: manager.secrets.clone(),
            default_secret: Key::new(&manager.settings.system_namespace, DEFAULT_SECRET),
            environment: (environment.endpoint.is_some() || environment.key.is_some()).then_some(environment),
            common: Arc::new(Common::new(manager, settings)),
            open: Mutex::default(),
        }
    }

    /// Connects with the credentials in `secret`, or the default ones, and keeps the connection in `held`.
    pub async fn connect(
        &self,
        secret: Option<&Key>,
        held: &mut Option<Arc<Region>>,
        waker: &Waker,
    ) -> Result<Arc<Region>, Wait> {
        let (typed, source) = match (secret, &self.environment) {
            (None, Some(environment)) => (environment.clone(), "the manager's environment".into()),
            _ => {
                let key = secret.unwrap_or(&self.default_secret);
                let stored = self.secrets.get(key, waker).await?.ok_or_else(|| {
                    let other = if secret.is_none() { ", or name a Secret in the MaasCluster's spec.credentialsSecretRef" } else { "" };
                    Wait::outage("MaasCredentialsMissing", format!("There are no MAAS credentials: create Secret {key} with the keys {ENDPOINT} and {API_KEY}{other}"))
                })?;
                (Typed::read(|name| stored.text(name).map(Into::into)), format!("Secret {key}"))
            }
        };
        let invalid = |why| Wait::outage("MaasCredentialsInvalid", format!("In {source}, {why}; correct it"));
        Ok(held.insert(self.shared(typed).map_err(invalid)?).clone())
    }

    fn shared(&self, typed: Typed) -> Result<Arc<Region>, String> {
        let mut open = self.open.lock();
        if let Some(region) = open.get(&typed).and_then(Weak::upgrade) {
            return Ok(region);
        }
        let account = typed.parse()?;
        open.retain(|_, region| region.strong_count() > 0);
        let same_maas =
            open.values().filter_map(Weak::upgrade).find(|other| *other.client.endpoint() == account.endpoint);
        let region = Arc::new(Region::new(account, self.common.clone(), same_maas.as_deref())?);
        open.insert(typed, Arc::downgrade(&region));
        Ok(region)
    }
}

pub fn secret_of(cluster: &MaasCluster) -> Option<Key> {
    cluster.spec.credentials_secret_ref.as_ref().map(|secret| cluster.metadata.sibling(&secret.name))
}

pub fn maas_cluster_of(cluster: &Cluster, cache: &Cache<MaasCluster>, waker: &Waker) -> Option<Arc<MaasCluster>> {
    cache.get(&cluster.infrastructure(&MaasCluster::KIND)?, waker)
}
