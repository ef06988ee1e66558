//! Polling, and the task handle that stops background work.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// Long enough that only a real failure reaches it, even on a crowded machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// What a polled check returns: `true` or `Some(value)` ends the wait.
pub trait Outcome {
    type Value;

    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn reached(self) -> Option<T> {
        self
    }
}

pub(crate) async fn poll<O: Outcome>(limit: Duration, mut check: impl AsyncFnMut() -> O) -> Option<O::Value> {
    let start = Instant::now();
    loop {
        if let Some(value) = check().await.reached() {
            return Some(value);
        }
        if start.elapsed() > limit {
            return None;
        }
        // Short waits end promptly, and long ones leave the CPU to what they are waiting for.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(200))).await;
    }
}

/// A background task that stops when this is dropped.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
