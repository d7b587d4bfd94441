//! Finds the management cluster the way kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result};
use corten_controller::{Kube, Leadership};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

#[derive(clap::Args)]
pub struct Connection {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// For a command, which holds no Lease.
    pub async fn kube(&self) -> Result<Kube> {
        Ok(Kube::new(self.config().await?, Leadership::uncontested())?)
    }

    pub async fn config(&self) -> Result<Config> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path).with_context(|| format!("cannot use {}", path.display()))?,
            None => match Kubeconfig::read() {
                Ok(kubeconfig) => kubeconfig,
                Err(error) => {
                    return Config::incluster()
                        .or(Err(error))
                        .context("no management cluster; pass --kubeconfig or set KUBECONFIG");
                }
            },
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        // Like kubectl, never send a local API server's traffic to the site's proxy.
        if config.cluster_url.host().is_some_and(is_local) {
            config.proxy_url = None;
        }
        Ok(config)
    }
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
