use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::{Api, answer, eventually};
use crate::hetzner::{
    Durations, FIREWALL_IDS, GroupFull, NETWORK_ID, NewServer, NewSnapshot, Quota, SSH_KEY_IDS, Status,
};

#[tokio::test]
async fn a_server_boots_is_billed_and_goes_away() {
    let api = Api::start().await;
    api.hetzner.set_durations(Durations::default());
    let fields = json!({
        "networks": [NETWORK_ID],
        "firewalls": [{"firewall": FIREWALL_IDS[1]}],
        "ssh_keys": ["admin", SSH_KEY_IDS[1]],
    });

    let created = api.create("worker", fields).await;
    let id = created.id("server");
    assert_eq!(created.body["server"]["status"], "initializing");
    assert_eq!(created.body["action"]["status"], "running");
    assert_eq!(created.body["next_actions"][0]["command"], "start_server");
    assert_eq!(created.body["next_actions"][1]["command"], "attach_to_network");
    assert!(created.body["root_password"].is_null());

    eventually(async || api.hetzner.servers()[0].running()).await;
    let server = api.hetzner.server(id).unwrap();
    assert_eq!(server.ssh_keys, SSH_KEY_IDS);
    assert_eq!(server.networks[0].ip.to_string(), "10.0.1.1");
    assert!((api.hetzner.hourly_cost() - 0.0096).abs() < 1e-9);
    let actions = api.get(&format!("/actions?id={}&id=1", created.id("action"))).await;
    assert_eq!(actions.body["actions"][0]["status"], "success");

    assert_eq!(api.delete(&format!("/servers/{id}")).await.body["action"]["status"], "running");
    eventually(async || api.hetzner.servers().is_empty()).await;
    assert_eq!(api.get(&format!("/servers/{id}")).await.error(), (404, "not_found"));
    assert_eq!((api.hetzner.created().len(), api.hetzner.deleted().len(), api.hetzner.peak_servers()), (1, 1, 1));
}

#[tokio::test]
async fn a_busy_server_is_locked_but_can_be_deleted() {
    let api = Api::start().await;
    api.hetzner.set_durations(Durations::all(Duration::from_secs(3600)));
    let created = api.create("slow", json!({})).await;
    let path = format!("/servers/{}", created.id("server"));

    assert_eq!(api.post(&format!("{path}/actions/poweron"), json!({})).await.error(), (423, "locked"));
    assert_eq!(api.delete(&path).await.id("action"), api.delete(&path).await.id("action"));

    assert_eq!(api.hetzner.servers()[0].status, Status::Deleting);
    let action = api.get(&format!("/actions/{}", created.id("action"))).await;
    assert_eq!(action.body["action"]["error"]["code"], "canceled");
}

#[tokio::test]
async fn the_newest_subnet_is_used_unless_a_range_is_named() {
    let api = Api::start().await;
    api.hetzner.add_subnet(NETWORK_ID, "10.0.9.0/24", "eu-central").unwrap();
    api.create("careless", json!({"networks": [NETWORK_ID]})).await;
    let id = api.create("careful", json!({"start_after_create": false})).await.id("server");
    assert_eq!(api.hetzner.server(id).unwrap().status, Status::Off);

    let attachment = json!({"network": NETWORK_ID, "ip_range": "10.0.1.0/24"});
    api.post(&format!("/servers/{id}/actions/attach_to_network"), attachment).await;
    api.post(&format!("/servers/{id}/actions/poweron"), json!({})).await;

    let servers = api.hetzner.servers();
    let states: Vec<_> = servers.iter().map(|server| (server.networks[0].ip.octets(), server.running())).collect();
    assert_eq!(states, [([10, 0, 9, 1], true), ([10, 0, 1, 1], true)]);
}

#[tokio::test]
async fn impossible_servers_are_refused() {
    let api = Api::start().await;
    api.create("taken", json!({})).await;
    let large = api.hetzner.add_snapshot(NewSnapshot { disk_gb: 80, ..NewSnapshot::described("large") });
    let firewalls: Vec<_> = (0..6).map(|n| json!({"firewall": api.hetzner.add_firewall(&n.to_string())})).collect();

    for (changes, field) in [
        (json!({"name": "under_score"}), "name"),
        (json!({"name": 7}), "body"),
        (json!({"labels": {"key": "a/b"}}), "labels"),
        (json!({"labels": {"hetzner.cloud/key": ""}}), "labels"),
        (json!({"user_data": "x".repeat(32_769)}), "user_data"),
        (json!({"server_type": "cpx21"}), "location"),
        (json!({"image": large}), "image"),
        (json!({"image": api.hetzner.image_id("debian-13", true)}), "image"),
        (json!({"ssh_keys": [SSH_KEY_IDS[0].to_string()]}), "ssh_keys"),
        (json!({"firewalls": firewalls}), "firewalls"),
        (json!({"public_net": {"enable_ipv4": false, "enable_ipv6": false}}), "public_net"),
    ] {
        let refusal = api.create("worker", changes).await;
        assert_eq!(refusal.error(), (422, "invalid_input"), "{field}");
        assert_eq!(refusal.body["error"]["details"]["fields"][0]["name"], field);
    }
    assert_eq!(api.create("taken", json!({})).await.error(), (409, "uniqueness_error"));
    let abroad = json!({"server_type": "cpx21", "location": "ash", "networks": [NETWORK_ID]});
    assert_eq!(api.create("abroad", abroad).await.error(), (422, "no_subnet_available"));
    assert_eq!(answer(api.request(Method::POST, "/servers").body("{")).await.error(), (400, "json_error"));
    assert_eq!(api.hetzner.servers().len(), 1);
}

#[tokio::test]
async fn a_network_holds_a_hundred_servers() {
    let api = Api::start().await;
    for n in 0..100 {
        let server = NewServer { networks: vec![NETWORK_ID], ..NewServer::named(&format!("s{n}")) };
        api.hetzner.insert_server(server).unwrap();
    }
    assert_eq!(api.create("extra", json!({"networks": [NETWORK_ID]})).await.error(), (403, "resource_limit_exceeded"));
}

#[tokio::test]
async fn a_placement_group_holds_ten_servers() {
    let api = Api::start().await;
    let group = api.post("/placement_groups", json!({"name": "a", "type": "spread"})).await.id("placement_group");
    let fields = json!({"placement_group": group});
    for n in 0..10 {
        api.create(&format!("s{n}"), fields.clone()).await;
    }

    assert_eq!(api.create("extra", fields.clone()).await.error(), (422, "placement_group_member_limit_reached"));
    api.hetzner.set_group_full(GroupFull::PlacementError);
    assert_eq!(api.create("extra", fields.clone()).await.error(), (422, "placement_error"));

    api.hetzner.delete_server(api.hetzner.placement_groups()[0].servers[0]).unwrap();
    assert_eq!(api.create("extra", fields).await.status, 201);
}

#[tokio::test]
async fn a_quota_is_named_and_stops_only_what_it_counts() {
    let api = Api::start().await;
    api.hetzner.set_quota(Quota::DedicatedCores, 2);
    assert_eq!(api.create("first", json!({"server_type": "ccx13"})).await.status, 201);

    let refusal = api.create("second", json!({"server_type": "ccx13"})).await;

    assert_eq!(refusal.body["error"]["details"]["limits"][0]["name"], "dedicated_core_limit");
    assert_eq!(api.create("shared", json!({})).await.status, 201);
}

#[tokio::test]
async fn a_server_outlives_its_snapshot_its_price_and_its_type() {
    let api = Api::start().await;
    let snapshot = api.hetzner.add_snapshot(NewSnapshot::described("base"));
    let id = api.create("old", json!({"image": snapshot.to_string()})).await.id("server");
    let cost = api.hetzner.hourly_cost();

    api.hetzner.delete_snapshot(snapshot).unwrap();
    api.hetzner.set_price("cx23", "*", 1.0).unwrap();
    api.hetzner.remove_type("cx23").unwrap();
    api.hetzner.set_protected(id, true).unwrap();

    assert_eq!(api.delete(&format!("/servers/{id}")).await.error(), (423, "protected"));
    let server = &api.get(&format!("/servers/{id}")).await.body["server"];
    assert!(server["image"].is_null());
    assert_eq!(server["server_type"]["name"], "cx23");
    assert_eq!(api.hetzner.hourly_cost(), cost);
    assert!(api.get("/server_types?name=cx23").await.names("server_types").is_empty());
}
