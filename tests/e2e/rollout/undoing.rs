//! What becomes of the replacement when a disruption is undone.

use sandbox::{manifests::*, *};
use serde_json::json;

use super::steps::*;
use crate::support::*;

#[tokio::test]
async fn a_replacement_is_not_discarded_with_a_pod_that_the_watch_has_yet_to_show() {
    let (sandbox, controller) = start(&[]).await;
    Fleet::new("web", 1).launch(&sandbox).await;
    let (old, replacement) = begin_replacement(&sandbox, "web").await;
    edit_class(&sandbox, "web", json!({"rollout": {"paused": true}})).await;
    event_on(&sandbox, &old, "DisruptionBlocked", "paused").await;
    allow_joins(&sandbox);
    running(&sandbox, "web", 1).await;

    controller.proxy.freeze("pods");
    sandbox.create(pod("unseen", "100m", "64Mi").with(json!({"spec": {"nodeName": replacement}}))).await;
    edit_class(&sandbox, "web", json!({"revision": "3"})).await;
    event_on(&sandbox, &old, "DisruptionReleased", "outdated").await;
    assert_nothing_drained(&sandbox, &controller);
}
