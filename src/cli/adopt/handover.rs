//! The writes that pass a server to zimmerer or back, in an order that can be cut short anywhere.

use anyhow::Context as _;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::{
    api::{Labels, Meta, NodeClaim, names::TERMINATION_FINALIZER},
    cluster::{self, Cluster, ClusterError},
    controller,
    hetzner::Hetzner,
    migrate::takeover,
    model::{
        cloud::{Power, Server},
        ownership,
    },
    operator::Connection,
    plan::nodeclaim::orphan::{self, OrphanFate},
};

/// Hetzner replaces labels as a whole and has no preconditions, so the server is read again just before.
pub async fn relabel(hetzner: &Hetzner, seen: &Server, labels: Labels) -> anyhow::Result<Server> {
    let current = hetzner.server(seen.id).await?;
    let is_as_seen = |it: &Server| it.labels == seen.labels && it.name == seen.name && it.power != Power::Deleting;
    let current = current.filter(is_as_seen).context("the server was changed or deleted meanwhile")?;
    if labels != current.labels {
        hetzner.relabel(seen.id, labels.clone()).await?;
    }
    Ok(Server { labels, ..current })
}

pub async fn adopt(connection: &Connection, server: &Server, pool: &str) -> anyhow::Result<()> {
    let snapshot = connection.cluster.store.snapshot();
    // With our labels and no Node, it would be collected as an orphan.
    snapshot.node_on(server).filter(|node| node.deleted.is_none()).context("its Node has just gone")?;
    let labels = takeover::adopted_labels(&snapshot, server, pool);
    create_claim(&connection.cluster, &relabel(&connection.hetzner, server, labels).await?).await
}

/// Does now what the controller would do after its next listing.
pub async fn create_claim(cluster: &Cluster, server: &Server) -> anyhow::Result<()> {
    let snapshot = cluster.store.snapshot();
    let name = snapshot.claim_name_on(server).unwrap_or_default();
    let new = match orphan::fate(&snapshot, server, name, &Default::default()) {
        OrphanFate::Reclaim(claim) if ownership::claim_of(&snapshot, server).is_none() => Some(claim),
        _ => None,
    };
    Ok(controller::reclaim(cluster, server, new.as_deref()).await?)
}

/// The labels go first: without them no controller drains or deletes the server, whatever becomes of its claim.
pub async fn release(connection: &Connection, server: &Server) -> anyhow::Result<()> {
    relabel(&connection.hetzner, server, takeover::released_labels(server)).await?;
    Ok(cluster::retry_conflicts(|| forget(&connection.cluster, server)).await?)
}

/// Removes the claim, and what zimmerer put on the Node.
async fn forget(cluster: &Cluster, server: &Server) -> Result<(), ClusterError> {
    let snapshot = cluster.store.snapshot();
    if let Some(claim) = ownership::claim_of(&snapshot, server) {
        cluster.delete::<NodeClaim>(claim.name(), &claim.uid().unwrap_or_default()).await?;
        if let Some(held) = cluster.read::<NodeClaim>(claim.name()).await?.filter(|held| held.uid() == claim.uid()) {
            cluster.set_finalizer(&*held, TERMINATION_FINALIZER, false).await?;
        }
    }
    let Some(known) = snapshot.node_on(server) else { return Ok(()) };
    match cluster.read::<core::Node>(&known.name).await?.filter(|it| it.uid == known.uid) {
        Some(node) => cluster.edit_node(&node, takeover::released_node(&node)).await,
        None => Ok(()),
    }
}
