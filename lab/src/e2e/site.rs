//! A manager whose boot server the servers in QEMU can reach.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, ensure};
use corten_lab::{
    Api, Lab, Tier,
    manager::{Launch, Manager},
    metal::{ADDRESS, output},
    rack::Rack,
    scratch, tools,
};
use serde_json::json;
use tokio::sync::Mutex;

pub struct Site {
    pub api: Api,
    pub rack: Rack,
    pub launch: Launch,
    pub manager: Mutex<Option<Manager>>,
    images: PathBuf,
    started: Instant,
}

impl Site {
    /// With a cluster `c` of this kind.
    pub async fn start(corten: &Path, kind: &str) -> Result<Self> {
        let (started, lab) = (Instant::now(), Arc::new(Lab::start(Tier::Api, corten).await?));
        let (api, images, boot) = (lab.admin.api("default"), scratch("images")?, tools::folder().join("boot.iso"));
        let size = fs::metadata(&boot)?.len();
        ensure!(size < 50_000_000, "the boot image has {size} bytes");
        eprintln!("The boot image has {:.1} MB", size as f64 / 1e6);

        let flags = [
            format!("--boot-address={ADDRESS}"),
            format!("--boot-image={}", boot.display()),
            format!("--image-folder={}", images.display()),
        ];
        let launch = Launch::new(&lab, &lab.service_account)?.serving_webhooks(&lab).args(flags);
        let launch = launch.args(["--tftp-port=69", "--proxy-dhcp", "--agent-linger=5s"]);
        let manager = Mutex::new(Some(launch.start().await?));
        let spec = json!({ "controlPlaneEndpoint": { "host": "vip.invalid" } });
        api.play_cluster(json!({ "kind": kind, "metadata": { "name": "c" }, "spec": spec }), json!({})).await;
        api.play_provisioned(kind, "c").await;
        Ok(Self { rack: Rack::start(&lab, &api).await?, api, launch, manager, images, started })
    }

    /// Has the manager serve a file of the tools' folder, and returns its URL.
    pub fn offer(&self, file: &str) -> Result<String> {
        output(Command::new("cp").arg("--update").arg(tools::folder().join(file)).arg(&self.images))?;
        Ok(format!("http://{ADDRESS}:6180/images/{}", file.rsplit('/').next().unwrap_or(file)))
    }

    pub fn say(&self, case: &str, text: &str) {
        eprintln!("{:>4.0}s  {case}: {text}", self.started.elapsed().as_secs_f64());
    }
}

/// The cases that are `wanted`, or all of them.
pub fn chosen<T>(all: Vec<T>, name: fn(&T) -> &'static str, wanted: &[String]) -> Result<Vec<T>> {
    let names: Vec<_> = all.iter().map(name).collect();
    ensure!(wanted.iter().all(|it| names.contains(&it.as_str())), "the cases are {}", names.join(", "));
    Ok(all.into_iter().filter(|case| wanted.is_empty() || wanted.iter().any(|it| it == name(case))).collect())
}
