//! Servers that have lost their claim, and claims that have lost their server.

use jiff::{SignedDuration, Timestamp};
use sandbox::{hetzner::*, manifests::*, *};
use serde_json::json;

use crate::{
    lifecycle::{all_gone, claim_that_is, lone_claim},
    support::*,
};

/// Adds a server that is labelled for a claim of this name, and returns its ID.
pub fn insert_orphan(sandbox: &Sandbox, name: &str, cluster: &str) -> i64 {
    let server = NewServer::named(name).labelled(&[
        ("karpenter.sh/managed-by", "karpenter"),
        ("karpenter.sh/cluster", cluster),
        ("karpenter.sh/nodepool", "web"),
        ("karpenter.sh/nodeclaim", name),
    ]);
    // In the network of the usual class, or it would drift once it had a claim.
    sandbox.hetzner.insert_server(NewServer { networks: vec![NETWORK_ID], ..server }).unwrap().id
}

#[tokio::test]
async fn only_this_clusters_orphans_are_deleted_and_only_after_the_grace_period() {
    let (sandbox, controller) = start(&[("ORPHAN_GRACE_PERIOD", "2s")]).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    insert_orphan(&sandbox, "neighbour", "another");
    sandbox.hetzner.insert_server(NewServer::named("database")).unwrap();
    let half_labelled = NewServer::named("control-plane").labelled(&[("karpenter.sh/cluster", CLUSTER_NAME)]);
    sandbox.hetzner.insert_server(half_labelled).unwrap();
    let appeared = Timestamp::now();
    let orphan = insert_orphan(&sandbox, "orphan", CLUSTER_NAME);

    sandbox.wait_for("the orphan to go", async || sandbox.hetzner.server(orphan).is_none()).await;
    listings(&sandbox, 2).await;
    let [deletion] = sandbox.hetzner.deleted().try_into().unwrap();
    assert!(deletion.time.duration_since(appeared) >= SignedDuration::from_secs(2));
    assert_eq!(sandbox.hetzner.servers().len(), 3);
    assert_eq!(controller.metric("zimmerer_orphans_deleted_total", &[]).await, 1.0);
}

#[tokio::test]
async fn a_lost_claim_costs_a_working_node_nothing_and_an_unjoined_server_goes_with_its_group() {
    let (sandbox, mut controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s")]).await;
    sandbox.kubelets.set_join(|server| if server.name == "unjoined" { Join::NeverRegisters } else { Join::Joins });
    fleet(&sandbox, "web", 1).await;
    let working = claim_that_is(&sandbox, "web", "Ready").await;
    sandbox.apply(class("spare")).await;
    sandbox.create(lone_claim("unjoined", "spare")).await;
    sandbox.wait_for("its server", async || sandbox.hetzner.server_named("unjoined").filter(Server::running)).await;
    controller.kill();
    for name in [working.name(), "unjoined"] {
        sandbox.patch("NodeClaim", name, json!({"metadata": {"finalizers": null}})).await;
        sandbox.delete("NodeClaim", name).await;
    }
    controller.restart().await;

    let successor = claim_that_is(&sandbox, "web", "Ready").await;
    assert_eq!(successor["status"]["providerID"], working["status"]["providerID"]);
    all_gone(&sandbox, "unjoined").await;
    sandbox.wait_for("its group to go", async || sandbox.hetzner.placement_groups().len() == 1).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 1));
}

#[tokio::test]
async fn a_server_deleted_by_hand_takes_its_claim_and_node_along_and_is_replaced() {
    let (sandbox, _controller) = start(&[]).await;
    // Otherwise the Node's deletion would be what ends the claim.
    sandbox.kubelets.configure(|settings| settings.deletes_nodes = false);
    fleet(&sandbox, "web", 1).await;
    let server = sandbox.hetzner.servers().remove(0);
    sandbox.hetzner.delete_server(server.id).unwrap();

    all_gone(&sandbox, &server.name).await;
    assert_ne!(claim_that_is(&sandbox, "web", "Ready").await.name(), server.name);
    running(&sandbox, "web", 1).await;
}

#[tokio::test]
async fn a_dedicated_server_and_a_restored_claim_of_another_clusters_server_are_left_alone_and_stall_nothing() {
    let (sandbox, mut controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s"), ("REJOIN_TIMEOUT", "1h")]).await;
    sandbox.kubelets.set_join(|server| if server.name == "restored" { Join::NeverRegisters } else { Join::Joins });
    fleet(&sandbox, "web", 1).await;
    let claim = claim_that_is(&sandbox, "web", "Ready").await;
    controller.kill();
    sandbox.kubelets.add_foreign_node("metal", 2, 4.0).await;
    sandbox.patch("Node", "metal", json!({"spec": {"providerID": "hrobot://321"}})).await;
    let theirs = insert_orphan(&sandbox, "restored", "another");
    let backup = json!({"metadata": {"name": "restored", "resourceVersion": null, "uid": null, "managedFields": null}});
    sandbox.create(claim.clone().with(backup)).await;
    let status = json!({"providerID": format!("hcloud://{theirs}"), "nodeName": "restored"});
    sandbox.patch_status("NodeClaim", "restored", json!({"status": claim["status"].clone().with(status)})).await;
    sandbox.hetzner.delete_server(sandbox.hetzner.server_named(claim.name()).unwrap().id).unwrap();
    sandbox.apply(deployment("guest", 1, "1500m", "1Gi").with(template_spec(json!({"nodeName": "metal"})))).await;
    controller.restart().await;

    all_gone(&sandbox, claim.name()).await;
    event(&sandbox, "ForeignServer", &format!("server {theirs} lacks this cluster's labels")).await;
    let runs_again = async || sandbox.ready_pods("web").await.iter().any(|pod| pod["spec"]["nodeName"] != claim.name());
    sandbox.wait_for("the pod to run again", runs_again).await;
    assert!(!sandbox.get("NodeClaim", "restored").await.unwrap().is_deleting());
    sandbox.delete("NodeClaim", "restored").await;
    sandbox.wait_for("the claim to go", async || sandbox.get("NodeClaim", "restored").await.is_none()).await;
    listings(&sandbox, 2).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));
    let path = format!("/servers/{theirs}");
    assert!(sandbox.hetzner.requests().iter().all(|it| it.method == "GET" || !it.path.starts_with(&path)));
    assert!(controller.proxy.writes().iter().all(|write| write.name() != "metal"));
    assert_eq!(sandbox.ready_pods("guest").await.len(), 1);
}

#[tokio::test]
async fn nothing_is_deleted_while_servers_cannot_be_read() {
    let (sandbox, controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s")]).await;
    fleet(&sandbox, "web", 1).await;
    let claim = claim_that_is(&sandbox, "web", "Ready").await;
    // A Ready Node would vouch for its server.
    sandbox.kubelets.set_ready(claim.name(), false).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    for effect in [Effect::error(503, "unavailable"), Effect::Html502, Effect::error(401, "unauthorized")] {
        sandbox.hetzner.inject(Fault::request("GET", "/servers/**", effect).times(2));
    }
    sandbox.hetzner.inject(Fault::request("GET", "/servers/**", Effect::error(500, "server_error")));
    let orphan = insert_orphan(&sandbox, "orphan", CLUSTER_NAME);
    listings(&sandbox, 8).await;
    assert!(sandbox.hetzner.deleted().is_empty());
    assert!(!controller.proxy.writes().iter().any(|write| write.method == "DELETE"));

    sandbox.hetzner.clear_faults();
    sandbox.wait_for("the orphan to go", async || sandbox.hetzner.server(orphan).is_none()).await;
    assert!(!sandbox.get("NodeClaim", claim.name()).await.unwrap().is_deleting());
}
