//! Renders a host's metadata and network data: one pure function.
//!
//! Rendering with no addresses yet says which ones it needs, so there is no second walk of the template that could
//! disagree with this one.

mod meta_data;
mod network_data;

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::Value;

use super::{AnnotationSource, Host, Metal3DataTemplateSpec, PoolRef, Subject};
use crate::{Meta, non_empty};

pub struct Inputs<'a> {
    pub template: &'a Metal3DataTemplateSpec,
    pub index: i64,
    pub machine: &'a Meta,
    pub metal3_machine: &'a Meta,
    pub host: &'a Host,
    /// The cluster's endpoint, if that came from a pool.
    pub control_plane_host: Option<&'a str>,
    pub addresses: &'a BTreeMap<Need, Address>,
}

/// One address that the template needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub pool: PoolRef,
    /// Tells several addresses from one pool apart.
    pub label: Option<String>,
}

impl Need {
    /// The name of its claim, after that of a Metal3Data or a host.
    pub fn claim_name(&self, stem: &str) -> String {
        let name = format!("{stem}-{}", self.pool.name);
        self.label.as_ref().map_or(name.clone(), |label| format!("{name}-{label}"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
    pub gateway: Option<String>,
    pub dns_servers: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Rendered {
    /// The data is complete only if `Inputs::addresses` had all of these.
    pub needs: Vec<Need>,
    pub meta_data: Option<Value>,
    pub network_data: Option<Value>,
}

pub fn render(inputs: &Inputs) -> Result<Rendered, String> {
    let mut renderer = Renderer { inputs, needs: Vec::new(), consulted: Vec::new() };
    let meta_data = inputs.template.meta_data.as_ref().map(|template| renderer.meta_data(template)).transpose()?;
    let network_data =
        inputs.template.network_data.as_ref().map(|template| renderer.network_data(template)).transpose()?;
    let Renderer { mut needs, consulted, .. } = renderer;
    // A pool's gateway and DNS servers come only with an address, but any of its addresses will do.
    for pool in consulted {
        if needs.iter().all(|need| need.pool != pool) {
            needs.push(Need { pool, label: None });
        }
    }
    needs.sort();
    needs.dedup();
    if let Some([need, _]) =
        needs.array_windows().find(|[first, second]| first.pool.name == second.pool.name && first.pool != second.pool)
    {
        return Err(format!("Two kinds of pool are both named {}; rename one", need.pool.name));
    }
    Ok(Rendered { needs, meta_data, network_data })
}

struct Renderer<'a> {
    inputs: &'a Inputs<'a>,
    needs: Vec<Need>,
    consulted: Vec<PoolRef>,
}

impl<'a> Renderer<'a> {
    fn address(&mut self, pool: &PoolRef, label: &Option<String>) -> Option<&'a Address> {
        self.inputs
            .addresses
            .get(self.needs.push_mut(Need { pool: pool.complete(), label: non_empty(label).map(Into::into) }))
    }

    /// Any address of the pool, for its network's settings.
    fn settings(&mut self, pool: &PoolRef) -> Option<&'a Address> {
        let pool = self.consulted.push_mut(pool.complete());
        self.inputs.addresses.iter().find(|(need, _)| need.pool == *pool).map(|(_, address)| address)
    }

    fn subject(&self, subject: Subject) -> &'a Meta {
        match subject {
            Subject::Machine => self.inputs.machine,
            Subject::Metal3Machine => self.inputs.metal3_machine,
            Subject::BareMetalHost => &self.inputs.host.metadata,
        }
    }

    fn required_annotation(&self, source: &AnnotationSource) -> Result<&'a str, String> {
        let meta = self.subject(source.object);
        let value = meta.annotation(&source.annotation).map(str::trim).filter(|value| !value.is_empty());
        value
            .ok_or_else(|| format!("{:?} {} has no annotation {}; add it", source.object, meta.name, source.annotation))
    }
}

pub fn nic_mac<'a>(host: &'a Host, name: &str) -> Result<&'a str, String> {
    let (host, nics) = (&host.metadata.name, &host.status.hardware.nics);
    if nics.is_empty() {
        return Err(format!("NICs list not populated: host {host} has no inventory; have it inspected"));
    }
    nics.iter().find(|nic| nic.name == name).map(|nic| nic.mac.as_str()).ok_or_else(|| {
        // A dual-stack NIC is listed twice.
        let names: std::collections::BTreeSet<_> = nics.iter().map(|nic| nic.name.as_str()).collect();
        format!(
            "NIC name not found {name}: host {host} has {}. Replace the data template with one that names one of those",
            Vec::from_iter(names).join(", ")
        )
    })
}

#[cfg(test)]
mod tests;
