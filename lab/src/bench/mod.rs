//! Benchmarks of the release binary, with its default settings and its webhooks on, against a real API server.

mod commands;
mod hosts;
mod images;
mod maas;
mod metal3;
mod tenants;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use corten_lab::{
    Api, Lab, Tier,
    manager::{Manager, metric_sum},
};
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// Machines on a simulated MAAS that is as slow as a real one
    Maas,
    /// Machines on hosts, each with rendered data, an address and a Node
    Metal3,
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
}

impl Bench {
    pub async fn run(self, corten: &Path) -> Result<()> {
        let all = <Benchmark as clap::ValueEnum>::value_variants();
        for benchmark in if self.benchmarks.is_empty() { all } else { &self.benchmarks } {
            let own_sizes: &[usize] = match benchmark {
                Benchmark::Maas | Benchmark::Metal3 | Benchmark::Hosts | Benchmark::Beskar7 => &[100, 1000],
                Benchmark::Images => &[4],
                Benchmark::Commands => &[25, 10_000],
                Benchmark::Ipam => &[1000, 10_000],
                Benchmark::Tenants => &[10, 100],
            };
            for &size in if self.sizes.is_empty() { own_sizes } else { &self.sizes } {
                let lab = async |tier| Lab::start(tier, corten).await.map(Arc::new);
                match benchmark {
                    Benchmark::Maas => maas::run(&*lab(Tier::Api).await?, size).await?,
                    Benchmark::Metal3 => metal3::machines(&lab(Tier::Operator).await?, size).await?,
                    Benchmark::Hosts => hosts::run(&lab(Tier::Api).await?, size).await?,
                    Benchmark::Beskar7 => hosts::machines(&lab(Tier::Api).await?, size).await?,
                    Benchmark::Images => images::run(size)?,
                    Benchmark::Commands => commands::run(corten, size)?,
                    Benchmark::Ipam => metal3::claims(&*lab(Tier::Api).await?, size).await?,
                    Benchmark::Tenants => tenants::run(&lab(Tier::Api).await?, size).await?,
                }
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
    let visit = |name: &str, object: Option<Value>| {
        if !name.is_empty() && done(object.as_ref()) {
            seen.entry(name.to_owned()).or_insert((Instant::now(), object));
        }
        (seen.len() == count).then_some(())
    };
    api.follow(kind, visit).await?;
    Ok(seen.into_values().collect())
}

/// Deletes each by name, since one request for them all would time out.
async fn delete_all(api: &Api, kind: &str) -> Result<Duration> {
    let (all, start) = (api.list(kind).await, Instant::now());
    let delete = for_each(all.len(), async |number| api.delete(kind, corten_lab::name(&all[number])).await);
    let (mut left, mut listed) = (std::collections::HashSet::new(), false);
    let gone = api.follow(kind, |name, object| {
        listed |= name.is_empty();
        if object.is_some() && !name.is_empty() {
            left.insert(name.to_owned())
        } else {
            left.remove(name)
        };
        (listed && left.is_empty()).then_some(())
    });
    let (gone, ()) = tokio::join!(gone, delete);
    gone.map(|()| start.elapsed())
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
fn usage(manager: &Manager) -> Result<(f64, f64)> {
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
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0))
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

fn show_usage(manager: &Manager) -> Result<()> {
    let (cpu, memory) = usage(manager)?;
    show("CPU and peak memory", format!("{cpu:.1} s, {memory:.1} MiB"));
    Ok(())
}
