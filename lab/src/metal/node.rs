//! A node with a real containerd and kubelet.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::{Image, output, pack};
use crate::process::{Process, poll, scratch};

pub struct Node {
    init: Process,
    path: String,
}

impl Node {
    /// `name` is one of the site's networks, and `number` its end of the cable. `tools` holds its kubelet and kubeadm.
    pub async fn start(name: &str, number: u8, tools: &Path) -> Result<Self> {
        let (folder, path) = (scratch(name)?, format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", tools.join("bin").display()));
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", &path).arg(format!("--net=/run/netns/{name}"));
        command.args(["unshare", "--mount", "--uts", "sh", "-c", include_str!("node.sh"), "node", name]).arg(&folder);
        command.args([format!("10.200.0.{number}"), format!("10.201.{number}.0/24")]);
        let node = Self { init: Process::spawn(&mut command, folder.join("kubelet.log"))?, path };
        let up = poll(async || folder.join("up").exists().then_some(())).await;
        up.with_context(|| format!("containerd did not start:\n{}", node.init.log()))?;
        node.load(&["lab.invalid/pause:1".into()], &[])?;
        Ok(node)
    }

    /// Runs a shell script on the node, and returns what it prints.
    pub fn shell(&self, script: &str) -> Result<String> {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", &self.path).arg(format!("--target={}", self.init.id()));
        output(command.args(["--mount", "--uts", "--net", "sh", "-ec", script]))
    }

    /// Kills each container whose command line holds `word`.
    pub fn kill(&self, word: &str) -> Result<()> {
        let tasks = "ctr -n k8s.io tasks ls | awk 'NR > 1 { print $2 }'";
        self.shell(&format!(
            "kill -s KILL $(for id in $({tasks}); do ! grep -qase '{word}' /proc/$id/cmdline || echo $id; done)"
        ))
        .map(drop)
    }

    pub fn load(&self, tags: &[String], programs: &[PathBuf]) -> Result<()> {
        let archive = scratch("archive")?.join("image.tar");
        pack(&[Image { tags: tags.into(), programs: programs.into(), ..Image::default() }], &archive)?;
        self.import(&archive)?;
        Ok(std::fs::remove_file(archive)?)
    }

    pub fn import(&self, archive: &Path) -> Result<()> {
        self.shell(&format!("ctr -n k8s.io images import '{}'", archive.display())).map(drop)
    }
}

impl Drop for Node {
    /// A container's control groups are the one thing that would outlive the namespaces.
    fn drop(&mut self) {
        let _ = self.shell(
            "kill -s KILL $(cat /run/containerd.pid)
            runc='runc --root /run/containerd/runc/k8s.io'; for id in $($runc list -q); do $runc delete -f $id || true; done",
        );
    }
}
