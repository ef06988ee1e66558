use std::time::Duration;

use sandbox::hetzner::NewServer;
use sandbox::manifests::pod;
use sandbox::{Join, Object, condition};
use serde_json::json;

use crate::{add_server, gone, ready_pods, schedulable_node, start};

/// Ten rounds of the simulated kubelets.
const A_WHILE: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_server_becomes_a_node_and_takes_it_along_when_deleted() {
    let sandbox = start().await;
    let server = add_server(&sandbox, "worker");
    sandbox.hetzner.insert_server(NewServer::named("launched").labelled(&[("karpenter.sh/nodeclaim", "x")])).unwrap();

    let node = schedulable_node(&sandbox, "worker").await;
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", server.id));
    assert_eq!(node.label("node.kubernetes.io/instance-type"), Some("cx23"));
    assert_eq!(node.label("topology.kubernetes.io/region"), Some("fsn1"));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("fsn1-dc14"));
    assert_eq!(node["status"]["capacity"]["memory"], "3909091Ki");
    assert_eq!(node["status"]["allocatable"]["memory"], "3806691Ki");
    assert_eq!(sandbox.get("CSINode", "worker").await.unwrap()["spec"]["drivers"][0]["allocatable"]["count"], 16);
    let launched = sandbox.wait_for("the claim's Node", async || sandbox.get("Node", "launched").await).await;
    assert!(launched.has_taint("karpenter.sh/unregistered"));

    sandbox.apply(pod("web", "100m", "64Mi")).await;
    ready_pods(&sandbox, "web", 1).await;
    sandbox.hetzner.delete_server(server.id).unwrap();
    gone(&sandbox, "Node", "worker").await;
    gone(&sandbox, "Pod", "web").await;
    gone(&sandbox, "CSINode", "worker").await;
}

#[tokio::test]
async fn the_join_rule_holds_servers_until_it_changes() {
    let sandbox = start().await;
    add_server(&sandbox, "early");
    schedulable_node(&sandbox, "early").await;
    sandbox.kubelets.set_join(|server| if server.name == "silent" { Join::NeverRegisters } else { Join::NeverReady });
    add_server(&sandbox, "silent");
    add_server(&sandbox, "sick");

    let sick = sandbox.wait_for("the sick Node", async || sandbox.get("Node", "sick").await).await;
    assert_eq!(condition(&sick, "Ready")["status"], "False");
    sandbox.assert_stays("no silent Node", A_WHILE, async || sandbox.get("Node", "silent").await.is_none()).await;
    assert!(sandbox.get("Node", "early").await.unwrap().is("Ready"));

    sandbox.kubelets.set_join(|_| Join::Joins);
    schedulable_node(&sandbox, "silent").await;
    schedulable_node(&sandbox, "sick").await;
}

#[tokio::test]
async fn a_node_fails_recovers_and_rejoins_on_request() {
    let sandbox = start().await;
    add_server(&sandbox, "worker");
    sandbox.apply(pod("web", "100m", "64Mi")).await;
    ready_pods(&sandbox, "web", 1).await;

    sandbox.kubelets.set_ready("worker", false).await;
    let is_tainted = async || sandbox.get("Node", "worker").await.unwrap().has_taint("node.kubernetes.io/not-ready");
    sandbox.wait_for("the not-ready taint", is_tainted).await;
    ready_pods(&sandbox, "web", 0).await;
    sandbox.kubelets.set_ready("worker", true).await;
    let first = schedulable_node(&sandbox, "worker").await;
    ready_pods(&sandbox, "web", 1).await;

    sandbox.delete("Node", "worker").await;
    sandbox.assert_stays("no Node", A_WHILE, async || sandbox.get("Node", "worker").await.is_none()).await;
    sandbox.kubelets.rejoin("worker");
    assert_ne!(schedulable_node(&sandbox, "worker").await.uid(), first.uid());
}

#[tokio::test]
async fn a_kubelet_that_reports_the_same_status_again_keeps_its_transition_time() {
    let sandbox = start().await;
    add_server(&sandbox, "worker");
    schedulable_node(&sandbox, "worker").await;
    let failed = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    sandbox.patch_status("Node", "worker", json!({"status": {"conditions": [failed]}})).await;

    sandbox.kubelets.set_ready("worker", false).await;
    // A round that registers this server has also reported on the first one.
    add_server(&sandbox, "later");
    schedulable_node(&sandbox, "later").await;
    let node = sandbox.get("Node", "worker").await.unwrap();
    assert_eq!(condition(&node, "Ready")["lastTransitionTime"], failed["lastTransitionTime"]);
}

#[tokio::test]
async fn annotations_hold_back_readiness_and_termination() {
    let sandbox = start().await;
    sandbox.kubelets.add_foreign_node("metal", 4, 8.0).await;
    let annotations = |annotations| json!({"metadata": {"annotations": annotations}});
    let held = annotations(json!({"sandbox/ready": "false", "sandbox/hold-termination": ""}));
    sandbox.apply(pod("web", "100m", "64Mi").with(held)).await;
    let running = async || sandbox.get("Pod", "web").await.filter(|pod| pod["status"]["phase"] == "Running");
    assert!(!sandbox.wait_for("the pod to run", running).await.is("Ready"));
    sandbox.patch("Pod", "web", annotations(json!({"sandbox/ready": null}))).await;
    ready_pods(&sandbox, "web", 1).await;

    sandbox.delete("Pod", "web").await;
    sandbox.assert_stays("the pod terminating", A_WHILE, async || sandbox.get("Pod", "web").await.is_some()).await;
    sandbox.patch("Pod", "web", annotations(json!({"sandbox/hold-termination": null}))).await;
    gone(&sandbox, "Pod", "web").await;
}
