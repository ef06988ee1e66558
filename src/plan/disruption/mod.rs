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
mod delete_first;
pub mod mark;
pub mod method;
mod pass;
mod progress;
mod protection;
pub mod replacement;
pub mod rollout;
#[cfg(test)]
mod tests;

pub use blocker::Blocker;
pub use command::{Blocked, Command, Decision, TargetNode};
pub use progress::is_confirmed;

use self::{
    method::{METHODS, Method},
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

/// Leaves out the search for savings, which is the only costly part.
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
        return Decision { commands: forced, blocked: Vec::new() };
    }
    let candidates: Vec<Vec<NodeIndex>> = methods.iter().map(|method| method.candidates(&fleet)).collect();
    let is_any_marked = fleet.state_nodes.iter().any(|node| node.disruption_record.is_some());
    if !is_any_marked && candidates.iter().all(Vec::is_empty) {
        return Decision::default();
    }

    let mut pods = baseline::unsettled(&fleet);
    pods.extend(candidates.iter().flatten().flat_map(|index| fleet[*index].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, in_progress, outcome: pending } = Baseline::new(&scheduler);
    let mut pass = Pass::new(&fleet, simulation, pending);
    progress::advance(&mut pass, in_progress);
    for (method, candidates) in methods.iter().zip(&candidates) {
        if !may_run(*method) {
            // Every node is a candidate for consolidation, and few of them would go.
            for index in candidates.iter().filter(|_| method.reason() != Reason::Underutilized) {
                pass.block(*index, Blocker::DisruptionPaused);
            }
        } else if !candidates.is_empty() {
            pass.keep_pods_off(&method.unsuitable_destinations(&fleet));
            method.compute(&mut pass, candidates);
        }
    }
    pass.into_decision()
}

/// For Karpenter's three reasons, how many nodes could be disrupted if the budgets and the room elsewhere allowed it.
pub fn count_eligible(fleet: &Fleet) -> [(Reason, usize); 3] {
    [Reason::Drifted, Reason::Empty, Reason::Underutilized].map(|reason| {
        let count = method::of(reason).map_or(0, |method| {
            let candidates = method.candidates(fleet);
            candidates.iter().filter(|index| method.check_node(fleet.snapshot, &fleet[**index]).is_ok()).count()
        });
        (reason, count)
    })
}
