//! Each call of `as_a_test` has a runtime of its own, as a test does.

use sandbox::manifests::{deployment, disruption_budget};
use sandbox::{Object, Sandbox};
use serde_json::{Value, json};

use crate::{add_server, ready_pods};

/// Spelled differently from the other tests' path, so that they get none of these API servers.
const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/../sandbox/stand-in");

/// Returns what tells the API server that `work` met from any other.
fn as_a_test(work: impl AsyncFnOnce(&Sandbox)) -> String {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let sandbox = Sandbox::start(STAND_IN).await;
        let identity = sandbox.get("Namespace", "default").await.unwrap().uid().to_owned();
        work(&sandbox).await;
        identity
    })
}

async fn assert_empty(sandbox: &Sandbox) {
    for kind in ["Node", "CSINode", "Pod", "Deployment", "ReplicaSet", "PodDisruptionBudget", "NodeClaim", "Event"] {
        assert_eq!(sandbox.list(kind).await, Vec::<Value>::new());
    }
    // Informers start from the caches.
    for path in ["/api/v1/pods", "/api/v1/nodes", "/apis/karpenter.sh/v1/nodeclaims"] {
        let cached = sandbox.kubectl(&["get", "--raw", &format!("{path}?resourceVersion=0")]).await;
        assert!(cached.contains(r#""items":[]"#), "{cached}");
    }
}

#[test]
fn an_api_server_is_handed_on_empty_and_never_after_a_change_that_could_last() {
    let fill = async |sandbox: &Sandbox| {
        assert_empty(sandbox).await;
        add_server(sandbox, "worker");
        let metadata = json!({"name": "held", "finalizers": ["example.com/hold"]});
        sandbox.create(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata})).await;
        sandbox.create(deployment("web", 2, "100m", "64Mi")).await;
        sandbox.create(disruption_budget("web", 2)).await;
        ready_pods(sandbox, "web", 2).await;
    };
    let first = as_a_test(fill);
    let second = as_a_test(async |sandbox| {
        fill(sandbox).await;
        sandbox.patch("Namespace", "default", json!({"metadata": {"labels": {"edited": "true"}}})).await;
    });
    assert_eq!(second, first);

    let third = as_a_test(async |sandbox| {
        assert_eq!(sandbox.get("Namespace", "default").await.unwrap().label("edited"), None);
        sandbox.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "brief"}})).await;
        sandbox.delete("LimitRange", "brief").await;
    });
    assert_ne!(third, second);
    assert_ne!(as_a_test(assert_empty), third);
}
