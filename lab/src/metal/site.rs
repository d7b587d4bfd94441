//! New namespaces for the metal tier to run in.

use std::{
    path::Path,
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result, ensure};

use super::output;
use crate::process::scratch;

/// Something that a site can have.
pub struct Facility {
    script: &'static str,
    /// Debian's, each with one of its files.
    packages: &'static [(&'static str, &'static str)],
}

const NETWORK: Facility = Facility {
    script: include_str!("network.sh"),
    packages: &[("dnsmasq-base", "/usr/sbin/dnsmasq"), ("iproute2", "/sbin/ip")],
};

impl Facility {
    pub const PODS: Self = Self {
        script: include_str!("pods.sh"),
        packages: &[
            ("containerd", "/usr/bin/containerd"),
            ("runc", "/usr/sbin/runc"),
            ("containernetworking-plugins", "/usr/lib/cni/bridge"),
            ("busybox-static", "/bin/busybox"),
            ("curl", "/usr/bin/curl"),
            ("iptables", "/usr/sbin/iptables"),
            ("libcap2-bin", "/sbin/setcap"),
        ],
    };
    pub const SERVERS: Self = Self {
        script: "",
        packages: &[
            ("qemu-system-x86", "/usr/bin/qemu-system-x86_64"),
            ("ovmf", "/usr/share/OVMF"),
            ("ipxe-qemu", "/usr/lib/ipxe/qemu"),
        ],
    };

    pub fn check(all: &[Self]) -> Result<()> {
        let packages = all.iter().chain([&NETWORK]).flat_map(|it| it.packages);
        let missing = Vec::from_iter(packages.filter(|(_, file)| !Path::new(file).exists()).map(|(name, _)| *name));
        ensure!(missing.is_empty(), "some Debian packages are missing; run `apt-get install {}`", missing.join(" "));
        ensure!(output(Command::new("id").arg("-u"))?.trim() == "0", "this needs root");
        Ok(())
    }
}

/// Runs this program again with `arguments`, inside a site.
pub fn run_in_site(facilities: &[Facility], arguments: &[String]) -> Result<ExitStatus> {
    Facility::check(facilities)?;
    let script = String::from_iter([&NETWORK].into_iter().chain(facilities).map(|it| it.script).chain([r#""$@""#]));
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", &script, "site"]).arg(std::env::current_exe()?).args(arguments);
    command.env("TMPDIR", scratch("site")?).status().context("cannot start unshare")
}
