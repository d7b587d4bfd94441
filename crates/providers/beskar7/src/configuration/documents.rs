//! What each sort of system reads on its first boot.

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_agent_protocol::Files;
use corten_api::to_yaml;
use serde_json::{Value, json};

use super::{BOOTSTRAP, DOCUMENT, Inputs};

const PROVIDER_ID_FILE: &str = "/etc/corten/provider-id";
const JINJA: &str = "## template: jinja";
/// For SUSE's systems, which come without it. Its units differ from release to release.
pub const GET_CLOUD_INIT: &str = "command -v cloud-init || zypper --non-interactive install cloud-init\n\
    for unit in /usr/lib/systemd/system/cloud-{init,config,final}*.service; do\n\
    case $unit in *hotplug*) ;; *) systemctl enable ${unit##*/} ;; esac\ndone\n";
const SEED: &str = "/var/lib/cloud/seed/nocloud";

/// Every document of a YAML text, as Go reads it. The first is a map.
pub fn yaml(text: &str, what: &str) -> Result<Vec<Value>, String> {
    read_yaml(text, what, true)
}

/// Its first document as Python reads it, where `yes` is true.
pub fn older_yaml(text: &str, what: &str) -> Result<Value, String> {
    Ok(read_yaml(text, what, false)?.remove(0))
}

fn read_yaml(text: &str, what: &str, strict_booleans: bool) -> Result<Vec<Value>, String> {
    let options = serde_saphyr::options! { strict_booleans: strict_booleans, legacy_octal_numbers: true };
    let read = serde_saphyr::from_multiple_with_options::<Value>(text, options);
    let mut all = read.map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        format!("{what} is not valid YAML{place}; correct it")
    })?;
    all.retain(|document| !document.is_null());
    match all.first() {
        None => Ok(vec![json!({})]),
        Some(Value::Object(_)) => Ok(all),
        Some(_) => Err(format!("{what} must be a map in YAML for this osFamily")),
    }
}

/// Lays `over` on `base`. Lists are joined.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value))
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}

/// Writes a file from a shell script, whatever its content.
fn shell_write(path: &str, content: &str) -> String {
    let encoded = BASE64_STANDARD.encode(content);
    let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    format!(
        "mkdir -p \"$(dirname {path})\"\n(umask 077; base64 -d >{path}) <<'CORTEN_END'\n{}\nCORTEN_END\n",
        lines.join("\n")
    )
}

fn data_url(content: &str) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(content))
}

fn is_ignition(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok_and(|config| config["ignition"].is_object())
}

/// An Ignition config that takes in others, and writes files.
pub fn ignition(others: &[&str], files: &[(&str, &str)]) -> Value {
    let merged: Vec<_> = others.iter().map(|config| json!({ "source": data_url(config) })).collect();
    let file = |(path, content): &(&str, &str)| json!({ "path": path, "mode": 0o644, "overwrite": true, "contents": { "source": data_url(content) } });
    json!({ "ignition": { "version": "3.2.0", "config": { "merge": merged } }, "storage": { "files": files.iter().map(file).collect::<Vec<_>>() } })
}

impl Inputs {
    pub(super) fn meta_data(&self) -> String {
        let name = &self.hostname;
        to_yaml(
            &json!({ "instance-id": name, "local-hostname": name, "local_hostname": name, "name": name, "provider_id": self.provider_id }),
        )
    }

    /// For a system with no cloud-init to fill in what the bootstrap data leaves open.
    pub(super) fn plain_bootstrap(&self) -> String {
        let names = [
            "v1.local_hostname",
            "local_hostname",
            "ds.meta_data.local_hostname",
            "ds.meta_data.hostname",
            "ds.meta_data.name",
        ];
        let values = names
            .map(|name| (name, &self.hostname))
            .into_iter()
            .chain([("ds.meta_data.provider_id", &self.provider_id)]);
        values.fold(self.bootstrap.clone(), |text, (name, value)| {
            text.replace(&format!("{{{{ {name} }}}}"), value).replace(&format!("{{{{{name}}}}}"), value)
        })
    }

    pub(super) fn own_cloud_config(&self) -> Value {
        json!({ "hostname": self.hostname, "write_files": [{ "path": PROVIDER_ID_FILE, "content": self.provider_id }] })
    }

    /// Each part stays as it was written, and cloud-init joins their lists.
    pub(super) fn cloud_init(&self, document: Option<&str>) -> Result<String, String> {
        if is_ignition(&self.bootstrap) {
            return Err(format!(
                "{BOOTSTRAP} is for Ignition, and this osFamily runs cloud-init; set the bootstrap format to cloud-config"
            ));
        }
        let own = format!("#cloud-config\n{}", to_yaml(&self.own_cloud_config()));
        let mut parts = String::new();
        for (text, what) in [(Some(own.as_str()), ""), (document, DOCUMENT), (Some(&self.bootstrap), BOOTSTRAP)] {
            let sort = match text.map(str::trim_start) {
                None => continue,
                Some(text) if text.starts_with(JINJA) => "jinja2",
                Some(text) if text.starts_with("#!") => "x-shellscript",
                Some(text) => yaml(text, what).map(|_| "cloud-config")?,
            };
            parts += &format!(
                "--corten\nContent-Type: text/{sort}\nContent-Transfer-Encoding: base64\n\
                 Merge-Type: list(append)+dict(no_replace,recurse_list)+str()\n\n{}\n",
                BASE64_STANDARD.encode(text.unwrap_or_default().trim_start())
            );
        }
        Ok(format!("Content-Type: multipart/mixed; boundary=\"corten\"\nMIME-Version: 1.0\n\n{parts}--corten--\n"))
    }

    /// Leaves the bootstrap data in the system under `root`, for its cloud-init to find.
    pub(super) fn seed_script(&self, root: &str) -> Result<String, String> {
        let files = [
            (format!("{SEED}/user-data"), self.cloud_init(None)?),
            (format!("{SEED}/meta-data"), self.meta_data()),
            ("/etc/cloud/cloud.cfg.d/99-corten.cfg".into(), "datasource_list: [NoCloud, None]\n".into()),
        ];
        Ok(files.iter().map(|(path, content)| shell_write(&format!("{root}{path}"), content)).collect())
    }

    pub(super) fn kairos(&self, document: Option<&str>, install_to: Option<&str>) -> Result<String, String> {
        let identity = json!({ "name": "corten", "hostname": self.hostname, "files": [{ "path": PROVIDER_ID_FILE, "permissions": 0o644, "content": self.provider_id }] });
        let mut config = json!({ "stages": { "initramfs": [identity] } });
        merge(&mut config, yaml(document.unwrap_or_default(), DOCUMENT)?.remove(0));
        merge(&mut config, yaml(&self.plain_bootstrap(), BOOTSTRAP)?.remove(0));
        merge(&mut config, json!({ "hostname": self.hostname }));
        if let Some(disk) = install_to {
            merge(&mut config, json!({ "install": { "auto": true, "reboot": true, "device": disk } }));
        }
        Ok(format!("#cloud-config\n{}", to_yaml(&config)))
    }

    /// The bootstrap data is the machine's whole config, and the document a patch to it.
    pub(super) fn talos(&self) -> Result<String, String> {
        let mut all = yaml(&self.bootstrap, BOOTSTRAP)?;
        let main = all.iter().position(|document| document["machine"].is_object());
        let main = main.ok_or(format!("{BOOTSTRAP} is not a Talos machine config; use Talos's bootstrap provider"))?;
        for patch in yaml(self.document.as_deref().unwrap_or_default(), DOCUMENT)? {
            let same = all.iter().position(|it| {
                it["kind"].is_string() && (&it["kind"], &it["name"]) == (&patch["kind"], &patch["name"])
            });
            match same.or(patch["kind"].is_null().then_some(main)) {
                Some(index) => merge(&mut all[index], patch),
                None => all.push(patch),
            }
        }
        merge(
            &mut all[main],
            json!({ "machine": { "kubelet": { "extraArgs": { "provider-id": self.provider_id } } } }),
        );
        // Newer releases have a document for it, and refuse both at once.
        match all.iter_mut().find(|document| document["kind"] == "HostnameConfig") {
            Some(own) => merge(own, json!({ "hostname": self.hostname, "auto": "off" })),
            None => merge(&mut all[main], json!({ "machine": { "network": { "hostname": self.hostname } } })),
        }
        Ok(all.iter().map(to_yaml).collect::<Vec<_>>().join("---\n"))
    }

    fn identified(&self, others: &[&str]) -> String {
        ignition(others, &[("/etc/hostname", &self.hostname), (PROVIDER_ID_FILE, &self.provider_id)]).to_string()
    }

    pub(super) fn flatcar(&self) -> Result<String, String> {
        if !is_ignition(&self.bootstrap) {
            return Err(format!(
                "{BOOTSTRAP} is not for Ignition, which Flatcar reads; set the bootstrap format to ignition"
            ));
        }
        if !self.document.as_deref().is_none_or(is_ignition) {
            return Err(format!("{DOCUMENT} is not an Ignition config in JSON; translate it with Butane"));
        }
        Ok(self.identified(&Vec::from_iter(self.document.as_deref().into_iter().chain([self.bootstrap.as_str()]))))
    }

    /// It runs both Ignition and Combustion, so each input goes to the one that it is for.
    pub(super) fn leap_micro(&self) -> Result<Files, String> {
        let (mut configs, mut script) = (Vec::new(), "#!/bin/bash\n# combustion: network\n".to_owned());
        let own = match self.document.as_deref() {
            Some(config) if is_ignition(config) => {
                configs.push(config);
                ""
            }
            Some(script) if !script.starts_with("#!") => {
                return Err(format!("{DOCUMENT} is neither a Combustion script nor an Ignition config"));
            }
            script => script.unwrap_or_default(),
        };
        // Combustion reads its flags from the script that it is given.
        script.extend(own.lines().filter(|line| line.starts_with("# combustion:")).map(|line| format!("{line}\n")));
        script += "set -e\nif [ \"${1-}\" != --prepare ]; then\n";
        script += &if is_ignition(&self.bootstrap) {
            configs.push(&self.bootstrap);
            ":\n".into()
        } else {
            self.seed_script("")? + GET_CLOUD_INIT
        };
        script += "fi\n";
        if !own.is_empty() {
            script +=
                &(shell_write("/run/corten-user", own) + "chmod +x /run/corten-user\nexec /run/corten-user \"$@\"\n");
        }
        Ok(Files::default().with("combustion/script", script).with("ignition/config.ign", self.identified(&configs)))
    }
}
