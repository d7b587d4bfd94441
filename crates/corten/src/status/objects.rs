//! Follows every kind that the tree shows, as loose JSON, so that it reads any version and any engine's status.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};
use corten_api::{
    Key, Kind, Meta, Resource,
    beskar7::{Beskar7Cluster, Beskar7Machine, PhysicalHost},
    capi::{Cluster, GROUP, Machine},
    condition::Conditions,
    ipam::{CapiClaim, IPClaim, IPPool},
    maas::{MaasCluster, MaasMachine},
    metal3::{Host, Metal3Cluster, Metal3Machine, Metal3Remediation},
    steward::{DataStore, StewardControlPlane, TenantControlPlane},
};
use corten_controller::{
    Error, Kube, Selection,
    watch::{Detail, Event, Watch, metadata},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Notify, task::JoinSet};

use super::line::Line;

pub const DEPLOYMENT: Kind = Kind::new(GROUP, "v1beta2", "MachineDeployment", "machinedeployments").or("v1beta1");
const KUBEADM: Kind =
    Kind::new("controlplane.cluster.x-k8s.io", "v1beta2", "KubeadmControlPlane", "kubeadmcontrolplanes").or("v1beta1");
pub const INFRASTRUCTURE: [Kind; 6] = [
    MaasCluster::KIND,
    Metal3Cluster::KIND,
    Beskar7Cluster::KIND,
    MaasMachine::KIND,
    Metal3Machine::KIND,
    Beskar7Machine::KIND,
];
const OTHERS: [Kind; 13] = [
    Cluster::KIND,
    Machine::KIND,
    DEPLOYMENT,
    KUBEADM,
    StewardControlPlane::KIND,
    TenantControlPlane::KIND,
    DataStore::KIND,
    Host::KIND,
    PhysicalHost::KIND,
    Metal3Remediation::KIND,
    IPPool::KIND,
    IPClaim::KIND,
    CapiClaim::KIND,
];

#[derive(Deserialize)]
pub struct Seen {
    #[serde(skip)]
    pub kind: &'static str,
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
    #[serde(skip)]
    pub conditions: Conditions,
}

#[derive(Default)]
struct Shelf {
    objects: BTreeMap<Key, Seen>,
    /// What a list has brought so far.
    listing: Option<BTreeMap<Key, Seen>>,
    is_loaded: bool,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Objects(BTreeMap<&'static str, Shelf>);

impl Objects {
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Seen> {
        self.0.get(kind.name).into_iter().flat_map(|shelf| shelf.objects.values())
    }

    pub fn get(&self, kind: &str, key: &Key) -> Option<&Seen> {
        self.0.get(kind)?.objects.get(key)
    }

    /// Whether it would be here if it existed.
    pub fn follows(&self, kind: &str) -> bool {
        self.0.contains_key(kind)
    }

    fn failure(&self) -> Option<&String> {
        self.0.values().find_map(|shelf| shelf.failure.as_ref())
    }
}

pub struct Follower {
    objects: Arc<Mutex<Objects>>,
    news: Arc<Notify>,
    _watches: JoinSet<()>,
}

impl Follower {
    /// Returns once every kind has been listed.
    pub async fn start(kube: &Kube, namespace: &str) -> Result<Self> {
        let (objects, news, mut watches) =
            (Arc::new(Mutex::new(Objects::default())), Arc::new(Notify::new()), JoinSet::new());
        for kind in INFRASTRUCTURE.into_iter().chain(OTHERS) {
            objects.lock().0.insert(kind.name, Shelf::default());
            let (kube, objects, news) = (kube.clone(), objects.clone(), news.clone());
            let selection = Selection { namespace: namespace.into(), ..Selection::default() };
            watches.spawn(async move {
                let sink = |event: Event| {
                    take(kind, event, &objects);
                    news.notify_one();
                };
                Watch { kube: &kube, kind, selection: &selection, detail: Detail::Objects }.follow(sink).await
            });
        }
        while !objects.lock().0.values().all(|shelf| shelf.is_loaded) {
            news.notified().await;
            objects.lock().failure().map_or(Ok(()), |why| Err(anyhow!("{why}")))?;
        }
        Ok(Self { objects, news, _watches: watches })
    }

    /// Fails, with a line that says so, while what it holds may be out of date.
    #[expect(clippy::result_large_err, reason = "it is made once a picture")]
    pub fn read<T>(&self, read: impl FnOnce(&Objects) -> T) -> Result<T, Line> {
        let objects = self.objects.lock();
        match objects.failure() {
            Some(why) => Err(Line::new("Cluster", "", "").waiting("NoConnection", format!("{why}; trying again"))),
            None => Ok(read(&objects)),
        }
    }

    pub async fn changed(&self) {
        self.news.notified().await;
    }
}

fn take(kind: Kind, event: Event, objects: &Mutex<Objects>) {
    let seen = match &event {
        Event::Put(raw) => serde_json::from_str::<Seen>(raw.get()).ok().map(|seen| {
            let conditions = Conditions::deserialize(&seen.status["conditions"]).unwrap_or_default();
            Seen { kind: kind.name, conditions, ..seen }
        }),
        _ => None,
    };
    let mut objects = objects.lock();
    let shelf = objects.0.entry(kind.name).or_default();
    match event {
        Event::ListStarted => shelf.listing = Some(BTreeMap::new()),
        Event::Put(_) => {
            shelf.listing.as_mut().unwrap_or(&mut shelf.objects).extend(seen.map(|seen| (seen.metadata.key(), seen)))
        }
        Event::Deleted(raw) => drop(metadata(raw).map(|meta| shelf.objects.remove(&meta.key()))),
        Event::ListEnded(_) => (shelf.objects, shelf.is_loaded) = (shelf.listing.take().unwrap_or_default(), true),
        Event::Serving(_) => shelf.failure = None,
        Event::Failed(Error::Refused { code: 410, .. }) => {}
        // Someone who may read one namespace can do without the DataStores.
        Event::Failed(error) if error.is_not_found() || (error.is_forbidden() && !kind.namespaced) => {
            *shelf = Shelf { is_loaded: true, ..Shelf::default() };
        }
        Event::Failed(error) => shelf.failure = Some(format!("cannot read {}: {error}", kind.plural)),
    }
}
