//! Which server a pending pod gets, and what it is told when no server would help.

use std::sync::Arc;

use sandbox::{Object, condition, manifests::*};
use serde_json::{Value, json};

use super::generator::{ARCH, REGION, REQUIRED, ZONE, expression};
use crate::{
    api::names::label,
    model::fleet::Fleet,
    plan::{nodepool, provisioning},
    simulate::{
        test_cluster::{TestCluster, steady_pool},
        world::LOCATIONS,
    },
};

fn requiring(key: &str, values: &[&str]) -> Value {
    json!({"requirements": [expression(key, "In", values)]})
}

fn selecting(key: &str, value: &str) -> Value {
    json!({"nodeSelector": {key: value}})
}

/// Adds a class, a pool and a pod of one name. The pod runs only in that pool.
fn add_pool_and_pod(cluster: &mut TestCluster, pod: Value, pool_spec: &Value, pod_spec: &Value) {
    let name = pod.name().to_owned();
    cluster.apply(class(&name).with(json!({"spec": {"locations": LOCATIONS}})));
    cluster.apply(steady_pool(&name).with(template_spec(pool_spec.clone())));
    cluster.apply(pod.with(json!({"spec": selecting(label::POOL, &name).with(pod_spec.clone())})));
}

#[test]
fn a_pod_gets_the_cheapest_server_that_meets_its_own_and_its_pools_demands() {
    let term = json!({"matchExpressions": [expression(REGION, "NotIn", &["fsn1", "nbg1"])]});
    let elsewhere = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}});
    let taint = json!({"key": "dedicated", "effect": "NoSchedule"});
    let any = || json!({});
    let cases = [
        ("small", "500m", "1Gi", any(), any(), "cx23 fsn1"),
        ("cpu", "3", "1Gi", any(), any(), "cx33 fsn1"),
        ("memory", "500m", "8Gi", any(), any(), "cx43 fsn1"),
        ("daemon", "1500m", "1Gi", any(), any(), "cx33 fsn1"),
        ("arm", "500m", "1Gi", any(), selecting(ARCH, "arm64"), "cax11 fsn1"),
        ("zone", "500m", "1Gi", any(), selecting(ZONE, "nbg1-dc3"), "cx23 nbg1"),
        ("affinity", "500m", "1Gi", any(), elsewhere, "cx23 hel1"),
        ("tainted", "500m", "1Gi", json!({"taints": [taint]}), json!({"tolerations": [taint]}), "cx23 fsn1"),
        ("family", "500m", "1Gi", requiring("karpenter.hetzner.cloud/server-family", &["ccx"]), any(), "ccx13 fsn1"),
        ("location", "500m", "1Gi", requiring(ZONE, &["hel1"]), any(), "cx23 hel1"),
        ("custom", "500m", "1Gi", requiring("team", &["a", "b"]), selecting("team", "b"), "cx23 fsn1"),
    ];
    let mut cluster = TestCluster::empty();
    cluster.apply(daemon_set("agent", "1", "100Mi").with(template_spec(selecting(label::POOL, "daemon"))));
    for (name, cpu, memory, pool_spec, pod_spec, _) in &cases {
        add_pool_and_pod(&mut cluster, pod(name, cpu, memory), pool_spec, pod_spec);
    }
    cluster.settle();

    for (name, .., expected) in &cases {
        cluster.assert_kept(name);
        let node = cluster.only_claim_of(name);
        let server = cluster.server(&node);
        assert_eq!(format!("{} {}", server.server_type, server.location), *expected, "{name}");
        assert_eq!(cluster.snapshot().nodes[&node].labels[label::CAPACITY_TYPE], "on-demand");
        assert_eq!(cluster.running_pods(name)[0].node, Some(node));
    }
}

#[test]
fn a_pod_that_no_server_would_help_is_told_why() {
    let any = || json!({});
    for (cpu, pool_spec, pod_spec, why) in [
        ("100", any(), any(), "no server type has room"),
        ("1", any(), selecting(ARCH, "arm64"), "would have amd64"),
        ("1", json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}), any(), "does not tolerate"),
        ("1", requiring(label::CAPACITY_TYPE, &["spot"]), any(), "sells only on-demand"),
    ] {
        let mut cluster = TestCluster::empty();
        add_pool_and_pod(&mut cluster, pod("web", cpu, "1Gi"), &pool_spec, &pod_spec);
        let class = Arc::make_mut(&mut cluster.snapshot_mut().classes["web"]);
        class.status.as_mut().unwrap().resolved_images.retain(|image| image.architecture == "x86");

        let plan = provisioning::plan(cluster.snapshot());
        let [(pod, refusals)] = &plan.refused[..] else { panic!("the pod is not refused with {why:?}") };
        let told: String = refusals.iter().map(ToString::to_string).collect();
        assert!(pod.name == "web" && told.contains(why), "{told}");
        cluster.settle();
        assert_eq!(cluster.launches_of("web"), 0);
    }
}

#[test]
fn a_pool_that_allows_only_spot_servers_is_not_ready() {
    let mut cluster = TestCluster::empty();
    cluster.apply(class("web"));
    cluster.apply(steady_pool("web").with(template_spec(requiring(label::CAPACITY_TYPE, &["spot"]))));

    let snapshot = cluster.snapshot();
    let pool = json!({"status": nodepool::status(&Fleet::new(snapshot), &snapshot.pools["web"])});
    assert_eq!(condition(&pool, "Ready")["status"], "False");
    assert_eq!(condition(&pool, "Ready")["reason"], "NodePoolValidationFailed");
}
