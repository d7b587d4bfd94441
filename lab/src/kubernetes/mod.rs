//! A management cluster with corten installed.

mod api;
pub mod cluster_api;
mod control_plane;
pub mod kinds;
mod proxy;

use std::{
    path::{Path, PathBuf},
    process::Output,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
pub use api::{Access, Api, documents};
pub(crate) use control_plane::{ApiServer, Etcd};
pub use proxy::Proxy;
use reqwest::Method;
use serde_json::json;
use tokio::{process::Command, sync::OnceCell};

use crate::{
    BACKGROUND,
    manager::{Launch, Manager},
    network::Network,
    pki::Pair,
    process::{Process, free_port, scratch, write},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    /// The lab plays Cluster API.
    Api,
    /// Likewise, and also the Bare Metal Operator, in the place of corten's own engine.
    Operator,
    /// Cluster API's real managers run.
    Cluster,
}

type Shared = OnceCell<Result<Arc<Lab>, String>>;

pub struct Lab {
    pub tier: Tier,
    pub corten: PathBuf,
    pub admin: Access,
    /// An administrator's kubeconfig file.
    pub kubeconfig: String,
    /// corten's own service account.
    pub service_account: Access,
    /// Where the API server calls corten's webhooks.
    pub webhook_port: u16,
    pub(crate) etcd: Arc<Etcd>,
    pub(crate) network: Arc<Network>,
    server: ApiServer,
    _processes: Vec<Process>,
    webhook_server: Option<Manager>,
}

impl Lab {
    /// The one lab of a tier that all tests share. One manager serves its webhooks, and each test runs another.
    pub async fn shared(tier: Tier, corten: &'static str) -> Arc<Self> {
        static LABS: [Shared; 3] = [const { OnceCell::const_new() }; 3];
        Self::share(&LABS[tier as usize], tier, corten, None).await
    }

    /// A second management cluster of the cluster tier, which reaches the same servers.
    pub async fn twin(corten: &'static str) -> Arc<Self> {
        static TWIN: Shared = OnceCell::const_new();
        let network = Self::shared(Tier::Cluster, corten).await.network.clone();
        Self::share(&TWIN, Tier::Cluster, corten, Some(network)).await
    }

    async fn share(cell: &Shared, tier: Tier, corten: &'static str, network: Option<Arc<Network>>) -> Arc<Self> {
        let start = async || {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || {
                let started = BACKGROUND.block_on(async {
                    Self::on(network, tier, corten.as_ref()).await?.installed().await?.with_webhook_server().await
                });
                let _ = sender.send(started.map(Arc::new).map_err(|error| format!("{error:#}")));
            });
            receiver.await.unwrap_or_else(|_| Err("see the panic above".into()))
        };
        cell.get_or_init(start).await.clone().unwrap_or_else(|error| panic!("the lab did not start: {error}"))
    }

    pub async fn start(tier: Tier, corten: &Path) -> Result<Self> {
        Self::blank(tier, corten).await?.installed().await
    }

    /// Without corten.
    pub async fn blank(tier: Tier, corten: &Path) -> Result<Self> {
        Self::on(None, tier, corten).await
    }

    async fn on(network: Option<Arc<Network>>, tier: Tier, corten: &Path) -> Result<Self> {
        let (authority, etcd) = (Pair::authority()?, Etcd::start().await?);
        let network = if let Some(network) = network { network } else { Network::start().await? };
        let server = ApiServer::start(etcd.clone(), &authority, "localhost").await?;
        let (admin, api) = (server.admin.clone(), server.admin.api("corten-system"));
        let processes = match tier {
            Tier::Api | Tier::Operator => cluster_api::install_crds(&api, "v1beta2").await.map(|()| Vec::new())?,
            Tier::Cluster => cluster_api::start_managers(&api, &authority, &network.url).await?,
        };
        if tier == Tier::Operator {
            crate::operator::install_crd(&api).await?;
        }
        Ok(Self {
            tier,
            corten: corten.into(),
            kubeconfig: write(&scratch("admin")?, "kubeconfig", admin.kubeconfig())?,
            service_account: admin.clone(),
            admin,
            webhook_port: free_port(),
            etcd,
            network,
            server,
            _processes: processes,
            webhook_server: None,
        })
    }

    async fn installed(mut self) -> Result<Self> {
        let installed = self.install().await?;
        ensure!(installed.status.success(), "corten install failed: {}", String::from_utf8_lossy(&installed.stderr));
        self._processes.push(self.collect_garbage()?);
        self.service_account = self.sign_in().await?;
        Ok(self)
    }

    /// It finds new kinds only every 30 s, so start it after the CRDs.
    pub fn collect_garbage(&self) -> Result<Process> {
        self.run_controllers("garbagecollector,namespace,clusterrole-aggregation")
    }

    /// As corten's own service account.
    pub async fn sign_in(&self) -> Result<Access> {
        let (api, request) =
            (self.admin.api("corten-system"), json!({ "spec": { "expirationSeconds": 7 * 24 * 3600 } }));
        let path = format!("{}/corten/token", api.path("ServiceAccount"));
        let (issued, _) = api.send(Method::POST, &path, "application/json", &request).await?;
        Ok(Access {
            token: issued["status"]["token"].as_str().context("no token was issued")?.into(),
            ..self.admin.clone()
        })
    }

    /// Runs one of the lab's tools against this cluster, and returns what it prints.
    pub async fn tool(&self, program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Result<String> {
        let mut command = Command::new(crate::tools::program(program));
        command.env_clear().env("HOME", scratch("home")?).env("KUBECONFIG", &self.kubeconfig).kill_on_drop(true);
        command.envs([("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"), ("GOPROXY", "off")]).envs(variables.iter().copied());
        let output = command.args(arguments).output().await?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn with_webhook_server(mut self) -> Result<Self> {
        let launch =
            Launch::new(&self, &self.service_account)?.serving_webhooks(&self).args(["--namespace=corten-system"]);
        self.webhook_server = Some(launch.start().await?);
        Ok(self)
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        self.server.restart(async { Ok(()) }).await
    }

    /// A copy of etcd's data.
    pub async fn snapshot(&self) -> Result<PathBuf> {
        let copy = scratch("snapshot")?.join("data");
        self.server.restart(self.etcd.while_stopped("cp -a $0 $1", &copy)).await.map(|()| copy)
    }

    pub async fn go_back_to(&self, snapshot: &Path) -> Result<()> {
        self.server.restart(self.etcd.while_stopped("rm -r $0; cp -a $1 $0", snapshot)).await
    }

    pub async fn kubernetes_version(&self) -> String {
        let version = self.admin.api("").send(Method::GET, "/version", "", &json!(null)).await.expect("a version").0;
        version["gitVersion"].as_str().unwrap_or_default().into()
    }

    /// The HTTP proxy that leads to workload clusters.
    pub fn proxy(&self) -> &str {
        &self.network.url
    }

    /// `corten` with an administrator's kubeconfig and nothing else in its environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.corten);
        command.env_clear().env("KUBECONFIG", &self.kubeconfig).kill_on_drop(true);
        command
    }

    pub(crate) fn run_controllers(&self, controllers: &str) -> Result<Process> {
        self.server.run_controllers(controllers)
    }

    pub async fn install(&self) -> Result<Output> {
        self.install_with(&[]).await
    }

    pub async fn install_with(&self, flags: &[&str]) -> Result<Output> {
        let url = format!("--webhook-url=https://127.0.0.1:{}", self.webhook_port);
        self.command()
            .args(["install", &url])
            .args(flags)
            .output()
            .await
            .with_context(|| format!("cannot run {}", self.corten.display()))
    }
}
