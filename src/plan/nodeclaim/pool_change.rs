//! What becomes of a claim when its pool is deleted, created again or renamed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    api::{Meta, NodeClaim, NodePool, names::annotation, records::DeletedPool},
    model::{Snapshot, fleet::Fleet},
    plan::provisioning::{planned_claim, takeover},
};

/// What `kubectl delete --cascade=orphan` puts on the pool for a moment.
const ORPHAN_FINALIZER: &str = "orphan";

#[derive(Debug, PartialEq)]
pub enum PoolChange {
    /// Give the claim this pool's label and these owners, and forget any deletion.
    Join { pool: String, owners: Vec<OwnerReference> },
    /// Store this, after which the node is removed unless a pool takes it over.
    NoteDeletion(DeletedPool),
    /// The operator wants the node kept without a pool. Leave it these owners.
    Orphan(Vec<OwnerReference>),
}

pub fn next(snapshot: &Snapshot, claim: &NodeClaim) -> Option<PoolChange> {
    let name = claim.pool_name()?;
    let cluster = snapshot.as_owner()?;
    let owners = claim.metadata.owner_references.as_deref().unwrap_or_default();
    let other_owners = || owners.iter().filter(|owner| owner.kind != "NodePool" && owner.uid != cluster.uid).cloned();
    let join = |pool: &NodePool| {
        let ours = planned_claim::owned_by(pool).into_iter().flatten().chain([cluster.clone()]);
        PoolChange::Join { pool: pool.name().to_owned(), owners: ours.chain(other_owners()).collect() }
    };
    let deleted = snapshot.deleted_pools.get(name);
    if deleted.is_some_and(|pool| pool.has_finalizer(ORPHAN_FINALIZER)) {
        return snapshot.is_owner_of(claim).then(|| PoolChange::Orphan(other_owners().collect()));
    }
    if let Some(pool) = snapshot.pools.get(name) {
        let has_this_pool = owners.iter().any(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref());
        let is_in_order =
            has_this_pool && snapshot.is_owner_of(claim) && claim.annotation(annotation::POOL_DELETED).is_none();
        let goes_with_its_pool = snapshot.is_owner_of(claim) || owners.iter().any(|owner| owner.kind == "NodePool");
        return (goes_with_its_pool && !is_in_order && pool.deleted().is_none()).then(|| join(pool));
    }
    if !takeover::has_lost_its_pool(snapshot, claim) {
        return None;
    }
    let fleet = Fleet::new(snapshot);
    if let Some(pool) = fleet.index_of(claim.name()).and_then(|index| takeover::pool_for(&fleet, &fleet[index])) {
        return Some(join(pool));
    }
    let budgets = deleted.map(|pool| pool.spec.disruption.budgets.clone());
    DeletedPool::of(claim).is_none().then_some(PoolChange::NoteDeletion(DeletedPool { at: snapshot.now, budgets }))
}
