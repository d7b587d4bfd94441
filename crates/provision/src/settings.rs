//! The flags for servers behind a BMC.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use corten_controller::duration;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "provision")]
#[command(next_help_heading = "Servers")]
pub struct Settings {
    /// The address or name at which BMCs and servers reach the boot server. Without it, or with 0.0.0.0, no server is booted
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub boot_address: Option<url::Host>,
    /// The address on which the boot server listens
    #[arg(long, default_value = "::", value_name = "IP")]
    pub boot_listen: IpAddr,
    /// The port for boot media and images
    #[arg(long, default_value_t = 6180, value_name = "PORT")]
    pub boot_http_port: u16,
    /// The port for agents
    #[arg(long, default_value_t = 6183, value_name = "PORT")]
    pub boot_https_port: u16,
    /// The agent's boot image
    #[arg(long, default_value = "/usr/share/corten/boot.iso", value_name = "FILE")]
    pub boot_image: PathBuf,
    /// Serve iPXE over TFTP on this port, for NICs that have no iPXE of their own
    #[arg(long, value_name = "PORT", requires = "boot_address")]
    pub tftp_port: Option<u16>,
    /// Tell servers that are being booted where to boot from, beside the site's own DHCP server
    #[arg(long, requires = "tftp_port")]
    pub proxy_dhcp: bool,
    /// Serve this folder's files under /images/, to anyone who can reach the boot server
    #[arg(long, value_name = "FOLDER", requires = "boot_address")]
    pub image_folder: Option<PathBuf>,
    /// The one folder that file:// URLs may lead into. Unlike that one, it is not public
    #[arg(long, value_name = "FOLDER")]
    pub file_folder: Option<PathBuf>,
    /// Serve installers' media, which hold bootstrap data, over plain HTTP, for BMCs that cannot use HTTPS
    #[arg(long)]
    pub installer_media_over_http: bool,
    /// CAs, in PEM, that are trusted for images beside the public ones
    #[arg(long, value_name = "FILE", value_parser = bundle)]
    pub image_ca: Option<String>,
    /// The proxy through which images are fetched
    #[arg(long, env = "CORTEN_IMAGE_PROXY", hide_env_values = true, value_name = "URL")]
    pub image_proxy: Option<url::Url>,
    /// Hosts and .domains that are reached without it
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub image_no_proxy: Vec<String>,
    /// CAs, in PEM, for the BMCs whose Secrets name none
    #[arg(long, value_name = "FILE", value_parser = bundle)]
    pub bmc_ca: Option<String>,
    /// How often the BMC of a settled host is asked for its power state
    #[arg(long, default_value = "60s", value_parser = duration, value_name = "DURATION")]
    pub bmc_poll_interval: Duration,
    /// How often it is asked while the power is changing
    #[arg(long, default_value = "2s", value_parser = duration, value_name = "DURATION")]
    pub bmc_step_interval: Duration,
    /// How long a BMC may take over one request or task
    #[arg(long, default_value = "60s", value_parser = duration, value_name = "DURATION")]
    pub bmc_timeout: Duration,
    /// How long credentials that a BMC has refused are held back
    #[arg(long, default_value = "1h", value_parser = duration, value_name = "DURATION")]
    pub bmc_login_pause: Duration,
    #[command(flatten)]
    pub deadlines: Deadlines,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Deadlines {
    /// How long a system may take to shut down before its power is cut
    #[arg(long, default_value = "3m", value_parser = duration, value_name = "DURATION")]
    pub shutdown_timeout: Duration,
    /// How long a server may take until its agent reports. The boot's token expires then
    #[arg(long, default_value = "30m", value_parser = duration, value_name = "DURATION")]
    pub boot_timeout: Duration,
    /// How long an installer may take until its Node has joined. Its medium expires then
    #[arg(long, default_value = "3h", value_parser = duration, value_name = "DURATION")]
    pub install_timeout: Duration,
    /// How long an agent that has work may be silent
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    pub agent_timeout: Duration,
    /// How long a server that has just become available stays on, so that a claim needs no further boot
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    pub agent_linger: Duration,
    /// The pause after a failed attempt. It doubles with each further one, five times
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    pub host_retry_interval: Duration,
    /// How long a host that cannot be deprovisioned holds up its Machine
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub quarantine_after: Duration,
}

pub fn host(text: &str) -> Result<url::Host, &'static str> {
    let bracketed = if text.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{text}]") } else { text.into() };
    url::Host::parse(&bracketed).map_err(|_| "expected an IP address or a host name, with no scheme or port")
}

pub fn bundle(path: &str) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    corten_pki::certificates(&bytes).ok_or_else(|| "it holds no certificate in PEM, as UTF-8 or ASCII".into())
}
