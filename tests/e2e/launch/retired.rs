//! Locations and images that Hetzner takes out of service.

use jiff::{SignedDuration, Timestamp};
use sandbox::*;
use serde_json::json;

use crate::{lifecycle::with_reason, rollout::steps::*, support::*};

/// The location of each request to create a server, whether or not it was refused.
fn requested_locations(sandbox: &Sandbox) -> Vec<String> {
    let mut locations = Vec::new();
    for request in sandbox.hetzner.requests() {
        if request.method == "POST" && request.path == "/servers" {
            locations.push(request.body.unwrap()["location"].as_str().unwrap().to_owned());
        }
    }
    locations
}

#[tokio::test]
async fn a_disabled_location_is_avoided_for_every_type_and_keeps_its_nodes() {
    let (sandbox, mut controller) = start(&[("SHORTAGE_DURATION", "1h")]).await;
    let fleet = Fleet::new("web", 1).class(json!({"locations": ["fsn1", "nbg1"]}));
    let old = fleet.launch(&sandbox).await.remove(0);
    sandbox.hetzner.set_location_disabled("fsn1", true).unwrap();
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    assert_eq!(requested_locations(&sandbox), ["fsn1", "fsn1", "nbg1"]);

    // Another type is not even tried there.
    Fleet::new("local", 1).pool(only_types(&["cx33"])).apply(&sandbox).await;
    event(&sandbox, "FailedScheduling", "cx33 in fsn1").await;
    settle(&sandbox, &controller).await;
    assert_eq!(requested_locations(&sandbox).len(), 3);
    assert_untouched(&sandbox, &old).await;

    // With a short memory the controller keeps asking, and so finds the location open again.
    controller.set_env("SHORTAGE_DURATION", "1s");
    controller.restart().await;
    sandbox.wait_for("another refusal", async || requested_locations(&sandbox).len() > 3).await;
    sandbox.hetzner.set_location_disabled("fsn1", false).unwrap();
    running(&sandbox, "local", 1).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
    assert!(sandbox.hetzner.deleted().is_empty());
}

#[tokio::test]
async fn a_deprecated_image_is_used_until_it_is_retired_and_its_nodes_stay_until_the_class_names_another() {
    let (sandbox, controller) = start(&[("CLASS_CHECK_INTERVAL", "500ms")]).await;
    let day = SignedDuration::from_hours(24);
    sandbox.hetzner.deprecate_image("ubuntu-22.04", Timestamp::now() + day).unwrap();
    let old = Fleet::new("web", 1).class(json!({"imageSelector": {"version": "22.04"}})).launch(&sandbox).await;
    assert_eq!(sandbox.hetzner.servers()[0].image_id, sandbox.hetzner.image_id("ubuntu-22.04", false));

    sandbox.hetzner.deprecate_image("ubuntu-22.04", Timestamp::now() - day).unwrap();
    let class = with_reason(&sandbox, ("HCloudNodeClass", "web"), "Ready", "ImageNotFound").await;
    let message = condition(&class, "Ready")["message"].as_str().unwrap();
    assert!(message.ends_with("Hetzner has no ubuntu 22.04; use 24.04"), "{message}");
    sandbox.scale("web", 2).await;
    event(&sandbox, "FailedScheduling", "Hetzner has no ubuntu 22.04").await;
    listings(&sandbox, 2).await;
    settle(&sandbox, &controller).await;
    assert!(!existing(&sandbox, "NodeClaim", &old[0]).await.is("Drifted"));
    assert_untouched(&sandbox, &old[0]).await;
    assert_eq!(requested_locations(&sandbox).len(), 1);

    edit_class(&sandbox, "web", json!({"imageSelector": {"version": "24.04"}})).await;
    gone(&sandbox, &old[0]).await;
    running(&sandbox, "web", 2).await;
    for server in sandbox.hetzner.servers() {
        assert_eq!(server.image_id, sandbox.hetzner.image_id("ubuntu-24.04", false));
    }
}
