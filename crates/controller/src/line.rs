//! A limit on concurrent work that serves groups in rotation, so that one cluster's rollout cannot hold up another.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use corten_api::Key;
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Line(Mutex<State>);

struct State {
    free: usize,
    rotation: VecDeque<Key>,
    waiting: HashMap<Key, VecDeque<oneshot::Sender<Turn>>>,
}

/// A place in the line. Dropping it leaves the line, and gives up the turn if that has come.
pub(crate) struct Ticket {
    line: Arc<Line>,
    call: oneshot::Receiver<Turn>,
    turn: Option<Turn>,
}

struct Turn(Option<Arc<Line>>);

impl Line {
    pub fn new(width: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { free: width, rotation: VecDeque::new(), waiting: HashMap::new() })))
    }

    pub(crate) fn join(self: &Arc<Self>, group: &Key) -> Ticket {
        let (caller, call) = oneshot::channel();
        let mut ticket = Ticket { line: self.clone(), call, turn: None };
        let state = &mut *self.0.lock();
        if state.free > 0 {
            state.free -= 1;
            ticket.turn = Some(Turn(Some(self.clone())));
        } else {
            let queue = state.waiting.entry(group.clone()).or_default();
            if queue.is_empty() {
                state.rotation.push_back(group.clone());
            }
            queue.push_back(caller);
        }
        ticket
    }

    fn next_or_free(&self) -> Option<oneshot::Sender<Turn>> {
        let state = &mut *self.0.lock();
        let Some(group) = state.rotation.pop_front() else {
            state.free += 1;
            return None;
        };
        let queue = state.waiting.get_mut(&group)?;
        let next = queue.pop_front();
        if queue.is_empty() {
            state.waiting.remove(&group);
        } else {
            state.rotation.push_back(group);
        }
        next
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(line) = self.0.take() else { return };
        while let Some(next) = line.next_or_free() {
            match next.send(Turn(Some(line.clone()))) {
                Ok(()) => return,
                // Disarmed, or its own drop would hand the turn on a second time.
                Err(mut unclaimed) => unclaimed.0 = None,
            }
        }
    }
}

impl Ticket {
    pub fn is_for(&self, line: &Arc<Line>) -> bool {
        Arc::ptr_eq(&self.line, line)
    }

    pub fn has_turn(&mut self) -> bool {
        if self.turn.is_none() {
            self.turn = self.call.try_recv().ok();
        }
        self.turn.is_some()
    }

    pub async fn wait(&mut self) {
        if self.turn.is_none() {
            self.turn = (&mut self.call).await.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_group_does_not_wait_behind_a_large_one() {
        let (line, large, small) = (Line::new(1), Key::new("a", "large"), Key::new("a", "small"));
        let mut rollout: VecDeque<_> = (0..100).map(|_| line.join(&large)).collect();
        let mut newcomer = line.join(&small);
        rollout.pop_front();
        assert!(rollout[0].has_turn() && !newcomer.has_turn());
        rollout.pop_front();
        assert!(newcomer.has_turn() && !rollout[0].has_turn());
    }

    #[test]
    fn leaving_the_line_loses_no_turn() {
        let (line, group) = (Line::new(1), Key::new("a", "b"));
        let first = line.join(&group);
        drop((0..100_000).map(|_| line.join(&group)).collect::<Vec<_>>());
        let called_but_absent = line.join(&group);
        drop(first);
        drop(called_but_absent);
        let mut next = line.join(&group);
        assert!(next.has_turn() && !line.join(&group).has_turn());
    }
}
