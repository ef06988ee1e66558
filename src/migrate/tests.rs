//! What `adopt` decides about a fleet that cluster-autoscaler has left.

use sandbox::{Object, manifests::template_spec};
use serde_json::{Value, json};

use super::takeover::{self, GROUP};
use crate::{
    api::names::{annotation, label},
    model::cloud::Server,
    plan::provisioning,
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

fn set_minimum(cluster: &mut TestCluster, minimum: &str) {
    let pool = std::sync::Arc::make_mut(cluster.snapshot_mut().pools.get_mut("web").unwrap());
    pool.metadata.annotations.get_or_insert_default().insert(annotation::MIN_NODES.to_owned(), minimum.to_owned());
}

#[test]
fn a_minimum_size_counts_the_groups_nodes_before_they_are_adopted() {
    for (minimum, launches) in [("3", 0), ("5", 2)] {
        let (mut cluster, _) = left_by_autoscaler();
        let group = json!({"spec": {"template": {"metadata": {"labels": {GROUP: "web"}}}}});
        cluster.patch("NodePool", "web", group);
        set_minimum(&mut cluster, minimum);
        assert_eq!(provisioning::plan(cluster.snapshot()).claims.len(), launches);
    }
}

#[test]
fn consolidation_stops_at_the_minimum_size() {
    let mut cluster = TestCluster::running(4, "cx23");
    let small = json!({"name": "main", "resources": {"requests": {"cpu": "100m"}}});
    cluster.scale("web", 0);
    cluster.patch("Deployment", "web", template_spec(json!({"containers": [small]})));
    cluster.scale("web", 8);
    cluster.patch("NodePool", "web", disruption_settings(json!({"consolidateAfter": "0s"})));
    set_minimum(&mut cluster, "2");
    cluster.run_for(std::time::Duration::from_secs(3 * 3600));
    assert_eq!((cluster.claims_of("web").len(), cluster.launches_of("web")), (2, 4));
}
