//! `corten uninstall`: stops the manager and takes its rights away. Objects, Secrets and data all stay, so that a later
//! installation carries on.

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use corten_api::{
    Key, Resource,
    core::{CRD, NAMESPACE},
    loose::{Any, SERVICE_ACCOUNT, Service},
};
use corten_controller::DEFAULT_NAMESPACE;

use crate::{
    connection::Connection,
    install::{
        manifests::{BOOT_SERVICE, Installation, NAME, Placement},
        monitoring, other_installer,
    },
    provider::Provider,
};

#[derive(clap::Args)]
pub struct Uninstall {
    /// The manager's own namespace
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    system_namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl Uninstall {
    pub async fn execute(self) -> Result<()> {
        let (kube, namespace) = (self.connection.kube().await?, self.system_namespace);
        match kube.get::<Any>(SERVICE_ACCOUNT, &Key::new(&namespace, NAME)).await? {
            None => bail!("corten is not installed in namespace {namespace}; see --system-namespace"),
            Some(ref account) if let Some(tool) = other_installer(&account.metadata) => {
                bail!("{tool} installed corten; remove it with that")
            }
            Some(_) => {}
        }
        let installation = Installation {
            namespace,
            providers: Provider::value_variants().iter().map(|provider| provider.describe()).collect(),
            placement: Placement::InCluster { image: String::new(), flags: Vec::new(), boot: Default::default() },
            short_name: None,
        };
        let boot = installation.manifest(Service::KIND, BOOT_SERVICE, serde_json::json!({}));
        let all = installation.manifests()?.into_iter().chain(monitoring::manifests(&installation)?).chain([boot]);
        // The service account is the last, so that a second try finds it.
        for manifest in all.rev().filter(|manifest| ![CRD, NAMESPACE].contains(&manifest.kind)) {
            let present = kube.get::<Any>(manifest.kind, &manifest.key()).await?;
            if let Some(ours) = present.filter(|it| other_installer(&it.metadata).is_none()) {
                kube.delete(manifest.kind, &ours.metadata)
                    .await
                    .with_context(|| format!("cannot delete {manifest}"))?;
                eprintln!("deleted {manifest}");
            }
        }
        eprintln!("The CRDs stay, and so does namespace {} with its Secrets and any etcd", installation.namespace);
        Ok(())
    }
}
