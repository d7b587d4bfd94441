//! Container images made of the lab's own programs, since it pulls none.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use serde_json::json;

use super::output;
use crate::process::{scratch, write};

/// An archive for `ctr images import`, with `programs` on its path. With no command, it sleeps.
pub fn build(tags: &[String], programs: &[PathBuf]) -> Result<PathBuf> {
    let folder = scratch("image")?;
    let shell =
        |script: &str| output(Command::new("sh").args(["-ec", script, "sh"]).args(programs).current_dir(&folder));
    // conda-forge's programs need the dynamic loader, though no library.
    let digest = shell(
        r#"mkdir -p root/bin; cp /bin/busybox "$@" root/bin
        for loader in /lib*/ld-linux*; do [ ! -f "$loader" ] || cp --parents "$loader" root; done
        tar -cf layer.tar -C root .; rm -r root; sha256sum layer.tar | cut -c-64"#,
    )?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": { "Env": ["PATH=/bin"], "Cmd": ["busybox", "sh", "-c", "trap exit TERM; busybox sleep 1d & wait"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", digest.trim())] },
    });
    write(&folder, "config.json", config.to_string())?;
    write(
        &folder,
        "manifest.json",
        json!([{ "Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"] }]).to_string(),
    )?;
    shell("tar -cf image.tar manifest.json config.json layer.tar")?;
    fs::remove_file(folder.join("layer.tar"))?;
    Ok(folder.join("image.tar"))
}
