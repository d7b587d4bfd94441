use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;

const CLOUD_CONFIG: &str = "## template: jinja\n#cloud-config\nruncmd: ['join {{ v1.local_hostname }} BOOTSTRAP']\n";
const IGNITION: &str = r#"{"ignition":{"version":"2.3.0"},"is":"BOOTSTRAP"}"#;
const TALOS: &str = "version: v1alpha1\nmachine: {token: BOOTSTRAP}\n";

fn configure(
    family: &str,
    image: &str,
    bootstrap: &str,
    document: impl Into<Vec<u8>>,
) -> Result<Configuration, String> {
    let spec = json!({ "imageURL": format!("http://h/{image}"), "osFamily": family, "configURL": "file:///c.yaml" });
    let spec = serde_json::from_value(spec).unwrap();
    Inputs::new(&spec, "node-7", "b7://ns/h".into(), Ok("/dev/chosen".into()), bootstrap.into(), Some(document.into()))?
        .configuration()
}

fn text(files: &Files) -> String {
    files.iter().map(|(_, content)| String::from_utf8(content).unwrap()).collect()
}

/// With whatever is in base64 within it, however deep.
fn unwrapped(text: &str) -> String {
    let joined =
        text.split("'CORTEN_END'\n").skip(1).map(|rest| rest.split("CORTEN_END").next().unwrap().replace('\n', ""));
    let words = text.split(['\n', ',', '"']).filter(|word| word.len() != 76).map(Into::into).chain(joined);
    let inner = words.filter_map(|word: String| {
        String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok().filter(|it| it.len() > 4)
    });
    inner.fold(text.into(), |all, inner| all + &unwrapped(&inner))
}

fn setup(family: &str, bootstrap: &str, document: &str) -> Setup {
    let Ok(Configuration::Installer(setup)) =
        configure(family, "a.iso", bootstrap, document).inspect_err(|why| panic!("{why}"))
    else {
        panic!()
    };
    *setup
}

#[test]
fn every_family_gets_all_four_things_from_an_installer_and_from_a_disk_image() {
    let (cloud, kickstart) = ("#cloud-config\npackages: [USER]\n", "%packages\nUSER\n%end");
    let ignition = r#"{"ignition":{"version":"3.3.0"},"is":"USER"}"#;
    for (family, bootstrap, for_installer, for_disk) in [
        ("kairos", CLOUD_CONFIG, cloud, cloud),
        ("talos", TALOS, "machine: {install: {disk: USER}}", "kind: Other\nname: USER"),
        ("flatcar", IGNITION, ignition, ignition),
        ("LeapMicro", IGNITION, "#!/bin/sh\necho USER", ignition),
        ("LeapMicro", CLOUD_CONFIG, ignition, "#!/bin/sh\necho USER"),
        ("ubuntu", CLOUD_CONFIG, "autoinstall: {version: 1, packages: [USER]}", cloud),
        ("rhel", CLOUD_CONFIG, kickstart, cloud),
        ("centos", CLOUD_CONFIG, kickstart, "#!/bin/sh\nUSER"),
        ("fedora", CLOUD_CONFIG, kickstart, cloud),
        ("debian", CLOUD_CONFIG, "d-i pkgsel/include string USER", cloud),
        ("opensuse", CLOUD_CONFIG, "<profile><a>USER</a></profile>", cloud),
        ("opensuse", CLOUD_CONFIG, r#"{"product": {"id": "USER"}}"#, cloud),
    ] {
        let setup = setup(family, bootstrap, for_installer);
        let Ok(Configuration::Disk(drive)) = configure(family, "a.raw", bootstrap, for_disk) else {
            panic!("{family}")
        };
        let mut all = vec![text(&setup.files) + &text(&setup.initrd), text(&drive.files)];
        all.extend(setup.volume.iter().map(|it| &it.files).chain(drive.home.iter().map(|it| &it.1)).map(text));
        for text in all.iter().map(|text| unwrapped(&text.replace("\\n", "\n"))) {
            assert!(
                ["USER", "BOOTSTRAP", "node-7", "b7://ns/h"].iter().all(|word| text.contains(word)),
                "{family}: {text}"
            );
        }
        assert!(!format!("{}{:?}", setup.arguments, setup.script).contains("BOOTSTRAP"));
    }
}

#[test]
fn the_users_own_late_steps_are_kept() {
    let document =
        "\u{feff}# d-i preseed/late_command string no\r\nd-i  preseed/late_command\tstring one; \\\r\n two\r\n";
    assert!(
        text(&setup("debian", CLOUD_CONFIG, document).initrd).ends_with("string ( one;   two ) && sh /corten-late\n")
    );

    for (scripts, count) in
        [("", 1), ("<scripts />", 1), ("<scripts><chroot-scripts t='list'><script/></chroot-scripts></scripts>", 2)]
    {
        let profile = format!(
            "<?xml version='1.0'?><!DOCTYPE profile><profile xmlns='y'><!-- </scripts> -->{scripts}</profile>\n"
        );
        let written = text(&setup("opensuse", CLOUD_CONFIG, &profile).initrd);
        let read = roxmltree::Document::parse_with_options(
            &written,
            roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() },
        )
        .unwrap();
        let count_of = |name| read.descendants().filter(|node| node.tag_name().name() == name).count();
        assert_eq!(["scripts", "chroot-scripts", "script"].map(count_of), [1, 1, count]);
    }

    let files =
        setup("ubuntu", CLOUD_CONFIG, "version: 1\nkeyboard: {layout: 'no'}\nuser-data: {runcmd: [mine]}").files;
    let answers: Value =
        documents::yaml(&String::from_utf8(files.iter().last().unwrap().1).unwrap(), "").unwrap()[0]["autoinstall"]
            .take();
    assert_eq!(
        (&answers["user-data"]["runcmd"], &answers["keyboard"]["layout"]),
        (&json!(["mine", "join node-7 BOOTSTRAP"]), &json!("no"))
    );
}

#[test]
fn a_mismatch_is_named_and_nothing_is_quoted() {
    let utf16: Vec<u8> = "a: hush".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (family, image, bootstrap, document, cause) in [
        ("flatcar", "a.raw", CLOUD_CONFIG, IGNITION.as_bytes(), "format to ignition"),
        ("flatcar", "a.iso", IGNITION, b"variant: hush", "Butane"),
        ("talos", "a.iso", CLOUD_CONFIG, b"", "Talos's bootstrap provider"),
        ("debian", "a.iso", IGNITION, b"", "format to cloud-config"),
        ("debian", "a.raw", CLOUD_CONFIG, b"d-i hush string a", "must be a map"),
        ("ubuntu", "a.iso", CLOUD_CONFIG, b"packages: [hush]", "no `version`"),
        ("kairos", "a.iso", CLOUD_CONFIG, b"a: b\n- hush", "line 2"),
        ("opensuse", "a.iso", CLOUD_CONFIG, b"<profile>\n<hush></profile>", "line 2"),
        ("rhel", "a.iso", CLOUD_CONFIG, b"<!DOCTYPE html><html>hush", "a web page"),
        ("rhel", "a.iso", CLOUD_CONFIG, &utf16, "UTF-8"),
    ] {
        let why = configure(family, image, bootstrap, document).err().unwrap_or_default();
        assert!(why.contains(cause) && !why.contains("hush"), "{family}: {why}");
    }
}

#[test]
fn yaml_keeps_the_meaning_that_its_reader_would_give_it() {
    let read = |family, document| {
        documents::yaml(text(&setup(family, "{}", document).files).rsplit("#cloud-config").next().unwrap(), "")
            .unwrap()
            .remove(0)
    };
    assert_eq!(read("kairos", "permissions: 0644")["permissions"], json!(0o644));
    assert_eq!(
        read("ubuntu", "{version: 1, ssh: {install-server: yes}}")["autoinstall"]["ssh"]["install-server"],
        true
    );
}

#[test]
fn an_installer_that_we_make_unattended_is_told_its_disk() {
    for (family, bootstrap, document, disk) in [
        ("kairos", CLOUD_CONFIG, "", "/dev/chosen"),
        ("kairos", CLOUD_CONFIG, "install: {device: /dev/own}", "/dev/own"),
        ("flatcar", IGNITION, IGNITION, "/dev/chosen"),
        ("LeapMicro", IGNITION, IGNITION, "/dev/chosen"),
    ] {
        let setup = setup(family, bootstrap, document);
        let all = text(&setup.files) + &text(&setup.initrd) + &setup.arguments;
        assert_eq!(
            ["/dev/chosen", "/dev/own"].map(|it| all.contains(it)),
            ["/dev/chosen", "/dev/own"].map(|it| it == disk),
            "{all}"
        );
    }
}

#[test]
fn a_users_text_stays_text() {
    for url in
        ["http://h/a init=/bin/sh", "http://h/a\nlinux /evil", "http://h/$a;b", "http://h/a'b\"c", "http://h/a?b=c&d"]
    {
        let spec = json!({ "imageURL": "http://h/a.iso", "osFamily": "kairos", "configURL": url });
        let spec = serde_json::from_value(spec).unwrap();
        let inputs =
            Inputs::new(&spec, "no", "b7://ns/h".into(), Ok("/dev/a".into()), "{}".into(), Some("a: b".into()));
        let setup = inputs.unwrap().setup().unwrap();
        let config = documents::older_yaml(&text(&setup.files), "").unwrap();
        assert_eq!(
            (setup.arguments.as_str(), &config["a"], &config["hostname"]),
            ("install-mode", &json!("b"), &json!("no"))
        );
    }
    let bootstrap = "#!/bin/sh\n%end\nCORTEN_END\nCORTEN_ALL\n]]>\nd-i x string $(y)\n";
    for (family, document) in [("rhel", ""), ("debian", ""), ("opensuse", "<profile/>")] {
        let setup = setup(family, bootstrap, document);
        let written = text(&setup.files) + &text(&setup.initrd);
        assert!(!written.contains("$(y)") && unwrapped(&written).contains(bootstrap), "{family}: {written}");
    }
}
