//! `corten images`: what a site with no internet must copy.

use anyhow::{Result, anyhow};
use corten_api::steward::Version;
use corten_tenants::managed_etcd;

/// The manager's image is the user's to push, so this names no registry that exists.
pub const OWN: &str = concat!("localhost/corten:v", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(after_help = "Example:\n  corten images --kubernetes-version v1.34.3 --registry mirror.example |\n    \
                        while read from to; do crane copy $from $to; done")]
pub struct Images {
    /// The manager's image
    #[arg(long, value_name = "REF", default_value = OWN)]
    image: String,
    /// The versions that your hosted control planes run
    #[arg(long, value_name = "VERSION,…", value_delimiter = ',')]
    kubernetes_version: Vec<Version>,
    /// After each, print its name in this registry
    #[arg(long, value_name = "HOST[/PATH]")]
    registry: Option<String>,
}

impl Images {
    pub fn execute(self) -> Result<()> {
        let mut all = std::collections::BTreeSet::from([self.image, managed_etcd::DEFAULT_IMAGE.into()]);
        for version in &self.kubernetes_version {
            all.extend(corten_tenants::images(version).map_err(|why| anyhow!(why))?);
        }
        for image in all {
            let copy = self.registry.iter().map(|registry| format!(" {}", relocated(&image, registry)));
            println!("{image}{}", String::from_iter(copy));
        }
        if self.kubernetes_version.is_empty() {
            eprintln!("For the images of hosted control planes, add --kubernetes-version");
        }
        Ok(())
    }
}

/// The registry, which is empty for Docker Hub's short names, and the rest.
pub fn split(image: &str) -> (&str, &str) {
    image.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost").unwrap_or(("", image))
}

pub fn relocated(image: &str, registry: &str) -> String {
    format!("{}/{}", registry.trim_end_matches('/'), split(image).1)
}
