//! Where pending pods, the pods of departing nodes and the buffers' virtual pods will go.
//!
//! Provisioning and disruption both start from here.

use super::{buffers, returning_demand};
use crate::{
    api::records::DisruptionRecord,
    model::{
        Pod, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
        pod::Owner,
        workload::{self, Workloads},
    },
    plan::scheduling::{Outcome, Scheduler, Simulation},
};

/// A disruption that has begun and whose nodes are not being deleted yet.
pub struct InProgress<'a> {
    pub record: DisruptionRecord,
    pub indexes: Vec<NodeIndex>,
    /// Where its pods fit, and those that fit on no existing node.
    pub outcome: Outcome<'a>,
}

pub struct Baseline<'a> {
    pub simulation: Simulation<'a>,
    pub in_progress: Vec<InProgress<'a>>,
    /// The places of pending pods, and of those on nodes that are being deleted.
    pub outcome: Outcome<'a>,
    /// The places of virtual pods, but for those on the new nodes of `outcome`.
    pub buffered: Outcome<'a>,
}

/// The pods that a baseline places: the pending and the virtual ones, and those of nodes that are being disrupted or deleted.
pub fn unsettled<'a>(fleet: &'a Fleet<'a>) -> Vec<&'a Pod> {
    let leaving = fleet.state_nodes.iter().filter(|node| node.is_leaving()).flat_map(StateNode::movable_pods);
    fleet.waiting.iter().copied().chain(leaving).chain(fleet.virtual_pods()).collect()
}

impl<'a> Baseline<'a> {
    pub fn new(scheduler: &'a Scheduler<'a>) -> Self {
        let fleet = scheduler.fleet;
        let mut simulation = scheduler.simulation();
        let mut in_progress: Vec<InProgress> = Vec::new();
        let mut displaced = Vec::new();
        for (index, node) in fleet.indexed().filter(|(_, node)| node.is_leaving()) {
            simulation.remove_node(index);
            match &node.disruption_record {
                Some(record) if !node.is_deleting() => match in_progress.iter_mut().find(|it| it.record == *record) {
                    Some(known) => known.indexes.push(index),
                    None => in_progress.push(InProgress {
                        record: record.clone(),
                        indexes: vec![index],
                        outcome: Outcome::default(),
                    }),
                },
                _ => displaced.extend(node.movable_pods().filter(|pod| will_return(fleet, node, pod))),
            }
        }
        // Reservations come first, so that no pod takes the room that was launched for another.
        for InProgress { record, indexes, outcome } in &mut in_progress {
            let pods = indexes.iter().flat_map(|index| fleet[*index].movable_pods()).collect();
            let is_its_replacement =
                |index: NodeIndex| record.replacements.iter().any(|name| name == fleet[index].name());
            outcome.unplaced = simulation.place_reserved(pods, is_its_replacement, outcome);
        }
        let mut outcome = Outcome::default();
        let displaced = simulation.place_reserved(displaced, |_| true, &mut outcome);
        let waiting = fleet.waiting.iter().copied().filter(|pod| !is_preempting(fleet, pod));
        let waiting = simulation.place_reserved(waiting.collect(), |_| true, &mut outcome);
        let displaced = simulation.place_on_existing_nodes(displaced, &mut outcome);
        for InProgress { outcome, .. } in &mut in_progress {
            outcome.unplaced = simulation.place_on_existing_nodes(std::mem::take(&mut outcome.unplaced), outcome);
        }
        let (mut placed, buffered) = buffers::place_with(&mut simulation, fleet, [displaced, waiting].concat());
        placed.on_existing_nodes.splice(..0, outcome.on_existing_nodes);
        let mut outcome = placed;
        returning_demand::size_for_growth(fleet, &mut simulation, &mut outcome.new_nodes);
        Self { simulation, in_progress, outcome, buffered }
    }
}

/// No node is launched for a pod that blocks the drain forever, or that nothing will create again.
fn will_return(fleet: &Fleet, state_node: &StateNode, pod: &Pod) -> bool {
    let snapshot = fleet.snapshot;
    let is_never_evictable = || {
        snapshot.disruption_budgets.values().any(|budget| budget.never_allows && budget.guards(pod))
            && !workload::moves_by_restart(snapshot, pod)
    };
    pod.profile.owner != Owner::Nobody
        && !has_successor(snapshot, pod)
        && (state_node.has_drain_deadline() || !(pod.is_protected(snapshot.now) || is_never_evictable()))
}

/// The new pod of a single replica that is being rolled out is planned for in the old one's place.
fn has_successor(snapshot: &Snapshot, pod: &Pod) -> bool {
    let Some(name) = &pod.profile.workload else { return false };
    workload::deployment(snapshot, name)
        .is_some_and(|deployment| deployment.template.replicas == 1 && deployment.is_rolling_out)
        && Workloads::named(snapshot, [name]).staying(name).any(|other| other.node != pod.node)
}

/// Whether kube-scheduler is already making room for the pod.
fn is_preempting(fleet: &Fleet, pod: &Pod) -> bool {
    let Some(nominated) = &pod.nominated else { return false };
    let target =
        fleet.state_nodes.iter().find(|state_node| state_node.node.is_some_and(|node| node.name == *nominated));
    let is_victim = |other: &&Pod| other.deleted.is_some() && other.profile.priority < pod.profile.priority;
    target.is_some_and(|target| !target.is_leaving() && target.pods.iter().any(is_victim))
}
