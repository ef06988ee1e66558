use std::time::Duration;

use serde_json::json;

use super::{Api, answer, eventually};
use crate::hetzner::{Effect, Fault, Hold, NETWORK_ID, NewServer, SoldOut, Status};

#[tokio::test]
async fn rules_strike_in_order_and_as_often_as_told() {
    let api = Api::start().await;
    api.hetzner.inject(Fault::request("GET", "/locations/*", Effect::error(503, "unavailable")).after(1).times(1));
    api.hetzner.inject(Fault::request("POST|GET", "/**", Effect::Html502).after(2).times(1));

    for path in ["/locations", "/locations/1", "/locations/1", "/locations/1", "/locations/1"] {
        api.get(path).await;
    }

    let statuses: Vec<_> = api.hetzner.requests().iter().filter_map(|request| request.status).collect();
    assert_eq!(statuses, [200, 200, 503, 502, 200]);
}

#[tokio::test]
async fn a_seed_repeats_its_faults() {
    let api = Api::start().await;
    let mut runs = [Vec::new(), Vec::new()];
    for run in &mut runs {
        api.hetzner.clear_faults();
        api.hetzner.inject(Fault::request("*", "/**", Effect::error(500, "server_error")).probability(0.5, 7));
        for _ in 0..20 {
            run.push(api.get("/locations").await.status);
        }
    }
    assert_eq!(runs[0], runs[1]);
    assert!(runs[0].contains(&200) && runs[0].contains(&500));
}

#[tokio::test]
async fn a_lost_reply_leaves_a_server_and_a_hung_request_does_not() {
    let api = Api::start().await;
    api.hetzner.inject(Fault::request("POST", "/servers", Effect::LoseReply).times(1));
    api.hetzner.inject(Fault::request("POST", "/servers", Effect::Hang));

    assert!(!api.create_request("lost", json!({})).send().await.unwrap_err().is_timeout());
    let hung = api.create_request("hung", json!({})).timeout(Duration::from_millis(100));
    assert!(hung.send().await.unwrap_err().is_timeout());

    assert_eq!(api.get("/servers").await.names("servers"), ["lost"]);
    assert_eq!(api.hetzner.requests()[0].status, None);
}

#[tokio::test]
async fn a_request_held_before_is_carried_out_on_release_though_its_client_left() {
    let api = Api::start().await;
    let hold = Hold::new();
    api.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldBefore(hold.clone())));
    let client = tokio::spawn(api.create_request("late", json!({})).send());

    hold.arrived().await;
    client.abort();
    assert!(api.get("/servers").await.names("servers").is_empty());
    hold.release();

    eventually(async || api.hetzner.server_named("late").is_some()).await;
}

#[tokio::test]
async fn a_discarded_request_is_never_carried_out() {
    let api = Api::start().await;
    let hold = Hold::new();
    api.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldBefore(hold.clone())));
    let client = tokio::spawn(api.create_request("never", json!({})).send());

    hold.arrived().await;
    hold.discard();

    assert!(client.await.unwrap().is_err());
    assert!(api.hetzner.created().is_empty());
}

#[tokio::test]
async fn a_request_held_after_has_taken_effect_before_its_reply() {
    let api = Api::start().await;
    let hold = Hold::new();
    api.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldAfter(hold.clone())));
    let client = tokio::spawn(answer(api.create_request("early", json!({}))));

    hold.arrived().await;
    assert_eq!((api.hetzner.servers().len(), api.hetzner.requests()[0].status), (1, None));
    api.hetzner.clear_faults();

    assert_eq!(client.await.unwrap().status, 201);
}

#[tokio::test]
async fn stock_runs_out_in_two_ways_whatever_the_flag_says() {
    let api = Api::start().await;
    api.hetzner.sell_out("cx23", "fsn1", SoldOut::Refused).unwrap();
    api.hetzner.sell_out("*", "nbg1", SoldOut::InAction).unwrap();
    api.hetzner.set_available("cx23", "hel1", false).unwrap();

    assert_eq!(api.create("a", json!({})).await.error(), (412, "resource_unavailable"));
    let accepted = api.create("b", json!({"location": "nbg1"})).await;
    assert_eq!(accepted.body["action"]["error"]["code"], "resource_unavailable");
    api.create("c", json!({"location": "hel1"})).await;
    api.hetzner.restock("*", "*").unwrap();
    api.create("d", json!({})).await;

    let statuses: Vec<_> = api.hetzner.servers().iter().map(|server| server.status).collect();
    assert_eq!(statuses, [Status::Off, Status::Running, Status::Running]);
}

#[tokio::test]
async fn a_failed_next_action_leaves_a_stopped_server() {
    let api = Api::start().await;
    api.hetzner.inject(Fault::action("attach_to_network", "unknown_error"));

    let created = api.create("worker", json!({"networks": [NETWORK_ID]})).await;

    assert_eq!(created.body["action"]["status"], "success");
    assert_eq!(created.body["next_actions"][0]["error"]["code"], "canceled");
    assert_eq!(created.body["next_actions"][1]["error"]["code"], "unknown_error");
    let server = &api.hetzner.servers()[0];
    assert_eq!((server.status, server.networks.len()), (Status::Off, 0));
}

#[tokio::test]
async fn replies_can_hide_an_item_or_carry_an_unknown_value() {
    let api = Api::start().await;
    for name in ["a", "b", "c", "d"] {
        api.hetzner.insert_server(NewServer::named(name)).unwrap();
    }
    api.hetzner.inject(Fault::request("GET", "/servers", Effect::ShiftPage(1)).times(1));
    api.hetzner.inject(Fault::request("GET", "/servers", Effect::UnknownEnum("os_flavor")));

    let first = api.get("/servers?per_page=2").await;
    let second = api.get("/servers?per_page=2&page=2").await;

    assert_eq!(first.body["servers"][0]["image"]["os_flavor"], "unheard_of");
    assert_eq!([first.names("servers"), second.names("servers")].concat(), ["a", "b", "d"]);
}
