//! The size, cost and budgets of each pool, and the nodes that are due to go.

use std::collections::BTreeMap;

use crate::{
    api::{Meta, NodePool, Price, condition, names::MONTHLY_COST, node_pool::BudgetReason},
    model::{Amounts, amounts::NAMES, billing::Tariff, fleet::Fleet},
    plan::{
        capacity::limit::Limit,
        disruption::{self, budget},
        nodeclaim::rollout_state,
    },
    runtime::metrics::text::{Samples, gauge, in_base_units},
};

const BUDGET_REASONS: [BudgetReason; 3] = [BudgetReason::Drifted, BudgetReason::Empty, BudgetReason::Underutilized];

pub fn describe(fleet: &Fleet) -> String {
    let snapshot = fleet.snapshot;
    let staying = |pool| fleet.in_pool(pool).filter(|state_node| !state_node.is_deleting());
    let claims = |pool| staying(pool).filter_map(|state_node| state_node.claim);
    let kept = |pool| fleet.kept.iter().filter(move |kept| kept.is_in(pool));
    let pools = || snapshot.pools.values().map(|pool| &**pool);
    let total = |samples: &mut Samples, pool: &NodePool, value: f64| samples.add(&[("nodepool", pool.name())], value);
    let by_reason = |samples: &mut Samples, pool: &NodePool, reason: &str, count: usize| {
        samples.add(&[("nodepool", pool.name()), ("reason", reason)], count as f64);
    };
    let by_resource = |samples: &mut Samples, pool: &NodePool, resource: &str, amount: i64| {
        samples.add(&[("nodepool", pool.name()), ("resource_type", resource)], in_base_units(resource, amount));
    };

    let mut text = String::new();
    text.extend(gauge("karpenter_nodepools_usage", "The capacity of a pool's nodes.", pools(), |samples, pool| {
        let capacity: Amounts = staying(pool).map(|state_node| state_node.capacity()).sum();
        for (resource, amount) in NAMES.into_iter().zip(capacity.0).chain([("nodes", staying(pool).count() as i64)]) {
            by_resource(samples, pool, resource, amount);
        }
        let tariff: Tariff = staying(pool).filter_map(|state_node| state_node.tariff(snapshot)).sum();
        samples.add(&[("nodepool", pool.name()), ("resource_type", MONTHLY_COST)], tariff.monthly.as_f64());
    }));
    text.extend(gauge("karpenter_nodepools_limit", "A pool's limits.", pools(), |samples, pool| {
        for limit in Limit::of_pool(fleet, pool, None) {
            samples.add(&[("nodepool", pool.name()), ("resource_type", limit.key())], limit.used_and_most().1);
        }
    }));
    let cluster_limits = Limit::of_cluster(fleet, None);
    text.extend(gauge(
        "zimmerer_cluster_limit",
        "The caps on the whole cluster.",
        &cluster_limits,
        |samples, limit| {
            samples.add(&[("resource_type", limit.key())], limit.used_and_most().1);
        },
    ));
    text.extend(gauge("zimmerer_cluster_usage", "What counts against each cap.", &cluster_limits, |samples, limit| {
        samples.add(&[("resource_type", limit.key())], limit.used_and_most().0);
    }));
    let help = "What the budgets allow now.";
    text.extend(gauge("karpenter_nodepools_allowed_disruptions", help, pools(), |samples, pool| {
        for reason in BUDGET_REASONS {
            let allowed = budget::allowed(fleet, pool, Some(reason)).min(staying(pool).count());
            by_reason(samples, pool, &format!("{reason:?}"), allowed);
        }
    }));
    let help = "Nodes that are leaving or not Ready.";
    text.extend(gauge("karpenter_nodepools_nodes_consuming_budgets", help, pools(), |samples, pool| {
        for reason in BUDGET_REASONS {
            let consuming = fleet.in_pool(pool).filter(|node| budget::is_used_by(node, Some(reason))).count();
            by_reason(samples, pool, &format!("{reason:?}"), consuming);
        }
    }));
    let help = "The net hourly price of a pool's servers.";
    text.extend(gauge("karpenter_nodepools_cost_total", help, pools(), |samples, pool| {
        // A claim has a price before it has a server, and nothing is billed for it until then.
        let billed = fleet.in_pool(pool).chain(kept(pool)).filter(|state_node| state_node.server.is_some());
        total(samples, pool, billed.filter_map(|state_node| state_node.price(snapshot)).sum::<Price>().as_f64());
    }));
    text.extend(gauge("zimmerer_nodeclaims_drifted", "Claims that are drifted now.", pools(), |samples, pool| {
        let mut counts = BTreeMap::<&str, usize>::new();
        for drifted in claims(pool).filter_map(|claim| claim.conditions().if_true(condition::DRIFTED)) {
            *counts.entry(&drifted.reason).or_default() += 1;
        }
        for (reason, count) in counts {
            by_reason(samples, pool, reason, count);
        }
    }));
    text.extend(gauge("zimmerer_nodeclaims_adopted", "Claims with an unverified hash.", pools(), |samples, pool| {
        total(samples, pool, claims(pool).filter(|claim| claim.is_adopted()).count() as f64);
    }));
    text.extend(gauge("zimmerer_nodeclaims_kept", "Failed claims kept for inspection.", pools(), |samples, pool| {
        total(samples, pool, kept(pool).count() as f64);
    }));
    let help = "Workloads whose pods did not become Ready, and so halt a pool's rollout.";
    text.extend(gauge("zimmerer_rollout_halted_workloads", help, pools(), |samples, pool| {
        for moved in rollout_state::halt_of(snapshot, pool).into_iter().flat_map(|halt| halt.workloads) {
            samples.add(&[("nodepool", pool.name()), ("workload", &moved.name.to_string())], 1.0);
        }
    }));
    let name = "karpenter_voluntary_disruption_eligible_nodes";
    let help = "Nodes that nothing protects from disruption.";
    text.extend(gauge(name, help, disruption::count_eligible(fleet), |samples, (reason, nodes)| {
        samples.add(&[("reason", &*reason.metric_label())], nodes as f64);
    }));
    text
}
