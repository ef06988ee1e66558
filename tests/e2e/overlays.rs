//! NodeOverlays, and extended resources that are learned from Nodes.

use sandbox::{manifests::*, *};
use serde_json::json;

use crate::{
    commands::{plan, zimmerer},
    rollout::steps::*,
    support::*,
};

const FUSE: &str = "example.org/fuse";

#[tokio::test(flavor = "multi_thread")]
async fn an_overlay_steers_the_launch_and_the_node_waits_for_its_resource() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23", "cx33"]))).await;
    sandbox.apply(overlay("fuse", &["cx23", "cx33"], json!({"capacity": {FUSE: 2}}))).await;
    sandbox.apply(overlay("favoured", &["cx33"], json!({"price": "0.000001"}))).await;
    let conflicting = overlay("conflicting", &["cx33"], json!({"priceAdjustment": "+10%"}));
    sandbox.apply(conflicting).await;
    let is_judged = async || {
        condition(&existing(&sandbox, "NodeOverlay", "conflicting").await, "ValidationSucceeded")["reason"]
            == "Conflict"
            && existing(&sandbox, "NodeOverlay", "favoured").await.is("Ready")
    };
    sandbox.wait_for("the overlays' status", is_judged).await;
    let both = overlay("both", &["cx23"], json!({"price": "1", "priceAdjustment": "+1"}));
    assert!(sandbox.try_apply(both.clone()).await.is_err() && plan(&sandbox, &both.to_string(), &[]).await.code == 1);

    sandbox.apply(deployment("web", 2, "0", "0").with(needing(FUSE, "1", "100m"))).await;
    let node = nth_launch(&sandbox, "web", 1).await;
    let waits = async || {
        condition(&existing(&sandbox, "NodeClaim", &node).await, "Initialized")["reason"] == "ResourceNotRegistered"
    };
    sandbox.wait_for("the claim to wait for the resource", waits).await;
    sandbox.patch_status("Node", &node, json!({"status": {"capacity": {FUSE: "2"}, "allocatable": {FUSE: "2"}}})).await;
    running(&sandbox, "web", 2).await;

    assert_eq!(launched_servers(&sandbox, "web"), [node.as_str()]);
    let claim = existing(&sandbox, "NodeClaim", &node).await;
    assert_eq!(claim.label("node.kubernetes.io/instance-type"), Some("cx33"));
    assert_eq!(claim.annotation("karpenter.sh/capacity-overlay-applied"), Some("true"));
    let reported = zimmerer(&sandbox, &["status", "-o", "json"]).await.json()["hourlyCost"].as_f64().unwrap();
    assert!((reported - sandbox.hetzner.hourly_cost()).abs() < 1e-6, "{reported}");
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_that_use_what_nodes_report_scale_up_and_their_nodes_roll() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.kubelets.configure(|settings| settings.extended = json!({"cx23": {FUSE: "20", "hugepages-2Mi": "64Mi"}}));
    fleet(&sandbox, "web", 1).await;
    sandbox.apply(deployment("fuse", 2, "0", "0").with(needing(FUSE, "1", "1500m"))).await;
    sandbox.apply(deployment("pages", 4, "0", "0").with(needing("hugepages-2Mi", "64Mi", "10m"))).await;
    running(&sandbox, "fuse", 2).await;
    running(&sandbox, "pages", 4).await;
    let old = claims_of(&sandbox, "web").await;
    assert_eq!(old.len(), 4);

    revise(&sandbox, &["web"]).await;
    for node in &old {
        gone(&sandbox, node).await;
    }
    running(&sandbox, "fuse", 2).await;
    running(&sandbox, "pages", 4).await;
}
