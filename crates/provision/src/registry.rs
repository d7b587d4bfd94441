//! Gives a server to one host object, across kinds, namespaces and managers. A Lease named for the server says whose it
//! is, so the API server decides between two that come at once.

use corten_agent_protocol::Identity;
use corten_api::{
    Key, Kind, Meta, Resource,
    core::{Lease, LeaseSpec},
    loose::Any,
};
use corten_controller::{Error, Kube, Manager, Patch, Wait};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Record, record::short_digest};

pub struct Registry {
    kube: Kube,
    namespace: String,
    kinds: &'static [Kind],
}

impl Registry {
    pub fn new(manager: &Manager, kinds: &'static [Kind]) -> Self {
        Self { kube: manager.kube.clone(), namespace: manager.settings.system_namespace.clone(), kinds }
    }

    fn key(&self, server: &Identity) -> Key {
        let digest = short_digest(&[server.uuid.as_deref().unwrap_or_default(), &server.serials.join(" ")]);
        Key::new(&self.namespace, &format!("corten-server-{digest}"))
    }

    pub async fn claim(&self, server: &Identity, kind: Kind, host: &Meta) -> Result<(), Wait> {
        let (key, ours) = (self.key(server), holder(kind, host));
        let spec = LeaseSpec { holder_identity: ours.clone(), ..LeaseSpec::default() };
        let new = Lease { metadata: Meta::named(&key), spec, ..Lease::default() };
        match self.kube.create::<IgnoredAny>(Lease::KIND, &self.namespace, &new).await {
            Err(error) if error.is_conflict() => {}
            created => return Ok(created.map(drop)?),
        }
        let lease: Lease = self.kube.get(Lease::KIND, &key).await?.ok_or(Error::Outdated)?;
        let theirs = &lease.spec.holder_identity;
        if *theirs == ours {
            return Ok(());
        }
        if self.still_has(theirs, server).await? {
            let message = format!(
                "The server with {server} is already {theirs}. Correct this host's BMC address, or delete this host"
            );
            return Err(Wait::fault("DuplicateServer", message));
        }
        let patch = Patch::Merge(json!({ "spec": { "holderIdentity": ours } }));
        Ok(self.kube.patch::<IgnoredAny>(Lease::KIND, &lease.metadata, patch).await.map(drop)?)
    }

    async fn still_has(&self, holder: &str, server: &Identity) -> Result<bool, Error> {
        let named = holder
            .split_once(' ')
            .and_then(|(kind, key)| Some((self.kinds.iter().find(|known| known.name == kind)?, key.split_once('/')?)));
        let Some((kind, (namespace, name))) = named else { return Ok(true) };
        let host = match self.kube.get::<Any>(*kind, &Key::new(namespace, name)).await {
            Ok(Some(host)) => host,
            // It is another manager's kind.
            Err(Error::Refused { code: 403, .. }) => return Ok(true),
            gone => return gone.map(|_| false),
        };
        // One that has none on record may be about to write it.
        let recorded = Record::of(&host.metadata).and_then(Result::ok).and_then(|record| record.server);
        Ok(recorded.is_none_or(|recorded| recorded.is_same(server)))
    }

    pub async fn release(&self, server: &Identity, kind: Kind, host: &Meta) -> Result<(), Error> {
        match self.kube.get::<Lease>(Lease::KIND, &self.key(server)).await? {
            Some(lease) if lease.spec.holder_identity == holder(kind, host) => {
                self.kube.delete(Lease::KIND, &lease.metadata).await
            }
            _ => Ok(()),
        }
    }
}

fn holder(kind: Kind, host: &Meta) -> String {
    format!("{} {}", kind.name, host.key())
}
