//! Builds a cluster through Cluster API's real managers, and shows it happening.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use corten_lab::{
    Lab, PATIENCE, Tier,
    clusterctl::{HOSTED_VARIABLES, beskar7_variables, metal3_variables},
    hosting::{DataStore, Hosting},
    kubernetes::documents,
    maas::{self, Maas},
    manager::{Launch, Manager},
    rack::{Profile, Rack},
    tools,
};

const VENDORS: [&str; 5] = ["idrac9", "ilo5", "megarac", "x13", "xcc"];

/// Build a cluster in the lab, with live progress
#[derive(clap::Args)]
pub struct Demo {
    /// What to build it on
    #[arg(value_enum, default_value = "maas")]
    hardware: Hardware,
    /// Leave it running until Ctrl-C, print its kubeconfig, and run each new build of corten in it
    #[arg(long)]
    keep: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Hardware {
    Maas,
    Metal3,
    Beskar7,
    /// A hosted control plane, with workers on MAAS
    Hosted,
}

impl Demo {
    pub async fn run(self, corten: &Path) -> Result<()> {
        let started = Instant::now();
        let say = |text: &str| eprintln!("{:>4}s  {text}", started.elapsed().as_secs());
        say("Starting etcd, kube-apiserver and Cluster API's managers, then `corten install`");
        let lab = Arc::new(Lab::start(Tier::Cluster, corten).await?);

        say("Starting five simulated servers, then `corten run`");
        let api = lab.admin.api("default");
        let (maas, rack) = (Maas::start(Some(lab.clone())).await?, Rack::start(&lab, &api).await?);
        let launch = Launch::new(&lab, &lab.service_account)?.serving_webhooks(&lab).args(["--maas-poll-interval=1s"]);
        let launch = rack.serve_boots(launch)?.env("MAAS_ENDPOINT", &maas.url).env("MAAS_API_KEY", &maas::key("admin"));
        let manager = launch.start().await?;

        let mut _hosting = None;
        let flags = ["--target-namespace=default", "--worker-machine-count=2"];
        let (source, objects) = match self.hardware {
            Hardware::Maas => {
                maas.add_servers(5);
                let source = "templates/clusterclass-maas.yaml";
                (source, documents(&std::fs::read_to_string(tools::project(source))?))
            }
            Hardware::Metal3 => {
                for vendor in VENDORS {
                    rack.add_host(&format!("host-{vendor}"), Profile::named(vendor), |_| {}).await;
                }
                (
                    "templates/metal3/cluster-template.yaml",
                    lab.generate("metal3", "demo", &metal3_variables(&rack.images), &flags).await?,
                )
            }
            Hardware::Beskar7 => {
                for vendor in VENDORS {
                    rack.add_physical_host(&format!("host-{vendor}"), Profile::named(vendor), |_| {}).await;
                }
                let variables = beskar7_variables(&rack.images, "198.51.100.5");
                ("templates/beskar7/cluster-template.yaml", lab.generate("beskar7", "demo", &variables, &flags).await?)
            }
            Hardware::Hosted => {
                maas.add_servers(5);
                let store = DataStore::protected().await?;
                api.try_apply(&store.object("default"), "").await?;
                _hosting = Some((store, Hosting::balancing(lab.clone(), api.clone()).with_pods()));
                let flags = [&flags[..], &["--flavor=hosted"]].concat();
                (
                    "templates/maas/cluster-template-hosted.yaml",
                    lab.generate("maas", "demo", HOSTED_VARIABLES, &flags).await?,
                )
            }
        };
        say(&format!("Applying {source}: a control plane and two workers"));
        for object in objects {
            api.try_apply(&object, "").await?;
        }
        let patience = format!("--timeout={}s", PATIENCE.as_secs());
        let mut status = lab.command();
        status.envs(std::env::vars().filter(|(name, _)| ["TERM", "NO_COLOR"].contains(&name.as_str())));
        let came_up = status.args(["status", "--watch", "--wait", &patience]).status().await?.success();
        ensure!(came_up, "the cluster did not come up; the lines above say what it waits for");
        say("Every Machine is ready. Simulated servers run no pods, so Cluster API misses etcd on them");

        if self.keep {
            println!("export KUBECONFIG={}", lab.kubeconfig);
            println!(
                "export PATH={}:{}:$PATH",
                tools::folder().join("bin").display(),
                corten.parent().unwrap_or(corten).display()
            );
            if matches!(self.hardware, Hardware::Maas | Hardware::Hosted) {
                println!("export MAAS_ENDPOINT={} MAAS_API_KEY={}", maas.url, maas::key("admin"));
            }
            say("Use those in another shell, and try `corten status` or `corten doctor`. Ctrl-C stops the lab");
            say(&format!("The manager logs to {}, and is replaced after each `cargo build`", launch.log.display()));
            tokio::select! {
                stopped = tokio::signal::ctrl_c() => stopped?,
                () = follow_builds(&lab, &launch, manager, say) => {}
            }
        }
        Ok(())
    }
}

/// A build that does not start leaves the lab as it is, for the next.
async fn follow_builds(lab: &Lab, launch: &Launch, manager: Manager, say: impl Fn(&str)) {
    let built = || lab.corten.metadata().and_then(|file| file.modified()).ok();
    let (mut running, mut manager) = (built(), Some(manager));
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if built().is_some() && built() != running {
            (running, _) = (built(), manager.take());
            let start = async {
                let installed = lab.install().await?;
                ensure!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
                launch.start().await
            };
            manager = start.await.inspect_err(|error| say(&format!("{error:#}"))).ok();
            manager.iter().for_each(|_| say("The new build is installed, and runs"));
        }
    }
}
