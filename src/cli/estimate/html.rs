//! An estimate as one page, with no script and nothing to fetch. The template escapes every name from the cluster.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::text;
use crate::{
    api::{WorkloadName, hash},
    cli::output::count,
    model::amounts::{CPU, Dimension, MEMORY},
    preview::estimate::{Estimate, EstimatedNode, FleetReport},
};

/// More would make the page slow, and tell no more than its table does.
const MOST_NODES_DRAWN: usize = 120;
const MOST_OBSTACLES: usize = 50;

pub fn page(estimate: &Estimate, now: Timestamp) -> String {
    let fleets = [("Today", &estimate.before), ("With zimmerer", &estimate.after)];
    let most = estimate.before.cost.monthly.max(estimate.after.cost.monthly).as_f64();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "What zimmerer would save" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main {
                p.muted { "Estimate for a Kubernetes cluster on Hetzner Cloud, " (now.strftime("%F")) }
                h1 { (text::headline(estimate)) }
                @for (title, fleet) in fleets {
                    p.total { strong { (title) ": " } (text::total(estimate, fleet)) }
                    div.cost style=(width(fleet.cost.monthly.as_f64(), most)) {}
                }
                (further_savings(estimate))
                h2 { "Nodes" }
                p.muted { "Each colour is one workload's requests. Grey is DaemonSets, and the rest is idle." }
                div.fleets { @for (title, fleet) in fleets { (of_fleet(title, fleet, &estimate.currency)) } }
                h2 { "Assumptions" }
                ul { @for assumption in &estimate.assumptions { li { (assumption) } } }
            } }
        }
    };
    page.into_string()
}

fn further_savings(estimate: &Estimate) -> Markup {
    html! {
        @if !estimate.wider_choices.is_empty() {
            h2 { "Wider choices, each by itself" }
            ul { @for it in &estimate.wider_choices {
                li { (it.description) ": " strong { (text::effect(estimate, it.monthly)) } }
            } }
        }
        @if !estimate.obstacles.is_empty() {
            h2 { "In the way of more" }
            p { (text::without_obstacles(estimate)) }
            ul {
                @for it in estimate.obstacles.iter().take(MOST_OBSTACLES) {
                    li {
                        strong { (it.workload) } ": " (it.description) " "
                        span.muted { (format!("({}, {:.2} a month)", count(it.nodes, "node"), it.monthly_cost_of_nodes)) }
                    }
                }
                @if estimate.obstacles.len() > MOST_OBSTACLES {
                    li { "and " (estimate.obstacles.len() - MOST_OBSTACLES) " more" }
                }
            }
        }
    }
}

fn of_fleet(title: &str, fleet: &FleetReport, currency: &str) -> Markup {
    html! {
        section {
            h3 { (title) }
            table {
                tr { @for heading in ["Servers", "Location", "Role", "Pods"] { th { (heading) } } th { (currency) "/month" } }
                @for row in text::rows(fleet) { tr { @for cell in row { td { (cell) } } } }
            }
            div.nodes { @for node in fleet.nodes.iter().take(MOST_NODES_DRAWN) { (of_node(node)) } }
            @if fleet.nodes.len() > MOST_NODES_DRAWN {
                p.muted { "The other " (fleet.nodes.len() - MOST_NODES_DRAWN) " are not drawn." }
            }
        }
    }
}

fn of_node(node: &EstimatedNode) -> Markup {
    let price = node.cost.map(|cost| format!(", {:.2}", cost.monthly)).unwrap_or_default();
    html! {
        div.node {
            strong { (node.name) }
            div.muted { (node.server_type.as_deref().unwrap_or("machine")) ", " (text::role(node.role)) (price) }
            (bar(node, "CPU", CPU))
            (bar(node, "Memory", MEMORY))
            details {
                summary { (count(node.pods, "pod")) }
                @for (workload, (pods, _)) in &node.workloads {
                    div { span.swatch style=(colour(workload.as_ref())) {} (pods) " x " (name(workload.as_ref())) }
                }
            }
        }
    }
}

fn bar(node: &EstimatedNode, title: &str, dimension: Dimension) -> Markup {
    html! {
        div.resource {
            span.muted { (title) }
            div.bar {
                @for (workload, (pods, requests)) in node.workloads.iter().filter(|(_, it)| it.1[dimension] > 0) {
                    @let width = width(requests[dimension] as f64, node.allocatable[dimension] as f64);
                    span title={ (pods) " x " (name(workload.as_ref())) } style={ (width) ";" (colour(workload.as_ref())) } {}
                }
            }
        }
    }
}

fn name(workload: Option<&WorkloadName>) -> String {
    workload.map_or("DaemonSets and static pods".to_owned(), ToString::to_string)
}

fn width(part: f64, whole: f64) -> String {
    format!("width:{:.1}%", if whole > 0.0 { 100.0 * (part / whole).min(1.0) } else { 0.0 })
}

/// It follows from the name, so a workload has the same one before and after.
fn colour(workload: Option<&WorkloadName>) -> String {
    let hue = workload.and_then(|name| u16::from_str_radix(&hash::sha256(name.to_string())[..4], 16).ok());
    hue.map_or("background:#8b929c".to_owned(), |hue| format!("background:hsl({} 60% 52%)", hue % 360))
}
