//! The project's request budget, a token bucket.

use jiff::Timestamp;

pub struct RateLimit {
    pub limit: u32,
    pub remaining: f64,
    pub refill_per_second: f64,
    refilled: Timestamp,
}

impl RateLimit {
    pub fn full(now: Timestamp) -> Self {
        Self { limit: 3600, remaining: 3600.0, refill_per_second: 1.0, refilled: now }
    }

    pub fn refill(&mut self, now: Timestamp) {
        let earned = now.duration_since(self.refilled).as_secs_f64() * self.refill_per_second;
        self.remaining = (self.remaining + earned).min(self.limit.into());
        self.refilled = now;
    }

    /// Pays for one request, if the budget allows it.
    pub fn spend(&mut self) -> bool {
        let affordable = self.remaining >= 1.0;
        if affordable {
            self.remaining -= 1.0;
        }
        affordable
    }

    pub fn headers(&self) -> [(&'static str, i64); 3] {
        // A bucket that never refills still has to name a time.
        let seconds_until_full = ((f64::from(self.limit) - self.remaining) / self.refill_per_second).min(86_400.0);
        [
            ("ratelimit-limit", self.limit.into()),
            ("ratelimit-remaining", self.remaining as i64),
            ("ratelimit-reset", self.refilled.as_second() + seconds_until_full.ceil() as i64),
        ]
    }
}
