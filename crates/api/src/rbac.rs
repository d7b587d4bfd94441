//! What a part of corten needs to be allowed. Roles are generated from these.

use crate::Kind;

#[derive(Clone, Debug)]
pub struct Permission {
    pub group: &'static str,
    pub resource: String,
    pub verbs: &'static [&'static str],
}

impl Permission {
    pub fn new(kind: Kind, verbs: &'static [&'static str]) -> Self {
        Self { group: kind.group, resource: kind.plural.into(), verbs }
    }

    pub fn read(kind: Kind) -> Self {
        Self::new(kind, &["get", "list", "watch"])
    }

    pub fn status(kind: Kind) -> Self {
        Self { resource: format!("{}/status", kind.plural), ..Self::new(kind, &["patch"]) }
    }

    /// What a controller needs on its own kind.
    pub fn reconcile(kind: Kind) -> [Self; 2] {
        [Self::new(kind, &["get", "list", "watch", "patch"]), Self::status(kind)]
    }

    /// What it needs on a kind that it makes and removes.
    pub fn own(kind: Kind) -> Self {
        Self::new(kind, &["get", "list", "watch", "create", "patch", "delete"])
    }
}
