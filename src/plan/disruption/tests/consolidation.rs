//! The rules about money, and the waits between consolidations.

use super::*;

#[test]
fn balanced_replaces_a_whole_pool_only_for_half_its_price() {
    for (policy, cheap, count) in
        [("Balanced", 0.049, 1), ("Balanced", 0.051, 0), ("WhenEmptyOrUnderutilized", 0.051, 1)]
    {
        let world = overpaying(1, cheap, json!({"disruption": {"consolidationPolicy": policy}}));
        assert_eq!(reasons(&world).len(), count, "{policy} at {cheap}");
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
fn the_wait_after_a_cancelled_consolidation_doubles_up_to_about_an_hour() {
    let mut world = overpaying(1, 0.01, json!({}));
    assert!(attempt(&mut world));
    assert_eq!([(); 8].map(|()| minutes_until(&mut world, attempt)), [1, 3, 7, 15, 31, 63, 63, 63]);
}

#[test]
fn the_wait_after_a_consolidation_that_saved_nothing_grows_to_days_until_the_workload_changes() {
    let mut world = overpaying(1, 0.01, json!({}));
    let undo = |world: &mut World| {
        remove(world, first_claim(world).name());
        let cheap = Arc::make_mut(&mut world.snapshot.catalogue).server_types.pop().unwrap();
        launch(world);
        Arc::make_mut(&mut world.snapshot.catalogue).server_types.push(cheap);
    };
    assert!(attempt(&mut world));
    for wait in [15, 4095] {
        undo(&mut world);
        assert_eq!(minutes_until(&mut world, attempt), wait);
    }
    undo(&mut world);
    add_pod(&mut world, 1, 100);
    world.bind("default/web-1", first_claim(&world).name());
    assert_eq!(minutes_until(&mut world, attempt), 1);
}

#[test]
fn a_consolidation_is_undone_if_its_replacement_turns_out_too_dear() {
    let mut world = overpaying(1, 0.01, json!({}));
    let record = begin(&mut world);
    let commands_at = |world: &mut World, price: &str| {
        let claim = Arc::make_mut(world.snapshot.claims.get_mut(&record.replacements[0]).unwrap());
        claim.metadata.annotations.get_or_insert_default().extend(labels([(annotation::HOURLY_PRICE, price)]));
        plan(&world.snapshot).commands
    };
    assert!(matches!(&commands_at(&mut world, "0.095")[..], [Command::Finish { .. }]));
    assert!(matches!(&commands_at(&mut world, "0.096")[..], [Command::Release { .. }]));
    // The price is known before the replacement takes pods, and then it is deleted at once.
    let replacement = Arc::make_mut(&mut world.snapshot.nodes[&record.replacements[0]]);
    (replacement.ready, replacement.ready_changed) = (false, replacement.created);
    let commands = commands_at(&mut world, "0.096");
    assert!(matches!(&commands[..], [Command::Release { discard, .. }] if *discard == record.replacements));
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
    while let Some(Command::Begin { targets, new_claims, backoff, .. }) = plan(&world.snapshot).commands.pop() {
        if let Some((_, backoff)) = backoff {
            annotate_pool(&mut world, annotation::CONSOLIDATION, &backoff);
        }
        for target in targets {
            remove(&mut world, &target.claim);
        }
        world.carry_out(new_claims);
        bind_pending(&mut world);
        assert!(world.hourly_cost() < *costs.last().unwrap(), "every consolidation saves: {costs:?}");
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
    for (pod, index) in &outcome.on_existing_nodes {
        world.bind(&pod.key(), fleet[*index].name());
    }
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
fn a_server_from_before_the_price_rise_is_replaced_only_once_its_node_says_what_it_costs() {
    let mut world = overpaying(1, 0.01, json!({}));
    let claim = first_claim(&world);
    let server = Arc::make_mut(&mut world.snapshot.servers[&claim.server_id().unwrap()]);
    server.created = "2026-06-14T12:00:00Z".parse().unwrap();
    let annotations = Arc::make_mut(&mut world.snapshot.claims[claim.name()]).metadata.annotations.as_mut().unwrap();
    annotations.remove(annotation::HOURLY_PRICE);
    assert_eq!(reasons(&world), []);
    Arc::make_mut(&mut world.snapshot.nodes[claim.name()]).annotations = labels([(annotation::HOURLY_PRICE, "0.011")]);
    assert_eq!(reasons(&world), [Reason::Underutilized]);
}
