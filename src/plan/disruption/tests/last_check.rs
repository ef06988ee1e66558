//! The checks between a node's mark and the deletion of its claim.

use super::*;

#[test]
fn a_pod_that_the_plan_did_not_know_stops_the_deletion_whatever_the_reason() {
    for pool in [json!({}), json!({"template": {"spec": {"expireAfter": "1m"}}})] {
        let mut world = overpaying(1, 0.01, pool);
        let record = begin(&mut world);
        let known = Pod::clone(&world.snapshot.pods["default/web-0"]);
        let late = Pod { name: "late".to_owned(), uid: "late".to_owned(), ..known.clone() };
        let fleet = Fleet::new(&world.snapshot);
        let is_confirmed_with = |pods: &[Pod]| is_confirmed(&fleet, &record.leaving[0], &record, pods);
        assert!(is_confirmed_with(std::slice::from_ref(&known)), "{}", record.reason);
        assert!(!is_confirmed_with(&[known, late]), "{}", record.reason);
    }
}

#[test]
fn a_node_whose_pods_go_to_existing_nodes_says_until_when_it_waits() {
    let mut world = overpaying(2, 0.1, json!({}));
    for key in ["default/web-0", "default/web-1"] {
        Arc::make_mut(&mut world.snapshot.pods[key]).requests[CPU] = 100;
    }
    begin(&mut world);
    let blocked = plan(&world.snapshot).blocked;
    let expected = "its pods fit on other nodes; removing it at 00:01:15 UTC unless that changes";
    assert!(blocked[0].cause.is_routine());
    assert_eq!(blocked[0].cause.to_string(), expected);

    world.wait(Duration::from_secs(15));
    assert!(matches!(&plan(&world.snapshot).commands[..], [Command::Finish { .. }]));
}
