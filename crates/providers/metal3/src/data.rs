//! A machine's data: its Metal3DataClaim, its Metal3Data with an index, its addresses and its two Secrets.
//!
//! The machine's own pass makes and removes the whole chain, in order.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::{
    Meta, Object, Owner, Resource, capi,
    core::{ObjectRef, Secret, SecretRef},
    metal3::{
        Metal3Data, Metal3DataClaim, Metal3DataClaimSpec, Metal3DataClaimStatus, Metal3DataSpec, Metal3DataStatus,
        Metal3DataTemplate, Metal3Machine,
        render::{Inputs, Need, render},
    },
    to_yaml,
};
use corten_controller::{Cache, Holding, Index, Kube, Ledger, Patch, Reservation, Secrets, Wait, Waker, Wiring};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    Settings,
    addresses::{Addresses, Request},
};

const MACHINE_FINALIZER: &str = "metal3machine.infrastructure.cluster.x-k8s.io";
const CLAIM_FINALIZER: &str = "metal3dataclaim.infrastructure.cluster.x-k8s.io";
const DATA_FINALIZER: &str = "metal3data.infrastructure.cluster.x-k8s.io";
const RENDERED: &str = "infrastructure.cluster.x-k8s.io/secret";
/// Ours, then the one that other providers also put there.
pub const ON_CLAIM: [&str; 2] = [CLAIM_FINALIZER, MACHINE_FINALIZER];
pub const ON_DATA: [&str; 2] = [DATA_FINALIZER, CLAIM_FINALIZER];

/// On an address claim: the Metal3Machine that it is for.
pub const FOR_MACHINE: &str = "corten/metal3-machine";

/// Outlives a create that got no answer, so that the retry asks for the same index.
pub type HeldIndex = Option<Box<Reservation<()>>>;

fn owners_of_data(claim: &Meta, machine: &Meta) -> Vec<Owner> {
    vec![Owner::controlling(Metal3DataClaim::KIND, claim), Owner::of(Metal3Machine::KIND, machine)]
}

pub struct Data {
    pub templates: Cache<Metal3DataTemplate>,
    pub by_template: Index<Metal3Data>,
    claims: Cache<Metal3DataClaim>,
    cache: Cache<Metal3Data>,
    by_claim: Index<Metal3Data>,
    indexes: Ledger<()>,
    addresses: Arc<Addresses>,
    kube: Kube,
    secrets: Secrets,
    settings: Settings,
}

impl Data {
    pub fn new(wiring: &mut Wiring, addresses: Arc<Addresses>, settings: Settings) -> Self {
        let (cache, indexes) = (wiring.cache::<Metal3Data>(), Ledger::default());
        // By name, since it is the name that the API server lets only one object have.
        indexes.track(&cache, |data| {
            let holding = |(template, index): (&str, &str)| {
                Some(Holding { scope: data.metadata.sibling(template), number: index.parse().ok()?, holder: () })
            };
            Vec::from_iter(data.metadata.name.rsplit_once('-').and_then(holding))
        });
        Self {
            templates: wiring.cache(),
            by_template: cache.index(|data| vec![data.metadata.sibling(&data.spec.template.name)]),
            claims: wiring.cache(),
            by_claim: cache.index(|data| vec![data.metadata.sibling(&data.spec.claim.name)]),
            cache,
            indexes,
            addresses,
            kube: wiring.manager.kube.clone(),
            secrets: wiring.manager.secrets.clone(),
            settings,
        }
    }

    pub fn of(&self, machine: &Meta, waker: &Waker) -> Option<Arc<Metal3Data>> {
        self.by_claim.get(&machine.key(), waker).into_iter().next()
    }

    /// Finds or makes the machine's claim and Data.
    pub async fn ensure(
        &self,
        machine: &Metal3Machine,
        template: &Metal3DataTemplate,
        held: &mut HeldIndex,
        waker: &Waker,
    ) -> Result<Arc<Metal3Data>, Wait> {
        let (meta, template_key) = (&machine.metadata, template.metadata.key());
        let claim = match self.claims.get(&meta.key(), waker) {
            // The machine was pointed at another template before its host had any data.
            Some(claim) if claim.spec.template.name != template_key.name() => {
                self.release(meta, waker).await?;
                return Err(Wait::on("WaitingForMetal3Data", "Dropping the data of the template before"));
            }
            Some(claim) => claim,
            None => {
                let metadata =
                    meta.child(&meta.name, vec![Owner::controlling(Metal3Machine::KIND, meta)], Some(CLAIM_FINALIZER));
                let spec = Metal3DataClaimSpec { template: ObjectRef::to(&template_key) };
                self.claims.create(&Object { metadata, spec, ..Object::default() }).await?
            }
        };
        if let Some(data) = self.of(meta, waker) {
            *held = None;
            return Ok(data);
        }

        if held.is_none() {
            *held = self
                .indexes
                .reserve(&template_key, (), waker, |taken| taken.gaps(&(0..=u128::MAX)).next().map(|gap| *gap.start()))
                .map(Box::new);
        }
        let index = held.as_ref().map_or(0, |reservation| reservation.number() as i64);
        let secret =
            |wanted: bool, suffix| wanted.then(|| SecretRef::to(&meta.sibling(&format!("{}-{suffix}", meta.name))));
        let owners = owners_of_data(&claim.metadata, meta);
        let metadata = claim.metadata.child(&format!("{}-{index}", template_key.name()), owners, Some(DATA_FINALIZER));
        let spec = Metal3DataSpec {
            index,
            template: ObjectRef::to(&template_key),
            claim: ObjectRef::to(&meta.key()),
            meta_data: secret(template.spec.meta_data.is_some(), "metadata"),
            network_data: secret(template.spec.network_data.is_some(), "networkdata"),
            template_reference: None,
        };
        let key = metadata.key();
        let created = self.cache.create(&Object { metadata, spec, ..Object::default() }).await;
        match &created {
            Err(error) if error.is_conflict() => drop(self.cache.read_afresh(&key).await?),
            Err(_) => return Ok(created?),
            Ok(_) => {}
        }
        *held = None;
        Ok(created?)
    }

    /// Gives the chain back its owner references and finalizers. The Data comes last, since it shows the need.
    pub async fn keep(&self, machine: &Meta, data: &Metal3Data, waker: &Waker) -> Result<(), Wait> {
        let Some(claim) = self.claims.get(&machine.key(), waker) else { return Ok(()) };
        self.claims
            .adopt(&claim.metadata, &[Owner::controlling(Metal3Machine::KIND, machine)], Some(CLAIM_FINALIZER))
            .await?;
        self.addresses.keep(data, waker).await?;
        let owners = owners_of_data(&claim.metadata, machine);
        let is_in_doubt = Patch::adoption(&data.metadata, &owners, None).is_some();
        for secret in [&data.spec.meta_data, &data.spec.network_data].into_iter().flatten() {
            let (key, owner) = (machine.sibling(&secret.name), Owner::controlling(Metal3Data::KIND, &data.metadata));
            self.secrets
                .keep_owned(&key, owner, is_in_doubt, |it| it.r#type.as_deref() == Some(RENDERED), waker)
                .await?;
        }
        Ok(self.cache.adopt(&data.metadata, &owners, Some(DATA_FINALIZER)).await?)
    }

    /// Gets the addresses and writes the Secrets. Only for a host that has not yet been given its image.
    pub async fn render(&self, data: &Metal3Data, inputs: Inputs<'_>, waker: &Waker) -> Result<(), Wait> {
        let failed = |why: String| Wait::fault("RenderingFailed", why);
        let (mut addresses, mut waiting) = (BTreeMap::new(), None);
        for need in render(&inputs).map_err(failed)?.needs {
            // Ask every pool before waiting for any.
            match self.request(data, &inputs.host.metadata, &need, waker).await {
                Ok(address) => drop(addresses.insert(need, address)),
                Err(wait) => waiting = waiting.filter(Wait::is_trouble).or(Some(wait)),
            }
        }
        waiting.map_or(Ok(()), Err)?;

        let rendered = render(&Inputs { addresses: &addresses, ..inputs }).map_err(failed)?;
        for (secret, key, content) in [
            (&data.spec.meta_data, "metaData", rendered.meta_data),
            (&data.spec.network_data, "networkData", rendered.network_data),
        ] {
            if let (Some(secret), Some(content)) = (secret, content) {
                self.store(data, &secret.name, key, &content).await?;
            }
        }
        Ok(())
    }

    async fn request(
        &self,
        data: &Metal3Data,
        host: &Meta,
        need: &Need,
        waker: &Waker,
    ) -> Result<corten_api::metal3::render::Address, Wait> {
        let mut names = [&data.metadata.name, &host.name].map(|stem| need.claim_name(stem));
        let by_host = self.settings.claims_by_host_name && need.pool.is_metal3();
        let mut labels = vec![
            ("infrastructure.cluster.x-k8s.io/data-name", &*data.metadata.name),
            ("infrastructure.cluster.x-k8s.io/pool-name", &*need.pool.name),
        ];
        labels.retain(|(_, value)| by_host && value.len() <= 63);
        if by_host {
            names.reverse();
        }
        self.addresses
            .request(
                &Request {
                    owner: (Metal3Data::KIND, &data.metadata),
                    pool: &need.pool,
                    names: &names,
                    labels: &labels,
                    annotations: &[(FOR_MACHINE, &data.spec.claim.name)],
                },
                waker,
            )
            .await
    }

    async fn store(&self, data: &Metal3Data, name: &str, key: &str, content: &Value) -> Result<(), Wait> {
        let mut metadata = data.metadata.child(name, vec![Owner::controlling(Metal3Data::KIND, &data.metadata)], None);
        metadata.labels = metadata.labels.iter().filter(|(name, _)| *name == capi::CLUSTER_NAME).collect();
        let secret =
            Secret { metadata, r#type: Some(RENDERED.into()), ..Secret::default() }.with(key, to_yaml(content));
        match self.kube.create::<IgnoredAny>(Secret::KIND, &secret.metadata.namespace, &secret).await {
            Err(error) if error.is_conflict() => {}
            created => return Ok(created.map(drop)?),
        }
        // One that was rendered for another host, or by an earlier Data, is wrong. One of the user's own stays.
        let present = self.kube.get::<Secret>(Secret::KIND, &secret.metadata.key()).await?;
        match present {
            Some(present)
                if present.metadata.owner(&Metal3Data::KIND).map_or(present.r#type != secret.r#type, |owner| {
                    owner.uid == data.metadata.uid && present.data == secret.data
                }) =>
            {
                Ok(())
            }
            _ => {
                let seen = present.map_or_else(|| Meta::named(&secret.metadata.key()), |present| present.metadata);
                let patch =
                    json!({ "metadata": { "ownerReferences": secret.metadata.owner_references }, "data": secret.data });
                Ok(self.kube.patch::<IgnoredAny>(Secret::KIND, &seen, Patch::Merge(patch)).await.map(drop)?)
            }
        }
    }

    /// Shows on the Data and its claim how rendering went.
    pub async fn report(&self, data: &Metal3Data, outcome: Result<(), &Wait>) -> Result<(), Wait> {
        let error_message =
            outcome.err().filter(|wait| wait.is_trouble() && !wait.is_retried()).map(|wait| wait.message.clone());
        let status = Metal3DataStatus { ready: outcome.is_ok(), error_message, ..data.status.clone() };
        if status != data.status {
            self.cache.patch(&data.metadata, Patch::Status(json!(status))).await?;
        }
        if let Some(claim) = self
            .claims
            .peek(&data.metadata.sibling(&data.spec.claim.name))
            .filter(|claim| claim.status.rendered_data.is_none())
        {
            let status = Metal3DataClaimStatus {
                rendered_data: Some(ObjectRef::to(&data.metadata.key())),
                ..claim.status.clone()
            };
            self.claims.patch(&claim.metadata, Patch::Status(json!(status))).await?;
        }
        Ok(())
    }

    /// Frees the addresses, then the index. The garbage collector takes the Secrets with their Data.
    pub async fn release(&self, machine: &Meta, waker: &Waker) -> Result<(), Wait> {
        for data in self.by_claim.get(&machine.key(), waker) {
            self.addresses.release(&*data, waker).await?;
            self.cache.discard(&data.metadata, &ON_DATA).await?;
        }
        if let Some(claim) = self.claims.get(&machine.key(), waker) {
            self.claims.discard(&claim.metadata, &ON_CLAIM).await?;
        }
        Ok(())
    }
}
