//! The wait before another replacement is tried in a pool whose claims the API server refuses, as admission may.

use std::time::Duration;

use jiff::Timestamp;

use super::Snapshot;

const MOST_DOUBLINGS: u32 = 4;

#[derive(Clone, Debug)]
pub struct RefusedClaim {
    pub at: Timestamp,
    doublings: u32,
    pub cause: String,
}

impl RefusedClaim {
    /// The whole wait, unless it is over.
    pub fn wait(&self, snapshot: &Snapshot) -> Option<Duration> {
        let wait = snapshot.policy.launch_backoff.saturating_mul(1 << self.doublings);
        (!snapshot.has_passed(self.at, wait)).then_some(wait)
    }

    /// Takes in how the creation of a replacement's claim went. All that happens during a wait counts as one attempt.
    pub fn note(snapshot: &mut Snapshot, pool: &str, refusal: Option<String>) {
        let last = snapshot.refused_claims.get(pool);
        if last.is_some_and(|last| last.wait(snapshot).is_some()) {
            return;
        }
        let at = snapshot.now;
        let doublings = last.map_or(0, |last| MOST_DOUBLINGS.min(last.doublings + 1));
        match refusal {
            Some(cause) => snapshot.refused_claims.insert(pool.to_owned(), RefusedClaim { at, doublings, cause }),
            None => snapshot.refused_claims.remove(pool),
        };
    }
}
