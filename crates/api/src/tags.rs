//! Labels or annotations, packed small: every cached object has two of these, and a `BTreeMap` takes half a kilobyte.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// kubectl's copy of the whole object, which no controller reads.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// In order of name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(Box<[(Box<str>, Box<str>)]>);

impl Tags {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        self.iter().chain([(name, value)]).collect()
    }
}

impl<T: Into<Box<str>>> FromIterator<(T, T)> for Tags {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(tags: I) -> Self {
        let sorted: BTreeMap<_, _> = tags.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self(sorted.into_iter().collect())
    }
}

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tags = Option::<BTreeMap<Box<str>, Box<str>>>::deserialize(deserializer)?.unwrap_or_default();
        tags.remove(LAST_APPLIED);
        Ok(Self(tags.into_iter().collect()))
    }
}
