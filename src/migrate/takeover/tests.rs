use std::sync::Arc;

use serde_json::{Value, json};

use super::{adopt::CONTROLLER, *};
use crate::{
    api::{Taint, condition},
    plan::provisioning,
    simulate::world::{World, server_type},
};

fn add_pod(world: &mut World, name: &str, cpu: &str) {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
    let metadata = json!({"name": name, "ownerReferences": [owner], "labels": {CONTROLLER.0: name}});
    let pod = world.read_pod(json!({"metadata": metadata, "spec": {"containers": [container]}}));
    world.put_pod(pod);
}

/// A pool `web` with this many empty nodes, and their servers.
fn fleet(nodes: usize, pool: Value) -> (World, Vec<Server>) {
    let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
    world.set_class(json!({"locations": ["fsn1"], "imageSelector": {"family": "ubuntu"}}));
    world.set_pool("web", json!({}));
    for index in 0..nodes {
        add_pod(&mut world, &index.to_string(), "1500m");
    }
    world.carry_out(provisioning::plan(&world.snapshot).claims);
    world.snapshot.pods.clear();
    world.set_pool("web", pool);
    let mut servers: Vec<Server> = world.snapshot.servers.values().map(|server| Server::clone(server)).collect();
    for server in &mut servers {
        server.labels.insert(GROUP.to_owned(), "web".to_owned());
    }
    (world, servers)
}

/// Makes the server cluster-autoscaler's.
fn disown(world: &mut World, server: &mut Server) {
    world.snapshot.claims.remove(&server.name);
    world.snapshot.servers.remove(&server.id);
    Arc::make_mut(&mut world.snapshot.nodes[&server.name]).labels.remove(label::POOL);
    server.labels = released_labels(server);
}

fn run_on(world: &mut World, server: &Server, pod: &str, cpu: &str) {
    add_pod(world, pod, cpu);
    world.bind(&format!("default/{pod}"), &server.name);
}

#[track_caller]
fn assert_verdict(verdict: &ServerVerdict, action: TakeoverAction, note: &str) {
    assert!(verdict.action == action && verdict.notes.concat().contains(note), "{verdict:?}");
}

fn steady() -> Value {
    json!({"disruption": {"consolidateAfter": "Never"}})
}

#[test]
fn a_consolidation_is_foreseen_behind_whatever_only_delays_it() {
    let delays: [fn(&mut World, &[Server]); 5] = [
        |_, _| {},
        |world, _| {
            world.set_pool("web", json!({"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]}}))
        },
        |world, _| Arc::make_mut(&mut world.snapshot.classes["default"]).spec.scale_down.use_paid_hour = Some(true),
        |world, _| {
            for name in ["a", "b", "c", "d"] {
                add_pod(world, name, "1500m");
            }
        },
        // The emptier node of ours goes first.
        |world, servers| run_on(world, &servers[1], "ours", "10m"),
    ];
    for delay in delays {
        let (mut world, mut servers) = fleet(3, json!({"disruption": {"consolidateAfter": "0s"}}));
        disown(&mut world, &mut servers[0]);
        disown(&mut world, &mut servers[2]);
        run_on(&mut world, &servers[0], "theirs", "200m");
        run_on(&mut world, &servers[1], "ours", "1500m");
        delay(&mut world, &servers);
        assert_verdict(&adopt(&world.snapshot, &servers[..1])[0], TakeoverAction::Skip, "consolidated (Underutilized)");
    }
}

#[test]
fn a_name_that_no_claim_can_have_is_skipped() {
    let (mut world, mut servers) = fleet(1, steady());
    disown(&mut world, &mut servers[0]);
    for (name, action, note) in [
        ("Web-1".to_owned(), TakeoverAction::Skip, "rename the server"),
        ("w".repeat(64), TakeoverAction::Skip, "rename the server"),
        ("w".repeat(63), TakeoverAction::Adopt, ""),
    ] {
        assert_verdict(&adopt(&world.snapshot, &[Server { name, ..servers[0].clone() }])[0], action, note);
    }
}

#[test]
fn the_controllers_own_node_is_pointed_out_and_so_is_the_last_one_that_it_could_run_on() {
    let (mut world, mut servers) = fleet(2, steady());
    for server in &mut servers {
        disown(&mut world, server);
    }
    run_on(&mut world, &servers[0], "zimmerer", "100m");
    run_on(&mut world, &servers[1], "shop", "100m");
    let verdicts = adopt(&world.snapshot, &servers);
    assert_verdict(&verdicts[0], TakeoverAction::Adopt, "kubectl -n default rollout restart deployment/zimmerer");
    assert!(!verdicts[1].notes.concat().contains("restart"));
    assert!(no_room_for_controller(&world.snapshot, &verdicts).is_some());
    assert!(no_room_for_controller(&world.snapshot, &verdicts[..1]).is_none());
}

#[test]
fn a_node_that_is_still_joining_is_not_given_back() {
    let (mut world, mut servers) = fleet(3, steady());
    let status = Arc::make_mut(&mut world.snapshot.claims[&servers[0].name]).status.as_mut().unwrap();
    status.conditions.set_or_remove(condition::INITIALIZED, None, 0, world.snapshot.now);
    Arc::make_mut(&mut world.snapshot.nodes[&servers[1].name]).taints.push(Taint::steering());
    let verdicts = release(&world.snapshot, &servers);
    assert_verdict(&verdicts[0], TakeoverAction::Skip, "still joining");
    assert_verdict(&verdicts[1], TakeoverAction::Skip, "still joining");
    assert_verdict(&verdicts[2], TakeoverAction::Release, "");

    // Once its labels are gone, no controller would remove the taint.
    servers[1].labels = released_labels(&servers[1]);
    assert_verdict(&release(&world.snapshot, &servers)[1], TakeoverAction::Release, "");
    assert_eq!(released_node(&world.snapshot.nodes[&servers[1].name]).taints, Some(Vec::new()));
}
