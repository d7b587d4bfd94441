//! The `corten` command.

mod check;
mod connection;
mod doctor;
mod hosts;
mod images;
mod input;
mod install;
mod logging;
mod maas;
mod package;
mod provider;
mod rivals;
mod run;
mod status;
mod takeover;
mod tenants;
mod terminal;
mod uninstall;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Exit codes: 0 for success, 1 for a failure or a finding, 2 for a wrong command line."
)]
enum Command {
    /// Show clusters, machines, servers and addresses, and what each is waiting for
    Status(status::Status),
    /// Find mistakes in manifests before they are applied
    Check(check::Check),
    /// Show the metadata and network data that each host would get
    Render(check::Render),
    /// Examine the installation, MAAS, the BMCs and the datastores
    Doctor(doctor::Doctor),
    /// List, power, retire and import hosts
    Hosts(hosts::Hosts),
    /// Back up and restore hosted control planes
    Tenants(tenants::Tenants),
    /// Install corten's CRDs, roles, webhooks and manager in a management cluster
    Install(install::Install),
    /// Remove what `corten install` made, but for the CRDs and all data. No server is touched
    Uninstall(uninstall::Uninstall),
    /// Take running clusters over from the Go providers and operators
    Takeover(takeover::Takeover),
    /// List the container images that corten and its hosted control planes pull
    Images(images::Images),
    /// Write the clusterctl components and the Helm chart
    #[command(hide = true)]
    Package(package::Package),
    /// Run the manager
    Run(Box<run::Run>),
    /// Write the completions for a shell
    #[command(visible_alias = "completions", after_help = "Example:\n  source <(corten completion bash)")]
    Completion { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    // A task that panicked would leave its object unattended, with nothing to show for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // A command's progress has nobody left to read it, as after `2>&1 | head`.
        if panic.payload_as_str().is_some_and(|message| message.starts_with("failed printing to")) {
            std::process::exit(1);
        }
        report(panic);
        std::process::abort();
    }));
    let outcome = match Command::parse_from(arguments()) {
        Command::Status(status) => status.execute().await,
        Command::Check(check) => check.execute().await,
        Command::Render(render) => render.execute().await,
        Command::Doctor(doctor) => doctor.execute().await,
        Command::Hosts(hosts) => hosts.execute().await,
        Command::Tenants(tenants) => tenants.execute().await,
        Command::Install(install) => install.execute().await,
        Command::Uninstall(uninstall) => uninstall.execute().await,
        Command::Takeover(takeover) => takeover.execute().await,
        Command::Images(images) => images.execute(),
        Command::Package(package) => package.execute(),
        Command::Run(run) => run.execute().await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "corten", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let lines = Vec::from_iter(format!("{error:#}").lines().map(|line| terminal::plain(line).into_owned()));
            eprintln!("error: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

/// kubectl takes these flags before the command too.
fn arguments() -> Vec<OsString> {
    let (mut all, mut end) = (Vec::from_iter(std::env::args_os()), 1);
    while let Some(flag) = all.get(end).and_then(|it| it.to_str()) {
        end += match flag.split_once('=').map_or((flag, 2), |(name, _)| (name, 1)) {
            ("-n" | "--namespace" | "--context" | "--kubeconfig", length) => length,
            ("-A" | "--all-namespaces", _) => 1,
            _ => break,
        };
    }
    let last = all.iter().position(|it| it == "--").unwrap_or(all.len());
    if end < last {
        all[1..last].rotate_left(end - 1);
    }
    all
}
