//! How many nodes go at once, and when: the canary, budgets, halts and pauses.

use sandbox::{manifests::*, *};
use serde_json::json;

use super::steps::*;
use crate::support::*;

#[tokio::test]
async fn a_one_node_pool_is_never_left_without_a_node() {
    let (sandbox, controller) = start(&[]).await;
    let pools = ["busy", "idle", "movable"];
    let old = launch(&sandbox, pools.map(|name| Fleet::new(name, 1))).await;
    // Neither of these needs a new node for its pods: one has none, and the other's would fit on a foreign node.
    sandbox.scale("idle", 0).await;
    sandbox.kubelets.add_foreign_node("spare", 8, 16.0).await;
    sandbox.patch("Node", "spare", json!({"metadata": {"labels": {POOL: "movable"}}})).await;
    sandbox.wait_for("the idle pod to go", async || sandbox.list("Pod").await.len() == 2).await;

    sandbox.kubelets.set_join(|_| Join::NeverReady);
    revise(&sandbox, &pools).await;
    for pool in pools {
        let replacement = nth_launch(&sandbox, pool, 2).await;
        let has_registered = async || existing(&sandbox, "NodeClaim", &replacement).await.is("Registered");
        sandbox.wait_for("the replacement to register", has_registered).await;
    }
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);

    allow_joins(&sandbox);
    for (pool, old) in pools.iter().zip(&old) {
        gone(&sandbox, &old[0]).await;
        assert_eq!(claims_of(&sandbox, pool).await, launched_servers(&sandbox, pool)[1..]);
        assert_eq!(launched_servers(&sandbox, pool).len(), 2);
    }
}

#[tokio::test]
async fn one_canary_goes_first_and_then_as_many_as_the_budget_allows() {
    // The default, so that no disruption counts on the room of an evicted pod whose successor is slow to appear. A node
    // waits this long if a pod from another has been bound to its replacement.
    let (sandbox, controller) = start(&[("CONSOLIDATION_VALIDATION_PERIOD", "15s")]).await;
    let old = Fleet::new("web", 5).budget("2").launch(&sandbox).await;
    let (first, canary) = begin_replacement(&sandbox, "web").await;
    for name in &old {
        drifted(&sandbox, name).await;
    }
    settle(&sandbox, &controller).await;
    assert_eq!(
        (launched_servers(&sandbox, "web").len(), marked_nodes(&sandbox, "web").await),
        (6, vec![first.clone()])
    );

    sandbox.kubelets.set_join(move |server| if server.name == canary { Join::Joins } else { Join::NeverRegisters });
    gone(&sandbox, &first).await;
    nth_launch(&sandbox, "web", 8).await;
    settle(&sandbox, &controller).await;
    assert_eq!((launched_servers(&sandbox, "web").len(), marked_nodes(&sandbox, "web").await.len()), (8, 2));
    assert_eq!(sandbox.hetzner.deleted().len(), 1);

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 10);
}

#[tokio::test]
async fn a_percentage_rounds_up_and_does_not_grow_with_the_replacements() {
    let (sandbox, controller) = start(&[]).await;
    let slow_to_stop = template_annotations(json!({"sandbox/hold-termination": "true"}));
    Fleet::new("web", 4).budget("25%").workload(slow_to_stop).launch(&sandbox).await;
    revise(&sandbox, &["web"]).await;

    for (percentage, nodes) in [("25%", 1), ("40%", 2)] {
        sandbox.patch("NodePool", "web", budgets(json!([{"nodes": percentage}]))).await;
        let are_draining = async || sandbox.list("Pod").await.iter().filter(|pod| pod.is_deleting()).count() >= nodes;
        sandbox.wait_for("the drains to stall", are_draining).await;
        settle(&sandbox, &controller).await;
        assert_eq!(marked_nodes(&sandbox, "web").await.len(), nodes, "{percentage} of four nodes");
    }
}

#[tokio::test]
async fn a_budget_applies_only_within_its_schedule_and_to_its_reasons() {
    let (sandbox, controller) = start(&[]).await;
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let from = |hour: i64| json!({"nodes": "0", "schedule": format!("0 {} * * *", hour % 24), "duration": "3h"});
    let with = |name, budget| Fleet::new(name, 1).pool(budgets(json!([{"nodes": "100%"}, budget])));
    let [now, drift, later, other] = launch(
        &sandbox,
        [
            with("now", from(hour - 1)),
            with("drift", json!({"nodes": "0", "reasons": ["Drifted"]})),
            with("later", from(hour + 12)),
            with("other", json!({"nodes": "0", "reasons": ["Empty", "Underutilized"]})),
        ],
    )
    .await;
    revise(&sandbox, &["now", "drift", "later", "other"]).await;

    replaced(&sandbox, "later", &later).await;
    replaced(&sandbox, "other", &other).await;
    for (pool, old) in [("now", now), ("drift", drift)] {
        event_on(&sandbox, &old[0], "DisruptionBlocked", &format!("budget of NodePool {pool}")).await;
        settle(&sandbox, &controller).await;
        assert_untouched(&sandbox, &old[0]).await;
        assert_eq!(launched_servers(&sandbox, pool), old);
    }
}

#[tokio::test]
async fn two_failed_replacements_halt_the_rollout_until_the_next_edit() {
    let (sandbox, mut controller) = start(&[]).await;
    let old = Fleet::new("web", 2).budget("100%").launch(&sandbox).await;
    // Only the broken servers may meet the short timeout, however slow the machine is.
    controller.set_env("REGISTRATION_TIMEOUT", "2s");
    controller.restart().await;
    let is_broken = |server: &hetzner::Server| server.user_data.as_deref() == Some("broken");
    sandbox.kubelets.set_join(move |server| if is_broken(server) { Join::NeverRegisters } else { Join::Joins });
    edit_class(&sandbox, "web", json!({"userData": "broken"})).await;

    let halted = async || sandbox.get("NodePool", "web").await.filter(|pool| pool.is("RolloutHalted"));
    let pool = sandbox.wait_for("the rollout to halt", halted).await;
    let why = condition(&pool, "RolloutHalted")["message"].as_str().unwrap();
    assert!(why.contains("2 launches in a row failed") && why.contains("did not join the cluster"), "{why}");
    sandbox.wait_for("the failed servers to go", async || sandbox.hetzner.servers().len() == 2).await;
    controller.set_env("REGISTRATION_TIMEOUT", "15m");
    controller.restart().await;
    for name in &old {
        event_on(&sandbox, name, "DisruptionBlocked", "the rollout is halted").await;
    }
    settle(&sandbox, &controller).await;
    for name in &old {
        assert_untouched(&sandbox, name).await;
    }
    assert_eq!((launched_servers(&sandbox, "web").len(), sandbox.ready_pods("web").await.len()), (4, 2));

    edit_class(&sandbox, "web", json!({"userData": "fixed"})).await;
    replaced(&sandbox, "web", &old).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 6);
    assert!(!existing(&sandbox, "NodePool", "web").await.is("RolloutHalted"));
}

#[tokio::test]
async fn a_pause_holds_the_rollout_before_it_starts_and_halfway() {
    let (sandbox, controller) = start(&[]).await;
    let pause = async |paused: bool| edit_class(&sandbox, "web", json!({"rollout": {"paused": paused}})).await;
    let old = Fleet::new("web", 2).budget("100%").launch(&sandbox).await;
    pause(true).await;
    revise(&sandbox, &["web"]).await;
    for name in &old {
        event_on(&sandbox, name, "DisruptionBlocked", "rollout.paused").await;
        assert_untouched(&sandbox, name).await;
    }

    hold_joins(&sandbox);
    pause(false).await;
    nth_launch(&sandbox, "web", 3).await;
    pause(true).await;
    allow_joins(&sandbox);
    running(&sandbox, "web", 2).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);
    assert_eq!(launched_servers(&sandbox, "web").len(), 3);

    pause(false).await;
    replaced(&sandbox, "web", &old).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 4);
}

#[tokio::test]
async fn the_class_that_a_pool_switches_to_steers_its_rollout() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 1).class(json!({"rollout": {"paused": true}})).launch(&sandbox).await;
    sandbox.apply(class("next")).await;
    sandbox.patch("NodePool", "web", template_spec(json!({"nodeClassRef": {"name": "next"}}))).await;

    replaced(&sandbox, "web", &old).await;
    let [claim] = sandbox.list("NodeClaim").await.try_into().unwrap();
    assert_eq!(claim["spec"]["nodeClassRef"]["name"], "next");
}

#[tokio::test]
async fn a_node_that_needs_several_replacements_starts_with_one_and_a_revert_removes_them_all() {
    let (sandbox, controller) = start(&[]).await;
    Fleet::new("web", 3).pool(only_types(&["cx43"])).apply(&sandbox).await;
    running(&sandbox, "web", 3).await;
    let [old] = claims_of(&sandbox, "web").await.try_into().unwrap();
    hold_joins(&sandbox);
    sandbox.patch("NodePool", "web", only_types(&["cx23"])).await;
    let canary = nth_launch(&sandbox, "web", 2).await;
    settle(&sandbox, &controller).await;
    assert_eq!(claims_of(&sandbox, "web").await.len(), 2);

    sandbox.kubelets.set_join(move |server| if server.name == canary { Join::Joins } else { Join::NeverRegisters });
    nth_launch(&sandbox, "web", 4).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);

    // Both types are allowed now, so nothing but the revert removes the replacements.
    sandbox.patch("NodePool", "web", only_types(&["cx23", "cx43"])).await;
    for replacement in &launched_servers(&sandbox, "web")[1..] {
        gone(&sandbox, replacement).await;
    }
    event_on(&sandbox, &old, "DisruptionReleased", "no longer needs replacing").await;
    assert_untouched(&sandbox, &old).await;
}

#[tokio::test]
async fn a_removal_that_loses_the_spare_room_it_counted_on_gets_a_replacement() {
    let (sandbox, controller) = start(&[("CONSOLIDATION_VALIDATION_PERIOD", "1h")]).await;
    fleet(&sandbox, "web", 2).await;
    sandbox.scale("web", 1).await;
    let only_pod = async || <[_; 1]>::try_from(sandbox.list("Pod").await).ok();
    let [pod] = sandbox.wait_for("one pod to remain", only_pod).await;
    let busy = pod["spec"]["nodeName"].as_str().unwrap();
    sandbox.patch("NodeClaim", busy, annotated("karpenter.hetzner.cloud/replace", Some("true"))).await;
    sandbox.wait_for("the node to be marked", async || marked_nodes(&sandbox, "web").await == [busy]).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);
    assert_eq!(launched_servers(&sandbox, "web").len(), 2);

    hold_joins(&sandbox);
    sandbox.scale("web", 2).await;
    nth_launch(&sandbox, "web", 3).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);
    allow_joins(&sandbox);
    gone(&sandbox, busy).await;
    running(&sandbox, "web", 2).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 3);
}
