//! Which nodes to replace or remove, and what keeps the others in place.
//!
//! Every reason shares one path: check the budget, claim the node, launch replacements, wait until they are
//! initialized, check again, delete the claim. The move's record on the Node is all the state that there is.

mod admission;
pub mod budget;
mod consolidate;
mod consolidation_backoff;
pub mod eligible;
mod empty;
mod progress;
pub mod refusal;
mod repair;
pub mod rollout;
pub mod surplus;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    nodeclaim::{drift, expiry},
    provisioning::{
        baseline::{self, Baseline},
        planned_claim::PlannedNodeClaim,
    },
    scheduling::{Outcome, Scheduler, Simulation},
};
use crate::{
    api::{
        Meta, NodePool, Price,
        records::{Attempt, DisruptionRecord, OWNER, Reason},
    },
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
};

/// A node, as it was when the decision was made.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetNode {
    pub claim: String,
    pub node: String,
    pub node_uid: String,
}

#[derive(Debug)]
pub enum Command {
    /// Note the attempt on its pool, claim the nodes, then create the orders, whose names join the record's replacements.
    Begin {
        targets: Vec<TargetNode>,
        record: DisruptionRecord,
        orders: Vec<PlannedNodeClaim>,
        attempt: Option<(String, Attempt)>,
    },
    /// Delete a claim without a move: it serves nothing yet, or it can wait no longer.
    Delete { claim: String, reason: Reason, cause: String },
    /// Delete the claims.
    Finish { targets: Vec<TargetNode>, record: DisruptionRecord },
    /// Delete the replacements in `discard`, then give the nodes back.
    Release { targets: Vec<TargetNode>, cause: String, discard: Vec<String> },
}

#[derive(Clone, Debug)]
pub struct Blocked {
    pub target: TargetNode,
    pub cause: String,
    /// The node only waits for its turn.
    pub is_queued: bool,
}

#[derive(Debug, Default)]
pub struct Disruption {
    pub commands: Vec<Command>,
    pub blocked: Vec<Blocked>,
}

#[derive(Default)]
struct Terms {
    delete_first: bool,
    affordable: Option<Price>,
    /// With the name of its pool.
    attempt: Option<(String, Attempt)>,
}

struct Planner<'a> {
    fleet: &'a Fleet<'a>,
    /// With every move so far carried out.
    simulation: Simulation<'a>,
    /// For the pods that provisioning is about to order nodes for.
    pending: Outcome<'a>,
    /// The hosts that pods are headed for, or that a move waits for.
    shielded: HashSet<usize>,
    /// The hosts whose move begins in this pass.
    taken: HashMap<usize, Reason>,
    decided: Disruption,
}

pub fn plan(snapshot: &Snapshot) -> Disruption {
    plan_with(snapshot, consolidate::candidates)
}

/// Leaves out the search for savings, which is the only costly part.
pub fn plan_without_consolidation(snapshot: &Snapshot) -> Disruption {
    plan_with(snapshot, |_| Vec::new())
}

fn plan_with(snapshot: &Snapshot, underused: fn(&Fleet) -> Vec<usize>) -> Disruption {
    let fleet = Fleet::new(snapshot);
    let candidates = [surplus::candidates, repair::candidates, rollout::candidates, empty::candidates, underused]
        .map(|find| find(&fleet));
    let is_overdue = |state_node: &&StateNode| !state_node.is_deleting() && expiry::is_overdue(snapshot, state_node);
    let overdue = fleet.state_nodes.iter().filter(is_overdue).map(|state_node| {
        let cause = "it has expired, and its terminationGracePeriod is running out".to_owned();
        Command::Delete { claim: state_node.name().to_owned(), reason: Reason::Expired, cause }
    });
    let commands: Vec<Command> = overdue.collect();
    // The next pass sees these deletions, and counts them against the budgets.
    if !commands.is_empty()
        || (candidates.iter().all(Vec::is_empty) && fleet.state_nodes.iter().all(|it| it.disruption_record.is_none()))
    {
        return Disruption { commands, blocked: Vec::new() };
    }
    let mut pods = baseline::unsettled(&fleet);
    pods.extend(candidates.iter().flatten().flat_map(|index| fleet[*index].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, moves, outcome } = Baseline::new(&scheduler);
    let mut planner = Planner {
        fleet: &fleet,
        simulation,
        shielded: outcome.on_existing_nodes.iter().map(|(_, index)| *index).collect(),
        pending: outcome,
        taken: HashMap::new(),
        decided: Disruption::default(),
    };
    planner.advance(moves);
    let [surplus, unhealthy, outdated, idle, underused] = &candidates;
    planner.remove_surplus(surplus);
    planner.repair(unhealthy);
    planner.roll_out(outdated);
    planner.remove_empty(idle);
    planner.consolidate(underused);
    planner.decided
}

impl TargetNode {
    fn of(state_node: &StateNode) -> Self {
        let (node, node_uid) = state_node.node.map(|node| (node.name.clone(), node.uid.clone())).unwrap_or_default();
        Self { claim: state_node.name().to_owned(), node, node_uid }
    }
}

impl<'a> Planner<'a> {
    fn targets(&self, indexes: &[NodeIndex]) -> Vec<TargetNode> {
        indexes.iter().map(|index| TargetNode::of(&self.fleet[*index])).collect()
    }

    fn block(&mut self, index: NodeIndex, cause: impl ToString, is_queued: bool) {
        let target = TargetNode::of(&self.fleet[index]);
        self.decided.blocked.push(Blocked { target, cause: cause.to_string(), is_queued });
    }

    /// `None` for a host whose move has begun already, or that has no pool, which is reported.
    fn pool_to_replace_from(&mut self, index: NodeIndex) -> Option<&'a NodePool> {
        let pool = self.fleet[index].pool;
        if pool.is_none() {
            self.block(
                index,
                "it has no NodePool to take a replacement from; delete the NodeClaim to remove it",
                false,
            );
        }
        pool.filter(|_| !self.taken.contains_key(&index))
    }

    fn budget_left(&self, pool: &NodePool, reason: Reason) -> usize {
        let state_nodes = &self.fleet.state_nodes;
        // For every reason but repair, a node that is not Ready has been counted already.
        let adds_to_it = |state_node: &StateNode| {
            state_node.is_serving() || (reason == Reason::Unhealthy && !state_node.is_leaving())
        };
        let taken =
            self.taken.keys().filter(|index| state_nodes[**index].is_in(pool) && adds_to_it(&state_nodes[**index]));
        budget::allowed(self.fleet, pool, reason.budget()).saturating_sub(taken.count())
    }

    /// Whether the pool's budget has room for the host. If not, the host is reported as blocked.
    fn is_within_budget(&mut self, index: NodeIndex, pool: &NodePool, reason: Reason) -> bool {
        let has_room = self.budget_left(pool, reason) > 0;
        if !has_room {
            let is_queued = !self.taken.is_empty() || self.fleet.in_pool(pool).any(StateNode::is_leaving);
            let cause = format!("the disruption budget of NodePool {} allows no more now", pool.name());
            self.block(index, budget::problem(pool).unwrap_or(cause), is_queued);
        }
        has_room
    }

    fn begin(&mut self, indexes: &[NodeIndex], reason: Reason, outcome: &Outcome<'a>, terms: Terms) {
        let state_nodes = &self.fleet.state_nodes;
        let receivers: BTreeSet<usize> = outcome.on_existing_nodes.iter().map(|(_, index)| *index).collect();
        let awaited = receivers.iter().map(|index| &state_nodes[*index]).filter(|state_node| state_node.is_in_flight());
        // A move that is extended keeps the replacements that it has.
        let earlier = indexes
            .iter()
            .flat_map(|index| &state_nodes[*index].disruption_record)
            .flat_map(|record| &record.replacements);
        let replacements: BTreeSet<&str> = earlier.map(String::as_str).chain(awaited.map(StateNode::name)).collect();
        let record = DisruptionRecord {
            owner: OWNER.to_owned(),
            reason,
            since: self.fleet.snapshot.now,
            leaving: indexes.iter().map(|index| state_nodes[*index].name().to_owned()).collect(),
            replacements: replacements.into_iter().map(str::to_owned).collect(),
            delete_first: terms.delete_first,
            affordable: terms.affordable,
        };
        let cures = indexes
            .iter()
            .filter_map(|index| drift::replaced_drift_reason(self.fleet.snapshot, state_nodes[*index].claim?))
            .collect();
        let orders = outcome.new_nodes.iter().map(|node| PlannedNodeClaim::new(node).annotated(&cures)).collect();
        self.decided.commands.push(Command::Begin {
            targets: self.targets(indexes),
            record,
            orders,
            attempt: terms.attempt,
        });
        self.shielded.extend(receivers);
        self.taken.extend(indexes.iter().map(|index| (*index, reason)));
    }
}
