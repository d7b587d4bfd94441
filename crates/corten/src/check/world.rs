//! The objects in the files, and beneath them those of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use corten_api::{
    Key, Kind, Object, Resource, Spec,
    beskar7::{Beskar7MachineTemplate, PhysicalHost},
    capi,
    ipam::{IPAddress, IPPool},
    loose::text,
    maas::{MaasCluster, MaasMachine, MaasMachineTemplate},
    metal3::{Host, Metal3DataTemplate, Metal3MachineTemplate},
};
use corten_controller::{Kube, Selection};
use serde::Deserialize;
use serde_json::Value;

use super::{documents::Place, report::Report};

const LIVE: [Kind; 10] = [
    Host::KIND,
    PhysicalHost::KIND,
    IPPool::KIND,
    IPAddress::KIND,
    Metal3DataTemplate::KIND,
    Metal3MachineTemplate::KIND,
    Beskar7MachineTemplate::KIND,
    MaasMachineTemplate::KIND,
    MaasCluster::KIND,
    MaasMachine::KIND,
];

pub struct Entry {
    /// `None` for one of the cluster's.
    pub place: Option<Place>,
    /// In the stored version, if it is of one of our kinds.
    pub value: Value,
    pub is_ours: bool,
    /// Whether it would be admitted.
    pub is_sound: bool,
}

impl Entry {
    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.value["metadata"]["namespace"])
    }

    /// The Cluster that it is labelled with.
    pub fn cluster(&self) -> &str {
        text(&self.value["metadata"]["labels"][capi::CLUSTER_NAME])
    }

    pub fn is(&self, kind: Kind) -> bool {
        kind.is(text(&self.value["apiVersion"]), self.kind())
    }

    pub fn typed<S: Spec>(&self) -> Option<Object<S>> {
        Object::deserialize(&self.value).ok().filter(|_| self.is(S::KIND) && self.is_sound)
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = format!("{} {}", self.kind(), self.name());
        formatter.write_str(Some(named.trim()).filter(|it| !it.is_empty()).unwrap_or("this document"))
    }
}

pub struct World {
    entries: Vec<Entry>,
    /// By kind. Ours wins over another project's kind of the same name.
    index: BTreeMap<String, BTreeMap<Key, usize>>,
    pub is_live: bool,
}

impl World {
    /// With no namespace given, objects that name none are taken to go where the others do.
    pub fn new(mut entries: Vec<Entry>, namespace: Option<String>, report: &mut Report) -> Self {
        let named = BTreeSet::from_iter(entries.iter().map(Entry::namespace).filter(|it| !it.is_empty()));
        let usual = namespace
            .or(named.first().filter(|_| named.len() == 1).map(|it| it.to_string()))
            .unwrap_or("default".into());
        for entry in
            entries.iter_mut().filter(|entry| entry.namespace().is_empty() && entry.value["metadata"].is_object())
        {
            entry.value["metadata"]["namespace"] = usual.as_str().into();
        }
        let mut world = Self { entries: Vec::new(), index: BTreeMap::new(), is_live: false };
        for entry in entries {
            let earlier = world.get(entry.kind(), entry.namespace(), entry.name());
            if let Some(place) = earlier
                .filter(|it| it.is_ours && entry.is_ours && !it.name().is_empty())
                .and_then(|it| it.place.as_ref())
            {
                let (file, line) = (&place.source.file, place.line("metadata.name"));
                report.warn(&entry, "metadata.name", format!("replaces the one at {file}:{line}"));
            }
            world.add(entry);
        }
        world
    }

    fn add(&mut self, entry: Entry) {
        if entry.is_ours || self.get(entry.kind(), entry.namespace(), entry.name()).is_none_or(|it| !it.is_ours) {
            self.index
                .entry(entry.kind().into())
                .or_default()
                .insert(Key::new(entry.namespace(), entry.name()), self.entries.len());
        }
        self.entries.push(entry);
    }

    pub async fn add_live(&mut self, kube: &Kube) -> Result<()> {
        let namespaces = BTreeSet::from_iter(
            self.entries.iter().map(|entry| entry.namespace().to_owned()).filter(|it| !it.is_empty()),
        );
        let lists = namespaces.iter().flat_map(|namespace| LIVE.map(|kind| (namespace, kind))).map(
            async |(namespace, kind)| {
                let listed =
                    kube.list::<Value>(kind, &Selection { namespace: namespace.clone(), ..Selection::default() }).await;
                listed
                    .or_else(|error| error.ignore_not_found().map(|()| Vec::new()))
                    .with_context(|| format!("cannot list {}", kind.plural))
            },
        );
        for mut value in futures::future::try_join_all(lists).await?.into_iter().flatten() {
            let key = Key::new(text(&value["metadata"]["namespace"]), text(&value["metadata"]["name"]));
            match self.index.get(text(&value["kind"])).and_then(|all| all.get(&key)) {
                // Applying a file leaves these as they are.
                Some(&given) => {
                    let given = &mut self.entries[given].value;
                    given["status"] = value["status"].take();
                    if value["spec"]["consumerRef"].is_object()
                        && given["spec"].is_object()
                        && !given["metadata"]["labels"].is_array()
                    {
                        given["spec"]["consumerRef"] = value["spec"]["consumerRef"].take();
                        given["metadata"]["labels"][capi::CLUSTER_NAME] =
                            text(&value["metadata"]["labels"][capi::CLUSTER_NAME]).into();
                    }
                }
                None => self.add(Entry { place: None, value, is_ours: true, is_sound: true }),
            }
        }
        self.is_live = true;
        Ok(())
    }

    /// Whether an object of this kind would be here if the cluster had it.
    pub fn sees(&self, kind: &str) -> bool {
        !self.is_live || LIVE.iter().any(|live| live.name == kind)
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Entry> {
        Some(&self.entries[*self.index.get(kind)?.get(&Key::new(namespace, name))?])
    }

    /// In order of namespace and name.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        let all = self.index.get(kind.name).into_iter().flat_map(BTreeMap::values);
        all.map(|number| &self.entries[*number]).filter(move |entry| entry.is(kind))
    }

    pub fn given(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.place.is_some())
    }
}

/// Calls `visit` for every field within `value`, with its path and its name.
pub fn walk<'a>(value: &'a Value, path: &mut String, visit: &mut impl FnMut(&str, &str, &'a Value)) {
    use std::fmt::Write;
    let length = path.len();
    for (name, field) in value.as_object().into_iter().flatten() {
        let _ = write!(path, ".{name}");
        visit(path, name, field);
        walk(field, path, visit);
        path.truncate(length);
    }
    for (index, item) in corten_api::loose::list(value).iter().enumerate() {
        let _ = write!(path, "[{index}]");
        walk(item, path, visit);
        path.truncate(length);
    }
}
