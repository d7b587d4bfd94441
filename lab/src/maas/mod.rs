//! A simulated MAAS region, held to recordings of a real one.

pub mod costs;
mod machines;
mod model;
mod routes;
mod wire;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    http::request::Parts,
    response::{IntoResponse, Response},
};
pub use model::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch::Sender},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use wire::{Call, Reply};

use crate::{Lab, PATIENCE, faults::Faults, pki::Pair, server};

pub const IMAGE: &str = "custom/k8s";

/// The API key of `admin`, `user1` or `user2`.
pub fn key(user: &str) -> String {
    format!("consumer-{user}:token-{user}:hush-{user}")
}

pub struct Maas {
    pub url: String,
    pub faults: Faults,
    shared: Arc<Shared>,
    router: Router,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared {
    state: Sender<State>,
    /// Numbers this region's names and addresses, which share a network with other tests'.
    number: u32,
    /// Where deployed servers boot into stand-ins.
    lab: Option<Arc<Lab>>,
    realistic: AtomicBool,
    workers: Semaphore,
    allocating: tokio::sync::Mutex<()>,
    busy: Mutex<Duration>,
    deployed_at: Mutex<HashMap<String, Instant>>,
}

impl Maas {
    pub async fn start(lab: Option<Arc<Lab>>) -> Result<Self> {
        static REGIONS: AtomicU32 = AtomicU32::new(0);
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let mut state = State {
            version: "3.5.13".into(),
            domains: names(&["maas"]),
            zones: names(&["default", "az1", "az2"]),
            pools: names(&["default"]),
            keys: ["admin", "user1", "user2"].into_iter().map(|user| (key(user), user.into())).collect(),
            ..State::default()
        };
        state.add_image(IMAGE);
        let shared = Arc::new(Shared {
            state: Sender::new(state),
            number: REGIONS.fetch_add(1, Ordering::Relaxed),
            lab,
            realistic: false.into(),
            workers: Semaphore::new(costs::WORKERS),
            allocating: Default::default(),
            busy: Mutex::default(),
            deployed_at: Mutex::default(),
        });
        let (faults, serving) = (Faults::default(), shared.clone());
        let router = faults.around(move |parts, body| serving.clone().serve(parts, body));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/MAAS", listener.local_addr()?);
        let server = axum::serve(listener, router.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(async { drop(server.await) });
        Ok(Self { url, faults, shared, router, tasks: tasks.into() })
    }

    /// Also serves HTTPS, and returns that endpoint.
    pub fn serve_tls(&self, identity: &Pair) -> Result<String> {
        let (url, server) = identity.serve(self.router.clone())?;
        self.tasks.lock().spawn(async { drop(server.await) });
        Ok(format!("{url}/MAAS"))
    }

    /// From now on, calls and deployments take as long as real ones.
    pub fn charge_real_times(&self) {
        self.shared.realistic.store(true, Ordering::Relaxed);
    }

    /// The time that MAAS's workers have spent.
    pub fn busy(&self) -> Duration {
        *self.shared.busy.lock()
    }

    pub fn deployed_at(&self, id: &str) -> Option<Instant> {
        self.shared.deployed_at.lock().get(id).copied()
    }

    /// Adds a free server with four cores, 8 GiB and one NIC, as changed by `shape`. Returns its ID.
    pub fn add_server(&self, shape: impl FnOnce(&mut Server)) -> String {
        self.edit(|state| {
            let (region, number) = (self.shared.number, state.servers.len() as u32 + 1);
            let mut server = Server {
                id: format!("s{number:05}"),
                hostname: format!("rack{region}-node{number}"),
                architecture: "amd64".into(),
                cpus: 4,
                memory: 8192,
                disk_gb: 100,
                zone: "default".into(),
                pool: "default".into(),
                nics: vec![Nic {
                    name: "eth0".into(),
                    tags: vec![],
                    address: format!("10.{}.{}.{}", region % 256, number / 256, number % 256),
                }],
                power: "off".into(),
                ..Server::default()
            };
            shape(&mut server);
            state.tags.extend(server.tags.clone());
            state.pools.push(server.pool.clone());
            state.servers.push_mut(server).id.clone()
        })
    }

    pub fn add_servers(&self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.add_server(|_| {})).collect()
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.shared.state.borrow())
    }

    pub fn server(&self, id: &str) -> Server {
        self.edit(|state| state.server(id).clone())
    }

    /// Does what an operator, or fate, might.
    pub fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.shared.edit(change)
    }

    pub async fn until(&self, what: &str, done: impl FnMut(&State) -> bool) {
        let mut state = self.shared.state.subscribe();
        if timeout(*PATIENCE, state.wait_for(done)).await.is_err() {
            self.read(|state| panic!("gave up waiting until {what}:\n{:#?}\n{:#?}", state.held(), state.records));
        }
    }
}

impl Drop for Maas {
    fn drop(&mut self) {
        self.read(|state| state.running.values().for_each(CancellationToken::cancel));
    }
}

impl Shared {
    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| {
            result = Some(change(state));
            for (lab, record) in self.lab.iter().flat_map(|lab| state.records.iter().map(move |record| (lab, record))) {
                lab.network.set_name(&record.fqdn, state.resolve(record).into_iter().flatten().collect());
            }
        });
        result.expect("the change has run")
    }

    async fn serve(self: Arc<Self>, parts: Parts, body: Bytes) -> Response {
        let mut call = Call::read(&parts, body).await;
        let realistic = self.realistic.load(Ordering::Relaxed);
        let (_worker, started) = (self.workers.acquire().await, Instant::now());
        let _region_lock =
            if call.op.as_deref() == Some("allocate") { Some(self.allocating.lock().await) } else { None };

        let mut reply = match self.edit(|state| routes::answer(state, &mut call)) {
            Ok(body) => Reply { status: 200, body },
            Err(reply) => reply,
        };
        if let (200, Some("deploy" | "release" | "power_on"), Some(id)) =
            (reply.status, call.op.as_deref(), reply.body["system_id"].as_str())
        {
            tokio::spawn(self.clone().carry_on(id.into()));
        }
        if realistic {
            sleep(costs::of(&call.path, call.op.as_deref(), &reply.body)).await;
            *self.busy.lock() += started.elapsed();
            pad(&mut reply.body);
        }
        reply.into_response()
    }

    /// Lets a deployment or an erasure run its course.
    async fn carry_on(self: Arc<Self>, id: String) {
        sleep(if self.realistic.load(Ordering::Relaxed) { costs::DEPLOYMENT } else { Duration::from_millis(50) }).await;
        let _ = self.state.subscribe().wait_for(|state| !state.stalled).await;
        self.edit(|state| {
            let Some(server) = state.servers.iter_mut().find(|server| server.id == id) else { return };
            match (server.status, server.defect) {
                (Status::Deploying, Some(Defect::InstallationFails)) => {
                    server.status = Status::FailedDeployment;
                    server.tenancy.error =
                        "Installation failed (refer to the installation log for more information).".into();
                }
                (Status::Deploying, _) => {
                    server.status = Status::Deployed;
                    self.deployed_at.lock().insert(id.clone(), Instant::now());
                    let Some(lab) = &self.lab else { return };
                    let boot = server::Boot {
                        hostname: server.hostname.clone(),
                        address: server.nics[0].address.clone(),
                        meta_data: Default::default(),
                        user_data: server.tenancy.user_data.clone().unwrap_or_default(),
                        power: CancellationToken::new(),
                    };
                    state.running.insert(id, boot.power.clone());
                    tokio::spawn(server::run(lab.clone(), boot));
                }
                (Status::DiskErasing, Some(Defect::ErasingFails)) => server.status = Status::FailedDiskErasing,
                (Status::DiskErasing, _) => state.free(&id),
                _ => {}
            }
        });
    }
}

/// Makes answers as long as real ones, which list every disk and partition.
fn pad(answer: &mut Value) {
    match answer {
        Value::Array(machines) => machines.iter_mut().for_each(pad),
        Value::Object(machine) if machine.contains_key("system_id") => {
            machine.insert(
                "blockdevice_set".into(),
                json!(vec![json!({ "path": "/dev/disk/by-dname/sda-part1" }); costs::PADDING / 40]),
            );
        }
        _ => {}
    }
}
