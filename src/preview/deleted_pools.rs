//! What becomes of the nodes of deleted pools, for a preview.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::json;

use super::projection::Projection;
use crate::{
    api::{
        Meta, NodeClaim,
        names::{annotation, label},
    },
    model::Snapshot,
    plan::{
        nodeclaim::pool_change::{self, PoolChange},
        provisioning::takeover,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolDeletion {
    pub name: String,
    /// How many of its nodes keep running in each other pool.
    pub taken_over_by: BTreeMap<String, usize>,
}

/// The snapshot once the controller has handed the claims of deleted pools to other pools, or marked them for removal.
pub fn followed(snapshot: &Snapshot) -> Snapshot {
    let mut followed = snapshot.clone();
    for (name, claim) in snapshot.claims.iter().filter(|(_, claim)| takeover::has_lost_its_pool(snapshot, claim)) {
        let mut claim = NodeClaim::clone(claim);
        match pool_change::next(&followed, &claim) {
            Some(PoolChange::Join { pool, .. }) => {
                if let Some(mut node) = snapshot.node_of(&claim).cloned() {
                    Arc::make_mut(&mut node).labels.insert(label::POOL.to_owned(), pool.clone());
                    followed.nodes.insert(node.name.clone(), node);
                }
                claim.metadata.labels.get_or_insert_default().insert(label::POOL.to_owned(), pool);
                claim.metadata.annotations.get_or_insert_default().remove(annotation::POOL_DELETED);
            }
            Some(PoolChange::NoteDeletion(record)) => {
                let annotations = claim.metadata.annotations.get_or_insert_default();
                annotations.insert(annotation::POOL_DELETED.to_owned(), json!(record).to_string());
            }
            Some(PoolChange::Orphan(_)) | None => {}
        }
        followed.claims.insert(name.clone(), Arc::new(claim));
    }
    followed
}

/// What keeps the node to the end, if its pool is deleted.
pub fn blocker(projection: &Projection, claim: &str) -> Option<String> {
    projection.snapshot.claims.get(claim)?.annotation(annotation::POOL_DELETED)?;
    projection.blocked.iter().find(|it| it.target.claim == claim).map(|it| it.cause.to_string())
}

/// `after` must have been through `followed`.
pub fn describe(before: &Snapshot, after: &Snapshot) -> Vec<PoolDeletion> {
    let of_pool = |name: &String| {
        let mut taken_over_by = BTreeMap::new();
        for claim in before.claims.values().filter(|claim| claim.pool_name() == Some(name)) {
            if let Some(pool) = after.claims.get(claim.name()).and_then(|claim| after.pool_of(claim)) {
                *taken_over_by.entry(pool.name().to_owned()).or_default() += 1;
            }
        }
        PoolDeletion { name: name.clone(), taken_over_by }
    };
    before.pools.keys().filter(|name| !after.pools.contains_key(*name)).map(of_pool).collect()
}
