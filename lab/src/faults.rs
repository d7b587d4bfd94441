//! Records every call to a simulator or an API server, and can delay, fail or cut off any of them.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, watch::Sender},
    time::{sleep, timeout},
};

use tokio_util::sync::CancellationToken;

use crate::PATIENCE;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this status and text, and carries nothing out.
    Fail(u16, &'static str),
    Delay(Duration),
    /// Delivers each piece of the answer late, which makes a watch, and so a cache, fall behind.
    Lag(Duration),
    /// Cuts the connection, and carries nothing out.
    DropRequest,
    /// Carries the call out, then cuts the connection.
    DropReply,
    /// Keeps the call back until the trap is released. Dropping the trap drops the call.
    HoldRequest,
    /// Carries the call out, and keeps the answer back likewise.
    HoldReply,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub target: String,
    pub body: String,
}

impl Call {
    /// Whether each word of `pattern` occurs somewhere in the call.
    pub fn matches(&self, pattern: &str) -> bool {
        pattern.split(' ').all(|word| self.method == word || self.target.contains(word) || self.body.contains(word))
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }
}

#[derive(Clone, Default)]
pub struct Faults {
    rules: Arc<Mutex<Vec<Arc<Rule>>>>,
    calls: Sender<Vec<Call>>,
    /// Each call holds a receiver until it has been carried out.
    under_way: Sender<()>,
    picker: Arc<Mutex<Option<Picker>>>,
    /// Ends the watches that have begun so far.
    watches: Arc<Mutex<CancellationToken>>,
}

type Picker = Box<dyn FnMut(&Call) -> Option<Arc<Rule>> + Send>;

struct Rule {
    pattern: String,
    fault: Fault,
    left: Mutex<usize>,
    sprung: Sender<bool>,
    /// Whether held calls go on, once that is decided.
    verdict: Sender<Option<bool>>,
}

impl Rule {
    fn new(pattern: &str, fault: Fault, times: usize) -> Arc<Self> {
        let (sprung, verdict) = Default::default();
        Arc::new(Self { pattern: pattern.into(), fault, left: times.into(), sprung, verdict })
    }
}

/// A fault that is set until this is dropped.
#[must_use]
pub struct Trap(Arc<Rule>);

impl Trap {
    /// Waits until a call has met the fault.
    pub async fn sprung(&self) {
        let mut sprung = self.0.sprung.subscribe();
        assert!(
            timeout(*PATIENCE, sprung.wait_for(|sprung| *sprung)).await.is_ok(),
            "no call matched {:?}",
            self.0.pattern
        );
    }

    pub fn release(self) {
        self.0.verdict.send_replace(Some(true));
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        *self.0.left.lock() = 0;
        self.0.verdict.send_modify(|verdict| _ = verdict.get_or_insert(false));
    }
}

impl Faults {
    pub fn once(&self, pattern: &str, fault: Fault) -> Trap {
        self.set(pattern, fault, 1)
    }

    pub fn always(&self, pattern: &str, fault: Fault) -> Trap {
        self.set(pattern, fault, usize::MAX)
    }

    fn set(&self, pattern: &str, fault: Fault, times: usize) -> Trap {
        Trap(self.rules.lock().push_mut(Rule::new(pattern, fault, times)).clone())
    }

    /// Each call that `picks` holds for meets the fault, and its trap is sent on.
    pub fn pick(
        &self,
        fault: Fault,
        traps: UnboundedSender<Trap>,
        mut picks: impl FnMut(&Call) -> bool + Send + 'static,
    ) {
        *self.picker.lock() = Some(Box::new(move |call| {
            let rule = picks(call).then(|| Rule::new(&call.target, fault, 0))?;
            traps.send(Trap(rule.clone())).ok().map(|()| rule)
        }));
    }

    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.watches.lock()).cancel();
    }

    /// Empties the record of calls.
    pub fn forget(&self) {
        self.calls.send_modify(Vec::clear);
    }

    /// The calls so far that match; an empty pattern matches all.
    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        self.calls.borrow().iter().filter(|call| call.matches(pattern)).cloned().collect()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls.borrow().iter().filter(|call| call.is_write()).cloned().collect()
    }

    /// Waits until `more` further calls have matched.
    pub async fn next(&self, more: usize, pattern: &str) {
        let (mut calls, start) = (self.calls.subscribe(), self.calls.borrow().len());
        let enough = calls.wait_for(|calls| calls[start..].iter().filter(|call| call.matches(pattern)).count() >= more);
        assert!(timeout(*PATIENCE, enough).await.is_ok(), "fewer than {more} further calls matched {pattern:?}");
    }

    /// Waits until every call so far has been carried out.
    pub async fn drained(&self) {
        self.under_way.closed().await;
    }

    /// A server that passes each call to `serve`, through the faults.
    pub(crate) fn around<F: Future<Output = Response> + Send + 'static>(
        &self,
        serve: impl Fn(Parts, Bytes) -> F + Clone + Send + Sync + 'static,
    ) -> Router {
        let faults = self.clone();
        Router::new().fallback(async move |request: Request| {
            let (parts, body) = request.into_parts();
            let Ok(body) = to_bytes(body, usize::MAX).await else { return cut_off() };
            let call = Call {
                method: parts.method.to_string(),
                target: parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
                body: String::from_utf8_lossy(&body).into(),
            };
            let cut = call.target.contains("watch=1").then(|| faults.watches.lock().clone().cancelled_owned());
            let rule = faults.admit(call);
            // Like a real server, carry on when the client has gone.
            let under_way = faults.under_way.subscribe();
            let response = tokio::spawn(apply(rule, serve(parts, body)).inspect(|_| drop(under_way))).await;
            response.unwrap_or_else(|_| cut_off()).map(|body| match cut {
                Some(cut) => Body::from_stream(body.into_data_stream().take_until(cut)),
                None => body,
            })
        })
    }

    fn admit(&self, call: Call) -> Option<Arc<Rule>> {
        let mut rules = self.rules.lock();
        rules.retain(|rule| *rule.left.lock() > 0);
        let rule = rules.iter().find(|rule| call.matches(&rule.pattern)).cloned();
        rule.iter().for_each(|rule| *rule.left.lock() -= 1);
        let rule = rule.or_else(|| self.picker.lock().as_mut()?(&call));
        self.calls.send_modify(|calls| calls.push(call));
        rule
    }
}

async fn apply(rule: Option<Arc<Rule>>, serve: impl Future<Output = Response>) -> Response {
    let Some(rule) = rule else { return serve.await };
    let spring = || rule.sprung.send_replace(true);
    let released = async || {
        spring();
        rule.verdict.subscribe().wait_for(Option::is_some).await.is_ok_and(|verdict| *verdict == Some(true))
    };
    let response = match rule.fault {
        Fault::Fail(status, text) => (StatusCode::from_u16(status).unwrap_or_default(), text).into_response(),
        Fault::Delay(delay) => {
            sleep(delay).await;
            serve.await
        }
        Fault::Lag(lag) => serve.await.map(|body| {
            Body::from_stream(body.into_data_stream().map(move |piece| sleep(lag).map(|()| piece)).buffered(4096))
        }),
        Fault::HoldRequest if released().await => serve.await,
        Fault::DropRequest | Fault::HoldRequest => cut_off(),
        Fault::DropReply => {
            serve.await;
            cut_off()
        }
        Fault::HoldReply => {
            let response = serve.await;
            if released().await { response } else { cut_off() }
        }
    };
    spring();
    response
}

fn cut_off() -> Response {
    Body::from_stream(futures::stream::once(async { Err::<Bytes, _>(io::Error::other("cut off")) })).into_response()
}
