//! The controller's durable records, kept as JSON in annotations.
//!
//! Later releases must keep reading them. And since a release can be rolled back, each reader here must cope with what
//! a later one may write: it ignores unknown fields, and says what an unreadable record counts as.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HCloudNodeClass, Meta, NodeClaim, NodePool, Price, names::annotation, node_pool::Budget, span};

pub const OWNER: &str = "zimmerer";
/// After this many failed launches in a row, a pool backs off and its rollout halts.
pub const FAILURES_BEFORE_BACKOFF: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;

/// Why a node is disrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Drifted,
    Empty,
    Underutilized,
    Expired,
    Unhealthy,
    /// A static pool has more nodes than `replicas`.
    Surplus,
    PoolDeleted,
    /// The node has no room for the pod of a DaemonSet.
    DaemonSetPending,
    /// One that a later release has stored.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Reason {
    /// As conditions and events spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Empty => "Empty",
            Self::Underutilized => "Underutilized",
            Self::Expired => "Expired",
            Self::Unhealthy => "Unhealthy",
            Self::Surplus => "Surplus",
            Self::PoolDeleted => "PoolDeleted",
            Self::DaemonSetPending => "DaemonSetPending",
            Self::Unknown => "Unknown",
        }
    }

    /// Whether the node is replaced with one that is built from the present specs.
    pub fn is_rollout(self) -> bool {
        matches!(self, Self::Drifted | Self::Expired | Self::DaemonSetPending)
    }

    /// Whether the node goes because it is not needed.
    pub fn saves_money(self) -> bool {
        matches!(self, Self::Empty | Self::Underutilized)
    }

    pub fn metric_label(self) -> String {
        match self {
            Self::PoolDeleted => "pool_deleted".to_owned(),
            Self::DaemonSetPending => "daemon_set_pending".to_owned(),
            _ => self.name().to_lowercase(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Written on a Node together with the `disrupted` taint: who marked it, why, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionRecord {
    pub owner: String,
    pub reason: Reason,
    pub since: Timestamp,
    /// The claims that leave together.
    pub leaving: Vec<String>,
    /// The claims that must be initialized first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<String>,
    /// The node leaves before its replacement is launched, to make room for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delete_first: bool,
    /// The most that the replacements may cost an hour, if the disruption is to save money.
    #[serde(rename = "affordable", default, skip_serializing_if = "Option::is_none")]
    pub max_price: Option<Price>,
}

impl DisruptionRecord {
    /// `None` only if the record names another owner. One that cannot be read is ours, with an unknown reason: nobody
    /// else would ever take its taint off.
    pub fn read(json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct OwnerOnly {
            owner: String,
        }

        if let Ok(record) = serde_json::from_str::<Self>(json) {
            return (record.owner == OWNER).then_some(record);
        }
        let has_other_owner = serde_json::from_str(json).is_ok_and(|record: OwnerOnly| record.owner != OWNER);
        (!has_other_owner).then(Self::default)
    }
}

/// Written on the claims of a pool that has been deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeletedPool {
    /// When the deletion was noticed.
    pub at: Timestamp,
    /// `None` if the pool was deleted while no controller ran.
    pub budgets: Option<Vec<Budget>>,
}

impl DeletedPool {
    /// An unreadable record counts as none, and is written anew.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(annotation::POOL_DELETED)?).ok()
    }
}

/// Written on a pool: how things stood at its last attempt to consolidate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsolidationBackoff {
    pub at: Timestamp,
    /// A digest of the pool's claims.
    pub nodes: String,
    /// A digest of the cluster's pods.
    pub workload: u32,
    /// The least that the cluster has cost an hour with that workload.
    pub lowest_cost: Price,
    /// How often the wait between attempts has doubled.
    pub doublings: u32,
}

impl ConsolidationBackoff {
    /// An unreadable record counts as none, which costs at most one early attempt. That attempt overwrites it.
    pub fn of(pool: &NodePool) -> Option<Self> {
        serde_json::from_str(pool.annotation(annotation::CONSOLIDATION)?).ok()
    }
}

/// Written on a pool: its launches that failed since the last success or edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LaunchFailures {
    /// The generations of the pool and its class. An edit of either starts the count afresh.
    pub generations: (i64, i64),
    pub count: u32,
    pub last_claim: String,
    pub last_cause: String,
    pub last_at: Timestamp,
}

impl LaunchFailures {
    /// An unreadable record counts as no failures. The next launch overwrites it, whether that works or fails.
    pub fn of(pool: &NodePool, class: &HCloudNodeClass) -> Self {
        let generations = (pool.generation(), class.generation());
        let stored = pool.annotation(annotation::LAUNCH_FAILURES).map(serde_json::from_str::<Self>);
        match stored {
            Some(Ok(stored)) if stored.generations == generations => stored,
            _ => Self { generations, ..Self::default() },
        }
    }

    /// The record once `claim` has failed too. The claims of one burst count as two failures at most.
    pub fn and(self, claim: &NodeClaim, cause: &str, now: Timestamp) -> Self {
        if self.last_claim == claim.name() {
            return self;
        }
        let is_new_try = !self.is_backing_off() || claim.created() >= self.last_at;
        Self {
            generations: self.generations,
            count: self.count.saturating_add(is_new_try.into()),
            last_claim: claim.name().to_owned(),
            last_cause: cause.to_owned(),
            last_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
        }
    }

    pub fn is_backing_off(&self) -> bool {
        self.count >= FAILURES_BEFORE_BACKOFF
    }

    /// When a pool that is backing off may try again.
    pub fn next_try(&self, backoff: Duration) -> Option<Timestamp> {
        next_try(self.count, self.last_at, backoff)
    }

    /// Why drifted nodes are no longer replaced, if so.
    pub fn halt(&self) -> Option<String> {
        self.is_backing_off().then(|| {
            format!(
                "{} launches in a row failed, last {}: {}; the pool now launches one server at a time, with growing \
                 waits, and replaces no drifted node until one joins or you edit the class or the pool",
                self.count, self.last_claim, self.last_cause
            )
        })
    }
}

/// When the next launch may follow so many failed ones. `None` if they are too few to wait.
pub(super) fn next_try(failures: u32, last_at: Timestamp, backoff: Duration) -> Option<Timestamp> {
    let doublings = failures.checked_sub(FAILURES_BEFORE_BACKOFF)?.min(MOST_DOUBLINGS);
    Some(span::after(last_at, backoff.saturating_mul(1 << doublings)))
}
