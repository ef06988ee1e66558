//! `plan`, `check`, the controller and the API server agree on what is wrong with a manifest.

use super::*;
use crate::commands::plan;

#[tokio::test(flavor = "multi_thread")]
async fn a_mistake_is_warned_of_alike_everywhere_and_refused_only_if_the_api_server_refuses_it() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    let requirements = json!([
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx23", "cx32", "cpx21"]},
        {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["c5"]},
    ]);
    let mistaken = steady_pool("web").with(template_spec(json!({"requirements": requirements})));
    let mistaken = mistaken.with(json!({"spec": {"limits": {"cpus": 2}}}));
    sandbox.apply(mistaken.clone()).await;
    let ready = async || sandbox.get("NodePool", "web").await.filter(|pool| pool.is("Ready"));
    let stored = sandbox.wait_for("the pool", ready).await;

    let (planned, checked) = (plan(&sandbox, &mistaken.to_string(), &[]).await, zimmerer(&sandbox, &["check"]).await);
    let on_object: Vec<&str> = condition(&stored, "HasWarnings")["message"].as_str().unwrap().lines().collect();
    assert_eq!((on_object.len(), planned.code), (5, 0), "{on_object:#?}");
    for warning in on_object {
        assert!(planned.out.contains(&format!("edited.yaml:1: NodePool web: {warning}")), "{warning}: {}", planned.out);
        assert!(checked.out.contains(warning), "{warning}: {}", checked.out);
    }
    event(&sandbox, "ServerTypeUnknown", "did you mean cx33?").await;

    let class_with = |spec: Value| class("other").with(json!({"spec": spec}));
    let pool_with = |spec: Value| pool("other", "web").with(json!({"spec": spec}));
    let requiring =
        |requirement: Value| pool("other", "web").with(template_spec(json!({"requirements": [requirement]})));
    let workload = deployment("web", 0, "1", "1Gi");
    let above_limit =
        json!({"name": "main", "image": "pause", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}});
    for (manifest, is_valid) in [
        (class("Apps_1"), false),
        (class_with(json!({"userData": null, "bootstrap": {"k3s": {"version": "1.34.3"}}})), false),
        (class_with(json!({"firewallIDs": [1, 2, 3, 4, 5, 6]})), false),
        (class_with(json!({"imageSelector": {"family": "snapshot"}})), false),
        (class_with(json!({"networkID": null})), true),
        (pool_with(json!({"weight": 101})), false),
        (pool_with(json!({"weight": 1, "replicas": 1})), false),
        (pool_with(json!({"limits": {"cpu": 0.5}})), false),
        (pool_with(json!({"limits": {"cpu": "0.5", "nodes": 3}})), true),
        (pool_with(json!({"disruption": {"consolidateAfter": "1.5h"}})), false),
        (requiring(json!({"key": "size", "operator": "Gt", "values": ["large"]})), false),
        (requiring(json!({"key": "size", "operator": "Gt", "values": ["1"]})), true),
        (steady_pool("web").with(json!({"spec": {"replicas": 0}})), false),
        (workload.clone().with(json!({"spec": {"selector": {"matchLabels": {"app": "another"}}}})), false),
        (workload.clone().with(template_spec(json!({"containers": [above_limit]}))), false),
        (workload, true),
    ] {
        let ran = plan(&sandbox, &manifest.to_string(), &[]).await;
        let is_stored = sandbox.try_apply(manifest.clone()).await.is_ok();
        assert_eq!((ran.code != 1, is_stored), (is_valid, is_valid), "{manifest}: {}", ran.error);
        if is_stored {
            sandbox.delete(manifest["kind"].as_str().unwrap(), manifest.name()).await;
        }
    }

    sandbox.apply(pool("slip", "web").with(template_spec(json!({"nodeClassRef": {"kind": "HcloudNodeClass"}})))).await;
    let says_so = async || {
        condition(&existing(&sandbox, "NodePool", "slip").await, "Ready").to_string().contains("mean HCloudNodeClass?")
    };
    sandbox.wait_for("the pool to name the misspelt kind", says_so).await;
}
