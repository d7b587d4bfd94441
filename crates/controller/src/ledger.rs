//! Numbers that are handed out at most once, such as addresses and indexes. It follows the caches, so it is only ever
//! a good guess at what is free: the API server has the last word.

use std::{collections::HashMap, sync::Arc};

use corten_api::{Key, Resource, ip_layout::Numbers};
use parking_lot::Mutex;

use crate::{Cache, Interests, Waker};

/// That `holder` has `number` within `scope`.
#[derive(PartialEq)]
pub struct Holding<H> {
    pub scope: Key,
    pub number: u128,
    pub holder: H,
}

pub struct Ledger<H>(Arc<Mutex<State<H>>>);

struct State<H> {
    scopes: HashMap<Key, Scope<H>>,
    interests: Interests<(Key, Topic)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Number(u128),
    Freed,
    Anything,
}

struct Scope<H> {
    holders: HashMap<u128, Vec<H>>,
    taken: Numbers,
}

/// Keeps a number from others in this process while the write that records it is under way.
pub struct Reservation<H: PartialEq> {
    ledger: Ledger<H>,
    holding: Holding<H>,
}

impl<H: PartialEq> Reservation<H> {
    pub fn number(&self) -> u128 {
        self.holding.number
    }
}

impl<H: PartialEq> Drop for Reservation<H> {
    fn drop(&mut self) {
        self.ledger.0.lock().remove(&self.holding);
    }
}

impl<H> Default for Ledger<H> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { scopes: HashMap::new(), interests: Interests::default() })))
    }
}

impl<H: Clone + PartialEq + Send + 'static> Ledger<H> {
    /// Counts whatever the objects of a cache hold, from before it is followed.
    pub fn track<K: Resource>(&self, cache: &Cache<K>, holdings: impl Fn(&K) -> Vec<Holding<H>> + Send + 'static) {
        let state = self.0.clone();
        cache.on_change(move |_, old, new| {
            let [old, new] = [old, new].map(|object| object.map(&holdings).unwrap_or_default());
            if old != new {
                let mut state = state.lock();
                // In this order, a number that stays held is never free in between.
                new.into_iter().for_each(|holding| state.add(holding));
                old.iter().for_each(|holding| state.remove(holding));
            }
        });
    }

    /// Reserves the number that `choose` picks. If it picks none, `waker` is woken when one comes free.
    pub fn reserve(
        &self,
        scope: &Key,
        holder: H,
        waker: &Waker,
        choose: impl FnOnce(&Numbers) -> Option<u128>,
    ) -> Option<Reservation<H>> {
        let mut state = self.0.lock();
        let Some(number) = choose(state.scopes.get(scope).map_or(&Numbers::new(), |scope| &scope.taken)) else {
            state.interests.add((scope.clone(), Topic::Freed), waker);
            return None;
        };
        state.add(Holding { scope: scope.clone(), number, holder: holder.clone() });
        Some(Reservation { ledger: Self(self.0.clone()), holding: Holding { scope: scope.clone(), number, holder } })
    }

    /// The holders of a number that `counts` accepts. If there are any, `waker` is woken when they change.
    pub fn holders(&self, scope: &Key, number: u128, waker: &Waker, counts: impl Fn(&H) -> bool) -> Vec<H> {
        let mut state = self.0.lock();
        let all = state.scopes.get(scope).and_then(|scope| scope.holders.get(&number));
        let holders: Vec<_> = all.into_iter().flatten().filter(|holder| counts(holder)).cloned().collect();
        if !holders.is_empty() {
            state.interests.add((scope.clone(), Topic::Number(number)), waker);
        }
        holders
    }

    /// Reads what is taken, and wakes `waker` when that changes.
    pub fn survey<T>(&self, scope: &Key, waker: &Waker, read: impl FnOnce(&Numbers) -> T) -> T {
        let mut state = self.0.lock();
        state.interests.add((scope.clone(), Topic::Anything), waker);
        read(state.scopes.get(scope).map_or(&Numbers::new(), |scope| &scope.taken))
    }
}

impl<H: PartialEq> State<H> {
    fn add(&mut self, Holding { scope: key, number, holder }: Holding<H>) {
        let scope =
            self.scopes.entry(key.clone()).or_insert_with(|| Scope { holders: HashMap::new(), taken: Numbers::new() });
        scope.holders.entry(number).or_insert_with(|| Vec::with_capacity(2)).push(holder);
        scope.taken.insert(number..=number);
        self.interests.wake(&(key.clone(), Topic::Number(number)));
        self.interests.wake(&(key, Topic::Anything));
    }

    fn remove(&mut self, Holding { scope: key, number, holder }: &Holding<H>) {
        let Some(scope) = self.scopes.get_mut(key) else { return };
        let Some(holders) = scope.holders.get_mut(number) else { return };
        holders.iter().position(|other| other == holder).map(|index| holders.swap_remove(index));
        self.interests.wake(&(key.clone(), Topic::Number(*number)));
        if holders.is_empty() {
            scope.holders.remove(number);
            scope.taken.remove(*number..=*number);
            if scope.holders.is_empty() {
                self.scopes.remove(key);
            }
            self.interests.wake(&(key.clone(), Topic::Freed));
            self.interests.wake(&(key.clone(), Topic::Anything));
        }
    }
}
