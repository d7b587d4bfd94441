//! References to templates and other objects that are not there, and to one BMC from two hosts.

use std::collections::{HashMap, HashSet};

use corten_api::{
    Resource,
    beskar7::PhysicalHost,
    capi,
    loose::{either, text},
    metal3::Host,
};

use super::{
    groups::Group,
    report::Report,
    world::{Entry, World, walk},
};

pub fn check(world: &World, groups: &[Group], report: &mut Report) {
    let patched = HashSet::<_>::from_iter(
        groups.iter().filter(|group| group.is_patched).map(|group| std::ptr::from_ref(group.template)),
    );
    let is_judged = |entry: &&Entry| {
        (entry.is_ours || text(&entry.value["apiVersion"]).contains(capi::GROUP))
            && !patched.contains(&std::ptr::from_ref(*entry))
    };
    // A data template's pools are found by rendering it.
    for entry in world.given().filter(is_judged).filter(|entry| entry.kind() != "Metal3DataTemplate") {
        walk(&entry.value["spec"], &mut "spec".into(), &mut |path, field, value| {
            let (kind, name) = match (field, text(&value["kind"])) {
                ("dataTemplate", _) => ("Metal3DataTemplate", &value["name"]),
                ("pool" | "poolRef" | "controlPlaneEndpointFromPool", "" | "IPPool") => ("IPPool", &value["name"]),
                ("infrastructureRef" | "controlPlaneRef", kind) => (kind, &value["name"]),
                (_, kind) if kind.ends_with("Template") => (kind, &value["name"]),
                _ => return,
            };
            let namespace = value["namespace"].as_str().unwrap_or(entry.namespace());
            if let Some(why) = name.as_str().and_then(|name| missing(world, kind, namespace, name)) {
                report.warn(entry, &format!("{path}.name"), why);
            }
        });
    }
}

pub fn check_bmcs(world: &World, report: &mut Report) {
    let (mut hosts, mut first) =
        (Vec::from_iter(world.all(Host::KIND).chain(world.all(PhysicalHost::KIND))), HashMap::new());
    hosts.sort_by_key(|host| host.place.is_some());
    for host in hosts {
        let (field, address) = if host.is(Host::KIND) {
            ("bmc", "/spec/bmc/address")
        } else {
            ("redfishConnection", "/spec/redfishConnection/address")
        };
        let address = text(either(&host.value, &[address]));
        let Ok(url) = format!("https://{}", address.rsplit("://").next().unwrap_or_default()).parse() else { continue };
        let other = first.entry(corten_api::bmc::place(&url).to_owned()).or_insert(host);
        if !std::ptr::eq(*other, host) {
            report.warn(
                host,
                &format!("spec.{field}.address"),
                format!("{other} has the same, and only one of them will get the server"),
            );
        }
    }
}

pub fn missing(world: &World, kind: &str, namespace: &str, name: &str) -> Option<String> {
    let place = if world.is_live { "the files or in the cluster" } else { "the files" };
    let is_missing = !name.is_empty() && world.sees(kind) && world.get(kind, namespace, name).is_none();
    is_missing.then(|| format!("there is no {kind} {name} in {place}"))
}
