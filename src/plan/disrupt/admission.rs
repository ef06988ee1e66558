//! Spaces out the moves that need a claim in a pool whose claims the API server refuses, as admission may.
//!
//! Each attempt taints a node and gives it back. Provisioning taints nothing, so it does not wait.

use std::time::Duration;

use jiff::Timestamp;

use super::Planner;
use crate::{
    api::{Meta, span},
    plan::{Snapshot, schedule::Outcome},
};

const MOST_DOUBLINGS: u32 = 4;

#[derive(Clone, Debug)]
pub struct RefusedClaim {
    at: Timestamp,
    doublings: u32,
    cause: String,
}

impl RefusedClaim {
    /// The whole wait, unless it is over.
    fn wait(&self, snapshot: &Snapshot) -> Option<Duration> {
        let wait = snapshot.policy.launch_backoff.saturating_mul(1 << self.doublings);
        (!snapshot.has_passed(self.at, wait)).then_some(wait)
    }
}

/// Takes in how the creation of a replacement's claim went. All that happens during a wait counts as one attempt.
pub fn note(snapshot: &mut Snapshot, pool: &str, refusal: Option<String>) {
    let last = snapshot.refused_claims.get(pool);
    if last.is_some_and(|last| last.wait(snapshot).is_some()) {
        return;
    }
    let (at, doublings) = (snapshot.now, last.map_or(0, |last| MOST_DOUBLINGS.min(last.doublings + 1)));
    match refusal {
        Some(cause) => snapshot.refused_claims.insert(pool.to_owned(), RefusedClaim { at, doublings, cause }),
        None => snapshot.refused_claims.remove(pool),
    };
}

impl Planner<'_> {
    /// Fails if one of the new nodes is in a pool that has to wait.
    pub(super) fn may_order(&self, outcome: &Outcome) -> Result<(), String> {
        let snapshot = self.fleet.snapshot;
        let objection = outcome.new_nodes.iter().find_map(|node| {
            let refused = snapshot.refused_claims.get(node.candidate.pool.name())?;
            let wait = span::show(refused.wait(snapshot)?);
            Some(format!("a replacement could not be created, so the next try waits {wait}: {}", refused.cause))
        });
        objection.map_or(Ok(()), Err)
    }
}
