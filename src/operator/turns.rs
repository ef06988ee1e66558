//! A lock that notices when its holder hangs.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

#[derive(Default)]
pub struct Turns {
    queue: tokio::sync::Mutex<()>,
    /// When the present turn began.
    since: Mutex<Option<Instant>>,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl Turns {
    pub async fn take(&self) -> Turn<'_> {
        let _held = self.queue.lock().await;
        *self.since.lock() = Some(Instant::now());
        Turn { turns: self, _held }
    }

    /// Ends when one turn has lasted `limit`, and so makes a task that hangs count as one that has died.
    pub async fn watch(&self, limit: Duration) {
        while self.since.lock().is_none_or(|since| since.elapsed() < limit) {
            sleep(limit / 10).await;
        }
        tracing::error!("one round of decisions has taken longer than STALL_TIMEOUT");
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.turns.since.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn time_in_the_queue_and_at_rest_is_no_part_of_a_turn() {
        let turns = Turns::default();
        let (first, mut second) = (turns.take().await, pin!(turns.take()));
        assert!(futures::poll!(&mut second).is_pending());
        let handed_over = Instant::now();
        drop(first);
        let second = second.await;
        assert!(*turns.since.lock() >= Some(handed_over));
        drop(second);
        assert!(futures::poll!(pin!(turns.watch(Duration::ZERO))).is_pending());
    }
}
