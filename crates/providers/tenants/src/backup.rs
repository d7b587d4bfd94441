//! One tenant in one file: its object, its authorities and its keys.
//!
//! The file is JSON, a line each: a header, every key, and a last line that counts them, so a file that was cut short
//! is refused.

use std::{
    io::{BufRead, Write},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{
    Key, Meta, Resource,
    core::Secret,
    loose::Any,
    steward::{DataStore, TenantControlPlane},
};
use corten_controller::{Kube, Patch, Wait};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    record::{ANNOTATION, Record},
    storage::{Store, Tenure},
    tenant::{PAUSED, removal::has_pods},
};

const FORMAT: u32 = 1;
/// Everything else is issued again from these.
const AUTHORITIES: [&str; 3] = ["ca", "front-proxy-ca-certificate", "sa-certificate"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    CortenTenant {
        format: u32,
        tenant: Box<TenantControlPlane>,
        secrets: Vec<Secret>,
    },
    /// The key is below the tenant's prefix. Both are in base64.
    Entry(String, String),
    End(u64),
}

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

    /// Writes the tenant as of one revision, and returns the number of keys.
    pub async fn back_up(&self, key: &Key, out: &mut impl Write) -> Result<u64> {
        let tenant: TenantControlPlane = self
            .kube
            .get(TenantControlPlane::KIND, key)
            .await?
            .with_context(|| format!("there is no TenantControlPlane {key}"))?;
        let record = Record::read(&tenant.metadata).map_err(explained)?.filter(|record| record.ca.is_some());
        let record = record.with_context(|| format!("{key} has not yet been started by corten"))?;
        let store = self.store(&record.data_store).await?;
        ensure!(
            store.tenure(&record, key).await.map_err(explained)? == Tenure::Ours,
            "DataStore {} does not hold this tenant's data",
            store.name
        );

        let mut secrets = Vec::new();
        for role in AUTHORITIES {
            let name = tenant.metadata.sibling(&format!("{}-{role}", key.name()));
            let secret: Secret =
                self.kube.get(Secret::KIND, &name).await?.with_context(|| format!("Secret {name} is missing"))?;
            secrets.push(Secret { metadata: portable(&secret.metadata), ..secret });
        }
        let tenant = Box::new(TenantControlPlane {
            metadata: portable(&tenant.metadata),
            spec: tenant.spec,
            status: Default::default(),
        });
        let mut write = |line: Line| {
            serde_json::to_writer(&mut *out, &line).map_err(std::io::Error::from).and_then(|()| out.write_all(b"\n"))
        };
        write(Line::CortenTenant { format: FORMAT, tenant, secrets })?;

        let (prefix, mut after, mut revision, mut count) = (record.prefix(), None, 0, 0);
        loop {
            let mut page = store.etcd.page(&prefix, after.as_deref(), revision).await?;
            // A key with a lease is an event or an API server's own, and would never expire if it were restored.
            for entry in page.entries.iter().filter(|entry| entry.lease == 0) {
                write(Line::Entry(
                    BASE64_STANDARD.encode(&entry.key[prefix.len()..]),
                    BASE64_STANDARD.encode(&entry.value),
                ))?;
                count += 1;
            }
            (after, revision) = (page.entries.pop().map(|entry| entry.key), page.revision);
            if !page.more {
                return Ok(write(Line::End(count)).map(|()| count)?);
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
        let (mut tenant, secrets, count) = check(open()?)?;
        let key = tenant.metadata.key();
        let mut record =
            Record::read(&tenant.metadata).map_err(explained)?.context("the backup has no record of its tenant")?;
        record.data_store = data_store.map_or(record.data_store, Into::into);
        let store = self.store(&record.data_store).await?;

        let present: Option<TenantControlPlane> = self.kube.get(TenantControlPlane::KIND, &key).await?;
        ensure!(
            !has_pods(self.kube, &key).await?,
            "{key} is running; first scale it, or its StewardControlPlane, to 0 replicas"
        );
        let present_record = present.as_ref().and_then(|it| Record::read(&it.metadata).ok().flatten());
        // An empty tenant that was made anew, by GitOps for instance, holds the place under another ID.
        let mut holder = record.clone();
        if let Some(newer) =
            present_record.filter(|it| it.data_store == record.data_store && it.schema == record.schema)
        {
            holder = newer;
        }
        let tenure = store.tenure(&holder, &key).await.map_err(explained)?;
        if let Tenure::Taken(other) = &tenure {
            bail!("in DataStore {}, the schema {} belongs to another tenant, named {other}", store.name, record.schema);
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

        // It stays paused if this is cut short, so half of its data is never served.
        let annotate = async |annotations| {
            self.kube
                .patch::<Any>(
                    TenantControlPlane::KIND,
                    &Meta::named(&key),
                    Patch::Merge(json!({ "metadata": { "annotations": annotations } })),
                )
                .await
        };
        if present.is_some() {
            annotate(json!({ PAUSED: "restoring" })).await?;
        } else {
            tenant.metadata.annotations =
                tenant.metadata.annotations.with(PAUSED, "restoring").with(ANNOTATION, &record.text());
            tenant.spec.data_store = Some(record.data_store.clone());
            self.kube.create::<Any>(TenantControlPlane::KIND, key.namespace(), &tenant).await?;
        }
        store.erase(&holder, &key, &corten_controller::Leadership::uncontested()).await.map_err(explained)?;
        let owner = annotate(json!({ ANNOTATION: record.text() })).await?.metadata;
        store.claim(&record, &key, false).await.map_err(explained)?;
        for line in open()?.lines() {
            if let Line::Entry(name, value) = serde_json::from_str(&line?)? {
                store
                    .etcd
                    .put(
                        &[record.prefix().into_bytes(), BASE64_STANDARD.decode(name)?].concat(),
                        &BASE64_STANDARD.decode(value)?,
                    )
                    .await?;
            }
        }
        for mut secret in secrets {
            secret.metadata.owner_references = vec![corten_api::Owner::controlling(TenantControlPlane::KIND, &owner)];
            let name = secret.metadata.name.clone();
            self.kube
                .apply::<Any>(&corten_api::loose::Manifest::new(Secret::KIND, key.namespace(), &name, json!(secret)))
                .await?;
        }
        annotate(json!({ PAUSED: null })).await?;
        Ok((key, count))
    }
}

/// Without what ties it to one API server.
fn portable(meta: &Meta) -> Meta {
    let annotations = meta.annotations.iter().filter(|(name, _)| *name != PAUSED).collect();
    Meta { labels: meta.labels.clone(), annotations, ..Meta::named(&meta.key()) }
}

/// Reads a whole backup, and returns its header and the number of keys. Its errors never quote it, since it holds keys.
fn check(file: impl BufRead) -> Result<(TenantControlPlane, Vec<Secret>, u64)> {
    let mut lines =
        file.lines().map(|line| serde_json::from_str::<Line>(line.ok()?.trim_start_matches('\u{feff}')).ok());
    let Some(Some(Line::CortenTenant { format, tenant, secrets })) = lines.next() else {
        bail!("this is not a file from `corten tenants backup`")
    };
    ensure!(format == FORMAT, "this backup is of format {format}; use a newer corten");
    for (count, line) in (0..).zip(lines) {
        match line {
            Some(Line::Entry(key, value)) if [&key, &value].iter().all(|text| BASE64_STANDARD.decode(text).is_ok()) => {
            }
            Some(Line::End(total)) if total == count => return Ok((*tenant, secrets, count)),
            _ => bail!("the backup is damaged at line {}", count + 2),
        }
    }
    bail!("the backup was cut short")
}
