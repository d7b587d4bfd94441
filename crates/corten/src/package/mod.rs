//! `corten package`: the manifests of `corten install`, in the forms that clusterctl and Helm take. Each is generated
//! with stand-ins for what the user chooses, and those are then replaced by the tool's own variables.

mod clusterctl;
mod helm;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use corten_api::{loose::Manifest, to_yaml};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BOOT_ADDRESS: &str = "192.0.2.77";

/// Paths and their contents.
type Files = Vec<(String, String)>;

#[derive(clap::Args)]
pub struct Package {
    folder: PathBuf,
    /// Where users will find the manager's image
    #[arg(long, value_name = "REF", default_value = crate::images::OWN)]
    image: String,
}

impl Package {
    pub fn execute(self) -> Result<()> {
        for (path, content) in clusterctl::files(&self.image)?.into_iter().chain(helm::files(&self.image)?) {
            let path = self.folder.join(path);
            let written =
                fs::create_dir_all(path.parent().unwrap_or(&self.folder)).and_then(|()| fs::write(&path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn yaml(manifests: &[Manifest]) -> String {
    manifests.iter().map(|manifest| format!("---\n{}", to_yaml(&manifest.object))).collect()
}

/// Each as JSON on one line after `start`, where a stand-in is always in quotes.
fn lines(manifests: &[Manifest], start: &str) -> String {
    manifests.iter().map(|manifest| format!("---\n{start}{}\n", manifest.object)).collect()
}
