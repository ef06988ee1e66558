//! Prometheus metrics. Those that mean the same as one of Karpenter's have its name.

use std::sync::LazyLock;

use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
    core::Collector,
};

use crate::{
    api::{Meta, Price, condition, node_pool::BudgetReason},
    plan::{
        Amounts, Snapshot,
        amounts::{self, CPU, NAMES},
        budget,
        fleet::Fleet,
    },
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    registry: Registry,
    pub reconciles: IntCounterVec,
    pub reconcile_errors: IntCounterVec,
    pub leading: IntGauge,
    pub claims_created: IntCounterVec,
    pub claims_disrupted: IntCounterVec,
    pub claims_terminated: IntCounterVec,
    pub nodes_created: IntCounterVec,
    pub evictions: IntCounterVec,
    pub decisions: IntCounterVec,
    pub planning: HistogramVec,
    pub unschedulable_pods: IntGauge,
    pub drifts: IntCounterVec,
    pub adoptions: IntCounterVec,
    pub orphans: IntCounter,
    pub stock_outs: IntCounterVec,
    pub quota_refusals: IntCounterVec,
    pub hetzner_requests: IntCounterVec,
    pub hetzner_budget: IntGauge,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names and labels are valid constants");
    registry.register(Box::new(metric.clone())).expect("metric names are unique");
    metric
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let planning = HistogramOpts::new("karpenter_scheduler_scheduling_duration_seconds", "Time taken by one plan.");
        Self {
            reconciles: counter("controller_runtime_reconcile_total", "Runs of a controller.", &["controller"]),
            reconcile_errors: counter(
                "controller_runtime_reconcile_errors_total",
                "Runs that failed.",
                &["controller"],
            ),
            leading: gauge("leader_election_master_status", "1 while this process holds the lease."),
            claims_created: counter("karpenter_nodeclaims_created_total", "Claims created.", &["reason", "nodepool"]),
            claims_disrupted: counter(
                "karpenter_nodeclaims_disrupted_total",
                "Claims that we deleted.",
                &["reason", "nodepool"],
            ),
            claims_terminated: counter("karpenter_nodeclaims_terminated_total", "Claims that are gone.", &["nodepool"]),
            nodes_created: counter("karpenter_nodes_created_total", "Nodes registered.", &["nodepool", "zone"]),
            evictions: counter("karpenter_pods_eviction_requests_total", "Eviction requests.", &["code"]),
            decisions: counter(
                "karpenter_voluntary_disruption_decisions_total",
                "Moves begun.",
                &["decision", "reason"],
            ),
            planning: register(&registry, HistogramVec::new(planning, &["controller"])),
            unschedulable_pods: gauge(
                "karpenter_scheduler_unschedulable_pods_count",
                "Pods that no node can be launched for.",
            ),
            drifts: counter("zimmerer_drifts_total", "Times that a claim was found drifted.", &["reason", "nodepool"]),
            adoptions: counter("zimmerer_adoptions_total", "Claims stamped without proof.", &["nodepool"]),
            orphans: register(
                &registry,
                IntCounter::new("zimmerer_orphans_deleted_total", "Orphaned servers deleted."),
            ),
            stock_outs: counter(
                "zimmerer_stock_outs_total",
                "Orders refused as sold out.",
                &["server_type", "location"],
            ),
            quota_refusals: counter("zimmerer_quota_refusals_total", "Orders refused by an account limit.", &["limit"]),
            hetzner_requests: counter("zimmerer_hetzner_requests_total", "Requests to Hetzner.", &["method", "code"]),
            hetzner_budget: gauge(
                "zimmerer_hetzner_requests_remaining",
                "What Hetzner last said is left of the rate limit.",
            ),
            registry,
        }
    }
}

/// The gauges that describe the fleet are made afresh for each scrape, so that none outlives its pool.
fn of_fleet(snapshot: &Snapshot) -> Registry {
    let (registry, fleet) = (Registry::new(), Fleet::new(snapshot));
    let gauge =
        |name: &str, help: &str, labels: &[&str]| register(&registry, GaugeVec::new(Opts::new(name, help), labels));
    gauge("karpenter_build_info", "The running version.", &["version"])
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    gauge("karpenter_cluster_state_node_count", "Nodes in the cluster.", &[])
        .with_label_values::<&str>(&[])
        .set(snapshot.nodes.len() as f64);
    let usage = gauge("karpenter_nodepools_usage", "The capacity of a pool's nodes.", &["nodepool", "resource_type"]);
    let limit = gauge("karpenter_nodepools_limit", "A pool's limits.", &["nodepool", "resource_type"]);
    let allowed =
        gauge("karpenter_nodepools_allowed_disruptions", "What the budgets allow now.", &["nodepool", "reason"]);
    let cost = gauge("karpenter_nodepools_cost_total", "The net hourly price of a pool's servers.", &["nodepool"]);
    let drifted = gauge("zimmerer_nodeclaims_drifted", "Claims that are drifted now.", &["nodepool", "reason"]);
    let adopted = gauge("zimmerer_nodeclaims_adopted", "Claims whose stamp is unverified.", &["nodepool"]);
    let in_base_units = |resource: &str, amount: i64| amount as f64 / if resource == NAMES[CPU] { 1000.0 } else { 1.0 };
    for pool in snapshot.pools.values() {
        let (name, staying) = (pool.name(), || fleet.in_pool(pool).filter(|member| !member.is_deleting()));
        let capacity: Amounts = staying().map(|member| member.capacity()).sum();
        for (resource, amount) in NAMES.into_iter().zip(capacity.0).chain([("nodes", staying().count() as i64)]) {
            usage.with_label_values(&[name, resource]).set(in_base_units(resource, amount));
        }
        for (resource, amount) in &pool.spec.limits {
            limit
                .with_label_values(&[name, resource])
                .set(in_base_units(resource, amounts::parse(resource, &amount.0)));
        }
        for reason in [BudgetReason::Drifted, BudgetReason::Empty, BudgetReason::Underutilized] {
            let nodes = budget::allowed(&fleet, pool, Some(reason)).min(staying().count());
            allowed.with_label_values(&[name, &format!("{reason:?}")]).set(nodes as f64);
        }
        cost.with_label_values(&[name]).set(
            fleet
                .in_pool(pool)
                .chain(fleet.kept.iter().filter(|kept| kept.is_in(pool)))
                .filter_map(|member| member.price(snapshot))
                .sum::<Price>()
                .as_f64(),
        );
        let claims = || staying().filter_map(|member| member.claim);
        adopted.with_label_values(&[name]).set(claims().filter(|claim| claim.is_adopted()).count() as f64);
        for condition in claims().filter_map(|claim| claim.conditions().if_true(condition::DRIFTED)) {
            drifted.with_label_values(&[name, &condition.reason]).inc();
        }
    }
    registry
}

pub fn render(snapshot: &Snapshot) -> String {
    let families = [METRICS.registry.gather(), of_fleet(snapshot).gather()].concat();
    TextEncoder::new().encode_to_string(&families).unwrap_or_default()
}
