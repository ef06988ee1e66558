//! Answers of the API server that are neither success nor routine.

use sandbox::{manifests::*, *};
use serde_json::json;

use crate::{
    lifecycle::{all_gone, claim_that_is},
    support::*,
};

const ERRORS: &str = "controller_runtime_reconcile_errors_total";

/// Starts one node for a pod of each name, and returns the node's name.
async fn node_with(sandbox: &Sandbox, pods: &[&str]) -> String {
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    for name in pods {
        sandbox.create(pod(name, "100m", "64Mi").with(json!({"spec": {"terminationGracePeriodSeconds": 1}}))).await;
    }
    for name in pods {
        running(sandbox, name, 1).await;
    }
    claim_that_is(sandbox, "web", "Ready").await.name().to_owned()
}

#[tokio::test]
async fn a_refused_eviction_or_deletion_is_reported_and_retried_and_holds_up_no_other_pod() {
    let (sandbox, controller) = start(&[]).await;
    let refused = [("invalid", 400), ("denied", 403), ("hidden", 404), ("conflicting", 409), ("unanswered", 500)];
    let node = node_with(&sandbox, &["invalid", "denied", "hidden", "conflicting", "unanswered", "willing"]).await;
    let rejections = refused.map(|(name, code)| {
        controller.proxy.reject(code, move |it| it.is("POST", "pods/eviction") && it.name() == name)
    });

    sandbox.delete("NodeClaim", &node).await;
    sandbox.wait_for("the willing pod to go", async || sandbox.get("Pod", "willing").await.is_none()).await;
    for (name, code) in refused {
        let warning = event(&sandbox, "FailedDraining", &format!("pod default/{name}: ")).await;
        assert!(!warning["message"].as_str().unwrap().ends_with(": "), "it gives no cause: {warning}");
        let code = code.to_string();
        let is_retried =
            async || controller.metric("karpenter_pods_eviction_requests_total", &[("code", &code)]).await >= 2.0;
        sandbox.wait_for(&format!("a second eviction with code {code}"), is_retried).await;
    }
    event(&sandbox, "Evicted", &node).await;
    let evicted = sandbox.events("Evicted").await;
    assert!(evicted.iter().all(|event| event["involvedObject"]["name"] == "willing"), "{evicted:?}");

    rejections[0].lift();
    sandbox.wait_for("the pod that is let go", async || sandbox.get("Pod", "invalid").await.is_none()).await;

    // At the deadline the remaining pods are deleted, and the first two of them cannot be.
    controller.proxy.reject(409, |it| it.is("DELETE", "pods") && it.name() == "conflicting");
    controller.proxy.reject(403, |it| it.is("DELETE", "pods") && it.name() == "denied");
    let deadline = json!({"karpenter.sh/nodeclaim-termination-timestamp": format!("{:.0}", jiff::Timestamp::now())});
    sandbox.patch("NodeClaim", &node, json!({"metadata": {"annotations": deadline}})).await;
    for name in ["conflicting", "denied"] {
        event(&sandbox, "FailedDraining", &format!("cannot delete pod default/{name}: ")).await;
    }
    all_gone(&sandbox, &node).await;
    for name in ["hidden", "unanswered"] {
        let writes = controller.proxy.writes();
        assert!(
            writes.iter().any(|it| it.is("DELETE", "pods") && it.name() == name && it.status == Some(200)),
            "{name}"
        );
    }
    assert_eq!(controller.metric(ERRORS, &[]).await, 0.0);
}

#[tokio::test]
async fn a_crd_without_its_status_subresource_is_a_counted_error_and_no_stale_cache() {
    let (sandbox, controller) = start(&[]).await;
    let name = "nodepools.karpenter.sh";
    sandbox.apply(steady_pool("web")).await;
    let crd = sandbox.get("CustomResourceDefinition", name).await.unwrap();
    let mut without_status = crd["spec"]["versions"].clone();
    without_status[0]["subresources"] = json!({});
    sandbox.patch("CustomResourceDefinition", name, json!({"spec": {"versions": without_status}})).await;
    let is_unserved = async || sandbox.try_kubectl(&["get", "nodepool", "web", "--subresource=status"]).await.is_err();
    sandbox.wait_for("the subresource to go", is_unserved).await;

    // The pool becomes Ready with its class, so its status has to be written.
    sandbox.apply(class("web")).await;
    let is_counted = async || controller.metric(ERRORS, &[("controller", "nodepool")]).await >= 2.0;
    sandbox.wait_for("the errors to be counted", is_counted).await;

    sandbox.patch("CustomResourceDefinition", name, json!({"spec": {"versions": crd["spec"]["versions"]}})).await;
    let is_ready = async || sandbox.get("NodePool", "web").await.is_some_and(|pool| pool.is("Ready"));
    sandbox.wait_for("the pool to be Ready", is_ready).await;
}
