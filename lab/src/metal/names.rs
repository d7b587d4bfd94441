//! The management cluster's DNS, for Services and for the pods of StatefulSets.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::Result;
use serde_json::Value;

use super::ADDRESS;
use crate::{
    Api,
    process::{Process, scratch},
};

pub async fn serve(api: Api) -> Result<()> {
    let (folder, hosts) = (scratch("dns")?, scratch("hosts")?);
    let mut command = Command::new("dnsmasq");
    command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/local/svc/"]);
    command.args(["--bind-interfaces", "--listen-address", ADDRESS, "--addn-hosts"]).arg(&hosts);
    let server = Process::spawn(&mut command, folder.join("dnsmasq.log"))?;
    // A signal that comes any sooner kills it.
    server.until_log(|log| log.contains("started")).await;
    // The first field is the address, and the others make the name.
    let publish = async |kind: &str, fields: &[&str]| {
        let line = |object: Value| {
            let fields = fields.iter().map(|field| object.pointer(field)?.as_str()).collect::<Option<Vec<_>>>()?;
            (fields[0] != "None").then(|| format!("{} {}.svc\n", fields[0], fields[1..].join(".")))
        };
        let mut lines = BTreeMap::new();
        let mut visit = |name: &str, object: Option<Value>| {
            let line = object.and_then(line).unwrap_or_default();
            if lines.insert(name.to_owned(), line.clone()).unwrap_or_default() != line {
                fs::write(hosts.join(kind), lines.values().cloned().collect::<String>()).ok()?;
                server.signal("HUP");
            }
            None::<()>
        };
        loop {
            let _ = api.follow(kind, &mut visit).await;
        }
    };
    tokio::select! {
        never = publish("Pod", &["/status/podIP", "/spec/hostname", "/spec/subdomain", "/metadata/namespace"]) => never,
        never = publish("Service", &["/spec/clusterIP", "/metadata/name", "/metadata/namespace"]) => never,
    }
}
