//! The harness that every controller runs in.
//!
//! A [`Reconciler`] gets one [`Pass`] at a time over each of its objects. Whatever a pass reads through a [`Cache`]
//! or [`Secrets`] wakes the object when it changes, so controllers declare no watches. Pause, the finalizer, backoff,
//! events, metrics and the one status write happen here.

mod apply;
mod cache;
mod client;
mod events;
mod lease;
mod ledger;
mod line;
mod listener;
mod manager;
mod metrics;
mod pass;
mod probes;
mod reconciler;
mod secrets;
mod settings;
mod wait;
mod wake;
pub mod watch;
pub mod webhook;

pub use cache::{Cache, Index};
pub use client::{Error, Kube, Patch};
pub use lease::Leadership;
pub use ledger::{Holding, Ledger, Reservation};
pub use line::Line;
pub use listener::bind;
pub use manager::{Manager, Wiring, permissions};
pub use pass::Pass;
pub use reconciler::Reconciler;
pub use secrets::Secrets;
pub use settings::{DEFAULT_NAMESPACE, Settings, duration};
pub use wait::Wait;
pub use wake::{Interests, Signal, Waker};
pub use watch::Selection;
pub use webhook::certificate::Authority;
