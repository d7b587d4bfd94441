//! The part of the MAAS 2.0 API that the simulator serves.

use serde_json::{Value, json};

use super::{
    Record, State, machines,
    wire::{Answer, Call, invalid, refuse},
};

pub fn answer(state: &mut State, call: &mut Call) -> Answer {
    route(state, call).or_else(|reply| {
        if reply.status == 404 && state.version.starts_with("3.2") { refuse(404, "Not Found") } else { Err(reply) }
    })
}

fn route(state: &mut State, call: &mut Call) -> Answer {
    call.sign_in(state)?;
    let path = call.path.strip_prefix("/MAAS/api/2.0/").and_then(|path| path.strip_suffix('/')).unwrap_or("unknown");
    let segments: Vec<_> = path.split('/').collect();
    let unrecognised = || {
        refuse(
            400,
            format!("Unrecognised signature: method={} op={}", call.method, call.op.as_deref().unwrap_or("None")),
        )
    };
    match (call.method.as_str(), segments.as_slice(), call.op.as_deref()) {
        ("GET", ["version"], None) => Ok(json!({ "version": state.version, "subversion": "" })),
        ("GET", ["describe"], None) => Ok(description(&call.host)),
        (_, ["machines", ..], _) if call.user.is_none() => unrecognised(),
        _ if call.user.is_none() => refuse(401, "Forbidden"),
        ("GET", ["users"], Some("whoami")) => Ok(json!({ "username": call.user, "is_superuser": call.is_admin() })),
        ("GET", ["boot-resources"], None) => Ok(state.images.iter().map(|image| image.json()).collect()),
        ("GET", ["boot-resources", id], None) => boot_resource(state, id),
        ("GET", ["machines"], None) => machines::list(state, call),
        ("POST", ["machines"], Some("allocate")) => machines::allocate(state, call),
        ("GET", ["machines", id], None) => machines::visible(state, call, id).map(|server| server.json()),
        ("POST", ["machines", id], Some("deploy")) => machines::deploy(state, call, id),
        ("POST", ["machines", id], Some("release")) => machines::release(state, call, id),
        ("POST", ["machines", id], Some("power_on")) => machines::power_on(state, call, id),
        ("POST", ["machines", id], Some("set_workload_annotations")) => machines::annotate(state, call, id),
        (_, ["machines", ..], _) => unrecognised(),
        ("GET", ["dnsresources"], None) => find_records(state, call),
        ("POST", ["dnsresources"], None) => create_record(state, call),
        ("PUT" | "DELETE", ["dnsresources", id], None) => change_record(state, call, id),
        _ => refuse(404, format!("Unknown API endpoint: {}.", call.path)),
    }
}

fn boot_resource(state: &State, id: &str) -> Answer {
    let Some(image) = state.images.iter().find(|image| image.id.to_string() == id) else {
        return missing("BootResource");
    };
    let mut resource = image.json();
    resource["sets"] =
        json!({ "20260101": { "complete": image.complete, "files": { "root": { "filetype": image.file_type } } } });
    Ok(resource)
}

pub fn missing<T>(model: &str) -> Result<T, super::wire::Reply> {
    refuse(404, format!("No {model} matches the given query."))
}

fn record_json(state: &State, record: &Record) -> Value {
    let addresses: Vec<_> = state.resolve(record).iter().map(|ip| json!({ "ip": ip })).collect();
    json!({ "id": record.id, "fqdn": record.fqdn, "address_ttl": record.ttl, "ip_addresses": addresses })
}

fn fqdn<'a>(state: &State, call: &'a Call) -> Result<&'a str, super::wire::Reply> {
    let fqdn = call.last("fqdn").unwrap_or_default();
    let known = fqdn.split_once('.').is_some_and(|(_, domain)| state.domains.iter().any(|known| known == domain));
    if known { Ok(fqdn) } else { missing("Domain") }
}

fn addresses(text: &str) -> Result<Vec<String>, super::wire::Reply> {
    let parse = |word: &str| match word.parse::<std::net::IpAddr>() {
        Ok(_) => Ok(word.into()),
        Err(_) => refuse(500, format!("failed to detect a valid IP address from '{word}'")),
    };
    text.split_whitespace().map(parse).collect()
}

fn find_records(state: &State, call: &Call) -> Answer {
    let fqdn = fqdn(state, call)?;
    Ok(state.records.iter().filter(|record| record.fqdn == fqdn).map(|record| record_json(state, record)).collect())
}

fn create_record(state: &mut State, call: &Call) -> Answer {
    if !call.is_admin() {
        return refuse(403, "This method is reserved for admin users.");
    }
    let fqdn = fqdn(state, call)?.to_owned();
    if state.records.iter().any(|record| record.fqdn == fqdn) {
        return invalid("__all__", "Labels must be unique within their zone.");
    }
    let addresses = addresses(call.last("ip_addresses").unwrap_or_default())?;
    state.next_record += 1;
    let record = Record {
        id: state.next_record,
        fqdn,
        ttl: call.last("address_ttl").and_then(|ttl| ttl.parse().ok()),
        addresses,
    };
    state.records.push(record.clone());
    Ok(record_json(state, &record))
}

fn change_record(state: &mut State, call: &Call, id: &str) -> Answer {
    let Some(index) = state.records.iter().position(|record| record.id.to_string() == id) else {
        return missing("DNSResource");
    };
    if !call.is_admin() {
        return refuse(403, "");
    }
    if call.method == "DELETE" {
        state.records.remove(index);
        return refuse(204, "");
    }
    if let Some(text) = call.last("ip_addresses") {
        state.records[index].addresses = addresses(text)?;
    }
    Ok(record_json(state, &state.records[index]))
}

/// Enough of MAAS's self-description for clients that build their calls from it.
fn description(host: &str) -> Value {
    let resource = |name: &str, path: &str, params: &[&str], actions: &[(&str, &str)]| {
        let action = |&(name, method): &(&str, &str)| json!({ "name": name, "method": method, "op": (name != "read").then_some(name), "restful": name == "read", "doc": "" });
        let path = format!("/MAAS/api/2.0/{path}");
        let handler = json!({ "name": name, "doc": "", "path": path, "uri": format!("http://{host}{path}"), "params": params, "actions": actions.iter().map(action).collect::<Vec<_>>() });
        json!({ "name": name, "anon": null, "auth": handler })
    };
    json!({ "doc": "MAAS API", "hash": "lab", "resources": [
        resource("MachinesHandler", "machines/", &[], &[("read", "GET"), ("allocate", "POST")]),
        resource("MachineHandler", "machines/{system_id}/", &["system_id"], &[("read", "GET"), ("deploy", "POST"), ("release", "POST")]),
    ] })
}
