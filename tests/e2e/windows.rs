//! Maintenance windows, and the switch that halts all voluntary disruption.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    commands::{plan, zimmerer},
    rollout::steps::*,
    support::*,
};

#[tokio::test]
async fn unlimited_hours_are_warned_of_a_closed_window_says_when_it_opens_and_one_switch_halts_everything() {
    let (sandbox, controller) = start(&[]).await;
    // Tokyo is nine hours ahead all year.
    let opens = Timestamp::now() + SignedDuration::from_hours(3);
    let schedule = (opens + SignedDuration::from_hours(9)).strftime("%M %H * * *").to_string();
    let windows = json!([
        {"nodes": "1", "schedule": schedule, "timeZone": "Asia/Tokyo", "duration": "1h"},
        {"nodes": "1", "schedule": format!("CRON_TZ=Asia/Tokyo {schedule}"), "duration": "1h"},
    ]);
    let fleet = Fleet::new("web", 1).pool(budgets(windows));
    let pool = fleet.pool.clone();
    let old = fleet.launch(&sandbox).await;
    event_on(&sandbox, "web", "BudgetUnlimited", "leave hours unlimited").await;
    for ran in [zimmerer(&sandbox, &["check"]).await, plan(&sandbox, &pool.to_string(), &[]).await] {
        assert!(ran.out.contains("web: its budgets leave hours unlimited"), "{}{}", ran.out, ran.error);
    }

    sandbox.patch("NodePool", "web", annotated("karpenter.hetzner.cloud/only-during-schedules", Some("true"))).await;
    assert!(!zimmerer(&sandbox, &["check"]).await.out.contains("unlimited"));
    revise(&sandbox, &["web"]).await;
    let next_window = opens.strftime("its next window opens %a %F %R UTC").to_string();
    event_on(&sandbox, &old[0], "DisruptionBlocked", &next_window).await;
    assert!(zimmerer(&sandbox, &["status"]).await.out.contains(&format!("NodePool web: {next_window}")));

    assert_eq!(zimmerer(&sandbox, &["rollout", "pause", "--all"]).await.code, 0);
    event_on(&sandbox, &old[0], "DisruptionBlocked", "all disruption is paused").await;
    let always = json!([{"nodes": "1", "schedule": "@hourly", "duration": "1h"}]);
    sandbox.patch("NodePool", "web", budgets(always)).await;
    assert!(zimmerer(&sandbox, &["status"]).await.out.contains("All disruption is paused"));
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, &old[0]).await;
    assert_eq!(zimmerer(&sandbox, &["rollout", "resume", "--all"]).await.code, 0);
    replaced(&sandbox, "web", &old).await;
}
