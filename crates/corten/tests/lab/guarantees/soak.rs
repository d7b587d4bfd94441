//! Clusters are scaled, rolled and deleted at random, while everything around the manager fails at random.
//!
//! A seed fixes every choice, though not how they interleave.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
    time::Duration,
};

use corten_lab::{
    Lab, PATIENCE, Scenario, Tier, condition,
    faults::Fault,
    fuzz,
    manager::{Launch, Manager},
    name,
};
use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::fleet::{Provider, until_all_is_free};

const LEASE: Duration = Duration::from_secs(4);
/// The binary to run for 10,000 life cycles.
const LONG: &str = "CORTEN_LONG_SOAK";
const CLUSTERS: usize = 3;

struct Soak<'a> {
    s: &'a Scenario,
    provider: Provider,
    /// Of machines in one cluster.
    most: usize,
    wanted: usize,
    /// Machines that were ready and have gone.
    cycles: Cell<usize>,
    machines: watch::Sender<HashMap<String, Value>>,
    /// The machine that each server runs.
    owners: RefCell<HashMap<String, String>>,
}

struct Running {
    machine: Value,
    server: (String, Instant),
}

impl Soak<'_> {
    async fn follow(&self) {
        loop {
            let (mut listed, kind) = (Some(HashMap::new()), self.provider.kind("Machine"));
            let followed = self.s.api.follow(&kind, |name, machine| {
                match (machine, &mut listed) {
                    (Some(machine), Some(listed)) => drop(listed.insert(name.to_owned(), machine)),
                    (None, Some(_)) => drop(self.machines.send_replace(listed.take()?)),
                    (Some(machine), None) => self.machines.send_modify(|all| drop(all.insert(name.into(), machine))),
                    (None, None) => self.machines.send_modify(|all| drop(all.remove(name))),
                }
                None::<()>
            });
            let _ = followed.await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn until(&self, machine: &str, what: &str, done: impl Fn(Option<&Value>) -> bool) -> Option<Value> {
        let mut machines = self.machines.subscribe();
        if let Ok(Ok(all)) = timeout(*PATIENCE, machines.wait_for(|all| done(all.get(machine)))).await {
            return all.get(machine).cloned();
        }
        let waiting =
            self.s.api.list("IPClaim").await.into_iter().filter(|it| condition(it, "Ready")["status"] != "True");
        let shown =
            Vec::from_iter([self.s.api.get(&self.provider.kind("Machine"), machine).await].into_iter().chain(waiting));
        panic!("{machine} is not {what}: {}", Value::Array(shown));
    }

    async fn add(&self, cluster: &str, machine: String) -> Running {
        self.provider.add_machine(self.s, cluster, &machine).await;
        let is_ready = |it: Option<&Value>| it.is_some_and(|it| condition(it, "Ready")["status"] == "True");
        let ready = self.until(&machine, "ready", is_ready).await.unwrap();
        let server = corten_lab::poll(async || self.provider.running(self.s, &ready)).await;
        let server = server.unwrap_or_else(|| panic!("{machine} is ready, and nothing runs"));
        assert_eq!(self.owners.borrow_mut().insert(server.0.clone(), machine), None, "{server:?} has two owners");
        Running { machine: ready, server }
    }

    async fn remove(&self, Running { machine, server }: Running) {
        self.owners.borrow_mut().remove(&server.0);
        assert_eq!(self.provider.running(self.s, &machine), Some(server), "{} was disturbed", name(&machine));
        self.delete(name(&machine)).await;
        self.cycles.update(|cycles| cycles + 1);
    }

    async fn delete(&self, machine: &str) {
        self.until(machine, "there", |it| it.is_some()).await;
        self.s.api.delete_in_turn(&self.provider.kind("Machine"), machine).await;
        self.until(machine, "gone", |it| it.is_none()).await;
        self.s.api.delete("Machine", machine).await;
        self.s.api.delete("Secret", machine).await;
    }

    /// One cluster after another.
    async fn churn(&self, lane: usize, mut random: StdRng) {
        let mut names = (0..).map(|number| format!("{}{lane}-{number}", if number % 12 == 1 { "n" } else { "worker" }));
        while self.cycles.get() < self.wanted {
            let (cluster, mut alive) = (names.next().unwrap(), Vec::new());
            self.provider.add_cluster(self.s, &cluster).await;
            while self.cycles.get() < self.wanted && random.random_bool(0.9) {
                let size = random.random_range(1..=self.most);
                match random.random_range(0..5) {
                    // Deleted at whatever point it has reached.
                    0 if alive.len() < self.most => {
                        let machine = names.next().unwrap();
                        self.provider.add_machine(self.s, &cluster, &machine).await;
                        sleep(Duration::from_millis(random.random_range(0..600))).await;
                        self.delete(&machine).await;
                    }
                    0..3 => {
                        let more = names.by_ref().take(size.saturating_sub(alive.len()));
                        alive.extend(join_all(more.map(|machine| self.add(&cluster, machine))).await);
                        join_all(alive.drain(size..).map(|running| self.remove(running))).await;
                    }
                    _ => {
                        let replace = async |(old, new)| {
                            self.remove(old).await;
                            self.add(&cluster, new).await
                        };
                        alive = join_all(alive.into_iter().zip(names.by_ref()).map(replace)).await;
                    }
                }
            }
            join_all(alive.into_iter().map(|running| self.remove(running))).await;
            self.provider.remove(self.s, "Cluster", &cluster).await;
        }
    }

    /// MAAS or a BMC is slow, absent or wrong for a while, and watches are cut.
    async fn disturb(&self, mut random: StdRng) {
        let servers = self.s.rack.servers();
        let bmcs = servers.iter().map(|server| &server.bmc.faults);
        let outside = Vec::from_iter(bmcs.chain((self.provider == Provider::Maas).then_some(&self.s.maas.faults)));
        let faults = [
            Fault::Delay(Duration::from_millis(300)),
            Fault::DropRequest,
            Fault::DropReply,
            Fault::Fail(503, "<html>"),
            Fault::Fail(404, "<html>"),
            Fault::Fail(200, "{}"),
        ];
        loop {
            sleep(Duration::from_millis(random.random_range(500..6000))).await;
            let (fault, span) = (faults[random.random_range(0..faults.len())], random.random_range(50..600));
            let _trap = match outside.get(random.random_range(0..outside.len() * 2 + 1) / 2) {
                Some(faults) => faults.always("", fault),
                None => {
                    self.s.kubernetes.cut_watches();
                    self.s.kubernetes.always("PATCH", faults[random.random_range(0..4)])
                }
            };
            sleep(Duration::from_millis(span)).await;
            outside.iter().chain([&&self.s.kubernetes]).for_each(|faults| faults.forget());
        }
    }

    /// Two replicas are killed, swapped and frozen, until only the last third of the work is left. That is done by one
    /// process, whose memory is sampled.
    async fn strike(&self, mut random: StdRng, record: &RefCell<Record>) {
        let lease = ["--leader-elect".into(), format!("--leader-elect-lease-duration={LEASE:?}")];
        let launch = self.s.launch.clone().args(lease);
        let launches = [launch.clone(), launch.args(["--boot-listen=127.0.0.2"])];
        // One may lose the Lease again before it is ready.
        let start =
            async |launch: &Launch| corten_lab::poll(async || launch.start().await.ok()).await.expect("a manager");
        let mut replicas = [start(&launches[0]).await, start(&launches[1]).await];
        // Each comes once before any comes twice.
        let mut blows = Vec::new();
        while self.cycles.get() < self.wanted * 2 / 3 {
            for _ in 0..random.random_range(5..20) * (1 + self.wanted / 700).min(12) {
                for (replica, launch) in replicas.iter_mut().zip(&launches).filter(|(replica, _)| replica.has_exited())
                {
                    *replica = start(launch).await;
                }
                sleep(Duration::from_millis(200)).await;
            }
            if blows.is_empty() {
                blows = vec!["KILL", "TERM", "STOP", "API server"];
            }
            let blow = blows.swap_remove(random.random_range(0..blows.len()));
            *record.borrow_mut().blows.entry(blow).or_default() += 1;
            let leader = &replicas[usize::from(leads(&replicas[1]).await)];
            match blow {
                "API server" => self.s.lab.restart_api_server().await.unwrap(),
                "STOP" => {
                    leader.signal(blow);
                    sleep(LEASE * 3 / 2).await;
                    leader.signal("CONT");
                    sleep(LEASE / 4).await;
                }
                _ => {
                    leader.signal(blow);
                    leader.exit().await;
                }
            }
        }
        drop(replicas);
        sleep(LEASE).await;
        let manager = start(&self.s.launch).await;
        loop {
            sleep(Duration::from_millis(500)).await;
            record.borrow_mut().memory.push(corten_lab::memory(manager.id(), "VmRSS").expect("the manager runs"));
        }
    }
}

#[derive(Default)]
struct Record {
    blows: std::collections::BTreeMap<&'static str, usize>,
    /// In MiB.
    memory: Vec<f64>,
}

fn is_long() -> bool {
    std::env::var_os(LONG).is_some()
}

async fn leads(manager: &Manager) -> bool {
    manager.metrics().await.lines().any(|line| line == "corten_leader 1")
}

/// `short` and `long` are the servers of each cluster, and the life cycles.
async fn soak(provider: Provider, tier: Tier, short: (usize, usize), long: (usize, usize)) {
    let (most, wanted) = if is_long() { long } else { short };
    let corten = std::env::var(LONG).unwrap_or(crate::CORTEN.into());
    for seed in fuzz::few_seeds() {
        let mut seeds = fuzz::random(seed);
        let mut random = || StdRng::seed_from_u64(seeds.random());
        let mut s = Scenario::new(Arc::new(Lab::start(tier, corten.as_ref()).await.unwrap())).await;
        s.launch = s.rack.serve_boots(s.launch.clone()).unwrap().args([
            "--log-level=warn",
            "--maas-poll-interval=250ms",
            "--maas-sweep-interval=2s",
        ]);
        provider.add_servers(&s, most * CLUSTERS).await;
        let (cycles, machines, owners, record) = Default::default();
        let soak = Soak { s: &s, provider, most, wanted, cycles, machines, owners };
        let (lanes, started) = (join_all((0..CLUSTERS).map(|lane| soak.churn(lane, random()))), Instant::now());
        tokio::select! {
            _ = async { (lanes.await, until_all_is_free(&s).await) } => {}
            () = soak.follow() => {}
            () = soak.disturb(random()) => {}
            () = soak.strike(random(), &record) => {}
        }
        let (Record { blows, memory }, cycles) = (record.take(), soak.cycles.get());
        // The second and the last quarter, since the first holds the start.
        let quarters = memory.chunks(memory.len().div_ceil(4).max(1));
        let means = Vec::from_iter(quarters.map(|part| part.iter().sum::<f64>() / part.len() as f64));
        println!(
            "{provider:?}, seed {seed}: {cycles} life cycles in {:.0?}, {blows:?}, MiB {means:.1?}",
            started.elapsed()
        );
        assert!(!is_long() || wanted < 500 || blows.len() == 4, "{blows:?}");
        assert!(!is_long() || means[3] < means[1] * 1.05, "memory grows");
        s.start().await;
        s.finish().await;
    }
}

#[tokio::test]
async fn maas() {
    soak(Provider::Maas, Tier::Api, (5, 80), (60, 9200)).await;
}

#[tokio::test]
async fn metal3_beside_the_operator() {
    soak(Provider::Metal3, Tier::Operator, (4, 40), (20, 700)).await;
}

#[tokio::test]
async fn metal3_on_our_own_hosts() {
    soak(Provider::Metal3, Tier::Api, (2, 12), (3, 50)).await;
}

#[tokio::test]
async fn beskar7() {
    soak(Provider::Beskar7, Tier::Api, (2, 12), (3, 50)).await;
}
