//! The transport against a server that says what the simulator would not.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::{
    Json, Router,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::net::TcpListener;

use super::*;

const PATIENT: Duration = Duration::from_secs(60);

/// `reply` is given the number of requests before this one.
async fn served_by(timeout: Duration, reply: fn(usize) -> Response) -> Hetzner {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let endpoint = format!("http://{}/v1", listener.local_addr().unwrap()).parse().unwrap();
    let routes = Router::new().fallback(async move || reply(count.fetch_add(1, Relaxed)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let token = ApiToken::new(Some(&"Xq7Lm2Vb9Kd4Tz1W".into()), None).unwrap();
    Hetzner::new(HetznerConfig { endpoint, token, timeout, reserve: 600, leader_fence: LeaderFence::open() }).unwrap()
}

async fn create_server(hetzner: &Hetzner) -> Result<Value, HetznerError> {
    hetzner.change(Method::POST, "servers", Some(&json!({}))).await
}

#[tokio::test]
async fn the_deadline_covers_a_body_that_never_ends() {
    let stalling =
        |_| Body::from_stream(stream::iter([std::io::Result::Ok("{")]).chain(stream::pending())).into_response();
    let error = create_server(&served_by(Duration::from_millis(300), stalling).await).await.unwrap_err();
    assert!(error.remedy() == Remedy::LookUp && error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn a_429_is_sent_again_long_before_the_reset() {
    let hetzner = served_by(PATIENT, |earlier| {
        let headers = [("ratelimit-limit", "3600"), ("ratelimit-remaining", "3000"), ("ratelimit-reset", "4102444800")];
        let status = if earlier == 0 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::CREATED };
        (status, headers, Json(json!({"earlier": earlier}))).into_response()
    });
    assert_eq!(create_server(&hetzner.await).await.unwrap(), json!({"earlier": 1}));
}

#[tokio::test]
async fn a_429_that_lasts_is_only_ever_a_reason_to_try_again_whatever_its_body() {
    let sold_out =
        |_| (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": {"code": "resource_unavailable"}}))).into_response();
    let not_found = |_| (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": {"code": "not_found"}}))).into_response();
    let html = |_| (StatusCode::TOO_MANY_REQUESTS, "<html>").into_response();
    let refusal = async |reply| create_server(&served_by(Duration::from_secs(5), reply).await).await.unwrap_err();
    for error in futures::future::join_all([sold_out, not_found, html].map(refusal)).await {
        assert_eq!((error.code(), error.remedy()), ("rate_limit_exceeded", Remedy::Retry));
    }
}

#[tokio::test]
async fn a_secret_is_hidden_before_a_long_message_is_cut() {
    let hetzner = served_by(PATIENT, |_| {
        let message = format!("{}07401b.f395accd246ae52d", "-".repeat(485));
        (StatusCode::FORBIDDEN, Json(json!({"error": {"code": "forbidden", "message": message}}))).into_response()
    });
    assert!(create_server(&hetzner.await).await.unwrap_err().to_string().ends_with("--***************"));
}

#[tokio::test]
async fn a_listing_that_goes_in_circles_fails_at_once() {
    let circle = |earlier| {
        assert!(earlier < 2, "page 2 was asked for twice");
        Json(json!({"servers": [], "meta": {"pagination": {"next_page": 2}}})).into_response()
    };
    let error = served_by(PATIENT, circle).await.servers("any").await.unwrap_err();
    assert!(error.to_string().ends_with("does not end"), "{error}");
}

/// Each reply has the fields that we use, and beside them only fields that are null, new or of a new type.
#[tokio::test]
async fn the_catalogue_needs_no_field_that_is_not_used() {
    let hetzner = served_by(PATIENT, |_| {
        let prices =
            json!([{"location": "fsn1", "price_hourly": {"net": "0.01", "gross": null}, "price_monthly": null}]);
        let reply = json!({
            "locations": [{"name": "fsn1", "network_zone": "eu-central", "city": null, "latitude": "north", "new": 1}],
            "server_types": [{
                "name": "cx23", "cores": 2, "memory": 4, "disk": 40, "cpu_type": "shared", "architecture": "x86",
                "prices": prices, "locations": [{"name": "fsn1", "id": null}], "storage_type": "new", "id": null,
            }],
            "pricing": {
                "currency": "EUR", "vat_rate": null,
                "primary_ips": [{"type": "ipv6", "prices": null}, {"type": "ipv4", "prices": prices}, {"type": "new"}],
            },
        });
        Json(reply).into_response()
    });
    let catalogue = hetzner.await.catalogue().await.unwrap();
    assert_eq!(catalogue.locations["fsn1"], "eu-central");
    assert_eq!(catalogue.server_types[0].name, "cx23");
    assert_eq!(catalogue.ipv4["fsn1"].hourly.as_f64(), 0.01);
}

#[tokio::test]
async fn a_listing_of_servers_needs_no_field_that_is_not_used() {
    let hetzner = served_by(PATIENT, |_| {
        let server = json!({
            "id": 1, "name": "a", "status": "new", "created": "2026-01-01T00:00:00Z", "labels": {}, "datacenter": null,
            "server_type": {"name": "cx23", "prices": null, "cores": null},
            "location": {"name": "fsn1", "network_zone": null},
            "image": {"id": 7, "created": "2025-01-01T00:00:00Z", "disk_size": null, "status": null},
            "private_net": [],
            "public_net": {"ipv4": {"ip": null}, "firewalls": null, "floating_ips": null},
            "protection": {"delete": false, "rebuild": null},
        });
        Json(json!({"servers": [server]})).into_response()
    });
    let servers = hetzner.await.servers("any").await.unwrap();
    assert_eq!(servers[0].image.map(|(id, _)| id), Some(7));
}

#[tokio::test]
async fn an_empty_group_that_cannot_be_deleted_does_not_keep_the_others() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let hetzner = served_by(PATIENT, |earlier| {
        REQUESTS.store(earlier + 1, Relaxed);
        let labels = crate::model::cloud::Server::cluster_labels("any");
        let group = |id: i64| json!({"id": id, "name": id.to_string(), "labels": labels, "servers": []});
        match earlier {
            0 => Json(json!({"placement_groups": [group(1), group(2)]})).into_response(),
            1 => (StatusCode::LOCKED, Json(json!({"error": {"code": "locked", "message": null}}))).into_response(),
            _ => StatusCode::NO_CONTENT.into_response(),
        }
    });
    let error = crate::hetzner::Placement::default().remove_empty(&hetzner.await, "any").await.unwrap_err();
    assert_eq!((error.code(), REQUESTS.load(Relaxed)), ("locked", 3));
}
