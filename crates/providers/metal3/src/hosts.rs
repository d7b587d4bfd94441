//! BareMetalHosts, found by who has them or may have them, and changed only in the ways that a consumer may.

use std::sync::Arc;

use corten_api::{
    Meta, Resource,
    bmc::UNACCOUNTED,
    capi::Cluster,
    metal3::{HOST, HOST_DETACHED, HOST_HELD, HOST_PAUSED, Host, Metal3Machine, NODE_REUSE, UNHEALTHY},
};
use corten_contract::claim::Offer;
use corten_controller::{Cache, Index, Patch, Wait, Waker, Wiring};
use serde_json::{Map, Value, json};

/// On a quarantined host whose machine has been let go.
pub const LEFT_BEHIND: &str = "corten/left-behind";

pub struct Hosts {
    pub cache: Cache<Host>,
    pub offer: Offer<Host>,
    /// By the Cluster that keeps them for reuse.
    pub kept_by_cluster: Index<Host>,
    unaccounted: Index<Host>,
    /// Restored machines that had run, and whose Nodes have not been seen since.
    unconfirmed: Index<Metal3Machine>,
}

impl Hosts {
    pub fn new(wiring: &mut Wiring) -> Self {
        let cache = wiring.optional_cache::<Host>();
        Self {
            offer: Offer::new(
                &cache,
                HOST,
                |host| Vec::from_iter(offered_to(host).map(|group| host.metadata.sibling(group))),
                |host| Vec::from_iter(host.consumer(&Metal3Machine::KIND).map(|name| host.metadata.sibling(name))),
            ),
            kept_by_cluster: cache
                .index(|host| Vec::from_iter(host.consumer(&Cluster::KIND).map(|name| host.metadata.sibling(name)))),
            unaccounted: cache.index(|host| {
                let is_stale = host.state().is_empty() || host.metadata.annotation(corten_api::RESTORED).is_some();
                let is_unread = host.metadata.is_copy() && is_stale && !host.has_image() && defect(host).is_none();
                Vec::from_iter(
                    (is_unread || host.status.conditions.is_true(UNACCOUNTED)).then(|| host.metadata.sibling("")),
                )
            }),
            unconfirmed: wiring.cache::<Metal3Machine>().index(|machine| {
                let is_in_doubt =
                    machine.metadata.is_copy() && corten_api::non_empty(&machine.spec.provider_id).is_some();
                Vec::from_iter(is_in_doubt.then(|| machine.metadata.sibling("")))
            }),
            cache,
        }
    }

    /// The host that a machine's annotation names, if that has no consumer.
    pub fn unclaimed(&self, machine: &Meta, waker: &Waker) -> Option<Arc<Host>> {
        self.cache.get(&self.offer.annotated(machine)?, waker).filter(|host| host.spec.consumer_ref.is_none())
    }

    /// A server that was provisioned after a backup has addresses which look free once that is restored.
    pub fn await_unaccounted(&self, machine: &Meta, waker: &Waker) -> Result<(), Wait> {
        first_name(&self.unaccounted, machine, waker).map_or(Ok(()), |name| {
            let message = format!(
                "Host {name} was restored as unused, and its server has not been seen off since, so it may have any free address. Power it off, or detach the host"
            );
            Err(Wait::fault("WaitingForRestore", message))
        })?;
        first_name(&self.unconfirmed, machine, waker).map_or(Ok(()), |name| {
            let message = format!(
                "Metal3Machine {name} was restored, and its Node has not been seen since, so its host may run a newer system with any free address. Delete its Machine, or, if you know better, remove its annotation {}",
                corten_api::ORIGINAL
            );
            Err(Wait::fault("WaitingForRestore", message))
        })
    }

    /// Writes the edit, unless it changes nothing.
    pub async fn apply(&self, edit: Edit) -> Result<Arc<Host>, Wait> {
        if edit.patch.is_empty() {
            return Ok(edit.host);
        }
        Ok(self.cache.patch(&edit.host.metadata, Patch::Merge(Value::Object(edit.patch))).await?)
    }
}

fn first_name<K: Resource>(by_namespace: &Index<K>, beside: &Meta, waker: &Waker) -> Option<String> {
    by_namespace.scan(&beside.sibling(""), waker, |objects| Some(objects.next()?.meta().name.clone()))
}

/// Why no machine may take a host, whatever its state.
pub fn defect(host: &Host) -> Option<&'static str> {
    let meta = &host.metadata;
    [
        (meta.is_deleting(), "being deleted"),
        (!host.status.error_message.is_empty(), "in error"),
        (meta.annotation(HOST_PAUSED).is_some(), "paused"),
        (meta.annotation(HOST_DETACHED).is_some(), "detached"),
        (meta.annotation_under(HOST_HELD).is_some(), "switched off"),
        (UNHEALTHY.iter().any(|name| meta.annotation(name).is_some()), "marked unhealthy"),
        (host.spec.consumer_ref.is_none() && host.spec.online && host.has_image(), "given an image by hand"),
    ]
    .into_iter()
    .find_map(|(holds, defect)| holds.then_some(defect))
}

pub fn reuse_group(host: &Meta) -> Option<&str> {
    host.label(NODE_REUSE).filter(|group| !group.is_empty())
}

/// Whether a machine to which the host is on offer can take it at once.
pub fn is_takeable(host: &Host) -> bool {
    host.is_available() && (host.spec.consumer_ref.is_none() || host.consumer(&Cluster::KIND).is_some())
}

/// By its reuse group, or under no name if it is for anyone.
fn offered_to(host: &Host) -> Option<&str> {
    let on_its_way_back = host.consumer(&Metal3Machine::KIND).is_some() && !host.has_image();
    match reuse_group(&host.metadata) {
        _ if defect(host).is_some() => None,
        Some(group) => (host.spec.consumer_ref.is_none() || host.consumer(&Cluster::KIND).is_some() || on_its_way_back)
            .then_some(group),
        None => (host.spec.consumer_ref.is_none() && host.is_available()).then_some(""),
    }
}

/// A merge patch that holds only what differs.
pub struct Edit {
    host: Arc<Host>,
    patch: Map<String, Value>,
}

impl Edit {
    pub fn of(host: &Arc<Host>) -> Self {
        Self { host: host.clone(), patch: Map::new() }
    }

    fn section(&mut self, name: &str) -> &mut Value {
        self.patch.entry(name).or_insert(Value::Null)
    }

    pub fn freed(self) -> Self {
        self.annotation(corten_api::capi::BLOCK_MOVE, None).annotation(LEFT_BEHIND, None).spec(
            true,
            "consumerRef",
            Value::Null,
        )
    }

    pub fn label(mut self, name: &str, value: Option<&str>) -> Self {
        if self.host.metadata.label(name) != value {
            self.section("metadata")["labels"][name] = json!(value);
        }
        self
    }

    pub fn annotation(mut self, name: &str, value: Option<&str>) -> Self {
        if self.host.metadata.annotation(name) != value {
            self.section("metadata")["annotations"][name] = json!(value);
        }
        self
    }

    /// Sets a field of the spec if it `differs`.
    pub fn spec(mut self, differs: bool, field: &str, value: impl serde::Serialize) -> Self {
        if differs {
            self.section("spec")[field] = json!(value);
        }
        self
    }

    /// Older providers made the machine an owner of its host, so that deleting it would delete the host.
    pub fn disowned(mut self) -> Self {
        let host = self.host.clone();
        let owners = &host.metadata.owner_references;
        let others: Vec<_> =
            owners.iter().filter(|owner| !Metal3Machine::KIND.is(&owner.api_version, &owner.kind)).collect();
        if others.len() < owners.len() {
            self.section("metadata")["ownerReferences"] = json!(others);
        }
        self
    }
}
