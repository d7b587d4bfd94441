//! The released image as a pod, installed by the real clusterctl and then by the real Helm. cert-manager is only
//! its CRDs.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use corten_lab::{
    Api, Lab, clusterctl, condition,
    kubernetes::cluster_api::establish,
    maas::{self, Maas},
    metal::{expose, output},
    scratch,
};
use serde_json::{Value, json};

use super::management::{IMAGE, Management, VERSION};

pub async fn run() -> Result<()> {
    let started = Instant::now();
    let say = |text: &str| eprintln!("{:>4.0}s  {text}", started.elapsed().as_secs_f64());
    let Management { lab, api, dist, workings: _workings } = Management::start().await?;
    output(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&dist))?;

    let maas = Maas::start(Some(lab.clone())).await?;
    maas.add_servers(4);
    let (endpoint, key, proxy) = (expose(&maas.url).await?, maas::key("admin"), expose(lab.proxy()).await?);

    let config = stand_ins(&api, &dist).await?;
    let variables = [("MAAS_ENDPOINT", endpoint.as_str()), ("MAAS_API_KEY", &key)];
    let all =
        ["init", &config, "--infrastructure=maas,metal3,beskar7", "--ipam=metal3", "--control-plane=kubeadm,steward"];
    lab.tool("clusterctl", &all, &variables).await?;
    let (image, manager) = (format!("manager={IMAGE}"), "deployment/capmaas-controller-manager");
    lab.tool("kubectl", &["set", "image", "-n", "capmaas-system", manager, &image], &[]).await?;
    lab.tool("kubectl", &["set", "env", "-n", "capmaas-system", manager, &format!("HTTPS_PROXY={proxy}")], &[]).await?;
    let _collector = lab.collect_garbage()?;
    until_pods(&api, 5).await;
    say("`clusterctl init` has started five providers from the one image");
    build(&lab, &api, "first", 2).await?;
    say("A MAAS cluster runs");

    let (writes, flags) =
        (maas.faults.writes().len(), all[1..].iter().map(|flag| flag.replace("kubeadm,", "")).collect::<Vec<_>>());
    lab.tool("clusterctl", &Vec::from_iter(["delete"].into_iter().chain(flags.iter().map(String::as_str))), &[])
        .await?;
    until_pods(&api, 0).await;
    let system = api.within("corten-system");
    system.apply(json!({ "kind": "Namespace", "metadata": { "name": "corten-system", "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } })).await;
    system
        .apply_secret(
            "capmaas-manager-bootstrap-credentials",
            json!({ "MAAS_ENDPOINT": endpoint, "MAAS_API_KEY": key }),
        )
        .await;
    let (chart, env) = (
        format!("{}/corten-{VERSION}.tgz", dist.display()),
        format!("env={}", json!([{ "name": "HTTPS_PROXY", "value": proxy }])),
    );
    lab.tool(
        "helm",
        &[
            "install",
            "corten",
            &chart,
            "-n",
            "corten-system",
            "--take-ownership",
            "--force-conflicts",
            "--set-json",
            &env,
        ],
        &[],
    )
    .await?;
    until_pods(&api, 2).await;
    ensure!(maas.faults.writes().len() == writes, "changing the installation wrote to MAAS");
    say("`clusterctl delete`, then `helm install`: two replicas run, and MAAS has had no write");
    build(&lab, &api, "second", 4).await?;
    say("A second MAAS cluster runs");

    api.delete("Cluster", "").await;
    maas.until("all servers are released", |state| state.held().is_empty()).await;
    say("Both clusters are deleted, and their servers released");
    Ok(())
}

async fn until_pods(api: &Api, count: usize) {
    let is_ready =
        |pod: &&Value| condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null();
    api.within("").until_all("Pod", |all| all.len() == count && all.iter().all(is_ready)).await;
}

async fn build(lab: &Lab, api: &Api, name: &str, machines: usize) -> Result<()> {
    for object in lab
        .generate("maas", name, &clusterctl::maas_variables(), &["-n", "default", "--worker-machine-count=1"])
        .await?
    {
        api.apply(object).await;
    }
    api.until_all("Machine", |all| all.iter().filter(|it| it["status"]["phase"] == "Running").count() == machines)
        .await;
    Ok(())
}

/// Returns clusterctl's flag for a repository of our providers and empty ones of Cluster API's.
async fn stand_ins(api: &Api, dist: &Path) -> Result<String> {
    let crd = |kind: &str| {
        let (plural, open) =
            (kind.to_lowercase() + "s", json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true }));
        let versions =
            json!([{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": open } }]);
        let spec = json!({ "group": "cert-manager.io", "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": versions });
        json!({ "kind": "CustomResourceDefinition", "metadata": { "name": format!("{plural}.cert-manager.io") }, "spec": spec })
    };
    establish(api, vec![crd("Issuer"), crd("Certificate")]).await?;
    let repository = scratch("repository")?;
    output(
        Command::new("tar")
            .arg("-xf")
            .arg(dist.join(format!("corten-{VERSION}-clusterctl.tar.gz")))
            .current_dir(&repository),
    )?;
    let series = json!({ "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": [{ "major": 1, "minor": 14, "contract": "v1beta2" }] });
    for (label, sort) in
        [("cluster-api", "core"), ("bootstrap-kubeadm", "bootstrap"), ("control-plane-kubeadm", "control-plane")]
    {
        let folder = repository.join(format!("clusterctl/{label}/v1.14.0"));
        fs::create_dir_all(&folder).context("the repository is not in the archive")?;
        fs::write(folder.join("metadata.yaml"), series.to_string())?;
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": label } });
        fs::write(folder.join(format!("{sort}-components.yaml")), namespace.to_string())?;
    }
    clusterctl::configure(&repository.join("clusterctl"))
}
