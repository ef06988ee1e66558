//! DaemonSets get their room: on new nodes whatever the queue, and on full ones within the budget.

use sandbox::{manifests::*, *};
use serde_json::json;

use crate::{
    commands::{plan, zimmerer},
    rollout::steps::*,
    support::*,
};

async fn runs_everywhere(sandbox: &Sandbox, pods: usize) {
    let is_done = async || {
        let claims = sandbox.list("NodeClaim").await;
        sandbox.ready_pods("web").await.len() == pods && sandbox.ready_pods("agent").await.len() == claims.len()
    };
    sandbox.wait_for("every pod to run, and the DaemonSet on every node", is_done).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_set_gets_its_room_although_nodes_boot_one_by_one_into_a_queue() {
    let (sandbox, _controller) = start(&[("STEERING_WINDOW", "1s")]).await;
    hold_joins(&sandbox);
    sandbox.apply(daemon_set("agent", "500m", "64Mi")).await;
    sandbox.apply(deployment("web", 12, "450m", "64Mi")).await;
    sandbox.wait_for("twelve pods", async || sandbox.list("Pod").await.len() == 12).await;
    sandbox.apply(class("web")).await;
    // No disruption is allowed, so it is not a replacement that makes the room.
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"])).with(budgets(json!([{"nodes": "0"}])))).await;
    nth_launch(&sandbox, "web", 4).await;
    let servers = launched_servers(&sandbox, "web");
    for count in 1..=4 {
        let booted = servers[..count].to_vec();
        sandbox.kubelets.set_join(move |it| if booted.contains(&it.name) { Join::Joins } else { Join::NeverRegisters });
        sandbox.wait_for("the DaemonSet's pod to run", async || sandbox.ready_pods("agent").await.len() == count).await;
    }
    runs_everywhere(&sandbox, 12).await;
    assert_eq!(launched_servers(&sandbox, "web"), servers);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_set_that_is_added_to_full_nodes_comes_to_run_everywhere() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.apply(deployment("web", 8, "450m", "64Mi")).await;
    sandbox.wait_for("eight pods", async || sandbox.list("Pod").await.len() == 8).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"])).with(budgets(json!([{"nodes": "0"}])))).await;
    running(&sandbox, "web", 8).await;
    let old = claims_of(&sandbox, "web").await;
    sandbox.apply(daemon_set("agent", "400m", "64Mi")).await;
    for node in &old {
        event_on(&sandbox, node, "DisruptionBlocked", "disruption budget").await;
    }
    let pending = sandbox.list("Pod").await.into_iter().find(|pod| pod.label("app") == Some("agent")).unwrap();
    let explained = zimmerer(&sandbox, &["explain", pending.name(), "--nomination-window", "3s"]).await.out;
    assert!(explained.contains("the node is to be replaced, but the disruption budget"), "{explained}");
    assert!(sandbox.events("Evicted").await.is_empty());

    sandbox.patch("NodePool", "web", budgets(json!([{"nodes": "1"}]))).await;
    runs_everywhere(&sandbox, 8).await;
    sandbox
        .wait_for("the old nodes to go", async || !claims_of(&sandbox, "web").await.iter().any(|it| old.contains(it)))
        .await;

    let previewed = plan(&sandbox, &daemon_set("another", "400m", "64Mi").to_string(), &[]).await;
    assert!(previewed.code == 3 && previewed.out.contains("DaemonSetPending"), "{}", previewed.out);
}
