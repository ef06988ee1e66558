//! When nodes expire, and how their replacement is paced.

use super::*;
use crate::{plan::findings, simulate::test_cluster::TestCluster};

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

#[test]
fn a_lifetime_of_nothing_is_warned_of_and_buys_about_one_server_an_hour() {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", 1, "cx23");
    cluster.patch("NodePool", "web", sandbox::manifests::template_spec(json!({"expireAfter": "0s"})));
    for _ in 0..3 * 120 {
        cluster.tick();
    }
    assert_eq!(cluster.launches_of("web"), 5, "the first, its replacement, and one after each 55 minutes");
    let snapshot = cluster.snapshot();
    assert_eq!(findings::of_pool(&Fleet::new(snapshot), &snapshot.pools["web"])[0].reason, "ExpiryTooShort");
}

#[test]
fn a_node_that_takes_the_pods_of_one_that_expired_by_force_is_paced_too() {
    let lifetime = json!({"expireAfter": "0s", "terminationGracePeriod": "1s"});
    let mut world = overpaying(1, 0.1, json!({"template": {"spec": lifetime}}));
    assert!(matches!(&plan(&world.snapshot).commands[..], [Command::Delete { .. }]));
    let old = first_claim(&world).name().to_owned();
    Arc::make_mut(&mut world.snapshot.claims[&old]).metadata.deletion_timestamp = Some(world.snapshot.now.into());
    launch(&mut world);
    remove(&mut world, &old);
    assert_eq!(minutes_until(&mut world, |world| !reasons(world).is_empty()), 55);
}
