//! The manager's log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(clap::Args)]
pub struct Logging {
    /// The form of log lines
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        // Libraries log request bodies at their finer levels, and those may be Secrets. We report their errors ourselves.
        let ours = Targets::new().with_target("corten", self.log_level);
        let lines = fmt::layer().with_writer(stderr).with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    }
}
