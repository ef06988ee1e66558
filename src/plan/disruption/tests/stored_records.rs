//! What a later release, or an accident, may have left in the stored records.

use super::*;

fn with_disruption_record(json: &str) -> (World, String) {
    let mut world = overpaying(1, 0.1, json!({}));
    let name = first_claim(&world).name().to_owned();
    let node = Arc::make_mut(&mut world.snapshot.nodes[&name]);
    node.taints.push(Taint::disrupted());
    node.annotations.insert(annotation::DISRUPTION.to_owned(), json.to_owned());
    (world, name)
}

#[test]
fn a_node_whose_disruption_record_cannot_be_read_is_released() {
    for json in [
        r#"{"owner":"zimmerer","reason":"Rebalanced","since":"2027-01-01T00:00:00Z","leaving":["web-00001"]}"#,
        r#"{"owner":"zimmerer","reason":{"Drifted":"image"},"since":"2027-01-01T00:00:00Z","leaving":[]}"#,
        r#"{"owner":"zimmerer","reason":"Empty","since":1798761600,"leaving":[{"claim":"web-00001"}]}"#,
        r#"{"owner":"zimmerer","version":2}"#,
        r#"{"owner":"zimm"#,
        "",
    ] {
        let (mut world, name) = with_disruption_record(json);
        let commands = plan(&world.snapshot).commands;
        let [Command::Release { targets, discard, .. }] = &commands[..] else { panic!("{json}: {commands:?}") };
        assert_eq!((&targets[0].node, discard.len()), (&name, 0));

        edit_node(&mut world, &name, mark::release);
        let node = &world.snapshot.nodes[&name];
        assert!(node.taints.is_empty() && node.annotations.is_empty(), "{json}: {node:?}");
    }
}

#[test]
fn a_disruption_record_of_another_owner_is_left_alone() {
    for json in
        [r#"{"owner":"other","reason":"Empty","since":"2027-01-01T00:00:00Z","leaving":[]}"#, r#"{"owner":"other"}"#]
    {
        let (mut world, name) = with_disruption_record(json);
        world.snapshot.pods.clear();
        let Decision { commands, blocked, .. } = plan(&world.snapshot);
        assert!(commands.is_empty() && mark::release(&world.snapshot.nodes[&name]).is_empty(), "{json}");
        assert_eq!(blocked[0].cause, Blocker::MarkedByOther(annotation::DISRUPTION));
    }
}

#[test]
fn a_disruption_goes_on_despite_a_field_that_this_release_does_not_know() {
    let json = r#"{"owner":"zimmerer","reason":"Empty","since":"2027-01-01T00:00:00Z","leaving":[],"later":{"a":1}}"#;
    let (mut world, _) = with_disruption_record(json);
    world.snapshot.pods.clear();
    assert!(matches!(&plan(&world.snapshot).commands[..], [Command::Finish { .. }]));
}

#[test]
fn a_pools_records_hold_with_more_or_fewer_fields_and_count_as_absent_if_unreadable() {
    let mut world = overpaying(1, 0.01, json!({}));
    let failures = |world: &World| LaunchFailures::of(&world.snapshot.pools["web"], &world.snapshot.classes["default"]);
    annotate_pool(&mut world, annotation::LAUNCH_FAILURES, &json!({"generations": [0, 1], "count": 3, "later": []}));
    assert!(failures(&world).is_backing_off());
    annotate_pool(&mut world, annotation::LAUNCH_FAILURES, &json!({"generations": "0/1", "count": 3}));
    assert!(!failures(&world).is_backing_off());

    let Some(Command::Begin { backoff: Some((_, backoff)), .. }) = plan(&world.snapshot).commands.pop() else {
        panic!("no consolidation begins")
    };
    let mut later = json!(backoff);
    later["later"] = json!(true);
    later["doublings"] = json!(u32::MAX);
    annotate_pool(&mut world, annotation::CONSOLIDATION, &later);
    assert_eq!(reasons(&world), []);
    annotate_pool(&mut world, annotation::CONSOLIDATION, &json!(["later"]));
    assert_eq!(reasons(&world), [Reason::Underutilized]);
}

#[test]
fn a_class_stays_readable_if_what_it_has_learned_is_not() {
    let world = overpaying(0, 0.1, json!({}));
    let mut class = json!(world.snapshot.classes["default"]);
    class["status"]["learned"] = json!({"zoneStyle": "Region"});
    let class: HCloudNodeClass = serde_json::from_value(class).unwrap();
    assert_eq!(class.status, world.snapshot.classes["default"].status);
}

#[test]
fn every_reason_has_a_method_and_is_stored_under_its_name() {
    for method in METHODS {
        assert_eq!(json!(method.reason()), method.reason().name());
    }
    for name in ["Drifted", "Empty", "Underutilized", "Expired", "Unhealthy", "Surplus"] {
        assert!(method::of(serde_json::from_value(json!(name)).unwrap()).is_some(), "{name}");
    }
}
