//! One test's share of a lab: a namespace, a MAAS, hosts, and a manager of its own behind the fault proxy.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};

use crate::{
    Api, Lab, Tier,
    faults::Faults,
    kubernetes::Proxy,
    maas::{self, Maas},
    manager::{Launch, Manager},
    operator::Operator,
    rack::Rack,
};

/// Deadlines short enough that no test waits one out.
const BRISK: &str = "--retry-interval=200ms --maas-poll-interval=60ms --maas-sweep-interval=200ms --maas-commit-window=2s \
    --bmc-poll-interval=500ms --bmc-step-interval=40ms --host-retry-interval=100ms --agent-linger=200ms \
    --restore-grace=3s";

pub struct Scenario {
    pub lab: Arc<Lab>,
    pub api: Api,
    pub maas: Maas,
    pub operator: Operator,
    pub rack: Rack,
    /// The manager's calls to the API server.
    pub kubernetes: Faults,
    pub launch: Launch,
    pub(crate) manager: Option<Manager>,
    pub(crate) checked: bool,
    proxy: Proxy,
}

impl Scenario {
    /// The manager is not yet running.
    pub async fn new(lab: Arc<Lab>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self::in_namespace(lab, &format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed))).await
    }

    pub async fn in_namespace(lab: Arc<Lab>, namespace: &str) -> Self {
        let api = lab.admin.api(namespace);
        api.apply(json!({ "kind": "Namespace", "metadata": { "name": namespace } })).await;
        let maas = Maas::start((lab.tier == Tier::Cluster).then(|| lab.clone())).await.expect("a simulated MAAS");
        let kubernetes = Faults::default();
        let proxy = Proxy::start(&lab.service_account, &kubernetes).await.expect("a proxy");
        let launch = Launch::new(&lab, &proxy.access)
            .expect("a scratch folder")
            .args(BRISK.split(' '))
            .args([format!("--namespace={namespace}")]);
        let launch = launch.env("MAAS_ENDPOINT", &maas.url).env("MAAS_API_KEY", &maas::key("admin"));
        let rack = Rack::start(&lab, &api).await.expect("a rack");
        let operator = Operator::start(&lab, api.clone(), rack.systems.clone());
        Self { lab, api, maas, operator, rack, kubernetes, launch, manager: None, checked: false, proxy }
    }

    /// Starts the manager, first killing any that runs.
    pub async fn start(&mut self) {
        self.kill();
        self.manager = Some(self.launch.start().await.unwrap_or_else(|error| panic!("{error:#}")));
    }

    pub async fn start_with(&mut self, change: impl FnOnce(Launch) -> Launch) {
        self.launch = change(self.launch.clone());
        self.start().await;
    }

    /// Starts the manager with a boot server, and with these flags.
    pub async fn start_booting(&mut self, flags: &[&str]) {
        self.launch = self.rack.serve_boots(self.launch.clone()).expect("a boot image").args(flags);
        self.start().await;
    }

    /// Goes on in another management cluster, with the same servers. Their Nodes stay in this one.
    pub async fn move_to(&mut self, lab: Arc<Lab>) {
        self.api = lab.admin.api(&self.api.namespace);
        self.api.apply(json!({ "kind": "Namespace", "metadata": { "name": self.api.namespace } })).await;
        self.proxy = Proxy::start(&lab.service_account, &self.kubernetes).await.expect("a proxy");
        (self.launch, self.lab) = (self.launch.clone().against(&self.proxy.access).expect("a kubeconfig"), lab);
    }

    pub fn kill(&mut self) {
        self.manager = None;
    }

    pub fn manager(&self) -> &Manager {
        self.manager.as_ref().expect("the manager is running")
    }

    /// Runs the real kubectl in this scenario's namespace, and returns what it prints.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = tokio::process::Command::new(crate::tools::program("kubectl"));
        kubectl.env_clear().env("HOME", crate::scratch("kubectl").expect("a scratch folder"));
        let output =
            kubectl.args(["--kubeconfig", &self.lab.kubeconfig, "-n", &self.api.namespace]).args(arguments).output();
        let output = output.await.expect("kubectl runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.launch.log).unwrap_or_default()
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the manager's log:\n{}", self.log());
            for server in self.rack.servers() {
                eprintln!(
                    "the console of {}, after {:?}:\n{}",
                    server.name,
                    server.bmc.boots(),
                    server.machine.console()
                );
            }
        } else {
            assert!(self.checked, "a scenario must end with `finish`, which checks the promises");
        }
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = list(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn reason<'a>(object: &'a Value, kind: &str) -> &'a str {
    condition(object, kind)["reason"].as_str().unwrap_or_default()
}

/// Empty if it is not a list.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Empty if the Secret has no such key.
pub fn secret_text(secret: &Value, key: &str) -> String {
    decoded(&secret["data"][key])
}

pub(crate) fn decoded(encoded: &Value) -> String {
    use base64::{Engine, prelude::BASE64_STANDARD};
    String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default()).into()
}
