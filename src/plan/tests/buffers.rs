//! CapacityBuffers: how much room they keep, and that it outlasts consolidation and rollouts.

use k8s_openapi::api::apps::v1::Deployment;
use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use crate::{
    api::names::annotation,
    model::{Pod, fleet::Fleet},
    preview::buffers,
    simulate::test_cluster::*,
};

/// A cx23 holds one pod of `web`, and the pool consolidates.
fn with_buffer(replicas: u32, size: Value) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", replicas, "cx23");
    cluster.edit_class("web", json!({"scaleDown": {"usePaidHour": false}}));
    cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": "0s"})));
    cluster.cache::<Deployment>(&mut cluster.manifest("Deployment", "web"));
    cluster.apply(buffer("web", size));
    cluster
}

fn state(cluster: &TestCluster) -> String {
    let report = buffers::of(cluster.snapshot()).remove(0);
    format!("{}: {}", report.reason, report.message)
}

#[test]
fn the_size_is_the_larger_of_replicas_and_percentage_within_the_limits() {
    for (size, expected) in [
        (json!({}), 0),
        (json!({"replicas": 2}), 2),
        (json!({"percentage": 21}), 3),
        (json!({"percentage": 150, "replicas": 2}), 15),
        (json!({"percentage": 10, "replicas": 4}), 4),
        (json!({"replicas": 9, "limits": {"cpu": "4", "memory": "100Gi"}}), 2),
        (json!({"limits": {"memory": "5Gi"}}), 5),
        (json!({"replicas": 3, "limits": {"example.org/gpu": "1"}}), 3),
        (json!({"percentage": i32::MAX}), 0),
    ] {
        let cluster = with_buffer(10, size.clone());
        assert_eq!(Fleet::new(cluster.snapshot()).virtual_pods().count(), expected, "{size}");
    }
}

#[test]
fn its_room_is_kept_refilled_and_given_up_with_it() {
    let mut cluster = with_buffer(1, json!({"replicas": 2}));
    cluster.run_for(120 * MINUTE);
    assert_eq!((cluster.claims_of("web").len(), cluster.launches_of("web")), (3, 3));
    assert!(state(&cluster).starts_with("FitsExistingCapacity"), "{}", state(&cluster));
    let blockers: Vec<_> = cluster.claims_of("web").iter().filter_map(|name| cluster.blocker_of(name)).collect();
    assert_eq!(blockers, ["it keeps room for CapacityBuffer default/web"; 2]);

    cluster.scale("web", 3);
    cluster.tick();
    assert_eq!((cluster.running_pods("web").len(), cluster.claims_of("web").len()), (3, 5));
    assert!(state(&cluster).ends_with("the rest is on its way"), "{}", state(&cluster));

    cluster.snapshot_mut().buffers.clear();
    cluster.settle();
    assert_eq!((cluster.claims_of("web").len(), cluster.evictions()), (3, 0));
}

#[test]
fn a_rollout_replaces_the_nodes_that_hold_nothing_but_its_room() {
    let mut cluster = with_buffer(1, json!({"replicas": 2}));
    cluster.settle();
    let old = cluster.claims_of("web");
    cluster.edit_class("web", json!({"revision": "2"}));
    while cluster.tick() {
        assert!(cluster.snapshot().nodes.len() >= 3, "a node went before its replacement was there");
    }
    cluster.settle();
    let new = cluster.claims_of("web");
    assert!(new.len() == 3 && new.iter().all(|name| !old.contains(name)), "{new:?}");
    assert_eq!(cluster.launches_of("web"), 6);
}

#[test]
fn consolidation_moves_its_room_to_a_cheaper_server_and_then_rests() {
    let mut cluster = with_buffer(0, json!({"replicas": 5}));
    cluster.patch("NodePool", "web", only_types(&["cx23", "cx43"]));
    cluster.settle();
    assert_eq!(cluster.types_of("web"), ["cx43"]);
    cluster.apply(buffer("web", json!({"replicas": 1})));
    cluster.run_for(180 * MINUTE);
    assert_eq!((cluster.types_of("web"), cluster.launches_of("web")), (vec!["cx23"], 2));
}

#[test]
fn a_schedule_has_the_room_ready_when_it_begins_and_unpaid_after_it() {
    let mut cluster = with_buffer(0, json!({"replicas": 2}));
    // The clock starts at 01:00 in Berlin.
    let schedule =
        json!({annotation::SCHEDULE: "0 2 * * *", annotation::DURATION: "1h", annotation::TIME_ZONE: "Europe/Berlin"});
    cluster.patch("CapacityBuffer", "web", json!({"metadata": {"annotations": schedule}}));
    cluster.run_for(54 * MINUTE);
    assert!(cluster.claims_of("web").is_empty() && state(&cluster).starts_with("BufferEmpty: by its schedule"));
    cluster.run_for(5 * MINUTE);
    assert!(state(&cluster).starts_with("FitsExistingCapacity"), "{}", state(&cluster));
    cluster.run_for(60 * MINUTE);
    assert_eq!(cluster.claims_of("web").len(), 2);
    cluster.run_for(6 * MINUTE);
    assert_eq!((cluster.claims_of("web").len(), cluster.launches_of("web")), (0, 2));

    cluster.patch("CapacityBuffer", "web", json!({"metadata": {"annotations": {annotation::TIME_ZONE: "Berlin"}}}));
    assert!(state(&cluster).starts_with("NotReadyForProvisioning: its schedule is unusable"), "{}", state(&cluster));
}

#[test]
fn under_a_limit_it_gives_way_to_a_real_pod_that_cannot_use_its_room() {
    let mut cluster = with_buffer(0, json!({"replicas": 2}));
    let types = only_types(&["cx23", "cax11"]);
    cluster.patch("NodePool", "web", types.with(json!({"spec": {"limits": {"nodes": "2"}}})));
    cluster.settle();
    let on_arm = template_spec(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}));
    cluster.apply(deployment("arm", 1, "1500m", "1Gi").with(on_arm));
    cluster.run_for(60 * MINUTE);
    assert_eq!((cluster.running_pods("arm").len(), cluster.claims_of("web").len()), (1, 2));
    assert!(cluster.launches_of("web") <= 4);
    assert!(
        state(&cluster).contains("room for 1 of 2 pods, and no node can be launched for 1: NodePool web: limits.nodes")
    );
}

#[test]
fn expendable_pods_in_its_room_cause_no_launch() {
    let mut cluster = with_buffer(0, json!({"replicas": 1}));
    cluster.settle();
    let node = Some(cluster.only_claim_of("web"));
    let mut filler = cluster.world().read_pod(pod("filler", "1500m", "1Gi"));
    std::sync::Arc::make_mut(&mut filler.profile).is_expendable = true;
    cluster.world().put_pod(Pod { node, ..filler });
    cluster.run_for(30 * MINUTE);
    cluster.assert_kept("web");
}

#[test]
fn servers_that_turn_out_useless_to_it_are_not_bought_without_end() {
    let mut cluster = with_buffer(0, json!({"replicas": 1}));
    cluster.on_boot(Some(|world, name| {
        let taint = crate::api::Taint::new("surprise", crate::api::taint::Effect::NoSchedule);
        std::sync::Arc::make_mut(&mut world.snapshot.nodes[name]).taints.push(taint);
    }));
    cluster.run_for(120 * MINUTE);
    assert!((2..=10).contains(&cluster.launches_of("web")), "{} launches", cluster.launches_of("web"));
}
