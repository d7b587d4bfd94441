//! A host of either kind.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use corten_api::{
    Kind, Meta, Resource,
    beskar7::{Beskar7Machine, PhysicalHost, ZONE},
    condition::{Condition, READY},
    core::ObjectRef,
    loose::Any,
    metal3::{self, FAILURE_DOMAIN, Metal3Machine},
};
use corten_beskar7::Physical;
use corten_controller::{Cache, Error, Kube, Selection, Signal, Wait};
use corten_hosts::BareMetal;
use corten_provision::{Access, Annotations, HostKind, Phase, Record};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    #[serde(serialize_with = "kind_name")]
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub state: String,
    /// `on`, `off`, or empty if the BMC has not said.
    pub power: &'static str,
    pub consumer: Option<ObjectRef>,
    pub zone: String,
    pub bmc: String,
    pub secret: String,
    /// The Ready condition, unless that is true.
    pub waiting: Option<Condition>,
    #[serde(skip)]
    pub meta: Meta,
    #[serde(skip)]
    pub annotations: Annotations,
    #[serde(skip)]
    pub access: Result<Access, Wait>,
    /// An image that is yet to be written, or has been.
    #[serde(skip)]
    pub image: Option<String>,
}

fn kind_name<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name)
}

impl From<&metal3::Host> for Host {
    fn from(host @ metal3::Host { metadata, spec, status }: &metal3::Host) -> Self {
        let is_known = !host.awaits_status() && status.conditions.get("Manageable").is_none_or(Condition::is_true);
        Self {
            kind: metal3::Host::KIND,
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            state: host.state().into(),
            power: if !is_known {
                ""
            } else if status.powered_on {
                "on"
            } else {
                "off"
            },
            consumer: spec.consumer_ref.as_deref().cloned(),
            zone: metadata.label(FAILURE_DOMAIN).unwrap_or_default().into(),
            bmc: spec.bmc.address.clone(),
            secret: spec.bmc.credentials_name.clone(),
            waiting: status.conditions.get(READY).filter(|ready| !ready.is_true()).cloned(),
            meta: metadata.clone(),
            annotations: BareMetal::ANNOTATIONS,
            access: BareMetal::access(host),
            image: spec.image().map(|image| image.url.clone()),
        }
    }
}

impl From<&PhysicalHost> for Host {
    fn from(host @ PhysicalHost { metadata, spec, status }: &PhysicalHost) -> Self {
        Self {
            kind: PhysicalHost::KIND,
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            state: status.state.clone(),
            power: ["on", "off"]
                .into_iter()
                .find(|it| status.observed_power_state.eq_ignore_ascii_case(it))
                .unwrap_or_default(),
            consumer: spec.consumer_ref.as_deref().cloned(),
            zone: metadata.label(ZONE).unwrap_or_default().into(),
            bmc: spec.redfish_connection.address.clone(),
            secret: spec.redfish_connection.credentials_secret_ref.clone(),
            waiting: status.conditions.get(READY).filter(|ready| !ready.is_true()).cloned(),
            meta: metadata.clone(),
            annotations: Physical::ANNOTATIONS,
            access: Physical::access(host),
            image: spec.boot_iso_source.clone(),
        }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind.name, self.meta.key())
    }
}

impl Host {
    pub async fn all(kube: &Kube, namespace: &str, labels: &str) -> Result<Vec<Self>> {
        Self::selected(kube, &Selection { namespace: namespace.into(), labels: labels.into(), ..Selection::default() })
            .await
    }

    async fn selected(kube: &Kube, selection: &Selection) -> Result<Vec<Self>> {
        let (bare, physical) =
            tokio::try_join!(kube.selected::<metal3::Host>(selection), kube.selected::<PhysicalHost>(selection))?;
        Ok(bare.iter().map(Self::from).chain(physical.iter().map(Self::from)).collect())
    }

    /// `name` may start with `bmh/` or `ph/`.
    pub async fn named(kube: &Kube, namespace: &str, name: &str) -> Result<Self> {
        let (kind, bare) = name.split_once('/').unwrap_or(("", name));
        let mut found = Self::selected(kube, &Selection::named(&corten_api::Key::new(namespace, bare))).await?;
        found.retain(|host| {
            ["", if host.kind == PhysicalHost::KIND { "ph" } else { "bmh" }, host.kind.name]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(kind))
        });
        ensure!(found.len() < 2, "two hosts are named {name}; say bmh/{name} or ph/{name}");
        found.pop().with_context(|| format!("there is no host {name} in namespace {namespace}"))
    }

    pub fn is_detached(&self) -> bool {
        self.meta.annotation(self.annotations.detached).is_some()
    }

    /// Whether it runs an installed system.
    pub fn is_installed(&self) -> bool {
        match Record::of(&self.meta).and_then(Result::ok) {
            Some(record) => matches!(record.phase, Phase::Provisioned | Phase::External),
            None => self.state.ends_with("provisioned"),
        }
    }

    /// `None` if its consumer is no machine of corten's, and `Some(None)` if that machine does not exist.
    pub async fn machine(&self, kube: &Kube) -> Result<Option<Option<Meta>>, Error> {
        let named = |kind| Some((kind, corten_api::bmc::consumer(self.consumer.as_ref(), &self.meta, &kind)?));
        let Some((kind, name)) = [Metal3Machine::KIND, Beskar7Machine::KIND].into_iter().find_map(named) else {
            return Ok(None);
        };
        Ok(Some(kube.get::<Any>(kind, &self.meta.sibling(name)).await?.map(|machine| machine.metadata)))
    }

    /// Its metadata now, if what the user was shown still holds.
    pub async fn unchanged(&self, kube: &Kube) -> Result<Meta> {
        let now = Self::named(kube, &self.namespace, &format!("{}/{}", self.kind.name, self.name)).await?;
        ensure!(
            (&now.meta.uid, now.meta.generation) == (&self.meta.uid, self.meta.generation),
            "{self} has changed meanwhile; run this again"
        );
        Ok(now.meta)
    }

    /// Waits until the host, or its absence, satisfies `done`.
    pub async fn until(&self, kube: &Kube, patience: Duration, done: impl Fn(Option<&Self>) -> bool) -> Result<()> {
        match self.kind == PhysicalHost::KIND {
            true => self.follow::<PhysicalHost>(kube, patience, |host| host.into(), done).await,
            false => self.follow::<metal3::Host>(kube, patience, |host| host.into(), done).await,
        }
    }

    async fn follow<K: Resource>(
        &self,
        kube: &Kube,
        patience: Duration,
        read: fn(&K) -> Self,
        done: impl Fn(Option<&Self>) -> bool,
    ) -> Result<()> {
        let (cache, signal, mut said) =
            (Cache::<K>::new(kube.clone(), Selection::named(&self.meta.key())), Arc::new(Signal::default()), None);
        let wait = async {
            cache.settled().await;
            loop {
                let now = cache.get(&self.meta.key(), &signal.waker()).as_deref().map(read);
                if done(now.as_ref()) {
                    return;
                }
                if let Some(message) =
                    now.and_then(|now| now.waiting).map(|it| it.message).filter(|it| Some(it) != said.as_ref())
                {
                    eprintln!("{}", crate::terminal::plain(said.insert(message)));
                }
                signal.wait().await;
            }
        };
        tokio::select! {
            () = wait => Ok(()),
            () = tokio::time::sleep(patience) => bail!("the request for {self} stands, but the manager has not carried it out yet; see `corten status`"),
            () = cache.clone().follow() => Ok(()),
        }
    }
}
