//! Everything that is shipped.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    boot::{BootImage, build_static},
    project, run, target_folder,
};

#[derive(clap::Args)]
pub struct Release {
    /// Where users will find the manager's image, which is yours to push
    #[arg(long, value_name = "REF", default_value = OWN_IMAGE)]
    image: String,
    #[command(flatten)]
    boot: BootImage,
}

const OWN_IMAGE: &str = concat!("localhost/corten:v", env!("CARGO_PKG_VERSION"));

impl Release {
    /// For the tests, which need no firmware.
    pub fn lean() -> Self {
        Self { image: OWN_IMAGE.into(), boot: BootImage::lean() }
    }

    pub fn build(&self, folder: PathBuf) -> Result<PathBuf> {
        let boot = target_folder()?.join("boot.iso");
        self.boot.build(&boot)?;
        let binary = build_static("corten", "release")?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        run(Command::new(project().join("release/assemble")).arg(binary).arg(boot).arg(&self.image).arg(&folder))?;
        Ok(folder.canonicalize()?)
    }
}
