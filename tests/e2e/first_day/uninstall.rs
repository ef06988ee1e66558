//! `zimmerer uninstall`

use super::*;

/// Two nodes of a pool and a server of someone else's, with the controller stopped once it has been refused.
async fn installed() -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::builder().binary(BINARY).start().await.unwrap();
    let controller = sandbox.controller().envs(BRISK).unset("DISABLE_LEADER_ELECTION");
    let lease = [("LEADER_ELECTION_NAMESPACE", "kube-system"), ("LEADER_ELECTION_LEASE_DURATION", "60s")];
    let controller = controller.envs(&lease).start().await;
    let nodes = Fleet::new("web", 2).launch(&sandbox).await;
    sandbox.hetzner.insert_server(NewServer::named("theirs")).unwrap();
    refuses(&sandbox, &["--keep-servers"], "holds the Lease").await;
    controller.terminate().await;
    refuses(&sandbox, &["--keep-servers", "--cluster-name=other"], "check CLUSTER_NAME").await;
    (sandbox, nodes)
}

async fn refuses(sandbox: &Sandbox, options: &[&str], cause: &str) {
    let ran = zimmerer(sandbox, &[&["uninstall", "--confirm"], options].concat()).await;
    assert!(ran.code == 1 && ran.error.contains(cause), "{}{}", ran.out, ran.error);
    assert_eq!(sandbox.list("NodeClaim").await.len(), 2);
}

async fn uninstall(sandbox: &Sandbox, option: &str) {
    // The second run finds nothing left to do.
    for _ in 0..2 {
        let ran = zimmerer(sandbox, &["uninstall", "--confirm", option]).await;
        assert_eq!(ran.code, 0, "{}", ran.error);
        sandbox.wait_for("the CRDs to go", async || sandbox.list("CustomResourceDefinition").await.is_empty()).await;
    }
    assert!(sandbox.get("Lease", "kube-system/karpenter-leader-election").await.is_none());
}

#[tokio::test]
async fn every_server_can_be_released_with_its_node_and_its_pods() {
    let (sandbox, nodes) = installed().await;
    let before = sandbox.hetzner.request_count();
    let preview = zimmerer(&sandbox, &["uninstall", "--keep-servers"]).await;
    assert!(preview.out.contains("2 servers would be released"), "{}{}", preview.out, preview.error);
    assert!(sandbox.hetzner.requests()[before..].iter().all(|request| request.method == "GET"));

    sandbox.hetzner.inject(Fault::request("PUT", "/servers/*", Effect::error(403, "forbidden")).after(1).times(1));
    refuses(&sandbox, &["--keep-servers"], "running the command again is safe").await;
    uninstall(&sandbox, "--keep-servers").await;
    for name in nodes {
        let node = existing(&sandbox, "Node", &name).await;
        assert!(node["metadata"]["finalizers"].is_null() && node.label("karpenter.sh/nodepool").is_none(), "{node}");
        assert!(node["metadata"]["ownerReferences"].is_null());
        assert!(sandbox.hetzner.server_named(&name).unwrap().labels.is_empty());
    }
    assert_eq!(sandbox.ready_pods("web").await.len(), 2);
}

#[tokio::test]
async fn drained_servers_can_be_deleted_with_all_else_that_zimmerer_made() {
    let (sandbox, nodes) = installed().await;
    refuses(&sandbox, &["--delete-servers"], "still runs pods").await;
    sandbox.scale("web", 0).await;
    sandbox.wait_for("the pods to go", async || sandbox.list("Pod").await.is_empty()).await;
    assert_eq!(sandbox.hetzner.placement_groups().len(), 1);
    uninstall(&sandbox, "--delete-servers").await;
    assert_eq!(Vec::from_iter(sandbox.hetzner.servers().into_iter().map(|server| server.name)), ["theirs"]);
    assert!(sandbox.hetzner.placement_groups().is_empty());
    for name in nodes {
        assert!(sandbox.get("Node", &name).await.is_none());
    }
}
