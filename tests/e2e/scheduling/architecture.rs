//! Pools that leave the architecture to the price.

use sandbox::{
    generator::{ARCH, TYPE, expression},
    hetzner::NewSnapshot,
    manifests::*,
    *,
};
use serde_json::json;

use super::{PATIENT, node_of};
use crate::{rollout::steps::POOL, support::*};

#[tokio::test(flavor = "multi_thread")]
async fn arm_is_launched_only_with_an_image_for_it_and_a_pool_that_leaves_it_open_is_warned() {
    let (sandbox, mut controller) = start(PATIENT).await;
    sandbox.hetzner.set_price("cax11", "*", 0.001).unwrap();
    controller.restart().await;
    let snapshot = sandbox.hetzner.add_snapshot(NewSnapshot::described("x86 only"));
    let images = json!({"imageSelector": {"family": "snapshot", "version": null, "ids": [snapshot]}});
    let both = json!({"requirements": [expression(ARCH, "In", &["amd64", "arm64"])]});
    let cases = [
        ("x86-image", images, json!({}), None, "cx23"),
        ("open", json!({}), json!({}), Some("amd64"), "cx23"),
        ("stated", json!({}), both, None, "cax11"),
    ];
    for (name, of_class, of_pool, of_pod, _) in &cases {
        sandbox.apply(class(name).with(json!({"spec": of_class}))).await;
        sandbox.apply(steady_pool(name).with(template_spec(of_pool.clone()))).await;
        sandbox.apply(pod(name, "1", "1Gi").with(json!({"spec": {"nodeSelector": {POOL: name, ARCH: of_pod}}}))).await;
    }
    for (name, .., server_type) in &cases {
        assert_eq!(node_of(&sandbox, name).await.label(TYPE), Some(*server_type), "{name}");
        running(&sandbox, name, 1).await;
    }
    let launches = sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == "/servers");
    assert_eq!(launches.count(), cases.len());
    let warning = event(&sandbox, "ArchitectureOpen", "add a requirement on kubernetes.io/arch").await;
    assert_eq!((&warning["involvedObject"]["name"], &warning["type"]), (&json!("open"), &json!("Warning")));

    // A new process does not remember what it has said, so only being at rest can keep it quiet.
    let is_counted = async || {
        let pool = sandbox.get("NodePool", "open").await.unwrap();
        pool.is("NodeRegistrationHealthy") && pool["status"]["nodes"] == 1
    };
    sandbox.wait_for("the pool to count its node", is_counted).await;
    controller.restart().await;
    listings(&sandbox, 3).await;
    assert_eq!(sandbox.events("ArchitectureOpen").await, [warning]);
}
