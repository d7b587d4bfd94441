//! Whether there are servers enough for every replica, and for one rollout.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use corten_api::{
    Resource,
    beskar7::{Beskar7MachineSpec, PhysicalHost},
};

use super::{
    groups::Group,
    report::Report,
    world::{Entry, World},
};
use crate::terminal::count;

/// Groups, each with the number of servers that it still needs, by the servers that would do for them.
pub struct Demand<'a, T>(BTreeMap<BTreeSet<T>, Vec<(&'a Group<'a>, usize)>>);

impl<T> Default for Demand<'_, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'a, T: Ord + Clone> Demand<'a, T> {
    pub fn add(&mut self, group: &'a Group, needed: usize, fitting: &BTreeSet<T>) {
        if group.replicas > 0 {
            match self.0.get_mut(fitting) {
                Some(groups) => groups.push((group, needed)),
                None => drop(self.0.insert(fitting.clone(), vec![(group, needed)])),
            }
        }
    }

    /// Each set of servers must do for all the groups that can take no others.
    pub fn check(&self, thing: &str, report: &mut Report) {
        let all = BTreeSet::from_iter(self.0.keys().flatten().cloned());
        let mut is_short = false;
        for (servers, is_all) in self.0.keys().map(|servers| (servers, false)).chain([(&all, true)]) {
            let within = self
                .0
                .iter()
                .filter(|(others, _)| others.is_subset(servers) && (servers.is_empty() || !others.is_empty()));
            let groups = Vec::from_iter(within.flat_map(|(_, groups)| groups));
            let own = self.0.get(servers).map_or(groups.last().copied(), |own| own.last());
            let (needed, surge) =
                (groups.iter().map(|it| it.1).sum(), groups.iter().map(|it| it.0.surge).max().unwrap_or(0));
            if let Some(((group, _), why)) =
                own.zip(shortage(servers.len(), thing, needed, surge)).filter(|_| !(is_all && is_short))
            {
                let others =
                    Vec::from_iter(groups.iter().map(|it| it.0.name).filter(|name| *name != group.name).take(3));
                let with =
                    if others.is_empty() { String::new() } else { format!("together with {}, ", others.join(", ")) };
                report.warn(group.owner.0, &group.owner.1, format!("{with}{why}"));
                is_short = true;
            }
        }
    }
}

pub fn shortage(present: usize, thing: &str, needed: usize, surge: usize) -> Option<String> {
    let has = format!("there {} {}", if present == 1 { "is" } else { "are" }, count(present, thing));
    match () {
        () if present < needed => Some(format!("{needed} needed, and {has}")),
        () if present < needed + surge => {
            Some(format!("{needed} needed and {surge} more for a rollout, and {has}; add one, or set maxSurge to 0"))
        }
        () => None,
    }
}

/// Tells whether a host or an address is free, or is held by a cluster that the files describe.
pub struct Availability<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> Availability<'a> {
    pub fn of(groups: &[Group<'a>]) -> Self {
        Self(
            groups
                .iter()
                .filter(|it| it.replicas > 0)
                .map(|group| (group.owner.0.namespace(), group.cluster))
                .collect(),
        )
    }

    pub fn is_held_by_these(&self, entry: &Entry) -> bool {
        self.0.contains(&(entry.namespace(), entry.cluster()))
    }

    pub fn has_host(&self, host: &Entry) -> bool {
        host.value["spec"]["consumerRef"].is_null() || self.is_held_by_these(host)
    }
}

pub fn check_physical_hosts(world: &World, groups: &[Group], report: &mut Report) {
    let (availability, mut hosts) = (Availability::of(groups), BTreeMap::<_, Vec<PhysicalHost>>::new());
    for entry in world.all(PhysicalHost::KIND) {
        hosts.entry(entry.namespace()).or_default().extend(entry.typed().filter(|_| availability.has_host(entry)));
    }
    let mut demands = BTreeMap::<_, Demand<_>>::new();
    for (group, spec) in groups.iter().filter_map(|group| Some((group, group.spec::<Beskar7MachineSpec>()?))) {
        let namespace = group.owner.0.namespace();
        // Hosts are mostly enrolled apart, so files with none say nothing of them.
        let Some(hosts) = hosts.get(namespace).map(Vec::as_slice).or(world.is_live.then_some(&[])) else { continue };
        let fits = |host: &PhysicalHost| {
            spec.host_selector.matches(&host.metadata)
                && corten_beskar7::shortfall(&spec.hardware_requirements, host).is_none()
        };
        demands.entry(namespace).or_default().add(
            group,
            group.replicas,
            &(0..hosts.len()).filter(|number| fits(&hosts[*number])).collect(),
        );
    }
    demands.values().for_each(|demand| demand.check("fitting PhysicalHost", report));
}
