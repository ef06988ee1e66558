//! The planner against the real kube-scheduler, and what it tells the user about pods.

#[path = "../../src/plan/tests/generator.rs"]
mod generator;

use generator::{REGION, TYPE, ZONE, bound_volume, expression, mount, object, workload};
use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{
    commands::{plan, zimmerer},
    support::*,
};

/// On a loaded machine, a node may take long to get ready and its pods to arrive.
const PATIENT: &[(&str, &str)] = &[("STEERING_WINDOW", "30s"), ("NOMINATION_WINDOW", "5m")];
const REFUSED: &str = "No node can be launched";

fn european_class() -> Value {
    class("default").with(json!({"spec": {"locations": ["fsn1", "nbg1", "hel1"]}}))
}

fn selecting(name: &str, key: &str, value: &str) -> Value {
    pod(name, "1", "1Gi").with(json!({"spec": {"nodeSelector": {key: value}}}))
}

async fn node_of(sandbox: &Sandbox, app: &str) -> Value {
    let pod = sandbox.wait_for(&format!("{app} to run"), async || sandbox.ready_pods(app).await.pop()).await;
    sandbox.get("Node", pod["spec"]["nodeName"].as_str().unwrap()).await.unwrap()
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
        let selected = claim.annotation("volume.kubernetes.io/selected-node");
        if let Some(node) = selected.filter(|_| claim["spec"]["volumeName"].is_null())
            && let Some(node) = sandbox.get("Node", node).await
        {
            let namespace = claim["metadata"]["namespace"].as_str().unwrap();
            let [volume, _] = bound_volume(namespace, claim.name(), node.label(REGION).unwrap());
            let spec = json!({"storageClassName": claim["spec"]["storageClassName"], "claimRef": {"uid": claim.uid()}});
            sandbox.apply(volume.with(json!({"spec": spec}))).await;
        }
    }
}

async fn app_pods(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.list("Pod").await.into_iter().filter(|pod| pod.label("app").is_some()).collect()
}

/// The pods that were promised a node and do not run, those that have no answer yet, and the empty nodes.
async fn disagreements(sandbox: &Sandbox) -> Vec<String> {
    let (events, pods) = (sandbox.list("Event").await, app_pods(sandbox).await);
    let was_told = |pod: &Value, text: &str| {
        let says = |event: &Value| event["message"].as_str().is_some_and(|message| message.contains(text));
        events.iter().any(|event| event["involvedObject"]["uid"] == pod.uid() && says(event))
    };
    let is_excused = |pod: &Value| was_told(pod, REFUSED) && !was_told(pod, "should schedule on");
    let stuck = pods.iter().filter(|pod| !pod.is("Ready") && !is_excused(pod));
    let claims = sandbox.list("NodeClaim").await;
    let empty = claims.iter().filter(|claim| pods.iter().all(|pod| pod["spec"]["nodeName"] != claim.name()));
    let stuck = stuck.map(|pod| format!("{} does not run", pod.name()));
    stuck.chain(empty.map(|claim| format!("{} is empty", claim.name()))).collect()
}

/// Where each pod was meant to go, and where it went.
async fn history(sandbox: &Sandbox) -> String {
    let promises = sandbox.events("Nominated").await;
    let line = |pod: &Value| {
        let own = promises.iter().filter(|event| event["involvedObject"]["uid"] == pod.uid());
        let own: Vec<_> = own.filter_map(|event| event["message"].as_str()?.rsplit(' ').next()).collect();
        format!("{}: planned for {own:?}, runs on {}\n", pod.name(), pod["spec"]["nodeName"])
    };
    app_pods(sandbox).await.iter().map(line).collect()
}

/// kube-scheduler is down while the plan is carried out. Nodes do not open at one instant, and a pod that it tried in
/// between could take another node than its own, which says nothing of the plan. `SEEDS=0..50` tries more workloads.
#[tokio::test(flavor = "multi_thread")]
async fn kube_scheduler_runs_every_planned_pod_and_leaves_no_node_empty() {
    let (sandbox, mut controller) = start(PATIENT).await;
    sandbox.apply(european_class()).await;
    let seeds = std::env::var("SEEDS").unwrap_or("0..6".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS is written like 0..50");
    let mut ran = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let workload = workload(seed);
        for object in &workload.objects {
            sandbox.apply(object.clone()).await;
        }
        for (number, wave) in workload.waves.iter().enumerate() {
            // Stopped, so that it sees the wave whole however slowly the pods arrive.
            controller.kill();
            for pod in wave {
                submit(&sandbox, pod).await;
            }
            let are_all_tried = async || {
                provision_volumes(&sandbox).await;
                let claims = sandbox.list("PersistentVolumeClaim").await;
                claims.iter().all(|claim| claim["spec"]["volumeName"].is_null() || claim["status"]["phase"] == "Bound")
                    && app_pods(&sandbox).await.iter().all(|pod| !condition(pod, "PodScheduled").is_null())
            };
            sandbox.wait_for("kube-scheduler to try every pod", are_all_tried).await;
            let carry_out = async {
                controller.restart().await;
                let are_checked = async || sandbox.list("NodePool").await.iter().all(|pool| pool.is("Ready"));
                sandbox.wait_for("the pools to be ready", are_checked).await;
                passes(&sandbox, &controller, "provisioner", 2).await;
                let are_open = async || sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Ready"));
                sandbox.wait_for("every new node to open", are_open).await;
            };
            sandbox.without_scheduler(carry_out).await;
            let agree = async || {
                provision_volumes(&sandbox).await;
                disagreements(&sandbox).await.is_empty()
            };
            if let Err(report) = sandbox.try_wait_for("the plan to come true", DEADLINE, agree).await {
                panic!(
                    "seed {seed}, wave {number}: {:?}\n{}\n{report:#}",
                    disagreements(&sandbox).await,
                    history(&sandbox).await
                );
            }
        }
        ran += app_pods(&sandbox).await.iter().filter(|pod| pod.is("Ready")).count();
        for kind in ["NodePool", "DaemonSet", "Pod", "NodeClaim"] {
            for object in sandbox.list(kind).await {
                let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
                sandbox.delete(kind, &format!("{namespace}/{}", object.name())).await;
            }
        }
        let is_clean = async || sandbox.list("NodeClaim").await.is_empty() && sandbox.list("Pod").await.is_empty();
        sandbox.wait_for("an empty cluster", is_clean).await;
    }
    assert!(ran > 0, "no pod was planned for");
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_are_nominated_before_their_node_opens_and_never_bound_by_us() {
    let (sandbox, controller) = start(PATIENT).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node("web", 2)).await;
    sandbox.wait_for("two servers", async || sandbox.hetzner.servers().len() == 2).await;
    sandbox.kubelets.set_join(|_| Join::Joins);
    running(&sandbox, "web", 2).await;

    let writes = controller.proxy.writes();
    for node in sandbox.list("Node").await {
        let holds = |taints: &Value| taints.to_string().contains("karpenter.hetzner.cloud/steering");
        let taintings = writes.iter().enumerate().filter(|(_, write)| {
            let taints = write.body["spec"].get("taints");
            write.is("PATCH", "nodes") && write.name() == node.name() && write.status == Some(200) && taints.is_some()
        });
        let (held, open): (Vec<_>, Vec<_>) = taintings.partition(|(_, write)| holds(&write.body["spec"]["taints"]));
        let nominated = writes.iter().position(|write| write.body["status"]["nominatedNodeName"] == node.name());
        assert!((held[0].0..open[0].0).contains(&nominated.unwrap()), "{writes:#?}");
    }
    let mut on_pods = writes.iter().filter(|write| matches!(write.resource(), "pods" | "bindings"));
    assert!(on_pods.all(|write| write.is("PATCH", "pods/status")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_prediction_costs_one_launch_and_is_remembered_across_a_restart() {
    let (sandbox, mut controller) = start(PATIENT).await;
    sandbox.kubelets.configure(|settings| settings.reserved_memory_mib = 1024);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23", "cax11", "cx33"]))).await;
    sandbox.apply(deployment("web", 1, "100m", "3Gi")).await;
    let types = || {
        let mut types: Vec<_> = sandbox.hetzner.servers().iter().map(|it| it.server_type.to_string()).collect();
        types.sort();
        types
    };
    running(&sandbox, "web", 1).await;
    assert_eq!(types(), ["cx23", "cx33"]);

    let is_recorded =
        async || sandbox.get("HCloudNodeClass", "web").await.unwrap()["status"]["learned"].to_string().contains("cx23");
    sandbox.wait_for("the class to record the size", is_recorded).await;
    sandbox.scale("web", 0).await;
    sandbox.wait_for("no pod", async || sandbox.list("Pod").await.is_empty()).await;
    for claim in sandbox.list("NodeClaim").await {
        sandbox.delete("NodeClaim", claim.name()).await;
    }
    sandbox.wait_for("no claim", async || sandbox.list("NodeClaim").await.is_empty()).await;
    controller.restart().await;
    sandbox.scale("web", 1).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(types(), ["cx33"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_follows_its_volume() {
    let (sandbox, _controller) = start(PATIENT).await;
    let mut database = pod("db", "1", "1Gi");
    mount(&mut database, "data");
    let [volume, claim] = bound_volume("default", "data", "hel1");
    for object in [european_class(), steady_pool("default"), volume, claim, database] {
        sandbox.apply(object).await;
    }
    assert_eq!(node_of(&sandbox, "db").await.label(REGION), Some("hel1"));
    assert_eq!(sandbox.hetzner.servers().len(), 1);
}

/// The pool lists one zone in each spelling. `carried` and `other` are how Nodes do and do not spell hel1.
async fn zones_are_matched_as_nodes_spell_them(is_labelled: bool, carried: &str, other: &str) {
    let (sandbox, _controller) = start(PATIENT).await;
    sandbox.kubelets.configure(|settings| settings.zone_label = is_labelled);
    let zones = json!({"requirements": [expression(ZONE, "In", &["nbg1-dc3", "hel1"])]});
    sandbox.apply(european_class()).await;
    sandbox.apply(steady_pool("default").with(template_spec(zones))).await;
    sandbox.apply(selecting("first", REGION, "nbg1")).await;
    assert_eq!(node_of(&sandbox, "first").await.label(ZONE), Some(if is_labelled { "nbg1-dc3" } else { "nbg1" }));

    sandbox.apply(selecting("misspelt", ZONE, other)).await;
    let refusal = event(&sandbox, "FailedScheduling", &format!("would have {carried}, ")).await;
    assert_eq!(refusal["involvedObject"]["name"], "misspelt");
    sandbox.apply(selecting("second", ZONE, carried)).await;
    assert_eq!(node_of(&sandbox, "second").await.label(ZONE), Some(carried));
    assert_eq!(sandbox.hetzner.servers().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn zones_are_datacenters_where_the_cloud_controller_labels_them() {
    zones_are_matched_as_nodes_spell_them(true, "hel1-dc2", "hel1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn zones_are_locations_where_the_cloud_controller_does_not_label_them() {
    zones_are_matched_as_nodes_spell_them(false, "hel1", "hel1-dc2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_and_the_event_name_the_constraint_of_each_pool() {
    let (sandbox, _controller) = start(PATIENT).await;
    let taints = template_spec(json!({"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}));
    let pools = [
        ("capped", json!({"spec": {"limits": {"cpu": "2"}}}), "limits.cpu"),
        ("reserved", taints, "the pod does not tolerate the taint dedicated"),
        ("small", only_types(&["cx23"]), "no server type has room"),
    ];
    sandbox.apply(class("default")).await;
    for (name, patch, _) in &pools {
        sandbox.apply(pool(name, "default").with(patch.clone())).await;
    }
    sandbox.apply(pod("large", "3", "1Gi")).await;
    let devices = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]});
    let claim = object("resource.k8s.io/v1", "ResourceClaim", "gpu", json!({"spec": {"devices": devices}}));
    sandbox.kubectl(&["create", "-f", sandbox.write_file("claim.json", claim.to_string()).to_str().unwrap()]).await;
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}});
    sandbox.apply(pod("trainer", "1", "1Gi").with(claims)).await;

    assert_eq!(event(&sandbox, "FailedScheduling", "(DRA)").await["involvedObject"]["name"], "trainer");
    let message = event(&sandbox, "FailedScheduling", "NodePool small: no server type").await["message"].to_string();
    let text = zimmerer(&sandbox, &["explain", "large"]).await;
    let explained = zimmerer(&sandbox, &["explain", "default/large", "-o", "json"]).await.json();
    assert_eq!((text.code, &explained["outlook"]), (0, &json!("unschedulable")));
    for (index, (pool, _, reason)) in pools.iter().enumerate() {
        let (line, refusal) = (format!("NodePool {pool}: {reason}"), &explained["ruledOut"][index]);
        assert!(message.contains(&line) && text.out.contains(&line), "{line}\n{message}\n{}", text.out);
        assert!(refusal["pool"] == *pool && refusal["reason"].as_str().unwrap().starts_with(reason), "{refusal}");
    }
    assert!(sandbox.hetzner.servers().is_empty());
    let missing = zimmerer(&sandbox, &["explain", "nobody"]).await;
    assert!(missing.code == 1 && missing.error.contains("nobody"), "{}", missing.error);
}

#[tokio::test(flavor = "multi_thread")]
async fn plan_prices_the_servers_that_workloads_would_need() {
    let (sandbox, _controller) = start(PATIENT).await;
    let types = json!({"requirements": [expression(TYPE, "In", &["cx23"])]});
    sandbox.apply(class("default")).await;
    sandbox.apply(steady_pool("default").with(template_spec(types))).await;
    sandbox.wait_for("a ready pool", async || sandbox.get("NodePool", "default").await.unwrap().is("Ready")).await;
    let batch = job("batch", "1500m", "1Gi").with(json!({"spec": {"parallelism": 5, "completions": 3}}));
    let workloads = [deployment("web", 2, "1500m", "1Gi"), stateful_set("db", 1, "1500m", "1Gi"), batch];
    let manifests = workloads.map(|workload| workload.to_string()).join("\n---\n");

    let ran = plan(&sandbox, &manifests, &["-o", "json"]).await;
    assert_eq!(ran.code, 0, "{}", ran.error);
    let (preview, monthly) = (ran.json(), 6.0 * 5.99);
    let servers = &preview["servers"][0];
    assert_eq!((&servers["serverType"], &servers["count"], &servers["pods"]), (&json!("cx23"), &json!(6), &json!(6)));
    assert!((preview["after"]["monthly"].as_f64().unwrap() - monthly).abs() < 0.01, "{preview}");
    let text = plan(&sandbox, &manifests, &[]).await.out;
    assert!(text.contains("6 x cx23") && text.contains("35.94 a month"), "{text}");

    let huge = plan(&sandbox, &deployment("huge", 2, "64", "1Gi").to_string(), &[]).await;
    assert_eq!(huge.code, 4, "{}", huge.error);
    assert!(huge.out.contains("2 pods like") && huge.out.contains("no server type has room"), "{}", huge.out);
    assert!(sandbox.list("NodeClaim").await.is_empty() && sandbox.list("Pod").await.is_empty());
}
