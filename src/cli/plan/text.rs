//! A preview, for people.

use crate::{
    cli::output::{count, lines, or_dash, paragraphs, table},
    model::billing::Tariff,
    preview::{
        buffers::BufferReport,
        changes::{NodeAction, NodeChange, Preview},
    },
};

pub fn of(preview: &Preview) -> String {
    let (anyway, caused): (Vec<&NodeChange>, Vec<&NodeChange>) = preview.nodes.iter().partition(|it| it.already_due);
    let blockers =
        preview.nodes.iter().filter_map(|node| Some(format!("{} is blocked: {}", node.claim, node.blocker.as_ref()?)));
    let deletions = preview.deleted_pools.iter().map(|pool| {
        let takeovers =
            pool.taken_over_by.iter().map(|(by, nodes)| format!("; {by} takes over {}", count(*nodes, "node")));
        format!("NodePool {} is deleted{}.", pool.name, takeovers.collect::<String>())
    });
    let servers = preview.servers.iter().map(|it| {
        let anyway = if it.already_due > 0 { format!(" ({} already due)", it.already_due) } else { String::new() };
        [
            format!("{} x {}{anyway}", it.count, it.server_type),
            it.location.clone(),
            it.pool.clone(),
            it.pods.to_string(),
            it.cost.hourly.to_string(),
            format!("{:.2}", it.cost.monthly),
        ]
    });
    let pending = preview.unschedulable.iter().filter(|pods| !pods.is_virtual).flat_map(|pods| {
        let heading = format!("{} like {} would stay pending:", count(pods.count, "pod"), pods.pod);
        std::iter::once(heading).chain(pods.reasons.iter().map(|reason| format!("  {reason}")))
    });
    let currency = &preview.currency;
    paragraphs([
        lines(deletions),
        node_table(&caused),
        node_table(&anyway).map(|table| format!("Already due, with or without these manifests:\n{table}")),
        lines(blockers),
        table(
            ["LAUNCH", "LOCATION", "POOL", "PODS", &format!("{currency}/HOUR"), &format!("{currency}/MONTH")],
            servers,
        ),
        lines(pending),
        lines(preview.buffers.iter().map(BufferReport::line)),
        lines(preview.gaps.iter().map(|gap| format!("{} will have a gap: {}", gap.workload, gap.reason))),
        lines(preview.warnings.iter().map(|warning| format!("Warning: {warning}"))),
        Some(summary(preview, &caused, &anyway)),
    ])
}

fn node_table(nodes: &[&NodeChange]) -> Option<String> {
    let rows = nodes.iter().map(|node| {
        let fields = or_dash(Some(node.fields.join(", ")).filter(|fields| !fields.is_empty()));
        let action = format!("{:?}", node.action);
        [node.claim.clone(), or_dash(node.pool.as_ref()), action, or_dash(node.reason.as_ref()), fields]
    });
    table(["NODE", "POOL", "ACTION", "REASON", "FIELDS"], rows)
}

fn summary(preview: &Preview, caused: &[&NodeChange], anyway: &[&NodeChange]) -> String {
    let with = |action| caused.iter().filter(|node| node.action == action).count();
    let replaced = count(with(NodeAction::Replace), "node");
    let (removed, updated) = (with(NodeAction::Remove), with(NodeAction::UpdateInPlace));
    let launched = count(preview.servers.iter().map(|it| it.count - it.already_due).sum(), "server");
    let mut text =
        format!("{replaced} to replace, {removed} to remove, {updated} to update in place, {launched} to launch.");
    let going_anyway = anyway.iter().filter(|node| node.action.takes_the_node()).count();
    if going_anyway > 0 {
        text += &format!("\n{} would go anyway.", count(going_anyway, "node"));
    }
    let cost = |cost: Tariff| format!("{} {} an hour, {:.2} a month", preview.currency, cost.hourly, cost.monthly);
    text += &format!("\nBefore: {}\nAfter:  {}", cost(preview.before), cost(preview.after));
    if preview.without_edit != preview.before {
        text += &format!("\nWithout these manifests it would come to {}.", cost(preview.without_edit));
    }
    text
}
