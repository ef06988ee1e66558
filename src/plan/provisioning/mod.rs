//! Which nodes to launch for the pods that have none, and for static pools.

pub mod baseline;
mod nominations;
pub mod planned_claim;
pub mod replicas;
pub mod takeover;

use std::{collections::HashMap, sync::Arc};

use self::{baseline::Baseline, planned_claim::PlannedNodeClaim};
use super::scheduling::{Scheduler, Simulation, UnschedulableReason};
use crate::{
    api::NodePool,
    model::{Pod, Snapshot, fleet::Fleet, pod::PodRef},
};

const MOST_REPLICAS_AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Provision {
    pub claims: Vec<PlannedNodeClaim>,
    /// The pods that get no node, and why.
    pub refused: Vec<(PodRef, Arc<[UnschedulableReason]>)>,
    /// Static pools that cannot reach their replicas, and why.
    pub short: Vec<(Arc<NodePool>, String)>,
    /// Pending pods whose nomination is to be withdrawn.
    pub stale_nominations: Vec<PodRef>,
}

pub fn plan(snapshot: &Snapshot) -> Provision {
    let fleet = Fleet::new(snapshot);
    let pods = baseline::unsettled(&fleet);
    let static_pools = || snapshot.pools.values().filter(|pool| replicas::to_launch(&fleet, pool) > 0);
    if pods.is_empty() && static_pools().next().is_none() {
        return Provision::default();
    }
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, mut outcome, .. } = Baseline::new(&scheduler);
    let stale_nominations = nominations::stale(&fleet, &outcome);
    let mut short = Vec::new();
    let mut filling = simulation.clone();
    for pool in static_pools() {
        let (nodes, problem) = replicas::fill(&mut filling, &fleet, pool, MOST_REPLICAS_AT_ONCE);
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
    Provision {
        claims: outcome.new_nodes.iter().map(|node| PlannedNodeClaim::new(snapshot, node)).collect(),
        refused,
        short,
        stale_nominations,
    }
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
