//! What newer versions of Kubernetes add to scheduling, and pods that stay pending for a reason that is not modelled.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;
use sandbox::{Object, manifests};
use serde_json::{Value, json};

use super::{constraints::outcome, generator::*, manifests::*, scene::Scene};
use crate::{
    model::{Pod, amounts::CPU, volume::Attachment},
    plan::{disruption, provisioning},
    simulate::test_cluster::*,
};

#[test]
fn a_resize_that_is_infeasible_does_not_count_and_an_unfinished_shrink_does() {
    let pending = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    let mut world = Scene::new([]).world;
    for (wanted, status, expected) in [
        ("100", json!({"conditions": pending, "containerStatuses": [container("1")]}), 1000),
        ("100", json!({"resize": "Infeasible", "containerStatuses": [container("1")]}), 1000),
        ("1", json!({"containerStatuses": [both(container("1"), json!({"allocatedResources": {"cpu": "2"}}))]}), 2000),
    ] {
        let pod = both(pods("web", 1, wanted, json!({})).remove(0), json!({"status": status}));
        assert_eq!(world.read_pod(pod).requests[CPU], expected, "{status}");
    }
}

#[test]
fn a_pod_that_was_shrunk_in_place_is_moved_at_the_size_of_its_template() {
    let mut cluster = TestCluster::running(2, "cx23");
    cluster.cache::<ReplicaSet>(&mut cluster.manifest("Deployment", "web").with(json!({"kind": "ReplicaSet"})));
    for (key, pod) in cluster.snapshot().pods.clone() {
        let shrunk = Pod { requests: pod.requests.with(CPU, 500), is_resized: true, ..Pod::clone(&pod) };
        cluster.snapshot_mut().pods.insert(key, Arc::new(shrunk));
    }
    cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": "0s"})));
    cluster.run_for(30 * MINUTE);
    assert_eq!((cluster.claims_of("web").len(), cluster.evictions()), (2, 0));
}

#[test]
fn gt_and_lt_compare_a_taints_value() {
    let tainted = json!({"template": {"spec": {"taints": [{"key": "sla", "value": "900", "effect": "NoSchedule"}]}}});
    for (operator, value, expected) in
        [("Gt", "900", "-"), ("Gt", "899", "cx23"), ("Lt", "901", "cx23"), ("Lt", "9", "-")]
    {
        let spec = json!({"tolerations": [{"key": "sla", "operator": operator, "value": value}]});
        let mut scene = Scene::new([vec![pool("any", tainted.clone())], pods("web", 1, "1", spec)].concat());
        assert_eq!(outcome(&mut scene, TYPE), expected, "{operator} {value}");
    }
}

#[test]
fn a_gang_gets_all_its_nodes_or_none() {
    let gang = both(apart("gang", HOSTNAME), json!({"schedulingGroup": {"podGroupName": "gang"}}));
    for (limit, expected) in [("4", "cx23 cx23 cx23 cx23"), ("3", "cx23 - - - -")] {
        let pods = [pods("gang", 4, "1", gang.clone()), pods("web", 1, "100m", json!({}))].concat();
        let mut scene = Scene::new([vec![pool("any", json!({"limits": {"nodes": limit}}))], pods].concat());
        assert_eq!(outcome(&mut scene, TYPE), expected);
    }
}

fn with_volume(app: &str, cpu: &str, claim: &str) -> Value {
    let mut pod = pods(app, 1, cpu, json!({})).remove(0);
    mount(&mut pod, claim);
    pod
}

#[test]
fn the_second_pod_of_a_read_write_once_pod_claim_gets_no_node() {
    let [volume, claim] = bound_volume("default", "data", "fsn1");
    let claim = claim.with(json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    let mut scene = Scene::new([any_pool(), volume, claim, with_volume("one", "1500m", "data")]);
    assert_eq!(outcome(&mut scene, TYPE), "cx23");
    scene.apply([with_volume("another", "1500m", "data")]);
    assert!(scene.plan().refused[0].1[0].reason.ends_with("is ReadWriteOncePod, and pod one-0 has it"));
    assert_eq!(outcome(&mut scene, TYPE), "-");
}

#[test]
fn attachments_without_a_pod_and_the_drivers_own_limit_count() {
    for (attachments, limit, expected) in [(15, 16, ""), (16, 16, "cx23"), (2, 2, "cx23")] {
        let mut scene = Scene::new([vec![any_pool()], pods("web", 1, "100m", json!({}))].concat());
        outcome(&mut scene, TYPE);
        let node = scene.world.snapshot.nodes.keys().next().unwrap().clone();
        scene.world.snapshot.volume_limits.insert(node.clone(), Arc::new(limit));
        for name in (0..attachments).map(|index| format!("old{index}")) {
            scene.apply(bound_volume("default", &name, "fsn1"));
            let attachment = Attachment { node: node.clone(), volume: Some(format!("default-{name}")) };
            scene.world.snapshot.attachments.insert(name, Arc::new(attachment));
        }
        scene.apply(bound_volume("default", "data", "fsn1").into_iter().chain([with_volume("db", "100m", "data")]));
        assert_eq!(outcome(&mut scene, TYPE), expected, "{attachments} of {limit}");
    }
}

#[test]
fn a_running_dra_pod_gets_a_new_node_of_its_pool_and_is_not_moved_to_save_money() {
    let mut cluster = TestCluster::running(1, "cx33");
    let old = cluster.only_claim_of("web");
    cluster.patch("Deployment", "web", manifests::template_spec(json!({"resourceClaims": [{"name": "device"}]})));
    cluster.patch(
        "NodePool",
        "web",
        only_types(&["cx23", "cx33"]).with(disruption_settings(json!({"consolidateAfter": "0s"}))),
    );
    cluster.run_for(30 * MINUTE);
    cluster.assert_kept("web");

    cluster.edit_class("web", json!({"revision": "2"}));
    cluster.settle();
    assert!(cluster.only_claim_of("web") != old && cluster.running_pods("web").len() == 1);
    assert_eq!(cluster.launches_of("web"), 2);
}

#[test]
fn a_node_waits_for_a_pod_until_the_timeout_and_the_next_launch_for_it_waits_too() {
    let mut scene = Scene::new([vec![any_pool()], pods("stuck", 1, "1", json!({}))].concat());
    let plan = scene.store_plan();
    scene.world.initialize(&plan.claims);
    let mut wait = |minutes: u32| {
        scene.world.wait(minutes * MINUTE);
        let snapshot = &mut scene.world.snapshot;
        provisioning::plan(snapshot).annotations.iter().for_each(|annotation| annotation.apply(snapshot));
        disruption::plan(snapshot)
    };
    assert!(wait(5).commands.is_empty());
    let decision = wait(2);
    assert!(decision.commands.len() == 1 && decision.timed_out[0].1.name == "stuck-0");

    scene.world.snapshot.claims.clear();
    scene.world.snapshot.nodes.clear();
    assert!(scene.plan().refused[0].1[0].reason.contains("the next server for such pods is launched at"));
    scene.world.wait(15 * MINUTE);
    assert_eq!(scene.plan().claims.len(), 1);
}

#[test]
fn a_label_that_changes_on_a_running_pod_leaves_its_anti_affinity_as_it_was() {
    let merged = json!({"matchExpressions": [expression("revision", "In", &["1"])]});
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": merged, "matchLabelKeys": ["revision"]});
    let spec = json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}});
    let metadata = json!({"metadata": {"uid": "1", "labels": {"revision": "2"}}});
    let mut world = Scene::new([]).world;
    let changed = world.read_pod(pods("web", 1, "1", spec).remove(0).with(metadata));
    let other = world
        .read_pod(pods("web", 1, "1", json!({})).remove(0).with(json!({"metadata": {"labels": {"revision": "1"}}})));
    assert!(changed.profile.constraints.anti_affinity[0].pods.selects(&other.profile, None));
}
