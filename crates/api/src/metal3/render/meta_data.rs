//! Metadata: a flat map of strings, in which a later source overwrites an earlier one.

use serde_json::{Map, Value};

use super::Renderer;
use crate::{metal3::MetaData, non_empty};

impl Renderer<'_> {
    pub(super) fn meta_data(&mut self, template: &MetaData) -> Result<Value, String> {
        let inputs = self.inputs;
        let mut data = Map::new();
        let mut set = |key: &str, value: Option<&str>| data.insert(key.into(), value.unwrap_or_default().into());

        if let Some(host) = inputs.control_plane_host {
            set("control_plane_host", Some(host));
        }
        for entry in &template.from_host_interfaces {
            let mac = match non_empty(&entry.interface) {
                Some(name) => super::nic_mac(inputs.host, name)?,
                None if inputs.host.spec.boot_mac_address.is_empty() => {
                    return Err(format!("Host {} has no bootMACAddress; set it", inputs.host.metadata.name));
                }
                None => &inputs.host.spec.boot_mac_address,
            };
            set(&entry.key, Some(mac));
        }
        for entry in &template.ip_addresses_from_pool {
            set(&entry.key, self.address(&entry.pool, &entry.address_label).map(|it| it.ip.to_string()).as_deref());
        }
        let mut settings = |entry: &crate::metal3::PoolEntry| match entry.address_label {
            Some(_) => self.address(&entry.pool, &entry.address_label),
            None => self.settings(&entry.pool),
        };
        for entry in &template.prefixes_from_pool {
            set(&entry.key, settings(entry).map(|it| it.prefix.to_string()).as_deref());
        }
        for entry in &template.gateways_from_pool {
            set(&entry.key, settings(entry).and_then(|it| it.gateway.as_deref()));
        }
        for entry in &template.dns_servers_from_pool {
            set(&entry.key, settings(entry).map(|it| it.dns_servers.join(",")).as_deref());
        }
        for entry in &template.indexes {
            let step = entry.step.filter(|step| *step != 0).unwrap_or(1);
            let number = i128::from(entry.offset.unwrap_or(0)) + i128::from(inputs.index) * i128::from(step);
            let [prefix, suffix] = [&entry.prefix, &entry.suffix].map(|text| text.as_deref().unwrap_or_default());
            set(&entry.key, Some(&format!("{prefix}{number}{suffix}")));
        }
        for entry in &template.namespaces {
            set(&entry.key, Some(&inputs.metal3_machine.namespace));
        }
        for entry in &template.object_names {
            set(&entry.key, Some(&self.subject(entry.object).name));
        }
        for entry in &template.from_labels {
            set(&entry.key, self.subject(entry.object).label(&entry.label));
        }
        for entry in &template.from_annotations {
            set(&entry.key, self.subject(entry.object).annotation(&entry.annotation));
        }
        for entry in &template.strings {
            set(&entry.key, Some(&entry.value));
        }
        set("providerid", Some(&format!("{}/{}", inputs.host.metadata.key(), inputs.metal3_machine.name)));
        Ok(Value::Object(data))
    }
}
