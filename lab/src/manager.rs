//! The real `corten run`, as a child process.

use std::{collections::BTreeMap, ops::Deref, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    Lab,
    kubernetes::Access,
    process::{Process, free_port, poll, scratch, write},
};

/// How to start a manager. Every manager started from it, or from a clone, appends to one log.
#[derive(Clone)]
pub struct Launch {
    program: PathBuf,
    pub log: PathBuf,
    flags: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
}

impl Launch {
    pub fn new(lab: &Lab, access: &Access) -> Result<Self> {
        let folder = scratch("corten")?;
        let launch = Self {
            program: lab.corten.clone(),
            log: folder.join("corten.log"),
            flags: BTreeMap::new(),
            environment: BTreeMap::new(),
        };
        let kubeconfig = write(&folder, "kubeconfig", access.kubeconfig())?;
        Ok(launch.env("KUBECONFIG", &kubeconfig).env("HTTPS_PROXY", &lab.network.url).env("NO_PROXY", "127.0.0.1"))
    }

    /// The same manager, for another management cluster.
    pub fn against(self, access: &Access) -> Result<Self> {
        Ok(self.env("KUBECONFIG", &write(&scratch("corten")?, "kubeconfig", access.kubeconfig())?))
    }

    /// A flag replaces an earlier one of the same name.
    pub fn args<T: AsRef<str>>(mut self, flags: impl IntoIterator<Item = T>) -> Self {
        for flag in flags {
            let flag = flag.as_ref();
            self.flags.insert(flag.split('=').next().unwrap_or(flag).into(), flag.into());
        }
        self
    }

    /// An empty value unsets the variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self.environment.retain(|_, value| !value.is_empty());
        self
    }

    pub fn serving_webhooks(self, lab: &Lab) -> Self {
        self.args([format!("--webhook-port={}", lab.webhook_port)])
    }

    pub async fn start(&self) -> Result<Manager> {
        let [health, metrics] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let mut command = Command::new(&self.program);
        command.env_clear().envs(&self.environment).args(["run", "--webhook-host=127.0.0.1"]).args(self.flags.values());
        command.args(["--health-addr", &health, "--metrics-bind-addr", &metrics]);
        if !self.flags.contains_key("--webhook-port") {
            command.arg(format!("--webhook-port={}", free_port()));
        }
        let process = Process::spawn(&mut command, self.log.clone())?;
        process.ready(crate::http().build()?.get(format!("http://{health}/readyz"))).await?;
        Ok(Manager { process, metrics })
    }
}

/// Killed with SIGKILL when dropped.
pub struct Manager {
    pub process: Process,
    metrics: String,
}

impl Deref for Manager {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Manager {
    pub async fn metrics(&self) -> String {
        let fetch =
            async { crate::http().build()?.get(format!("http://{}/metrics", self.metrics)).send().await?.text().await };
        fetch.await.unwrap_or_default()
    }

    /// `line` may leave out the value.
    pub async fn until_metric(&self, line: &str) {
        let matches = |has: &str| has == line || has.rsplit_once(' ').is_some_and(|(sample, _)| sample == line);
        let found = poll(async || self.metrics().await.lines().any(matches).then_some(())).await;
        assert!(found.is_some(), "no metric {line} in:\n{}", self.metrics().await);
    }
}

/// The sum of the samples whose line holds every one of `parts`.
pub fn metric_sum(metrics: &str, parts: &[&str]) -> f64 {
    let lines = metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
