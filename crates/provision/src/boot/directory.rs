//! The boots that are under way, whatever kind their hosts are.

use std::sync::Arc;

use corten_api::{Key, Meta, Object, capi};
use corten_controller::{Cache, Error, Index, Patch, Wait, Waker};
use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use crate::{
    Contents, HostKind, Method, Record,
    record::{Boot, HEARD, Heard, Job},
};

pub struct Booting {
    pub record: Record,
    pub boot: Boot,
    pub heard: Option<Heard>,
    pub method: Method,
    pub host: Box<dyn Host>,
}

impl Booting {
    /// The host's namespace, and the boot's ID.
    pub fn key(&self) -> Key {
        self.host.meta().sibling(&self.boot.id)
    }
}

pub trait Directory: Send + Sync {
    /// Whether the NIC is of a server that another namespace has enrolled.
    fn has_nic_elsewhere(&self, mac: &str, namespace: &str) -> bool;
    /// By the boot's ID, or by the MAC address of a host that boots from the network.
    fn find(&self, name: Key, waker: Waker) -> BoxFuture<'_, Vec<Booting>>;
}

/// One version of a host's object.
pub trait Host: Send + Sync {
    fn meta(&self) -> &Meta;
    /// Fails as a conflict if the object has changed.
    fn note<'a>(&'a self, heard: &'a Heard) -> BoxFuture<'a, Result<(), Error>>;
    /// Brings the cache up to date, and says whether it was.
    fn is_current(&self) -> BoxFuture<'_, Result<bool, Error>>;
    fn contents(&self) -> BoxFuture<'_, Result<Contents, Wait>>;
    fn network(&self) -> BoxFuture<'_, Result<Option<Value>, Wait>>;
}

pub struct Shelf<K: HostKind> {
    kind: Arc<K>,
    hosts: Cache<Object<K::Spec>>,
    booting: Index<Object<K::Spec>>,
}

impl<K: HostKind> Shelf<K> {
    pub fn new(kind: Arc<K>, hosts: Cache<Object<K::Spec>>) -> Self {
        let booting = hosts.index(|host| {
            let Some(boot) = Record::own(&host.metadata).and_then(|record| record.boot) else { return Vec::new() };
            let access =
                K::access(host).ok().filter(|it| it.method != Method::VirtualMedia && boot.job != Job::Installer);
            access.into_iter().flat_map(|it| it.macs).chain([boot.id]).map(|name| Key::new("", &name)).collect()
        });
        Self { kind, hosts, booting }
    }
}

impl<K: HostKind> Directory for Shelf<K> {
    fn has_nic_elsewhere(&self, mac: &str, namespace: &str) -> bool {
        self.hosts.any(|host| {
            host.metadata.namespace != namespace
                && K::has_nic(host, mac)
                && Record::own(&host.metadata).is_some_and(|it| it.server.is_some())
        })
    }

    fn find(&self, name: Key, waker: Waker) -> BoxFuture<'_, Vec<Booting>> {
        let describe = |object: Arc<Object<K::Spec>>| {
            // The original of a host that has moved is no longer ours.
            let record = Record::own(&object.metadata)
                .filter(|_| object.metadata.annotation(capi::DELETE_FOR_MOVE).is_none())?;
            let (boot, method) = (record.boot.clone()?, K::access(&object).ok()?.method);
            let heard = Heard::of(&object.metadata, &boot);
            let host = Box::new(Version { kind: self.kind.clone(), hosts: self.hosts.clone(), object });
            Some(Booting { record, boot, heard, method, host })
        };
        // Until then, "no such boot" would be a wrong answer.
        self.hosts
            .settled()
            .map(move |()| self.booting.get(&name, &waker).into_iter().filter_map(describe).collect())
            .boxed()
    }
}

struct Version<K: HostKind> {
    kind: Arc<K>,
    hosts: Cache<Object<K::Spec>>,
    object: Arc<Object<K::Spec>>,
}

impl<K: HostKind> Host for Version<K> {
    fn meta(&self) -> &Meta {
        &self.object.metadata
    }

    fn note<'a>(&'a self, heard: &'a Heard) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let patch = json!({ "metadata": { "annotations": { HEARD: serde_json::to_string(heard)? } } });
            self.hosts.note(self.meta(), Patch::Merge(patch)).await.map(drop)
        })
    }

    fn is_current(&self) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(async move {
            let now = self.hosts.read_afresh(&self.meta().key()).await?.ok_or(Error::Outdated)?;
            Ok(now.metadata == *self.meta())
        })
    }

    fn contents(&self) -> BoxFuture<'_, Result<Contents, Wait>> {
        Box::pin(async move { self.kind.contents(&self.object, &Waker::nobody()).await })
    }

    fn network(&self) -> BoxFuture<'_, Result<Option<Value>, Wait>> {
        Box::pin(async move { self.kind.network(&self.object, &Waker::nobody()).await })
    }
}
