//! Plans that kube-scheduler's own choices have overtaken.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{rollout::steps::*, support::*};

/// A pod that must share a node with the other pods of its app, and that never preempts.
fn database(name: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let spec = json!({"priorityClassName": "urgent", "affinity": affinity});
    pod("db", "1500m", "1Gi").with(json!({"metadata": {"name": name}, "spec": spec}))
}

#[tokio::test]
async fn a_nomination_that_can_no_longer_come_true_is_withdrawn_and_its_room_goes_to_another_pod() {
    let (sandbox, controller) = start(&[]).await;
    let urgent = json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 1000,
        "preemptionPolicy": "Never",
    });
    sandbox.apply(urgent).await;
    hold_joins(&sandbox);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.create(database("db-0")).await;
    let node = nth_launch(&sandbox, "web", 1).await;

    // Another pod of the app gets a node first, and leaves no room there. Now db-0 can run nowhere.
    let take_it = async {
        sandbox.kubelets.add_foreign_node("elsewhere", 2, 4.0).await;
        sandbox.create(database("db-1").with(json!({"spec": {"nodeName": "elsewhere"}}))).await;
    };
    sandbox.without_scheduler(take_it).await;
    let withdrawal = controller.proxy.hold_before(|request| super::nomination_in(request) == Some(""));
    allow_joins(&sandbox);
    assert_eq!(withdrawal.arrived().await.name(), "db-0");
    assert_eq!(existing(&sandbox, "Pod", "db-0").await["status"]["nominatedNodeName"], node);

    // The node is open and empty, and yet the nomination keeps this pod off it.
    sandbox.create(pod("web", "1500m", "1Gi")).await;
    let is_refused = async || condition(&existing(&sandbox, "Pod", "web").await, "PodScheduled")["status"] == "False";
    sandbox.wait_for("kube-scheduler to refuse the pod", is_refused).await;

    withdrawal.release();
    let is_withdrawn = async || existing(&sandbox, "Pod", "db-0").await["status"]["nominatedNodeName"].is_null();
    sandbox.wait_for("the withdrawal", is_withdrawn).await;
    // An older kube-scheduler would take up to five minutes to try the pod again, so it is restarted.
    sandbox.without_scheduler(async {}).await;
    assert_eq!(super::node_of(&sandbox, "web").await.name(), node);
    assert_eq!(launched_servers(&sandbox, "web"), [node]);
    assert_eq!(controller.metric("karpenter_scheduler_unschedulable_pods_count", &[]).await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_pod_never_comes_is_released_with_an_event() {
    let (sandbox, _controller) = start(&[("PENDING_POD_TIMEOUT", "5s")]).await;
    hold_joins(&sandbox);
    sandbox.apply(class("web")).await;
    sandbox.apply(pool("web", "web")).await;
    sandbox.create(pod("web", "1", "1Gi")).await;
    let node = nth_launch(&sandbox, "web", 1).await;
    let wait_in_vain = async {
        allow_joins(&sandbox);
        event_on(&sandbox, &node, "PendingPodTimeout", "no longer waits for pod default/web").await;
        gone(&sandbox, &node).await;
        event(&sandbox, "FailedScheduling", "the next server for such pods is launched at").await;
    };
    sandbox.without_scheduler(wait_in_vain).await;
    assert_eq!(launched_servers(&sandbox, "web"), [node]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nomination_that_kube_scheduler_has_made_meanwhile_is_not_overwritten() {
    let (sandbox, controller) = start(super::PATIENT).await;
    hold_joins(&sandbox);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.create(pod("web", "1", "1Gi")).await;
    nth_launch(&sandbox, "web", 1).await;
    let nomination = controller.proxy.hold_before(|request| super::nomination_in(request).is_some());
    let overtake = async {
        allow_joins(&sandbox);
        nomination.arrived().await;
        sandbox.patch_status("Pod", "web", json!({"status": {"nominatedNodeName": "elsewhere"}})).await;
        nomination.release();
        let first = || controller.proxy.writes().into_iter().find(|write| super::nomination_in(write).is_some());
        assert_eq!(sandbox.wait_for("the answer", async || first()?.status).await, 422);
        sandbox.wait_for("the node to open", async || sandbox.list("NodeClaim").await[0].is("Ready")).await;
        assert_eq!(existing(&sandbox, "Pod", "web").await["status"]["nominatedNodeName"], "elsewhere");
    };
    sandbox.without_scheduler(overtake).await;
}
