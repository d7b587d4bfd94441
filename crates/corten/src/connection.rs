//! Finds the management cluster the way kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result};
use corten_controller::{Kube, Leadership};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

#[derive(clap::Args)]
pub struct Connection {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
}

/// A connection, and the namespace to work in.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Scope {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Scope {
    /// The namespace is empty for all of them.
    pub async fn open(&self) -> Result<(Kube, String)> {
        let (kube, usual) = self.connection.open().await?;
        Ok((kube, if self.all_namespaces { String::new() } else { self.namespace.clone().unwrap_or(usual) }))
    }
}

impl Connection {
    /// For a command, which holds no Lease.
    pub async fn kube(&self) -> Result<Kube> {
        Ok(self.open().await?.0)
    }

    /// Also returns the context's namespace.
    pub async fn open(&self) -> Result<(Kube, String)> {
        let config = self.config().await?;
        let namespace = config.default_namespace.clone();
        Ok((Kube::new(config, Leadership::uncontested())?, namespace))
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
