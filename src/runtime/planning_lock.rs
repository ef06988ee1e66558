//! A lock that notices when its holder hangs.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

#[derive(Default)]
pub struct PlanningLock {
    queue: tokio::sync::Mutex<()>,
    /// When the present holder took the lock.
    since: Mutex<Option<Instant>>,
}

pub struct PlanningGuard<'a> {
    lock: &'a PlanningLock,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl PlanningLock {
    pub async fn take(&self) -> PlanningGuard<'_> {
        let _held = self.queue.lock().await;
        *self.since.lock() = Some(Instant::now());
        PlanningGuard { lock: self, _held }
    }

    /// Ends when one holder has kept the lock for `limit`, and so makes a task that hangs count as one that has died.
    pub async fn watch(&self, limit: Duration) {
        while self.since.lock().is_none_or(|since| since.elapsed() < limit) {
            sleep(limit / 10).await;
        }
        tracing::error!("one round of decisions has taken longer than STALL_TIMEOUT");
    }
}

impl Drop for PlanningGuard<'_> {
    fn drop(&mut self) {
        *self.lock.since.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn time_in_the_queue_and_at_rest_does_not_count_as_holding_the_lock() {
        let lock = PlanningLock::default();
        let first = lock.take().await;
        let mut second = pin!(lock.take());
        assert!(futures::poll!(&mut second).is_pending());
        let handed_over = Instant::now();
        drop(first);
        let second = second.await;
        assert!(*lock.since.lock() >= Some(handed_over));
        drop(second);
        assert!(futures::poll!(pin!(lock.watch(Duration::ZERO))).is_pending());
    }
}
