//! What a node is taken to cost, and when giving it up saves money.

use jiff::{SignedDuration, Timestamp};
use sandbox::{
    generator::{REGION, ZONE},
    manifests::*,
    *,
};
use serde_json::{Value, json};

use super::{DEAR_AND_CHEAP, assert_kept, becomes, consolidate, dear};
use crate::{commands::zimmerer, rollout::steps::*, support::*};

const HOURLY_PRICE: &str = "karpenter.hetzner.cloud/hourly-price";

#[tokio::test]
async fn a_node_is_replaced_only_if_its_real_price_is_known_and_the_saving_reaches_the_minimum() {
    let (sandbox, mut controller) = start(&[]).await;
    let saving = |name, percent: u32| dear(name).class(json!({"scaleDown": {"minSavingsPercent": percent}}));
    let fleets =
        [saving("greedy", 71), saving("modest", 69), dear("recent"), dear("old"), dear("bargain"), dear("priced")];
    let [_, _, recent, old, bargain, priced] = launch(&sandbox, fleets).await.map(|mut names| names.remove(0));
    assert_eq!(existing(&sandbox, "NodeClaim", &recent).await.annotation(HOURLY_PRICE), Some("0.032000"));

    sandbox.patch("NodeClaim", &recent, annotated(HOURLY_PRICE, None)).await;
    // 0.0100 is 4% above a cx23, which is short of the default minimum.
    for (name, price) in [(&old, None), (&bargain, Some("0.0100")), (&priced, Some("0.0102"))] {
        sandbox.hetzner.set_created(server_id(&sandbox, name), "2026-06-14T12:00:00Z".parse().unwrap()).unwrap();
        sandbox.patch("NodeClaim", name, annotated(HOURLY_PRICE, None)).await;
        sandbox.patch("Node", name, annotated(HOURLY_PRICE, price)).await;
    }
    controller.restart().await;
    let staying = ["greedy", "old", "bargain"];
    let leaving = ["modest", "recent", "priced"];
    for pool in staying.into_iter().chain(leaving) {
        consolidate(&sandbox, pool, DEAR_AND_CHEAP).await;
    }

    for pool in leaving {
        becomes(&sandbox, pool, &["cx23"]).await;
    }
    for pool in staying {
        assert_kept(&sandbox, pool).await;
    }
}

#[tokio::test]
async fn a_node_is_priced_by_its_servers_location_whatever_its_zone_says_and_an_unknown_price_is_not_zero() {
    let (sandbox, mut controller) = start(&[]).await;
    let oversized = Fleet::new("web", 3).class(json!({"locations": ["nbg1"]})).pool(only_types(&["cpx22"]));
    let unlisted = Fleet::new("unlisted", 1).pool(only_types(&["ccx13"]));
    let [web, unlisted] = launch(&sandbox, [oversized.budget("100%"), unlisted]).await;
    controller.kill();
    for (name, zone) in web.iter().chain(&unlisted).zip([Some("nbg1"), Some("nbg1-dc3"), None, None]) {
        let labels = json!({"metadata": {"labels": {ZONE: zone, REGION: null}}});
        for kind in ["NodeClaim", "Node"] {
            sandbox.patch(kind, name, annotated(HOURLY_PRICE, None).with(labels.clone())).await;
        }
    }
    // Neither the catalogue nor the server then gives a price that can be read.
    sandbox.hetzner.set_price("ccx13", "fsn1", f64::NAN).unwrap();

    let report = zimmerer(&sandbox, &["status", "-o", "json"]).await.json();
    let prices: Value = report["nodes"].as_array().unwrap().iter().map(|node| node["hourlyCost"].clone()).collect();
    assert_eq!(prices, json!([null, 0.032, 0.032, 0.032]));
    let text = zimmerer(&sandbox, &["status"]).await.out;
    assert!(text.contains("The totals leave out 1 node of unknown price."), "{text}");

    controller.restart().await;
    consolidate(&sandbox, "web", DEAR_AND_CHEAP).await;
    replaced(&sandbox, "web", &web).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    for server in sandbox.hetzner.servers().iter().filter(|server| server.labels[POOL] == "web") {
        assert_eq!(server.server_type, "cx23");
        assert_eq!(existing(&sandbox, "Node", &server.name).await.label(ZONE), Some("nbg1-dc3"));
    }
}

#[tokio::test]
async fn with_use_paid_hour_a_job_every_quarter_of_an_hour_gets_the_same_server_until_its_hour_is_nearly_over() {
    let (sandbox, controller) = start(&[("CONSOLIDATION_VALIDATION_PERIOD", "0s")]).await;
    let thrifty = Fleet::new("paid", 1).class(json!({"scaleDown": {"usePaidHour": true}}));
    let [paid, plain] = launch(&sandbox, [thrifty, Fleet::new("plain", 1)]).await;
    for pool in ["paid", "plain"] {
        sandbox.scale(pool, 0).await;
        consolidate(&sandbox, pool, &["cx23"]).await;
    }
    gone(&sandbox, &plain[0]).await;
    let age = |minutes| {
        let created = Timestamp::now() - SignedDuration::from_mins(minutes);
        sandbox.hetzner.set_created(server_id(&sandbox, &paid[0]), created).unwrap();
    };

    for minute in [15, 30, 45] {
        age(minute);
        listings(&sandbox, 2).await;
        settle(&sandbox, &controller).await;
        let name = format!("job-{minute}");
        sandbox.create(job(&name, "1500m", "1Gi")).await;
        running(&sandbox, &name, 1).await;
        let pod = sandbox.ready_pods(&name).await.remove(0);
        sandbox.patch("Pod", pod.name(), annotated("sandbox/phase", Some("Succeeded"))).await;
        running(&sandbox, &name, 0).await;
    }
    assert_kept(&sandbox, "paid").await;
    assert_eq!(sandbox.hetzner.created().len(), 2);

    age(2 * 60 + 56);
    gone(&sandbox, &paid[0]).await;
}
