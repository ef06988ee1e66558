//! Drains wait for applications, and for each other.

use sandbox::{manifests::*, *};
use serde_json::json;

use super::*;
use crate::{commands::zimmerer, rollout::steps::*, support::*};

#[tokio::test]
async fn a_nodes_share_of_the_budget_is_free_only_once_its_pods_are_ready_elsewhere() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 3).budget("1").workload(ready_after(4)).launch(&sandbox).await;
    let availability = Availability::watch(&sandbox).await;
    revise(&sandbox, &["web"]).await;
    drifted(&sandbox, &old[0]).await;

    let watched = zimmerer(&sandbox, &["status", "--watch"]).await;
    assert_eq!(watched.code, 0, "{}", watched.error);
    assert!(watched.out.contains("pods of Deployment default/web must become Ready elsewhere"), "{}", watched.out);
    assert_eq!(sandbox.ready_pods("web").await.len(), 3, "success is reported only once the pods are Ready");
    assert_eq!(availability.fewest_ready("web"), Some(2));
}

#[tokio::test]
async fn neither_one_drain_nor_several_take_all_ready_replicas_however_late_the_watch_of_pods_is() {
    let (sandbox, controller) = start(&[]).await;
    let spread = Fleet::new("web", 4).budget("100%").workload(ready_after(3));
    let stateful = Fleet::new("db", 1).workload(small_pods().with(ready_after(3)));
    let [web, db] = launch(&sandbox, [spread, stateful]).await;
    let in_pool = template_spec(json!({"nodeSelector": {POOL: "db"}}));
    sandbox.apply(stateful_set("store", 2, "100m", "10Mi").with(in_pool).with(ready_after(3))).await;
    sandbox.scale("db", 3).await;
    running(&sandbox, "db", 3).await;
    running(&sandbox, "store", 2).await;
    let availability = Availability::watch(&sandbox).await;
    revise(&sandbox, &["db"]).await;

    // Deleted by hand, the claims are drained all at once, and no drain sees what the others have evicted.
    controller.proxy.freeze("pods");
    for name in &web {
        sandbox.delete("NodeClaim", name).await;
    }
    event(&sandbox, "AwaitingPods", "the last Ready pod of Deployment default/web").await;
    controller.proxy.thaw("pods");

    replaced(&sandbox, "web", &web).await;
    replaced(&sandbox, "db", &db).await;
    running(&sandbox, "store", 2).await;
    availability.assert_no_gap();
    assert_eq!(restarts(&controller), [""; 0]);
}

#[tokio::test]
async fn a_node_leaves_load_balancers_only_once_its_pods_have_been_let_go() {
    let (sandbox, controller) = start(&[]).await;
    let ingress = Fleet::new("web", 2).workload(template_annotations(json!({"sandbox/hold-termination": ""})));
    let old = ingress.launch(&sandbox).await;
    sandbox.apply(disruption_budget("web", 2)).await;
    sandbox.delete("NodeClaim", &old[0]).await;
    event_on(&sandbox, &old[0], "FailedDraining", "disruption budget").await;
    assert_eq!(existing(&sandbox, "Node", &old[0]).await.label(EXCLUDED), None);

    sandbox.delete("PodDisruptionBudget", "web").await;
    let is_excluded = async || existing(&sandbox, "Node", &old[0]).await.label(EXCLUDED).is_some();
    sandbox.wait_for("the node to leave the load balancers", is_excluded).await;
    assert_eq!(evicted_pods(&controller).len(), 1);
}

#[tokio::test]
async fn pods_that_tolerate_every_taint_are_ended_gracefully_and_within_their_budget() {
    let (sandbox, controller) = start(&[]).await;
    let tolerant = small_pods().with(template_spec(json!({"tolerations": [{"operator": "Exists"}]})));
    let old = Fleet::new("web", 1).workload(tolerant.with(ready_after(1))).launch(&sandbox).await;
    sandbox.scale("web", 3).await;
    running(&sandbox, "web", 3).await;
    sandbox.apply(disruption_budget("web", 2)).await;
    let before = sandbox.ready_pods("web").await;
    let availability = Availability::watch(&sandbox).await;
    revise(&sandbox, &["web"]).await;

    gone(&sandbox, &old[0]).await;
    running(&sandbox, "web", 3).await;
    let evicted = evicted_pods(&controller);
    assert!(before.iter().all(|pod| evicted.iter().any(|name| name == pod.name())), "{evicted:?}");
    assert_eq!(availability.fewest_ready("web"), Some(2));
}
