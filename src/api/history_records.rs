//! What is stored about why a server was bought and why it went. The rules of `records` apply here too.
//!
//! No decision depends on these. `explain` and `history` print them as JSON, so they are part of the public contract.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Meta, NodeClaim, Price, names::annotation};

/// The lists in these records are cut to this length, so that a record stays small.
pub const MOST_LISTED: usize = 10;

/// Written on a claim when it is created.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Purchase {
    /// `PendingPods`, `CapacityBuffer`, `MinimumSize`, `Replicas`, or the reason of the disruption that it is a replacement for.
    pub reason: String,
    pub replaces: Vec<String>,
    pub pods: usize,
    /// How many of those pods each workload has. The largest are listed.
    pub workloads: BTreeMap<String, usize>,
    /// What they and the DaemonSets request together.
    pub requests: String,
    /// A launch falls back on another if this one is refused.
    pub planned: ServerChoice,
    /// Other servers that would have held the same pods, cheapest first.
    pub next_best: Vec<ServerChoice>,
    /// What Hetzner had refused just before.
    pub sold_out: Vec<String>,
    /// The NodeOverlays whose prices the choices were ranked by. The costs here are the real ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overlays: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServerChoice {
    pub server_type: String,
    pub location: String,
    pub count: usize,
    /// Of all of them together.
    pub hourly_cost: Price,
}

/// Written on a claim before its node is drained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Removal {
    /// In CamelCase, such as `Drifted` or `RegistrationTimeout`.
    pub reason: String,
    pub cause: String,
    /// The server type of each, by the name of its claim.
    pub replacements: BTreeMap<String, String>,
    /// The other nodes that went in the same step.
    pub together_with: Vec<String>,
    /// This node's share, by price, of what the step saved. It is negative if the replacements cost more.
    pub hourly_saving: Option<Price>,
    pub monthly_saving: Option<Price>,
}

/// One entry of the history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GoneNode {
    pub claim: String,
    pub node: Option<String>,
    pub pool: String,
    #[serde(rename = "serverID")]
    pub server_id: i64,
    pub server_type: String,
    pub location: String,
    pub created: Timestamp,
    pub deleted: Timestamp,
    /// Zero if the price was unknown.
    pub hourly_cost: Price,
    pub monthly_cost: Price,
    /// The share of the node that each namespace requested, on average.
    pub namespace_shares: BTreeMap<String, f64>,
    pub bought: Option<Purchase>,
    #[serde(flatten)]
    pub removal: Removal,
}

impl Purchase {
    /// An unreadable record counts as none.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(annotation::PURCHASE)?).ok()
    }
}

impl Removal {
    pub fn new(reason: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { reason: reason.into(), cause: cause.into(), ..Self::default() }
    }

    /// An unreadable record counts as none.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(annotation::REMOVAL)?).ok()
    }
}
