//! What the request to create a server carries.

use std::collections::BTreeMap;

use super::*;
use crate::{
    classes::{secret, secret_ref},
    lifecycle::{all_gone, lone_claim},
};

#[tokio::test]
async fn the_claim_is_stamped_before_the_launch_and_the_server_has_all_that_its_class_asks_for() {
    let (sandbox, controller) = start(&[]).await;
    let hold = hold_create(&sandbox, Effect::HoldBefore);
    let spec = json!({
        "labels": {"team": "search"},
        "firewallIDs": FIREWALL_IDS,
        "sshKeyIDs": SSH_KEY_IDS,
        "enablePublicIPv4": false,
        "placementGroupStrategy": "none",
        "userDataSecretRef": secret_ref("join"),
    });
    sandbox.apply(secret("join", "#cloud-config\n# hush")).await;
    sandbox.apply(class_with("web", spec)).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(one_per_node("web", 1)).await;

    let name = held_create(&sandbox, &hold).await;
    let claim = sandbox.get("NodeClaim", &name).await.unwrap();
    let class = sandbox.list("HCloudNodeClass").await.remove(0);
    let hash = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
    assert_eq!(claim.annotation(hash).unwrap(), class.annotation(hash).unwrap());
    assert_eq!(claim.annotation(&format!("{hash}-version")), Some("sha256-1"));
    assert_eq!(claim["metadata"]["finalizers"], json!(["karpenter.sh/termination"]));
    hold.release();
    running(&sandbox, "web", 1).await;

    let server = sandbox.hetzner.server_named(&name).unwrap();
    let labels = json!({
        "team": "search",
        "karpenter.sh/managed-by": "karpenter",
        "karpenter.sh/cluster": CLUSTER_NAME,
        CLUSTER_ID: sandbox.get("Namespace", "kube-system").await.unwrap().uid(),
        "karpenter.sh/nodepool": "web",
        "karpenter.sh/nodeclaim": name,
    });
    assert_eq!(json!(server.labels), labels);
    assert_eq!((server.firewalls, server.ssh_keys), (FIREWALL_IDS.to_vec(), SSH_KEY_IDS.to_vec()));
    assert_eq!(Vec::from_iter(server.networks.iter().map(|it| it.network)), [NETWORK_ID]);
    assert_eq!((server.ipv4, server.ipv6, server.placement_group), (None, true, None));
    assert_eq!(server.image_id, sandbox.hetzner.image_id("ubuntu-24.04", false));
    assert_eq!(server.user_data.as_deref(), Some("#cloud-config\n# hush"));
    assert!(!controller.logs().contains("hush"));
}

#[tokio::test]
async fn a_claim_written_by_a_user_gets_the_server_it_asks_for_but_never_a_foreign_one() {
    let (sandbox, _controller) = start(&[]).await;
    let foreign = sandbox.hetzner.insert_server(NewServer::named("taken")).unwrap();
    sandbox.apply(class("web")).await;
    let arm = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]});
    let spec = json!({"requirements": [arm], "resources": {"requests": {"cpu": "3"}}});
    sandbox.create(lone_claim("mine", "web").with(json!({"spec": spec}))).await;
    sandbox.create(lone_claim("taken", "web")).await;

    event(&sandbox, "NameTaken", "has its name").await;
    sandbox.wait_for("the refused claim to go", async || sandbox.get("NodeClaim", "taken").await.is_none()).await;
    sandbox
        .wait_for("a ready claim", async || sandbox.get("NodeClaim", "mine").await.filter(|it| it.is("Ready")))
        .await;
    let types = BTreeMap::from_iter(sandbox.hetzner.servers().into_iter().map(|it| (it.name, it.server_type)));
    assert_eq!(json!(types), json!({"mine": "cax21", "taken": foreign.server_type}));
    sandbox.delete("NodeClaim", "mine").await;
    all_gone(&sandbox, "mine").await;
    assert_eq!(sandbox.hetzner.deleted().len(), 1);
}
