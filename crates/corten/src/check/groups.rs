//! The machines that the files ask for, in either version of Cluster API.

use corten_api::{
    Meta, Resource, Spec,
    capi::{self, Cluster},
    loose::{either, list, text},
};
use serde::Deserialize;
use serde_json::Value;

use super::world::{Entry, World};

const MACHINES: [&str; 3] = ["MaasMachine", "Metal3Machine", "Beskar7Machine"];

/// Machines that are made from one template.
#[derive(Clone)]
pub struct Group<'a> {
    pub name: &'a str,
    pub cluster: &'a str,
    /// What asks for them, and at which field.
    pub owner: (&'a Entry, String),
    pub replicas: usize,
    /// How many more there are during a rollout.
    pub surge: usize,
    /// A template, or a machine that is given by itself.
    pub template: &'a Entry,
    /// A ClusterClass changes the template for each cluster, so its own fields say little.
    pub is_patched: bool,
    /// The Machines' own metadata and spec.
    pub machine: &'a Value,
    /// The label by which those that exist are known.
    pub label: (&'static str, &'a str),
}

impl Group<'_> {
    /// Where the template has a machine's spec.
    pub fn path(&self) -> &'static str {
        if self.template.kind().ends_with("Template") { "spec.template.spec" } else { "spec" }
    }

    fn made(&self) -> &Value {
        if self.template.kind().ends_with("Template") {
            &self.template.value["spec"]["template"]
        } else {
            &self.template.value
        }
    }

    /// `None` if the machines are of another kind.
    pub fn spec<S: Spec>(&self) -> Option<S> {
        let is_kind = self.template.kind().trim_end_matches("Template") == S::KIND.name && self.template.is_sound;
        is_kind.then(|| S::deserialize(&self.made()["spec"]).ok()).flatten()
    }

    /// The metadata of one Machine, and of its InfraMachine.
    pub fn metadata(&self, number: usize) -> [Meta; 2] {
        let name = if self.path() == "spec" { self.name.into() } else { format!("{}-{number}", self.name) };
        let [machine, own] =
            [self.machine, self.made()].map(|it| Meta::deserialize(&it["metadata"]).unwrap_or_default());
        let labels =
            [(capi::CLUSTER_NAME, self.cluster), self.label].into_iter().filter(|(_, value)| !value.is_empty());
        let machine = Meta {
            name,
            namespace: self.owner.0.namespace().into(),
            labels: machine.labels.iter().chain(labels).collect(),
            ..machine
        };
        // Cluster API passes a Machine's labels and annotations on.
        let labels = own.labels.iter().chain(machine.labels.iter()).collect();
        let annotations = own.annotations.iter().chain(machine.annotations.iter()).collect();
        [machine.clone(), Meta { labels, annotations, ..machine }]
    }
}

fn surge(spec: &Value, replicas: usize) -> Option<usize> {
    let strategy = either(spec, &["/rollout/strategy", "/rolloutStrategy", "/strategy"]);
    match &strategy["rollingUpdate"]["maxSurge"] {
        _ if strategy["type"] == "OnDelete" => Some(0),
        Value::String(percent) => Some(replicas.saturating_mul(percent.strip_suffix('%')?.parse().ok()?).div_ceil(100)),
        number => number.as_u64().map(|number| (number as u32) as usize),
    }
}

fn replicas(spec: &Value) -> usize {
    spec["replicas"].as_u64().map_or(1, |number| u32::try_from(number).unwrap_or(u32::MAX) as usize)
}

/// Control planes come first, as their machines do. A template that nothing uses is a group of none.
pub fn find(world: &World) -> Vec<Group<'_>> {
    let mut groups = Vec::new();
    let template = |reference: &Value, namespace: &str| {
        world.get(text(&reference["kind"]), namespace, text(&reference["name"])).filter(|it| it.is_ours)
    };
    let planes = std::collections::HashMap::<_, _>::from_iter(
        world
            .all(Cluster::KIND)
            .map(|it| ((it.namespace(), text(&it.value["spec"]["controlPlaneRef"]["name"])), it.name())),
    );
    for owner in world.given().filter(|entry| !entry.is_ours) {
        let (spec, namespace, name) = (&owner.value["spec"], owner.namespace(), owner.name());
        let (machine, label, cluster) = match owner.kind() {
            "MachineDeployment" => (&spec["template"], "cluster.x-k8s.io/deployment-name", text(&spec["clusterName"])),
            _ => (
                &spec["machineTemplate"],
                "cluster.x-k8s.io/control-plane-name",
                planes.get(&(namespace, name)).copied().unwrap_or(owner.cluster()),
            ),
        };
        if let Some(template) = template(either(machine, &["/spec/infrastructureRef", "/infrastructureRef"]), namespace)
        {
            let (replicas, owner) = (replicas(spec), (owner, "spec.replicas".into()));
            let surge = surge(spec, replicas).unwrap_or(1);
            groups.push(Group {
                name,
                cluster,
                owner,
                replicas,
                surge,
                template,
                is_patched: false,
                machine,
                label: (label, name),
            });
        }
        let topology = &spec["topology"];
        let home = either(topology, &["/classRef/namespace", "/classNamespace"]).as_str().unwrap_or(namespace);
        let Some(class) = world.get("ClusterClass", home, text(either(topology, &["/classRef/name", "/class"]))) else {
            continue;
        };
        let class = &class.value["spec"];
        let deployments =
            list(&topology["workers"]["machineDeployments"]).iter().enumerate().filter_map(|(index, wanted)| {
                let of_class =
                    list(&class["workers"]["machineDeployments"]).iter().find(|it| it["class"] == wanted["class"])?;
                let label = ("topology.cluster.x-k8s.io/deployment-name", text(&wanted["name"]));
                Some((wanted, of_class, format!("workers.machineDeployments[{index}]"), label))
            });
        let plane =
            (&topology["controlPlane"], &class["controlPlane"], "controlPlane".into(), (capi::CONTROL_PLANE, ""));
        for (wanted, of_class, path, label) in [plane].into_iter().chain(deployments) {
            let reference =
                either(of_class, &["/machineInfrastructure", "/infrastructure", "/template/infrastructure"]);
            let Some(template) = template(either(reference, &["/templateRef", "/ref"]), home) else { continue };
            let patches = list(&class["patches"]).iter();
            let is_patched = patches.clone().any(|patch| patch.get("external").is_some())
                || patches
                    .flat_map(|patch| list(&patch["definitions"]))
                    .any(|it| it["selector"]["kind"] == template.kind());
            groups.push(Group {
                name: wanted["name"].as_str().unwrap_or(name),
                cluster: name,
                owner: (owner, format!("spec.topology.{path}.replicas")),
                replicas: replicas(wanted),
                surge: surge(wanted, replicas(wanted)).or(surge(of_class, replicas(wanted))).unwrap_or(1),
                template,
                is_patched,
                machine: wanted,
                label,
            });
        }
    }
    groups.sort_by_key(|group| !group.label.0.contains("control-plane"));
    let used = std::collections::HashSet::<_>::from_iter(groups.iter().map(|group| std::ptr::from_ref(group.template)));
    let has_class =
        world.given().any(|entry| entry.kind() == "ClusterClass" && entry.value["spec"].get("patches").is_some());
    for entry in world.given().filter(|it| it.is_ours && MACHINES.contains(&it.kind().trim_end_matches("Template"))) {
        let is_new_machine = MACHINES.contains(&entry.kind()) && entry.value["spec"]["providerID"].is_null();
        groups.extend((!used.contains(&std::ptr::from_ref(entry))).then(|| Group {
            name: entry.name(),
            cluster: entry.cluster(),
            owner: (entry, "spec".into()),
            replicas: is_new_machine.into(),
            surge: 0,
            template: entry,
            is_patched: has_class && !is_new_machine,
            machine: &Value::Null,
            label: ("", ""),
        }));
    }
    groups
}
