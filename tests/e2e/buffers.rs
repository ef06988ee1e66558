//! CapacityBuffers, from their status to the commands that tell of them.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{
    commands::{Ran, plan, zimmerer},
    rollout::steps::*,
    support::*,
};

const CRD: &str = "capacitybuffers.autoscaling.x-k8s.io";

async fn reaches(sandbox: &Sandbox, kind: &str, reason: &str) -> Value {
    let find = async || {
        Some(existing(sandbox, "CapacityBuffer", "web").await).filter(|it| condition(it, kind)["reason"] == reason)
    };
    sandbox.wait_for(&format!("{kind} to say {reason}"), find).await
}

#[tokio::test(flavor = "multi_thread")]
async fn real_pods_take_the_room_at_once_and_it_is_refilled_without_a_placeholder() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.apply(class("web").with(json!({"spec": {"scaleDown": {"usePaidHour": false}}}))).await;
    sandbox.apply(pool("web", "web").with(only_types(&["cx23"]))).await;
    sandbox.apply(buffer("web", json!({"percentage": 50}))).await;
    reaches(&sandbox, "ReadyForProvisioning", "ScalableRefNotFound").await;
    sandbox.apply(one_per_node("web", 2)).await;
    running(&sandbox, "web", 2).await;
    assert_eq!(reaches(&sandbox, "Provisioning", "FitsExistingCapacity").await["status"]["replicas"], 1);
    let is_kept =
        async || zimmerer(&sandbox, &["status"]).await.out.contains("it keeps room for CapacityBuffer default/web");
    sandbox.wait_for("the empty node to be explained", is_kept).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.list("Pod").await.len()), (3, 2));

    let previewed = plan(&sandbox, &buffer("web", json!({"replicas": 3})).to_string(), &[]).await;
    assert!(
        previewed.out.contains("2 servers to launch") && previewed.out.contains("room for 3 of 3"),
        "{}",
        previewed.out
    );

    hold_joins(&sandbox);
    sandbox.scale("web", 3).await;
    sandbox.wait_for("the third pod", async || sandbox.ready_pods("web").await.len() == 3).await;
    nth_launch(&sandbox, "web", 5).await;
    reaches(&sandbox, "Provisioning", "RequiresNewCapacity").await;
    allow_joins(&sandbox);
    assert_eq!(reaches(&sandbox, "Provisioning", "FitsExistingCapacity").await["status"]["replicas"], 2);
    let explained = zimmerer(&sandbox, &["explain", "capacitybuffer/web"]).await.out;
    assert_eq!(explained.matches("has room for 1 pod").count(), 2, "{explained}");

    sandbox.delete("CapacityBuffer", "web").await;
    sandbox.wait_for("the spare nodes to go", async || sandbox.hetzner.servers().len() == 3).await;
    assert_eq!(sandbox.hetzner.created().len(), 5);
    assert!(!controller.proxy.requests().iter().any(|request| request.is("POST", "pods")));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_controller_runs_without_the_crd_and_another_controllers_copy_is_used_and_left_alone() {
    let sandbox = Sandbox::builder().binary(BINARY).start().await.unwrap();
    let ours = existing(&sandbox, "CustomResourceDefinition", CRD).await;
    sandbox.kubectl(&["delete", "crd", CRD]).await;
    let (sandbox, _controller) = start_in(sandbox, &[]).await;
    fleet(&sandbox, "web", 1).await;
    assert!(zimmerer(&sandbox, &["check"]).await.out.contains("CapacityBuffers are off"));

    let theirs = json!({"apiVersion": ours["apiVersion"], "kind": ours["kind"], "metadata": {"name": CRD}, "spec": ours["spec"]});
    sandbox.create(theirs).await;
    let printed = zimmerer(&sandbox, &["crds"]).await;
    assert!(!printed.out.contains(CRD) && printed.out.contains("nodeoverlays") && printed.error.contains(CRD));
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/zimmerer");
    for (installed_by, is_rendered) in [(None, false), (Some("zimmerer"), true)] {
        sandbox
            .patch("CustomResourceDefinition", CRD, annotated("karpenter.hetzner.cloud/installed-by", installed_by))
            .await;
        let mut helm = tokio::process::Command::new(tool("helm").unwrap());
        helm.env_clear().env("KUBECONFIG", sandbox.kubeconfig()).env("HOME", sandbox.folder());
        let values = "clusterName=sandbox,image.repository=example.org/zimmerer";
        let rendered = Ran::of(helm.args([
            "template",
            "zimmerer",
            chart,
            "--dry-run=server",
            "--take-ownership",
            "--set",
            values,
        ]))
        .await;
        let has_crd = rendered.out.contains(&format!("name: {CRD}"));
        assert_eq!((rendered.code, has_crd), (0, is_rendered), "{}", rendered.error);
    }

    sandbox
        .wait_for("the CRD to be served", async || {
            sandbox.try_apply(buffer("web", json!({"replicas": 1}))).await.is_ok()
        })
        .await;
    reaches(&sandbox, "Provisioning", "FitsExistingCapacity").await;
    assert_eq!(sandbox.hetzner.servers().len(), 2);
}
