//! `zimmerer run --dry-run`

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{garbage_collection::insert_orphan, support::*};

async fn told(sandbox: &Sandbox, dry: &Controller, message: &str) -> Value {
    let says_it = |record: &Value| record["message"].as_str().is_some_and(|said| said.starts_with(message));
    sandbox.wait_for(message, async || dry.log_records().into_iter().find(says_it)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_tells_what_it_would_do_and_writes_nothing() {
    let (sandbox, real) = start(&[]).await;
    let dry_run = || sandbox.controller().envs(BRISK).env("DRY_RUN", "true");
    // With an election, the leader fence would open as soon as the Lease was won.
    let beside = dry_run().env("DISABLE_LEADER_ELECTION", "false").start().await;
    for name in ["drifting", "idle", "taken"] {
        sandbox.apply(class(name)).await;
        sandbox.apply(steady_pool(name).with(only_types(&["cx23"]))).await;
        sandbox.apply(one_per_node(name, 1)).await;
    }
    for name in ["drifting", "idle", "taken"] {
        running(&sandbox, name, 1).await;
    }
    real.terminate().await;
    assert!(beside.terminate().await.success());
    assert!(beside.logs().contains("nothing was changed") && beside.proxy.writes().is_empty());

    let claims = sandbox.list("NodeClaim").await;
    let claim = |pool: &str| claims.iter().map(|claim| claim.name()).find(|name| name.starts_with(pool)).unwrap();
    sandbox.patch("HCloudNodeClass", "drifting", json!({"spec": {"revision": "2"}})).await;
    sandbox.patch("NodePool", "idle", json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
    sandbox.scale("idle", 0).await;
    let unstamped = json!({"metadata": {"annotations": {"karpenter.hetzner.cloud/hcloudnodeclass-hash": null}}});
    sandbox.patch("NodeClaim", claim("taken"), unstamped).await;
    sandbox.patch_status("NodeClaim", claim("taken"), json!({"status": {"imageID": "987654"}})).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    let orphan = insert_orphan(&sandbox, "orphan", CLUSTER_NAME);
    let asked = sandbox.hetzner.request_count();

    let dry = dry_run().env("ORPHAN_GRACE_PERIOD", "0s").start().await;
    sandbox.apply(class("new")).await;
    sandbox.apply(steady_pool("new").with(only_types(&["cx33"]))).await;
    sandbox.apply(one_per_node("new", 1)).await;
    sandbox.apply(pod("huge", "500", "1Gi")).await;

    let launch = told(&sandbox, &dry, "would order 1 x cx33 in fsn1").await;
    assert_eq!(launch["hourly_cost"], 0.0144, "{launch}");
    let replacement = told(&sandbox, &dry, &format!("would replace {}", claim("drifting"))).await;
    assert!(replacement["cause"].as_str().unwrap().starts_with("NodeClassDrift: revision"), "{replacement}");
    told(&sandbox, &dry, "would order 1 x cx23 in fsn1").await;
    assert_eq!(told(&sandbox, &dry, &format!("would remove {}", claim("idle"))).await["cause"], "Empty");
    told(&sandbox, &dry, &format!("would adopt {}", claim("taken"))).await;
    told(&sandbox, &dry, &format!("would collect server {orphan} (orphan)")).await;
    told(&sandbox, &dry, "would leave pending 1 x pod like default/huge").await;
    sandbox.scale("new", 0).await;
    told(&sandbox, &dry, "would no longer order 1 x cx33").await;
    sandbox.delete("NodeClaim", claim("drifting")).await;
    let removal = told(&sandbox, &dry, &format!("would remove {}", claim("drifting"))).await;
    assert!(removal["cause"].as_str().unwrap().contains("has been deleted"), "{removal}");
    listings(&sandbox, 3).await;
    assert!(dry.terminate().await.success());

    let logs = dry.logs();
    assert_eq!(logs.matches("would adopt").count(), 1, "{logs}");
    assert!(!logs.contains(&format!("would replace {}", claim("taken"))), "{logs}");
    assert!(!dry.proxy.requests().is_empty() && dry.proxy.writes().is_empty(), "{:?}", dry.proxy.writes());
    let requests = &sandbox.hetzner.requests()[asked..];
    assert!(requests.iter().all(|request| request.method == "GET"));
    assert_eq!(requests.iter().filter(|request| request.path == "/images").count(), 4, "one check for each class");
    assert_eq!(sandbox.get("HCloudNodeClass", "new").await.unwrap()["status"], json!({"observedGeneration": -1}));
}
