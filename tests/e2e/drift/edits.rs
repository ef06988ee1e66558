//! Edits that are made, taken back, overtaken, or made at a bad moment.

use sandbox::{
    hetzner::{Effect, Fault, Hold},
    *,
};
use serde_json::json;

use crate::{rollout::steps::*, support::*};

#[tokio::test]
async fn drift_names_the_changed_fields_and_never_their_values() {
    let (sandbox, controller) = start(&[("LOG_LEVEL", "debug")]).await;
    let old = Fleet::new("web", 1).budget("0").class(json!({"userData": "token: hunter1"})).launch(&sandbox).await;
    edit_class(&sandbox, "web", json!({"userData": "token: hunter2", "enablePublicIPv6": false})).await;

    let message = "HCloudNodeClass web changed: enablePublicIPv6, userData";
    assert_eq!(drifted(&sandbox, &old[0]).await, ("NodeClassDrift".to_owned(), message.to_owned()));
    event_on(&sandbox, &old[0], "Drifted", message).await;
    let mut published = controller.logs() + &controller.metrics().await;
    for kind in ["NodeClaim", "NodePool", "Node", "Event"] {
        published += &json!(sandbox.list(kind).await).to_string();
    }
    assert!(!published.contains("hunter"));
}

#[tokio::test]
async fn reverting_an_edit_clears_the_drift_releases_the_node_and_removes_its_replacement() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 2).launch(&sandbox).await;
    let (node, replacement) = begin_replacement(&sandbox, "web").await;
    sandbox.kubectl(&["taint", "node", &node, "example.com/theirs:PreferNoSchedule"]).await;
    edit_class(&sandbox, "web", json!({"revision": null})).await;

    event_on(&sandbox, &node, "DisruptionReleased", "no longer needs replacing").await;
    gone(&sandbox, &replacement).await;
    settle(&sandbox, &controller).await;
    for name in &old {
        undrifted(&sandbox, name).await;
        assert_untouched(&sandbox, name).await;
    }
    assert!(existing(&sandbox, "Node", &node).await.has_taint("example.com/theirs"));
    assert_eq!(claims_of(&sandbox, "web").await, old);
    assert!(!controller.proxy.writes().iter().any(|write| write.is("POST", "pods/eviction")));
}

#[tokio::test]
async fn a_second_edit_discards_the_replacement_that_it_outdates() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let (node, outdated) = begin_replacement(&sandbox, "web").await;
    edit_class(&sandbox, "web", json!({"userData": "second"})).await;

    event_on(&sandbox, &node, "DisruptionReleased", "outdated by another edit").await;
    gone(&sandbox, &outdated).await;
    allow_joins(&sandbox);
    replaced(&sandbox, "web", &old).await;
    let [server] = sandbox.hetzner.servers().try_into().unwrap();
    assert_eq!((server.user_data.as_deref(), launched_servers(&sandbox, "web").len()), (Some("second"), 3));
}

/// Edits the user data, waits until the controller has seen that, and returns the hashes before and after.
async fn edit_user_data(sandbox: &Sandbox, name: &str) -> [String; 2] {
    let hash = async || existing(sandbox, "HCloudNodeClass", name).await.annotation(CLASS_HASH).map(str::to_owned);
    let before = sandbox.wait_for("the class's hash", hash).await;
    edit_class(sandbox, name, json!({"userData": "after"})).await;
    let after = sandbox.wait_for("the next hash", async || hash().await.filter(|hash| *hash != before)).await;
    [before, after]
}

#[tokio::test]
async fn an_edit_that_races_a_launch_leaves_the_stamp_of_what_was_built() {
    let (sandbox, controller) = start(&[]).await;
    // The moment of the edit, and the user data that the node ends up with.
    let moments = [("planned", "after"), ("creating", "before"), ("unanswered", "before"), ("lost", "after")];
    for (moment, built_from) in moments {
        let fleet = Fleet::new(moment, 1).budget("0").class(json!({"userData": "before"}));
        let [before, after] = if moment == "planned" {
            let hold = controller.proxy.hold_before(|request| request.is("POST", "nodeclaims"));
            fleet.apply(&sandbox).await;
            hold.arrived().await;
            edit_user_data(&sandbox, moment).await
        } else {
            let hold = Hold::new();
            let effect = if moment == "unanswered" { Effect::HoldAfter } else { Effect::HoldBefore };
            sandbox.hetzner.inject(Fault::request("POST", "/servers", effect(hold.clone())).times(1));
            fleet.apply(&sandbox).await;
            tokio::time::timeout(DEADLINE, hold.arrived()).await.expect(moment);
            let hashes = edit_user_data(&sandbox, moment).await;
            if moment == "creating" {
                hold.release()
            } else {
                hold.discard()
            }
            hashes
        };
        running(&sandbox, moment, 1).await;

        let [name] = launched_servers(&sandbox, moment).try_into().expect(moment);
        let claim = existing(&sandbox, "NodeClaim", &name).await;
        let is_outdated = built_from == "before";
        assert_eq!(sandbox.hetzner.server_named(&name).unwrap().user_data.unwrap(), built_from, "{moment}");
        assert_eq!(claim.annotation(CLASS_HASH).unwrap(), if is_outdated { before } else { after }, "{moment}");
        assert_eq!(claim.is("Drifted"), is_outdated, "{moment}");
    }
}
