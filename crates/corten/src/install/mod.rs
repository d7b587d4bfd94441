//! `corten install`: prints the manifests, or applies them and waits.

mod boot;
mod manifests;

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use corten_api::{
    Key, Resource,
    core::{CRD, Crd, Secret},
    crd::{Definition, MANAGED_BY},
    loose::{Any, Manifest},
    steward::DataStore,
};
use corten_controller::{DEFAULT_NAMESPACE, Kube, Leadership, duration};
use corten_tenants::managed_etcd;
use manifests::{DEPLOYMENT, Installation, NAME, Placement};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::{connection::Connection, provider::Choice};

#[derive(clap::Args)]
#[command(after_help = "If MAAS_ENDPOINT and MAAS_API_KEY are set, they are stored as the default MAAS credentials. \
                        --print never includes them.")]
pub struct Install {
    #[command(flatten)]
    choice: Choice,
    /// The manager's container image
    #[arg(long, value_name = "REF", required_unless_present_any = ["webhook_url", "print"])]
    image: Option<String>,
    /// Install no Deployment: the manager runs outside the cluster, and the API server reaches it here
    #[arg(long, value_name = "URL", conflicts_with = "image", value_parser = webhook_url)]
    webhook_url: Option<String>,
    /// The manager's own namespace
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    system_namespace: String,
    /// Also install a three-member etcd for hosted control planes, as the DataStore `default`
    #[arg(long)]
    datastore: bool,
    /// That etcd's image
    #[arg(long, value_name = "REF", default_value = managed_etcd::DEFAULT_IMAGE, requires = "datastore")]
    datastore_image: String,
    /// The size of each of its volumes
    #[arg(long, value_name = "QUANTITY", default_value = "20Gi", requires = "datastore")]
    datastore_size: String,
    /// The StorageClass of its volumes [default: the cluster's default]
    #[arg(long, value_name = "NAME", requires = "datastore")]
    datastore_storage_class: Option<String>,
    /// Write the YAML to standard output instead; needs no cluster
    #[arg(long)]
    print: bool,
    /// How long to wait for everything to be ready
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
    /// Further flags for `corten run`. The ConfigMap corten-files, if you make one, is at /etc/corten
    #[arg(last = true, value_name = "FLAGS", conflicts_with = "webhook_url")]
    manager_flags: Vec<String>,
    #[command(flatten)]
    boot: boot::Exposure,
}

fn webhook_url(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.path() == "/" && url.query().is_none());
    Ok(url.ok_or("expected https://HOST:PORT, with the manager's --webhook-port")?.origin().ascii_serialization())
}

impl Install {
    pub async fn execute(self) -> Result<()> {
        let placement = match self.webhook_url {
            Some(webhook_url) => Placement::Outside { webhook_url },
            None => Placement::InCluster {
                image: self.image.unwrap_or_else(|| concat!("corten:v", env!("CARGO_PKG_VERSION")).into()),
                flags: self.manager_flags,
                boot: self.boot.clone(),
            },
        };
        let mut installation =
            Installation { namespace: self.system_namespace, providers: self.choice.descriptions(), placement };
        let kube = if self.print {
            None
        } else {
            Some(Kube::new(self.connection.config().await?, Leadership::uncontested())?)
        };
        if let Some(kube) = kube.as_ref().filter(|_| !self.choice.is_explicit()) {
            leave_out_foreign_engines(kube, &mut installation).await?;
        }
        let mut manifests = installation.manifests()?;
        if self.datastore {
            let has_tenants = installation.providers.iter().any(|provider| provider.name == "tenants");
            ensure!(has_tenants, "--datastore needs the provider `tenants`");
            let (namespace, storage_class) = (&installation.namespace, self.datastore_storage_class.as_deref());
            let options = managed_etcd::Options {
                namespace,
                image: &self.datastore_image,
                size: &self.datastore_size,
                storage_class,
            };
            manifests.extend(
                managed_etcd::manifests(&options).into_iter().map(|it| it.labelled(MANAGED_BY.0, MANAGED_BY.1)),
            );
        }
        let Some(kube) = kube else { return print(&manifests) };
        // Before the Deployment, and after the namespace.
        manifests.splice(1..1, secrets_from_environment(&installation)?);

        refuse_foreign_crds(&kube, &installation).await?;
        if self.datastore
            && let Some(present) = kube.get::<Any>(DataStore::KIND, &Key::new("", "default")).await?
        {
            ensure!(
                present.metadata.label(MANAGED_BY.0) == Some(MANAGED_BY.1),
                "there is already a DataStore `default`; leave --datastore out"
            );
        }
        let deployment = Key::new(&installation.namespace, NAME);
        if matches!(installation.placement, Placement::Outside { .. })
            && kube.get::<IgnoredAny>(DEPLOYMENT, &deployment).await?.is_some()
        {
            bail!(
                "a manager already runs in the cluster; first `kubectl -n {} delete deployment {NAME}`",
                deployment.namespace()
            );
        }
        let deadline = Instant::now() + self.timeout;
        for manifest in &manifests {
            kube.apply::<IgnoredAny>(manifest).await.with_context(|| format!("cannot apply {manifest}"))?;
            eprintln!("applied {manifest}");
            // Later manifests may be of this kind.
            if manifest.kind == CRD {
                wait_for(&kube, manifest, deadline).await?;
            }
        }
        for manifest in manifests.iter().filter(|manifest| manifest.kind == DEPLOYMENT) {
            wait_for(&kube, manifest, deadline).await?;
        }
        match installation.placement {
            Placement::InCluster { .. } => {
                eprintln!("corten is running in namespace {}", installation.namespace);
                if !self.boot.is_given() && installation.providers.iter().any(|provider| provider.boots_servers) {
                    eprintln!("To boot servers through their BMCs, install again with --boot-address");
                }
            }
            Placement::Outside { webhook_url } => {
                eprintln!("Installed. Now start `corten run` where {webhook_url} reaches it")
            }
        }
        Ok(())
    }
}

fn print(manifests: &[Manifest]) -> Result<()> {
    let objects: Vec<_> = manifests.iter().map(|manifest| &manifest.object).collect();
    match std::io::stdout().write_all(serde_saphyr::to_string_multiple(&objects)?.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn secrets_from_environment(installation: &Installation) -> Result<Vec<Manifest>> {
    let mut secrets = Vec::new();
    for (name, keys) in installation.providers.iter().filter_map(|provider| provider.secret_from_environment) {
        let values: Vec<_> = keys
            .iter()
            .filter_map(|key| Some((key, std::env::var(key).ok().filter(|value| !value.is_empty())?)))
            .collect();
        if !values.is_empty() {
            ensure!(values.len() == keys.len(), "set all of {}, or none", keys.join(" and "));
            let secret = values.into_iter().fold(Secret::default(), |secret, (key, value)| secret.with(key, value));
            secrets.push(installation.manifest(Secret::KIND, name, json!({ "data": secret.data })));
        }
    }
    Ok(secrets)
}

/// The CRDs of these kinds that exist, and that corten did not install.
pub async fn foreign_crds(kube: &Kube, definitions: impl IntoIterator<Item = &Definition>) -> Result<Vec<String>> {
    let mut foreign = Vec::new();
    for name in definitions.into_iter().map(|definition| definition.kind.crd_name()) {
        let present = kube.get::<Crd>(CRD, &Key::new("", &name)).await.context("cannot read the cluster's CRDs")?;
        foreign.extend(present.filter(|crd| crd.metadata.label(MANAGED_BY.0) != Some(MANAGED_BY.1)).map(|_| name));
    }
    Ok(foreign)
}

/// Our providers then work beside the operator that is there.
async fn leave_out_foreign_engines(kube: &Kube, installation: &mut Installation) -> Result<()> {
    for provider in std::mem::take(&mut installation.providers) {
        match foreign_crds(kube, provider.definitions.iter().filter(|_| provider.is_engine)).await?.first() {
            Some(crd) => eprintln!("leaving out `{}`, since the CRD {crd} is another operator's", provider.name),
            None => installation.providers.push(provider),
        }
    }
    Ok(())
}

/// Another provider's controller may be running on those kinds, and two must never manage the same servers.
async fn refuse_foreign_crds(kube: &Kube, installation: &Installation) -> Result<()> {
    let foreign = foreign_crds(kube, installation.providers.iter().flat_map(|provider| &provider.definitions)).await?;
    ensure!(
        foreign.is_empty(),
        "nothing was installed, because these CRDs belong to another provider:\n  {}\n\
         Leave that provider out with --providers. Do not delete its CRDs while they hold objects: that deletes the objects.",
        foreign.join("\n  ")
    );
    Ok(())
}

async fn wait_for(kube: &Kube, manifest: &Manifest, deadline: Instant) -> Result<()> {
    let is_deployment = manifest.kind == DEPLOYMENT;
    if is_deployment {
        eprintln!("waiting for {manifest}");
    }
    loop {
        let object = kube.get::<Value>(manifest.kind, &manifest.key()).await?.unwrap_or_default();
        if if is_deployment { has_rolled_out(&object) } else { is_established(&object) } {
            return Ok(());
        }
        if Instant::now() > deadline {
            let hint = format!(
                "; see `kubectl -n {} describe pods`, and check that --image can be pulled",
                manifest.key().namespace()
            );
            bail!("{manifest} is not ready{}", if is_deployment { &hint } else { "" });
        }
        sleep(Duration::from_millis(if is_deployment { 500 } else { 10 })).await;
    }
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

fn has_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|count| wanted.is_u64() && status[count] == *wanted)
}
