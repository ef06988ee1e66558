//! DaemonSets whose pods have no room, and pods whose rules are about a DaemonSet's.

use sandbox::{Object, manifests};
use serde_json::json;

use super::{constraints::outcome, generator::*, manifests::*, scene::Scene};
use crate::{model::Pod, plan::disruption::daemon_room, simulate::test_cluster::*};

/// The pod that the DaemonSet `agent` makes for the node, and that kube-scheduler refuses.
fn add_pending_daemon(cluster: &mut TestCluster, node: &str) {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    let metadata = json!({"name": format!("agent-{node}"), "ownerReferences": [owner]});
    let pod = cluster.world().read_pod(manifests::pod("agent", "500m", "64Mi").with(json!({"metadata": metadata})));
    let created = cluster.snapshot().now;
    cluster.world().put_pod(Pod { daemon_node: Some(node.into()), created, ..pod });
}

/// Two nodes with four pods each, to which the DaemonSet has just been added.
fn full_nodes() -> TestCluster {
    let mut cluster = TestCluster::running(0, "cx23");
    cluster.apply(manifests::deployment("web", 8, "450m", "64Mi"));
    cluster.settle();
    cluster.apply(manifests::daemon_set("agent", "500m", "64Mi"));
    cluster.claims_of("web").iter().for_each(|node| add_pending_daemon(&mut cluster, node));
    cluster
}

#[test]
fn full_nodes_are_replaced_within_the_budget() {
    let mut cluster = full_nodes();
    let old = cluster.claims_of("web");
    cluster.patch("NodePool", "web", budget("0"));
    cluster.run_for(10 * MINUTE);
    cluster.assert_blocked(&old[0], "disruption budget");

    cluster.patch("NodePool", "web", budget("1"));
    while cluster.tick() {
        assert!(cluster.disruption_reasons("web").len() <= 1);
    }
    cluster.settle();
    let new = cluster.claims_of("web");
    assert!(new.len() == 3 && new.iter().all(|name| !old.contains(name)), "{new:?}");
    assert_eq!(cluster.running_pods("web").len(), 8);
}

#[test]
fn a_replacement_that_is_too_full_for_the_same_pod_is_not_replaced_again() {
    let mut cluster = full_nodes();
    cluster.settle();
    let node = cluster.claims_of("web").remove(0);
    cluster.apply(manifests::deployment("intruder", 1, "550m", "64Mi"));
    cluster.world().bind("default/intruder-0", &node);
    add_pending_daemon(&mut cluster, &node);
    cluster.run_for(10 * MINUTE);
    cluster.assert_blocked(&node, "as on the node that it replaced");
}

#[test]
fn on_a_new_node_only_the_pods_that_came_unplanned_make_way() {
    let mut cluster = TestCluster::running(0, "cx23");
    cluster.apply(manifests::daemon_set("agent", "500m", "64Mi"));
    cluster.apply(manifests::deployment("web", 3, "450m", "64Mi"));
    cluster.run_for(2 * MINUTE);
    let node = cluster.only_claim_of("web");
    let mut evicted_with = |intruder: serde_json::Value| {
        cluster.apply(intruder);
        cluster.world().bind("default/late-0", &node);
        let late = std::sync::Arc::make_mut(&mut cluster.snapshot_mut().pods["default/late-0"]);
        (late.ready, late.uid) = (false, "late".to_owned());
        add_pending_daemon(&mut cluster, &node);
        Vec::from_iter(daemon_room::plan(cluster.snapshot()).evictions.into_iter().map(|(pod, _)| pod.name))
    };
    let late = manifests::deployment("late", 1, "450m", "64Mi");
    assert_eq!(evicted_with(late.clone()), ["late-0"]);
    let protected = manifests::template_annotations(json!({"karpenter.sh/do-not-disrupt": "true"}));
    assert_eq!(evicted_with(late.clone().with(protected)), [""; 0]);
    assert_eq!(evicted_with(late.with(manifests::template_spec(json!({"restartPolicy": "Never"})))), [""; 0]);
}

#[test]
fn affinity_and_anti_affinity_see_the_pods_that_a_new_node_will_have() {
    let on_arm = daemon_set(json!({"containers": [container("10m")], "nodeSelector": {ARCH: "arm64"}}));
    let on_x86 = daemon_set(json!({"containers": [container("10m")], "nodeSelector": {ARCH: "amd64"}}));
    let repelling = on_x86.clone().with(manifests::template_spec(apart("web", HOSTNAME)));
    for (daemon, rule) in [
        (&on_arm, near("agent", HOSTNAME)),
        (&on_arm, near("agent", ZONE)),
        (&on_x86, apart("agent", HOSTNAME)),
        (&on_x86, apart("agent", ZONE)),
        (&repelling, json!({})),
    ] {
        let mut scene = Scene::new([vec![any_pool(), daemon.clone()], pods("web", 1, "1", rule.clone())].concat());
        assert_eq!(outcome(&mut scene, ARCH), "arm64", "{rule}");
    }
}
