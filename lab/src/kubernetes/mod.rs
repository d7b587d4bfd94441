//! A management cluster with corten installed.

mod api;
pub mod cluster_api;
mod control_plane;
mod kinds;
mod proxy;

use std::{
    path::{Path, PathBuf},
    process::Output,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
pub use api::{Access, Api, documents};
pub(crate) use control_plane::{ApiServer, Etcd};
pub(crate) use proxy::Proxy;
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
        static LABS: [OnceCell<Result<Arc<Lab>, String>>; 3] = [const { OnceCell::const_new() }; 3];
        let start = async || {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || {
                let started = BACKGROUND
                    .block_on(async { Self::start(tier, corten.as_ref()).await?.with_webhook_server().await });
                let _ = sender.send(started.map(Arc::new).map_err(|error| format!("{error:#}")));
            });
            receiver.await.unwrap_or_else(|_| Err("see the panic above".into()))
        };
        LABS[tier as usize]
            .get_or_init(start)
            .await
            .clone()
            .unwrap_or_else(|error| panic!("the lab did not start: {error}"))
    }

    pub async fn start(tier: Tier, corten: &Path) -> Result<Self> {
        let (authority, etcd, network) = (Pair::authority()?, Etcd::start().await?, Network::start().await?);
        let server = ApiServer::start(etcd.clone(), &authority, "localhost").await?;
        let (admin, api) = (server.admin.clone(), server.admin.api("corten-system"));
        let processes = match tier {
            Tier::Api | Tier::Operator => cluster_api::install_crds(&api, "v1beta2").await.map(|()| Vec::new())?,
            Tier::Cluster => cluster_api::start_managers(&api, &authority, &network.url).await?,
        };
        if tier == Tier::Operator {
            crate::operator::install_crd(&api).await?;
        }
        let mut lab = Self {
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
        };
        let installed = lab.install().await?;
        ensure!(installed.status.success(), "corten install failed: {}", String::from_utf8_lossy(&installed.stderr));
        lab._processes.push(lab.run_controllers("garbagecollector,namespace,clusterrole-aggregation")?);

        let request = json!({ "spec": { "expirationSeconds": 7 * 24 * 3600 } });
        let (issued, _) = api
            .send(Method::POST, &format!("{}/corten/token", api.path("ServiceAccount")), "application/json", &request)
            .await?;
        lab.service_account.token = issued["status"]["token"].as_str().context("no token was issued")?.into();
        Ok(lab)
    }

    async fn with_webhook_server(mut self) -> Result<Self> {
        let launch =
            Launch::new(&self, &self.service_account)?.serving_webhooks(&self).args(["--namespace=corten-system"]);
        self.webhook_server = Some(launch.start().await?);
        Ok(self)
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
