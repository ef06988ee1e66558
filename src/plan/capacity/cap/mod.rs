//! Limits, quotas and launch back-off behind one interface, for the code that has to respect them all.

#[cfg(test)]
mod tests;

use super::{launch_backoff::LaunchBackoff, limit::Limit, quota::Quota, usage::Usage};
use crate::model::fleet::Fleet;

/// Something that caps how many servers may be launched.
pub enum Cap<'a> {
    Limit(Limit<'a>),
    Quota(Quota<'a>),
    LaunchBackoff(LaunchBackoff<'a>),
}

impl<'a> Cap<'a> {
    /// What caps the NodeClaims that may be created.
    pub fn on_new_claims(fleet: &Fleet<'a>) -> Vec<Self> {
        let mut caps = Self::limits_and_quotas(fleet, None);
        caps.extend(LaunchBackoff::all(fleet).into_iter().map(Self::LaunchBackoff));
        caps
    }

    /// What caps the server of a NodeClaim that exists. Back-off does not, as the claim is the one try that it allows.
    pub fn on_launch_of(fleet: &Fleet<'a>, claim: &str) -> Vec<Self> {
        Self::limits_and_quotas(fleet, Some(claim))
    }

    fn limits_and_quotas(fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Self> {
        let limits = Limit::all(fleet, except).into_iter().map(Self::Limit);
        limits.chain(Quota::all(fleet.snapshot).into_iter().map(Self::Quota)).collect()
    }

    /// How much room is left, in the unit of `cost`. It is negative where a pool is over its limit.
    pub fn remaining(&self) -> i64 {
        match self {
            Self::Limit(limit) => limit.remaining,
            Self::Quota(quota) => quota.remaining,
            Self::LaunchBackoff(backoff) => backoff.remaining,
        }
    }

    /// How much room one server takes.
    pub fn cost(&self, usage: &Usage) -> i64 {
        match self {
            Self::Limit(limit) => limit.cost(usage),
            Self::Quota(quota) => quota.cost(usage),
            Self::LaunchBackoff(backoff) => backoff.cost(usage),
        }
    }

    pub fn has_room_for(&self, usage: &Usage) -> bool {
        self.cost(usage) <= self.remaining().max(0)
    }

    /// The room that is certain to be left once a node is deleted, if `remaining` is left before.
    pub fn remaining_after_deleting(&self, remaining: i64, deleted: &Usage) -> i64 {
        match self {
            Self::Limit(limit) => limit.remaining_after_deleting(remaining, deleted),
            Self::Quota(quota) => quota.remaining_after_deleting(deleted),
            Self::LaunchBackoff(_) => remaining,
        }
    }

    /// Tells the user that this cap is why no server is launched.
    pub fn message(&self) -> String {
        match self {
            Self::Limit(limit) => limit.message(),
            Self::Quota(quota) => quota.message(),
            Self::LaunchBackoff(backoff) => backoff.message(),
        }
    }
}
