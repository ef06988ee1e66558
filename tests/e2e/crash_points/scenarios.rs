//! Each scenario is a starting point, a change, and what the change should come to.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use super::{checker::Totals, runner::Scenario};
use crate::{rollout::steps::*, support::*};

/// A pool of one server type, with a pod per node.
fn web(server_type: &str, nodes: u32) -> Vec<Value> {
    vec![class("web"), steady_pool("web").with(only_types(&[server_type])), one_per_node("web", nodes)]
}

/// This many servers with a pod each.
fn serving(server_type: &str, nodes: usize) -> Totals {
    Totals { server_types: vec![server_type.to_owned(); nodes], running_pods: nodes, ..Totals::default() }
}

fn launched(server_type: &str, nodes: usize) -> Totals {
    Totals { created: nodes, ..serving(server_type, nodes) }
}

#[tokio::test]
async fn a_launch_with_a_join_token_and_a_subnet_survives_a_kill_after_any_write() {
    let change = async |sandbox: &Sandbox| {
        let joining = json!({"userData": null, "bootstrap": {"kubeadm": {}}, "subnet": "10.0.1.0/24"});
        Fleet::new("web", 1).class(joining).apply(sandbox).await;
    };
    let manifests = Vec::new();
    let before = Totals::default();
    let after = launched("cx23", 1);
    Scenario { name: "launch", manifests, before, change, after }.survives_crashes().await;
}

#[tokio::test]
async fn the_replacement_of_a_drifted_node_survives_a_kill_after_any_write() {
    let change = async |sandbox: &Sandbox| revise(sandbox, &["web"]).await;
    let manifests = web("cx23", 1);
    let before = launched("cx23", 1);
    let after = Totals { deleted: 1, ..launched("cx23", 1) };
    Scenario { name: "drift", manifests, before, change, after }.survives_crashes().await;
}

#[tokio::test]
async fn the_consolidation_of_two_nodes_into_one_survives_a_kill_after_any_write() {
    let change = async |sandbox: &Sandbox| {
        let at_once = json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}});
        sandbox.patch("NodePool", "web", only_types(&["cpx22", "cx33"]).with(at_once)).await;
    };
    let manifests = web("cpx22", 2);
    let before = launched("cpx22", 2);
    let after = Totals { running_pods: 2, deleted: 2, ..launched("cx33", 1) };
    Scenario { name: "consolidation", manifests, before, change, after }.survives_crashes().await;
}

#[tokio::test]
async fn the_adoption_of_unhashed_claims_survives_a_kill_after_any_write() {
    // As a Go provider leaves them: no stamp of ours, a note of another image, and each Node owned by its claim.
    let change = async |sandbox: &Sandbox| {
        let image = sandbox.hetzner.image_id("ubuntu-22.04", false).unwrap().to_string();
        for name in claims_of(sandbox, "web").await {
            sandbox.patch_status("NodeClaim", &name, json!({"status": {"imageID": image}})).await;
            let claim = sandbox.patch("NodeClaim", &name, json!({"metadata": {"annotations": null}})).await;
            let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name, "uid": claim.uid()});
            sandbox.patch("Node", &name, json!({"metadata": {"ownerReferences": [owner]}})).await;
        }
    };
    let manifests = web("cx23", 2);
    let before = launched("cx23", 2);
    let after = Totals { adopted: 2, ..serving("cx23", 2) };
    Scenario { name: "unhashed claims", manifests, before, change, after }.survives_crashes().await;
}

#[tokio::test]
async fn the_adoption_of_servers_whose_claims_were_lost_survives_a_kill_after_any_write() {
    let change = async |sandbox: &Sandbox| {
        for name in claims_of(sandbox, "web").await {
            sandbox.patch("NodeClaim", &name, json!({"metadata": {"finalizers": null}})).await;
            sandbox.delete("NodeClaim", &name).await;
        }
    };
    let manifests = web("cx23", 2);
    let before = launched("cx23", 2);
    let after = Totals { adopted: 2, ..serving("cx23", 2) };
    Scenario { name: "lost claims", manifests, before, change, after }.survives_crashes().await;
}

#[tokio::test]
async fn a_termination_survives_a_kill_after_any_write() {
    // Nothing recreates a bare pod, and the limit allows no node for it, so no launch mixes in.
    let change = async |sandbox: &Sandbox| {
        sandbox.patch("NodePool", "web", json!({"spec": {"limits": {"cpu": "0"}}})).await;
        sandbox.delete("Node", &sandbox.hetzner.servers()[0].name).await;
    };
    let pool = steady_pool("web").with(only_types(&["cx23"]));
    let manifests =
        vec![class("web"), pool.with(template_spec(json!({"terminationGracePeriod": "1h"}))), pod("web", "1", "1Gi")];
    let before = launched("cx23", 1);
    let after = Totals { deleted: 1, ..Totals::default() };
    Scenario { name: "termination", manifests, before, change, after }.survives_crashes().await;
}
