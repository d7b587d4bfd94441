//! One object in the tree, and how its state is read from its conditions.

use corten_api::{
    bmc::{QUARANTINED, UNACCOUNTED},
    condition::{Condition, PAUSED, READY},
    loose::text,
};
use jiff::Timestamp;
use serde::Serialize;

use super::objects::Seen;

/// The reason of an object that its controller has yet to look at.
pub const PENDING: &str = "Pending";

/// Conditions that only repeat a state, and so are no cause for a note when they are false.
const STATES: [&str; 11] = [
    PAUSED,
    "RollingOut",
    "ScalingUp",
    "ScalingDown",
    "AvailableForProvisioning",
    "Provisioned",
    "Progressing",
    "HostAvailable",
    "HostProvisioned",
    "APIServerAvailable",
    "NodeLinked",
];

#[derive(Default, Serialize)]
pub struct Line {
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    /// Such as its state or its address.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Of a control plane or a deployment: how many machines it is to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<usize>,
    pub waiting: Option<Waiting>,
    /// What is wrong, and does not keep it from being ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Waiting>,
    /// Related objects that have no line, or have one elsewhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<Use>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Line>,
}

#[derive(Clone, Serialize)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Use {
    pub kind: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<Use>,
}

impl From<&Condition> for Waiting {
    fn from(condition: &Condition) -> Self {
        Self {
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            since: condition.last_transition_time,
        }
    }
}

impl Use {
    pub fn of(kind: &str, name: &str) -> Option<Self> {
        (!name.is_empty()).then(|| Self { kind: kind.into(), name: name.into(), uses: Vec::new() })
    }
}

impl Line {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// With no state yet.
    pub fn named(seen: &Seen) -> Self {
        Self::new(seen.kind, &seen.metadata.namespace, &seen.metadata.name)
    }

    /// For one of the kinds that corten serves.
    pub fn of(seen: &Seen) -> Self {
        let (conditions, meta) = (&seen.conditions, &seen.metadata);
        let is_current =
            |ready: &Condition| ready.observed_generation == 0 || ready.observed_generation >= meta.generation;
        let wait = |reason: &str, message: &str| Waiting {
            reason: reason.into(),
            message: message.into(),
            since: meta.deletion_timestamp.or(meta.creation_timestamp),
        };
        let waiting = match conditions.get(READY) {
            _ if conditions.is_true(PAUSED) => conditions.get(PAUSED).map(Waiting::from),
            Some(ready) if !ready.is_true() => Some(ready.into()),
            Some(ready) if is_current(ready) && !meta.is_deleting() => None,
            Some(_) => Some(Waiting {
                since: meta.deletion_timestamp,
                ..wait(PENDING, "No manager has taken up its latest change. If that lasts, run `corten doctor`")
            }),
            // The Bare Metal Operator, Steward and the Go allocator may set no conditions.
            None if !text(&seen.status["errorMessage"]).is_empty() => {
                Some(wait("Error", text(&seen.status["errorMessage"])))
            }
            None if ["operationalStatus", "address", "indexes", "kubernetesResources", "usedBy"]
                .iter()
                .any(|it| seen.status.get(it).is_some_and(|it| it != "")) =>
            {
                None
            }
            _ => Some(wait(PENDING, "No manager has reported on this yet. If that lasts, run `corten doctor`")),
        };
        let mut notes: Vec<Waiting> = [QUARANTINED, UNACCOUNTED]
            .iter()
            .filter_map(|kind| conditions.get(kind))
            .filter(|it| it.is_true())
            .map(Waiting::from)
            .collect();
        for condition in conditions.iter().filter(|it| it.status == "False" && !STATES.contains(&it.r#type.as_str())) {
            if waiting.is_none()
                && !condition.message.is_empty()
                && notes.iter().all(|note| note.message != condition.message)
            {
                notes.push(condition.into());
            }
        }
        Self { waiting, notes, ..Self::named(seen) }
    }

    pub fn detail<'a>(self, parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self { detail: Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", "), ..self }
    }

    pub fn waiting(self, reason: &str, message: impl Into<String>) -> Self {
        Self { waiting: Some(Waiting { reason: reason.into(), message: message.into(), since: None }), ..self }
    }

    /// Whether it only sums up the lines below it.
    pub fn is_group(&self) -> bool {
        self.kind == "Cluster" || self.replicas.is_some()
    }

    pub fn is_all_ready(&self) -> bool {
        self.waiting.is_none() && self.children.iter().all(Self::is_all_ready)
    }

    /// This line and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children.iter().for_each(|child| child.walk(visit));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_host_without_conditions_is_ready_only_once_its_operator_has_reported() {
        let reason = |reported: &str| {
            let host = json!({ "metadata": { "name": "r1" }, "status": { "operationalStatus": reported } });
            Line::of(&serde_json::from_str(&host.to_string()).unwrap()).waiting.map(|it| it.reason)
        };
        assert_eq!([reason(""), reason("OK")], [Some(PENDING.into()), None]);
    }
}
