//! Follows a claim's pool through its deletion, its return and its renaming.

use serde_json::json;

use super::Run;
use crate::{
    api::{
        NodePool, labels,
        names::{annotation, label},
    },
    plan::nodeclaim::pool_change::{self, PoolChange},
};

impl Run<'_> {
    /// Returns whether anything had to be written.
    pub(super) async fn follow_pool(&self) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        let Some(change) = pool_change::next(snapshot, claim) else { return Ok(false) };
        let own_pool = claim.pool_name().unwrap_or_default();
        match change {
            PoolChange::Join { pool, owners } => {
                let metadata = json!({
                    "labels": {label::POOL: pool},
                    "annotations": {annotation::POOL_DELETED: null},
                    "ownerReferences": owners,
                });
                context.cluster.patch_metadata(claim, metadata).await?;
                if pool != own_pool {
                    context.events.note(
                        claim,
                        "TakenOver",
                        format!("NodePool {pool} has taken it over from {own_pool}"),
                    );
                }
            }
            PoolChange::Orphan(owners) => {
                context.cluster.patch_metadata(claim, json!({"ownerReferences": owners})).await?;
            }
            PoolChange::NoteDeletion(_) if context.cluster.is_uninstalling(claim).await? => {
                // The node keeps running, as it does when the CRD of the claims is deleted.
                context.delete_claim(claim, "pool_deleted", "the CRD of its pool was deleted").await?;
            }
            // The cache may not have seen a new pool yet. Reading it wakes the claim again.
            PoolChange::NoteDeletion(_) if context.cluster.read::<NodePool>(own_pool).await?.is_some() => {}
            PoolChange::NoteDeletion(record) => {
                let record = labels([(annotation::POOL_DELETED, &serde_json::to_string(&record)?)]);
                context.cluster.annotate(claim, &record).await?;
                let note = format!("NodePool {own_pool} was deleted; the node is removed unless a pool takes it over");
                context.events.warn(claim, "NodePoolDeleted", note);
            }
        }
        Ok(true)
    }
}
