//! What `adopt` decides about a fleet that cluster-autoscaler has left.

use sandbox::{Object, manifests::template_spec};
use serde_json::{Value, json};

use super::takeover::{self, GROUP};
use crate::{
    api::names::label,
    model::cloud::Server,
    simulate::test_cluster::{TestCluster, disruption_settings},
};

/// Three empty nodes of the group `web`, their long-lived servers, and a pool `web` that has no claims.
fn left_by_autoscaler() -> (TestCluster, Vec<Server>) {
    let mut cluster = TestCluster::running(3, "cx23");
    cluster.scale("web", 0);
    let mut servers = Vec::new();
    for name in cluster.claims_of("web") {
        let mut server = cluster.server(&name).clone();
        server.labels = [(GROUP.to_owned(), "web".to_owned())].into();
        server.created -= jiff::SignedDuration::from_hours(2000);
        cluster.node_mut(&name).labels.remove(label::POOL);
        cluster.snapshot_mut().claims.remove(&name);
        cluster.snapshot_mut().servers.remove(&server.id);
        servers.push(server);
    }
    (cluster, servers)
}

#[test]
fn a_server_is_skipped_if_its_pool_would_disrupt_it_at_once() {
    for (expire_after, consolidate_after, taints, action, note) in [
        ("Never", "0s", Value::Null, "Skip", "consolidated"),
        ("10m", "Never", Value::Null, "Skip", "expire"),
        ("Never", "Never", json!([{"key": "gpu", "effect": "NoExecute"}]), "Skip", "evict"),
        ("720h", "Never", Value::Null, "Adopt", "it expires"),
        ("Never", "10m", Value::Null, "Adopt", "it is empty"),
    ] {
        let (mut cluster, servers) = left_by_autoscaler();
        let template = template_spec(json!({"expireAfter": expire_after, "taints": taints}));
        let consolidation = disruption_settings(json!({"consolidateAfter": consolidate_after}));
        cluster.patch("NodePool", "web", template.with(consolidation));

        let decisions = takeover::adopt(cluster.snapshot(), &servers);
        assert_eq!(decisions.len(), 3);
        for decision in decisions {
            let printed = json!(decision);
            assert!(printed["action"] == action && printed["notes"].to_string().contains(note), "{printed}");
        }
    }
}
