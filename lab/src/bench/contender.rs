//! The programs that a benchmark runs: corten, or the Go providers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use corten_lab::{
    Lab, Process, Tier, free_port,
    kubernetes::{cluster_api::establish, documents},
    manager::Launch,
    pki::Pair,
    scratch,
};
use serde_json::json;

/// Each is given to a peer whose help names it.
const TUNING: [&str; 7] = [
    "--kube-api-qps=5000",
    "--kube-api-burst=10000",
    "--clustercache-client-qps=5000",
    "--clustercache-client-burst=10000",
    "--skip-crd-migration-phases=StorageVersionMigration",
    "--skip-crd-migration-phases=CleanupManagedFields",
    "--diagnostics-address=0",
];

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Corten,
    /// Folders, each with a program `manager` and its `config/crd/bases`.
    Peer(&'a [PathBuf]),
}

impl Contender<'_> {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Corten)
    }

    /// Says what is about to be measured.
    pub async fn lab(self, tier: Tier, corten: &Path, work: String) -> Result<Site> {
        println!("{work}: {}", if self.is_ours() { "corten" } else { "the peer" });
        let Self::Peer(folders) = self else {
            return Ok(Site { lab: Lab::start(tier, corten).await?.into(), _collector: None });
        };
        let (lab, mut crds) = (Lab::blank(tier, corten).await?, Vec::new());
        for folder in folders {
            for file in fs::read_dir(folder.join("config/crd/bases")).context("a peer has no CRDs")? {
                crds.extend(documents(&fs::read_to_string(file?.path())?));
            }
        }
        // It runs with no webhooks, and so with no conversion.
        for version in crds.iter_mut().flat_map(|crd| crd["spec"]["versions"].as_array_mut()).flatten() {
            version["served"] = json!(version["storage"] == true);
        }
        establish(&lab.admin.api(""), crds).await?;
        Ok(Site { _collector: Some(lab.collect_garbage()?), lab: lab.into() })
    }

    pub async fn start(self, lab: &Lab) -> Result<Vec<Process>> {
        match self {
            Self::Corten => Ok(vec![launch(lab)?.start().await?.process]),
            Self::Peer(folders) => folders.iter().map(|folder| start_peer(lab, &folder.join("manager"))).collect(),
        }
    }
}

pub struct Site {
    pub lab: Arc<Lab>,
    _collector: Option<Process>,
}

pub fn launch(lab: &Lab) -> Result<Launch> {
    Ok(Launch::new(lab, &lab.service_account)?.serving_webhooks(lab))
}

fn start_peer(lab: &Lab, program: &Path) -> Result<Process> {
    let (folder, serving) = (scratch("peer")?, Pair::authority()?.sign(&[])?);
    fs::write(folder.join("tls.crt"), serving.certificate)?;
    fs::write(folder.join("tls.key"), serving.key)?;
    let help =
        Command::new(program).arg("--help").output().with_context(|| format!("cannot run {}", program.display()))?;
    let help = String::from_utf8([help.stdout, help.stderr].concat())?;
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", &lab.kubeconfig).arg("--webhook-cert-dir").arg(&folder);
    command.args([format!("--webhook-port={}", free_port()), format!("--health-addr=127.0.0.1:{}", free_port())]);
    command.args(TUNING.iter().filter(|flag| flag.split_once('=').is_some_and(|(name, _)| help.contains(name))));
    Process::spawn(&mut command, folder.join("peer.log"))
}
