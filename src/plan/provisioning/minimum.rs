//! The minimum size of a pool that grows and shrinks: how far the pool is from it, and how it is spread.

use std::collections::{BTreeMap, HashSet};

use super::replicas;
use crate::{
    api::{NodePool, names::label},
    model::fleet::{Fleet, StateNode},
    plan::scheduling::{NewNode, Simulation},
};

/// How many nodes a pool has in each location.
#[derive(Clone)]
pub struct PoolSize<'a> {
    pool: &'a NodePool,
    minimum: usize,
    by_location: BTreeMap<&'a str, usize>,
}

/// How far a pool is from its minimum size in an even spread. The smaller of two is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shortfall {
    nodes: usize,
    /// The pairs of nodes that share a location, among those that best make up the minimum.
    crowding: usize,
}

impl<'a> PoolSize<'a> {
    /// The nodes that serve, and those that a disruption waits for before it takes one that does.
    pub fn serving(fleet: &Fleet<'a>, pool: &'a NodePool) -> Self {
        let records = fleet.in_pool(pool).flat_map(|node| &node.disruption_record);
        let replacements: HashSet<&str> = records.flat_map(|it| &it.replacements).map(String::as_str).collect();
        Self::of(fleet, pool, |node| node.is_serving() || (replacements.contains(node.name()) && !node.is_leaving()))
    }

    pub fn staying(fleet: &Fleet<'a>, pool: &'a NodePool) -> Self {
        Self::of(fleet, pool, |node| !node.is_leaving())
    }

    fn of(fleet: &Fleet<'a>, pool: &'a NodePool, counts: impl Fn(&StateNode) -> bool) -> Self {
        let mut size = Self { pool, minimum: pool.minimum_size(), by_location: BTreeMap::new() };
        if size.minimum > 0 {
            for node in fleet.state_nodes.iter().filter(|node| node.is_in(pool) && counts(node)) {
                *size.by_location.entry(node.location().unwrap_or_default()).or_default() += 1;
            }
        }
        size
    }

    /// Ignores a node of another pool.
    pub fn add(&mut self, node: &NewNode<'a>) {
        if node.option.is_in(self.pool) {
            *self.by_location.entry(node.option.offering.location).or_default() += 1;
        }
    }

    /// Ignores a node of another pool, and one that does not serve.
    pub fn remove(&mut self, node: &StateNode<'a>) {
        if node.is_in(self.pool) && node.is_serving() {
            self.by_location.entry(node.location().unwrap_or_default()).and_modify(|it| *it = it.saturating_sub(1));
        }
    }

    fn count_in(&self, location: &str) -> usize {
        self.by_location.get(location).copied().unwrap_or_default()
    }

    fn shortfall(&self) -> Shortfall {
        let mut earlier_in_location: Vec<usize> = self.by_location.values().flat_map(|count| 0..*count).collect();
        earlier_in_location.sort_unstable();
        Shortfall {
            nodes: self.minimum.saturating_sub(earlier_in_location.len()),
            crowding: earlier_in_location.iter().take(self.minimum).sum(),
        }
    }

    /// Whether the pool is as near to its minimum without the node, and as evenly spread.
    pub fn can_spare(&self, node: &StateNode<'a>) -> bool {
        let mut after = self.clone();
        after.remove(node);
        after.shortfall() <= self.shortfall()
    }

    /// Counts a new node. While the pool is below its minimum, the node goes to the emptiest location that suits it.
    pub fn add_spreading(&mut self, simulation: &mut Simulation<'a>, node: &mut NewNode<'a>) {
        if self.shortfall().nodes > 0 {
            self.move_to_emptiest(simulation, node);
        }
        self.add(node);
    }

    fn move_to_emptiest(&self, simulation: &mut Simulation<'a>, node: &mut NewNode<'a>) {
        let here = self.count_in(node.option.offering.location);
        let mut emptier: Vec<&str> = node.alternatives.iter().map(|it| it.offering.location).collect();
        emptier.retain(|location| node.option.is_in(self.pool) && self.count_in(location) < here);
        emptier.sort_by_key(|location| self.count_in(location));
        emptier.into_iter().find(|location| simulation.relocate(node, location));
    }

    /// Plans and counts the cheapest node in the emptiest location. `simulation` must launch only in the pool.
    pub fn launch_one(&mut self, simulation: &mut Simulation<'a>) -> Option<NewNode<'a>> {
        let spreads = self.minimum > 0;
        let node = simulation.launch_empty_node(|it| spreads.then(|| self.count_in(it.offering.location)))?;
        self.add(&node);
        Some(node)
    }

    /// Moves and adds new nodes, so that they make up for the `leaving` ones. It fails with the cause if the pool would
    /// end up further below its minimum. A worse spread is accepted where no location has a server.
    pub fn make_up_for<'n>(
        &self,
        leaving: impl Iterator<Item = &'n StateNode<'a>>,
        simulation: &mut Simulation<'a>,
        new_nodes: &mut Vec<NewNode<'a>>,
    ) -> Result<(), String>
    where
        'a: 'n,
    {
        if self.minimum == 0 {
            return Ok(());
        }
        let (before, mut after) = (self.shortfall(), self.clone());
        leaving.for_each(|node| after.remove(node));
        for node in new_nodes.iter_mut() {
            if after.shortfall() > before {
                after.move_to_emptiest(simulation, node);
            }
            after.add(node);
        }
        let mut within_pool = simulation.clone();
        within_pool.never_launch(|option| !option.is_in(self.pool));
        while after.shortfall() > before {
            let without = after.shortfall();
            match after.launch_one(&mut within_pool).filter(|_| after.shortfall() < without) {
                Some(node) => {
                    simulation.charge_for_node(&node);
                    new_nodes.push(node);
                }
                None if without.nodes > before.nodes => return Err(within_pool.explain_pool(self.pool)),
                None => break,
            }
        }
        Ok(())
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
