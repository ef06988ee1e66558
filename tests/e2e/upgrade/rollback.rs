//! What a later release or another provider leaves behind on a fleet that the first release launched.

use futures::future::join_all;
use releases::Release;
use releases::state::{self, State};
use sandbox::*;
use serde_json::{Value, json};

use super::{ADOPTED, Upgrade};
use crate::commands::plan;
use crate::rollout::steps::existing;
use crate::support::BINARY;

const CLASS_HASH: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
const CLASS_VERSION: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash-version";
const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
const POOL_VERSION: &str = "karpenter.sh/nodepool-hash-version";

/// The one node of release 0.1.0, copied under other names. Its pool would replace all of them at once.
fn first_release_with(nodes: usize) -> State {
    let mut state = State::load(&Release { version: "0.1.0".to_owned() }, state::AT_REST);
    let original = state.clone();
    for index in 1..nodes {
        let renamed = original.to_json().replace(&original.servers[0].name, &format!("web-{index}"));
        let copy: State = serde_json::from_str(&renamed).unwrap();
        state.objects.extend(copy.all("NodeClaim").chain(copy.all("Node")).cloned());
        state.servers.extend(copy.servers);
    }
    state
}

async fn assert_nothing_replaced(upgrade: &Upgrade) {
    upgrade.settle().await;
    assert!(upgrade.sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Ready") && !claim.is("Drifted")));
    assert_eq!(upgrade.controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    upgrade.assert_servers_were_only_labelled();
}

#[tokio::test]
async fn an_upgrade_a_rollback_and_a_takeover_in_turn_replace_none_of_thirty_nodes() {
    let mut upgrade = Upgrade::start(Sandbox::start(BINARY).await, first_release_with(30)).await;
    let sandbox = &upgrade.sandbox;

    // The CRD of a later release gives every class a new field, and stays after a rollback.
    let crd = "hcloudnodeclasses.karpenter.hetzner.cloud";
    let mut versions = existing(sandbox, "CustomResourceDefinition", crd).await["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["later"] =
        json!({"type": "string", "default": "on"});
    sandbox.patch("CustomResourceDefinition", crd, json!({"spec": {"versions": versions}})).await;
    let is_defaulted = async || existing(sandbox, "HCloudNodeClass", "web").await["spec"]["later"] == "on";
    sandbox.wait_for("the new default", is_defaulted).await;
    upgrade.settle().await;
    upgrade.controller.restart().await;
    assert_nothing_replaced(&upgrade).await;

    let own = upgrade.state.all("NodeClaim").next().unwrap();
    for (class_version, pool_version) in [("sha256-2", "sha256-2"), ("v1", "v3")] {
        upgrade.controller.kill();
        let stamp = json!({"metadata": {"annotations": {
            CLASS_HASH: "1450273690", CLASS_VERSION: class_version, POOL_HASH: "6821555240", POOL_VERSION: pool_version,
        }}});
        let claims = upgrade.state.all("NodeClaim");
        join_all(claims.map(|claim| sandbox.patch("NodeClaim", claim.name(), stamp.clone()))).await;
        upgrade.controller.restart().await;
        let is_restamped = |claim: &Value| {
            let keys = [CLASS_HASH, CLASS_VERSION, POOL_HASH, POOL_VERSION];
            keys.iter().all(|key| claim.annotation(key) == own.annotation(key)) && claim.annotation(ADOPTED).is_some()
        };
        sandbox.wait_for("new stamps", async || sandbox.list("NodeClaim").await.iter().all(is_restamped)).await;
        assert_nothing_replaced(&upgrade).await;
    }

    let class = upgrade.state.get("HCloudNodeClass", "web").unwrap().clone();
    let edited = class.with(json!({"spec": {"revision": "2"}, "status": null}));
    let preview = plan(sandbox, &edited.to_string(), &[]).await;
    assert!(preview.out.contains("30 nodes to replace"), "{}{}", preview.out, preview.error);
}
