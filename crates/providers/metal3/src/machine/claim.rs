//! Finds a machine's host, or claims one. The host's consumerRef is the truth; the machine's annotation is written
//! first, so that a claim whose answer is lost is never followed by a claim of another host.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::{
    Key, Meta, Resource,
    admission::Findings,
    capi,
    core::ObjectRef,
    metal3::{
        HOST, Host, Metal3DataTemplate, Metal3Machine, NODE_REUSE,
        render::{Inputs, render},
    },
    non_empty,
};
use corten_contract::machine::Context;
use corten_controller::{Wait, Waker};
use serde_json::{Value, json};

use super::{
    MachinePass, Machines,
    choose::{Choice, Wishes, choose, explain},
    provider_id,
};
use crate::hosts::{Edit, Hosts};

/// The host that a machine's annotation names. It is only ever looked for in the machine's own namespace.
pub fn annotated_host(machine: &Meta) -> Option<Key> {
    machine
        .annotation(HOST)
        .and_then(|text| text.rsplit('/').next())
        .filter(|name| !name.is_empty())
        .map(|name| machine.sibling(name))
}

/// Whether a host has been given this machine's image and data, and so may be running with its addresses.
pub fn may_have_booted(machine: &Metal3Machine) -> bool {
    non_empty(&machine.spec.provider_id).is_some() || machine.status.user_data.is_some()
}

/// The control plane or deployment among whose machines hosts are reused.
pub fn reuse_group(machine: &Meta) -> Option<String> {
    let named = |prefix, label| machine.label(label).map(|name| format!("{prefix}-{name}"));
    let group = named("cp", "cluster.x-k8s.io/control-plane-name")
        .or_else(|| named("md", "cluster.x-k8s.io/deployment-name"))?;
    // It must fit in a label.
    Some(if group.len() > 63 { format!("{}-{}", &group[..54], &corten_pki::digest(&[&group])[..8]) } else { group })
}

/// Keeps other passes of this process off a host until it is dropped.
struct Contested<'a>(&'a Hosts, Key);

impl Drop for Contested<'_> {
    fn drop(&mut self) {
        self.0.contested.lock().remove(&self.1);
    }
}

impl Machines {
    pub(super) async fn host(&self, pass: &mut MachinePass, context: &Context) -> Result<Arc<Host>, Wait> {
        let mut held = self.held(pass, false).await?;
        held.sort_by_key(|host| !host.has_image());
        if let Some((host, spare)) = held.split_first() {
            pass.annotate(HOST, Some(&host.metadata.key().to_string())).await?;
            // Two managers with no Lease may each have claimed one.
            for host in spare.iter().filter(|host| !host.has_image() && host.is_available()) {
                self.hosts.apply(Edit::of(host).label(capi::CLUSTER_NAME, None).freed()).await?;
            }
            return Ok(host.clone());
        }
        if may_have_booted(&pass.object) {
            return Err(Wait::fault(
                "HostLost",
                "This machine's host has been deleted or given to another consumer. Restore the host, or delete the Machine to replace it",
            ));
        }
        self.claim(pass, context).await
    }

    /// The hosts that the machine has, the annotated one first. `afresh` also finds a claim that is not yet in the cache.
    pub(super) async fn held(&self, pass: &MachinePass, afresh: bool) -> Result<Vec<Arc<Host>>, Wait> {
        let (machine, named) = (&pass.object, annotated_host(&pass.object.metadata));
        let mut held = self.hosts.of(&machine.metadata.key(), &pass.waker);
        held.sort_by_key(|host| Some(host.metadata.key()) != named);
        let Some(named) = named.filter(|_| held.is_empty()) else { return Ok(held) };
        let host = if afresh {
            self.hosts.cache.read_afresh(&named).await?
        } else {
            self.hosts.cache.get(&named, &pass.waker)
        };
        Ok(match host {
            Some(host) if host.consumer(&Metal3Machine::KIND) == Some(&machine.metadata.name) => vec![host],
            Some(host) if has_lost_consumer(&host, machine) => {
                vec![
                    self.hosts
                        .apply(Edit::of(&host).spec(
                            true,
                            "consumerRef",
                            ObjectRef::typed(Metal3Machine::KIND, &machine.metadata.key()),
                        ))
                        .await?,
                ]
            }
            _ => Vec::new(),
        })
    }

    pub(super) fn data_template(&self, pass: &MachinePass) -> Result<Option<Arc<Metal3DataTemplate>>, Wait> {
        let Some(name) = pass.object.spec.data_template() else { return Ok(None) };
        let template = self.data.templates.peek(&pass.object.metadata.sibling(name));
        // Its status changes with every machine, so only a machine that lacks it depends on it.
        let template = template.or_else(|| self.data.templates.get(&pass.object.metadata.sibling(name), &pass.waker));
        template.map(Some).ok_or_else(|| {
            Wait::fault("DataTemplateNotFound", format!("There is no Metal3DataTemplate {name}; create it"))
        })
    }

    async fn claim(&self, pass: &mut MachinePass, context: &Context) -> Result<Arc<Host>, Wait> {
        let machine = pass.object.clone();
        let mut findings = Findings::default();
        machine.spec.check_at("spec", &machine.metadata, &mut findings);
        if let Some(problem) = findings.errors.first() {
            return Err(Wait::fault(
                "InvalidConfiguration",
                format!("{problem}. Correct this object, and its template"),
            ));
        }
        let failure_domain =
            non_empty(&context.machine.spec.failure_domain).or(non_empty(&machine.spec.failure_domain));
        let template = self.data_template(pass)?;
        let objection = |host: &Host| {
            let inputs = Inputs {
                template: &template.as_ref()?.spec,
                index: 0,
                machine: &context.machine.metadata,
                metal3_machine: &machine.metadata,
                host,
                control_plane_host: None,
                addresses: &BTreeMap::new(),
            };
            render(&inputs).err()
        };
        let wishes = Wishes { selector: &machine.spec.host_selector, failure_domain, objection: &objection };
        let (host, _contested) = self.pick(pass, reuse_group(&context.machine.metadata), &wishes)?;

        let key = host.metadata.key();
        if annotated_host(&machine.metadata).as_ref() != Some(&key)
            || non_empty(&machine.spec.failure_domain) != failure_domain
        {
            pass.patch(json!({ "metadata": { "annotations": { HOST: key.to_string() } }, "spec": { "failureDomain": failure_domain } })).await?;
        }
        pass.hold().await?;
        let edit = self
            .upkeep(pass, &host)
            .label(NODE_REUSE, None)
            .label(capi::CLUSTER_NAME, Some(&context.cluster.metadata.name))
            .annotation(capi::BLOCK_MOVE, Some(""))
            .spec(true, "consumerRef", ObjectRef::typed(Metal3Machine::KIND, &machine.metadata.key()))
            .spec(host.spec.image.is_some(), "image", Value::Null)
            .spec(host.spec.custom_deploy.is_some(), "customDeploy", Value::Null);
        let host = self.hosts.apply(edit).await?;
        tracing::info!(host = key.name(), "claimed a host");
        Ok(host)
    }

    fn pick(
        &self,
        pass: &mut MachinePass,
        group: Option<String>,
        wishes: &Wishes,
    ) -> Result<(Arc<Host>, Contested<'_>), Wait> {
        let meta = &pass.object.metadata;
        let mut contested = self.hosts.contested.lock();
        let earlier = annotated_host(meta);
        let mut skipped = false;
        let mut look = |group: &str, waker: &Waker| {
            let offered = &self.hosts.on_offer;
            // The host of an earlier attempt comes first, since that attempt may yet turn out to have succeeded.
            let again = earlier
                .as_ref()
                .and_then(|key| self.hosts.cache.peek(key))
                .filter(|host| crate::hosts::offered_to(host) == Some(group));
            if let Choice::Take(host) = choose(again.iter(), wishes) {
                return Choice::Take(host);
            }
            offered.scan(&meta.sibling(group), waker, |hosts| {
                let free = |host: &&Arc<Host>| {
                    let taken = contested.contains(&host.metadata.key());
                    skipped |= taken;
                    !taken
                };
                choose(hosts.filter(free), wishes)
            })
        };
        let mut decide = |waker: &Waker| match group.as_deref().map(|group| look(group, waker)) {
            Some(kept @ (Choice::Take(_) | Choice::Await(_))) => kept,
            _ => look("", waker),
        };
        // Only a machine that finds nothing needs to hear of every change to a free host.
        let choice = match decide(&Waker::nobody()) {
            found @ Choice::Take(_) => found,
            _ => decide(&pass.waker),
        };
        let wait = match choice {
            Choice::Take(host) => {
                let key = host.metadata.key();
                contested.insert(key.clone());
                return Ok((host, Contested(&self.hosts, key)));
            }
            _ if skipped => Wait::queued("WaitingForHost", "Other machines are claiming the free hosts; looking again"),
            Choice::Await(host) => Wait::on(
                "WaitingForHost",
                format!(
                    "Host {} is kept for reuse by this machine's group, and is {}",
                    host.metadata.name,
                    host.state()
                ),
            ),
            Choice::Unfit(why) => Wait::fault("RenderingFailed", why),
            Choice::Nothing => match self.hosts.cache.health(&pass.waker) {
                Err(why) => Wait::fault(
                    "NoAvailableHost",
                    format!(
                        "Cannot list BareMetalHosts ({why}); install the provider `hosts`, or the Bare Metal Operator"
                    ),
                ),
                Ok(_) => self
                    .hosts
                    .by_namespace
                    .scan(&meta.sibling(""), &Waker::nobody(), |hosts| explain(hosts, wishes.selector)),
            },
        };
        drop(contested);
        // A host that comes free wakes the machine at once. The timer only keeps the explanation current.
        pass.retry_later(&wait);
        if skipped {
            pass.wake_in(std::time::Duration::from_millis(200));
        }
        Err(wait)
    }
}

/// A host's manifest was applied again without its consumerRef, while the host runs this very machine.
fn has_lost_consumer(host: &Host, machine: &Metal3Machine) -> bool {
    let ours = [provider_id(&machine.metadata, &host.metadata), format!("metal3://{}", host.metadata.uid)];
    let is_named = non_empty(&machine.spec.provider_id).is_some_and(|id| ours.iter().any(|ours| ours == id));
    let was_given_by_us = host.spec.user_data.is_some() && host.spec.user_data == machine.status.user_data;
    host.spec.consumer_ref.is_none() && host.has_image() && (is_named || was_given_by_us)
}
