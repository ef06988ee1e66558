use reqwest::Method;
use serde_json::json;

use super::{Api, answer, eventually};
use crate::hetzner::NewServer;

#[tokio::test]
async fn only_the_current_token_is_accepted() {
    let mut api = Api::start().await;
    let successor = api.hetzner.rotate_token();
    assert_eq!(api.get("/servers").await.error(), (401, "unauthorized"));

    api.token = successor;
    api.hetzner.set_read_only(true);
    assert_eq!(api.get("/servers").await.status, 200);
    assert_eq!(api.create("worker", json!({})).await.error(), (403, "forbidden"));
}

#[tokio::test]
async fn an_empty_bucket_refuses_with_half_the_token_until_it_refills() {
    let api = Api::start().await;
    api.hetzner.set_rate_limit(2, 0.0);
    let first = api.request(Method::GET, "/locations").send().await.unwrap();
    assert_eq!(first.headers()["ratelimit-remaining"], "1");
    assert!(first.headers().contains_key("x-correlation-id"));
    api.get("/locations").await;

    let refusal = api.get("/locations").await;
    assert_eq!(refusal.error(), (429, "rate_limit_exceeded"));
    assert!(refusal.body["error"]["message"].as_str().unwrap().ends_with(&api.token[..32]));

    api.hetzner.set_rate_limit(2, 50.0);
    api.hetzner.set_rate_remaining(0);
    eventually(async || api.get("/locations").await.status == 200).await;
}

#[tokio::test]
async fn pages_have_a_default_size_and_a_maximum() {
    let api = Api::start().await;
    for n in 0..60 {
        api.hetzner.insert_server(NewServer::named(&format!("s{n}"))).unwrap();
    }
    for (query, length, next_page) in [
        ("page=0&per_page=many", 25, json!(2)),
        ("per_page=500", 50, json!(2)),
        ("per_page=50&page=2", 10, json!(null)),
        ("page=18446744073709551615", 0, json!(null)),
    ] {
        let page = api.get(&format!("/servers?{query}")).await;
        assert_eq!(page.names("servers").len(), length, "{query}");
        assert_eq!(page.body["meta"]["pagination"]["next_page"], next_page, "{query}");
    }
    assert_eq!(api.get("/servers?sort=id:desc&per_page=1").await.names("servers"), ["s59"]);
}

#[tokio::test]
async fn label_selectors_follow_the_whole_grammar() {
    let api = Api::start().await;
    api.hetzner.insert_server(NewServer::named("a").labelled(&[("x.io/env", "prod"), ("tier", "")])).unwrap();
    api.hetzner.insert_server(NewServer::named("b").labelled(&[("x.io/env", "test")])).unwrap();
    api.hetzner.insert_server(NewServer::named("c")).unwrap();
    let select = |selector| answer(api.request(Method::GET, "/servers").query(&[("label_selector", selector)]));

    for (selector, expected) in [
        ("x.io/env=prod", "a"),
        ("x.io/env==test", "b"),
        ("x.io/env!=prod", "bc"),
        ("tier=", "a"),
        ("x.io/env", "ab"),
        ("!tier", "bc"),
        ("x.io/env in (prod, test), !tier", "b"),
        ("x.io/env notin (prod,test)", "c"),
    ] {
        assert_eq!(select(selector).await.names("servers").concat(), expected, "{selector}");
    }
    for malformed in ["a,", "=b", "a in (b", "a near (b)", "a=b=c", "ä"] {
        assert_eq!(select(malformed).await.error(), (422, "invalid_input"), "{malformed}");
    }
}

#[tokio::test]
async fn replies_lack_the_fields_that_hetzner_removed() {
    let api = Api::start().await;
    let text = api.create("worker", json!({})).await.body.to_string();
    assert!(text.contains("\"deprecation\"") && !text.contains("\"deprecated\"") && !text.contains("datacenter"));
}

#[tokio::test]
async fn a_republished_image_is_listed_under_its_new_id_alone() {
    let api = Api::start().await;
    let old = api.hetzner.image_id("debian-13", true).unwrap();

    api.hetzner.republish_image("debian-13").unwrap();

    let listed = api.get("/images?name=debian-13&architecture=arm&type=system").await;
    assert_eq!(listed.names("images"), ["debian-13"]);
    assert_ne!(listed.body["images"][0]["id"], old);
    assert_eq!(api.get(&format!("/images/{old}")).await.id("image"), old);
}

#[tokio::test]
async fn the_api_stops_with_its_last_handle() {
    let api = Api::start().await;
    assert_eq!(api.get("/pricing").await.status, 200);
    let shared = std::sync::Arc::downgrade(&api.hetzner.shared);

    // The client stays, and with it an open connection.
    drop(api.hetzner);

    eventually(async || shared.strong_count() == 0).await;
}
