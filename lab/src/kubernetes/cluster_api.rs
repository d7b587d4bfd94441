//! Cluster API's own CRDs and managers, set up as its release manifests would.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Api, documents};
use crate::{
    name,
    pki::Pair,
    process::{Process, free_port, scratch, write},
    tools,
};

struct Component {
    program: &'static str,
    folder: &'static str,
    provider: &'static str,
}

/// `ReconcilerRateLimiting` must stay on: without it a MachineSet acts on a stale cache, and deletes new machines.
const NEWER_FLAGS: [&str; 3] = [
    "--feature-gates=ClusterTopology=true",
    "--skip-crd-migration-phases=StorageVersionMigration",
    "--skip-crd-migration-phases=CleanupManagedFields",
];
const CORE: Component = Component { program: "capi-core", folder: "core", provider: "cluster-api" };
const COMPONENTS: [Component; 3] = [
    CORE,
    Component { program: "capi-bootstrap", folder: "bootstrap/kubeadm", provider: "bootstrap-kubeadm" },
    Component { program: "capi-control-plane", folder: "controlplane/kubeadm", provider: "control-plane-kubeadm" },
];

/// Cluster API 1.8 has its core at the top, and lacks some flags.
fn is_oldest() -> bool {
    !tools::folder().join("cluster-api/core").exists()
}

impl Component {
    fn config(&self, path: &str) -> PathBuf {
        let folder = if is_oldest() { self.folder.trim_start_matches(CORE.folder) } else { self.folder };
        tools::folder().join("cluster-api").join(folder).join("config").join(path)
    }

    fn crds(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Value>> {
        let mut crds = Vec::new();
        for file in fs::read_dir(self.config("crd/bases"))? {
            let file = file?;
            if wanted(&file.file_name().to_string_lossy()) {
                crds.extend(documents(&fs::read_to_string(file.path())?));
            }
        }
        for crd in &mut crds {
            drop_descriptions(crd);
            crd["metadata"]["labels"] =
                json!({ "cluster.x-k8s.io/provider": self.provider, "clusterctl.cluster.x-k8s.io": "" });
            if self.provider != CORE.provider {
                for version in ["v1beta1", "v1beta2"] {
                    crd["metadata"]["labels"][format!("cluster.x-k8s.io/{version}")] = json!(version);
                }
            }
        }
        Ok(crds)
    }
}

/// They are most of a CRD, and so of the API server's work on it.
fn drop_descriptions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_descriptions),
        Value::Object(fields) => {
            fields.retain(|name, field| name != "description" || !field.is_string());
            fields.values_mut().for_each(drop_descriptions);
        }
        _ => {}
    }
}

/// The core CRDs that providers read, at one version and with no manager behind them.
pub async fn install_crds(api: &Api, version: &str) -> Result<()> {
    let mut crds = CORE.crds(|file| {
        ["_clusters.", "_machines.", "_machinesets.", "_ipaddress"].iter().any(|kind| file.contains(kind))
    })?;
    for crd in &mut crds {
        for served in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
            let chosen = served["name"] == version;
            (served["served"], served["storage"]) = (json!(chosen), json!(chosen));
        }
    }
    establish(api, crds).await
}

pub async fn establish(api: &Api, crds: Vec<Value>) -> Result<()> {
    for crd in &crds {
        api.try_apply(crd, "").await?;
    }
    let established = |crd: &&Value| crate::condition(crd, "Established")["status"] == "True";
    api.until_all("CustomResourceDefinition", |all| {
        crds.iter().all(|crd| all.iter().any(|it| name(it) == name(crd) && established(it)))
    })
    .await;
    Ok(())
}

/// Starts the three managers. They reach workload clusters through `proxy`.
pub async fn start_managers(api: &Api, authority: &Pair, proxy: &str) -> Result<Vec<Process>> {
    let folder = scratch("cluster-api")?;
    let serving = authority.sign(&[])?;
    write(&folder, "tls.crt", serving.certificate)?;
    write(&folder, "tls.key", serving.key)?;
    let kubeconfig = write(&folder, "kubeconfig", api.access.kubeconfig())?;

    let ports = COMPONENTS.map(|_| (free_port(), free_port()));
    for (component, (port, _)) in COMPONENTS.iter().zip(ports) {
        let client = |path: &str| json!({ "url": format!("https://127.0.0.1:{port}{path}"), "caBundle": BASE64_STANDARD.encode(&authority.certificate) });
        let mut crds = component.crds(|_| true)?;
        for crd in &mut crds {
            let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": client("/convert") });
            crd["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": webhook });
        }
        establish(api, crds).await?;
        for mut configuration in documents(&fs::read_to_string(component.config("webhook/manifests.yaml"))?) {
            configuration["metadata"]["name"] = json!(component.program);
            for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
                webhook["clientConfig"] =
                    client(webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default());
            }
            api.try_apply(&configuration, "").await?;
        }
    }

    let (mut managers, real_servers) = (Vec::new(), format!("{}/24", crate::metal::ADDRESS));
    for (component, (port, health)) in COMPONENTS.iter().zip(ports) {
        let mut command = Command::new(tools::program(component.program));
        command
            .env_clear()
            .envs([("HTTPS_PROXY", proxy), ("NO_PROXY", &real_servers)])
            .arg("--webhook-cert-dir")
            .arg(&folder)
            .args([
                &format!("--kubeconfig={kubeconfig}"),
                &format!("--webhook-port={port}"),
                &format!("--health-addr=127.0.0.1:{health}"),
                "--diagnostics-address=0",
            ]);
        command.args((!is_oldest()).then_some(NEWER_FLAGS).into_iter().flatten());
        managers.push(Process::spawn(&mut command, folder.join(format!("{}.log", component.program)))?);
    }
    for (manager, (_, health)) in managers.iter().zip(ports) {
        manager.ready(crate::http().build()?.get(format!("http://127.0.0.1:{health}/readyz"))).await?;
    }
    Ok(managers)
}
