//! A kind's declaration, from which its CRD and its webhook are generated.

use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    Kind, Spec,
    admission::{self, Check, Rules},
    schema,
};

/// On everything that `corten install` creates.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "corten");

/// Names the provider that a CRD or webhook configuration belongs to.
pub const PROVIDER: &str = "corten/provider";

pub struct Definition {
    pub kind: Kind,
    pub check: Check,
    about: &'static str,
    spec: Value,
    status: Value,
    columns: Vec<Value>,
    spec_rules: Vec<Value>,
}

impl Definition {
    pub fn of<S: Spec<Status: JsonSchema> + JsonSchema + Rules>(about: &'static str) -> Self {
        Self {
            kind: S::KIND,
            check: admission::check::<S>,
            about,
            spec: schema::of::<S>(),
            status: schema::of::<S::Status>(),
            columns: Vec::new(),
            spec_rules: Vec::new(),
        }
    }

    /// A column of `kubectl get`.
    pub fn column(mut self, name: &str, path: &str) -> Self {
        self.columns.push(json!({ "name": name, "type": "string", "jsonPath": path }));
        self
    }

    /// A column of `kubectl get -o wide`.
    pub fn wide_column(mut self, name: &str, path: &str) -> Self {
        self.columns.push(json!({ "name": name, "type": "string", "jsonPath": path, "priority": 1 }));
        self
    }

    pub fn cluster_column(self) -> Self {
        self.column("Cluster", r".metadata.labels.cluster\.x-k8s\.io/cluster-name")
    }

    pub fn ready_columns(self) -> Self {
        let ready = r#".status.conditions[?(@.type=="Ready")]"#;
        self.column("Ready", &format!("{ready}.status"))
            .column("Reason", &format!("{ready}.reason"))
            .wide_column("Message", &format!("{ready}.message"))
    }

    /// Has the API server itself refuse changes to required fields of the spec, so the rule holds with corten down.
    /// Not for templates: a schema cannot let ClusterClass's dry runs through.
    pub fn immutable(self, fields: &[&str]) -> Self {
        fields.iter().fold(self, |this, field| {
            this.rule(format!("self.{field} == oldSelf.{field}"), format!("spec.{field} is immutable"))
        })
    }

    /// Likewise for an optional string that may be set once.
    pub fn write_once(self, field: &str) -> Self {
        let (old, new) = (format!("oldSelf.{field}"), format!("self.{field}"));
        self.rule(
            format!("!has({old}) || size({old}) == 0 || (has({new}) && {new} == {old})"),
            format!("spec.{field} cannot be changed or removed once it is set"),
        )
    }

    fn rule(mut self, rule: String, message: String) -> Self {
        self.spec_rules.push(json!({ "rule": rule, "message": message }));
        self
    }

    pub fn crd(&self, provider: &str) -> Value {
        let kind = self.kind;
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": kind.crd_name(),
                "labels": {
                    "cluster.x-k8s.io/v1beta1": kind.version,
                    "cluster.x-k8s.io/v1beta2": kind.version,
                    "cluster.x-k8s.io/provider": provider,
                    "clusterctl.cluster.x-k8s.io": "",
                },
            },
            "spec": {
                "group": kind.group,
                "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
                "names": {
                    "kind": kind.name,
                    "listKind": format!("{}List", kind.name),
                    "plural": kind.plural,
                    "singular": kind.name.to_lowercase(),
                    "categories": ["cluster-api"],
                },
                "versions": [self.version()],
            },
        })
    }

    fn version(&self) -> Value {
        let mut spec = self.spec.clone();
        if !self.spec_rules.is_empty() {
            spec["x-kubernetes-validations"] = json!(self.spec_rules);
        }
        let age = json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" });
        json!({
            "name": self.kind.version,
            "served": true,
            "storage": true,
            "subresources": { "status": {} },
            "additionalPrinterColumns": self.columns.iter().chain([&age]).collect::<Vec<_>>(),
            "schema": { "openAPIV3Schema": {
                "description": self.about,
                "type": "object",
                "properties": {
                    "apiVersion": { "type": "string" },
                    "kind": { "type": "string" },
                    "metadata": { "type": "object" },
                    "spec": spec,
                    "status": self.status,
                },
            } },
        })
    }
}
