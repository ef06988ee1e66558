//! Gives a working node the claim that it lacks.

use crate::{
    api::{Meta, NodeClaim, NodePool},
    cluster::{self, Cluster, ClusterError},
    model::{cloud::Server, ownership},
    plan::nodeclaim::orphan,
};

/// Stores the new claim of a working node, if there is one to store, and ties the claim to the server.
///
/// `zimmerer adopt` and the controller may both be at it, so finding a step done is no error.
pub async fn reclaim(cluster: &Cluster, server: &Server, new: Option<&NodeClaim>) -> Result<(), ClusterError> {
    if let Some(claim) = new {
        // A claim whose pool only our cache still has would be removed, and the server would go with it.
        let name = claim.pool_name().unwrap_or_default();
        let pool = cluster.read::<NodePool>(name).await?;
        let owners = || claim.metadata.owner_references.iter().flatten();
        if pool.is_none_or(|pool| !owners().any(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref())) {
            return Err(ClusterError::Stale(format!("NodePool {name} is gone or was made anew")));
        }
        match cluster.create(claim).await {
            Err(ClusterError::Stale(_)) if cluster.read::<NodeClaim>(claim.name()).await?.is_some() => {}
            created => created?,
        }
    }
    cluster::retry_conflicts(|| tie(cluster, server)).await
}

async fn tie(cluster: &Cluster, server: &Server) -> Result<(), ClusterError> {
    let snapshot = cluster.store.snapshot();
    let found = ownership::claim_of(&snapshot, server).zip(snapshot.node_on(server));
    let Some((claim, node)) = found else { return Ok(()) };
    let Some(status) = orphan::status_for(&snapshot, claim, server, node) else { return Ok(()) };
    cluster.set_status(claim, &status).await
}
