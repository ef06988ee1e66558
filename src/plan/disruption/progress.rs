//! Takes the moves that have begun to their end: on to deletion, or back to where they started.

use super::{
    Command, Planner, Terms, consolidate,
    refusal::{self, Refusal},
    repair, rollout,
};
use crate::{
    api::{Price, condition, names::taint, records::Reason},
    model::fleet::{NodeIndex, StateNode},
    plan::{
        nodeclaim::{drift, expiry},
        provisioning::{baseline::InProgress, replicas},
    },
};

enum Verdict {
    Finish,
    Wait {
        cause: String,
        is_queued: bool,
    },
    /// The replacements are ready, and more are needed.
    Extend,
    Release(String),
    /// Release, and the replacements are of no use any more.
    Undo(String),
}

impl<'a> Planner<'a> {
    pub(super) fn advance(&mut self, moves: Vec<InProgress<'a>>) {
        let fleet = self.fleet;
        let verdicts: Vec<Verdict> = moves.iter().map(|underway| self.judge(underway)).collect();
        let replacements = |underway: &InProgress| -> Vec<usize> {
            underway.record.replacements.iter().filter_map(|name| fleet.index_of(name)).collect()
        };
        for (underway, _) in moves.iter().zip(&verdicts).filter(|(_, verdict)| !matches!(verdict, Verdict::Undo(_))) {
            self.shielded.extend(
                underway.outcome.on_existing_nodes.iter().map(|(_, index)| *index).chain(replacements(underway)),
            );
        }
        for (underway, verdict) in moves.into_iter().zip(verdicts) {
            let targets = self.targets(&underway.indexes);
            let step = match verdict {
                Verdict::Finish => Command::Finish { targets, record: underway.record },
                Verdict::Wait { cause, is_queued } => {
                    underway.indexes.iter().for_each(|index| self.block(*index, &cause, is_queued));
                    continue;
                }
                Verdict::Extend => match self.extend(underway) {
                    Ok(()) => continue,
                    Err(cause) => Command::Release { targets, cause, discard: Vec::new() },
                },
                Verdict::Release(cause) => Command::Release { targets, cause, discard: Vec::new() },
                Verdict::Undo(cause) => {
                    let unused = replacements(&underway).into_iter().filter(|index| !self.shielded.contains(index));
                    let unused = unused.map(|index| &fleet[index]).filter(|it| it.is_empty() && !it.is_deleting());
                    Command::Release { targets, cause, discard: unused.map(|it| it.name().to_owned()).collect() }
                }
            };
            self.decided.commands.push(step);
        }
    }

    fn extend(&mut self, underway: InProgress<'a>) -> Result<(), String> {
        let mut simulation = self.simulation.clone();
        let mut outcome = rollout::rehouse(&mut simulation, underway.outcome.unplaced)?;
        self.may_order(&outcome)?;
        outcome.on_existing_nodes.extend(underway.outcome.on_existing_nodes);
        self.simulation = simulation;
        self.begin(&underway.indexes, underway.record.reason, &outcome, Terms::default());
        Ok(())
    }

    fn judge(&self, underway: &InProgress) -> Verdict {
        let fleet = self.fleet;
        let snapshot = self.fleet.snapshot;
        let record = &underway.record;
        let member_named = |name: &String| fleet.index_of(name).map(|index| &fleet[index]);
        let state_nodes: Vec<&StateNode> = underway.indexes.iter().map(|index| &fleet[*index]).collect();
        let mut obstacle = None;
        for state_node in &state_nodes {
            match self.judge_member(state_node, record.reason) {
                Some(Verdict::Wait { cause, .. }) => obstacle = Some(cause),
                Some(verdict) => return verdict,
                None => {}
            }
        }
        if let Some(left_out) =
            record.leaving.iter().filter_map(member_named).find(|state_node| !state_node.is_leaving())
        {
            return Verdict::Release(format!("{} is no longer claimed with it", left_out.name()));
        }
        for name in &record.replacements {
            match member_named(name).filter(|state_node| !state_node.is_deleting()) {
                None if record.affordable.is_some() => return Verdict::Undo(format!("its replacement {name} is gone")),
                None => return Verdict::Release(format!("its replacement {name} is gone")),
                Some(state_node)
                    if state_node.claim.is_some_and(|claim| drift::of(snapshot, claim).needs_replacement()) =>
                {
                    return Verdict::Undo(format!("its replacement {name} was outdated by another edit"));
                }
                Some(_) => {}
            }
        }
        let cost: Price = record.replacements.iter().filter_map(|name| member_named(name)?.price(snapshot)).sum();
        if record.affordable.is_some_and(|affordable| cost > affordable) {
            return Verdict::Undo(format!("its replacements came to {cost} an hour, which saves too little"));
        } else if record.reason == Reason::Underutilized && !underway.outcome.unplaced.is_empty() {
            return Verdict::Undo("its pods no longer fit elsewhere".to_owned());
        }
        let pool = state_nodes.first().and_then(|state_node| state_node.pool).filter(|_| record.reason.is_rollout());
        if let Some(pool) = pool
            && let Err(cause) = rollout::clearance(snapshot, pool, record.reason)
        {
            // Only a pause is meant to last, with its taint and its idle replacement.
            let is_paused = snapshot.class(pool.class_name()).is_some_and(|class| class.spec.rollout.paused);
            let is_queued = rollout::awaits_check(snapshot, pool);
            let has_timed_out =
                !is_paused && !is_queued && snapshot.has_passed(record.since, snapshot.policy.disruption_timeout());
            return if has_timed_out {
                Verdict::Undo(format!("timed out: {cause}"))
            } else {
                Verdict::Wait { cause, is_queued }
            };
        }
        let receivers = underway.outcome.on_existing_nodes.iter().map(|(_, index)| &fleet[*index]);
        let mut awaited = record.replacements.iter().filter_map(member_named).chain(receivers);
        let awaited = awaited.find(|state_node| !state_node.is_serving());
        let waiting = awaited.map(|state_node| (format!("{} must be ready first", state_node.name()), true));
        match waiting.or(obstacle.map(|cause| (cause, false))) {
            Some((cause, _)) if snapshot.has_passed(record.since, snapshot.policy.disruption_timeout()) => {
                Verdict::Release(format!("timed out: {cause}"))
            }
            Some((cause, is_queued)) => Verdict::Wait { cause, is_queued },
            None if !underway.outcome.unplaced.is_empty()
                && !record.delete_first
                && record.reason != Reason::Surplus =>
            {
                Verdict::Extend
            }
            None if self.counts_on_unproven_room(underway) => {
                Verdict::Wait { cause: "the room for its pods must stay free for a while".to_owned(), is_queued: true }
            }
            None => Verdict::Finish,
        }
    }

    /// Room that was not ordered for this move may belong to an evicted pod whose successor has yet to appear.
    fn counts_on_unproven_room(&self, underway: &InProgress) -> bool {
        let snapshot = self.fleet.snapshot;
        let record = &underway.record;
        let is_ordered = |index: NodeIndex| record.replacements.iter().any(|name| name == self.fleet[index].name());
        !snapshot.has_passed(record.since, snapshot.policy.validation_period)
            && underway.outcome.on_existing_nodes.iter().any(|(_, index)| !is_ordered(*index))
    }

    /// Whether the node may still go, and still has to.
    fn judge_member(&self, state_node: &StateNode, reason: Reason) -> Option<Verdict> {
        let snapshot = self.fleet.snapshot;
        let Some((claim, pool)) = state_node.claim.zip(state_node.pool) else {
            return Some(Verdict::Release("its NodeClaim or NodePool is gone".to_owned()));
        };
        let wait = |cause: String| Some(Verdict::Wait { cause, is_queued: false });
        let undo = |cause: &str| Some(Verdict::Undo(cause.to_owned()));
        match reason {
            Reason::Empty if !state_node.is_empty() => return undo("it is no longer empty"),
            Reason::Drifted if !rollout::is_drifted(snapshot, state_node) => {
                let drift = drift::of(snapshot, claim);
                let is_in_doubt = drift.mismatches.is_empty() && drift.condition(claim).is_some();
                if is_in_doubt && claim.conditions().is_true(condition::DRIFTED) {
                    return wait("its drift cannot be confirmed".to_owned());
                }
                return undo("it no longer needs replacing");
            }
            Reason::Expired if !expiry::is_expired(snapshot, claim) => return undo("it has not expired after all"),
            Reason::Underutilized if !consolidate::is_allowed(pool) => return undo("its pool no longer consolidates"),
            Reason::Surplus if replicas::missing(self.fleet, pool) > 0 => return undo("its pool needs it again"),
            // A change between NotReady and Unknown resets the condition's time, so the wait is not checked again.
            Reason::Unhealthy if !repair::is_unhealthy(state_node) => return undo("it is Ready again"),
            Reason::Unhealthy if repair::wait(state_node).is_none() => {
                return undo("its class no longer repairs nodes");
            }
            Reason::Unhealthy if let Err(cause) = repair::outage(self.fleet, pool) => return wait(cause),
            _ => {}
        }
        match refusal::of_state_node(snapshot, state_node, reason) {
            // Other drains use up such a budget for a moment, and a listing may have missed the server.
            Err(refusal @ (Refusal::BudgetExhausted { .. } | Refusal::ServerUnknown)) => wait(refusal.to_string()),
            Err(refusal) => Some(Verdict::Release(refusal.to_string())),
            Ok(()) if state_node.node.is_some_and(|node| node.has_taint(taint::DISRUPTED)) => None,
            Ok(()) => Some(Verdict::Release(format!("someone removed the taint {}", taint::DISRUPTED))),
        }
    }
}
