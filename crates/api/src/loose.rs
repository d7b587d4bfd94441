//! Kubernetes' own types that corten only passes on or compares, kept as plain JSON.

use std::{borrow::Cow, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Kind, Meta, Resource};

/// An object whose fields the schema leaves open. The API server checks them when they reach their own kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opaque(pub Value);

impl Deref for Opaque {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}

/// Empty if it is not a list.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Empty if it is not a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The first of these that is there, for a field that differs between versions or kinds.
pub fn either<'a>(value: &'a Value, pointers: &[&str]) -> &'a Value {
    pointers.iter().find_map(|pointer| value.pointer(pointer)).unwrap_or(&Value::Null)
}

/// Whether `whole` has everything that `part` has. Lists must be of the same length.
pub fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&whole[key], value)),
        Value::Array(items) => {
            whole.as_array().map_or(0, Vec::len) == items.len()
                && items.iter().enumerate().all(|(index, item)| contains(&whole[index], item))
        }
        // Go leaves out what is false, zero or empty.
        _ => whole == part || (whole.is_null() && (part == false || part == 0 || part == "")),
    }
}

/// Drops every null, so that a manifest built from optional values names only those that are set.
pub fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}

/// Any object, as JSON but for its metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Any {
    pub metadata: Meta,
    #[serde(flatten)]
    pub rest: Value,
}

macro_rules! loose {
    ($($name:ident = $kind:expr;)+) => {$(
        #[derive(PartialEq, Serialize, Deserialize)]
        pub struct $name(pub Any);

        impl Resource for $name {
            const KIND: Kind = $kind;

            fn meta(&self) -> &Meta {
                &self.0.metadata
            }
        }
    )+};
}

loose! {
    Deployment = Kind::new("apps", "v1", "Deployment", "deployments");
    Service = Kind::new("", "v1", "Service", "services");
    ConfigMap = Kind::new("", "v1", "ConfigMap", "configmaps");
    DisruptionBudget = Kind::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
}

const RBAC: &str = "rbac.authorization.k8s.io";

pub const POD: Kind = Kind::new("", "v1", "Pod", "pods");
pub const SERVICE_ACCOUNT: Kind = Kind::new("", "v1", "ServiceAccount", "serviceaccounts");
pub const DAEMON_SET: Kind = Kind::new("apps", "v1", "DaemonSet", "daemonsets");
pub const STATEFUL_SET: Kind = Kind::new("apps", "v1", "StatefulSet", "statefulsets");
pub const ROLE: Kind = Kind::new(RBAC, "v1", "Role", "roles");
pub const ROLE_BINDING: Kind = Kind::new(RBAC, "v1", "RoleBinding", "rolebindings");
pub const CLUSTER_ROLE: Kind = Kind::new(RBAC, "v1", "ClusterRole", "clusterroles").cluster_scoped();
pub const CLUSTER_ROLE_BINDING: Kind =
    Kind::new(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings").cluster_scoped();

/// An object to apply.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub kind: Kind,
    pub object: Value,
}

impl Manifest {
    /// `namespace` is ignored for a cluster-scoped kind.
    pub fn new(kind: Kind, namespace: &str, name: &str, mut object: Value) -> Self {
        (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name.into());
        object["metadata"]["name"] = name.into();
        if kind.namespaced {
            object["metadata"]["namespace"] = namespace.into();
        }
        Self { kind, object: without_nulls(object) }
    }

    pub fn labelled(mut self, label: &str, value: &str) -> Self {
        self.object["metadata"]["labels"][label] = value.into();
        self
    }

    pub fn key(&self) -> crate::Key {
        let field = |name: &str| self.object["metadata"][name].as_str().unwrap_or_default();
        crate::Key::new(field("namespace"), field("name"))
    }
}

impl std::fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind.name, self.key())
    }
}
