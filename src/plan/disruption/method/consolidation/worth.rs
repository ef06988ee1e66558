//! Whether a lower hourly price is worth having, given what will be billed and what the evictions cost.

use super::search::Saving;
use crate::{
    api::{NodePool, Price, node_pool::ConsolidationPolicy, span},
    model::{
        Snapshot,
        billing::{self, Bill, HOUR},
        fleet::{Fleet, StateNode},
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
    let if_kept: Price = nodes.iter().filter_map(|node| node.bill(snapshot)).map(|it| it.for_rest_of_month(now)).sum();
    let new_bills = saving.outcome.new_nodes.iter().map(|node| Bill { tariff: node.tariff(), created: now });
    if new_bills.map(|bill| bill.for_rest_of_month(now)).sum::<Price>() > if_kept {
        return Err(Blocker::NearMonthlyCap);
    }
    let cost: Price = nodes.iter().map(|node| eviction_cost::of(pass, node)).sum();
    let saving = expected_saving(snapshot, &nodes, saving);
    if cost > saving { Err(Blocker::EvictionsCostMore { cost, saving }) } else { Ok(()) }
}

/// Nobody knows how long a saving will last, so it is counted for as long as it could already have been had, and for
/// at least the next hour. Waiting then never costs much more than the evictions would have.
fn expected_saving(snapshot: &Snapshot, nodes: &[&StateNode], saving: &Saving) -> Price {
    // Room on other nodes may be free for a moment only, however long the pods that would move there have run.
    let needs_free_room = !saving.outcome.on_existing_nodes.is_empty();
    let of_node = |node: &&StateNode| {
        let lasted = if needs_free_room {
            node.unneeded_since().map(|since| span::between(since, snapshot.now)).unwrap_or_default()
        } else {
            eviction_cost::age_of_services(snapshot, node)
        };
        billing::over(node.price(snapshot).unwrap_or_default(), lasted.max(HOUR))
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
            && node.price(snapshot).is_some_and(|price| price < eviction_cost::best_price(pass, node).times(DEAR))
    };
    !saving.outcome.new_nodes.is_empty()
        && !saving.outcome.on_existing_nodes.is_empty()
        && saving.nodes.iter().any(|index| is_worth_keeping(&pass.fleet[*index]))
}

pub fn is_balanced(fleet: &Fleet, pool: &NodePool, saving: &Saving) -> bool {
    if pool.spec.disruption.consolidation_policy != ConsolidationPolicy::Balanced {
        return true;
    }
    let in_pool = || fleet.in_pool(pool).filter(|node| !node.is_deleting());
    let pool_price: Price = in_pool().filter_map(|node| node.price(fleet.snapshot)).sum();
    let disrupted: f64 = saving.nodes.iter().map(|index| fleet[*index].disruption_cost()).sum();
    let share_disrupted = disrupted / in_pool().map(StateNode::disruption_cost).sum::<f64>();
    (saving.price_before - saving.price_after).as_f64() >= BALANCE * share_disrupted * pool_price.as_f64()
}
