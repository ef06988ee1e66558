//! Finds out whether the controller may restart Deployments, which the chart can leave out.

use std::time::{Duration, Instant};

use super::Context;
use crate::{
    cluster::{Cluster, permissions},
    plan::nodepool::NO_RESTARTS,
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Stores the answer in the snapshot. Without an answer the last one stands.
pub async fn learn_restart_permission(cluster: &Cluster) {
    match permissions::may_restart(cluster, None).await {
        Ok(is_granted) => cluster.store.update(|snapshot| snapshot.may_restart_deployments = is_granted),
        Err(error) => tracing::info!(%error, "cannot ask whether Deployments may be restarted"),
    }
}

#[derive(Default)]
pub struct RestartPermission {
    /// Set once the lack of the permission has been told of.
    denied_at: Option<Instant>,
}

impl RestartPermission {
    /// Says once that the permission is missing, and asks for it again only while nodes are due to be disrupted.
    pub async fn follow(&mut self, context: &Context, has_work: bool) {
        if has_work && self.denied_at.is_some_and(|at| at.elapsed() >= ASK_AGAIN_AFTER) {
            self.denied_at = Some(Instant::now());
            learn_restart_permission(&context.cluster).await;
        }
        let snapshot = context.snapshot();
        let is_denied = !snapshot.may_restart_deployments;
        if is_denied == self.denied_at.is_some() {
            return;
        }
        self.denied_at = is_denied.then(Instant::now);
        if is_denied {
            tracing::warn!("{NO_RESTARTS}");
        }
        for pool in snapshot.pools.keys() {
            context.pools.wake(pool);
        }
    }
}
