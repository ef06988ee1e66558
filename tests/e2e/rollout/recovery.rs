//! Rollouts that meet a stale cache, a refused write, a slow answer or a restart.

use sandbox::{
    Object,
    hetzner::{Effect, Fault, Hold},
};
use serde_json::json;

use super::steps::*;
use crate::support::*;

const ERRORS: &str = "controller_runtime_reconcile_errors_total";

#[tokio::test]
async fn conflicts_and_already_exists_are_requeued_without_counting_an_error() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let writes = [
        ("POST", "nodeclaims"),
        ("PATCH", "nodeclaims"),
        ("PATCH", "nodeclaims/status"),
        ("DELETE", "nodeclaims"),
        ("PATCH", "nodes"),
        ("PATCH", "nodepools/status"),
        ("PATCH", "hcloudnodeclasses/status"),
    ];
    let conflicts = writes.map(|(method, kind)| controller.proxy.reject_next(2, 409, move |it| it.is(method, kind)));
    revise(&sandbox, &["web"]).await;

    replaced(&sandbox, "web", &old).await;
    sandbox.wait_for("every conflict to strike", async || conflicts.iter().all(|it| it.hits() == 2)).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 2);
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
    let records = controller.log_records();
    assert!(records.iter().any(|record| record["message"] == "requeued"));
    assert_eq!(records.iter().find(|record| record["level"] != "INFO"), None);
}

#[tokio::test]
async fn a_node_that_keeps_changing_is_given_up_on_for_the_pass_and_marked_later() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let conflicts = controller.proxy.reject(409, marks_node);
    revise(&sandbox, &["web"]).await;
    event_on(&sandbox, &old[0], "DisruptionBlocked", "kept changing").await;
    assert_eq!(claims_of(&sandbox, "web").await, old);

    conflicts.lift();
    replaced(&sandbox, "web", &old).await;
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
}

#[tokio::test]
async fn a_replacement_completes_once_while_the_watch_of_claims_is_silent() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 2).launch(&sandbox).await;
    controller.proxy.freeze("nodeclaims");
    revise(&sandbox, &["web"]).await;
    replaced(&sandbox, "web", &old).await;

    controller.proxy.thaw("nodeclaims");
    settle(&sandbox, &controller).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!((launched_servers(&sandbox, "web").len(), sandbox.hetzner.deleted().len()), (4, 2));
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
}

#[tokio::test]
async fn a_node_is_marked_ever_more_rarely_while_admission_refuses_its_replacement() {
    let (sandbox, controller) = start(&[("LAUNCH_BACKOFF", "1s")]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let refusals = controller.proxy.reject_next(3, 403, |it| it.is("POST", "nodeclaims"));
    revise(&sandbox, &["web"]).await;
    replaced(&sandbox, "web", &old).await;

    let mut markings = controller.proxy.writes();
    markings.retain(|write| marks_node(write) && write.status == Some(200));
    let gaps: Vec<u64> = markings.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert_eq!((refusals.hits(), gaps.len()), (3, 3));
    assert!(gaps[0] >= 1 && gaps[1] >= 2 && gaps[2] >= 4, "{gaps:?}");
    event_on(&sandbox, &old[0], "DisruptionBlocked", "rejected by the sandbox").await;
}

#[tokio::test]
async fn a_replacement_that_waits_for_hetzner_holds_up_no_pending_pod_and_then_reads_its_node_afresh() {
    let (sandbox, controller) = start(&[("HCLOUD_API_TIMEOUT", "1h")]).await;
    fleet(&sandbox, "web", 1).await;
    let (node, replacement) = begin_replacement(&sandbox, "web").await;
    let hold = Hold::new();
    let path = format!("/servers/{}", server_id(&sandbox, &node));
    sandbox.hetzner.inject(Fault::request("GET", &path, Effect::HoldBefore(hold.clone())));
    allow_joins(&sandbox);
    hold.arrived().await;
    assert!(existing(&sandbox, "NodeClaim", &replacement).await.is("Ready"));
    fleet(&sandbox, "other", 1).await;

    controller.proxy.freeze("nodes");
    sandbox.patch("Node", &node, annotated(DO_NOT_DISRUPT, Some("true"))).await;
    hold.release();
    event_on(&sandbox, &node, "DisruptionReleased", DO_NOT_DISRUPT).await;
    assert_nothing_drained(&sandbox, &controller);
}

#[tokio::test]
async fn a_revert_while_the_controller_is_down_is_followed_by_a_clean_release() {
    let (sandbox, mut controller) = start(&[]).await;
    fleet(&sandbox, "web", 1).await;
    let (node, replacement) = begin_replacement(&sandbox, "web").await;
    controller.kill();
    edit_class(&sandbox, "web", json!({"revision": null})).await;
    allow_joins(&sandbox);
    controller.restart().await;

    event_on(&sandbox, &node, "DisruptionReleased", "no longer needs replacing").await;
    gone(&sandbox, &replacement).await;
    assert_untouched(&sandbox, &node).await;
    assert_eq!(claims_of(&sandbox, "web").await, [node]);
}
