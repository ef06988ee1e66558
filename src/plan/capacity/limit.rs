//! One entry of a NodePool's `spec.limits`, or one of the settings that cap the whole cluster.
//!
//! A limit counts nodes, their capacity of one resource, or their price. Deleting a node gives back all that it counted.

use super::usage::Usage;
use crate::{
    api::{Meta, NodePool, Price, Quantity, names::MONTHLY_COST, quantity, spelling},
    model::{
        amounts::{self, Dimension, NAMES},
        fleet::{Fleet, StateNode},
    },
};

const NODES: &str = "nodes";

pub struct Limit<'a> {
    /// `None` for a limit of the whole cluster.
    pool: Option<&'a NodePool>,
    /// As the user has written it.
    name: String,
    counts: Counted,
    most: i64,
    /// Negative if more than the limit is used.
    pub remaining: i64,
}

#[derive(Clone, Copy)]
enum Counted {
    Nodes,
    Capacity(Dimension),
    MonthlyCost,
}

impl Counted {
    fn named(key: &str) -> Option<Self> {
        match key {
            NODES => Some(Self::Nodes),
            MONTHLY_COST => Some(Self::MonthlyCost),
            _ => Dimension::named(key).map(Self::Capacity),
        }
    }

    fn parse(self, key: &str, amount: &Quantity) -> i64 {
        match self {
            Self::MonthlyCost => quantity::parse(&amount.0, Price::DECIMALS).unwrap_or_default(),
            Self::Nodes | Self::Capacity(_) => amounts::parse(key, &amount.0),
        }
    }
}

impl<'a> Limit<'a> {
    /// The limits of all pools and of the cluster, as if the NodeClaim `except` did not exist.
    pub fn all(fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Self> {
        let of_pools = fleet.snapshot.pools.values().flat_map(|pool| Self::of_pool(fleet, pool, except));
        of_pools.chain(Self::of_cluster(fleet, except)).collect()
    }

    pub fn of_pool(fleet: &Fleet<'a>, pool: &'a NodePool, except: Option<&str>) -> Vec<Self> {
        let limits = pool.spec.limits.iter().filter_map(|(key, amount)| {
            let counts = Counted::named(key)?;
            let name = format!("limits.{key} ({amount}) of NodePool {}", pool.name());
            Some(Self::unused(Some(pool), name, counts, counts.parse(key, amount)))
        });
        Self::less_usage(limits.collect(), fleet, except)
    }

    pub fn of_cluster(fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Self> {
        let policy = &fleet.snapshot.policy;
        let mut limits = Vec::new();
        if let Some(most) = policy.max_nodes_total {
            limits.push(Self::unused(None, format!("MAX_NODES_TOTAL ({most})"), Counted::Nodes, most.into()));
        }
        if let Some(most) = policy.max_monthly_cost {
            limits.push(Self::unused(None, format!("MAX_MONTHLY_COST ({most:.2})"), Counted::MonthlyCost, most.0));
        }
        Self::less_usage(limits, fleet, except)
    }

    fn unused(pool: Option<&'a NodePool>, name: String, counts: Counted, most: i64) -> Self {
        Self { pool, name, counts, most, remaining: most }
    }

    /// The limits must all be of one pool, or of the cluster.
    fn less_usage(mut limits: Vec<Self>, fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Self> {
        let Some(pool) = limits.first().map(|limit| limit.pool) else { return limits };
        let nodes = fleet.state_nodes.iter().filter(|node| pool.is_none_or(|pool| node.is_in(pool)));
        for node in nodes.filter(|node| is_counted(node) && Some(node.name()) != except) {
            let usage = Usage::of_node(fleet, node);
            for limit in &mut limits {
                limit.remaining = limit.remaining.saturating_sub(limit.cost(&usage));
            }
        }
        limits
    }

    pub fn cost(&self, usage: &Usage) -> i64 {
        if self.pool.is_some_and(|pool| !usage.is_in(pool)) {
            return 0;
        }
        match self.counts {
            Counted::Nodes => 1,
            Counted::Capacity(dimension) => usage.capacity[dimension],
            Counted::MonthlyCost => usage.monthly_price.0,
        }
    }

    pub fn remaining_after_deleting(&self, remaining: i64, deleted: &Usage) -> i64 {
        remaining.saturating_add(self.cost(deleted))
    }

    pub fn message(&self) -> String {
        format!("{} is reached", self.name)
    }

    /// Its key in `spec.limits`.
    pub fn key(&self) -> &'static str {
        match self.counts {
            Counted::Nodes => NODES,
            Counted::Capacity(dimension) => NAMES[dimension],
            Counted::MonthlyCost => MONTHLY_COST,
        }
    }

    /// How much is used and how much may be, in nodes, cores, bytes or the account's currency.
    pub fn used_and_most(&self) -> (f64, f64) {
        let in_whole_units = |amount: i64| match self.counts {
            Counted::MonthlyCost => Price(amount).as_f64(),
            Counted::Capacity(amounts::CPU) => amount as f64 / 1000.0,
            Counted::Nodes | Counted::Capacity(_) => amount as f64,
        };
        (in_whole_units(self.most.saturating_sub(self.remaining)), in_whole_units(self.most))
    }
}

/// A node that is being drained does not count, so that its pods can get a new node. Under DeleteFirst it counts until
/// it is gone, because the owner has chosen to wait rather than to exceed the limit.
fn is_counted(node: &StateNode) -> bool {
    !node.is_deleting() || node.disruption_record.as_ref().is_some_and(|record| record.delete_first)
}

/// A warning for each key of the pool's limits that limits nothing.
pub fn ignored_keys(pool: &NodePool) -> impl Iterator<Item = String> {
    pool.spec.limits.keys().filter(|key| Counted::named(key).is_none()).map(|key| {
        let known = [&NAMES[..], &[NODES, MONTHLY_COST]].concat();
        let meant = spelling::nearest(key, known.iter().copied()).or(key.contains("cost").then_some(MONTHLY_COST));
        let hint = meant.map(|meant| format!("did you mean {meant}? The")).unwrap_or("the".to_owned());
        format!("spec.limits.{key} is ignored; {hint} limits are {}, {NODES} and {MONTHLY_COST}", NAMES.join(", "))
    })
}

/// A warning for a pool that buys whatever pods ask for.
pub fn lack_of_limits(fleet: &Fleet, pool: &NodePool) -> Option<String> {
    let is_limited = pool.is_static()
        || pool.spec.limits.keys().any(|key| Counted::named(key).is_some())
        || !Limit::of_cluster(fleet, None).is_empty();
    (!is_limited).then(|| {
        format!(
            "nothing limits what it may buy, so one mistaken manifest can launch hundreds of servers; set \
             {MONTHLY_COST} in spec.limits, or MAX_MONTHLY_COST on the controller"
        )
    })
}
