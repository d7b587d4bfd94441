//! `corten check` and `corten render`: what the API server and the controllers would make of some files.

mod admit;
mod capacity;
mod documents;
mod groups;
mod maas;
mod metal3;
mod preview;
mod references;
mod report;
mod world;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use corten_controller::{DEFAULT_NAMESPACE, Kube};
use report::Report;
use world::World;

use crate::{
    connection::Connection,
    terminal::{self, count},
};

#[derive(clap::Args)]
struct Sources {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "filename")]
    files: Vec<PathBuf>,
    #[arg(short, long, hide = true)]
    filename: Vec<PathBuf>,
    /// Also go by what the cluster and MAAS have now
    #[arg(long)]
    live: bool,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten, next_help_heading = "With --live")]
    connection: Connection,
}

impl Sources {
    async fn load(&self, report: &mut Report) -> Result<(World, Option<Kube>)> {
        let (kube, usual) = if self.live { Some(self.connection.open().await?) } else { None }.unzip();
        let namespace = self.namespace.clone().or(usual);
        let documents = documents::read(&[&self.files[..], &self.filename].concat(), report)?;
        let mut world = World::new(admit::all(documents, namespace.as_deref(), report), namespace, report);
        if let Some(kube) = &kube {
            world.add_live(kube).await?;
        }
        Ok((world, kube))
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if an object would be refused, or cannot work with the others. Warnings do not fail.

Examples:
  corten check cluster.yaml hosts/
  clusterctl generate cluster prod | corten check --live -"
)]
pub struct Check {
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Findings,
    #[command(flatten)]
    sources: Sources,
    /// The manager's own namespace, which has the default MAAS credentials
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    system_namespace: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Findings {
    Text,
    Json,
}

impl Check {
    pub async fn execute(self) -> Result<()> {
        let mut report = Report::default();
        let (world, kube) = self.sources.load(&mut report).await?;
        let groups = groups::find(&world);
        references::check(&world, &groups, &mut report);
        references::check_bmcs(&world, &mut report);
        metal3::check(&world, &groups, &mut report);
        capacity::check_physical_hosts(&world, &groups, &mut report);
        if let Some(kube) = &kube {
            maas::check(kube, &self.system_namespace, &world, &groups, &mut report).await;
        }
        match self.output {
            Findings::Text => terminal::print(&report.text())?,
            Findings::Json => terminal::print_json(&report.sorted())?,
        }
        let (errors, warnings) = report.counts();
        let summary = format!(
            "{} and {} in {}",
            count(errors, "error"),
            count(warnings, "warning"),
            count(world.given().count(), "object")
        );
        // Freeing it all would take a tenth of the time.
        drop(groups);
        std::mem::forget(world);
        ensure!(errors == 0, summary);
        eprintln!("{summary}");
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Machines are named <group>-<number> here, and take hosts and addresses in order. Real ones get \
random names, and may come in another order.

Examples:
  corten render cluster.yaml hosts.yaml
  corten render --live cluster.yaml -o json"
)]
pub struct Render {
    #[arg(short, long, value_enum, default_value = "yaml", value_name = "FORMAT")]
    output: Data,
    /// As the manager's flag of this name
    #[arg(long)]
    enable_bmh_name_based_preallocation: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Data {
    Yaml,
    Json,
}

impl Render {
    pub async fn execute(self) -> Result<()> {
        let mut report = Report::default();
        let (world, _) = self.sources.load(&mut report).await?;
        let groups = groups::find(&world);
        let all = match report.counts() {
            (0, _) => preview::all(&world, &groups, self.enable_bmh_name_based_preallocation, &mut report),
            _ => Vec::new(),
        };
        match self.output {
            Data::Json => terminal::print_json(&all)?,
            Data::Yaml => {
                use rayon::prelude::*;
                terminal::print(&all.par_iter().map(preview::Preview::yaml).collect::<Vec<_>>().join("---\n"))?;
            }
        }
        eprint!("{}", report.text());
        let errors = report.counts().0;
        ensure!(errors == 0, count(errors, "error"));
        ensure!(
            !all.is_empty(),
            "nothing to render: give a Metal3DataTemplate and BareMetalHosts that it is for, or add --live"
        );
        drop(groups);
        std::mem::forget(world);
        Ok(())
    }
}
