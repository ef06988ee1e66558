//! Replaces drifted and expired nodes: one canary first, then as many at once as the budget allows.

use std::time::Duration;

use super::{Planner, Terms, empty, refusal};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool, condition,
        node_class::WhenNoCapacity,
        records::{LaunchFailures, Reason},
    },
    model::{
        Pod, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        capacity::readiness,
        nodeclaim::{drift, expiry},
        scheduling::{Outcome, Simulation},
    },
};

/// Whether the claim's condition says so, and a fresh look agrees.
pub fn is_drifted(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let reported = state_node.claim.filter(|claim| claim.conditions().is_true(condition::DRIFTED));
    reported.is_some_and(|claim| drift::of(snapshot, claim).needs_replacement())
}

fn reason(snapshot: &Snapshot, state_node: &StateNode) -> Option<Reason> {
    let is_expired = || state_node.claim.is_some_and(|claim| expiry::is_expired(snapshot, claim));
    if is_drifted(snapshot, state_node) { Some(Reason::Drifted) } else { is_expired().then_some(Reason::Expired) }
}

/// Empty nodes first, then those that have been due the longest.
pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let is_due = |state_node: &StateNode| {
        !state_node.is_in_flight() && !state_node.is_leaving() && reason(fleet.snapshot, state_node).is_some()
    };
    let mut indexes: Vec<NodeIndex> = (0..fleet.state_nodes.len()).filter(|index| is_due(&fleet[*index])).collect();
    indexes.sort_by_cached_key(|index| {
        let state_node = &fleet[*index];
        (
            !state_node.is_empty(),
            state_node
                .claim
                .and_then(|claim| claim.conditions().true_since(condition::DRIFTED).or(expiry::expires(claim))),
        )
    });
    indexes
}

/// The pool's class, unless something holds the pool's whole rollout.
pub fn clearance<'a>(snapshot: &'a Snapshot, pool: &NodePool, reason: Reason) -> Result<&'a HCloudNodeClass, String> {
    let class =
        readiness::usable(snapshot, pool).map_err(|cause| format!("NodePool {}: {}", pool.name(), cause.message))?;
    if class.spec.rollout.paused {
        return Err(format!("the rollout is paused by rollout.paused of HCloudNodeClass {}", class.name()));
    }
    // No edit is to blame for failures during expiry, so it goes on at the paused pool's pace.
    LaunchFailures::of(pool, class)
        .halt()
        .filter(|_| reason == Reason::Drifted)
        .map_or(Ok(class), |halt| Err(format!("the rollout is halted: {halt}")))
}

/// Whether the claim still has to be replaced, and its pool's rollout may go on.
pub fn is_due(snapshot: &Snapshot, claim: &NodeClaim, reason: Reason) -> bool {
    snapshot.pool_of(claim).is_some_and(|pool| clearance(snapshot, pool, reason).is_ok())
        && (drift::of(snapshot, claim).needs_replacement() || expiry::is_expired(snapshot, claim))
}

/// Every edit leaves the class unchecked for a moment, which is not worth an event on each node.
pub(super) fn awaits_check(snapshot: &Snapshot, pool: &NodePool) -> bool {
    readiness::usable(snapshot, pool).is_err_and(|cause| cause.reason == "NodeClassReadinessUnknown")
}

/// Whether a node that was built from the present specs has been seen to work.
pub fn is_proven(fleet: &Fleet, pool: &NodePool) -> bool {
    let is_current =
        |claim| drift::of(fleet.snapshot, claim).mismatches.is_empty() && !expiry::is_expired(fleet.snapshot, claim);
    let built_by_us = |state_node: &StateNode<'_>| state_node.claim.is_some_and(|claim| !claim.is_adopted());
    let mut witnesses = fleet
        .in_pool(pool)
        .filter(|state_node| state_node.is_serving() && !state_node.has_drifted() && built_by_us(state_node));
    witnesses.any(|state_node| state_node.claim.is_some_and(is_current))
}

/// Finds room for the pods, or says why there is none.
pub fn rehouse<'a>(simulation: &mut Simulation<'a>, pods: Vec<&'a Pod>) -> Result<Outcome<'a>, String> {
    let mut outcome = Outcome::default();
    let unseated = simulation.place_reserved(pods, |_| true, &mut outcome);
    simulation.place(unseated, &mut outcome);
    let Some(pod) = outcome.unplaced.first() else { return Ok(outcome) };
    let refusals: Vec<String> = simulation.explain(pod).iter().map(ToString::to_string).collect();
    Err(format!("there is no room for pod {}: {}", pod.key(), refusals.join("; ")))
}

/// A canary is always a new node in the same pool, so that the pool is never left without one. A static pool
/// always gets one node for one.
pub fn find_room<'a>(
    mut simulation: Simulation<'a>,
    state_node: &StateNode<'a>,
    pool: &NodePool,
    is_canary: bool,
) -> Result<(Simulation<'a>, Outcome<'a>), String> {
    let pods: Vec<&Pod> = state_node.movable_pods().collect();
    let mut within_pool = simulation.clone();
    within_pool.order_only(|candidate| candidate.is_in(pool));
    within_pool.exclude_nodes(|_, _| true);
    within_pool.most_nodes = if pool.is_static() { 1 } else { i64::MAX };
    let needs_own_node = is_canary || pool.is_static();
    if needs_own_node
        && !pods.is_empty()
        && let Ok(outcome) = rehouse(&mut within_pool.clone(), pods.clone())
    {
        simulation.charge_for(&outcome);
        return Ok((simulation, outcome));
    }
    let mut outcome = rehouse(&mut simulation, pods)?;
    if needs_own_node && !outcome.new_nodes.first().is_some_and(|node| node.candidate.is_in(pool)) {
        let refused =
            |simulation: &Simulation| format!("there is no room for a replacement: {}", simulation.explain_bare(pool));
        let bare = within_pool.order_bare().ok_or_else(|| refused(&within_pool))?;
        let mut own = Outcome { new_nodes: vec![bare], ..Outcome::default() };
        simulation.charge_for(&own);
        own.new_nodes.append(&mut outcome.new_nodes);
        outcome.new_nodes = own.new_nodes;
    }
    Ok((simulation, outcome))
}

impl<'a> Planner<'a> {
    pub(super) fn roll_out(&mut self, indexes: &[NodeIndex]) {
        let fleet = self.fleet;
        let snapshot = self.fleet.snapshot;
        // Pods that moved to another drifted node would have to move again.
        self.simulation.exclude_nodes(|index, _| indexes.contains(&index));
        let mut proven = std::collections::HashMap::new();
        for &index in indexes {
            let state_node = &fleet[index];
            let pool = self.pool_to_replace_from(index);
            let reason = reason(snapshot, state_node);
            let Some((pool, reason)) = pool.zip(reason) else { continue };
            let is_unwanted = state_node.is_empty() && empty::is_settled(snapshot, state_node, Duration::ZERO);
            if is_unwanted && self.budget_left(pool, Reason::Empty) > 0 {
                continue;
            }
            let cleared = refusal::of_state_node(snapshot, state_node, reason).map_err(|refusal| refusal.to_string());
            let class = match cleared.and_then(|()| clearance(snapshot, pool, reason)) {
                Ok(class) => class,
                Err(cause) => {
                    self.block(index, cause, awaits_check(snapshot, pool));
                    continue;
                }
            };
            let needs_canary = !*proven.entry(pool.name()).or_insert_with(|| is_proven(fleet, pool));
            if needs_canary && self.has_canary(pool) {
                self.block(index, "the first replacement must initialize before more are launched", true);
            } else if self.shielded.contains(&index) {
                self.block(index, "pending pods are about to be placed on it", true);
            } else if class.spec.rollout.when_no_capacity == WhenNoCapacity::DeleteFirst && self.owes_room(pool) {
                self.block(
                    index,
                    "pending pods get their room first, as DeleteFirst may have freed it for them",
                    false,
                );
            } else if self.is_within_budget(index, pool, reason)
                && let Err(cause) = self.replace(index, pool, reason, needs_canary)
            {
                self.block(index, cause, false);
            }
        }
    }

    /// Whether a node that will put the class to the test is on its way.
    fn has_canary(&self, pool: &NodePool) -> bool {
        let is_planned = self.pending.new_nodes.iter().any(|it| it.candidate.pool.class_name() == pool.class_name());
        is_planned
            || self.fleet.state_nodes.iter().enumerate().any(|(index, state_node)| {
                let is_on_its_way = state_node.is_in_flight() && !state_node.is_deleting() && !state_node.has_drifted();
                state_node.pool.is_some_and(|its| its.class_name() == pool.class_name())
                    && (is_on_its_way || self.taken.get(&index).is_some_and(|reason| reason.is_rollout()))
            })
    }

    /// Whether pods that run nowhere are waiting for a node of the pool.
    fn owes_room(&self, pool: &NodePool) -> bool {
        let Outcome { new_nodes, on_existing_nodes, .. } = &self.pending;
        new_nodes.iter().any(|node| node.candidate.is_in(pool))
            || on_existing_nodes.iter().any(|(pod, index)| pod.node.is_none() && self.fleet[*index].is_in(pool))
    }

    pub(super) fn replace(
        &mut self,
        index: NodeIndex,
        pool: &NodePool,
        reason: Reason,
        is_canary: bool,
    ) -> Result<(), String> {
        let class = self.fleet.snapshot.class(pool.class_name());
        let may_delete_first = class.is_some_and(|it| it.spec.rollout.when_no_capacity == WhenNoCapacity::DeleteFirst);
        let mut vacated = self.simulation.clone();
        vacated.remove_node(index);
        let no_room = match find_room(vacated.clone(), &self.fleet[index], pool, is_canary) {
            Ok((simulation, mut outcome)) => {
                // The rest is ordered once this one has initialized.
                outcome.new_nodes.truncate(if is_canary { 1 } else { usize::MAX });
                self.may_order(&outcome)?;
                self.simulation = simulation;
                self.begin(&[index], reason, &outcome, Terms::default());
                return Ok(());
            }
            Err(cause) if !may_delete_first && reason != Reason::Unhealthy => return Err(cause),
            Err(cause) => cause,
        };
        vacated.refund(index);
        let objection = match reason {
            // A dead node serves nobody, so it is better gone if that makes room.
            Reason::Unhealthy if find_room(vacated.clone(), &self.fleet[index], pool, false).is_ok() => None,
            Reason::Unhealthy => return Err(no_room),
            _ => self.objection_to_deleting_first(&vacated, index, pool, is_canary),
        };
        match objection {
            Some(objection) => Err(format!("{no_room}; DeleteFirst does not apply, as {objection}")),
            None => {
                self.begin(&[index], reason, &Outcome::default(), Terms { delete_first: true, ..Terms::default() });
                Ok(())
            }
        }
    }

    fn objection_to_deleting_first(
        &self,
        refunded: &Simulation<'a>,
        index: NodeIndex,
        pool: &NodePool,
        is_canary: bool,
    ) -> Option<String> {
        let fleet = self.fleet;
        let state_node = &self.fleet[index];
        let others = || fleet.in_pool(pool).filter(|other| !std::ptr::eq(*other, state_node));
        let is_busy = others().any(|other| other.is_leaving() || other.awaits_pods(fleet.snapshot))
            || fleet
                .state_nodes
                .iter()
                .any(|other| other.disruption_record.as_ref().is_some_and(|record| record.delete_first))
            || !self.taken.is_empty()
            || !self.pending.new_nodes.is_empty();
        let would_stall = fleet.snapshot.disruption_budgets.values().find(|budget| {
            !state_node.has_drain_deadline()
                && state_node.movable_pods().filter(|pod| budget.guards(pod)).count() as i32 > budget.allowed
        });
        let rivals = || {
            let mut outcome = Outcome::default();
            refunded.clone().place(self.pending.unplaced.clone(), &mut outcome);
            !outcome.new_nodes.is_empty()
        };
        if find_room(refunded.clone(), &self.fleet[index], pool, is_canary).is_err() {
            Some("deleting this node would not give the room back".to_owned())
        } else if is_busy {
            Some("it frees one node at a time".to_owned())
        } else if !others().any(StateNode::is_serving) {
            Some("a pool is never left without a node".to_owned())
        } else if let Some(budget) = would_stall {
            Some(format!("PodDisruptionBudget {} would not let all of the node's pods go at once", budget.name))
        } else {
            rivals().then(|| "pending pods would take the room".to_owned())
        }
    }
}
