//! How a reader is told that what it read has changed.

use std::{
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Notify;

/// The waiting end. A wake-up that comes before the wait is not lost, and several merge into one.
#[derive(Default)]
pub struct Signal {
    notify: Notify,
    woken: AtomicBool,
}

impl Signal {
    pub fn waker(self: &Arc<Self>) -> Waker {
        Waker(Arc::downgrade(self))
    }

    /// Returns false if there was only a [`nudge`](Self::nudge).
    pub async fn wait(&self) -> bool {
        self.notify.notified().await;
        self.woken.swap(false, Ordering::AcqRel)
    }

    /// Ends a wait without claiming that anything has changed.
    pub(crate) fn nudge(&self) {
        self.notify.notify_one();
    }
}

#[derive(Clone)]
pub struct Waker(Weak<Signal>);

impl Waker {
    pub fn nobody() -> Self {
        Self(Weak::new())
    }

    fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn wake(&self) {
        if let Some(signal) = self.0.upgrade() {
            signal.woken.store(true, Ordering::Release);
            signal.nudge();
        }
    }
}

impl PartialEq for Waker {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for Waker {}

impl Hash for Waker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

/// Who to wake when a topic changes. An interest is spent by its wake-up: the next read renews it.
pub struct Interests<T> {
    topics: HashMap<T, HashSet<Waker>>,
    added_since_sweep: usize,
    left_by_sweep: usize,
}

impl<T> Default for Interests<T> {
    fn default() -> Self {
        Self { topics: HashMap::new(), added_since_sweep: 0, left_by_sweep: 0 }
    }
}

impl<T: Hash + Eq> Interests<T> {
    pub fn add(&mut self, topic: T, waker: &Waker) {
        if !waker.is_alive() {
            return;
        }
        self.added_since_sweep += usize::from(self.topics.entry(topic).or_default().insert(waker.clone()));
        if self.added_since_sweep > self.left_by_sweep.max(1024) {
            self.sweep();
        }
    }

    pub fn wake(&mut self, topic: &T) {
        self.topics.remove(topic).iter().flatten().for_each(Waker::wake);
    }

    pub fn is_wanted(&self, topic: &T) -> bool {
        self.topics.get(topic).is_some_and(|wakers| wakers.iter().any(Waker::is_alive))
    }

    pub fn wake_all(&mut self) {
        self.topics.drain().flat_map(|(_, wakers)| wakers).for_each(|waker| waker.wake());
    }

    /// Forgets readers that are gone, which would otherwise pile up on topics that never change.
    fn sweep(&mut self) {
        self.topics.retain(|_, wakers| {
            wakers.retain(Waker::is_alive);
            !wakers.is_empty()
        });
        self.left_by_sweep = self.topics.values().map(HashSet::len).sum();
        self.added_since_sweep = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_that_are_gone_do_not_pile_up() {
        let mut interests = Interests::default();
        let alive = Arc::new(Signal::default());
        interests.add(0, &alive.waker());
        for topic in 1..100_000 {
            interests.add(topic, &Arc::new(Signal::default()).waker());
        }
        assert!(interests.topics.len() < 2048);
        interests.wake(&0);
        assert!(alive.woken.load(Ordering::Acquire));
    }
}
