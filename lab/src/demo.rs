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
    Api, Lab, PATIENCE, Tier,
    clusterctl::{HOSTED_VARIABLES, beskar7_variables, metal3_variables},
    condition,
    hosting::{DataStore, Hosting},
    kubernetes::documents,
    maas::{self, Maas},
    manager::Launch,
    name,
    rack::{Profile, Rack},
    reason, tools,
};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::Value;

const VENDORS: [&str; 5] = ["idrac9", "ilo5", "megarac", "x13", "xcc"];

/// Build a cluster in the lab, with live progress
#[derive(clap::Args)]
pub struct Demo {
    /// What to build it on
    #[arg(value_enum, default_value = "maas")]
    hardware: Hardware,
    /// Leave it running until Ctrl-C, and print its kubeconfig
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
        let mut view = View::new();
        view.say("Starting etcd, kube-apiserver and Cluster API's managers, then `corten install`");
        let lab = Arc::new(Lab::start(Tier::Cluster, corten).await?);

        view.say("Starting five simulated servers, then `corten run`");
        let api = lab.admin.api("default");
        let (maas, rack) = (Maas::start(Some(lab.clone())).await?, Rack::start(&lab, &api).await?);
        let launch = Launch::new(&lab, &lab.service_account)?.serving_webhooks(&lab).args(["--maas-poll-interval=1s"]);
        let _manager = rack
            .serve_boots(launch)?
            .env("MAAS_ENDPOINT", &maas.url)
            .env("MAAS_API_KEY", &maas::key("admin"))
            .start()
            .await?;

        let mut hosting = None;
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
                hosting = Some((store, Hosting::balancing(lab.clone(), api.clone()).with_pods()));
                let flags = [&flags[..], &["--flavor=hosted"]].concat();
                (
                    "templates/maas/cluster-template-hosted.yaml",
                    lab.generate("maas", "demo", HOSTED_VARIABLES, &flags).await?,
                )
            }
        };
        let machines = if hosting.is_some() { 2 } else { 3 };
        view.say(&format!("Applying {source}: a control plane and two workers"));
        for object in objects {
            api.try_apply(&object, "").await?;
        }
        while view.refresh(&api, self.hardware).await < machines {
            if view.started.elapsed() > *PATIENCE {
                bail!("the cluster did not come up; the lines above say what it waits for");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        view.finish();
        view.say(&format!("All {machines} Machines are Running"));

        if self.keep {
            println!("export KUBECONFIG={}", lab.kubeconfig);
            println!("export PATH={}:$PATH", tools::folder().join("bin").display());
            if matches!(self.hardware, Hardware::Maas | Hardware::Hosted) {
                println!("export MAAS_ENDPOINT={} MAAS_API_KEY={}", maas.url, maas::key("admin"));
            }
            view.say("Use those in another shell, and try `kubectl get cluster-api`. Ctrl-C stops the lab");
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

    /// Returns how many Machines are Running.
    async fn refresh(&mut self, api: &Api, hardware: Hardware) -> usize {
        let prefix = match hardware {
            Hardware::Metal3 => "Metal3",
            Hardware::Beskar7 => "Beskar7",
            Hardware::Maas | Hardware::Hosted => "Maas",
        };
        for tenant in api.list("TenantControlPlane").await {
            let state = match (reason(&tenant, "Ready"), tenant["status"]["controlPlaneEndpoint"].as_str()) {
                ("Ready", Some(endpoint)) => format!("Serving at {endpoint}"),
                _ => waiting_for(&tenant, "Ready"),
            };
            self.show(&format!("Tenant {}", name(&tenant)), state);
        }
        for cluster in api.list(&format!("{prefix}Cluster")).await {
            let state = match (
                cluster["spec"]["controlPlaneEndpoint"]["host"].as_str(),
                cluster["status"]["network"]["addresses"][0].as_str(),
            ) {
                (Some(host), Some(address)) => format!("Endpoint {host} -> {address}"),
                (Some(host), None) => format!("Endpoint {host}"),
                (None, _) => waiting_for(&cluster, "Ready"),
            };
            self.show(&format!("{prefix}Cluster {}", name(&cluster)), state);
        }
        for host in [api.list("BareMetalHost").await, api.list("PhysicalHost").await].concat() {
            let state =
                host["status"]["provisioning"]["state"].as_str().or(host["status"]["state"].as_str()).unwrap_or("new");
            let doing = Some(waiting_for(&host, "Ready")).filter(|doing| !doing.is_empty());
            self.show(
                &format!("Host {}", name(&host)),
                doing.map_or(state.into(), |doing| format!("{state}: {doing}")),
            );
        }
        for address in api.list("IPAddress").await {
            self.show(
                &format!("IPAddress {}", name(&address)),
                format!("Given to {}", address["spec"]["claim"]["name"].as_str().unwrap_or_default()),
            );
        }
        let (machines, servers) = (api.list("Machine").await, api.list(&format!("{prefix}Machine")).await);
        for machine in &machines {
            let server = servers.iter().find(|server| name(server) == name(machine)).unwrap_or(&Value::Null);
            let state =
                match (machine["status"]["phase"].as_str(), reason(server, "Ready"), reason(server, "NodeLinked")) {
                    (Some("Running"), ..) => {
                        format!("Running on {}", server["spec"]["providerID"].as_str().unwrap_or_default())
                    }
                    (_, "Ready", "NodeLinked") => {
                        "Its Node has the providerID; waiting for Cluster API to see it".into()
                    }
                    (_, "Ready", _) => format!("Deployed; {}", waiting_for(server, "NodeLinked")),
                    _ => waiting_for(server, "Ready"),
                };
            self.show(&format!("Machine {}", name(machine)), state);
        }
        machines.iter().filter(|machine| machine["status"]["phase"] == "Running").count()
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
