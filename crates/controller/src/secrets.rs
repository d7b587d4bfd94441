//! Secrets, read by name. One watch of metadata says when to read one again, so nothing is kept of the many Secrets
//! that are none of our business.

use std::{collections::HashMap, sync::Arc};

use corten_api::{Key, Meta, Owner, Resource, capi, core::Secret};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::OnceCell;
use tracing::warn;

use crate::{
    Error, Interests, Kube, Patch, Selection, Waker,
    watch::{self, Detail, Event, Watch},
};

#[derive(Clone)]
pub struct Secrets {
    kube: Kube,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    kept: HashMap<Key, Arc<OnceCell<Option<Arc<Secret>>>>>,
    interests: Interests<Key>,
    /// What the watch has shown of those that someone cares about, until that has been looked at.
    owners: HashMap<Key, Vec<Owner>>,
}

impl Secrets {
    pub(crate) fn new(kube: Kube) -> Self {
        Self { kube, state: Arc::default() }
    }

    /// For Secrets that are read again and again, such as credentials. Wakes `waker` when the Secret changes.
    pub async fn get(&self, key: &Key, waker: &Waker) -> Result<Option<Arc<Secret>>, Error> {
        let cell = {
            let state = &mut *self.state.lock();
            state.interests.add(key.clone(), waker);
            // Only before the map grows, which keeps the cost of each read constant.
            if state.kept.len() == state.kept.capacity() {
                state.kept.retain(|key, _| state.interests.is_wanted(key));
            }
            state.kept.entry(key.clone()).or_default().clone()
        };
        let read = async || Ok(self.kube.get(Secret::KIND, key).await?.map(Arc::new));
        cell.get_or_try_init(read).await.cloned()
    }

    /// Like `get`, for Secrets that are needed once, such as bootstrap data. No copy is kept.
    pub async fn get_once(&self, key: &Key, waker: &Waker) -> Result<Option<Secret>, Error> {
        self.state.lock().interests.add(key.clone(), waker);
        self.kube.get(Secret::KIND, key).await
    }

    /// Creates the Secret, or gives the one that was `seen` its data, labels and annotations.
    pub async fn put(&self, kube: &Kube, secret: &Secret, seen: Option<&Secret>) -> Result<(), Error> {
        let meta = &secret.metadata;
        let written: Result<IgnoredAny, _> = match seen {
            Some(seen) => {
                let patch = json!({ "metadata": { "labels": meta.labels, "annotations": meta.annotations }, "data": secret.data });
                kube.patch(Secret::KIND, &seen.metadata, Patch::Merge(patch)).await
            }
            None => kube.create(Secret::KIND, &meta.namespace, secret).await,
        };
        if written.as_ref().err().is_none_or(Error::is_conflict) {
            self.forget(&meta.key());
        }
        written.map(drop)
    }

    /// Gives a Secret of ours its owner back. It is read only if the caller is in doubt, or it has been seen to change.
    pub async fn keep_owned(
        &self,
        key: &Key,
        owner: Owner,
        is_in_doubt: bool,
        is_ours: impl Fn(&Secret) -> bool,
        waker: &Waker,
    ) -> Result<(), Error> {
        let is_orphan = {
            let state = &mut *self.state.lock();
            state.interests.add(key.clone(), waker);
            let is_right = |seen: &Owner| seen.uid == owner.uid && seen.api_version == owner.api_version;
            if state.owners.get(key).is_some_and(|seen| seen.iter().any(is_right)) {
                state.owners.remove(key);
            }
            state.owners.contains_key(key)
        };
        if is_orphan || is_in_doubt {
            let secret = self.kube.get(Secret::KIND, key).await?.filter(is_ours);
            if let Some(secret) = secret {
                self.adopt(&secret.metadata, &[owner]).await?;
            }
            self.state.lock().owners.remove(key);
        }
        Ok(())
    }

    pub async fn adopt(&self, seen: &Meta, owners: &[Owner]) -> Result<(), Error> {
        if let Some(patch) = Patch::adoption(seen, owners, None) {
            self.kube.patch::<IgnoredAny>(Secret::KIND, seen, patch).await?;
            self.forget(&seen.key());
        }
        Ok(())
    }

    /// Adds or removes a finalizer, so that deleting a namespace cannot take credentials away while they are needed.
    pub async fn protect(&self, key: &Key, finalizer: &str, wanted: bool, waker: &Waker) -> Result<(), Error> {
        let Some(secret) = self.get(key, waker).await? else { return Ok(()) };
        let meta = &secret.metadata;
        if meta.has_finalizer(finalizer) == wanted || (wanted && meta.is_deleting()) {
            return Ok(());
        }
        let others = meta.finalizers.iter().map(String::as_str).filter(|name| *name != finalizer);
        let finalizers: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
        // `clusterctl move` would otherwise leave the Secret behind, since no Cluster owns it.
        let moves = (!finalizers.is_empty()).then_some("");
        let patch = json!({ "metadata": { "finalizers": finalizers, "labels": { capi::MOVE: moves } } });
        let patched = self.kube.patch::<IgnoredAny>(Secret::KIND, meta, Patch::Merge(patch)).await;
        self.forget(key);
        patched.map(drop)
    }

    /// Drops the copy after a write of ours, sooner than the watch would.
    pub fn forget(&self, key: &Key) {
        let mut state = self.state.lock();
        state.kept.remove(key);
        state.interests.wake(key);
    }

    /// `owners` is `None` for a Secret that has gone.
    fn note(&self, key: &Key, owners: Option<Vec<Owner>>) {
        {
            let state = &mut *self.state.lock();
            match owners.filter(|_| state.owners.contains_key(key) || state.interests.is_wanted(key)) {
                Some(owners) => state.owners.insert(key.clone(), owners),
                None => state.owners.remove(key),
            };
        }
        self.forget(key);
    }

    pub(crate) async fn follow(self, namespace: String) {
        let selection = Selection { namespace, ..Selection::default() };
        let watch = Watch { kube: &self.kube, kind: Secret::KIND, selection: &selection, detail: Detail::Changes };
        watch
            .follow(|event| match event {
                Event::Put(raw) => watch::metadata(raw)
                    .into_iter()
                    .for_each(|meta| self.note(&meta.key(), Some(meta.owner_references))),
                Event::Deleted(raw) => watch::metadata(raw).iter().for_each(|meta| self.note(&meta.key(), None)),
                // Anything may have changed while there was no watch.
                Event::ListEnded(_) => {
                    let mut state = self.state.lock();
                    state.kept.clear();
                    state.interests.wake_all();
                }
                Event::Failed(error) if !matches!(error, Error::Refused { code: 410, .. }) => {
                    warn!("cannot watch secrets: {error}")
                }
                _ => {}
            })
            .await
    }
}
