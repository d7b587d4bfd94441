//! Keeps certificates and kubeconfigs in Secrets. An authority is made once; anything that it signs is issued again
//! whenever it is due, damaged, or was made from other inputs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{Meta, Resource, core::Secret, steward::TenantControlPlane};
use corten_controller::{Kube, Manager, Patch, Secrets, Wait, Waker};
use corten_pki::{Identity, Subject};
use jiff::Timestamp;
use serde_json::json;

use crate::record::ANNOTATION;

/// Set to nothing, this has the Secret made anew. It then holds the time of that.
const ROTATE: &str = "certs.steward.butlerlabs.dev/rotate";
/// On an authority that was rotated: the fingerprint of the one before.
pub const REPLACES: &str = "corten/replaces";
/// A digest of a Secret's inputs and of its data.
const ISSUED: &str = "corten/issued";
const RENEW_AT: &str = "corten/renew-at";

pub type Files = BTreeMap<String, String>;

pub struct Issuer {
    pub secrets: Secrets,
    pub kube: Kube,
    life: Duration,
}

/// One pass's use of the issuer.
pub struct Desk<'a> {
    /// Whether certificates that Steward issued are kept until they are due.
    pub inherits: bool,
    issuer: &'a Issuer,
    waker: Waker,
    /// When the first of these Secrets is due.
    pub due: Option<Timestamp>,
    /// A digest of each Secret's data, by its name.
    pub checksums: BTreeMap<String, String>,
}

impl Issuer {
    pub fn new(manager: &Manager, life: Duration) -> Self {
        Self { secrets: manager.secrets.clone(), kube: manager.kube.clone(), life }
    }

    pub fn desk(&self, waker: &Waker) -> Desk<'_> {
        Desk { inherits: false, issuer: self, waker: waker.clone(), due: None, checksums: BTreeMap::new() }
    }
}

pub fn failed(error: corten_pki::Error) -> Wait {
    Wait::fault(
        "CertificateFailed",
        format!("Cannot make a certificate: {error}; check the names that it is to hold, and its CA"),
    )
}

fn checksum(secret: &Secret) -> String {
    corten_pki::digest(&Vec::from_iter(secret.data.keys().flat_map(|key| [key, secret.text(key).unwrap_or_default()])))
        [..32]
        .into()
}

pub fn pair(stem: &str, identity: Identity) -> Files {
    [(format!("{stem}.crt"), identity.certificate), (format!("{stem}.key"), identity.key)].into()
}

pub fn identity(secret: &Secret, stem: &str) -> Identity {
    let text = |suffix| secret.text(&format!("{stem}.{suffix}")).unwrap_or_default().into();
    Identity { certificate: text("crt"), key: text("key") }
}

impl Desk<'_> {
    pub async fn read(&self, meta: &Meta) -> Result<Option<Arc<Secret>>, Wait> {
        Ok(self.issuer.secrets.get(&meta.key(), &self.waker).await?)
    }

    /// A Secret that is made once, by `make`, and replaced only when someone asks. `make` gets the one before.
    pub async fn lasting(
        &mut self,
        mut meta: Meta,
        make: impl AsyncFnOnce(Option<&Secret>, &mut Meta) -> Result<Files, Wait>,
    ) -> Result<Arc<Secret>, Wait> {
        let present = self.read(&meta).await?;
        match present.clone().filter(|secret| secret.metadata.annotation(ROTATE) != Some("")) {
            Some(secret) => {
                let was_kept = secret.metadata.annotation(ANNOTATION).is_some();
                let is_to_be_kept =
                    meta.owner_references.is_empty() && secret.metadata.owner(&TenantControlPlane::KIND).is_some();
                if was_kept || is_to_be_kept {
                    let patch = json!({ "metadata": { "ownerReferences": meta.owner_references, "annotations": { ANNOTATION: null } } });
                    self.issuer.kube.patch::<Secret>(Secret::KIND, &secret.metadata, Patch::Merge(patch)).await?;
                    self.issuer.secrets.forget(&meta.key());
                } else {
                    self.issuer.secrets.adopt(&secret.metadata, &meta.owner_references).await?;
                }
                Ok(self.note(secret))
            }
            None => {
                let files = make(present.as_deref(), &mut meta).await?;
                self.store(build(meta, files), present).await
            }
        }
    }

    /// A Secret of things that `authority` signs for `subjects`, arranged by `files`. `context` is whatever else
    /// `files` depends on.
    pub async fn signed(
        &mut self,
        meta: Meta,
        authority: &Identity,
        subjects: &[Subject],
        context: &str,
        files: impl FnOnce(Vec<Identity>) -> Files,
    ) -> Result<Arc<Secret>, Wait> {
        let (now, present) = (Timestamp::now(), self.read(&meta).await?);
        let seal = |secret: &Secret| {
            corten_pki::digest(&[&authority.certificate, &format!("{subjects:?}"), context, &checksum(secret)])[..32]
                .to_owned()
        };
        let good_until = |secret: &Secret| {
            let intact = secret.metadata.annotation(ISSUED) == Some(&seal(secret))
                && secret.metadata.annotation(ROTATE) != Some("");
            secret.metadata.annotation(RENEW_AT)?.parse::<Timestamp>().ok().filter(|due| intact && now < *due)
        };
        if let Some((secret, due)) = present.as_ref().and_then(|secret| Some((secret.clone(), good_until(secret)?))) {
            self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
            self.issuer.secrets.adopt(&secret.metadata, &meta.owner_references).await?;
            return Ok(self.note(secret));
        }
        let life = self.issuer.life.try_into().unwrap_or(jiff::SignedDuration::MAX);
        let signed = subjects
            .iter()
            .map(|subject| authority.sign(subject, now, life))
            .collect::<Result<_, _>>()
            .map_err(failed)?;
        let mut secret = build(meta, files(signed));
        let is_inherited = |old: &&Secret| {
            self.inherits
                && old.metadata.annotation(ISSUED).is_none()
                && secret.data.keys().all(|key| old.data.contains_key(key))
        };
        let inherited = present.as_deref().filter(is_inherited).and_then(first_renewal).filter(|due| now < *due);
        let new = inherited.is_none().then_some(secret.data).into_iter().flatten();
        // A write adds to the keys that are there.
        secret.data = present.iter().flat_map(|old| old.data.clone()).chain(new).collect();
        let due = inherited.unwrap_or(now + self.issuer.life * 2 / 3);
        secret.metadata.annotations =
            secret.metadata.annotations.with(ISSUED, &seal(&secret)).with(RENEW_AT, &due.to_string());
        self.store(secret, present).await
    }

    async fn store(&mut self, mut secret: Secret, present: Option<Arc<Secret>>) -> Result<Arc<Secret>, Wait> {
        if present.as_ref().is_some_and(|old| old.metadata.annotation(ROTATE).is_some_and(str::is_empty)) {
            secret.metadata.annotations = secret.metadata.annotations.with(ROTATE, &format!("{:.0}", Timestamp::now()));
        }
        self.issuer.secrets.put(&self.issuer.kube, &secret, present.as_deref()).await?;
        Ok(self.note(Arc::new(secret)))
    }

    fn note(&mut self, secret: Arc<Secret>) -> Arc<Secret> {
        self.checksums.insert(secret.metadata.name.clone(), checksum(&secret));
        secret
    }

    /// How long until the first Secret is due.
    pub fn patience(&self) -> Option<Duration> {
        self.due.map(|due| due.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }
}

/// Of the certificates in a Secret, bare or in kubeconfigs.
fn first_renewal(secret: &Secret) -> Option<Timestamp> {
    let certificate = |text: &str| {
        let kubeconfig: serde_json::Value = serde_saphyr::from_str(text).unwrap_or_default();
        let embedded = kubeconfig["users"][0]["user"]["client-certificate-data"].as_str();
        embedded.map_or(Some(text.into()), |encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok())
    };
    let certificates = secret.data.keys().filter_map(|key| certificate(secret.text(key)?));
    certificates.filter_map(|certificate| Identity { certificate, key: String::new() }.renew_at().ok()).min()
}

fn build(metadata: Meta, files: Files) -> Secret {
    files.into_iter().fold(Secret { metadata, ..Secret::default() }, |secret, (name, text)| secret.with(&name, text))
}
