//! What keeps a drifted node in place, and what outranks it.

use sandbox::{manifests::*, *};
use serde_json::json;

use super::steps::*;
use crate::support::*;

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[tokio::test]
async fn each_protection_holds_a_node_until_it_is_lifted() {
    let (sandbox, controller) = start(&[]).await;
    let pools = ["pod", "node", "claim", "autoscaler", "budget", "server"];
    // A PodDisruptionBudget does not hold a single replica that a restart can move.
    let evicted = annotated("karpenter.hetzner.cloud/surge", Some("false"));
    let old = launch(&sandbox, pools.map(|name| Fleet::new(name, 1).budget("0").workload(evicted.clone()))).await;
    let [_, node, claim, autoscaler, _, server] = old.each_ref().map(|names| &*names[0]);
    let pod = sandbox.ready_pods("pod").await[0].name().to_owned();
    let protect = async |is_on: bool| {
        let value = is_on.then_some("true");
        sandbox.patch("Pod", &pod, annotated(DO_NOT_DISRUPT, value)).await;
        sandbox.patch("Node", node, annotated(DO_NOT_DISRUPT, value)).await;
        sandbox.patch("NodeClaim", claim, annotated(DO_NOT_DISRUPT, value)).await;
        sandbox.patch("Node", autoscaler, annotated(SCALE_DOWN_DISABLED, value)).await;
        sandbox.apply(disruption_budget("budget", is_on.into())).await;
        sandbox.hetzner.set_protected(server_id(&sandbox, server), is_on).unwrap();
    };
    protect(true).await;
    revise(&sandbox, &pools).await;

    let causes = [
        &format!("pod default/{pod} has the annotation {DO_NOT_DISRUPT}"),
        &format!("it has the annotation {DO_NOT_DISRUPT}"),
        &format!("it has the annotation {DO_NOT_DISRUPT}"),
        SCALE_DOWN_DISABLED,
        "allows no eviction of pod default/budget-",
        "protected against deletion",
    ];
    for ((pool, old), cause) in pools.iter().zip(&old).zip(causes) {
        event_on(&sandbox, &old[0], "DisruptionBlocked", cause).await;
        sandbox.patch("NodePool", pool, budgets(json!([{"nodes": "1"}]))).await;
    }
    settle(&sandbox, &controller).await;
    assert!(!controller.proxy.writes().iter().any(marks_node));
    assert_nothing_drained(&sandbox, &controller);

    protect(false).await;
    for (pool, old) in pools.iter().zip(&old) {
        replaced(&sandbox, pool, old).await;
    }
}

#[tokio::test]
async fn a_pod_disruption_budget_paces_the_drains_of_a_parallel_rollout() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 3).budget("100%").launch(&sandbox).await;
    sandbox.apply(disruption_budget("web", 2)).await;
    // The successor of the first evicted pod stays unready, which uses the budget up.
    let replica_set = sandbox.list("ReplicaSet").await[0].name().to_owned();
    sandbox.patch("Deployment", "web", json!({"spec": {"paused": true}})).await;
    sandbox.patch("ReplicaSet", &replica_set, template_annotations(json!({"sandbox/ready": "false"}))).await;
    revise(&sandbox, &["web"]).await;

    sandbox.wait_for("one node to go", async || !sandbox.hetzner.deleted().is_empty()).await;
    settle(&sandbox, &controller).await;
    assert_eq!((sandbox.ready_pods("web").await.len(), sandbox.hetzner.deleted().len()), (2, 1));

    sandbox.patch("ReplicaSet", &replica_set, template_annotations(json!({"sandbox/ready": null}))).await;
    for pod in sandbox.list("Pod").await.iter().filter(|pod| pod.annotation("sandbox/ready").is_some()) {
        sandbox.patch("Pod", pod.name(), annotated("sandbox/ready", None)).await;
    }
    replaced(&sandbox, "web", &old).await;
    assert!(!controller.proxy.writes().iter().any(|write| write.is("DELETE", "pods")));
}

#[tokio::test]
async fn a_termination_grace_period_outranks_what_protects_pods_but_not_what_protects_nodes() {
    let (sandbox, _controller) = start(&[]).await;
    let bounded = |name| Fleet::new(name, 1).pool(template_spec(json!({"terminationGracePeriod": "3s"})));
    let protected = bounded("pod").workload(template_annotations(json!({DO_NOT_DISRUPT: "true"})));
    let [pod, budget, node] = launch(&sandbox, [protected, bounded("budget"), bounded("node")]).await;
    sandbox.apply(disruption_budget("budget", 1)).await;
    sandbox.patch("Node", &node[0], annotated(DO_NOT_DISRUPT, Some("true"))).await;
    revise(&sandbox, &["pod", "budget", "node"]).await;

    replaced(&sandbox, "pod", &pod).await;
    replaced(&sandbox, "budget", &budget).await;
    event_on(&sandbox, &node[0], "DisruptionBlocked", DO_NOT_DISRUPT).await;
    assert_untouched(&sandbox, &node[0]).await;
}

#[tokio::test]
async fn a_pod_that_becomes_protected_halfway_gets_its_node_back() {
    let (sandbox, controller) = start(&[]).await;
    fleet(&sandbox, "web", 1).await;
    let (node, _) = begin_replacement(&sandbox, "web").await;
    let pod = sandbox.ready_pods("web").await[0].name().to_owned();
    sandbox.patch("Pod", &pod, annotated(DO_NOT_DISRUPT, Some("true"))).await;

    event_on(&sandbox, &node, "DisruptionReleased", &format!("pod default/{pod} has the annotation")).await;
    allow_joins(&sandbox);
    running(&sandbox, "web", 1).await;
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, &node).await;

    sandbox.patch("Pod", &pod, annotated(DO_NOT_DISRUPT, None)).await;
    replaced(&sandbox, "web", &[node]).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 2, "the first replacement is used after all");
}
