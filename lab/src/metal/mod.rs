//! The metal tier: pods that really run, and servers that really boot. It needs root.

mod image;
mod names;
mod node;
mod qemu;
mod site;

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
pub use image::{Image, pack};
pub use node::Node;
pub use qemu::{Build, Qemu, serve_dhcp};
use serde_json::{Value, json};
pub use site::{Facility, run_in_site};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Lab,
    process::{Process, scratch},
    tools,
};

/// The management node's address, where its DNS server listens too.
pub const ADDRESS: &str = "10.200.0.1";

/// What a management cluster needs to run pods: a node, a scheduler, controllers, kube-proxy, DNS and three volumes.
pub struct Workings {
    pub node: Node,
    _processes: Vec<Process>,
    _names: AbortOnDropHandle<Result<()>>,
}

impl Workings {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let (folder, node, api) =
            (scratch("workings")?, Node::start("management", 1, &tools::folder()).await?, lab.admin.api(""));
        let config = json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "clusterDNS": [ADDRESS], "clusterDomain": "cluster.local" });
        let kubeconfig = &lab.kubeconfig;
        node.shell(&format!(
            "cp '{kubeconfig}' /etc/kubernetes/kubelet.conf; echo '{config}' >/var/lib/kubelet/config.yaml"
        ))?;
        for number in 0..3 {
            api.apply(local_volume(&format!("local-{number}"), &scratch("volume")?)).await;
        }

        let spawn = |program: &str, flags: &str| {
            let mut command = Command::new(tools::program(program));
            command.args(["--kubeconfig", kubeconfig]).args(flags.split_whitespace());
            Process::spawn(&mut command, folder.join(format!("{program}.log")))
        };
        let processes = vec![
            lab.run_controllers(
                "deployment,replicaset,statefulset,persistentvolume-binder,endpointslice,disruption,nodelifecycle,serviceaccount,root-ca-cert-publisher",
            )?,
            spawn("kube-scheduler", "--leader-elect=false --secure-port=0")?,
            // Connection tracking's limits are the whole machine's.
            spawn(
                "kube-proxy",
                "--hostname-override=management --oom-score-adj=0 --conntrack-max-per-core=0
                 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
            )?,
        ];
        Ok(Self { node, _processes: processes, _names: AbortOnDropHandle::new(tokio::spawn(names::serve(api))) })
    }
}

pub fn local_volume(name: &str, folder: &Path) -> Value {
    let on_node = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "Exists" }] });
    let spec = json!({
        "capacity": { "storage": "1Ti" },
        "accessModes": ["ReadWriteOnce"],
        "local": { "path": folder },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [on_node] } },
    });
    json!({ "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec })
}

/// Offers a URL on loopback to pods, and returns it as they reach it.
pub async fn expose(url: &str) -> Result<String> {
    let port = reqwest::Url::parse(url)?.port().context("no port")?;
    let listener = tokio::net::TcpListener::bind((ADDRESS, port)).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut client,
                    &mut tokio::net::TcpStream::connect(("127.0.0.1", port)).await?,
                )
                .await
            });
        }
    });
    Ok(url.replace("127.0.0.1", ADDRESS))
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let [said, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{said}{complaint}");
    Ok(said)
}
