//! When nodes expire, and how their replacement is paced.

use super::*;

#[test]
fn old_nodes_that_are_adopted_together_expire_over_the_following_week() {
    let world = overpaying(1, 0.1, json!({}));
    let mut claim = first_claim(&world);
    let now = world.snapshot.now;
    claim.metadata.creation_timestamp = Some("2025-01-01T00:00:00Z".parse::<Timestamp>().unwrap().into());
    assert!(expiry::is_expired(&world.snapshot, &claim));
    let stamp = claim.metadata.annotations.replace(labels([(annotation::ADOPTED, &*now.to_string())])).unwrap();
    let mut a_year_on = world.snapshot.clone();
    a_year_on.now = span::after(now, HOUR * 24 * 365);
    assert!(!expiry::is_expired(&a_year_on, &claim), "it is not stamped yet");

    claim.metadata.annotations.get_or_insert_default().extend(stamp);
    assert!(expiry::is_expired(&a_year_on, &claim));
    let mut per_day = [0; 8];
    for index in 0..100 {
        claim.metadata.name = Some(format!("web-{index}"));
        per_day[(span::between(now, expiry::expires(&claim).unwrap()).as_secs() / 86_400) as usize] += 1;
    }
    assert!(per_day.iter().all(|count| (1..25).contains(count)), "{per_day:?}");
}

#[test]
fn an_expired_node_waits_for_its_budget_only_as_long_as_its_grace_period_allows() {
    let lifetime = json!({"expireAfter": "1h", "terminationGracePeriod": "30m"});
    let pool = json!({"template": {"spec": lifetime}, "disruption": {"budgets": [{"nodes": "0"}]}});
    let mut world = overpaying(1, 0.1, pool);
    let age = 1 + minutes_until(&mut world, |world| !reasons(world).is_empty());
    assert_eq!((age, reasons(&world)), (89, vec![Reason::Expired]));
}

#[test]
fn a_deleted_node_is_replaced_only_for_pods_that_will_come_back() {
    let mut world = overpaying(1, 0.1, json!({}));
    let name = first_claim(&world).name().to_owned();
    let now = world.snapshot.now;
    Arc::make_mut(&mut world.snapshot.claims[&name]).metadata.deletion_timestamp = Some(now.into());
    assert_eq!(provisioning::plan(&world.snapshot).claims.len(), 1);
    Arc::make_mut(&mut Arc::make_mut(&mut world.snapshot.pods["default/web-0"]).profile).owner = Owner::Nobody;
    assert_eq!(provisioning::plan(&world.snapshot).claims.len(), 0);
}
