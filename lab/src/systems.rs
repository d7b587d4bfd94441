//! The systems that run on one namespace's hosts, whichever engine put them there.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{Api, Lab, Tier, list, scenario::decoded, server};

/// What a config drive holds.
#[derive(Clone, Debug, Default)]
pub struct Configuration {
    pub meta_data: Value,
    pub network_data: Value,
    pub user_data: String,
}

/// The parts of user data in MIME form, of which the bootstrap data is the last.
pub fn parts(user_data: &str) -> Vec<String> {
    let bodies = user_data.split("\n--").filter(|part| part.contains("Content-Transfer-Encoding: base64"));
    bodies.filter_map(|part| Some(decoded(&part.split_once("\n\n")?.1.trim().into()))).collect()
}

struct System {
    addresses: Vec<String>,
    power: CancellationToken,
    since: Instant,
}

pub struct Systems {
    lab: Arc<Lab>,
    api: Api,
    in_flight: Semaphore,
    running: Mutex<HashMap<String, System>>,
    misdeeds: Mutex<Vec<String>>,
}

impl Systems {
    pub fn new(lab: Arc<Lab>, api: Api) -> Arc<Self> {
        Arc::new(Self {
            lab,
            api,
            in_flight: Semaphore::new(16),
            running: Mutex::default(),
            misdeeds: Mutex::default(),
        })
    }

    /// In the api tier, its kubelet registers a Node after `registers`, if at all.
    pub(crate) fn start(self: &Arc<Self>, host: &str, configuration: Configuration, registers: Option<Duration>) {
        let Configuration { meta_data, network_data, user_data } = configuration;
        let networks = list(&network_data["networks"]).iter();
        let addresses: Vec<String> =
            networks.filter_map(|network| Some(network["ip_address"].as_str()?.into())).collect();
        let fields = meta_data.as_object().into_iter().flatten();
        let boot = server::Boot {
            hostname: meta_data["local_hostname"].as_str().unwrap_or(host).into(),
            address: addresses.first().cloned().unwrap_or_else(|| host.into()),
            meta_data: fields.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into())).collect(),
            user_data: parts(&user_data).pop().unwrap_or(user_data),
            power: CancellationToken::new(),
        };
        self.running.lock().insert(host.into(), System { addresses, power: boot.power.clone(), since: Instant::now() });
        match (self.lab.tier, registers) {
            (Tier::Cluster, _) => drop(tokio::spawn(server::run(self.lab.clone(), boot))),
            (_, Some(delay)) => drop(tokio::spawn(self.clone().play_kubelet(host.into(), boot, delay))),
            _ => {}
        }
    }

    async fn play_kubelet(self: Arc<Self>, host: String, boot: server::Boot, delay: Duration) {
        sleep(delay).await;
        let name = if boot.meta_data.contains_key("uuid") { &host } else { &boot.hostname };
        let (node, permit) = (format!("{name}.{}", self.api.namespace), self.in_flight.acquire().await);
        let mut metadata = json!({ "name": node });
        if let Some(uuid) = boot.meta_data.get("uuid") {
            metadata["labels"] = json!({ "metal3.io/uuid": uuid });
        }
        let _ = self.api.try_apply(&json!({ "kind": "Node", "metadata": metadata }), "").await;
        drop(permit);
        boot.power.cancelled().await;
        let _ = self
            .api
            .send(reqwest::Method::DELETE, &format!("{}/{node}", self.api.path("Node")), "", &Value::Null)
            .await;
    }

    /// When the system that runs on a host was started.
    pub fn since(&self, host: &str) -> Option<Instant> {
        Some(self.running.lock().get(host)?.since)
    }

    pub(crate) fn stop(&self, host: &str) {
        self.running.lock().remove(host).iter().for_each(|system| system.power.cancel());
    }

    pub(crate) fn stop_all(&self) {
        self.running.lock().values().for_each(|system| system.power.cancel());
    }

    pub(crate) fn note_misdeed(&self, what: String) {
        self.misdeeds.lock().push(what);
    }

    /// What a careful provider would never have done.
    pub fn misdeeds(&self) -> Vec<String> {
        let running = self.running.lock();
        let mut addresses: Vec<_> = running.values().flat_map(|system| &system.addresses).collect();
        addresses.sort();
        let shared = addresses.array_windows().filter(|[first, second]| first == second);
        shared.map(|[address, _]| format!("two servers have {address}")).chain(self.misdeeds.lock().clone()).collect()
    }

    pub(crate) async fn guard_addresses(self: Arc<Self>) {
        let mut known = HashMap::new();
        let mut visit = |name: &str, address: Option<Value>| {
            let freed = match address {
                Some(address)
                    if address["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/delete-for-move"]
                        .is_string() =>
                {
                    known.remove(name).and(None)
                }
                Some(address) => {
                    known.insert(name.to_owned(), address["spec"]["address"].as_str()?.to_owned()).and(None)
                }
                None => known.remove(name),
            }?;
            let user = self.running.lock().iter().find(|(_, system)| system.addresses.contains(&freed))?.0.clone();
            self.note_misdeed(format!("{freed} was freed while host {user} was using it"));
            None::<()>
        };
        while self.api.follow("IPAddress", &mut visit).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }
}
