//! Holds Metal3's data templates to the hosts and the pools.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use corten_api::{
    Key, Meta, Resource,
    capi::Cluster,
    ip_layout::{Layout, Numbers, number},
    ipam::{IPAddress, IPClaim, IPPool, IPPoolSpec},
    loose::text,
    metal3::{
        HOST_INVENTORY, HOST_STATUS, HardwareData, HardwareDataSpec, Host, HostSpec, HostStatus, Metal3Cluster,
        Metal3DataTemplate, Metal3DataTemplateSpec, Metal3MachineSpec, Nic,
        render::{Address, Inputs, Need, nic_mac, render},
    },
    selector::HostSelector,
};
use rayon::prelude::*;
use serde_json::Value;

use super::{
    capacity::{Availability, Demand, shortage},
    groups::Group,
    references::missing,
    report::{Level, Report},
    world::{Entry, World, walk},
};

/// Stands for whatever an annotation may hold, since it passes both as a MAC address and as a pool's name.
const UNKNOWN: &str = "00:00:00:00:00:00";

/// By namespace: the hosts that the groups could have, with the inventory that each will have.
pub fn hosts<'a>(world: &'a World, groups: &[Group]) -> BTreeMap<&'a str, Vec<(&'a Entry, Host)>> {
    let complete = |entry: &'a Entry| {
        let mut host = entry.typed::<HostSpec>()?;
        if host.status.hardware.nics.is_empty() {
            let annotated = |name| host.metadata.annotation(name).unwrap_or_default();
            let carried =
                || serde_json::from_str::<HostStatus>(annotated(HOST_STATUS)).ok().map(|status| status.hardware);
            let kept = || {
                Some(
                    world
                        .get(HardwareData::KIND.name, entry.namespace(), entry.name())?
                        .typed::<HardwareDataSpec>()?
                        .spec
                        .hardware,
                )
            };
            host.status.hardware =
                serde_json::from_str(annotated(HOST_INVENTORY)).ok().or_else(kept).or_else(carried).unwrap_or_default();
        }
        Some((entry, host))
    };
    let (availability, mut hosts) = (Availability::of(groups), BTreeMap::<_, Vec<_>>::new());
    let all: Vec<_> = Vec::from_iter(world.all(Host::KIND)).into_par_iter().filter_map(complete).collect();
    for (entry, host) in all {
        let is_usable = availability.has_host(entry)
            && (host.spec.consumer_ref.is_some() || corten_metal3::defect(&host).is_none());
        hosts.entry(entry.namespace()).or_default().extend(is_usable.then_some((entry, host)));
    }
    hosts
}

pub struct Pool<'a> {
    pub entry: &'a Entry,
    pub layout: Layout,
    /// What the groups' machines cannot have.
    pub taken: Numbers,
}

pub fn pools<'a>(world: &'a World, groups: &[Group]) -> HashMap<Key, Pool<'a>> {
    let availability = Availability::of(groups);
    let parse = |entry: &'a Entry| Some((entry, Layout::of(&entry.typed::<IPPoolSpec>()?.spec).ok()?));
    let layouts = Vec::from_iter(world.all(IPPool::KIND).filter_map(parse));
    let mut taken = HashMap::<_, Numbers>::new();
    let given = world
        .all(IPAddress::KIND)
        .filter(|it| !availability.is_held_by_these(it))
        .map(|it| (it, &it.value["spec"]["address"]));
    let endpoints = world
        .all(Metal3Cluster::KIND)
        .chain(world.all(Cluster::KIND))
        .map(|it| (it, &it.value["spec"]["controlPlaneEndpoint"]["host"]));
    let kept = layouts.iter().flat_map(|(entry, layout)| layout.infrastructure.iter().map(|ip| (*entry, *ip)));
    for (entry, ip) in
        given.chain(endpoints).filter_map(|(entry, ip)| Some((entry, text(ip).parse().ok()?))).chain(kept)
    {
        taken.entry(entry.namespace()).or_default().insert(number(ip)..=number(ip));
    }
    let pool = |(entry, layout): (&'a Entry, Layout)| {
        let near = layout.ranges.iter().flat_map(|range| {
            taken.get(entry.namespace()).into_iter().flat_map(|all| all.overlapping(range.span.clone()))
        });
        (Key::new(entry.namespace(), entry.name()), Pool { entry, taken: near.cloned().collect(), layout })
    };
    layouts.into_iter().map(pool).collect()
}

impl Pool<'_> {
    pub fn address(&self, ip: std::net::IpAddr) -> Option<Address> {
        let range = self.layout.range_of(ip)?;
        let (gateway, dns_servers) =
            (range.gateway.map(|it| it.to_string()), range.dns_servers.iter().map(ToString::to_string).collect());
        Some(Address { ip, prefix: range.prefix, gateway, dns_servers })
    }
}

/// What a data template asks of hosts and of pools.
#[derive(Default)]
struct Asks<'a> {
    /// Each with the path of its field.
    nics: Vec<(String, &'a str)>,
    needs: Vec<Need>,
}

/// Renders it for a host that has all that it names, so that whatever fails is wrong with the template.
fn try_out<'a>(entry: &'a Entry, world: &World, pools: &HashMap<Key, Pool>, report: &mut Report) -> Asks<'a> {
    let Some(Metal3DataTemplate { spec, .. }) = entry.typed::<Metal3DataTemplateSpec>() else { return Asks::default() };
    // Admission only warns of these.
    for finding in spec.network_data.iter().flat_map(|data| data.dangling_links()) {
        report.about(Level::Error, entry, &finding);
    }
    let (mut nics, mut annotations, mut paths) = (Vec::new(), Vec::new(), HashMap::new());
    walk(&entry.value["spec"], &mut "spec".into(), &mut |path, field, value| match (field, value) {
        ("fromHostInterface" | "interface", Value::String(name)) if !name.is_empty() => {
            nics.push((path.to_owned(), name.as_str()))
        }
        ("annotation", Value::String(name)) => annotations.push((name.as_str(), UNKNOWN)),
        (_, Value::String(name)) if path.contains("Pool") => {
            _ = paths.entry(name.as_str()).or_insert_with(|| path.to_owned())
        }
        _ => {}
    });
    let mut host = Host {
        metadata: Meta { annotations: annotations.into_iter().collect(), ..Meta::default() },
        ..Host::default()
    };
    host.spec.boot_mac_address = UNKNOWN.into();
    host.status.hardware.nics =
        nics.iter().map(|(_, name)| Nic { name: (*name).into(), mac: UNKNOWN.into(), ..Nic::default() }).collect();
    let with = |addresses: &BTreeMap<_, _>| {
        render(&Inputs {
            template: &spec,
            index: 0,
            machine: &host.metadata,
            metal3_machine: &host.metadata,
            host: &host,
            control_plane_host: None,
            addresses,
        })
    };
    let first = |need: Need| {
        let pool = pools.get(&Key::new(entry.namespace(), &need.pool.name)).filter(|_| need.pool.is_metal3())?;
        Some((need, pool.address(corten_api::ip_layout::address(pool.layout.first_free(&pool.taken, 0)?))?))
    };
    let rendered = with(&BTreeMap::new()).and_then(|bare| with(&bare.needs.into_iter().filter_map(first).collect()));
    let mut needs = rendered.map(|it| it.needs).unwrap_or_else(|why| {
        report.error(entry, "spec", why);
        Vec::new()
    });
    needs.retain(|need| need.pool.is_metal3() && need.pool.name != UNKNOWN);
    for name in needs.iter().map(|need| need.pool.name.as_str()) {
        if let Some(why) = missing(world, IPPool::KIND.name, entry.namespace(), name) {
            report.warn(entry, paths.get(name).map_or("spec", String::as_str), why);
        }
    }
    Asks { nics, needs }
}

/// The hosts that a selector and some NICs leave, and why each NIC that no inventory has is missing.
struct Fitting {
    hosts: BTreeSet<usize>,
    absent: Vec<Option<(Level, String)>>,
}

fn fitting(hosts: &[(&Entry, Host)], selector: &HostSelector, nics: &[&str]) -> Fitting {
    let selected = hosts.iter().map(|(_, host)| host).enumerate().filter(|(_, host)| selector.matches(&host.metadata));
    let (known, unknown): (Vec<_>, Vec<_>) = selected.partition(|(_, host)| !host.status.hardware.nics.is_empty());
    let absent = |name: &&str| {
        let why = nic_mac(known.first()?.1, name)
            .err()
            .filter(|_| known.iter().all(|(_, host)| nic_mac(host, name).is_err()))?;
        // A host that is yet to be inspected may turn out to have it.
        Some((if unknown.is_empty() { Level::Error } else { Level::Warning }, why))
    };
    let absent = Vec::from_iter(nics.iter().map(absent));
    let fits = |(_, host): &&(usize, &Host)| {
        nics.iter().zip(&absent).all(|(name, said)| said.is_some() || nic_mac(host, name).is_ok())
    };
    Fitting { hosts: known.iter().filter(fits).chain(&unknown).map(|(number, _)| *number).collect(), absent }
}

pub fn check(world: &World, groups: &[Group], report: &mut Report) {
    let (hosts, pools) = (hosts(world, groups), pools(world, groups));
    let templates = Vec::from_iter(world.all(Metal3DataTemplate::KIND));
    let asks = report.in_parallel(templates.par_iter(), |entry, report| try_out(entry, world, &pools, report));
    let asks = HashMap::<_, _>::from_iter(
        templates.iter().zip(&asks).map(|(entry, asks)| ((entry.namespace(), entry.name()), (*entry, asks))),
    );

    let specs = Vec::from_iter(groups.iter().filter_map(|group| Some((group, group.spec::<Metal3MachineSpec>()?))));
    let mut uses = Vec::from_iter(specs.iter().map(|(group, spec)| {
        let namespace = group.owner.0.namespace();
        (
            Some(*group),
            namespace,
            &spec.host_selector,
            spec.data_template().and_then(|name| asks.get(&(namespace, name))),
        )
    }));
    let (used, any) = (
        BTreeSet::from_iter(
            uses.iter().filter_map(|(_, namespace, _, asks)| Some((*namespace, asks.as_ref()?.0.name()))),
        ),
        HostSelector::default(),
    );
    uses.extend(
        asks.iter()
            .filter(|(key, _)| !used.contains(*key))
            .map(|((namespace, _), asks)| (None, *namespace, &any, Some(asks))),
    );

    let (mut known, mut demands, mut claims) =
        (HashMap::new(), BTreeMap::<_, Demand<_>>::new(), BTreeMap::<_, (usize, usize)>::new());
    for (group, namespace, selector, template) in uses {
        let needs = template.iter().flat_map(|(_, asks)| &asks.needs);
        for (need, group) in needs.clone().zip(group.into_iter().cycle()) {
            let (needed, surge) = claims.entry(Key::new(namespace, &need.pool.name)).or_default();
            (*needed, *surge) = (
                *needed + group.replicas,
                (*surge).max(group.surge * needs.clone().filter(|it| it.pool == need.pool).count()),
            );
        }
        // Hosts are mostly enrolled apart, so files with none say nothing of them.
        let Some(hosts) = hosts.get(namespace).map(Vec::as_slice).or(world.is_live.then_some(&[])) else { continue };
        let nics = template.map_or(&[][..], |(_, asks)| &asks.nics);
        let names = Vec::from_iter(nics.iter().map(|(_, name)| *name));
        let fitting = known
            .entry((namespace, format!("{selector:?}{names:?}")))
            .or_insert_with(|| fitting(hosts, selector, &names));
        for ((path, _), (level, why)) in
            nics.iter().zip(&fitting.absent).filter_map(|(nic, absent)| Some((nic, absent.as_ref()?)))
        {
            match (template.filter(|(entry, _)| entry.place.is_some()), group) {
                (Some((entry, _)), _) => report.about(*level, entry, &format!("{path}: {why}")),
                (None, Some(group)) => {
                    report.about(*level, group.template, &format!("{}.dataTemplate: {why}", group.path()))
                }
                (None, None) => {}
            }
        }
        group
            .into_iter()
            .for_each(|group| demands.entry(namespace).or_default().add(group, group.replicas, &fitting.hosts));
    }
    demands.values().for_each(|demand| demand.check("fitting BareMetalHost", report));

    let others = world.all(IPClaim::KIND).map(|it| (it, &it.value["spec"]["pool"]));
    for (entry, pool) in
        others.chain(world.all(Metal3Cluster::KIND).map(|it| (it, &it.value["spec"]["controlPlaneEndpointFromPool"])))
    {
        claims.entry(Key::new(entry.namespace(), text(&pool["name"]))).or_default().0 += 1;
    }
    for (pool, (needed, surge)) in claims.iter().filter_map(|(key, claims)| Some((pools.get(key)?, *claims))) {
        let free = pool.layout.count_free(&pool.taken).try_into().unwrap_or(usize::MAX);
        let Some(why) = shortage(free, "usable address", needed, surge) else { continue };
        match specs.first().filter(|_| pool.entry.place.is_none()) {
            Some((group, _)) => report.warn(group.owner.0, &group.owner.1, format!("from {}, {why}", pool.entry)),
            None => report.warn(pool.entry, "spec.pools", why),
        }
    }
}
