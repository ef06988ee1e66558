//! What pods, their workloads and their PodDisruptionBudgets have to say about a disruption.

use sandbox::{Object, manifests};

use super::*;
use crate::{
    api::{NodePool, budgets::Budgets, node_pool::BudgetReason, records::DeletedPool},
    model::snapshot::NamespaceState,
    plan::disruption::budget,
    simulate::test_cluster::{TestCluster, budget as only_budget, disruption_settings},
};

fn drifted(nodes: u32) -> TestCluster {
    let mut cluster = TestCluster::running(nodes, "cx23");
    cluster.patch("NodePool", "web", only_budget("100%"));
    cluster.edit_class("web", json!({"revision": "2"}));
    cluster.world().detect_drift();
    cluster
}

fn pod_mut<'a>(cluster: &'a mut TestCluster, name: &str) -> &'a mut Pod {
    Arc::make_mut(&mut cluster.snapshot_mut().pods[&format!("default/{name}")])
}

fn budget_allowing(evictions: u32) -> Value {
    let status = json!({"disruptionsAllowed": evictions, "currentHealthy": 0, "desiredHealthy": 1, "expectedPods": 1});
    manifests::disruption_budget("web", 1).with(json!({"status": status}))
}

/// How many of the drifted nodes are drained at once, when all are marked and have their replacements.
fn drained_at_once(mut cluster: TestCluster) -> usize {
    let world = cluster.world();
    prove_specs(world);
    loop {
        let mut begins = plan(&world.snapshot).commands;
        begins.retain(|command| matches!(command, Command::Begin { .. }));
        if begins.is_empty() {
            break;
        }
        for command in begins {
            carry_out_begin(world, command);
        }
    }
    plan(&world.snapshot).commands.len()
}

#[test]
fn nodes_that_are_drained_together_leave_each_workload_a_pod_and_share_each_budget() {
    assert_eq!(drained_at_once(drifted(4)), 3);
    for allowed in [1, 2] {
        let mut cluster = drifted(4);
        cluster.apply(budget_allowing(allowed));
        assert_eq!(drained_at_once(cluster), allowed as usize);
    }
    let mut exempt = drifted(4);
    exempt.patch("Deployment", "web", manifests::template_annotations(json!({annotation::WAIT_FOR_READY: "false"})));
    assert_eq!(drained_at_once(exempt), 4);
}

#[test]
fn a_pending_pod_needs_no_allowance_and_a_running_one_under_two_budgets_cannot_be_evicted() {
    let mut cluster = drifted(1);
    let name = cluster.only_claim_of("web");
    cluster.apply(budget_allowing(0));
    pod_mut(&mut cluster, "web-0").ready = false;
    cluster.assert_blocked(&name, "allows no eviction");
    pod_mut(&mut cluster, "web-0").running = false;
    assert_eq!(cluster.blocker_of(&name), None);

    pod_mut(&mut cluster, "web-0").running = true;
    let lenient = budget_allowing(0).with(json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}));
    cluster.apply(lenient.clone());
    assert_eq!(cluster.blocker_of(&name), None);
    cluster.apply(lenient.with(json!({"metadata": {"name": "second"}})));
    cluster.assert_blocked(&name, "more than one PodDisruptionBudget");
}

#[test]
fn a_node_that_a_pod_is_being_bound_to_is_not_empty() {
    let mut cluster = TestCluster::running(1, "cx23");
    cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": "0s"})));
    let pod = pod_mut(&mut cluster, "web-0");
    pod.nominated = pod.node.take();
    cluster.settle();
    cluster.assert_kept("web");
    pod_mut(&mut cluster, "web-0").nominated = None;
    cluster.settle();
    assert_eq!(cluster.claims_of("web"), [""; 0]);
}

#[test]
fn dead_empty_nodes_go_and_hold_up_no_other_node() {
    for (consolidate_after, left) in [("0s", 0), ("Never", 3)] {
        let mut cluster = TestCluster::running(6, "cx23");
        cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": consolidate_after})));
        for name in &cluster.claims_of("web")[..3] {
            cluster.node_mut(name).ready = false;
        }
        cluster.scale("web", 0);
        let snapshot = cluster.snapshot();
        assert_eq!(budget::allowed(&Fleet::new(snapshot), &snapshot.pools["web"], Some(BudgetReason::Drifted)), 1);
        cluster.settle();
        assert_eq!((cluster.claims_of("web").len(), cluster.launches_of("web")), (left, 6));
    }
}

#[test]
fn the_switch_for_the_whole_cluster_holds_marked_nodes_and_everything_else_but_repair() {
    let mut cluster = drifted(5);
    cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": "0s"})));
    cluster.tick();
    let names = cluster.claims_of("web");
    let paused = NamespaceState { pauses_disruption: true, ..NamespaceState::default() };
    cluster.snapshot_mut().namespaces.insert("kube-system".to_owned(), Arc::new(paused));
    cluster.scale("web", 4);
    for _ in 0..200 {
        cluster.tick();
    }
    assert_eq!(cluster.claims_of("web"), names);
    cluster.assert_blocked(&names[0], "all disruption is paused");

    cluster.node_mut(&names[4]).ready = false;
    cluster.tick();
    cluster.tick();
    assert_eq!(cluster.claims_of("web").len(), names.len() - 1);
}

#[test]
fn the_example_of_a_freeze_lets_dead_nodes_be_repaired_and_one_without_reasons_is_warned_of() {
    let example = include_str!("../../../../examples/careful-rollouts.yaml");
    let mut pool: NodePool = serde_saphyr::from_str(example.rsplit("---").next().unwrap()).unwrap();
    let working_hours: Timestamp = "2027-01-11T10:00:00Z".parse().unwrap();
    let budgets = Budgets::of(&pool).unwrap();
    assert_eq!([None, Some(BudgetReason::Drifted)].map(|it| budgets.limit(working_hours, it, 6)), [Some(1), Some(0)]);
    assert_eq!(budget::warnings(&pool, working_hours), []);
    pool.spec.disruption.budgets[1].reasons.clear();
    assert_eq!(budget::warnings(&pool, working_hours)[0].reason, "BudgetBlocksRepair");
}

#[test]
fn a_drained_node_that_has_drifted_gets_time_only_if_something_points_to_a_reboot() {
    type Sign = fn(&mut TestCluster, &str);
    let signs: [(Sign, bool); 4] = [
        (|_, _| {}, false),
        (|cluster, name| cluster.node_mut(name).ready = false, true),
        (|cluster, name| cluster.node_mut(name).announces_reboot = true, true),
        (
            |cluster, name| {
                let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "kured", "uid": "1"});
                let on_node = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": name}});
                cluster.apply(manifests::pod("kured", "0", "0").with(on_node));
            },
            true,
        ),
    ];
    for (add_sign, is_held) in signs {
        let mut cluster = drifted(1);
        let name = cluster.only_claim_of("web");
        cluster.scale("web", 0);
        cluster.node_mut(&name).cordoned = true;
        add_sign(&mut cluster, &name);
        assert_eq!(cluster.blocker_of(&name).is_some_and(|cause| cause.contains("perhaps for a reboot")), is_held);
        cluster.world().wait(15 * MINUTE);
        assert_eq!(cluster.blocker_of(&name), None);
    }
}

#[test]
fn the_nodes_of_a_deleted_pool_wait_a_bounded_time_for_a_pool_that_may_suit_their_pods() {
    for (selector, is_awaited) in [(json!(null), true), (json!({"karpenter.sh/nodepool": "web"}), false)] {
        let mut cluster = TestCluster::running(1, "cx23");
        cluster.patch("Deployment", "web", manifests::template_spec(json!({"nodeSelector": selector})));
        cluster.apply(manifests::pool("apps", "not-applied-yet"));
        let name = cluster.only_claim_of("web");
        let snapshot = cluster.snapshot_mut();
        snapshot.namespaces.insert("kube-system".to_owned(), Arc::default());
        snapshot.pools.remove("web");
        let owner = snapshot.as_owner().unwrap();
        let record = json!(DeletedPool { at: snapshot.now, budgets: None }).to_string();
        let metadata = &mut cluster.claim_mut(&name).metadata;
        metadata.owner_references = Some(vec![owner]);
        metadata.annotations.as_mut().unwrap().insert(annotation::POOL_DELETED.to_owned(), record);

        cluster.settle();
        assert_eq!(cluster.claims_of("web").len(), usize::from(is_awaited));
        cluster.world().wait(HOUR);
        cluster.settle();
        assert_eq!(cluster.claims_of("web").len(), 0);
    }
}

#[test]
fn the_replacement_of_an_undone_disruption_is_tainted_before_it_goes_if_it_already_takes_pods() {
    let mut cluster = drifted(1);
    let old = cluster.only_claim_of("web");
    begin(cluster.world());
    cluster.edit_class("web", json!({"revision": null}));
    let commands = plan(cluster.snapshot()).commands;
    assert!(matches!(&commands[..], [Command::Release { discard, .. }] if discard.is_empty()), "{commands:?}");
    cluster.settle();
    assert_eq!(cluster.claims_of("web"), [old]);
}
