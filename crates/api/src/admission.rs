//! Admission rules that a schema cannot state, as pure functions.

use std::fmt::Display;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Meta, Object, Spec, capi};

/// A create, or an update of `old`.
pub struct Change<'a> {
    pub new: &'a Value,
    pub old: Option<&'a Value>,
    pub dry_run: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn refuse(&mut self, path: impl Display, why: impl Display) {
        self.errors.push(format!("{path}: {why}"));
    }

    pub fn warn(&mut self, path: impl Display, why: impl Display) {
        self.warnings.push(format!("{path}: {why}"));
    }

    /// Refuses a reference to another namespace than that of `from`.
    pub fn local(&mut self, path: impl Display, namespace: &str, from: &Meta) {
        if !namespace.is_empty() && !from.namespace.is_empty() && namespace != from.namespace {
            self.refuse(format!("{path}.namespace"), format!("must be {}, or left out", from.namespace));
        }
    }

    pub fn immutable<T: PartialEq>(&mut self, path: &str, old: &T, new: &T) {
        if old != new {
            self.refuse(path, "is immutable");
        }
    }

    /// Refuses a change to a field of a template.
    pub fn frozen<T: PartialEq>(&mut self, path: &str, old: &T, new: &T) {
        if old != new {
            self.refuse(path, "is immutable; create another template and point to that one");
        }
    }
}

/// For a controller, since admission lets everything through while the manager is down.
pub fn first_error(check: impl FnOnce(&mut Findings)) -> Option<String> {
    let mut findings = Findings::default();
    check(&mut findings);
    findings.errors.into_iter().next()
}

pub trait Rules: Spec {
    fn check(_object: &Object<Self>, _findings: &mut Findings) {}

    /// Refuses changes to immutable fields.
    fn check_change(_old: &Object<Self>, _new: &Object<Self>, _findings: &mut Findings) {}
}

pub type Check = fn(&Change) -> Findings;

pub(crate) fn check<S: Rules>(change: &Change) -> Findings {
    let mut findings = Findings::default();
    let new = match Object::<S>::deserialize(change.new) {
        Ok(new) => new,
        Err(error) => {
            findings.refuse(S::KIND.name, error);
            return findings;
        }
    };
    S::check(&new, &mut findings);
    // ClusterClass learns that a template must be rotated by trying the change as a dry run.
    let topology_probe = change.dry_run && new.metadata.annotation(capi::TOPOLOGY_DRY_RUN).is_some();
    // An old object that cannot be read must stay repairable.
    if !topology_probe && let Some(Ok(old)) = change.old.map(Object::<S>::deserialize) {
        S::check_change(&old, &new, &mut findings);
    }
    findings
}

/// A mutating webhook, which answers with JSON Patch operations.
pub struct Mutation {
    pub kind: crate::Kind,
    pub patch: fn(&Value) -> Vec<Value>,
}

/// Cluster API 1.10 and older dropped an empty `advertiseAddress` and any `null` from these templates, so such YAML is
/// common. Newer releases refuse the first always, and the second under server-side apply.
pub const EMPTY_KUBEADM_FIELDS: Mutation = Mutation {
    kind: crate::Kind::new(
        "controlplane.cluster.x-k8s.io",
        "v1beta1",
        "KubeadmControlPlaneTemplate",
        "kubeadmcontrolplanetemplates",
    ),
    patch: |template| {
        let mut operations = Vec::new();
        remove_empty(&template["spec"], "/spec", &mut operations);
        operations
    },
};

fn remove_empty(value: &Value, path: &str, operations: &mut Vec<Value>) {
    for (field, value) in value.as_object().into_iter().flatten() {
        let path = format!("{path}/{}", field.replace('~', "~0").replace('/', "~1"));
        if value.is_null() || (value == "" && path.ends_with("/localAPIEndpoint/advertiseAddress")) {
            operations.push(json!({ "op": "remove", "path": path }));
        }
        remove_empty(value, &path, operations);
    }
}
