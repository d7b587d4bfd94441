//! The `corten` command.

mod connection;
mod images;
mod install;
mod logging;
mod package;
mod provider;
mod run;
mod takeover;
mod tenants;
mod uninstall;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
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
        Command::Uninstall(uninstall) => uninstall.execute().await,
        Command::Takeover(takeover) => takeover.execute().await,
        Command::Images(images) => images.execute(),
        Command::Package(package) => package.execute(),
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
