//! Spending is bounded, and no server is bought or kept for a pod that does not need one.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{commands::zimmerer, rollout::steps::*, support::*};

const UNNEEDED: &str = "karpenter.hetzner.cloud/unneeded";

fn when_empty() -> Value {
    json!({"spec": {"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}}})
}

#[tokio::test]
async fn a_cap_on_cost_holds_in_a_burst_that_falls_back_to_a_dearer_type_and_deletes_nothing_when_lowered() {
    let (sandbox, mut controller) = start(&[("MAX_MONTHLY_COST", "50")]).await;
    sandbox.hetzner.sell_out("cx23", "*", hetzner::SoldOut::Refused).unwrap();
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let fleet = Fleet::new("web", 20).pool(only_types(&["cx23", "cpx22"]));
    fleet.workload(template_spec(json!({"affinity": affinity}))).apply(&sandbox).await;

    // Eight cx23 would fit under the cap, but only two cpx22 do.
    running(&sandbox, "web", 2).await;
    event(&sandbox, "FailedScheduling", "MAX_MONTHLY_COST (50.00) is reached").await;
    controller.set_env("MAX_MONTHLY_COST", "1");
    controller.restart().await;
    event(&sandbox, "FailedScheduling", "MAX_MONTHLY_COST (1.00) is reached").await;
    settle(&sandbox, &controller).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));
}

#[tokio::test]
async fn filler_pods_and_helpers_that_are_bound_to_a_node_get_no_server_and_keep_none() {
    const CUTOFF: (&str, &str) = ("EXPENDABLE_PODS_PRIORITY_CUTOFF", "-10");
    let (sandbox, controller) = start(&[CUTOFF]).await;
    let nodes = Fleet::new("web", 3).launch(&sandbox).await;
    let kind = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"});
    sandbox.apply(kind.with(json!({"metadata": {"name": "filler"}, "value": -100}))).await;
    sandbox
        .apply(deployment("filler", 6, "300m", "10Mi").with(template_spec(json!({"priorityClassName": "filler"}))))
        .await;
    running(&sandbox, "filler", 3).await;
    let helpers = [
        ("created-there", json!({"nodeName": nodes[0]})),
        ("selects-it", json!({"nodeSelector": {"kubernetes.io/hostname": nodes[1]}})),
        ("has-data", json!({"nodeName": nodes[2]})),
    ];
    for (name, spec) in helpers {
        let safe = annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", Some("true"));
        sandbox.create(pod(name, "1m", "1Mi").with(safe).with(json!({"spec": spec}))).await;
        running(&sandbox, name, 1).await;
    }
    sandbox.apply(disruption_budget("has-data", 1)).await;
    let pending = sandbox.list("Pod").await.into_iter().find(|pod| pod["spec"]["nodeName"].is_null()).unwrap();
    let explained =
        zimmerer(&sandbox, &["explain", pending.name(), "--expendable-pods-priority-cutoff", CUTOFF.1]).await;
    assert!(explained.out.contains(CUTOFF.0), "{}{}", explained.out, explained.error);

    sandbox.delete("Deployment", "web").await;
    sandbox.patch("NodePool", "web", when_empty()).await;
    gone(&sandbox, &nodes[0]).await;
    gone(&sandbox, &nodes[1]).await;
    event_on(&sandbox, &nodes[2], "DisruptionBlocked", "PodDisruptionBudget default/has-data").await;
    sandbox.delete("PodDisruptionBudget", "has-data").await;
    gone(&sandbox, &nodes[2]).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
}

#[tokio::test]
async fn a_static_pod_costs_one_wrong_launch_even_if_that_node_has_to_go_before_the_next() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    let limited = json!({"spec": {"limits": {"cpu": 4}}});
    sandbox.apply(pool("web", "web").with(only_types(&["cx23", "cx33"])).with(when_empty()).with(limited)).await;
    // The startup taint keeps the pod off the first node until its static pod is there.
    let startup_taint = json!([{"key": "starting", "effect": "NoSchedule"}]);
    sandbox.patch("NodePool", "web", template_spec(json!({"startupTaints": startup_taint}))).await;
    sandbox.apply(deployment("web", 1, "1800m", "1Gi")).await;
    for count in 1..=2 {
        let name = nth_launch(&sandbox, "web", count).await;
        let is_registered = async || sandbox.get("Node", &name).await.filter(|node| node.has_taint("starting"));
        let node = sandbox.wait_for("the Node", is_registered).await;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid(), "controller": true});
        let mirror = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": name}});
        let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
        sandbox.create(pod(&format!("proxy-{name}"), "250m", "10Mi").with(mirror).with(tolerant)).await;
        let untaint = async || sandbox.try_kubectl(&["taint", "node", &name, "starting-"]).await.is_ok();
        sandbox.wait_for("the startup taint to go", untaint).await;
    }

    running(&sandbox, "web", 1).await;
    let types: Vec<String> = sandbox.hetzner.created().into_iter().map(|record| record.server.server_type).collect();
    assert_eq!(types, ["cx23", "cx33"]);
}

#[tokio::test]
async fn a_location_that_is_out_of_order_or_whose_servers_never_join_gives_way_to_the_next() {
    let (sandbox, mut controller) = start(&[("REGISTRATION_TIMEOUT", "2s")]).await;
    let outage = hetzner::Effect::error(503, "unavailable");
    sandbox.hetzner.inject(hetzner::Fault::request("POST", "/servers", outage).times(2));
    sandbox.kubelets.set_join(|server| if server.location == "nbg1" { Join::NeverRegisters } else { Join::Joins });
    Fleet::new("web", 1).class(json!({"locations": ["fsn1", "nbg1", "hel1"]})).apply(&sandbox).await;
    event(&sandbox, "LocationFailing", "launches in fsn1 are failing").await;
    // A slow machine must not time the next server out too.
    let next_create = hetzner::Hold::new();
    nth_launch(&sandbox, "web", 1).await;
    sandbox.hetzner.inject(hetzner::Fault::request(
        "POST",
        "/servers",
        hetzner::Effect::HoldAfter(next_create.clone()),
    ));
    next_create.arrived().await;
    controller.set_env("REGISTRATION_TIMEOUT", "15m");
    controller.restart().await;
    next_create.release();

    running(&sandbox, "web", 1).await;
    let locations: Vec<String> = sandbox.hetzner.created().into_iter().map(|record| record.server.location).collect();
    assert_eq!(locations, ["nbg1", "hel1"]);
}

#[tokio::test]
async fn three_bursts_buy_four_servers_by_default_and_the_pool_remembers_that_across_a_restart() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class("web").with(json!({"spec": {"scaleDown": {"minSavingsPercent": 10}}}))).await;
    sandbox.apply(pool("web", "web").with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node("web", 2)).await;
    running(&sandbox, "web", 2).await;
    sandbox.scale("web", 0).await;
    for name in launched_servers(&sandbox, "web") {
        gone(&sandbox, &name).await;
    }

    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    event(&sandbox, "HoldingPaidHours", "usePaidHour").await;
    controller.restart().await;
    sandbox.scale("web", 0).await;
    let are_unneeded = async || sandbox.list("Node").await.iter().all(|node| node.has_taint(UNNEEDED));
    sandbox.wait_for("both Nodes to be tainted as unneeded", are_unneeded).await;
    let says_why = async || zimmerer(&sandbox, &["status"]).await.out.matches("it is paid for until").count() == 2;
    sandbox.wait_for("status to say why the nodes stay", says_why).await;
    settle(&sandbox, &controller).await;

    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (4, 2));
}

#[tokio::test]
async fn kube_scheduler_keeps_new_pods_off_the_node_that_is_not_needed() {
    let (sandbox, _controller) = start(&[]).await;
    let fleet = Fleet::new("web", 2).class(json!({"scaleDown": {"usePaidHour": true}})).pool(when_empty());
    fleet.launch(&sandbox).await;
    sandbox.scale("web", 1).await;
    let unneeded = async || sandbox.list("Node").await.into_iter().find(|node| node.has_taint(UNNEEDED));
    let unneeded = sandbox.wait_for("a Node to be tainted as unneeded", unneeded).await;

    // Without the taint, kube-scheduler would choose the empty node.
    sandbox.apply(deployment("small", 3, "50m", "10Mi")).await;
    running(&sandbox, "small", 3).await;
    assert!(sandbox.ready_pods("small").await.iter().all(|pod| pod["spec"]["nodeName"] != unneeded.name()));
}

#[tokio::test]
async fn a_pod_that_breaks_each_node_gets_two_and_then_waits_while_other_pods_get_theirs() {
    let (sandbox, controller) = start(&[("LAUNCH_BACKOFF", "1h"), ("NOMINATION_WINDOW", "10m")]).await;
    Fleet::new("web", 1).apply(&sandbox).await;
    for count in 1..=2 {
        let node = nth_launch(&sandbox, "web", count).await;
        running(&sandbox, "web", 1).await;
        let taint = async || sandbox.try_kubectl(&["taint", "node", &node, "out-of-disk:NoSchedule"]).await.is_ok();
        sandbox.wait_for("the taint", taint).await;
        sandbox.delete("Pod", sandbox.ready_pods("web").await[0].name()).await;
    }

    event(&sandbox, "FailedScheduling", "2 launches in a row did not help").await;
    let says_why = async || {
        let pool = existing(&sandbox, "NodePool", "web").await;
        let condition = condition(&pool, "PodsNotScheduled");
        condition["reason"] == "BackingOff" && condition["message"].as_str().unwrap().contains("out-of-disk")
    };
    sandbox.wait_for("the pool's condition", says_why).await;
    assert!(zimmerer(&sandbox, &["status"]).await.out.contains("out-of-disk"));
    sandbox.apply(deployment("other", 1, "1500m", "1Gi")).await;
    nth_launch(&sandbox, "web", 3).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
}

#[tokio::test]
async fn user_data_that_adds_a_taint_halts_the_rollout_after_two_servers() {
    let (sandbox, mut controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    controller.set_env("INITIALIZATION_TIMEOUT", "3s");
    controller.restart().await;
    sandbox.kubelets.configure(|kubelet| kubelet.extra_taint = Some("surprise"));
    revise(&sandbox, &["web"]).await;

    event(&sandbox, "RolloutHalted", "surprise:NoSchedule").await;
    settle(&sandbox, &controller).await;
    assert_eq!(sandbox.hetzner.created().len(), 1 + 2);
    assert_eq!(sandbox.ready_pods("web").await[0]["spec"]["nodeName"], old[0]);
}

#[tokio::test]
async fn a_stock_out_is_remembered_for_previews_until_the_type_is_delivered_again() {
    const STOCK_OUTS: &str = "karpenter.hetzner.cloud/stock-outs";
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.hetzner.sell_out("cx23", "*", hetzner::SoldOut::Refused).unwrap();
    sandbox.hetzner.set_available("cx23", "*", true).unwrap();
    Fleet::new("web", 1).pool(only_types(&["cx23", "cpx22"])).launch(&sandbox).await;
    let more = sandbox.write_file("more.json", one_per_node("web", 2).to_string());
    let planned = zimmerer(&sandbox, &["plan", "-f", more.to_str().unwrap()]).await.out;
    assert!(planned.contains("cpx22") && planned.contains("cx23 in fsn1 may be sold out"), "{planned}");

    sandbox.hetzner.restock("cx23", "*").unwrap();
    controller.restart().await;
    sandbox.scale("web", 2).await;
    let is_forgotten = async || existing(&sandbox, "HCloudNodeClass", "web").await.annotation(STOCK_OUTS).is_none();
    sandbox.wait_for("the stock-out to be forgotten", is_forgotten).await;
    assert_eq!(sandbox.hetzner.created()[1].server.server_type, "cx23");
}

#[tokio::test]
async fn check_tells_how_to_drop_a_stored_false_and_that_replaces_no_node() {
    let (sandbox, controller) = start(&[]).await;
    let nodes = Fleet::new("web", 1).class(json!({"scaleDown": {"usePaidHour": false}})).launch(&sandbox).await;
    let checked = zimmerer(&sandbox, &["check", "-o", "json"]).await.out;
    assert!(checked.contains("kubectl patch hcloudnodeclass web --type json"), "{checked}");

    let remove = r#"[{"op": "remove", "path": "/spec/scaleDown/usePaidHour"}]"#;
    sandbox.kubectl(&["patch", "hcloudnodeclass", "web", "--type", "json", "-p", remove]).await;
    assert!(!zimmerer(&sandbox, &["check"]).await.out.contains("usePaidHour"));
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, &nodes[0]).await;
}
