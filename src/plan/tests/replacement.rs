//! Which nodes are replaced after an edit, after a change to their server, and when they expire.

use sandbox::hetzner::FIREWALL_IDS;
use serde_json::json;

use crate::{
    api::{hash, labels, span},
    model::cloud::{Server, Unavailable},
    simulate::test_cluster::{MINUTE, TestCluster, budget},
};

#[test]
fn only_the_nodes_of_the_edited_class_are_replaced() {
    let mut cluster = TestCluster::running(2, "cx23");
    cluster.deploy("other", 1, "cx23");
    cluster.settle();
    let old = cluster.claims_of("web");
    cluster.edit_class("web", json!({"imageSelector": {"family": "debian", "version": "13"}}));
    cluster.settle();

    assert!(cluster.claims_of("web").iter().all(|name| !old.contains(name)));
    assert_eq!(cluster.running_pods("web").len(), 2);
    assert_eq!(cluster.launches_of("web"), 4);
    cluster.assert_kept("other");
    for name in cluster.snapshot().claims.keys() {
        assert_eq!(cluster.drift_of(name), None);
    }
}

#[test]
fn a_server_that_was_changed_by_hand_drifts_for_that_reason() {
    let reason_after = |change: fn(&mut Server)| {
        let mut cluster = TestCluster::empty();
        cluster.deploy("web", 1, "cx23");
        cluster.edit_class("web", json!({"firewallIDs": [FIREWALL_IDS[0]], "labels": {"team": "a"}}));
        cluster.settle();
        let name = cluster.only_claim_of("web");
        change(cluster.server_mut(&name));
        cluster.drift_of(&name).map(|cause| cause.reason)
    };
    assert_eq!(reason_after(|server| server.image = Some((99, server.created))).unwrap(), "ImageDrift");
    assert_eq!(reason_after(|server| server.server_type = "cx33".to_owned()).unwrap(), "ServerTypeDrift");
    assert_eq!(reason_after(|server| server.firewalls.clear()).unwrap(), "FirewallDrift");
    assert_eq!(reason_after(|server| server.labels.retain(|key, _| key != "team")).unwrap(), "LabelsDrift");
    assert_eq!(reason_after(|server| server.networks.clear()).unwrap(), "NetworkDrift");

    assert_eq!(reason_after(|server| server.firewalls.push(FIREWALL_IDS[1])), None);
    assert_eq!(reason_after(|server| server.labels.extend([("backup".to_owned(), "daily".to_owned())])), None);
    // Hetzner shows no image once the server's snapshot is deleted.
    assert_eq!(reason_after(|server| server.image = None), None);
}

#[test]
fn a_replacement_that_drifts_as_its_predecessor_had_is_not_replaced_in_turn() {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", 1, "cx23");
    cluster.edit_class("web", json!({"labels": {"team": "a"}}));
    cluster.settle();
    let first = cluster.only_claim_of("web");
    cluster.server_mut(&first).labels.remove("team");
    cluster.settle();
    let second = cluster.only_claim_of("web");
    assert_ne!(second, first);
    assert_eq!(cluster.running_pods("web").len(), 1);

    cluster.server_mut(&second).labels.remove("team");
    cluster.settle();
    cluster.assert_blocked(&second, "keeps changing servers");
    assert_eq!(cluster.launches_of("web"), 2);
}

#[test]
fn adopted_nodes_that_expire_together_outlast_a_stock_out_and_then_go_at_the_pace_of_the_budget() {
    let mut cluster = TestCluster::running(12, "cx23");
    cluster.patch("NodePool", "web", budget("1"));
    let old = cluster.claims_of("web");
    let now = cluster.snapshot().now;
    for name in &old {
        let claim = cluster.claim_mut(name);
        claim.spec.node.expire_after = serde_json::from_value(json!("1s")).unwrap();
        // This is how the Go providers leave a claim.
        let foreign_hash = [(hash::POOL.hash_key, "6821555240594823858"), (hash::POOL.version_key, "v3")];
        claim.metadata.annotations = Some(labels(foreign_hash));
    }
    let sold_out = Unavailable::Offering { server_type: "cx23".to_owned(), location: "fsn1".to_owned() };
    cluster.snapshot_mut().unavailable_offerings.insert(sold_out, span::after(now, 60 * MINUTE));

    cluster.settle();
    for name in &old {
        cluster.assert_blocked(name, "sold out (cx23 in fsn1)");
        assert!(cluster.snapshot().claims[name].is_adopted());
        assert_eq!(cluster.drift_of(name), None);
    }
    assert_eq!(cluster.evictions(), 0);
    assert_eq!(cluster.running_pods("web").len(), 12);
    assert_eq!(cluster.claims_of("web"), old);

    cluster.snapshot_mut().unavailable_offerings.clear();
    let remaining = |cluster: &TestCluster| cluster.claims_of("web").iter().filter(|name| old.contains(name)).count();
    // The first replacement is a canary, so it is the budget that paces those after it.
    for _ in 0..20 {
        cluster.tick();
    }
    assert!((1..=9).contains(&remaining(&cluster)), "{} remain", remaining(&cluster));
    assert_eq!(cluster.peak_claims, 13);

    cluster.patch("NodePool", "web", budget("100%"));
    cluster.settle();
    assert_eq!(remaining(&cluster), 0);
    assert_eq!(cluster.running_pods("web").len(), 12);
    for claim in cluster.snapshot().claims.values() {
        let spec = json!(claim.spec);
        assert!(spec["expireAfter"] == "720h" && spec["terminationGracePeriod"].is_null(), "{spec}");
    }
}
