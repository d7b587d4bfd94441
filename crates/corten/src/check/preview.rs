//! The data that each host would get, from the controller's own renderer.

use std::collections::{BTreeMap, HashMap};

use corten_api::{
    Key, Meta, Resource,
    ip_layout::{address, number},
    loose::text,
    metal3::{
        Host, Metal3Cluster, Metal3DataTemplate, Metal3DataTemplateSpec, Metal3MachineSpec,
        render::{Address, Inputs, Need, render},
    },
    selector::HostSelector,
    to_yaml,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    groups::Group,
    metal3::{Pool, hosts, pools},
    references::missing,
    report::Report,
    world::{Entry, World},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    host: String,
    machine: String,
    data_template: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta_data: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network_data: Option<Value>,
}

impl Preview {
    pub fn yaml(&self) -> String {
        to_yaml(&json!(self))
    }
}

/// Machines that want hosts. A data template that no group uses is for any host.
struct Taker<'a> {
    group: Option<&'a Group<'a>>,
    namespace: &'a str,
    selector: HostSelector,
    template: Option<Metal3DataTemplate>,
    taken: usize,
}

struct Previewer<'a> {
    world: &'a World,
    pools: HashMap<Key, Pool<'a>>,
    indexes: HashMap<Key, i64>,
    claims_by_host_name: bool,
}

/// Each group takes hosts for its replicas. A host that is left is shown as the next machine of the first that fits.
pub fn all(world: &World, groups: &[Group], claims_by_host_name: bool, report: &mut Report) -> Vec<Preview> {
    let template = |namespace: &str, name: &str| {
        world.get(Metal3DataTemplate::KIND.name, namespace, name)?.typed::<Metal3DataTemplateSpec>()
    };
    let mut takers = Vec::from_iter(groups.iter().filter_map(|group| {
        let (spec, namespace) = (group.spec::<Metal3MachineSpec>()?, group.owner.0.namespace());
        let template = spec.data_template().and_then(|name| template(namespace, name));
        Some(Taker { group: Some(group), namespace, selector: spec.host_selector, template, taken: 0 })
    }));
    takers.extend(world.given().filter_map(|entry| {
        let template = Some(entry.typed::<Metal3DataTemplateSpec>()?);
        Some(Taker { group: None, namespace: entry.namespace(), selector: HostSelector::default(), template, taken: 0 })
    }));
    let used = Vec::from_iter(
        takers.iter().filter(|it| it.group.is_some()).filter_map(|it| Some(it.template.as_ref()?.metadata.key())),
    );
    takers.retain(|it| {
        it.group.is_some() || it.template.as_ref().is_some_and(|template| !used.contains(&template.metadata.key()))
    });

    let mut previewer = Previewer { world, pools: pools(world, &[]), indexes: HashMap::new(), claims_by_host_name };
    for pool in previewer.pools.values_mut() {
        pool.taken.extend(pool.layout.preallocated.values().map(|ip| number(*ip)..=number(*ip)));
    }
    let (hosts, mut previews, mut failures) = (hosts(world, &[]), Vec::new(), HashMap::new());
    let mut free = BTreeMap::from_iter(
        hosts.iter().map(|(namespace, hosts)| (*namespace, std::collections::VecDeque::from_iter(hosts))),
    );
    for is_first_round in [true, false] {
        for taker in takers.iter_mut().filter(|it| is_first_round || it.template.is_some()) {
            let wanted = if is_first_round { taker.group.map_or(0, |group| group.replicas) } else { usize::MAX };
            let (free, mut next) = (free.entry(taker.namespace).or_default(), 0);
            while let Some((entry, host)) = free.get(next).filter(|_| taker.taken < wanted) {
                match taker.selector.matches(&host.metadata).then(|| previewer.preview(taker, host)) {
                    Some(Ok(preview)) => {
                        previews.extend(preview);
                        failures.remove(&host.metadata.key());
                        (taker.taken, _) = (taker.taken + 1, free.remove(next));
                        continue;
                    }
                    Some(Err(why)) => {
                        _ = failures.entry(host.metadata.key()).or_insert((
                            *entry,
                            taker.template.as_ref().map(|it| it.metadata.name.clone()),
                            why,
                        ))
                    }
                    None => {}
                }
                next += 1;
            }
        }
    }
    for (host, name, why) in failures.into_values() {
        let template: Option<&Entry> =
            world.get(Metal3DataTemplate::KIND.name, host.namespace(), &name.unwrap_or_default());
        let mut given =
            [Some(host), template].into_iter().flatten().chain(world.given()).filter(|it| it.place.is_some());
        given.next().into_iter().for_each(|entry| report.error(entry, "spec", &why));
    }
    previews
}

impl Previewer<'_> {
    /// `None` if the machine has no data template.
    fn preview(&mut self, taker: &Taker, host: &Host) -> Result<Option<Preview>, String> {
        let Some(Metal3DataTemplate { metadata, spec, .. }) = &taker.template else { return Ok(None) };
        let index = *self.indexes.entry(metadata.key()).or_default();
        let lone = || [(); 2].map(|()| Meta::named(&metadata.sibling(&format!("machine-{index}"))));
        let [machine, metal3_machine] = taker.group.map_or_else(lone, |group| group.metadata(taker.taken));
        let cluster = taker.group.and_then(|group| self.world.get("Cluster", taker.namespace, group.cluster));
        let cluster = cluster.and_then(|it| {
            self.world.get(
                Metal3Cluster::KIND.name,
                taker.namespace,
                text(&it.value["spec"]["infrastructureRef"]["name"]),
            )
        });
        let has_pool = cluster.is_some_and(|it| it.value["spec"]["controlPlaneEndpointFromPool"].is_object());
        let inputs = Inputs {
            template: spec,
            index,
            machine: &machine,
            metal3_machine: &metal3_machine,
            host,
            control_plane_host: has_pool.then_some("<the endpoint from its pool>"),
            addresses: &BTreeMap::new(),
        };
        let stem =
            if self.claims_by_host_name { host.metadata.name.clone() } else { format!("{}-{index}", metadata.name) };
        let allocate = |need: Need| self.allocate(taker.namespace, &need, &stem).map(|address| (need, address));
        let addresses = render(&inputs)?.needs.into_iter().map(allocate).collect::<Result<_, _>>()?;
        let rendered = render(&Inputs { addresses: &addresses, ..inputs })?;
        self.indexes.insert(metadata.key(), index + 1);
        Ok(Some(Preview {
            host: host.metadata.key().to_string(),
            machine: metal3_machine.name,
            data_template: metadata.name.clone(),
            meta_data: rendered.meta_data,
            network_data: rendered.network_data,
        }))
    }

    fn allocate(&mut self, namespace: &str, need: &Need, stem: &str) -> Result<Address, String> {
        let name = &need.pool.name;
        let Some(pool) = self.pools.get_mut(&Key::new(namespace, name)).filter(|_| need.pool.is_metal3()) else {
            let lack = missing(self.world, "IPPool", namespace, name).filter(|_| need.pool.is_metal3());
            return Err(
                lack.unwrap_or(format!("pool {name} is another IPAM provider's, so its addresses are not known"))
            );
        };
        let kept = pool.layout.preallocated.get(&need.claim_name(stem)).copied();
        let ip = kept.or_else(|| pool.layout.first_free(&pool.taken, 0).map(address));
        pool.taken.extend(ip.map(|ip| number(ip)..=number(ip)));
        ip.and_then(|ip| pool.address(ip))
            .ok_or(format!("IPPool {name} has no address left for this host; add a range"))
    }
}
