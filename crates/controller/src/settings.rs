//! The manager's flags.

use std::{net::SocketAddr, time::Duration};

pub const DEFAULT_NAMESPACE: &str = "corten-system";

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Reconcile only this namespace
    #[arg(long)]
    pub namespace: Option<String>,
    /// Reconcile only objects whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, value_name = "VALUE")]
    pub watch_filter: Option<String>,
    /// The manager's own namespace, which holds its CA, its Lease and its default credentials
    #[arg(long, env = "POD_NAMESPACE", default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    pub system_namespace: String,
    /// The port on which webhooks are served
    #[arg(long, default_value_t = 9443, value_name = "PORT")]
    pub webhook_port: u16,
    /// The address on which webhooks are served
    #[arg(long, default_value = "::", value_name = "IP")]
    pub webhook_host: std::net::IpAddr,
    /// Where /healthz and /readyz are served; 0 for nowhere
    #[arg(long, default_value = ":9440", value_parser = listen, value_name = "[IP]:PORT")]
    pub health_addr: Listen,
    /// Where /metrics is served; 0 for nowhere
    #[arg(long, default_value = ":8080", value_parser = listen, value_name = "[IP]:PORT")]
    pub metrics_bind_addr: Listen,
    /// Reconcile only while holding a Lease, so that several replicas can run
    #[arg(long, num_args = 0..=1, default_value = "false", default_missing_value = "true", require_equals = true,
          action = clap::ArgAction::Set, value_name = "BOOL")]
    pub leader_elect: bool,
    /// How long after a leader falls silent another replica takes over
    #[arg(long, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    pub leader_elect_lease_duration: Duration,
    /// The longest pause before a failed step is tried again
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub retry_interval: Duration,
    /// How long a restored or moved pool or data template hands out nothing new, so that its users can follow it
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    pub restore_grace: Duration,
    /// How long the webhook certificate lasts; it is renewed after two thirds of that
    #[arg(long, default_value = "720h", value_parser = duration, value_name = "DURATION", hide = true)]
    pub webhook_certificate_life: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Listen(pub Option<SocketAddr>);

/// Reads the forms that Go controllers take.
fn listen(text: &str) -> Result<Listen, String> {
    let address = match text.split_once(':') {
        _ if text == "0" => return Ok(Listen(None)),
        Some(("", port)) => format!("[::]:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    address.parse().map(|address| Listen(Some(address))).map_err(|_| "expected :8080 or 127.0.0.1:8080".into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().filter(|duration| duration.is_positive());
    parsed.map(|duration| duration.unsigned_abs()).ok_or_else(|| "expected a duration such as 500ms, 10s or 5m".into())
}
