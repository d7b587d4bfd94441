//! A kind's declaration, from which its CRD and its webhook are generated.

use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    Kind, Spec,
    admission::{self, Check, Rules},
    conversion::Older,
    schema,
    validation::Schema,
};

/// On everything that `corten install` creates.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "corten");

/// Names the provider that a CRD or webhook configuration belongs to. Helm leaves it alone, unlike `MANAGED_BY`.
pub const PROVIDER: &str = "corten/provider";

pub struct Definition {
    pub kind: Kind,
    pub check: Check,
    pub older: Option<&'static Older>,
    about: &'static str,
    short_names: &'static [&'static str],
    categories: &'static [&'static str],
    subresources: Value,
    moves_by_itself: bool,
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
            older: None,
            about,
            short_names: &[],
            categories: &["cluster-api"],
            subresources: json!({ "status": {} }),
            moves_by_itself: false,
            spec: schema::of::<S>(),
            status: schema::of::<S::Status>(),
            columns: Vec::new(),
            spec_rules: Vec::new(),
        }
    }

    pub fn short_names(self, short_names: &'static [&'static str]) -> Self {
        Self { short_names, ..self }
    }

    pub fn categories(self, categories: &'static [&'static str]) -> Self {
        Self { categories, ..self }
    }

    /// Lets `kubectl scale` and autoscalers work on it.
    pub fn scale(mut self, wanted: &str, actual: &str, selector: &str) -> Self {
        self.subresources["scale"] =
            json!({ "specReplicasPath": wanted, "statusReplicasPath": actual, "labelSelectorPath": selector });
        self
    }

    /// Also serves an older version, through the conversion webhook.
    pub fn older(self, older: &'static Older) -> Self {
        Self { older: Some(older), ..self }
    }

    /// For a kind that no Cluster need own, and that `clusterctl move` must take along all the same.
    pub fn moves_by_itself(self) -> Self {
        Self { moves_by_itself: true, ..self }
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

    /// `converter` is how the API server reaches the conversion webhook.
    pub fn crd(&self, provider: &str, converter: Value) -> Value {
        let kind = self.kind;
        let mut crd = json!({
            "metadata": {
                "labels": {
                    "cluster.x-k8s.io/v1beta1": self.older.map_or(kind.version, |older| older.version),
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
                    "shortNames": self.short_names,
                    "categories": self.categories,
                },
                "versions": self.older.into_iter().map(Some).chain([None]).map(|older| self.version(older)).collect::<Vec<_>>(),
            },
        });
        if self.older.is_some() {
            let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": converter });
            crd["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
        }
        // clusterctl would take "data" for its own plural.
        if kind.plural.ends_with("datas") {
            crd["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/skip-crd-name-preflight-check"] = json!("");
        }
        if self.moves_by_itself {
            crd["metadata"]["labels"][crate::capi::MOVE] = json!("");
        }
        crd
    }

    /// For checking an object with no cluster at hand.
    pub fn schema(&self, older: Option<&Older>) -> Schema {
        Schema::new(self.open_api(older))
    }

    fn open_api(&self, older: Option<&Older>) -> Value {
        let mut schema = json!({
            "description": self.about,
            "type": "object",
            "properties": { "apiVersion": { "type": "string" }, "kind": { "type": "string" }, "spec": self.spec, "status": self.status },
        });
        if !self.spec_rules.is_empty() {
            schema["properties"]["spec"]["x-kubernetes-validations"] = json!(self.spec_rules);
        }
        if let Some(older) = older {
            schema = older.schema(schema);
        }
        schema["properties"]["metadata"] = json!({ "type": "object" });
        schema
    }

    fn version(&self, older: Option<&Older>) -> Value {
        let age = json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" });
        json!({
            "name": older.map_or(self.kind.version, |older| older.version),
            "served": true,
            "storage": older.is_none(),
            "subresources": self.subresources,
            "additionalPrinterColumns": self.columns.iter().chain([&age]).collect::<Vec<_>>(),
            "schema": { "openAPIV3Schema": self.open_api(older) },
        })
    }
}
