//! How many more nodes of a pool may be disrupted.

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

fn is_active(budget: &Budget, now: Timestamp) -> Result<bool, String> {
    let Some(schedule) = &budget.schedule else { return Ok(true) };
    let cron = validate::schedule(schedule)?;
    let duration = budget.duration.as_ref().and_then(|span| span.duration()).ok_or("the duration is unusable")?;
    let opened_after = now.as_second().saturating_sub_unsigned(duration.as_secs()).max(0);
    let opened_after = chrono::DateTime::from_timestamp(opened_after, 0).unwrap_or_default();
    let next = cron.find_next_occurrence(&opened_after, false);
    Ok(next.map_err(|_| format!("{schedule:?} never occurs"))?.timestamp() <= now.as_second())
}

fn size(budget: &Budget, nodes: usize) -> Result<usize, String> {
    let parsed = match budget.nodes.strip_suffix('%') {
        Some(percent) => percent.parse::<u8>().map(|percent| (nodes * usize::from(percent)).div_ceil(100)),
        None => budget.nodes.parse(),
    };
    parsed.map_err(|_| format!("{:?} is neither a number nor a percentage", budget.nodes))
}

/// Why the pool's budgets allow nothing, if one of them cannot be read.
pub fn problem(pool: &NodePool) -> Option<String> {
    pool.spec.disruption.budgets.iter().enumerate().find_map(|(index, budget)| {
        let problem = is_active(budget, Timestamp::UNIX_EPOCH).and(size(budget, 0)).err()?;
        Some(format!("spec.disruption.budgets[{index}]: {problem}; no node is disrupted until it is fixed"))
    })
}

/// Without a reason it is for repair, which the unhealthy nodes themselves must not use up.
pub fn allowed(fleet: &Fleet, pool: &NodePool, reason: Option<BudgetReason>) -> usize {
    if problem(pool).is_some() {
        return 0;
    }
    let terminating = |claim: &crate::api::NodeClaim| claim.conditions().is_true(condition::INSTANCE_TERMINATING);
    let counted: Vec<_> = fleet
        .in_pool(pool)
        .filter(|state_node| !state_node.is_in_flight() && !state_node.claim.is_some_and(terminating))
        .collect();
    // A node and its replacement are one node, or a percentage would grow with every move.
    let replacements: HashSet<&str> = counted
        .iter()
        .flat_map(|state_node| &state_node.disruption_record)
        .flat_map(|it| &it.replacements)
        .map(|it| &**it)
        .collect();
    let nodes = counted.iter().filter(|state_node| !replacements.contains(state_node.name())).count();
    let applies = |budget: &&Budget| {
        (budget.reasons.is_empty() || reason.is_some_and(|reason| budget.reasons.contains(&reason)))
            && is_active(budget, fleet.snapshot.now).unwrap_or(true)
    };
    let sizes = pool.spec.disruption.budgets.iter().filter(applies).map(|budget| size(budget, nodes));
    let smallest = sizes.map(Result::unwrap_or_default).min().unwrap_or(usize::MAX);
    // Until its server is gone, so that a rollout never has more extra servers than its budget.
    let uses_it = |state_node: &&StateNode| {
        !state_node.is_in_flight() && if reason.is_some() { !state_node.is_serving() } else { state_node.is_leaving() }
    };
    smallest.saturating_sub(fleet.in_pool(pool).filter(uses_it).count())
}
