//! Keeps our requests within the project's rate limit, which the cloud controller manager and the CSI driver share.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Spreads a burst a little, so that the headers of its first replies can slow down the rest.
const PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
/// Refreshes stop this many requests above the reserve, which leaves those to creates and deletes.
const KEPT_FOR_CHANGES: f64 = 100.0;
/// `RateLimit-Reset` tells when the bucket is full, not when the next request may go, so we probe instead.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// A create or a delete, or a read that one waits for.
    Change,
    Refresh,
}

impl Priority {
    /// Other clients may hold the bucket below the reserve for good. We then still send one request this often.
    fn trickle(self) -> Duration {
        Duration::from_secs(if self == Self::Change { 5 } else { 10 })
    }
}

pub struct Budget {
    pacer: DefaultDirectRateLimiter,
    reserve: f64,
    bucket: Mutex<Bucket>,
}

struct Bucket {
    /// Hetzner's `RateLimit-Limit`, which is also what it refills in an hour. `None` before the first reply.
    limit: Option<f64>,
    remaining: f64,
    measured: Instant,
    paused_until: Instant,
    /// By priority.
    last_sent: [Option<Instant>; 2],
}

impl Budget {
    pub fn new(reserve: u32) -> Self {
        let now = Instant::now();
        let bucket = Bucket { limit: None, remaining: 0.0, measured: now, paused_until: now, last_sent: [None; 2] };
        let pacer = DefaultDirectRateLimiter::direct(Quota::per_second(PER_SECOND));
        Self { pacer, reserve: reserve.into(), bucket: Mutex::new(bucket) }
    }

    pub async fn admit(&self, priority: Priority) {
        self.pacer.until_ready().await;
        while !self.try_take(priority, Instant::now()) {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    fn try_take(&self, priority: Priority, now: Instant) -> bool {
        let mut bucket = self.bucket.lock();
        let has_room = bucket.limit.is_none_or(|limit| {
            let refilled = bucket.remaining + now.duration_since(bucket.measured).as_secs_f64() * limit / 3600.0;
            let kept = if priority == Priority::Refresh { KEPT_FOR_CHANGES } else { 0.0 };
            refilled.min(limit) - 1.0 >= (self.reserve + kept).min(limit - 1.0)
        });
        let last_sent = bucket.last_sent[priority as usize];
        let is_due = last_sent.is_none_or(|last| now.duration_since(last) >= priority.trickle());
        let may_send = now >= bucket.paused_until && (has_room || is_due);
        if may_send {
            bucket.remaining -= 1.0;
            bucket.last_sent[priority as usize] = Some(now);
        }
        may_send
    }

    pub fn observe(&self, limit: u32, remaining: u32) {
        let mut bucket = self.bucket.lock();
        (bucket.limit, bucket.remaining, bucket.measured) = (Some(limit.into()), remaining.into(), Instant::now());
    }

    pub fn refused(&self) {
        self.bucket.lock().paused_until = Instant::now() + PAUSE_AFTER_REFUSAL;
    }
}
