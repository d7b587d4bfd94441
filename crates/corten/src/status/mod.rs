//! `corten status`: what the controllers have said, put together as a tree. It decides nothing itself.

mod line;
mod live;
mod mermaid;
mod objects;
mod text;
mod tree;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use corten_controller::duration;
use line::Line;
use objects::Follower;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{connection::Scope, terminal};

/// The least time between two pictures of a cluster that keeps changing.
const FRAME: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  corten status -A
  corten status prod --watch
  corten status prod --wait --timeout 40m && ./install-apps
  corten status prod -o mermaid > prod.mmd")]
pub struct Status {
    /// Show only this Cluster, beside the hosts, pools and datastores that it can use
    cluster: Option<String>,
    /// Keep the view up to date. Off a terminal, write a line for each change
    #[arg(short, long)]
    watch: bool,
    /// Exit once everything is ready; with CLUSTER, once that is
    #[arg(long)]
    wait: bool,
    /// Fail if that takes longer
    #[arg(long, default_value = "2h", value_parser = duration, value_name = "DURATION", requires = "wait")]
    timeout: Duration,
    /// List everything, where more than ten lines say the same
    #[arg(long)]
    all: bool,
    /// `mermaid` is the graph of related objects
    #[arg(short, long, value_enum, default_value = "tree", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Tree,
    Json,
    Mermaid,
}

impl Status {
    pub async fn execute(self) -> Result<()> {
        let (kube, namespace) = self.scope.open().await?;
        let (follower, started) = (Follower::start(&kube, &namespace).await?, Instant::now());
        let (mut live, mut last) = (live::View::new(), String::new());
        loop {
            let lines = follower.read(|objects| tree::grow(objects, self.cluster.as_deref()));
            let lines = lines.unwrap_or_else(|trouble| vec![trouble]);
            let counted = Vec::from_iter(lines.iter().filter(|line| self.cluster.is_none() || line.kind == "Cluster"));
            let is_ready = !counted.is_empty() && counted.iter().all(|line| line.is_all_ready());
            let is_over = if self.wait { is_ready || started.elapsed() >= self.timeout } else { !self.watch };
            let place = if namespace.is_empty() { "any namespace".into() } else { format!("namespace {namespace}") };
            if is_over && counted.is_empty() {
                let what = self.cluster.as_ref().map_or("nothing to show".into(), |name| format!("no Cluster {name}"));
                let message = format!("{what} in {place}{}", if namespace.is_empty() { "" } else { "; try -n or -A" });
                ensure!(self.cluster.is_none() && !self.wait, "there is {message}");
                eprintln!("There is {message}");
            }
            let style = text::Style { folds: !self.all, names_namespaces: namespace.is_empty(), is_brief: false };
            if is_over {
                live.clear()?;
                terminal::print(&self.picture(&lines, is_ready, style)?)?;
                if self.wait && !is_ready {
                    bail!("not ready after {}", terminal::age(self.timeout));
                }
                return Ok(());
            }
            match self.output {
                Format::Tree if self.watch => live.show(&lines, style, started.elapsed())?,
                _ if self.watch => {
                    let picture = self.picture(&lines, is_ready, style)?;
                    if std::mem::replace(&mut last, picture) != last {
                        terminal::print(&last)?;
                    }
                }
                _ => {}
            }
            sleep(FRAME).await;
            // Ages go on even if nothing happens.
            let _ = tokio::time::timeout(Duration::from_secs(1) - FRAME, follower.changed()).await;
        }
    }

    fn picture(&self, lines: &[Line], is_ready: bool, style: text::Style) -> Result<String> {
        Ok(match self.output {
            Format::Tree => text::draw(lines, style).into_iter().map(|row| row + "\n").collect(),
            Format::Json => serde_json::to_string_pretty(&json!({ "ready": is_ready, "items": lines }))? + "\n",
            Format::Mermaid => mermaid::draw(lines),
        })
    }
}
