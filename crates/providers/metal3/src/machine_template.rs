//! Metal3MachineTemplate: tells the autoscaler the least that a matching host offers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use corten_api::{capi::NodeInfo, metal3::Metal3MachineTemplateSpec};
use corten_controller::{Pass, Reconciler, Wait};

use crate::hosts::Hosts;

pub struct MachineTemplates(pub Arc<Hosts>);

impl Reconciler for MachineTemplates {
    type Spec = Metal3MachineTemplateSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &[];
    /// Every change to a host wakes every template, and hardly any changes the answer.
    const REST: Duration = Duration::from_secs(5);

    async fn reconcile(&self, pass: &mut Pass<Self::Spec>, (): &mut ()) -> Result<(), Wait> {
        let hosts = self.0.offer.by_namespace.get(&pass.object.metadata.sibling(""), &pass.waker);
        let selector = &pass.object.spec.template.spec.host_selector;
        let matching = hosts.iter().filter(|host| selector.matches(&host.metadata)).map(|host| &host.status.hardware);
        let inspected: Vec<_> = matching.filter(|hardware| hardware.cpu.count > 0).collect();

        let cpu =
            inspected.iter().map(|hardware| hardware.cpu.count).min().map(|count| ("cpu".into(), count.to_string()));
        let memory = inspected
            .iter()
            .map(|hardware| hardware.ram_mebibytes)
            .min()
            .map(|size| ("memory".into(), format!("{size}Mi")));
        pass.status.capacity = cpu.into_iter().chain(memory).collect();
        let architectures: BTreeSet<_> = inspected.iter().map(|hardware| kubernetes_name(&hardware.cpu.arch)).collect();
        let architecture = architectures
            .first()
            .filter(|name| architectures.len() == 1 && !name.is_empty())
            .map(|name| name.to_string());
        pass.status.node_info = NodeInfo { architecture, operating_system: Some("linux".into()) };
        Ok(())
    }
}

fn kubernetes_name(architecture: &str) -> &str {
    match architecture {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
