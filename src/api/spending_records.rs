//! What pools and classes have learned from their purchases, kept as JSON in annotations. The rules in `records` hold
//! for these too. Each counts as none if it cannot be read, and is then learned afresh.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    HCloudNodeClass, Meta, NodePool,
    names::annotation,
    node_claim::Quantities,
    records::{self, FAILURES_BEFORE_BACKOFF},
    span,
};

/// A refusal that comes within this time of the end of the last stock-out continues it.
const STOCK_OUT_CONTINUES_FOR: Duration = Duration::from_secs(24 * 3600);
/// Each further refusal doubles how long a stock-out counts, and each further timeout the wait for the next try.
const MOST_DOUBLINGS: u32 = 5;
const FIRST_WAIT_AFTER_TIMEOUT: Duration = Duration::from_mins(15);

fn read<Record: DeserializeOwned + Default>(object: &impl Meta, key: &str) -> Record {
    object.annotation(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Written on a pool whose class leaves `usePaidHour` unset: whether removing nodes early has cost it money.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PaidHourRecord {
    /// The latest time until which a server was paid for that the pool has removed as unneeded.
    pub paid_until: Timestamp,
    /// When the pool launched a server before that time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paid_twice_at: Option<Timestamp>,
}

impl PaidHourRecord {
    pub fn of(pool: &NodePool) -> Self {
        read(pool, annotation::PAID_HOURS)
    }
}

/// Written on a pool: the pods that it has launched servers for, and that did not come to run on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnscheduledPods {
    /// The generations of the pool and its class. An edit of either starts afresh.
    pub generations: (i64, i64),
    /// By `Profile::digest`, which the replicas of one pod template share.
    pub by_digest: BTreeMap<u32, UnscheduledPod>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnscheduledPod {
    /// The failed launches in a row. The claims of one burst count as one.
    pub count: u32,
    pub last_at: Timestamp,
    pub last_claim: String,
    pub last_cause: String,
    /// As `namespace/name`.
    pub pod: String,
    pub shape: u32,
    /// For how long such a pod has to run to show that the trouble is over.
    pub probation_seconds: u64,
    /// Whether the last claim was to replace a drifted node.
    pub in_rollout: bool,
    /// Whether its node has waited for the pod until `PENDING_POD_TIMEOUT`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
}

impl UnscheduledPods {
    /// An annotation holds at most 256 KiB.
    const MOST: usize = 200;

    pub fn of(pool: &NodePool, class: &HCloudNodeClass) -> Self {
        let generations = (pool.generation(), class.generation());
        let stored: Self = read(pool, annotation::UNSCHEDULED_PODS);
        if stored.generations == generations { stored } else { Self { generations, ..Self::default() } }
    }

    pub fn is_full(&self) -> bool {
        self.by_digest.len() >= Self::MOST
    }
}

impl UnscheduledPod {
    /// When another server may be launched for such pods. `None` if that does not have to wait.
    pub fn next_try(&self, backoff: Duration) -> Option<Timestamp> {
        // Each try is billed for an hour, so tries soon have to come more rarely than that.
        let wait = FIRST_WAIT_AFTER_TIMEOUT * (1 << self.count.saturating_sub(1).min(MOST_DOUBLINGS));
        let after_timeout = self.timed_out.then(|| span::after(self.last_at, wait));
        records::next_try(self.count, self.last_at, backoff).max(after_timeout)
    }

    pub fn halts_rollout(&self) -> bool {
        self.in_rollout && self.count >= FAILURES_BEFORE_BACKOFF
    }

    pub fn describe(&self) -> String {
        let launches =
            if self.count == 1 { "a launch".to_owned() } else { format!("{} launches in a row", self.count) };
        format!("{launches} did not help pod {}, last {}: {}", self.pod, self.last_claim, self.last_cause)
    }
}

/// Written on a pool: what its newest nodes run that the DaemonSets' manifests do not foretell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OverheadRecord {
    /// As `namespace/name`.
    pub daemon_sets: BTreeSet<String>,
    /// The requests of the pods that an operator starts on each node.
    pub helpers: Quantities,
    /// The creation of the claim that showed this. Older nodes cannot prove it wrong.
    pub since: Timestamp,
}

impl OverheadRecord {
    pub fn of(pool: &NodePool) -> Self {
        read(pool, annotation::OVERHEAD)
    }

    pub fn is_empty(&self) -> bool {
        self.daemon_sets.is_empty() && self.helpers.is_empty()
    }
}

/// Written on a pool: the extended resources and huge pages that its Nodes have reported, by server type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExtendedResourceRecord(pub BTreeMap<String, BTreeMap<String, i64>>);

impl ExtendedResourceRecord {
    pub fn of(pool: &NodePool) -> Self {
        read(pool, annotation::EXTENDED_RESOURCES)
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(BTreeMap::is_empty)
    }
}

/// Written on a class: the offerings that Hetzner has refused and not delivered since, by `type/location`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StockOuts(BTreeMap<String, StockOut>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct StockOut {
    refusals: u32,
    until: Timestamp,
}

impl StockOuts {
    pub fn of(class: &HCloudNodeClass) -> Self {
        read(class, annotation::STOCK_OUTS)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lasts(&self, server_type: &str, location: &str, now: Timestamp) -> bool {
        !self.is_empty() && self.0.get(&format!("{server_type}/{location}")).is_some_and(|it| now < it.until)
    }

    /// `first_duration` is how long a single refusal counts.
    pub fn after_refusal(
        mut self,
        server_type: &str,
        location: &str,
        now: Timestamp,
        first_duration: Duration,
    ) -> Self {
        self.0.retain(|_, it| now < span::after(it.until, STOCK_OUT_CONTINUES_FOR));
        let stock_out = self.0.entry(format!("{server_type}/{location}")).or_default();
        let duration = first_duration.saturating_mul(1 << stock_out.refusals.min(MOST_DOUBLINGS));
        *stock_out = StockOut { refusals: stock_out.refusals.saturating_add(1), until: span::after(now, duration) };
        self
    }

    pub fn after_delivery(mut self, server_type: &str, location: &str) -> Self {
        self.0.remove(&format!("{server_type}/{location}"));
        self
    }
}
