//! Changes outside the specs: to servers, images and secrets. An outage of the API is in `classes`.

use sandbox::{
    hetzner::{FIREWALL_IDS, NETWORK_ID, NewSnapshot},
    *,
};
use serde_json::json;

use crate::{lifecycle::with_reason, rollout::steps::*, support::*};

const OFTEN_CHECKED: &[(&str, &str)] = &[("CLASS_CHECK_INTERVAL", "500ms"), ("CATALOGUE_INTERVAL", "500ms")];

pub async fn assert_never_drifted(sandbox: &Sandbox, controller: &Controller, pool: &str) {
    listings(sandbox, 4).await;
    settle(sandbox, controller).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[("nodepool", pool)]).await, 0.0);
    let [name] = launched_servers(sandbox, pool).try_into().expect("no second server was launched");
    assert!(!existing(sandbox, "NodeClaim", &name).await.is("Drifted"));
    assert_untouched(sandbox, &name).await;
}

#[tokio::test]
async fn rotating_the_secret_or_the_token_drifts_nothing_until_a_revision_asks_for_it() {
    let (sandbox, mut controller) = start(OFTEN_CHECKED).await;
    controller.set_env("HCLOUD_TOKEN_FILE", sandbox.write_file("token", sandbox.hetzner.token()));
    controller.restart().await;
    let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "join"}, "stringData": {"data": data}});
    sandbox.apply(secret("first")).await;
    let reference = json!({"namespace": "default", "name": "join", "key": "data"});
    let old = Fleet::new("web", 1).class(json!({"userDataSecretRef": reference})).launch(&sandbox).await;

    sandbox.apply(secret("second")).await;
    let token = sandbox.hetzner.rotate_token();
    let is_refused = async || sandbox.hetzner.requests().iter().any(|request| request.status == Some(401));
    sandbox.wait_for("the old token to be refused", is_refused).await;
    sandbox.write_file("token", token);
    assert_never_drifted(&sandbox, &controller, "web").await;

    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    assert_eq!(sandbox.hetzner.servers()[1].user_data.as_deref(), Some("second"));

    revise(&sandbox, &["web"]).await;
    replaced(&sandbox, "web", &old).await;
    assert!(sandbox.hetzner.servers().iter().all(|server| server.user_data.as_deref() == Some("second")));
}

#[tokio::test]
async fn a_server_that_was_changed_by_hand_drifts_for_that_reason() {
    let (sandbox, controller) = start(&[]).await;
    let hetzner = &sandbox.hetzner;
    let snapshot = hetzner.add_snapshot(NewSnapshot::described("mine"));
    let spec = json!({"firewallIDs": [FIREWALL_IDS[0]], "labels": {"team": "a"}});
    let from_snapshot = json!({"imageSelector": {"family": "snapshot", "version": null, "ids": [snapshot]}});
    let fleets = [Fleet::new("changed", 1).budget("0").class(spec), Fleet::new("tolerated", 1).class(from_snapshot)];
    let [changed, tolerated] = launch(&sandbox, fleets).await;

    let id = server_id(&sandbox, &tolerated[0]);
    hetzner.attach_firewall(id, FIREWALL_IDS[1]).unwrap();
    hetzner.set_label(id, "backup", "daily").unwrap();
    hetzner.delete_snapshot(snapshot).unwrap();

    // The condition has the reason that ranks highest, so each change here outranks the one before it.
    let id = server_id(&sandbox, &changed[0]);
    let drifts_for = async |reason| with_reason(&sandbox, ("NodeClaim", &changed[0]), "Drifted", reason).await;
    hetzner.remove_label(id, "team").unwrap();
    drifts_for("LabelsDrift").await;
    hetzner.detach_firewall(id, FIREWALL_IDS[0]).unwrap();
    drifts_for("FirewallDrift").await;
    hetzner.rebuild(id, hetzner.image_id("debian-13", false).unwrap()).unwrap();
    drifts_for("ImageDrift").await;
    hetzner.rescale(id, "cx33").unwrap();
    drifts_for("ServerTypeDrift").await;
    hetzner.detach_network(id, NETWORK_ID).unwrap();
    assert!(drifts_for("NetworkDrift").await.is("Drifted"));
    assert_never_drifted(&sandbox, &controller, "tolerated").await;
}

#[tokio::test]
async fn labels_and_firewalls_are_updated_in_place_only_where_the_class_asks_for_it() {
    let (sandbox, _controller) = start(&[]).await;
    let in_place = Fleet::new("updated", 1).class(json!({"rollout": {"inPlace": true}}));
    let [updated, plain] = launch(&sandbox, [in_place, Fleet::new("plain", 1)]).await;
    let id = server_id(&sandbox, &updated[0]);
    sandbox.hetzner.set_label(id, "backup", "daily").unwrap();
    for name in ["updated", "plain"] {
        edit_class(&sandbox, name, json!({"firewallIDs": FIREWALL_IDS, "labels": {"team": "a"}})).await;
    }

    event_on(&sandbox, &updated[0], "Mended", "labels").await;
    undrifted(&sandbox, &updated[0]).await;
    replaced(&sandbox, "plain", &plain).await;
    let server = sandbox.hetzner.server(id).unwrap();
    assert_eq!(server.firewalls, FIREWALL_IDS);
    assert_eq!([&server.labels["team"], &server.labels["backup"], &server.labels[POOL]], ["a", "daily", "updated"]);
    assert_eq!(launched_servers(&sandbox, "updated"), updated);

    // What cannot be updated in place is still replaced.
    revise(&sandbox, &["updated"]).await;
    replaced(&sandbox, "updated", &updated).await;
}

#[tokio::test]
async fn a_newer_image_rolls_only_the_classes_that_follow_it() {
    let (sandbox, controller) = start(OFTEN_CHECKED).await;
    let debian = |name| Fleet::new(name, 1).class(json!({"imageSelector": {"family": "debian", "version": "13"}}));
    let following = debian("following").class(json!({"rollout": {"followImage": true}}));
    let [following, staying] = launch(&sandbox, [following, debian("staying")]).await;
    let image_of = |name: &str| sandbox.hetzner.server_named(name).unwrap().image_id;
    assert_eq!(image_of(&staying[0]), sandbox.hetzner.image_id("debian-13", false));
    sandbox.hetzner.republish_image("debian-13").unwrap();

    event_on(&sandbox, &following[0], "Drifted", "ImageDrift").await;
    replaced(&sandbox, "following", &following).await;
    assert_never_drifted(&sandbox, &controller, "staying").await;
    let [_, new] = launched_servers(&sandbox, "following").try_into().unwrap();
    assert_eq!(image_of(&new), sandbox.hetzner.image_id("debian-13", false));
}

#[tokio::test]
async fn pointing_a_class_at_another_snapshot_rolls_its_nodes_onto_it_within_the_budget() {
    let (sandbox, _controller) = start(&[]).await;
    let [first, second] = ["first", "second"].map(|name| sandbox.hetzner.add_snapshot(NewSnapshot::described(name)));
    let selecting = |id| json!({"imageSelector": {"family": "snapshot", "version": null, "ids": [id]}});
    let old = Fleet::new("web", 3).budget("1").class(selecting(first)).launch(&sandbox).await;
    edit_class(&sandbox, "web", selecting(second)).await;

    event_on(&sandbox, &old[0], "Drifted", "imageSelector.ids").await;
    replaced(&sandbox, "web", &old).await;
    assert_eq!(Vec::from_iter(sandbox.hetzner.servers().iter().map(|server| server.image_id)), [Some(second); 3]);
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.peak_servers()), (6, 4));
}
