//! Which nodes to replace or remove, and what keeps the others in place.
//!
//! Every reason shares one path: check the budget, claim the node, launch replacements, wait until they are
//! initialized, check again, delete the claim. The move's record on the Node is all the state that there is.

pub mod admission;
mod consolidate;
pub mod eligible;
mod empty;
mod progress;
pub mod refusal;
mod repair;
pub mod rollout;
mod setback;
pub mod surplus;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    Snapshot,
    baseline::{self, Baseline},
    budget, drift, expiry,
    fleet::{Fleet, Member},
    order::Order,
    schedule::{Outcome, Scheduler, Trial},
};
use crate::api::{
    Meta, NodePool, Price,
    records::{Attempt, Move, OWNER, Reason},
};

/// A node, as it was when the decision was made.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub claim: String,
    pub node: String,
    pub node_uid: String,
}

#[derive(Debug)]
pub enum Step {
    /// Note the attempt on its pool, claim the nodes, then create the orders, whose names join the record's replacements.
    Begin { targets: Vec<Target>, record: Move, orders: Vec<Order>, attempt: Option<(String, Attempt)> },
    /// Delete a claim without a move: it serves nothing yet, or it can wait no longer.
    Delete { claim: String, reason: Reason, cause: String },
    /// Delete the claims.
    Finish { targets: Vec<Target>, record: Move },
    /// Delete the replacements in `discard`, then give the nodes back.
    Release { targets: Vec<Target>, cause: String, discard: Vec<String> },
}

#[derive(Clone, Debug)]
pub struct Blocked {
    pub target: Target,
    pub cause: String,
    /// The node only waits for its turn.
    pub is_queued: bool,
}

#[derive(Debug, Default)]
pub struct Disruption {
    pub steps: Vec<Step>,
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
    trial: Trial<'a>,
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
    let is_overdue = |member: &&Member| !member.is_deleting() && expiry::is_overdue(snapshot, member);
    let overdue = fleet.members.iter().filter(is_overdue).map(|member| {
        let cause = "it has expired, and its terminationGracePeriod is running out".to_owned();
        Step::Delete { claim: member.name().to_owned(), reason: Reason::Expired, cause }
    });
    let steps: Vec<Step> = overdue.collect();
    // The next pass sees these deletions, and counts them against the budgets.
    if !steps.is_empty()
        || (candidates.iter().all(Vec::is_empty) && fleet.members.iter().all(|it| it.our_move.is_none()))
    {
        return Disruption { steps, blocked: Vec::new() };
    }
    let mut pods = baseline::unsettled(&fleet);
    pods.extend(candidates.iter().flatten().flat_map(|host| fleet.members[*host].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { trial, moves, outcome } = Baseline::new(&scheduler);
    let mut planner = Planner {
        fleet: &fleet,
        trial,
        shielded: outcome.on_hosts.iter().map(|(_, host)| *host).collect(),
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

impl Target {
    fn of(member: &Member) -> Self {
        let (node, node_uid) = member.node.map(|node| (node.name.clone(), node.uid.clone())).unwrap_or_default();
        Self { claim: member.name().to_owned(), node, node_uid }
    }
}

impl<'a> Planner<'a> {
    fn targets(&self, hosts: &[usize]) -> Vec<Target> {
        hosts.iter().map(|host| Target::of(&self.fleet.members[*host])).collect()
    }

    fn block(&mut self, host: usize, cause: impl ToString, is_queued: bool) {
        let target = Target::of(&self.fleet.members[host]);
        self.decided.blocked.push(Blocked { target, cause: cause.to_string(), is_queued });
    }

    /// `None` for a host whose move has begun already, or that has no pool, which is reported.
    fn pool_to_replace_from(&mut self, host: usize) -> Option<&'a NodePool> {
        let pool = self.fleet.members[host].pool;
        if pool.is_none() {
            self.block(host, "it has no NodePool to take a replacement from; delete the NodeClaim to remove it", false);
        }
        pool.filter(|_| !self.taken.contains_key(&host))
    }

    fn budget_left(&self, pool: &NodePool, reason: Reason) -> usize {
        let members = &self.fleet.members;
        // For every reason but repair, a node that is not Ready has been counted already.
        let adds_to_it = |member: &Member| member.is_serving() || (reason == Reason::Unhealthy && !member.is_leaving());
        let taken = self.taken.keys().filter(|host| members[**host].is_in(pool) && adds_to_it(&members[**host]));
        budget::allowed(self.fleet, pool, reason.budget()).saturating_sub(taken.count())
    }

    /// Whether the pool's budget has room for the host. If not, the host is reported as blocked.
    fn is_within_budget(&mut self, host: usize, pool: &NodePool, reason: Reason) -> bool {
        let has_room = self.budget_left(pool, reason) > 0;
        if !has_room {
            let is_queued = !self.taken.is_empty() || self.fleet.in_pool(pool).any(Member::is_leaving);
            let cause = format!("the disruption budget of NodePool {} allows no more now", pool.name());
            self.block(host, budget::problem(pool).unwrap_or(cause), is_queued);
        }
        has_room
    }

    fn begin(&mut self, hosts: &[usize], reason: Reason, outcome: &Outcome<'a>, terms: Terms) {
        let members = &self.fleet.members;
        let receivers: BTreeSet<usize> = outcome.on_hosts.iter().map(|(_, host)| *host).collect();
        let awaited = receivers.iter().map(|host| &members[*host]).filter(|member| member.is_in_flight());
        // A move that is extended keeps the replacements that it has.
        let earlier = hosts.iter().flat_map(|host| &members[*host].our_move).flat_map(|record| &record.replacements);
        let replacements: BTreeSet<&str> = earlier.map(String::as_str).chain(awaited.map(Member::name)).collect();
        let record = Move {
            owner: OWNER.to_owned(),
            reason,
            since: self.fleet.snapshot.now,
            leaving: hosts.iter().map(|host| members[*host].name().to_owned()).collect(),
            replacements: replacements.into_iter().map(str::to_owned).collect(),
            delete_first: terms.delete_first,
            affordable: terms.affordable,
        };
        let cures = hosts.iter().filter_map(|host| drift::cure(self.fleet.snapshot, members[*host].claim?)).collect();
        let orders = outcome.new_nodes.iter().map(|node| Order::new(node).annotated(&cures)).collect();
        self.decided.steps.push(Step::Begin { targets: self.targets(hosts), record, orders, attempt: terms.attempt });
        self.shielded.extend(receivers);
        self.taken.extend(hosts.iter().map(|host| (*host, reason)));
    }
}
