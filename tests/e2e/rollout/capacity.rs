//! Rollouts with no room for a replacement.

use sandbox::hetzner::{Quota, SoldOut};
use serde_json::{Value, json};

use super::steps::*;
use crate::support::*;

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

#[tokio::test]
async fn delete_first_frees_one_node_at_a_time_under_a_limit_or_a_quota() {
    let (sandbox, _controller) = start(&[]).await;
    deleting_first("web", 3).pool(node_limit(Some("3"))).launch(&sandbox).await;

    for ceiling in ["limit", "quota"] {
        if ceiling == "quota" {
            sandbox.hetzner.set_quota(Quota::Servers, 3);
            sandbox.patch("NodePool", "web", node_limit(None)).await;
        }
        let old = claims_of(&sandbox, "web").await;
        edit_class(&sandbox, "web", json!({"revision": ceiling})).await;
        let is_done = async || {
            let pods = sandbox.ready_pods("web").await;
            assert!(pods.len() >= 2, "more than one pod is down under the {ceiling}");
            pods.len() == 3 && pods.iter().all(|pod| !old.iter().any(|name| pod["spec"]["nodeName"] == *name))
        };
        sandbox.try_wait_for("every pod to move", 3 * sandbox::DEADLINE, is_done).await.unwrap();
        replaced(&sandbox, "web", &old).await;
    }
    assert_eq!((sandbox.hetzner.peak_servers(), ordered(&sandbox, "web").len()), (3, 9));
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
