//! Lists the servers, and cleans up where servers and claims have lost each other.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use super::{Context, nodeclaim, reclaim, worker};
use crate::{
    api::{Meta, NodeClaim},
    model::{Snapshot, cloud::Server, ownership},
    plan::nodeclaim::orphan::{self, OrphanFate},
    runtime::METRICS,
};

const NAME: &str = "garbagecollection";

pub async fn run(context: Arc<Context>) {
    let mut noticed = BTreeMap::new();
    let mut listed = Vec::new();
    let check =
        |name: &str, result: anyhow::Result<()>| result.map_err(|error| worker::report(NAME, name, &error)).is_ok();
    // The inventory was filled just before the controllers started.
    let mut is_fresh = true;
    loop {
        if is_fresh {
            let snapshot = context.snapshot();
            noticed = orphan::notice(&snapshot, &noticed);
            for (server, name) in Vec::from_iter(ownership::orphans(&snapshot)) {
                check(name, collect_server(&context, &snapshot, server, name, &noticed).await);
            }
            for claim in
                snapshot.claims.values().filter(|claim| claim.is_launched() && snapshot.server_of(claim).is_none())
            {
                check(claim.name(), collect_claim(&context, &snapshot, claim).await);
            }
            for node in orphan::abandoned_nodes(&snapshot) {
                check(&node.name, nodeclaim::release_node(&context, node).await);
            }
            // A group is empty only once its last server has gone, which is some time after it was deleted.
            let has_lost_servers = listed.iter().any(|id| !snapshot.servers.contains_key(id));
            listed = snapshot.servers.keys().copied().collect();
            if context.may_have_empty_groups.swap(false, Ordering::Relaxed) || has_lost_servers {
                let removed = context.placement.remove_empty(&context.hetzner, context.cluster_name()).await;
                context
                    .may_have_empty_groups
                    .fetch_or(!check("placement groups", removed.map_err(Into::into)), Ordering::Relaxed);
            }
        }
        sleep(context.settings.inventory_interval).await;
        is_fresh = check("inventory", context.refresh_inventory().await);
    }
}

async fn collect_server(
    context: &Context,
    snapshot: &Snapshot,
    server: &Server,
    name: &str,
    noticed: &BTreeMap<i64, Timestamp>,
) -> anyhow::Result<()> {
    match orphan::fate(snapshot, server, name, noticed) {
        OrphanFate::Keep(cause) => tracing::warn!(server = server.id, name, cause, "keeps a server that has no claim"),
        OrphanFate::Reclaim(claim) => {
            reclaim(&context.cluster, server, Some(&claim)).await?;
            tracing::info!(server = server.id, name, "made a new claim for a working node that had lost its own");
        }
        OrphanFate::Delete => {
            // Neither the cache nor the listing is trusted with a deletion.
            context.cluster.read::<NodeClaim>(name).await?;
            context.cluster.read::<Node>(&server.name).await?;
            context.read_server(server.id).await?;
            let snapshot = context.snapshot();
            let confirmed = ownership::orphans(&snapshot).find(|(orphan, _)| orphan.id == server.id);
            if let Some((server, _)) =
                confirmed.filter(|(it, name)| matches!(orphan::fate(&snapshot, it, name, noticed), OrphanFate::Delete))
            {
                context.hetzner.delete_server(server).await?;
                METRICS.orphans.inc();
                tracing::info!(server = server.id, name, "deleted an orphaned server");
            }
        }
    }
    Ok(())
}

/// Pages shift while they are listed, so only asking by ID shows that a server is gone. Even then a Ready Node
/// outweighs the answer, which a token of another project would give too.
async fn collect_claim(context: &Context, snapshot: &Snapshot, claim: &NodeClaim) -> anyhow::Result<()> {
    let Some(id) = claim.server_id() else { return Ok(()) };
    match context.read_server(id).await? {
        None if !snapshot.node_of(claim).is_some_and(|node| node.ready) => {
            context.delete_claim(claim, "garbage_collected", "its server is gone").await?;
        }
        // No listing has such a server, so the claim's own task may never see it.
        Some(server) if !context.owns(claim, &server) => context.warn_of_foreign(claim, &server),
        _ => {}
    }
    Ok(())
}
