//! A control plane's pod as local processes, with its own flags and files. Only paths, ports and addresses change.

use std::{fs, path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    Api,
    kubernetes::{Access, ApiServer},
    list, name,
    process::{Process, free_port, scratch},
    secret_text, tools,
};

pub struct Pod {
    pub server: Arc<ApiServer>,
    /// The address and port that it announces.
    pub endpoint: String,
    _others: Vec<Process>,
}

impl Pod {
    /// Returns once each container has passed its readiness probe.
    pub async fn start(api: &Api, deployment: &Value) -> Result<Self> {
        let (spec, folder) = (&deployment["spec"]["template"]["spec"], scratch("pod")?);
        let container = |program: &str| {
            list(&spec["containers"]).iter().find(|it| it["name"] == program).context("a container is missing")
        };
        let flags = list(&container("kube-apiserver")?["args"]);
        let flag = |name| flags.iter().find_map(|it| it.as_str()?.strip_prefix(name)).context("a flag is missing");
        let (address, rendered, port) = (flag("--advertise-address=")?, flag("--secure-port=")?, free_port());
        let admin = api.get("Secret", &format!("{}-admin-kubeconfig", name(deployment))).await;
        let admin = Access::of(&secret_text(&admin, "super-admin.conf"), &format!("https://127.0.0.1:{port}"))?;
        let moved = |text: String| text.replace(&format!("127.0.0.1:{rendered}"), &format!("127.0.0.1:{port}"));

        let run = async |program: &str, port: u16| {
            let (container, root) = (container(program)?, folder.join(program));
            for mount in list(&container["volumeMounts"]) {
                let volume = list(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
                let path = root.join(mount["mountPath"].as_str().unwrap_or_default().trim_start_matches('/'));
                project(api, volume.context("a mount has no volume")?, &path, &moved).await?;
            }
            let mut command = Command::new(tools::program(program));
            let flags = list(&container["args"]).iter().filter_map(Value::as_str);
            command.env_clear().args(flags.map(|flag| flag.replace("=/etc/", &format!("={}/etc/", root.display()))));
            command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
            let process = Process::spawn(&mut command, folder.join(format!("{program}.log")))?;
            // Like the kubelet, a probe trusts any certificate.
            let probe = container["readinessProbe"]["httpGet"]["path"].as_str().unwrap_or_default();
            let client = crate::http().tls_danger_accept_invalid_certs(true).build()?;
            process.ready(client.get(format!("https://127.0.0.1:{port}{probe}"))).await?;
            anyhow::Ok(process)
        };
        let server = Arc::new(ApiServer::running(run("kube-apiserver", port).await?, admin, port));
        let others = tokio::try_join!(run("kube-controller-manager", free_port()), run("kube-scheduler", free_port()))?;
        Ok(Self { server, endpoint: format!("{address}:{rendered}"), _others: <[_; 2]>::from(others).into() })
    }
}

async fn project(api: &Api, volume: &Value, folder: &Path, moved: &impl Fn(String) -> String) -> Result<()> {
    let projected = list(&volume["projected"]["sources"]).iter().map(|source| &source["secret"]);
    for source in projected.chain(volume.get("secret")) {
        let secret = source["name"].as_str().or(source["secretName"].as_str()).context("a volume names no Secret")?;
        let secret = api.get("Secret", secret).await;
        for key in secret["data"].as_object().context("a mounted Secret is missing")?.keys() {
            let item = list(&source["items"]).iter().find(|item| item["key"] == **key);
            let Some(path) = item.map_or(source["items"].is_null().then_some(&**key), |it| it["path"].as_str()) else {
                continue;
            };
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, moved(secret_text(&secret, key)))?;
        }
    }
    Ok(())
}
