//! Carrying out a consolidation. Which nodes are consolidated is tested in memory, in `src/plan/tests`.

use sandbox::{hetzner::SoldOut, manifests::*, *};
use serde_json::{Value, json};

use crate::{rollout::steps::*, support::*};

const HOURLY_PRICE: &str = "karpenter.hetzner.cloud/hourly-price";
const ATTEMPT: &str = "karpenter.hetzner.cloud/consolidation";
/// Both hold one pod, and the cx23 costs 70% less.
const EXPENSIVE_AND_CHEAP: &[&str] = &["cpx22", "cx23"];

/// One cpx22, where a cx23 would do.
fn oversized(name: &str) -> Fleet {
    Fleet::new(name, 1).pool(only_types(&["cpx22"]))
}

fn disruption(settings: Value) -> Value {
    json!({"spec": {"disruption": settings}})
}

/// Lets the pool consolidate at once, with these types to choose from.
async fn consolidate(sandbox: &Sandbox, pool: &str, types: &[&str]) {
    sandbox.patch("NodePool", pool, only_types(types).with(disruption(json!({"consolidateAfter": "0s"})))).await;
}

/// Waits until the pool's servers are of exactly these types.
async fn becomes(sandbox: &Sandbox, pool: &str, types: &[&str]) {
    let matches = async || {
        let servers = sandbox.hetzner.servers();
        servers.iter().filter(|server| server.labels[POOL] == pool).map(|server| &server.server_type).eq(types)
    };
    sandbox.wait_for(&format!("{pool} to consist of {types:?}"), matches).await;
}

#[tokio::test]
async fn small_nodes_are_merged_and_an_expensive_one_is_split_replacements_first_and_then_the_fleet_rests() {
    let (sandbox, mut controller) = start(&[]).await;
    Fleet::new("split", 3).pool(only_types(&["cpx42"])).apply(&sandbox).await;
    Fleet::new("merged", 4).budget("100%").launch(&sandbox).await;
    running(&sandbox, "split", 3).await;
    // Only nodes that become consolidatable together are merged in one step.
    controller.set_env("NOMINATION_WINDOW", "0s");
    controller.set_env("CONSOLIDATION_VALIDATION_PERIOD", "0s");
    controller.restart().await;
    hold_joins(&sandbox);
    consolidate(&sandbox, "split", &["cpx42", "cx23"]).await;
    consolidate(&sandbox, "merged", &["cx23", "cx43"]).await;

    nth_launch(&sandbox, "split", 4).await;
    nth_launch(&sandbox, "merged", 5).await;
    settle(&sandbox, &controller).await;
    assert_eq!(marked_nodes(&sandbox, "merged").await.len(), 4);
    assert_nothing_drained(&sandbox, &controller);

    controller.set_env("NOMINATION_WINDOW", "20s");
    controller.restart().await;
    allow_joins(&sandbox);
    becomes(&sandbox, "split", &["cx23"; 3]).await;
    becomes(&sandbox, "merged", &["cx43"]).await;
    running(&sandbox, "split", 3).await;
    running(&sandbox, "merged", 4).await;
    sandbox.wait_for("the old claims to go", async || sandbox.list("NodeClaim").await.len() == 4).await;

    controller.set_env("NOMINATION_WINDOW", "0s");
    controller.restart().await;
    // The first pass after a start always searches for savings.
    settle(&sandbox, &controller).await;
    assert_eq!((sandbox.list("NodeClaim").await.len(), sandbox.hetzner.created().len()), (4, 9));
    assert!(!sandbox.list("Node").await.iter().any(|node| node.has_taint(DISRUPTED)));
}

#[tokio::test]
async fn consolidations_that_meet_a_stock_out_are_cancelled_and_back_off_until_the_cheap_type_returns() {
    let (sandbox, controller) = start(&[("SHORTAGE_DURATION", "2s")]).await;
    sandbox.hetzner.sell_out("cx23", "fsn1", SoldOut::Refused).unwrap();
    let old = Fleet::new("web", 1).pool(only_types(EXPENSIVE_AND_CHEAP)).launch(&sandbox).await;
    becomes(&sandbox, "web", &["cpx22"]).await;
    consolidate(&sandbox, "web", EXPENSIVE_AND_CHEAP).await;

    event_on(&sandbox, &old[0], "DisruptionReleased", "its replacement").await;
    let has_backed_off = async || {
        let pool = existing(&sandbox, "NodePool", "web").await;
        serde_json::from_str::<Value>(pool.annotation(ATTEMPT).unwrap()).unwrap()["doublings"].as_u64() >= Some(2)
    };
    sandbox.wait_for("the wait between attempts to double twice", has_backed_off).await;
    assert_eq!(launched_servers(&sandbox, "web"), old, "a second cpx22 saves nothing");
    assert!(!controller.proxy.writes().iter().any(|write| write.is("POST", "pods/eviction")));

    hold_joins(&sandbox);
    sandbox.hetzner.restock("cx23", "fsn1").unwrap();
    nth_launch(&sandbox, "web", 2).await;
    settle(&sandbox, &controller).await;
    assert!(!controller.proxy.writes().iter().any(|write| write.is("POST", "pods/eviction")));
    assert!(!existing(&sandbox, "NodeClaim", &old[0]).await.is_deleting());
    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    becomes(&sandbox, "web", &["cx23"]).await;
}

#[tokio::test]
async fn a_consolidation_is_checked_against_the_pods_that_really_run_just_before_the_drain() {
    let (sandbox, controller) = start(&[]).await;
    let node = oversized("web").launch(&sandbox).await.remove(0);
    hold_joins(&sandbox);
    consolidate(&sandbox, "web", EXPENSIVE_AND_CHEAP).await;
    nth_launch(&sandbox, "web", 2).await;

    controller.proxy.freeze("pods");
    sandbox.create(pod("late", "100m", "10Mi").with(json!({"spec": {"nodeName": node}}))).await;
    let last_look = controller.proxy.hold_after(|request| request.is("GET", "pods") && !request.is_watch());
    allow_joins(&sandbox);
    last_look.arrived().await;
    last_look.release();
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);

    controller.proxy.thaw("pods");
    event_on(&sandbox, &node, "DisruptionReleased", "pod default/late has no controller").await;
    becomes(&sandbox, "web", &["cpx22"]).await;
    assert_untouched(&sandbox, &node).await;
}

#[tokio::test]
async fn an_oversized_node_waits_for_its_pod_disruption_budget_and_is_then_replaced_once_and_on_demand() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.apply(disruption_budget("web", 1)).await;
    let evicted = annotated("karpenter.hetzner.cloud/surge", Some("false"));
    let old = oversized("web").class(json!({"locations": ["nbg1"]})).workload(evicted).launch(&sandbox).await;
    assert_eq!(existing(&sandbox, "NodeClaim", &old[0]).await.annotation(HOURLY_PRICE), Some("0.032000"));
    // Only what the operator has noted on the Node prices it.
    sandbox.patch("NodeClaim", &old[0], annotated(HOURLY_PRICE, None)).await;
    sandbox.patch("Node", &old[0], annotated(HOURLY_PRICE, Some("0.0102"))).await;
    listings(&sandbox, 2).await;
    // This pool has no requirements.
    sandbox.apply(pool("web", "web")).await;
    event_on(&sandbox, &old[0], "DisruptionBlocked", "PodDisruptionBudget").await;
    assert_eq!(launched_servers(&sandbox, "web"), old);

    sandbox.apply(disruption_budget("web", 0)).await;
    replaced(&sandbox, "web", &old).await;
    becomes(&sandbox, "web", &["cx23"]).await;
    event(&sandbox, "DisruptionTerminating", "Underutilized").await;
    let replacement = nth_launch(&sandbox, "web", 2).await;
    assert_eq!(existing(&sandbox, "Node", &replacement).await.label(generator::ZONE), Some("nbg1-dc3"));
    // Long enough for the new node to be looked at in turn.
    listings(&sandbox, 8).await;
    settle(&sandbox, &controller).await;
    let mut claims = controller.proxy.writes();
    claims.retain(|write| write.is("POST", "nodeclaims"));
    assert_eq!(claims.len(), 2);
    let on_demand = json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]});
    assert!(claims[1].body["spec"]["requirements"].as_array().unwrap().contains(&on_demand), "{:?}", claims[1]);
}
