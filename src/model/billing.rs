//! What Hetzner bills: every started hour of a server, up to its monthly price in each calendar month.
//!
//! Planning ranks server types by their hourly price alone. What a server has cost, or will, is worked out here.

use std::{iter::Sum, ops, time::Duration};

use jiff::{Timestamp, tz::Offset};
use serde::Serialize;

use crate::api::{Price, span};

pub const HOUR: Duration = Duration::from_secs(3600);
/// Hetzner's monthly prices are those of about this many hours.
pub const HOURS_TO_MONTHLY_CAP: u32 = 624;
/// Servers created before 2026-06-16 UTC may keep a lower price than the API shows: Hetzner raised it the day before.
pub const PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);

/// The net prices of a server, or of several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tariff {
    pub hourly: Price,
    /// The most that one calendar month costs.
    pub monthly: Price,
}

impl Tariff {
    /// For a price that comes without a monthly one.
    pub fn of_hourly(hourly: Price) -> Self {
        Self { hourly, monthly: Price(hourly.0.saturating_mul(HOURS_TO_MONTHLY_CAP.into())) }
    }

    /// The tariff of a server that pays another price than today's, and reaches its cap after as many hours.
    pub fn at_hourly(self, hourly: Price) -> Self {
        if self.hourly.0 == 0 {
            return Self::of_hourly(hourly);
        }
        Self { hourly, monthly: self.monthly.times(hourly.as_f64() / self.hourly.as_f64()) }
    }
}

impl ops::Add for Tariff {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { hourly: self.hourly + other.hourly, monthly: self.monthly + other.monthly }
    }
}

impl ops::Sub for Tariff {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { hourly: self.hourly - other.hourly, monthly: self.monthly - other.monthly }
    }
}

impl Sum for Tariff {
    fn sum<I: Iterator<Item = Self>>(tariffs: I) -> Self {
        tariffs.fold(Self::default(), ops::Add::add)
    }
}

/// The bill of one server. Its hours count from its creation, and each belongs to the month in which it starts.
#[derive(Clone, Copy, Debug)]
pub struct Bill {
    pub tariff: Tariff,
    pub created: Timestamp,
}

impl Bill {
    /// All that the server costs if it is deleted at `end`.
    pub fn until(&self, end: Timestamp) -> Price {
        let hours = self.hours_started_before(end).max(1);
        let mut total = Price::default();
        let mut counted = 0;
        let mut month = self.created;
        while counted < hours {
            month = next_month(month);
            let through_month = self.hours_started_before(month).clamp(counted + 1, hours);
            total = total + self.for_hours_of_one_month(through_month - counted);
            counted = through_month;
        }
        total
    }

    /// The end of the hour that has started by `now`.
    pub fn hour_ends(&self, now: Timestamp) -> Timestamp {
        self.after_hours(span::between(self.created, now).as_secs() / HOUR.as_secs() + 1)
    }

    /// Until when keeping the server adds nothing to its bill.
    pub fn paid_until(&self, now: Timestamp) -> Timestamp {
        let hour_ends = self.hour_ends(now);
        let hours_this_month = self.hours_started_before(hour_ends) - self.hours_started_before(start_of_month(now));
        if self.tariff.monthly.0 == 0 || self.for_hours_of_one_month(hours_this_month) < self.tariff.monthly {
            return hour_ends;
        }
        self.after_hours(self.hours_started_before(next_month(now))).max(hour_ends)
    }

    /// Whether the server has reached its monthly price, and so costs nothing more this month.
    pub fn is_capped(&self, now: Timestamp) -> bool {
        self.paid_until(now) > self.hour_ends(now)
    }

    /// What keeping the server from `now` to the end of the month adds. It is not rounded to whole hours, so that
    /// servers whose hours start at different minutes can be compared.
    pub fn for_rest_of_month(&self, now: Timestamp) -> Price {
        let since = self.created.max(start_of_month(now));
        let by = |end| over(self.tariff.hourly, span::between(since, end)).min(self.tariff.monthly);
        by(next_month(now)) - by(now)
    }

    fn hours_started_before(&self, time: Timestamp) -> u64 {
        span::between(self.created, time).as_secs().div_ceil(HOUR.as_secs())
    }

    fn after_hours(&self, hours: u64) -> Timestamp {
        span::after(self.created, Duration::from_secs(hours * HOUR.as_secs()))
    }

    fn for_hours_of_one_month(&self, hours: u64) -> Price {
        self.tariff.hourly.times(hours as f64).min(self.tariff.monthly)
    }
}

/// What an hourly price comes to in this time, without rounding and without a cap.
pub fn over(hourly: Price, time: Duration) -> Price {
    hourly.times(time.div_duration_f64(HOUR))
}

/// Months are taken to turn at midnight UTC.
pub fn start_of_month(time: Timestamp) -> Timestamp {
    Offset::UTC.to_timestamp(Offset::UTC.to_datetime(time).date().first_of_month().into()).unwrap_or(Timestamp::MIN)
}

/// The start of the month that follows the one of `time`.
pub fn next_month(time: Timestamp) -> Timestamp {
    let first = Offset::UTC.to_datetime(time).date().last_of_month().tomorrow();
    first.and_then(|first| Offset::UTC.to_timestamp(first.into())).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2027-{time}:00Z").parse().unwrap()
    }

    /// One unit an hour, so that an amount is a number of hours.
    fn server(created: &str) -> Bill {
        Bill { tariff: Tariff::of_hourly(Price(1)), created: at(created) }
    }

    #[test]
    fn every_started_hour_is_billed_up_to_the_cap_of_each_month() {
        for (created, deleted, hours) in [
            ("01-10T08:20", "01-10T08:20", 1),
            ("01-10T08:20", "01-10T09:20", 1),
            ("01-10T08:20", "01-10T09:21", 2),
            ("01-01T00:00", "02-01T00:00", 624),
            ("01-31T23:30", "02-01T00:20", 1),
            ("01-31T00:00", "03-02T00:00", 24 + 624 + 24),
            ("01-16T00:00", "02-15T00:00", 720),
        ] {
            assert_eq!(server(created).until(at(deleted)), Price(hours), "{created} to {deleted}");
        }
    }

    #[test]
    fn a_server_is_paid_for_until_its_hour_ends_or_at_its_cap_until_the_first_hour_of_the_next_month() {
        let bill = server("01-01T00:20");
        for (now, paid_until, is_capped) in [
            ("01-01T00:20", "01-01T01:20", false),
            ("01-26T23:19", "01-26T23:20", false),
            ("01-26T23:20", "02-01T00:20", true),
            ("02-01T00:10", "02-01T00:20", false),
            ("02-01T00:30", "02-01T01:20", false),
        ] {
            assert_eq!((bill.paid_until(at(now)), bill.is_capped(at(now))), (at(paid_until), is_capped), "{now}");
            assert_eq!(bill.until(at(paid_until)), bill.until(bill.hour_ends(at(now))), "{now}");
        }
    }

    #[test]
    fn a_replacement_starts_its_month_from_zero() {
        let now = "01-26T00:00";
        assert_eq!(server("01-01T00:00").for_rest_of_month(at(now)), Price(24));
        assert_eq!(server(now).for_rest_of_month(at(now)), Price(144));
    }
}
