//! Which nodes are removed or replaced to save money, and everything that forbids it.

use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use crate::{
    api::{
        Meta,
        names::{annotation, label},
    },
    simulate::test_cluster::{MINUTE, TestCluster, budget, disruption_settings, only_types},
};

/// Both hold one pod, and the cx23 costs 70% less.
const EXPENSIVE_AND_CHEAP: &[&str] = &["cpx22", "cx23"];

/// One cpx22, where a cx23 would do.
fn oversized() -> TestCluster {
    TestCluster::running(1, "cpx22")
}

/// Lets the pool consolidate at once, with these types to choose from.
fn allow_consolidation(cluster: &mut TestCluster, pool: &str, server_types: &[&str]) {
    let at_once = disruption_settings(json!({"consolidateAfter": "0s"}));
    cluster.patch("NodePool", pool, only_types(server_types).with(at_once));
}

fn consolidate(cluster: &mut TestCluster, server_types: &[&str]) {
    allow_consolidation(cluster, "web", server_types);
    cluster.settle();
}

#[track_caller]
fn assert_replaced_by_the_cheap_type(cluster: &TestCluster) {
    assert_eq!(cluster.types_of("web"), ["cx23"]);
    assert_eq!(cluster.running_pods("web").len(), 1);
}

/// Asserts that `cause` holds the oversized node, and that the node is replaced after `lift`.
#[track_caller]
fn assert_held_until(mut cluster: TestCluster, cause: &str, lift: impl FnOnce(&mut TestCluster)) {
    consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
    cluster.assert_kept("web");
    cluster.assert_blocked(&cluster.only_claim_of("web"), cause);

    lift(&mut cluster);
    cluster.settle();
    assert_replaced_by_the_cheap_type(&cluster);
}

fn forget_price(cluster: &mut TestCluster, claim: &str) {
    let annotations = cluster.claim_mut(claim).metadata.annotations.as_mut().unwrap();
    annotations.remove(annotation::HOURLY_PRICE).unwrap();
}

/// Runs until a node of `web` is marked for disruption, and returns the reasons of all that are.
fn first_disruption(cluster: &mut TestCluster) -> Vec<String> {
    for _ in 0..10 {
        cluster.tick();
        let reasons = cluster.disruption_reasons("web");
        if !reasons.is_empty() {
            return reasons;
        }
    }
    panic!("no node is disrupted");
}

#[test]
fn the_policy_and_consolidate_after_decide_whether_an_underutilized_node_is_replaced() {
    let after_edit = |policy: &str, wait: &str| {
        let mut cluster = oversized();
        let settings = disruption_settings(json!({"consolidationPolicy": policy, "consolidateAfter": wait}));
        cluster.patch("NodePool", "web", only_types(EXPENSIVE_AND_CHEAP).with(settings));
        cluster.settle();
        cluster
    };
    after_edit("WhenEmpty", "0s").assert_kept("web");
    after_edit("WhenEmptyOrUnderutilized", "Never").assert_kept("web");
    after_edit("WhenEmptyOrUnderutilized", "1h").assert_kept("web");
    assert_replaced_by_the_cheap_type(&after_edit("WhenEmptyOrUnderutilized", "1s"));
    assert_replaced_by_the_cheap_type(&after_edit("Balanced", "0s"));
}

#[test]
fn an_annotation_on_a_pod_holds_its_node_until_it_is_removed() {
    for (key, value) in [(annotation::SAFE_TO_EVICT, "false"), (annotation::DO_NOT_DISRUPT, "true")] {
        let mut cluster = oversized();
        cluster.patch("Deployment", "web", template_annotations(json!({key: value})));
        assert_held_until(cluster, key, |cluster| {
            cluster.patch("Deployment", "web", template_annotations(json!({key: null})));
        });
    }
}

#[test]
fn a_pod_without_a_controller_holds_its_node_until_it_is_marked_safe_to_evict() {
    let mut cluster = oversized();
    cluster.apply(pod("lone", "100m", "10Mi"));
    assert_held_until(cluster, "pod default/lone has no controller", |cluster| {
        cluster.patch("Pod", "lone", json!({"metadata": {"annotations": {annotation::SAFE_TO_EVICT: "true"}}}));
    });
}

#[test]
fn a_pod_disruption_budget_holds_a_node_until_it_allows_an_eviction() {
    let allowing = |evictions: u32| {
        let status = json!({"disruptionsAllowed": evictions, "currentHealthy": 1, "desiredHealthy": 1 - evictions, "expectedPods": 1});
        disruption_budget("web", 1 - evictions).with(json!({"status": status}))
    };
    let mut cluster = oversized();
    cluster.apply(allowing(0));
    assert_held_until(cluster, "PodDisruptionBudget", |cluster| cluster.apply(allowing(1)));
}

#[test]
fn a_budget_of_zero_holds_a_node_only_if_it_names_the_reason() {
    let none_for = |reasons: Value| disruption_settings(json!({"budgets": [{"nodes": "0", "reasons": reasons}]}));
    let mut cluster = oversized();
    cluster.patch("NodePool", "web", none_for(json!(["Underutilized"])));
    consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
    cluster.assert_kept("web");

    cluster.patch("NodePool", "web", none_for(json!(["Empty", "Drifted"])));
    cluster.settle();
    assert_replaced_by_the_cheap_type(&cluster);
}

#[test]
fn what_holds_one_pool_does_not_hold_another() {
    let mut cluster = TestCluster::empty();
    for pool in ["frozen", "protected", "web"] {
        cluster.deploy(pool, 1, "cpx22");
    }
    cluster.patch("NodePool", "frozen", budget("0"));
    cluster.patch("Deployment", "protected", template_annotations(json!({annotation::DO_NOT_DISRUPT: "true"})));
    cluster.settle();
    for pool in ["frozen", "protected", "web"] {
        allow_consolidation(&mut cluster, pool, EXPENSIVE_AND_CHEAP);
    }
    cluster.settle();

    cluster.assert_kept("frozen");
    cluster.assert_kept("protected");
    assert_replaced_by_the_cheap_type(&cluster);
}

#[test]
fn a_node_whose_pods_fit_elsewhere_is_deleted_without_a_replacement() {
    let mut cluster = TestCluster::running(2, "cx23");
    cluster.patch("NodePool", "web", budget("100%"));
    // Beside a pod of web there is room for only one of these.
    cluster.apply(deployment("small", 2, "300m", "100Mi"));
    cluster.settle();
    cluster.scale("web", 0);
    allow_consolidation(&mut cluster, "web", &["cx23"]);

    assert_eq!(first_disruption(&mut cluster), ["Underutilized"]);
    cluster.settle();
    assert_eq!(cluster.types_of("web"), ["cx23"]);
    assert_eq!(cluster.running_pods("small").len(), 2);
    assert_eq!(cluster.launches_of("web"), 2);
}

#[test]
fn empty_nodes_are_removed_after_consolidate_after_down_to_zero() {
    let remove_after =
        |wait: &str| disruption_settings(json!({"consolidationPolicy": "WhenEmpty", "consolidateAfter": wait}));
    let pools = [("never", 1, "Never"), ("later", 1, "1h"), ("soon", 2, "1s")];
    let mut cluster = TestCluster::empty();
    for (pool, nodes, wait) in pools {
        cluster.deploy(pool, nodes, "cx23");
        cluster.patch("NodePool", pool, remove_after(wait));
    }
    cluster.settle();
    // A node that runs only a DaemonSet's pod is empty.
    cluster.apply(daemon_set("daemon", "10m", "10Mi"));
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemon", "uid": "1", "controller": true});
    for (pool, ..) in pools {
        cluster.scale(pool, 0);
        for node in cluster.claims_of(pool) {
            let on_node = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node}});
            cluster.apply(pod(&format!("daemon-{node}"), "10m", "10Mi").with(on_node));
        }
    }

    cluster.settle();
    assert_eq!(cluster.launches_of("soon"), 2);
    assert!(cluster.claims_of("soon").is_empty());
    cluster.assert_kept("never");
    cluster.assert_kept("later");

    for pool in ["never", "later"] {
        cluster.patch("NodePool", pool, remove_after("0s"));
    }
    cluster.settle();
    assert!(cluster.snapshot().claims.is_empty());
    assert_eq!(pools.map(|(pool, ..)| cluster.launches_of(pool)), [1, 1, 2]);
}

#[test]
fn a_node_is_replaced_only_if_the_saving_reaches_the_minimum() {
    let with_minimum = |percent: u32| {
        let mut cluster = oversized();
        cluster.edit_class("web", json!({"scaleDown": {"minSavingsPercent": percent}}));
        consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
        cluster
    };
    with_minimum(71).assert_kept("web");
    assert_replaced_by_the_cheap_type(&with_minimum(69));
}

#[test]
fn a_recent_server_without_a_recorded_price_costs_the_list_price() {
    let mut cluster = oversized();
    let name = cluster.only_claim_of("web");
    assert_eq!(cluster.snapshot().claims[&name].annotation(annotation::HOURLY_PRICE), Some("0.032000"));
    forget_price(&mut cluster, &name);
    consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
    assert_replaced_by_the_cheap_type(&cluster);
}

#[test]
fn a_server_from_before_the_price_rise_is_replaced_only_if_its_node_says_what_it_costs() {
    let with_price = |price: Option<&str>| {
        let mut cluster = oversized();
        let name = cluster.only_claim_of("web");
        forget_price(&mut cluster, &name);
        cluster.server_mut(&name).created = "2026-06-14T12:00:00Z".parse().unwrap();
        if let Some(price) = price {
            cluster.node_mut(&name).annotations.insert(annotation::HOURLY_PRICE.to_owned(), price.to_owned());
        }
        consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
        cluster
    };
    with_price(None).assert_kept("web");
    // This is 4% above a cx23, which is short of the default minimum.
    with_price(Some("0.0100")).assert_kept("web");
    assert_replaced_by_the_cheap_type(&with_price(Some("0.0102")));
}

#[test]
fn a_node_is_priced_and_consolidated_by_its_servers_location_whatever_its_zone_label_says() {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", 3, "cpx22");
    cluster.edit_class("web", json!({"locations": ["nbg1"]}));
    cluster.patch("NodePool", "web", budget("100%"));
    cluster.settle();
    for (name, zone) in cluster.claims_of("web").iter().zip([Some("nbg1"), Some("nbg1-dc3"), None]) {
        forget_price(&mut cluster, name);
        let mut labels = cluster.claim_mut(name).metadata.labels.clone().unwrap();
        labels.remove(label::REGION);
        labels.remove(label::ZONE);
        if let Some(zone) = zone {
            labels.insert(label::ZONE.to_owned(), zone.to_owned());
        }
        cluster.claim_mut(name).metadata.labels = Some(labels.clone());
        cluster.node_mut(name).labels = labels;
        assert_eq!(cluster.drift_of(name), None);
    }
    assert_eq!(cluster.world().hourly_cost(), 0.096);

    consolidate(&mut cluster, EXPENSIVE_AND_CHEAP);
    assert_eq!(cluster.types_of("web"), ["cx23"; 3]);
    assert_eq!(cluster.running_pods("web").len(), 3);
    for name in cluster.claims_of("web") {
        assert_eq!(cluster.server(&name).location, "nbg1");
    }
}

#[test]
fn with_use_paid_hour_a_job_every_quarter_of_an_hour_gets_the_same_server_until_its_hour_is_nearly_over() {
    let mut cluster = TestCluster::empty();
    for pool in ["paid", "plain"] {
        cluster.deploy(pool, 1, "cx23");
        allow_consolidation(&mut cluster, pool, &["cx23"]);
    }
    cluster.edit_class("paid", json!({"scaleDown": {"usePaidHour": true}}));
    cluster.settle();
    let launched = cluster.server(&cluster.only_claim_of("paid")).created;
    let run_until_minute = |cluster: &mut TestCluster, minute: u32| {
        while !cluster.snapshot().has_passed(launched, minute * MINUTE) {
            cluster.tick();
        }
    };
    cluster.scale("paid", 0);
    cluster.scale("plain", 0);

    for minute in [15, 30, 45] {
        run_until_minute(&mut cluster, minute);
        assert!(cluster.claims_of("plain").is_empty());
        cluster.apply(deployment("job", 1, "1500m", "1Gi"));
        cluster.tick();
        assert_eq!(cluster.running_pods("job").len(), 1);
        cluster.scale("job", 0);
    }
    run_until_minute(&mut cluster, 54);
    cluster.assert_kept("paid");
    assert_eq!(cluster.launches_of("plain"), 1);

    run_until_minute(&mut cluster, 57);
    assert!(cluster.claims_of("paid").is_empty());
}
