//! What differs between providers, so that one test can be run on each.

use corten_lab::{
    Scenario, Tier,
    maas::Status,
    name,
    operator::{HOST, REGISTERS},
    rack::{Profile, disks},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::hosts::{has_data, put_data};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Maas,
    /// With data and an address, on corten's own hosts unless the lab plays the operator.
    Metal3,
    Beskar7,
}

impl Provider {
    pub const ALL: [Self; 3] = [Self::Maas, Self::Metal3, Self::Beskar7];

    pub fn kind(self, sort: &str) -> String {
        format!("{self:?}{sort}")
    }

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub async fn add_servers(self, s: &Scenario, count: usize) {
        for host in (0..count).map(|number| format!("{}-{number}", self.word())) {
            match self {
                Self::Maas => drop(s.maas.add_servers(1)),
                Self::Metal3 if s.lab.tier == Tier::Operator => {
                    s.operator.add_host(&host, |host| host["metadata"]["annotations"][REGISTERS] = json!("0")).await;
                }
                Self::Metal3 => put_data(&*s.rack.add_host(&host, Profile::default(), |_| {}).await, "data"),
                Self::Beskar7 => put_data(&*s.rack.add_physical_host(&host, Profile::default(), |_| {}).await, "data"),
            }
        }
        if self == Self::Metal3 {
            // With no address to spare, so that one that leaks is missed.
            crate::metal3::data::add_usual(s, count as u8).await;
        }
    }

    pub async fn add_cluster(self, s: &Scenario, cluster: &str) {
        let spec = if self == Self::Maas { json!({ "dnsDomain": "maas" }) } else { crate::maas::own_endpoint() };
        let kind = self.kind("Cluster");
        s.api.play_cluster(json!({ "kind": kind, "metadata": { "name": cluster }, "spec": spec }), json!({})).await;
        s.api.play_kubeconfig(cluster).await;
        s.api.play_provisioned(&kind, cluster).await;
    }

    pub fn spec(self, s: &Scenario) -> Value {
        match self {
            Self::Maas => crate::maas::machine("", json!({}))["spec"].take(),
            Self::Metal3 => json!({ "image": s.rack.images.system("node"), "dataTemplate": { "name": "t" } }),
            Self::Beskar7 => crate::beskar7::from_image(s),
        }
    }

    /// It is of the control plane, which MAAS also puts in DNS, unless its name starts with `worker`.
    pub async fn add_machine(self, s: &Scenario, cluster: &str, machine: &str) {
        let labels = (!machine.starts_with("worker")).then(|| json!({ "cluster.x-k8s.io/control-plane": "" }));
        let metadata = json!({ "name": machine, "labels": labels });
        let object = json!({ "kind": self.kind("Machine"), "metadata": metadata, "spec": self.spec(s) });
        s.api.play_machine(cluster, object, json!({})).await;
    }

    /// `sort` is `Machine` or `Cluster`. As Cluster API does it, the infrastructure goes first.
    pub async fn remove(self, s: &Scenario, sort: &str, name: &str) {
        s.api.delete_in_turn(&self.kind(sort), name).await;
        s.api.until_gone(&self.kind(sort), name).await;
        s.api.delete(sort, name).await;
    }

    /// The server that a machine runs on, and when its system started. `None` if that is not running.
    pub fn running(self, s: &Scenario, machine: &Value) -> Option<(String, Instant)> {
        let mut parts = machine["spec"]["providerID"].as_str()?.rsplit('/');
        let server = parts.nth(usize::from(self == Self::Metal3))?;
        let since = match self {
            Self::Maas => {
                let held = s.maas.server(server);
                let is_its = held.tenancy.annotations.get("corten-machine")?.ends_with(&format!("/{}", name(machine)));
                s.maas.deployed_at(server).filter(|_| is_its && held.status == Status::Deployed)
            }
            _ => s.rack.systems.since(server),
        };
        Some((server.into(), since?))
    }
}

/// Waits until nothing is held, and checks that only system disks were wiped.
pub async fn until_all_is_free(s: &Scenario) {
    s.maas.until("nothing is held", |state| state.held().is_empty() && state.records.is_empty()).await;
    for kind in ["Metal3DataClaim", "Metal3Data", "IPClaim", "IPAddress"] {
        s.api.until_all(kind, |all| all.is_empty()).await;
    }
    s.api.until_all("Secret", |all| all.iter().all(|it| it["metadata"]["ownerReferences"].is_null())).await;
    for (kind, state) in [(HOST, "/status/provisioning/state"), ("PhysicalHost", "/status/state")] {
        let is_free = |host: &&Value| {
            let state = host.pointer(state).and_then(Value::as_str);
            host["spec"]["consumerRef"].is_null() && state.is_some_and(|it| it.eq_ignore_ascii_case("available"))
        };
        s.api.until_all(kind, |all| all.iter().all(is_free)).await;
    }
    for server in s.rack.servers() {
        assert!(disks::installed(&server.machine.drive("system")).is_none(), "{} was not wiped", server.name);
        assert!(has_data(&server, "data"), "{} lost its data", server.name);
    }
}
