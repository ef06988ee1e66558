//! The back-off of a pool whose launches keep failing: one server at a time, with growing waits in between.
//!
//! It counts the pool's launches, not its nodes, so deleting a node gives nothing back. Where servers do become nodes
//! and only some pods fail to run on them, only those pods wait.

use super::usage::Usage;
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool,
        records::LaunchFailures,
        spending_records::{UnscheduledPod, UnscheduledPods},
    },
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
        let class = snapshot.class(pool.class_name())?;
        let is_launching = || fleet.in_pool(pool).any(|node| node.is_in_flight() && !node.is_deleting());
        let failures = LaunchFailures::of(pool, class);
        if let Some(next_try) = failures.next_try(snapshot.policy.launch_backoff) {
            let may_try = !is_launching() && snapshot.now >= next_try;
            return Some(Self { pool, last_cause: failures.last_cause, remaining: i64::from(may_try) });
        }
        let unscheduled = UnscheduledPods::of(pool, class);
        if !unscheduled.is_full() {
            return None;
        }
        let last_cause = unscheduled.by_digest.values().max_by_key(|it| it.last_at)?.describe();
        Some(Self { pool, last_cause, remaining: i64::from(!is_launching()) })
    }

    pub fn cost(&self, usage: &Usage) -> i64 {
        i64::from(usage.is_in(self.pool))
    }

    pub fn message(&self) -> String {
        format!("the pool launches one server at a time after failed launches ({})", self.last_cause)
    }
}

/// Pods for which one pool launches no server now.
pub struct PodBackoff<'a> {
    pub pool: &'a NodePool,
    /// Their `Profile::digest`.
    pub digest: u32,
    pub message: String,
}

impl<'a> PodBackoff<'a> {
    pub fn all(fleet: &Fleet<'a>) -> Vec<Self> {
        let snapshot = fleet.snapshot;
        let mut all = Vec::new();
        for pool in snapshot.pools.values() {
            let Some(class) = snapshot.class(pool.class_name()) else { continue };
            for (digest, failed) in UnscheduledPods::of(pool, class).by_digest {
                if let Some(wait) = wait(fleet, pool, &failed) {
                    all.push(Self { pool, digest, message: format!("{}; {wait}", failed.describe()) });
                }
            }
        }
        all
    }
}

/// What the next launch for such pods waits for, if anything.
fn wait(fleet: &Fleet, pool: &NodePool, failed: &UnscheduledPod) -> Option<String> {
    let snapshot = fleet.snapshot;
    let next_try = failed.next_try(snapshot.policy.launch_backoff)?;
    let mut claims = fleet.in_pool(pool).filter(|node| !node.is_deleting()).filter_map(|node| node.claim);
    let on_trial = claims.find(|claim| is_later_try(claim, failed) && claim.reservations().contains_key(&failed.shape));
    if let Some(claim) = on_trial {
        Some(format!("no more servers are launched for such pods until one keeps running on {}", claim.name()))
    } else if snapshot.now < next_try {
        Some(format!("the next server for such pods is launched at {} UTC", next_try.strftime("%T")))
    } else {
        None
    }
}

/// Whether the claim was created after the last failure was known.
pub fn is_later_try(claim: &NodeClaim, failed: &UnscheduledPod) -> bool {
    claim.created() >= failed.last_at && claim.name() != failed.last_claim
}

/// Why the pool's drifted nodes are no longer replaced, if failed launches are the reason.
pub fn rollout_halt(pool: &NodePool, class: &HCloudNodeClass) -> Option<String> {
    LaunchFailures::of(pool, class).halt().or_else(|| {
        let failed = UnscheduledPods::of(pool, class).by_digest.into_values().find(UnscheduledPod::halts_rollout)?;
        Some(format!("{}; edit the class or the pool, or run `zimmerer rollout resume`", failed.describe()))
    })
}
