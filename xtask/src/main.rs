//! Development tasks. Each one installs the lab's tools first, so any of them can be the first command on a machine.

mod conda;
mod tools;

use std::{
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build a cluster in the lab, with live progress
    #[command(disable_help_flag = true)]
    Demo(Rest),
    /// Run the tests; further arguments go to the test binaries
    Test(Rest),
    /// Run the benchmarks on a release build
    #[command(disable_help_flag = true)]
    Bench(Rest),
    /// Run a hosted control plane as real pods, with a real worker. Needs root
    E2e,
    /// Run rustfmt, clippy and `cargo check`
    Lint,
    /// Install the lab's tools and print the folder that holds them
    Tools,
}

#[derive(clap::Args)]
struct Rest {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

/// Every build selects the same packages, so that they share one set of compiled dependencies.
const PRODUCT_AND_LAB: [&str; 4] = ["--locked", "--workspace", "--exclude", "xtask"];

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Demo(rest) => lab("dev", "demo", &rest),
        Task::Bench(rest) => lab("release", "bench", &rest),
        Task::E2e => tools::install_previous().and_then(|()| lab("dev", "e2e", &Rest { args: Vec::new() })),
        Task::Test(rest) => test(&rest),
        Task::Lint => {
            run(cargo("fmt").args(["--all", "--check"]))?;
            run(cargo("clippy").args(["--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]))?;
            run(cargo("check").args(["--locked", "--workspace"]))
        }
        Task::Tools => {
            println!("{}", tools::install()?.display());
            Ok(())
        }
    }
}

fn test(rest: &Rest) -> Result<()> {
    let tools = tools::install()?;
    // Tests that need something from outside are marked as ignored, so that without it they count as skipped.
    let has_cloud_init =
        tools::unpack_cloud_init(&tools).inspect_err(|error| eprintln!("Skipping its test: {error:#}")).is_ok();
    let test = |filter: &[&str]| {
        run(cargo("test")
            .args(PRODUCT_AND_LAB)
            .arg("--")
            .args(filter)
            .args(&rest.args)
            // Tests mostly wait, so they are not tied to the number of cores.
            .env("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").as_deref().unwrap_or("8"))
            .env("CORTEN_TOOLS", &tools))
    };
    match (std::env::var_os("CORTEN_SHARED"), has_cloud_init) {
        (Some(_), true) => test(&["--include-ignored"]),
        (Some(_), false) => test(&["--include-ignored", "--skip", "cloud_init"]),
        (None, true) if rest.args.is_empty() => test(&[]).and_then(|()| test(&["--ignored", "cloud_init"])),
        (None, _) => test(&[]),
    }
}

fn lab(profile: &str, command: &str, rest: &Rest) -> Result<()> {
    let tools = tools::install()?;
    run(cargo("build").args(PRODUCT_AND_LAB).args(["--profile", profile]))?;
    let this = std::env::current_exe()?;
    let target = this.ancestors().nth(2).context("xtask is not running from Cargo's target folder")?;
    let lab = target.join(if profile == "dev" { "debug" } else { profile }).join("corten-lab");
    run(Command::new(lab).arg(command).args(&rest.args).env("CORTEN_TOOLS", tools))
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg(subcommand).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` describes xtask in these. Build scripts that watch them would rebuild on each switch to plain Cargo.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let line = words.join(" ".as_ref()).display().to_string();
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}
