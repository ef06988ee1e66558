//! The back-off of a pool whose launches keep failing: one server at a time, with growing waits in between.
//!
//! It counts the pool's launches, not its nodes, so deleting a node gives nothing back.

use super::usage::Usage;
use crate::{
    api::{NodePool, records::LaunchFailures},
    model::fleet::Fleet,
};

pub struct LaunchBackoff<'a> {
    pool: &'a NodePool,
    last_cause: String,
    /// One if the pool may try a launch now, and otherwise zero.
    pub remaining: i64,
}

impl<'a> LaunchBackoff<'a> {
    pub fn all(fleet: &Fleet<'a>) -> Vec<Self> {
        fleet.snapshot.pools.values().filter_map(|pool| Self::of_pool(fleet, pool)).collect()
    }

    fn of_pool(fleet: &Fleet, pool: &'a NodePool) -> Option<Self> {
        let snapshot = fleet.snapshot;
        let failures = LaunchFailures::of(pool, snapshot.class(pool.class_name())?);
        let next_try = failures.next_try(snapshot.policy.launch_backoff)?;
        let is_launching = fleet.in_pool(pool).any(|node| node.is_in_flight() && !node.is_deleting());
        let may_try = !is_launching && snapshot.now >= next_try;
        Some(Self { pool, last_cause: failures.last_cause, remaining: i64::from(may_try) })
    }

    pub fn cost(&self, usage: &Usage) -> i64 {
        i64::from(usage.is_in(self.pool))
    }

    pub fn message(&self) -> String {
        format!("the pool launches one server at a time after failed launches ({})", self.last_cause)
    }
}
