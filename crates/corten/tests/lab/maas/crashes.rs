//! Calls that MAAS answers late, or never.

use corten_lab::{faults::Fault, maas::Status};

use super::*;

#[tokio::test]
async fn an_allocation_that_takes_effect_late_is_released() {
    let mut s = cluster(2).await;
    s.start_with(|launch| launch.args(["--maas-commit-window=10m"])).await;
    let late = s.maas.faults.once("op=allocate", Fault::HoldRequest);
    add(&s, "m", json!({})).await;
    late.sprung().await;
    s.start().await;
    let id = server_of(&s, "m").await;

    let released = s.maas.faults.next(1, "op=release");
    tokio::join!(released, async { late.release() });
    s.maas.until("only the machine's server is held", |state| state.held().len() == 1).await;
    assert_eq!((held(&s), s.maas.server(&id).status), (vec![id], Status::Deployed));
    s.finish().await;
}

#[tokio::test]
async fn deletion_waits_while_an_unanswered_allocation_could_still_take_effect() {
    let mut s = cluster(1).await;
    s.start_with(|launch| launch.args(["--maas-commit-window=10m"])).await;
    let late = s.maas.faults.once("op=allocate", Fault::HoldRequest);
    add(&s, "m", json!({})).await;
    late.sprung().await;
    s.kill();
    s.api.delete(MACHINE, "m").await;
    s.start().await;
    s.api.until_reason(MACHINE, "m", "AllocationUnanswered").await;

    late.release();
    s.api.until_gone(MACHINE, "m").await;
    assert_eq!((held(&s).len(), s.maas.faults.calls("op=release").len()), (0, 1));
    s.finish().await;
}

#[tokio::test]
async fn a_deployment_that_times_out_but_has_begun_is_left_to_finish() {
    let mut s = cluster(2).await;
    s.start_with(|launch| launch.args(["--maas-timeout=1s"])).await;
    let _slow = s.maas.faults.once("op=deploy", Fault::HoldReply);
    assert_eq!(running(&s, "m", json!({})).await, "s00001");
    assert_eq!((s.maas.faults.calls("op=deploy").len(), s.maas.faults.calls("op=release").len()), (1, 0));
    s.finish().await;
}
