//! How a reader is told that what it read has changed.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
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

/// Who to wake when a topic changes. An interest is spent by its wake-up: the next read renews it.
pub struct Interests<T> {
    /// By topic and the waker's address. Most topics have one reader, so none gets a collection of its own.
    all: BTreeMap<(T, usize), Waker>,
    left_by_sweep: usize,
}

impl<T> Default for Interests<T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), left_by_sweep: 0 }
    }
}

impl<T: Ord + Clone> Interests<T> {
    pub fn add(&mut self, topic: T, waker: &Waker) {
        if !waker.is_alive() {
            return;
        }
        self.all.insert((topic, waker.0.as_ptr().addr()), waker.clone());
        // Readers that are gone would otherwise pile up on topics that never change.
        if self.all.len() > 2 * self.left_by_sweep.max(512) {
            self.all.retain(|_, waker| waker.is_alive());
            self.left_by_sweep = self.all.len();
        }
    }

    pub fn wake(&mut self, topic: &T) {
        self.all.extract_if(Self::readers(topic), |_, _| true).for_each(|(_, waker)| waker.wake());
    }

    pub fn is_wanted(&self, topic: &T) -> bool {
        self.all.range(Self::readers(topic)).any(|(_, waker)| waker.is_alive())
    }

    pub fn wake_all(&mut self) {
        std::mem::take(&mut self.all).values().for_each(Waker::wake);
    }

    fn readers(topic: &T) -> RangeInclusive<(T, usize)> {
        (topic.clone(), 0)..=(topic.clone(), usize::MAX)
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
        assert!(interests.all.len() < 2048);
        interests.wake(&0);
        assert!(alive.woken.load(Ordering::Acquire));
    }
}
