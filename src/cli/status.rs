//! `zimmerer status`

use std::{collections::BTreeMap, time::Duration};

use anyhow::bail;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::Instant;

use super::{
    output::{Output, count, lines, or_dash, paragraphs, say, table},
    view,
};
use crate::{
    api::span,
    operator::{Connection, OnOutage},
    plan::disruption::retention::Retention,
    preview::{
        buffers::BufferReport,
        report::{self, NodeReport, NodeState, StatusReport},
    },
    runtime::Access,
};

const REDRAW: Duration = Duration::from_millis(500);
/// Listing servers spends the project's request budget.
const RELIST: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct StatusArguments {
    /// Follow the rollout until no node is drifted; fails if it halts
    #[arg(short, long, conflicts_with = "format")]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(arguments: StatusArguments) -> anyhow::Result<()> {
    let connection = view::read_only(&arguments.access).await?;
    let report = if arguments.watch { watch(&connection).await? } else { read(&connection).await };
    arguments.output.print(&report, as_text)
}

pub async fn read(connection: &Connection) -> StatusReport {
    let mut report = report::of(&connection.cluster.store.snapshot());
    let mut unexplained: Vec<&mut NodeReport> = report.nodes.iter_mut().collect();
    unexplained.retain(|node| node.drift_reason.is_some() && node.state == NodeState::Ready && node.blocker.is_none());
    if !unexplained.is_empty() {
        let causes = view::recent_unavailable_offerings(&connection.cluster, "default", "DisruptionBlocked").await;
        for node in unexplained {
            if let Some(cause) = causes.get(&node.claim) {
                node.stays = Retention { reason: "Blocked", message: cause.clone(), until: None };
                node.blocker = Some(cause.clone());
            }
        }
    }
    report
}

async fn watch(connection: &Connection) -> anyhow::Result<StatusReport> {
    let bar =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} nodes replaced, {elapsed}")?);
    let mut shown = BTreeMap::new();
    let mut drifted_ever = std::collections::BTreeSet::new();
    let mut listed = Instant::now();
    loop {
        let report = read(connection).await;
        let drifted: Vec<_> = report.nodes.iter().filter(|node| node.drift_reason.is_some()).collect();
        drifted_ever.extend(drifted.iter().map(|node| node.claim.clone()));
        let done = drifted_ever.len() - drifted.len();
        let total = drifted_ever.len();
        bar.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
        let now: BTreeMap<String, String> =
            report.nodes.iter().map(|node| (node.claim.clone(), describe(node))).collect();
        let changed = now.iter().filter(|(claim, state)| shown.get(*claim) != Some(*state));
        let gone = shown.keys().filter(|claim| !now.contains_key(*claim)).map(|claim| (claim, "gone"));
        for (claim, state) in changed.map(|(claim, state)| (claim, state.as_str())).chain(gone) {
            bar.suspend(|| say(&format!("[{done}/{total}] {claim}: {state}")))?;
        }
        if let Some((pool, halt)) = report.pools.iter().find_map(|pool| Some((&pool.name, pool.halted.as_ref()?))) {
            bar.abandon();
            bail!("the rollout of NodePool {pool} is halted: {halt}");
        }
        if drifted.is_empty() {
            bar.finish_and_clear();
            say("No node is drifted.\n")?;
            return Ok(report);
        }
        shown = now;
        tokio::time::sleep(REDRAW).await;
        if listed.elapsed() >= RELIST {
            listed = Instant::now();
            // The last listing serves until the next one.
            _ = connection.load_servers(OnOutage::Fail).await;
        }
    }
}

fn drift(node: &NodeReport) -> Option<String> {
    let reason = node.drift_reason.as_ref()?;
    Some(if node.drifted_fields.is_empty() {
        reason.clone()
    } else {
        format!("{reason} ({})", node.drifted_fields.join(", "))
    })
}

fn note(node: &NodeReport) -> Option<String> {
    let blocked = node.blocker.as_ref().map(|cause| format!("blocked: {cause}"));
    blocked.or(node.waiting_for.as_ref().map(|cause| format!("waiting: {cause}")))
}

/// With the time at which that ends, unless the message has it already.
pub fn stays(retention: &Retention) -> String {
    match retention.until.filter(|_| !retention.message.contains("UTC")) {
        Some(until) => format!("{}, until {}", retention.message, span::show_moment(until)),
        None => retention.message.clone(),
    }
}

fn describe(node: &NodeReport) -> String {
    [Some(format!("{:?}", node.state)), drift(node), note(node)].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn as_text(report: &StatusReport) -> String {
    let cost = format!("{}/HOUR", report.currency);
    let pools = report.pools.iter().map(|pool| {
        let rollout = match (pool.drifted, &pool.halted) {
            (0, None) if pool.paused => "paused".to_owned(),
            (drifted, None) if pool.paused => format!("paused, {drifted} to go"),
            (0, None) => "-".to_owned(),
            (0, Some(_)) => "halted".to_owned(),
            (drifted, None) => format!("{}/{} up to date", pool.nodes - drifted, pool.nodes),
            (drifted, Some(_)) => format!("halted, {drifted} to go"),
        };
        let ready = if pool.problem.is_none() { "True" } else { "False" }.to_owned();
        [pool.name.clone(), pool.class.clone(), ready, pool.nodes.to_string(), pool.hourly_cost.to_string(), rollout]
    });
    let nodes = report.nodes.iter().map(|node| {
        let state = format!("{:?}{}", node.state, if node.adopted { ", adopted" } else { "" });
        let [pool, server_type, location] =
            [&node.pool, &node.server_type, &node.location].map(|text| or_dash(text.as_ref()));
        [
            node.claim.clone(),
            pool,
            server_type,
            location,
            state,
            node.pods.to_string(),
            or_dash(node.hourly_cost),
            or_dash(drift(node)),
        ]
    });
    let of_pools = report.pools.iter().filter_map(|pool| {
        Some(format!(
            "NodePool {}: {}",
            pool.name,
            pool.problem.as_ref().or(pool.halted.as_ref()).or(pool.unscheduled_pods.as_ref())?
        ))
    });
    let windows = report.pools.iter().filter_map(|pool| {
        Some(format!("NodePool {}: its next window opens {}", pool.name, span::show_time(pool.next_window?)))
    });
    let minimums = report.pools.iter().filter(|pool| pool.min_nodes > 0);
    let minimums =
        minimums.map(|it| format!("NodePool {}: it keeps at least {}", it.name, count(it.min_nodes, "node")));
    let of_nodes = report.nodes.iter().map(|node| {
        let note = note(node).unwrap_or_else(|| format!("stays: {}", stays(&node.stays)));
        format!("{} {note}", node.claim)
    });
    let paused_classes =
        report.pools.iter().filter(|pool| pool.paused && !report.disruption_paused).map(|pool| {
            format!("NodePool {0}: its rollout is paused; `zimmerer rollout resume {0}` ends that", pool.name)
        });
    let pending = report
        .pending_pods
        .first()
        .map(|pod| format!("{} pending; `zimmerer explain {pod}` says why.", count(report.pending_pods.len(), "pod")));
    let adopted = report.nodes.iter().filter(|node| node.adopted).count();
    let unpriced = report.nodes.iter().filter(|node| node.hourly_cost.is_none()).count();
    let nodes_in_all = count(report.nodes.len(), "node");
    let hourly = report.hourly_cost;
    paragraphs([
        table(["POOL", "CLASS", "READY", "NODES", &cost, "ROLLOUT"], pools)
            .or(Some("There is no NodePool.".to_owned())),
        table(["NODE", "POOL", "TYPE", "LOCATION", "STATE", "PODS", &cost, "DRIFT"], nodes),
        lines(
            of_pools
                .chain(paused_classes)
                .chain(windows)
                .chain(minimums)
                .chain(report.buffers.iter().map(BufferReport::line))
                .chain(of_nodes)
                .chain(report.unreadable.iter().map(|object| format!("Cannot read {object}"))),
        ),
        report
            .disruption_paused
            .then(|| "All disruption is paused; `zimmerer rollout resume --all` ends that.".to_owned()),
        pending,
        lines(report.warnings.iter().map(|warning| format!("Warning: {warning}"))),
        (adopted > 0).then(|| {
            format!("{} adopted and unverified; `zimmerer replace --adopted` replaces them.", count(adopted, "node"))
        }),
        (unpriced > 0).then(|| format!("The totals leave out {} of unknown price.", count(unpriced, "node"))),
        Some(format!(
            "{nodes_in_all}: {} {hourly} an hour, {:.2} a month, before VAT.",
            report.currency, report.monthly_cost
        )),
    ])
}
