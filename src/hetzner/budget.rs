//! Keeps our requests within the project's rate limit, which the cloud controller manager and the CSI driver share.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Spreads a burst a little, so that the headers of its first replies can slow down the rest.
const PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
/// Refreshes stop this many requests above the reserve, which leaves those to creates and deletes.
const KEPT_FOR_CHANGES: f64 = 100.0;
/// `RateLimit-Reset` tells when the bucket is full, not when the next request may go, so we probe instead.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// In the order in which waiting requests go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Write,
    /// A read that a create or a delete waits for.
    Change,
    Refresh,
}

impl Priority {
    /// Other clients may hold the bucket below the reserve for good. We then still send one request this often.
    fn trickle(self) -> Duration {
        Duration::from_secs(if self == Self::Refresh { 10 } else { 5 })
    }
}

/// A request's number, in the order of admission.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

pub struct RequestBudget {
    pacer: DefaultDirectRateLimiter,
    /// By priority. The request that holds one is the next of its priority to go.
    queues: [tokio::sync::Mutex<()>; 3],
    bucket: Mutex<Bucket>,
}

impl RequestBudget {
    pub fn new(reserve: u32) -> Self {
        let pacer = DefaultDirectRateLimiter::direct(Quota::per_second(PER_SECOND));
        Self { pacer, queues: Default::default(), bucket: Mutex::new(Bucket::new(reserve, Instant::now())) }
    }

    pub async fn admit(&self, priority: Priority) -> Ticket {
        let _next = self.queues[priority as usize].lock().await;
        loop {
            match self.try_admit(priority) {
                Some(ticket) => return ticket,
                None => sleep(Duration::from_secs(1) / PER_SECOND.get()).await,
            }
        }
    }

    fn try_admit(&self, priority: Priority) -> Option<Ticket> {
        let is_behind = self.queues[..priority as usize].iter().any(|queue| queue.try_lock().is_err());
        let mut bucket = self.bucket.lock();
        let now = Instant::now();
        if bucket.allows(priority, is_behind, now) && self.pacer.check().is_ok() {
            Some(bucket.take(priority, now))
        } else {
            None
        }
    }

    /// Takes in a reply: whether it was a 429, and its `RateLimit-Limit` and `RateLimit-Remaining`.
    pub fn observe(&self, ticket: Ticket, is_refused: bool, headers: Option<(u32, u32)>) {
        self.bucket.lock().observe(ticket, is_refused, headers, Instant::now());
    }
}

/// What we know of Hetzner's bucket.
struct Bucket {
    reserve: f64,
    /// Also what Hetzner refills in an hour. `None` before the first reply.
    limit: Option<f64>,
    /// What a reply last said, less what we have sent since.
    remaining: f64,
    /// When `remaining` last changed.
    counted: Instant,
    admitted: u64,
    /// The latest request to have been answered.
    answered: u64,
    /// After a 429: the last request that was admitted before it, and when the next probe may go.
    probing: Option<(u64, Instant)>,
    /// Of changes, and of refreshes.
    last_sent: [Option<Instant>; 2],
    /// When a read that a change waits for last went, or else when we began.
    last_read: Instant,
}

impl Bucket {
    fn new(reserve: u32, now: Instant) -> Self {
        let reserve = reserve.into();
        let last_sent = [None; 2];
        Self {
            reserve,
            limit: None,
            remaining: 0.0,
            counted: now,
            admitted: 0,
            answered: 0,
            probing: None,
            last_sent,
            last_read: now,
        }
    }

    /// `is_behind` if a request of a higher priority is waiting.
    fn allows(&self, priority: Priority, is_behind: bool, now: Instant) -> bool {
        let is_refresh = priority == Priority::Refresh;
        let has_room = self.limit.is_none_or(|limit| {
            let refilled = self.remaining + (now - self.counted).as_secs_f64() * limit / 3600.0;
            let kept = self.reserve + if is_refresh { KEPT_FOR_CHANGES } else { 0.0 };
            refilled - 1.0 >= kept.min(limit - 1.0)
        });
        let is_due = self.last_sent[usize::from(is_refresh)].is_none_or(|last| now - last >= priority.trickle());
        // Reads keep a trickle even behind writes, or no server would start or go until the last was created.
        let is_starved = if is_refresh { is_due } else { now - self.last_read >= Priority::Refresh.trickle() };
        let may_go = if is_behind { is_starved } else { has_room || is_due };
        may_go && self.probing.is_none_or(|(_, next)| now >= next)
    }

    fn take(&mut self, priority: Priority, now: Instant) -> Ticket {
        // Other clients may have spent the refill, so it pays for this one request, whose reply will tell.
        self.remaining -= 1.0;
        self.counted = now;
        self.last_sent[usize::from(priority == Priority::Refresh)] = Some(now);
        if priority == Priority::Change {
            self.last_read = now;
        }
        self.probing = self.probing.map(|(refused, _)| (refused, now + PROBE_INTERVAL));
        self.admitted += 1;
        Ticket(self.admitted)
    }

    fn observe(&mut self, Ticket(number): Ticket, is_refused: bool, headers: Option<(u32, u32)>, now: Instant) {
        if is_refused {
            self.probing = Some((self.admitted, now + PROBE_INTERVAL));
        } else {
            self.probing.take_if(|(refused, _)| number > *refused);
        }
        let Some((limit, remaining)) = headers else { return };
        self.remaining = if number > self.answered {
            f64::from(remaining) - (self.admitted - number) as f64
        } else {
            // It was overtaken, and may not know of the requests after it.
            self.remaining.min(remaining.into())
        };
        self.limit = Some(limit.into());
        self.counted = now;
        self.answered = self.answered.max(number);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::{Priority::*, *};

    const RESERVE: u32 = 600;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// A bucket that has just been told what remains, and whose trickles have just been used.
    fn bucket_with(remaining: u32, now: Instant) -> Bucket {
        let mut bucket = Bucket::new(RESERVE, now);
        for priority in [Refresh, Change] {
            let ticket = bucket.take(priority, now);
            bucket.observe(ticket, false, Some((3600, remaining)), now);
        }
        bucket
    }

    fn burst(bucket: &mut Bucket, priority: Priority, now: Instant) -> Vec<Ticket> {
        std::iter::from_fn(|| bucket.allows(priority, false, now).then(|| bucket.take(priority, now))).collect()
    }

    #[test]
    fn refreshes_stop_a_hundred_above_the_reserve_and_changes_at_it() {
        let now = Instant::now();
        let mut bucket = bucket_with(RESERVE + 130, now);
        assert_eq!(burst(&mut bucket, Refresh, now).len(), 30);
        assert_eq!(burst(&mut bucket, Write, now).len(), 100);
    }

    #[test]
    fn a_read_behind_writes_goes_every_ten_seconds() {
        let now = Instant::now();
        let bucket = bucket_with(0, now);
        assert_eq!([9, 10].map(|wait| bucket.allows(Change, true, now + seconds(wait))), [false, true]);
    }

    #[test]
    fn requests_in_flight_count_whatever_the_order_of_the_replies() {
        let now = Instant::now();
        let mut bucket = bucket_with(RESERVE + 10, now);
        let tickets = burst(&mut bucket, Write, now);
        for answered in [0, 9, 1] {
            bucket.observe(tickets[answered], false, Some((3600, RESERVE + 9 - answered as u32)), now);
            assert!(!bucket.allows(Write, false, now));
        }
    }

    #[test]
    fn a_refill_that_no_reply_has_confirmed_pays_for_one_request() {
        let now = Instant::now();
        let later = Instant::now() + seconds(120);
        let mut bucket = bucket_with(RESERVE, now);
        let [ticket] = burst(&mut bucket, Write, later)[..] else { panic!("not just one request went") };
        bucket.observe(ticket, false, Some((3600, RESERVE + 40)), later);
        assert_eq!(burst(&mut bucket, Write, later).len(), 40);
    }

    #[test]
    fn below_the_reserve_a_change_goes_every_five_seconds_and_a_refresh_every_ten() {
        let now = Instant::now();
        let mut bucket = bucket_with(100, now);
        let mut in_a_minute = |it| (1..=60).map(|at| burst(&mut bucket, it, now + seconds(at)).len()).sum::<usize>();
        assert_eq!((in_a_minute(Write), in_a_minute(Refresh)), (12, 6));
    }

    #[test]
    fn after_a_429_one_probe_goes_every_two_seconds_until_one_gets_through() {
        let now = Instant::now();
        let mut bucket = bucket_with(3000, now);
        let earlier = bucket.take(Write, now);
        let refused = bucket.take(Write, now);
        bucket.observe(refused, true, None, now);
        bucket.observe(earlier, false, None, now);
        let probes = [1, 2, 3, 4].map(|at| burst(&mut bucket, Write, now + seconds(at)));
        assert_eq!(probes.each_ref().map(Vec::len), [0, 1, 0, 1]);

        bucket.observe(probes[3][0], false, Some((3600, RESERVE + 20)), now + seconds(4));
        assert_eq!(burst(&mut bucket, Write, now + seconds(4)).len(), 20);
    }

    #[test]
    fn for_hours_beside_a_busy_client_we_spend_what_it_leaves_and_never_the_reserve() {
        let start = Instant::now();
        let mut bucket = bucket_with(3600, start);
        let mut hetzner = 3600.0_f64;
        let mut sent = [0, 0];
        for second in 1..=3 * 3600 {
            let now = start + seconds(second);
            hetzner += 1.0 - 2000.0 / 3600.0;
            for (count, priority) in sent.iter_mut().zip([Write, Refresh]) {
                if bucket.allows(priority, priority == Refresh, now) {
                    hetzner -= 1.0;
                    *count += 1;
                    let ticket = bucket.take(priority, now);
                    bucket.observe(ticket, false, Some((3600, hetzner as u32)), now);
                }
            }
            assert!(hetzner >= f64::from(RESERVE - 5), "{hetzner} are left after {second} s");
        }
        assert_eq!(sent[1], 3 * 360, "refreshes are not starved");
        assert!(sent[0] + sent[1] >= 3000 + 3 * 1600 - 5, "{sent:?}");
    }

    #[tokio::test]
    async fn writes_overtake_the_reads_that_wait_for_the_pacer() {
        let budget = RequestBudget::new(RESERVE);
        let asked = [[Refresh; 100].as_slice(), &[Change; 3], &[Write; 3]].concat();
        let mut order = join_all(asked.into_iter().map(async |it| (budget.admit(it).await.0, it))).await;
        order.sort_by_key(|(number, _)| *number);
        let mut order = Vec::from_iter(order.into_iter().map(|(_, priority)| priority));
        order.dedup();
        assert!(order.ends_with(&[Write, Change, Refresh]), "{order:?}");
    }
}
