//! Launching servers for pending pods. Which server a pod gets is tested in memory, in `src/plan/tests`.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{
    classes::class_with,
    garbage_collection::insert_orphan,
    lifecycle::{claim_that_is, claims_in, lone_claim, with_reason},
    support::*,
};

fn pod_in(pool: &str, name: &str, cpu: &str, memory: &str) -> Value {
    pod(name, cpu, memory).with(json!({"spec": {"nodeSelector": {"karpenter.sh/nodepool": pool}}}))
}

/// Waits until the pod runs.
async fn node_of(sandbox: &Sandbox, pod: &str) -> Value {
    let pod = sandbox.wait_for(&format!("{pod} to run"), async || sandbox.ready_pods(pod).await.pop()).await;
    sandbox.get("Node", pod["spec"]["nodeName"].as_str().unwrap()).await.unwrap()
}

#[tokio::test]
async fn pods_that_arrive_one_after_another_are_planned_together() {
    let (sandbox, _controller) = start(&[("BATCH_IDLE_DURATION", "5s"), ("BATCH_MAX_DURATION", "30s")]).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.wait_for("a ready pool", async || sandbox.get("NodePool", "web").await.filter(|it| it.is("Ready"))).await;
    for name in ["first", "second"] {
        sandbox.create(pod(name, "1500m", "1Gi")).await;
        with_reason(&sandbox, ("Pod", name), "PodScheduled", "Unschedulable").await;
    }
    assert_eq!(node_of(&sandbox, "first").await.name(), node_of(&sandbox, "second").await.name());
    assert_eq!(sandbox.hetzner.created().len(), 1, "one cx33 costs less than two cx23");
}

#[tokio::test]
async fn room_on_foreign_booting_and_running_nodes_is_used_before_a_server_is_launched() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.create(pod("guest", "1", "1Gi")).await;
    let refusal = event(&sandbox, "FailedScheduling", "there is no NodePool").await;
    assert_eq!(refusal["involvedObject"]["name"], "guest");
    // The controller goes on taking the pod for pending, as it does until kube-scheduler gets to it.
    controller.proxy.freeze("pods");
    sandbox.kubelets.add_foreign_node("metal", 2, 4.0).await;
    let sees_it = async || controller.metric("karpenter_cluster_state_node_count", &[]).await == 1.0;
    sandbox.wait_for("the controller to see the foreign node", sees_it).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.wait_for("a ready pool", async || sandbox.get("NodePool", "web").await.filter(|it| it.is("Ready"))).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert!(sandbox.list("NodeClaim").await.is_empty());
    controller.proxy.thaw("pods");

    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.create(pod_in("web", "first", "1", "1Gi")).await;
    let claim = claim_that_is(&sandbox, "web", "Launched").await;
    sandbox.create(pod_in("web", "second", "500m", "512Mi")).await;
    with_reason(&sandbox, ("Pod", "second"), "PodScheduled", "Unschedulable").await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    sandbox.kubelets.set_join(|_| Join::Joins);
    for name in ["first", "second"] {
        assert_eq!(node_of(&sandbox, name).await.name(), claim.name());
    }
    sandbox.create(pod_in("web", "third", "200m", "128Mi")).await;
    assert_eq!(node_of(&sandbox, "third").await.name(), claim.name());
    assert_eq!(sandbox.hetzner.created().len(), 1);
    assert!(controller.proxy.writes().iter().all(|write| write.name() != "metal"));
}

#[tokio::test]
async fn the_heavier_pool_is_filled_first_and_no_burst_takes_a_pool_past_its_limit() {
    let (sandbox, controller) = start(&[]).await;
    for (name, server_type, spec) in [
        ("heavy", "cpx22", json!({"weight": 50, "limits": {"cpu": "4"}})),
        ("light", "cx23", json!({"limits": {"nodes": "3"}})),
    ] {
        sandbox.apply(class(name)).await;
        sandbox.apply(steady_pool(name).with(only_types(&[server_type])).with(json!({"spec": spec}))).await;
        sandbox
            .wait_for("a ready pool", async || sandbox.get("NodePool", name).await.filter(|it| it.is("Ready")))
            .await;
    }
    sandbox.apply(deployment("web", 1, "1500m", "1Gi")).await;
    assert_eq!(node_of(&sandbox, "web").await.label("karpenter.sh/nodepool"), Some("heavy"));

    // Limits must hold even though the watch does not show the new claims.
    controller.proxy.freeze("nodeclaims");
    sandbox.scale("web", 12).await;
    running(&sandbox, "web", 5).await;
    event(&sandbox, "FailedScheduling", "limits.cpu (4) of NodePool heavy is reached").await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!((claims_in(&sandbox, "heavy").await.len(), claims_in(&sandbox, "light").await.len()), (2, 3));
    assert_eq!(sandbox.hetzner.created().len(), 5);
}

#[tokio::test]
async fn malformed_objects_and_those_of_other_providers_are_left_alone_and_stop_nothing() {
    let sandbox = Sandbox::start(BINARY).await;
    // Such objects outlive a looser CRD, as another release or provider may have installed.
    for (crd, broken) in [
        ("nodepools.karpenter.sh", pool("broken", "web").with(json!({"spec": {"weight": "heavy"}}))),
        ("nodeclaims.karpenter.sh", lone_claim("broken", "web").with(json!({"spec": {"requirements": "none"}}))),
        ("hcloudnodeclasses.karpenter.hetzner.cloud", class_with("broken", json!({"locations": 7}))),
    ] {
        let mut versions = sandbox.get("CustomResourceDefinition", crd).await.unwrap()["spec"]["versions"].take();
        versions[0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        sandbox.patch("CustomResourceDefinition", crd, json!({"spec": {"versions": versions}})).await;
        sandbox.wait_for("the looser schema", async || sandbox.try_create(broken.clone()).await.is_ok()).await;
    }
    let elsewhere = json!({"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}});
    sandbox
        .create(pool("aws", "web").with(template_spec(elsewhere.clone())).with(json!({"spec": {"weight": 100}})))
        .await;
    sandbox.create(lone_claim("aws", "web").with(json!({"spec": elsewhere}))).await;
    sandbox.kubelets.set_join(|server| if server.name.starts_with("web") { Join::Joins } else { Join::NeverRegisters });
    let kept = insert_orphan(&sandbox, "broken", CLUSTER_NAME);
    let orphan = insert_orphan(&sandbox, "lost", CLUSTER_NAME);

    let controller = sandbox.controller().envs(BRISK).env("ORPHAN_GRACE_PERIOD", "0s").start().await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.create(pod("web", "1", "1Gi")).await;
    assert_eq!(node_of(&sandbox, "web").await.label("karpenter.sh/nodepool"), Some("web"));
    sandbox.wait_for("the true orphan to go", async || sandbox.hetzner.server(orphan).is_none()).await;
    listings(&sandbox, 2).await;
    assert!(sandbox.hetzner.server(kept).is_some());
    let may_write = |write: &proxy::Request| match write.name() {
        "broken" => write.subresource() == "status" && write.resource() != "nodeclaims",
        name => name != "aws",
    };
    assert!(controller.proxy.writes().iter().all(may_write));
    for kind in ["NodePool", "HCloudNodeClass"] {
        assert_eq!(condition(&sandbox.get(kind, "broken").await.unwrap(), "Ready")["reason"], "Unreadable");
    }
    for object in ["NodePool/broken", "NodeClaim/broken", "HCloudNodeClass/broken"] {
        assert!(controller.log_records().iter().any(|line| line["object"] == object), "{object} is not reported");
    }
}

#[tokio::test]
async fn a_burst_asks_for_a_sold_out_offering_once() {
    let (sandbox, _controller) = start(&[("STOCK_PROBE_TIMEOUT", "1h")]).await;
    sandbox.hetzner.sell_out("cx23", "*", hetzner::SoldOut::Refused).unwrap();
    let ports = json!([{"name": "main", "image": "pause", "ports": [{"containerPort": 80, "hostPort": 80}]}]);
    sandbox.apply(deployment("web", 8, "0", "0").with(template_spec(json!({"containers": ports})))).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    running(&sandbox, "web", 8).await;
    assert_eq!(sandbox.hetzner.requests().iter().filter(|request| request.status == Some(412)).count(), 1);
}
