//! What the simulated MAAS holds, and how it shows it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Ready = 4,
    Deployed = 6,
    Broken = 8,
    Deploying = 9,
    Allocated = 10,
    FailedDeployment = 11,
    Releasing = 12,
    ReleasingFailed = 13,
    DiskErasing = 14,
    FailedDiskErasing = 15,
    RescueMode = 16,
}

impl Status {
    pub const ALL: [(Self, &str); 11] = [
        (Self::Ready, "Ready"),
        (Self::Deployed, "Deployed"),
        (Self::Broken, "Broken"),
        (Self::Deploying, "Deploying"),
        (Self::Allocated, "Allocated"),
        (Self::FailedDeployment, "Failed deployment"),
        (Self::Releasing, "Releasing"),
        (Self::ReleasingFailed, "Releasing failed"),
        (Self::DiskErasing, "Disk erasing"),
        (Self::FailedDiskErasing, "Failed disk erasing"),
        (Self::RescueMode, "Rescue mode"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(status, _)| *status == self).map_or("", |(_, name)| name)
    }
}

/// What is wrong with a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    InstallationFails,
    BmcUnreachable,
    NoRackController,
    NoNetwork,
    ErasingFails,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nic {
    pub name: String,
    pub tags: Vec<String>,
    /// The automatic address, which shows only while the server is deployed.
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Server {
    pub id: String,
    pub hostname: String,
    pub architecture: String,
    pub cpus: u32,
    pub memory: u32,
    pub disk_gb: u32,
    pub zone: String,
    pub pool: String,
    pub tags: Vec<String>,
    pub nics: Vec<Nic>,
    pub defect: Option<Defect>,
    /// `on`, `off`, `error`, or `unknown` when MAAS cannot control it.
    pub power: String,
    pub status: Status,
    pub locked: bool,
    pub in_memory: bool,
    pub tenancy: Tenancy,
}

/// What a release clears.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenancy {
    pub owner: Option<String>,
    pub agent_name: String,
    pub annotations: BTreeMap<String, String>,
    pub image: String,
    pub user_data: Option<String>,
    pub has_addresses: bool,
    pub error: String,
    pub deployments: u32,
}

impl Server {
    pub fn addresses(&self) -> Vec<String> {
        self.nics.iter().filter(|_| self.tenancy.has_addresses).map(|nic| nic.address.clone()).collect()
    }

    pub fn json(&self) -> Value {
        let tenancy = &self.tenancy;
        let (osystem, series) = tenancy.image.split_once('/').unwrap_or_default();
        let interface = |nic: &Nic| {
            let link = if tenancy.has_addresses {
                json!({ "mode": "auto", "ip_address": nic.address })
            } else {
                json!({ "mode": "auto" })
            };
            json!({ "name": nic.name, "tags": nic.tags, "links": [link], "discovered": null })
        };
        json!({
            "system_id": self.id,
            "hostname": self.hostname,
            "fqdn": format!("{}.maas", self.hostname),
            "architecture": format!("{}/generic", self.architecture),
            "cpu_count": self.cpus,
            "memory": self.memory,
            "zone": { "name": self.zone },
            "pool": { "name": self.pool },
            "tag_names": self.tags,
            "status": self.status as u8,
            "status_name": self.status.name(),
            "error_description": tenancy.error,
            "power_state": self.power,
            "locked": self.locked,
            "ephemeral_deploy": self.in_memory,
            "owner": tenancy.owner,
            "osystem": osystem,
            "distro_series": series,
            "workload_annotations": tenancy.annotations,
            "ip_addresses": self.addresses(),
            "interface_set": self.nics.iter().map(interface).collect::<Vec<_>>(),
            "resource_uri": format!("/MAAS/api/2.0/machines/{}/", self.id),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub id: u32,
    /// `os/series`.
    pub name: String,
    pub architecture: String,
    pub file_type: &'static str,
    pub complete: bool,
}

impl Image {
    pub fn json(&self) -> Value {
        let custom = self.name.strip_prefix("custom/");
        json!({
            "id": self.id,
            "type": if custom.is_some() { "Uploaded" } else { "Synced" },
            "name": custom.unwrap_or(&self.name),
            "architecture": self.architecture,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: u32,
    pub fqdn: String,
    pub ttl: Option<u32>,
    /// A server's address stays linked after its release, and then shows as null.
    pub addresses: Vec<String>,
}

#[derive(Default)]
pub struct State {
    pub version: String,
    pub servers: Vec<Server>,
    pub images: Vec<Image>,
    pub records: Vec<Record>,
    pub domains: Vec<String>,
    pub zones: Vec<String>,
    pub pools: Vec<String>,
    pub tags: Vec<String>,
    /// The user of each API key. `admin` is the only administrator.
    pub keys: BTreeMap<String, String>,
    /// Deployments and erasures stay under way until this is cleared.
    pub stalled: bool,
    /// Servers that the client may write to, though it did not allocate them.
    pub handed_over: Vec<String>,
    /// What a careful client would never have done.
    pub misdeeds: Vec<String>,
    pub(super) next_record: u32,
    pub(super) nonces: std::collections::HashSet<String>,
    /// Cuts the power of each running stand-in.
    pub(super) running: BTreeMap<String, CancellationToken>,
}

impl State {
    pub fn add_image(&mut self, name: &str) -> &mut Image {
        let id = self.images.iter().map(|image| image.id + 1).max().unwrap_or(1);
        self.images.push_mut(Image {
            id,
            name: name.into(),
            architecture: "amd64/generic".into(),
            file_type: "root-tgz",
            complete: true,
        })
    }

    pub fn server(&mut self, id: &str) -> &mut Server {
        self.servers.iter_mut().find(|server| server.id == id).unwrap_or_else(|| panic!("there is no server {id}"))
    }

    /// The servers that someone holds.
    pub fn held(&self) -> Vec<&Server> {
        self.servers.iter().filter(|server| server.tenancy.owner.is_some()).collect()
    }

    /// What a record resolves to; `None` for the address of a released server.
    pub fn resolve(&self, record: &Record) -> Vec<Option<String>> {
        let dormant = |address: &String| {
            self.servers
                .iter()
                .any(|server| !server.tenancy.has_addresses && server.nics.iter().any(|nic| nic.address == *address))
        };
        record.addresses.iter().map(|address| (!dormant(address)).then(|| address.clone())).collect()
    }

    /// The end of a release, or an operator's doing.
    pub fn free(&mut self, id: &str) {
        self.cut_power(id);
        let server = self.server(id);
        (server.status, server.tenancy) = (Status::Ready, Tenancy::default());
    }

    pub fn cut_power(&mut self, id: &str) {
        self.running.remove(id).iter().for_each(CancellationToken::cancel);
        let server = self.server(id);
        if server.power != "unknown" {
            server.power = "off".into();
        }
    }

    /// Has `user` deploy a server with some other tool.
    pub fn deploy_by_hand(&mut self, id: &str, user: &str) {
        self.free(id);
        let server = self.server(id);
        (server.status, server.power) = (Status::Deployed, "on".into());
        server.tenancy = Tenancy {
            owner: Some(user.into()),
            image: "ubuntu/jammy".into(),
            has_addresses: true,
            deployments: 1,
            ..Tenancy::default()
        };
    }
}
