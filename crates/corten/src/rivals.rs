//! Other projects' controllers. They are known by their rights, since their names and namespaces vary.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use corten_api::{
    Kind, Resource,
    core::{MutatingWebhooks, ValidatingWebhooks},
    crd::PROVIDER,
    loose::{Any, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, POD, ROLE, ROLE_BINDING, list},
};
use corten_controller::{Kube, Patch, Selection};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    install::{
        foreign_crds,
        manifests::{DEPLOYMENT, pod_labels},
    },
    provider::{Description, Provider},
};

/// On a Deployment that was stopped.
const REPLICAS_BEFORE: &str = "corten/replicas-before-takeover";

fn has(values: &Value, wanted: &str) -> bool {
    list(values).iter().any(|value| value == wanted)
}

pub struct Rivals {
    deployments: Vec<Any>,
    roles: Vec<Any>,
    bindings: Vec<Any>,
}

impl Rivals {
    pub async fn read(kube: &Kube, keep: &[String]) -> Result<Self> {
        let all = async |kind: Kind| {
            kube.list::<Any>(kind, &Selection::default())
                .await
                .with_context(|| format!("cannot list the cluster's {}", kind.plural))
        };
        let mut deployments = all(DEPLOYMENT).await?;
        deployments.retain(|deployment| deployment.rest["spec"]["selector"]["matchLabels"] != pod_labels());
        deployments.retain(|deployment| !keep.contains(&deployment.metadata.key().to_string()));
        Ok(Self {
            deployments,
            roles: [all(CLUSTER_ROLE).await?, all(ROLE).await?].concat(),
            bindings: [all(CLUSTER_ROLE_BINDING).await?, all(ROLE_BINDING).await?].concat(),
        })
    }

    /// The Deployments that may write, by name and not by a wildcard, what only this provider's controller writes.
    pub fn of(&self, provider: Provider) -> Vec<Any> {
        let resource = match provider {
            Provider::Maas => "maasmachines/status",
            Provider::Metal3 => "metal3machines/status",
            Provider::Hosts => "hardwaredata",
            Provider::Ipam => "ippools/status",
            Provider::Beskar7 => "beskar7machines/status",
            Provider::Steward => "stewardcontrolplanes/status",
            Provider::Tenants => "datastores/status",
        };
        let group = provider.describe().definitions[0].kind.group;
        let allows = |rule: &Value| {
            has(&rule["apiGroups"], group)
                && has(&rule["resources"], resource)
                && ["update", "patch", "*"].iter().any(|verb| has(&rule["verbs"], verb))
        };
        let roles: Vec<_> = self.roles.iter().filter(|role| list(&role.rest["rules"]).iter().any(allows)).collect();
        let grants = |binding: &&Any| {
            let (name, is_local) = (&binding.rest["roleRef"]["name"], binding.rest["roleRef"]["kind"] == "Role");
            let namespace = if is_local { binding.metadata.namespace.as_str() } else { "" };
            roles.iter().any(|role| *name == *role.metadata.name && role.metadata.namespace == namespace)
        };
        let subjects: Vec<_> =
            self.bindings.iter().filter(grants).flat_map(|binding| list(&binding.rest["subjects"])).collect();
        let runs_as_one = |deployment: &&Any| {
            let account =
                deployment.rest["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default");
            let is_it = |it: &&Value| {
                it["kind"] == "ServiceAccount"
                    && it["name"] == account
                    && it["namespace"] == *deployment.metadata.namespace
            };
            subjects.iter().any(is_it) && !is_ironic(deployment)
        };
        self.deployments.iter().filter(runs_as_one).cloned().collect()
    }
}

/// It may share the operator's account, and its DHCP server may be all that running nodes have.
fn is_ironic(deployment: &Any) -> bool {
    list(&deployment.rest["spec"]["template"]["spec"]["containers"])
        .iter()
        .any(|container| container["name"] == "ironic")
}

/// Returns once none of their pods is left.
pub async fn stop(kube: &Kube, controllers: impl Iterator<Item = &Any> + Clone, patience: Duration) -> Result<()> {
    for controller in controllers.clone() {
        let Some(now) = kube.get::<Any>(DEPLOYMENT, &controller.metadata.key()).await? else { continue };
        let replicas = &now.rest["spec"]["replicas"];
        if replicas != 0 {
            let patch = json!({ "metadata": { "annotations": { REPLICAS_BEFORE: replicas.to_string() } }, "spec": { "replicas": 0 } });
            kube.patch::<Any>(DEPLOYMENT, &now.metadata, Patch::Merge(patch)).await?;
            eprintln!("stopping Deployment {}", now.metadata.key());
        }
    }
    let deadline = Instant::now() + patience;
    for controller in controllers {
        let labels = controller.rest["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let labels =
            Vec::from_iter(labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default())))
                .join(",");
        let pods = Selection { namespace: controller.metadata.namespace.clone(), labels, ..Selection::default() };
        let (key, is_over) = (controller.metadata.key(), |pod: &Any| {
            pod.rest["status"]["phase"] == "Failed" || pod.rest["status"]["phase"] == "Succeeded"
        });
        while !kube.list::<Any>(POD, &pods).await?.iter().all(is_over) {
            ensure!(
                Instant::now() < deadline,
                "Deployment {key} still has pods; if a GitOps tool brings it back, suspend that. Then run this again"
            );
            sleep(Duration::from_millis(300)).await;
        }
    }
    Ok(())
}

/// Undoes `stop`.
pub async fn resume(kube: &Kube, controllers: impl Iterator<Item = &Any>) -> Result<()> {
    for controller in controllers {
        let Some(now) = kube.get::<Any>(DEPLOYMENT, &controller.metadata.key()).await? else { continue };
        if let Some(replicas) = now.metadata.annotation(REPLICAS_BEFORE).and_then(|text| text.parse::<u32>().ok()) {
            let patch =
                json!({ "metadata": { "annotations": { REPLICAS_BEFORE: null } }, "spec": { "replicas": replicas } });
            kube.patch::<Any>(DEPLOYMENT, &now.metadata, Patch::Merge(patch)).await?;
            eprintln!("started Deployment {} again", now.metadata.key());
        }
    }
    Ok(())
}

/// A policy engine's webhook may name these kinds too, but a controller's own has the kind in its path.
fn is_own_webhook(webhook: &Value, kinds: &[Kind]) -> bool {
    let client = &webhook["clientConfig"];
    let path = client["service"]["path"].as_str().or(client["url"].as_str()).unwrap_or_default();
    kinds.iter().any(|kind| {
        let names = |rule: &Value| has(&rule["apiGroups"], kind.group) && has(&rule["resources"], kind.plural);
        list(&webhook["rules"]).iter().any(names)
            && path.contains(&kind.group.replace('.', "-"))
            && path.ends_with(&kind.name.to_lowercase())
    })
}

async fn others_configurations(kube: &Kube, kind: Kind) -> Result<Vec<Any>> {
    Ok(kube.list(kind, &Selection { labels: format!("!{PROVIDER}"), ..Selection::default() }).await?)
}

/// What shows that another operator serves a provider's kinds. Its webhook does so even after Helm or clusterctl has
/// written our label over its CRDs.
pub async fn sign_of_another(kube: &Kube, provider: &Description) -> Result<Option<String>> {
    if let Some(name) = foreign_crds(kube, &provider.definitions).await?.pop() {
        return Ok(Some(format!("the CRD {name}")));
    }
    let kinds = Vec::from_iter(provider.definitions.iter().map(|definition| definition.kind));
    let is_for_them = |it: &Any| list(&it.rest["webhooks"]).iter().any(|webhook| is_own_webhook(webhook, &kinds));
    let theirs = others_configurations(kube, ValidatingWebhooks::KIND).await?.into_iter().find(is_for_them);
    Ok(theirs.map(|it| format!("the webhook configuration {}", it.metadata.name)))
}

/// Theirs fail closed, so with the controller stopped they would refuse every write, to its other kinds too.
pub async fn remove_webhooks(kube: &Kube, kinds: &[Kind]) -> Result<()> {
    let service =
        |webhook: &Value| ["namespace", "name"].map(|field| webhook["clientConfig"]["service"][field].clone());
    for kind in [MutatingWebhooks::KIND, ValidatingWebhooks::KIND] {
        for configuration in others_configurations(kube, kind).await? {
            let (meta, all) = (&configuration.metadata, list(&configuration.rest["webhooks"]));
            let stopped: Vec<_> = all.iter().filter(|webhook| is_own_webhook(webhook, kinds)).map(service).collect();
            match Vec::from_iter(all.iter().filter(|webhook| !stopped.contains(&service(webhook)))) {
                _ if stopped.is_empty() => continue,
                others if others.is_empty() => kube.delete(kind, meta).await?,
                others => drop(kube.patch::<Any>(kind, meta, Patch::Merge(json!({ "webhooks": others }))).await?),
            }
            eprintln!("removed the webhooks of {} {}", kind.name, meta.name);
        }
    }
    Ok(())
}
