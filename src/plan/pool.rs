//! Whether a pool can launch nodes, and what its status should say.

use super::{
    Amounts, Snapshot, budget,
    ceiling::{self, Use},
    fleet::Fleet,
    offering,
};
use crate::api::{
    HCloudNodeClass, Meta, NodePool, Quantity,
    condition::{self, Cause, State},
    node_pool::PoolStatus,
    records::LaunchFailures,
    validate,
};

fn validation(pool: &NodePool) -> Result<(), Cause> {
    validate::pool(pool).map_err(|problem| Cause::new("NodePoolValidationFailed", problem))
}

/// The class, if servers can be built from it.
pub fn ready_class<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a HCloudNodeClass, Cause> {
    let Some(class) = snapshot.class(name) else {
        return Err(match snapshot.unreadable.get(&format!("HCloudNodeClass/{name}")) {
            Some(problem) => Cause::new("NodeClassUnreadable", format!("HCloudNodeClass {name}: {problem}")),
            None => Cause::new("NodeClassNotFound", format!("HCloudNodeClass {name} does not exist; create it")),
        });
    };
    match class.readiness() {
        State::True | State::Because(_) => Ok(class),
        State::False(cause) | State::Unknown(cause) => {
            Err(Cause::new(cause.reason, format!("HCloudNodeClass {name} is not ready: {}", cause.message)))
        }
    }
}

/// The pool's class, if the pool can launch nodes.
pub fn usable<'a>(snapshot: &'a Snapshot, pool: &NodePool) -> Result<&'a HCloudNodeClass, Cause> {
    if pool.deleted().is_some() {
        return Err(Cause::new("NodePoolTerminating", "it is being deleted"));
    }
    validation(pool)?;
    ready_class(snapshot, pool.class_name())
}

/// A quota of the account that keeps the pool from ordering some or all of its server types.
fn reached_quota(fleet: &Fleet, pool: &NodePool, class: &HCloudNodeClass) -> Option<Cause> {
    fleet.snapshot.current_shortages().next()?;
    let (ceilings, offerings) = (ceiling::all(fleet, None), offering::of_class(fleet, class));
    let mut allowed = offerings.iter().filter(|it| it.meets_all(&pool.spec.template.spec.requirements));
    // A server outside any pool counts against the quotas alone.
    let quota = allowed.find_map(|it| ceiling::exceeded(&ceilings, &Use::of_offering(None, it)))?;
    Some(Cause::new("QuotaExceeded", format!("{} is reached; remove servers, or ask Hetzner to raise it", quota.name)))
}

pub fn status(fleet: &Fleet, pool: &NodePool) -> PoolStatus {
    let (snapshot, generation) = (fleet.snapshot, pool.generation());
    let class = snapshot.class(pool.class_name());
    let members: Vec<_> = fleet.in_pool(pool).filter(|member| !member.is_deleting()).collect();
    let mut resources = members.iter().map(|member| member.capacity()).sum::<Amounts>().to_quantities();
    resources.insert("nodes".to_owned(), Quantity(members.len().to_string()));

    let mut conditions = pool.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let mut set = |kind, state| conditions.set(kind, state, generation, snapshot.now);
    // A broken budget stops disruption but not growth, so it is reported without making the pool unusable.
    let valid = match (validation(pool), budget::problem(pool)) {
        (Ok(()), Some(problem)) => State::Because(Cause::new("InvalidBudget", problem)),
        (checked, _) => checked.into(),
    };
    set(condition::VALIDATION_SUCCEEDED, valid);
    set(condition::NODE_CLASS_READY, ready_class(snapshot, pool.class_name()).map(|_| ()).into());
    let halt = class.and_then(|class| LaunchFailures::of(pool, class).halt());
    let registration = match &halt {
        Some(halt) => {
            let kept = fleet.kept.iter().find(|kept| kept.is_in(pool));
            let kept =
                kept.map(|kept| format!("; {} is kept for inspection until you delete its NodeClaim", kept.name()));
            State::False(Cause::new("RegistrationFailed", format!("{halt}{}", kept.unwrap_or_default())))
        }
        None if members.iter().any(|member| !member.is_in_flight()) => State::True,
        None => State::Unknown(Cause::new("NoNodeYet", "no node of this pool has joined")),
    };
    set(condition::REGISTRATION_HEALTHY, registration);
    let drifted = members.iter().any(|member| member.has_drifted());
    let halted = halt.filter(|_| drifted).map(|halt| Cause::new("ReplacementsFailed", halt));
    conditions.set_or_remove(condition::ROLLOUT_HALTED, halted, generation, snapshot.now);
    let quota = class.and_then(|class| reached_quota(fleet, pool, class));
    conditions.set_or_remove(condition::QUOTA_REACHED, quota, generation, snapshot.now);
    conditions.summarize(&[condition::VALIDATION_SUCCEEDED, condition::NODE_CLASS_READY], generation, snapshot.now);

    let node_class_observed_generation = class.map(Meta::generation);
    PoolStatus { resources, nodes: members.len() as i64, node_class_observed_generation, conditions }
}
