//! When a node may be deleted before its replacement is launched.

use super::*;

/// Two expired nodes with a pod each, in a class that allows DeleteFirst.
fn expired_pair(limits: Value) -> World {
    let template = json!({"spec": {"expireAfter": "1h"}});
    let mut world = overpaying(0, 0.1, json!({"template": template, "limits": limits, "disruption": {"budgets": []}}));
    let mut class = json!(world.snapshot.class("default").unwrap().spec);
    class["rollout"] = json!({"whenNoCapacity": "DeleteFirst"});
    world.set_class(class);
    add_pod(&mut world, 0, 1500);
    add_pod(&mut world, 1, 1500);
    launch(&mut world);
    world.wait(HOUR);
    world
}

fn at_its_limit() -> World {
    expired_pair(json!({"nodes": 2}))
}

fn fail_launches(world: &mut World, count: u32) {
    let none = LaunchFailures::of(&world.snapshot.pools["web"], &world.snapshot.classes["default"]);
    annotate_pool(world, annotation::LAUNCH_FAILURES, &LaunchFailures { count, last_at: world.snapshot.now, ..none });
}

/// For each disruption that begins, whether it deletes first.
fn deletes_first(world: &World) -> Vec<bool> {
    let of_command = |command| match command {
        Command::Begin { record, new_claims, .. } => {
            assert_eq!(new_claims.is_empty(), record.delete_first);
            record.delete_first
        }
        other => panic!("{other:?}"),
    };
    plan(&world.snapshot).commands.into_iter().map(of_command).collect()
}

#[track_caller]
fn assert_all_stay(world: &World, expected: &DeleteFirstBlocker) {
    let Decision { commands, blocked, .. } = plan(&world.snapshot);
    assert!(commands.is_empty(), "{commands:?}");
    assert_eq!(blocked.len(), world.snapshot.claims.len());
    for Blocked { cause, .. } in blocked {
        assert!(matches!(&cause, Blocker::CannotDeleteFirst { blocker, .. } if blocker == expected), "{cause}");
    }
}

fn launches_failing() -> DeleteFirstBlocker {
    DeleteFirstBlocker::LaunchesFailing("web".to_owned())
}

#[test]
fn one_node_is_deleted_first_at_a_limit_and_none_where_there_is_room() {
    assert_eq!(deletes_first(&at_its_limit()), [true]);
    assert_eq!(deletes_first(&expired_pair(json!({}))), [false]);
}

#[test]
fn a_launch_backoff_is_no_reason_to_delete_first() {
    let mut world = expired_pair(json!({}));
    fail_launches(&mut world, 2);
    assert_all_stay(&world, &launches_failing());

    world.wait(MINUTE * 2);
    assert_eq!(deletes_first(&world), [false], "the next try launches the replacement first");
}

#[test]
fn at_a_limit_nothing_is_deleted_first_until_a_launch_has_worked_again() {
    let mut world = at_its_limit();
    fail_launches(&mut world, 2);
    assert_all_stay(&world, &launches_failing());
    world.wait(HOUR);
    assert_all_stay(&world, &launches_failing());

    fail_launches(&mut world, 0);
    assert_eq!(deletes_first(&world), [true]);
}

#[test]
fn nothing_is_deleted_first_while_the_api_server_refuses_the_pools_claims() {
    let mut world = at_its_limit();
    RefusedClaim::note(&mut world.snapshot, "web", Some("denied".to_owned()));
    world.wait(HOUR);
    assert_all_stay(&world, &launches_failing());

    let name = first_claim(&world).name().to_owned();
    Arc::make_mut(&mut world.snapshot.claims[&name]).metadata.creation_timestamp = Some(world.snapshot.now.into());
    assert_eq!(deletes_first(&world), [true], "a claim has been accepted since");
}

#[test]
fn a_node_that_is_marked_to_go_first_is_released_if_launches_begin_to_fail() {
    let mut world = at_its_limit();
    begin(&mut world);
    assert!(matches!(&plan(&world.snapshot).commands[..], [Command::Finish { .. }]));
    fail_launches(&mut world, 2);
    assert!(matches!(&plan(&world.snapshot).commands[..], [Command::Release { .. }]));
}

#[test]
fn the_second_node_waits_while_the_first_is_leaving() {
    let mut world = at_its_limit();
    prove_specs(&mut world);
    begin(&mut world);
    let Decision { commands, blocked, .. } = plan(&world.snapshot);
    assert!(matches!(&commands[..], [Command::Finish { .. }]), "{commands:?}");
    let [Blocked { cause: Blocker::CannotDeleteFirst { blocker, .. }, .. }] = &blocked[..] else {
        panic!("{blocked:?}")
    };
    assert_eq!(*blocker, DeleteFirstBlocker::OneAtATime);
}

#[test]
fn a_pool_that_is_over_its_limit_gains_no_room_by_a_deletion() {
    let mut world = at_its_limit();
    Arc::make_mut(&mut world.snapshot.pools["web"]).spec.limits.insert("nodes".into(), Quantity("1".into()));
    assert_all_stay(&world, &DeleteFirstBlocker::NoRoomGained);

    let other = first_claim(&world);
    remove(&mut world, other.name());
    let pods = world.snapshot.pods.clone();
    world.snapshot.pods = pods.into_iter().filter(|(_, pod)| pod.node.is_some()).collect();
    assert_all_stay(&world, &DeleteFirstBlocker::LastNode);
}
