//! Plays the Bare Metal Operator and its servers, for one namespace: a host is provisioned as soon as it has an image,
//! and then boots with the Secrets that its spec names.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use crate::{
    Api, Lab, Tier,
    kubernetes::{cluster_api::establish, documents},
    name,
    systems::{Configuration, Systems},
    tools,
};

pub const HOST: &str = "BareMetalHost";
/// On a host: whatever it is doing stays under way.
pub const STALLED: &str = "lab/stalled";
/// On a host: in the api tier, its kubelet registers a Node this many milliseconds after it is provisioned.
pub const REGISTERS: &str = "lab/registers";

/// The operator's own CRD where that is at hand, so that every write is validated as it would be for real.
pub async fn install_crd(api: &Api) -> Result<()> {
    let crd = match std::env::var_os("CORTEN_SHARED") {
        Some(_) => documents(&std::fs::read_to_string(tools::shared(
            "reference/upstream-crds/metal3/metal3.io_baremetalhosts.yaml",
        ))?),
        None => vec![json!({
            "kind": "CustomResourceDefinition",
            "metadata": { "name": "baremetalhosts.metal3.io" },
            "spec": {
                "group": "metal3.io",
                "scope": "Namespaced",
                "names": { "kind": HOST, "plural": "baremetalhosts", "shortNames": ["bmh"] },
                "versions": [{
                    "name": "v1alpha1", "served": true, "storage": true, "subresources": { "status": {} },
                    "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } },
                }],
            },
        })],
    };
    establish(api, crd).await
}

pub struct Operator {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    api: Api,
    systems: Arc<Systems>,
    in_flight: Semaphore,
    /// The URL of what each host runs.
    images: Mutex<HashMap<String, Value>>,
}

impl Operator {
    /// It does nothing in a lab where corten's own engine has the hosts.
    pub fn start(lab: &Lab, api: Api, systems: Arc<Systems>) -> Self {
        let shared = Arc::new(Shared { api, systems, in_flight: Semaphore::new(16), images: Mutex::default() });
        let mut tasks = JoinSet::new();
        if lab.tier == Tier::Operator {
            tasks.spawn(shared.clone().operate());
        }
        Self { shared, _tasks: tasks }
    }

    /// Adds an inspected, available host with the NICs `enp1s0` and `enp2s0`, as changed by `shape`.
    pub async fn add_host(&self, name: &str, shape: impl FnOnce(&mut Value)) -> Value {
        let [first, second] = [(); 2].map(|()| {
            format!(
                "52:54:00:{:02}:{:02}:{:02}",
                rand::random_range(0..60),
                rand::random_range(0..60),
                rand::random_range(0..60)
            )
        });
        let mut host = json!({
            "kind": HOST,
            "metadata": { "name": name },
            "spec": { "online": false, "bootMACAddress": first, "bmc": { "address": "redfish://bmc.invalid", "credentialsName": format!("{name}-bmc") } },
            "status": {
                "errorCount": 0, "errorMessage": "", "operationalStatus": "OK", "poweredOn": false, "provisioningFailCount": 0,
                "provisioning": { "ID": "", "state": "available" },
                "hardware": {
                    "hostname": format!("{name}.{}", self.shared.api.namespace),
                    "ramMebibytes": 65536,
                    "cpu": { "arch": "x86_64", "count": 32 },
                    "nics": [{ "name": "enp1s0", "mac": first, "ip": "192.0.2.7" }, { "name": "enp2s0", "mac": second }],
                },
            },
        });
        shape(&mut host);
        let status = host.as_object_mut().and_then(|host| host.remove("status")).unwrap_or_default();
        self.shared.api.apply(host).await;
        self.shared.api.set_status(HOST, name, status).await
    }
}

impl Shared {
    async fn operate(self: Arc<Self>) {
        loop {
            let visit = |name: &str, host: Option<Value>| {
                match host {
                    Some(host) => drop(tokio::spawn(self.clone().step(host))),
                    None => self.stop(name),
                }
                None::<()>
            };
            let _ = self.api.follow(HOST, visit).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn stop(&self, host: &str) {
        self.images.lock().remove(host);
        self.systems.stop(host);
    }

    async fn step(self: Arc<Self>, host: Value) {
        let (spec, annotations) = (&host["spec"], &host["metadata"]["annotations"]);
        let Some(state) = host["status"]["provisioning"]["state"]
            .as_str()
            .filter(|_| annotations["baremetalhost.metal3.io/paused"].is_null())
        else {
            return;
        };
        let (stalled, has_image) =
            (annotations[STALLED].is_string(), spec["image"].is_object() || spec["customDeploy"].is_object());
        if has_image
            && state == "provisioned"
            && self.images.lock().get(name(&host)).is_some_and(|image| *image != spec["image"]["url"])
        {
            self.systems.note_misdeed(format!("the image of running host {} was changed", name(&host)));
        }
        let next = match (state, has_image, stalled) {
            ("available" | "provisioning", true, _) if spec["online"] == true => {
                if stalled {
                    "provisioning"
                } else {
                    "provisioned"
                }
            }
            ("provisioning" | "provisioned" | "deprovisioning", false, _) => {
                if stalled {
                    "deprovisioning"
                } else {
                    "available"
                }
            }
            _ => state,
        };
        let held_off =
            annotations.as_object().is_some_and(|all| all.keys().any(|key| key.starts_with("reboot.metal3.io/")));
        let powered = if stalled { host["status"]["poweredOn"] == true } else { spec["online"] == true && !held_off };
        if next == state && host["status"]["poweredOn"] == powered {
            return;
        }
        if next == "available" && state != next {
            self.stop(name(&host));
        }

        let permit = self.in_flight.acquire().await;
        let boot = if next == "provisioned" && state != next { Some(self.write_disk(&host).await) } else { None };
        let patch = json!({ "metadata": { "resourceVersion": host["metadata"]["resourceVersion"] }, "status": { "poweredOn": powered, "provisioning": { "state": next } } });
        // A conflict means that a newer version is on its way.
        let patched = self.api.try_patch(HOST, &format!("{}/status", name(&host)), patch).await;
        drop(permit);
        if let (Ok(_), Some(configuration)) = (patched, boot) {
            self.images.lock().insert(name(&host).into(), spec["image"]["url"].clone());
            let registers = annotations[REGISTERS].as_str().and_then(|text| text.parse().ok());
            self.systems.start(name(&host), configuration, registers.map(Duration::from_millis));
        }
    }

    /// Reads what the config drive would hold.
    async fn write_disk(&self, host: &Value) -> Configuration {
        let read = async |field: &str| {
            let secret = self.api.get("Secret", host["spec"][field]["name"].as_str()?).await;
            let Some(text) = secret["data"][field].as_str().or(secret["data"]["value"].as_str()) else {
                self.systems.note_misdeed(format!("host {} was given an image before its {field}", name(host)));
                return None;
            };
            String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
        };
        let parse = |text: Option<String>| text.and_then(|text| documents(&text).pop()).unwrap_or_default();
        let mut meta_data =
            json!({ "uuid": host["metadata"]["uid"], "name": name(host), "local_hostname": name(host) });
        for (key, value) in parse(read("metaData").await).as_object().into_iter().flatten() {
            meta_data[key] = value.clone();
        }
        Configuration {
            meta_data,
            network_data: parse(read("networkData").await),
            user_data: read("userData").await.unwrap_or_default(),
        }
    }
}
