//! Upgrades and rollbacks under a running fleet.

use futures::future::join_all;
use sandbox::{
    hetzner::{FIREWALL_IDS, NETWORK_ID, NewServer},
    *,
};
use serde_json::{Value, json};

use super::{ADOPTED, CLASS_VERSION, POOL_HASH, POOL_VERSION};
use crate::{commands::plan, rollout::steps::*, support::*};

/// What release 0.1.0 wrote in the sandbox for one node. Clusters hold such objects, so the file must never change.
const STORED: &str = include_str!("stored-by-0.1.0.json");

/// One of the stored objects, as it would be for the node of this name.
fn stored(object: &str, node: &str) -> Value {
    serde_json::from_str::<Value>(&STORED.replace("web-w8q6k", node)).unwrap()[object].take()
}

async fn restore(sandbox: &Sandbox, object: Value) -> Value {
    sandbox.create(object.clone()).await;
    sandbox.patch_status(object["kind"].as_str().unwrap(), object.name(), json!({"status": object["status"]})).await
}

async fn restore_node(sandbox: &Sandbox, name: &str, pool: &Value) {
    let labels = serde_json::from_value(stored("serverLabels", name)).unwrap();
    let (networks, firewalls) = (vec![NETWORK_ID], vec![FIREWALL_IDS[0]]);
    let server = NewServer { labels, networks, firewalls, ipv6: false, ..NewServer::named(name) };
    let provider_id = json!({"providerID": format!("hcloud://{}", sandbox.hetzner.insert_server(server).unwrap().id)});
    let mut claim = stored("claim", name).with(json!({"status": provider_id}));
    claim["metadata"]["ownerReferences"][0]["uid"] = pool.uid().into();
    restore(sandbox, claim).await;

    let joined = async || sandbox.get("Node", name).await.is_some_and(|node| node["spec"]["taints"][0].is_null());
    sandbox.wait_for(&format!("{name} to join"), joined).await;
    sandbox.patch("Node", name, stored("node", name).with(json!({"spec": provider_id}))).await;
}

/// A sandbox without a controller, and the names of its nodes. Its pool would replace them all at once.
async fn left_by_the_first_release(nodes: usize) -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.kubelets.configure(|settings| settings.unregistered_taint = false);
    restore(&sandbox, stored("class", "")).await;
    let pool = restore(&sandbox, stored("pool", "")).await;
    let names: Vec<String> = (0..nodes).map(|index| format!("web-{index}")).collect();
    join_all(names.iter().map(|name| restore_node(&sandbox, name, &pool))).await;
    (sandbox, names)
}

async fn assert_nothing_replaced(sandbox: &Sandbox, controller: &Controller) {
    listings(sandbox, 3).await;
    settle(sandbox, controller).await;
    assert!(sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Ready") && !claim.is("Drifted")));
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    assert!(sandbox.hetzner.requests().iter().all(|request| request.method == "GET"));
    assert_nothing_drained(sandbox, controller);
}

#[tokio::test]
async fn what_the_first_release_stored_is_taken_as_it_stands() {
    let (sandbox, names) = left_by_the_first_release(1).await;
    let name = &*names[0];
    let controller = sandbox.controller().envs(BRISK).start().await;
    assert_nothing_replaced(&sandbox, &controller).await;

    let objects = [
        ("class", "HCloudNodeClass", "web"),
        ("pool", "NodePool", "web"),
        ("claim", "NodeClaim", name),
        ("node", "Node", name),
    ];
    for (object, kind, its_name) in objects {
        let (then, now) = (stored(object, name), existing(&sandbox, kind, its_name).await);
        for part in ["labels", "annotations", "finalizers"] {
            assert_eq!(now["metadata"][part], then["metadata"][part], "{part} of the {object}");
        }
        assert_eq!(now["status"]["learned"], then["status"]["learned"]);
    }
    assert_eq!(controller.metric("zimmerer_nodeclaims_adopted", &[]).await, 0.0);

    // The digests of the fields are still understood too.
    revise(&sandbox, &["web"]).await;
    event_on(&sandbox, name, "Drifted", "HCloudNodeClass web changed: revision").await;
}

#[tokio::test]
async fn an_upgrade_a_rollback_and_a_takeover_in_turn_replace_none_of_thirty_nodes() {
    let (sandbox, names) = left_by_the_first_release(30).await;
    let mut controller = sandbox.controller().envs(BRISK).start().await;

    // The CRD of a later release gives every class a new field, and stays after a rollback.
    let crd = "hcloudnodeclasses.karpenter.hetzner.cloud";
    let mut versions = existing(&sandbox, "CustomResourceDefinition", crd).await["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["later"] =
        json!({"type": "string", "default": "on"});
    sandbox.patch("CustomResourceDefinition", crd, json!({"spec": {"versions": versions}})).await;
    let is_defaulted = async || existing(&sandbox, "HCloudNodeClass", "web").await["spec"]["later"] == "on";
    sandbox.wait_for("the new default", is_defaulted).await;
    controller.restart().await;
    assert_nothing_replaced(&sandbox, &controller).await;

    let own = stored("claim", "");
    for (class_version, pool_version) in [("sha256-2", "sha256-2"), ("v1", "v3")] {
        controller.kill();
        let stamp = json!({"metadata": {"annotations": {
            CLASS_HASH: "1450273690", CLASS_VERSION: class_version, POOL_HASH: "6821555240", POOL_VERSION: pool_version,
        }}});
        join_all(names.iter().map(|name| sandbox.patch("NodeClaim", name, stamp.clone()))).await;
        controller.restart().await;
        let is_restamped = |claim: &Value| {
            let keys = [CLASS_HASH, CLASS_VERSION, POOL_HASH, POOL_VERSION];
            keys.iter().all(|key| claim.annotation(key) == own.annotation(key)) && claim.annotation(ADOPTED).is_some()
        };
        sandbox.wait_for("new stamps", async || sandbox.list("NodeClaim").await.iter().all(is_restamped)).await;
        assert_nothing_replaced(&sandbox, &controller).await;
    }

    let edited = stored("class", "").with(json!({"spec": {"revision": "2"}, "status": null}));
    let preview = plan(&sandbox, &edited.to_string(), &[]).await;
    assert!(preview.out.contains("30 nodes to replace"), "{}{}", preview.out, preview.error);
}
