//! Lets only the leader write. Every write must pass it, to Kubernetes and to Hetzner.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use thiserror::Error;
use tokio::{
    sync::RwLock,
    time::{Instant, sleep_until},
};

#[derive(Debug, Error)]
#[error("this process does not hold the lease, so it may not write")]
pub struct NotLeading;

#[derive(Clone)]
pub struct LeaderFence {
    /// When the lead runs out. `None` means never.
    closes: Arc<Mutex<Option<Instant>>>,
    /// Each write in flight shares it.
    passing: Arc<RwLock<()>>,
}

impl LeaderFence {
    pub fn open() -> Self {
        Self { closes: Arc::default(), passing: Arc::default() }
    }

    pub fn closed() -> Self {
        Self { closes: Arc::new(Mutex::new(Some(Instant::now()))), passing: Arc::default() }
    }

    pub fn check(&self) -> Result<(), NotLeading> {
        match *self.closes.lock() {
            Some(closes) if Instant::now() >= closes => Err(NotLeading),
            _ => Ok(()),
        }
    }

    /// Checks before each step of `write`, not just the first: a process may freeze while it is still connecting.
    pub async fn pass<T>(&self, write: impl Future<Output = T>) -> Result<T, NotLeading> {
        let _passing = self.passing.read().await;
        let mut write = pin!(write);
        poll_fn(|task| match self.check() {
            Ok(()) => write.as_mut().poll(task).map(Ok),
            Err(refusal) => Poll::Ready(Err(refusal)),
        })
        .await
    }

    /// Returns once the writes in flight have been answered. From the call on, later ones wait for what it returns.
    pub async fn wait_for_writes(&self) -> impl Sized {
        self.passing.write().await
    }

    pub fn close_at(&self, time: Instant) {
        *self.closes.lock() = Some(time);
    }

    pub async fn until_closed(&self) {
        while self.check().is_ok() {
            let Some(closes) = *self.closes.lock() else { return std::future::pending().await };
            sleep_until(closes).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::poll;
    use tokio::sync::Notify;

    use super::*;

    #[tokio::test]
    async fn a_write_that_has_begun_takes_no_further_step_once_the_fence_has_closed() {
        let fence = LeaderFence::open();
        let connected = Notify::new();
        let was_sent = Cell::new(false);
        let mut write = pin!(fence.pass(async {
            connected.notified().await;
            was_sent.set(true);
        }));
        assert!(poll!(&mut write).is_pending());

        fence.close_at(Instant::now());
        connected.notify_one();
        assert!(write.await.is_err() && !was_sent.get());
    }

    #[tokio::test]
    async fn waiting_for_the_writes_in_flight_holds_back_new_ones() {
        let fence = LeaderFence::open();
        let answered = Notify::new();
        let mut early = pin!(fence.pass(answered.notified()));
        let mut waiting = pin!(fence.wait_for_writes());
        let mut late = pin!(fence.pass(async {}));
        assert!(poll!(&mut early).is_pending() && poll!(&mut waiting).is_pending() && poll!(&mut late).is_pending());

        answered.notify_one();
        assert!(early.await.is_ok());
        let _holding_back = waiting.await;
        assert!(poll!(&mut late).is_pending());
    }
}
