//! The checker is worth only as much as it rejects.

use serde_json::{Value, json};

use super::{checker::Layout, generator::*, manifests::*};

/// Nodes 0 and 1 are in fsn1, and the tainted node 2 is in hel1.
fn verdict(objects: &[Value], pods: &[Value], nodes: &[usize]) -> Result<(), String> {
    let node = |(index, location): (usize, &str)| {
        let name = format!("node{index}");
        let size = json!({"cpu": "2", "pods": "110"});
        let labels = json!({HOSTNAME: name, ZONE: location, CSI_LOCATION: location, "karpenter.sh/nodepool": "any"});
        let taints = if index == 2 { json!([{"key": "dedicated", "effect": "NoSchedule"}]) } else { json!([]) };
        let status = json!({"capacity": size, "allocatable": size});
        json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status})
    };
    let planned = pods.iter().zip(nodes.iter().copied()).collect();
    let nodes = ["fsn1", "fsn1", "hel1"].into_iter().enumerate().map(node).collect();
    Layout { objects, nodes, bound: Vec::new(), planned, default_spread: default_spread() }.check()
}

#[test]
fn a_misplaced_pod_is_rejected_and_accepted_once_it_is_moved() {
    let tolerant = |spec| both(spec, json!({"tolerations": [{"operator": "Exists"}]}));
    let cases = [
        ("too little cpu", json!({"initContainers": [container("1500m")]}), [0, 0], [0, 1]),
        ("taints", json!({}), [0, 2], [0, 1]),
        ("node affinity", tolerant(on_nodes(expression(ZONE, "NotIn", &["fsn1"]))), [2, 0], [2, 2]),
        ("host ports", host_port("TCP", ""), [0, 0], [0, 1]),
        ("pod affinity", near("web", HOSTNAME), [0, 1], [1, 1]),
        ("pod anti-affinity", tolerant(apart("web", ZONE)), [0, 1], [0, 2]),
        ("topology spread", tolerant(spread("web", ZONE, json!({}))), [0, 1], [0, 2]),
    ];
    for (problem, spec, wrong, right) in cases {
        let pods = pods("web", 2, "100m", spec);
        assert!(verdict(&[], &pods, &wrong).is_err_and(|found| found.contains(problem)), "{problem}");
        assert_eq!(verdict(&[], &pods, &right), Ok(()), "{problem}");
    }
}

#[test]
fn daemons_limits_and_volumes_are_checked() {
    let rejects = |objects: &[Value], pods: &[Value], problem: &str| {
        assert!(verdict(objects, pods, &[0]).is_err_and(|found| found.contains(problem)), "{problem}");
    };
    let plain = pods("web", 1, "1", json!({}));
    rejects(&[daemon_set(json!({"containers": [container("1001m")]}))], &plain, "too little cpu");
    rejects(&[pool("any", json!({"limits": {"cpu": "5"}}))], &plain, "limit on cpu");
    rejects(&[pool("any", json!({"limits": {"nodes": "2"}}))], &plain, "limit on nodes");
    rejects(&[pool("any", requiring(expression(ZONE, "In", &["hel1"])))], &plain, "requirements");
    for (count, location, problem) in [(1, "hel1", "volume topology"), (17, "fsn1", "too many volumes")] {
        let mut pods = plain.clone();
        let mut volumes = Vec::new();
        for claim in (0..count).map(|index| format!("data{index}")) {
            mount(&mut pods[0], &claim);
            volumes.extend(bound_volume("default", &claim, location));
        }
        rejects(&volumes, &pods, problem);
    }
}

#[test]
fn extended_resources_the_pods_of_daemon_sets_and_the_default_spread_are_checked() {
    let fuse = json!({"containers": [{"name": "main", "resources": {"limits": {FUSE: "1"}}}]});
    let agent = daemon_set(json!({"containers": [container("1m")], "nodeSelector": {HOSTNAME: "node0"}}));
    let service = object("v1", "Service", "web", json!({"spec": {"selector": {"app": "web"}}}));
    let cases = [
        ("too little example.com/fuse", vec![], fuse, [0, 1], None),
        ("pod affinity", vec![agent.clone()], near("agent", HOSTNAME), [0, 1], Some([0, 0])),
        ("pod anti-affinity", vec![agent], apart("agent", HOSTNAME), [0, 1], Some([1, 1])),
        ("topology spread", vec![service], json!({"tolerations": [{"operator": "Exists"}]}), [0, 1], Some([0, 2])),
    ];
    for (problem, objects, spec, wrong, right) in cases {
        let pods = pods("web", 2, "100m", spec);
        assert!(verdict(&objects, &pods, &wrong).is_err_and(|found| found.contains(problem)), "{problem}");
        assert_eq!(right.map_or(Ok(()), |right| verdict(&objects, &pods, &right)), Ok(()), "{problem}");
    }
}
