//! One watched, indexed copy of a kind, which also sees our own writes.

mod store;

use std::{sync::Arc, time::Duration};

use corten_api::{Key, Kind, Meta, Owner, Resource, loose::Manifest};
use parking_lot::Mutex;
use serde::Serialize;
use store::{Indexer, Store, Topic};
use tokio::{sync::watch::Sender, time::timeout};
use tracing::{debug, error, warn};

use crate::{
    Error, Kube, Leadership, Patch, Selection, Waker, metrics,
    watch::{self, Detail, Event, Watch},
};

const CATCH_UP: Duration = Duration::from_secs(10);

pub struct Cache<K>(Arc<Shared<K>>);

struct Shared<K> {
    kube: Kube,
    selection: Selection,
    store: Mutex<Store<K>>,
    source: Mutex<Source>,
    load: Sender<Load>,
    /// The store's `watched`, to wait on.
    watched: Sender<u64>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Load {
    Loading,
    /// The kind's CRD is not installed.
    Absent,
    Listed,
}

#[derive(Clone, PartialEq)]
struct Source {
    kind: Kind,
    failure: Option<String>,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Resource> Cache<K> {
    pub fn new(kube: Kube, selection: Selection) -> Self {
        let source = Mutex::new(Source { kind: K::KIND, failure: None });
        Self(Arc::new(Shared {
            kube,
            selection,
            store: Mutex::default(),
            source,
            load: Sender::new(Load::Loading),
            watched: Sender::new(0),
        }))
    }

    /// Keeps the cache current.
    pub async fn follow(self) {
        let watch = Watch { kube: &self.0.kube, kind: K::KIND, selection: &self.0.selection, detail: Detail::Objects };
        watch
            .follow(|event| {
                self.take(event);
                self.0.watched.send_replace(self.0.store.lock().watched);
            })
            .await
    }

    /// Indexes must be added before the cache is followed.
    pub fn index(&self, indexer: Indexer<K>) -> Index<K> {
        let indexes = &mut self.0.store.lock().indexes;
        indexes.push((indexer, Default::default()));
        Index { cache: self.clone(), number: indexes.len() - 1 }
    }

    /// Reads an object, and wakes `waker` when it appears, changes or goes.
    pub fn get(&self, key: &Key, waker: &Waker) -> Option<Arc<K>> {
        let mut store = self.0.store.lock();
        let topic = Topic::Object(store.own_copy(key));
        store.interests.add(topic, waker);
        store.objects.get(key).cloned()
    }

    /// Reads an object without depending on it.
    pub fn peek(&self, key: &Key) -> Option<Arc<K>> {
        self.0.store.lock().objects.get(key).cloned()
    }

    /// The kind, at the version that the API server serves.
    pub fn kind(&self, waker: &Waker) -> Kind {
        self.source(waker).kind
    }

    /// `Ok(true)` once the first list is in, `Ok(false)` before, or why the watch is failing.
    pub fn health(&self, waker: &Waker) -> Result<bool, String> {
        self.source(waker).failure.map_or_else(|| Ok(*self.0.load.borrow() == Load::Listed), Err)
    }

    pub async fn create(&self, object: &K) -> Result<Arc<K>, Error>
    where
        K: Serialize,
    {
        let kind = self.0.source.lock().kind;
        Ok(self.written(self.0.kube.create(kind, &object.meta().namespace, object).await?))
    }

    /// Fails with a conflict if the object is no longer as `seen`.
    pub async fn patch(&self, seen: &Meta, patch: Patch) -> Result<Arc<K>, Error> {
        let kind = self.0.source.lock().kind;
        Ok(self.written(self.0.kube.patch(kind, seen, patch).await?))
    }

    /// Like `patch`, also on a replica that does not lead. It is for noting what a caller has told this replica.
    pub async fn note(&self, seen: &Meta, patch: Patch) -> Result<Arc<K>, Error> {
        let (kind, kube) = (self.0.source.lock().kind, self.0.kube.led_by(Leadership::uncontested()));
        Ok(self.written(kube.patch(kind, seen, patch).await?))
    }

    /// Applies the manifest unless the object already is all that it says. Wakes `waker` when the object changes.
    pub async fn ensure(&self, manifest: Manifest, waker: &Waker) -> Result<Arc<K>, Error>
    where
        K: Serialize,
    {
        let present = self.get(&manifest.key(), waker);
        match crate::apply::outstanding(manifest, present.as_deref()) {
            Some(manifest) => Ok(self.written(self.0.kube.apply(&manifest).await?)),
            None => present.ok_or(Error::Outdated),
        }
    }

    /// Deletes the object, unless it has been replaced by another of its name.
    pub async fn delete(&self, seen: &Meta) -> Result<(), Error> {
        let kind = self.0.source.lock().kind;
        self.0.kube.delete(kind, seen).await
    }

    /// See [`Patch::adoption`].
    pub async fn adopt(&self, seen: &Meta, owners: &[Owner], finalizer: Option<&str>) -> Result<(), Error> {
        match Patch::adoption(seen, owners, finalizer) {
            Some(patch) => self.patch(seen, patch).await.map(drop).or_else(Error::ignore_not_found),
            None => Ok(()),
        }
    }

    /// Looks at every object, so it is for what is rare.
    pub fn any(&self, holds: impl Fn(&K) -> bool) -> bool {
        self.0.store.lock().objects.values().any(|object| holds(object))
    }

    /// Deletes an object of ours, and takes our `finalizers` off it.
    pub async fn discard(&self, seen: &Meta, finalizers: &[&str]) -> Result<(), Error> {
        if let Some(patch) = Patch::without_finalizers(seen, finalizers) {
            self.patch(seen, patch).await.map(drop).or_else(Error::ignore_not_found)?;
        }
        if seen.is_deleting() { Ok(()) } else { self.delete(seen).await }
    }

    /// Reads from the API server, for the rare step that cannot go by a copy that may be behind.
    pub async fn read_afresh(&self, key: &Key) -> Result<Option<Arc<K>>, Error> {
        let kind = self.0.source.lock().kind;
        Ok(self.0.kube.get(kind, key).await?.map(|object| self.written(object)))
    }

    /// Waits until the cache holds everything that anyone wrote to this kind before `written`.
    pub async fn catch_up(&self, written: &Meta) -> Result<(), Error> {
        let mut watched = self.0.watched.subscribe();
        let caught_up = timeout(CATCH_UP, watched.wait_for(|watched| *watched >= written.revision())).await.is_ok();
        caught_up.then_some(()).ok_or_else(|| Error::Unreachable(format!("the watch of {} is behind", K::KIND.plural)))
    }

    /// Waits until the first list is in, or the kind is known not to be installed.
    pub async fn settled(&self) {
        self.loaded(Load::Absent).await
    }

    pub(crate) fn loaded(&self, least: Load) -> impl Future<Output = ()> + Send + use<K> {
        let mut load = self.0.load.subscribe();
        async move { drop(load.wait_for(|load| *load >= least).await) }
    }

    pub(crate) fn unreadable(&self, key: &Key) -> Option<String> {
        self.0.store.lock().unreadable.get(key).cloned()
    }

    /// Calls `observer` for every object now, and then with each one before and after it changes. It must not use
    /// the cache.
    pub(crate) fn on_change(&self, observer: impl Fn(&Key, Option<&K>, Option<&K>) + Send + 'static) {
        let mut store = self.0.store.lock();
        store.objects.iter().for_each(|(key, object)| observer(key, None, Some(object)));
        store.unreadable.keys().for_each(|key| observer(key, None, None));
        store.observers.push(Box::new(observer));
    }

    fn written(&self, object: K) -> Arc<K> {
        let object = Arc::new(object);
        self.0.store.lock().written(object.clone());
        object
    }

    fn source(&self, waker: &Waker) -> Source {
        self.0.store.lock().interests.add(Topic::Source, waker);
        self.0.source.lock().clone()
    }

    fn take(&self, event: Event) {
        let store = &self.0.store;
        match event {
            Event::ListStarted => store.lock().start_list(),
            Event::Put(raw) => match serde_json::from_str(raw.get()) {
                Ok(object) => store.lock().watched_put(object),
                Err(why) => {
                    let Some(meta) = watch::metadata(raw) else { return };
                    error!(kind = K::KIND.name, object = %meta.key(), "cannot read this object: {why}");
                    metrics::unreadable_object(K::KIND);
                    store.lock().watched_unreadable(meta.key(), why.to_string());
                }
            },
            Event::Deleted(raw) => {
                if let Some(meta) = watch::metadata(raw) {
                    store.lock().watched_delete(&meta.key(), meta.revision());
                }
            }
            Event::ListEnded(revision) => {
                store.lock().end_list(revision);
                self.0.load.send_replace(Load::Listed);
                store.lock().interests.wake(&Topic::Source);
            }
            Event::Serving(kind) => drop(self.set_source(Source { kind, failure: None })),
            Event::Failed(Error::Refused { code: 410, .. }) => debug!(kind = K::KIND.name, "listing again"),
            Event::Failed(error) => {
                if error.is_not_found() && *self.0.load.borrow() == Load::Loading {
                    self.0.load.send_replace(Load::Absent);
                }
                let kind = self.0.source.lock().kind;
                if self.set_source(Source { kind, failure: Some(error.to_string()) }) {
                    let hint = if error.is_not_found() { "; is its CRD installed?" } else { "" };
                    warn!("cannot watch {}: {error}{hint}", K::KIND.crd_name().trim_end_matches('.'));
                }
            }
        }
    }

    fn set_source(&self, source: Source) -> bool {
        let changed = std::mem::replace(&mut *self.0.source.lock(), source.clone()) != source;
        if changed {
            self.0.store.lock().interests.wake(&Topic::Source);
        }
        changed
    }
}

/// Finds objects by a value worked out from each.
pub struct Index<K> {
    cache: Cache<K>,
    number: usize,
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), number: self.number }
    }
}

impl<K: Resource> Index<K> {
    /// The objects under `value` in order of name. Wakes `waker` when any of them changes, or one comes or goes.
    pub fn get(&self, value: &Key, waker: &Waker) -> Vec<Arc<K>> {
        self.scan(value, waker, |objects| objects.cloned().collect())
    }

    /// Like `get`, without depending on the objects.
    pub fn peek(&self, value: &Key) -> Vec<Arc<K>> {
        self.get(value, &Waker::nobody())
    }

    /// Like `get`, without copying. `read` must not use the cache.
    pub fn scan<T>(&self, value: &Key, waker: &Waker, read: impl FnOnce(&mut dyn Iterator<Item = &Arc<K>>) -> T) -> T {
        let store = &mut *self.cache.0.store.lock();
        let index = &store.indexes[self.number].1;
        store.interests.add(Topic::Index(self.number, store::shared(index, value)), waker);
        read(&mut store::under(index, value).filter_map(|(_, key)| store.objects.get(key)))
    }
}
