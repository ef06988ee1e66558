//! How many more nodes of a pool its disruption budgets allow to be disrupted.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::{
    api::{
        NodePool,
        budgets::Budgets,
        condition::{self, Cause},
        names::annotation,
        node_pool::{BudgetReason, ConsolidationPolicy},
        span,
    },
    model::fleet::{Fleet, StateNode},
};

/// Without a reason it is for repair, which obeys only the budgets that name no reasons.
pub fn allowed(fleet: &Fleet, pool: &NodePool, reason: Option<BudgetReason>) -> usize {
    limit(fleet, pool, reason).saturating_sub(fleet.in_pool(pool).filter(|node| is_used_by(node, reason)).count())
}

/// How many nodes of the pool may be disrupted at one time.
pub fn limit(fleet: &Fleet, pool: &NodePool, reason: Option<BudgetReason>) -> usize {
    let Ok(budgets) = Budgets::of(pool) else { return 0 };
    budgets.limit(fleet.snapshot.now, reason, pool_size(fleet, pool)).unwrap_or(usize::MAX)
}

/// A node uses the budget until its server is gone and its pods are Ready elsewhere, or are no longer waited for. One
/// that is not Ready uses it too while it has pods, except for repair, where it would stand in its own way.
pub fn is_used_by(node: &StateNode, reason: Option<BudgetReason>) -> bool {
    if node.is_in_flight() || node.has_stalled() {
        false
    } else if reason.is_none() {
        node.is_leaving() && !node.is_gone()
    } else {
        node.is_leaving() || (!node.is_serving() && !node.is_empty())
    }
}

/// Why the pool's budgets allow nothing, if one of them cannot be read.
pub fn problem(pool: &NodePool) -> Option<String> {
    Some(format!("{}; no node is disrupted until it is fixed", Budgets::of(pool).err()?))
}

/// If the pool's budgets allow nothing for this reason now, when they next do.
pub fn next_window(pool: &NodePool, now: Timestamp, reason: Option<BudgetReason>) -> Option<Timestamp> {
    Budgets::of(pool).ok()?.next_window(now, reason)
}

/// What the budgets do that their author probably did not mean, each with the reason of its event.
pub fn warnings(pool: &NodePool, now: Timestamp) -> Vec<Cause> {
    let Ok(budgets) = Budgets::of(pool) else { return Vec::new() };
    let mut warnings = Vec::new();
    // Empty nodes can all go at once without harm.
    let disruption = &pool.spec.disruption;
    let consolidates = disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty
        && disruption.consolidate_after.duration().is_some();
    let reasons = [BudgetReason::Drifted].into_iter().chain(consolidates.then_some(BudgetReason::Underutilized));
    let unlimited = reasons.filter_map(|reason| Some((reason, budgets.first_unlimited(now, reason)?))).next();
    if let Some((reason, time)) = unlimited {
        let when = if time == now { "right now".to_owned() } else { format!("from {}", span::show_time(time)) };
        let message = format!(
            "its budgets leave hours unlimited for the reason {reason:?}, such as {when}, so all its nodes may be \
             drained at once; add a budget without a schedule, or allow disruption only during the schedules with the \
             annotation {}: \"true\"",
            annotation::ONLY_DURING_SCHEDULES
        );
        warnings.push(Cause::new("BudgetUnlimited", message));
    }
    if let Some(index) = budgets.blocking_repair() {
        let message = format!(
            "spec.disruption.budgets[{index}] allows no node and names no reasons, so it also blocks the repair of dead \
             nodes; give it reasons: [Drifted, Underutilized, Empty]"
        );
        warnings.push(Cause::new("BudgetBlocksRepair", message));
    }
    warnings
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
