//! How many more nodes of a pool its disruption budgets allow to be disrupted.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::{
    api::{
        NodePool, condition,
        node_pool::{Budget, BudgetReason},
        validate,
    },
    model::fleet::{Fleet, StateNode},
};

/// Without a reason it is for repair, which obeys only the budgets that name no reasons.
pub fn allowed(fleet: &Fleet, pool: &NodePool, reason: Option<BudgetReason>) -> usize {
    if problem(pool).is_some() {
        return 0;
    }
    let nodes = pool_size(fleet, pool);
    let mut smallest = usize::MAX;
    for budget in &pool.spec.disruption.budgets {
        let covers_reason = budget.reasons.is_empty() || reason.is_some_and(|it| budget.reasons.contains(&it));
        if covers_reason && is_active(budget, fleet.snapshot.now).unwrap_or(true) {
            smallest = smallest.min(size(budget, nodes).unwrap_or_default());
        }
    }
    smallest.saturating_sub(fleet.in_pool(pool).filter(|node| is_used_by(node, reason)).count())
}

/// A node uses the budget until its server is gone, so that a rollout never has more extra servers than its budget. One
/// that is not Ready uses it too, except for repair, where it would stand in its own way.
pub(super) fn is_used_by(node: &StateNode, reason: Option<BudgetReason>) -> bool {
    let is_repair = reason.is_none();
    !node.is_in_flight() && if is_repair { node.is_leaving() } else { !node.is_serving() }
}

/// Why the pool's budgets allow nothing, if one of them cannot be read.
pub fn problem(pool: &NodePool) -> Option<String> {
    pool.spec.disruption.budgets.iter().enumerate().find_map(|(index, budget)| {
        let problem = is_active(budget, Timestamp::UNIX_EPOCH).and(size(budget, 0)).err()?;
        Some(format!("spec.disruption.budgets[{index}]: {problem}; no node is disrupted until it is fixed"))
    })
}

/// What a percentage refers to. A node and its replacement count as one, or it would grow with every disruption.
fn pool_size(fleet: &Fleet, pool: &NodePool) -> usize {
    let is_terminating =
        |node: &StateNode| node.claim.is_some_and(|it| it.conditions().is_true(condition::INSTANCE_TERMINATING));
    let nodes = || fleet.in_pool(pool).filter(|node| !node.is_in_flight() && !is_terminating(node));
    let records = nodes().filter_map(|node| node.disruption_record.as_ref());
    let replacements: HashSet<&str> = records.flat_map(|record| &record.replacements).map(String::as_str).collect();
    nodes().filter(|node| !replacements.contains(node.name())).count()
}

fn is_active(budget: &Budget, now: Timestamp) -> Result<bool, String> {
    let Some(schedule) = &budget.schedule else { return Ok(true) };
    let cron = validate::schedule(schedule)?;
    let duration = budget.duration.as_ref().and_then(|span| span.duration()).ok_or("the duration is unusable")?;
    let opened_after = now.as_second().saturating_sub_unsigned(duration.as_secs()).max(0);
    let opened_after = chrono::DateTime::from_timestamp(opened_after, 0).unwrap_or_default();
    let opening = cron.find_next_occurrence(&opened_after, false).map_err(|_| format!("{schedule:?} never occurs"))?;
    Ok(opening.timestamp() <= now.as_second())
}

fn size(budget: &Budget, nodes: usize) -> Result<usize, String> {
    let parsed = match budget.nodes.strip_suffix('%') {
        Some(percent) => percent.parse::<u8>().map(|percent| (nodes * usize::from(percent)).div_ceil(100)),
        None => budget.nodes.parse(),
    };
    parsed.map_err(|_| format!("{:?} is neither a number nor a percentage", budget.nodes))
}
