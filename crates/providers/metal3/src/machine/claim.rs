//! Finds a machine's host, or claims one.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::{
    Meta, Resource,
    admission::first_error,
    capi,
    core::ObjectRef,
    metal3::{
        FAILURE_DOMAIN, HOST, Host, Metal3DataTemplate, Metal3Machine, NODE_REUSE,
        render::{Inputs, render},
    },
    non_empty,
};
use corten_contract::{
    claim::{Fit, Lack, lost},
    machine::Context,
};
use corten_controller::{Wait, Waker};
use serde_json::{Value, json};

use super::{MachinePass, Machines, provider_id};
use crate::hosts::{Edit, defect, is_takeable};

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
            return Err(lost());
        }
        self.claim(pass, context).await
    }

    /// Also takes back a host that has lost its consumerRef.
    pub(super) async fn held(&self, pass: &MachinePass, afresh: bool) -> Result<Vec<Arc<Host>>, Wait> {
        let (machine, meta) = (&pass.object, &pass.object.metadata);
        let mut held = self.hosts.offer.held(meta, afresh, &pass.waker).await?;
        if held.is_empty()
            && let Some(host) = self.hosts.unclaimed(meta, &pass.waker).filter(|host| runs(host, machine))
        {
            let consumer = ObjectRef::typed(Metal3Machine::KIND, &meta.key());
            held.push(self.hosts.apply(Edit::of(&host).spec(true, "consumerRef", consumer)).await?);
        }
        Ok(held)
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
        if let Some(problem) = first_error(|findings| machine.spec.check_at("spec", &machine.metadata, findings)) {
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
        let selector = &machine.spec.host_selector;
        let fit = |host: &Host| match selector.matches(&host.metadata).then(|| objection(host)) {
            None => Fit::Unselected,
            Some(Some(why)) => Fit::Unfit(why),
            _ if !is_takeable(host) => Fit::Coming,
            _ if failure_domain.is_some() && host.metadata.label(FAILURE_DOMAIN) != failure_domain => Fit::Fair,
            _ => Fit::Good,
        };
        let group = reuse_group(&context.machine.metadata);
        let (host, _contested) =
            self.hosts.offer.pick(pass, group.as_deref(), fit, |lack, waker| self.explain(lack, &machine, waker))?;

        let key = host.metadata.key();
        if self.hosts.offer.annotated(&machine.metadata).as_ref() != Some(&key)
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

    fn explain(&self, lack: Lack<Host>, machine: &Metal3Machine, waker: &Waker) -> Wait {
        let why = |host: &Host| match defect(host) {
            _ if !machine.spec.host_selector.matches(&host.metadata) => "not matched by spec.hostSelector",
            _ if crate::hosts::reuse_group(&host.metadata).is_some() => "kept for reuse by other machines",
            _ if host.spec.consumer_ref.is_some() => "in use",
            Some(defect) => defect,
            None => "not yet available",
        };
        match (lack, self.hosts.cache.health(waker)) {
            (Lack::Await(host), _) => {
                let (name, state) = (&host.metadata.name, host.state());
                Wait::on(
                    "WaitingForHost",
                    format!("Host {name} is kept for reuse by this machine's group, and is {state}"),
                )
            }
            (Lack::Unfit(why), _) => Wait::fault("RenderingFailed", why),
            (Lack::Nothing, Err(why)) => Wait::fault(
                "NoAvailableHost",
                format!("Cannot list BareMetalHosts ({why}); install the provider `hosts`, or the Bare Metal Operator"),
            ),
            (Lack::Nothing, Ok(_)) => Wait::fault("NoAvailableHost", self.hosts.offer.explain(&machine.metadata, why)),
        }
    }
}

/// Whether the host runs this very machine, whatever its consumerRef says.
fn runs(host: &Host, machine: &Metal3Machine) -> bool {
    let ours = [provider_id(&machine.metadata, &host.metadata), format!("metal3://{}", host.metadata.uid)];
    let is_named = non_empty(&machine.spec.provider_id).is_some_and(|id| ours.iter().any(|ours| ours == id));
    let was_given_by_us = host.spec.user_data.is_some() && host.spec.user_data == machine.status.user_data;
    host.has_image() && (is_named || was_given_by_us)
}
