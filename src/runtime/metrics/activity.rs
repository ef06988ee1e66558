//! What this process has counted and timed since it started.

use std::{collections::HashSet, sync::LazyLock, time::Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, core::Collector,
};

use super::{summary::Summary, text::encode};
use crate::{
    api::{names::ON_DEMAND, span},
    model::Pod,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const PROVIDER: &str = "hetzner";
/// In seconds, for what waits on servers, drains and pods.
const WAITS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
const LIFETIMES_IN_HOURS: [f64; 10] = [0.25, 0.5, 1.0, 2.0, 6.0, 12.0, 24.0, 72.0, 168.0, 720.0];

pub struct Metrics {
    registry: Registry,
    /// Gauges that a standby does not keep up to date.
    of_leader: Registry,
    pub reconciles: IntCounterVec,
    pub reconcile_errors: IntCounterVec,
    pub leading: IntGauge,
    pub is_synced: IntGauge,
    pub claims_created: IntCounterVec,
    pub claims_disrupted: IntCounterVec,
    pub claims_terminated: IntCounterVec,
    pub claim_termination: HistogramVec,
    pub server_termination: HistogramVec,
    pub nodes_created: IntCounterVec,
    pub nodes_terminated: IntCounterVec,
    pub node_termination: Summary,
    pub node_lifetime: HistogramVec,
    pod_binding: Histogram,
    pod_startup: Summary,
    /// The UIDs of the pods that were seen pending and have not been ready yet.
    starting_pods: Mutex<HashSet<String>>,
    pub evictions: IntCounterVec,
    pub decisions: IntCounterVec,
    pub consolidation_passes: IntCounter,
    pub planning: HistogramVec,
    pub unschedulable_pods: IntGauge,
    pub drifts: IntCounterVec,
    pub adoptions: IntCounterVec,
    pub billed_cost: CounterVec,
    pub orphans: IntCounter,
    pub stock_outs: IntCounterVec,
    pub quota_refusals: IntCounterVec,
    pub provider_calls: HistogramVec,
    pub provider_errors: IntCounterVec,
    pub hetzner_requests: IntCounterVec,
    /// A vector without labels, so that it is absent, not zero, until Hetzner has said.
    pub hetzner_budget: IntGaugeVec,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names and labels are valid constants");
    registry.register(Box::new(metric.clone())).expect("metric names are unique");
    metric
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let of_leader = Registry::new();
        let counter_of = |opts: Opts, labels: &[&str]| register(&registry, IntCounterVec::new(opts, labels));
        let counter = |name: &str, help: &str, labels: &[&str]| counter_of(Opts::new(name, help), labels);
        let on_demand = |name: &str, help: &str, labels: &[&str]| {
            counter_of(Opts::new(name, help).const_label("capacity_type", ON_DEMAND), labels)
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let histogram = |opts: HistogramOpts, label: &str| register(&registry, HistogramVec::new(opts, &[label]));
        let wait = |name: &str, help: &str| HistogramOpts::new(name, help).buckets(WAITS.into());
        let unschedulable =
            Opts::new("karpenter_scheduler_unschedulable_pods_count", "Pods that no node can be launched for.");
        let budget =
            Opts::new("zimmerer_hetzner_requests_remaining", "What Hetzner last said is left of the rate limit.");
        Self {
            reconciles: counter("controller_runtime_reconcile_total", "Runs of a controller.", &["controller"]),
            reconcile_errors: counter(
                "controller_runtime_reconcile_errors_total",
                "Runs that failed.",
                &["controller"],
            ),
            leading: gauge("leader_election_master_status", "1 while this process holds the lease."),
            is_synced: gauge("karpenter_cluster_state_synced", "1 once this process has read the cluster and acts."),
            claims_created: counter(
                "karpenter_nodeclaims_created_total",
                "NodeClaims created.",
                &["reason", "nodepool"],
            ),
            claims_disrupted: on_demand(
                "karpenter_nodeclaims_disrupted_total",
                "NodeClaims that we deleted.",
                &["reason", "nodepool"],
            ),
            claims_terminated: on_demand(
                "karpenter_nodeclaims_terminated_total",
                "NodeClaims that are gone.",
                &["nodepool", "zone"],
            ),
            claim_termination: histogram(
                wait("karpenter_nodeclaims_termination_duration_seconds", "From deleting a claim until it is gone."),
                "nodepool",
            ),
            server_termination: histogram(
                wait(
                    "karpenter_nodeclaims_instance_termination_duration_seconds",
                    "From deleting a server until it is gone.",
                ),
                "nodepool",
            ),
            nodes_created: counter("karpenter_nodes_created_total", "Nodes registered.", &["nodepool", "zone"]),
            nodes_terminated: counter("karpenter_nodes_terminated_total", "Nodes removed.", &["nodepool", "zone"]),
            node_termination: Summary::new(
                "karpenter_nodes_termination_duration_seconds",
                "From deleting a Node or its claim until the Node is gone.",
            ),
            node_lifetime: histogram(
                HistogramOpts::new("karpenter_nodes_lifetime_duration_seconds", "The age of a Node at its removal.")
                    .buckets(LIFETIMES_IN_HOURS.map(|hours| hours * 3600.0).into()),
                "nodepool",
            ),
            pod_binding: register(
                &registry,
                Histogram::with_opts(wait(
                    "karpenter_pods_bound_duration_seconds",
                    "From a pod's creation until it has a node.",
                )),
            ),
            pod_startup: Summary::new(
                "karpenter_pods_startup_duration_seconds",
                "From a pod's creation until it is first ready.",
            ),
            starting_pods: Mutex::default(),
            evictions: counter("karpenter_pods_eviction_requests_total", "Eviction requests.", &["code"]),
            decisions: counter(
                "karpenter_voluntary_disruption_decisions_total",
                "Voluntary disruptions begun.",
                &["decision", "reason", "consolidation_type"],
            ),
            consolidation_passes: register(
                &registry,
                IntCounter::new(
                    "zimmerer_consolidation_passes_total",
                    "Disruption passes that included consolidation.",
                ),
            ),
            planning: histogram(
                HistogramOpts::new("karpenter_scheduler_scheduling_duration_seconds", "Time taken by one plan."),
                "controller",
            ),
            unschedulable_pods: register(
                &of_leader,
                IntGauge::with_opts(unschedulable.const_label("controller", "provisioner")),
            ),
            drifts: counter("zimmerer_drifts_total", "Times that a claim was found drifted.", &["reason", "nodepool"]),
            adoptions: counter(
                "zimmerer_adoptions_total",
                "NodeClaims whose hash was set without comparing their server.",
                &["nodepool"],
            ),
            billed_cost: register(
                &registry,
                CounterVec::new(
                    Opts::new("zimmerer_billed_cost_total", "What Hetzner bills for the hours that servers start."),
                    &["nodepool"],
                ),
            ),
            orphans: register(
                &registry,
                IntCounter::new("zimmerer_orphans_deleted_total", "Orphaned servers deleted."),
            ),
            stock_outs: counter(
                "zimmerer_stock_outs_total",
                "Launches refused as sold out.",
                &["server_type", "location"],
            ),
            quota_refusals: counter(
                "zimmerer_quota_refusals_total",
                "Launches refused by a Hetzner quota.",
                &["limit"],
            ),
            provider_calls: histogram(
                HistogramOpts::new(
                    "karpenter_cloudprovider_duration_seconds",
                    "Time taken by a request about servers.",
                )
                .const_label("provider", PROVIDER),
                "method",
            ),
            provider_errors: counter_of(
                Opts::new("karpenter_cloudprovider_errors_total", "Requests about servers that failed.")
                    .const_label("provider", PROVIDER),
                &["method", "error"],
            ),
            hetzner_requests: counter("zimmerer_hetzner_requests_total", "Requests to Hetzner.", &["method", "code"]),
            hetzner_budget: register(&of_leader, IntGaugeVec::new(budget, &[])),
            registry,
            of_leader,
        }
    }

    /// Times only what was seen to happen, so neither a restart nor a pod that turns ready again adds a sample.
    pub fn pod_changed(&self, old: Option<&Pod>, new: Option<&Pod>) {
        let mut starting = self.starting_pods.lock();
        let was_starting = old.is_some_and(|old| starting.remove(&old.uid));
        let Some(pod) = new else { return };
        let old = old.filter(|old| old.uid == pod.uid);
        let was_starting = was_starting && old.is_some();
        let age = span::between(pod.created, Timestamp::now());
        if pod.node.is_some() && old.is_some_and(|old| old.node.is_none()) {
            self.pod_binding.observe(age.as_secs_f64());
        }
        if pod.ready && was_starting {
            self.pod_startup.observe("", age);
        } else if !pod.ready && (was_starting || !pod.running) {
            starting.insert(pod.uid.clone());
        }
    }

    /// The series that every process exports.
    pub fn render(&self) -> String {
        let mut text = encode(&self.registry.gather());
        for summary in [&self.node_termination, &self.pod_startup] {
            text += &summary.render(Instant::now());
        }
        text
    }

    /// The series that only the leader exports.
    pub fn render_of_leader(&self) -> String {
        encode(&self.of_leader.gather())
    }
}
