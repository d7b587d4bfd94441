//! The metal tier: pods that really run, and servers that really boot. It needs root.

mod image;
mod node;
mod qemu;

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result, ensure};
pub use node::Node;
pub use qemu::{Build, Qemu, serve_dhcp};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Api, Lab,
    process::{Process, scratch, write},
    tools,
};

/// The management node's address, where its DNS server listens too.
pub const ADDRESS: &str = "10.200.0.1";

/// New namespaces to run in, and the Debian packages that they need, each with one of its files.
pub struct Site {
    script: &'static str,
    packages: &'static [(&'static str, &'static str)],
}

impl Site {
    pub const PODS: Self = Self {
        script: include_str!("site.sh"),
        packages: &[
            ("containerd", "/usr/bin/containerd"),
            ("runc", "/usr/sbin/runc"),
            ("containernetworking-plugins", "/usr/lib/cni/bridge"),
            ("busybox-static", "/bin/busybox"),
            ("dnsmasq-base", "/usr/sbin/dnsmasq"),
            ("iproute2", "/sbin/ip"),
            ("iptables", "/usr/sbin/iptables"),
        ],
    };
    pub const SERVERS: Self = Self {
        script: include_str!("rack.sh"),
        packages: &[
            ("qemu-system-x86", "/usr/bin/qemu-system-x86_64"),
            ("ovmf", "/usr/share/OVMF"),
            ("ipxe-qemu", "/usr/lib/ipxe/qemu"),
            ("dnsmasq-base", "/usr/sbin/dnsmasq"),
            ("iproute2", "/sbin/ip"),
        ],
    };

    /// Runs this program again with `arguments`, inside the site.
    pub fn run(&self, arguments: &[String]) -> Result<ExitStatus> {
        let missing =
            Vec::from_iter(self.packages.iter().filter(|(_, file)| !Path::new(file).exists()).map(|(name, _)| *name));
        ensure!(missing.is_empty(), "some Debian packages are missing; run `apt-get install {}`", missing.join(" "));
        ensure!(output(Command::new("id").arg("-u"))?.trim() == "0", "this needs root");
        let mut command = Command::new("unshare");
        command.args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.args(["sh", "-c", self.script, "site"]).arg(std::env::current_exe()?).args(arguments);
        command.env("TMPDIR", scratch("site")?).status().context("cannot start unshare")
    }
}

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
            let on_node = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "Exists" }] });
            let spec = json!({
                "capacity": { "storage": "1Ti" },
                "accessModes": ["ReadWriteOnce"],
                "local": { "path": scratch("volume")? },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [on_node] } },
            });
            api.apply(
                json!({ "kind": "PersistentVolume", "metadata": { "name": format!("local-{number}") }, "spec": spec }),
            )
            .await;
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
        Ok(Self { node, _processes: processes, _names: AbortOnDropHandle::new(tokio::spawn(serve_names(api))) })
    }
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

/// DNS for the pods of StatefulSets.
async fn serve_names(api: Api) -> Result<()> {
    let folder = scratch("dns")?;
    let hosts = write(&folder, "hosts", "")?;
    let mut command = Command::new("dnsmasq");
    command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/local/svc/"]);
    command.args(["--bind-interfaces", "--listen-address", ADDRESS, "--addn-hosts", &hosts]);
    let (server, mut lines) = (Process::spawn(&mut command, folder.join("dnsmasq.log"))?, BTreeMap::new());
    let line = |pod: Value| {
        let fields = ["/status/podIP", "/spec/hostname", "/spec/subdomain", "/metadata/namespace"];
        let [address, host, service, namespace] = fields.map(|field| pod.pointer(field).and_then(Value::as_str));
        Some(format!("{} {}.{}.{}.svc\n", address?, host?, service?, namespace?))
    };
    let mut visit = |name: &str, pod: Option<Value>| {
        let line = pod.and_then(line).unwrap_or_default();
        if lines.insert(name.to_owned(), line.clone()).unwrap_or_default() != line {
            fs::write(&hosts, lines.values().cloned().collect::<String>()).ok()?;
            server.signal("HUP");
        }
        None::<()>
    };
    loop {
        let _ = api.follow("Pod", &mut visit).await;
    }
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let [said, complaint] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{said}{complaint}");
    Ok(said)
}
