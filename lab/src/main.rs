//! The demo, the benchmarks and the metal tier. `cargo xtask` builds and starts this.

mod bench;
mod demo;
mod e2e;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    Demo(demo::Demo),
    Bench(bench::Bench),
    E2e(e2e::E2e),
    /// Pack the container images that the journeys preload
    Containers {
        archive: std::path::PathBuf,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let corten = std::env::current_exe()?.with_file_name("corten");
    match Command::parse() {
        Command::Demo(demo) => demo.run(&corten).await,
        Command::E2e(e2e) => e2e.run(&corten).await,
        Command::Containers { archive } => e2e::containers::write(&archive),
        Command::Bench(bench) => bench.run(&corten).await,
    }
}
