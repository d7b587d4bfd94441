//! The provider's flags.

use std::{num::NonZeroUsize, time::Duration};

use corten_controller::duration;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "maas")]
#[command(next_help_heading = "MAAS")]
pub struct Settings {
    /// How many machines and clusters may be calling one MAAS at a time
    #[arg(long = "maas-concurrency", default_value = "4", value_name = "NUMBER")]
    pub concurrency: NonZeroUsize,
    /// How often servers that are deploying or releasing are checked
    #[arg(long = "maas-poll-interval", default_value = "3s", value_parser = duration, value_name = "DURATION")]
    pub poll_interval: Duration,
    /// How often running servers and DNS records are checked; a large fleet is checked less often, to spare MAAS
    #[arg(long = "maas-sweep-interval", default_value = "60s", value_parser = duration, value_name = "DURATION")]
    pub sweep_interval: Duration,
    /// How long to wait for an answer
    #[arg(long = "maas-timeout", default_value = "150s", value_parser = duration, value_name = "DURATION")]
    pub timeout: Duration,
    /// How long MAAS might take to carry out an allocation that it never answered
    #[arg(long = "maas-commit-window", default_value = "15m", value_parser = duration, value_name = "DURATION")]
    pub commit_window: Duration,
    /// How many servers one machine tries before it gives up
    #[arg(long = "maas-deploy-attempts", default_value = "3", value_name = "NUMBER")]
    pub deploy_attempts: NonZeroUsize,
}
