//! Launches that Hetzner has no server for: sold-out and retired types, and the account's quotas.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    lifecycle::{claims_in, with_reason},
    rollout::steps::{Fleet, annotated, assert_nothing_drained, existing, settle},
};

/// Scales to one more pod, and returns the offerings that were asked for, all for one claim.
async fn tried_for_pod(sandbox: &Sandbox, pod: u32) -> Vec<String> {
    let before = creates(sandbox).len();
    sandbox.scale("web", pod).await;
    running(sandbox, "web", pod).await;
    let bodies = Vec::from_iter(creates(sandbox).split_off(before).into_iter().filter_map(|create| create.body));
    assert!(bodies.iter().all(|body| body["name"] == bodies[0]["name"]), "{bodies:?}");
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    bodies.iter().map(|body| text(&body["server_type"]) + "/" + &text(&body["location"])).collect()
}

/// A pool of these types, and no replica yet of a pod that takes three cores or four to itself.
async fn large_pods(sandbox: &Sandbox, locations: &[&str], server_types: &[&str]) {
    sandbox.apply(class_with("web", json!({"locations": locations}))).await;
    sandbox.apply(steady_pool("web").with(only_types(server_types))).await;
    sandbox.apply(deployment("web", 0, "2100m", "1Gi")).await;
}

#[tokio::test]
async fn a_sold_out_offering_falls_through_to_the_next_cheapest_within_one_claim_whatever_its_flag_says() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.hetzner.sell_out("cx33", "fsn1", SoldOut::Refused).unwrap();
    sandbox.hetzner.sell_out("cx33", "nbg1", SoldOut::InAction).unwrap();
    sandbox.hetzner.set_available("cx33", "hel1", false).unwrap();
    controller.restart().await;
    large_pods(&sandbox, &["hel1", "fsn1", "nbg1"], &["cx33", "cx43", "cx53"]).await;

    // The flag puts hel1 last among its equals, but not behind a more expensive type.
    assert_eq!(tried_for_pod(&sandbox, 1).await, ["cx33/fsn1", "cx33/nbg1", "cx33/hel1"]);
    assert_eq!(sandbox.hetzner.peak_servers(), 1);
    assert_eq!(tried_for_pod(&sandbox, 2).await, ["cx33/hel1"], "both failures are remembered");
    sandbox.hetzner.sell_out("cx33", "hel1", SoldOut::Refused).unwrap();
    assert_eq!(tried_for_pod(&sandbox, 3).await, ["cx33/hel1", "cx43/hel1"]);

    for claim in claims_in(&sandbox, "web").await {
        let server = sandbox.hetzner.server_named(claim.name()).unwrap();
        assert_eq!(claim.label("node.kubernetes.io/instance-type"), Some(&*server.server_type));
        assert_eq!(claim.label("topology.kubernetes.io/region"), Some("hel1"));
    }
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 3.0);
}

#[tokio::test]
async fn a_claim_that_finds_everything_sold_out_leaves_nothing_behind() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.hetzner.sell_out("cx23", "*", SoldOut::Refused).unwrap();
    demand(&sandbox, "web", 1).await;
    event(&sandbox, "FailedScheduling", "sold out (cx23 in fsn1)").await;
    let is_tidy = async || sandbox.list("NodeClaim").await.is_empty() && sandbox.hetzner.placement_groups().is_empty();
    sandbox.wait_for("the claim and its group to go", is_tidy).await;
    assert_eq!(creates(&sandbox).len(), 1);
}

#[tokio::test]
async fn a_retired_type_is_launched_no_more_and_its_nodes_stay_priced_and_undrifted() {
    let (sandbox, mut controller) = start(&[]).await;
    let day = SignedDuration::from_hours(24);
    sandbox.hetzner.retire("cpx21", "fsn1", Timestamp::now() + day).unwrap();
    controller.restart().await;
    large_pods(&sandbox, &["fsn1"], &["cpx21", "cx33", "cpx32"]).await;
    sandbox.scale("web", 3).await;
    running(&sandbox, "web", 3).await;
    assert_eq!(Vec::from_iter(sandbox.hetzner.servers().into_iter().map(|it| it.server_type)), ["cpx21"; 3]);
    // Like a claim that was taken over, this one does not say what its server costs.
    let name = sandbox.hetzner.servers().remove(0).name;
    sandbox.patch("NodeClaim", &name, annotated("karpenter.hetzner.cloud/hourly-price", None)).await;
    let assert_unaffected = async |controller: &Controller| {
        listings(&sandbox, 2).await;
        settle(&sandbox, controller).await;
        let cost = controller.metric("karpenter_nodepools_cost_total", &[("nodepool", "web")]).await;
        assert!((cost - sandbox.hetzner.hourly_cost()).abs() < 1e-6, "{cost} is not {}", sandbox.hetzner.hourly_cost());
        assert!(claims_in(&sandbox, "web").await.iter().all(|claim| !claim.is("Drifted")));
        assert_nothing_drained(&sandbox, controller);
    };

    // Until the catalogue is read again, as after each restart, only the refusal tells.
    sandbox.hetzner.retire("cpx21", "fsn1", Timestamp::now() - day).unwrap();
    assert_eq!(tried_for_pod(&sandbox, 4).await, ["cpx21/fsn1", "cx33/fsn1"]);
    controller.restart().await;
    assert_eq!(tried_for_pod(&sandbox, 5).await, ["cx33/fsn1"]);
    assert_unaffected(&controller).await;

    for name in ["cpx21", "cx33"] {
        sandbox.hetzner.remove_type(name).unwrap();
    }
    assert_eq!(tried_for_pod(&sandbox, 6).await, ["cx33/fsn1", "cpx32/fsn1"]);
    controller.restart().await;
    assert_unaffected(&controller).await;
}

#[tokio::test]
async fn a_reached_quota_is_named_and_holds_back_only_what_it_counts_until_a_server_is_gone() {
    let (sandbox, mut controller) = start(&[]).await;
    let is_held = async |pool| existing(&sandbox, "NodePool", pool).await.is("QuotaReached");
    sandbox.hetzner.set_quota(Quota::PrimaryIps, 8);
    sandbox.apply(class("any")).await;
    sandbox.apply(steady_pool("any")).await;
    demand(&sandbox, "web", 9).await;
    event(&sandbox, "QuotaExceeded", "primary_ip_limit").await;
    event(&sandbox, "FailedScheduling", "primary_ip_limit").await;
    for pool in ["web", "any"] {
        let pool = with_reason(&sandbox, ("NodePool", pool), "QuotaReached", "QuotaExceeded").await;
        assert!(condition(&pool, "QuotaReached")["message"].as_str().unwrap().contains("primary_ip_limit"), "{pool}");
        assert!(pool.is("Ready"));
    }

    sandbox.apply(one_per_node("any", 1)).await;
    let private = json!({"enablePublicIPv4": false, "enablePublicIPv6": false});
    Fleet::new("private", 1).class(private).launch(&sandbox).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert!(!is_held("private").await);
    assert_eq!((creates(&sandbox).len(), sandbox.hetzner.servers().len()), (10, 9), "no other type was tried");
    assert_eq!(controller.metric("zimmerer_quota_refusals_total", &[("limit", "primary_ip_limit")]).await, 1.0);
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 0.0);

    sandbox.delete("Deployment", "web").await;
    sandbox.wait_for("its pods to go", async || sandbox.list("Pod").await.len() == 2).await;
    sandbox.delete("NodeClaim", claims_in(&sandbox, "web").await[0].name()).await;
    running(&sandbox, "any", 1).await;
    sandbox.wait_for("the condition to go", async || !is_held("web").await && !is_held("any").await).await;

    // Without a deletion, it goes once nothing has been refused for a while.
    controller.set_env("SHORTAGE_DURATION", "2s");
    controller.restart().await;
    sandbox.scale("any", 2).await;
    sandbox.wait_for("the condition to return", async || is_held("web").await).await;
    sandbox.hetzner.lift_quota(Quota::PrimaryIps);
    sandbox.wait_for("the condition to lapse", async || !is_held("web").await).await;
}
