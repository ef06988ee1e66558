//! `zimmerer uninstall`. The JSON form is part of the public contract.

mod objects;

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    adopt::handover,
    check::{fold_leader_election, launch},
    installed,
    output::{Output, count, lines, or_dash, paragraphs, table},
};
use crate::{
    api::{Meta, names::SYSTEM_NAMESPACE},
    cluster::Cluster,
    hetzner::{Actions, Hetzner, Placement},
    migrate::{
        takeover,
        uninstall::{self, ServerFate},
    },
    model::{Snapshot, cloud::Server},
    operator::{self, OnOutage},
    runtime::{Access, LeaderFence, settings::Leadership},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(mut_args = fold_leader_election)]
pub struct UninstallArguments {
    /// Release every server, to run on unmanaged
    #[arg(long, required_unless_present = "delete_servers", conflicts_with = "delete_servers")]
    keep_servers: bool,
    /// Delete every server, adopted ones too; they must have been drained
    #[arg(long)]
    delete_servers: bool,
    /// Carry it out; without this, nothing is changed
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    leadership: Leadership,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UninstallReport {
    cluster_name: String,
    action: ServerFate,
    servers: Vec<ConcernedServer>,
    /// While there are any, nothing is changed.
    obstacles: Vec<String>,
    confirmed: bool,
}

#[derive(Serialize)]
struct ConcernedServer {
    name: String,
    id: i64,
    node: Option<String>,
    pods: usize,
}

pub async fn run(arguments: UninstallArguments) -> anyhow::Result<()> {
    let fence = if arguments.confirm { LeaderFence::open() } else { LeaderFence::closed() };
    let access = installed::complete(&arguments.access).await?;
    let name = operator::cluster_name(&access)?;
    let hetzner = operator::hetzner(&access, fence.clone())?;
    // An earlier run may have been cut short after it had removed a CRD.
    let (cluster, _) = operator::kubernetes_unchecked(&access, fence).await?;
    if let Some(problem) = cluster.watches().start_and_find_gaps().await.values().next() {
        bail!("{problem}; run this as an administrator");
    }
    installed::ensure_name(&cluster, &name).await?;
    let asked = Timestamp::now();
    cluster.store.set_servers(operator::fetch(|| hetzner.servers(&name), OnOutage::Fail).await?, asked);
    let snapshot = cluster.store.snapshot();
    ensure_servers_are_listed(&hetzner, &snapshot).await?;

    let action = if arguments.keep_servers { ServerFate::Release } else { ServerFate::Delete };
    let servers = uninstall::own_servers(&snapshot);
    let leadership = &arguments.leadership;
    let lease = (leadership.namespace().unwrap_or(SYSTEM_NAMESPACE), &*leadership.leader_election_name);
    let mut obstacles = uninstall::obstacles(&snapshot, action);
    if let Some(holder) = cluster.lease_holder(lease.0, lease.1).await? {
        obstacles.push(format!("{holder} holds the Lease {}/{}; stop that controller first", lease.0, lease.1));
    }
    if arguments.confirm {
        ensure!(obstacles.is_empty(), "nothing was changed: {}", obstacles.join("; "));
        let removed = remove(&cluster, &hetzner, &snapshot, &servers, action, lease).await;
        removed.context("stopped halfway, and running the command again is safe")?;
    }
    let describe = |server: &&Server| ConcernedServer {
        name: server.name.clone(),
        id: server.id,
        node: snapshot.node_on(server).map(|node| node.name.clone()),
        pods: uninstall::workload_pods(&snapshot, server),
    };
    let servers = servers.iter().map(describe).collect();
    let report = UninstallReport { cluster_name: name, action, servers, obstacles, confirmed: arguments.confirm };
    arguments.output.print(&report, as_text)
}

/// With a wrong name or token, the claims would go, and their servers would stay behind with our labels.
async fn ensure_servers_are_listed(hetzner: &Hetzner, snapshot: &Snapshot) -> anyhow::Result<()> {
    let own = uninstall::own_servers(snapshot);
    for claim in snapshot.claims.values() {
        let Some(id) = claim.server_id().filter(|id| !own.iter().any(|server| server.id == *id)) else { continue };
        let is_accounted_for = match hetzner.server(id).await? {
            Some(server) => takeover::released_labels(&server) == server.labels,
            None => snapshot.node_of(claim).is_none_or(|node| !node.ready),
        };
        ensure!(
            is_accounted_for,
            "the server of NodeClaim {} is not among those of cluster {} in the token's project; check CLUSTER_NAME and \
             the token",
            claim.name(),
            snapshot.policy.cluster_name
        );
    }
    Ok(())
}

/// The servers go first: as long as one has our labels, its claim is still there to find it by.
async fn remove(
    cluster: &Cluster,
    hetzner: &Hetzner,
    snapshot: &Snapshot,
    servers: &[&Server],
    fate: ServerFate,
    lease: (&str, &str),
) -> anyhow::Result<()> {
    let mut deletions = Vec::new();
    for server in servers {
        let failed = || format!("at server {}", server.name);
        if fate == ServerFate::Release {
            handover::relabel(hetzner, server, takeover::released_labels(server)).await.with_context(failed)?;
        } else {
            deletions.extend(hetzner.delete_server(server).await.with_context(failed)?);
        }
    }
    Actions::wait(hetzner, &deletions, POLL_INTERVAL).await?;
    try_join_all(
        launch::leftovers(hetzner, snapshot).await?.iter().map(|it| launch::remove_server(cluster, hetzner, it)),
    )
    .await?;
    let deleted = if fate == ServerFate::Delete { servers } else { &[] };
    objects::release_nodes(cluster, snapshot, deleted).await?;
    Placement::default().remove_empty(hetzner, &snapshot.policy.cluster_name).await?;
    objects::remove(cluster, snapshot, lease).await
}

fn as_text(report: &UninstallReport) -> String {
    let rows = report.servers.iter().map(|it| [it.name.clone(), or_dash(it.node.as_ref()), it.pods.to_string()]);
    let servers = count(report.servers.len(), "server");
    let fate = match report.action {
        ServerFate::Release => "released, to run on unmanaged and billed",
        ServerFate::Delete => "deleted",
    };
    let rest = "NodeClaims, pools, classes, CRDs, join tokens, empty placement groups, history and Lease";
    let summary = if report.confirmed {
        format!(
            "{servers} {fate}. zimmerer's {rest} are gone.\nWhat is left is the release: helm uninstall zimmerer -n kube-system"
        )
    } else {
        format!("{servers} would be {fate}, and zimmerer's {rest} removed.\nNothing was changed; --confirm does it.")
    };
    paragraphs([
        Some(format!("Cluster name: {}", report.cluster_name)),
        table(["SERVER", "NODE", "PODS"], rows),
        lines(report.obstacles.iter().map(|obstacle| format!("Not yet: {obstacle}"))),
        Some(summary),
    ])
}
