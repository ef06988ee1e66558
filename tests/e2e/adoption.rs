//! Claims that another provider, or another release, stamped. Earlier hash versions of ours are tested in the crate.

use futures::future::join_all;
use sandbox::{
    hetzner::{Effect, Fault, NETWORK_ID, NewServer},
    manifests::*,
    *,
};
use serde_json::{Value, json};

use crate::{rollout::steps::*, support::*};

const ADOPTED: &str = "karpenter.hetzner.cloud/adopted";
const CLASS_VERSION: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash-version";
const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
const POOL_VERSION: &str = "karpenter.sh/nodepool-hash-version";

fn true_condition(kind: &str, reason: &str) -> Value {
    let since = format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24));
    json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": since})
}

/// A sandbox without a controller, with the class and the pool `web`.
async fn before_takeover(budget: &str) -> Sandbox {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.kubelets.configure(|settings| settings.unregistered_taint = false);
    let fleet = Fleet::new("web", 0).budget(budget);
    let go_stamp = json!({"metadata": {"annotations": {POOL_HASH: "6821555240594823858", POOL_VERSION: "v3"}}});
    fleet.pool(go_stamp).apply(&sandbox).await;
    sandbox
}

/// A server, its Node and its claim as paperclipinc leaves them. mikluko adds a hash of the class.
async fn inherit(sandbox: &Sandbox, name: &str, has_class_hash: bool, drift: Option<&str>) {
    let ownership = [
        ("karpenter.sh/managed-by", "karpenter"),
        ("karpenter.sh/cluster", CLUSTER_NAME),
        ("karpenter.sh/nodeclaim", name),
        (POOL, "web"),
    ];
    // Neither the class nor the claim's note agrees with this image.
    let image_id = sandbox.hetzner.image_id("ubuntu-22.04", false);
    let server = NewServer { image_id, networks: vec![NETWORK_ID], ..NewServer::named(name).labelled(&ownership) };
    let id = sandbox.hetzner.insert_server(server).unwrap().id;

    let labels = json!({
        POOL: "web",
        "karpenter.hetzner.cloud/hcloudnodeclass": "web",
        "karpenter.sh/capacity-type": "on-demand",
        "node.kubernetes.io/instance-type": "cx23",
        "topology.kubernetes.io/zone": "fsn1",
    });
    let class_stamp = if has_class_hash { json!({CLASS_HASH: "1450273690", CLASS_VERSION: "v1"}) } else { json!({}) };
    let annotations = class_stamp.with(json!({POOL_HASH: "6821555240594823858", POOL_VERSION: "v3"}));
    let metadata = |owner: &Value| {
        let kind = &owner["kind"];
        let name = owner.name();
        let uid = owner.uid();
        let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true});
        json!({"labels": labels, "annotations": annotations, "finalizers": ["karpenter.sh/termination"], "ownerReferences": [owner]})
    };
    let pool = existing(sandbox, "NodePool", "web").await;
    let claim = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": metadata(&pool).with(json!({"name": name})),
        "spec": pool["spec"]["template"]["spec"],
    });
    let claim = sandbox.create(claim).await;
    let reached =
        ["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready"].map(|it| true_condition(it, it));
    let conditions: Vec<Value> = reached.into_iter().chain(drift.map(|why| true_condition("Drifted", why))).collect();
    let noted_image = sandbox.hetzner.image_id("ubuntu-24.04", false).unwrap().to_string();
    let status = json!({"providerID": format!("hcloud://{id}"), "nodeName": name, "imageID": noted_image, "conditions": conditions});
    sandbox.patch_status("NodeClaim", name, json!({"status": status})).await;

    let joined = async || sandbox.get("Node", name).await.is_some_and(|node| node["spec"]["taints"][0].is_null());
    sandbox.wait_for(&format!("{name} to join"), joined).await;
    let progress = json!({"labels": {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}});
    sandbox.patch("Node", name, json!({"metadata": metadata(&claim).with(progress)})).await;
}

async fn adopted(sandbox: &Sandbox) -> Vec<Value> {
    let all_adopted = async || {
        let claims = sandbox.list("NodeClaim").await;
        claims.iter().all(|claim| claim.annotation(ADOPTED).is_some()).then_some(claims)
    };
    sandbox.wait_for("every claim to be adopted", all_adopted).await
}

#[tokio::test]
async fn taking_over_fifty_claims_only_labels_their_servers_and_the_next_edit_rolls_them() {
    let sandbox = before_takeover("100%").await;
    let old: Vec<String> = (0..50).map(|index| format!("web-go{index}")).collect();
    for batch in old.chunks(10) {
        join_all(batch.iter().enumerate().map(|(index, name)| inherit(&sandbox, name, index % 2 == 0, None))).await;
    }
    sandbox.scale("web", 5).await;
    running(&sandbox, "web", 5).await;

    let mut controller = sandbox.controller().envs(BRISK).start().await;
    for claim in adopted(&sandbox).await {
        assert_eq!([CLASS_VERSION, POOL_VERSION].map(|key| claim.annotation(key)), [Some("sha256-1"); 2]);
    }
    let has_id = |server: &hetzner::Server| server.labels.contains_key(CLUSTER_ID);
    sandbox.wait_for("the servers to be labelled", async || sandbox.hetzner.servers().iter().all(has_id)).await;
    controller.restart().await;
    listings(&sandbox, 3).await;
    settle(&sandbox, &controller).await;
    assert!(!adopted(&sandbox).await.iter().any(|claim| claim.is("Drifted")));
    assert_eq!(controller.metric("zimmerer_nodeclaims_adopted", &[]).await, 50.0);
    assert_only_labelled(&sandbox.hetzner.requests());
    assert_nothing_drained(&sandbox, &controller);

    revise(&sandbox, &["web"]).await;
    // They go in no particular order, so each wait is for any one of them.
    let old_claims = async || sandbox.list("NodeClaim").await.iter().filter(|it| it.name().contains("-go")).count();
    for left in (0..old.len()).rev() {
        sandbox.wait_for("another old claim to go", async || old_claims().await <= left).await;
    }
    running(&sandbox, "web", 5).await;
    assert_eq!((launched_servers(&sandbox, "web").len(), sandbox.hetzner.deleted().len()), (5, 50));
    assert!(sandbox.list("NodeClaim").await.iter().all(|claim| claim.annotation(ADOPTED).is_none()));
}

#[tokio::test]
async fn only_drift_by_hash_survives_adoption() {
    let sandbox = before_takeover("0").await;
    let by_hash = [("web-class", "NodeClassDrift"), ("web-pool", "NodePoolDrifted")];
    for (name, reason) in by_hash.into_iter().chain([("web-image", "ImageDrift")]) {
        inherit(&sandbox, name, true, Some(reason)).await;
    }
    let controller = sandbox.controller().envs(BRISK).start().await;
    adopted(&sandbox).await;
    undrifted(&sandbox, "web-image").await;

    sandbox.patch("NodePool", "web", budgets(json!([{"nodes": "100%"}]))).await;
    for (name, reason) in by_hash {
        event_on(&sandbox, name, "Drifted", reason).await;
        gone(&sandbox, name).await;
    }
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, "web-image").await;
}

#[tokio::test]
async fn a_claim_is_adopted_with_its_real_image_even_if_the_listing_missed_its_server() {
    let sandbox = before_takeover("100%").await;
    inherit(&sandbox, "web-missed", false, None).await;
    // Without this label the server is left out of the first listing.
    let id = server_id(&sandbox, "web-missed");
    sandbox.hetzner.remove_label(id, "karpenter.sh/cluster").unwrap();
    let listing = hetzner::Hold::new();
    sandbox.hetzner.inject(Fault::request("GET", "/servers", Effect::HoldAfter(listing.clone())).times(1));
    let controller = sandbox.controller().envs(BRISK).spawn().await;
    tokio::time::timeout(DEADLINE, listing.arrived()).await.expect("the servers are listed");
    sandbox.hetzner.set_label(id, "karpenter.sh/cluster", CLUSTER_NAME).unwrap();
    listing.release();

    let [claim] = adopted(&sandbox).await.try_into().unwrap();
    assert_eq!(claim["status"]["imageID"], sandbox.hetzner.server(id).unwrap().image_id.unwrap().to_string());
    listings(&sandbox, 3).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
}

#[tokio::test]
async fn an_edit_during_downtime_drifts_a_current_stamp_and_is_absorbed_by_an_unknown_one() {
    let (sandbox, mut controller) = start(&[]).await;
    let fleets = [Fleet::new("class", 3), Fleet::new("pool", 3), Fleet::new("unedited", 1)];
    let [of_class, of_pool, unedited] = launch(&sandbox, fleets.map(|fleet| fleet.budget("0"))).await;
    controller.kill();
    revise(&sandbox, &["class"]).await;
    sandbox.patch("NodePool", "pool", template_annotations(json!({"note": "new"}))).await;
    let schemes = [
        (of_class, "HCloudNodeClass", "class", CLASS_HASH, CLASS_VERSION, "NodeClassDrift"),
        (of_pool, "NodePool", "pool", POOL_HASH, POOL_VERSION, "NodePoolDrifted"),
    ];
    for (claims, _, _, hash, version, _) in &schemes {
        sandbox.patch("NodeClaim", &claims[1], annotated(version, Some("sha256-99"))).await;
        sandbox.patch("NodeClaim", &claims[2], annotated(hash, None)).await;
    }
    controller.restart().await;

    for (claims, kind, owner, hash, version, reason) in schemes {
        assert_eq!(drifted(&sandbox, &claims[0]).await.0, reason);
        assert_eq!(existing(&sandbox, "NodeClaim", &claims[0]).await.annotation(ADOPTED), None);
        for name in &claims[1..] {
            event_on(&sandbox, name, "Adopted", "unverified").await;
            let claim = existing(&sandbox, "NodeClaim", name).await;
            let agrees = async || existing(&sandbox, kind, owner).await.annotation(hash) == claim.annotation(hash);
            sandbox.wait_for(&format!("{name} to have the hash of its {kind}"), agrees).await;
            assert_eq!(claim.annotation(version), Some("sha256-1"));
            assert!(claim.annotation(ADOPTED).is_some());
        }
    }
    listings(&sandbox, 3).await;
    assert_eq!(sandbox.list("NodeClaim").await.iter().filter(|claim| claim.is("Drifted")).count(), 2);
    assert_eq!(existing(&sandbox, "NodeClaim", &unedited[0]).await.annotation(ADOPTED), None);
}
