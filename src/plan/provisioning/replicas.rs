//! How far a static pool is from its `replicas`, and the nodes that bring a pool up to its size.

use std::collections::HashSet;

use super::{
    minimum::{self, PoolSize},
    takeover,
};
use crate::{
    api::{Meta, NodePool, records::Reason},
    model::{
        fleet::{Fleet, NodeIndex, StateNode},
        ownership,
    },
    plan::scheduling::{NewNode, Simulation},
};

/// The nodes that make up the pool's size. A node and its replacement count as one, and a node that is marked for
/// removal as surplus does not count.
pub fn counted(fleet: &Fleet, pool: &NodePool) -> Vec<NodeIndex> {
    let is_staying = |node: &StateNode| node.is_in(pool) && !node.is_deleting();
    let records = fleet.state_nodes.iter().filter(|node| is_staying(node)).flat_map(|node| &node.disruption_record);
    let replacements: HashSet<&str> = records.flat_map(|record| &record.replacements).map(String::as_str).collect();
    fleet.indexes_where(|node| is_staying(node) && !replacements.contains(node.name()) && !is_marked_as_surplus(node))
}

fn is_marked_as_surplus(node: &StateNode) -> bool {
    node.disruption_record.as_ref().is_some_and(|record| record.reason == Reason::Surplus)
}

/// Negative if the pool has too many nodes, and zero for a pool that is not static.
pub fn missing(fleet: &Fleet, pool: &NodePool) -> i64 {
    pool.spec.replicas.map_or(0, |replicas| replicas.saturating_sub(counted(fleet, pool).len() as i64))
}

/// Plans the nodes that the pool lacks beside those that are `planned`, up to `most`. If some cannot be launched, it also says why.
pub fn fill<'a>(
    simulation: &mut Simulation<'a>,
    fleet: &Fleet<'a>,
    pool: &'a NodePool,
    planned: &mut [NewNode<'a>],
    most: usize,
) -> (Vec<NewNode<'a>>, Option<String>) {
    let growth = planned.iter().filter(|node| !pool.is_static() && node.option.is_in(pool)).count();
    let wanted = to_launch(fleet, pool).saturating_sub(growth).min(most);
    simulation.launch_only(|option| option.is_in(pool));
    let mut size = PoolSize::staying(fleet, pool);
    planned.iter_mut().for_each(|node| size.add_spreading(simulation, node));
    let nodes: Vec<_> = std::iter::from_fn(|| size.launch_one(simulation)).take(wanted).collect();
    let problem = if nodes.len() < wanted { Some(simulation.explain_pool(pool)) } else { None };
    (nodes, problem)
}

/// How many nodes to launch. It is fewer than are missing if nodes that are marked as surplus can be kept after all, if
/// running servers have lost their claims and will get new ones, or if the pool is about to take nodes over.
pub fn to_launch<'a>(fleet: &Fleet<'a>, pool: &NodePool) -> usize {
    let returning = fleet.in_pool(pool).filter(|node| !node.is_deleting() && is_marked_as_surplus(node)).count();
    let lacking = usize::try_from(missing(fleet, pool)).unwrap_or_default().saturating_sub(returning);
    let lacking = lacking.max(minimum::missing(fleet, pool));
    let lacking = lacking - ownership::awaiting_claims(fleet.snapshot, pool).take(lacking).count();
    let is_taken_over =
        |node: &&StateNode<'a>| takeover::pool_for(fleet, node).is_some_and(|it| it.name() == pool.name());
    lacking - fleet.state_nodes.iter().filter(is_taken_over).take(lacking).count()
}
