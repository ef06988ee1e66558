//! What the status of a NodePool should say.

use super::{
    capacity::{launch_backoff, offering, quota::Quota, readiness, usage::Usage},
    disruption::{budget, method::other_autoscaler},
    findings,
    nodeclaim::rollout_state,
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool, Quantity,
        condition::{self, Cause, State},
        node_pool::PoolStatus,
        records::{FAILURES_BEFORE_BACKOFF, LaunchFailures},
        spending_records::UnscheduledPods,
    },
    model::{Amounts, fleet::Fleet},
};

pub const NO_RESTARTS: &str = "zimmerer may not list, watch and patch Deployments, so single replicas are evicted and \
    have a gap; the chart's rbac.restartDeployments grants that";

/// A quota of the account that keeps the pool from launching some or all of its server types.
fn reached_quota(fleet: &Fleet, pool: &NodePool, class: &HCloudNodeClass) -> Option<Cause> {
    let quotas = Quota::all(fleet.snapshot);
    if quotas.is_empty() {
        return None;
    }
    let offerings = offering::of_class(fleet, class);
    for offering in offerings.iter().filter(|it| it.meets_all(&pool.spec.template.spec.requirements)) {
        let usage = Usage::of_offering(Some(pool), offering);
        if let Some(quota) = quotas.iter().find(|quota| !quota.has_room_for(&usage)) {
            let message = format!("{}; remove servers, or ask Hetzner to raise it", quota.message());
            return Some(Cause::new("QuotaExceeded", message));
        }
    }
    None
}

/// The pods that have cost the pool the most launches in vain.
fn unscheduled_pods(pool: &NodePool, class: &HCloudNodeClass) -> Option<Cause> {
    let failed = UnscheduledPods::of(pool, class).by_digest.into_values().max_by_key(|it| (it.count, it.last_at))?;
    Some(if failed.count < FAILURES_BEFORE_BACKOFF {
        Cause::new("LaunchFailed", failed.describe())
    } else {
        let remedy = "such pods now get one server at a time, with growing waits, until one of them keeps running or you \
            edit them, the class or the pool";
        Cause::new("BackingOff", format!("{}; {remedy}", failed.describe()))
    })
}

pub fn status(fleet: &Fleet, pool: &NodePool) -> PoolStatus {
    let snapshot = fleet.snapshot;
    let generation = pool.generation();
    let class = snapshot.class(pool.class_name());
    let nodes: Vec<_> = fleet.in_pool(pool).filter(|node| !node.is_deleting()).collect();
    let mut resources = nodes.iter().map(|node| node.capacity()).sum::<Amounts>().to_quantities();
    resources.insert("nodes".to_owned(), Quantity(nodes.len().to_string()));

    let mut conditions = pool.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let mut set = |kind, state| conditions.set(kind, state, generation, snapshot.now);
    // A broken budget stops disruption but not growth, so it is reported without making the pool unusable.
    let valid = match (readiness::validation(pool), budget::problem(pool)) {
        (Ok(()), Some(problem)) => State::Because(Cause::new("InvalidBudget", problem)),
        (checked, _) => checked.into(),
    };
    set(condition::VALIDATION_SUCCEEDED, valid);
    let class_ready = readiness::project(snapshot).and(readiness::ready_class(snapshot, pool.class_name()).map(drop));
    set(condition::NODE_CLASS_READY, class_ready.into());
    let halt = class.and_then(|class| LaunchFailures::of(pool, class).halt());
    let registration = match &halt {
        Some(halt) => {
            let mut message = halt.clone();
            if let Some(kept) = fleet.kept.iter().find(|kept| kept.is_in(pool)) {
                message += &format!("; {} is kept for inspection until you delete its NodeClaim", kept.name());
            }
            State::False(Cause::new("RegistrationFailed", message))
        }
        None if nodes.iter().any(|node| !node.is_in_flight()) => State::True,
        None => State::Unknown(Cause::new("NoNodeYet", "no node of this pool has joined")),
    };
    set(condition::REGISTRATION_HEALTHY, registration);
    let halted = match class.and_then(|class| launch_backoff::rollout_halt(pool, class)) {
        _ if let Some(halt) = rollout_state::halt_of(snapshot, pool) => {
            Some(Cause::new("PodsNotReady", rollout_state::describe(snapshot, pool, &halt)))
        }
        Some(halt) if nodes.iter().any(|node| node.has_drifted()) => Some(Cause::new("ReplacementsFailed", halt)),
        _ => None,
    };
    conditions.set_or_remove(condition::ROLLOUT_HALTED, halted, generation, snapshot.now);
    let unscheduled = class.and_then(|class| unscheduled_pods(pool, class));
    conditions.set_or_remove(condition::PODS_NOT_SCHEDULED, unscheduled, generation, snapshot.now);
    let quota = class.and_then(|class| reached_quota(fleet, pool, class));
    conditions.set_or_remove(condition::QUOTA_REACHED, quota, generation, snapshot.now);
    let forbidden = (!snapshot.may_restart_deployments).then(|| Cause::new("PermissionMissing", NO_RESTARTS));
    conditions.set_or_remove(condition::RESTARTS_FORBIDDEN, forbidden, generation, snapshot.now);
    let other = other_autoscaler(snapshot).map(|blocker| Cause::new("ClusterAutoscaler", blocker.to_string()));
    conditions.set_or_remove(condition::OTHER_AUTOSCALER_RUNNING, other, generation, snapshot.now);
    let warnings = findings::summary(&findings::of_pool(fleet, pool));
    conditions.set_or_remove(condition::HAS_WARNINGS, warnings, generation, snapshot.now);
    conditions.summarize(&[condition::VALIDATION_SUCCEEDED, condition::NODE_CLASS_READY], generation, snapshot.now);

    let node_class_observed_generation = class.map(Meta::generation);
    let observed_generation = Some(generation);
    PoolStatus { observed_generation, resources, nodes: nodes.len() as i64, node_class_observed_generation, conditions }
}
