//! What `plan` and `status` say of a running fleet.

use std::sync::Arc;

use sandbox::Object;
use serde_json::{Value, json};

use super::{changes, report};
use crate::{
    api::names::annotation,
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
