//! The boot server: who gets a medium, a token and a host's Secrets.

use std::time::Duration;

use corten_lab::faults::Fault;
use reqwest::Certificate;

use super::*;

async fn get(url: &str, range: &str) -> reqwest::Response {
    let request = corten_lab::http().build().unwrap().get(url);
    if range.is_empty() { request } else { request.header("range", range) }.send().await.unwrap()
}

async fn script(s: &Scenario, mac: &str) -> String {
    get(&format!("{}/ipxe?mac={mac}", s.rack.boot_url()), "").await.text().await.unwrap()
}

/// Reports as an agent would, and returns the status and the answer.
async fn report(ticket: &Value, agent: &str, uuid: &str) -> (u16, String) {
    let roots = Certificate::from_pem_bundle(ticket["authority"].as_str().unwrap().as_bytes()).unwrap();
    let client = corten_lab::http().tls_certs_only(roots).build().unwrap();
    let body = json!({ "agent": agent, "identity": { "uuid": uuid, "serials": [] }, "order": 0, "state": "idle" });
    let request = client
        .post(format!("{}/agent", ticket["manager"].as_str().unwrap()))
        .bearer_auth(ticket["token"].as_str().unwrap());
    let response = request.json(&body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Waits for a medium other than `not`, and returns its URL and its ticket.
async fn next_medium(server: &Server, not: &str) -> (String, Value) {
    server.bmc.until(|state| state.is_on && state.media.values().any(|url| url != not)).await;
    let url = server.bmc.read(|state| state.media.values().next().unwrap().clone());
    let medium = String::from_utf8_lossy(&get(&url, "").await.bytes().await.unwrap()).into_owned();
    (
        url,
        serde_json::from_str(
            medium[medium.find("{\"manager").unwrap()..].split(['\0']).next().unwrap().split("070701").next().unwrap(),
        )
        .unwrap(),
    )
}

#[tokio::test]
async fn secrets_go_only_to_the_first_agent_with_the_token_on_the_right_server() {
    let s = site(&[]).await;
    let server = available(&s, "h").await;
    let uuid = server.machine.identity.lock().0.clone();
    *server.machine.firmware.lock() = None;
    s.api.apply_secret("user", json!({ "value": "hush-user" })).await;
    set(&s, "h", json!({ "online": true, "image": s.rack.images.system("node"), "userData": { "name": "user" } }))
        .await;

    let (first, ticket) = next_medium(&server, "").await;
    assert!(first.len() < 70 && first.ends_with(".iso") && !first.contains(['?', '=']), "{first}");
    assert!(!ticket.to_string().contains("hush"));
    let (part, beyond) = (get(&first, "bytes=32769-32773").await, get(&first, "bytes=99999999-").await);
    assert_eq!(
        (part.status().as_u16(), beyond.status().as_u16(), part.text().await.unwrap().as_str()),
        (206, 416, "CD001")
    );
    let guess = format!("{}{}.iso", &first[..first.len() - 28], "0".repeat(24));
    assert_eq!(get(&guess, "").await.status(), 404);
    let mut forged = ticket.clone();
    forged["token"] = json!(first.rsplit('/').next().unwrap().trim_end_matches(".iso"));
    assert_eq!(report(&forged, "a", &uuid).await.0, 403);

    assert_eq!(report(&ticket, "a", "11111111-2222-3333-4444-555555555555").await.0, 403);
    let (second, next) = next_medium(&server, &first).await;
    assert_eq!((report(&ticket, "a", &uuid).await.0, get(&first, "").await.status().as_u16()), (403, 404));

    let (status, order) = report(&next, "a", &uuid).await;
    assert!(status == 200 && order.contains("user_data"), "{status} {order}");
    *server.machine.firmware.lock() = Some(Duration::ZERO);
    assert_eq!(report(&next, "b", &uuid).await.0, 403);
    assert_eq!(report(&next, "a", &uuid).await.0, 403);
    until_runs(&s, &server, "node").await;
    assert_eq!(get(&second, "").await.status(), 404);
    let events = format!("{:?}", s.api.list("Event").await);
    assert_says(&events, &["runs on the server with UUID 11111111"]);
    s.finish().await;
}

#[tokio::test]
async fn a_token_expires_and_a_silent_agent_is_booted_again() {
    let s = site(&["--boot-timeout=3s", "--agent-timeout=1s", "--host-retry-interval=1h"]).await;
    let server = s.rack.add_server("h", Profile::default()).await.unwrap();
    let uuid = server.machine.identity.lock().0.clone();
    *server.machine.firmware.lock() = None;
    s.api.apply(s.rack.enrol("h", &server.bmc, "").await).await;
    let (url, ticket) = next_medium(&server, "").await;
    assert_says(&s.api.until_reason(HOST, "h", "AttemptFailed").await, &["did not report within 3s", "after 1h"]);
    assert_eq!(report(&ticket, "a", &uuid).await.0, 403);

    s.api.annotate(HOST, "h", "reboot.metal3.io", Some("")).await;
    assert_eq!(report(&next_medium(&server, &url).await.1, "a", &uuid).await.0, 200);
    s.api
        .until(HOST, "h", |host| host["status"]["errorMessage"].as_str().is_some_and(|it| it.contains("silent for 1s")))
        .await;
    s.finish().await;
}

#[tokio::test]
async fn a_network_boot_gets_the_agent_only_when_we_have_started_it() {
    let s = site(&[]).await;
    for (name, scheme) in [("pxe", "redfish"), ("http", "redfish-uefihttp")] {
        let server = s.rack.add_server(name, Profile::default()).await.unwrap();
        let (mac, mut host) = (server.machine.macs().remove(0), s.rack.enrol(name, &server.bmc, "").await);
        assert_says(&script(&s, &mac).await, &["from the disk"]);
        (host["spec"]["bmc"]["address"], host["spec"]["bootMACAddress"]) =
            (json!(server.bmc.url.replace("https", scheme)), json!(mac.to_uppercase()));
        with_image(&s)(&mut host);
        s.api.apply(host).await;
        until_runs(&s, &server, "node").await;
        assert_says(&script(&s, &mac).await, &["from the disk"]);
        assert!(server.bmc.faults.calls("VirtualMedia").is_empty());
    }
    s.finish().await;
}

#[tokio::test]
async fn a_standby_takes_the_reports_and_a_change_of_leader_breaks_nothing() {
    let mut s = site(&["--leader-elect", "--leader-elect-lease-duration=3s", "--boot-listen=127.0.0.2"]).await;
    s.manager().until_metric("corten_leader 1").await;
    // Only this one is at the address that servers are given.
    let _standby = s.launch.clone().args(["--boot-listen=127.0.0.1"]).start().await.unwrap();
    let download = s.rack.images.faults.once("node.raw", Fault::HoldRequest);
    let server = s.rack.add_host("h", Profile::default(), with_image(&s)).await;
    download.sprung().await;
    s.kill();
    download.release();
    until_runs(&s, &server, "node").await;
    assert_eq!((server.bmc.boots().len(), s.rack.images.faults.calls("node.raw").len()), (2, 1));
    s.finish().await;
}

#[tokio::test]
async fn images_come_over_tls_with_a_private_ca_through_a_proxy_or_from_our_folder() {
    let mut s = crate::scenario(Tier::Api).await;
    let (folder, image) = (corten_lab::scratch("images").unwrap(), disks::system_image("node"));
    for (name, content) in [("images/a b.raw", &image[..]), ("ca.pem", s.rack.authority.certificate.as_bytes())] {
        std::fs::create_dir_all(folder.join("images"))
            .and_then(|()| std::fs::write(folder.join(name), content))
            .unwrap();
    }
    std::os::unix::fs::symlink("../ca.pem", folder.join("images/link")).unwrap();
    s.start_booting(&[&format!("--image-folder={}/images", folder.display()), "--host-retry-interval=1h"]).await;
    for path in ["link", "..%2fca.pem", "", "%2fetc/passwd"] {
        assert_eq!(get(&format!("{}/images/{path}", s.rack.boot_url()), "").await.status(), 404);
    }
    let checksum = s.rack.images.publish("sums", format!("{} *a b.raw\r\n", disks::sha256(&image)));
    let from = |url: String| {
        let image = json!({ "url": url, "checksum": checksum });
        |host: &mut Value| (host["spec"]["image"], host["spec"]["online"]) = (image, json!(true))
    };
    let local =
        s.rack.add_host("local", Profile::default(), from(format!("{}/images/a b.raw", s.rack.boot_url()))).await;
    until_runs(&s, &local, "node").await;

    s.rack.images.publish("a%20b.raw", image);
    let secure = s
        .rack
        .images
        .secure(&s.rack.authority.sign(&["localhost"]).unwrap())
        .unwrap()
        .replace("127.0.0.1", "localhost");
    let server = s.rack.add_host("h", Profile::default(), from(format!("{secure}/a%20b.raw?signature=hush-url"))).await;
    assert_says(&s.api.until_reason(HOST, "h", "AttemptFailed").await, &["--image-ca"]);
    assert!(!s.api.get(HOST, "h").await["status"].to_string().contains("hush-url"));
    let (proxy, tunnels) = s.rack.images.proxy().await.unwrap();
    s.start_with(|launch| {
        launch.args([format!("--image-ca={}/ca.pem", folder.display()), format!("--image-proxy={proxy}")])
    })
    .await;
    set(&s, "h", json!({ "image": { "url": format!("{secure}/a%20b.raw") } })).await;
    until_runs(&s, &server, "node").await;
    assert_eq!(*tunnels.lock(), [secure.trim_start_matches("https://")]);
    s.finish().await;
}
