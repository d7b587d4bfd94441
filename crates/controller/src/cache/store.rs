//! The objects of one kind, as the watch and our own writes have shown them, whichever is newer.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use corten_api::{Key, Resource};

use crate::Interests;

pub type Indexer<K> = fn(&K) -> Vec<Key>;
/// Each value, with the key of an object that has it.
type Entries = BTreeSet<(Key, Key)>;
/// Gets an object's key, and the object before and after a change.
type Observer<K> = Box<dyn Fn(&Key, Option<&K>, Option<&K>) + Send>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Object(Key),
    Index(usize, Key),
    /// Whether the watch works, and at which version.
    Source,
}

pub struct Store<K> {
    pub objects: HashMap<Key, Arc<K>>,
    /// Why the newest version of an object could not be read. `objects` keeps its last readable version.
    pub unreadable: HashMap<Key, String>,
    pub indexes: Vec<(Indexer<K>, Entries)>,
    pub interests: Interests<Topic>,
    pub observers: Vec<Observer<K>>,
    /// The newest revision that the watch has shown.
    pub watched: u64,
    /// During a list: what it has shown so far, and what we have written meanwhile.
    listing: Option<Listing>,
}

#[derive(Default)]
struct Listing {
    listed: HashSet<Key>,
    written: HashSet<Key>,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            unreadable: HashMap::new(),
            indexes: Vec::new(),
            interests: Interests::default(),
            observers: Vec::new(),
            watched: 0,
            listing: None,
        }
    }
}

impl<K: Resource> Store<K> {
    pub fn start_list(&mut self) {
        self.listing.get_or_insert_default().listed.clear();
    }

    pub fn end_list(&mut self, revision: u64) {
        let Listing { listed, written } = self.listing.take().unwrap_or_default();
        let newer = |key: &Key| written.contains(key) && self.revision(key) > revision;
        let known = self.objects.keys().chain(self.unreadable.keys());
        let gone: Vec<_> = known.filter(|key| !listed.contains(key) && !newer(key)).cloned().collect();
        gone.iter().for_each(|key| self.replace(key, None));
        self.watched = revision;
    }

    pub fn watched_put(&mut self, object: K) {
        let (key, revision) = (object.meta().key(), object.meta().revision());
        // A list is believed even if it goes back in time, as it does after the API server's storage is restored.
        let believed = self.note_listed(&key);
        self.watched = self.watched.max(revision);
        if believed || revision > self.revision(&key) {
            self.replace(&key, Some(Arc::new(object)));
        }
    }

    pub fn watched_unreadable(&mut self, key: Key, why: String) {
        self.note_listed(&key);
        self.unreadable.insert(key.clone(), why);
        let kept = self.objects.get(&key).cloned();
        self.announce(&key, kept.as_deref(), kept.as_deref());
    }

    pub fn watched_delete(&mut self, key: &Key, revision: u64) {
        self.watched = self.watched.max(revision);
        if revision >= self.revision(key) {
            self.replace(key, None);
        }
    }

    /// Takes the answer to one of our writes, unless the watch has already shown that or something later.
    pub fn written(&mut self, object: Arc<K>) {
        let (key, revision) = (object.meta().key(), object.meta().revision());
        if let Some(listing) = &mut self.listing {
            listing.written.insert(key.clone());
        } else if revision <= self.watched {
            return;
        }
        if revision > self.revision(&key) {
            self.replace(&key, Some(object));
        }
    }

    /// Returns whether a list is running and we have not written the object since it began.
    fn note_listed(&mut self, key: &Key) -> bool {
        self.listing.as_mut().is_some_and(|listing| {
            listing.listed.insert(key.clone());
            !listing.written.contains(key)
        })
    }

    /// One copy of a key serves the store, its indexes and its readers.
    pub fn own_copy(&self, key: &Key) -> Key {
        self.objects.get_key_value(key).map_or(key, |(kept, _)| kept).clone()
    }

    fn revision(&self, key: &Key) -> u64 {
        self.objects.get(key).map_or(0, |object| object.meta().revision())
    }

    fn replace(&mut self, key: &Key, new: Option<Arc<K>>) {
        let repaired = self.unreadable.remove(key).is_some();
        let key = &self.own_copy(key);
        let old = match &new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(key),
        };
        if old == new && !repaired {
            return;
        }
        for (number, (indexer, index)) in self.indexes.iter_mut().enumerate() {
            for value in old.iter().flat_map(|old| indexer(old)) {
                index.remove(&(value.clone(), key.clone()));
                self.interests.wake(&Topic::Index(number, value));
            }
            for value in new.iter().flat_map(|new| indexer(new)) {
                let value = if value == *key { key.clone() } else { shared(index, &value) };
                index.insert((value.clone(), key.clone()));
                self.interests.wake(&Topic::Index(number, value));
            }
        }
        self.announce(key, old.as_deref(), new.as_deref());
    }

    fn announce(&mut self, key: &Key, old: Option<&K>, new: Option<&K>) {
        self.interests.wake(&Topic::Object(key.clone()));
        self.observers.iter().for_each(|observer| observer(key, old, new));
    }
}

/// The entries under `value`.
pub fn under<'a>(index: &'a Entries, value: &'a Key) -> impl Iterator<Item = &'a (Key, Key)> {
    index.range((value.clone(), Key::new("", ""))..).take_while(move |(under, _)| under == value)
}

/// The index's own copy of `value` if it has one, so that a fleet does not keep thousands.
pub fn shared(index: &Entries, value: &Key) -> Key {
    under(index, value).next().map_or(value, |(kept, _)| kept).clone()
}

#[cfg(test)]
mod tests {
    use corten_api::{Meta, core::Node};

    use super::*;

    fn node(revision: u64) -> Node {
        Node { metadata: Meta { resource_version: revision.to_string(), ..Meta::named(&key()) }, ..Node::default() }
    }

    fn key() -> Key {
        Key::new("", "node")
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut store = Store::default();
        store.written(Arc::new(node(9)));
        store.watched_put(node(5));
        store.watched_delete(&key(), 6);
        assert_eq!(store.revision(&key()), 9);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let mut store = Store::default();
        store.watched_delete(&key(), 8);
        store.written(Arc::new(node(7)));
        assert!(store.objects.is_empty());
    }

    #[test]
    fn a_list_drops_what_vanished_but_not_what_we_wrote_after_its_snapshot() {
        let mut store = Store::default();
        store.start_list();
        store.written(Arc::new(node(9)));
        store.end_list(8);
        assert_eq!(store.revision(&key()), 9);
        store.start_list();
        store.end_list(10);
        assert!(store.objects.is_empty());
    }

    #[test]
    fn a_list_after_a_restore_goes_back_in_time() {
        let mut store = Store::default();
        store.watched_put(node(900));
        store.start_list();
        store.watched_put(node(5));
        store.end_list(6);
        store.written(Arc::new(node(7)));
        assert_eq!(store.revision(&key()), 7);
    }
}
