//! One pass of disruption planning. Methods see what earlier ones have decided only through this.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Blocked, Blocker, Command, Decision, TargetNode, budget, paid_time::Holds};
use crate::{
    api::{
        Labels, Meta, NodePool, Price,
        node_pool::BudgetReason,
        records::{ConsolidationBackoff, DisruptionRecord, OWNER, Reason},
    },
    model::fleet::{Fleet, NodeIndex, StateNode},
    plan::{
        nodeclaim::drift,
        provisioning::{minimum, planned_claim::PlannedNodeClaim},
        scheduling::{Outcome, Simulation},
    },
};

pub struct Pass<'a> {
    pub fleet: &'a Fleet<'a>,
    /// Where the pods go that provisioning is about to launch nodes for.
    pub pending: Outcome<'a>,
    pub holds: Holds,
    simulation: Simulation<'a>,
    /// The nodes that pods are headed for, or that a disruption waits for.
    nominated: HashSet<NodeIndex>,
    /// The nodes whose disruption begins in this pass.
    begun: BTreeMap<NodeIndex, Reason>,
    decision: Decision,
}

/// A disruption that a method wants to begin.
pub struct Proposal<'a> {
    pub nodes: Vec<NodeIndex>,
    /// Where their pods go.
    pub outcome: Outcome<'a>,
    /// The cluster afterwards, which later proposals build on.
    pub after: Simulation<'a>,
    pub delete_first: bool,
    /// The most that the replacements may cost an hour.
    pub max_price: Option<Price>,
    /// With the name of its pool.
    pub backoff: Option<(String, ConsolidationBackoff)>,
}

impl<'a> Proposal<'a> {
    pub fn new(nodes: Vec<NodeIndex>, outcome: Outcome<'a>, after: Simulation<'a>) -> Self {
        Self { nodes, outcome, after, delete_first: false, max_price: None, backoff: None }
    }
}

impl<'a> Pass<'a> {
    pub fn new(fleet: &'a Fleet<'a>, simulation: Simulation<'a>, pending: Outcome<'a>) -> Self {
        let nominated = destinations(&pending).collect();
        let mut holds = Holds::new(fleet);
        holds.give_way_to(&pending.unplaced, fleet, &simulation);
        Self { fleet, pending, holds, simulation, nominated, begun: BTreeMap::new(), decision: Decision::default() }
    }

    pub fn into_decision(self) -> Decision {
        self.decision
    }

    /// The cluster with every disruption so far carried out.
    pub fn simulation(&self) -> &Simulation<'a> {
        &self.simulation
    }

    /// For the rest of the pass, no evicted pod is planned onto these nodes.
    pub fn keep_pods_off(&mut self, nodes: &HashSet<NodeIndex>) {
        self.simulation.exclude_nodes(|index, _| nodes.contains(&index));
    }

    pub fn nominate(&mut self, nodes: impl IntoIterator<Item = NodeIndex>) {
        self.nominated.extend(nodes);
    }

    pub fn is_nominated(&self, index: NodeIndex) -> bool {
        self.nominated.contains(&index)
    }

    pub fn has_begun(&self, index: NodeIndex) -> bool {
        self.begun.contains_key(&index)
    }

    pub fn has_begun_any(&self) -> bool {
        !self.begun.is_empty()
    }

    /// The nodes whose disruption begins in this pass.
    pub fn begun(&self) -> impl Iterator<Item = (&'a StateNode<'a>, Reason)> {
        self.begun.iter().map(|(index, reason)| (&self.fleet[*index], *reason))
    }

    /// How many more nodes of the pool may be disrupted. See `budget::allowed` for `reason`.
    pub fn budget_left(&self, pool: &NodePool, reason: Option<BudgetReason>) -> usize {
        // A node that used the budget before this pass must not be counted twice.
        let newly_used = self.begun().filter(|(node, _)| node.is_in(pool) && !budget::is_used_by(node, reason));
        budget::allowed(self.fleet, pool, reason).saturating_sub(newly_used.count())
    }

    /// How many more nodes the pool may lose without a replacement.
    pub fn above_minimum(&self, pool: &NodePool) -> usize {
        minimum::above(self.fleet, pool).saturating_sub(self.begun().filter(|(node, _)| node.is_in(pool)).count())
    }

    pub fn check_budget(&self, pool: &NodePool, reason: Option<BudgetReason>) -> Result<(), Blocker> {
        if self.budget_left(pool, reason) > 0 {
            return Ok(());
        }
        if let Some(problem) = budget::problem(pool) {
            return Err(Blocker::InvalidBudget(problem));
        }
        let is_in_use = self.has_begun_any() || self.fleet.in_pool(pool).any(StateNode::is_leaving);
        let opens = budget::next_window(pool, self.fleet.snapshot.now, reason);
        Err(Blocker::Budget { pool: pool.name().to_owned(), is_in_use, opens })
    }

    /// Fails, and changes nothing, if a replacement would be in a pool whose claims the API server refuses.
    pub fn begin(&mut self, reason: Reason, proposal: Proposal<'a>) -> Result<(), Blocker> {
        let Proposal { nodes, outcome, after, delete_first, max_price, backoff } = proposal;
        let fleet = self.fleet;
        self.check_claims_are_accepted(&outcome)?;
        let record = DisruptionRecord {
            owner: OWNER.to_owned(),
            reason,
            since: fleet.snapshot.now,
            leaving: nodes.iter().map(|index| fleet[*index].name().to_owned()).collect(),
            replacements: self.existing_replacements(&nodes, &outcome),
            delete_first,
            max_price,
        };
        let claims = nodes.iter().filter_map(|index| fleet[*index].claim);
        let annotations: Labels =
            claims.filter_map(|claim| drift::annotation_for_replacement(fleet.snapshot, claim)).collect();
        let new_claims = outcome
            .new_nodes
            .iter()
            .map(|node| PlannedNodeClaim::new(fleet.snapshot, node).annotated(&annotations).replacing(&record))
            .collect();
        let moves = outcome.on_existing_nodes.iter();
        let moves = moves.map(|(pod, index)| (pod.reference(), fleet[*index].name().to_owned())).collect();
        self.push(Command::Begin { targets: self.targets(&nodes), record, new_claims, moves, backoff });
        self.simulation = after;
        self.nominate(destinations(&outcome));
        self.begun.extend(nodes.into_iter().map(|index| (index, reason)));
        Ok(())
    }

    /// Each try taints a node and releases it again, so tries are spaced out. Provisioning taints nothing and goes on.
    fn check_claims_are_accepted(&self, outcome: &Outcome) -> Result<(), Blocker> {
        let snapshot = self.fleet.snapshot;
        for node in &outcome.new_nodes {
            if let Some(refused) = snapshot.refused_claims.get(node.option.pool.name())
                && let Some(wait) = refused.wait(snapshot)
            {
                return Err(Blocker::ClaimRefused { wait, cause: refused.cause.clone() });
            }
        }
        Ok(())
    }

    /// The claims that exist already and must be initialized first: those that were launched for these nodes in an
    /// earlier pass, and those in flight that their pods are planned onto.
    fn existing_replacements(&self, nodes: &[NodeIndex], outcome: &Outcome) -> Vec<String> {
        let mut names = BTreeSet::new();
        for record in nodes.iter().filter_map(|index| self.fleet[*index].disruption_record.as_ref()) {
            names.extend(record.replacements.iter().map(String::as_str));
        }
        let destinations = destinations(outcome).map(|index| &self.fleet[index]);
        names.extend(destinations.filter(|node| node.is_in_flight()).map(StateNode::name));
        names.into_iter().map(str::to_owned).collect()
    }

    pub fn push(&mut self, command: Command) {
        self.decision.commands.push(command);
    }

    pub fn block(&mut self, index: NodeIndex, cause: Blocker) {
        self.decision.blocked.push(Blocked { target: TargetNode::of(&self.fleet[index]), cause });
    }

    pub fn targets(&self, nodes: &[NodeIndex]) -> Vec<TargetNode> {
        nodes.iter().map(|index| TargetNode::of(&self.fleet[*index])).collect()
    }
}

/// The existing node of each pod that was placed on one.
pub fn destinations(outcome: &Outcome) -> impl Iterator<Item = NodeIndex> {
    outcome.on_existing_nodes.iter().map(|(_, index)| *index)
}
