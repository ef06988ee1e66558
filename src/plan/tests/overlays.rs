//! NodeOverlays, and the extended resources that a pool learns without one.

use std::sync::Arc;

use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use crate::{
    api::{Meta, names::annotation},
    plan::{capacity::overlay::Overlays, provisioning},
    preview::report,
    simulate::{test_cluster::*, world::World},
};

const FUSE: &str = "example.org/fuse";

fn cluster_with(overlays: &[Value], workload: Value) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.apply(class("web").with(json!({"spec": {"scaleDown": {"usePaidHour": false}}})));
    cluster.apply(pool("web", "web").with(only_types(&["cx23", "cx33", "cpx22"])));
    overlays.iter().for_each(|overlay| cluster.apply(overlay.clone()));
    cluster.apply(workload);
    cluster
}

fn refusal(cluster: &TestCluster) -> String {
    provisioning::plan(cluster.snapshot()).refused[0].1[0].reason.clone()
}

#[test]
fn a_price_steers_provisioning_and_consolidation_and_enters_no_cost() {
    let mut cluster = cluster_with(&[], deployment("web", 1, "1", "1Gi"));
    cluster.settle();
    assert_eq!(cluster.types_of("web"), ["cx23"]);

    cluster.apply(overlay("favoured", &["cpx22"], json!({"priceAdjustment": "-90%"})));
    cluster.run_for(120 * MINUTE);
    assert_eq!((cluster.types_of("web"), cluster.launches_of("web")), (vec!["cpx22"], 2));
    let claim = &cluster.snapshot().claims[&cluster.only_claim_of("web")];
    assert_eq!(claim.annotation(annotation::PRICE_OVERLAY_APPLIED), Some("true"));
    assert!(claim.annotation(annotation::PURCHASE).unwrap().contains(r#""hourlyCost":0.032"#));
    assert_eq!(report::of(cluster.snapshot()).hourly_cost.as_f64(), 0.032);
}

#[test]
fn the_heaviest_counts_and_of_two_that_conflict_the_earlier_name_is_dropped_whole() {
    let overlays = [
        overlay("a", &["cx23", "cx33"], json!({"price": "0.001"})),
        overlay("b", &["cx23"], json!({"price": "5"})),
        overlay("c", &["cpx22"], json!({"price": "9", "weight": 1})),
        overlay("d", &["cpx22"], json!({"price": "0.012", "weight": 2})),
    ];
    let mut cluster = cluster_with(&overlays, deployment("web", 1, "1", "1Gi"));
    let problems = Overlays::new(cluster.snapshot()).problems;
    assert_eq!(Vec::from_iter(problems.iter().map(|(name, cause)| (*name, &*cause.reason))), [("a", "Conflict")]);
    cluster.settle();
    assert_eq!(cluster.types_of("web"), ["cpx22"]);
}

#[test]
fn capacity_is_packed_by_what_each_server_type_has() {
    let overlays = [("cx23", "1"), ("cx33", "4")]
        .map(|(name, amount)| overlay(name, &[name], json!({"capacity": {FUSE: amount}})));
    for (pods, expected) in [(1, &["cx23"][..]), (4, &["cx33"]), (9, &["cx23", "cx33", "cx33"])] {
        let mut cluster = cluster_with(&overlays, deployment("web", pods, "0", "0").with(needing(FUSE, "1", "10m")));
        cluster.tick();
        cluster.run_for(2 * MINUTE);
        let mut types = cluster.types_of("web");
        types.sort_unstable();
        assert_eq!(types, expected);
    }
    let cluster = cluster_with(&overlays, deployment("web", 1, "0", "0").with(needing(FUSE, "5", "10m")));
    assert_eq!(refusal(&cluster), "no server type provides 5 of example.org/fuse (the most is 4)");
}

#[test]
fn huge_pages_come_out_of_the_memory() {
    let pages = overlay("pages", &["cx23"], json!({"capacity": {"hugepages-2Mi": "2Gi"}}));
    let mut cluster = cluster_with(&[pages], deployment("web", 1, "1", "2Gi"));
    cluster.settle();
    assert_eq!(cluster.types_of("web"), ["cx33"]);
}

fn report_fuse(world: &mut World, node: &str) {
    Arc::make_mut(&mut world.snapshot.nodes[node]).extended.insert(FUSE.to_owned(), 20);
}

#[test]
fn what_nodes_report_is_learned_so_that_pods_scale_up_from_nothing_and_their_nodes_roll() {
    let mut cluster = cluster_with(&[], deployment("web", 0, "0", "0").with(needing(FUSE, "1", "1500m")));
    cluster.patch("NodePool", "web", only_types(&["cx23"]));
    cluster.on_boot(Some(report_fuse));
    cluster.scale("web", 2);
    assert!(refusal(&cluster).contains("none of the pool's Nodes has reported it"));

    cluster.apply(deployment("first", 1, "1", "1Gi"));
    cluster.settle();
    assert_eq!(cluster.running_pods("web").len(), 2);
    cluster.scale("first", 0);
    cluster.scale("web", 0);
    cluster.settle();
    assert!(cluster.claims_of("web").is_empty());

    cluster.scale("web", 2);
    cluster.settle();
    let old = cluster.claims_of("web");
    cluster.edit_class("web", json!({"revision": "2"}));
    cluster.settle();
    assert!(old.len() == 2 && cluster.claims_of("web").iter().all(|name| !old.contains(name)));
    assert_eq!(cluster.running_pods("web").len(), 2);
}

#[test]
fn an_overlay_that_promises_what_no_node_reports_does_not_buy_without_end() {
    let promise = overlay("promise", &["cx23"], json!({"capacity": {FUSE: "1"}}));
    let mut cluster = cluster_with(&[promise], deployment("web", 1, "0", "0").with(needing(FUSE, "1", "10m")));
    cluster.on_boot(Some(|world, node| Arc::make_mut(&mut world.snapshot.nodes[node]).extended.clear()));
    cluster.run_for(120 * MINUTE);
    assert!(cluster.launches_of("web") <= 10, "{} launches", cluster.launches_of("web"));
    assert!(refusal(&cluster).contains("the Node reports too little example.org/fuse"), "{}", refusal(&cluster));
}
