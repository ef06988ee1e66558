//! What it costs to evict a node's pods, in money, so that it can be weighed against a saving.
//!
//! A pod's time is valued at its share of its node, at the best price that its pool has for that much room.

use std::time::Duration;

use super::{paid_time, pass::Pass};
use crate::{
    api::{Price, span},
    model::{
        Pod, Snapshot,
        amounts::{CPU, MEMORY, PODS},
        billing::{self, HOUR},
        fleet::StateNode,
    },
};

/// Where demand comes and goes, a node is soon needed again or runs empty by itself. There, every eviction counts as
/// this much of the pod's time.
const RESTART: Duration = HOUR.saturating_mul(2);
/// Pods that have run this long are not the kind that comes and goes.
const SETTLED: Duration = HOUR.saturating_mul(24);

pub fn of(pass: &Pass, node: &StateNode) -> Price {
    let snapshot = pass.fleet.snapshot;
    let restart = if has_changing_demand(snapshot, node) { RESTART } else { Duration::ZERO };
    if restart.is_zero() && !node.runs_jobs() {
        return Price::default();
    }
    let price = best_price(pass, node);
    let of_pod = |pod: &Pod| {
        let lost_work = if pod.profile.is_job { age(snapshot, pod) } else { Duration::ZERO };
        billing::over(price, restart + lost_work).times(share(node, pod))
    };
    node.movable_pods().map(of_pod).sum()
}

/// The least that the node's pool would pay an hour for as much room.
pub fn best_price(pass: &Pass, node: &StateNode) -> Price {
    pass.simulation().least_price_among(|option| node.is_in(option.pool), node.allocatable())
}

pub fn has_changing_demand(snapshot: &Snapshot, node: &StateNode) -> bool {
    paid_time::is_used_by(snapshot, node) && !has_settled(snapshot, node)
}

pub fn has_settled(snapshot: &Snapshot, node: &StateNode) -> bool {
    age_of_services(snapshot, node) >= SETTLED
}

/// How long the node's pods have run on average, the larger counting for more. A job counts as new, as its age says
/// that it is nearer to its end, and not that it will stay.
pub fn age_of_services(snapshot: &Snapshot, node: &StateNode) -> Duration {
    let all: f64 = node.movable_pods().map(|pod| share(node, pod)).sum();
    let services = node.movable_pods().filter(|pod| !pod.profile.is_job);
    let seconds: f64 = services.map(|pod| share(node, pod) * age(snapshot, pod).as_secs_f64()).sum();
    Duration::try_from_secs_f64(seconds / all).unwrap_or_default()
}

fn age(snapshot: &Snapshot, pod: &Pod) -> Duration {
    pod.started.map(|start| span::between(start, snapshot.now)).unwrap_or_default()
}

/// The pod's share of whichever resource of the node it takes the most of.
fn share(node: &StateNode, pod: &Pod) -> f64 {
    let allocatable = node.allocatable();
    let shares = [CPU, MEMORY, PODS].map(|it| pod.requests[it] as f64 / allocatable[it].max(1) as f64);
    shares.into_iter().fold(0.0, f64::max).min(1.0)
}
