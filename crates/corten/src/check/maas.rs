//! With `--live`: asks MAAS what the controller would ask it before each allocation.

use std::collections::{BTreeMap, HashMap};

use corten_api::{
    Key, Resource,
    loose::text,
    maas::{MaasCluster, MaasClusterSpec, MaasMachine, MaasMachineSpec},
};
use corten_controller::{Kube, Wait};
use corten_maas::Session;

use super::{
    capacity::Demand,
    groups::Group,
    report::Report,
    world::{Entry, World},
};

struct Sessions<'a> {
    kube: &'a Kube,
    system_namespace: &'a str,
    world: &'a World,
    open: HashMap<Option<Key>, Result<Session, Wait>>,
}

impl Sessions<'_> {
    /// A Secret that is among the files is used as it is there.
    async fn of(&mut self, cluster: Option<&Entry>) -> Result<&Session, Wait> {
        let key = cluster.and_then(|it| corten_maas::secret_of(&it.typed()?));
        if !self.open.contains_key(&key) {
            let session = match key.as_ref().and_then(|key| self.world.get("Secret", key.namespace(), key.name())) {
                Some(Entry { value, .. }) => {
                    let stored = serde_json::from_value(value.clone()).unwrap_or_default();
                    let typed = value["stringData"].as_object().into_iter().flatten();
                    Session::open(Some(&typed.fold(stored, |secret: corten_api::core::Secret, (name, value)| {
                        secret.with(name, text(value))
                    })))
                    .await
                }
                None => crate::maas::sign_in(self.kube, key.as_ref(), self.system_namespace).await,
            };
            self.open.insert(key.clone(), session);
        }
        self.open[&key].as_ref().map_err(Wait::clone)
    }
}

pub async fn check(kube: &Kube, system_namespace: &str, world: &World, groups: &[Group<'_>], report: &mut Report) {
    let mut sessions = Sessions { kube, system_namespace, world, open: HashMap::new() };
    for (entry, cluster) in world.given().filter_map(|entry| Some((entry, entry.typed::<MaasClusterSpec>()?))) {
        for (index, zone) in cluster.spec.failure_domains.iter().enumerate() {
            if let Err(wait) = async { sessions.of(Some(entry)).await?.check_zone(zone).await }.await {
                report.error(entry, &format!("spec.failureDomains[{index}]"), wait.message);
            }
        }
    }
    let mut demands = BTreeMap::<_, Demand<_>>::new();
    for (group, spec) in
        groups.iter().filter(|it| !it.is_patched).filter_map(|group| Some((group, group.spec::<MaasMachineSpec>()?)))
    {
        let namespace = group.owner.0.namespace();
        let named = world
            .get("Cluster", namespace, group.cluster)
            .map(|it| text(&it.value["spec"]["infrastructureRef"]["name"]));
        let is_its = |it: &&Entry| {
            it.namespace() == namespace
                && (named == Some(it.name()) || (!group.cluster.is_empty() && it.cluster() == group.cluster))
        };
        let zone = group.machine.get("spec").unwrap_or(group.machine)["failureDomain"].as_str();
        let ask = async {
            let session = sessions.of(world.all(MaasCluster::KIND).find(is_its)).await?;
            Ok::<_, Wait>((session.endpoint(), session.free_servers(&spec, zone).await?))
        };
        match ask.await {
            Ok((endpoint, free)) => {
                let is_member = |it: &&Entry| is_its_machine(group, it);
                demands.entry(endpoint).or_default().add(
                    group,
                    group.replicas.saturating_sub(world.all(MaasMachine::KIND).filter(is_member).count()),
                    &free,
                );
            }
            Err(wait) => {
                let (entry, path) = if group.template.place.is_some() {
                    (group.template, group.path())
                } else {
                    (group.owner.0, &*group.owner.1)
                };
                let field =
                    if wait.reason.starts_with("Image") && group.template.place.is_some() { ".image" } else { "" };
                // There is no Machine yet.
                report.error(entry, &format!("{path}{field}"), wait.message.replace(" and delete this Machine", ""));
            }
        }
    }
    demands.values().for_each(|demand| demand.check("fitting free MAAS server", report));
}

fn is_its_machine(group: &Group, machine: &Entry) -> bool {
    let (label, value) = group.label;
    let has_label =
        machine.value["metadata"]["labels"][label].as_str().is_some_and(|has| value.is_empty() || has == value);
    has_label
        && machine.cluster() == group.cluster
        && machine.namespace() == group.owner.0.namespace()
        && machine.value["status"]["hostname"].is_string()
}
