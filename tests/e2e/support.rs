//! What most tests start from.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_zimmerer");

pub const CLUSTER_ID: &str = "karpenter.hetzner.cloud/cluster-id";

/// The defaults suit servers that take half a minute to boot. The simulated ones take half a second.
pub const BRISK: &[(&str, &str)] = &[
    ("BATCH_IDLE_DURATION", "300ms"),
    ("BATCH_MAX_DURATION", "2s"),
    ("DISRUPTION_INTERVAL", "200ms"),
    ("ACTION_POLL_INTERVAL", "100ms"),
    ("INVENTORY_INTERVAL", "500ms"),
    ("CLASS_RETRY_INTERVAL", "500ms"),
    ("NOMINATION_WINDOW", "3s"),
    ("STEERING_WINDOW", "5s"),
    ("CONSOLIDATION_VALIDATION_PERIOD", "1s"),
    ("MIN_DRAIN_DURATION", "200ms"),
    ("LAUNCH_BACKOFF", "1s"),
    ("CONSOLIDATION_BACKOFF", "1s"),
    ("DELETED_POOL_GRACE_PERIOD", "1s"),
    ("DISABLE_LEADER_ELECTION", "true"),
];

/// A sandbox with a running controller. `settings` override `BRISK`.
pub async fn start(settings: &[(&str, &str)]) -> (Sandbox, Controller) {
    start_in(Sandbox::start(BINARY).await, settings).await
}

pub async fn start_in(sandbox: Sandbox, settings: &[(&str, &str)]) -> (Sandbox, Controller) {
    // At this pace the real bucket would soon be empty.
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    let controller = sandbox.controller().envs(BRISK).envs(settings).start().await;
    (sandbox, controller)
}

/// A pool of the class with the same name, whose nodes are never removed to save money.
pub fn steady_pool(name: &str) -> Value {
    pool(name, name).with(json!({"spec": {"disruption": {"consolidateAfter": "Never"}}}))
}

/// A patch for a pool.
pub fn only_types(server_types: &[&str]) -> Value {
    let requirement = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": server_types});
    template_spec(json!({"requirements": [requirement]}))
}

/// Pods that run only in the pool with the same name, and of which a cx23 holds one.
pub fn one_per_node(name: &str, replicas: u32) -> Value {
    deployment(name, replicas, "1500m", "1Gi")
        .with(template_spec(json!({"nodeSelector": {"karpenter.sh/nodepool": name}})))
}

/// Applies a class, a pool of cx23 and a Deployment of one name, and waits for a node per pod.
pub async fn fleet(sandbox: &Sandbox, name: &str, nodes: u32) {
    sandbox.apply(class(name)).await;
    sandbox.apply(steady_pool(name).with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node(name, nodes)).await;
    running(sandbox, name, nodes).await;
}

/// Waits until the workload has this many ready pods, and every claim is Ready.
pub async fn running(sandbox: &Sandbox, app: &str, pods: u32) {
    let is_done = async || {
        sandbox.ready_pods(app).await.len() == pods as usize
            && sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Ready"))
    };
    sandbox.wait_for(&format!("{pods} ready pods of {app}"), is_done).await;
}

/// Waits for an event with this reason whose message contains `text`.
pub async fn event(sandbox: &Sandbox, reason: &str, text: &str) -> Value {
    let matches = |event: &Value| event["message"].as_str().is_some_and(|message| message.contains(text));
    let find = async || sandbox.events(reason).await.into_iter().find(matches);
    sandbox.wait_for(&format!("an event {reason} that says {text:?}"), find).await
}

/// Waits until the controller has planned this many more times, so that a test can assert that it decided nothing.
pub async fn passes(sandbox: &Sandbox, controller: &Controller, planner: &str, count: u32) {
    let name = "karpenter_scheduler_scheduling_duration_seconds_count";
    let wanted = controller.metric(name, &[("controller", planner)]).await + f64::from(count);
    let has_run = async || controller.metric(name, &[("controller", planner)]).await >= wanted;
    sandbox.wait_for(&format!("{count} more passes of {planner}"), has_run).await;
}

/// Waits until the servers have been listed this many more times. Each listing is followed by garbage collection
/// and a look at every claim.
pub async fn listings(sandbox: &Sandbox, count: usize) {
    let is_listing =
        |request: &&hetzner::Request| request.path == "/servers" && request.param("label_selector").is_some();
    let so_far = || sandbox.hetzner.requests().iter().filter(is_listing).count();
    let wanted = so_far() + count;
    sandbox.wait_for(&format!("{count} more listings of servers"), async || so_far() >= wanted).await;
}

/// Asserts that the requests changed nothing at Hetzner, except that each server got its cluster's ID at most once.
pub fn assert_only_labelled(requests: &[hetzner::Request]) {
    let mut labelled = std::collections::BTreeSet::new();
    for request in requests.iter().filter(|request| request.method != "GET") {
        let is_label =
            request.method == "PUT" && request.body.as_ref().is_some_and(|it| it["labels"][CLUSTER_ID].is_string());
        assert!(is_label && labelled.insert(&request.path), "{request:?}");
    }
}
