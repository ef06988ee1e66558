//! Taking a node out of service: what is waited for, in which order, and what is never deleted.

use std::time::{Duration, Instant};

use sandbox::{
    generator::{bound_volume, object},
    manifests::*,
    *,
};
use serde_json::{Value, json};

use crate::{
    lifecycle::{all_gone, claim_that_is, with_reason},
    rollout::steps::{Fleet, launch},
    support::*,
};

fn annotated(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// Starts one node for these pods, and returns its name.
async fn node_with(sandbox: &Sandbox, pool: Value, pods: &[Value]) -> String {
    sandbox.apply(class("web")).await;
    sandbox.apply(pool.with(only_types(&["cx23"]))).await;
    for pod in pods {
        sandbox.create(pod.clone()).await;
    }
    for pod in pods {
        running(sandbox, pod.name(), 1).await;
    }
    claim_that_is(sandbox, "web", "Ready").await.name().to_owned()
}

/// The apps of the pods whose eviction was accepted, in order.
fn evicted(controller: &Controller) -> Vec<String> {
    let mut requests = controller.proxy.writes();
    requests.retain(|it| it.is("POST", "pods/eviction") && it.status.is_some_and(|status| status < 300));
    let mut apps = Vec::from_iter(requests.iter().map(|it| it.name().split('-').next().unwrap().to_owned()));
    apps.dedup();
    apps
}

#[tokio::test]
async fn deleting_a_node_evicts_ordinary_pods_then_daemons_then_critical_pods_and_deletes_the_server() {
    let (sandbox, controller) = start(&[]).await;
    let slow = "sandbox/hold-termination";
    sandbox.apply(daemon_set("daemon", "10m", "10Mi")).await;
    let pods = [
        pod("ordinary", "100m", "64Mi").with(annotated(slow, Some("true"))),
        pod("critical", "100m", "64Mi").with(json!({"spec": {"priorityClassName": "system-cluster-critical"}})),
        pod("tolerant", "100m", "64Mi")
            .with(json!({"spec": {"tolerations": [{"key": "karpenter.sh/disrupted", "operator": "Exists"}]}})),
    ];
    let name = node_with(&sandbox, steady_pool("web"), &pods).await;
    running(&sandbox, "daemon", 1).await;

    sandbox.delete("Node", &name).await;
    event(&sandbox, "Evicted", &name).await;
    listings(&sandbox, 4).await;
    assert_eq!(evicted(&controller), ["ordinary"]);
    let node = sandbox.get("Node", &name).await.unwrap();
    assert!(node.has_taint("karpenter.sh/disrupted") && node["spec"]["unschedulable"].is_null(), "{node}");
    assert_eq!(node.label("node.kubernetes.io/exclude-from-external-load-balancers"), Some("karpenter"));
    assert!(sandbox.hetzner.deleted().is_empty());

    sandbox.patch("Pod", "ordinary", annotated(slow, None)).await;
    all_gone(&sandbox, &name).await;
    assert_eq!(evicted(&controller), ["ordinary", "daemon", "critical"]);
}

#[tokio::test]
async fn a_disruption_budget_and_do_not_disrupt_each_hold_a_drain_until_they_are_lifted() {
    let (sandbox, controller) = start(&[]).await;
    let protection = "karpenter.sh/do-not-disrupt";
    let pods =
        [pod("budgeted", "100m", "64Mi"), pod("precious", "100m", "64Mi").with(annotated(protection, Some("true")))];
    let name = node_with(&sandbox, steady_pool("web"), &pods).await;
    sandbox.apply(disruption_budget("budgeted", 1)).await;

    sandbox.delete("NodeClaim", &name).await;
    event(&sandbox, "FailedDraining", "default/budgeted").await;
    event(&sandbox, "FailedDraining", "default/precious").await;
    assert!(evicted(&controller).is_empty());

    sandbox.delete("PodDisruptionBudget", "budgeted").await;
    sandbox.wait_for("the budgeted pod to go", async || sandbox.get("Pod", "budgeted").await.is_none()).await;
    listings(&sandbox, 4).await;
    assert_eq!(sandbox.ready_pods("precious").await.len(), 1);
    assert!(sandbox.hetzner.deleted().is_empty());

    sandbox.patch("Pod", "precious", annotated(protection, None)).await;
    all_gone(&sandbox, &name).await;
    assert_eq!(evicted(&controller), ["budgeted", "precious"]);
}

#[tokio::test]
async fn the_termination_grace_period_overrides_what_protects_a_pod_but_not_early() {
    let (sandbox, controller) = start(&[]).await;
    let brief = |name| pod(name, "100m", "64Mi").with(json!({"spec": {"terminationGracePeriodSeconds": 2}}));
    let pods = [brief("budgeted"), brief("precious").with(annotated("karpenter.sh/do-not-disrupt", Some("true")))];
    let pool = steady_pool("web").with(template_spec(json!({"terminationGracePeriod": "6s"})));
    let name = node_with(&sandbox, pool, &pods).await;
    sandbox.apply(disruption_budget("budgeted", 1)).await;

    let began = Instant::now();
    sandbox.delete("NodeClaim", &name).await;
    all_gone(&sandbox, &name).await;
    let mut deletions = controller.proxy.writes();
    deletions.retain(|request| request.is("DELETE", "pods"));
    for pod in &pods {
        let deletion = deletions.iter().find(|request| request.name() == pod.name()).expect("the pod is deleted");
        // Six seconds, less the pod's own two and up to one that the claim's timestamp drops.
        assert!(deletion.at >= began + Duration::from_secs(2), "{deletion:?}");
    }
}

#[tokio::test]
async fn a_server_keeps_its_csi_pod_and_is_deleted_only_once_its_volumes_have_detached_or_their_time_is_up() {
    let (sandbox, mut controller) = start(&[]).await;
    // As in the chart of Hetzner's CSI driver.
    let tolerations = ["NoExecute", "NoSchedule"].map(|effect| json!({"effect": effect, "operator": "Exists"}));
    sandbox.apply(daemon_set("csi", "10m", "10Mi").with(template_spec(json!({"tolerations": tolerations})))).await;
    let pools = ["slow", "stuck"];
    for object in pools.iter().flat_map(|name| bound_volume("default", name, "fsn1")) {
        sandbox.create(object).await;
    }
    let database = |name| {
        let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
        Fleet::new(name, 1).pool(only_types(&["cpx22"])).workload(template_spec(volumes))
    };
    let nodes = launch(&sandbox, pools.map(database)).await.map(|mut names| names.remove(0));
    for (name, node) in pools.iter().zip(&nodes) {
        let source = json!({"persistentVolumeName": format!("default-{name}")});
        let spec = json!({"attacher": "csi.hetzner.cloud", "nodeName": node, "source": source});
        sandbox.create(object("storage.k8s.io/v1", "VolumeAttachment", name, json!({"spec": spec}))).await;
    }
    running(&sandbox, "csi", 2).await;
    // A new process is sure to have seen the attachments.
    controller.restart().await;

    let consolidating =
        only_types(&["cpx22", "cx23"]).with(json!({"spec": {"disruption": {"consolidateAfter": "0s"}}}));
    for name in pools {
        sandbox.patch("NodePool", name, consolidating.clone()).await;
    }
    for node in &nodes {
        let claim = with_reason(&sandbox, ("NodeClaim", node), "VolumesDetached", "AwaitingVolumeDetachment").await;
        assert!(claim.is("Drained"));
    }
    listings(&sandbox, 3).await;
    running(&sandbox, "csi", 4).await;
    assert!(sandbox.hetzner.deleted().is_empty() && !evicted(&controller).contains(&"csi".to_owned()));

    let [slow, stuck] = &nodes;
    sandbox.delete("VolumeAttachment", "slow").await;
    all_gone(&sandbox, slow).await;
    assert_eq!(sandbox.hetzner.deleted().len(), 1);
    controller.set_env("VOLUME_DETACH_TIMEOUT", "1s");
    controller.restart().await;
    all_gone(&sandbox, stuck).await;
}

#[tokio::test]
async fn a_protected_server_is_waited_for_and_a_foreign_one_is_left_running() {
    let (sandbox, controller) = start(&[]).await;
    fleet(&sandbox, "web", 2).await;
    let [protected, foreign] = sandbox.hetzner.servers().try_into().unwrap();
    sandbox.hetzner.set_protected(protected.id, true).unwrap();
    sandbox.hetzner.set_label(foreign.id, "karpenter.sh/cluster", "another").unwrap();

    sandbox.delete("NodeClaim", &foreign.name).await;
    sandbox.wait_for("the claim to go", async || sandbox.get("NodeClaim", &foreign.name).await.is_none()).await;
    event(&sandbox, "ForeignServer", "left running").await;
    assert!(evicted(&controller).is_empty());
    assert!(!sandbox.get("Node", &foreign.name).await.unwrap().is_deleting());

    sandbox.delete("NodeClaim", &protected.name).await;
    event(&sandbox, "ServerProtected", "lift the protection").await;
    assert!(sandbox.get("NodeClaim", &protected.name).await.is_some());
    sandbox.hetzner.set_protected(protected.id, false).unwrap();
    all_gone(&sandbox, &protected.name).await;
    assert_eq!(Vec::from_iter(sandbox.hetzner.deleted().iter().map(|it| it.server.id)), [protected.id]);
}

#[tokio::test]
async fn only_four_evictions_of_one_node_are_under_way_at_a_time() {
    let (sandbox, controller) = start(&[("KUBE_API_TIMEOUT", "1h")]).await;
    let pods = ["a", "b", "c", "d", "e"].map(|name| pod(name, "100m", "64Mi"));
    let name = node_with(&sandbox, steady_pool("web"), &pods).await;
    let holds = pods.map(|_| controller.proxy.hold_before(|it| it.is("POST", "pods/eviction")));
    sandbox.delete("Node", &name).await;
    let under_way = || holds.iter().filter(|hold| hold.has_arrived()).count();
    sandbox.wait_for("four evictions", async || under_way() >= 4).await;
    listings(&sandbox, 3).await;
    assert_eq!(under_way(), 4);

    drop(holds);
    all_gone(&sandbox, &name).await;
    assert_eq!(sandbox.hetzner.created().len(), 1, "nothing creates these pods again, so they get no server");
}
