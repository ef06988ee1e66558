//! A purchase that did not help is not repeated.

use std::sync::Arc;

use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use crate::{
    api::{
        Meta, Taint, condition,
        names::{annotation, label, taint},
        taint::Effect,
    },
    model::{Pod, amounts::CPU, billing::HOUR, fleet::Fleet},
    plan::{nodepool, provisioning},
    simulate::{
        test_cluster::{MINUTE, TestCluster, only_types},
        world::World,
    },
};

type Surprise = fn(&mut World, &str);

fn gets_a_taint(world: &mut World, node: &str) {
    Arc::make_mut(&mut world.snapshot.nodes[node]).taints.push(Taint::new("surprise", Effect::NoSchedule));
}

fn lacks_a_label(world: &mut World, node: &str) {
    Arc::make_mut(&mut world.snapshot.nodes[node]).labels.remove(label::POOL);
}

fn is_too_small(world: &mut World, node: &str) {
    run_on(world, node, json!({"annotations": {annotation::SAFE_TO_EVICT: "true"}}), "1");
    // Too late to be taken for something that every node gets.
    let helper = Arc::make_mut(&mut world.snapshot.pods[&format!("default/on-{node}")]);
    helper.created = jiff::Timestamp::MAX;
}

fn gets_a_daemon(world: &mut World, node: &str) {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    run_on(world, node, json!({"ownerReferences": [owner]}), "500m");
}

fn gets_a_helper(world: &mut World, node: &str) {
    run_on(world, node, json!({"annotations": {annotation::SAFE_TO_EVICT: "true"}}), "500m");
}

fn gets_a_pinned_pod(world: &mut World, node: &str) {
    run_on(world, node, json!({}), "500m");
}

fn run_on(world: &mut World, node: &str, metadata: Value, cpu: &str) {
    let on_node = json!({"metadata": metadata, "spec": {"nodeName": node, "nodeSelector": {label::HOSTNAME: node}}});
    let pod = world.read_pod(pod(&format!("on-{node}"), cpu, "1Mi").with(on_node));
    world.put_pod(Pod { created: world.snapshot.now, ..pod });
}

/// A pool `web` that removes empty nodes, with pods of which a cx23 holds one.
fn cluster_of(replicas: u32, server_types: &[&str]) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", replicas, "cx23");
    cluster.apply(pool("web", "web").with(only_types(server_types)));
    cluster
}

fn message_of(cluster: &TestCluster, kind: &str) -> String {
    let snapshot = cluster.snapshot();
    let status = nodepool::status(&Fleet::new(snapshot), &snapshot.pools["web"]);
    status.conditions.if_true(kind).map(|condition| condition.message.clone()).unwrap_or_default()
}

#[test]
fn launches_whose_pods_do_not_land_back_off_and_say_why_until_one_helps() {
    let surprises: [(Surprise, &str); 3] = [
        (gets_a_taint, "the taint surprise:NoSchedule"),
        (lacks_a_label, "lacks the labels"),
        (is_too_small, "the Node's own pods leave"),
    ];
    for (surprise, cause) in surprises {
        let mut cluster = cluster_of(1, &["cx23"]);
        cluster.on_boot(Some(surprise));
        cluster.run_for(HOUR);
        // Two at once, and then after 1, 2, 4, 8 and 16 minutes.
        assert_eq!(cluster.launches_of("web"), 7, "{cause}");
        let message = message_of(&cluster, condition::PODS_NOT_SCHEDULED);
        assert!(message.contains(cause) && message.contains("default/web-0"), "{message}");
        let reasons = &provisioning::plan(cluster.snapshot()).refused[0].1;
        assert!(reasons[0].reason.contains("the next server for such pods"), "{reasons:?}");

        cluster.on_boot(None);
        cluster.run_for(HOUR);
        assert_eq!((cluster.launches_of("web"), cluster.running_pods("web").len()), (8, 1));
        assert_eq!(cluster.snapshot().pools["web"].annotation(annotation::UNSCHEDULED_PODS), None);
    }
}

#[test]
fn a_burst_that_fails_twice_is_tried_again_with_one_server_while_other_pods_get_theirs() {
    let mut cluster = cluster_of(10, &["cx23"]);
    cluster.on_boot(Some(gets_a_taint));
    cluster.run_for(20 * MINUTE);
    assert_eq!(cluster.launches_of("web"), 10 + 10 + 3);

    let tolerant = template_spec(json!({"tolerations": [{"key": "surprise", "operator": "Exists"}]}));
    cluster.apply(deployment("other", 30, "1500m", "1Gi").with(tolerant));
    cluster.run_for(3 * MINUTE);
    assert_eq!(cluster.running_pods("other").len(), 30);
}

#[test]
fn a_try_that_is_due_and_needs_no_server_does_not_hold_up_other_pods() {
    let mut cluster = cluster_of(1, &["cx23"]);
    cluster.on_boot(Some(gets_a_taint));
    while cluster.launches_of("web") < 3 {
        cluster.tick();
    }
    cluster.run_for(3 * MINUTE);
    // The pod goes on waiting, and no server type holds it any more.
    Arc::make_mut(&mut cluster.snapshot_mut().pods["default/web-0"]).requests[CPU] *= 100;
    cluster.on_boot(None);
    cluster.run_for(20 * MINUTE);
    assert!(message_of(&cluster, condition::PODS_NOT_SCHEDULED).contains("launches in a row"));

    cluster.apply(deployment("other", 30, "1500m", "1Gi"));
    cluster.run_for(3 * MINUTE);
    assert_eq!(cluster.running_pods("other").len(), 30);
}

#[test]
fn a_node_that_stays_empty_has_failed_only_once_kube_scheduler_has_had_time_for_its_queue() {
    for (other_pods, is_known_after) in [(0, MINUTE), (2000, 4 * MINUTE)] {
        let mut cluster = cluster_of(1, &["cx23"]);
        cluster.settle();
        let world = cluster.world();
        let now = world.snapshot.now;
        let pod = Pod::clone(&world.snapshot.pods["default/web-0"]);
        world.snapshot.pod_activity.insert(pod.node.clone().unwrap(), now);
        world.put_pod(Pod { node: None, started: None, unschedulable: true, ..pod });
        let too_large = world.read_pod(sandbox::manifests::pod("other", "1000", "1Mi"));
        for index in 0..other_pods {
            let name = format!("other-{index}");
            world.put_pod(Pod { name, unschedulable: true, ..too_large.clone() });
        }
        let has_failed = |world: &World| {
            provisioning::plan(&world.snapshot).annotations.iter().any(|annotation| annotation.warning.is_some())
        };
        world.wait(is_known_after - MINUTE);
        assert!(!has_failed(world), "{other_pods}");
        world.wait(MINUTE);
        assert!(has_failed(world), "{other_pods}");
    }
}

#[test]
fn a_pod_that_breaks_each_node_after_a_while_is_paced_too() {
    let mut cluster = cluster_of(1, &["cx23"]);
    for _ in 0..3 * 120 {
        cluster.tick();
        let pod = Pod::clone(&cluster.snapshot().pods["default/web-0"]);
        if pod.started.is_some_and(|start| cluster.snapshot().has_passed(start, 2 * MINUTE)) {
            let pressure = Taint::new("node.kubernetes.io/disk-pressure", Effect::NoSchedule);
            cluster.node_mut(pod.node.as_ref().unwrap()).taints.push(pressure);
            cluster.world().put_pod(Pod { node: None, started: None, unschedulable: true, ..pod });
        }
    }
    // Unpaced, three hours would see about fifty.
    assert_eq!(cluster.launches_of("web"), 9);
    assert!(message_of(&cluster, condition::PODS_NOT_SCHEDULED).contains("disk-pressure"));
}

#[test]
fn replacements_that_cannot_take_the_pods_halt_the_rollout_after_two() {
    for surprise in [gets_a_taint, lacks_a_label, is_too_small] as [Surprise; 3] {
        let mut cluster = cluster_of(3, &["cx23"]);
        cluster.settle();
        cluster.on_boot(Some(surprise));
        cluster.edit_class("web", json!({"revision": "2"}));
        cluster.run_for(5 * HOUR);
        assert_eq!((cluster.launches_of("web"), cluster.evictions()), (3 + 2, 0));
        assert!(message_of(&cluster, condition::ROLLOUT_HALTED).contains("2 launches in a row did not help"));
    }
}

#[test]
fn a_pod_that_is_pinned_to_every_node_and_not_safe_to_evict_costs_one_wrong_launch_too() {
    let mut cluster = cluster_of(1, &["cx23", "cx33"]);
    cluster.on_boot(Some(gets_a_pinned_pod));
    cluster.run_for(HOUR);
    assert_eq!((cluster.types_of("web"), cluster.running_pods("web").len()), (vec!["cx23", "cx33"], 1));
}

#[test]
fn what_every_node_gets_unforeseen_costs_one_wrong_launch_even_after_the_pool_has_been_empty() {
    for surprise in [gets_a_daemon, gets_a_helper] as [Surprise; 2] {
        let mut cluster = cluster_of(1, &["cx23", "cx33"]);
        cluster.edit_class("web", json!({"scaleDown": {"usePaidHour": false}}));
        let later_label = template_spec(json!({"nodeSelector": {"added-after-joining": "true"}}));
        cluster.apply(daemon_set("agent", "500m", "1Mi").with(later_label));
        cluster.on_boot(Some(surprise));
        for launches in [2, 3] {
            cluster.scale("web", 1);
            cluster.run_for(20 * MINUTE);
            assert_eq!((cluster.types_of("web"), cluster.launches_of("web")), (vec!["cx33"], launches));
            assert_eq!(cluster.running_pods("web").len(), 1);
            cluster.scale("web", 0);
            cluster.settle();
        }

        // The first node that does without it ends that.
        cluster.on_boot(None);
        cluster.scale("web", 1);
        cluster.run_for(30 * MINUTE);
        assert_eq!(cluster.types_of("web"), ["cx23"]);
    }
}

#[test]
fn a_pod_that_comes_while_an_empty_node_is_being_removed_is_no_failure_of_that_node() {
    let mut cluster = cluster_of(1, &["cx23"]);
    cluster.settle();
    cluster.scale("web", 0);
    while cluster.disruption_reasons("web").is_empty() {
        cluster.tick();
    }
    let node = cluster.only_claim_of("web");
    cluster.node_mut(&node).taints.push(Taint::new(taint::UNREACHABLE, Effect::NoSchedule));
    cluster.scale("web", 1);
    let now = cluster.snapshot().now;
    Arc::make_mut(&mut cluster.snapshot_mut().pods["default/web-0"]).created = now;
    cluster.tick();
    assert_eq!(message_of(&cluster, condition::PODS_NOT_SCHEDULED), "");
}
