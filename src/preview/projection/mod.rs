//! Where the controller would take the cluster if its pods stayed as they are.
//!
//! The planner is asked again and again, and each of its decisions is carried out at once on a copy of the snapshot.
//! Every launch succeeds, and every pod goes where it was planned to go.

mod launch;
mod waits;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

pub use launch::initialize;

use crate::{
    api::{Meta, records::Reason},
    model::{Pod, Snapshot, fleet::Fleet, pod::PodRef},
    plan::{
        disruption::{self, Blocked, Command, Decision, TargetNode, mark},
        provisioning::{
            self,
            baseline::{self, Baseline},
            planned_claim::PlannedNodeClaim,
        },
        scheduling::Scheduler,
    },
};

/// A round takes time in proportion to the pods, so this bounds the time on a large cluster. Effort is counted and not
/// timed, so that the answer is the same on every machine.
const MOST_PODS_IN_ALL_ROUNDS: usize = 2_000_000;
/// Enough for every node to be replaced and then consolidated more than once, one at a time.
const MOST_ROUNDS_PER_NODE: usize = 5;
const FEWEST_ROUNDS: usize = 30;

#[derive(Clone)]
pub struct Projection {
    /// The cluster in the end.
    pub snapshot: Snapshot,
    /// The nodes that go, by the name of their claim.
    pub departures: BTreeMap<String, Departure>,
    /// `false` if the planner still had work to do when the effort was used up.
    pub has_ended: bool,
    /// The nodes that are due in the end, and stay.
    pub blocked: Vec<Blocked>,
    launched: usize,
}

#[derive(Clone, Copy)]
pub struct Departure {
    pub reason: Reason,
    /// Whether a server was launched for its pods.
    pub is_replaced: bool,
}

/// `on_round` sees the cluster after each round of decisions.
pub fn of(start: &Snapshot, on_round: impl Fn(&Snapshot)) -> Projection {
    let mut projection = Projection {
        snapshot: waits::skipped(start),
        departures: BTreeMap::new(),
        has_ended: false,
        blocked: Vec::new(),
        launched: 0,
    };
    projection.finish_what_has_begun();
    let by_nodes = MOST_ROUNDS_PER_NODE * (start.claims.len() + Fleet::new(start).waiting.len());
    let rounds = by_nodes.min(MOST_PODS_IN_ALL_ROUNDS / start.pods.len().max(1)).max(FEWEST_ROUNDS);
    for _ in 0..rounds {
        let has_provisioned = projection.provision();
        if !projection.disrupt() && !has_provisioned {
            projection.has_ended = true;
            break;
        }
        on_round(&projection.snapshot);
    }
    projection
}

impl Projection {
    fn finish_what_has_begun(&mut self) {
        let before = self.snapshot.clone();
        let fleet = Fleet::new(&before);
        let deleting = fleet.state_nodes.iter().filter(|node| node.claim.is_some() && node.is_deleting());
        self.delete(deleting.map(|node| node.name()));
        let in_flight = fleet.state_nodes.iter().filter(|node| node.is_in_flight() && !node.is_deleting());
        initialize(&mut self.snapshot, in_flight.map(|node| node.name()));
    }

    /// Returns whether anything changed.
    fn provision(&mut self) -> bool {
        let planned = provisioning::plan(&self.snapshot).claims;
        let has_launched = !planned.is_empty();
        self.launch(planned);
        let before = self.snapshot.clone();
        let fleet = Fleet::new(&before);
        if fleet.waiting.is_empty() {
            return has_launched;
        }
        let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
        let placed = Baseline::new(&scheduler).outcome.on_existing_nodes;
        for (pod, index) in &placed {
            self.bind(&pod.reference(), fleet[*index].name());
        }
        has_launched || !placed.is_empty()
    }

    /// Returns whether anything changed.
    fn disrupt(&mut self) -> bool {
        let Decision { commands, blocked, .. } = disruption::plan(&self.snapshot);
        self.blocked = blocked;
        let has_work = !commands.is_empty();
        let mut new_claims = Vec::new();
        let mut leaving = Vec::new();
        let mut depart = |targets: Vec<TargetNode>, departure| {
            leaving.extend(targets.into_iter().map(|target| (target.claim, departure)));
        };
        let mut others = Vec::new();
        for command in commands {
            match command {
                Command::Begin { targets, record, new_claims: planned, moves, .. } => {
                    let is_replaced = !planned.is_empty() || !record.replacements.is_empty();
                    depart(targets, Departure { reason: record.reason, is_replaced });
                    new_claims.extend(planned);
                    for (pod, node) in moves {
                        self.bind(&pod, &node);
                    }
                }
                Command::Finish { targets, record } => {
                    depart(targets, Departure { reason: record.reason, is_replaced: !record.replacements.is_empty() });
                }
                Command::Delete { claim, reason, .. } => others.push((claim, reason)),
                Command::Release { targets, discard, .. } => {
                    self.release(&targets);
                    others.extend(discard.into_iter().map(|claim| (claim, Reason::Empty)));
                }
            }
        }
        leaving.extend(others.into_iter().map(|(claim, reason)| (claim, Departure { reason, is_replaced: false })));
        self.launch(new_claims);
        self.delete(leaving.iter().map(|(claim, _)| claim.as_str()));
        self.departures.extend(leaving);
        has_work
    }

    fn launch(&mut self, planned: Vec<PlannedNodeClaim>) {
        let mut pods_by_claim = BTreeMap::new();
        for planned in planned {
            let pods = planned.pods.clone();
            // A projection may go on from the end of another, whose names are taken.
            let mut claim = loop {
                self.launched += 1;
                let claim = planned.clone().into_claim(&format!("new-{}", self.launched));
                if !self.snapshot.claims.contains_key(claim.name()) && !self.snapshot.nodes.contains_key(claim.name()) {
                    break claim;
                }
            };
            claim.metadata.creation_timestamp = Some(self.snapshot.now.into());
            pods_by_claim.insert(claim.name().to_owned(), pods);
            self.snapshot.claims.insert(claim.name().to_owned(), Arc::new(claim));
        }
        initialize(&mut self.snapshot, pods_by_claim.keys().map(String::as_str));
        for (claim, pods) in &pods_by_claim {
            for pod in pods {
                self.bind(pod, claim);
            }
        }
    }

    /// `name` is that of a claim, or of a Node that has none.
    fn bind(&mut self, pod: &PodRef, name: &str) {
        let snapshot = &mut self.snapshot;
        let node = snapshot.claims.get(name).and_then(|claim| snapshot.node_of(claim));
        let node = Some(node.map_or(name, |node| &node.name).to_owned());
        if let Some(pod) = snapshot.pods.get_mut(&pod.key()) {
            let running = Pod { node, nominated: None, unschedulable: false, running: true, ..Pod::clone(pod) };
            *pod = Arc::new(running);
        }
    }

    fn release(&mut self, targets: &[TargetNode]) {
        for target in targets {
            if let Some(node) = self.snapshot.nodes.get_mut(&target.node) {
                let edit = mark::release(node);
                edit.apply_to(Arc::make_mut(node));
            }
        }
    }

    /// The pods that are still on these nodes become pending.
    fn delete<'a>(&mut self, claims: impl Iterator<Item = &'a str>) {
        let snapshot = &mut self.snapshot;
        let mut nodes = HashSet::new();
        for claim in claims.filter_map(|name| snapshot.claims.remove(name)).collect::<Vec<_>>() {
            if let Some(name) = snapshot.node_of(&claim).map(|node| node.name.clone()) {
                snapshot.nodes.remove(&name);
                nodes.insert(name);
            }
            if let Some(id) = claim.server_id() {
                snapshot.servers.remove(&id);
            }
        }
        for (key, pod) in &snapshot.pods.clone() {
            if !pod.node.as_ref().is_some_and(|node| nodes.contains(node)) {
                continue;
            } else if pod.needs_another_node() {
                let pending = Pod { node: None, deleted: None, unschedulable: true, ..Pod::clone(pod) };
                snapshot.pods.insert(key.clone(), Arc::new(pending));
            } else {
                snapshot.pods.remove(key);
            }
        }
    }
}
