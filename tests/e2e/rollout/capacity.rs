//! Rollouts with no room for a replacement.

use jiff::{SignedDuration, Timestamp};
use sandbox::{
    hetzner::{Quota, SoldOut},
    *,
};
use serde_json::{Value, json};

use super::steps::*;
use crate::support::*;

const NOMINATION_WINDOW: SignedDuration = SignedDuration::from_secs(2);

fn node_limit(nodes: Option<&str>) -> Value {
    json!({"spec": {"limits": {"nodes": nodes}}})
}

fn deleting_first(name: &str, nodes: u32) -> Fleet {
    Fleet::new(name, nodes).budget("100%").class(json!({"rollout": {"whenNoCapacity": "DeleteFirst"}}))
}

#[tokio::test]
async fn without_room_the_rollout_waits_and_names_the_limit() {
    let (sandbox, _controller) = start(&[("SHORTAGE_DURATION", "3s")]).await;
    let pools = ["limit", "stock", "quota"];
    let fleets = [
        Fleet::new("limit", 1).pool(node_limit(Some("1"))),
        Fleet::new("stock", 1).pool(only_types(&["cx33"])),
        Fleet::new("quota", 1).pool(only_types(&["ccx13"])),
    ];
    let old = launch(&sandbox, fleets).await;
    sandbox.hetzner.sell_out("cx33", "*", SoldOut::Refused).unwrap();
    sandbox.hetzner.set_quota(Quota::DedicatedCores, 2);
    revise(&sandbox, &pools).await;

    let limits = ["limits.nodes (1) of NodePool limit", "sold out (cx33 in fsn1)", "quota dedicated_core_limit"];
    for ((pool, old), limit) in pools.iter().zip(&old).zip(limits) {
        event_on(&sandbox, &old[0], "DisruptionBlocked", limit).await;
        assert!(sandbox.ready_pods(pool).await[0]["spec"]["nodeName"] == old[0]);
    }
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (3, 0));

    sandbox.hetzner.clear_faults();
    sandbox.patch("NodePool", "limit", node_limit(Some("2"))).await;
    for (pool, old) in pools.iter().zip(&old) {
        replaced(&sandbox, pool, old).await;
    }
}

/// The disruption record with which this request marks a node.
fn record_in(request: &proxy::Request) -> Value {
    serde_json::from_str(request.body["metadata"]["annotations"][DISRUPTION_RECORD].as_str().unwrap()).unwrap()
}

/// Holds the next request that marks a node to be deleted before its replacement is launched.
fn hold_delete_first(controller: &Controller, node: &str) -> proxy::Hold {
    let node = node.to_owned();
    controller.proxy.hold_before(move |request| {
        marks_node(request) && request.name() == node && record_in(request)["deleteFirst"] == true
    })
}

/// Asserts that the pool had its three nodes back, each past its nomination window, when the request was decided.
async fn assert_pool_had_recovered(sandbox: &Sandbox, request: &proxy::Request) {
    let time = |text: &Value| text.as_str().unwrap().parse::<Timestamp>().unwrap();
    let decided = time(&record_in(request)["since"]);
    let claims = sandbox.list("NodeClaim").await;
    assert_eq!(claims.len(), 3);
    assert_eq!(marked_nodes(sandbox, "web").await, [""; 0]);
    for claim in claims.iter().filter(|claim| claim.name() != request.name()) {
        assert!(claim.is("Ready") && !claim.is_deleting(), "{claim}");
        let initialized = time(&condition(claim, "Initialized")["lastTransitionTime"]);
        assert!(decided >= initialized + NOMINATION_WINDOW, "{} had not had its nomination window", claim.name());
    }
}

/// The controller gives a replacement its nomination window, and does not wait for the pod to be Ready. So each next
/// deletion is held here until the pod is, however slow the machine.
async fn roll_by_deleting_first(sandbox: &Sandbox, controller: &Controller, revision: &str) {
    let old = claims_of(sandbox, "web").await;
    let mut holds: Vec<_> = old.iter().map(|node| hold_delete_first(controller, node)).collect();
    edit_class(sandbox, "web", json!({"revision": revision})).await;
    let is_done = async || {
        let held = holds.iter().position(proxy::Hold::has_arrived);
        let pods = sandbox.ready_pods("web").await;
        assert!(pods.len() >= 2, "more than one pod is down under the {revision}");
        if let Some(index) = held {
            assert_pool_had_recovered(sandbox, &holds[index].arrived().await).await;
            if pods.len() == 3 {
                holds.remove(index).release();
            }
        }
        pods.len() == 3 && pods.iter().all(|pod| !old.iter().any(|name| pod["spec"]["nodeName"] == *name))
    };
    sandbox.try_wait_for("every pod to run on a new node", 3 * DEADLINE, is_done).await.unwrap();
    assert!(holds.len() < old.len(), "no node was deleted first");
    replaced(sandbox, "web", &old).await;
}

#[tokio::test]
async fn delete_first_frees_one_node_at_a_time_under_a_limit_or_a_quota() {
    let (sandbox, controller) = start(&[("NOMINATION_WINDOW", &format!("{}s", NOMINATION_WINDOW.as_secs()))]).await;
    deleting_first("web", 3).pool(node_limit(Some("3"))).launch(&sandbox).await;
    roll_by_deleting_first(&sandbox, &controller, "limit").await;

    sandbox.hetzner.set_quota(Quota::Servers, 3);
    sandbox.patch("NodePool", "web", node_limit(None)).await;
    roll_by_deleting_first(&sandbox, &controller, "quota").await;
    assert_eq!(sandbox.hetzner.peak_servers(), 3);
    assert_eq!(launched_servers(&sandbox, "web").len(), 9);
}

#[tokio::test]
async fn delete_first_keeps_a_node_whose_deletion_would_not_help_or_would_empty_its_pool() {
    let (sandbox, controller) = start(&[]).await;
    let fleets = [
        deleting_first("stock", 2).pool(only_types(&["cpx22"])),
        deleting_first("over", 2),
        deleting_first("single", 1).pool(node_limit(Some("1"))),
    ];
    let [stock, over, single] = launch(&sandbox, fleets).await;
    sandbox.hetzner.sell_out("cpx22", "*", SoldOut::Refused).unwrap();
    sandbox.patch("NodePool", "over", node_limit(Some("1"))).await;
    let has_limit = async || {
        controller.metric("karpenter_nodepools_limit", &[("nodepool", "over"), ("resource_type", "nodes")]).await == 1.0
    };
    sandbox.wait_for("the limit to be seen", has_limit).await;
    revise(&sandbox, &["stock", "over", "single"]).await;

    for name in stock.iter().chain(&over) {
        event_on(&sandbox, name, "DisruptionBlocked", "would not give the room back").await;
    }
    event_on(&sandbox, &single[0], "DisruptionBlocked", "a pool is never left without a node").await;
    settle(&sandbox, &controller).await;
    for name in stock.iter().chain(&over).chain(&single) {
        assert_untouched(&sandbox, name).await;
    }
    assert!(sandbox.hetzner.deleted().is_empty());
}
