//! Budgets through time, across changes of the clocks.

use serde_json::{Value, json};

use super::*;

const DRIFT: Option<BudgetReason> = Some(BudgetReason::Drifted);

fn pool(budgets: Value, only_during_schedules: Option<&str>) -> NodePool {
    let class = json!({"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "web"});
    let template = json!({"spec": {"nodeClassRef": class, "requirements": []}});
    let annotations = only_during_schedules.map(|value| json!({annotation::ONLY_DURING_SCHEDULES: value}));
    let spec = json!({"template": template, "disruption": {"budgets": budgets}});
    serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap()
}

fn time(text: &str) -> Timestamp {
    format!("{text}:00Z").parse().unwrap()
}

fn berlin(schedule: &str, duration: &str) -> Value {
    json!({"nodes": "2", "schedule": schedule, "timeZone": "Europe/Berlin", "duration": duration})
}

#[test]
fn a_window_follows_the_clocks_of_its_zone_however_that_is_written() {
    let prefixed = |prefix| json!({"nodes": "2", "schedule": format!("{prefix}  30 2 * * *"), "duration": "20m"});
    for window in [berlin("30 2 * * *", "20m"), prefixed("CRON_TZ=Europe/Berlin"), prefixed("TZ=europe/berlin")] {
        let pool = pool(json!([window]), Some("true"));
        let budgets = Budgets::of(&pool).unwrap();
        for (now, opens) in [
            ("2027-01-10T12:00", "2027-01-11T01:30"),
            ("2027-07-10T12:00", "2027-07-11T00:30"),
            // On 28 March the clocks skip 02:30.
            ("2027-03-27T12:00", "2027-03-28T01:30"),
            ("2027-03-28T01:10", "2027-03-28T01:30"),
            // On 31 October they show it twice.
            ("2027-10-30T12:00", "2027-10-31T00:30"),
            ("2027-10-31T01:10", "2027-11-01T01:30"),
        ] {
            let opens = time(opens);
            assert_eq!(budgets.next_window(time(now), DRIFT), Some(opens), "at {now}");
            let limit_after =
                |minutes: u64| budgets.limit(span::after(opens, Duration::from_secs(60 * minutes)), DRIFT, 9);
            assert_eq!([limit_after(0), limit_after(19), limit_after(20)], [Some(2), Some(2), Some(0)], "at {now}");
        }
    }
}

#[test]
fn a_window_holds_only_the_reasons_that_it_names_and_never_repair() {
    let mut window = berlin("0 22 * * *", "8h");
    window["reasons"] = json!(["Drifted"]);
    let pool = pool(json!([{"nodes": "50%"}, window]), Some("true"));
    let limit = |reason| Budgets::of(&pool).unwrap().limit(time("2027-01-10T12:00"), reason, 9);
    assert_eq!([limit(DRIFT), limit(Some(BudgetReason::Empty)), limit(None)], [Some(0), Some(5), Some(5)]);
}

#[test]
fn the_next_window_is_when_the_last_of_several_freezes_ends() {
    let freeze = |schedule, duration| json!({"nodes": "0", "schedule": schedule, "duration": duration});
    let friday_noon = time("2027-01-08T12:00");
    let weekend = pool(json!([freeze("0 7 * * mon-fri", "11h"), freeze("0 16 * * fri", "56h")]), None);
    assert_eq!(Budgets::of(&weekend).unwrap().next_window(friday_noon, DRIFT), Some(time("2027-01-11T00:00")));
    let always = pool(json!([{"nodes": "0"}, freeze("* * * * *", "1m")]), None);
    assert_eq!(Budgets::of(&always).unwrap().next_window(friday_noon, DRIFT), None);
}

#[test]
fn unlimited_hours_are_found_even_if_only_a_change_of_the_clocks_leaves_them() {
    let night = time("2027-01-10T23:00");
    let first =
        |budgets, only| Budgets::of(&pool(budgets, only)).unwrap().first_unlimited(night, BudgetReason::Drifted);
    assert_eq!(first(json!([berlin("0 22 * * *", "8h")]), None), Some(time("2027-01-11T05:00")));
    assert_eq!(first(json!([berlin("0 22 * * *", "8h")]), Some("true")), None);
    assert_eq!(first(json!([berlin("0 22 * * *", "8h"), {"nodes": "10%"}]), None), None);
    assert_eq!(first(json!([{"nodes": "0", "reasons": ["Empty"]}]), None), Some(night));
    assert_eq!(first(json!([berlin("@daily", "24h")]), None), Some(time("2027-10-31T22:00")));
}

#[test]
fn each_mistake_is_named() {
    let with = |key: &str, value: &str| {
        let mut budget = berlin("0 22 * * *", "8h");
        budget[key] = json!(value);
        json!([budget])
    };
    for (budgets, only, expected) in [
        (with("timeZone", "Berlin"), None, "budgets[0]: \"Berlin\" is not a time zone"),
        (with("schedule", "CRON_TZ=Asia/Tokyo 0 6 * * *"), None, "keep one"),
        (with("schedule", "0 0 30 2 *"), None, "never occurs"),
        (json!([{"nodes": "1", "timeZone": "UTC"}]), None, "without a schedule"),
        (with("nodes", "1"), Some("yes"), "neither \"true\" nor \"false\""),
        (with("nodes", "0"), Some("true"), "no budget with a schedule allows a node"),
    ] {
        let problem = Budgets::of(&pool(budgets, only)).err().unwrap_or_default();
        assert!(problem.contains(expected), "{problem}");
    }
}
