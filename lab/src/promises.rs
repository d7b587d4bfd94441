//! What must hold at the end of every scenario, whatever it did.

use std::{collections::HashSet, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Scenario, Tier, condition, faults::Call, maas::Status, name, operator::HOST, play::BOOTSTRAP_DATA};

const KINDS: [&str; 18] = [
    "Beskar7Cluster",
    "Beskar7Machine",
    "Beskar7MachineTemplate",
    "PhysicalHost",
    "MaasCluster",
    "MaasMachine",
    "MaasMachineTemplate",
    "Metal3Cluster",
    "Metal3Machine",
    "Metal3Data",
    "Metal3Remediation",
    "IPPool",
    "IPClaim",
    "IPAddress",
    "IPAddressClaim",
    HOST,
    "StewardControlPlane",
    "TenantControlPlane",
];
const GOOD_WHEN_FALSE: [&str; 4] = ["Paused", "RollingOut", "ScalingUp", "ScalingDown"];
/// Longer than every interval of a scenario's manager, and than it keeps quiet about brief progress.
const SILENCE: Duration = Duration::from_millis(1200);
/// The fields of a host that belong to its consumer.
const CONSUMERS_FIELDS: [&str; 8] =
    ["consumerRef", "image", "customDeploy", "userData", "metaData", "networkData", "online", "automatedCleaningMode"];

impl Scenario {
    pub async fn finish(mut self) {
        self.keeps_promises().await;
        self.checked = true;
        // Cluster API would go on dialling what is left, for as long as the other tests run.
        for cluster in if self.lab.tier == Tier::Cluster { self.api.list("Cluster").await } else { Vec::new() } {
            let _ = self.api.try_patch("Cluster", name(&cluster), json!({ "spec": { "paused": true } })).await;
        }
    }

    pub async fn keeps_promises(&self) {
        self.settles().await;
        let mut objects = self.api.clone().cluster_apis_addresses().list("IPAddress").await;
        for kind in KINDS {
            objects.extend(self.api.list(kind).await);
        }
        self.maas_servers_have_one_owner(&objects);
        self.hosts_and_addresses_have_one_owner(&objects);
        objects.iter().for_each(waits_are_explained);
        self.nothing_secret_shows(&objects).await;
        assert!(!self.log().contains("panicked"));
    }

    /// A settled system writes nothing. Silence can only be measured by waiting.
    pub async fn settles(&self) {
        let writes = || {
            let to_bmcs = self.rack.servers().iter().flat_map(|server| server.bmc.faults.writes()).collect();
            [self.kubernetes.writes(), self.maas.faults.writes(), to_bmcs]
                .map(|calls| calls.into_iter().filter(|call| !call.matches("/leases")).collect::<Vec<_>>())
        };
        for _ in 0..15 {
            let before = writes().map(|calls| calls.len());
            sleep(SILENCE).await;
            if writes().map(|calls| calls.len()) == before {
                return;
            }
        }
        panic!(
            "the manager keeps writing: {:#?}",
            writes().map(|mut calls| calls.split_off(calls.len().saturating_sub(3)))
        );
    }

    fn maas_servers_have_one_owner(&self, objects: &[Value]) {
        self.maas.read(|state| {
            assert_eq!(state.misdeeds, [""; 0]);
            for server in state.held().into_iter().filter(|server| !server.tenancy.agent_name.is_empty()) {
                let names = |object: &&Value| {
                    object["metadata"]["annotations"]["corten/maas-allocation"]
                        .as_str()
                        .is_some_and(|record| record.contains(&server.id))
                };
                let holder = server.tenancy.annotations.get("corten-machine");
                let holds = |object: &&Value| {
                    holder.is_none_or(|holder| *holder == format!("{}/{}", self.api.namespace, name(object)))
                };
                assert_eq!(objects.iter().filter(names).filter(holds).count(), 1, "{server:#?} is leaked or shared");
                assert!(server.tenancy.deployments <= 1, "{server:#?} was deployed twice");
            }
            for machine in of_kind(objects, "MaasMachine").filter(is_ready) {
                let is_its = |id: &str| {
                    machine["spec"]["providerID"].as_str().is_some_and(|provider_id| provider_id.ends_with(id))
                };
                let running =
                    state.servers.iter().any(|server| is_its(&server.id) && server.status == Status::Deployed);
                assert!(running, "{} is ready without a deployed server", name(machine));
            }
        });
    }

    fn hosts_and_addresses_have_one_owner(&self, objects: &[Value]) {
        assert_eq!(self.rack.misdeeds(), [""; 0]);
        let consumed: Vec<_> =
            of_kind(objects, HOST).filter(|host| host["spec"]["consumerRef"]["kind"] == "Metal3Machine").collect();
        assert_distinct(consumed.iter().map(|host| &host["spec"]["consumerRef"]["name"]), "a machine has two hosts");
        for machine in of_kind(objects, "Metal3Machine").filter(is_ready) {
            let runs_it = |host: &&Value| {
                host["spec"]["consumerRef"]["name"] == name(machine)
                    && host["status"]["provisioning"]["state"] == "provisioned"
            };
            assert!(consumed.iter().any(runs_it), "{} is ready without a provisioned host", name(machine));
        }
        let claimed: Vec<_> =
            of_kind(objects, "PhysicalHost").filter(|host| host["spec"]["consumerRef"].is_object()).collect();
        assert_distinct(claimed.iter().map(|host| &host["spec"]["consumerRef"]["name"]), "a machine has two hosts");
        for machine in of_kind(objects, "Beskar7Machine").filter(is_ready) {
            let runs_it = |host: &&Value| {
                host["spec"]["consumerRef"]["name"] == name(machine)
                    && host["metadata"]["annotations"]["corten/host"]
                        .as_str()
                        .is_some_and(|it| it.contains(r#""provisioned""#))
            };
            assert!(claimed.iter().any(runs_it), "{} is ready without a provisioned host", name(machine));
        }
        assert_distinct(
            of_kind(objects, "IPAddress").map(|address| &address["spec"]["address"]),
            "an address is given twice",
        );
        assert_distinct(
            of_kind(objects, "Metal3Data").map(|data| &data["spec"]["claim"]["name"]),
            "a machine has two indexes",
        );

        let beside_operator =
            |call: &&Call| self.lab.tier == Tier::Operator && call.target.contains("/baremetalhosts/");
        for call in self.kubernetes.writes().iter().filter(beside_operator) {
            let patch: Value = serde_json::from_str(&call.body).unwrap_or_default();
            let mut fields = patch["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            let allowed = call.method == "PATCH"
                && !call.target.contains("/status")
                && fields.all(|field| CONSUMERS_FIELDS.contains(&field.as_str()));
            assert!(
                allowed && patch["metadata"]["resourceVersion"].is_string(),
                "not a consumer's conditional write: {call:?}"
            );
        }
    }

    async fn nothing_secret_shows(&self, objects: &[Value]) {
        let metrics = match &self.manager {
            Some(manager) => manager.metrics().await,
            None => String::new(),
        };
        let shown = format!("{}\n{metrics}\n{objects:?}\n{:?}", self.log(), self.api.list("Event").await);
        let tokens = self
            .rack
            .servers()
            .into_iter()
            .filter_map(|it| Some(it.machine.ticket.lock()["token"].as_str()?.to_owned()));
        tokens.for_each(|token| assert!(!shown.contains(&token), "a boot's token shows"));
        for secret in ["hush-", "PRIVATE KEY", &self.lab.admin.token, &BASE64_STANDARD.encode(BOOTSTRAP_DATA)] {
            assert!(!shown.contains(secret), "{secret} shows in a log, a metric, an event or a status");
        }
    }
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn is_ready(object: &&Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

fn assert_distinct<'a>(values: impl Iterator<Item = &'a Value>, complaint: &str) {
    let mut seen = HashSet::new();
    values.for_each(|value| assert!(seen.insert(value), "{complaint}: {value}"));
}

fn waits_are_explained(object: &Value) {
    for condition in crate::list(&object["status"]["conditions"]) {
        let waiting = condition["status"] == "False" && GOOD_WHEN_FALSE.iter().all(|kind| condition["type"] != *kind);
        assert!(
            !waiting || condition["message"].as_str().is_some_and(|message| message.len() > 20),
            "{} does not explain {condition}",
            name(object)
        );
    }
}
