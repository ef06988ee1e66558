//! `zimmerer explain node/NAME`

use anyhow::anyhow;

use crate::{
    api::{
        Price,
        history_records::{GoneNode, Purchase, ServerChoice},
        span, spelling,
    },
    cli::{
        history,
        output::{count, or_dash},
        status,
    },
    operator::Connection,
    preview::explain_node::{self, NodeExplanation},
};

pub async fn explain(connection: &Connection, name: &str) -> anyhow::Result<NodeExplanation> {
    let (history, lack) = history::read(&connection.cluster).await;
    let report = status::read(connection).await;
    let snapshot = connection.cluster.store.snapshot();
    explain_node::of(&snapshot, report, &history, name).ok_or_else(|| {
        let known = snapshot.claims.keys().chain(snapshot.nodes.keys()).chain(history.nodes.iter().map(|it| &it.claim));
        let fix = match (spelling::nearest(name, known.map(String::as_str)), lack) {
            (Some(meant), _) => format!("Did you mean {meant}?"),
            (None, Some(lack)) => lack,
            (None, None) => "`zimmerer status` and `zimmerer history` list them.".to_owned(),
        };
        anyhow!("no node {name} exists or is in the history. {fix}")
    })
}

pub fn as_text(explanation: &NodeExplanation) -> String {
    let lines = match explanation {
        NodeExplanation::Unmanaged { node } => {
            vec![format!("{node} has no NodeClaim: zimmerer did not launch or adopt it, and never removes it.")]
        }
        NodeExplanation::Present { currency, report, monthly_cost, created, bought } => {
            let [server_type, location, pool] =
                [&report.server_type, &report.location, &report.pool].map(|it| or_dash(it.as_ref()));
            let price = match report.hourly_cost.zip(*monthly_cost) {
                Some((hourly, monthly)) => format!("at {currency} {hourly} an hour, {monthly:.2} a month"),
                None => "at an unknown price".to_owned(),
            };
            let mut lines =
                vec![format!("{} is a {server_type} in {location} of NodePool {pool}, {price}.", report.claim)];
            lines.push(String::new());
            lines.extend(why_bought(
                bought.as_deref(),
                &span::show_moment(*created),
                [&server_type, &location],
                report.adopted,
            ));
            lines.push(format!("\nStill here: {}.", status::stays(&report.stays)));
            lines.extend(
                report
                    .drift_reason
                    .iter()
                    .map(|it| format!("  It has drifted: {it} ({}).", report.drifted_fields.join(", "))),
            );
            lines
                .extend(report.paid_until.map(|until| format!("  It is paid for until {}.", span::show_moment(until))));
            lines.extend(report.expires.map(|at| format!("  It expires {}.", span::show_moment(at))));
            lines
        }
        NodeExplanation::Gone { currency, entry } => {
            let GoneNode { claim, server_type, location, pool, created, bought, .. } = &entry.node;
            let mut lines = vec![format!(
                "{claim} was a {server_type} in {location} of NodePool {pool}, and was billed {currency} {} in all.\n",
                entry.billed
            )];
            lines.extend(why_bought(bought.as_ref(), &span::show_moment(*created), [server_type, location], false));
            lines.extend(why_gone(&entry.node, currency));
            lines
        }
    };
    lines.join("\n")
}

fn why_bought(purchase: Option<&Purchase>, created: &str, launched: [&String; 2], is_adopted: bool) -> Vec<String> {
    let Some(purchase) = purchase else {
        let cause =
            if is_adopted { "zimmerer adopted it later" } else { "it was adopted, or launched before zimmerer 0.5" };
        return vec![format!("Created {created}. Why is not on record, as {cause}.")];
    };
    let purpose = match &*purchase.reason {
        "PendingPods" => "for pending pods".to_owned(),
        "CapacityBuffer" => "for the room that a CapacityBuffer keeps".to_owned(),
        "MinimumSize" => "to bring its pool to its minimum size".to_owned(),
        "Replicas" => "to fill its pool's replicas".to_owned(),
        reason => format!("to replace {} ({reason})", purchase.replaces.join(", ")),
    };
    let mut lines = vec![format!("Bought {created}, {purpose}.")];
    lines.extend(purchase.workloads.iter().map(|(name, pods)| format!("  For {} of {name}.", count(*pods, "pod"))));
    let unlisted = purchase.pods.saturating_sub(purchase.workloads.values().sum());
    lines.extend((unlisted > 0).then(|| format!("  For {}.", count(unlisted, "other pod"))));
    lines.extend((purchase.pods > 0).then(|| format!("  With DaemonSets, they requested {}.", purchase.requests)));
    lines.extend(purchase.overlays.iter().map(|name| {
        format!("  NodeOverlay {name} changed a price that the choice went by. The prices here are Hetzner's.")
    }));
    let planned = &purchase.planned;
    let show =
        |it: &ServerChoice| format!("{} x {} in {} at {}", it.count, it.server_type, it.location, it.hourly_cost);
    if launched != [&planned.server_type, &planned.location] {
        lines.push(format!("  The first choice, {}, could not be had.", show(planned)));
    }
    let others = purchase.next_best.iter().filter(|it| it.server_type != *launched[0]).map(show);
    lines.push(match others.collect::<Vec<_>>().join(", ") {
        others if others.is_empty() => "  Its pool had no other server type that would do.".to_owned(),
        others => format!("  Next best, by the hour: {others}."),
    });
    lines
        .extend((!purchase.sold_out.is_empty()).then(|| format!("  Sold out then: {}.", purchase.sold_out.join(", "))));
    lines
}

fn why_gone(node: &GoneNode, currency: &str) -> Vec<String> {
    let removal = &node.removal;
    let mut lines =
        vec![format!("\nGone {} ({}): {}.", span::show_moment(node.deleted), removal.reason, removal.cause)];
    if !removal.together_with.is_empty() {
        lines.push(format!("  It went together with {}.", removal.together_with.join(", ")));
    }
    let replacements: Vec<String> = removal.replacements.iter().map(|(name, it)| format!("{name} ({it})")).collect();
    if removal.monthly_saving.is_some() || !replacements.is_empty() {
        let by = if replacements.is_empty() { "no new server".to_owned() } else { replacements.join(", ") };
        lines.push(format!("  It was replaced by {by}."));
    }
    let whose = if removal.together_with.is_empty() { "That" } else { "Its share of that" };
    lines.extend(removal.monthly_saving.map(|saving| match saving {
        Price(0) => "  The cost stayed the same.".to_owned(),
        Price(..0) => format!("  {whose} costs {currency} {:.2} more a month.", Price::default() - saving),
        _ => format!("  {whose} saved {currency} {saving:.2} a month."),
    }));
    lines
}
