//! The manager as a server and as a neighbour.

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use corten_lab::{
    Lab, poll,
    rack::{Profile, Rack, disks},
    scratch,
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{contender::launch, for_each, peak_memory, show, show_spread, show_usage};

/// From 16 callers at once.
pub async fn webhooks(lab: &Lab, calls: usize) -> Result<()> {
    println!("Webhooks, {calls} calls");
    let manager = launch(lab)?.start().await?;
    let client = corten_lab::http().tls_danger_accept_invalid_certs(true).build()?;
    let image = json!({ "url": "https://images.invalid/node.raw", "checksum": "0", "diskFormat": "raw" });
    let machine = lab
        .admin
        .api("default")
        .apply(json!({ "kind": "Metal3Machine", "metadata": { "name": "m" }, "spec": { "image": image } }))
        .await;
    let older = |count| json!({ "uid": "1", "desiredAPIVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "objects": vec![&machine; count] });
    for (what, verb, request, calls) in [
        ("Admission", "validate", json!({ "uid": "1", "object": machine }), calls),
        ("Conversion of one", "convert", older(1), calls),
        ("Conversion of 500", "convert", older(500), calls.div_ceil(100)),
    ] {
        let url = format!(
            "https://127.0.0.1:{}/{verb}-infrastructure-cluster-x-k8s-io-v1beta2-metal3machine",
            lab.webhook_port
        );
        let (body, times) = (json!({ "request": request }).to_string(), RefCell::new(Vec::new()));
        for_each(calls, async |_| {
            let start = Instant::now();
            let sent = client.post(&url).header("content-type", "application/json").body(body.clone()).send().await;
            if let Ok(answer) = sent.and_then(reqwest::Response::error_for_status)
                && answer.bytes().await.is_ok()
            {
                times.borrow_mut().push(start.elapsed());
            }
        })
        .await;
        ensure!(times.borrow().len() == calls, "some calls failed");
        show_spread(what, times.take());
    }
    show_usage(&[manager.process])
}

pub async fn failover(lab: &Lab) -> Result<()> {
    println!("Failover");
    let (api, launch) = (lab.admin.api("default"), launch(lab)?.args(["--leader-elect", "--webhook-port=0"]));
    let mut leader = launch.start().await?;
    for (what, signal) in [("After a shutdown", "TERM"), ("After a crash", "KILL")] {
        leader.until_metric("corten_leader 1").await;
        let (standby, name) = (launch.start().await?, signal.to_lowercase());
        let start = Instant::now();
        leader.signal(signal);
        leader.exit().await;
        api.apply(json!({ "kind": "IPClaim", "metadata": { "name": name }, "spec": { "pool": { "name": "p" } } }))
            .await;
        api.until("IPClaim", &name, |claim| claim["status"].is_object()).await;
        show(what, format!("at work in {:.1?}", start.elapsed()));
        leader = standby;
    }
    Ok(())
}

pub async fn secrets(lab: &Lab, count: usize) -> Result<()> {
    println!("{count} unrelated Secrets");
    let api = lab.admin.api("default");
    let mut manager = launch(lab)?.start().await?;
    let resident = async |what: &str, process: u32| {
        sleep(Duration::from_secs(2)).await;
        peak_memory(process).map(|peak| show(what, format!("{peak:.1} MiB"))).context("no VmHWM")
    };
    resident("Before", manager.id()).await?;
    for_each(count, async |number| {
        let secret: Value =
            json!({ "metadata": { "name": format!("s{number}") }, "stringData": { "key": "v".repeat(200) } });
        api.send(reqwest::Method::POST, &api.path("Secret"), "application/json", &secret).await.expect("a Secret");
    })
    .await;
    resident("While they were made", manager.id()).await?;
    drop(manager);
    manager = launch(lab)?.start().await?;
    resident("After a restart", manager.id()).await
}

/// Every BMC reads the whole of a medium of 64 MiB at once, in ranges of 256 KiB.
pub async fn media(lab: &Arc<Lab>, bmcs: usize) -> Result<()> {
    const LENGTH: usize = 64 << 20;
    const RANGE: usize = 256 << 10;
    println!("The boot server, {bmcs} BMCs");
    let (rack, image) = (Rack::start(lab, &lab.admin.api("default")).await?, scratch("boot")?.join("boot.iso"));
    let mut bytes = disks::placeholder_iso();
    bytes.resize(LENGTH, 1);
    std::fs::write(&image, bytes)?;
    for number in 0..bmcs {
        *rack.add_host(&format!("host-{number}"), Profile::default(), |_| {}).await.machine.firmware.lock() = None;
    }
    let manager = rack.serve_boots(launch(lab)?)?.args([format!("--boot-image={}", image.display())]).start().await?;
    let inserted = async || rack.servers().iter().map(|server| server.bmc.media().pop()).collect::<Option<Vec<_>>>();
    let (urls, client, start) =
        (poll(inserted).await.context("no medium")?, corten_lab::http().build()?, Instant::now());
    let read = async |url| {
        let mut times = Vec::new();
        for at in (0..LENGTH).step_by(RANGE) {
            let (start, request) =
                (Instant::now(), client.get(url).header("range", format!("bytes={at}-{}", at + RANGE - 1)));
            ensure!(request.send().await?.bytes().await?.len() == RANGE);
            times.push(start.elapsed());
        }
        Ok(times)
    };
    let times = try_join_all(urls.iter().map(read)).await?.concat();
    let rate = ((bmcs * LENGTH) >> 20) as f64 / start.elapsed().as_secs_f64();
    show("All read", format!("{:.1?}, {rate:.0} MiB/s", start.elapsed()));
    show_spread("One range", times);
    show_usage(&[manager.process])
}
