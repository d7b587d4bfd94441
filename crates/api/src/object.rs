//! What every kind has in common.

use std::fmt::Debug;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Meta, is_default, shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: &'static str,
    /// The version that the controllers use.
    pub version: &'static str,
    /// Used instead where the API server does not serve `version`.
    pub older_version: Option<&'static str>,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, version, older_version: None, name, plural, namespaced: true }
    }

    pub const fn cluster_scoped(self) -> Self {
        Self { namespaced: false, ..self }
    }

    pub const fn or(self, older_version: &'static str) -> Self {
        Self { older_version: Some(older_version), ..self }
    }

    pub const fn at(self, version: &'static str) -> Self {
        Self { version, ..self }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// Whether a reference names this kind. References outlive versions, so the version is not compared.
    pub fn is(&self, api_version: &str, name: &str) -> bool {
        self.name == name && self.group == api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

/// Anything that can be read from an API server.
pub trait Resource: DeserializeOwned + PartialEq + Send + Sync + 'static {
    const KIND: Kind;

    fn meta(&self) -> &Meta;
}

/// The `spec` of a kind, which stands for the kind.
pub trait Spec: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;
    type Status: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(bound = "", default)]
pub struct Object<S: Spec> {
    pub metadata: Meta,
    pub spec: S,
    #[serde(skip_serializing_if = "is_default")]
    pub status: S::Status,
}

impl<S: Spec> Resource for Object<S> {
    const KIND: Kind = S::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[shape]
pub struct NoStatus {}
