//! Which nodes to launch for the pods that have none, for buffers, and for the pools that are below their size.

pub mod baseline;
pub mod buffers;
pub mod failed_launch;
mod gangs;
pub mod minimum;
mod nominations;
pub mod planned_claim;
mod pool_annotation;
mod purchase;
pub mod replicas;
pub mod returning_demand;
pub mod scheduler_queue;
pub mod takeover;

use std::{collections::HashMap, sync::Arc};

pub use pool_annotation::PoolAnnotation;

use self::{baseline::Baseline, buffers::BufferRoom, planned_claim::PlannedNodeClaim};
use super::{
    capacity::{extended, overlay::Overlays},
    scheduling::{Scheduler, Simulation, UnschedulableReason, overhead},
};
use crate::{
    api::{
        CapacityBuffer, NodeOverlay, NodePool,
        capacity_buffer::BufferStatus,
        names::annotation,
        node_overlay::OverlayStatus,
        spending_records::{ExtendedResourceRecord, OverheadRecord},
    },
    model::{
        Pod, Snapshot,
        fleet::Fleet,
        pod::{Nomination, PodRef},
    },
};

const MOST_REPLICAS_AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Provision {
    pub claims: Vec<PlannedNodeClaim>,
    /// What the pools have learned. It is stored before the claims.
    pub annotations: Vec<PoolAnnotation>,
    /// The pods that get no node, and why.
    pub refused: Vec<(PodRef, Arc<[UnschedulableReason]>)>,
    /// The pools that cannot reach their replicas or their minimum size, and why.
    pub short: Vec<(Arc<NodePool>, String)>,
    /// Pending pods whose nomination is to be withdrawn.
    pub stale_nominations: Vec<Nomination>,
    /// The statuses that differ from the stored ones.
    pub buffers: Vec<(Arc<CapacityBuffer>, BufferStatus)>,
    pub overlays: Vec<(Arc<NodeOverlay>, OverlayStatus)>,
}

pub fn plan(snapshot: &Snapshot) -> Provision {
    let (mut provision, failed_launches) = plan_once(snapshot);
    if !failed_launches.is_empty() {
        // A launch that is found to have failed holds back the very next one.
        let mut informed = snapshot.clone();
        for annotation in &failed_launches {
            annotation.apply(&mut informed);
        }
        (provision, _) = plan_once(&informed);
        provision.annotations.extend(failed_launches);
    }
    let overlays = Overlays::new(snapshot);
    provision.overlays = snapshot.overlays.values().map(|it| (it.clone(), overlays.status(it))).collect();
    provision.overlays.retain(|(overlay, status)| overlay.status.as_ref() != Some(status));
    provision
}

/// Also returns the changes to the records of failed launches, which the plan does not know of yet.
fn plan_once(snapshot: &Snapshot) -> (Provision, Vec<PoolAnnotation>) {
    let fleet = Fleet::new(snapshot);
    let mut annotations = snapshot.pools.values().flat_map(|pool| learned_by(&fleet, pool)).collect::<Vec<_>>();
    let pods = baseline::unsettled(&fleet);
    let pools_to_fill = || snapshot.pools.values().filter(|pool| replicas::to_launch(&fleet, pool) > 0);
    if pods.is_empty() && snapshot.buffers.is_empty() && pools_to_fill().next().is_none() {
        return (Provision { annotations, ..Provision::default() }, failed_launch::records(&fleet, &[]));
    }
    let scheduler = Scheduler::new(&fleet, &pods);
    let baseline = Baseline::new(&scheduler);
    let rooms = BufferRoom::all(&fleet, &baseline).into_iter();
    let mut buffers: Vec<_> = rooms.map(|room| (room.buffer.object.clone(), room.status(&fleet))).collect();
    buffers.retain(|(buffer, status)| buffer.status.as_ref() != Some(status));
    let Baseline { simulation, mut outcome, in_progress, .. } = baseline;
    failed_launch::try_one_server_at_a_time(snapshot, &mut outcome.new_nodes);
    annotations.extend(returning_demand::paying_twice(&fleet, &outcome.new_nodes));
    let stale_nominations = nominations::stale(&fleet, &outcome);
    let mut short = Vec::new();
    let mut filling = simulation.clone();
    for pool in pools_to_fill() {
        let (nodes, problem) =
            replicas::fill(&mut filling, &fleet, pool, &mut outcome.new_nodes, MOST_REPLICAS_AT_ONCE);
        outcome.new_nodes.extend(nodes);
        if let Some(problem) = problem {
            short.push((pool.clone(), problem));
        }
    }
    let mut refused = Vec::new();
    for (pods, reasons) in explain_alike(&simulation, &outcome.unplaced) {
        let reasons = Arc::from(reasons);
        refused.extend(pods.iter().map(|pod| (pod.reference(), Arc::clone(&reasons))));
    }
    let claims = PlannedNodeClaim::all(snapshot, &outcome.new_nodes);
    let provision = Provision { claims, annotations, refused, short, stale_nominations, buffers, overlays: Vec::new() };
    (provision, failed_launch::records(&fleet, &in_progress))
}

/// The changes to what the pool has learned from its nodes.
fn learned_by(fleet: &Fleet, pool: &NodePool) -> impl Iterator<Item = PoolAnnotation> + use<> {
    let overhead = Some(overhead::learn(fleet, pool)).filter(|it| *it != OverheadRecord::of(pool));
    let overhead = overhead.map(|it| PoolAnnotation::new(pool, annotation::OVERHEAD, (!it.is_empty()).then_some(it)));
    let extended = Some(extended::learn(fleet, pool)).filter(|it| *it != ExtendedResourceRecord::of(pool));
    let extended =
        extended.map(|it| PoolAnnotation::new(pool, annotation::EXTENDED_RESOURCES, (!it.is_empty()).then_some(it)));
    overhead.into_iter().chain(extended)
}

/// Groups the pods that get no node for the same reasons, in the order in which they come. No group is empty.
pub fn explain_alike<'a>(
    simulation: &Simulation<'a>,
    unplaced: &[&'a Pod],
) -> Vec<(Vec<&'a Pod>, Vec<UnschedulableReason>)> {
    let mut groups = Vec::new();
    let mut positions = HashMap::new();
    for &pod in unplaced {
        // The shape leaves out extended resources and DRA, which the profile has.
        let position = *positions.entry((pod.shape(), pod.profile_key())).or_insert(groups.len());
        if position == groups.len() {
            groups.push((Vec::new(), simulation.explain(pod)));
        }
        groups[position].0.push(pod);
    }
    groups
}
