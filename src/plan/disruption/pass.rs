//! One pass of disruption planning. Methods see what earlier ones have decided only through this.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use super::{Blocked, Blocker, Command, Decision, TargetNode, budget, method::daemon_sets, paid_time::Holds};
use crate::{
    api::{
        Labels, Meta, NodePool, Price,
        node_pool::BudgetReason,
        records::{ConsolidationBackoff, DisruptionRecord, OWNER, Reason},
    },
    model::{
        Pod,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        capacity::overlay::Overlays,
        nodeclaim::drift,
        provisioning::{minimum::PoolSize, planned_claim::PlannedNodeClaim, scheduler_queue::SchedulerQueue},
        scheduling::{Outcome, Scheduler, Simulation},
    },
};

pub struct Pass<'a> {
    pub fleet: &'a Fleet<'a>,
    /// Where the pods go that provisioning is about to launch nodes for.
    pub pending: Outcome<'a>,
    pub holds: Holds,
    pub overlays: &'a Overlays<'a>,
    /// By the name of the pool, with every disruption so far carried out.
    sizes: BTreeMap<&'a str, PoolSize<'a>>,
    /// The nodes that have waited long enough for a pending pod, each with that pod.
    timed_out: BTreeMap<NodeIndex, &'a Pod>,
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
    pub fn new(scheduler: &'a Scheduler<'a>, simulation: Simulation<'a>, pending: Outcome<'a>) -> Self {
        let fleet = scheduler.fleet;
        let queue = LazyCell::new(|| SchedulerQueue::of(fleet));
        let (mut nominated, mut timed_out) = (HashSet::new(), BTreeMap::new());
        for &(pod, index) in &pending.on_existing_nodes {
            if queue.has_timed_out(pod, &fleet[index]) {
                timed_out.insert(index, pod);
            } else {
                nominated.insert(index);
            }
        }
        let sizes = fleet.snapshot.pools.values().map(|pool| (pool.name(), PoolSize::serving(fleet, pool))).collect();
        let mut holds = Holds::new(fleet);
        holds.give_way_to(&pending.unplaced, fleet, &simulation);
        Self {
            fleet,
            pending,
            holds,
            overlays: &scheduler.overlays,
            sizes,
            timed_out,
            simulation,
            nominated,
            begun: BTreeMap::new(),
            decision: Decision::default(),
        }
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

    /// For one of the snapshot's pools.
    pub fn size_of(&self, pool: &NodePool) -> &PoolSize<'a> {
        &self.sizes[pool.name()]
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
        let mut annotations: Labels =
            claims.filter_map(|claim| drift::annotation_for_replacement(fleet.snapshot, claim)).collect();
        annotations.extend(nodes.iter().filter_map(|index| daemon_sets::annotation_for_replacement(&fleet[*index])));
        let new_claims = outcome
            .new_nodes
            .iter()
            .map(|node| PlannedNodeClaim::new(fleet.snapshot, node).annotated(&annotations).replacing(&record))
            .collect();
        let moves = outcome.on_existing_nodes.iter().filter(|(pod, _)| !pod.is_virtual());
        let moves = moves.map(|(pod, index)| (pod.reference(), fleet[*index].name().to_owned())).collect();
        self.push(Command::Begin { targets: self.targets(&nodes), record, new_claims, moves, backoff });
        self.simulation = after;
        for size in self.sizes.values_mut() {
            nodes.iter().for_each(|index| size.remove(&fleet[*index]));
            outcome.new_nodes.iter().for_each(|node| size.add(node));
        }
        let timed_out = nodes.iter().filter_map(|index| Some((&fleet[*index], self.timed_out.get(index)?)));
        self.decision.timed_out.extend(timed_out.map(|(node, pod)| (TargetNode::of(node), pod.reference())));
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
