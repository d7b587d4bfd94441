//! A fault at every step of every life cycle. The steps are those of a run with no fault.
//!
//! One run meets the fault at each step in turn. With `CORTEN_EACH_STEP`, each step also gets a run of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use corten_lab::{
    Scenario, Tier,
    faults::{Call, Fault, Faults},
    hosting::{DataStore, Hosting},
    operator::HOST,
    rack::Booted,
    reason, secret_text,
};
use futures::StreamExt;
use serde_json::json;

use super::fleet::{Provider, until_all_is_free};

/// More life cycles would starve each other past the lab's patience.
static AT_ONCE: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

#[derive(Clone, Copy, Debug)]
enum Life {
    Machine(Provider),
    /// Cluster API's kind of claim. A Metal3Machine has the other.
    Address,
    Tenant,
}

/// A sort of call, and how many of its sort have taken effect before it.
type Step = (String, usize);

#[derive(Default)]
struct Course {
    done: BTreeMap<String, usize>,
    met: BTreeSet<Step>,
    to_strike: BTreeSet<Step>,
}

/// `None` for what is no step: a read of the API server, or an Event.
fn sort_of(side: &str, call: &Call) -> Option<String> {
    let (path, query) = call.target.split_once('?').unwrap_or((&call.target, ""));
    let what = match side {
        "kubernetes" if !call.is_write() || path.contains("/events") => return None,
        "kubernetes" => {
            let mut parts = path.split_once("/namespaces/").map_or(path, |(_, rest)| rest).split('/').skip(1);
            format!("{} {}", parts.next()?, path.ends_with("/status"))
        }
        _ => format!("{path} {}", query.split('&').find(|pair| pair.starts_with("op=")).unwrap_or_default()),
    };
    Some(format!("{side} {} {what}", call.method))
}

impl Course {
    fn strikes(&mut self, side: &str, call: &Call, fault: Fault) -> bool {
        let Some(sort) = sort_of(side, call) else { return false };
        let done = self.done.entry(sort.clone()).or_default();
        let step = (sort, *done);
        let strikes = self.to_strike.remove(&step);
        // Polls are repeated for as long as time passes, so a read is a step only once.
        let is_read = !call.is_write() || call.target.ends_with("/Status");
        *done += usize::from(!is_read && (!strikes || matches!(fault, Fault::HoldReply | Fault::DropReply)));
        self.met.insert(step);
        strikes
    }
}

impl Life {
    /// With no others, the many restarts are quicker.
    fn providers(self) -> String {
        match self {
            Self::Machine(Provider::Metal3) => "metal3,hosts,ipam".into(),
            Self::Machine(provider) => provider.word(),
            Self::Address => "ipam".into(),
            Self::Tenant => "steward,tenants".into(),
        }
    }

    async fn live(self, s: &Scenario, store: Option<&DataStore>) {
        match (self, store) {
            (Self::Machine(provider), _) => machine(s, provider).await,
            (_, None) => address(s).await,
            (_, Some(store)) => tenant(s, store).await,
        }
    }

    /// The manager is killed where the fault is one that holds a call.
    async fn run(self, fault: Fault, to_strike: BTreeSet<Step>) -> Course {
        let mut s = crate::scenario(Tier::Api).await;
        s.launch = s.rack.serve_boots(s.launch.clone()).unwrap().args([format!("--providers={}", self.providers())]);
        let mut sides = vec![("kubernetes", s.kubernetes.clone()), ("maas", s.maas.faults.clone())];
        let mut store = None;
        match self {
            Self::Machine(provider) => provider.add_servers(&s, 1).await,
            Self::Address => crate::ipam::add_pool(&s, "p", json!({ "pools": [{ "subnet": "10.0.0.0/30" }] })).await,
            Self::Tenant => {
                let (etcd, faults) = (store.insert(DataStore::protected().await.unwrap()), Faults::default());
                s.api.apply(etcd.behind(&faults, &s.api.namespace).unwrap()).await;
                sides.push(("etcd", faults));
            }
        }
        sides.extend(s.rack.servers().iter().map(|server| ("bmc", server.bmc.faults.clone())));

        let course = Arc::new(Mutex::new(Course { to_strike, ..Course::default() }));
        let (sender, mut traps) = tokio::sync::mpsc::unbounded_channel();
        for &(side, ref faults) in &sides {
            let course = course.clone();
            faults.pick(fault, sender.clone(), move |call| course.lock().unwrap().strikes(side, call, fault));
        }
        let mut manager = Some(s.launch.start().await.unwrap());
        let strike = async {
            while let Some(trap) = traps.recv().await {
                trap.sprung().await;
                if matches!(fault, Fault::HoldRequest | Fault::HoldReply) {
                    drop((manager.take(), trap));
                    for (_, faults) in &sides {
                        // Outside a test, the wait for the Lease outlasts the dead manager's last requests.
                        let let_go = async { while traps.recv().await.is_some() {} };
                        tokio::select! { () = faults.drained() => {} () = let_go => {} }
                    }
                    manager = Some(s.launch.start().await.unwrap());
                }
            }
        };
        tokio::select! { () = self.live(&s, store.as_ref()) => {} () = strike => {} }
        drop(traps);
        s.finish().await;
        std::mem::take(&mut course.lock().unwrap())
    }

    async fn survives(self) {
        let _turn = AT_ONCE.acquire().await;
        let steps = self.run(Fault::DropRequest, BTreeSet::new()).await.met;
        assert!(steps.len() > 3, "{steps:?}");
        let faults = [Fault::HoldRequest, Fault::HoldReply, Fault::DropRequest, Fault::DropReply];
        let all_in_one = faults.map(async |fault| {
            let missed = self.run(fault, steps.clone()).await.to_strike;
            println!("{self:?}, {fault:?}: struck {} of {} steps in one run", steps.len() - missed.len(), steps.len());
            // A manager that was struck may merge writes to Kubernetes, or be spared a repeated call.
            let is_spared =
                |(sort, before): &Step| *before > 0 || sort.starts_with("kubernetes") && sort.ends_with("true");
            assert!(missed.len() * 3 <= steps.len() && missed.iter().all(is_spared), "{fault:?} missed {missed:?}");
        });
        futures::future::join_all(all_in_one).await;

        if std::env::var_os("CORTEN_EACH_STEP").is_some() {
            let cases = steps.iter().flat_map(|step| faults[..2].iter().map(move |fault| (*fault, step)));
            let runs = futures::stream::iter(cases).map(async |(fault, step)| {
                let run = std::panic::AssertUnwindSafe(self.run(fault, [step.clone()].into()));
                let course = futures::FutureExt::catch_unwind(run).await;
                course.unwrap_or_else(|_| panic!("{self:?} failed after {fault:?} at {step:?}")).to_strike.is_empty()
            });
            let struck = runs.buffer_unordered(4).filter(|struck| std::future::ready(*struck)).count().await;
            println!("{self:?}: killed in {struck} of {} runs of their own", steps.len() * 2);
            assert!(struck * 10 >= steps.len() * 2 * 8);
        }
    }
}

async fn machine(s: &Scenario, provider: Provider) {
    // Nodes belong to no namespace.
    let name = &s.api.namespace;
    provider.add_cluster(s, "c").await;
    provider.add_machine(s, "c", name).await;
    let ready = s.api.until_ready(&provider.kind("Machine"), name).await;
    let first = corten_lab::poll(async || provider.running(s, &ready)).await.expect("a running server");
    if provider == Provider::Maas {
        s.maas.until("it is in DNS", |state| state.records.iter().all(|it| it.addresses.len() == 1)).await;
        s.maas.edit(|state| state.cut_power(&first.0));
        s.maas.until("it is on again", |state| state.held().iter().all(|server| server.power == "on")).await;
        assert_eq!(s.maas.read(|state| state.records.len()), 1);
    }
    s.keeps_promises().await;
    assert_eq!(provider.running(s, &ready), Some(first), "the server was started again");

    provider.remove(s, "Machine", name).await;
    provider.remove(s, "Cluster", "c").await;
    until_all_is_free(s).await;
    for server in s.rack.servers() {
        let systems = server.bmc.boots().into_iter().filter(|boot| matches!(boot, Booted::System(_))).count();
        assert_eq!((systems, s.rack.images.faults.calls("GET node.raw").len()), (1, 1), "it was installed twice");
        let kind = if provider == Provider::Metal3 { HOST } else { "PhysicalHost" };
        s.api.delete(kind, &server.name).await;
        s.api.until_gone(kind, &server.name).await;
        s.api.until_all("Secret", |all| all.iter().all(|it| it["metadata"]["finalizers"].is_null())).await;
    }
}

async fn address(s: &Scenario) {
    let addresses = s.api.clone().cluster_apis_addresses();
    s.api.apply(crate::ipam::claim("IPAddressClaim", "a", "p")).await;
    s.api.until_ready("IPAddressClaim", "a").await;
    s.keeps_promises().await;
    assert_eq!(addresses.list("IPAddress").await.len(), 1);
    for (kind, name) in [("IPAddressClaim", "a"), ("IPPool", "p")] {
        s.api.delete(kind, name).await;
        s.api.until_gone(kind, name).await;
    }
    assert!(addresses.list("IPAddress").await.is_empty());
}

async fn tenant(s: &Scenario, store: &DataStore) {
    let (api, _balancer) = (&s.api, Hosting::balancing(s.lab.clone(), s.api.clone()));
    let spec = json!({ "version": "v1.34.3", "dataStoreName": api.namespace, "dataStoreSchema": "c" });
    crate::hosted::play_plane(api, "c", "UnheardOfCluster", spec).await;
    let key = secret_text(&api.until("Secret", "c-ca", |_| true).await, "ca.key");
    api.until("TenantControlPlane", "c", |it| reason(it, "Ready") == "WaitingForPods").await;
    s.keeps_promises().await;
    assert!(!key.is_empty() && secret_text(&api.get("Secret", "c-ca").await, "ca.key") == key, "the CA changed");
    let (root, own) = (crate::hosted::root(store), api.get("Secret", "c-datastore-certificate").await);
    let own = crate::hosted::etcd(store, &secret_text(&own, "server.crt"), &secret_text(&own, "server.key"));
    own.put(b"/c/key", b"1").await.unwrap();

    api.delete("StewardControlPlane", "c").await;
    api.until_gone("StewardControlPlane", "c").await;
    for kind in ["TenantControlPlane", "Secret", "Deployment", "Service"] {
        api.until_all(kind, |all| all.is_empty()).await;
    }
    for prefix in ["/c/", "corten/schemas/", "corten/users/"] {
        assert!(!root.has_keys(prefix).await.unwrap(), "{prefix}");
    }
    assert!(own.put(b"/c/key", b"2").await.is_err(), "its user was left");
}

#[tokio::test]
async fn a_maas_machine_and_its_dns_record() {
    Life::Machine(Provider::Maas).survives().await;
}

#[tokio::test]
async fn a_metal3_machine_with_its_data_address_and_host() {
    Life::Machine(Provider::Metal3).survives().await;
}

#[tokio::test]
async fn a_beskar7_machine_and_its_host() {
    Life::Machine(Provider::Beskar7).survives().await;
}

#[tokio::test]
async fn an_address_for_cluster_api() {
    Life::Address.survives().await;
}

#[tokio::test]
async fn a_hosted_control_plane() {
    Life::Tenant.survives().await;
}
