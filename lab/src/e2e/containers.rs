//! The container images of a whole cluster, under the names that kubeadm and the templates ask for.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use corten_lab::{
    metal::{Facility, Image, output, pack},
    tools,
};

pub const CURL: &str = "lab.invalid/curl:1";
pub const FLANNEL: &str = "lab.invalid/flannel:1";
const IPTABLES: [&str; 6] =
    ["iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"];

pub fn write(archive: &Path) -> Result<()> {
    Facility::check(&[Facility::PODS, Facility::SERVERS])?;
    let kubeadm = |arguments: &[&str]| output(Command::new(tools::program("kubeadm")).args(arguments));
    let version = kubeadm(&["version", "-o", "short"])?;
    let pulled = kubeadm(&["config", "images", "list", "--kubernetes-version", version.trim()])?;
    let images = pulled.lines().chain([CURL, FLANNEL]).map(|tag| {
        let program = tag.rsplit('/').next().and_then(|name| name.split(':').next()).unwrap_or(tag);
        let image = |programs| Image { tags: vec![tag.into()], programs, ..Image::default() };
        let with_iptables = |program| {
            let programs =
                IPTABLES.iter().map(|name| Path::new("/usr/sbin").join(name)).chain([tools::program(program)]);
            Image { plugins: "/usr/lib/x86_64-linux-gnu/xtables", ..image(programs.collect()) }
        };
        match program {
            "pause" => image(Vec::new()),
            "curl" => image(vec![PathBuf::from("/usr/bin/curl")]),
            "coredns" => Image { entrypoint: "coredns", ..image(vec![tools::program(program)]) },
            "kube-proxy" => with_iptables(program),
            "flannel" => with_iptables("flanneld"),
            _ => image(vec![tools::program(program)]),
        }
    });
    pack(&Vec::from_iter(images), archive)
}
