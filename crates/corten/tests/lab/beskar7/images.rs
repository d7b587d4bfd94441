//! Machines from disk images, which the agent writes.

use std::{fs, io::Read};

use corten_lab::{BOOTSTRAP_DATA, scratch, systems::parts, tools};

use super::*;

fn file(server: &Server, path: &str) -> String {
    String::from_utf8(disks::installed(&server.machine.drive("system")).unwrap().files[path].clone()).unwrap()
}

#[tokio::test]
async fn a_server_gets_its_image_and_documents_in_one_boot_and_only_that_disk_is_erased() {
    let s = cluster(&[]).await;
    let server = add_host(&s, "h", |_| {}).await;
    put_data(&server, "data");
    add_machine(&s, m(&s), from_image(&s)).await;
    let provider_id = s.api.until_ready(MACHINE, m(&s)).await["spec"]["providerID"].take();
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::System("node".into())]);
    assert_eq!(s.api.get("Node", &format!("{0}.{0}", m(&s))).await["spec"]["providerID"], provider_id);
    assert_eq!(parts(&file(&server, "cidata/user-data"))[1..], ["timezone: UTC\n", BOOTSTRAP_DATA]);
    assert_says(&file(&server, "cidata/meta-data"), &["local-hostname", provider_id.as_str().unwrap()]);

    remove_machine(&s, m(&s)).await;
    until_state(&s, "h", "Available").await;
    let (mut disk, mut block, zeros) =
        (fs::File::open(server.machine.drive("system")).unwrap(), vec![0; 1 << 20], vec![0; 1 << 20]);
    while disk.read_exact(&mut block).is_ok() {
        assert!(block == zeros, "the disk is not blank");
    }
    assert!(has_data(&server, "data"));
    s.finish().await;
}

#[tokio::test]
async fn the_network_modes_and_the_later_shape_use_no_virtual_media() {
    let s = cluster(&[]).await;
    let image = s.rack.images.system("node");
    let later = json!({ "targetImageURL": image["url"], "targetImageDigest": format!("sha256:{}", image["checksum"].as_str().unwrap()) });
    let in_mode = |mode| with(from_image(&s), json!({ "provisioningMode": mode }));
    for (name, spec, state) in
        [("pxe", in_mode("PXE"), "Provisioned"), ("ipxe", in_mode("iPXE"), "Provisioned"), ("later", later, "Ready")]
    {
        let server = add_host(&s, name, |_| {}).await;
        add_machine(&s, name, spec).await;
        s.api.until_ready(MACHINE, name).await;
        until_state(&s, name, state).await;
        assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::System("node".into())]);
        assert!(server.bmc.faults.calls("InsertMedia").is_empty());
    }
    s.finish().await;
}

#[tokio::test]
async fn file_urls_stay_inside_their_folder() {
    let (folder, outside) = (scratch("files").unwrap(), scratch("outside").unwrap().join("other.yaml"));
    fs::write(folder.join("node.raw"), disks::system_image("node")).unwrap();
    fs::write(folder.join("node.yaml"), "timezone: UTC\n").unwrap();
    fs::write(&outside, "password: hush-outside\n").unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("link.yaml")).unwrap();
    let s = cluster(&[&format!("--file-folder={}", folder.display())]).await;
    let server = add_host(&s, "h", |_| {}).await;
    let url = |path: std::path::PathBuf| format!("file://{}", path.display());
    let spec =
        |config| json!({ "imageURL": url(folder.join("node.raw")), "osFamily": "debian", "configURL": url(config) });
    for (name, config) in [("beside", outside), ("linked", folder.join("link.yaml"))] {
        add_machine(&s, name, spec(config)).await;
        assert_says(
            &s.api.until_reason(MACHINE, name, "ConfigUnavailable").await,
            &["not a file in the manager's folder"],
        );
    }
    add_machine(&s, m(&s), spec(folder.join("node.yaml"))).await;
    s.api.until_ready(MACHINE, m(&s)).await;
    assert_eq!(server.bmc.boots().last(), Some(&Booted::System("node".into())));
    s.finish().await;
}

#[tokio::test]
#[ignore = "needs cloud-init"]
async fn cloud_init_joins_the_document_and_the_bootstrap_data() {
    let s = cluster(&[]).await;
    let server = add_host(&s, "h", |_| {}).await;
    let bootstrap = "## template: jinja\n#cloud-config\nruncmd: ['join {{ ds.meta_data.provider_id }}']\nwrite_files: [{path: /b}]\n";
    s.api.apply_secret("bootstrap", json!({ "value": bootstrap })).await;
    let config =
        s.rack.images.publish("own.yaml", "\u{feff}#cloud-config\r\nruncmd: [first]\r\nwrite_files: [{path: /a}]\r\n");
    let machine = json!({ "kind": MACHINE, "metadata": { "name": m(&s) }, "spec": with(from_image(&s), json!({ "configURL": config })) });
    s.api.play_machine("c", machine, json!({ "bootstrap": { "dataSecretName": "bootstrap" } })).await;
    let provider_id = s.api.until_ready(MACHINE, m(&s)).await["spec"]["providerID"].take();

    const SCRIPT: &str = "
import json, os, sys, yaml
from cloudinit import handlers, helpers, user_data
from cloudinit.handlers import cloud_config, jinja_template
paths = helpers.Paths({'cloud_dir': os.getcwd(), 'run_dir': os.getcwd()})
json.dump({'ds': {'meta_data': yaml.safe_load(sys.argv[2])}}, open(paths.get_runpath('instance_data_sensitive'), 'w'))
config = cloud_config.CloudConfigPartHandler(paths)
jinja = jinja_template.JinjaTemplatePartHandler(paths, sub_handlers=[config])
def handle(_, name, payload, headers):
    kind = headers['Content-Type']
    (jinja if 'jinja' in kind else config).handle_part(None, kind, name, payload, 'always', headers)
handlers.walk(user_data.UserDataProcessor(paths).process(sys.argv[1]), handle, None)
print(json.dumps(config.cloud_buf))
";
    let mut python = tokio::process::Command::new(tools::program("python"));
    python.env_clear().env("PYTHONPATH", tools::folder().join("cloud-init/usr/lib/python3/dist-packages"));
    python.current_dir(scratch("cloud-init").unwrap());
    let output = python
        .args(["-c", SCRIPT, &file(&server, "cidata/user-data"), &file(&server, "cidata/meta-data")])
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = json!({
        "hostname": m(&s),
        "runcmd": ["first", format!("join {}", provider_id.as_str().unwrap())],
        "write_files": [{ "path": "/etc/corten/provider-id", "content": provider_id }, { "path": "/a" }, { "path": "/b" }],
    });
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
    s.finish().await;
}
