//! The webhook server's certificate. Replicas share one CA in a Secret, put it into every `caBundle`, and each sign
//! their own certificate for whichever names the API server has been told to call.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{
    Key, Meta,
    core::{ClientConfig, Crd, MutatingWebhooks, Secret, ValidatingWebhooks, WebhookCaller},
};
use corten_pki::{Identity, Subject};
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::json;
use tokio::{
    sync::watch::{Receiver, Sender},
    time::timeout,
};
use tracing::{info, warn};

use crate::{Cache, Error, Index, Kube, Patch, Secrets, Signal, Waker, probes::Readiness};

pub const CA_SECRET: &str = "corten-webhook-ca";
const RETRY: Duration = Duration::from_secs(2);

/// The CA that replicas share, once it has been read.
pub type Authority = Receiver<Option<Identity>>;

#[derive(Debug, Default)]
pub struct Served {
    key: RwLock<Option<Arc<CertifiedKey>>>,
    authority: Sender<Option<Identity>>,
}

impl Served {
    pub fn authority(&self) -> Authority {
        self.authority.subscribe()
    }

    pub fn tls(self: Arc<Self>) -> Result<ServerConfig> {
        let builder =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        Ok(builder.with_no_client_auth().with_cert_resolver(self))
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.key.read().clone()
    }
}

/// Our objects of one kind through which the API server calls us.
pub struct Callers<K> {
    cache: Cache<K>,
    all: Index<K>,
}

impl<K: WebhookCaller> Callers<K> {
    pub fn new(cache: Cache<K>) -> Self {
        Self { all: cache.index(|_| vec![Key::new("", "")]), cache }
    }

    /// Puts `bundle` into each webhook, and returns the hosts that they call.
    async fn trust(&self, bundle: &str, waker: &Waker) -> Result<Vec<String>> {
        if !self.cache.health(waker).map_err(anyhow::Error::msg)? {
            bail!(Loading);
        }
        let mut hosts = Vec::new();
        for caller in self.all.get(&Key::new("", ""), waker) {
            let mut operations = Vec::new();
            for (pointer, client) in caller.clients() {
                hosts.extend(host(client));
                if client.ca_bundle.0 != bundle.as_bytes() {
                    let value = BASE64_STANDARD.encode(bundle);
                    operations.push(json!({ "op": "add", "path": format!("{pointer}/caBundle"), "value": value }));
                }
            }
            if !operations.is_empty() {
                self.cache.patch(caller.meta(), Patch::Operations(operations)).await?;
            }
        }
        Ok(hosts)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("reading the webhook configurations")]
struct Loading;

fn host(client: &ClientConfig) -> Option<String> {
    match &client.service {
        Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
        None => Some(client.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into()),
    }
}

pub struct Keeper {
    pub kube: Kube,
    pub secrets: Secrets,
    pub secret: Key,
    pub validating: Callers<ValidatingWebhooks>,
    pub mutating: Callers<MutatingWebhooks>,
    pub crds: Callers<Crd>,
    pub life: Duration,
    pub other_hosts: Vec<String>,
    pub served: Arc<Served>,
}

/// What the served certificate was made from.
struct Issued {
    authority: Identity,
    hosts: BTreeSet<String>,
    renew_at: Timestamp,
}

impl Keeper {
    pub async fn run(self, readiness: Sender<Readiness>) {
        let signal = Arc::new(Signal::default());
        let mut issued = None;
        loop {
            let pause = match self.refresh(&mut issued, &signal.waker()).await {
                Ok(renew_at) => {
                    readiness.send_modify(|ready| *ready = Ok(()));
                    renew_at.duration_since(Timestamp::now()).try_into().unwrap_or(RETRY)
                }
                Err(error) => {
                    let passing = error.is::<Loading>() || error.downcast_ref().is_some_and(Error::is_conflict);
                    let missing = Err(format!("{error:#}"));
                    // A certificate that is being served stays good while the API server is away.
                    let repeated = issued.is_none() && readiness.send_replace(missing.clone()) == missing;
                    if !passing && !repeated {
                        warn!("cannot set up webhooks: {error:#}");
                    }
                    RETRY
                }
            };
            let _ = timeout(pause, signal.wait()).await;
        }
    }

    /// Returns when the certificate is next due.
    async fn refresh(&self, issued: &mut Option<Issued>, waker: &Waker) -> Result<Timestamp> {
        let now = Timestamp::now();
        let (authority, bundle) = self.authority(now, waker).await?;
        let mut hosts = BTreeSet::from_iter(self.validating.trust(&bundle, waker).await?);
        hosts.extend(self.mutating.trust(&bundle, waker).await?);
        hosts.extend(self.crds.trust(&bundle, waker).await?);
        if hosts.is_empty() {
            bail!("there is no webhook configuration for these providers; run `corten install`");
        }
        hosts.extend(self.other_hosts.iter().cloned());
        if let Some(issued) =
            issued.as_ref().filter(|old| old.authority == authority && old.hosts == hosts && now < old.renew_at)
        {
            return Ok(issued.renew_at);
        }

        let identity =
            authority.sign(&Subject::server("corten", hosts.iter().cloned().collect()), now, self.life.try_into()?)?;
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
        let key = CertifiedKey::from_der(chain, key, &default_provider())?;
        *self.served.key.write() = Some(Arc::new(key));
        self.served.authority.send_replace(Some(authority.clone()));
        info!(?hosts, "serving webhooks");
        Ok(issued.insert(Issued { authority, hosts, renew_at: now + self.life * 2 / 3 }).renew_at)
    }

    /// The CA and the bundle to trust. After a renewal the bundle keeps the CA before, which other replicas still use.
    async fn authority(&self, now: Timestamp, waker: &Waker) -> Result<(Identity, String)> {
        let stored = self.secrets.get(&self.secret, waker).await?;
        let field = |key| Some(stored.as_ref()?.text(key)?.to_owned());
        let current = field("tls.crt").zip(field("tls.key")).map(|(certificate, key)| Identity { certificate, key });
        if let Some(current) = current.as_ref().filter(|ca| ca.renew_at().is_ok_and(|due| now < due)) {
            return Ok((current.clone(), field("ca.crt").unwrap_or_else(|| current.certificate.clone())));
        }

        let new = Identity::new_authority("corten webhook CA", now)?;
        let previous = current.filter(|ca| ca.renew_at().is_ok()).map(|ca| ca.certificate).unwrap_or_default();
        let bundle = format!("{}{previous}", new.certificate);
        let secret = Secret { metadata: Meta::named(&self.secret), ..Secret::default() }
            .with("tls.crt", new.certificate.clone())
            .with("tls.key", new.key.clone())
            .with("ca.crt", bundle.clone());
        let written = self.secrets.put(&self.kube, &secret, stored.as_deref()).await;
        written.with_context(|| format!("cannot store the CA in Secret {}; has `corten install` run?", self.secret))?;
        Ok((new, bundle))
    }
}
