//! One entry of a NodePool's `spec.limits`.
//!
//! A limit counts the pool's nodes, or their capacity of one resource. Deleting a node gives back all that it counted.

use super::usage::Usage;
use crate::{
    api::{Meta, NodePool, Quantity},
    model::{
        amounts::{self, Dimension},
        fleet::{Fleet, StateNode},
    },
};

pub struct Limit<'a> {
    pool: &'a NodePool,
    resource: &'a str,
    quantity: &'a Quantity,
    counts: Counted,
    /// Negative if the pool is over its limit.
    pub remaining: i64,
}

enum Counted {
    Nodes,
    Capacity(Dimension),
}

impl<'a> Limit<'a> {
    /// The limits of all pools, as if the NodeClaim `except` did not exist.
    pub fn all(fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Self> {
        let mut limits = Vec::new();
        for pool in fleet.snapshot.pools.values().filter(|pool| !pool.spec.limits.is_empty()) {
            let nodes = fleet.in_pool(pool).filter(|node| is_counted(node) && Some(node.name()) != except);
            let usages: Vec<Usage> = nodes.map(|node| Usage::of_node(fleet, node)).collect();
            for (resource, quantity) in &pool.spec.limits {
                let counts = match Dimension::named(resource) {
                    Some(dimension) => Counted::Capacity(dimension),
                    None if resource == "nodes" => Counted::Nodes,
                    None => continue,
                };
                let mut limit = Self { pool, resource, quantity, counts, remaining: 0 };
                let used: i64 = usages.iter().map(|usage| limit.cost(usage)).sum();
                limit.remaining = amounts::parse(resource, &quantity.0) - used;
                limits.push(limit);
            }
        }
        limits
    }

    pub fn cost(&self, usage: &Usage) -> i64 {
        if !usage.is_in(self.pool) {
            return 0;
        }
        match self.counts {
            Counted::Nodes => 1,
            Counted::Capacity(dimension) => usage.capacity[dimension],
        }
    }

    pub fn remaining_after_deleting(&self, remaining: i64, deleted: &Usage) -> i64 {
        remaining + self.cost(deleted)
    }

    pub fn message(&self) -> String {
        format!("limits.{} ({}) of NodePool {} is reached", self.resource, self.quantity, self.pool.name())
    }
}

/// A node that is being drained does not count, so that its pods can get a new node. Under DeleteFirst it counts until
/// it is gone, because the owner has chosen to wait rather than to exceed the limit.
fn is_counted(node: &StateNode) -> bool {
    !node.is_deleting() || node.disruption_record.as_ref().is_some_and(|record| record.delete_first)
}
