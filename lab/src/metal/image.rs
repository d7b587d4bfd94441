//! Container images made of the lab's own programs, since it pulls none.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::json;

use super::output;
use crate::process::{scratch, write};

/// It also has busybox, and the libraries that its programs need.
#[derive(Default)]
pub struct Image {
    pub tags: Vec<String>,
    /// They are on its path.
    pub programs: Vec<PathBuf>,
    /// Folders of libraries that are loaded by name, and keep their place.
    pub plugins: &'static str,
    /// With none it sleeps. It may listen on any port.
    pub entrypoint: &'static str,
}

const LAYER: &str = r#"
mkdir -p root/bin root/opt root/usr/local; mkdir -m 1777 root/tmp
ln -s /bin root/opt/bin; ln -s /bin root/usr/local/bin
cp /bin/busybox "$@" root/bin
for applet in $(busybox --list); do [ -e root/bin/$applet ] || ln -s busybox root/bin/$applet; done
# conda-forge's programs need the dynamic loader, though no library.
needed=$(ldd "$@" $(for folder in $plugins; do echo $folder/*; done) 2>/dev/null | awk '$2 == "=>" { print $3 }' | sort -u)
for file in /lib*/ld-linux* $plugins $needed; do [ ! -e $file ] || cp -rL --parents $file root; done
[ -z "$entrypoint" ] || setcap cap_net_bind_service=ep root/bin/$entrypoint
tar -cf $0 --xattrs -C root .; rm -r root; sha256sum $0 | cut -c-64
"#;

/// Writes an archive for `ctr images import`.
pub fn pack(images: &[Image], archive: &Path) -> Result<()> {
    let (folder, mut manifest) = (scratch("image")?, Vec::new());
    for (number, Image { tags, programs, plugins, entrypoint }) in images.iter().enumerate() {
        let (layer, file) = (format!("{number}.tar"), format!("{number}.json"));
        let mut shell = Command::new("sh");
        shell.args(["-ec", LAYER, &layer]).args(programs).envs([("plugins", plugins), ("entrypoint", entrypoint)]);
        let digest = output(shell.current_dir(&folder))?;
        let mut config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": { "Env": ["PATH=/bin"] },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", digest.trim())] },
        });
        match *entrypoint {
            "" => config["config"]["Cmd"] = json!(["sh", "-c", "trap exit TERM; sleep 1d & wait"]),
            program => config["config"]["Entrypoint"] = json!([program]),
        }
        write(&folder, &file, config.to_string())?;
        manifest.push(json!({ "Config": file, "RepoTags": tags, "Layers": [layer] }));
    }
    write(&folder, "manifest.json", json!(manifest).to_string())?;
    output(Command::new("sh").args(["-ec", r#"tar -cf "$0" --remove-files *"#]).arg(archive).current_dir(folder))
        .map(drop)
}
