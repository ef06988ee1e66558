//! Deadlines that pass while the controller is down, or cannot see.

use std::time::{Duration, Instant};

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::Value;

use crate::{
    lifecycle::{all_gone, lone_claim, with_reason},
    support::*,
};

async fn becomes(sandbox: &Sandbox, name: &str, kind: &str) {
    let has_become = async || {
        let claim = sandbox.get("NodeClaim", name).await.filter(|claim| !claim.is_deleting());
        claim.unwrap_or_else(|| panic!("{name} was given up on")).is(kind)
    };
    sandbox.wait_for(&format!("{name} to be {kind}"), has_become).await;
}

/// Waits until the Node has done all that it can do without the controller.
async fn has_joined(sandbox: &Sandbox, name: &str) {
    let is_ours = |taint: &Value| taint["key"].as_str().is_some_and(|key| key.starts_with("karpenter."));
    let is_done =
        |node: Value| node.is("Ready") && node["spec"]["taints"].as_array().into_iter().flatten().all(is_ours);
    sandbox.wait_for(&format!("{name} to join"), async || sandbox.get("Node", name).await.is_some_and(is_done)).await;
}

#[tokio::test]
async fn a_node_that_joined_unseen_is_not_timed_out() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.kubelets.set_join(|server| if server.name == "unready" { Join::NeverReady } else { Join::NeverRegisters });
    sandbox.apply(class("web")).await;
    for (name, reached) in [("unregistered", "Launched"), ("unready", "Registered"), ("broken", "Launched")] {
        sandbox.create(lone_claim(name, "web")).await;
        becomes(&sandbox, name, reached).await;
    }
    controller.kill();
    sandbox.kubelets.set_join(|server| if server.name == "broken" { Join::NeverRegisters } else { Join::Joins });
    for name in ["unregistered", "unready"] {
        has_joined(&sandbox, name).await;
    }
    controller.set_env("REGISTRATION_TIMEOUT", "1ms");
    controller.set_env("INITIALIZATION_TIMEOUT", "1ms");
    controller.restart().await;
    for name in ["unregistered", "unready"] {
        becomes(&sandbox, name, "Ready").await;
    }
    all_gone(&sandbox, "broken").await;

    // This one joins while the watch of Nodes is silent, and before the controller learns that its server runs.
    // A server in no network starts by itself.
    sandbox.apply(class("public").with(serde_json::json!({"spec": {"networkID": null}}))).await;
    with_reason(&sandbox, ("HCloudNodeClass", "public"), "Ready", "Ready").await;
    controller.proxy.freeze("nodes");
    let news = Hold::new();
    sandbox.hetzner.inject(Fault::request("GET", "/actions", Effect::HoldBefore(news.clone())));
    sandbox.create(lone_claim("unwatched", "public")).await;
    has_joined(&sandbox, "unwatched").await;
    news.release();
    becomes(&sandbox, "unwatched", "Ready").await;
    assert_eq!(sandbox.hetzner.deleted().len(), 1);
}

#[tokio::test]
async fn a_step_that_needs_the_controller_gets_its_whole_timeout_after_downtime() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    sandbox.hetzner.set_durations(Durations { start: Duration::from_secs(3600), ..Durations::default() });
    sandbox.create(lone_claim("unstarted", "web")).await;
    with_reason(&sandbox, ("NodeClaim", "unstarted"), "Launched", "Creating").await;
    controller.kill();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::error(503, "unavailable")));
    sandbox.create(lone_claim("unlaunched", "web")).await;
    for setting in ["LAUNCH_TIMEOUT", "CREATE_TIMEOUT"] {
        controller.set_env(setting, format!("{TIMEOUT:?}"));
    }
    // The downtime itself.
    tokio::time::sleep(TIMEOUT).await;

    let restarted = Instant::now();
    controller.restart().await;
    for name in ["unlaunched", "unstarted"] {
        let is_deletion = |write: &proxy::Request| write.is("DELETE", "nodeclaims") && write.name() == name;
        let find = async || controller.proxy.writes().into_iter().find(is_deletion);
        let waited = sandbox.wait_for(&format!("{name} to time out"), find).await.at - restarted;
        assert!(waited >= TIMEOUT, "{name} was given up on after {waited:?}");
    }
}
