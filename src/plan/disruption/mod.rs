//! Which nodes to replace or remove, and what keeps the others in place.
//!
//! Each reason to disrupt a node is a `Method`. All of them share one path: check the budget, mark the node, launch its
//! replacements, wait until they are initialized, validate again, and delete the claim. The `DisruptionRecord` on the
//! marked Node is all the state that there is, so a restart loses nothing.

mod blocker;
pub mod budget;
mod command;
mod concurrent;
mod consolidatable;
pub mod daemon_room;
mod delete_first;
mod eviction_cost;
pub mod mark;
pub mod method;
mod paid_time;
mod pass;
mod progress;
pub mod protection;
pub mod replacement;
pub mod retention;
pub mod rollout;
#[cfg(test)]
mod tests;
mod unneeded;

pub use blocker::Blocker;
pub use command::{Blocked, Command, Decision, TargetNode};
pub use progress::is_confirmed;
pub use unneeded::Retaint;

use self::{
    method::{METHODS, Method},
    paid_time::Holds,
    pass::Pass,
};
use crate::{
    api::records::Reason,
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex},
    },
    plan::{
        provisioning::baseline::{self, Baseline},
        scheduling::Scheduler,
    },
};

pub fn plan(snapshot: &Snapshot) -> Decision {
    plan_with(snapshot, METHODS)
}

/// Leaves out the search for savings and for unneeded nodes, which are the only costly parts.
pub fn plan_without_consolidation(snapshot: &Snapshot) -> Decision {
    let methods = METHODS.iter().copied().filter(|method| method.reason() != Reason::Underutilized);
    plan_with(snapshot, &Vec::from_iter(methods))
}

fn plan_with(snapshot: &Snapshot, methods: &[&dyn Method]) -> Decision {
    let fleet = Fleet::new(snapshot);
    let may_run = |method: &dyn Method| method::check_not_paused(snapshot, method).is_ok();
    let running = methods.iter().filter(|method| may_run(**method));
    let forced: Vec<Command> = running.flat_map(|method| method.forced_deletions(&fleet)).collect();
    if !forced.is_empty() {
        // The next pass sees these deletions, and counts them against the budgets.
        return Decision { commands: forced, ..Decision::default() };
    }
    let candidates: Vec<Vec<NodeIndex>> = methods.iter().map(|method| method.candidates(&fleet)).collect();
    let is_any_marked = fleet.state_nodes.iter().any(|node| node.disruption_record.is_some());
    let consolidates = methods.iter().any(|method| method.reason() == Reason::Underutilized);
    let mut simulated = if consolidates { unneeded::candidates(&fleet) } else { Vec::new() };
    simulated.extend(candidates.iter().flatten());
    simulated.sort_unstable();
    simulated.dedup();
    if !is_any_marked && simulated.is_empty() {
        return Decision::default();
    }

    let mut pods = baseline::unsettled(&fleet);
    pods.extend(simulated.iter().flat_map(|index| fleet[*index].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, in_progress, outcome: pending, .. } = Baseline::new(&scheduler);
    let mut pass = Pass::new(&scheduler, simulation, pending);
    progress::advance(&mut pass, in_progress);
    for (method, candidates) in methods.iter().zip(&candidates) {
        if let Err(pause) = method::check_not_paused(snapshot, *method) {
            // Every node is a candidate for consolidation, and few of them would go.
            for index in candidates.iter().filter(|_| method.reason() != Reason::Underutilized) {
                pass.block(*index, pause.clone());
            }
        } else if !candidates.is_empty() {
            pass.keep_pods_off(&method.unsuitable_destinations(&fleet));
            method.compute(&mut pass, candidates);
        }
    }
    let retaints = if consolidates { unneeded::plan(&pass, &simulated) } else { Vec::new() };
    Decision { retaints, ..pass.into_decision() }
}

/// For Karpenter's three reasons, how many nodes could be disrupted if the budgets and the room elsewhere allowed it.
pub fn count_eligible(fleet: &Fleet) -> [(Reason, usize); 3] {
    let holds = Holds::new(fleet);
    [Reason::Drifted, Reason::Empty, Reason::Underutilized].map(|reason| {
        let count = method::of(reason).map_or(0, |method| {
            let mut candidates = method.candidates(fleet);
            candidates.retain(|index| reason != Reason::Underutilized || !fleet[*index].is_empty());
            candidates.retain(|index| reason == Reason::Drifted || holds.check(*index).is_ok());
            candidates.iter().filter(|index| method.check_node(fleet.snapshot, &fleet[**index]).is_ok()).count()
        });
        (reason, count)
    })
}
