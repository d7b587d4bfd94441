//! What each family's stock installer is told, and how it hands the bootstrap data on to the system that it installs.

use corten_agent_protocol::{Drive, Files};
use corten_api::{beskar7::Family, to_yaml};
use corten_provision::Setup;
use serde_json::{Value, json};

use super::{
    BOOTSTRAP, DOCUMENT, Inputs,
    documents::{GET_CLOUD_INIT, ignition, merge, older_yaml, yaml},
};

/// Public. Combustion fetches it, and the secrets stay on the medium.
const FROM_THE_MEDIUM: &str = "#!/bin/bash\n# combustion: network prepare\nset -e\nmkdir -p /run/corten-medium\n\
    mountpoint -q /run/corten-medium || mount -r /dev/disk/by-label/INSTALL /run/corten-medium\nscript=/run/corten-medium/combustion/script\n\
    [ \"${1-}\" != --prepare ] || grep -q '^# combustion:.*prepare' $script || exit 0\nexec bash $script \"$@\"\n";

impl Inputs {
    pub(super) fn setup(&self) -> Result<Setup, String> {
        let (document, none) = (self.document.as_deref().unwrap_or_default(), Files::default());
        let on_medium = |arguments: &str, files| Setup { arguments: arguments.into(), files, ..Setup::default() };
        let in_initrd = |arguments: &str, initrd| Setup { arguments: arguments.into(), initrd, ..Setup::default() };
        let volume = |label: &str, files| Some(Drive { label: label.into(), files, home: None });
        Ok(match self.family {
            Family::Kairos => {
                // It reads the URL and the medium alike, so the document is in only one of them.
                let own = yaml(document, DOCUMENT)?[0]["install"]["device"].as_str().map(String::from);
                // Left to itself it takes the largest disk, which is likely to hold data.
                let disk = own.map_or(self.disk.clone(), Ok)?;
                let config = self.kairos(self.document.as_deref().filter(|_| self.url.is_none()), Some(&disk))?;
                let arguments =
                    self.url.as_ref().map_or("install-mode".into(), |url| format!("config_url={url} install-mode"));
                let seed =
                    none.clone().with("user-data", self.kairos(Some(document), Some(&disk))?).with("meta-data", "");
                Setup { volume: volume("cidata", seed), ..on_medium(&arguments, none.with("corten.yaml", config)) }
            }
            Family::Talos => Setup {
                label: Some("metal-iso".into()),
                volume: volume("metal-iso", none.clone().with("config.yaml", self.talos()?)),
                ..on_medium("talos.platform=metal talos.config=metal-iso", none.with("config.yaml", self.talos()?))
            },
            Family::Flatcar => {
                let files = none.with("usr/share/oem/config.ign", self.flatcar_installer()?);
                in_initrd("flatcar.first_boot=1 ignition.config.url=oem:///config.ign", files)
            }
            Family::LeapMicro => Setup {
                script: Some(FROM_THE_MEDIUM.into()),
                volume: volume("ignition", self.leap_micro()?),
                ..on_medium(
                    &format!("combustion.url={{script}} rd.kiwi.oem.installdevice={}", self.disk.clone()?),
                    self.leap_micro()?,
                )
            },
            Family::Ubuntu => {
                let seed = none
                    .with("corten/user-data", self.autoinstall(document)?)
                    .with("corten/meta-data", self.meta_data());
                // The medium's list of digests no longer holds.
                on_medium("autoinstall ds=nocloud;s=/cdrom/corten/ fsck.mode=skip", seed)
            }
            Family::RedHat => {
                let post = format!(
                    "%post --erroronfail\n{}echo {} >/etc/hostname\n%end\n",
                    self.seed_script("")?,
                    self.hostname
                );
                let files = none.with("ks.cfg", format!("{document}\n%packages\ncloud-init\n%end\n{post}"));
                Setup { volume: volume("OEMDRV", files.clone()), ..on_medium("inst.ks=cdrom:/ks.cfg", files) }
            }
            Family::Debian => {
                let script = format!(
                    "set -e\napt-install cloud-init\nin_target=$(cat <<'CORTEN_ALL'\n{}CORTEN_ALL\n)\nchroot /target sh -ec \"$in_target\"\n",
                    self.seed_script("")?
                );
                in_initrd(
                    "auto=true priority=critical",
                    none.with("preseed.cfg", self.preseed(document)).with("corten-late", script),
                )
            }
            Family::OpenSuse if document.trim_start().starts_with('{') => {
                on_medium("inst.auto=cd:/autoinst.json", none.with("autoinst.json", self.agama(document)?))
            }
            Family::OpenSuse => {
                in_initrd("autoyast=file:///autoinst.xml", none.with("autoinst.xml", self.autoyast(document)?))
            }
        })
    }

    /// Flatcar's ISO only runs, so it is given a unit that installs.
    fn flatcar_installer(&self) -> Result<String, String> {
        let disk = self.disk.clone()?;
        let unit = format!(
            "[Unit]\nWants=network-online.target\nAfter=network-online.target\n[Service]\nType=oneshot\n\
             ExecStart=/usr/bin/flatcar-install -d {disk} -i /opt/corten.ign\nExecStart=/usr/bin/systemctl --no-block reboot\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        let mut config = ignition(&[], &[("/opt/corten.ign", &self.flatcar()?)]);
        config["systemd"] =
            json!({ "units": [{ "name": "corten-install.service", "enabled": true, "contents": unit }] });
        Ok(config.to_string())
    }

    fn autoinstall(&self, document: &str) -> Result<String, String> {
        let mut config = older_yaml(document, DOCUMENT)?;
        if config["autoinstall"].is_null() {
            config = json!({ "autoinstall": config });
        }
        let answers = &mut config["autoinstall"];
        if answers.get("version").is_none() {
            return Err(format!("{DOCUMENT} is not an autoinstall configuration: it has no `version`"));
        }
        self.cloud_init(None)?;
        merge(&mut answers["user-data"], self.own_cloud_config());
        merge(&mut answers["user-data"], older_yaml(&self.plain_bootstrap(), BOOTSTRAP)?);
        if answers["identity"].is_object() {
            answers["identity"]["hostname"] = json!(self.hostname);
        }
        answers.as_object_mut().into_iter().for_each(|answers| answers.retain(|_, value| !value.is_null()));
        Ok(format!("#cloud-config\n{}", to_yaml(&config)))
    }

    /// A later answer replaces an earlier one, so the user's late command is kept before ours.
    fn preseed(&self, document: &str) -> String {
        let joined = document.replace("\\\n", " ");
        let mut own = joined.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
            let (start, command) = line.split_once("preseed/late_command")?;
            command.trim_start().strip_prefix("string").filter(|_| start.split_whitespace().count() == 1)
        });
        let first = own
            .next_back()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(|command| format!("( {command} ) && "))
            .unwrap_or_default();
        let name = &self.hostname;
        format!(
            "{document}\n\nd-i netcfg/get_hostname string {name}\nd-i netcfg/hostname string {name}\nd-i preseed/late_command string {first}sh /corten-late\n"
        )
    }

    fn in_target(&self) -> Result<String, String> {
        Ok(format!(
            "#!/bin/bash\nset -e\n{}echo {} >/etc/hostname\n{GET_CLOUD_INIT}",
            self.seed_script("")?,
            self.hostname
        ))
    }

    fn agama(&self, document: &str) -> Result<String, String> {
        let mut profile: Value = serde_json::from_str(document)
            .map_err(|error| format!("{DOCUMENT} is not valid JSON at line {}", error.line()))?;
        let post = json!([{ "name": "corten", "chroot": true, "content": self.in_target()? }]);
        merge(
            &mut profile,
            json!({ "hostname": { "static": self.hostname }, "software": { "packages": ["cloud-init"] }, "scripts": { "post": post } }),
        );
        Ok(profile.to_string())
    }

    /// The script goes into the innermost of its elements that the profile has.
    fn autoyast(&self, document: &str) -> Result<String, String> {
        let profile = roxmltree::Document::parse_with_options(
            document,
            roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() },
        );
        let profile = profile.map_err(|error| {
            format!("{DOCUMENT} is neither Agama's JSON nor AutoYaST's XML; see its line {}", error.pos().row)
        })?;
        let mut parent = Some(profile.root_element())
            .filter(|root| root.has_tag_name("profile"))
            .ok_or(format!("{DOCUMENT} is not an AutoYaST profile"))?;
        let mut missing = &["scripts", "chroot-scripts"][..];
        while let Some(child) =
            missing.first().and_then(|name| parent.children().find(|child| child.tag_name().name() == *name))
        {
            (parent, missing) = (child, &missing[1..]);
        }
        let script = format!(
            "<script><filename>corten</filename><chrooted t=\"boolean\">true</chrooted><source><![CDATA[{}]]></source></script>",
            self.in_target()?
        );
        let wrap = |inner: String, name: &&str| {
            format!("<{name}{}>{inner}</{name}>", if *name == "scripts" { "" } else { " t=\"list\"" })
        };
        let (added, end, name) =
            (missing.iter().rev().fold(script, wrap), parent.range().end, parent.tag_name().name());
        Ok(match document[..end].strip_suffix("/>") {
            Some(start) => format!("{start}>{added}</{name}>{}", &document[end..]),
            None => {
                let close = document[..end].rfind("</").unwrap_or(end);
                format!("{}{added}{}", &document[..close], &document[close..])
            }
        })
    }
}
