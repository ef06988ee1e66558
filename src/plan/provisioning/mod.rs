//! Which nodes to launch for the pods that have none, and for static pools.

pub mod baseline;
pub mod failed_launch;
pub mod minimum;
mod nominations;
pub mod planned_claim;
mod pool_annotation;
mod purchase;
pub mod replicas;
pub mod returning_demand;
pub mod takeover;

use std::{collections::HashMap, sync::Arc};

pub use pool_annotation::PoolAnnotation;

use self::{baseline::Baseline, planned_claim::PlannedNodeClaim};
use super::scheduling::{Scheduler, Simulation, UnschedulableReason, overhead};
use crate::{
    api::{NodePool, names::annotation, spending_records::OverheadRecord},
    model::{Pod, Snapshot, fleet::Fleet, pod::PodRef},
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
    pub stale_nominations: Vec<PodRef>,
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
    provision
}

/// Also returns the changes to the records of failed launches, which the plan does not know of yet.
fn plan_once(snapshot: &Snapshot) -> (Provision, Vec<PoolAnnotation>) {
    let fleet = Fleet::new(snapshot);
    let mut annotations = learned_overheads(&fleet);
    let pods = baseline::unsettled(&fleet);
    let pools_to_fill = || snapshot.pools.values().filter(|pool| replicas::to_launch(&fleet, pool) > 0);
    if pods.is_empty() && pools_to_fill().next().is_none() {
        return (Provision { annotations, ..Provision::default() }, failed_launch::records(&fleet, &[]));
    }
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, mut outcome, in_progress } = Baseline::new(&scheduler);
    failed_launch::try_one_server_at_a_time(snapshot, &mut outcome.new_nodes);
    annotations.extend(returning_demand::paying_twice(&fleet, &outcome.new_nodes));
    let stale_nominations = nominations::stale(&fleet, &outcome);
    let mut short = Vec::new();
    let mut filling = simulation.clone();
    for pool in pools_to_fill() {
        let (nodes, problem) = replicas::fill(&mut filling, &fleet, pool, &outcome.new_nodes, MOST_REPLICAS_AT_ONCE);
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
    let claims = outcome.new_nodes.iter().map(|node| PlannedNodeClaim::new(snapshot, node)).collect();
    (Provision { claims, annotations, refused, short, stale_nominations }, failed_launch::records(&fleet, &in_progress))
}

fn learned_overheads(fleet: &Fleet) -> Vec<PoolAnnotation> {
    let change = |pool: &Arc<NodePool>| {
        let learned = overhead::learn(fleet, pool);
        let is_new = learned != OverheadRecord::of(pool);
        is_new.then(|| PoolAnnotation::new(pool, annotation::OVERHEAD, Some(learned).filter(|it| !it.is_empty())))
    };
    fleet.snapshot.pools.values().filter_map(change).collect()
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
