//! An estimate for the terminal, and the wording that its page shares.

use std::collections::BTreeMap;

use crate::{
    api::Price,
    cli::output::{count, lines, or_dash, paragraphs, table},
    preview::estimate::{Estimate, EstimatedNode, FleetReport, NodeRole},
};

const MOST_OBSTACLES: usize = 15;

pub fn of(estimate: &Estimate) -> String {
    let monthly = format!("{}/MONTH", estimate.currency);
    let fleet = |title: &str, fleet: &FleetReport| table([title, "LOCATION", "ROLE", "PODS", &monthly], rows(fleet));
    let choices =
        estimate.wider_choices.iter().map(|it| format!("  {}: {}", it.description, effect(estimate, it.monthly)));
    let obstacles = estimate.obstacles.iter().take(MOST_OBSTACLES).map(|it| {
        format!(
            "  {} ({}, {:.2} a month): {}",
            it.workload,
            count(it.nodes, "node"),
            it.monthly_cost_of_nodes,
            it.description
        )
    });
    let unlisted = estimate.obstacles.len().saturating_sub(MOST_OBSTACLES);
    let obstacles = obstacles.chain((unlisted > 0).then(|| format!("  and {unlisted} more, which -o json lists")));
    let section =
        |heading: String, body: Option<String>| body.filter(|it| !it.is_empty()).map(|it| format!("{heading}\n{it}"));
    paragraphs([
        fleet("TODAY", &estimate.before),
        fleet("WITH ZIMMERER", &estimate.after),
        section("Wider choices, each by itself:".to_owned(), lines(choices)),
        section(format!("In the way of more. {}", without_obstacles(estimate)), lines(obstacles)),
        section("Assumptions:".to_owned(), lines(estimate.assumptions.iter().map(|it| format!("  {it}")))),
        Some(format!(
            "Today:         {}\nWith zimmerer: {}\n{}",
            total(estimate, &estimate.before),
            total(estimate, &estimate.after),
            headline(estimate)
        )),
    ])
}

pub fn headline(estimate: &Estimate) -> String {
    if estimate.saving.monthly <= Price::default() {
        return "zimmerer would save nothing on these pods as they are.".to_owned();
    }
    let Estimate { currency, saving, saving_percent, .. } = estimate;
    format!("zimmerer would save {currency} {:.2} a month ({saving_percent:.0}%).", saving.monthly)
}

pub fn total(estimate: &Estimate, fleet: &FleetReport) -> String {
    format!("{}, {} {:.2} a month", count(fleet.nodes.len(), "node"), estimate.currency, fleet.cost.monthly)
}

/// What it means if the cluster comes to this much a month instead.
pub fn effect(estimate: &Estimate, monthly: Price) -> String {
    match estimate.after.cost.monthly - monthly {
        Price(..=0) => "no further saving".to_owned(),
        saving => format!("{} {monthly:.2} a month, {saving:.2} less", estimate.currency),
    }
}

pub fn without_obstacles(estimate: &Estimate) -> String {
    format!("Without all of these: {}.", effect(estimate, estimate.monthly_without_obstacles))
}

pub fn role(role: NodeRole) -> &'static str {
    match role {
        NodeRole::Worker => "worker",
        NodeRole::ControlPlane => "control plane",
        NodeRole::Unmanaged => "unmanaged",
        NodeRole::NotCloud => "not a cloud server",
    }
}

/// One for each role, server type and location.
pub fn rows(fleet: &FleetReport) -> impl Iterator<Item = [String; 5]> {
    let mut groups: BTreeMap<_, Vec<&EstimatedNode>> = BTreeMap::new();
    for node in &fleet.nodes {
        groups.entry((node.role, &node.server_type, &node.location)).or_default().push(node);
    }
    groups.into_iter().map(|((their_role, server_type, location), nodes)| {
        let monthly: Option<Price> = nodes.iter().map(|node| Some(node.cost?.monthly)).sum();
        [
            format!("{} x {}", nodes.len(), server_type.as_deref().unwrap_or("machine")),
            or_dash(location.as_ref()),
            role(their_role).to_owned(),
            nodes.iter().map(|node| node.pods).sum::<usize>().to_string(),
            or_dash(monthly.map(|monthly| format!("{monthly:.2}"))),
        ]
    })
}
