//! Nodes that others change while a rollout is under way.

use sandbox::*;
use serde_json::{Value, json};

use super::steps::*;
use crate::support::*;

const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

async fn cordon(sandbox: &Sandbox, name: &str) {
    sandbox.patch("Node", name, json!({"spec": {"unschedulable": true}})).await;
}

async fn uncordon(sandbox: &Sandbox, name: &str) {
    sandbox.patch("Node", name, json!({"spec": {"unschedulable": false}})).await;
}

async fn taint(sandbox: &Sandbox, name: &str, key: &str) {
    sandbox.kubectl(&["taint", "node", name, &format!("{key}:NoSchedule")]).await;
}

/// The controller's watch of Nodes must be frozen, or it puts the finalizer back.
async fn remove_by_force(sandbox: &Sandbox, name: &str) {
    sandbox.kubelets.configure(|it| {
        it.deletes_orphaned_pods = false;
        it.unregistered_taint = false;
    });
    sandbox.patch("Node", name, json!({"metadata": {"finalizers": null}})).await;
    sandbox.delete("Node", name).await;
}

async fn recreate(sandbox: &Sandbox, name: &str) {
    remove_by_force(sandbox, name).await;
    sandbox.kubelets.rejoin(name);
    sandbox.wait_for("the Node to return", async || sandbox.get("Node", name).await).await;
}

fn others(all: &[String], except: &[&String]) -> Vec<String> {
    all.iter().filter(|name| !except.contains(name)).cloned().collect()
}

#[tokio::test]
async fn the_rollout_goes_on_when_a_marked_node_is_deleted() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 2).launch(&sandbox).await;
    let (node, _) = begin_replacement(&sandbox, "web").await;
    sandbox.delete("Node", &node).await;
    gone(&sandbox, &node).await;

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 4, "the replacement of the deleted node takes its pod");
}

#[tokio::test]
async fn a_node_that_is_recreated_under_its_name_is_marked_afresh() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 2).launch(&sandbox).await;
    let (node, _) = begin_replacement(&sandbox, "web").await;
    controller.proxy.freeze("nodes");
    recreate(&sandbox, &node).await;
    let uid = existing(&sandbox, "Node", &node).await.uid().to_owned();
    controller.proxy.thaw("nodes");

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    let writes = controller.proxy.writes();
    let marking = writes.iter().position(|it| marks_node(it) && it.body["metadata"]["uid"] == uid);
    let deletion = writes.iter().position(|it| it.is("DELETE", "nodeclaims") && it.name() == node);
    assert!(marking.is_some() && marking < deletion, "marked at {marking:?}, deleted at {deletion:?}");
}

#[tokio::test]
async fn a_cordon_from_before_or_during_a_replacement_survives_and_the_rest_rolls() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 3).launch(&sandbox).await;
    let before = &old[0];
    cordon(&sandbox, before).await;
    let (during, _) = begin_replacement(&sandbox, "web").await;
    cordon(&sandbox, &during).await;
    event_on(&sandbox, before, "DisruptionBlocked", "cordoned by someone else").await;
    event_on(&sandbox, &during, "DisruptionReleased", "cordoned by someone else").await;

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &others(&old, &[before, &during])).await;
    for name in [before, &during] {
        assert_untouched(&sandbox, name).await;
        assert_eq!(existing(&sandbox, "Node", name).await["spec"]["unschedulable"], true);
    }

    // One is uncordoned, and the other is drained by whoever cordoned it.
    uncordon(&sandbox, before).await;
    for pod in sandbox.ready_pods("web").await.iter().filter(|pod| pod["spec"]["nodeName"] == during) {
        assert!(sandbox.evict(pod.name()).await);
    }
    replaced(&sandbox, "web", &old).await;
    assert!(controller.proxy.writes().iter().all(|write| write.body["spec"].get("unschedulable").is_none()));
}

#[tokio::test]
async fn a_node_that_another_actor_taints_is_left_to_it_and_the_rest_rolls() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 3).launch(&sandbox).await;
    let before = &old[0];
    taint(&sandbox, before, DISRUPTED).await;
    let (during, _) = begin_replacement(&sandbox, "web").await;
    taint(&sandbox, &during, AUTOSCALER_TAINT).await;
    event_on(&sandbox, before, "DisruptionBlocked", &format!("another actor, through {DISRUPTED}")).await;
    event_on(&sandbox, &during, "DisruptionReleased", &format!("another actor, through {AUTOSCALER_TAINT}")).await;

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &others(&old, &[before, &during])).await;
    assert!(existing(&sandbox, "Node", before).await.has_taint(DISRUPTED));
    assert!(!existing(&sandbox, "NodeClaim", before).await.is_deleting());
    assert!(existing(&sandbox, "Node", &during).await.has_taint(AUTOSCALER_TAINT));
    assert_untouched(&sandbox, &during).await;
}

#[tokio::test]
async fn a_refusal_after_reading_the_node_again_states_its_cause() {
    let (sandbox, controller) = start(&[]).await;
    let pools = ["cordoned", "taken", "annotated", "deleted", "removed", "recreated"];
    let nodes = launch(&sandbox, pools.map(|name| Fleet::new(name, 1))).await.map(|mut names| names.remove(0));
    // The cache sees none of this, so each attempt to mark a Node conflicts and the Node is read again.
    controller.proxy.freeze("nodes");
    cordon(&sandbox, &nodes[0]).await;
    taint(&sandbox, &nodes[1], AUTOSCALER_TAINT).await;
    sandbox.patch("Node", &nodes[2], annotated(DO_NOT_DISRUPT, Some("true"))).await;
    sandbox.delete("Node", &nodes[3]).await;
    remove_by_force(&sandbox, &nodes[4]).await;
    recreate(&sandbox, &nodes[5]).await;
    revise(&sandbox, &pools).await;

    let causes = [
        "cordoned by someone else",
        AUTOSCALER_TAINT,
        DO_NOT_DISRUPT,
        "is being deleted",
        "no longer exists",
        "was recreated",
    ];
    for (node, cause) in nodes.iter().zip(causes) {
        event_on(&sandbox, node, "DisruptionBlocked", cause).await;
        let is_refusal =
            |record: &Value| record["message"] == "did not mark a node for disruption" && record["node"] == *node;
        let refusal = controller.log_records().into_iter().find(is_refusal).expect("the refusal is logged");
        assert!(refusal["cause"].as_str().unwrap().contains(cause), "{refusal}");
    }
    for (pool, node) in pools.iter().zip(&nodes).take(3) {
        assert_untouched(&sandbox, node).await;
        assert_eq!(launched_servers(&sandbox, pool).len(), 1);
    }
    assert_eq!(controller.metric("controller_runtime_reconcile_errors_total", &[]).await, 0.0);
}

#[tokio::test]
async fn the_last_step_of_a_replacement_trusts_no_cache() {
    let (sandbox, controller) = start(&[]).await;
    let pools = ["cordoned", "annotated", "unready"];
    let pause = async |pool, paused: bool| edit_class(&sandbox, pool, json!({"rollout": {"paused": paused}})).await;
    let [cordoned, protected, _] = launch(&sandbox, pools.map(|name| Fleet::new(name, 1))).await;
    for pool in pools {
        begin_replacement(&sandbox, pool).await;
        pause(pool, true).await;
    }
    allow_joins(&sandbox);
    running(&sandbox, "unready", 1).await;

    controller.proxy.freeze("nodes");
    controller.proxy.freeze("nodeclaims");
    let unready = nth_launch(&sandbox, "unready", 2).await;
    cordon(&sandbox, &cordoned[0]).await;
    sandbox.patch("NodeClaim", &protected[0], annotated(DO_NOT_DISRUPT, Some("true"))).await;
    sandbox.kubelets.set_ready(&unready, false).await;
    let second_look = controller.proxy.hold_after(move |it| it.is("GET", "nodes") && it.name() == unready);
    for pool in pools {
        pause(pool, false).await;
    }
    second_look.arrived().await;
    second_look.release();

    event_on(&sandbox, &cordoned[0], "DisruptionReleased", "cordoned by someone else").await;
    event_on(&sandbox, &protected[0], "DisruptionReleased", DO_NOT_DISRUPT).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);
}
