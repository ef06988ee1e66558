//! `zimmerer explain node/NAME`, `history` and `cost`.

use jiff::{SignedDuration, Timestamp};

use super::*;

const HISTORY: &str = "/api/v1/namespaces/kube-system/configmaps";

async fn explain(sandbox: &Sandbox, name: &str) -> Value {
    answer(sandbox, &["explain", &format!("node/{name}")]).await
}

#[track_caller]
fn assert_near(amount: f64, expected: f64) {
    assert!((amount - expected).abs() < 1e-6, "{amount} is not {expected}");
}

/// Returns the total of this month so far.
async fn assert_cost_adds_up_to_the_bill(sandbox: &Sandbox) -> f64 {
    let cost = answer(sandbox, &["cost"]).await;
    let amount = |value: &Value| value.as_f64().unwrap();
    for field in ["hourly", "monthToDate", "forecast"] {
        let sum = |parts: &str| items(&cost[parts]).map(|part| amount(&part[field])).sum::<f64>();
        assert_near(sum("pools"), amount(&cost[field]));
        assert_near(sum("namespaces") + amount(&cost["idle"][field]), amount(&cost[field]));
    }
    assert_near(items(&cost["days"]).map(|day| amount(&day["cost"])).sum(), amount(&cost["monthToDate"]));
    assert_near(amount(&cost["monthToDate"]), sandbox.hetzner.billed_this_month());
    assert_near(amount(&cost["hourly"]), sandbox.hetzner.hourly_cost());
    assert!(cost["namespaces"][0]["name"] == "default" && amount(&cost["idle"]["monthToDate"]) > 0.0, "{cost:#}");
    amount(&cost["monthToDate"])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_explained_from_its_purchase_to_after_its_end_and_the_cost_agrees_with_the_bill() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cpx22", "cpx32"]))).await;
    sandbox.apply(deployment("web", 2, "500m", "1Gi")).await;
    running(&sandbox, "web", 2).await;
    let first = claims_of(&sandbox, "web").await.remove(0);
    let explained = explain(&sandbox, &first).await;
    let bought = &explained["bought"];
    assert_eq!(
        (&bought["reason"], &bought["workloads"]),
        (&json!("PendingPods"), &json!({"Deployment default/web": 2}))
    );
    assert_eq!(
        bought["nextBest"],
        json!([{"serverType": "cpx32", "location": "fsn1", "count": 1, "hourlyCost": 0.0577}])
    );
    assert_eq!(explained["stays"]["reason"], "NeverConsolidated");

    let waiting = |time: &str| json!({"spec": {"disruption": {"consolidateAfter": time}}});
    sandbox.patch("NodePool", "web", waiting("2h").with(only_types(&["cpx22", "cx23"]))).await;
    let stays = answer(&sandbox, &["explain", &format!("nodeclaim/{first}")]).await["stays"].take();
    let left = stays["until"].as_str().unwrap().parse::<Timestamp>().unwrap().duration_since(Timestamp::now());
    assert!(stays["reason"] == "ConsolidateAfter" && (110..=120).contains(&left.as_mins()), "{stays}");
    assert_eq!(answer(&sandbox, &["status"]).await["nodes"][0]["stays"], stays);

    sandbox.patch("NodePool", "web", waiting("0s")).await;
    gone(&sandbox, &first).await;
    at_rest(&sandbox).await;
    let billed = assert_cost_adds_up_to_the_bill(&sandbox).await;
    assert_near(controller.metric("zimmerer_billed_cost_total", &[("nodepool", "web")]).await, billed);
    let of_namespace = controller.metric("zimmerer_namespace_hourly_cost", &[("namespace", "default")]).await;
    assert_near(of_namespace + controller.metric("zimmerer_idle_hourly_cost", &[]).await, 0.0096);

    controller.kill();
    controller.restart().await;
    sandbox.kubectl(&["delete", "events", "--all"]).await;
    let second = claims_of(&sandbox, "web").await.remove(0);
    let ended = explain(&sandbox, &first).await;
    assert_eq!(
        (&ended["outlook"], &ended["reason"], &ended["bought"]),
        (&json!("gone"), &json!("Underutilized"), bought)
    );
    assert_eq!((&ended["replacements"], &ended["monthlySaving"]), (&json!({&second: "cx23"}), &json!(14.0)));
    assert_eq!(explain(&sandbox, &second).await["bought"]["replaces"], json!([first]));
    let text = zimmerer(&sandbox, &["history"]).await.out;
    assert!(text.contains(&first) && text.contains(&second) && text.contains("14.00"), "{text}");

    // An old server is billed for its earlier hours too, and one that someone else deletes is not forgotten.
    let created = Timestamp::now() - SignedDuration::from_mins(50 * 60 + 20);
    sandbox.hetzner.set_created(server_id(&sandbox, &second), created).unwrap();
    listings(&sandbox, 2).await;
    passes(&sandbox, &controller, "disruption", 3).await;
    assert_cost_adds_up_to_the_bill(&sandbox).await;
    sandbox.hetzner.delete_server(server_id(&sandbox, &second)).unwrap();
    gone(&sandbox, &second).await;
    nth_launch(&sandbox, "web", 3).await;
    running(&sandbox, "web", 2).await;
    assert_cost_adds_up_to_the_bill(&sandbox).await;
    assert_eq!(items(&answer(&sandbox, &["history"]).await["nodes"]).count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn status_names_a_pause_and_the_budget_that_holds_a_drain_and_a_refused_history_holds_no_node() {
    let sandbox = Sandbox::start(BINARY).await;
    let proxy = sandbox.proxy().await;
    let refusals = proxy.reject(403, |request| request.path.starts_with(HISTORY));
    let controller = sandbox.controller().envs(BRISK).env("INVENTORY_INTERVAL", "1m").proxy(&proxy).start().await;
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(deployment("web", 2, "100m", "128Mi")).await;
    sandbox.apply(disruption_budget("web", 2)).await;
    running(&sandbox, "web", 2).await;
    let name = claims_of(&sandbox, "web").await.remove(0);

    zimmerer(&sandbox, &["rollout", "pause", "web"]).await;
    sandbox.delete("NodeClaim", &name).await;
    event_on(&sandbox, &name, "FailedDraining", "").await;
    let text = zimmerer(&sandbox, &["status"]).await.out;
    assert!(text.contains("its rollout is paused"), "{text}");
    assert!(text.contains(&format!("{name} blocked: PodDisruptionBudget default/web")), "{text}");

    assert_eq!(refusals.hits(), 0);
    sandbox.delete("PodDisruptionBudget", "web").await;
    gone(&sandbox, &name).await;
    assert_eq!((refusals.hits(), controller.logs().matches("rbac.history").count()), (1, 1));
    assert!(zimmerer(&sandbox, &["history"]).await.out.starts_with("There is no history"));
}
