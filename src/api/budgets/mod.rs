//! What a pool's disruption budgets allow at any time.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Meta, NodePool,
    names::annotation,
    node_pool::{Budget, BudgetReason},
    schedule::Schedule,
    span,
};

/// A search through time ends after this many openings and closings, or after a year and a week.
const MOST_CHANGES: usize = 2000;
const HORIZON: Duration = Duration::from_secs(372 * 24 * 3600);

/// A reason of `None` stands for repair, which obeys only the budgets that name no reasons.
pub struct Budgets<'a> {
    all: Vec<ParsedBudget<'a>>,
    only_during_schedules: bool,
}

struct ParsedBudget<'a> {
    size: BudgetSize,
    schedule: Option<Schedule>,
    reasons: &'a [BudgetReason],
}

#[derive(Clone, Copy)]
enum BudgetSize {
    Nodes(usize),
    Percent(u8),
}

impl<'a> ParsedBudget<'a> {
    fn new(budget: &'a Budget) -> Result<Self, String> {
        let size = match budget.nodes.strip_suffix('%') {
            Some(percent) => percent.parse().map(BudgetSize::Percent),
            None => budget.nodes.parse().map(BudgetSize::Nodes),
        };
        let size = size.map_err(|_| format!("{:?} is neither a number nor a percentage", budget.nodes))?;
        if budget.schedule.is_none() && budget.time_zone.is_some() {
            return Err("timeZone is set without a schedule".to_owned());
        }
        Ok(Self { size, schedule: Schedule::of(budget)?, reasons: &budget.reasons })
    }

    fn covers(&self, reason: Option<BudgetReason>) -> bool {
        self.reasons.is_empty() || reason.is_some_and(|reason| self.reasons.contains(&reason))
    }

    fn is_active(&self, now: Timestamp) -> bool {
        self.schedule.as_ref().is_none_or(|schedule| schedule.active_until(now).is_some())
    }

    fn nodes(&self, pool_size: usize) -> usize {
        match self.size {
            BudgetSize::Nodes(nodes) => nodes,
            BudgetSize::Percent(percent) => (pool_size * usize::from(percent)).div_ceil(100),
        }
    }

    fn is_freeze(&self) -> bool {
        self.nodes(1) == 0
    }
}

impl<'a> Budgets<'a> {
    pub fn of(pool: &'a NodePool) -> Result<Self, String> {
        let key = annotation::ONLY_DURING_SCHEDULES;
        let only_during_schedules = match pool.annotation(key) {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => return Err(format!("the annotation {key} is neither \"true\" nor \"false\"")),
        };
        let budgets = Self { only_during_schedules, ..Self::new(&pool.spec.disruption.budgets)? };
        if only_during_schedules && !budgets.all.iter().any(|it| it.schedule.is_some() && !it.is_freeze()) {
            return Err(format!("the annotation {key} is set, but no budget with a schedule allows a node"));
        }
        Ok(budgets)
    }

    pub fn new(budgets: &'a [Budget]) -> Result<Self, String> {
        let parse = |(index, budget)| {
            ParsedBudget::new(budget).map_err(|problem| format!("spec.disruption.budgets[{index}]: {problem}"))
        };
        Ok(Self { all: budgets.iter().enumerate().map(parse).collect::<Result<_, _>>()?, only_during_schedules: false })
    }

    /// How many nodes may be disrupted at once. `None` is no limit.
    pub fn limit(&self, now: Timestamp, reason: Option<BudgetReason>, pool_size: usize) -> Option<usize> {
        let covering = || self.all.iter().filter(|budget| budget.covers(reason));
        if self.only_during_schedules && reason.is_some() {
            let mut windows = covering().filter(|budget| budget.schedule.is_some() && !budget.is_freeze()).peekable();
            if windows.peek().is_some() && !windows.any(|window| window.is_active(now)) {
                return Some(0);
            }
        }
        covering().filter(|budget| budget.is_active(now)).map(|budget| budget.nodes(pool_size)).min()
    }

    /// If the budgets allow nothing now, when they next allow something.
    pub fn next_window(&self, now: Timestamp, reason: Option<BudgetReason>) -> Option<Timestamp> {
        self.changes_from(now).find(|time| self.limit(*time, reason, 1) != Some(0)).filter(|time| *time > now)
    }

    /// The first time from now on at which no budget limits this reason.
    pub fn first_unlimited(&self, now: Timestamp, reason: BudgetReason) -> Option<Timestamp> {
        if self.all.iter().any(|budget| budget.schedule.is_none() && budget.covers(Some(reason))) {
            return None;
        }
        self.changes_from(now).find(|time| self.limit(*time, Some(reason), 1).is_none())
    }

    /// The position of a budget that keeps dead nodes from being replaced.
    pub fn blocking_repair(&self) -> Option<usize> {
        self.all.iter().position(|budget| budget.covers(None) && budget.is_freeze())
    }

    /// Now, and each later time at which a budget may open or close.
    fn changes_from(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next_change = |time: &Timestamp| {
            let schedules = self.all.iter().filter_map(|budget| budget.schedule.as_ref());
            schedules.filter_map(|it| it.active_until(*time).or_else(|| it.next_opening(*time))).min()
        };
        let horizon = span::after(now, HORIZON);
        std::iter::successors(Some(now), next_change).take(MOST_CHANGES).take_while(move |time| *time <= horizon)
    }
}
