//! Losing every claim, or the sight of servers and Nodes, costs a working fleet nothing.

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::{Value, json};

use crate::{
    garbage_collection::insert_orphan,
    lifecycle::{claims_in, with_reason},
    rollout::steps::existing,
    support::*,
};

const NODES: usize = 4;
const NO_GRACE: (&str, &str) = ("ORPHAN_GRACE_PERIOD", "0s");

async fn apply_specs(sandbox: &Sandbox) {
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.apply(steady_pool("fixed").with(json!({"spec": {"replicas": 2}}))).await;
    for name in ["web", "fixed"] {
        sandbox.apply(class(name)).await;
    }
}

/// Two nodes with pods, and two of a static pool, of which one has turned NotReady. Returns the static ones' claims.
async fn mixed_fleet(sandbox: &Sandbox) -> Vec<Value> {
    apply_specs(sandbox).await;
    sandbox.apply(one_per_node("web", 2)).await;
    running(sandbox, "web", 2).await;
    assert_whole(sandbox).await;
    let fixed = claims_in(sandbox, "fixed").await;
    sandbox.kubelets.set_ready(fixed[0].name(), false).await;
    fixed
}

/// Every server has an initialized claim that has not drifted, and no server has come or gone.
async fn assert_whole(sandbox: &Sandbox) {
    let is_whole = async || {
        let claims = sandbox.list("NodeClaim").await;
        let is_settled = |claim: &&Value| {
            let is_stamped = claim.annotation("karpenter.hetzner.cloud/hcloudnodeclass-hash").is_some();
            claim.is("Initialized") && is_stamped && !claim.is_deleting()
        };
        claims.iter().filter(is_settled).count() >= NODES
    };
    sandbox.wait_for("a claim for every server", is_whole).await;
    listings(sandbox, 3).await;
    let claims = sandbox.list("NodeClaim").await;
    assert_eq!((claims.len(), sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (NODES, NODES, 0));
    for claim in claims {
        let server = sandbox.hetzner.server_named(claim.name()).unwrap();
        assert_eq!(claim["status"]["providerID"], format!("hcloud://{}", server.id));
        assert!(!claim.is("Drifted") && !claim.is_deleting(), "{claim}");
    }
}

/// Removes an object as if it had never been stored.
async fn wipe(sandbox: &Sandbox, kind: &str, name: &str) {
    sandbox.patch(kind, name, json!({"metadata": {"finalizers": null}})).await;
    sandbox.delete(kind, name).await;
}

async fn wipe_claims(sandbox: &Sandbox) {
    for claim in sandbox.list("NodeClaim").await {
        wipe(sandbox, "NodeClaim", claim.name()).await;
    }
}

async fn delete_crds(sandbox: &Sandbox, crds: &[&str]) {
    sandbox.kubectl(&[&["delete", "crd"], crds].concat()).await;
}

async fn install_crds(sandbox: &Sandbox, crds: &[&str]) {
    for crd in crds {
        sandbox.kubectl(&["create", "-f", &format!("{}/crds/{crd}.yaml", env!("CARGO_MANIFEST_DIR"))]).await;
    }
    for kind in ["HCloudNodeClass", "NodePool", "NodeClaim"] {
        sandbox.wait_for(&format!("{kind} to be served"), async || sandbox.try_list(kind).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_fleet_survives_restores_without_claims_with_older_claims_and_without_nodes() {
    let (sandbox, mut controller) = start(&[NO_GRACE]).await;
    let fixed = mixed_fleet(&sandbox).await;
    let backup = sandbox.list("NodeClaim").await;

    controller.kill();
    wipe_claims(&sandbox).await;
    for claim in backup.iter().step_by(2) {
        sandbox.patch("Node", claim.name(), json!({"metadata": {"finalizers": null}})).await;
    }
    controller.restart().await;
    assert_whole(&sandbox).await;
    let is_held = |node: &Value| node["metadata"]["finalizers"][0].is_string();
    sandbox.wait_for("the Nodes' finalizers", async || sandbox.list("Node").await.iter().all(is_held)).await;

    // They come back without their status. Half name a pool by a UID that is no more, so Kubernetes deletes them.
    controller.kill();
    wipe_claims(&sandbox).await;
    for (index, claim) in backup.into_iter().enumerate() {
        let stored = json!({"uid": null, "resourceVersion": null, "managedFields": null});
        let mut copy = claim.with(json!({"metadata": stored, "status": null}));
        if index % 2 == 1 {
            copy["metadata"]["ownerReferences"][0]["uid"] = json!("00000000-0000-0000-0000-000000000000");
            // As if the Node had registered anew, on a server from before the backup.
            sandbox
                .patch("Node", copy.name(), json!({"metadata": {"labels": {"karpenter.sh/registered": null}}}))
                .await;
            let id = sandbox.hetzner.server_named(copy.name()).unwrap().id;
            sandbox.hetzner.set_created(id, jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)).unwrap();
        }
        sandbox.create(copy).await;
    }
    controller.restart().await;
    assert_whole(&sandbox).await;

    controller.kill();
    wipe_claims(&sandbox).await;
    for claim in &fixed {
        wipe(&sandbox, "Node", claim.name()).await;
    }
    controller.set_env("ORPHAN_GRACE_PERIOD", "10m");
    controller.restart().await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    listings(&sandbox, 2).await;
    for claim in &fixed {
        sandbox.kubelets.rejoin(claim.name());
    }
    let is_back = async || sandbox.get("Node", fixed[0].name()).await.is_some();
    sandbox.wait_for("the Node to register again", is_back).await;
    sandbox.kubelets.set_ready(fixed[0].name(), true).await;
    assert_whole(&sandbox).await;
}

#[tokio::test]
async fn a_fleet_survives_the_deletion_of_every_crd_of_the_pools_crd_and_of_the_claims_crd() {
    let (sandbox, mut controller) = start(&[NO_GRACE]).await;
    mixed_fleet(&sandbox).await;
    let crds = ["hcloudnodeclasses.karpenter.hetzner.cloud", "nodeclaims.karpenter.sh", "nodepools.karpenter.sh"];

    // The cache keeps the pools, as it does if their watch breaks first.
    controller.proxy.freeze("nodepools");
    // A class that is deleted while in use stays for its pools, but must not for those that only the cache has.
    sandbox.delete("HCloudNodeClass", "web").await;
    let is_kept = async || {
        existing(&sandbox, "HCloudNodeClass", "web")
            .await
            .annotation("karpenter.hetzner.cloud/deleted-in-use")
            .is_some()
    };
    sandbox.wait_for("the class to be kept for its claims", is_kept).await;
    delete_crds(&sandbox, &crds).await;
    install_crds(&sandbox, &crds).await;
    listings(&sandbox, 2).await;
    assert!(sandbox.list("NodeClaim").await.is_empty());
    controller.proxy.thaw("nodepools");
    apply_specs(&sandbox).await;
    assert_whole(&sandbox).await;

    // Only the pools' CRD goes, while the controller is down.
    controller.kill();
    delete_crds(&sandbox, &crds[2..]).await;
    // Kubernetes does the same, once it has noticed that their owners are gone.
    for claim in sandbox.list("NodeClaim").await {
        sandbox.delete("NodeClaim", claim.name()).await;
    }
    install_crds(&sandbox, &crds[2..]).await;
    controller.restart().await;
    sandbox.wait_for("the claims to go", async || sandbox.list("NodeClaim").await.is_empty()).await;
    apply_specs(&sandbox).await;
    assert_whole(&sandbox).await;

    // Only the claims' CRD goes, while a Node is tainted as it is when its replacement boots.
    let tainted = claims_in(&sandbox, "web").await.remove(0);
    let taints = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    sandbox.patch("Node", tainted.name(), json!({"spec": {"taints": taints}})).await;
    let new_claims = || controller.logs().matches("made a new claim").count();
    let earlier = new_claims();
    delete_crds(&sandbox, &crds[1..2]).await;
    listings(&sandbox, 2).await;
    install_crds(&sandbox, &crds[1..2]).await;
    sandbox.wait_for("a new claim", async || new_claims() > earlier).await;
    assert_whole(&sandbox).await;
    with_reason(&sandbox, ("NodeClaim", tainted.name()), "Ready", "Ready").await;
}

#[tokio::test]
async fn a_failed_partial_or_stale_listing_deletes_nothing() {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.kubelets.set_join(|it| if it.name.starts_with("filler") { Join::NeverRegisters } else { Join::Joins });
    // They push the fleet onto the second page.
    for number in 0..50 {
        let filler = insert_orphan(&sandbox, &format!("filler-{number}"), CLUSTER_NAME);
        sandbox.hetzner.set_protected(filler, true).unwrap();
    }
    let settings = [NO_GRACE, ("INVENTORY_INTERVAL", "200ms"), ("LOG_LEVEL", "error")];
    let mut controller = sandbox.controller().envs(BRISK).envs(&settings).start().await;
    fleet(&sandbox, "web", 2).await;
    // A Ready Node would vouch for its server.
    for claim in claims_in(&sandbox, "web").await {
        sandbox.kubelets.set_ready(claim.name(), false).await;
    }

    let listing = |effect| Fault::request("GET", "/servers", effect);
    for (fault, page) in [
        (listing(Effect::error(500, "server_error")).probability(0.5, 1), "2"),
        (listing(Effect::ShiftPage(1)), "2"),
        (listing(Effect::reply(200, json!({"servers": []}))), "1"),
        (listing(Effect::reply(200, json!({"servers": [{"id": 1}]}))), "1"),
        (listing(Effect::reply(200, "{}")), "1"),
        (listing(Effect::reply(200, "")), "1"),
    ] {
        let before = sandbox.hetzner.request_count();
        sandbox.hetzner.inject(fault);
        let is_struck = |request: &&Request| request.fault.is_some() && request.param("page") == Some(page);
        let struck = || sandbox.hetzner.requests()[before..].iter().filter(is_struck).count();
        sandbox.wait_for("two listings to be struck", async || struck() >= 2).await;
        sandbox.hetzner.clear_faults();
    }

    // A server whose Node the watch has not delivered, and which then turns out to be ours.
    controller.proxy.freeze("nodes");
    let unseen = insert_orphan(&sandbox, "unseen", "another");
    sandbox.wait_for("its Node", async || sandbox.get("Node", "unseen").await).await;
    sandbox.hetzner.set_label(unseen, "karpenter.sh/cluster", CLUSTER_NAME).unwrap();
    sandbox.wait_for("its claim", async || sandbox.get("NodeClaim", "unseen").await).await;
    controller.proxy.thaw("nodes");

    let refusals = ["nodes", "nodeclaims"]
        .map(|kind| controller.proxy.reject(500, move |it| it.is("GET", kind) && it.query.contains("limit=100")));
    controller.respawn();
    sandbox.wait_for("the lists to fail twice", async || refusals.iter().all(|it| it.hits() >= 2)).await;
    assert_eq!(controller.probe("/readyz").await, 503);
    for refusal in &refusals {
        refusal.lift();
    }
    controller.ready().await;
    listings(&sandbox, 4).await;

    assert!(!controller.proxy.writes().iter().any(|write| write.method == "DELETE"));
    assert!(!sandbox.list("NodeClaim").await.iter().any(|claim| claim.is("Drifted")));
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));
}
