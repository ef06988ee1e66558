//! Rollouts that meet a stale cache or a restart.

use sandbox::{
    hetzner::{Effect, Fault, Hold},
    proxy::Request,
    *,
};
use serde_json::{Value, json};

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
    assert_eq!(ordered(&sandbox, "web").len(), 2);
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
    let records = controller.log_records();
    assert!(records.iter().any(|record| record["message"] == "requeued"));
    assert_eq!(records.iter().find(|record| record["level"] != "INFO"), None);
}

#[tokio::test]
async fn a_node_that_keeps_changing_is_given_up_on_for_the_pass_and_claimed_later() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let conflicts = controller.proxy.reject(409, is_node_claiming);
    revise(&sandbox, &["web"]).await;
    event_on(&sandbox, &old[0], "DisruptionBlocked", "kept changing").await;
    assert_eq!(claims_of(&sandbox, "web").await, old);

    conflicts.lift();
    replaced(&sandbox, "web", &old).await;
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
}

#[tokio::test]
async fn a_move_completes_once_while_the_watch_of_claims_is_silent() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 2).launch(&sandbox).await;
    controller.proxy.freeze("nodeclaims");
    revise(&sandbox, &["web"]).await;
    replaced(&sandbox, "web", &old).await;

    controller.proxy.thaw("nodeclaims");
    settle(&sandbox, &controller).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!((ordered(&sandbox, "web").len(), sandbox.hetzner.deleted().len()), (4, 2));
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
}

enum Write {
    Kubernetes(fn(&Request) -> bool),
    Hetzner(&'static str, &'static str),
}

/// Whether the request writes a claim's status with the first of these conditions true, and the second not yet.
fn reaches(request: &Request, reached: &str, next: &str) -> bool {
    let claim: Value = json!({"status": request.body[1]["value"]});
    request.is("PATCH", "nodeclaims/status") && claim.is(reached) && !claim.is(next)
}

#[tokio::test]
async fn a_restart_after_any_write_of_a_move_launches_no_second_replacement() {
    use Write::*;
    let writes = [
        ("claim-node", Kubernetes(is_node_claiming)),
        ("create-claim", Kubernetes(|it| it.is("POST", "nodeclaims"))),
        ("order-server", Hetzner("POST", "/servers")),
        ("launched", Kubernetes(|it| reaches(it, "Launched", "Registered"))),
        ("initialized", Kubernetes(|it| reaches(it, "Initialized", "Drifted"))),
        ("delete-claim", Kubernetes(|it| it.is("DELETE", "nodeclaims"))),
        ("evict", Kubernetes(|it| it.is("POST", "pods/eviction"))),
        ("delete-server", Hetzner("DELETE", "/servers/*")),
        ("delete-node", Kubernetes(|it| it.is("DELETE", "nodes"))),
    ];
    let (sandbox, mut controller) = start(&[]).await;
    fleet(&sandbox, "web", 1).await;

    for (done, (step, write)) in writes.into_iter().enumerate() {
        let old = claims_of(&sandbox, "web").await;
        let edit = edit_class(&sandbox, "web", json!({"revision": step}));
        match write {
            Kubernetes(matches) => {
                // No write of the last move, which may still be on its way, is to be taken for this one's.
                let mut has_begun = false;
                let hold = controller.proxy.hold_after(move |it| {
                    let has_succeeded = it.status.is_some_and(|status| status < 300);
                    has_begun |= is_node_claiming(it);
                    has_begun && has_succeeded && matches(it)
                });
                edit.await;
                hold.arrived().await;
                controller.kill();
            }
            Hetzner(method, path) => {
                let hold = Hold::new();
                sandbox.hetzner.inject(Fault::request(method, path, Effect::HoldAfter(hold.clone())).times(1));
                edit.await;
                tokio::time::timeout(DEADLINE, hold.arrived()).await.expect(step);
                controller.kill();
                hold.discard();
            }
        }
        controller.restart().await;
        replaced(&sandbox, "web", &old).await;
        running(&sandbox, "web", 1).await;
        assert_eq!(ordered(&sandbox, "web").len(), done + 2, "after a restart at {step}");
        let [node] = claims_of(&sandbox, "web").await.try_into().expect(step);
        assert_untouched(&sandbox, &node).await;
    }
    assert_eq!((sandbox.hetzner.peak_servers(), sandbox.list("Node").await.len()), (2, 1));
}

#[tokio::test]
async fn a_revert_while_the_controller_is_down_is_followed_by_a_clean_release() {
    let (sandbox, mut controller) = start(&[]).await;
    fleet(&sandbox, "web", 1).await;
    let (node, replacement) = begin_move(&sandbox, "web").await;
    controller.kill();
    edit_class(&sandbox, "web", json!({"revision": null})).await;
    allow_joins(&sandbox);
    controller.restart().await;

    event_on(&sandbox, &node, "DisruptionReleased", "no longer needs replacing").await;
    gone(&sandbox, &replacement).await;
    assert_untouched(&sandbox, &node).await;
    assert_eq!(claims_of(&sandbox, "web").await, [node]);
}
