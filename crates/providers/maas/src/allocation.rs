//! What proves that a server belongs to a MaasMachine: a record on the object, and a mark in MAAS made from it.

use corten_api::{Meta, maas::MaasMachine, non_empty};
use corten_controller::Wait;
use corten_maas_client::{Endpoint, Machine, SystemId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "corten/maas-allocation";

/// Workload annotations, which MAAS clears when a server is released.
pub const MARK: &str = "corten-mark";
pub const HOLDER: &str = "corten-machine";

/// Kept in an annotation, since a move or a restore drops the status. It is written before each allocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    pub token: String,
    /// The MAAS and the user that allocate. Only they can say that a server is gone.
    pub endpoint: String,
    pub user: String,
    /// The credentials Secret, for a machine that outlives its MaasCluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<SystemId>,
    /// Allocations that were sent, or about to be, and whose answer was never recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<Unanswered>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// Servers that are no longer wanted and have not yet been seen released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare: Vec<SystemId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unanswered {
    pub count: u32,
    /// When none of them can take effect any more.
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub server: SystemId,
    pub why: String,
    /// Another server would fail in the same way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub r#final: bool,
}

impl Allocation {
    pub fn read(meta: &Meta) -> Result<Option<Self>, Wait> {
        meta.annotation(ANNOTATION).map(serde_json::from_str).transpose().map_err(|error| {
            let cure = "restore it from a backup, or release the server in MAAS and remove the annotation";
            Wait::fault(
                "AllocationRecordUnreadable",
                format!("The annotation {ANNOTATION} was edited and cannot be read ({error}); {cure}"),
            )
        })
    }

    pub fn mark(&self, meta: &Meta) -> Mark {
        let digest = corten_pki::digest(&[&meta.namespace, &meta.name, &self.token]);
        Mark { value: format!("corten-{}", &digest[..32]), holder: meta.key().to_string() }
    }

    pub fn about_to_ask(&mut self, until: Timestamp) {
        self.unanswered = Some(Unanswered { count: self.unanswered.map_or(0, |open| open.count) + 1, until });
    }

    /// One allocation's outcome is now known. Any others can take effect no later than `others_until`.
    pub fn answered(&mut self, others_until: Timestamp) {
        let others = self.unanswered.filter(|open| open.count > 1);
        self.unanswered = others.map(|open| Unanswered { count: open.count - 1, until: open.until.min(others_until) });
    }

    /// Whether an answer from this MAAS to this user, that a server is not ours, can be believed. Another user
    /// cannot see our servers, but anyone who can see one sees its true marks.
    pub fn believes(&self, endpoint: &Endpoint, user: &str, server_visible: bool) -> Result<(), Wait> {
        if self.endpoint == endpoint.to_string() && (server_visible || self.user == user) {
            return Ok(());
        }
        Err(Wait::outage(
            "MaasAccountChanged",
            format!(
                "This machine was allocated by user {} at {}, and user {user} at {endpoint} cannot find its server. Restore \
                 those credentials; or, if the server has been released by hand, remove the annotation {ANNOTATION}",
                self.user, self.endpoint
            ),
        ))
    }
}

/// Binds a server to one namespace, name and token, so a copied or re-created object does not match it.
pub struct Mark {
    /// Also the allocation's `agent_name`, which MAAS sets in the same transaction but only lets us search by.
    pub value: String,
    holder: String,
}

impl Mark {
    pub fn annotations(&self) -> Vec<(&'static str, String)> {
        vec![(MARK, self.value.clone()), (HOLDER, self.holder.clone())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    Ours,
    /// Held by our MAAS user with no mark to go by: just allocated, or allocated by another provider.
    Unproven,
    /// Free, deleted, hidden from us, or someone else's.
    NotOurs,
}

impl Ownership {
    pub fn of(server: Option<&Machine>, meta: &Meta, allocation: Option<&Allocation>, user: &str) -> Self {
        let Some(server) = server.filter(|server| server.owner.is_some()) else { return Self::NotOurs };
        let annotation = |name| server.workload_annotations.get(name);
        let owned_by = |user: &str| server.owner.as_deref() == Some(user);
        match (annotation(MARK), allocation) {
            (Some(mark), Some(allocation)) if *mark == allocation.mark(meta).value => Self::Ours,
            (None, Some(allocation)) if owned_by(&allocation.user) => Self::Unproven,
            (None, None) if owned_by(user) => Self::Unproven,
            // The object has lost its record.
            (Some(_), None) if owned_by(user) && annotation(HOLDER) == Some(&meta.key().to_string()) => Self::Unproven,
            _ => Self::NotOurs,
        }
    }
}

/// The server that a machine runs on, or is being deployed to.
pub fn server_of(machine: &MaasMachine, allocation: Option<&Allocation>) -> Result<Option<SystemId>, Wait> {
    let Some(provider_id) = non_empty(&machine.spec.provider_id) else {
        return Ok(allocation.and_then(|allocation| allocation.server.clone()));
    };
    let id = provider_id
        .strip_prefix("maas:")
        .and_then(|path| path.rsplit('/').next())
        .and_then(|id| id.to_owned().try_into().ok());
    id.map(Some).ok_or_else(|| {
        Wait::fault(
            "ProviderIDInvalid",
            "spec.providerID is not of the form maas:///<zone>/<system ID>; delete this machine",
        )
    })
}
