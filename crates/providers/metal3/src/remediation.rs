//! Metal3Remediation: power the host off, let its pods go, power it on, and see whether its Node recovers.
//! Every wait has a deadline, after which it is tried again or the Machine is handed back to be replaced.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key, Kind, Meta,
    capi::{Cluster, Machine},
    core::Taint,
    loose::POD,
    metal3::{Host, Metal3Machine, Metal3Remediation, Metal3RemediationSpec, UNHEALTHY},
    non_empty,
};
use corten_contract::{Workload, Workloads, machine::owner};
use corten_controller::{Cache, Kube, Pass, Patch, Reconciler, Selection, Wait, Waker, Wiring};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::hosts::{Edit, Hosts};

const HOLD_OFF: &str = "reboot.metal3.io/metal3-remediation-";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const ATTACHMENT: Kind = Kind::new("storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments");
const LOOK_AGAIN: Duration = Duration::from_secs(1);

const RUNNING: &str = "Running";
const WAITING: &str = "Waiting";
const GIVEN_UP: &str = "Deleting machine";
const FAILED: &str = "Failed";

type RemediationPass = Pass<Metal3RemediationSpec>;

pub struct Remediations {
    hosts: Arc<Hosts>,
    machines: Cache<Machine>,
    metal3_machines: Cache<Metal3Machine>,
    clusters: Cache<Cluster>,
    workloads: Workloads,
    kube: Kube,
}

struct Patient {
    machine: Arc<Machine>,
    host: Arc<Host>,
    provider_id: Option<String>,
}

impl Reconciler for Remediations {
    type Spec = Metal3RemediationSpec;
    type Memory = Option<Arc<Workload>>;

    const FINALIZERS: &'static [&'static str] = &["metal3remediation.infrastructure.cluster.x-k8s.io"];

    /// Never ready: a MachineHealthCheck deletes the object when the Node is healthy again.
    async fn reconcile(&self, pass: &mut RemediationPass, workload: &mut Self::Memory) -> Result<(), Wait> {
        let patient = self.patient(pass)?;
        let name = patient.host.metadata.name.clone();
        let strategy = pass.object.spec.strategy.clone();
        let timeout = SignedDuration::from_secs(strategy.timeout_seconds.unwrap_or(600).clamp(1, i32::MAX.into()));
        let left = pass
            .status
            .last_remediated
            .and_then(|began| Duration::try_from(timeout - Timestamp::now().duration_since(began)).ok());
        left.iter().for_each(|left| pass.wake_in(*left));

        let next = match non_empty(&pass.status.phase) {
            Some(GIVEN_UP) => {
                self.give_up(pass, &patient).await?;
                return Err(Wait::fault(
                    "RemediationFailed",
                    format!(
                        "Rebooting host {name} did not help, so it is marked unhealthy and its Machine will be replaced"
                    ),
                ));
            }
            _ if !patient.host.spec.online => {
                self.hold_off(&patient.host, None).await?;
                pass.status.phase = Some(FAILED.into());
                return Err(Wait::fault(
                    "HostOffline",
                    format!("Host {name} has spec.online false, so it is not rebooted; set it to true"),
                ));
            }
            Some(RUNNING) if left.is_some() => self.fence(pass, &patient, workload).await.map(|()| WAITING)?,
            // Whatever is still attached, the host must not stay off for ever.
            Some(RUNNING) if !patient.host.status.powered_on => WAITING,
            Some(WAITING) if left.is_some() => {
                self.hold_off(&patient.host, None).await?;
                if patient.host.status.powered_on {
                    self.taint(&patient, workload, false, &pass.waker).await?;
                }
                return Err(Wait::on(
                    "WaitingForRecovery",
                    format!("Host {name} has been told to power on; waiting for its Node to recover"),
                ));
            }
            Some(RUNNING | WAITING) if pass.status.retry_count >= strategy.retry_limit.unwrap_or(1) => GIVEN_UP,
            Some(RUNNING | WAITING) => {
                pass.status.retry_count += 1;
                RUNNING
            }
            _ => RUNNING,
        };
        // The next pass acts on the phase, once it is stored.
        (pass.status.phase, pass.status.last_remediated) =
            (Some(next.into()), Timestamp::from_second(Timestamp::now().as_second()).ok());
        pass.waker.wake();
        Err(Wait::on("Remediating", format!("The remediation of host {name} has reached the phase {next}")))
    }

    async fn clean_up(&self, pass: &mut RemediationPass, workload: &mut Self::Memory) -> Result<(), Wait> {
        // The Machine may be gone while its host is still held off.
        let ours = format!("{HOLD_OFF}{}", pass.object.metadata.uid);
        let held = |host: &&Arc<Host>| host.metadata.annotation(&ours).is_some();
        let hosts: Vec<_> =
            self.hosts
                .offer
                .by_namespace
                .scan(&pass.object.metadata.sibling(""), &Waker::nobody(), |all| all.filter(held).cloned().collect());
        let patient = self.patient(pass).ok();
        for host in hosts.iter().chain(patient.iter().map(|patient| &patient.host).filter(|_| hosts.is_empty())) {
            self.hold_off(host, None).await?;
        }
        match patient.filter(|patient| !patient.machine.metadata.is_deleting() && self.cluster_lives(&patient.machine))
        {
            Some(patient) => self.taint(&patient, workload, false, &pass.waker).await.map(drop),
            None => Ok(()),
        }
    }

    fn cluster(&self, remediation: &Metal3Remediation, waker: &Waker) -> Option<Key> {
        self.machines.get(&owner(&remediation.metadata)?, waker).map(|machine| machine.cluster())
    }
}

impl Remediations {
    pub fn new(wiring: &mut Wiring, hosts: Arc<Hosts>, workloads: Workloads) -> Self {
        let kube = wiring.manager.kube.clone();
        Self {
            hosts,
            machines: wiring.cache(),
            metal3_machines: wiring.cache(),
            clusters: wiring.cache(),
            workloads,
            kube,
        }
    }

    fn patient(&self, pass: &RemediationPass) -> Result<Patient, Wait> {
        let machine = owner(&pass.object.metadata).and_then(|key| self.machines.get(&key, &pass.waker));
        let machine = machine.ok_or_else(|| {
            Wait::on(
                "WaitingForOwner",
                "Waiting for an owner: a Metal3Remediation does nothing until a Machine owns it",
            )
        })?;
        let key = machine.metadata.sibling(&machine.spec.infrastructure_ref.name);
        let host = self.hosts.offer.of(&key, &pass.waker).into_iter().next();
        let host = host.ok_or_else(|| {
            Wait::fault(
                "NoHost",
                format!("Machine {} has no host to reboot; delete it to have it replaced", machine.metadata.name),
            )
        })?;
        let provider_id = self.metal3_machines.get(&key, &pass.waker).and_then(|it| it.spec.provider_id.clone());
        Ok(Patient { machine, host, provider_id })
    }

    fn cluster_lives(&self, machine: &Machine) -> bool {
        self.clusters.peek(&machine.cluster()).is_some_and(|cluster| !cluster.metadata.is_deleting())
    }

    /// Succeeds once the host is off and nothing is left on its Node.
    async fn fence(
        &self,
        pass: &mut RemediationPass,
        patient: &Patient,
        held: &mut Option<Arc<Workload>>,
    ) -> Result<(), Wait> {
        pass.hold().await?;
        self.hold_off(&patient.host, Some(&pass.object.metadata)).await?;
        if patient.host.status.powered_on {
            return Err(Wait::on(
                "PoweringOff",
                format!("Waiting for host {} to power off", patient.host.metadata.name),
            ));
        }
        let node = match self.taint(patient, held, true, &pass.waker).await {
            // This host may be what served the API, and then only powering it on can help.
            Err(wait) if wait.reason == "APIServerNotReady" && wait.is_trouble() => None,
            tainted => tainted?,
        };
        if let (Some(node), Some(workload)) = (node, held.as_ref())
            && is_occupied(workload, &node).await.unwrap_or(false)
        {
            pass.wake_in(LOOK_AGAIN);
            return Err(Wait::on("Draining", format!("Waiting for the pods and volumes of Node {node} to go")));
        }
        Ok(())
    }

    /// Keeps the host off for a remediation, or for none. A restored remediation has another UID, so all are cleared.
    async fn hold_off(&self, host: &Arc<Host>, remediation: Option<&Meta>) -> Result<(), Wait> {
        let ours = remediation.map(|meta| format!("{HOLD_OFF}{}", meta.uid));
        let stale = host
            .metadata
            .annotations
            .iter()
            .filter(|(name, _)| name.starts_with(HOLD_OFF) && Some(*name) != ours.as_deref());
        let edit = stale.fold(Edit::of(host), |edit, (name, _)| edit.annotation(name, None));
        self.hosts
            .apply(ours.iter().fold(edit, |edit, name| edit.annotation(name, Some(r#"{"mode":"hard"}"#))))
            .await
            .map(drop)
    }

    /// Marks the Node as out of service, or takes the mark away. Returns its name, if there is one.
    async fn taint(
        &self,
        patient: &Patient,
        held: &mut Option<Arc<Workload>>,
        wanted: bool,
        waker: &Waker,
    ) -> Result<Option<String>, Wait> {
        let Some(provider_id) = &patient.provider_id else { return Ok(None) };
        let workload = self.workloads.reach(&patient.machine.cluster(), held, waker).await?;
        let Some(node) = workload.node(provider_id, waker) else { return Ok(None) };
        if node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE) != wanted {
            let ours = Taint {
                key: OUT_OF_SERVICE.into(),
                value: "nodeshutdown".into(),
                effect: "NoExecute".into(),
                time_added: None,
            };
            let taints: Vec<_> = node
                .spec
                .taints
                .iter()
                .filter(|taint| taint.key != OUT_OF_SERVICE)
                .chain(wanted.then_some(&ours))
                .collect();
            workload.nodes.patch(&node.metadata, Patch::Merge(json!({ "spec": { "taints": taints } }))).await?;
        }
        Ok(Some(node.metadata.name.clone()))
    }

    async fn give_up(&self, pass: &RemediationPass, patient: &Patient) -> Result<(), Wait> {
        let host =
            self.hosts.apply(Edit::of(&patient.host).annotation(UNHEALTHY[0], Some("capm3/UnhealthyNode"))).await?;
        self.hold_off(&host, None).await?;

        let kind = self.machines.kind(&pass.waker);
        let Some(mut whole) = self.kube.get::<Value>(kind, &patient.machine.metadata.key()).await? else {
            return Ok(());
        };
        let mut conditions = whole["status"]["conditions"].as_array().cloned().unwrap_or_default();
        if conditions.iter().any(|it| it["type"] == "OwnerRemediated" && it["status"] == "False") {
            return Ok(());
        }
        conditions.retain(|condition| condition["type"] != "OwnerRemediated");
        conditions.push(json!({
            "type": "OwnerRemediated",
            "status": "False",
            "severity": "Warning",
            "reason": "WaitingForRemediation",
            "message": "Rebooting the host did not help",
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        }));
        whole["status"]["conditions"] = json!(conditions);
        let seen = Meta::deserialize(&whole["metadata"]).map_err(corten_controller::Error::from)?;
        Ok(self.kube.patch::<IgnoredAny>(kind, &seen, Patch::Status(whole["status"].take())).await.map(drop)?)
    }
}

async fn is_occupied(workload: &Workload, node: &str) -> Result<bool, corten_controller::Error> {
    let pods: Vec<Value> =
        workload.kube.list(POD, &Selection { fields: format!("spec.nodeName={node}"), ..Selection::default() }).await?;
    let attachments: Vec<Value> = workload.kube.list(ATTACHMENT, &Selection::default()).await?;
    Ok(pods.iter().any(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        || attachments.iter().any(|it| it["spec"]["nodeName"] == node))
}
