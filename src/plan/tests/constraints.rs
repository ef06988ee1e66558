//! Each constraint of a pod or a pool on its own, with the cheapest nodes that meet it.

use serde_json::{Value, json};

use super::{
    generator::*,
    manifests::*,
    scene::{POOL, Scene, StoredPlan},
};
use crate::{api::Meta, model::amounts::CPU};

/// Carries out a checked plan. Returns this label of each new node, sorted, and a `-` for each pod left pending.
pub fn outcome(scene: &mut Scene, key: &str) -> String {
    let refused = scene.plan().refused.len();
    let plan = scene.store_plan();
    scene.check(&plan).unwrap();
    scene.carry_out(&plan);
    let claims = &scene.world.snapshot.claims;
    let mut values: Vec<_> = plan.claims.iter().map(|claim| claims[claim].label(key).unwrap_or("none")).collect();
    values.sort_unstable();
    [values, vec!["-"; refused]].concat().join(" ")
}

fn planned(objects: &[Value], pods: Vec<Value>, key: &str) -> String {
    outcome(&mut Scene::new([objects.to_vec(), pods].concat()), key)
}

fn tainted(effect: &str) -> Value {
    json!({"template": {"spec": {"taints": [{"key": "dedicated", "value": "db", "effect": effect}]}}})
}

#[test]
fn requests_are_what_kube_scheduler_reserves() {
    let sidecar = |cpu| both(container(cpu), json!({"restartPolicy": "Always"}));
    let cases = [
        (json!({"containers": [container("1"), container("250m")]}), 1250),
        (json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}), 2000),
        (json!({"initContainers": [container("3"), container("2")]}), 3000),
        (json!({"initContainers": [sidecar("500m")]}), 1500),
        (json!({"initContainers": [sidecar("500m"), container("2")]}), 2500),
        (json!({"initContainers": [container("2"), sidecar("500m")]}), 2000),
        (json!({"overhead": {"cpu": "100m"}}), 1100),
        (json!({"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "100m"}}), 4100),
        (json!({"resources": {"limits": {"cpu": "4"}}}), 1000),
    ];
    let mut world = Scene::new([]).world;
    for (spec, millicores) in cases {
        assert_eq!(world.read_pod(pods("web", 1, "1", spec.clone()).remove(0)).requests[CPU], millicores, "{spec}");
    }
    let resizing = json!({"status": {"containerStatuses": [container("3")]}});
    assert_eq!(world.read_pod(both(pods("web", 1, "1", json!({})).remove(0), resizing)).requests[CPU], 3000);
}

#[test]
fn every_operator_selects_among_a_pools_values() {
    let ranks = [pool("any", requiring(expression("rank", "In", &["2", "1", "3"])))];
    let cases: [(&str, &[&str], &str); 7] = [
        ("In", &["3"], "3"),
        ("In", &["4"], "-"),
        ("NotIn", &["1", "2"], "3"),
        ("Gt", &["2"], "3"),
        ("Lt", &["2"], "1"),
        ("Exists", &[], "2"),
        ("DoesNotExist", &[], "-"),
    ];
    for (operator, values, expected) in cases {
        let pods = pods("web", 1, "1", on_nodes(expression("rank", operator, values)));
        assert_eq!(planned(&ranks, pods, "rank"), expected, "{operator} {values:?}");
    }
}

#[test]
fn taints_need_a_toleration_and_startup_taints_do_not() {
    let tolerating = |toleration: Value| json!({"tolerations": [toleration]});
    let startup = json!({"template": {"spec": {"startupTaints": [{"key": "cni", "effect": "NoSchedule"}]}}});
    let cases = [
        (tainted("NoSchedule"), json!({}), "plain"),
        (tainted("NoExecute"), tolerating(json!({"key": "dedicated", "value": "db"})), "heavy"),
        (tainted("NoSchedule"), tolerating(json!({"key": "dedicated", "value": "web"})), "plain"),
        (tainted("NoSchedule"), tolerating(json!({"operator": "Exists", "effect": "NoExecute"})), "plain"),
        (tainted("PreferNoSchedule"), json!({}), "plain"),
        (tainted("PreferNoSchedule"), json!({"nodeSelector": {POOL: "heavy"}}), "heavy"),
        (startup, json!({}), "heavy"),
    ];
    for (taints, spec, expected) in cases {
        let pools = [pool("heavy", both(taints.clone(), json!({"weight": 10}))), pool("plain", json!({}))];
        assert_eq!(planned(&pools, pods("web", 1, "1", spec.clone()), POOL), expected, "{taints} {spec}");
    }
}

#[test]
fn preferences_are_kept_where_possible_and_the_lightest_goes_first() {
    let preferring = |preferences: &[(u32, &str)]| {
        let term = |(weight, region): &(u32, &str)| json!({"weight": weight, "preference": {"matchExpressions": [expression(REGION, "In", &[region])]}});
        json!({"affinity": {"nodeAffinity": {PREFERRED: preferences.iter().map(term).collect::<Vec<_>>()}}})
    };
    let aloof = json!({"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("web", ZONE)}]}});
    let loose = spread("web", ZONE, json!({"whenUnsatisfiable": "ScheduleAnyway"}));
    let cases = [
        (1, preferring(&[(1, "nbg1"), (9, "hel1")]), "hel1"),
        (1, preferring(&[(9, "ash"), (1, "nbg1")]), "nbg1"),
        (4, json!({"affinity": aloof}), "fsn1 hel1 nbg1"),
        (3, loose.clone(), "fsn1 hel1 nbg1"),
        (3, both(loose, json!({"nodeSelector": {REGION: "hel1"}})), "hel1"),
        (3, both(spread("web", ZONE, json!({})), preferring(&[(1, "hel1")])), "fsn1 hel1 nbg1"),
    ];
    for (count, spec, expected) in cases {
        assert_eq!(planned(&[any_pool()], pods("web", count, "100m", spec.clone()), REGION), expected, "{spec}");
    }
}

#[test]
fn pods_keep_near_and_apart_and_spread() {
    let in_hel1 = |spec| both(spec, json!({"nodeSelector": {REGION: "hel1"}}));
    let cases = [
        (2, near("db", ZONE), "hel1"),
        (2, near("db", HOSTNAME), "hel1"),
        (1, near("nobody", ZONE), "hel1 -"),
        (1, in_hel1(apart("db", ZONE)), "hel1 -"),
        (3, in_hel1(apart("web", HOSTNAME)), "hel1 hel1 hel1"),
        (4, apart("web", ZONE), "fsn1 hel1 nbg1 -"),
        (6, spread("web", ZONE, json!({})), "fsn1 hel1 nbg1"),
        (5, spread("web", ZONE, json!({"minDomains": 4})), "fsn1 hel1 nbg1 - -"),
        (4, in_hel1(spread("web", HOSTNAME, json!({"maxSkew": 2}))), "hel1 hel1"),
        (3, in_hel1(spread("web", ZONE, json!({}))), "hel1"),
    ];
    for (count, spec, expected) in cases {
        let pods = [pods("db", 1, "100m", in_hel1(json!({}))), pods("web", count, "100m", spec.clone())].concat();
        assert_eq!(planned(&[any_pool()], pods, REGION), expected, "{spec}");
    }
}

#[test]
fn a_node_that_the_pod_cannot_use_is_a_spread_domain_unless_the_policy_says_otherwise() {
    let only = |region| requiring(expression(REGION, "In", &[region]));
    let mut reserved = tainted("NoSchedule");
    reserved["template"]["spec"]["requirements"] = json!([expression(REGION, "In", &["hel1"])]);
    let pools = [pool("open", only("fsn1")), pool("reserved", reserved)];
    let db = pods("db", 1, "1", json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {POOL: "reserved"}}));
    for (policy, expected) in [("Ignore", "fsn1 hel1 - -"), ("Honor", "fsn1 hel1")] {
        let web = pods("web", 3, "100m", spread("web", ZONE, json!({"nodeTaintsPolicy": policy})));
        assert_eq!(planned(&pools, [db.clone(), web].concat(), REGION), expected, "{policy}");
    }
}

#[test]
fn a_running_pods_anti_affinity_repels_newcomers() {
    let mut scene = Scene::new([vec![any_pool()], pods("db", 1, "100m", apart("web", ZONE))].concat());
    assert_eq!(outcome(&mut scene, REGION), "fsn1");
    scene.apply(pods("web", 1, "100m", json!({})));
    assert_eq!(outcome(&mut scene, REGION), "nbg1");
}

#[test]
fn host_ports_collide_on_protocol_and_address() {
    let cases =
        [("TCP", "10.0.0.1", "any any"), ("TCP", "", "any any"), ("TCP", "10.0.0.2", "any"), ("UDP", "", "any")];
    for (protocol, address, expected) in cases {
        let pods = [pods("a", 1, "", host_port("TCP", "10.0.0.1")), pods("b", 1, "", host_port(protocol, address))];
        assert_eq!(planned(&[any_pool()], pods.concat(), POOL), expected, "{protocol} {address}");
    }
    let objects = [any_pool(), daemon_set(host_port("TCP", ""))];
    assert_eq!(planned(&objects, pods("web", 1, "", host_port("TCP", "")), POOL), "-");
}

#[test]
fn a_daemon_set_takes_room_only_on_the_types_that_it_runs_on() {
    for (selector, expected) in
        [(json!({}), "cx33"), (json!({ARCH: "amd64"}), "cax11"), (json!({ARCH: "arm64"}), "cx23")]
    {
        let daemon = daemon_set(json!({"containers": [container("500m")], "nodeSelector": selector}));
        assert_eq!(planned(&[any_pool(), daemon], pods("web", 1, "1500m", json!({})), TYPE), expected);
    }
}

#[test]
fn a_server_takes_sixteen_volumes_of_its_own_location() {
    let with_volumes = |app: &str, count: usize| {
        let mut manifests = Vec::new();
        for (index, mut pod) in pods(app, count, "10m", json!({})).into_iter().enumerate() {
            mount(&mut pod, &format!("{app}{index}"));
            manifests.extend(bound_volume("default", &format!("{app}{index}"), "hel1").into_iter().chain([pod]));
        }
        manifests
    };
    assert_eq!(planned(&[any_pool()], with_volumes("db", 17), REGION), "hel1 hel1");

    let mut scene = Scene::new([vec![any_pool()], with_volumes("db", 15)].concat());
    assert_eq!(scene.store_plan().claims.len(), 1);
    scene.apply(with_volumes("sixteenth", 1));
    assert_eq!(scene.plan().claims.len(), 0);
    scene.apply(with_volumes("seventeenth", 1));
    assert_eq!(scene.plan().claims.len(), 1);
}

#[test]
fn a_volume_that_pods_share_counts_once_on_a_new_a_booting_and_a_running_node() {
    let sharing = |app: &str| {
        let mut pods = pods(app, 20, "10m", json!({}));
        for pod in &mut pods {
            mount(pod, "shared");
        }
        pods
    };
    let volume = bound_volume("default", "shared", "hel1").to_vec();
    let mut scene = Scene::new([vec![any_pool()], volume, sharing("first")].concat());
    let first = scene.store_plan();
    assert_eq!((first.claims.len(), scene.check(&first)), (1, Ok(())));

    scene.apply(sharing("second"));
    let second = scene.store_plan();
    assert_eq!((second.claims.len(), second.placements.len()), (0, 40));
    scene.carry_out(&StoredPlan { claims: first.claims, ..second });
    scene.apply(sharing("third"));
    let third = scene.store_plan();
    assert_eq!((third.claims.len(), third.placements.len(), scene.check(&third)), (0, 20, Ok(())));
}

#[test]
fn a_heavier_pool_comes_first_until_its_limit() {
    let dear = both(requiring(expression(TYPE, "In", &["ccx13"])), json!({"weight": 10, "limits": {"cpu": "4"}}));
    let pools = [pool("dear", dear), pool("spare", json!({}))];
    assert_eq!(planned(&pools, pods("web", 3, "1500m", json!({})), POOL), "dear dear spare");
}

#[test]
fn a_burst_stays_within_limits_and_priority_decides_who_waits() {
    for limits in [json!({"nodes": "2"}), json!({"cpu": "5"}), json!({"memory": "8Gi"})] {
        let small = pool("any", both(requiring(expression(TYPE, "In", &["cx23"])), json!({"limits": limits})));
        let pods = [pods("batch", 3, "1800m", json!({})), pods("urgent", 2, "1", json!({"priority": 9}))];
        let mut scene = Scene::new([vec![small], pods.concat()].concat());
        assert!(scene.plan().refused.iter().all(|(pod, _)| pod.name.starts_with("batch")), "{limits}");
        assert_eq!(outcome(&mut scene, TYPE), "cx23 cx23 - - -", "{limits}");
    }
}

#[test]
fn min_values_keep_enough_types_to_fall_back_on() {
    let flexible = |least: u32| {
        let types = expression(TYPE, "In", &["cx23", "cx33", "cx43"]);
        [pool("any", requiring(both(types, json!({"minValues": least}))))]
    };
    assert_eq!(planned(&flexible(1), pods("web", 2, "3", json!({})), TYPE), "cx43");
    assert_eq!(planned(&flexible(2), pods("web", 2, "3", json!({})), TYPE), "cx33 cx33");
    assert_eq!(planned(&flexible(3), pods("web", 2, "3", json!({})), TYPE), "- -");
}

#[test]
fn a_refusal_names_the_constraint_of_each_pool() {
    let only = |key, value| requiring(expression(key, "In", &[value]));
    let pools = [
        (pool("a", tainted("NoSchedule")), "taint dedicated"),
        (pool("b", only(ARCH, "arm64")), ARCH),
        (pool("c", only(REGION, "fsn1")), "its volume needs"),
        (pool("d", only(TYPE, "cx23")), "no server type has room"),
        (pool("e", json!({"limits": {"cpu": "2"}})), "limits.cpu"),
        (pool("f", only(TYPE, "cx99")), "match no server type"),
    ];
    let mut pod = pods("web", 1, "3", json!({"nodeSelector": {ARCH: "amd64"}})).remove(0);
    mount(&mut pod, "data");
    let objects = pools.iter().map(|(pool, _)| pool.clone()).chain(bound_volume("default", "data", "hel1"));
    let reasons = Scene::new(objects.chain([pod])).plan().refused.remove(0).1;
    assert_eq!(reasons.len(), pools.len());
    for (refusal, (pool, reason)) in reasons.iter().zip(pools) {
        assert_eq!(refusal.pool.as_deref(), pool["metadata"]["name"].as_str());
        assert!(refusal.reason.contains(reason), "{refusal}");
    }
}

#[test]
fn a_pod_that_no_node_would_help_is_told_why() {
    let gpu = json!({"name": "main", "resources": {"limits": {"example.com/gpu": "1"}}});
    let cases = [
        (json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}), "DRA"),
        (json!({"containers": [gpu]}), "no server type provides example.com/gpu"),
        (json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}), "does not exist"),
    ];
    for (spec, reason) in cases {
        let plan = Scene::new([vec![any_pool()], pods("web", 1, "1", spec)].concat()).plan();
        assert!(plan.claims.is_empty() && plan.refused[0].1[0].reason.contains(reason), "{:?}", plan.refused);
    }
}

#[test]
fn the_policies_can_ignore_preferences_and_relax_min_values() {
    let flexible = pool("any", requiring(both(expression(TYPE, "In", &["cx23", "cx33"]), json!({"minValues": 2}))));
    let loose = spread("web", ZONE, json!({"whenUnsatisfiable": "ScheduleAnyway"}));
    let mut scene = Scene::new([vec![flexible], pods("web", 3, "1", loose)].concat());
    let policy = std::sync::Arc::make_mut(&mut scene.world.snapshot.policy);
    policy.ignores_preferences = true;
    policy.relaxes_min_values = true;

    let claims: Vec<_> = scene.plan().claims.into_iter().map(|planned| planned.into_claim("only")).collect();
    assert_eq!(claims.iter().map(|claim| claim.label(TYPE)).collect::<Vec<_>>(), [Some("cx33")]);
    assert_eq!(claims[0].annotation("karpenter.sh/nodeclaim-min-values-relaxed"), Some("true"));
}
