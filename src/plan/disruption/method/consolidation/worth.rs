//! Whether a lower hourly price is worth having, given what will be billed and what the evictions cost.

use super::search::Saving;
use crate::{
    api::{NodePool, Price, node_pool::ConsolidationPolicy, span},
    model::{
        billing::{self, Bill, HOUR},
        fleet::StateNode,
    },
    plan::disruption::{Blocker, eviction_cost, pass::Pass},
};

/// Under `Balanced`, the share of the pool's price that is saved must be at least this times the share of pods evicted.
const BALANCE: f64 = 0.5;
/// A node that costs this many times the best price for its room is of another server family, as after a stock-out.
const DEAR: f64 = 2.0;

pub fn check(pass: &Pass, saving: &Saving) -> Result<(), Blocker> {
    let fleet = pass.fleet;
    let snapshot = fleet.snapshot;
    let nodes: Vec<&StateNode> = saving.nodes.iter().map(|index| &fleet[*index]).collect();
    let now = snapshot.now;
    let rest_of_month =
        |bill: Bill, hourly: Price| Bill { tariff: bill.tariff.at_hourly(hourly), ..bill }.for_rest_of_month(now);
    let if_kept =
        nodes.iter().filter_map(|it| Some(rest_of_month(it.bill(snapshot)?, pass.overlays.price_or_zero(it))));
    let new_nodes = saving.outcome.new_nodes.iter();
    let if_replaced = new_nodes.map(|node| rest_of_month(Bill { tariff: node.tariff(), created: now }, node.price()));
    if if_replaced.sum::<Price>() > if_kept.sum() {
        return Err(Blocker::NearMonthlyCap);
    }
    let cost: Price = nodes.iter().map(|node| eviction_cost::of(pass, node)).sum();
    let saving = expected_saving(pass, &nodes, saving);
    if cost > saving { Err(Blocker::EvictionsCostMore { cost, saving }) } else { Ok(()) }
}

/// Nobody knows how long a saving will last, so it is counted for as long as it could already have been had, and for
/// at least the next hour. Waiting then never costs much more than the evictions would have.
fn expected_saving(pass: &Pass, nodes: &[&StateNode], saving: &Saving) -> Price {
    let snapshot = pass.fleet.snapshot;
    // Room on other nodes may be free for a moment only, however long the pods that would move there have run.
    let needs_free_room = !saving.outcome.on_existing_nodes.is_empty();
    let of_node = |node: &&StateNode| {
        let lasted = if needs_free_room {
            node.unneeded_since().map(|since| span::between(since, snapshot.now)).unwrap_or_default()
        } else {
            eviction_cost::age_of_services(snapshot, node)
        };
        billing::over(pass.overlays.price_or_zero(node), lasted.max(HOUR))
    };
    let share_saved = 1.0 - saving.price_after.as_f64() / saving.price_before.as_f64().max(f64::MIN_POSITIVE);
    nodes.iter().map(of_node).sum::<Price>().times(share_saved)
}

/// Whether the saving swaps a node for a smaller one, and moves the rest of its pods into the pool's spare room, while
/// demand comes and goes. The next burst would buy that room again. A node of a dear type is worth leaving all the same.
pub fn uses_up_spare_room(pass: &Pass, saving: &Saving) -> bool {
    let snapshot = pass.fleet.snapshot;
    let is_worth_keeping = |node: &StateNode| {
        eviction_cost::has_changing_demand(snapshot, node)
            && node.price(snapshot).is_some_and(|price| {
                pass.overlays.price_of(node, price) < eviction_cost::best_price(pass, node).times(DEAR)
            })
    };
    !saving.outcome.new_nodes.is_empty()
        && !saving.outcome.on_existing_nodes.is_empty()
        && saving.nodes.iter().any(|index| is_worth_keeping(&pass.fleet[*index]))
}

pub fn is_balanced(pass: &Pass, pool: &NodePool, saving: &Saving) -> bool {
    let fleet = pass.fleet;
    if pool.spec.disruption.consolidation_policy != ConsolidationPolicy::Balanced {
        return true;
    }
    let in_pool = || fleet.in_pool(pool).filter(|node| !node.is_deleting());
    let pool_price: Price = in_pool().map(|node| pass.overlays.price_or_zero(node)).sum();
    let disrupted: f64 = saving.nodes.iter().map(|index| fleet[*index].disruption_cost()).sum();
    let share_disrupted = disrupted / in_pool().map(StateNode::disruption_cost).sum::<f64>();
    (saving.price_before - saving.price_after).as_f64() >= BALANCE * share_disrupted * pool_price.as_f64()
}
