//! What must hold at the end of every scenario, whatever it did.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::time::sleep;

use crate::{Scenario, condition, maas::Status, name, play::BOOTSTRAP_DATA};

const KINDS: [&str; 3] = ["MaasCluster", "MaasMachine", "MaasMachineTemplate"];
/// Longer than every interval of a scenario's manager.
const SILENCE: Duration = Duration::from_millis(600);

impl Scenario {
    pub async fn finish(mut self) {
        self.settles().await;
        let mut objects = Vec::new();
        for kind in KINDS {
            objects.extend(self.api.list(kind).await);
        }
        self.servers_have_one_owner(&objects);
        objects.iter().for_each(waits_are_explained);
        self.nothing_secret_shows(&objects).await;
        self.checked = true;
    }

    /// A settled system writes nothing. Silence can only be measured by waiting.
    pub async fn settles(&self) {
        let writes = || {
            [self.kubernetes.writes(), self.maas.faults.writes()]
                .map(|calls| calls.into_iter().filter(|call| !call.matches("/leases")).collect::<Vec<_>>())
        };
        for _ in 0..25 {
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

    fn servers_have_one_owner(&self, objects: &[Value]) {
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
            for machine in objects
                .iter()
                .filter(|object| object["kind"] == "MaasMachine" && condition(object, "Ready")["status"] == "True")
            {
                let is_its = |id: &str| {
                    machine["spec"]["providerID"].as_str().is_some_and(|provider_id| provider_id.ends_with(id))
                };
                let running =
                    state.servers.iter().any(|server| is_its(&server.id) && server.status == Status::Deployed);
                assert!(running, "{} is ready without a deployed server", name(machine));
            }
        });
    }

    async fn nothing_secret_shows(&self, objects: &[Value]) {
        let metrics = match &self.manager {
            Some(manager) => manager.metrics().await,
            None => String::new(),
        };
        let shown = format!("{}\n{metrics}\n{objects:?}\n{:?}", self.log(), self.api.list("Event").await);
        for secret in ["hush-", "PRIVATE KEY", &self.lab.admin.token, &BASE64_STANDARD.encode(BOOTSTRAP_DATA)] {
            assert!(!shown.contains(secret), "{secret} shows in a log, a metric, an event or a status");
        }
    }
}

fn waits_are_explained(object: &Value) {
    for condition in object["status"]["conditions"].as_array().into_iter().flatten() {
        let waiting = condition["status"] == "False" && condition["type"] != "Paused";
        assert!(
            !waiting || condition["message"].as_str().is_some_and(|message| message.len() > 20),
            "{} does not explain {condition}",
            name(object)
        );
    }
}
