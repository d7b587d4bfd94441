//! Everything that an installation consists of, generated from the providers' declarations.

use std::collections::{BTreeMap, BTreeSet};

use corten_api::{
    Kind, Resource,
    core::{CRD, MutatingWebhooks, NAMESPACE, ValidatingWebhooks},
    crd::{Definition, MANAGED_BY, PROVIDER},
    loose::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Deployment, Manifest, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Service},
    rbac::Permission,
};
use corten_controller::webhook::{conversion_path, mutation_path, validation_path};
use serde_json::{Value, json};

use super::boot::Exposure;
use crate::provider::Description;

pub const NAME: &str = "corten";
const WEBHOOK_SERVICE: &str = "corten-webhooks";
pub const BOOT_SERVICE: &str = "corten-boot";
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
    /// Of clusterctl's provider, such as `capmaas`, if it is one of several. It then has one replica, and its own roles.
    pub short_name: Option<&'static str>,
}

impl Installation {
    pub fn manifests(&self) -> anyhow::Result<Vec<Manifest>> {
        let is_on_node = matches!(&self.placement, Placement::InCluster { boot, .. } if boot.is_on_node());
        let profile = if is_on_node { "privileged" } else { "restricted" };
        let namespace = self
            .manifest(NAMESPACE, &self.namespace, json!({}))
            .labelled("pod-security.kubernetes.io/enforce", profile);
        let of_providers = self.providers.iter().flat_map(|provider| self.of_provider(provider));
        Ok([namespace].into_iter().chain(self.common()).chain(of_providers).chain(self.manager()?).collect())
    }

    /// What any choice of providers needs, in the namespace.
    pub fn common(&self) -> Vec<Manifest> {
        let (everywhere, at_home) = corten_controller::permissions();
        let mut all = vec![self.manifest(SERVICE_ACCOUNT, NAME, json!({}))];
        all.extend(self.role(&self.prefix(), rules(&everywhere), false));
        all.extend(self.role(NAME, rules(&at_home), true));
        all.extend(matches!(self.placement, Placement::InCluster { .. }).then(|| self.service()));
        all
    }

    pub fn of_provider(&self, provider: &Description) -> Vec<Manifest> {
        let crd = |definition: &Definition| {
            let crd = definition.crd(provider.label, self.client(&conversion_path(definition.kind)));
            self.manifest(CRD, &definition.kind.crd_name(), crd).labelled(PROVIDER, provider.name)
        };
        let mut all: Vec<_> = provider.definitions.iter().map(crd).chain(self.provider_role(provider)).collect();
        if let Some((namespace, account, permission)) = &provider.grant {
            let name = format!("{}-{}-for-{account}", self.prefix(), provider.name);
            all.extend(self.role_for(namespace, account, &name, rules(std::slice::from_ref(permission)), false));
        }
        all.extend(self.webhooks(provider));
        all
    }

    /// The Deployment, after the boot server's Service if there is one.
    pub fn manager(&self) -> anyhow::Result<Vec<Manifest>> {
        let Placement::InCluster { image, flags, boot } = &self.placement else { return Ok(Vec::new()) };
        let service = boot.service()?.map(|mut spec| {
            spec["selector"] = pod_labels();
            self.manifest(Service::KIND, BOOT_SERVICE, json!({ "spec": spec }))
        });
        let mut deployment = self.deployment(image, &[&boot.flags(), &flags[..]].concat());
        boot.adapt(&mut deployment.object["spec"]);
        Ok(service.into_iter().chain([deployment]).collect())
    }

    /// clusterctl removes a ClusterRole only if its name starts with the namespace.
    fn prefix(&self) -> String {
        self.short_name.map_or(NAME.into(), |_| self.namespace.clone() + "-" + NAME)
    }

    pub fn manifest(&self, kind: Kind, name: &str, object: Value) -> Manifest {
        Manifest::new(kind, &self.namespace, name, object).labelled(MANAGED_BY.0, MANAGED_BY.1)
    }

    fn provider_role(&self, provider: &Description) -> [Manifest; 2] {
        let mut rules = rules(&provider.permissions);
        // The manager puts its CA into its own webhook configurations and CRDs, and no others.
        rules.push(json!({
            "apiGroups": [ValidatingWebhooks::KIND.group],
            "resources": [MutatingWebhooks::KIND.plural, ValidatingWebhooks::KIND.plural],
            "resourceNames": [webhooks_name(provider)],
            "verbs": ["patch"],
        }));
        let converted: Vec<_> =
            provider.definitions.iter().filter(|it| it.older.is_some()).map(|it| it.kind.crd_name()).collect();
        if !converted.is_empty() {
            rules.push(json!({ "apiGroups": [CRD.group], "resources": [CRD.plural], "resourceNames": converted, "verbs": ["patch"] }));
        }
        self.role(&format!("{}-{}", self.prefix(), provider.name), rules, false)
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
                    "name": "others-change-the-spec",
                    "expression": format!(
                        "request.userInfo.username != 'system:serviceaccount:{}:{NAME}' && has(object.spec) \
                         && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)",
                        self.namespace
                    ),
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
                self.manifest(kind, &webhooks_name(provider), object)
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
            // Enough for a thousand machines, and a limit that is far off for ten thousand.
            "resources": { "requests": { "cpu": "10m", "memory": "50Mi" }, "limits": { "memory": "512Mi" } },
            "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
        });
        let pod = json!({
            "serviceAccountName": NAME,
            "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
            "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }],
            "topologySpreadConstraints": [{
                "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": { "matchLabels": pod_labels() },
            }],
            "containers": [container],
            "volumes": [{ "name": "files", "configMap": { "name": "corten-files", "optional": true } }, { "name": "scratch", "emptyDir": {} }],
        });
        let template = json!({ "metadata": { "labels": pod_labels() }, "spec": pod });
        let (name, replicas) =
            self.short_name.map_or((NAME.into(), 2), |short| (format!("{short}-controller-manager"), 1));
        let spec = json!({ "replicas": replicas, "selector": { "matchLabels": pod_labels() }, "template": template });
        self.manifest(DEPLOYMENT, &name, json!({ "spec": spec }))
    }
}

pub fn webhooks_name(provider: &Description) -> String {
    format!("{NAME}-{}", provider.name)
}

pub fn pod_labels() -> Value {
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
