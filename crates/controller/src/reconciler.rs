//! Runs a controller: one small task per object, which sleeps until something that it read has changed.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use corten_api::{
    Key, Meta, Object, Spec,
    capi::{self, Cluster},
    condition::{Conditioned, PAUSED, READY},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, debug, info_span};

use crate::{
    Cache, Error, Line, Pass, Patch, Signal, Wait, Waker,
    events::{Events, Severity},
    line::Ticket,
    metrics::{self, Counted},
    wait::Class,
};

const WORKERS: usize = 32;
const FIRST_RETRY: Duration = Duration::from_millis(50);

pub trait Reconciler: Send + Sync + 'static {
    type Spec: Spec<Status: Conditioned>;
    /// Kept between passes, and dropped with the object. It is lost in a restart, so it holds nothing durable.
    type Memory: Default + Send;

    /// The first is added. Any of them holds up deletion until `clean_up` succeeds.
    const FINALIZERS: &'static [&'static str];
    /// The annotations that pause an object.
    const PAUSES: &'static [&'static str] = &[capi::PAUSED];
    /// False for a kind whose status is another controller's.
    const WRITES_STATUS: bool = true;
    /// Whether a copy of the object is to be told from the original; see [`Meta::is_copy`].
    const MARKS_ORIGINAL: bool = false;
    /// The least time between passes over one object, for one that sums up many others.
    const REST: Duration = Duration::ZERO;
    /// Normal progress is written to the status only once it has lasted this long.
    const BRIEF: Duration = Duration::ZERO;

    /// `Ok` means ready.
    fn reconcile(
        &self,
        _pass: &mut Pass<Self::Spec>,
        _memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<(), Wait>> + Send {
        async { Ok(()) }
    }

    /// Runs instead once the object is being deleted. `Ok` lets it go.
    fn clean_up(
        &self,
        _pass: &mut Pass<Self::Spec>,
        _memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<(), Wait>> + Send {
        async { Ok(()) }
    }

    /// Runs instead while the object is paused.
    fn pause(&self, _pass: &mut Pass<Self::Spec>) -> impl Future<Output = Result<(), Wait>> + Send {
        async { Ok(()) }
    }

    /// The Cluster whose pause the object obeys.
    fn cluster(&self, object: &Object<Self::Spec>, _waker: &Waker) -> Option<Key> {
        capi::cluster_of(&object.metadata)
    }

    /// Whether the object is someone else's to manage, status included.
    fn ignores(&self, _object: &Object<Self::Spec>) -> bool {
        false
    }
}

pub(crate) struct Runner<R: Reconciler> {
    pub reconciler: R,
    pub cache: Cache<Object<R::Spec>>,
    pub clusters: Cache<Cluster>,
    pub events: Events,
    pub observer: Option<metrics::Observer>,
    pub watch_filter: Option<String>,
    pub retry_interval: Duration,
    pub restore_grace: Duration,
    pub stop: CancellationToken,
    /// Passes in progress, which a shutdown waits for.
    pub passes: TaskTracker,
}

/// What one object's task carries from pass to pass.
#[derive(Default)]
struct Track<M> {
    memory: M,
    /// The object as the last pass left it.
    revision: u64,
    failures: u32,
    timer: Option<Instant>,
    ticket: Option<Ticket>,
    counted: Option<Counted>,
    /// The trouble last announced, so that a long fault makes one event.
    announced: Option<&'static str>,
    /// The progress that the object is waiting on, and since when.
    progress: Option<(&'static str, Instant)>,
}

impl<R: Reconciler> Runner<R> {
    pub async fn run(self) {
        let (this, workers) = (Arc::new(self), Line::new(WORKERS));
        let (sender, mut changed) = mpsc::unbounded_channel();
        this.cache.on_change(move |key, _, _| drop(sender.send(key.clone())));

        let mut tasks: HashMap<Key, (String, Arc<Signal>)> = HashMap::new();
        while let Some(key) = changed.recv().await {
            let object = this.cache.peek(&key);
            if let Some(why) = this.cache.unreadable(&key) {
                let meta = object.map_or_else(|| Meta::named(&key), |object| object.metadata.clone());
                let message =
                    format!("corten cannot read this object, and leaves it alone until it is corrected: {why}");
                this.events.record(R::Spec::KIND, &meta, Severity::Warning, "Unreadable", &message);
                continue;
            }
            // An ignored object needs no task until that changes.
            let uid = object
                .as_ref()
                .filter(|object| !this.reconciler.ignores(object) || tasks.contains_key(&key))
                .map(|object| &object.metadata.uid);
            if let Some((tracked, signal)) = tasks.get(&key) {
                signal.nudge();
                if uid == Some(tracked) {
                    continue;
                }
                tasks.remove(&key);
            }
            if let Some(uid) = uid {
                let signal = Arc::new(Signal::default());
                tasks.insert(key.clone(), (uid.clone(), signal.clone()));
                tokio::spawn(this.clone().track(key, uid.clone(), signal, workers.clone()));
            }
        }
    }

    async fn track(self: Arc<Self>, key: Key, uid: String, signal: Arc<Signal>, workers: Arc<Line>) {
        let mut track = Track::default();
        let current = || self.cache.peek(&key).filter(|object| object.metadata.uid == uid);
        while let Some(object) = current() {
            let group =
                self.reconciler.cluster(&object, &signal.waker()).unwrap_or_else(|| Key::new(key.namespace(), ""));
            drop(object);
            let mut worker = workers.join(&group);
            worker.wait().await;
            let Some(object) = current().filter(|_| !self.stop.is_cancelled()) else { return };
            let span = info_span!("reconcile", kind = R::Spec::KIND.name, object = %key);
            // Boxed, so that the many sleeping tasks stay small.
            Box::pin(
                self.passes.track_future(self.pass(object, signal.waker(), group, worker, &mut track)).instrument(span),
            )
            .await;

            if !R::REST.is_zero() {
                sleep_until(Instant::now() + R::REST).await;
            }
            // Our own writes come back as changes, which must not cut a backoff short.
            while !track.sleep(&signal).await && current().is_some_and(|now| now.metadata.revision() == track.revision)
            {
            }
        }
    }

    async fn pass(
        &self,
        object: Arc<Object<R::Spec>>,
        waker: Waker,
        group: Key,
        worker: Ticket,
        track: &mut Track<R::Memory>,
    ) {
        let started = Instant::now();
        let mut pass = Pass {
            status: object.status.clone(),
            object,
            waker,
            cache: self.cache.clone(),
            events: self.events.clone(),
            finalizers: R::FINALIZERS,
            marks_original: R::MARKS_ORIGINAL,
            group,
            worker: Some(worker),
            earlier_ticket: track.ticket.take(),
            ticket: None,
            retry_interval: self.retry_interval,
            restore_grace: self.restore_grace,
            had_turn: false,
            in_trouble: track.announced.is_some(),
            timer: None,
        };
        let outcome = if self.is_ours(&pass.object) {
            self.advance(&mut pass, track).await
        } else {
            track.counted = None;
            Ok(())
        };

        track.failures =
            if outcome.as_ref().is_err_and(Wait::is_retried) { track.failures.saturating_add(1) } else { 0 };
        if track.failures > 0 {
            let backoff = FIRST_RETRY.saturating_mul(2u32.saturating_pow(track.failures - 1)).min(self.retry_interval);
            pass.wake_in(backoff.mul_f64(rand::random_range(0.75..1.0)));
        }
        track.revision = pass.object.metadata.revision();
        track.timer = pass.timer;
        track.ticket = pass.ticket;
        metrics::pass(R::Spec::KIND, outcome.as_ref().copied(), started.elapsed());
        if let Some(observe) = &self.observer {
            observe(R::Spec::KIND, &pass.object.metadata, outcome.as_ref().copied(), started.elapsed());
        }
    }

    fn is_ours(&self, object: &Object<R::Spec>) -> bool {
        let meta = &object.metadata;
        let selected = self.watch_filter.as_deref().is_none_or(|wanted| meta.label(capi::WATCH_FILTER) == Some(wanted));
        // `clusterctl move` deletes the original of an object that lives on elsewhere.
        let moved = meta.annotation(capi::DELETE_FOR_MOVE).is_some();
        let let_go = meta.is_deleting() && !R::FINALIZERS.iter().any(|finalizer| meta.has_finalizer(finalizer));
        selected
            && !moved
            && !let_go
            && !self.reconciler.ignores(object)
            && self.cache.unreadable(&meta.key()).is_none()
    }

    async fn advance(&self, pass: &mut Pass<R::Spec>, track: &mut Track<R::Memory>) -> Result<(), Wait> {
        if let Some(why) = self.why_paused(pass) {
            pass.set_condition(PAUSED, true, "Paused", &why);
            track.counted = Some(Counted::new(R::Spec::KIND, "Paused"));
            if R::WRITES_STATUS {
                pass.write_status().await?;
            }
            return self.reconciler.pause(pass).await;
        }
        pass.set_condition(PAUSED, false, "NotPaused", "");

        let deleting = pass.object.metadata.is_deleting();
        // What an object holds is found by its name, so an old copy would take away what its successor holds.
        if deleting {
            pass.assure_current().await?;
        }
        let outcome = if deleting {
            self.reconciler.clean_up(pass, &mut track.memory).await
        } else {
            self.reconciler.reconcile(pass, &mut track.memory).await
        };
        if pass.had_turn {
            pass.ticket = None;
        }
        match &outcome {
            Err(wait) if wait.class == Class::Stale => {
                debug!("{}", wait.message);
                return outcome;
            }
            Ok(()) if deleting => return Ok(remove_finalizer(pass).await?),
            _ => report(pass, track, outcome.as_ref().copied()),
        }
        pass.hold().await?;
        if R::WRITES_STATUS && !track.is_brief(pass, outcome.as_ref().err(), R::BRIEF) {
            pass.write_status().await?;
        }
        outcome
    }

    fn why_paused(&self, pass: &Pass<R::Spec>) -> Option<String> {
        if let Some(name) = R::PAUSES.iter().find(|name| pass.object.metadata.annotation(name).is_some()) {
            return Some(format!("Remove the annotation {name} to go on"));
        }
        let cluster = self.clusters.get(&self.reconciler.cluster(&pass.object, &pass.waker)?, &pass.waker)?;
        cluster.spec.paused.then(|| "Clear spec.paused on the Cluster to go on".into())
    }
}

impl<M> Track<M> {
    /// Whether the wait is too young to be worth a write. One that follows trouble or readiness never is.
    fn is_brief<S: Spec<Status: Conditioned>>(
        &mut self,
        pass: &mut Pass<S>,
        wait: Option<&Wait>,
        brief: Duration,
    ) -> bool {
        let news = pass.in_trouble || [READY, PAUSED].iter().any(|kind| pass.object.status.conditions().is_true(kind));
        let Some(wait) = wait.filter(|wait| !wait.is_trouble() && !news) else {
            self.progress = None;
            return false;
        };
        self.progress.take_if(|(reason, _)| *reason != wait.reason);
        let left = brief.saturating_sub(self.progress.get_or_insert((wait.reason, Instant::now())).1.elapsed());
        if !left.is_zero() {
            pass.wake_in(left);
        }
        !left.is_zero()
    }

    /// Returns false if only the object itself has changed.
    async fn sleep(&mut self, signal: &Signal) -> bool {
        let timer = async {
            match self.timer {
                Some(at) => sleep_until(at).await,
                None => pending().await,
            }
        };
        let turn = async {
            match &mut self.ticket {
                Some(ticket) => ticket.wait().await,
                None => pending().await,
            }
        };
        tokio::select! {
            woken = signal.wait() => woken,
            () = timer => true,
            () = turn => true,
        }
    }
}

fn report<S: Spec<Status: Conditioned>, M>(pass: &mut Pass<S>, track: &mut Track<M>, outcome: Result<(), &Wait>) {
    let trouble = outcome.err().filter(|wait| wait.is_trouble());
    if let Some(wait) = trouble.filter(|wait| track.announced != Some(wait.reason)) {
        pass.warning(wait.reason, &wait.message);
    }
    if !outcome.is_err_and(|wait| matches!(wait.class, Class::Queued | Class::Connecting)) {
        track.announced = trouble.map(|wait| wait.reason);
    }
    let told = pass.condition(READY, outcome);
    if told || pass.status.conditions().is_true(READY) {
        track.counted = Some(Counted::new(S::KIND, outcome.err().filter(|_| told).map_or(READY, |wait| wait.reason)));
    }
}

async fn remove_finalizer<S: Spec>(pass: &mut Pass<S>) -> Result<(), Error> {
    let Some(patch) = Patch::without_finalizers(&pass.object.metadata, pass.finalizers) else { return Ok(()) };
    pass.cache
        .patch(&pass.object.metadata, patch)
        .await
        .map(|object| pass.object = object)
        .or_else(Error::ignore_not_found)
}
