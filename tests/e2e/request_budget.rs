//! Hetzner's hourly requests, which other clients of the project share. The bucket here refills ten times as fast.

use std::{cell::Cell, time::Duration};

use sandbox::{hetzner::*, manifests::*, *};

use crate::{lifecycle::claims_in, support::*};

const RESERVE: u32 = 100;

/// Spends what is 2,000 requests an hour at the real rate, and notes the least that it was left.
async fn other_client(sandbox: &Sandbox, least: &Cell<u32>) {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    loop {
        let request = http.get(format!("{}/locations", sandbox.hetzner.endpoint()));
        let reply = request.bearer_auth(sandbox.hetzner.token()).send().await.unwrap();
        least.set(least.get().min(reply.headers()["ratelimit-remaining"].to_str().unwrap().parse().unwrap()));
        tokio::time::sleep(Duration::from_millis(180)).await;
    }
}

fn count(requests: &[Request], method: &str, path: &str) -> usize {
    requests.iter().filter(|request| request.method == method && request.path.starts_with(path)).count()
}

#[tokio::test]
async fn a_burst_leaves_the_reserve_to_a_busy_client_and_pod_churn_costs_no_request() {
    const NODES: u32 = 60;
    let (sandbox, controller) = start(&[("HCLOUD_RESERVE", &RESERVE.to_string())]).await;
    fleet(&sandbox, "web", 1).await;
    sandbox.hetzner.set_rate_limit(36_000, 10.0);
    sandbox.hetzner.set_rate_remaining(RESERVE);
    let before = sandbox.hetzner.request_count();
    let least = Cell::new(RESERVE);
    let burst = async {
        let has_noticed = async || controller.metric("zimmerer_hetzner_requests_remaining", &[]).await < 1000.0;
        sandbox.wait_for("the controller to see the headers", has_noticed).await;
        sandbox.scale("web", NODES).await;
        // The refill so far would pay for the burst.
        sandbox.wait_for("a first claim", async || claims_in(&sandbox, "web").await.len() > 1).await;
        sandbox.hetzner.set_rate_remaining(RESERVE);
        running(&sandbox, "web", NODES).await;
    };
    tokio::select! {
        () = other_client(&sandbox, &least) => {}
        () = burst => {}
    }
    // The trickle and the guesses at the refill each take one request at a time.
    assert!(least.get() >= RESERVE - 10, "the other client was left {}", least.get());
    let requests = &sandbox.hetzner.requests()[before..];
    // Each is created, and then powered on.
    assert_eq!(count(requests, "POST", "/servers"), 2 * (NODES as usize - 1));
    assert!(requests.iter().any(|it| it.path == "/actions" && it.query.len() > 2), "actions are polled in batches");

    sandbox.hetzner.clear_faults();
    sandbox.apply(deployment("churn", 0, "10m", "10Mi")).await;
    listings(&sandbox, 2).await;
    let before = sandbox.hetzner.request_count();
    for pods in [10, 0, 10] {
        sandbox.scale("churn", pods).await;
        running(&sandbox, "churn", pods).await;
    }
    listings(&sandbox, 2).await;
    let is_listing = |request: &Request| request.method == "GET" && request.param("label_selector").is_some();
    let other = sandbox.hetzner.requests().split_off(before).into_iter().find(|request| !is_listing(request));
    assert!(other.is_none(), "one listing serves every claim: {other:?}");
}

#[tokio::test]
async fn an_empty_bucket_only_delays_a_launch_and_is_probed_long_before_it_is_full() {
    let (sandbox, controller) = start(&[("CLASS_CHECK_INTERVAL", "500ms"), ("HCLOUD_API_TIMEOUT", "8s")]).await;
    fleet(&sandbox, "web", 1).await;
    // With no refill, `RateLimit-Reset` is a day away.
    sandbox.hetzner.set_rate_limit(3600, 0.0);
    sandbox.hetzner.set_rate_remaining(0);
    sandbox.scale("web", 2).await;
    let is_put_off = async || {
        let claims = claims_in(&sandbox, "web").await;
        claims.into_iter().find(|claim| condition(claim, "Launched")["reason"] == "LaunchFailed")
    };
    let waiting = sandbox.wait_for("a launch to use up its deadline", is_put_off).await;
    assert!(sandbox.hetzner.requests().iter().any(|request| request.status == Some(429)));

    sandbox.hetzner.set_rate_remaining(1000);
    running(&sandbox, "web", 2).await;
    let [first, second] = sandbox.hetzner.created().try_into().unwrap();
    assert_eq!((&*second.server.name, second.server.location), (waiting.name(), first.server.location));
    for write in controller.proxy.writes() {
        let says = |text| write.body.to_string().contains(text);
        assert!(!["SoldOut", "CheckFailed", "launch-failures"].into_iter().any(says), "{write:?}");
    }
}
