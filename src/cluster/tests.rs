//! The client and the store against a scripted API server, for answers that a real one is slow to give.

use std::{
    convert::Infallible,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use governor::Quota;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use super::{Change, Cluster, ClusterError, PodRemoval, Store, pod, store::WatchedAs};
use crate::{model::snapshot::Policy, runtime::LeaderFence};

const DEADLINE: Duration = Duration::from_secs(60);

async fn served_by(
    reply: impl Fn(Method, Uri) -> Response + Clone + Send + Sync + 'static,
) -> (Cluster, mpsc::UnboundedReceiver<Change>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    config.default_retry = false;
    let client = kube::Client::try_from(config).unwrap();
    let routes = Router::new().fallback(move |method: Method, uri: Uri| std::future::ready(reply(method, uri)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let (store, changes) = Store::new(Policy::default());
    let pace = Quota::per_second(NonZeroU32::new(1000).unwrap());
    (Cluster::new(client, store, DEADLINE, pace, LeaderFence::open()), changes)
}

fn node(name: &str, version: u64) -> Node {
    let metadata = json!({"name": name, "uid": format!("uid-{name}"), "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

fn list(version: u64, items: Value) -> Response {
    Json(json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})).into_response()
}

/// A refusal that is about the object with this name, or about none if the name is empty.
fn refusal(code: u16, name: &str) -> Response {
    let status =
        json!({"kind": "Status", "status": "Failure", "code": code, "message": "no", "details": {"name": name}});
    (StatusCode::from_u16(code).unwrap(), Json(status)).into_response()
}

/// The store has the Node `a` at version 900. A GET gets the answer `read`, and every other request `write`.
async fn with_cached_node(read: fn() -> Response, write: fn() -> Response) -> Cluster {
    let (cluster, _) = served_by(move |method, _| if method == Method::GET { read() } else { write() }).await;
    cluster.store.watched::<Node>(node("a", 900), WatchedAs::Applied);
    cluster
}

async fn patch(cluster: &Cluster) -> Result<(), ClusterError> {
    cluster.set_status(&node("a", 900), &json!({})).await
}

fn cached_version(cluster: &Cluster, name: &str) -> Option<String> {
    cluster.store.snapshot().nodes.get(name).map(|node| node.resource_version.clone())
}

#[tokio::test]
async fn a_404_is_a_stale_cache_only_if_the_cached_object_is_gone() {
    let gone = with_cached_node(|| refusal(404, "a"), || refusal(404, "a")).await;
    assert!(matches!(patch(&gone).await, Err(ClusterError::Stale(_))));
    assert_eq!(cached_version(&gone, "a"), None);

    let without_subresource = with_cached_node(|| Json(node("a", 900)).into_response(), || refusal(404, "a")).await;
    assert!(matches!(patch(&without_subresource).await, Err(ClusterError::NotFound(_))));

    let without_namespace = with_cached_node(|| refusal(404, "b"), || refusal(404, "some-namespace")).await;
    assert!(matches!(without_namespace.create(&node("b", 0)).await, Err(ClusterError::NotFound(_))));

    let unknown_path = || (StatusCode::NOT_FOUND, "404 page not found").into_response();
    let without_crd = with_cached_node(unknown_path, unknown_path).await;
    assert!(matches!(patch(&without_crd).await, Err(ClusterError::Refused { code: 404, .. })));
    assert!(matches!(without_crd.read::<Node>("a").await, Err(ClusterError::Refused { code: 404, .. })));
    assert!(cached_version(&without_crd, "a").is_some());
}

#[tokio::test]
async fn a_deletion_that_meets_a_conflict_has_succeeded_only_if_the_object_is_gone() {
    let cluster = with_cached_node(|| Json(node("a", 900)).into_response(), || refusal(409, "a")).await;
    assert!(matches!(cluster.delete::<Node>("a", "uid-a").await, Err(ClusterError::Stale(_))));
    cluster.delete::<Node>("a", "uid-of-a-predecessor").await.unwrap();
}

#[tokio::test]
async fn a_pod_whose_removal_meets_a_404_or_409_is_gone_only_if_a_listing_lacks_it() {
    let pod_with = |uid| {
        let manifest = json!({"metadata": {"name": "p", "namespace": "default", "uid": uid}});
        pod::trim(serde_json::from_value(manifest).unwrap(), &mut pod::Profiles::default())
    };
    for code in [404, 409] {
        let (cluster, _) = served_by(move |method, _| {
            if method == Method::GET {
                list(1, json!([{"metadata": {"name": "p", "uid": "new"}}]))
            } else {
                refusal(code, "p")
            }
        })
        .await;
        let failed = PodRemoval::Failed { code: Some(code), cause: "no".to_owned() };
        assert_eq!(cluster.evict(&pod_with("new")).await.unwrap(), failed);
        assert_eq!(cluster.delete_pod(&pod_with("new"), Duration::ZERO).await.unwrap(), failed);
        assert_eq!(cluster.evict(&pod_with("old")).await.unwrap(), PodRemoval::AlreadyGone { code });
    }
}

#[tokio::test]
async fn after_a_restore_the_replies_to_our_own_requests_are_taken_in() {
    let restored = || Json(node("a", 100)).into_response();

    let patched = with_cached_node(restored, restored).await;
    patch(&patched).await.unwrap();
    assert_eq!(cached_version(&patched, "a").unwrap(), "100");

    let conflicting = with_cached_node(restored, || refusal(409, "a")).await;
    assert!(matches!(patch(&conflicting).await, Err(ClusterError::Stale(_))));
    assert_eq!(cached_version(&conflicting, "a").unwrap(), "100");

    let creating = with_cached_node(restored, || Json(node("b", 101)).into_response()).await;
    let restores = creating.store.restores();
    creating.store.learn(node("ahead", 950));
    creating.create(&node("b", 0)).await.unwrap();
    assert_eq!(cached_version(&creating, "b").unwrap(), "101");
    assert!(restores.has_changed().unwrap(), "the watches start over");
    creating.store.watched::<Node>(node("ahead", 102), WatchedAs::Applied);
    assert_eq!(cached_version(&creating, "ahead").unwrap(), "102");
}

#[tokio::test]
async fn neither_a_patch_that_changes_nothing_nor_a_late_reply_is_taken_for_a_restore() {
    let unchanged = || Json(node("a", 900)).into_response();
    let cluster = with_cached_node(unchanged, unchanged).await;
    let restores = cluster.store.restores();
    cluster.store.watched::<Node>(node("a", 950), WatchedAs::Applied);
    patch(&cluster).await.unwrap();
    assert_eq!(cached_version(&cluster, "a").unwrap(), "950");
    assert!(!restores.has_changed().unwrap());
}

#[tokio::test]
async fn a_watch_that_breaks_for_a_restore_lists_again_though_its_resumption_would_stay_silent() {
    let is_restored = Arc::new(AtomicBool::new(false));
    let (cluster, mut changes) = served_by(move |_, uri| {
        if uri.query().unwrap_or_default().contains("watch=true") {
            let was_restored = is_restored.swap(true, SeqCst);
            let silence = Body::from_stream(futures::stream::pending::<Result<String, Infallible>>());
            if was_restored { silence.into_response() } else { refusal(503, "") }
        } else if is_restored.load(SeqCst) {
            list(100, json!([node("from-the-backup", 90)]))
        } else {
            list(900, json!([node("newer", 890)]))
        }
    })
    .await;
    let (report, _reports) = mpsc::unbounded_channel();
    tokio::spawn(cluster.watch::<Node>(report));
    while cached_version(&cluster, "from-the-backup").is_none() {
        timeout(DEADLINE, changes.recv()).await.unwrap();
    }
    assert_eq!(cached_version(&cluster, "newer"), None);

    cluster.store.learn(node("from-the-backup", 101));
    assert_eq!(cached_version(&cluster, "from-the-backup").unwrap(), "101");
}
