//! Everything that an installation consists of, generated from the providers' declarations.

use std::collections::{BTreeMap, BTreeSet};

use corten_api::{
    Kind, Resource,
    core::{CRD, MutatingWebhooks, NAMESPACE, ValidatingWebhooks},
    crd::{MANAGED_BY, PROVIDER},
    loose::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Deployment, Manifest, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Service},
    rbac::Permission,
};
use corten_controller::webhook::{conversion_path, mutation_path, validation_path};
use serde_json::{Value, json};

use super::boot::Exposure;
use crate::provider::Description;

pub const NAME: &str = "corten";
const WEBHOOK_SERVICE: &str = "corten-webhooks";
const BOOT_SERVICE: &str = "corten-boot";
pub const DEPLOYMENT: Kind = Deployment::KIND;

/// Where the manager runs.
pub enum Placement {
    InCluster { image: String, flags: Vec<String>, boot: Exposure },
    Outside { webhook_url: String },
}

pub struct Installation {
    pub namespace: String,
    pub providers: Vec<Description>,
    pub placement: Placement,
}

impl Installation {
    pub fn manifests(&self) -> anyhow::Result<Vec<Manifest>> {
        let mut namespace = self.manifest(NAMESPACE, &self.namespace, json!({}));
        if matches!(&self.placement, Placement::InCluster { boot, .. } if boot.is_on_node()) {
            namespace = namespace.labelled("pod-security.kubernetes.io/enforce", "privileged");
        }
        let mut all = vec![namespace];
        for provider in &self.providers {
            for definition in &provider.definitions {
                let mut crd = definition.crd(provider.label, self.client(&conversion_path(definition.kind)));
                crd["metadata"]["labels"][PROVIDER] = json!(provider.name);
                all.push(self.manifest(CRD, &definition.kind.crd_name(), crd));
            }
        }
        all.push(self.manifest(SERVICE_ACCOUNT, NAME, json!({})));
        let (everywhere, at_home) = corten_controller::permissions();
        all.extend(self.role(NAME, rules(&everywhere), false));
        all.extend(self.role(NAME, rules(&at_home), true));
        for provider in &self.providers {
            all.extend(self.provider_role(provider));
            if let Some((namespace, account, permission)) = &provider.grant {
                let name = format!("{NAME}-{}-for-{account}", provider.name);
                all.extend(self.role_for(namespace, account, &name, rules(std::slice::from_ref(permission)), false));
            }
            all.extend(self.webhooks(provider));
        }
        if let Placement::InCluster { image, flags, boot } = &self.placement {
            all.push(self.service());
            if let Some(mut spec) = boot.service()? {
                spec["selector"] = pod_labels();
                all.push(self.manifest(Service::KIND, BOOT_SERVICE, json!({ "spec": spec })));
            }
            let mut deployment = self.deployment(image, &[&boot.flags(), &flags[..]].concat());
            boot.adapt(&mut deployment.object["spec"]);
            all.push(deployment);
        }
        Ok(all)
    }

    pub fn manifest(&self, kind: Kind, name: &str, object: Value) -> Manifest {
        Manifest::new(kind, &self.namespace, name, object).labelled(MANAGED_BY.0, MANAGED_BY.1)
    }

    fn provider_role(&self, provider: &Description) -> [Manifest; 2] {
        let name = format!("{NAME}-{}", provider.name);
        let mut rules = rules(&provider.permissions);
        // The manager puts its CA into its own webhook configurations and CRDs, and no others.
        rules.push(json!({
            "apiGroups": [ValidatingWebhooks::KIND.group],
            "resources": [MutatingWebhooks::KIND.plural, ValidatingWebhooks::KIND.plural],
            "resourceNames": [name],
            "verbs": ["patch"],
        }));
        let converted: Vec<_> =
            provider.definitions.iter().filter(|it| it.older.is_some()).map(|it| it.kind.crd_name()).collect();
        if !converted.is_empty() {
            rules.push(json!({ "apiGroups": [CRD.group], "resources": [CRD.plural], "resourceNames": converted, "verbs": ["patch"] }));
        }
        self.role(&name, rules, false)
    }

    fn role(&self, name: &str, rules: Vec<Value>, namespaced: bool) -> [Manifest; 2] {
        self.role_for(&self.namespace, NAME, name, rules, namespaced)
    }

    fn role_for(
        &self,
        namespace: &str,
        account: &str,
        name: &str,
        rules: Vec<Value>,
        namespaced: bool,
    ) -> [Manifest; 2] {
        let [role, binding] = if namespaced { [ROLE, ROLE_BINDING] } else { [CLUSTER_ROLE, CLUSTER_ROLE_BINDING] };
        let bound = json!({
            "roleRef": { "apiGroup": role.group, "kind": role.name, "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": namespace }],
        });
        [self.manifest(role, name, json!({ "rules": rules })), self.manifest(binding, name, bound)]
    }

    /// The controllers check what they rely on themselves, so a manager that is down need block no write.
    fn webhooks(&self, provider: &Description) -> Vec<Manifest> {
        let webhook = |kind: Kind, path: String, match_policy: &str| {
            json!({
                "name": format!("{NAME}.{}", kind.crd_name()),
                "admissionReviewVersions": ["v1"],
                "clientConfig": self.client(&path),
                "failurePolicy": "Ignore",
                "matchPolicy": match_policy,
                // The manager's writes, and others' to metadata, are most of the traffic, and need no review.
                "matchConditions": [{
                    "name": "spec-changes",
                    "expression": "has(object.spec) && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)",
                }, {
                    "name": "not-the-managers-own",
                    "expression": format!("request.userInfo.username != 'system:serviceaccount:{}:{NAME}'", self.namespace),
                }],
                "rules": [{ "apiGroups": [kind.group], "apiVersions": [kind.version], "operations": ["CREATE", "UPDATE"], "resources": [kind.plural] }],
                "sideEffects": "None",
                "timeoutSeconds": 5,
            })
        };
        let validating = provider.definitions.iter().map(|it| webhook(it.kind, validation_path(it.kind), "Equivalent"));
        let mutating = provider.mutations.iter().map(|it| webhook(it.kind, mutation_path(it.kind), "Exact"));
        [(ValidatingWebhooks::KIND, validating.collect::<Vec<_>>()), (MutatingWebhooks::KIND, mutating.collect())]
            .into_iter()
            .filter(|(_, webhooks)| !webhooks.is_empty())
            .map(|(kind, webhooks)| {
                let object = json!({ "metadata": { "labels": { PROVIDER: provider.name } }, "webhooks": webhooks });
                self.manifest(kind, &format!("{NAME}-{}", provider.name), object)
            })
            .collect()
    }

    fn client(&self, path: &str) -> Value {
        match &self.placement {
            Placement::InCluster { .. } => {
                json!({ "service": { "namespace": self.namespace, "name": WEBHOOK_SERVICE, "path": path } })
            }
            Placement::Outside { webhook_url } => json!({ "url": format!("{webhook_url}{path}") }),
        }
    }

    fn service(&self) -> Manifest {
        let spec =
            json!({ "selector": pod_labels(), "ports": [{ "name": "https", "port": 443, "targetPort": "webhooks" }] });
        self.manifest(Service::KIND, WEBHOOK_SERVICE, json!({ "spec": spec }))
    }

    fn deployment(&self, image: &str, flags: &[String]) -> Manifest {
        let providers: Vec<_> = self.providers.iter().map(|provider| provider.name).collect();
        let probe = |path| json!({ "httpGet": { "path": path, "port": "health" } });
        let own = ["run".into(), "--leader-elect".into(), format!("--providers={}", providers.join(","))];
        let arguments = [&own, flags].concat();
        let container = json!({
            "name": "manager",
            "image": image,
            "args": arguments,
            "volumeMounts": [{ "name": "files", "mountPath": "/etc/corten", "readOnly": true }, { "name": "scratch", "mountPath": "/tmp" }],
            "env": [{ "name": "POD_NAMESPACE", "valueFrom": { "fieldRef": { "fieldPath": "metadata.namespace" } } }],
            "ports": [
                { "name": "webhooks", "containerPort": 9443 },
                { "name": "health", "containerPort": 9440 },
                { "name": "metrics", "containerPort": 8080 },
            ],
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
            "resources": { "requests": { "cpu": "10m", "memory": "50Mi" } },
            "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
        });
        let pod = json!({
            "serviceAccountName": NAME,
            "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
            "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }],
            "containers": [container],
            "volumes": [{ "name": "files", "configMap": { "name": "corten-files", "optional": true } }, { "name": "scratch", "emptyDir": {} }],
        });
        let template = json!({ "metadata": { "labels": pod_labels() }, "spec": pod });
        self.manifest(
            DEPLOYMENT,
            NAME,
            json!({ "spec": { "replicas": 2, "selector": { "matchLabels": pod_labels() }, "template": template } }),
        )
    }
}

fn pod_labels() -> Value {
    json!({ "app.kubernetes.io/name": NAME })
}

/// One rule for each resource, in a fixed order.
fn rules(permissions: &[Permission]) -> Vec<Value> {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for permission in permissions {
        verbs.entry((permission.group, &permission.resource)).or_default().extend(permission.verbs);
    }
    let rule = |((group, resource), verbs): (_, BTreeSet<&&str>)| json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs });
    verbs.into_iter().map(rule).collect()
}
