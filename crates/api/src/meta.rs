//! The part of an object's metadata that controllers use.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Kind, Tags, is_default, shape};

/// The [`Meta::incarnation`] that corten last knew an object's server in.
pub const ORIGINAL: &str = "corten/uid";
/// Given a new value by the operator after an etcd snapshot is restored, which keeps every UID.
pub const RESTORED: &str = "corten/restored";

/// Leaves out `managedFields`, which is most of a typical object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    #[serde(skip_serializing)]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing)]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Tags,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Tags,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::exact")]
    pub owner_references: Vec<Owner>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::exact")]
    pub finalizers: Vec<String>,
}

/// Ignores the resourceVersion, so that a change to a field that we do not read is no change.
impl PartialEq for Meta {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.name == other.name
            && self.generation == other.generation
            && self.deletion_timestamp == other.deletion_timestamp
            && self.labels == other.labels
            && self.annotations == other.annotations
            && self.owner_references == other.owner_references
            && self.finalizers == other.finalizers
    }
}

impl Meta {
    pub fn named(key: &Key) -> Self {
        Self { name: key.name().into(), namespace: key.namespace().into(), ..Self::default() }
    }

    /// For a new object that belongs to this one, and shares its labels.
    pub fn child(&self, name: &str, owners: Vec<Owner>, finalizer: Option<&str>) -> Self {
        let finalizers = finalizer.into_iter().map(Into::into).collect();
        Self { labels: self.labels.clone(), owner_references: owners, finalizers, ..Self::named(&self.sibling(name)) }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// The key of another object in this one's namespace.
    pub fn sibling(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name)
    }

    /// Whether it was made from another object that corten had worked on, as a restore or a move does.
    pub fn is_copy(&self) -> bool {
        self.annotation(ORIGINAL).is_some_and(|known| known != self.incarnation())
    }

    /// Changes with each restore or move.
    pub fn incarnation(&self) -> String {
        self.uid.clone() + self.annotation(RESTORED).unwrap_or_default()
    }

    /// The name of an annotation that starts so.
    pub fn annotation_under(&self, prefix: &str) -> Option<&str> {
        self.annotations.iter().map(|(name, _)| name).find(|name| name.starts_with(prefix))
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn owner(&self, kind: &Kind) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| kind.is(&owner.api_version, &owner.kind))
    }

    /// The resourceVersion as a number, which orders the versions of one kind.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

#[shape(view)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Owner {
    /// An owner that is not the controller.
    pub fn of(kind: Kind, meta: &Meta) -> Self {
        Self {
            api_version: kind.api_version(),
            kind: kind.name.into(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            ..Self::default()
        }
    }

    pub fn controlling(kind: Kind, meta: &Meta) -> Self {
        Self { controller: true, ..Self::of(kind, meta) }
    }
}

/// An object's namespace and name. The namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}
