//! How far a tenant's pods have got, in the words that Steward uses.

use corten_api::loose::{Deployment, Service, without_nulls};
use corten_controller::Wait;
use serde_json::json;

use super::TenantPass;
use crate::{
    record::Record,
    render::{NAME, Tenant},
};

pub struct Rollout {
    wanted: i64,
    all: i64,
    updated: i64,
    ready: i64,
    /// Whether those counts are of the present spec.
    observed: bool,
    failure: Option<String>,
}

impl Rollout {
    pub fn of(Deployment(deployment): &Deployment) -> Self {
        let status = &deployment.rest["status"];
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let failure = conditions
            .find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
            .and_then(|it| it["message"].as_str());
        Self {
            wanted: deployment.rest["spec"]["replicas"].as_i64().unwrap_or(0),
            all: count("replicas"),
            updated: count("updatedReplicas"),
            ready: count("readyReplicas"),
            observed: count("observedGeneration") >= deployment.metadata.generation,
            failure: failure.map(Into::into),
        }
    }

    /// With no pods nothing has run, so an upgrade is not complete.
    pub fn is_complete(&self) -> bool {
        self.observed && self.wanted > 0 && self.all == self.updated && self.ready > 0
    }

    /// One ready pod is enough: a rollout or a lost replica does not stop the API.
    pub fn serving(&self, tenant: Tenant) -> Result<(), Wait> {
        let pods =
            format!("`kubectl -n {} describe pods -l {NAME}={}`", tenant.object.metadata.namespace, tenant.name());
        match &self.failure {
            _ if self.wanted == 0 => {
                Err(Wait::on("Sleeping", "The control plane is scaled to zero; give it replicas to wake it"))
            }
            _ if self.ready > 0 => Ok(()),
            Some(why) => Err(Wait::fault("PodsRefused", format!("The control plane's pods cannot be created: {why}"))),
            None => Err(Wait::on(
                "WaitingForPods",
                format!("No control plane pod is ready; if this lasts, see {pods}, and check the datastore"),
            )),
        }
    }
}

pub fn show_service(pass: &mut TenantPass, Service(service): &Service) {
    let (meta, rest) = (&service.metadata, &service.rest);
    let shown = json!({ "name": meta.name, "namespace": meta.namespace, "port": rest["spec"]["ports"][0]["port"], "loadBalancer": rest["status"]["loadBalancer"] });
    pass.status.kubernetes_resources.0["service"] = without_nulls(shown);
}

pub fn show_rollout(pass: &mut TenantPass, Deployment(deployment): &Deployment, rollout: &Rollout, record: &Record) {
    let (meta, status) = (&deployment.metadata, &deployment.rest["status"]);
    let mut shown =
        json!({ "name": meta.name, "namespace": meta.namespace, "selector": format!("{NAME}={}", meta.name) });
    for count in ["replicas", "readyReplicas", "updatedReplicas", "availableReplicas", "unavailableReplicas"] {
        shown[count] = json!(status[count].as_i64().unwrap_or(0));
    }
    let state = match &record.running {
        _ if rollout.wanted == 0 => "Sleeping",
        None => "Provisioning",
        _ if rollout.ready == 0 => "NotReady",
        running if *running != record.target => "Upgrading",
        _ => "Ready",
    };
    let resources = &mut pass.status.kubernetes_resources.0;
    (resources["deployment"], resources["version"]) =
        (shown, without_nulls(json!({ "status": state, "version": record.running })));
}
