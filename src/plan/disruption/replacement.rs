//! Finds room for the pods of a node that has to be replaced.

use std::iter;

use super::{
    Blocker,
    pass::{Pass, Proposal},
};
use crate::{
    api::NodePool,
    model::{Pod, fleet::NodeIndex},
    plan::scheduling::{Outcome, Simulation},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Replacement {
    /// The first of a rollout. It is always a new node in the same pool, which puts the present specs to the test and
    /// never leaves the pool without a node.
    Canary,
    /// The pods go wherever is cheapest, which may need no new node.
    Ordinary,
}

/// A proposal to launch the replacement first, and to delete the node once that is ready.
pub(super) fn propose<'a>(
    pass: &Pass<'a>,
    index: NodeIndex,
    pool: &NodePool,
    replacement: Replacement,
) -> Result<Proposal<'a>, Blocker> {
    let mut without_node = pass.simulation().clone();
    without_node.remove_node(index);
    let (mut after, mut outcome) = find_room(without_node, index, pool, replacement)?;
    if replacement == Replacement::Canary {
        // Any others are launched once this one has initialized.
        outcome.new_nodes.truncate(1);
    }
    let kept = pass.size_of(pool).make_up_for(iter::once(&pass.fleet[index]), &mut after, &mut outcome.new_nodes);
    kept.map_err(Blocker::NoRoomForReplacement)?;
    Ok(Proposal::new(vec![index], outcome, after))
}

/// `simulation` must be without the node. A static pool always gets one node for one.
pub fn find_room<'a>(
    mut simulation: Simulation<'a>,
    node: NodeIndex,
    pool: &NodePool,
    replacement: Replacement,
) -> Result<(Simulation<'a>, Outcome<'a>), Blocker> {
    let pods: Vec<&Pod> = simulation.pods_to_move(node).collect();
    if replacement == Replacement::Ordinary && !pool.is_static() {
        let outcome = place_all(&mut simulation, pods)?;
        return Ok((simulation, outcome));
    }

    let mut within_pool = simulation.clone();
    within_pool.launch_only(|option| option.is_in(pool));
    within_pool.exclude_nodes(|_, _| true);
    within_pool.max_new_nodes = if pool.is_static() { 1 } else { i64::MAX };
    if !pods.is_empty()
        && let Ok(outcome) = place_all(&mut within_pool.clone(), pods.clone())
        && !outcome.new_nodes.is_empty()
    {
        simulation.charge_for(&outcome);
        return Ok((simulation, outcome));
    }

    // The pods cannot all stay in the pool, or there are none. The pool gets its new node all the same.
    let mut outcome = place_all(&mut simulation, pods)?;
    if !outcome.new_nodes.first().is_some_and(|node| node.option.is_in(pool)) {
        let Some(empty_node) = within_pool.launch_empty_node(|_| ()) else {
            return Err(Blocker::NoRoomForReplacement(within_pool.explain_pool(pool)));
        };
        simulation.charge_for_node(&empty_node);
        outcome.new_nodes.insert(0, empty_node);
    }
    Ok((simulation, outcome))
}

/// Finds room for every one of the pods, or says why there is none. A buffer that finds none holds nothing up.
pub(super) fn place_all<'a>(simulation: &mut Simulation<'a>, pods: Vec<&'a Pod>) -> Result<Outcome<'a>, Blocker> {
    let mut outcome = Outcome::default();
    let without_reservation = simulation.place_reserved(pods, |_| true, &mut outcome);
    simulation.place(without_reservation, &mut outcome);
    let Some(pod) = outcome.unplaced.iter().find(|pod| !pod.is_virtual()) else { return Ok(outcome) };
    let reasons: Vec<String> = simulation.explain(pod).iter().map(ToString::to_string).collect();
    Err(Blocker::NoRoomForPod { pod: pod.key(), reasons: reasons.join("; ") })
}
