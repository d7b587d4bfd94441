//! Which object hangs under which.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
};

use corten_api::{
    Key, Kind, Resource,
    beskar7::{HELD, PhysicalHost},
    capi::{self, Cluster, Machine},
    condition::Condition,
    ipam::{CapiClaim, IPClaim, IPPool},
    loose::{either, list, text},
    metal3::{HOST_HELD, Host, Metal3Remediation},
    steward::{DataStore, StewardControlPlane, TenantControlPlane},
};
use serde_json::Value;

use super::{
    line::{Line, PENDING, Use, Waiting},
    objects::{DEPLOYMENT, INFRASTRUCTURE, Objects, Seen},
};

struct Tree<'a> {
    objects: &'a Objects,
    /// By namespace, and the kind and name of what they belong to.
    belonging: HashMap<(&'a str, &'a str, &'a str), Vec<&'a Seen>>,
    placed: RefCell<HashSet<*const Seen>>,
}

/// Clusters come first, then what no cluster holds.
pub fn grow(objects: &Objects, only: Option<&str>) -> Vec<Line> {
    let tree = Tree::new(objects);
    let mut lines = Vec::from_iter(objects.all(Cluster::KIND).map(|cluster| tree.cluster(cluster)));
    lines.retain(|cluster| only.is_none_or(|name| cluster.name == name));
    let namespaces = BTreeSet::from_iter(lines.iter().map(|cluster| cluster.namespace.clone()));
    let is_near = |seen: &&Seen| only.is_none() || namespaces.contains(&seen.metadata.namespace);
    let left = |kind: Kind| Vec::from_iter(objects.all(kind).filter(is_near).filter(|seen| !tree.is_placed(seen)));

    let mut hosts = [left(Host::KIND), left(PhysicalHost::KIND)].concat();
    if only.is_none() {
        for kind in INFRASTRUCTURE.into_iter().chain([StewardControlPlane::KIND, TenantControlPlane::KIND]) {
            lines.extend(left(kind).into_iter().map(|seen| tree.infrastructure(seen)));
        }
        hosts.retain(|host| !tree.is_placed(host));
    }
    lines.extend(hosts.into_iter().map(|host| tree.host(host)));
    for pool in objects.all(IPPool::KIND).filter(is_near) {
        let usage = &pool.status["usage"];
        let detail =
            if usage.is_null() { String::new() } else { format!("{} used, {} free", usage["used"], usage["free"]) };
        let children =
            tree.of(pool, IPPool::KIND.name).filter(|claim| !tree.is_placed(claim)).map(|claim| tree.claim(claim));
        lines.push(Line { children: children.collect(), detail, ..Line::of(pool) });
    }
    let lost = [left(IPClaim::KIND), left(CapiClaim::KIND)].concat();
    lines.extend(lost.into_iter().filter(|_| only.is_none()).map(|claim| tree.claim(claim)));
    let has_tenants =
        objects.all(StewardControlPlane::KIND).chain(objects.all(TenantControlPlane::KIND)).any(|seen| is_near(&seen));
    lines.extend(objects.all(DataStore::KIND).filter(|_| has_tenants).map(Line::of));
    lines
}

fn used(reference: &Value) -> Option<Use> {
    Use::of(text(&reference["kind"]), text(&reference["name"]))
}

impl<'a> Tree<'a> {
    fn new(objects: &'a Objects) -> Self {
        let mut belonging = HashMap::<_, Vec<_>>::new();
        let mut add = |seen: &'a Seen, kind, name| {
            belonging.entry((&*seen.metadata.namespace, kind, name)).or_default().push(seen)
        };
        for seen in objects.all(DEPLOYMENT).chain(objects.all(Machine::KIND)) {
            add(seen, Cluster::KIND.name, text(&seen.spec["clusterName"]));
        }
        for host in objects.all(Host::KIND).chain(objects.all(PhysicalHost::KIND)) {
            add(host, text(&host.spec["consumerRef"]["kind"]), text(&host.spec["consumerRef"]["name"]));
        }
        for claim in objects.all(IPClaim::KIND).chain(objects.all(CapiClaim::KIND)) {
            add(claim, IPPool::KIND.name, text(either(&claim.spec, &["/pool/name", "/poolRef/name"])));
        }
        let owned = [IPClaim::KIND, CapiClaim::KIND, Metal3Remediation::KIND];
        for seen in owned.into_iter().flat_map(|kind| objects.all(kind)) {
            seen.metadata.owner_references.iter().for_each(|owner| add(seen, &owner.kind, &owner.name));
        }
        Self { objects, belonging, placed: RefCell::default() }
    }

    fn of(&self, seen: &'a Seen, kind: &'a str) -> impl Iterator<Item = &'a Seen> {
        self.belonging_to(seen, kind, &seen.metadata.name)
    }

    fn belonging_to(&self, beside: &'a Seen, kind: &'a str, name: &'a str) -> impl Iterator<Item = &'a Seen> {
        self.belonging.get(&(&*beside.metadata.namespace, kind, name)).into_iter().flatten().copied()
    }

    fn is_placed(&self, seen: &Seen) -> bool {
        self.placed.borrow().contains(&std::ptr::from_ref(seen))
    }

    fn place(&self, seen: &Seen) -> Line {
        self.placed.borrow_mut().insert(seen);
        Line::of(seen)
    }

    /// The object that a reference names, or else a line that stands for it.
    #[expect(clippy::result_large_err, reason = "the line is the result")]
    fn follow(&self, from: &Seen, reference: &Value) -> Result<&'a Seen, Line> {
        let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
        self.objects.get(kind, &from.metadata.sibling(name)).ok_or_else(|| {
            let line = Line::new(kind, &from.metadata.namespace, name);
            match self.objects.follows(kind) && !from.metadata.is_deleting() {
                true => {
                    line.waiting("NotFound", format!("There is no {kind} {name}; create it, or correct the reference"))
                }
                false => line,
            }
        })
    }

    fn cluster(&self, cluster: &'a Seen) -> Line {
        let (spec, meta) = (&cluster.spec, &cluster.metadata);
        let (deployments, machines): (Vec<_>, Vec<_>) =
            self.of(cluster, cluster.kind).partition(|it| it.kind == DEPLOYMENT.name);
        let mut groups = HashMap::<_, Vec<_>>::new();
        for machine in machines {
            let deployment = machine.metadata.label("cluster.x-k8s.io/deployment-name");
            let deployment = deployment.filter(|name| deployments.iter().any(|it| it.metadata.name == *name));
            let is_control_plane =
                machine.metadata.label(capi::CONTROL_PLANE).is_some() && spec["controlPlaneRef"].is_object();
            groups
                .entry((is_control_plane, deployment.filter(|_| !is_control_plane)))
                .or_default()
                .push(self.machine(machine));
        }
        let mut take = |group| groups.remove(&group).unwrap_or_default();
        let mut children = Vec::new();
        if spec["infrastructureRef"].is_object() {
            children.push(
                self.follow(cluster, &spec["infrastructureRef"]).map_or_else(|line| line, |it| self.infrastructure(it)),
            );
        }
        if spec["controlPlaneRef"].is_object() {
            children.push(match self.follow(cluster, &spec["controlPlaneRef"]) {
                Ok(plane) if plane.kind == StewardControlPlane::KIND.name => self.infrastructure(plane),
                Ok(plane) => group(plane, take((true, None))),
                Err(line) => Line { children: take((true, None)), ..line },
            });
        }
        children.extend(deployments.iter().map(|it| group(it, take((false, Some(&*it.metadata.name))))));
        children.extend(take((false, None)));

        let trouble = cluster.conditions.get("TopologyReconciled").filter(|it| it.status == "False");
        let class = Use::of("ClusterClass", text(either(&spec["topology"], &["/classRef/name", "/class"])));
        let line = Line { children, uses: Vec::from_iter(class), ..Line::named(cluster) };
        match () {
            () if meta.is_deleting() => {
                since(line.waiting("Deleting", "It goes once everything below has gone"), meta.deletion_timestamp)
            }
            () if spec["paused"] == true => line.waiting("Paused", "Clear spec.paused on the Cluster to go on"),
            () if let Some(trouble) = trouble => Line { waiting: Some(trouble.into()), ..line },
            () if line.children.is_empty() => since(line.waiting(PENDING, UNATTENDED), meta.creation_timestamp),
            () => line,
        }
    }

    /// One line for a Machine and its InfraMachine, which says the most.
    fn machine(&self, machine: &'a Seen) -> Line {
        let (meta, infrastructure) = (&machine.metadata, self.follow(machine, &machine.spec["infrastructureRef"]));
        let own = infrastructure.as_ref().map_or_else(
            |line| Line { waiting: line.waiting.clone(), ..Line::default() },
            |it| self.infrastructure(it),
        );
        let unmet = |seen: &Seen, kind: &str| seen.conditions.get(kind).filter(|it| !it.is_true()).map(Waiting::from);
        let from_cluster_api = |reason: &str, kinds: &[&str], otherwise: &str| {
            let said = kinds.iter().find_map(|kind| machine.conditions.get(kind));
            let message = said.filter(|it| !it.message.is_empty()).map_or(otherwise.into(), |it| {
                format!("{}. {otherwise}", it.message.trim_start_matches("* ").trim_end_matches('.'))
            });
            Some(Waiting {
                reason: reason.into(),
                message,
                since: said
                    .and_then(|it| it.last_transition_time)
                    .or(meta.deletion_timestamp)
                    .or(meta.creation_timestamp),
            })
        };
        let (is_going, node) =
            (infrastructure.as_ref().is_ok_and(|it| it.metadata.is_deleting()), ["NodeReady", "NodeHealthy"]);
        let waiting = match () {
            () if meta.is_deleting() && !is_going => from_cluster_api(
                "Deleting",
                &["Deleting", "DrainingSucceeded"],
                "Cluster API drains the Node first; `kubectl describe machine` says more",
            ),
            () if own.waiting.is_some() => own.waiting.clone(),
            () if let Some(off) =
                own.children.iter().filter_map(|it| it.waiting.clone()).find(|it| it.reason == SWITCHED_OFF) =>
            {
                Some(off)
            }
            () if machine.status["nodeRef"].is_null() => {
                infrastructure.as_ref().ok().and_then(|it| unmet(it, "NodeLinked")).or_else(|| {
                    from_cluster_api(
                        "WaitingForNodeRef",
                        &[],
                        "Waiting for Cluster API to find the Node; `kubectl describe machine` says more",
                    )
                })
            }
            () if node.iter().find_map(|kind| machine.conditions.get(kind)).is_some_and(|it| !it.is_true()) => {
                from_cluster_api(
                    "NodeNotReady",
                    &node,
                    "A new cluster needs a CNI plugin; otherwise look at the kubelet",
                )
            }
            () => None,
        };
        // A control plane reports on each of its machines' pods, and on its etcd member.
        let is_sick = |it: &&Condition| {
            it.status == "False" && (it.r#type.ends_with("PodHealthy") || it.r#type == "EtcdMemberHealthy")
        };
        let sick = machine.conditions.iter().filter(|it| waiting.is_none() && is_sick(it));
        let sick =
            Vec::from_iter(sick.map(|it| Waiting { reason: it.r#type.replace("Healthy", "Unhealthy"), ..it.into() }));
        let inner = used(&machine.spec["infrastructureRef"]).map(|it| Use { uses: own.uses, ..it });
        let remediations =
            self.of(machine, machine.kind).filter(|it| it.kind == Metal3Remediation::KIND.name).map(Line::of);
        Line {
            waiting,
            notes: [own.notes, sick].concat(),
            uses: inner.into_iter().chain(used(&machine.spec["bootstrap"]["configRef"])).collect(),
            children: own.children.into_iter().chain(remediations).collect(),
            ..Line::named(machine).detail([text(&machine.spec["version"])])
        }
    }

    /// An InfraCluster, an InfraMachine or a hosted control plane, with its server and its addresses.
    fn infrastructure(&self, seen: &'a Seen) -> Line {
        let (meta, spec, status) = (&seen.metadata, &seen.spec, &seen.status);
        let endpoint = match &spec["controlPlaneEndpoint"] {
            endpoint if text(&endpoint["host"]).is_empty() => text(&status["controlPlaneEndpoint"]).into(),
            endpoint => format!("{}:{}", text(&endpoint["host"]), endpoint["port"]),
        };
        let mut line = self.place(seen).detail([text(&spec["version"]), &endpoint]);
        let data = text(&status["renderedData"]["name"]);
        for part in self.of(seen, seen.kind).chain(self.belonging_to(seen, "Metal3Data", data)) {
            line.children.push(if part.spec.get("consumerRef").is_some() { self.host(part) } else { self.claim(part) });
        }
        if let Some(name) = status["hostname"].as_str() {
            let addresses = list(&status["addresses"])
                .iter()
                .filter(|it| it["type"] == "InternalIP")
                .map(|it| text(&it["address"]));
            line.children.push(
                Line::new("Server", &meta.namespace, name)
                    .detail([text(&status["machineState"])].into_iter().chain(addresses)),
            );
        }
        if seen.kind == StewardControlPlane::KIND.name {
            line.children
                .extend(self.objects.get(TenantControlPlane::KIND.name, &meta.key()).map(|it| self.infrastructure(it)));
        }
        let cloned = |name| meta.annotation(name).unwrap_or_default();
        let secrets =
            ["userData", "metaData", "networkData"].map(|field| Use::of("Secret", text(&status[field]["name"])));
        let [bootstrap, rendered @ ..] = secrets;
        let data =
            Use::of("Metal3Data", data).map(|data| Use { uses: rendered.into_iter().flatten().collect(), ..data });
        let claim = data.and_then(|data| Some(Use { uses: vec![data], ..Use::of("Metal3DataClaim", &meta.name)? }));
        let uses = [
            Use::of(
                cloned(capi::CLONED_FROM_GROUP_KIND).split('.').next().unwrap_or_default(),
                cloned(capi::CLONED_FROM_NAME),
            ),
            Use::of("Metal3DataTemplate", text(&spec["dataTemplate"]["name"])),
            Use::of(DataStore::KIND.name, text(&status["storage"]["dataStoreName"])),
            claim,
            bootstrap,
        ];
        Line { uses: uses.into_iter().flatten().collect(), ..line }
    }

    fn host(&self, host: &Seen) -> Line {
        let (state, consumer) =
            (text(either(&host.status, &["/provisioning/state", "/state"])), &host.spec["consumerRef"]);
        let secret = Use::of(
            "Secret",
            text(either(&host.spec, &["/bmc/credentialsName", "/redfishConnection/credentialsSecretRef"])),
        );
        let is_shown_there =
            self.objects.get(text(&consumer["kind"]), &Key::new(&host.metadata.namespace, text(&consumer["name"])));
        let user = used(consumer)
            .filter(|_| is_shown_there.is_none_or(|it| it.kind == Cluster::KIND.name))
            .map(|it| format!("for {} {}", it.kind, it.name));
        let line = Line {
            uses: Vec::from_iter(secret),
            ..self.place(host).detail([state, user.as_deref().unwrap_or_default()])
        };
        match [HOST_HELD, HELD]
            .iter()
            .find_map(|prefix| host.metadata.annotation_under(prefix))
            .filter(|_| line.waiting.is_none())
        {
            Some(hold) if hold.ends_with(crate::hosts::HOLD_KEY) => line.waiting(
                SWITCHED_OFF,
                format!("Someone has switched it off; `corten hosts power on {}` undoes that", host.metadata.name),
            ),
            Some(hold) => line.waiting(SWITCHED_OFF, format!("It stays off until the annotation {hold} is removed")),
            None => line,
        }
    }

    fn claim(&self, claim: &Seen) -> Line {
        let address = claim
            .metadata
            .annotation(corten_ipam::RECORD)
            .unwrap_or(text(either(&claim.status, &["/address/name", "/addressRef/name"])));
        let pool = used(&claim.spec["poolRef"]).or(Use::of(IPPool::KIND.name, text(&claim.spec["pool"]["name"])));
        Line { uses: Vec::from_iter(pool), ..self.place(claim).detail([address]) }
    }
}

const SWITCHED_OFF: &str = "SwitchedOff";
const UNATTENDED: &str = "Waiting for Cluster API to make its parts. If that lasts, run `corten doctor`";

fn since(mut line: Line, moment: Option<jiff::Timestamp>) -> Line {
    line.waiting.iter_mut().for_each(|waiting| waiting.since = moment);
    line
}

/// A control plane or a deployment. It waits only for what no line below it explains.
fn group(seen: &Seen, children: Vec<Line>) -> Line {
    let (spec, status) = (&seen.spec, &seen.status);
    let (wanted, ready) =
        (spec["replicas"].as_u64().unwrap_or(1), children.iter().filter(|it| it.waiting.is_none()).count());
    let template = spec.get("machineTemplate").unwrap_or(&spec["template"]);
    let uses = [
        either(template, &["/spec/infrastructureRef", "/infrastructureRef"]),
        &template["spec"]["bootstrap"]["configRef"],
    ];
    let is_observed = status["observedGeneration"].as_i64() >= Some(seen.metadata.generation);
    let is_current = either(status, &["/upToDateReplicas", "/updatedReplicas"]).as_u64().unwrap_or(0) == wanted;
    let is_complete = is_observed && is_current && children.len() as u64 == wanted;
    let line = Line {
        detail: format!("{ready} of {wanted} ready"),
        replicas: Some(wanted as usize),
        uses: uses.into_iter().filter_map(used).collect(),
        children,
        ..Line::named(seen)
    };
    if is_complete || line.children.iter().any(|it| it.waiting.is_some()) {
        return line;
    }
    let changes =
        ["Paused", "RollingOut", "ScalingUp", "ScalingDown"].into_iter().filter_map(|kind| seen.conditions.get(kind));
    match changes.filter(|it| it.is_true()).map(Waiting::from).next() {
        Some(waiting) => Line { waiting: Some(waiting), ..line },
        None => since(line.waiting(PENDING, UNATTENDED), seen.metadata.creation_timestamp),
    }
}
