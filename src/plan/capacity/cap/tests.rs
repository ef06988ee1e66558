use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        Meta, Price,
        names::{MONTHLY_COST, annotation},
        records::LaunchFailures,
        span,
    },
    model::{Node, cloud::Unavailable, snapshot::Policy},
    plan::{
        findings,
        provisioning::{self, baseline},
        scheduling::{Outcome, Scheduler},
    },
    simulate::world::{World, server_type},
};

/// The pool `web` with one running node of two shared cores, and a pending pod that needs another.
fn one_node_and_a_pending_pod(pool_spec: Value) -> World {
    let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
    world.set_pool("web", pool_spec);
    add_pod(&mut world, "running");
    world.carry_out(provisioning::plan(&world.snapshot).claims);
    add_pod(&mut world, "pending");
    world
}

fn add_pod(world: &mut World, name: &str) {
    let container = json!({"name": "app", "resources": {"requests": {"cpu": "1500m"}}});
    let pod = world.read_pod(json!({"metadata": {"name": name}, "spec": {"containers": [container]}}));
    world.put_pod(pod);
}

fn fail_two_launches(world: &mut World) {
    let snapshot = &mut world.snapshot;
    let none = LaunchFailures::of(&snapshot.pools["web"], &snapshot.classes["default"]);
    let failures = LaunchFailures { count: 2, last_cause: "no join".to_owned(), last_at: snapshot.now, ..none };
    let annotations = &mut Arc::make_mut(snapshot.pools.get_mut("web").unwrap()).metadata.annotations;
    *annotations = Some([(annotation::LAUNCH_FAILURES.to_owned(), json!(failures).to_string())].into());
}

/// Has Hetzner refuse a server of four shared cores.
fn reach_quota(world: &mut World, name: &str, network: Option<i64>) {
    let refusal = Unavailable::Quota { name: name.to_owned(), cores: 4, dedicated: false, network };
    let until = span::after(world.snapshot.now, Duration::from_secs(60));
    world.snapshot.unavailable_offerings.insert(refusal, until);
}

/// For each cap: what remains, what the first node costs, and what remains once that node is deleted.
fn figures(world: &World) -> Vec<[i64; 3]> {
    let fleet = Fleet::new(&world.snapshot);
    let node = Usage::of_node(&fleet, &fleet.state_nodes[0]);
    let of_cap = |cap: &Cap| [cap.remaining(), cap.cost(&node), cap.remaining_after_deleting(cap.remaining(), &node)];
    Cap::on_new_claims(&fleet).iter().map(of_cap).collect()
}

fn messages(world: &World) -> Vec<String> {
    Cap::on_new_claims(&Fleet::new(&world.snapshot)).iter().map(Cap::message).collect()
}

fn new_nodes_after_a_refund(world: &World) -> usize {
    let fleet = Fleet::new(&world.snapshot);
    let pods = baseline::unsettled(&fleet);
    let scheduler = Scheduler::new(&fleet, &pods);
    let mut simulation = scheduler.simulation();
    let (node, _) = fleet.indexed().next().unwrap();
    simulation.remove_node(node);
    simulation.refund(node);
    let mut outcome = Outcome::default();
    simulation.place(pods, &mut outcome);
    outcome.new_nodes.len()
}

#[test]
fn a_limit_counts_the_pools_nodes_and_a_deletion_gives_their_share_back() {
    let world = one_node_and_a_pending_pod(json!({"limits": {"cpu": "3", "nodes": "5", "example.com/gpu": "1"}}));
    assert_eq!(figures(&world), [[1000, 2000, 3000], [4, 1, 5]]);
    assert_eq!(messages(&world)[0], "limits.cpu (3) of NodePool web is reached");
    assert_eq!(provisioning::plan(&world.snapshot).claims.len(), 0);
    assert_eq!(new_nodes_after_a_refund(&world), 1);
}

#[test]
fn a_limit_counts_neither_other_pools_nor_the_claim_that_is_being_launched() {
    let mut world = one_node_and_a_pending_pod(json!({"limits": {"nodes": "1"}}));
    world.set_pool("other", json!({"limits": {"nodes": "1"}}));
    assert_eq!(figures(&world), [[1, 0, 1], [0, 1, 1]]);
    let claim = world.snapshot.claims.values().next().unwrap();
    let caps = Cap::on_launch_of(&Fleet::new(&world.snapshot), claim.name());
    assert_eq!(caps.iter().map(Cap::remaining).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_quota_counts_by_its_kind_and_a_deletion_frees_only_the_nodes_own_share() {
    let cases = [
        ("shared_core_limit", None, [3, 2, 2]),
        ("primary_ip_limit", None, [0, 2, 2]),
        ("server_limit", None, [0, 1, 1]),
        // The node is not in that network.
        ("servers_per_network", Some(7), [0, 0, 0]),
        ("something_new", None, [0, 1, 0]),
    ];
    for (name, network, expected) in cases {
        let mut world = one_node_and_a_pending_pod(json!({}));
        reach_quota(&mut world, name, network);
        assert_eq!(figures(&world), [expected], "{name}");
        world.wait(Duration::from_secs(60));
        assert!(figures(&world).is_empty(), "{name} is remembered for too long");
    }
}

#[test]
fn a_quota_of_shared_cores_leaves_room_for_smaller_and_for_dedicated_servers() {
    let mut world = one_node_and_a_pending_pod(json!({}));
    reach_quota(&mut world, "shared_core_limit", None);
    assert_eq!(messages(&world), ["the Hetzner quota shared_core_limit is reached"]);
    let quota = &Quota::all(&world.snapshot)[0];
    for (name, cores, has_room) in [("cx23", 2, true), ("cx33", 4, false), ("ccx33", 8, true)] {
        let server_type = server_type(name, cores, 8.0, 0.01);
        let usage = Usage { server_type: Some(&server_type), ..Usage::default() };
        assert_eq!(quota.has_room_for(&usage), has_room, "{name}");
    }
}

#[test]
fn deleting_a_node_does_not_lift_a_launch_backoff() {
    let mut world = one_node_and_a_pending_pod(json!({}));
    fail_two_launches(&mut world);
    assert_eq!(figures(&world), [[0, 1, 0]]);
    assert_eq!(messages(&world), ["the pool launches one server at a time after failed launches (no join)"]);
    assert_eq!(new_nodes_after_a_refund(&world), 0);
}

#[test]
fn a_launch_backoff_allows_one_claim_after_the_wait_and_does_not_hold_up_its_launch() {
    let mut world = one_node_and_a_pending_pod(json!({}));
    add_pod(&mut world, "also-pending");
    fail_two_launches(&mut world);
    world.wait(world.snapshot.policy.launch_backoff);
    let mut planned = provisioning::plan(&world.snapshot).claims;
    assert_eq!(planned.len(), 1);
    let claim = world.store_claim(planned.remove(0));
    assert_eq!(figures(&world), [[0, 1, 0]]);
    assert!(Cap::on_launch_of(&Fleet::new(&world.snapshot), &claim).is_empty());
}

/// How many of ten pending pods get a server, each at 6.24 a month, and what the others are told.
fn launches_beside_one_node(limits: Value, edit: fn(&mut Policy)) -> (usize, String) {
    let mut world = one_node_and_a_pending_pod(json!({}));
    world.set_pool("web", json!({"limits": limits}));
    edit(Arc::make_mut(&mut world.snapshot.policy));
    let control_plane = Node { name: "control-plane".to_owned(), ..Node::default() };
    world.snapshot.nodes.insert(control_plane.name.clone(), Arc::new(control_plane));
    for index in 1..10 {
        add_pod(&mut world, &format!("pending-{index}"));
    }
    let planned = provisioning::plan(&world.snapshot);
    let launches = planned.claims.len();
    for claim in planned.claims {
        world.store_claim(claim);
    }
    let again = provisioning::plan(&world.snapshot);
    assert!(again.claims.is_empty(), "claims that have no server yet count too");
    (launches, again.refused.first().map(|(_, reasons)| reasons[0].reason.clone()).unwrap_or_default())
}

#[test]
fn caps_on_cost_and_on_the_whole_cluster_hold_and_name_themselves() {
    type Edit = fn(&mut Policy);
    let cases: [(Value, Edit, usize, &str); 6] = [
        (json!({MONTHLY_COST: 25}), |_| {}, 3, "limits.karpenter.hetzner.cloud/monthly-cost (25) of NodePool web"),
        (json!({MONTHLY_COST: "24.95"}), |_| {}, 2, "monthly-cost (24.95)"),
        (json!({MONTHLY_COST: 1}), |_| {}, 0, "monthly-cost (1)"),
        (json!({}), |policy| policy.max_monthly_cost = Price::parse("20"), 2, "MAX_MONTHLY_COST (20.00) is reached"),
        (json!({}), |policy| policy.max_nodes_total = Some(6), 4, "MAX_NODES_TOTAL (6) is reached"),
        (json!({"cost": 1}), |_| {}, 10, ""),
    ];
    for (limits, edit, expected, cause) in cases {
        let (launches, told) = launches_beside_one_node(limits.clone(), edit);
        assert!(launches == expected && told.contains(cause), "{limits}: {launches}, {told}");
    }
}

#[test]
fn a_limit_that_limits_nothing_is_warned_of_with_the_real_keys() {
    let advice = |limits| {
        let world = one_node_and_a_pending_pod(json!({"limits": limits}));
        Vec::from_iter(
            findings::of_pool(&Fleet::new(&world.snapshot), &world.snapshot.pools["web"])
                .into_iter()
                .map(|it| it.message),
        )
    };
    let [ignored, unlimited] = advice(json!({"cost": 1})).try_into().unwrap();
    assert!(ignored.starts_with("spec.limits.cost is ignored") && ignored.ends_with(MONTHLY_COST), "{ignored}");
    assert!(unlimited.starts_with("nothing limits what it may buy"), "{unlimited}");
    assert!(advice(json!({"nodes": 5})).is_empty());
}
