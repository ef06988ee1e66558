//! Shrinking and renewing pools that have `replicas`.

use super::*;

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
