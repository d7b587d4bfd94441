//! The machine calls, with MAAS's quirks: an admin may act on anyone's server, deploying a Ready one allocates it,
//! and answers show the state from before the power action.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Defect, Server, State, Status,
    routes::missing,
    wire::{Answer, Call, Reply, invalid, refuse},
};

const SHARED_CONSTRAINTS: [&str; 7] = ["cpu_count", "mem", "storage", "zone", "pool", "tags", "arch"];

/// Checks a call's constraints, and returns the test that they make.
fn constraints(state: &State, call: &Call, also: &[&str]) -> Result<impl Fn(&Server) -> bool + use<>, Reply> {
    if let Some((name, _)) =
        call.form.iter().find(|(name, _)| !SHARED_CONSTRAINTS.iter().chain(also).any(|known| known == name))
    {
        return invalid(name, "No such constraint.");
    }
    let owned = |name| call.all(name).into_iter().map(str::to_owned).collect::<Vec<_>>();
    let least = |name, complaint| {
        call.last(name).map_or(Ok(0.0), |text| text.parse::<f64>().or_else(|_| invalid(name, complaint)))
    };
    let cpus = least("cpu_count", "Invalid CPU count: number required.")?;
    let memory = least("mem", "Invalid memory: number of MiB required.")?;
    let disk = least("storage", "Malformed storage constraint.")?;

    let tags: Vec<String> = call
        .all("tags")
        .iter()
        .flat_map(|tags| tags.split([',', ' ']))
        .filter(|tag| !tag.is_empty())
        .map(Into::into)
        .collect();
    if let Some(tag) = tags.iter().find(|tag| !state.tags.contains(tag)) {
        return invalid("tags", format!("No such tag(s): '{tag}'."));
    }
    let (zones, pools, architectures) = (owned("zone"), owned("pool"), owned("arch"));
    for (field, wanted, known) in [("zone", &zones, &state.zones), ("pool", &pools, &state.pools)] {
        if let Some(name) = wanted.iter().find(|name| !known.contains(name)) {
            return invalid(field, format!("No such {field}(s): {name}."));
        }
    }
    if !architectures
        .iter()
        .all(|wanted| state.images.iter().any(|image| image.architecture.starts_with(&format!("{wanted}/"))))
    {
        return invalid("arch", "Architecture not recognised.");
    }
    Ok(move |server: &Server| {
        let among = |wanted: &[String], value| wanted.is_empty() || wanted.contains(value);
        [(server.cpus, cpus), (server.memory, memory), (server.disk_gb, disk)]
            .iter()
            .all(|&(has, least)| f64::from(has) >= least)
            && tags.iter().all(|tag| server.tags.contains(tag))
            && among(&zones, &server.zone)
            && among(&pools, &server.pool)
            && among(&architectures, &server.architecture)
    })
}

fn may_see(call: &Call, server: &Server) -> bool {
    call.is_admin() || server.tenancy.owner.is_none() || server.tenancy.owner == call.user
}

pub fn visible<'a>(state: &'a mut State, call: &Call, id: &str) -> Result<&'a mut Server, Reply> {
    match state.servers.iter_mut().find(|server| server.id == id) {
        None => missing("Machine"),
        Some(server) if may_see(call, server) => Ok(server),
        Some(_) => refuse(403, ""),
    }
}

/// Finds the server that a write names, noting a write to one that the caller's tool did not allocate.
fn writable<'a>(state: &'a mut State, call: &Call, id: &str) -> Result<&'a mut Server, Reply> {
    if !state.handed_over.iter().any(|it| it == id)
        && state
            .servers
            .iter()
            .any(|server| server.id == id && server.tenancy.agent_name.is_empty() && server.status != Status::Releasing)
    {
        state
            .misdeeds
            .push(format!("{} on {id}, which the client had not allocated", call.op.as_deref().unwrap_or_default()));
    }
    let server = visible(state, call, id)?;
    if server.locked { refuse(403, "") } else { Ok(server) }
}

pub fn list(state: &State, call: &Call) -> Answer {
    let fits = constraints(state, call, &["id", "agent_name", "status"])?;
    let constant = |status: Status| status.name().to_lowercase().replace(' ', "_");
    let (ids, agents, statuses) = (call.all("id"), call.all("agent_name"), call.all("status"));
    if let Some(name) = statuses.iter().find(|name| Status::ALL.iter().all(|(status, _)| constant(*status) != **name)) {
        return invalid("status", format!("Select a valid choice. {name} is not one of the available choices."));
    }
    let among = |wanted: &[&str], value: &str| wanted.is_empty() || wanted.contains(&value);
    let listed = state.servers.iter().filter(|server| {
        among(&ids, &server.id)
            && among(&agents, &server.tenancy.agent_name)
            && among(&statuses, &constant(server.status))
    });
    Ok(listed.filter(|server| may_see(call, server) && fits(server)).map(Server::json).collect())
}

pub fn allocate(state: &mut State, call: &Call) -> Answer {
    let fits = constraints(state, call, &["system_id", "agent_name", "comment"])?;
    let only = call.last("system_id");
    let free = state
        .servers
        .iter_mut()
        .filter(|server| server.status == Status::Ready && only.is_none_or(|id| server.id == id));
    match (free.filter(|server| fits(server)).min_by_key(|server| server.cpus * 1024 + server.memory), only) {
        (Some(server), _) => {
            take(server, call);
            Ok(server.json())
        }
        (None, Some(id)) => refuse(409, format!("No machine with system ID {id} available.")),
        (None, None) => refuse(409, "No available machine matches constraints"),
    }
}

fn take(server: &mut Server, call: &Call) {
    server.status = Status::Allocated;
    server.tenancy.owner = call.user.clone();
    server.tenancy.agent_name = call.last("agent_name").unwrap_or_default().into();
}

pub fn annotate(state: &mut State, call: &Call, id: &str) -> Answer {
    let server = writable(state, call, id)?;
    if server.tenancy.owner != call.user {
        return refuse(409, "Cannot set workload annotation: it hasn't been acquired.");
    }
    if call.form.iter().any(|(name, _)| !name.chars().all(|letter| letter.is_alphanumeric() || "_.-".contains(letter)))
    {
        return refuse(500, "Invalid character in key name");
    }
    server.tenancy.annotations.extend(call.form.iter().cloned());
    server.tenancy.annotations.retain(|_, value| !value.is_empty());
    Ok(server.json())
}

fn user_data(call: &Call) -> Option<String> {
    let sent = call.last("user_data")?;
    Some(BASE64_STANDARD.decode(sent).map_or(sent.into(), |bytes| String::from_utf8_lossy(&bytes).into()))
}

pub fn deploy(state: &mut State, call: &Call, id: &str) -> Answer {
    let mut images = state.images.clone();
    images.sort_by(|first, second| first.name.cmp(&second.name));
    let server = writable(state, call, id)?;
    if !matches!(server.status, Status::Ready | Status::Allocated) {
        return refuse(409, format!("Can't deploy a machine that is in the '{}' state", server.status.name()));
    }
    let wanted = call.last("distro_series").unwrap_or("jammy");
    let is_meant = |name: &str| {
        let (os, series) = name.split_once('/').unwrap_or_default();
        name == wanted || series == wanted || (os != "ubuntu" && series.starts_with(wanted))
    };
    let Some(name) = images.iter().rfind(|image| is_meant(&image.name)).map(|image| image.name.clone()) else {
        let mut names: Vec<_> = images.iter().map(|image| format!("'{}'", image.name)).collect();
        names.dedup();
        return invalid(
            "distro_series",
            format!("'{wanted}' is not a valid distro_series.  It should be one of: '', {}.", names.join(", ")),
        );
    };
    let Some(image) =
        images.iter().find(|image| image.name == name && image.architecture.starts_with(&server.architecture))
    else {
        return refuse(400, format!("Failed to render preseed: '{}'", name.split('/').next().unwrap_or_default()));
    };
    let in_memory = call.last("ephemeral_deploy") == Some("true") || server.disk_gb == 0;
    if in_memory && image.file_type.starts_with("root-dd") {
        return refuse(
            400,
            format!("Deployment to memory not supported for {name} on {}/generic", server.architecture),
        );
    }
    if server.defect == Some(Defect::NoNetwork) {
        return invalid("network", "Node has no address family in common with the server");
    }
    if server.status == Status::Ready {
        take(server, call);
    }
    (server.tenancy.image, server.tenancy.user_data, server.in_memory) = (name, user_data(call), in_memory);
    power_action(server)?;
    server.status = Status::Deploying;
    let answer = server.json();
    server.tenancy.has_addresses = true;
    server.tenancy.deployments += 1;
    switch_on(server);
    Ok(answer)
}

fn power_action(server: &Server) -> Result<(), Reply> {
    match server.defect {
        Some(Defect::BmcUnreachable) => refuse(500, "BMC unreachable"),
        Some(Defect::NoRackController) => {
            refuse(503, "Unable to connect to any rack controller; no connections available.")
        }
        _ => Ok(()),
    }
}

fn switch_on(server: &mut Server) {
    if server.power != "unknown" {
        server.power = "on".into();
    }
}

pub fn power_on(state: &mut State, call: &Call, id: &str) -> Answer {
    let server = writable(state, call, id)?;
    if server.tenancy.owner.is_none() {
        return refuse(409, "Can't start node: it hasn't been allocated.");
    }
    power_action(server)?;
    server.tenancy.user_data = user_data(call);
    if server.status == Status::Allocated {
        server.status = Status::Deploying;
    }
    let answer = server.json();
    switch_on(server);
    Ok(answer)
}

pub fn release(state: &mut State, call: &Call, id: &str) -> Answer {
    let server = writable(state, call, id)?;
    match server.status {
        Status::Ready | Status::Releasing => return Ok(server.json()),
        Status::DiskErasing | Status::RescueMode => {
            return refuse(
                409,
                format!("Machine cannot be released in its current state ('{}').", server.status.name()),
            );
        }
        _ => {}
    }
    let addresses = server.addresses();
    if state.records.iter().any(|record| record.addresses.iter().any(|address| addresses.contains(address))) {
        state.misdeeds.push(format!("released {id} while a DNS record held its address"));
    }
    let server = state.server(id);
    if ["erase", "quick_erase", "secure_erase"].iter().any(|flag| call.last(flag).is_some_and(|value| value != "false"))
    {
        server.status = Status::DiskErasing;
        return Ok(server.json());
    }
    server.tenancy.image.clear();
    let mut releasing = None;
    if server.power == "on" {
        power_action(server)?;
        server.status = Status::Releasing;
        releasing = Some(server.json());
    }
    state.free(id);
    Ok(releasing.unwrap_or_else(|| state.server(id).json()))
}
