//! How far a static pool is from its `replicas`.

use std::collections::HashSet;

use crate::{
    api::{NodePool, records::Reason},
    model::{
        fleet::{Fleet, StateNode},
        ownership,
    },
    plan::scheduling::{NewNode, Simulation},
};

/// The members that make up the pool's size. A node and its replacement count as one, and one that is claimed as
/// surplus as none.
pub fn counted(fleet: &Fleet, pool: &NodePool) -> Vec<usize> {
    let staying =
        || (0..fleet.state_nodes.len()).filter(|index| fleet[*index].is_in(pool) && !fleet[*index].is_deleting());
    let moves = staying().flat_map(|index| &fleet[index].disruption_record);
    let replacements: HashSet<&str> = moves.flat_map(|record| &record.replacements).map(String::as_str).collect();
    let is_surplus = |state_node: &StateNode| {
        state_node.disruption_record.as_ref().is_some_and(|record| record.reason == Reason::Surplus)
    };
    staying().filter(|index| !replacements.contains(fleet[*index].name()) && !is_surplus(&fleet[*index])).collect()
}

/// Negative if the pool has too many nodes, and zero for a pool that is not static.
pub fn missing(fleet: &Fleet, pool: &NodePool) -> i64 {
    pool.spec.replicas.map_or(0, |replicas| replicas.saturating_sub(counted(fleet, pool).len() as i64))
}

/// Orders the nodes that the pool lacks, up to `most`. If some cannot be had, also says why.
pub fn fill<'a>(
    simulation: &mut Simulation<'a>,
    fleet: &Fleet,
    pool: &NodePool,
    most: usize,
) -> (Vec<NewNode<'a>>, Option<String>) {
    let wanted = to_order(fleet, pool).min(most);
    simulation.order_only(|candidate| candidate.is_in(pool));
    let nodes: Vec<_> = std::iter::from_fn(|| simulation.order_bare()).take(wanted).collect();
    let shortage = (nodes.len() < wanted).then(|| simulation.explain_bare(pool));
    (nodes, shortage)
}

/// The nodes to order. Those claimed as surplus are given back before any is, and those without a claim get one.
pub fn to_order(fleet: &Fleet, pool: &NodePool) -> usize {
    let claimed = fleet
        .in_pool(pool)
        .filter(|state_node| !state_node.is_deleting())
        .flat_map(|state_node| &state_node.disruption_record);
    let returning = claimed.filter(|record| record.reason == Reason::Surplus).count();
    let lacking = usize::try_from(missing(fleet, pool)).unwrap_or_default().saturating_sub(returning);
    lacking - ownership::awaiting_claims(fleet.snapshot, pool).take(lacking).count()
}
