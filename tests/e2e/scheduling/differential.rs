//! Seeded random workloads, planned by zimmerer and placed by the real kube-scheduler. `SEEDS=0..50` tries more.

use std::ops::Range;

use sandbox::{
    generator::{REGION, bound_volume, default_spread, workload},
    *,
};
use serde_json::{Value, json};

use super::european_class;
use crate::support::*;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return default };
    let (first, end) = seeds.split_once("..").expect("SEEDS is written like 0..50");
    first.parse().unwrap()..end.parse().unwrap()
}

/// kube-scheduler and the controller have the same default topology spread.
async fn start(settings: &[(&str, &str)]) -> (Sandbox, Controller) {
    let sandbox = Sandbox::builder().binary(BINARY).default_spread(default_spread()).start().await.unwrap();
    let config = json!({"podTopologySpread": {"defaultConstraints": default_spread()}}).to_string();
    start_in(sandbox, &[settings, &[("SCHEDULER_CONFIG", &config)]].concat()).await
}

/// Waits until the API server admits the pod, which needs its namespace's service account.
async fn submit(sandbox: &Sandbox, pod: &Value) {
    let is_admitted = async || match sandbox.try_create(pod.clone()).await {
        Err(error) if error.to_string().contains("Forbidden") => false,
        outcome => outcome.map(|_| true).unwrap(),
    };
    sandbox.wait_for(&format!("{} to be admitted", pod.name()), is_admitted).await;
}

/// Stands in for the CSI driver, which makes a volume where kube-scheduler has put its pod.
async fn provision_volumes(sandbox: &Sandbox) {
    for claim in sandbox.list("PersistentVolumeClaim").await {
        let selected = claim.annotation(SELECTED_NODE);
        let Some(node) = selected.filter(|_| claim["spec"]["volumeName"].is_null()) else { continue };
        if let Some(node) = sandbox.get("Node", node).await {
            let namespace = claim["metadata"]["namespace"].as_str().unwrap();
            let [volume, _] = bound_volume(namespace, claim.name(), node.label(REGION).unwrap());
            let spec = json!({"storageClassName": claim["spec"]["storageClassName"], "claimRef": {"uid": claim.uid()}});
            sandbox.apply(volume.with(json!({"spec": spec}))).await;
        } else {
            // The node went before the volume was made, so the choice goes back to kube-scheduler.
            let unselected = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
            sandbox.patch("PersistentVolumeClaim", &key(&claim), unselected).await;
        }
    }
}

async fn app_pods(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.list("Pod").await.into_iter().filter(|pod| pod.label("app").is_some()).collect()
}

/// Where each pod was meant to go, and where it went.
async fn history(sandbox: &Sandbox) -> String {
    let promises = sandbox.events("Nominated").await;
    let line = |pod: &Value| {
        let own = promises.iter().filter(|event| event["involvedObject"]["uid"] == pod.uid());
        let own: Vec<_> = own.filter_map(|event| event["message"].as_str()?.rsplit(' ').next()).collect();
        let nominated = &pod["status"]["nominatedNodeName"];
        format!("{}: planned for {own:?}, nominated to {nominated}, runs on {}\n", pod.name(), pod["spec"]["nodeName"])
    };
    app_pods(sandbox).await.iter().map(line).collect()
}

fn key(object: &Value) -> String {
    format!("{}/{}", object["metadata"]["namespace"].as_str().unwrap_or("default"), object.name())
}

/// The controller is stopped meanwhile, so that it sees the wave whole however slowly the pods arrive.
async fn submit_wave(sandbox: &Sandbox, controller: &Controller, wave: &[Value]) {
    controller.kill();
    for pod in wave {
        submit(sandbox, pod).await;
    }
    let are_all_tried = async || {
        provision_volumes(sandbox).await;
        let is_settled = |claim: &Value| {
            let is_being_made = claim.annotation(SELECTED_NODE).is_some();
            claim["status"]["phase"] == "Bound" || (claim["spec"]["volumeName"].is_null() && !is_being_made)
        };
        sandbox.list("PersistentVolumeClaim").await.iter().all(is_settled)
            && app_pods(sandbox).await.iter().all(|pod| !condition(pod, "PodScheduled").is_null())
    };
    sandbox.wait_for("kube-scheduler to try every pod", are_all_tried).await;
}

/// The pods that the planner has no room for, and never promised any.
async fn refused(sandbox: &Sandbox) -> Vec<String> {
    let mut refused = Vec::new();
    let promises = sandbox.events("Nominated").await;
    let is_promised = |pod: &Value| promises.iter().any(|event| event["involvedObject"]["uid"] == pod.uid());
    for pod in app_pods(sandbox).await.iter().filter(|pod| pod["spec"]["nodeName"].is_null() && !is_promised(pod)) {
        let explained = crate::commands::zimmerer(sandbox, &["explain", &key(pod), "-o", "json"]).await;
        if explained.json()["outlook"] == "unschedulable" {
            refused.push(key(pod));
        }
    }
    refused
}

/// Waits until no node is empty, and only `excused` pods do not run.
async fn expect_agreement(sandbox: &Sandbox, at: &str, excused: impl AsyncFn() -> f64) {
    let agree = async || {
        provision_volumes(sandbox).await;
        let pods = app_pods(sandbox).await;
        let claims = sandbox.list("NodeClaim").await;
        claims.iter().all(|claim| pods.iter().any(|pod| pod["spec"]["nodeName"] == claim.name()))
            && pods.iter().filter(|pod| !pod.is("Ready")).count() as f64 == excused().await
    };
    if let Err(report) = sandbox.try_wait_for("the plan to come true", DEADLINE, agree).await {
        panic!("{at}\n{}\n{report:#}", history(sandbox).await);
    }
}

async fn clear(sandbox: &Sandbox) {
    for kind in ["NodePool", "CapacityBuffer", "DaemonSet", "Pod", "NodeClaim"] {
        for object in sandbox.list(kind).await {
            sandbox.delete(kind, &key(&object)).await;
        }
    }
    let is_clean = async || sandbox.list("NodeClaim").await.is_empty() && sandbox.list("Pod").await.is_empty();
    sandbox.wait_for("an empty cluster", is_clean).await;
}

/// Judges the plan alone. kube-scheduler is down until every node is open, and the pods that were refused are
/// withdrawn, so that no pod can take the room of another by being tried at a lucky moment.
#[tokio::test(flavor = "multi_thread")]
async fn kube_scheduler_runs_every_planned_pod_and_leaves_no_node_empty() {
    let (sandbox, mut controller) = start(&[("STEERING_WINDOW", "30s"), ("NOMINATION_WINDOW", "5m")]).await;
    sandbox.apply(european_class()).await;
    for seed in seeds(0..3) {
        let workload = workload(seed);
        sandbox.kubelets.configure(|settings| settings.extended = workload.extended.clone());
        for object in &workload.objects {
            sandbox.apply(object.clone()).await;
        }
        for (number, wave) in workload.waves.iter().enumerate() {
            submit_wave(&sandbox, &controller, wave).await;
            let carry_out = async {
                controller.restart().await;
                let are_ready = async |kind| sandbox.list(kind).await.iter().all(|object| object.is("Ready"));
                sandbox.wait_for("the pools to be ready", async || are_ready("NodePool").await).await;
                passes(&sandbox, &controller, "provisioner", 2).await;
                sandbox.wait_for("every new node to open", async || are_ready("NodeClaim").await).await;
                // With the controller gone, a pod that does not run cannot be saved by another node.
                controller.kill();
                for pod in refused(&sandbox).await {
                    sandbox.delete("Pod", &pod).await;
                }
            };
            sandbox.without_scheduler(carry_out).await;
            expect_agreement(&sandbox, &format!("seed {seed}, wave {number}"), async || 0.0).await;
        }
        controller.restart().await;
        clear(&sandbox).await;
    }
    assert!(!sandbox.hetzner.created().is_empty(), "no pod was planned for");
}

/// Here pods do race for room. What that leaves pending is planned for again, and what it leaves empty is removed.
#[tokio::test(flavor = "multi_thread")]
async fn with_kube_scheduler_racing_it_the_planner_still_comes_to_agree() {
    let (sandbox, mut controller) = start(&[]).await;
    // Otherwise a pool that has lost one race and launched again would keep its empty nodes for their paid hour.
    sandbox.apply(european_class().with(json!({"spec": {"scaleDown": {"usePaidHour": false}}}))).await;
    let disruption = json!({"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": []});
    for seed in seeds(0..3) {
        let workload = workload(seed);
        sandbox.kubelets.configure(|settings| settings.extended = workload.extended.clone());
        for object in workload.objects {
            let is_pool = object["kind"] == "NodePool";
            sandbox
                .apply(if is_pool { object.with(json!({"spec": {"disruption": disruption}})) } else { object })
                .await;
        }
        submit_wave(&sandbox, &controller, &workload.waves.concat()).await;
        controller.restart().await;
        let are_checked = async || sandbox.list("NodePool").await.iter().all(|pool| pool.is("Ready"));
        sandbox.wait_for("the pools to be ready", are_checked).await;
        passes(&sandbox, &controller, "provisioner", 2).await;
        let refused = async || controller.metric("karpenter_scheduler_unschedulable_pods_count", &[]).await;
        expect_agreement(&sandbox, &format!("seed {seed}"), refused).await;
        clear(&sandbox).await;
    }
    assert!(!sandbox.hetzner.created().is_empty(), "no pod was planned for");
}

/// The room that a buffer says it has is real: with the controller gone, kube-scheduler runs that many of its pods.
#[tokio::test(flavor = "multi_thread")]
async fn kube_scheduler_runs_as_many_pods_as_a_buffer_has_room_for() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(european_class()).await;
    let mut pods_in_all = 0;
    for seed in seeds(0..3) {
        let workload = workload(seed);
        let [template, buffer] = &workload.buffer;
        for object in workload.objects.iter().chain(&workload.buffer) {
            sandbox.apply(object.clone()).await;
        }
        let namespace = buffer["metadata"]["namespace"].as_str().unwrap();
        let has_come_to_rest = async || {
            let are_ready = async |kind| sandbox.list(kind).await.iter().all(|object| object.is("Ready"));
            passes(&sandbox, &controller, "provisioner", 2).await;
            are_ready("NodePool").await && are_ready("NodeClaim").await
        };
        sandbox.wait_for("the buffer's nodes", has_come_to_rest).await;
        let explained =
            crate::commands::zimmerer(&sandbox, &["explain", "cb/spare", "-n", namespace, "-o", "json"]).await;
        let room: u64 = explained.json()["room"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        controller.kill();
        for index in 0..room {
            let metadata = json!({"name": format!("spare-{index}"), "namespace": namespace});
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
            submit(&sandbox, &template["template"].clone().with(pod)).await;
        }
        expect_agreement(&sandbox, &format!("seed {seed}"), async || 0.0).await;
        pods_in_all += room;
        controller.restart().await;
        clear(&sandbox).await;
    }
    assert!(pods_in_all > 0, "no buffer had room");
}
