//! What `plan` and `status` say of a running fleet.

use std::sync::Arc;

use sandbox::Object;
use serde_json::{Value, json};

use super::{changes, report};
use crate::{
    api::{history_records::Purchase, names::annotation, span::Span},
    simulate::test_cluster::{TestCluster, only_types, steady_pool},
};

/// The JSON that `plan` prints for the edit.
fn preview(mut cluster: TestCluster, kind: &str, name: &str, spec: Value) -> Value {
    let before = cluster.snapshot().clone();
    cluster.patch(kind, name, json!({"spec": spec}));
    json!(changes::of(&before, cluster.snapshot()))
}

fn actions(preview: &Value) -> Vec<&str> {
    preview["nodes"].as_array().unwrap().iter().map(|node| node["action"].as_str().unwrap()).collect()
}

#[test]
fn a_preview_prices_the_size_of_a_static_pool() {
    let two_nodes = || {
        let mut cluster = TestCluster::empty();
        cluster.apply(sandbox::manifests::class("base"));
        cluster.apply(steady_pool("base").with(only_types(&["cx23"])).with(json!({"spec": {"replicas": 2}})));
        cluster.settle();
        cluster
    };
    for (kind, spec, expected_actions, hourly) in [
        ("NodePool", json!({"replicas": 5}), vec![], 0.048),
        ("NodePool", json!({"replicas": 1}), vec!["remove"], 0.0096),
        ("HCloudNodeClass", json!({"revision": "2"}), vec!["replace", "replace"], 0.0192),
    ] {
        let preview = preview(two_nodes(), kind, "base", spec);
        assert_eq!(actions(&preview), expected_actions);
        assert_eq!(preview["after"]["hourly"], hourly);
    }
}

#[test]
fn a_report_shows_the_list_price_where_none_is_recorded_and_never_takes_an_unknown_one_for_zero() {
    let mut cluster = TestCluster::running(2, "cpx22");
    cluster.deploy("unlisted", 1, "ccx13");
    cluster.settle();
    for name in [cluster.claims_of("web"), cluster.claims_of("unlisted")].concat() {
        cluster.claim_mut(&name).metadata.annotations.as_mut().unwrap().remove(annotation::HOURLY_PRICE);
    }
    let catalogue = Arc::make_mut(&mut cluster.snapshot_mut().catalogue);
    catalogue.server_types.retain(|server_type| server_type.name != "ccx13");

    let report = json!(report::of(cluster.snapshot()));
    let prices: Value = report["nodes"].as_array().unwrap().iter().map(|node| node["hourlyCost"].clone()).collect();
    assert_eq!(prices, json!([null, 0.032, 0.032]));
}

#[test]
fn what_an_edit_lets_consolidation_do_is_told_apart_from_what_would_happen_anyway() {
    let mut cluster = TestCluster::running(2, "cpx22");
    cluster.deploy("idle", 1, "cx23");
    cluster.deploy("old", 1, "cx23");
    cluster.settle();
    cluster.scale("idle", 0);
    cluster.patch("NodePool", "idle", json!({"spec": {"disruption": {"consolidateAfter": "24h"}}}));
    let old = cluster.only_claim_of("old");
    cluster.claim_mut(&old).spec.node.expire_after = Span("30m".to_owned());
    // Neither a long wait nor a closed window hides anything.
    let closed = json!([{"nodes": "1"}, {"nodes": "0", "schedule": "0 0 * * *", "duration": "12h"}]);
    let widened = only_types(&["cpx22", "cx23"])["spec"].clone();
    let spec = widened.with(json!({"disruption": {"consolidateAfter": "8h", "budgets": closed}}));

    let preview = preview(cluster, "NodePool", "web", spec);
    let fields = |node: &Value| json!([node["pool"], node["action"], node["reason"], node["alreadyDue"]]);
    let consolidated = json!(["web", "replace", "Underutilized", false]);
    assert_eq!(
        preview["nodes"].as_array().unwrap().iter().map(fields).collect::<Value>(),
        json!([["idle", "remove", "Empty", true], ["old", "replace", "Expired", true], consolidated, consolidated])
    );
    let hourly = ["before", "withoutEdit", "after"].map(|key| preview[key]["hourly"].as_f64().unwrap());
    assert_eq!(hourly, [0.0832, 0.0736, 0.0288]);
}

#[test]
fn every_node_has_a_reason_to_stay_and_a_time_if_that_ends_by_itself() {
    let consolidating = |after: &str| json!({"spec": {"disruption": {"consolidateAfter": after}}});
    let stays = |change: &dyn Fn(&mut TestCluster)| {
        let mut cluster = TestCluster::running(1, "cx23");
        cluster.patch("NodePool", "web", consolidating("0s"));
        change(&mut cluster);
        let stays = report::of(cluster.snapshot()).nodes.remove(0).stays;
        (stays.reason, stays.until.map(|until| until.strftime("%T").to_string()))
    };
    let until = |reason, time: &str| (reason, Some(time.to_owned()));
    assert_eq!(stays(&|_| {}), ("Needed", None));
    assert_eq!(stays(&|it| it.scale("web", 0)), until("ConsolidateAfter", "00:04:45"));
    assert_eq!(stays(&|it| it.patch("NodePool", "web", consolidating("1h"))), until("ConsolidateAfter", "01:01:45"));
    assert_eq!(
        stays(&|it| it.edit_class("web", json!({"scaleDown": {"usePaidHour": true}}))),
        until("Paid", "01:00:00")
    );
    let protected = sandbox::manifests::template_annotations(json!({annotation::DO_NOT_DISRUPT: "2h"}));
    assert_eq!(stays(&|it| it.patch("Deployment", "web", protected.clone())), until("DoNotDisrupt", "02:01:30"));
    assert_eq!(stays(&|it| it.apply(sandbox::manifests::disruption_budget("web", 1))), ("PodDisruptionBudget", None));
}

#[test]
fn a_purchase_names_larger_servers_and_several_smaller_ones_as_next_best() {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", 2, "cx33");
    cluster.patch("NodePool", "web", only_types(&["cx23", "cx33", "cx43"]));
    cluster.settle();
    let purchase = Purchase::of(&cluster.snapshot().claims[&cluster.only_claim_of("web")]).unwrap();
    let choices: Vec<_> = purchase.next_best.iter().map(|it| (it.count, &*it.server_type, it.hourly_cost.0)).collect();
    assert_eq!((&*purchase.planned.server_type, choices), ("cx33", vec![(2, "cx23", 19_200), (1, "cx43", 26_400)]));
}
