//! What a cluster would cost under zimmerer, before it is installed. The JSON form is part of the public contract.

mod assumptions;
mod obstacles;
mod pools;
#[cfg(test)]
mod tests;
mod wider;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::{obstacles::Obstacle, wider::WiderChoice};
use super::projection::{self, Projection};
use crate::{
    api::{Price, WorkloadName},
    model::{
        Amounts, Snapshot,
        billing::Tariff,
        fleet::{Fleet, StateNode},
    },
    plan::scheduling::runs_on,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub currency: String,
    pub before: FleetReport,
    pub after: FleetReport,
    pub saving: Tariff,
    /// Of the monthly cost.
    pub saving_percent: f64,
    pub wider_choices: Vec<WiderChoice>,
    /// Those on the most expensive nodes come first.
    pub obstacles: Vec<Obstacle>,
    /// The monthly cost if none of the obstacles stood in the way.
    pub monthly_without_obstacles: Price,
    pub assumptions: Vec<String>,
}

#[derive(Serialize)]
pub struct FleetReport {
    /// Of the nodes whose price is known.
    #[serde(flatten)]
    pub cost: Tariff,
    pub nodes: Vec<EstimatedNode>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EstimatedNode {
    pub name: String,
    pub role: NodeRole,
    pub server_type: Option<String>,
    pub location: Option<String>,
    /// `None` is unknown.
    pub cost: Option<Tariff>,
    /// Without those that every node has.
    pub pods: usize,
    #[serde(skip)]
    pub allocatable: Amounts,
    /// The number of pods and their requests. `None` stands for the pods that every node has.
    #[serde(skip)]
    pub workloads: BTreeMap<Option<WorkloadName>, (usize, Amounts)>,
}

/// Only workers change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeRole {
    Worker,
    ControlPlane,
    /// A Hetzner Cloud server that is not Ready, or whose price is unknown.
    Unmanaged,
    /// A dedicated machine, or one of another provider.
    NotCloud,
}

/// What is being worked out, and how many nodes that has come to so far.
pub type OnProgress<'a> = &'a (dyn Fn(&str, usize) + Sync);

/// `cluster` needs no classes, pools or claims. Its servers are all those of the project.
pub fn of(cluster: &Snapshot, on_progress: OnProgress) -> Estimate {
    let project = |start: &Snapshot, task: &str| projection::of(start, |now| on_progress(task, now.nodes.len()));
    let start = pools::installed(cluster);
    let end = project(&start, "consolidating");
    let (before, after) = (report(&start), report(&end.snapshot));
    let monthly = |projection: &Projection| report(&projection.snapshot).cost.monthly.min(after.cost.monthly);

    let obstacles = obstacles::of(&end.snapshot);
    let (wider_choices, monthly_without_obstacles) = std::thread::scope(|scope| {
        let without_obstacles = scope.spawn(|| match obstacles::lifted(&end.snapshot, &obstacles) {
            Some(lifted) => monthly(&project(&lifted, "pricing the obstacles")),
            None => after.cost.monthly,
        });
        let price = |widened: &Snapshot| monthly(&project(widened, "pricing wider choices"));
        let wider_choices = wider::priced(&end.snapshot, after.cost.monthly, price);
        (wider_choices, without_obstacles.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let saving = before.cost - after.cost;
    Estimate {
        currency: cluster.catalogue.currency.clone(),
        saving_percent: (1000.0 * saving.monthly.0 as f64 / before.cost.monthly.0.max(1) as f64).round() / 10.0,
        assumptions: assumptions::of(cluster, &start, &before, &end),
        before,
        after,
        saving,
        wider_choices,
        obstacles,
        monthly_without_obstacles,
    }
}

fn report(snapshot: &Snapshot) -> FleetReport {
    let fleet = Fleet::new(snapshot);
    let mut nodes: Vec<EstimatedNode> = fleet.state_nodes.iter().filter_map(|node| of_node(&fleet, node)).collect();
    nodes.sort_by(|one, other| {
        (one.role, &one.server_type, &one.name).cmp(&(other.role, &other.server_type, &other.name))
    });
    FleetReport { cost: nodes.iter().filter_map(|node| node.cost).sum(), nodes }
}

fn of_node(fleet: &Fleet, state_node: &StateNode) -> Option<EstimatedNode> {
    let snapshot = fleet.snapshot;
    let node = state_node.node?;
    let server = node.server_id.and_then(|id| snapshot.servers.get(&id)).map(|server| &**server);
    let state_node = &StateNode { server, ..state_node.clone() };
    let role = match state_node.claim {
        Some(_) => NodeRole::Worker,
        None if node.is_control_plane() => NodeRole::ControlPlane,
        None if node.server_id.is_some() => NodeRole::Unmanaged,
        None => NodeRole::NotCloud,
    };
    let mut workloads: BTreeMap<_, (usize, Amounts)> = BTreeMap::new();
    let mut add = |name, requests| {
        let (pods, sum) = workloads.entry(name).or_default();
        (*pods, *sum) = (*pods + 1, *sum + requests);
    };
    for pod in &state_node.pods {
        add((!pod.belongs_to_node()).then(|| pod.known_as()), pod.requests);
    }
    // A node that the projection has launched has no pods of DaemonSets, although their room is kept.
    if node.created == snapshot.now {
        for daemon in fleet.daemons().iter().filter(|daemon| runs_on(daemon, &node.labels, &node.taints)) {
            add(None, daemon.requests);
        }
    }
    Some(EstimatedNode {
        name: node.name.clone(),
        role,
        server_type: state_node.server_type().map(Into::into),
        location: state_node.location().map(Into::into),
        cost: state_node.tariff(snapshot),
        pods: state_node.pods.iter().filter(|pod| !pod.belongs_to_node()).count(),
        allocatable: node.allocatable,
        workloads,
    })
}
