//! Choosing a host for a machine. The host's consumerRef is the truth, and its resourceVersion decides between two
//! machines. A machine names the host in an annotation first, so that a claim whose answer is lost is never followed
//! by a claim of another.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use corten_api::{Key, Meta, Resource, Spec, condition::Conditioned};
use corten_controller::{Cache, Index, Pass, Wait, Waker};
use parking_lot::Mutex;

/// What a machine makes of a host that is on offer.
pub enum Fit {
    Unselected,
    Unfit(String),
    /// It would do, once it is cleaned.
    Coming,
    /// It would do, if there is no better.
    Fair,
    Good,
}

pub enum Lack<H> {
    Await(Arc<H>),
    /// There are free hosts, and this is wrong with one of them.
    Unfit(String),
    Nothing,
}

/// Stops at the first good host, so that claiming a whole fleet takes linear time.
fn choose<'a, H: 'a>(offered: impl Iterator<Item = &'a Arc<H>>, fit: &impl Fn(&H) -> Fit) -> Result<Arc<H>, Lack<H>> {
    let (mut fair, mut coming, mut objection) = (None, None, None);
    for host in offered {
        match fit(host) {
            Fit::Unselected => {}
            Fit::Unfit(why) => objection = objection.or(Some(why)),
            Fit::Coming => coming = coming.or(Some(host)),
            Fit::Fair => fair = fair.or(Some(host)),
            Fit::Good => return Ok(host.clone()),
        }
    }
    fair.cloned()
        .ok_or_else(|| coming.cloned().map(Lack::Await).or(objection.map(Lack::Unfit)).unwrap_or(Lack::Nothing))
}

/// For a machine that has run, and holds no host.
pub fn lost() -> Wait {
    let cure = "Restore the host, or delete the Machine to replace it";
    Wait::fault(
        "HostLost",
        format!("This machine's host has been deleted, or no longer names it as its consumer. {cure}"),
    )
}

pub struct Offer<H> {
    cache: Cache<H>,
    /// On a machine: its host, as `namespace/name`.
    annotation: &'static str,
    offered_to: fn(&H) -> Vec<Key>,
    on_offer: Index<H>,
    by_machine: Index<H>,
    pub by_namespace: Index<H>,
    /// Being claimed by a pass of this process. It only saves conflicts.
    contested: Mutex<HashSet<Key>>,
}

/// Keeps other passes of this process off a host until it is dropped.
pub struct Contested<'a>(&'a Mutex<HashSet<Key>>, Key);

impl Drop for Contested<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl<H: Resource> Offer<H> {
    /// `offered_to` gives the key, beside the host's own, of the group whose machines could take it now or once it is
    /// cleaned. The empty name is for any machine. `held_by` gives the key of the machine that has it.
    pub fn new(
        cache: &Cache<H>,
        annotation: &'static str,
        offered_to: fn(&H) -> Vec<Key>,
        held_by: fn(&H) -> Vec<Key>,
    ) -> Self {
        Self {
            annotation,
            offered_to,
            on_offer: cache.index(offered_to),
            by_machine: cache.index(held_by),
            by_namespace: cache.index(|host| vec![host.meta().sibling("")]),
            cache: cache.clone(),
            contested: Mutex::default(),
        }
    }

    /// The host that a machine's annotation names. It is only ever looked for in the machine's own namespace.
    pub fn annotated(&self, machine: &Meta) -> Option<Key> {
        let name = machine.annotation(self.annotation).and_then(|text| text.rsplit('/').next());
        name.filter(|name| !name.is_empty()).map(|name| machine.sibling(name))
    }

    /// The hosts whose consumer is this machine. There are several only after a race, or an edit by hand.
    pub fn of(&self, machine: &Key, waker: &Waker) -> Vec<Arc<H>> {
        self.by_machine.get(machine, waker)
    }

    /// Likewise, with the annotated one first. `afresh` also finds a claim that is not yet in the cache.
    pub async fn held(&self, machine: &Meta, afresh: bool, waker: &Waker) -> Result<Vec<Arc<H>>, Wait> {
        let (named, key) = (self.annotated(machine), machine.key());
        if let Some(named) = named.as_ref().filter(|_| afresh && self.of(&key, waker).is_empty()) {
            self.cache.read_afresh(named).await?;
        }
        let mut held = self.of(&key, waker);
        held.sort_by_key(|host| Some(host.meta().key()) != named);
        Ok(held)
    }

    /// Hosts that are kept for `group` come first, and are waited for.
    pub fn pick<S: Spec<Status: Conditioned>>(
        &self,
        pass: &mut Pass<S>,
        group: Option<&str>,
        fit: impl Fn(&H) -> Fit,
        explain: impl FnOnce(Lack<H>, &Waker) -> Wait,
    ) -> Result<(Arc<H>, Contested<'_>), Wait> {
        let meta = &pass.object.metadata;
        if let Some(named) =
            self.annotated(meta).filter(|key| meta.is_copy() && self.cache.get(key, &pass.waker).is_none())
        {
            let (name, annotation) = (named.name(), self.annotation);
            let message = format!(
                "This machine was restored, and its host {name} was not, or not yet. Restore it, or remove the annotation {annotation} to take another"
            );
            return Err(Wait::fault("HostLost", message));
        }
        let (mut contested, mut skipped) = (self.contested.lock(), false);
        let earlier = self.annotated(meta).and_then(|key| self.cache.peek(&key));
        let mut look = |group: &str, waker: &Waker| {
            // The host of an earlier attempt comes first, since that attempt may yet turn out to have succeeded.
            choose(earlier.iter().filter(|host| (self.offered_to)(host).contains(&meta.sibling(group))), &fit).or_else(
                |_| {
                    self.on_offer.scan(&meta.sibling(group), waker, |hosts| {
                        let is_free = |host: &&Arc<H>| {
                            let is_taken = contested.contains(&host.meta().key());
                            skipped |= is_taken;
                            !is_taken
                        };
                        choose(hosts.filter(is_free), &fit)
                    })
                },
            )
        };
        let mut decide = |waker: &Waker| match group.map(|group| look(group, waker)) {
            Some(kept @ (Ok(_) | Err(Lack::Await(_)))) => kept,
            _ => look("", waker),
        };
        // Only a machine that finds nothing needs to hear of every change to a free host.
        let lack = match decide(&Waker::nobody()).or_else(|_| decide(&pass.waker)) {
            Ok(host) => {
                contested.insert(host.meta().key());
                return Ok((host.clone(), Contested(&self.contested, host.meta().key())));
            }
            Err(lack) => lack,
        };
        drop(contested);
        if skipped {
            pass.wake_in(Duration::from_millis(200));
            return Err(Wait::queued("WaitingForHost", "Other machines are claiming the free hosts; looking again"));
        }
        // A host that comes free wakes the machine at once. The timer only keeps the explanation current.
        let wait = explain(lack, &pass.waker);
        pass.retry_later(&wait);
        Err(wait)
    }

    /// Says why each host beside `machine` is out of the question. It gives no counts, so that the message stays the same
    /// while a fleet changes.
    pub fn explain(&self, machine: &Meta, why: impl Fn(&H) -> &'static str) -> String {
        let mut examples = BTreeMap::new();
        self.by_namespace.scan(&machine.sibling(""), &Waker::nobody(), |hosts| {
            hosts.for_each(|host| _ = examples.entry(why(host)).or_insert_with(|| host.meta().name.clone()));
        });
        let reasons: Vec<_> = examples.iter().map(|(why, host)| format!("{why} (such as {host})")).collect();
        match reasons.as_slice() {
            [] => format!("There is no {} in this namespace; add one", H::KIND.name),
            _ => format!("No {} is free: they are {}. Add, free or mend one", H::KIND.name, reasons.join(", or ")),
        }
    }
}
