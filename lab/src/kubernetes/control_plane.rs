//! The real etcd, kube-apiserver and kube-controller-manager.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_RSA_SHA256};

use super::Access;
use crate::{
    pki::Pair,
    process::{Process, free_port, scratch, write},
    tools,
};

/// Where pods find it.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

pub struct Etcd {
    url: String,
    data: PathBuf,
    process: Process,
    command: Mutex<Command>,
}

impl Etcd {
    pub async fn start() -> Result<Arc<Self>> {
        let (folder, url) = (scratch("etcd")?, format!("http://127.0.0.1:{}", free_port()));
        let mut command = Self::command(&folder, &url);
        let process = Process::spawn(&mut command, folder.join("etcd.log"))?;
        let etcd = Self { url, data: folder.join("data"), process, command: command.into() };
        etcd.ready().await.map(|()| Arc::new(etcd))
    }

    async fn ready(&self) -> Result<()> {
        self.process.ready(crate::http().build()?.get(format!("{}/health", self.url))).await
    }

    /// Stops it for as long as `script` runs, whose `$0` is its folder of data and whose `$1` is `other`.
    pub async fn while_stopped(&self, script: &str, other: &Path) -> Result<()> {
        self.process.restart(&mut self.command.lock(), || {
            ensure!(Command::new("sh").args(["-ec", script]).arg(&self.data).arg(other).status()?.success());
            Ok(())
        })?;
        self.ready().await
    }

    pub fn command(folder: &Path, url: &str) -> Command {
        let (mut command, peer) = (Command::new(tools::program("etcd")), format!("http://127.0.0.1:{}", free_port()));
        command.arg("--data-dir").arg(folder.join("data")).args([
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
            &format!("--listen-peer-urls={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
            &format!("--initial-cluster=default={peer}"),
            "--unsafe-no-fsync",
            "--log-level=error",
        ]);
        command
    }
}

pub struct ApiServer {
    pub admin: Access,
    pub port: u16,
    process: Process,
    command: Option<Mutex<Command>>,
    _etcd: Option<Arc<Etcd>>,
}

impl ApiServer {
    /// Serves loopback and `host` under `authority`, whose client certificates it accepts.
    pub async fn start(etcd: Arc<Etcd>, authority: &Pair, host: &str) -> Result<Self> {
        static SIGNING_KEY: LazyLock<String> =
            LazyLock::new(|| KeyPair::generate_for(&PKCS_RSA_SHA256).expect("an RSA key").serialize_pem());
        let (folder, port, token) = (scratch("apiserver")?, free_port(), format!("{:032x}", rand::random::<u128>()));
        let serving = authority.sign(&[host, SERVICE_ADDRESS])?;
        let signing_key = write(&folder, "sa.key", &*SIGNING_KEY)?;
        let mut command = Command::new(tools::program("kube-apiserver"));
        command.args([
            &format!("--etcd-servers={}", etcd.url),
            &format!("--etcd-prefix=/{port}"),
            &format!("--secure-port={port}"),
            &format!("--tls-cert-file={}", write(&folder, "tls.crt", serving.certificate)?),
            &format!("--tls-private-key-file={}", write(&folder, "tls.key", serving.key)?),
            &format!("--client-ca-file={}", write(&folder, "ca.crt", &authority.certificate)?),
            &format!("--token-auth-file={}", write(&folder, "tokens", format!("{token},admin,admin,system:masters"))?),
            &format!("--service-account-key-file={signing_key}"),
            &format!("--service-account-signing-key-file={signing_key}"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            // All of a proxy's watches share one connection.
            "--http2-max-streams-per-connection=10000",
            "--kubelet-preferred-address-types=InternalIP",
        ]);
        // Only a real kubelet needs the token that it mounts.
        command
            .args(std::env::var_os("LAB_HAS_PODS").is_none().then_some("--disable-admission-plugins=ServiceAccount"));
        let process = Process::spawn(command.env_clear(), folder.join("kube-apiserver.log"))?;
        let admin = Access {
            url: format!("https://127.0.0.1:{port}"),
            authority: authority.certificate.clone(),
            token,
            client: None,
            outage: Arc::default(),
        };
        process.ready(admin.api("").request(reqwest::Method::GET, "/readyz")).await?;
        Ok(Self { admin, port, process, command: Some(command.into()), _etcd: Some(etcd) })
    }

    /// The lab's own requests wait meanwhile.
    pub async fn restart(&self, meanwhile: impl Future<Output = Result<()>>) -> Result<()> {
        let _outage = self.admin.outage.write().await;
        self.process.signal("KILL");
        meanwhile.await?;
        self.process.restart(&mut self.command.as_ref().context("it is a pod's")?.lock(), || Ok(()))?;
        self.process.ready(self.admin.api("").request(reqwest::Method::GET, "/readyz")).await
    }

    pub fn running(process: Process, admin: Access, port: u16) -> Self {
        Self { admin, port, process, command: None, _etcd: None }
    }

    pub fn run_controllers(&self, controllers: &str) -> Result<Process> {
        let folder = scratch("controller-manager")?;
        let mut command = Command::new(tools::program("kube-controller-manager"));
        command.args([
            &format!("--kubeconfig={}", write(&folder, "kubeconfig", self.admin.kubeconfig())?),
            &format!("--controllers={controllers}"),
            &format!("--root-ca-file={}", write(&folder, "ca.crt", &self.admin.authority)?),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ]);
        Process::spawn(command.env_clear(), folder.join("kube-controller-manager.log"))
    }
}
