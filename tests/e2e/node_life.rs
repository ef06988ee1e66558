//! Expiry, repair, pools whose servers do not join, static pools, and the end of a pool.

use jiff::{SignedDuration, Timestamp};
use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{
    lifecycle::{all_gone, with_reason},
    rollout::steps::*,
    support::*,
};

const KEPT: &str = "karpenter.hetzner.cloud/kept-for-inspection";
const HOLD_TERMINATION: &str = "sandbox/hold-termination";
const REGISTRATION: &str = "NodeRegistrationHealthy";

/// A patch for a pool.
fn replicas(count: u32) -> Value {
    json!({"spec": {"replicas": count, "disruption": {"consolidateAfter": "0s"}}})
}

async fn scale_pool(sandbox: &Sandbox, pool: &str, count: usize) {
    sandbox.kubectl(&["scale", "nodepool", pool, &format!("--replicas={count}")]).await;
    has_nodes(sandbox, pool, count).await;
}

/// Waits until the only pool has exactly this many claims, all Ready, and its status says so.
async fn has_nodes(sandbox: &Sandbox, pool: &str, count: usize) {
    let is_reached = async || {
        let claims = sandbox.list("NodeClaim").await;
        claims.len() == count
            && claims.iter().all(|claim| claim.is("Ready"))
            && existing(sandbox, "NodePool", pool).await["status"]["nodes"] == count
    };
    sandbox.wait_for(&format!("{pool} to have {count} nodes"), is_reached).await;
}

/// Waits until the pool has paused, and returns what it says about that.
async fn paused(sandbox: &Sandbox, pool: &str) -> String {
    let pool = with_reason(sandbox, ("NodePool", pool), REGISTRATION, "RegistrationFailed").await;
    condition(&pool, REGISTRATION)["message"].as_str().unwrap().to_owned()
}

async fn set_ready_condition(sandbox: &Sandbox, node: &str, status: &str, since: Timestamp) {
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": format!("{since:.0}")});
    sandbox.patch_status("Node", node, json!({"status": {"conditions": [ready]}})).await;
}

/// Makes the node NotReady, and for longer than the default `repair.after`.
async fn fail_long_ago(sandbox: &Sandbox, node: &str) {
    sandbox.kubelets.set_ready(node, false).await;
    set_ready_condition(sandbox, node, "False", Timestamp::now() - SignedDuration::from_hours(1)).await;
}

#[tokio::test]
async fn expired_nodes_are_replaced_within_the_budget_and_replacement_first() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 2).budget("0").pool(template_spec(json!({"expireAfter": "1s"}))).launch(&sandbox).await;
    event(&sandbox, "DisruptionBlocked", "the disruption budget of NodePool web").await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 2);

    hold_joins(&sandbox);
    sandbox.patch("NodePool", "web", budgets(json!([{"nodes": "1"}]))).await;
    nth_launch(&sandbox, "web", 3).await;
    event(&sandbox, "DisruptionLaunching", "Expired").await;
    settle(&sandbox, &controller).await;
    assert_eq!(marked_nodes(&sandbox, "web").await.len(), 1);
    assert_nothing_drained(&sandbox, &controller);

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    assert_eq!(sandbox.hetzner.peak_servers(), 3);
}

#[tokio::test]
async fn an_expired_node_is_gone_by_the_end_of_its_grace_period_whatever_holds_it() {
    let (sandbox, _controller) = start(&[]).await;
    let lifetime = template_spec(json!({"expireAfter": "1s", "terminationGracePeriod": "1h"}));
    let node = Fleet::new("web", 1).budget("0").pool(lifetime).launch(&sandbox).await.remove(0);
    sandbox.patch("Node", &node, annotated(DO_NOT_DISRUPT, Some("true"))).await;
    event_on(&sandbox, &node, "DisruptionBlocked", DO_NOT_DISRUPT).await;
    assert_untouched(&sandbox, &node).await;

    // A pod that needs the whole hour to stop leaves no time to wait.
    sandbox.apply(disruption_budget("slow", 1)).await;
    let metadata = json!({"annotations": {DO_NOT_DISRUPT: "true", HOLD_TERMINATION: ""}});
    let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 3600});
    sandbox.create(pod("slow", "100m", "10Mi").with(json!({"metadata": metadata, "spec": spec}))).await;
    event_on(&sandbox, "slow", "Disrupted", "terminationGracePeriod is running out").await;
    let claim = existing(&sandbox, "NodeClaim", &node).await;
    let time = |text: Option<&str>| text.unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(
        time(claim.annotation("karpenter.sh/nodeclaim-termination-timestamp")),
        time(claim["metadata"]["creationTimestamp"].as_str()) + SignedDuration::from_secs(3601)
    );

    sandbox.patch("Pod", "slow", annotated(HOLD_TERMINATION, None)).await;
    replaced(&sandbox, "web", &[node]).await;
}

#[tokio::test]
async fn a_node_that_stays_not_ready_is_replaced_unless_too_much_of_its_pool_is_unhealthy() {
    let (sandbox, mut controller) = start(&[]).await;
    let fleets = [Fleet::new("single", 1), Fleet::new("outage", 3), Fleet::new("patient", 1)];
    let [single, outage, patient] = launch(&sandbox, fleets).await;
    for name in [&patient[0], &outage[0], &outage[1], &single[0]] {
        sandbox.kubelets.set_ready(name, false).await;
    }
    controller.restart().await;
    for class in ["outage", "single"] {
        edit_class(&sandbox, class, json!({"repair": {"after": "1s"}})).await;
    }

    replaced(&sandbox, "single", &single).await;
    event_on(&sandbox, &outage[0], "DisruptionBlocked", "20% of NodePool outage is unhealthy (2 of 3)").await;
    assert_eq!(launched_servers(&sandbox, "outage").len(), 3);

    sandbox.kubelets.set_ready(&outage[1], true).await;
    all_gone(&sandbox, &outage[0]).await;
    assert_eq!(launched_servers(&sandbox, "outage").len(), 4);
    for name in [&patient[0], &outage[1], &outage[2]] {
        assert_untouched(&sandbox, name).await;
    }
}

#[tokio::test]
async fn a_node_that_recovers_during_its_repair_is_kept_and_its_replacement_is_deleted() {
    let (sandbox, controller) = start(&[]).await;
    let node = Fleet::new("web", 1).launch(&sandbox).await.remove(0);
    hold_joins(&sandbox);
    fail_long_ago(&sandbox, &node).await;
    let replacement = nth_launch(&sandbox, "web", 2).await;

    // The kubelet falls silent. The condition's time starts anew, but the node has not recovered.
    set_ready_condition(&sandbox, &node, "Unknown", Timestamp::now()).await;
    settle(&sandbox, &controller).await;
    assert_eq!(marked_nodes(&sandbox, "web").await, [&*node]);
    assert_nothing_drained(&sandbox, &controller);

    sandbox.kubelets.set_ready(&node, true).await;
    event_on(&sandbox, &node, "DisruptionReleased", "it is Ready again").await;
    all_gone(&sandbox, &replacement).await;
    assert_untouched(&sandbox, &node).await;
}

#[tokio::test]
async fn a_repair_does_not_begin_on_a_stale_node_and_ends_when_it_is_turned_off() {
    let (sandbox, controller) = start(&[]).await;
    let node = Fleet::new("web", 1).budget("0").launch(&sandbox).await.remove(0);
    hold_joins(&sandbox);
    fail_long_ago(&sandbox, &node).await;
    event_on(&sandbox, &node, "DisruptionBlocked", "the disruption budget of NodePool web").await;

    controller.proxy.freeze("nodes");
    sandbox.kubelets.set_ready(&node, true).await;
    sandbox.patch("NodePool", "web", budgets(json!([{"nodes": "1"}]))).await;
    event_on(&sandbox, &node, "DisruptionBlocked", "it is Ready again").await;
    assert_untouched(&sandbox, &node).await;
    assert_eq!(claims_of(&sandbox, "web").await, [&*node]);

    controller.proxy.thaw("nodes");
    fail_long_ago(&sandbox, &node).await;
    let replacement = nth_launch(&sandbox, "web", 2).await;
    edit_class(&sandbox, "web", json!({"repair": {"after": "Never"}})).await;
    event_on(&sandbox, &node, "DisruptionReleased", "its class no longer repairs nodes").await;
    all_gone(&sandbox, &replacement).await;
}

#[tokio::test]
async fn a_pool_whose_servers_do_not_join_says_why_and_tries_one_at_a_time_until_one_does() {
    let (sandbox, mut controller) = start(&[("REGISTRATION_TIMEOUT", "1s"), ("LAUNCH_BACKOFF", "500ms")]).await;
    hold_joins(&sandbox);
    Fleet::new("web", 10).apply(&sandbox).await;
    let why = paused(&sandbox, "web").await;
    assert!(why.contains("did not join the cluster") && why.contains("one server at a time"), "{why}");
    passes(&sandbox, &controller, "provisioner", 2).await;
    for name in claims_of(&sandbox, "web").await {
        gone(&sandbox, &name).await;
    }

    let wanted = launched_servers(&sandbox, "web").len() + 1;
    let has_tried_again = async || {
        assert!(sandbox.list("NodeClaim").await.iter().filter(|claim| !claim.is_deleting()).count() <= 1);
        sandbox.hetzner.deleted().len() >= wanted
    };
    sandbox.wait_for("another attempt to fail", has_tried_again).await;

    controller.set_env("REGISTRATION_TIMEOUT", "15m");
    controller.restart().await;
    allow_joins(&sandbox);
    running(&sandbox, "web", 10).await;
    sandbox.wait_for("a healthy pool", async || existing(&sandbox, "NodePool", "web").await.is(REGISTRATION)).await;
}

#[tokio::test]
async fn a_pool_whose_nodes_or_servers_are_deleted_before_they_are_ready_backs_off() {
    let (sandbox, controller) = start(&[("LAUNCH_BACKOFF", "1h")]).await;
    sandbox.kubelets.set_join(|_| Join::NeverReady);
    Fleet::new("web", 1).apply(&sandbox).await;

    let first = nth_launch(&sandbox, "web", 1).await;
    sandbox.wait_for("it to register", async || existing(&sandbox, "NodeClaim", &first).await.is("Registered")).await;
    hold_joins(&sandbox);
    sandbox.delete("Node", &first).await;

    let second = nth_launch(&sandbox, "web", 2).await;
    sandbox.wait_for("it to run", async || existing(&sandbox, "NodeClaim", &second).await.is("Launched")).await;
    sandbox.hetzner.delete_server(sandbox.hetzner.server_named(&second).unwrap().id).unwrap();

    let why = paused(&sandbox, "web").await;
    assert!(why.contains("2 launches in a row") && why.contains("server was deleted before the node"), "{why}");
    all_gone(&sandbox, &second).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(claims_of(&sandbox, "web").await, [""; 0]);
    assert_eq!(launched_servers(&sandbox, "web").len(), 2);
}

#[tokio::test]
async fn keep_failed_server_keeps_one_server_until_its_claim_is_deleted() {
    let (sandbox, mut controller) = start(&[("REGISTRATION_TIMEOUT", "1s")]).await;
    hold_joins(&sandbox);
    Fleet::new("web", 2).class(json!({"repair": {"keepFailedServer": true}})).apply(&sandbox).await;
    let kept = event(&sandbox, "KeptForInspection", "did not join").await["involvedObject"]["name"].take();
    let kept = kept.as_str().unwrap().to_owned();
    let note = format!("{kept} is kept for inspection");
    sandbox.wait_for("the pool to name it", async || paused(&sandbox, "web").await.contains(&note)).await;
    sandbox.wait_for("another server to be deleted", async || !sandbox.hetzner.deleted().is_empty()).await;

    controller.set_env("REGISTRATION_TIMEOUT", "15m");
    controller.restart().await;
    let broken = kept.clone();
    sandbox.kubelets.set_join(move |server| if server.name == broken { Join::NeverRegisters } else { Join::Joins });
    sandbox.wait_for("the pods to run", async || sandbox.ready_pods("web").await.len() == 2).await;
    let claims = sandbox.list("NodeClaim").await;
    let marked: Vec<_> = claims.iter().filter(|claim| claim.annotation(KEPT).is_some()).map(Object::name).collect();
    assert_eq!(marked, [&kept]);
    assert!(sandbox.hetzner.server_named(&kept).is_some());

    sandbox.delete("NodeClaim", &kept).await;
    all_gone(&sandbox, &kept).await;
}

#[tokio::test]
async fn a_kept_server_that_joins_after_all_is_a_node_like_any_other() {
    let (sandbox, _controller) = start(&[("REGISTRATION_TIMEOUT", "1s"), ("LAUNCH_BACKOFF", "1h")]).await;
    hold_joins(&sandbox);
    Fleet::new("web", 1).class(json!({"repair": {"keepFailedServer": true}})).apply(&sandbox).await;
    let kept = nth_launch(&sandbox, "web", 1).await;
    gone(&sandbox, &nth_launch(&sandbox, "web", 2).await).await;
    event_on(&sandbox, &kept, "KeptForInspection", "did not join").await;

    allow_joins(&sandbox);
    running(&sandbox, "web", 1).await;
    assert_eq!(claims_of(&sandbox, "web").await, [&*kept]);
    sandbox.patch("NodePool", "web", json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
    sandbox.scale("web", 0).await;
    all_gone(&sandbox, &kept).await;
}

#[tokio::test]
async fn a_static_pool_follows_kubectl_scale_and_neither_grows_for_pods_nor_consolidates() {
    let (sandbox, controller) = start(&[("NOMINATION_WINDOW", "0s"), ("CONSOLIDATION_VALIDATION_PERIOD", "0s")]).await;
    Fleet::new("web", 0).pool(replicas(2)).apply(&sandbox).await;
    has_nodes(&sandbox, "web", 2).await;
    settle(&sandbox, &controller).await;
    sandbox.scale("web", 3).await;
    event(&sandbox, "FailedScheduling", "it is static and does not grow for pods").await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 2);

    scale_pool(&sandbox, "web", 3).await;
    running(&sandbox, "web", 3).await;
    sandbox.scale("web", 1).await;
    running(&sandbox, "web", 1).await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);

    // A change of mind while the last check waits for Hetzner.
    let hold = hetzner::Hold::new();
    sandbox.hetzner.inject(hetzner::Fault::request("GET", "/servers/*", hetzner::Effect::HoldBefore(hold.clone())));
    sandbox.patch("NodePool", "web", replicas(2)).await;
    hold.arrived().await;
    let generation = sandbox.patch("NodePool", "web", replicas(3)).await["metadata"]["generation"].take();
    let is_seen =
        async || condition(&existing(&sandbox, "NodePool", "web").await, "Ready")["observedGeneration"] == generation;
    sandbox.wait_for("the controller to see the edit", is_seen).await;
    hold.release();
    event(&sandbox, "DisruptionReleased", "its pool needs it again").await;
    assert_nothing_drained(&sandbox, &controller);

    let busy = sandbox.ready_pods("web").await[0]["spec"]["nodeName"].take();
    scale_pool(&sandbox, "web", 1).await;
    assert_eq!(claims_of(&sandbox, "web").await[0], busy, "the empty nodes go first");
    scale_pool(&sandbox, "web", 0).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.servers().len()), (3, 0));
}

#[tokio::test]
async fn a_static_pool_replaces_drifted_and_lost_nodes_one_for_one() {
    let (sandbox, controller) = start(&[]).await;
    // The pod would fit on the other node, and that one is empty.
    Fleet::new("web", 1).pool(replicas(2)).apply(&sandbox).await;
    has_nodes(&sandbox, "web", 2).await;
    running(&sandbox, "web", 1).await;
    let old = claims_of(&sandbox, "web").await;
    begin_replacement(&sandbox, "web").await;
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);

    allow_joins(&sandbox);
    for name in &old {
        gone(&sandbox, name).await;
    }
    has_nodes(&sandbox, "web", 2).await;
    assert_eq!((launched_servers(&sandbox, "web").len(), sandbox.hetzner.peak_servers()), (4, 3));

    let lost = claims_of(&sandbox, "web").await.remove(0);
    sandbox.delete("NodeClaim", &lost).await;
    gone(&sandbox, &lost).await;
    has_nodes(&sandbox, "web", 2).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 5);
}

#[tokio::test]
async fn deleting_a_pool_drains_and_removes_its_nodes_and_no_others() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.apply(disruption_budget("web", 1)).await;
    let fleets = [Fleet::new("web", 1), Fleet::new("fixed", 1).pool(replicas(1)), Fleet::new("other", 1)];
    let [web, fixed, other] = launch(&sandbox, fleets).await;
    sandbox.delete("NodePool", "web").await;
    // This way the pool outlives its claims, and must not launch new ones meanwhile.
    sandbox.try_delete("NodePool", "fixed", json!({"propagationPolicy": "Foreground"})).await.unwrap();

    event_on(&sandbox, &web[0], "FailedDraining", "disruption budget").await;
    all_gone(&sandbox, &fixed[0]).await;
    assert_eq!(sandbox.ready_pods("web").await.len(), 1);
    sandbox.apply(disruption_budget("web", 0)).await;
    all_gone(&sandbox, &web[0]).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
    assert_untouched(&sandbox, &other[0]).await;
}
