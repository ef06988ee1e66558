//! Where every pod without a settled place is headed, before anything new is decided.

use crate::{
    api::records::DisruptionRecord,
    model::{
        Pod,
        fleet::{Fleet, NodeIndex, StateNode},
        pod::Owner,
    },
    plan::scheduling::{Outcome, Scheduler, Simulation},
};

/// A move that has begun and whose nodes are not being deleted yet.
pub struct InProgress<'a> {
    pub record: DisruptionRecord,
    pub indexes: Vec<NodeIndex>,
    /// Where its pods fit, and those that fit on no host.
    pub outcome: Outcome<'a>,
}

pub struct Baseline<'a> {
    pub simulation: Simulation<'a>,
    pub moves: Vec<InProgress<'a>>,
    /// For pending pods, and for those on nodes that are being deleted.
    pub outcome: Outcome<'a>,
}

/// The pods that a baseline places.
pub fn unsettled<'a>(fleet: &Fleet<'a>) -> Vec<&'a Pod> {
    let leaving =
        fleet.state_nodes.iter().filter(|state_node| state_node.is_leaving()).flat_map(StateNode::movable_pods);
    fleet.waiting.iter().copied().chain(leaving).collect()
}

impl<'a> Baseline<'a> {
    pub fn new(scheduler: &'a Scheduler<'a>) -> Self {
        let fleet = scheduler.fleet;
        let mut simulation = scheduler.simulation();
        let mut moves: Vec<InProgress> = Vec::new();
        let mut displaced = Vec::new();
        for (index, state_node) in
            fleet.state_nodes.iter().enumerate().filter(|(_, state_node)| state_node.is_leaving())
        {
            simulation.remove_node(index);
            match state_node.disruption_record.clone().filter(|_| !state_node.is_deleting()) {
                None => displaced.extend(state_node.movable_pods().filter(|pod| will_return(fleet, state_node, pod))),
                Some(record) => match moves.iter_mut().find(|known| known.record == record) {
                    Some(known) => known.indexes.push(index),
                    None => moves.push(InProgress { record, indexes: vec![index], outcome: Outcome::default() }),
                },
            }
        }
        // Seats come first, so that no other pod takes the room that was ordered for one.
        for InProgress { record, indexes, outcome } in &mut moves {
            let pods = indexes.iter().flat_map(|index| fleet[*index].movable_pods()).collect();
            let is_its_own = |index: NodeIndex| record.replacements.iter().any(|name| name == fleet[index].name());
            outcome.unplaced = simulation.place_reserved(pods, is_its_own, outcome);
        }
        let mut outcome = Outcome::default();
        let displaced = simulation.place_reserved(displaced, |_| true, &mut outcome);
        let waiting = fleet.waiting.iter().copied().filter(|pod| !is_preempting(fleet, pod));
        let waiting = simulation.place_reserved(waiting.collect(), |_| true, &mut outcome);
        let displaced = simulation.place_on_existing_nodes(displaced, &mut outcome);
        for InProgress { outcome, .. } in &mut moves {
            outcome.unplaced = simulation.place_on_existing_nodes(std::mem::take(&mut outcome.unplaced), outcome);
        }
        simulation.place([displaced, waiting].concat(), &mut outcome);
        Self { simulation, moves, outcome }
    }
}

/// No node is ordered for a pod that stalls the drain for good, or that nothing will create again.
fn will_return(fleet: &Fleet, state_node: &StateNode, pod: &Pod) -> bool {
    let snapshot = fleet.snapshot;
    let is_pinned = || snapshot.disruption_budgets.values().any(|budget| budget.never_allows && budget.guards(pod));
    pod.profile.owner != Owner::Nobody
        && (state_node.has_drain_deadline() || !(pod.is_protected(snapshot.now) || is_pinned()))
}

/// Whether kube-scheduler is already making room for the pod.
fn is_preempting(fleet: &Fleet, pod: &Pod) -> bool {
    let Some(nominated) = &pod.nominated else { return false };
    let index = fleet.state_nodes.iter().find(|state_node| state_node.node.is_some_and(|node| node.name == *nominated));
    let is_victim = |other: &&Pod| other.deleted.is_some() && other.profile.priority < pod.profile.priority;
    index.is_some_and(|index| !index.is_leaving() && index.pods.iter().any(is_victim))
}
