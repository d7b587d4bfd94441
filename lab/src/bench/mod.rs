//! Benchmarks of the release binary, with its default settings and its webhooks on, against a real API server.

mod commands;
mod contender;
mod hosts;
mod images;
mod maas;
mod metal3;
mod serving;
mod tenants;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use contender::Contender;
use corten_lab::{Api, Lab, Process, Tier, manager::metric_sum};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;

/// Run the benchmarks
#[derive(clap::Args)]
pub struct Bench {
    /// Which benchmarks to run [default: all]
    #[arg(value_enum)]
    benchmarks: Vec<Benchmark>,
    /// Run at these sizes instead of each benchmark's own
    #[arg(long, value_delimiter = ',', value_name = "N,M")]
    sizes: Vec<usize>,
    /// Also run `metal3`, `clusters` and `ipam` on these Go providers: checkouts with `manager` built at their top,
    /// the IPAM provider last
    #[arg(long, value_name = "FOLDER")]
    peer: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// Machines on a simulated MAAS that is as slow as a real one
    Maas,
    /// Machines on hosts, each with rendered data, an address and a Node
    Metal3,
    /// Clusters of one such machine each
    Clusters,
    /// Such machines in two namespaces, with a manager for each
    Shards,
    /// Hosts behind simulated BMCs, each written by a real agent
    Hosts,
    /// Machines that claim such hosts, and have a disk image written
    Beskar7,
    /// One image in each format; the size is in GiB
    Images,
    /// `check`, `render` and `hosts import`; the size is in objects
    Commands,
    /// Claims on one pool
    Ipam,
    /// Hosted control planes on one etcd
    Tenants,
    /// Admission and conversion; the size is in calls
    Webhooks,
    /// A change of leader
    Failover,
    /// The manager's memory beside unrelated Secrets
    Secrets,
    /// BMCs that read their boot media at once
    Media,
}

impl Bench {
    pub async fn run(self, corten: &Path) -> Result<()> {
        let all = <Benchmark as clap::ValueEnum>::value_variants();
        for benchmark in if self.benchmarks.is_empty() { all } else { &self.benchmarks } {
            let own_sizes: &[usize] = match benchmark {
                Benchmark::Maas | Benchmark::Metal3 | Benchmark::Hosts | Benchmark::Beskar7 => &[100, 1000],
                Benchmark::Images => &[4],
                Benchmark::Commands => &[25, 10_000],
                Benchmark::Ipam => &[1000, 5000],
                Benchmark::Clusters | Benchmark::Shards => &[1000],
                Benchmark::Webhooks => &[20_000],
                Benchmark::Failover => &[1],
                Benchmark::Secrets => &[100_000],
                Benchmark::Media => &[100],
                Benchmark::Tenants => &[10, 100],
            };
            for &size in if self.sizes.is_empty() { own_sizes } else { &self.sizes } {
                let lab = async || Lab::start(Tier::Api, corten).await.map(Arc::new);
                match benchmark {
                    Benchmark::Metal3 | Benchmark::Clusters | Benchmark::Ipam => {
                        self.side_by_side(*benchmark, corten, size).await?
                    }
                    Benchmark::Maas => maas::run(&*lab().await?, size).await?,
                    Benchmark::Shards => metal3::shards(corten, size).await?,
                    Benchmark::Hosts => hosts::run(&lab().await?, size).await?,
                    Benchmark::Beskar7 => hosts::machines(&lab().await?, size).await?,
                    Benchmark::Images => images::run(size)?,
                    Benchmark::Commands => commands::run(corten, size)?,
                    Benchmark::Tenants => tenants::run(&lab().await?, size).await?,
                    Benchmark::Webhooks => serving::webhooks(&*lab().await?, size).await?,
                    Benchmark::Failover => serving::failover(&*lab().await?).await?,
                    Benchmark::Secrets => serving::secrets(&*lab().await?, size).await?,
                    Benchmark::Media => serving::media(&lab().await?, size).await?,
                }
            }
        }
        Ok(())
    }

    async fn side_by_side(&self, benchmark: Benchmark, corten: &Path, size: usize) -> Result<()> {
        // Only the IPAM provider takes part in claims, and it is named last.
        let first = if matches!(benchmark, Benchmark::Ipam) { self.peer.len().saturating_sub(1) } else { 0 };
        let peer = (!self.peer.is_empty()).then_some(Contender::Peer(&self.peer[first..]));
        for contender in [Contender::Corten].into_iter().chain(peer) {
            match benchmark {
                Benchmark::Ipam => metal3::claims(contender, corten, size).await?,
                Benchmark::Clusters => metal3::clusters(contender, corten, size).await?,
                _ => metal3::machines(contender, corten, size).await?,
            }
        }
        Ok(())
    }
}

async fn for_each(count: usize, work: impl AsyncFn(usize)) {
    stream::iter(0..count).for_each_concurrent(16, |number| work(number)).await;
}

/// Waits until `count` objects of a kind have satisfied `done`, and returns each as it first did, with the time.
async fn collect(
    api: &Api,
    kind: &str,
    count: usize,
    done: impl Fn(Option<&Value>) -> bool,
) -> Result<Vec<(Instant, Option<Value>)>> {
    let mut seen = std::collections::HashMap::new();
    let mut visit = |name: &str, object: Option<Value>| {
        if !name.is_empty() && done(object.as_ref()) {
            seen.entry(name.to_owned()).or_insert((Instant::now(), object));
        }
        (seen.len() == count).then_some(())
    };
    // A watch that falls behind is ended.
    while let Err(error) = api.follow(kind, &mut visit).await {
        anyhow::ensure!(error.to_string().contains("Expired"), error);
    }
    Ok(seen.into_values().collect())
}

/// Deletes each by name, since one request for them all would time out.
async fn delete_all(api: &Api, kind: &str) -> Result<Duration> {
    let (all, start) = (api.list(kind).await, Instant::now());
    let delete = for_each(all.len(), async |number| api.delete(kind, corten_lab::name(&all[number])).await);
    let gone = async {
        loop {
            let (mut left, mut listed) = (std::collections::HashSet::new(), false);
            let visit = |name: &str, object: Option<Value>| {
                listed |= name.is_empty();
                _ = if object.is_some() { left.insert(name.to_owned()) } else { left.remove(name) };
                (listed && left.is_empty()).then_some(())
            };
            match api.follow(kind, visit).await {
                Err(error) if error.to_string().contains("Expired") => {}
                ended => return ended,
            }
        }
    };
    tokio::join!(gone, delete).0.map(|()| start.elapsed())
}

/// Running totals. Requests are the API server's own count, less the lab's, so that they hold for any program.
#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    reads: f64,
    writes: f64,
}

impl Reading {
    async fn take(api: &Api) -> Result<Self> {
        let own = || [0, 1].map(|index| api.requests[index].load(Ordering::Relaxed) as f64);
        let [own_reads, own_writes] = own();
        let metrics = api
            .access
            .http()
            .get(format!("{}/metrics", api.access.url))
            .bearer_auth(&api.access.token)
            .send()
            .await?
            .text()
            .await?;
        // The API server and the garbage collector make these on their own account.
        let housekeeping = [
            "leases",
            "endpoints",
            "endpointslices",
            "services",
            "namespaces",
            "servicecidrs",
            "limitranges",
            "resourcequotas",
            "",
        ];
        let ours =
            |line: &&str| housekeeping.iter().all(|resource| !line.contains(&format!(",resource=\"{resource}\"")));
        let metrics = metrics.lines().filter(ours).collect::<Vec<_>>().join("\n");
        let count = |verbs: &[&str]| -> f64 {
            verbs
                .iter()
                .map(|verb| metric_sum(&metrics, &["apiserver_request_total{", &format!("verb=\"{verb}\"")]))
                .sum()
        };
        let writes = count(&["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"]);
        Ok(Self { at: Instant::now(), reads: count(&["GET", "LIST"]) - own_reads, writes: writes - own_writes })
    }

    async fn since(self, api: &Api) -> Result<(Duration, f64, f64)> {
        let (took, now) = (self.at.elapsed(), Self::take(api).await?);
        Ok((took, now.reads - self.reads, now.writes - self.writes))
    }
}

/// CPU seconds and peak resident MiB so far.
fn usage(manager: &Process) -> Result<(f64, f64)> {
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", manager.id()));
    let ticks: f64 = read("stat")?
        .rsplit(") ")
        .next()
        .unwrap_or_default()
        .split(' ')
        .skip(11)
        .take(2)
        .flat_map(str::parse::<f64>)
        .sum();
    Ok((ticks / 100.0, peak_memory(manager.id()).context("no VmHWM")?))
}

fn peak_memory(process: u32) -> Option<f64> {
    corten_lab::memory(process, "VmHWM")
}

fn show(what: &str, figure: String) {
    println!("  {what:34} {figure}");
}

fn show_requests(what: &str, reads: f64, writes: f64, count: usize) {
    show(
        what,
        format!(
            "{reads:.0} reads, {writes:.0} writes ({:.1} and {:.1} each)",
            reads / count as f64,
            writes / count as f64
        ),
    );
}

/// Summed over the programs.
fn show_usage(programs: &[Process]) -> Result<()> {
    let (cpu, memory): (Vec<_>, Vec<_>) = programs.iter().map(usage).collect::<Result<_>>()?;
    show("CPU and peak memory", format!("{:.1} s, {:.1} MiB", cpu.iter().sum::<f64>(), memory.iter().sum::<f64>()));
    Ok(())
}

fn show_spread(what: &str, mut times: Vec<Duration>) {
    times.sort();
    show(what, format!("median {:.1?}, 99th percentile {:.1?}", times[times.len() / 2], times[times.len() * 99 / 100]));
}
