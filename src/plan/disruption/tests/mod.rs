//! Disruption planning on snapshots made in memory, with a virtual clock.

mod applications;
mod backoff;
mod consolidation;
mod delete_first;
mod expiration;
mod last_check;
mod static_pools;
mod stored_records;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Blocked, Blocker, Command, Decision,
    delete_first::DeleteFirstBlocker,
    is_confirmed, mark,
    method::{self, METHODS},
    plan,
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, Quantity, Taint, labels,
        names::annotation,
        records::{DisruptionRecord, LaunchFailures, Reason},
        rollout_records::RolloutRecord,
        span,
    },
    model::{Node, Pod, RefusedClaim, amounts::CPU, fleet::Fleet, node::NodeEdit, pod::Owner},
    plan::{
        nodeclaim::{expiry, rollout_state},
        provisioning::{self, baseline::Baseline},
        scheduling::Scheduler,
    },
    simulate::world::{World, server_type},
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A pool `web` with a settled node of the type `dear` for each pod, and a type `cheap` that is as large.
fn overpaying(pods: usize, cheap: f64, pool: Value) -> World {
    let mut world = World::new(vec![server_type("dear", 2, 4.0, 0.1)]);
    world.set_pool("web", pool);
    for index in 0..pods {
        add_pod(&mut world, index, 1500);
    }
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
    world.carry_out(provisioning::plan(&world.snapshot).claims);
}

fn annotate_pool(world: &mut World, key: &str, record: &impl serde::Serialize) {
    world.annotate_pool("web", key, record);
}

fn first_claim(world: &World) -> NodeClaim {
    NodeClaim::clone(world.snapshot.claims.values().next().unwrap())
}

fn reasons(world: &World) -> Vec<Reason> {
    let reason = |command: &Command| match command {
        Command::Begin { record, .. } => record.reason,
        Command::Delete { reason, .. } => *reason,
        other => panic!("{other:?}"),
    };
    plan(&world.snapshot).commands.iter().map(reason).collect()
}

/// Notes the attempt, if one is due, and leaves the fleet as it is.
fn attempt(world: &mut World) -> bool {
    let Some(Command::Begin { backoff: Some((_, attempt)), .. }) = plan(&world.snapshot).commands.pop() else {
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

fn edit_node(world: &mut World, name: &str, edit: impl Fn(&Node) -> NodeEdit) {
    let node = Arc::make_mut(&mut world.snapshot.nodes[name]);
    let NodeEdit { annotations, taints, .. } = edit(node);
    node.taints = taints.unwrap();
    node.annotations = annotations.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
}

/// Marks the nodes of the one disruption that is due, and initializes its replacements.
fn begin(world: &mut World) -> DisruptionRecord {
    let [command] = plan(&world.snapshot).commands.try_into().expect("exactly one disruption begins");
    carry_out_begin(world, command)
}

fn carry_out_begin(world: &mut World, command: Command) -> DisruptionRecord {
    let Command::Begin { targets, mut record, new_claims, .. } = command else { panic!("{command:?} begins nothing") };
    record.replacements.extend(new_claims.into_iter().map(|claim| world.store_claim(claim)));
    world.initialize(&record.replacements);
    for target in targets {
        edit_node(world, &target.node, |node| mark::mark_disrupted(node, &record));
    }
    record
}

/// As if the pods of a first node had become Ready on a new one.
fn prove_specs(world: &mut World) {
    let proven = RolloutRecord { proven: true, ..rollout_state::of(&world.snapshot, &world.snapshot.pools["web"]) };
    annotate_pool(world, annotation::ROLLOUT, &proven);
}
