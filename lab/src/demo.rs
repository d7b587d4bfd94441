//! Builds a cluster through Cluster API's real managers, and shows it happening.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use corten_lab::{
    Api, Lab, PATIENCE, Tier, condition,
    maas::{self, Maas},
    manager::Launch,
    name, reason, tools,
};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::Value;

const MACHINES: usize = 3;

/// Build a cluster in the lab, with live progress
#[derive(clap::Args)]
pub struct Demo {
    /// Leave it running until Ctrl-C, and print its kubeconfig
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub async fn run(self, corten: &Path) -> Result<()> {
        let mut view = View::new();
        view.say("Starting etcd, kube-apiserver and Cluster API's managers, then `corten install`");
        let lab = Arc::new(Lab::start(Tier::Cluster, corten).await?);

        view.say("Starting a simulated MAAS with five servers, then `corten run`");
        let maas = Maas::start(Some(lab.clone())).await?;
        maas.add_servers(5);
        let launch = Launch::new(&lab, &lab.service_account)?.serving_webhooks(&lab).args(["--maas-poll-interval=1s"]);
        let _manager = launch.env("MAAS_ENDPOINT", &maas.url).env("MAAS_API_KEY", &maas::key("admin")).start().await?;

        view.say("Applying templates/clusterclass-maas.yaml: one control plane machine and two workers");
        let api = lab.admin.api("default");
        api.apply_yaml(&std::fs::read_to_string(tools::project("templates/clusterclass-maas.yaml"))?).await;
        while !view.refresh(&api).await {
            if view.started.elapsed() > *PATIENCE {
                bail!("the cluster did not come up; the lines above say what it waits for");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        view.finish();
        view.say(&format!("All {MACHINES} Machines are Running"));

        if self.keep {
            println!("export KUBECONFIG={}", lab.kubeconfig);
            println!("export PATH={}:$PATH", tools::folder().join("bin").display());
            view.say("Use those in another shell, and try `kubectl get maasmachines`. Ctrl-C stops the lab");
            tokio::signal::ctrl_c().await?;
        }
        Ok(())
    }
}

/// A live table on a terminal; a line for each change anywhere else.
struct View {
    started: Instant,
    table: Option<MultiProgress>,
    rows: BTreeMap<String, (String, ProgressBar)>,
}

impl View {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            table: std::io::stderr().is_terminal().then(MultiProgress::new),
            rows: BTreeMap::new(),
        }
    }

    fn say(&self, text: &str) {
        eprintln!("{:>4.0}s  {text}", self.started.elapsed().as_secs_f64());
    }

    /// Returns whether every Machine is Running.
    async fn refresh(&mut self, api: &Api) -> bool {
        for cluster in api.list("MaasCluster").await {
            let state = match cluster["spec"]["controlPlaneEndpoint"]["host"].as_str() {
                Some(host) => format!(
                    "{host} -> {}",
                    cluster["status"]["network"]["addresses"][0].as_str().unwrap_or("no address yet")
                ),
                None => waiting_for(&cluster, "Ready"),
            };
            self.show(&format!("MaasCluster {}", name(&cluster)), state);
        }
        let (machines, servers) = (api.list("Machine").await, api.list("MaasMachine").await);
        for machine in &machines {
            let server = servers.iter().find(|server| name(server) == name(machine)).unwrap_or(&Value::Null);
            let state =
                match (machine["status"]["phase"].as_str(), reason(server, "Ready"), reason(server, "NodeLinked")) {
                    (Some("Running"), ..) => {
                        format!("Running on {}", server["status"]["hostname"].as_str().unwrap_or_default())
                    }
                    (_, "Ready", "NodeLinked") => {
                        "Its Node has the providerID; waiting for Cluster API to see it".into()
                    }
                    (_, "Ready", _) => format!("Deployed; {}", waiting_for(server, "NodeLinked")),
                    _ => waiting_for(server, "Ready"),
                };
            self.show(&format!("Machine {}", name(machine)), state);
        }
        machines.len() == MACHINES && machines.iter().all(|machine| machine["status"]["phase"] == "Running")
    }

    fn show(&mut self, object: &str, state: String) {
        let (shown, row) = self.rows.entry(object.into()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template("    {spinner}  {prefix:38} {wide_msg}").expect("a valid template");
            let row =
                self.table.as_ref().map_or_else(ProgressBar::hidden, |table| table.add(ProgressBar::new_spinner()));
            (String::new(), row.with_style(style).with_prefix(object.to_owned()))
        });
        row.set_message(state.clone());
        row.tick();
        if std::mem::replace(shown, state.clone()) != state && self.table.is_none() {
            self.say(&format!("{object:38} {state}"));
        }
    }

    fn finish(&self) {
        self.rows.values().for_each(|(_, row)| row.finish());
        if self.table.is_some() {
            eprintln!();
        }
    }
}

/// The first sentence of a condition's message.
fn waiting_for(object: &Value, kind: &str) -> String {
    let message = condition(object, kind)["message"].as_str().unwrap_or("Created");
    message.split(". ").next().unwrap_or(message).into()
}
