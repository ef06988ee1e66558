//! The waits after launches that failed, and after claims that were refused.

use super::*;

#[test]
fn a_failing_pool_launches_one_server_after_a_wait_that_doubles_with_each_failure() {
    let mut world = overpaying(0, 0.1, json!({}));
    for index in 0..3 {
        add_pod(&mut world, index, 1500);
    }
    let fail = |world: &mut World| {
        let claims = std::mem::take(&mut world.snapshot.claims);
        for claim in claims.values() {
            let failures = LaunchFailures::of(&world.snapshot.pools["web"], &world.snapshot.classes["default"]);
            let failures = failures.and(claim, "it did not join", world.snapshot.now);
            annotate_pool(world, annotation::LAUNCH_FAILURES, &failures);
        }
        claims.len()
    };
    let launches = |world: &mut World| {
        provisioning::plan(&world.snapshot).claims.into_iter().map(|claim| world.store_claim(claim)).count() > 0
    };
    assert!(launches(&mut world));
    world.wait(MINUTE);
    assert_eq!(fail(&mut world), 3);
    for wait in [1, 2, 4, 8, 16, 32, 64, 64] {
        assert_eq!(minutes_until(&mut world, launches), wait);
        world.wait(MINUTE);
        assert!(!launches(&mut world), "one is being tried");
        assert_eq!(fail(&mut world), 1);
    }
}

#[test]
fn a_refused_claim_holds_back_replacements_ever_longer_and_leaves_the_budget_to_others() {
    let mut world = overpaying(2, 0.1, json!({"template": {"spec": {"expireAfter": "1h"}}}));
    world.wait(HOUR);
    let refuse = |world: &mut World| RefusedClaim::note(&mut world.snapshot, "web", Some("denied".to_owned()));
    for wait in [1, 2, 4, 8, 16, 16] {
        // Two claims of one disruption.
        refuse(&mut world);
        refuse(&mut world);
        let blockers: Vec<Blocker> = plan(&world.snapshot).blocked.into_iter().map(|it| it.cause).collect();
        assert_eq!(blockers, vec![Blocker::ClaimRefused { wait: MINUTE * wait, cause: "denied".to_owned() }; 2]);
        assert_eq!(minutes_until(&mut world, |world| reasons(world) == [Reason::Expired]), wait);
    }
    RefusedClaim::note(&mut world.snapshot, "web", None);
    refuse(&mut world);
    world.snapshot.pods.remove("default/web-0");
    assert_eq!(reasons(&world), [Reason::Empty]);
    add_pod(&mut world, 2, 1500);
    add_pod(&mut world, 3, 1500);
    assert_eq!(provisioning::plan(&world.snapshot).claims.len(), 1, "pending pods do not wait");
    world.wait(MINUTE);
    let blockers: Vec<Blocker> = plan(&world.snapshot).blocked.into_iter().map(|it| it.cause).collect();
    assert_eq!(blockers, [Blocker::AwaitsCanary], "the wait is over");
}
