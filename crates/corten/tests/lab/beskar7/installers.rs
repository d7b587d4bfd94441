//! Machines from ISOs. The test plays the installer.

use std::{fs, os::unix::fs::FileExt, process::Command};

use corten_lab::{rack::read_medium, scratch};

use super::*;

const GRUB: &[u8] = b"menuentry 'Install' {\n linux /kernel quiet\n initrd /initrd\n}\n";

fn stock() -> Vec<u8> {
    disks::iso(&[("GRUB.CFG", GRUB), ("KERNEL.", &[7; 300_000])])
}

fn from_iso(s: &Scenario, url: String) -> Value {
    with(from_image(s), json!({ "imageURL": url, "osFamily": "kairos" }))
}

/// Waits for the server to be started on its installer, and returns the media's URLs.
async fn until_installing(server: &Server) -> Vec<String> {
    server.bmc.until(|state| state.is_on && state.boots.last() == Some(&Booted::Medium)).await;
    server.bmc.media()
}

async fn read(url: &str) -> Vec<u8> {
    read_medium(url, 100_000, async || ()).await.unwrap()
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn install(server: &Server, disk: &str) {
    let file = fs::File::options().write(true).open(server.machine.drive(disk)).unwrap();
    file.write_all_at(&disks::system_image("installed"), 0).unwrap();
}

async fn join(s: &Scenario, machine: &str) {
    s.api.apply(json!({ "kind": "Node", "metadata": { "name": format!("{machine}.{}", s.api.namespace) } })).await;
}

/// A machine on a host `h`, whose installer has been started.
async fn installing(flags: &[&str]) -> (Scenario, Arc<Server>) {
    let s = cluster(flags).await;
    let server = add_host(&s, "h", |_| {}).await;
    add_machine(&s, m(&s), from_iso(&s, s.rack.images.publish("stock.iso", stock()) + "?ranges")).await;
    until_installing(&server).await;
    (s, server)
}

#[tokio::test]
async fn the_medium_has_the_secrets_and_is_gone_before_the_machine_is_ready() {
    let (mut s, server) = installing(&[]).await;
    let url = server.bmc.media().remove(0);
    let medium = read(&url).await;
    assert!(has(&medium, &format!("linux /kernel quiet config_url={}/node.yaml", s.rack.images.url)));
    assert!(has(&medium, "hush-bootstrap") && has(&medium, "/dev/disk/by-path/pci-0000:00:17.0-ata-1"));
    let late = s.api.try_patch(MACHINE, m(&s), json!({ "spec": { "targetDisk": "sdb" } })).await;
    assert_says(&late.unwrap_err().to_string(), &["delete the Machine"]);
    assert!(s.rack.images.faults.calls("stock.iso").len() > 2, "the ISO was copied");
    let in_plain = format!("{}/i/{}", s.rack.boot_url(), url.rsplit('/').next().unwrap());
    assert!(url.starts_with("https://") && read_medium(&in_plain, 1, async || ()).await.is_err());

    s.start().await;
    assert!(read(&url).await == medium, "another manager serves other bytes");
    install(&server, "data");
    put_data(&server, "system");
    s.settles().await;
    assert_eq!(reason(&s.api.get(MACHINE, m(&s)).await, "Ready"), "PhysicalHostNotReady");
    join(&s, m(&s)).await;
    s.api.until_ready(MACHINE, m(&s)).await;
    assert_eq!(server.bmc.media(), [""; 0]);
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::Medium]);
    assert_says(&read_medium(&url, 1, async || ()).await.unwrap_err().to_string(), &["404"]);

    remove_machine(&s, m(&s)).await;
    until_state(&s, "h", "Available").await;
    assert!(disks::installed(&server.machine.drive("data")).is_none() && has_data(&server, "system"));
    s.finish().await;
}

#[tokio::test]
async fn a_host_that_never_boots_its_medium_never_turns_ready() {
    let s = cluster(&["--install-timeout=2s"]).await;
    let server = add_host(&s, "h", |_| {}).await;
    ["system", "data"].iter().for_each(|disk| put_data(&server, disk));
    // Left by the host's last machine.
    join(&s, m(&s)).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    add_machine(&s, m(&s), from_iso(&s, s.rack.images.publish("stock.iso", stock()))).await;
    assert_says(&s.api.until_reason(MACHINE, m(&s), "PhysicalHostError").await, &["No Node has joined"]);
    s.settles().await;
    assert_ne!(s.api.get(MACHINE, m(&s)).await["status"]["ready"], true);
    assert_eq!(server.bmc.boots(), [Booted::Agent, Booted::Medium]);

    remove_machine(&s, m(&s)).await;
    until_state(&s, "h", "Available").await;
    assert!(has_data(&server, "system") && has_data(&server, "data"));
    s.finish().await;
}

#[tokio::test]
async fn in_doubt_nothing_is_wiped_until_the_disk_is_named() {
    let (s, server) = installing(&["--quarantine-after=500ms"]).await;
    ["system", "data"].iter().for_each(|disk| install(&server, disk));
    join(&s, m(&s)).await;
    s.api.until_ready(MACHINE, m(&s)).await;
    remove_machine(&s, m(&s)).await;
    let host = s.api.until(HOST, "h", |it| condition(it, "Quarantined")["status"] == "True").await;
    assert_says(host["status"]["errorMessage"].as_str().unwrap(), &["not clear which", "system", "data"]);
    let boots = |disk| disks::installed(&server.machine.drive(disk)).is_some();
    assert!(boots("system") && boots("data"));

    s.api.patch(HOST, "h", json!({ "spec": { "rootDeviceHints": { "serialNumber": "system" } } })).await;
    until_state(&s, "h", "Available").await;
    assert!(!boots("system") && boots("data"));
    s.finish().await;
}

#[tokio::test]
async fn a_prebaked_iso_is_served_as_it_is_from_any_source() {
    let folder = scratch("files").unwrap();
    fs::write(folder.join("stock.iso"), stock()).unwrap();
    assert!(Command::new("gzip").arg("-k").arg(folder.join("stock.iso")).status().unwrap().success());
    let s = cluster(&[&format!("--file-folder={}", folder.display()), "--installer-media-over-http"]).await;
    let ftp = corten_lab::rack::serve_ftp(&folder).await.unwrap();
    for (name, url) in [
        ("whole", s.rack.images.publish("stock.iso", stock())),
        ("packed", s.rack.images.publish("stock.iso.gz", fs::read(folder.join("stock.iso.gz")).unwrap()) + "?ranges"),
        ("file", format!("file://{}/stock.iso", folder.display())),
        ("ftp", format!("{}/stock.iso.gz", ftp.0)),
    ] {
        let server = add_host(&s, name, |_| {}).await;
        add_machine(&s, name, json!({ "imageURL": url, "osFamily": "ubuntu", "provisioningMode": "PreBakedISO" }))
            .await;
        let media = until_installing(&server).await;
        assert!(media[0].starts_with("http://") && read(&media[0]).await == stock(), "{name}");
        join(&s, name).await;
        s.api.until_ready(MACHINE, name).await;
    }
    assert!(!s.log().contains("ftp-password"));
    s.finish().await;
}

#[tokio::test]
async fn an_iso_with_no_loader_to_edit_gets_a_labelled_volume_beside_it() {
    let (s, sealed) = (cluster(&[]).await, disks::iso(&[("BOOTX64.EFI", &[7; 9000])]));
    let server = s.rack.add_physical_host("h", Profile::named("x13"), |_| {}).await;
    let url = s.rack.images.publish("sealed.iso", sealed.clone());
    add_machine(&s, m(&s), from_iso(&s, url.clone())).await;
    let media = until_installing(&server).await;
    assert!(read(&media[0]).await == sealed);
    let volume = read(&media[1]).await;
    assert!(has(&volume[32808..][..32], "cidata") && has(&volume, "timezone"));
    join(&s, m(&s)).await;
    s.api.until_ready(MACHINE, m(&s)).await;
    assert_eq!(server.bmc.media(), [""; 0]);

    add_host(&s, "one-drive", |_| {}).await;
    add_machine(&s, "other", from_iso(&s, url)).await;
    assert_says(&s.api.until_reason(MACHINE, "other", "PhysicalHostError").await, &["drive"]);
    s.finish().await;
}

#[tokio::test]
async fn a_file_that_is_no_iso_starts_no_installer() {
    let s = cluster(&[]).await;
    let server = add_host(&s, "h", |_| {}).await;
    add_machine(&s, m(&s), from_iso(&s, s.rack.images.publish("page.iso", "<html>Sign in</html>"))).await;
    assert_says(&s.api.until_reason(MACHINE, m(&s), "PhysicalHostError").await, &["page.iso", "ISO"]);
    assert!(!server.bmc.boots().contains(&Booted::Medium));
    remove_machine(&s, m(&s)).await;
    until_state(&s, "h", "Available").await;
    s.finish().await;
}
