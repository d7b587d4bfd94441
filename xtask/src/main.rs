//! Development tasks. Each one installs the lab's tools first, so any of them can be the first command on a machine.

mod boot;
mod conda;
mod node;
mod release;
mod tools;

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, bail, ensure};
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
    /// Run the long tests [default: all]
    ///
    /// `crashes` kills the manager at each step in a run of its own, `soak` runs 10,000 life cycles under faults, and
    /// `oldest` runs on the oldest Kubernetes and Cluster API. The rest need root: `hosted` and `release` run real pods,
    /// `boot [CASE]…` and `beskar7 [CASE]…` boot servers in QEMU, and `journeys [hosted|kubeadm]` does both.
    E2e(Rest),
    /// Build the agent's boot image, as boot.iso in the target folder. Needs Debian
    BootImage(boot::BootImage),
    /// Build a node's system, as a tarball for MAAS and as a disk image. Needs Debian, and root
    NodeImage(node::NodeImage),
    /// Build everything that is shipped, under dist/. Needs Debian
    Release(release::Release),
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

/// Tests that `e2e` runs. Kept short, and on the newest Cluster API, they would only repeat others.
const ONLY_AT_LENGTH: [&str; 3] = ["guarantees::older::", "soak::beskar7", "soak::metal3_beside_the_operator"];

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
        Task::Demo(rest) => run(lab("dev", "demo")?.args(rest.args)),
        Task::Bench(rest) => run(lab("release", "bench")?.args(rest.args).env("CORTEN_AGENT", boot::agent()?)),
        Task::E2e(rest) if rest.args.is_empty() => {
            ["crashes", "soak", "oldest", "hosted", "release", "boot", "beskar7", "journeys"]
                .into_iter()
                .try_for_each(|part| e2e(&[part.into()]))
        }
        Task::E2e(rest) => e2e(&rest.args),
        Task::BootImage(options) => {
            let output = target_folder()?.join("boot.iso");
            options.build(&output).map(|()| println!("{}", output.display()))
        }
        Task::NodeImage(options) => {
            let stem = options.build(&options.output.clone().map_or_else(target_folder, Ok)?)?;
            ["tar.gz", "raw.zst", "sha256"].iter().for_each(|ending| println!("{}.{ending}", stem.display()));
            Ok(())
        }
        Task::Release(options) => options.build(project().join("dist")).map(|folder| println!("{}", folder.display())),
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
    let unpacks = |package| tools::unpack_debian(&tools, package).inspect_err(|error| eprintln!("{error:#}")).is_ok();
    let test = |filter: &[&str]| {
        run(cargo("test")
            .args(PRODUCT_AND_LAB)
            .arg("--")
            .args(filter)
            .args(ONLY_AT_LENGTH.iter().flat_map(|name| ["--skip", name]))
            .args(&rest.args)
            // Tests mostly wait, so they are not tied to the number of cores.
            .env("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").as_deref().unwrap_or("12"))
            // Go's programs take most of the CPU, and less of it with more memory.
            .envs([("GOGC", "400"), ("GOMEMLIMIT", "1500MiB")])
            .env("CORTEN_TOOLS", &tools))
    };
    // By a word in their names.
    let has = |programs: &[&str]| programs.iter().all(|program| tools::is_on_path(program));
    let needs = [
        ("cloud_init", unpacks("cloud-init")),
        ("promtool", unpacks("prometheus")),
        ("qemu_img", has(&["qemu-img", "qemu-io", "xorriso", "xz", "zstd", "bzip2"])),
    ];
    let words = |met: bool| needs.iter().filter(move |(_, is_met)| *is_met == met).map(|(word, _)| *word);
    words(false).for_each(|word| eprintln!("Skipping the tests named *{word}*, for lack of their programs"));
    if std::env::var_os("CORTEN_SHARED").is_some() {
        return test(&Vec::from_iter(
            ["--include-ignored"].into_iter().chain(words(false).flat_map(|word| ["--skip", word])),
        ));
    }
    test(&[])?;
    if rest.args.is_empty() && words(true).next().is_some() {
        test(&Vec::from_iter(["--ignored"].into_iter().chain(words(true))))?;
    }
    Ok(())
}

fn e2e(arguments: &[String]) -> Result<()> {
    let tools = tools::install()?;
    let long = |module: &str, threads: &str, variable: &str, value: &Path| {
        let filter = [&format!("guarantees::{module}::"), "--nocapture", "--test-threads", threads];
        run(cargo("test").args(PRODUCT_AND_LAB).arg("--").args(filter).env("CORTEN_TOOLS", &tools).env(variable, value))
    };
    match arguments[0].as_str() {
        "crashes" => return long("crashes", "3", "CORTEN_EACH_STEP", "1".as_ref()),
        "soak" => {
            lab("release", "")?;
            return long("soak", "2", "CORTEN_LONG_SOAK", &target_folder()?.join("release/corten"));
        }
        "oldest" => return long("older", "4", "CORTEN_TOOLS", &tools::install_oldest()?),
        "hosted" => tools::install_previous()?,
        "release" => drop(release::Release::lean().build(tools.join("dist"))?),
        "journeys" => {
            release::Release::lean().build(tools.join("dist"))?;
            tools::install_pod_programs(&tools)?;
            node::NodeImage::refresh(&tools, |archive| run(lab("test", "containers")?.arg(archive)))?;
            // On emulated CPUs, kubeadm alone takes minutes.
            let patience = std::env::var("CORTEN_PATIENCE_SECONDS").unwrap_or("900".into());
            return run(lab("test", "e2e")?.args(arguments).env("CORTEN_PATIENCE_SECONDS", patience));
        }
        part @ ("boot" | "beskar7") => {
            boot::BootImage::lean().refresh(&tools)?;
            boot::refresh(&tools, "system-image", "debian.raw.zst")?;
            if part == "beskar7" {
                boot::refresh(&tools, "installers", "installers")?;
            }
        }
        other => bail!("there is no part `{other}`; see `cargo xtask help e2e`"),
    }
    run(lab("test", "e2e")?.args(arguments))
}

fn lab(profile: &str, subcommand: &str) -> Result<Command> {
    let tools = tools::install()?;
    run(cargo("build").args(PRODUCT_AND_LAB).args(["--profile", profile]))?;
    let mut lab =
        Command::new(target_folder()?.join(if profile == "release" { profile } else { "debug" }).join("corten-lab"));
    lab.arg(subcommand).env("CORTEN_TOOLS", tools);
    Ok(lab)
}

fn target_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("xtask is not running from Cargo's target folder")?.into())
}

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg(subcommand).current_dir(project());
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
