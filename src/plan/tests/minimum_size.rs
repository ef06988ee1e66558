//! The minimum size of a pool that also grows.

use sandbox::{Object, manifests::*};
use serde_json::json;

use crate::{api::names::annotation, simulate::test_cluster::*};

fn with_minimum(minimum: &str, replicas: u32, server_types: &[&str]) -> TestCluster {
    let mut cluster = TestCluster::empty();
    let spec = json!({"locations": ["fsn1", "nbg1", "hel1"], "scaleDown": {"usePaidHour": false}});
    cluster.apply(class("web").with(json!({"spec": spec})));
    cluster.apply(pool("web", "web").with(only_types(server_types)));
    cluster.annotate_pool("web", annotation::MIN_NODES, minimum);
    cluster.apply(deployment("web", replicas, "1500m", "1Gi"));
    cluster.settle();
    cluster
}

fn locations(cluster: &TestCluster) -> String {
    let mut all: Vec<_> = cluster.claims_of("web").iter().map(|name| cluster.server(name).location.clone()).collect();
    all.sort();
    all.join(" ")
}

#[test]
fn it_is_spread_whether_or_not_pods_come_with_it_and_stays_so_as_the_pool_shrinks() {
    for replicas in [0, 2, 3] {
        let mut cluster = with_minimum("3", replicas, &["cx23"]);
        assert_eq!((&*locations(&cluster), cluster.launches_of("web")), ("fsn1 hel1 nbg1", 3), "{replicas} pods");
        cluster.scale("web", 7);
        cluster.settle();
        assert_eq!(cluster.claims_of("web").len(), 7);
        cluster.scale("web", 0);
        cluster.settle();
        assert_eq!((&*locations(&cluster), cluster.launches_of("web")), ("fsn1 hel1 nbg1", 7), "{replicas} pods");
    }
}

#[test]
fn a_rollout_keeps_it_and_its_spread() {
    for (replicas, nodes) in [(0, "1"), (1, "1"), (3, "100%"), (0, "100%")] {
        let mut cluster = with_minimum("3", replicas, &["cx23"]);
        let old = cluster.claims_of("web");
        cluster.patch("NodePool", "web", budget(nodes));
        cluster.annotate_pool("web", annotation::MIN_NODES, "3");
        cluster.edit_class("web", json!({"revision": "2"}));
        for _ in 0..100 {
            cluster.tick();
            assert!(cluster.snapshot().nodes.len() >= 3, "{replicas} pods, budget {nodes}");
        }
        assert!(cluster.claims_of("web").iter().all(|name| !old.contains(name)), "{replicas} pods, budget {nodes}");
        assert_eq!((&*locations(&cluster), cluster.launches_of("web")), ("fsn1 hel1 nbg1", 6), "{replicas}, {nodes}");
    }
}

#[test]
fn nodes_that_are_there_already_count_wherever_they_are() {
    let mut cluster = with_minimum("0", 3, &["cx23"]);
    cluster.annotate_pool("web", annotation::MIN_NODES, "3");
    cluster.scale("web", 0);
    cluster.run_for(60 * MINUTE);
    assert_eq!((&*locations(&cluster), cluster.launches_of("web")), ("fsn1 fsn1 fsn1", 3));
}

#[test]
fn a_large_node_that_is_kept_only_for_it_gives_way_to_a_small_one() {
    let mut cluster = with_minimum("1", 5, &["cx23", "cx43"]);
    assert_eq!(cluster.types_of("web"), ["cx43"]);
    cluster.scale("web", 0);
    cluster.run_for(120 * MINUTE);
    assert_eq!((cluster.types_of("web"), cluster.launches_of("web")), (vec!["cx23"], 2));
}
