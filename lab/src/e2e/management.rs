//! A management cluster that can run the released image as a pod. Cluster API's managers stay local processes.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use corten_lab::{
    Api, Lab, Tier,
    metal::{ADDRESS, Workings, expose},
    tools,
};
use serde_json::json;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const IMAGE: &str = concat!("localhost/corten:v", env!("CARGO_PKG_VERSION"));

pub struct Management {
    pub lab: Arc<Lab>,
    pub api: Api,
    pub workings: Workings,
    /// The release.
    pub dist: PathBuf,
}

impl Management {
    /// Without corten.
    pub async fn start() -> Result<Self> {
        let dist = tools::folder().join("dist");
        let lab = Arc::new(Lab::blank(Tier::Cluster, &dist.join("corten")).await?);
        let (workings, api) = (Workings::start(&lab).await?, lab.admin.api("default"));
        workings.node.import(&dist.join(format!("corten-{VERSION}-image.tar")))?;
        let port = reqwest::Url::parse(&expose(&lab.admin.url).await?)?.port();
        let metadata = json!({ "name": "kubernetes", "labels": { "kubernetes.io/service-name": "kubernetes" } });
        let (ports, endpoints) = (json!([{ "name": "https", "port": port }]), json!([{ "addresses": [ADDRESS] }]));
        api.apply(json!({ "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": endpoints })).await;
        Ok(Self { lab, api, workings, dist })
    }

    /// Runs the released command line.
    pub async fn corten(&self, arguments: &[&str]) -> Result<()> {
        let ran = self.lab.command().args(arguments).output().await?;
        ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        Ok(())
    }
}
