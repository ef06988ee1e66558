use std::sync::Arc;

use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use super::{obstacles::ObstacleKind, *};
use crate::{
    api::{Taint, names::label, taint::Effect},
    model::{billing::PRICE_RISE, cloud::Server},
    simulate::test_cluster::{TestCluster, only_types, steady_pool},
};

/// Four servers of this type, each with one small pod of the Deployment `web`, which gets the patch.
fn sparse(server_type: &str, patch: Value) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.apply(class("old"));
    cluster.apply(steady_pool("old").with(only_types(&[server_type])));
    cluster.apply(deployment("web", 4, "1500m", "1Gi"));
    cluster.settle();
    cluster.apply(deployment("web", 4, "100m", "128Mi").with(patch));
    cluster
}

fn estimate(cluster: &TestCluster) -> Estimate {
    let (classes, pools, claims) = Default::default();
    of(&Snapshot { classes, pools, claims, ..cluster.snapshot().clone() }, &|_, _| {})
}

fn types(estimate: &Estimate) -> Vec<&str> {
    estimate.after.nodes.iter().filter_map(|node| node.server_type.as_deref()).collect()
}

fn wider(estimate: &Estimate, choice: &str) -> Price {
    estimate.wider_choices.iter().find(|it| it.choice == choice).unwrap().monthly_saving
}

#[test]
fn it_keeps_to_the_cpu_kind_in_use_and_prices_the_other_apart() {
    let estimate = estimate(&sparse("ccx13", json!({})));
    assert_eq!((types(&estimate), estimate.saving_percent), (vec!["ccx13"], 75.0));
    assert_eq!(wider(&estimate, "cpuType"), Price((69_700 - 9_600) * 624));
    assert_eq!((wider(&estimate, "location"), estimate.obstacles.len()), (Price(0), 0));
}

#[test]
fn control_plane_and_dedicated_machines_stay_and_a_tainted_worker_gets_its_own_pool() {
    let mut cluster = sparse("cpx22", template_spec(json!({"tolerations": [{"key": "team", "operator": "Exists"}]})));
    let names = cluster.claims_of("old");
    cluster.node_mut(&names[0]).labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
    cluster.node_mut(&names[1]).server_id = None;
    cluster.node_mut(&names[2]).taints.push(Taint::new("team", Effect::NoSchedule));
    let (classes, pools, claims) = Default::default();
    assert_eq!(pools::installed(&Snapshot { classes, pools, claims, ..cluster.snapshot().clone() }).pools.len(), 2);

    let estimate = estimate(&cluster);
    let left: Vec<_> = estimate.after.nodes.iter().map(|node| (&node.name, node.role, node.cost.is_some())).collect();
    assert_eq!(left, [(&names[0], NodeRole::ControlPlane, true), (&names[1], NodeRole::NotCloud, false)]);
    assert_eq!((estimate.before.cost.hourly, estimate.after.cost.hourly), (Price(96_000), Price(32_000)));
}

#[test]
fn each_obstacle_is_named_by_workload_and_priced() {
    let term = json!({"topologyKey": label::HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let protected = template_annotations(json!({"karpenter.sh/do-not-disrupt": "true"}));
    for (patch, kind, types_left) in [
        (template_spec(apart), ObstacleKind::AntiAffinity, ["cx23"; 4]),
        (protected, ObstacleKind::NotEvictable, ["cpx22"; 4]),
        (json!({}), ObstacleKind::PodDisruptionBudget, ["cpx22"; 4]),
    ] {
        let mut cluster = sparse("cpx22", patch);
        if kind == ObstacleKind::PodDisruptionBudget {
            cluster.apply(disruption_budget("web", 4));
        }
        let estimate = estimate(&cluster);
        let found: Vec<_> = estimate.obstacles.iter().map(|it| (&*it.workload, it.kind, it.nodes)).collect();
        assert_eq!((found, types(&estimate)), (vec![("ReplicaSet default/web", kind, 4)], types_left.into()));
        assert_eq!(estimate.monthly_without_obstacles, Price(9_600 * 624), "{kind:?}");
    }
}

#[test]
fn old_servers_are_removed_but_not_replaced_and_replacing_them_is_priced_apart() {
    let mut cluster = sparse("cpx22", json!({}));
    for (id, server) in cluster.snapshot().servers.clone() {
        let created = PRICE_RISE - jiff::SignedDuration::from_hours(1);
        cluster.snapshot_mut().servers.insert(id, Arc::new(Server { created, ..Server::clone(&server) }));
    }
    let estimate = estimate(&cluster);
    assert_eq!((types(&estimate), wider(&estimate, "oldPrices")), (vec!["cpx22"], Price((32_000 - 9_600) * 624)));
    assert!(estimate.assumptions.iter().any(|it| it.starts_with("Old servers (4)")));
}

#[test]
fn a_sold_out_type_is_not_counted_on_and_its_return_is_priced_apart() {
    let mut cluster = sparse("cpx22", json!({}));
    let catalogue = Arc::make_mut(&mut cluster.snapshot_mut().catalogue);
    for server_type in catalogue.server_types.iter_mut().filter(|it| it.name != "cpx22") {
        server_type.locations.values_mut().for_each(|listing| listing.flagged_sold_out = true);
    }
    let estimate = estimate(&cluster);
    assert_eq!((types(&estimate), wider(&estimate, "stock")), (vec!["cpx22"], Price((32_000 - 9_600) * 624)));
    assert!(estimate.assumptions.iter().any(|it| it.contains("cx23 in fsn1")));
}
