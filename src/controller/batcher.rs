//! Gathers pending pods into batches, so that one plan can pack them together.

use std::time::Duration;

use futures::FutureExt;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

#[derive(Default)]
pub struct Batcher {
    triggered: Notify,
}

impl Batcher {
    /// Keeps the batch open a little longer.
    pub fn trigger(&self) {
        self.triggered.notify_one();
    }

    /// Returns once there has been no trigger for `idle`, or after `longest`.
    pub async fn wait(&self, idle: Duration, longest: Duration) {
        let closes = Instant::now() + longest;
        // A trigger from before the batch opened must not extend it.
        self.triggered.notified().now_or_never();
        while Instant::now() < closes {
            if timeout_at(closes.min(Instant::now() + idle), self.triggered.notified()).await.is_err() {
                return;
            }
        }
    }
}
