//! `zimmerer plan`

mod edits;
mod workload;

use std::{path::PathBuf, process::ExitCode};

use clap::Args;

use self::edits::Edits;
use super::{
    output::{Output, count, lines, or_dash, paragraphs, table},
    view,
};
use crate::{
    model::billing::Tariff,
    preview::changes::{self, NodeAction, Preview},
    runtime::Access,
};

pub const EXIT_CODES: &str = "Exit codes:
  0  the manifests replace no node, and their pods fit
  1  the manifests are invalid, or the cluster cannot be read
  2  the command line is wrong
  3  the manifests would replace or remove nodes
  4  they replace no node, but some of their pods would stay pending";

#[derive(Args)]
pub struct PlanArguments {
    /// Classes, pools and workloads, as YAML or JSON; - is standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(arguments: PlanArguments) -> anyhow::Result<ExitCode> {
    let edits = Edits::read(&arguments.files)?;
    let connection = view::read_only(&arguments.access).await?;
    let mut before = connection.cluster.store.snapshot();
    // Pods that are pending now are not the manifests' doing.
    before.pods = before.pods.into_iter().filter(|(_, pod)| pod.node.is_some()).collect();
    let preview = changes::of(&before, &edits.apply(&connection, &before).await?);
    arguments.output.print(&preview, as_text)?;
    let disrupts_nodes = preview
        .nodes
        .iter()
        .any(|node| matches!(node.action, NodeAction::Replace | NodeAction::Remove) && !node.already_due);
    let code = if disrupts_nodes {
        3
    } else if !preview.unschedulable.is_empty() {
        4
    } else {
        0
    };
    Ok(ExitCode::from(code))
}

fn as_text(preview: &Preview) -> String {
    let nodes = preview.nodes.iter().map(|node| {
        let action = format!("{:?}{}", node.action, if node.already_due { " (already due)" } else { "" });
        let fields = or_dash(Some(node.fields.join(", ")).filter(|fields| !fields.is_empty()));
        [node.claim.clone(), or_dash(node.pool.as_ref()), action, or_dash(node.reason.as_ref()), fields]
    });
    let blockers =
        preview.nodes.iter().filter_map(|node| Some(format!("{} is blocked: {}", node.claim, node.blocker.as_ref()?)));
    let servers = preview.servers.iter().map(|it| {
        let launched = format!("{} x {}", it.count, it.server_type);
        [
            launched,
            it.location.clone(),
            it.pool.clone(),
            it.pods.to_string(),
            it.cost.hourly.to_string(),
            format!("{:.2}", it.cost.monthly),
        ]
    });
    let pending = preview.unschedulable.iter().flat_map(|pods| {
        let heading = format!("{} like {} would stay pending:", count(pods.count, "pod"), pods.pod);
        std::iter::once(heading).chain(pods.reasons.iter().map(|reason| format!("  {reason}")))
    });
    let with = |action| preview.nodes.iter().filter(|node| node.action == action).count();
    let replaced = count(with(NodeAction::Replace), "node");
    let updated = with(NodeAction::UpdateInPlace);
    let launched = count(preview.servers.iter().map(|servers| servers.count).sum(), "server");
    let currency = &preview.currency;
    let cost = |cost: Tariff| format!("{currency} {} an hour, {:.2} a month", cost.hourly, cost.monthly);
    paragraphs([
        table(["NODE", "POOL", "ACTION", "REASON", "FIELDS"], nodes),
        lines(blockers),
        table(
            ["LAUNCH", "LOCATION", "POOL", "PODS", &format!("{currency}/HOUR"), &format!("{currency}/MONTH")],
            servers,
        ),
        lines(pending),
        lines(preview.gaps.iter().map(|gap| format!("{} will have a gap: {}", gap.workload, gap.reason))),
        lines(preview.warnings.iter().map(|warning| format!("Warning: {warning}"))),
        Some(format!(
            "{replaced} to replace, {updated} to update in place, {launched} to launch.\nBefore: {}\nAfter:  {}",
            cost(preview.before),
            cost(preview.after)
        )),
    ])
}
