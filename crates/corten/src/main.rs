//! The `corten` command.

mod connection;
mod install;
mod logging;
mod provider;
mod run;
mod tenants;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Install corten's CRDs, roles, webhooks and manager in a management cluster
    Install(install::Install),
    /// Run the manager
    Run(Box<run::Run>),
    /// Back up and restore hosted control planes
    Tenants(tenants::Tenants),
}

#[tokio::main]
async fn main() -> ExitCode {
    // A task that panicked would leave its object unattended, with nothing to show for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let outcome = match Command::parse() {
        Command::Install(install) => install.execute().await,
        Command::Run(run) => run.execute().await,
        Command::Tenants(tenants) => tenants.execute().await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
