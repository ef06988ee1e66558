//! `zimmerer adopt`

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use serde_json::json;

use super::{
    installed,
    output::{Output, count, lines, or_dash, paragraphs, table},
    view,
};
use crate::{
    api::{
        HCloudNodeClass, Labels, Meta, NodeClaim,
        condition::{State, USER_DATA_READY},
        names::{TERMINATION_FINALIZER, label},
    },
    cluster::{self, Cluster, rivals::rivals},
    controller,
    operator::{Access, Connection, Fence},
    plan::{
        cloud::{Power, Server},
        collect::{self, Stray},
        disrupt::refusal,
        takeover::{self, Action, GROUP, Verdict},
    },
};

const MOST_CONFLICTS: usize = 10;

#[derive(Args)]
pub struct Arguments {
    /// Only these servers or Nodes, by name
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the servers of this node group
    #[arg(long)]
    group: Option<String>,
    /// Give the servers back to cluster-autoscaler instead, and keep them running
    #[arg(long)]
    undo: bool,
    /// Carry it out; without this, nothing is changed
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Report {
    servers: Vec<Verdict>,
    /// Other autoscalers, which must stop before anything is adopted.
    rivals: Vec<String>,
    confirmed: bool,
}

impl Arguments {
    async fn select(&self, connection: &Connection) -> anyhow::Result<Vec<Server>> {
        let snapshot = connection.cluster.store.snapshot();
        let mut servers = connection.hetzner.servers_labelled(GROUP).await.context("cannot list the servers")?;
        let ungrouped = snapshot.servers.values().filter(|server| self.undo && !server.labels.contains_key(GROUP));
        servers.extend(ungrouped.map(|server| Server::clone(server)));
        servers.sort_by(|a, b| a.name.cmp(&b.name));
        servers.dedup_by_key(|server| server.id);
        if let Some(group) = &self.group {
            servers.retain(|server| server.labels.get(GROUP) == Some(group));
            ensure!(!servers.is_empty(), "no server has the label {GROUP}={group}; leave --group out to list them");
        }
        let is_named = |server: &Server, name: &String| {
            server.name == *name || takeover::node_of(&snapshot, server).is_some_and(|node| node.name == *name)
        };
        if let Some(unknown) = self.nodes.iter().find(|name| !servers.iter().any(|server| is_named(server, name))) {
            bail!("no server of a node group is named {unknown}; leave the names out to list them");
        }
        servers.retain(|server| self.nodes.is_empty() || self.nodes.iter().any(|name| is_named(server, name)));
        Ok(servers)
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let fence = if arguments.confirm { Fence::open() } else { Fence::closed() };
    let access = installed::complete(&arguments.access).await?;
    let mut connection = Connection::open(&access, fence).await?;
    connection.changes = None;
    let cluster = &connection.cluster;
    tokio::try_join!(connection.load_catalogue(false), connection.load_servers(false), view::follow(cluster))?;
    let servers = arguments.select(&connection).await?;
    let mut report = Report { servers: Vec::new(), rivals: Vec::new(), confirmed: arguments.confirm };
    if arguments.undo {
        report.servers = takeover::release(&cluster.store.snapshot(), &servers);
    } else {
        let found = rivals(cluster).await.context("cannot tell whether cluster-autoscaler is running")?;
        report.rivals = found.iter().map(ToString::to_string).collect();
        if arguments.confirm && !found.is_empty() {
            bail!("nothing was adopted: {}", report.rivals.join("; "));
        }
        let mut snapshot = cluster.store.snapshot();
        for (name, class) in snapshot.classes.clone() {
            if matches!(class.readiness(), State::Unknown(_)) {
                snapshot.classes.insert(name, Arc::new(checked(&connection, &class).await));
            }
        }
        report.servers = takeover::adopt(&snapshot, &servers);
    }
    for (server, verdict) in servers.iter().zip(&report.servers).filter(|_| arguments.confirm) {
        let done = match verdict.action {
            Action::Adopt => adopt(&connection, server, verdict.pool.as_deref().unwrap_or_default()).await,
            Action::Keep if !arguments.undo => claim(cluster, server).await,
            Action::Release => release(&connection, server).await,
            Action::Keep | Action::Skip => Ok(()),
        };
        done.with_context(|| format!("stopped at {}, and running the command again is safe", server.name))?;
    }
    arguments.output.print(&report, |report| as_text(report, arguments.undo))
}

/// The class with the status that a controller would give it. Its Secrets may be closed to us, and are taken on trust.
async fn checked(connection: &Connection, class: &HCloudNodeClass) -> HCloudNodeClass {
    let Connection { cluster, hetzner, .. } = connection;
    let (snapshot, mut status) = (cluster.store.snapshot(), class.status.clone().unwrap_or_default());
    status.conditions.set(USER_DATA_READY, State::True, class.generation(), snapshot.now);
    controller::check_class(cluster, hetzner, &snapshot, class, &mut status, |check| check != USER_DATA_READY).await;
    HCloudNodeClass { status: Some(status), ..class.clone() }
}

/// Hetzner replaces labels as a whole and has no preconditions, so the server is read again just before.
async fn relabel(connection: &Connection, seen: &Server, labels: Labels) -> anyhow::Result<Server> {
    let current = connection.hetzner.server(seen.id).await?;
    let is_as_seen = |it: &Server| it.labels == seen.labels && it.name == seen.name && it.power != Power::Deleting;
    let current = current.filter(is_as_seen).context("the server was changed or deleted meanwhile")?;
    if labels != current.labels {
        connection.hetzner.relabel(seen.id, labels.clone()).await?;
    }
    Ok(Server { labels, ..current })
}

async fn adopt(connection: &Connection, server: &Server, pool: &str) -> anyhow::Result<()> {
    let snapshot = connection.cluster.store.snapshot();
    // With our labels and no Node, it would be collected as an orphan.
    takeover::node_of(&snapshot, server).filter(|node| node.deleted.is_none()).context("its Node has just gone")?;
    let labels = takeover::adopted_labels(&snapshot.policy.cluster_name, server, pool);
    claim(&connection.cluster, &relabel(connection, server, labels).await?).await
}

/// Does now what the controller would do after its next listing.
async fn claim(cluster: &Cluster, server: &Server) -> anyhow::Result<()> {
    let snapshot = cluster.store.snapshot();
    let name = server.claim(&snapshot.policy.cluster_name).unwrap_or_default();
    let new = match collect::fate(&snapshot, server, name, &Default::default()) {
        Stray::Reclaim(claim) if takeover::claim_of(&snapshot, server).is_none() => Some(claim),
        _ => None,
    };
    Ok(controller::reclaim(cluster, server, new.as_deref()).await?)
}

/// The labels go first: without them no controller drains or deletes the server, whatever becomes of its claim.
async fn release(connection: &Connection, server: &Server) -> anyhow::Result<()> {
    relabel(connection, server, takeover::released_labels(server)).await?;
    let mut conflicts = 0;
    loop {
        match forget(&connection.cluster, server).await {
            Err(cluster::Error::Stale(_)) if conflicts < MOST_CONFLICTS => conflicts += 1,
            result => return Ok(result?),
        }
    }
}

/// Removes the claim, and what zimmerer put on the Node.
async fn forget(cluster: &Cluster, server: &Server) -> Result<(), cluster::Error> {
    let snapshot = cluster.store.snapshot();
    if let Some(claim) = takeover::claim_of(&snapshot, server) {
        cluster.delete::<NodeClaim>(claim.name(), &claim.uid().unwrap_or_default()).await?;
        if let Some(held) = cluster.read::<NodeClaim>(claim.name()).await?.filter(|held| held.uid() == claim.uid()) {
            cluster.set_finalizer(&*held, TERMINATION_FINALIZER, false).await?;
        }
    }
    let Some(known) = takeover::node_of(&snapshot, server) else { return Ok(()) };
    let Some(node) = cluster.read::<core::Node>(&known.name).await?.filter(|it| it.uid == known.uid) else {
        return Ok(());
    };
    let finalizers: Vec<_> = node.finalizers.iter().filter(|held| *held != TERMINATION_FINALIZER).collect();
    let unclaimed = refusal::release(&node);
    let mut patch = json!({"metadata": {
        "resourceVersion": node.resource_version,
        "finalizers": finalizers,
        "annotations": unclaimed.annotations,
        "labels": {label::POOL: null, label::CLASS: null, label::REGISTERED: null, label::INITIALIZED: null},
    }});
    unclaimed.taints.into_iter().for_each(|taints| patch["spec"] = json!({"taints": taints}));
    let nodes = Api::<core::Node>::all(cluster.client());
    cluster.write(nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

fn as_text(report: &Report, is_undo: bool) -> String {
    let rows = report.servers.iter().map(|it| {
        let [node, group, pool] = [&it.node, &it.group, &it.pool].map(|name| or_dash(name.as_ref()));
        [it.server.clone(), node, group, pool, format!("{:?}", it.action)]
    });
    let notes = report.servers.iter().filter(|it| it.action != Action::Keep).flat_map(|it| {
        let skipped = if it.action == Action::Skip { " is skipped" } else { "" };
        it.notes.iter().map(move |note| format!("{}{skipped}: {note}", it.server))
    });
    let with = |action| report.servers.iter().filter(|it| it.action == action).count();
    let (servers, skipped) = (count(with(Action::Adopt) + with(Action::Release), "server"), with(Action::Skip));
    let verb = if is_undo { "released" } else { "adopted" };
    let summary = match report.confirmed {
        _ if report.servers.is_empty() => format!("No server in the token's project has the label {GROUP}."),
        true => format!("{servers} {verb}, {skipped} skipped."),
        false => format!("{servers} would be {verb}, {skipped} skipped. Nothing was changed; --confirm does it."),
    };
    paragraphs([
        table(["SERVER", "NODE", "GROUP", "POOL", "ACTION"], rows),
        lines(notes),
        lines(report.rivals.iter().map(|rival| format!("Nothing can be adopted yet: {rival}"))),
        Some(summary),
    ])
}
