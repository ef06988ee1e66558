//! Decisions by what will be billed: paid hours, the monthly cap, and the work that an eviction loses.

use std::sync::Arc;

use sandbox::{Object, manifests::*};
use serde_json::{Value, json};

use crate::{
    api::{
        Meta,
        names::{annotation, label, taint},
        span,
        spending_records::StockOuts,
    },
    model::billing::HOUR,
    plan::nodeclaim::expiry,
    preview::changes,
    simulate::test_cluster::{MINUTE, TestCluster, disruption_settings, only_types},
};

const DAY: std::time::Duration = HOUR.saturating_mul(24);

/// A pool `web` that sets nothing about scale-down.
fn cluster_of(server_types: &[&str], use_paid_hour: Option<bool>) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.apply(class("web").with(json!({"spec": {"scaleDown": {"usePaidHour": use_paid_hour}}})));
    cluster.apply(pool("web", "web").with(only_types(server_types)));
    cluster
}

fn jobs(name: &str, replicas: u32, cpu: &str) -> Value {
    deployment(name, replicas, cpu, "100Mi").with(template_spec(json!({"restartPolicy": "Never"})))
}

fn unneeded(cluster: &TestCluster) -> Vec<&str> {
    cluster.snapshot().nodes.values().filter(|node| node.has_taint(taint::UNNEEDED)).map(|node| &*node.name).collect()
}

/// Two cx23 with one pod of 500m each, which would fit on one.
fn two_half_used_nodes(mut cluster: TestCluster, workload: Value) -> TestCluster {
    cluster.apply(deployment("filler", 2, "1200m", "100Mi"));
    cluster.apply(workload);
    cluster.run_for(5 * MINUTE);
    assert_eq!(cluster.claims_of("web").len(), 2);
    cluster
}

#[test]
fn three_bursts_cost_four_server_hours_by_default_two_with_use_paid_hour_and_six_without() {
    for (use_paid_hour, hours) in [(None, 4), (Some(true), 2), (Some(false), 6)] {
        let mut cluster = cluster_of(&["cx23"], use_paid_hour);
        for _ in 0..3 {
            cluster.apply(deployment("burst", 2, "1500m", "1Gi"));
            cluster.run_for(3 * MINUTE);
            assert_eq!(cluster.running_pods("burst").len(), 2);
            cluster.scale("burst", 0);
            cluster.run_for(4 * MINUTE);
        }
        cluster.run_for(2 * HOUR);
        assert_eq!(cluster.claims_of("web"), [""; 0], "{use_paid_hour:?}");
        assert_eq!((cluster.billed() / 0.0096).round() as i32, hours, "{use_paid_hour:?}");
    }
}

#[test]
fn a_pool_whose_demand_returns_only_after_the_paid_hour_goes_on_removing_nodes_at_once() {
    let mut cluster = cluster_of(&["cx23"], None);
    for _ in 0..3 {
        cluster.apply(deployment("burst", 1, "1500m", "1Gi"));
        cluster.run_for(3 * MINUTE);
        cluster.scale("burst", 0);
        cluster.run_for(3 * MINUTE);
        assert_eq!(cluster.claims_of("web"), [""; 0]);
        cluster.run_for(HOUR);
    }
}

#[test]
fn a_server_whose_pod_is_gone_before_it_has_booted_serves_the_rest_of_its_hour() {
    let mut cluster = cluster_of(&["cx23"], Some(true));
    cluster.apply(deployment("burst", 1, "1500m", "1Gi"));
    cluster.tick();
    cluster.scale("burst", 0);
    cluster.run_for(30 * MINUTE);
    cluster.assert_blocked(&cluster.only_claim_of("web"), "it is paid for until Fri 2027-01-01 01:00 UTC");
    cluster.scale("burst", 1);
    cluster.tick();
    assert_eq!((cluster.running_pods("burst").len(), cluster.launches_of("web")), (1, 1));
}

#[test]
fn the_servers_of_a_large_burst_all_go_within_their_first_hour_although_the_budget_allows_few_at_a_time() {
    let mut cluster = cluster_of(&["cx23"], Some(true));
    cluster.patch("NodePool", "web", disruption_settings(json!({"budgets": [{"nodes": "2"}]})));
    cluster.apply(deployment("burst", 8, "1500m", "1Gi"));
    cluster.run_for(3 * MINUTE);
    cluster.scale("burst", 0);
    cluster.run_for(45 * MINUTE);
    assert_eq!(cluster.claims_of("web").len(), 8);
    cluster.run_for(12 * MINUTE);
    assert_eq!(cluster.claims_of("web"), [""; 0]);
}

#[test]
fn a_paid_hour_gives_way_to_a_pod_that_needs_the_room_under_the_limit() {
    let mut cluster = cluster_of(&["cx23", "cx33"], Some(true));
    cluster.patch("NodePool", "web", json!({"spec": {"limits": {"cpu": 4}}}));
    cluster.apply(deployment("small", 1, "1500m", "1Gi"));
    cluster.run_for(3 * MINUTE);
    cluster.scale("small", 0);
    cluster.apply(deployment("too-large", 1, "30", "1Gi"));
    cluster.run_for(5 * MINUTE);
    assert_eq!(cluster.types_of("web"), ["cx23"], "no limit stands in that pod's way");

    cluster.apply(deployment("large", 1, "3", "1Gi"));
    cluster.run_for(5 * MINUTE);
    assert_eq!((cluster.types_of("web"), cluster.running_pods("large").len()), (vec!["cx33"], 1));
}

#[test]
fn new_pods_are_steered_away_from_a_node_with_a_job_so_that_it_runs_empty() {
    let mut cluster = two_half_used_nodes(cluster_of(&["cx23"], None), jobs("build", 2, "500m"));
    cluster.scale("filler", 0);
    cluster.run_for(2 * MINUTE);
    let [leaving] = unneeded(&cluster)[..] else { panic!("{:?}", unneeded(&cluster)) };
    let leaving = leaving.to_owned();

    cluster.apply(jobs("more", 2, "300m"));
    cluster.run_for(20 * MINUTE);
    assert!(cluster.running_pods("more").iter().all(|pod| pod.node.as_ref() != Some(&leaving)));
    cluster.scale("build", 0);
    cluster.run_for(3 * MINUTE);
    assert!(!cluster.claims_of("web").contains(&leaving));
    assert_eq!((cluster.evictions(), unneeded(&cluster)), (0, vec![]));
}

#[test]
fn an_unneeded_node_takes_pods_before_a_server_is_launched_and_loses_its_taint_when_disruption_is_paused() {
    let mut cluster = two_half_used_nodes(cluster_of(&["cx23"], Some(true)), deployment("web", 2, "500m", "100Mi"));
    for (fillers, tainted) in [(0, 1), (2, 0), (0, 1)] {
        cluster.scale("filler", fillers);
        cluster.run_for(2 * MINUTE);
        assert_eq!((unneeded(&cluster).len(), cluster.launches_of("web")), (tainted, 2));
    }
    let paused = crate::model::snapshot::NamespaceState { pauses_disruption: true, ..Default::default() };
    cluster.snapshot_mut().namespaces.insert("kube-system".to_owned(), Arc::new(paused));
    cluster.tick();
    assert_eq!(unneeded(&cluster), [""; 0]);
}

#[test]
fn a_job_is_not_evicted_to_save_less_than_its_lost_work_is_worth() {
    for (workload, hours, evictions) in [
        (jobs("work", 2, "500m"), 10, 0),
        (jobs("work", 2, "500m"), 1, 1),
        (deployment("work", 2, "500m", "1Mi"), 10, 1),
    ] {
        let mut cluster = two_half_used_nodes(cluster_of(&["cx23"], Some(false)), workload);
        cluster.world().wait(hours * HOUR);
        cluster.scale("filler", 0);
        cluster.run_for(30 * MINUTE);
        assert_eq!(cluster.evictions(), evictions, "after {hours} hours");
        if evictions == 0 {
            cluster.assert_blocked(unneeded(&cluster)[0], "counting the work that jobs lose");
        }
    }
}

#[test]
fn a_server_at_its_monthly_price_is_neither_drained_nor_replaced_until_the_month_ends() {
    for server_types in [vec!["cx23"], vec!["cx23", "cx33"]] {
        let mut cluster = cluster_of(&["cx23"], None);
        cluster.patch("NodePool", "web", template_spec(json!({"expireAfter": "Never"})));
        let mut cluster = two_half_used_nodes(cluster, deployment("web", 2, "500m", "100Mi"));
        cluster.world().wait(27 * DAY);
        cluster.patch("NodePool", "web", only_types(&server_types));
        // Without the fillers one node is enough. With them, one cx33 is.
        cluster.scale("filler", if server_types.len() == 1 { 0 } else { 2 });
        cluster.patch("NodePool", "web", disruption_settings(json!({"budgets": [{"nodes": "2"}]})));
        cluster.run_for(2 * HOUR);
        assert_eq!((cluster.evictions(), cluster.launches_of("web")), (0, 2));

        cluster.world().wait(4 * DAY);
        cluster.run_for(2 * HOUR);
        assert_eq!(cluster.types_of("web"), [*server_types.last().unwrap()]);
    }
}

#[test]
fn a_replacement_waits_for_the_next_month_if_it_would_cost_more_for_the_rest_of_this_one() {
    for (day, server_type) in [(2, "cx23"), (20, "cx33")] {
        let mut cluster = cluster_of(&["cx33"], None);
        cluster.apply(deployment("web", 1, "500m", "100Mi"));
        cluster.settle();
        cluster.world().wait(day * DAY);
        cluster.patch("NodePool", "web", only_types(&["cx23", "cx33"]));
        cluster.settle();
        assert_eq!(cluster.types_of("web"), [server_type]);
        if server_type == "cx33" {
            cluster.assert_blocked(&cluster.only_claim_of("web"), "near its monthly price");
        }
    }
}

#[test]
fn expiry_waits_for_the_turn_of_the_month_unless_the_lifetime_is_short_or_has_a_deadline() {
    for (created, spec, expires) in [
        ("2027-01-10", json!({}), "2027-03-01"),
        ("2027-04-01", json!({}), "2027-05-01"),
        ("2027-01-10", json!({"terminationGracePeriod": "1h"}), "2027-02-09"),
        ("2027-01-10", json!({"expireAfter": "168h"}), "2027-01-17"),
    ] {
        let at = |day: &str| format!("{day}T00:00:00Z").parse::<jiff::Timestamp>().unwrap();
        let mut cluster = cluster_of(&["cx23"], None);
        cluster.snapshot_mut().now = at(created);
        cluster.patch("NodePool", "web", template_spec(spec));
        cluster.apply(deployment("web", 1, "500m", "100Mi"));
        cluster.tick();
        assert_eq!(expiry::expires(&cluster.snapshot().claims[&cluster.only_claim_of("web")]), Some(at(expires)));
    }
}

#[test]
fn a_pool_that_holds_its_paid_hours_and_keeps_growing_launches_larger_servers_within_its_limits() {
    for (use_paid_hour, limit, types) in [
        (None, 100, vec!["cx23"; 7]),
        (Some(true), 100, vec!["cx23", "cx33", "cx43"]),
        (Some(true), 12, vec!["cx23", "cx33", "cx33", "cx23"]),
    ] {
        let mut cluster = cluster_of(&["cx23", "cx33", "cx43", "cpx42"], use_paid_hour);
        let limits = json!({"limits": {"cpu": limit}, "disruption": {"consolidationPolicy": "WhenEmpty"}});
        cluster.patch("NodePool", "web", json!({"spec": limits}));
        for replicas in 1..=7 {
            cluster.apply(deployment("web", replicas, "1800m", "1Gi"));
            cluster.run_for(3 * MINUTE);
        }
        assert_eq!(cluster.types_of("web"), types);
    }
}

#[test]
fn consolidation_and_previews_do_without_a_type_that_stays_sold_out_and_pending_pods_still_try_it() {
    let refused_five_times = |cluster: &mut TestCluster| {
        let now = cluster.snapshot().now;
        let refuse = |stock_outs: StockOuts, _| stock_outs.after_refusal("cx23", "fsn1", now, 3 * MINUTE);
        let stock_outs = (0..5).fold(StockOuts::default(), refuse);
        let lasts = |minutes| stock_outs.lasts("cx23", "fsn1", span::after(now, minutes * MINUTE));
        assert!(lasts(47) && !lasts(48));
        let class = Arc::make_mut(&mut cluster.snapshot_mut().classes["web"]);
        class.metadata.annotations = Some([(annotation::STOCK_OUTS.to_owned(), json!(stock_outs).to_string())].into());
    };
    let flagged = |cluster: &mut TestCluster| {
        let cx23 = &mut Arc::make_mut(&mut cluster.snapshot_mut().catalogue).server_types[0];
        cx23.locations.get_mut("fsn1").unwrap().flagged_sold_out = true;
    };
    for make_scarce in [refused_five_times, flagged] as [fn(&mut TestCluster); 2] {
        let mut cluster = cluster_of(&["cpx22"], None);
        cluster.apply(deployment("web", 1, "1500m", "1Gi"));
        cluster.settle();
        make_scarce(&mut cluster);
        cluster.patch("NodePool", "web", only_types(&["cx23", "cx33", "cpx22"]));
        cluster.settle();
        assert_eq!(cluster.types_of("web"), ["cx33"]);

        let before = cluster.snapshot().clone();
        cluster.scale("web", 3);
        let preview = changes::of(&before, cluster.snapshot());
        assert_eq!(preview.servers[0].server_type, "cx33");
        assert!(
            preview.warnings.iter().any(|it| it.contains("cx23 in fsn1 may be sold out")),
            "{:?}",
            preview.warnings
        );
        cluster.tick();
        let newest = cluster.snapshot().claims.values().next_back().unwrap();
        assert_eq!(newest.label(label::INSTANCE_TYPE), Some("cx23"));
    }
}
