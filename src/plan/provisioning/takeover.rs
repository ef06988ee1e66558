//! Which pool takes over a node whose own pool has been deleted.

use std::cmp::Reverse;

use crate::{
    api::{
        Meta, NodeClaim, NodePool,
        hash::{self, stamp::Verdict},
        names::label,
    },
    model::{
        Snapshot,
        fleet::{Fleet, StateNode},
        zone,
    },
    plan::capacity::{limit::Limit, offering, usage::Usage},
};

/// Whether the claim's pool is gone, and has left the claim to us. An orphaned or hand-made claim is left alone.
pub fn has_lost_its_pool(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let Some(name) = claim.pool_name() else { return false };
    !snapshot.pools.contains_key(name) && !snapshot.is_unreadable("NodePool", name) && snapshot.is_owner_of(claim)
}

/// A pool that would have launched the same node, and whose limits have room for it.
pub fn pool_for<'a>(fleet: &Fleet<'a>, node: &StateNode<'a>) -> Option<&'a NodePool> {
    let snapshot = fleet.snapshot;
    let claim = node.claim.filter(|it| it.is_launched() && !node.is_deleting() && has_lost_its_pool(snapshot, it))?;
    let matches = |pool: &&'a NodePool| {
        let usage = Usage { pool: Some(pool.name()), ..Usage::of_node(fleet, node) };
        pool.deleted().is_none()
            && hash::POOL.judge(claim, &pool.spec) == Verdict::Matches
            && unmet_requirements(claim, pool).is_empty()
            && Limit::of_pool(fleet, pool, None).iter().all(|limit| limit.cost(&usage) <= limit.remaining.max(0))
    };
    snapshot.pools.values().map(|pool| &**pool).filter(matches).min_by_key(|pool| Reverse(pool.spec.weight))
}

/// The keys of the pool's requirements that the claim's labels do not meet.
pub fn unmet_requirements<'a>(claim: &NodeClaim, pool: &'a NodePool) -> Vec<&'a str> {
    let mut labels = claim.metadata.labels.clone().unwrap_or_default();
    if let Some(location) = zone::location_of(claim) {
        for key in [label::REGION, label::ZONE, label::CSI_LOCATION] {
            labels.entry(key.to_owned()).or_insert_with(|| location.to_owned());
        }
    }
    // Other providers put fewer labels on a claim. One that is merely missing proves nothing.
    let is_known = |key: &str| !offering::is_offering_label(key) || labels.contains_key(label::canonical(key));
    let requirements = pool.spec.template.spec.requirements.iter();
    let unmet = requirements.filter(|requirement| is_known(&requirement.key) && !offering::meets(requirement, &labels));
    unmet.map(|requirement| &*requirement.key).collect()
}
