//! Go durations, as Karpenter's fields and flags spell them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A duration or `Never`, in the user's spelling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Span(pub String);

impl Span {
    /// `None` for `Never`. Validation reports a malformed span, and until it is fixed nothing falls due.
    pub fn duration(&self) -> Option<Duration> {
        parse(&self.0).ok()
    }

    pub fn is_valid(&self) -> bool {
        self.0 == "Never" || self.duration().is_some()
    }
}

pub fn parse(text: &str) -> Result<Duration, String> {
    // Twelve digits of hours would overflow the parser's arithmetic, and nobody means them.
    let sane = text.len() <= 32 && text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 9);
    if sane
        && let Ok(duration) = text.parse::<kube::core::Duration>()
        && !duration.is_negative()
    {
        return Ok(duration.into());
    }
    Err(format!("{text:?} is not a duration; write it like 500ms, 30s or 1h30m"))
}

pub fn show(duration: Duration) -> String {
    kube::core::Duration::from(duration).to_string()
}

/// To the minute, as messages give the times of schedules.
pub fn show_time(time: Timestamp) -> String {
    time.strftime("%a %F %R UTC").to_string()
}

/// To the second.
pub fn show_moment(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

/// `start + duration`, or the end of time.
pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// The time from `start` to `end`, or zero if `end` is earlier.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}
