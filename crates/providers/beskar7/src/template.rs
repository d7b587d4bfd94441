//! Beskar7MachineTemplate: checks it again, shows who uses it, and keeps it for as long as anyone does. Only its
//! finalizer waits, and no machine ever reads it, so neither a rollout nor a deletion can be held up by it.

use std::time::Duration;

use corten_api::{
    Resource,
    admission::{Findings, Rules},
    beskar7::{Beskar7Machine, Beskar7MachineTemplate, Beskar7MachineTemplateSpec, PhysicalHost},
    capi::{self, NodeInfo},
};
use corten_controller::{Index, Pass, Reconciler, Wait, Wiring};

use crate::machine::fit::{Size, shortfall};

const MOST_LISTED: usize = 100;

pub struct Templates {
    machines: Index<Beskar7Machine>,
    hosts: Index<PhysicalHost>,
}

impl Templates {
    pub fn new(wiring: &mut Wiring, hosts: Index<PhysicalHost>) -> Self {
        let machines = wiring.cache::<Beskar7Machine>().index(|Beskar7Machine { metadata: meta, .. }| {
            let owner = meta.owner(&Beskar7MachineTemplate::KIND).map(|owner| meta.sibling(&owner.name));
            let mut templates =
                Vec::from_iter(capi::template_of(meta, &Beskar7MachineTemplate::KIND).into_iter().chain(owner));
            templates.dedup();
            templates
        });
        Self { machines, hosts }
    }

    fn count_machines(&self, pass: &mut Pass<Beskar7MachineTemplateSpec>) {
        let machines = self.machines.get(&pass.object.metadata.key(), &pass.waker);
        pass.status.machines = machines.iter().take(MOST_LISTED).map(|machine| machine.metadata.name.clone()).collect();
        pass.status.machine_count = machines.len() as i64;
    }

    fn show_capacity(&self, pass: &mut Pass<Beskar7MachineTemplateSpec>) {
        let (spec, hosts) =
            (&pass.object.spec.template.spec, self.hosts.get(&pass.object.metadata.sibling(""), &pass.waker));
        let needs = &spec.hardware_requirements;
        let fitting =
            hosts.iter().filter(|host| spec.host_selector.matches(&host.metadata) && shortfall(needs, host).is_none());
        let sizes: Vec<_> = fitting.map(|host| Size::of(host)).collect();
        let least = |amount: fn(&Size) -> Option<i64>| sizes.iter().filter_map(amount).min();
        let all = [
            ("cpu", least(|size| size.threads).or(needs.min_cpu_cores), ""),
            (
                "memory",
                least(|size| size.mebibytes).or(needs.min_memory_gb.map(|gibibytes| gibibytes.saturating_mul(1024))),
                "Mi",
            ),
        ];
        pass.status.capacity = all
            .into_iter()
            .filter_map(|(name, amount, unit)| Some((name.into(), format!("{}{unit}", amount?))))
            .collect();
        pass.status.node_info = NodeInfo { architecture: Some("amd64".into()), operating_system: Some("linux".into()) };
    }
}

impl Reconciler for Templates {
    type Spec = Beskar7MachineTemplateSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &["beskar7machinetemplate.infrastructure.cluster.x-k8s.io"];
    /// Every change to a host or a machine wakes it, and hardly any changes the answer.
    const REST: Duration = Duration::from_secs(1);

    async fn reconcile(&self, pass: &mut Pass<Self::Spec>, (): &mut ()) -> Result<(), Wait> {
        self.count_machines(pass);
        self.show_capacity(pass);
        // Admission lets anything through while the manager is down.
        let mut findings = Findings::default();
        Self::Spec::check(&pass.object, &mut findings);
        findings.errors.extend(pass.object.spec.template.spec.obstacle().map(Into::into));
        match findings.errors.join(". ") {
            problems if problems.is_empty() => Ok(()),
            problems => Err(Wait::fault("InvalidTemplate", format!("{problems}. Replace the template"))),
        }
    }

    async fn clean_up(&self, pass: &mut Pass<Self::Spec>, (): &mut ()) -> Result<(), Wait> {
        self.count_machines(pass);
        match &pass.status.machines[..pass.status.machines.len().min(5)] {
            [] => Ok(()),
            some => Err(Wait::on(
                "WaitingForMachines",
                format!(
                    "The template is still referenced by machines: [{}]. It goes with the last of them",
                    some.join(" ")
                ),
            )),
        }
    }
}
