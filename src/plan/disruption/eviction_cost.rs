//! What it costs to evict a node's pods, in money, so that it can be weighed against a saving.
//!
//! A pod's time is valued at its share of its node's price.

use std::time::Duration;

use super::paid_time;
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

pub fn of(snapshot: &Snapshot, node: &StateNode) -> Price {
    let price = node.price(snapshot).unwrap_or_default();
    let restart = if paid_time::is_used_by(snapshot, node) { RESTART } else { Duration::ZERO };
    let of_pod = |pod: &Pod| {
        let lost_work = if pod.profile.is_job { age(snapshot, pod) } else { Duration::ZERO };
        billing::over(price, restart + lost_work).times(share(node, pod))
    };
    node.movable_pods().map(of_pod).sum()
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
    let allocatable = node.node.map(|node| node.allocatable).unwrap_or_default();
    let shares = [CPU, MEMORY, PODS].map(|it| pod.requests[it] as f64 / allocatable[it].max(1) as f64);
    shares.into_iter().fold(0.0, f64::max).min(1.0)
}
