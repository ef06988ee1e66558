//! Which nodes to replace or remove, and what keeps the others in place.
//!
//! Every reason shares one path: check the budget, claim the node, launch replacements, wait until they are
//! initialized, check again, delete the claim. The move's record on the Node is all the state that there is.

mod empty;
mod progress;
pub mod refusal;
pub mod rollout;

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    Snapshot,
    baseline::{self, Baseline},
    budget,
    fleet::{Fleet, Member},
    order::Order,
    schedule::{Outcome, Scheduler, Trial},
};
use crate::api::{
    Meta, NodePool,
    records::{Move, OWNER, Reason},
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
    /// Claim the nodes, then create the orders, whose names join the record's replacements.
    Begin { targets: Vec<Target>, record: Move, orders: Vec<Order> },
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
    let fleet = Fleet::new(snapshot);
    let (drifted, idle) = (rollout::candidates(&fleet), empty::candidates(&fleet));
    if drifted.is_empty() && idle.is_empty() && fleet.members.iter().all(|member| member.our_move.is_none()) {
        return Disruption::default();
    }
    let mut pods = baseline::unsettled(&fleet);
    pods.extend(drifted.iter().flat_map(|host| fleet.members[*host].movable_pods()));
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
    planner.roll_out(&drifted);
    planner.remove_empty(&idle);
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

    fn budget_left(&self, pool: &NodePool, reason: Reason) -> usize {
        let members = &self.fleet.members;
        let taken = self.taken.keys().filter(|host| members[**host].is_in(pool) && members[**host].is_serving());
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

    fn begin(&mut self, hosts: &[usize], reason: Reason, outcome: &Outcome<'a>, delete_first: bool) {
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
            delete_first,
        };
        let orders = outcome.new_nodes.iter().map(Order::new).collect();
        self.decided.steps.push(Step::Begin { targets: self.targets(hosts), record, orders });
        self.shielded.extend(receivers);
        self.taken.extend(hosts.iter().map(|host| (*host, reason)));
    }
}
