//! A fleet that was moved over in one day, when its time is up.

use futures::future::join_all;
use sandbox::{hetzner::SoldOut, manifests::*, *};
use serde_json::json;

use super::{before_takeover, inherit};
use crate::{rollout::steps::*, support::*};

#[tokio::test]
async fn nodes_that_expire_together_outlast_a_stock_out_and_then_go_at_the_pace_of_the_budget() {
    let sandbox = before_takeover("1").await;
    // A claim cannot be backdated, so these twelve get a second where their successors get the default.
    sandbox.patch("NodePool", "web", template_spec(json!({"expireAfter": "1s"}))).await;
    let old: Vec<String> = (0..12).map(|index| format!("web-go{index}")).collect();
    join_all(old.iter().map(|name| inherit(&sandbox, name, false, None))).await;
    sandbox.patch("NodePool", "web", template_spec(json!({"expireAfter": null}))).await;
    sandbox.scale("web", 12).await;
    running(&sandbox, "web", 12).await;
    sandbox.hetzner.sell_out("cx23", "*", SoldOut::Refused).unwrap();

    let controller = sandbox.controller().envs(BRISK).env("SHORTAGE_DURATION", "3s").start().await;
    for name in &old {
        event_on(&sandbox, name, "DisruptionBlocked", "sold out (cx23 in fsn1)").await;
    }
    assert!(!controller.proxy.writes().iter().any(|write| write.is("POST", "pods/eviction")));
    assert_eq!((sandbox.ready_pods("web").await.len(), sandbox.hetzner.servers().len()), (12, 12));

    sandbox.hetzner.restock("cx23", "*").unwrap();
    // The first replacement is a canary, so it is the budget that paces the next two.
    sandbox.wait_for("three nodes to go", async || sandbox.hetzner.deleted().len() >= 3).await;
    assert_eq!(sandbox.hetzner.peak_servers(), 13);

    sandbox.patch("NodePool", "web", budgets(json!([{"nodes": "100%"}]))).await;
    replaced(&sandbox, "web", &old).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    for claim in sandbox.list("NodeClaim").await {
        let spec = &claim["spec"];
        assert!(spec["expireAfter"] == "720h" && spec["terminationGracePeriod"].is_null(), "{}", claim.name());
    }
}
