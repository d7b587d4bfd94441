//! The system that a cluster's nodes run.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{project, run, tools};

/// Before it, kubeadm needs crictl, which neither Debian nor conda-forge has.
const OLDEST_MINOR: u32 = 31;
const FIRMWARE: [&str; 7] = [
    "amd64-microcode",
    "intel-microcode",
    "firmware-bnx2",
    "firmware-bnx2x",
    "firmware-intel-misc",
    "firmware-qlogic",
    "firmware-realtek",
];

#[derive(clap::Args)]
pub struct NodeImage {
    /// Such as v1.34.3
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes_version: String,
    /// Take kubeadm, kubelet and kubectl from this folder, and not from conda-forge
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Put the container images of these OCI or Docker archives on the node
    #[arg(long, value_name = "ARCHIVE", num_args = 1..)]
    preload: Vec<PathBuf>,
    /// Also install these Debian packages
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    packages: Vec<String>,
    /// Leave out microcode and the NICs' firmware
    #[arg(long)]
    no_firmware: bool,
    /// Where the images go [default: the target folder]
    #[arg(long, value_name = "FOLDER")]
    pub output: Option<PathBuf>,
}

/// Without its `v`.
fn version(text: &str) -> Result<String, String> {
    let numbers = text.trim().trim_start_matches('v');
    match numbers.split('.').map(str::parse::<u32>).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([1, minor, _]) if *minor >= OLDEST_MINOR => Ok(numbers.into()),
        Ok([1, _, _]) => Err(format!("the oldest that can be built is v1.{OLDEST_MINOR}.0")),
        _ => Err("expected three numbers, such as v1.34.3".into()),
    }
}

impl NodeImage {
    /// Returns the files' path, less their endings.
    pub fn build(&self, folder: &Path) -> Result<PathBuf> {
        tools::need_debian(&[
            ("mmdebstrap", "mmdebstrap"),
            ("e2fsprogs", "mkfs.ext4"),
            ("fdisk", "sfdisk"),
            ("mtools", "mformat"),
            ("pigz", "pigz"),
            ("zstd", "zstd"),
        ])?;
        ensure!(Command::new("id").arg("-u").output()?.stdout == b"0\n", "a node image is built by root");
        for archive in &self.preload {
            ensure!(archive.is_file(), "--preload: there is no file {}", archive.display());
        }
        let (programs, stem) = (self.programs()?, folder.join(format!("node-v{}", self.kubernetes_version)));
        let firmware = FIRMWARE.into_iter().filter(|_| !self.no_firmware);
        let packages = Vec::from_iter(self.packages.iter().map(String::as_str).chain(firmware)).join(",");
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        run(Command::new(project().join("node/build")).arg(&stem).arg(programs).arg(packages).args(&self.preload))?;
        Ok(stem)
    }

    fn programs(&self) -> Result<PathBuf> {
        let wanted = &self.kubernetes_version;
        let folder = self.programs.clone().map_or_else(|| tools::install_node(wanted), Ok)?;
        for (program, arguments) in [("kubeadm", "version"), ("kubelet", "--version"), ("kubectl", "version --client")]
        {
            let path = folder.join(program);
            let said = Command::new(&path).args(arguments.split(' ')).output();
            let said = String::from_utf8(said.with_context(|| format!("cannot run {}", path.display()))?.stdout)?;
            let mut words = said.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
            ensure!(words.any(|word| word == wanted), "{} is not of v{wanted}: {}", path.display(), said.trim());
        }
        Ok(folder)
    }

    /// The tests' image, which holds the containers that `pack` writes. It is built only if its recipe has changed.
    pub fn refresh(folder: &Path, pack: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (archive, output) = (folder.join("containers.tar"), folder.join("node"));
        let recipe = tools::fingerprint(
            &["node", "xtask/tools/node", "lab/src/e2e/containers.rs", "lab/src/metal/image.rs"]
                .map(|it| project().join(it)),
        )?;
        tools::step(folder, "the node recipe", tools::KUBERNETES, &recipe, || {
            pack(&archive)?;
            let image = Self {
                kubernetes_version: tools::KUBERNETES.into(),
                programs: None,
                preload: vec![archive],
                packages: Vec::new(),
                no_firmware: true,
                output: None,
            };
            image.build(&output).map(drop)
        })
    }
}
