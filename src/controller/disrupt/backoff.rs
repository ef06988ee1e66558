//! Spaces out the moves that need a claim in a pool whose claims the API server refuses, as admission may.
//!
//! Each attempt taints a node and gives it back. A restart forgets the wait, which costs one more attempt.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::api::span;

const MOST_DOUBLINGS: u32 = 4;

struct Refusal {
    at: Instant,
    doublings: u32,
    cause: String,
}

pub struct Backoff {
    first_wait: Duration,
    by_pool: Mutex<HashMap<String, Refusal>>,
}

impl Backoff {
    pub fn new(first_wait: Duration) -> Self {
        Self { first_wait, by_pool: Mutex::default() }
    }

    fn wait_after(&self, refusal: &Refusal) -> Duration {
        self.first_wait.saturating_mul(1 << refusal.doublings)
    }

    fn is_waiting(&self, refusal: &Refusal) -> bool {
        refusal.at.elapsed() < self.wait_after(refusal)
    }

    /// Why the pool is not to be asked for a replacement now, if so.
    pub fn objection(&self, pool: &str) -> Option<String> {
        let by_pool = self.by_pool.lock();
        let refusal = by_pool.get(pool).filter(|refusal| self.is_waiting(refusal))?;
        let wait = span::show(self.wait_after(refusal));
        Some(format!("a replacement could not be created, so the next try waits {wait}: {}", refusal.cause))
    }

    /// Takes in how the creation of a claim in the pool went. Claims that were tried together count as one attempt.
    pub fn note(&self, pool: &str, outcome: &anyhow::Result<()>) {
        let mut by_pool = self.by_pool.lock();
        match (outcome, by_pool.get(pool)) {
            (_, Some(last)) if self.is_waiting(last) => {}
            (Ok(()), _) => drop(by_pool.remove(pool)),
            (Err(error), last) => {
                let doublings = last.map_or(0, |last| MOST_DOUBLINGS.min(last.doublings + 1));
                by_pool.insert(pool.to_owned(), Refusal { at: Instant::now(), doublings, cause: format!("{error:#}") });
            }
        }
    }
}
