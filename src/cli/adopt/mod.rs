//! `zimmerer adopt`

pub mod handover;

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde::Serialize;

use super::{
    installed,
    output::{Output, count, lines, or_dash, paragraphs, table},
    view,
};
use crate::{
    api::{
        HCloudNodeClass, Meta,
        condition::{State, USER_DATA_READY},
    },
    cluster::other_autoscalers,
    controller,
    migrate::takeover::{self, GROUP, ServerVerdict, TakeoverAction},
    model::cloud::Server,
    operator::{Connection, OnOutage},
    preview::cluster_name,
    runtime::{Access, LeaderFence},
};

#[derive(Args)]
pub struct AdoptArguments {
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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct AdoptionReport {
    cluster_name: String,
    servers: Vec<ServerVerdict>,
    /// They must stop before anything is adopted.
    #[serde(rename = "rivals")]
    other_autoscalers: Vec<String>,
    warnings: Vec<String>,
    confirmed: bool,
}

impl AdoptArguments {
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
            server.name == *name || snapshot.node_on(server).is_some_and(|node| node.name == *name)
        };
        if let Some(unknown) = self.nodes.iter().find(|name| !servers.iter().any(|server| is_named(server, name))) {
            bail!("no server of a node group is named {unknown}; leave the names out to list them");
        }
        servers.retain(|server| self.nodes.is_empty() || self.nodes.iter().any(|name| is_named(server, name)));
        Ok(servers)
    }
}

pub async fn run(arguments: AdoptArguments) -> anyhow::Result<()> {
    let leader_fence = if arguments.confirm { LeaderFence::open() } else { LeaderFence::closed() };
    let access = installed::complete(&arguments.access).await?;
    let mut connection = Connection::open(&access, leader_fence).await?;
    connection.changes = None;
    let cluster = &connection.cluster;
    tokio::try_join!(
        connection.load_catalogue(OnOutage::Fail),
        connection.load_servers(OnOutage::Fail),
        view::follow(cluster)
    )?;
    let servers = arguments.select(&connection).await?;
    let mut report =
        AdoptionReport { cluster_name: access.cluster_name, confirmed: arguments.confirm, ..AdoptionReport::default() };
    if arguments.undo {
        report.servers = takeover::release(&cluster.store.snapshot(), &servers);
    } else {
        // Under another cluster's name, that cluster's controller would delete these servers as orphans.
        installed::ensure_name(cluster, &report.cluster_name).await.context("nothing was adopted")?;
        if let Some(doubt) = cluster_name::doubt(&cluster.store.snapshot()) {
            bail!("nothing was adopted: {doubt}");
        }
        let mut found =
            other_autoscalers::find(cluster).await.context("cannot tell whether cluster-autoscaler is running")?;
        found.retain(|other| other.can_delete_our_servers());
        report.other_autoscalers = found.iter().map(ToString::to_string).collect();
        if arguments.confirm && !found.is_empty() {
            bail!("nothing was adopted: {}", report.other_autoscalers.join("; "));
        }
        let mut snapshot = cluster.store.snapshot();
        for (name, class) in snapshot.classes.clone() {
            if matches!(class.readiness(), State::Unknown(_)) {
                snapshot.classes.insert(name, Arc::new(checked(&connection, &class).await));
            }
        }
        report.servers = takeover::adopt(&snapshot, &servers);
        report.warnings.extend(takeover::no_room_for_controller(&snapshot, &report.servers));
    }
    if arguments.confirm {
        for (server, verdict) in servers.iter().zip(&report.servers) {
            let done = match verdict.action {
                TakeoverAction::Adopt => {
                    handover::adopt(&connection, server, verdict.pool.as_deref().unwrap_or_default()).await
                }
                TakeoverAction::Keep if !arguments.undo => handover::create_claim(cluster, server).await,
                TakeoverAction::Release => handover::release(&connection, server).await,
                TakeoverAction::Keep | TakeoverAction::Skip => Ok(()),
            };
            done.with_context(|| format!("stopped at {}, and running the command again is safe", server.name))?;
        }
    }
    let verb = if arguments.undo { "released" } else { "adopted" };
    arguments.output.print(&report, |report| as_text(report, verb))
}

/// The class with the status that a controller would give it. Its Secrets may be closed to us, and are taken on trust.
async fn checked(connection: &Connection, class: &HCloudNodeClass) -> HCloudNodeClass {
    let Connection { cluster, hetzner, .. } = connection;
    let snapshot = cluster.store.snapshot();
    let mut status = class.status.clone().unwrap_or_default();
    status.conditions.set(USER_DATA_READY, State::True, class.generation(), snapshot.now);
    controller::check_class(cluster, hetzner, &snapshot, class, &mut status, |check| check != USER_DATA_READY).await;
    class.with_status(status)
}

fn as_text(report: &AdoptionReport, verb: &str) -> String {
    let rows = report.servers.iter().map(|it| {
        let [node, group, pool] = [&it.node, &it.group, &it.pool].map(|name| or_dash(name.as_ref()));
        [it.server.clone(), node, group, pool, format!("{:?}", it.action)]
    });
    let notes = report.servers.iter().filter(|it| it.action != TakeoverAction::Keep).flat_map(|it| {
        let skipped = if it.action == TakeoverAction::Skip { " is skipped" } else { "" };
        it.notes.iter().map(move |note| format!("{}{skipped}: {note}", it.server))
    });
    let with = |action| report.servers.iter().filter(|it| it.action == action).count();
    let servers = count(with(TakeoverAction::Adopt) + with(TakeoverAction::Release), "server");
    let skipped = with(TakeoverAction::Skip);
    let summary = if report.servers.is_empty() {
        format!("No server in the token's project has the label {GROUP}.")
    } else if report.confirmed {
        format!("{servers} {verb}, {skipped} skipped.")
    } else {
        format!("{servers} would be {verb}, {skipped} skipped. Nothing was changed; --confirm does it.")
    };
    paragraphs([
        Some(format!("Cluster name: {}", report.cluster_name)),
        table(["SERVER", "NODE", "GROUP", "POOL", "ACTION"], rows),
        lines(notes),
        lines(report.warnings.iter().map(|warning| format!("Warning: {warning}"))),
        lines(report.other_autoscalers.iter().map(|other| format!("Nothing can be adopted yet: {other}"))),
        Some(summary),
    ])
}
