//! How far a pool that grows and shrinks is from its minimum size.

use super::replicas;
use crate::{
    api::{NodePool, names::label},
    model::fleet::{Fleet, StateNode},
};

/// How many nodes the pool may lose.
pub fn above(fleet: &Fleet, pool: &NodePool) -> usize {
    match pool.minimum_size() {
        0 => usize::MAX,
        minimum => fleet.in_pool(pool).filter(|node| !node.is_leaving()).count().saturating_sub(minimum),
    }
}

/// The nodes of an imported group count before they are adopted, or the pool would launch them a second time.
pub fn missing<'a>(fleet: &Fleet<'a>, pool: &NodePool) -> usize {
    let minimum = pool.minimum_size();
    if minimum == 0 {
        return 0;
    }
    let group = pool.spec.template.metadata.labels.get(label::NODE_GROUP);
    let awaits_adoption = |node: &&StateNode<'a>| {
        // cluster-autoscaler names a server after its group, and labels no Node.
        let of_name = node.name().rsplit_once('-').map(|(prefix, _)| prefix);
        let own_group = node.node.and_then(|it| it.labels.get(label::NODE_GROUP)).map(String::as_str).or(of_name);
        node.claim.is_none() && group.zip(own_group).is_some_and(|(group, own)| group.eq_ignore_ascii_case(own))
    };
    minimum
        .saturating_sub(replicas::counted(fleet, pool).len() + fleet.state_nodes.iter().filter(awaits_adoption).count())
}
