//! One tenant in one file: its object, its authorities and its keys.

mod file;

use std::{
    io::{BufRead, Write},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use corten_api::{
    Key, Meta, Owner, Resource,
    core::Secret,
    loose::{Any, Deployment, Manifest},
    steward::{DataStore, TenantControlPlane},
};
use corten_controller::{Kube, Leadership, Patch, Wait};
use serde_json::json;

use crate::{
    issuer::identity,
    record::{ANNOTATION, AUTHORITIES, Record},
    render::part,
    storage::{Store, Tenure},
    tenant::{PAUSED, removal::has_pods},
};

/// The value of the pause annotation while a restore is under way.
const RESTORING: &str = "restoring";

pub struct Session<'a> {
    pub kube: &'a Kube,
    /// Where to dial etcd, if its own addresses cannot be reached from here.
    pub endpoints: &'a [String],
}

fn explained(wait: Wait) -> anyhow::Error {
    anyhow!(wait.message)
}

impl Session<'_> {
    async fn store(&self, name: &str) -> Result<Store> {
        let store: DataStore = self
            .kube
            .get(DataStore::KIND, &Key::new("", name))
            .await?
            .with_context(|| format!("there is no DataStore {name}"))?;
        let secret = async |key: &Key| Ok(self.kube.get::<Secret>(Secret::KIND, key).await?.map(Arc::new));
        let store = Store::open(&store, self.endpoints, secret).await.map_err(explained)?;
        store
            .check_authentication()
            .await
            .map_err(explained)
            .context("if etcd cannot be reached from here, forward its port and pass --etcd")?;
        Ok(store)
    }

    /// Whether a DataStore can be reached from here, and is fit for tenants.
    pub async fn check_store(&self, name: &str) -> Result<()> {
        self.store(name).await.map(drop)
    }

    /// Writes the tenant as of one revision, and returns the number of keys.
    pub async fn back_up(&self, key: &Key, out: &mut impl Write) -> Result<u64> {
        let tenant: TenantControlPlane = self
            .kube
            .get(TenantControlPlane::KIND, key)
            .await?
            .with_context(|| format!("there is no TenantControlPlane {key}"))?;
        let record = Record::read(&tenant).map_err(explained)?.filter(|record| record.ca.is_some());
        let record = record.with_context(|| format!("{key} has not yet been started by corten"))?;
        ensure!(
            tenant.metadata.annotation(PAUSED) != Some(RESTORING),
            "{key} is only partly restored; finish that first"
        );
        let store = self.store(&record.data_store).await?;
        ensure!(
            store.tenure(&record, key).await.map_err(explained)? == Tenure::Ours,
            "DataStore {} does not hold this tenant's data",
            store.name
        );

        let mut secrets = Vec::new();
        for role in AUTHORITIES {
            let name = part(&tenant.metadata, role);
            let secret: Secret =
                self.kube.get(Secret::KIND, &name).await?.with_context(|| format!("Secret {name} is missing"))?;
            secrets.push(Secret { metadata: portable(&secret.metadata), ..secret });
        }
        let authority = identity(&secrets[0], "ca").fingerprint().ok();
        ensure!(authority == record.ca, "Secret {}-ca does not hold this tenant's CA", key.name());
        let mut metadata = portable(&tenant.metadata);
        metadata.annotations = metadata.annotations.with(ANNOTATION, &record.text());
        let tenant = TenantControlPlane { metadata, spec: tenant.spec, status: Default::default() };
        let mut file = file::Writer::new(out, tenant, secrets)?;

        let (prefix, mut after, mut revision, mut count) = (record.prefix(), None, 0, 0);
        loop {
            let mut page = store.etcd.page(&prefix, after.as_deref(), revision).await?;
            // A key with a lease is an event or an API server's own, and would never expire if it were restored.
            for entry in page.entries.iter().filter(|entry| entry.lease == 0) {
                file.entry(&entry.key[prefix.len()..], &entry.value)?;
                count += 1;
            }
            (after, revision) = (page.entries.pop().map(|entry| entry.key), page.revision);
            if !page.more {
                return file.end().map(|()| count);
            }
        }
    }

    /// `open` is called twice, since the whole file is checked before anything is changed.
    pub async fn restore<R: BufRead>(
        &self,
        open: impl Fn() -> Result<R>,
        data_store: Option<&str>,
        overwrite: bool,
    ) -> Result<(Key, u64)> {
        let (file::Header { mut tenant, secrets, .. }, count) = file::read(open()?, async |_, _| Ok(())).await?;
        let key = tenant.metadata.key();
        let mut record = Record::read(&tenant).map_err(explained)?.context("the backup has no record of its tenant")?;
        record.data_store = data_store.map_or(record.data_store, Into::into);
        let store = self.store(&record.data_store).await?;
        let present: Option<TenantControlPlane> = self.kube.get(TenantControlPlane::KIND, &key).await?;
        let holder = self.check_place(&store, &record, &key, present.as_ref(), overwrite).await?;

        // It stays paused if this is cut short, so half of its data is never served.
        let patch = async |patch| {
            self.kube.patch::<Any>(TenantControlPlane::KIND, &Meta::named(&key), Patch::Merge(patch)).await
        };
        let annotate = async |annotations| patch(json!({ "metadata": { "annotations": annotations } })).await;
        if present.is_some() {
            annotate(json!({ PAUSED: RESTORING })).await?;
        } else {
            tenant.metadata.annotations =
                tenant.metadata.annotations.with(PAUSED, RESTORING).with(ANNOTATION, &record.text());
            tenant.spec.data_store = Some(record.data_store.clone());
            self.kube.create::<Any>(TenantControlPlane::KIND, key.namespace(), &tenant).await?;
        }
        let replace = async {
            store.erase(&holder, &key, &Leadership::uncontested()).await.map_err(explained)?;
            let owner = annotate(json!({ ANNOTATION: record.text() })).await?.metadata;
            store.claim(&record, &key, false).await.map_err(explained)?;
            let put = async |name, value: Vec<u8>| {
                Ok(store.etcd.put(&[record.prefix().into_bytes(), name].concat(), &value).await?)
            };
            file::read(open()?, put).await?;
            for mut secret in secrets {
                secret.metadata.owner_references = vec![Owner::controlling(TenantControlPlane::KIND, &owner)];
                let manifest = Manifest::new(Secret::KIND, key.namespace(), &secret.metadata.name, json!(secret));
                self.kube.apply::<Any>(&manifest).await?;
            }
            // The data is as that version left it, so any upgrade starts from there.
            self.show_version(&key, &record).await?;
            patch(json!({ "metadata": { "annotations": { PAUSED: null } }, "spec": { "kubernetes": { "version": record.target } } })).await?;
            anyhow::Ok(())
        };
        replace
            .await
            .with_context(|| format!("{key} is paused and only partly restored; run this again with --overwrite"))?;
        Ok((key, count))
    }

    /// Returns the record under which the place is now held. An empty tenant that was made anew has another ID.
    async fn check_place(
        &self,
        store: &Store,
        record: &Record,
        key: &Key,
        present: Option<&TenantControlPlane>,
        overwrite: bool,
    ) -> Result<Record> {
        // Pods that are only held up could start on half of the data.
        let deployment = self.kube.get::<Any>(Deployment::KIND, key).await?;
        ensure!(
            deployment.is_none_or(|it| it.rest["spec"]["replicas"] == 0) && !has_pods(self.kube, key).await?,
            "{key} is running; first scale it, or its StewardControlPlane, to 0 replicas"
        );
        ensure!(present.is_none_or(|it| !it.metadata.is_deleting()), "{key} is being deleted; let that finish first");
        let newer =
            present.and_then(|it| Record::read(it).ok().flatten()).filter(|it| it.data_store == record.data_store);
        let holder = newer.unwrap_or_else(|| record.clone());
        let Record { schema, user, .. } = record;
        ensure!(
            (&holder.schema, &holder.user) == (schema, user),
            "{key} exists, and not with the backup's schema {schema} and user {user}; delete it first"
        );
        let tenure = store.tenure(&holder, key).await.map_err(explained)?;
        for tenure in [&tenure, &store.user_tenure(&holder, key).await.map_err(explained)?] {
            if let Tenure::Taken(other) = tenure {
                bail!(
                    "in DataStore {}, the schema {schema} or the user {user} belongs to another tenant, named {other}",
                    store.name
                );
            }
        }
        let has_keys = store.etcd.has_keys(&record.prefix()).await?;
        ensure!(
            !has_keys || tenure == Tenure::Ours,
            "DataStore {} has keys of something else under {}",
            store.name,
            record.prefix()
        );
        ensure!(
            !(has_keys || present.is_some()) || overwrite,
            "{key} exists or has data; pass --overwrite to replace its data and its CA with the backup's"
        );
        Ok(holder)
    }

    async fn show_version(&self, key: &Key, record: &Record) -> Result<()> {
        let status = json!({ "kubernetesResources": { "version": { "version": record.running } } });
        loop {
            let seen: Any = self.kube.get(TenantControlPlane::KIND, key).await?.context("it has been deleted")?;
            match self.kube.patch::<Any>(TenantControlPlane::KIND, &seen.metadata, Patch::Status(status.clone())).await
            {
                Err(error) if error.is_conflict() => {}
                written => return Ok(written.map(drop)?),
            }
        }
    }
}

/// Without what ties it to one API server.
fn portable(meta: &Meta) -> Meta {
    let annotations = meta.annotations.iter().filter(|(name, _)| *name != PAUSED).collect();
    Meta { labels: meta.labels.clone(), annotations, ..Meta::named(&meta.key()) }
}
