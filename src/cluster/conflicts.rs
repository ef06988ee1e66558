//! Tells a routine conflict from one that never ends.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use backon::{ConstantBuilder, Retryable};

use super::ClusterError;

const MOST_RETRIES: usize = 8;
/// Conflicts stop being routine once there have been this many in a row, over at least `ROUTINE_FOR`.
const MOST_ROUTINE: usize = 20;
const ROUTINE_FOR: Duration = Duration::from_secs(60);
/// This is longer than a worker's longest back-off, so that backing off does not make the conflicts routine again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(180);

/// Tries again at once, since a write that fails on a stale cache has brought the store up to date.
pub async fn retry_conflicts<T, F: Future<Output = Result<T, ClusterError>>>(
    attempt: impl FnMut() -> F,
) -> Result<T, ClusterError> {
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(MOST_RETRIES);
    let log = |error: &ClusterError, _| tracing::info!(cause = %error, "requeued");
    attempt.retry(at_once).when(|error| matches!(error, ClusterError::Stale(_))).notify(log).await
}

/// The writes whose latest tries have all met a conflict.
#[derive(Default)]
pub struct Conflicts(HashMap<String, ConflictStreak>);

struct ConflictStreak {
    count: usize,
    first: Instant,
    last: Instant,
}

impl Conflicts {
    /// Passes the reply to a write on, but turns a conflict that will not end into a refusal, which is counted and
    /// backed off from. `write` is the same text for each try of the same write.
    pub fn track<T>(&mut self, write: &str, reply: Result<T, ClusterError>, now: Instant) -> Result<T, ClusterError> {
        let message = match reply {
            Err(ClusterError::Stale(message)) => message,
            Err(error) => return Err(error),
            Ok(value) => {
                self.0.remove(write);
                return Ok(value);
            }
        };
        self.0.retain(|_, streak| now - streak.last < FORGOTTEN_AFTER);
        let streak = self.0.entry(write.to_owned()).or_insert(ConflictStreak { count: 0, first: now, last: now });
        streak.count += 1;
        streak.last = now;
        if streak.count > MOST_ROUTINE && now - streak.first >= ROUTINE_FOR {
            let message = format!("every try for over {ROUTINE_FOR:?} has met a conflict: {message}");
            return Err(ClusterError::Refused { code: 409, message });
        }
        Err(ClusterError::Stale(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_routine(conflicts: &mut Conflicts, write: &str, at: Instant) -> bool {
        match conflicts.track::<()>(write, Err(ClusterError::Stale("modified".to_owned())), at) {
            Err(ClusterError::Stale(_)) => true,
            Err(ClusterError::Refused { code: 409, .. }) => false,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_conflict_each_second_is_an_error_after_a_minute_and_until_the_write_succeeds() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut conflicts = Conflicts::default();
        assert_eq!((0..100).find(|second| !is_routine(&mut conflicts, "a", at(*second))), Some(60));
        assert!(!is_routine(&mut conflicts, "a", at(120)), "a back-off does not end the streak");
        assert!(is_routine(&mut conflicts, "b", at(120)));

        conflicts.track("a", Ok(()), at(121)).unwrap();
        assert!(is_routine(&mut conflicts, "a", at(122)));
    }

    #[test]
    fn a_burst_of_conflicts_is_routine_and_so_is_another_much_later() {
        let start = Instant::now();
        let mut conflicts = Conflicts::default();
        for at in [start, start + FORGOTTEN_AFTER] {
            assert!((0..100).all(|_| is_routine(&mut conflicts, "a", at)));
        }
    }
}
