//! Input that is too large, too slow or damaged is refused, and the manager goes on.

use std::time::Duration;

use corten_api::{
    admission::{Change, EMPTY_KUBEADM_FIELDS},
    conversion::Direction,
};
use corten_lab::{free_port, fuzz};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

use crate::hosts::site;

/// What comes back before the connection is closed.
async fn rest(stream: &mut TcpStream, seconds: u64) -> String {
    let mut text = String::new();
    let _ = timeout(Duration::from_secs(seconds), stream.read_to_string(&mut text)).await.expect("it is closed");
    text
}

#[tokio::test]
async fn a_listener_limits_heads_connections_and_silence() {
    let s = site(&[]).await;
    let connect = async || TcpStream::connect(("127.0.0.1", s.rack.ports[0])).await.unwrap();
    let mut long = connect().await;
    let _ = long.write_all(format!("GET /ipxe HTTP/1.1\r\nA: {}", "a".repeat(33 << 10)).as_bytes()).await;
    assert!(!rest(&mut long, 5).await.contains("200 OK"));

    let mut silent = Vec::new();
    for _ in 0..1024 {
        silent.push(connect().await);
    }
    assert_eq!(rest(&mut connect().await, 3).await, "");
    for stream in &mut silent {
        assert_eq!(rest(stream, 30).await, "");
    }
    let script = corten_lab::http().build().unwrap().get(format!("{}/ipxe", s.rack.boot_url())).send().await;
    assert_eq!(script.unwrap().status(), 200);
    s.finish().await;
}

#[tokio::test]
async fn webhooks_and_agents_cannot_send_too_much() {
    let port = free_port();
    let s = site(&[&format!("--webhook-port={port}")]).await;
    let client = corten_lab::http().pool_max_idle_per_host(0).tls_danger_accept_invalid_certs(true).build().unwrap();
    let machine = "infrastructure-cluster-x-k8s-io-v1beta2-metal3machine";
    for (port, path, limit) in
        [(port, format!("validate-{machine}"), 7 << 20), (s.rack.ports[1], "agent".into(), 160 << 10)]
    {
        for (length, status) in [(limit, 400), (limit + 1, 413)] {
            let request = client.post(format!("https://127.0.0.1:{port}/{path}")).bearer_auth("none");
            let answer = request.header("content-type", "application/json").body(vec![b' '; length]).send().await;
            assert_eq!(answer.unwrap().status(), status, "{path}");
        }
    }
    // Its length alone is enough.
    let endless = reqwest::Body::wrap_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
    let request = client.post(format!("https://127.0.0.1:{port}/convert-{machine}")).header("content-length", 97 << 20);
    assert_eq!(request.body(endless).send().await.unwrap().status(), 413);
    s.finish().await;
}

#[tokio::test]
async fn fuzzed_tftp_gets_nothing_but_ipxe() {
    let port = free_port();
    let s = site(&[&format!("--tftp-port={port}")]).await;
    let (request, mut answer) = (b"\0\x01ipxe.efi\0octet\0blksize\x001468\0tsize\x000\0", [0; 2048]);
    let connect = async || {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.connect(("127.0.0.1", port)).await.map(|()| socket).unwrap()
    };
    let noisy = connect().await;
    for packet in fuzz::damaged(request.into(), 1000) {
        noisy.send(&packet).await.unwrap();
        if let Ok(length) = timeout(Duration::from_millis(1), noisy.recv(&mut answer)).await {
            assert!(length.unwrap() <= 1404);
        }
    }
    for (request, expected) in [
        (&request[..], &b"\0\x06blksize\x001400\0tsize\x0016384\0"[..]),
        (b"\0\x01ticket\0octet\0", b"\0\x05\0\x01no such file\0"),
    ] {
        let socket = connect().await;
        socket.send(request).await.unwrap();
        let length = timeout(Duration::from_secs(20), socket.recv(&mut answer)).await.unwrap().unwrap();
        assert_eq!(&answer[..length], expected);
    }
    s.finish().await;
}

/// Anyone in the cluster can call a webhook, with any JSON.
#[test]
fn fuzzed_objects_are_judged_and_converted_without_a_panic_or_a_loss() {
    use corten_api::{beskar7, ipam, maas, metal3, steward};
    let all = [
        maas::definitions,
        metal3::definitions,
        metal3::host_definitions,
        ipam::definitions,
        beskar7::definitions,
        steward::provider_definitions,
        steward::engine_definitions,
    ];
    for seed in fuzz::seeds() {
        let mut random = fuzz::random(seed);
        for definition in all.iter().flat_map(|definitions| definitions()) {
            let crd = definition.crd("", json!({}));
            let versions = corten_lab::list(&crd["spec"]["versions"]).iter();
            for (version, round) in versions.flat_map(|version| (0..150).map(move |round| (version, round))) {
                let wrong = if round % 3 == 0 { 0.05 } else { 0.0 };
                let [mut new, old] =
                    [(); 2].map(|()| fuzz::value(&version["schema"]["openAPIV3Schema"], wrong, &mut random));
                let Some(fields) = new.as_object_mut() else { continue };
                fields.insert("metadata".into(), if round % 30 == 0 { json!([]) } else { json!({ "name": "n" }) });
                for old in [None, Some(&old)] {
                    (definition.check)(&Change { new: &new, old, dry_run: false });
                }
                beskar7::DEFAULTS
                    .iter()
                    .chain([&EMPTY_KUBEADM_FIELDS])
                    .for_each(|mutation| drop((mutation.patch)(&new)));

                let Some(older) = definition.older else { continue };
                let mut ways = [Direction::ToOlder, Direction::ToStored];
                ways.rotate_left(usize::from(version["name"] == older.version));
                let mut converted = new.clone();
                if ways.iter().all(|way| older.convert(&mut converted, *way).is_ok()) && wrong == 0.0 {
                    assert_eq!(
                        filled(&converted["spec"]),
                        filled(&new["spec"]),
                        "{} {}",
                        definition.kind.name,
                        version["name"]
                    );
                }
            }
        }
    }
}

/// Without empty objects, which a move leaves behind or takes away.
fn filled(value: &serde_json::Value) -> serde_json::Value {
    let Some(fields) = value.as_object() else { return if value.is_null() { json!({}) } else { value.clone() } };
    serde_json::Map::from_iter(
        fields.iter().map(|(name, it)| (name.clone(), filled(it))).filter(|(_, it)| *it != json!({})),
    )
    .into()
}
