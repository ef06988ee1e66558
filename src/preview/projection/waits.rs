//! Takes out of a snapshot whatever only delays a disruption. What forbids one for good stays.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{
        NodePool,
        names::{SYSTEM_NAMESPACE, annotation, taint},
        node_pool::Budget,
        rollout_records::RolloutRecord,
        span::{self, Span},
    },
    model::{Snapshot, billing::HOUR, cloud::Server, fleet::Fleet, snapshot::Policy},
    plan::{disruption::budget, nodeclaim::rollout_state},
};

/// What falls due within this time, such as an expiry or a repair, counts as due.
const HORIZON: Duration = HOUR;
/// A larger pool would take too many rounds at a few nodes each.
const LARGEST_POOL_AT_OWN_PACE: usize = 100;

pub fn skipped(start: &Snapshot) -> Snapshot {
    let mut snapshot = Snapshot { now: span::after(start.now, HORIZON), ..start.clone() };
    snapshot.policy = Arc::new(Policy {
        nomination_window: Duration::ZERO,
        validation_period: Duration::ZERO,
        consolidation_backoff: Duration::ZERO,
        deleted_pool_grace_period: Duration::ZERO,
        ..Policy::clone(&start.policy)
    });
    snapshot.cluster_autoscaler_pods.clear();
    if let Some(namespace) = snapshot.namespaces.get_mut(SYSTEM_NAMESPACE) {
        Arc::make_mut(namespace).pauses_disruption = false;
    }
    for (name, mut class) in start.classes.clone() {
        let spec = &mut Arc::make_mut(&mut class).spec;
        spec.scale_down.use_paid_hour = Some(false);
        spec.rollout.paused = false;
        snapshot.classes.insert(name, class);
    }
    let fleet = Fleet::new(start);
    for (name, pool) in &start.pools {
        snapshot.pools.insert(name.clone(), Arc::new(without_waits(&fleet, pool)));
    }
    // A buffer keeps the room that its schedule asks for now.
    for buffer in fleet.buffers().iter().filter(|buffer| buffer.changes_at.is_some()) {
        snapshot.buffers.remove(&buffer.object.key());
        if !buffer.pods.is_empty() {
            let mut unscheduled = buffer.object.clone();
            Arc::make_mut(&mut unscheduled).metadata.annotations = None;
            snapshot.buffers.insert(unscheduled.key(), unscheduled);
        }
    }
    for node in &fleet.state_nodes {
        // A server near its monthly price is replaced when the next month begins, and then it costs as a new one does.
        if let Some(server) = node.server.filter(|_| node.known_price(start).is_some()) {
            snapshot.servers.insert(server.id, Arc::new(Server { created: snapshot.now, ..server.clone() }));
        }
        if let Some(mut unneeded) = node.node.filter(|node| node.has_taint(taint::UNNEEDED)).cloned() {
            unneeded.taints.retain(|it| it.key != taint::UNNEEDED);
            snapshot.nodes.insert(unneeded.name.clone(), Arc::new(unneeded));
        }
    }
    snapshot
}

fn without_waits(fleet: &Fleet, original: &NodePool) -> NodePool {
    let mut pool = original.clone();
    let disruption = &mut pool.spec.disruption;
    if disruption.consolidate_after.duration().is_some() {
        disruption.consolidate_after = Span("0s".to_owned());
    }
    // The size of a budget decides how many nodes can be merged at once, and so where consolidation ends.
    if budget::problem(original).is_none() {
        disruption.budgets.retain(|budget| budget.schedule.is_none());
        if fleet.in_pool(original).count() > LARGEST_POOL_AT_OWN_PACE {
            let is_few = |nodes: usize| (1..=LARGEST_POOL_AT_OWN_PACE / 10).contains(&nodes);
            for budget in disruption.budgets.iter_mut().filter(|it| it.nodes.parse().is_ok_and(is_few)) {
                budget.nodes = Budget::default().nodes;
            }
        }
    }
    let proven = RolloutRecord { proven: true, ..rollout_state::of(fleet.snapshot, original) };
    let annotations = pool.metadata.annotations.get_or_insert_default();
    annotations.remove(annotation::ONLY_DURING_SCHEDULES);
    annotations.insert(annotation::ROLLOUT.to_owned(), serde_json::json!(proven).to_string());
    pool
}
