//! The agent, and the boot image around it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{cargo, project, run, target_folder, tools};

const TARGET: &str = "x86_64-unknown-linux-gnu";

#[derive(clap::Args)]
pub struct BootImage {
    /// Leave out the NICs' firmware
    #[arg(long)]
    pub no_firmware: bool,
    /// For the kernel, such as another serial console
    #[arg(long, value_name = "WORDS", default_value = "console=ttyS0,115200")]
    pub kernel_arguments: String,
}

/// Returns the program's path.
pub fn build_static(package: &str, profile: &str) -> Result<PathBuf> {
    let mut build = cargo("build");
    build.args(["--locked", "--package", package, "--profile", profile, "--target", TARGET]);
    run(build.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-C target-feature=+crt-static"))?;
    Ok(target_folder()?.join(TARGET).join(profile).join(package))
}

pub fn agent() -> Result<PathBuf> {
    build_static("corten-agent", "agent")
}

impl BootImage {
    /// With the options of the image that the tests boot.
    pub fn lean() -> Self {
        Self { no_firmware: true, kernel_arguments: "console=ttyS0,115200".into() }
    }

    pub fn build(&self, output: &Path) -> Result<()> {
        tools::need_debian(&[
            ("apt", "apt-get"),
            ("cpio", "cpio"),
            ("mtools", "mformat"),
            ("xorriso", "xorriso"),
            ("zstd", "zstd"),
        ])?;
        let layer = if self.no_firmware { "no-firmware" } else { "with-firmware" };
        run(Command::new(project().join("boot/build")).arg(agent()?).arg(output).args([layer, &self.kernel_arguments]))
    }

    /// Builds it only if the agent or the recipe has changed.
    pub fn refresh(&self, folder: &Path) -> Result<()> {
        let inputs = tools::fingerprint(&[project().join("boot"), agent()?])?;
        tools::step(folder, "the boot recipe", "boot.iso", &inputs, || self.build(&folder.join("boot.iso")))
    }
}

/// Has one of the lab's scripts make `product`, which its servers are given.
pub fn refresh(folder: &Path, script: &str, product: &str) -> Result<()> {
    let (source, script) = (format!("the {script} recipe"), project().join("lab").join(script));
    let build = || run(Command::new(&script).arg(folder.join(product)));
    tools::step(folder, &source, product, &fs::read_to_string(&script)?, build)
}
