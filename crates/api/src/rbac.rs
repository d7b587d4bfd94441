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

    /// What a controller needs on its own kind.
    pub fn reconcile(kind: Kind) -> [Self; 2] {
        let status = Self { resource: format!("{}/status", kind.plural), ..Self::new(kind, &["patch"]) };
        [Self::new(kind, &["get", "list", "watch", "patch"]), status]
    }
}
