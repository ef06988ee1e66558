//! The rules about long times and about money, on a virtual clock.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Baseline, Command, Scheduler, plan, refusal};
use crate::{
    api::{
        Meta, NodeClaim, labels,
        names::annotation,
        records::{LaunchFailures, Reason},
        span,
    },
    model::{Pod, RefusedClaim, fleet::Fleet, pod::Owner},
    plan::{nodeclaim::expiry, provisioning},
    simulate::world::{World, server_type},
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A pool `web` with a settled node of the type `dear` for each pod, and a type `cheap` that is as large.
fn overpaying(pods: usize, cheap: f64, pool: Value) -> World {
    let mut world = World::new(vec![server_type("dear", 2, 4.0, 0.1)]);
    world.set_pool("web", pool);
    (0..pods).for_each(|index| add_pod(&mut world, index, 1500));
    launch(&mut world);
    Arc::make_mut(&mut world.snapshot.catalogue).server_types.push(server_type("cheap", 2, 4.0, cheap));
    world.wait(MINUTE);
    world
}

fn add_pod(world: &mut World, index: usize, millicores: usize) {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let container = json!({"name": "main", "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    let metadata = json!({"name": format!("web-{index}"), "ownerReferences": [owner]});
    let pod = world.read_pod(json!({"metadata": metadata, "spec": {"containers": [container]}}));
    world.put_pod(pod);
}

fn launch(world: &mut World) {
    world.carry_out(provisioning::plan(&world.snapshot).orders);
}

fn annotate_pool(world: &mut World, key: &str, record: &impl serde::Serialize) {
    let pool = Arc::make_mut(world.snapshot.pools.get_mut("web").unwrap());
    pool.metadata.annotations = Some(labels([(key, &*serde_json::to_string(record).unwrap())]));
}

fn first_claim(world: &World) -> NodeClaim {
    NodeClaim::clone(world.snapshot.claims.values().next().unwrap())
}

fn reasons(world: &World) -> Vec<Reason> {
    let reason = |step: &Command| match step {
        Command::Begin { record, .. } => record.reason,
        Command::Delete { reason, .. } => *reason,
        other => panic!("{other:?}"),
    };
    plan(&world.snapshot).commands.iter().map(reason).collect()
}

/// Notes the attempt, if one is due, and leaves the fleet as it is.
fn attempt(world: &mut World) -> bool {
    let Some(Command::Begin { attempt: Some((_, attempt)), .. }) = plan(&world.snapshot).commands.pop() else {
        return false;
    };
    annotate_pool(world, annotation::CONSOLIDATION, &attempt);
    true
}

/// Lets whole minutes pass until `happens`, and returns how many.
fn minutes_until(world: &mut World, mut happens: impl FnMut(&mut World) -> bool) -> u32 {
    let has_happened = |_: &u32| {
        world.wait(MINUTE);
        happens(world)
    };
    (1..5000).find(has_happened).expect("it happens")
}

/// Deletes the node, and leaves its pods pending.
fn remove(world: &mut World, name: &str) {
    let snapshot = &mut world.snapshot;
    let claim = snapshot.claims.remove(name).unwrap();
    snapshot.servers.remove(&claim.server_id().unwrap());
    snapshot.nodes.remove(name);
    for pod in snapshot.pods_on(name).cloned().collect::<Vec<_>>() {
        world.put_pod(Pod { node: None, unschedulable: true, ..(*pod).clone() });
    }
}

#[test]
fn balanced_moves_a_whole_pool_only_for_half_its_price() {
    for (policy, cheap, moves) in
        [("Balanced", 0.049, 1), ("Balanced", 0.051, 0), ("WhenEmptyOrUnderutilized", 0.051, 1)]
    {
        let world = overpaying(1, cheap, json!({"disruption": {"consolidationPolicy": policy}}));
        assert_eq!(reasons(&world).len(), moves, "{policy} at {cheap}");
    }
}

#[test]
fn a_node_is_consolidated_only_after_its_pods_have_been_quiet_for_consolidate_after() {
    let mut world = overpaying(1, 0.01, json!({"disruption": {"consolidateAfter": "30m"}}));
    world.wait(MINUTE * 20);
    world.bind("default/web-0", first_claim(&world).name());
    assert_eq!(minutes_until(&mut world, attempt), 31, "with the validation period");
}

#[test]
fn a_rise_of_the_list_price_does_not_make_a_running_server_dearer() {
    let mut world = overpaying(1, 0.11, json!({}));
    Arc::make_mut(&mut world.snapshot.catalogue).server_types[0] = server_type("dear", 2, 4.0, 0.5);
    assert_eq!((reasons(&world), world.hourly_cost()), (vec![], 0.1));
}

#[test]
fn the_wait_after_a_cancelled_move_doubles_up_to_about_an_hour() {
    let mut world = overpaying(1, 0.01, json!({}));
    assert!(attempt(&mut world));
    assert_eq!([(); 8].map(|()| minutes_until(&mut world, attempt)), [1, 3, 7, 15, 31, 63, 63, 63]);
}

#[test]
fn the_wait_after_a_move_that_saved_nothing_grows_sixteenfold_until_the_workload_changes() {
    let mut world = overpaying(1, 0.01, json!({}));
    let undo = |world: &mut World| {
        remove(world, first_claim(world).name());
        let cheap = Arc::make_mut(&mut world.snapshot.catalogue).server_types.pop().unwrap();
        launch(world);
        Arc::make_mut(&mut world.snapshot.catalogue).server_types.push(cheap);
    };
    assert!(attempt(&mut world));
    for wait in [15, 255] {
        undo(&mut world);
        assert_eq!(minutes_until(&mut world, attempt), wait);
    }
    undo(&mut world);
    add_pod(&mut world, 1, 100);
    world.bind("default/web-1", first_claim(&world).name());
    assert_eq!(minutes_until(&mut world, attempt), 1);
}

#[test]
fn a_move_is_undone_if_its_replacement_turns_out_too_dear() {
    let mut world = overpaying(1, 0.01, json!({}));
    let Some(Command::Begin { targets, mut record, mut orders, .. }) = plan(&world.snapshot).commands.pop() else {
        panic!("no move begins")
    };
    record.replacements.push(world.order(orders.remove(0)));
    world.initialize(&record.replacements);
    let node = Arc::make_mut(world.snapshot.nodes.get_mut(&targets[0].node).unwrap());
    let edit = refusal::mark_disrupted(node, &record);
    node.taints = edit.taints.unwrap();
    node.annotations.extend(edit.annotations.into_iter().map(|(key, value)| (key, value.unwrap())));

    let mut steps_at = |price: &str| {
        let claim = Arc::make_mut(world.snapshot.claims.get_mut(&record.replacements[0]).unwrap());
        claim.metadata.annotations.get_or_insert_default().extend(labels([(annotation::HOURLY_PRICE, price)]));
        plan(&world.snapshot).commands
    };
    assert!(matches!(&steps_at("0.095")[..], [Command::Finish { .. }]));
    assert!(matches!(&steps_at("0.096")[..], [Command::Release { discard, .. }] if *discard == record.replacements));
}

#[test]
fn a_steady_workload_reaches_a_fleet_that_never_changes_again() {
    let mut world = overpaying(0, 0.01, json!({"template": {"spec": {"expireAfter": "Never"}}}));
    for index in 0..24 {
        add_pod(&mut world, index, 1000 + index * 35);
    }
    launch(&mut world);
    let larger = [server_type("medium", 4, 8.0, 0.0144), server_type("large", 8, 16.0, 0.0264)];
    Arc::make_mut(&mut world.snapshot.catalogue).server_types.extend(larger);
    let mut costs = vec![world.hourly_cost()];
    world.wait(HOUR);
    while let Some(Command::Begin { targets, orders, attempt, .. }) = plan(&world.snapshot).commands.pop() {
        attempt.iter().for_each(|(_, attempt)| annotate_pool(&mut world, annotation::CONSOLIDATION, attempt));
        targets.iter().for_each(|target| remove(&mut world, &target.claim));
        world.carry_out(orders);
        bind_pending(&mut world);
        assert!(world.hourly_cost() < *costs.last().unwrap(), "every move saves: {costs:?}");
        costs.push(world.hourly_cost());
        world.wait(HOUR);
    }
    assert!(costs.len() > 1);
    for _ in 0..30 {
        world.wait(HOUR * 25);
        assert_eq!(reasons(&world), []);
    }
}

/// Binds the pods for which the planner sees room on the nodes that there are.
fn bind_pending(world: &mut World) {
    let snapshot = world.snapshot.clone();
    let fleet = Fleet::new(&snapshot);
    let scheduler = Scheduler::new(&fleet, &fleet.waiting);
    let outcome = Baseline::new(&scheduler).outcome;
    assert!(outcome.new_nodes.is_empty() && outcome.unplaced.is_empty());
    outcome.on_existing_nodes.iter().for_each(|(pod, index)| world.bind(&pod.key(), fleet[*index].name()));
}

#[test]
fn with_use_paid_hour_an_empty_node_may_go_from_five_minutes_to_one_minute_before_each_hour_ends() {
    let mut world = overpaying(1, 0.1, json!({}));
    let mut class = json!(world.snapshot.class("default").unwrap().spec);
    class["scaleDown"] = json!({"usePaidHour": true});
    world.set_class(class);
    world.snapshot.pods.clear();
    let may_go = |_: &u32| {
        world.wait(MINUTE);
        reasons(&world) == [Reason::Empty]
    };
    assert_eq!((2..=121).filter(may_go).collect::<Vec<_>>(), [55, 56, 57, 58, 59, 115, 116, 117, 118, 119]);
}

#[test]
fn old_nodes_that_are_adopted_together_expire_over_the_following_week() {
    let world = overpaying(1, 0.1, json!({}));
    let mut claim = first_claim(&world);
    let now = world.snapshot.now;
    claim.metadata.creation_timestamp = Some("2025-01-01T00:00:00Z".parse::<Timestamp>().unwrap().into());
    assert!(expiry::is_expired(&world.snapshot, &claim));
    let stamp = claim.metadata.annotations.replace(labels([(annotation::ADOPTED, &*now.to_string())])).unwrap();
    let mut a_year_on = world.snapshot.clone();
    a_year_on.now = span::after(now, HOUR * 24 * 365);
    assert!(!expiry::is_expired(&a_year_on, &claim), "it is not stamped yet");

    claim.metadata.annotations.get_or_insert_default().extend(stamp);
    assert!(expiry::is_expired(&a_year_on, &claim));
    let mut per_day = [0; 8];
    for index in 0..100 {
        claim.metadata.name = Some(format!("web-{index}"));
        per_day[(span::between(now, expiry::expires(&claim).unwrap()).as_secs() / 86_400) as usize] += 1;
    }
    assert!(per_day.iter().all(|count| (1..25).contains(count)), "{per_day:?}");
}

#[test]
fn an_expired_node_waits_for_its_budget_only_as_long_as_its_grace_period_allows() {
    let lifetime = json!({"expireAfter": "1h", "terminationGracePeriod": "30m"});
    let pool = json!({"template": {"spec": lifetime}, "disruption": {"budgets": [{"nodes": "0"}]}});
    let mut world = overpaying(1, 0.1, pool);
    let age = 1 + minutes_until(&mut world, |world| !reasons(world).is_empty());
    assert_eq!((age, reasons(&world)), (89, vec![Reason::Expired]));
}

#[test]
fn a_paused_pool_orders_one_server_after_a_wait_that_doubles_with_each_failure() {
    let mut world = overpaying(0, 0.1, json!({}));
    (0..3).for_each(|index| add_pod(&mut world, index, 1500));
    let fail = |world: &mut World| {
        let claims = std::mem::take(&mut world.snapshot.claims);
        for claim in claims.values() {
            let failures = LaunchFailures::of(&world.snapshot.pools["web"], &world.snapshot.classes["default"]);
            let failures = failures.and(claim, "it did not join", world.snapshot.now);
            annotate_pool(world, annotation::LAUNCH_FAILURES, &failures);
        }
        claims.len()
    };
    let order = |world: &mut World| {
        provisioning::plan(&world.snapshot).orders.into_iter().map(|order| world.order(order)).count() > 0
    };
    assert!(order(&mut world));
    world.wait(MINUTE);
    assert_eq!(fail(&mut world), 3);
    for wait in [1, 2, 4, 8, 16, 32, 64, 64] {
        assert_eq!(minutes_until(&mut world, order), wait);
        world.wait(MINUTE);
        assert!(!order(&mut world), "one is being tried");
        assert_eq!(fail(&mut world), 1);
    }
}

#[test]
fn a_static_pool_that_shrinks_gives_up_its_broken_node_first() {
    let mut world = overpaying(0, 0.1, json!({"replicas": 3}));
    world.set_pool("web", json!({"replicas": 2}));
    let broken = world.snapshot.nodes.keys().nth(1).unwrap().clone();
    let node = Arc::make_mut(world.snapshot.nodes.get_mut(&broken).unwrap());
    node.ready = false;
    node.ready_changed = world.snapshot.now;

    let commands = plan(&world.snapshot).commands;
    assert!(matches!(&commands[..], [Command::Begin { targets, .. }] if targets[0].claim == broken), "{commands:?}");
    assert_eq!(reasons(&world), [Reason::Surplus]);
}

#[test]
fn the_replacements_of_a_static_pool_stay_within_its_limit() {
    let pool = |replicas: u32| {
        let template = json!({"spec": {"expireAfter": "1h"}});
        json!({"replicas": replicas, "limits": {"nodes": 4}, "template": template, "disruption": {"budgets": []}})
    };
    let mut world = overpaying(0, 0.1, pool(2));
    world.wait(HOUR);
    // A node that has not expired spares the others the wait for a canary.
    world.set_pool("web", pool(3));
    launch(&mut world);
    assert_eq!(reasons(&world), [Reason::Expired]);
}

#[test]
fn a_refused_claim_holds_back_replacements_ever_longer_and_leaves_the_budget_to_others() {
    let mut world = overpaying(2, 0.1, json!({"template": {"spec": {"expireAfter": "1h"}}}));
    world.wait(HOUR);
    let refuse = |world: &mut World| RefusedClaim::note(&mut world.snapshot, "web", Some("denied".to_owned()));
    for wait in [1, 2, 4, 8, 16, 16] {
        // Two claims of one move.
        (0..2).for_each(|_| refuse(&mut world));
        assert!(plan(&world.snapshot).blocked.iter().all(|blocked| blocked.cause.ends_with(": denied")));
        assert_eq!(minutes_until(&mut world, |world| reasons(world) == [Reason::Expired]), wait);
    }
    RefusedClaim::note(&mut world.snapshot, "web", None);
    refuse(&mut world);
    world.snapshot.pods.remove("default/web-0");
    assert_eq!(reasons(&world), [Reason::Empty]);
    add_pod(&mut world, 2, 1500);
    add_pod(&mut world, 3, 1500);
    assert_eq!(provisioning::plan(&world.snapshot).orders.len(), 1, "pending pods do not wait");
    world.wait(MINUTE);
    assert!(plan(&world.snapshot).blocked.iter().all(|blocked| !blocked.cause.contains("denied")));
}

#[test]
fn a_deleted_node_is_replaced_only_for_pods_that_will_come_back() {
    let mut world = overpaying(1, 0.1, json!({}));
    let name = first_claim(&world).name().to_owned();
    let now = world.snapshot.now;
    Arc::make_mut(&mut world.snapshot.claims[&name]).metadata.deletion_timestamp = Some(now.into());
    assert_eq!(provisioning::plan(&world.snapshot).orders.len(), 1);
    Arc::make_mut(&mut Arc::make_mut(&mut world.snapshot.pods["default/web-0"]).profile).owner = Owner::Nobody;
    assert_eq!(provisioning::plan(&world.snapshot).orders.len(), 0);
}
