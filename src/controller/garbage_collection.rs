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
    api::history_records::Removal,
    api::{Meta, NodeClaim},
    model::{Snapshot, cloud::Server, identity, ownership},
    plan::nodeclaim::orphan::{self, OrphanFate},
    plan::nodeclaim::removal,
    runtime::METRICS,
};

const NAME: &str = "garbagecollection";
/// Each takes two requests, so that by default an upgrade leaves most of the request budget to launches.
const MOST_RELABELS_PER_LISTING: usize = 20;

pub async fn run(context: Arc<Context>) {
    let mut without_node_since = BTreeMap::new();
    let mut listed: Vec<i64> = Vec::new();
    // The inventory was filled just before the controllers started.
    let mut is_fresh = true;
    loop {
        if is_fresh {
            let snapshot = context.snapshot();
            without_node_since = orphan::without_node_since(&snapshot, &without_node_since);
            collect(&context, &snapshot, &without_node_since).await;
            // A group is empty only once its last server has gone, which is some time after it was deleted.
            if listed.iter().any(|id| !snapshot.servers.contains_key(id)) {
                context.may_have_empty_groups.store(true, Ordering::Relaxed);
            }
            listed = snapshot.servers.keys().copied().collect();
            correct_labels(&context, &snapshot).await;
            if !report_doubts(&context, &snapshot) {
                remove_empty_placement_groups(&context).await;
            }
        }
        sleep(context.settings.inventory_interval).await;
        let refreshed = context.refresh_inventory().await;
        is_fresh = refreshed.is_ok();
        report_failure("inventory", refreshed);
    }
}

fn report_failure(name: &str, result: anyhow::Result<()>) {
    if let Err(error) = result {
        worker::report(NAME, name, &error);
    }
}

async fn collect(context: &Context, snapshot: &Snapshot, without_node_since: &BTreeMap<i64, Timestamp>) {
    for (server, name) in Vec::from_iter(ownership::orphans(snapshot)) {
        report_failure(name, collect_server(context, snapshot, server, name, without_node_since).await);
    }
    for claim in snapshot.claims.values() {
        if claim.is_launched() && claim.deleted().is_none() && snapshot.server_of(claim).is_none() {
            report_failure(claim.name(), collect_claim(context, snapshot, claim).await);
        }
    }
    for node in orphan::abandoned_nodes(snapshot) {
        report_failure(&node.name, nodeclaim::release_node(context, node).await);
    }
}

/// Returns whether the project or the cluster's name is in doubt.
fn report_doubts(context: &Context, snapshot: &Snapshot) -> bool {
    let doubts =
        [("WrongProject", identity::wrong_project(snapshot)), ("ClusterNameShared", identity::shared_name(snapshot))];
    for (reason, message) in &doubts {
        let Some(message) = message else { continue };
        tracing::warn!(reason, cause = message, "leaves servers alone");
        for pool in snapshot.pools.values() {
            context.events.warn(&**pool, reason, message);
        }
    }
    doubts.iter().any(|(_, message)| message.is_some())
}

async fn correct_labels(context: &Context, snapshot: &Snapshot) {
    let outdated = snapshot.servers.values().filter(|server| identity::corrected_labels(snapshot, server).is_some());
    for server in Vec::from_iter(outdated.take(MOST_RELABELS_PER_LISTING)) {
        report_failure(&server.name, relabel(context, server.id).await);
    }
}

async fn relabel(context: &Context, id: i64) -> anyhow::Result<()> {
    // Hetzner replaces all labels at once, so those that others have set must be read afresh.
    let Some(server) = context.read_server(id).await? else { return Ok(()) };
    if let Some(labels) = identity::corrected_labels(&context.snapshot(), &server) {
        context.hetzner.relabel(id, labels).await?;
        tracing::info!(server = id, "labelled a server with its cluster's ID and its pool");
    }
    Ok(())
}

async fn remove_empty_placement_groups(context: &Context) {
    if context.may_have_empty_groups.swap(false, Ordering::Relaxed)
        && let Err(error) = context.placement.remove_empty(&context.hetzner, context.cluster_name()).await
    {
        worker::report(NAME, "placement groups", &error.into());
        context.may_have_empty_groups.store(true, Ordering::Relaxed);
    }
}

async fn collect_server(
    context: &Context,
    snapshot: &Snapshot,
    server: &Server,
    name: &str,
    without_node_since: &BTreeMap<i64, Timestamp>,
) -> anyhow::Result<()> {
    match orphan::fate(snapshot, server, name, without_node_since) {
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
            if let Some((server, _)) = confirmed.filter(|(it, name)| {
                matches!(orphan::fate(&snapshot, it, name, without_node_since), OrphanFate::Delete)
            }) {
                context.hetzner.delete_server(server).await?;
                METRICS.orphans.inc();
                let cause = Removal::new("Orphaned", "it had neither a NodeClaim nor a Node");
                context.add_to_history(removal::entry_for_server(&snapshot, server, cause)).await;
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
            if context.relist_if_token_changed().await? || identity::wrong_project(&context.snapshot()).is_some() {
                return Ok(());
            }
            context.delete_lost_claim(claim, "garbage_collected", "its server was deleted").await?;
        }
        // No listing has such a server, so the claim's own task may never see it.
        Some(server) if !snapshot.owns(claim, &server) => context.warn_of_foreign(claim, &server),
        _ => {}
    }
    Ok(())
}
