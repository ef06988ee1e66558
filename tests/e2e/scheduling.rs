//! The planner against the real kube-scheduler, and what it tells the user about pods.

mod architecture;
mod differential;
mod nominations;
mod volumes;

use sandbox::{
    generator::{REGION, TYPE, ZONE, expression, object},
    manifests::*,
    *,
};
use serde_json::{Value, json};

use crate::{
    commands::{plan, zimmerer},
    support::*,
};

/// On a loaded machine, a node may take long to get ready and its pods to arrive.
const PATIENT: &[(&str, &str)] = &[("STEERING_WINDOW", "30s"), ("NOMINATION_WINDOW", "5m")];

fn european_class() -> Value {
    class("default").with(json!({"spec": {"locations": ["fsn1", "nbg1", "hel1"]}}))
}

fn selecting(name: &str, key: &str, value: &str) -> Value {
    pod(name, "1", "1Gi").with(json!({"spec": {"nodeSelector": {key: value}}}))
}

/// The node that a request nominates a pod to. It is empty for a withdrawal.
fn nomination_in(request: &proxy::Request) -> Option<&str> {
    let is_nomination = |it: &&Value| it["op"] == "add" && it["path"] == "/status/nominatedNodeName";
    request.body.as_array()?.iter().find(is_nomination)?["value"].as_str()
}

async fn node_of(sandbox: &Sandbox, app: &str) -> Value {
    let pod = sandbox.wait_for(&format!("{app} to run"), async || sandbox.ready_pods(app).await.pop()).await;
    sandbox.get("Node", pod["spec"]["nodeName"].as_str().unwrap()).await.unwrap()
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
        let mut tainted = None;
        let mut opened = None;
        for (index, write) in writes.iter().enumerate() {
            let is_stored = write.is("PATCH", "nodes") && write.name() == node.name() && write.status == Some(200);
            if is_stored && let Some(taints) = write.body["spec"].get("taints") {
                if taints.to_string().contains("karpenter.hetzner.cloud/steering") {
                    tainted.get_or_insert(index);
                } else {
                    opened.get_or_insert(index);
                }
            }
        }
        let nominated = writes.iter().position(|write| nomination_in(write) == Some(node.name()));
        assert!((tainted.unwrap()..opened.unwrap()).contains(&nominated.unwrap()), "{writes:#?}");
    }
    let mut on_pods = writes.iter().filter(|write| matches!(write.resource(), "pods" | "bindings"));
    assert!(on_pods.all(|write| write.is("PATCH", "pods/status")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_prediction_costs_one_launch_and_is_remembered_across_a_restart() {
    let (sandbox, mut controller) = start(&[]).await;
    // A cx33 reports 7,751Mi and holds back 1,424Mi, the eviction threshold included.
    sandbox.kubelets.configure(|it| {
        it.memory_share = Some(7751.0 / 8192.0);
        it.reserved_memory_mib = 1324;
    });
    sandbox.apply(class("web")).await;
    sandbox.apply(pool("web", "web").with(json!({"spec": {"disruption": {"consolidateAfter": "0s"}}}))).await;
    sandbox.apply(deployment("web", 1, "100m", "7Gi")).await;
    let launched_types = || Vec::from_iter(sandbox.hetzner.created().into_iter().map(|it| it.server.server_type));
    running(&sandbox, "web", 1).await;
    let warning = event(&sandbox, "AllocatableBelowPrediction", "a cx33 leaves pods 6327Mi of memory").await;
    assert_eq!(warning["involvedObject"]["kind"], "HCloudNodeClass");
    sandbox.wait_for("the useless node to go", async || sandbox.hetzner.deleted().len() == 1).await;
    assert_eq!(launched_types(), ["cx33", "cx43"]);

    sandbox.scale("web", 0).await;
    sandbox.wait_for("no claim", async || sandbox.list("NodeClaim").await.is_empty()).await;
    controller.restart().await;
    sandbox.scale("web", 1).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(launched_types(), ["cx33", "cx43", "cx43"]);
    assert_eq!(sandbox.events("AllocatableBelowPrediction").await.len(), 2, "one for each type");
}

/// How the Nodes of a cluster spell their zones.
struct Zones {
    are_labelled_by_cloud_controller: bool,
    nbg1: &'static str,
    hel1: &'static str,
    /// The spelling of hel1 that no Node carries.
    misspelt_hel1: &'static str,
}

/// The pool lists one zone in each spelling.
async fn zones_are_matched_as_nodes_spell_them(spelling: Zones) {
    let (sandbox, _controller) = start(PATIENT).await;
    sandbox.kubelets.configure(|settings| settings.zone_label = spelling.are_labelled_by_cloud_controller);
    let zones = json!({"requirements": [expression(ZONE, "In", &["nbg1-dc3", "hel1"])]});
    sandbox.apply(european_class()).await;
    sandbox.apply(steady_pool("default").with(template_spec(zones))).await;
    sandbox.apply(selecting("first", REGION, "nbg1")).await;
    assert_eq!(node_of(&sandbox, "first").await.label(ZONE), Some(spelling.nbg1));

    sandbox.apply(selecting("misspelt", ZONE, spelling.misspelt_hel1)).await;
    let refusal = event(&sandbox, "FailedScheduling", &format!("would have {}, ", spelling.hel1)).await;
    assert_eq!(refusal["involvedObject"]["name"], "misspelt");
    sandbox.apply(selecting("second", ZONE, spelling.hel1)).await;
    assert_eq!(node_of(&sandbox, "second").await.label(ZONE), Some(spelling.hel1));
    assert_eq!(sandbox.hetzner.servers().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn zones_are_datacenters_where_the_cloud_controller_labels_them() {
    let zones =
        Zones { are_labelled_by_cloud_controller: true, nbg1: "nbg1-dc3", hel1: "hel1-dc2", misspelt_hel1: "hel1" };
    zones_are_matched_as_nodes_spell_them(zones).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn zones_are_locations_where_the_cloud_controller_does_not_label_them() {
    let zones =
        Zones { are_labelled_by_cloud_controller: false, nbg1: "nbg1", hel1: "hel1", misspelt_hel1: "hel1-dc2" };
    zones_are_matched_as_nodes_spell_them(zones).await;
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
    // Before 1.34, DRA is off and the API server drops a pod's claims.
    if sandbox.version().await.as_str() >= "v1.34" {
        let devices = json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]});
        let claim = object("resource.k8s.io/v1", "ResourceClaim", "gpu", json!({"spec": {"devices": devices}}));
        sandbox.kubectl(&["create", "-f", sandbox.write_file("claim.json", claim.to_string()).to_str().unwrap()]).await;
        let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}});
        sandbox.apply(pod("trainer", "1", "1Gi").with(claims)).await;
        assert_eq!(event(&sandbox, "FailedScheduling", "(DRA)").await["involvedObject"]["name"], "trainer");
    }

    let message = event(&sandbox, "FailedScheduling", "NodePool small: no server type").await["message"].to_string();
    let text = zimmerer(&sandbox, &["explain", "large"]).await;
    let explained = zimmerer(&sandbox, &["explain", "default/large", "-o", "json"]).await.json();
    assert_eq!((text.code, &explained["outlook"]), (0, &json!("unschedulable")));
    for (index, (pool, _, reason)) in pools.iter().enumerate() {
        let line = format!("NodePool {pool}: {reason}");
        let refusal = &explained["ruledOut"][index];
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
    let preview = ran.json();
    let monthly = 6.0 * 5.99;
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
