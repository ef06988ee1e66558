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
    let token = Token::new(Some(&"Xq7Lm2Vb9Kd4Tz1W".into()), None).unwrap();
    Hetzner::new(Config { endpoint, token, timeout, reserve: 600, fence: LeaderFence::open() }).unwrap()
}

async fn order(hetzner: &Hetzner) -> Result<Value> {
    hetzner.change(Method::POST, "servers", Some(&json!({}))).await
}

#[tokio::test]
async fn the_deadline_covers_a_body_that_never_ends() {
    let stalling =
        |_| Body::from_stream(stream::iter([std::io::Result::Ok("{")]).chain(stream::pending())).into_response();
    let error = order(&served_by(Duration::from_millis(300), stalling).await).await.unwrap_err();
    assert!(error.remedy() == Remedy::LookUp && error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn a_429_is_sent_again_long_before_the_reset() {
    let hetzner = served_by(PATIENT, |earlier| {
        let headers = [("ratelimit-limit", "3600"), ("ratelimit-remaining", "3000"), ("ratelimit-reset", "4102444800")];
        let status = if earlier == 0 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::CREATED };
        (status, headers, Json(json!({"earlier": earlier}))).into_response()
    });
    assert_eq!(order(&hetzner.await).await.unwrap(), json!({"earlier": 1}));
}

#[tokio::test]
async fn a_429_that_lasts_is_only_ever_a_reason_to_try_again_whatever_its_body() {
    let sold_out =
        |_| (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": {"code": "resource_unavailable"}}))).into_response();
    let not_found = |_| (StatusCode::TOO_MANY_REQUESTS, Json(json!({"error": {"code": "not_found"}}))).into_response();
    let html = |_| (StatusCode::TOO_MANY_REQUESTS, "<html>").into_response();
    let refusal = async |reply| order(&served_by(Duration::from_secs(5), reply).await).await.unwrap_err();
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
    assert!(order(&hetzner.await).await.unwrap_err().to_string().ends_with("--***************"));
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
