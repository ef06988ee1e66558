//! Pools and classes that are deleted, renamed or applied again by accident.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{rollout::steps::*, support::*};

/// Pods that any pool may run.
fn anywhere() -> Value {
    template_spec(json!({"nodeSelector": null}))
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

async fn owned_by(sandbox: &Sandbox, pool: &str, claims: &[String]) {
    let uid = existing(sandbox, "NodePool", pool).await.uid().to_owned();
    for name in claims {
        let is_taken_over = async || {
            let claim = existing(sandbox, "NodeClaim", name).await;
            claim["metadata"]["ownerReferences"][0]["uid"] == uid
                && claim.label(POOL) == Some(pool)
                && existing(sandbox, "Node", name).await.label(POOL) == Some(pool)
                && sandbox.hetzner.server_named(name).unwrap().labels[POOL] == pool
        };
        sandbox.wait_for(&format!("{pool} to have {name}"), is_taken_over).await;
    }
}

#[tokio::test]
async fn a_pool_that_is_recreated_or_renamed_takes_its_nodes_over_and_an_orphaning_deletion_keeps_them() {
    let (sandbox, mut controller) = start(&[("DELETED_POOL_GRACE_PERIOD", "10m")]).await;
    let fleet = Fleet::new("web", 2).workload(anywhere());
    let pool = fleet.pool.clone();
    let claims = fleet.launch(&sandbox).await;

    sandbox.delete("NodePool", "web").await;
    sandbox.apply(pool.clone()).await;
    owned_by(&sandbox, "web", &claims).await;

    // Argo CD prunes in the foreground, here while no controller runs.
    controller.kill();
    sandbox.kubectl(&["delete", "nodepool", "web", "--cascade=foreground"]).await;
    controller.restart().await;
    event(&sandbox, "NodePoolDeleted", "unless a pool takes it over").await;
    sandbox.apply(pool.with(named("apps"))).await;
    owned_by(&sandbox, "apps", &claims).await;

    controller.set_env("DELETED_POOL_GRACE_PERIOD", "0s");
    controller.restart().await;
    sandbox.kubectl(&["delete", "nodepool", "apps", "--cascade=orphan"]).await;
    for name in &claims {
        let is_orphaned = async || existing(&sandbox, "NodeClaim", name).await["metadata"]["ownerReferences"].is_null();
        sandbox.wait_for("the claim to lose its owners", is_orphaned).await;
    }
    settle(&sandbox, &controller).await;
    assert_nothing_drained(&sandbox, &controller);
    assert_eq!(sandbox.hetzner.created().len(), 2);
}

#[tokio::test]
async fn a_deleted_pool_gives_up_its_nodes_within_its_budget_and_replacement_first() {
    let (sandbox, _controller) = start(&[]).await;
    let fleet = Fleet::new("web", 3).budget("1").workload(anywhere().with(ready_after(2)));
    let unlike = fleet.pool.clone().with(named("apps")).with(template_annotations(json!({"team": "apps"})));
    let old = fleet.launch(&sandbox).await;
    let availability = Availability::watch(&sandbox).await;
    hold_joins(&sandbox);
    sandbox.apply(unlike).await;
    sandbox.delete("NodePool", "web").await;
    nth_launch(&sandbox, "apps", 1).await;
    assert_eq!(marked_nodes(&sandbox, "web").await.len(), 1);
    assert_eq!(availability.fewest_ready("web"), None);

    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    assert_eq!(availability.fewest_ready("web"), Some(2));
    assert_eq!(launched_servers(&sandbox, "apps").len(), 3);
}

#[tokio::test]
async fn a_pool_that_cannot_be_read_says_so_and_keeps_its_nodes() {
    let (sandbox, controller) = start(&[]).await;
    let claims = Fleet::new("web", 1).launch(&sandbox).await;
    // As after a rollback, when the CRD is a later release's.
    let policy =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/disruption/properties/consolidationPolicy";
    let widen = json!([{"op": "add", "path": format!("{policy}/enum/-"), "value": "Later"}]).to_string();
    sandbox.kubectl(&["patch", "crd", "nodepools.karpenter.sh", "--type=json", "-p", &widen]).await;
    let set_policy = async |policy: &str| {
        let patch = json!({"spec": {"disruption": {"consolidationPolicy": policy}}});
        sandbox.wait_for("the edit", async || sandbox.try_patch("NodePool", "web", patch.clone()).await.is_ok()).await;
    };
    set_policy("Later").await;
    let ready = async || condition(&existing(&sandbox, "NodePool", "web").await, "Ready").clone();
    sandbox.wait_for("the pool to say so", async || ready().await["reason"] == "Unreadable").await;
    assert!(ready().await["message"].as_str().unwrap().contains("Later"));
    sandbox.scale("web", 2).await;
    event(&sandbox, "FailedScheduling", "it cannot be read").await;
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, &claims[0]).await;

    set_policy("WhenEmpty").await;
    running(&sandbox, "web", 2).await;
    sandbox.wait_for("the pool to be Ready again", async || ready().await["status"] == "True").await;
}
