//! `corten tenants`: backup and restore.

use std::{
    fs::{self, File},
    io::{BufReader, BufWriter},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use corten_api::Key;
use corten_tenants::backup::Session;

use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Tenants {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a tenant's data and CAs in one file, while it runs
    Backup {
        /// The TenantControlPlane
        name: String,
        /// Where to save it. The file gives full access to the tenant, and is not encrypted
        file: PathBuf,
        /// The tenant's namespace [default: the context's]
        #[arg(short, long)]
        namespace: Option<String>,
        #[command(flatten)]
        reach: Reach,
    },
    /// Bring a tenant back from such a file, under its own namespace and name
    Restore {
        /// A file from `corten tenants backup`
        file: PathBuf,
        /// Put it in this DataStore instead of the one that it was in
        #[arg(long, value_name = "NAME")]
        datastore: Option<String>,
        /// Replace the data and CAs of the tenant if it exists. It must be scaled to zero
        #[arg(long)]
        overwrite: bool,
        #[command(flatten)]
        reach: Reach,
    },
}

#[derive(clap::Args)]
struct Reach {
    /// Dial etcd here instead of at the DataStore's endpoints, as after `kubectl port-forward`
    #[arg(long, value_name = "HOST:PORT")]
    etcd: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Tenants {
    pub async fn execute(self) -> Result<()> {
        let (Action::Backup { reach, .. } | Action::Restore { reach, .. }) = &self.action;
        let (kube, usual_namespace) = reach.connection.open().await?;
        let session = Session { kube: &kube, endpoints: &reach.etcd };
        match &self.action {
            Action::Backup { name, file, namespace, .. } => {
                let tenant = Key::new(namespace.as_ref().unwrap_or(&usual_namespace), name);
                eprintln!("Saved {} keys of {tenant} in {}", save(&session, &tenant, file).await?, file.display());
            }
            Action::Restore { file, datastore, overwrite, .. } => {
                let open =
                    || Ok(BufReader::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?));
                let (tenant, count) = session.restore(open, datastore.as_deref(), *overwrite).await?;
                eprintln!("Restored {count} keys of {tenant}. If you scaled it to zero, scale it up again");
            }
        }
        Ok(())
    }
}

/// An earlier backup of the same name is replaced only by a whole one.
async fn save(session: &Session<'_>, tenant: &Key, file: &Path) -> Result<u64> {
    let partial = file.with_added_extension(format!("partial-{}", std::process::id()));
    let created = File::options().write(true).create_new(true).mode(0o600).open(&partial);
    let mut out = BufWriter::new(created.with_context(|| format!("cannot write {}", file.display()))?);
    let saved = async {
        let count = session.back_up(tenant, &mut out).await?;
        out.into_inner()?.sync_all()?;
        fs::rename(&partial, file)?;
        Ok(count)
    };
    saved.await.inspect_err(|_: &anyhow::Error| drop(fs::remove_file(&partial)))
}
