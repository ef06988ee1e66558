//! Adds the nodes that go to the history. A history that cannot be written never holds a node up.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Context;
use crate::{
    api::{
        Meta, NodeClaim,
        history_records::{GoneNode, Removal},
    },
    cluster::{self, ClusterError, permissions::NO_HISTORY},
    model::{Snapshot, costs::BilledServer, history::MOST_NODES},
};

const RETRY: Duration = Duration::from_secs(5);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct HistoryWriter {
    /// Why this process has deleted each claim.
    removals: Mutex<HashMap<String, Removal>>,
    unwritten: Mutex<Vec<GoneNode>>,
    /// Held during a write, so that the nodes that go meanwhile share the next one. It has the time of the next try
    /// after a failure.
    retry_at: tokio::sync::Mutex<Option<Instant>>,
}

impl HistoryWriter {
    /// `reason` is spelt as in the metrics, like `pool_deleted`.
    pub fn note_removal(&self, claim: &NodeClaim, reason: &str, cause: &str) {
        let capitalized =
            |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
        let reason: Vec<String> = reason.split('_').map(capitalized).collect();
        self.removals.lock().insert(claim.name().to_owned(), Removal::new(reason.concat(), cause));
    }

    pub fn noted_removal(&self, claim: &NodeClaim) -> Option<Removal> {
        self.removals.lock().get(claim.name()).cloned()
    }

    pub fn forget_gone_claims(&self, snapshot: &Snapshot) {
        self.removals.lock().retain(|name, _| snapshot.claims.contains_key(name));
    }
}

impl Context {
    /// Returns once the entry is stored, or once that has failed and is left to `write_history`.
    pub(super) async fn add_to_history(&self, node: GoneNode) {
        self.meter.count_to_the_end(&BilledServer::of_gone(&node));
        self.history.unwritten.lock().push(node);
        self.write_history().await;
    }

    pub(super) async fn write_history(&self) {
        let mut retry_at = self.history.retry_at.lock().await;
        if retry_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let mut nodes = std::mem::take(&mut *self.history.unwritten.lock());
        if nodes.is_empty() {
            return;
        }
        let add = || self.cluster.edit_history(|history| history.add(&nodes, Timestamp::now()));
        let wait = match cluster::retry_conflicts(add).await {
            Ok(()) => return *retry_at = None,
            Err(ClusterError::Refused { code: 403, .. }) => {
                if retry_at.is_none() {
                    tracing::warn!("zimmerer {NO_HISTORY}");
                }
                RETRY_IF_FORBIDDEN
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write the history, and will try again");
                RETRY
            }
        };
        *retry_at = Some(Instant::now() + wait);
        nodes.drain(..nodes.len().saturating_sub(MOST_NODES));
        self.history.unwritten.lock().splice(..0, nodes);
    }
}
