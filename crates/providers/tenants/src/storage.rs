//! A tenant's share of an etcd cluster: a prefix, a role for it, and a user.
//!
//! Who has a schema or a user is written in etcd itself, outside every prefix, so that tenants of any namespace or
//! management cluster contend for one key.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{
    Key,
    admission::{Rules, first_error},
    core::Secret,
    non_empty,
    steward::{Content, DataStore, DataStoreSpec, KeyPair},
};
use corten_controller::{Cache, Leadership, Secrets, Wait, Waker, Wiring};
use corten_etcd::{Client, Error};
use corten_pki::Identity;
use tokio::sync::Mutex;

use crate::record::Record;

pub struct Store {
    pub name: String,
    pub endpoints: Vec<String>,
    pub authority: Identity,
    pub etcd: Client,
    administrator: Identity,
}

/// What the datastore says of a tenant's schema.
#[derive(Debug, PartialEq)]
pub enum Tenure {
    Ours,
    Unclaimed,
    /// Held by the tenant of this name, which may be an earlier one of the same name.
    Taken(String),
}

impl Store {
    /// Reads the certificates through `secret`, and dials `endpoints` if any are given.
    pub async fn open(
        store: &DataStore,
        endpoints: &[String],
        secret: impl AsyncFn(&Key) -> Result<Option<Arc<Secret>>, Wait>,
    ) -> Result<Self, Wait> {
        let name = &store.metadata.name;
        let unusable = |why: &dyn std::fmt::Display| {
            Wait::fault("DataStoreUnusable", format!("DataStore {name} cannot be used: {why}"))
        };
        first_error(|findings| DataStoreSpec::check(store, findings))
            .map_or(Ok(()), |problem| Err(unusable(&problem)))?;

        let tls = store.spec.tls_config.clone().unwrap_or_default();
        let mut texts = Vec::new();
        for KeyPair { certificate, private_key } in
            [tls.certificate_authority, tls.client_certificate.unwrap_or_default()]
        {
            for Content { content, secret_reference } in [certificate, private_key.unwrap_or_default()] {
                let reference = secret_reference.unwrap_or_default();
                let key = Key::new(&reference.namespace, &reference.name);
                let text = match non_empty(&content) {
                    Some(encoded) => {
                        BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok())
                    }
                    None if reference.name.is_empty() || reference.namespace.is_empty() => None,
                    None => secret(&key).await?.and_then(|secret| secret.text(&reference.key_path).map(Into::into)),
                };
                texts.push(text.ok_or_else(|| {
                    unusable(&format!(
                        "a certificate or key is neither base64 nor in Secret {key} under {:?}",
                        reference.key_path
                    ))
                })?);
            }
        }
        let [authority, administrator] =
            [0, 2].map(|index| Identity { certificate: texts[index].clone(), key: texts[index + 1].clone() });
        authority.fingerprint().map_err(|why| unusable(&format!("its CA is wrong: {why}")))?;
        let dialled = if endpoints.is_empty() { &store.spec.endpoints } else { endpoints };
        let etcd = Client::new(dialled, &authority.certificate, &administrator.certificate, &administrator.key)
            .map_err(|why| unusable(&why))?;
        Ok(Self { name: name.clone(), endpoints: store.spec.endpoints.clone(), authority, etcd, administrator })
    }

    pub fn failed(&self, error: Error) -> Wait {
        let cure = match &error {
            Error::Refused(why) if why.contains("space exceeded") => {
                "delete what it can spare, defragment it, and run `etcdctl alarm disarm`"
            }
            Error::Refused(_) => "its client certificate must be for a user with the role root",
            _ => "check that etcd is up",
        };
        Wait::outage("DataStoreUnreachable", format!("DataStore {} does not answer ({error}); {cure}", self.name))
    }

    /// Without authentication, roles isolate nothing.
    pub async fn check_authentication(&self) -> Result<(), Wait> {
        match self.etcd.authentication_is_on().await.map_err(|error| self.failed(error))? {
            true => Ok(()),
            false => Err(Wait::outage(
                "DataStoreUnprotected",
                format!(
                    "DataStore {} has authentication off, so its tenants could read each other's data; run `etcdctl auth enable`",
                    self.name
                ),
            )),
        }
    }

    pub async fn tenure(&self, record: &Record, tenant: &Key) -> Result<Tenure, Wait> {
        self.tenure_of(&schema_key(record), record, tenant).await
    }

    pub async fn user_tenure(&self, record: &Record, tenant: &Key) -> Result<Tenure, Wait> {
        self.tenure_of(&user_key(record), record, tenant).await
    }

    async fn tenure_of(&self, key: &str, record: &Record, tenant: &Key) -> Result<Tenure, Wait> {
        let held = self.etcd.get(key).await.map_err(|error| self.failed(error))?;
        Ok(held.map_or(Tenure::Unclaimed, |held| tenure(&held, record, tenant)))
    }

    /// Takes the schema and the user for the tenant, and lets that user at its keys. `has_data` allows for keys that
    /// are there already.
    pub async fn claim(&self, record: &Record, tenant: &Key, has_data: bool) -> Result<(), Wait> {
        let (Record { schema, user, .. }, failed) = (record, |error| self.failed(error));
        let clash = |what: String| {
            Wait::fault(
                "DataStoreClash",
                format!(
                    "In DataStore {}, {what}. Set another dataStoreSchema and dataStoreUsername, in a new object if they are set already",
                    self.name
                ),
            )
        };
        if self.tenure(record, tenant).await? == Tenure::Unclaimed
            && !has_data
            && self.etcd.has_keys(&record.prefix()).await.map_err(failed)?
        {
            return Err(clash(format!("there are already keys under {}", record.prefix())));
        }
        let roles = self.etcd.roles_of(user).await.map_err(failed)?;
        if roles.is_some_and(|roles| roles.iter().any(|role| role != schema)) {
            return Err(clash(format!("the user {user} has other roles")));
        }
        if self.etcd.reaches_beyond(schema, &record.prefix()).await.map_err(failed)? {
            return Err(clash(format!("the role {schema} exists, and has other rights")));
        }
        let home = self.etcd.get(&home_key(record)).await.map_err(failed)?;
        if home.is_some_and(|namespace| namespace != tenant.namespace().as_bytes()) {
            return Err(clash(format!("another namespace has had a certificate for the user {user}")));
        }
        for (key, what) in
            [(schema_key(record), format!("the schema {schema}")), (user_key(record), format!("the user {user}"))]
        {
            let held = self.etcd.put_if_absent(&key, deed(record, tenant).as_bytes()).await.map_err(failed)?;
            if let Tenure::Taken(other) = tenure(&held, record, tenant) {
                let whose = if other == tenant.to_string() {
                    "an earlier tenant of this name, whose CA is gone"
                } else {
                    "another tenant"
                };
                return Err(clash(format!("{what} belongs to {whose}")));
            }
        }
        self.etcd.put_if_absent(&home_key(record), tenant.namespace().as_bytes()).await.map_err(failed)?;
        self.etcd.grant(user, schema, &record.prefix()).await.map_err(failed)
    }

    /// Removes whatever the datastore says is this tenant's, the deeds last.
    pub async fn erase(&self, record: &Record, tenant: &Key, leadership: &Leadership) -> Result<(), Wait> {
        let failed = |error| self.failed(error);
        let has_user = self.user_tenure(record, tenant).await? == Tenure::Ours;
        if self.tenure(record, tenant).await? != Tenure::Ours {
            return Ok(());
        }
        if !leadership.holds() {
            return Err(corten_controller::Error::NotLeader.into());
        }
        if has_user {
            self.etcd.revoke(&record.user, &record.schema).await.map_err(failed)?;
            self.etcd.delete(&user_key(record)).await.map_err(failed)?;
        }
        self.etcd.delete_prefix(&record.prefix()).await.map_err(failed)?;
        self.etcd.delete(&schema_key(record)).await.map_err(failed)
    }
}

fn schema_key(record: &Record) -> String {
    format!("corten/schemas/{}", record.schema)
}

fn user_key(record: &Record) -> String {
    format!("corten/users/{}", record.user)
}

/// Holds the user's namespace. It outlives the tenant, since etcd cannot revoke a certificate.
fn home_key(record: &Record) -> String {
    format!("corten/homes/{}", record.user)
}

/// The name is part of it, so that a copy of the object has no claim.
fn deed(record: &Record, tenant: &Key) -> String {
    format!("{tenant} {}", record.id)
}

fn tenure(held: &[u8], record: &Record, tenant: &Key) -> Tenure {
    match String::from_utf8_lossy(held) {
        held if held == deed(record, tenant) => Tenure::Ours,
        held => Tenure::Taken(held.split(' ').next().unwrap_or_default().into()),
    }
}

/// One connection for each DataStore.
pub struct Stores {
    cache: Cache<DataStore>,
    secrets: Secrets,
    open: Mutex<HashMap<String, Arc<Store>>>,
}

impl Stores {
    pub fn new(wiring: &mut Wiring) -> Self {
        Self { cache: wiring.cache(), secrets: wiring.manager.secrets.clone(), open: Mutex::default() }
    }

    pub async fn get(&self, name: &str, waker: &Waker) -> Result<Arc<Store>, Wait> {
        let store = self.cache.get(&Key::new("", name), waker).ok_or_else(|| {
            Wait::fault("DataStoreNotFound", format!("There is no DataStore {name}; create it, or have `corten install --datastore` make one named default"))
        })?;
        let (secrets, waker) = (self.secrets.clone(), waker.clone());
        let fresh = Store::open(&store, &[], async move |key: &Key| Ok(secrets.get(key, &waker).await?)).await?;
        let mut open = self.open.lock().await;
        let same = |old: &&Arc<Store>| {
            old.endpoints == fresh.endpoints
                && old.authority == fresh.authority
                && old.administrator == fresh.administrator
        };
        if let Some(old) = open.get(name).filter(same) {
            return Ok(old.clone());
        }
        Ok(open.entry(name.into()).insert_entry(Arc::new(fresh)).get().clone())
    }
}
