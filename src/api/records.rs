//! The controller's durable notes, kept as JSON in annotations. Later releases must keep reading them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HCloudNodeClass, Meta, NodeClaim, NodePool, Price, names::annotation, node_pool::BudgetReason, span};

pub const OWNER: &str = "zimmerer";
/// This many failures in a row pause a pool and halt its rollout.
const TOLERATED: u32 = 2;
const MOST_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Drifted,
    Empty,
    Underutilized,
    Expired,
    Unhealthy,
    /// A static pool has more nodes than `replicas`.
    Surplus,
}

impl Reason {
    /// `None` obeys only the budgets that name no reasons.
    pub fn budget(self) -> Option<BudgetReason> {
        match self {
            Self::Drifted | Self::Expired => Some(BudgetReason::Drifted),
            Self::Empty => Some(BudgetReason::Empty),
            Self::Underutilized | Self::Surplus => Some(BudgetReason::Underutilized),
            Self::Unhealthy => None,
        }
    }

    /// Whether the node is replaced for being out of date, which is what `rollout` in the class governs.
    pub fn is_rollout(self) -> bool {
        matches!(self, Self::Drifted | Self::Expired)
    }

    pub fn metric_label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Written on a Node together with the `disrupted` taint: who claimed it, why, and what it waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The node leaves before its replacement is ordered, to make room for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delete_first: bool,
    /// The most that the replacements may cost an hour, if the move is to save money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affordable: Option<Price>,
}

/// Written on a pool: how things stood at its last attempt to consolidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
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

/// Written on a pool: its launches that failed since the last success or edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchFailures {
    /// The generations of the pool and its class. An edit of either starts afresh.
    pub generations: (i64, i64),
    pub count: u32,
    pub last_claim: String,
    pub last_cause: String,
    pub last_at: Timestamp,
}

impl LaunchFailures {
    pub fn of(pool: &NodePool, class: &HCloudNodeClass) -> Self {
        let generations = (pool.generation(), class.generation());
        let stored = pool.annotation(annotation::LAUNCH_FAILURES).and_then(|json| serde_json::from_str(json).ok());
        stored
            .filter(|stored: &Self| stored.generations == generations)
            .unwrap_or(Self { generations, ..Self::default() })
    }

    /// The record once `claim` has failed too. The claims of one burst count as two attempts at most.
    pub fn and(self, claim: &NodeClaim, cause: &str, now: Timestamp) -> Self {
        if self.last_claim == claim.name() {
            return self;
        }
        let counts = self.count < TOLERATED || claim.created() >= self.last_at;
        let last_claim = claim.name().to_owned();
        let last_cause = cause.to_owned();
        let last_at = Timestamp::from_second(now.as_second()).unwrap_or(now);
        Self { count: self.count.saturating_add(counts.into()), last_claim, last_cause, last_at, ..self }
    }

    /// When a paused pool may try again.
    pub fn next_try(&self, backoff: Duration) -> Option<Timestamp> {
        let doublings = self.count.checked_sub(TOLERATED)?.min(MOST_DOUBLINGS);
        Some(span::after(self.last_at, backoff.saturating_mul(1 << doublings)))
    }

    /// Why nodes are no longer replaced, if so.
    pub fn halt(&self) -> Option<String> {
        (self.count >= TOLERATED).then(|| {
            format!(
                "{} launches in a row failed, last {}: {}; the pool now orders one server at a time, with growing \
                 waits, and replaces no drifted node until one joins or you edit the class or the pool",
                self.count, self.last_claim, self.last_cause
            )
        })
    }
}
