//! `corten hosts power` and `retire`.

use corten_lab::{faults::Fault, operator::HOST};
use serde_json::json;

use super::*;
use crate::{
    beskar7,
    hosts::{available, in_use, site, untouched},
};

#[tokio::test]
async fn power_asks_first_and_waits_for_the_server() {
    let s = site(&[]).await;
    let (server, spare) = tokio::join!(in_use(&s, "r1"), available(&s, "spare"));
    let is_on = || server.bmc.read(|state| state.is_on);
    untouched(&s, &server, async {
        assert_says(
            &corten(&s, "hosts power off r1", "n\n").await.failed(),
            &["which Workload w is using", "nothing was changed"],
        );
        assert_says(&corten(&s, "hosts retire r1 --yes", "").await.failed(), &["Workload w uses host r1"]);
    })
    .await;
    corten(&s, "hosts power off r1", "y\n").await.succeeded();
    assert!(!is_on());
    assert_says(&corten(&s, "status", "").await.succeeded(), &["SwitchedOff", "`corten hosts power on r1`"]);
    corten(&s, "hosts power r1 on", "").await.succeeded();
    let boots = server.bmc.boots().len();
    corten(&s, "hosts power reboot r1 --hard --yes", "").await.succeeded();
    assert_eq!((is_on(), server.bmc.boots().len()), (true, boots + 1));

    s.api.patch(HOST, "spare", json!({ "spec": { "image": s.rack.images.system("node") } })).await;
    untouched(&s, &spare, async {
        assert_says(&corten(&s, "hosts power on spare", "").await.failed(), &["erases its disk"]);
        corten(&s, "hosts retire spare --yes", "").await.succeeded();
    })
    .await;
    assert!(s.api.get(HOST, "spare").await.is_null());
    s.finish().await;
}

#[tokio::test]
async fn a_physical_host_is_held_off_and_a_dead_one_is_retired() {
    let s = beskar7::cluster(&[]).await;
    let (server, machine) = (beskar7::add_host(&s, "r1", |_| {}).await, s.api.namespace.clone());
    assert_says(&corten(&s, "hosts power on r1", "").await.failed(), &["its power follows its life cycle"]);
    beskar7::add_machine(&s, &machine, beskar7::from_image(&s)).await;
    s.api.until_ready("Beskar7Machine", &machine).await;
    for (state, is_on) in [("off", false), ("on", true)] {
        corten(&s, &format!("hosts power {state} ph/r1 --yes"), "").await.succeeded();
        assert_eq!(server.bmc.read(|state| state.is_on), is_on);
    }
    let _dead = server.bmc.faults.always("redfish", Fault::DropRequest);
    s.api.delete("Beskar7Machine", &machine).await;
    s.api.until_reason("PhysicalHost", "r1", "BMCUnreachable").await;
    s.api.until("PhysicalHost", "r1", |it| it["spec"]["bootIsoSource"].is_null()).await;
    assert_says(&corten(&s, "hosts retire r1", "yes\n").await.err, &["make sure that the server is off", "Retired"]);
    s.api.until_gone("Beskar7Machine", &machine).await;
    s.finish().await;
}
