//! Ordering a server: what the order carries, and that no failure leaks one or orders one twice.

use std::collections::BTreeMap;

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::json;

use crate::{
    classes::{class_with, secret, secret_ref},
    lifecycle::{all_gone, claim_that_is, lone_claim},
    support::*,
};

/// Holds the next order, before or after Hetzner carries it out.
fn hold_order(sandbox: &Sandbox, effect: fn(Hold) -> Effect) -> Hold {
    let hold = Hold::new();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", effect(hold.clone())).times(1));
    hold
}

/// Waits until the order is held, and returns the name of its server.
async fn held_order(sandbox: &Sandbox, hold: &Hold) -> String {
    let has_arrived = async || futures::FutureExt::now_or_never(hold.arrived()).is_some();
    sandbox.wait_for("an order", has_arrived).await;
    let held = orders(sandbox).into_iter().rfind(|order| order.fault.is_some()).unwrap();
    held.body.unwrap()["name"].as_str().unwrap().to_owned()
}

fn orders(sandbox: &Sandbox) -> Vec<Request> {
    sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == "/servers").collect()
}

async fn demand(sandbox: &Sandbox, name: &str, pods: u32) {
    sandbox.apply(class(name)).await;
    sandbox.apply(steady_pool(name).with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node(name, pods)).await;
}

#[tokio::test]
async fn the_claim_is_stamped_before_the_order_and_the_server_has_all_that_its_class_asks_for() {
    let (sandbox, controller) = start(&[]).await;
    let hold = hold_order(&sandbox, Effect::HoldBefore);
    let spec = json!({
        "labels": {"team": "search"},
        "firewallIDs": FIREWALL_IDS,
        "sshKeyIDs": SSH_KEY_IDS,
        "enablePublicIPv4": false,
        "placementGroupStrategy": "none",
        "userDataSecretRef": secret_ref("join"),
    });
    sandbox.apply(secret("join", "#cloud-config\n# hush")).await;
    sandbox.apply(class_with("web", spec)).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(one_per_node("web", 1)).await;

    let name = held_order(&sandbox, &hold).await;
    let (claim, class) =
        (sandbox.get("NodeClaim", &name).await.unwrap(), sandbox.list("HCloudNodeClass").await.remove(0));
    let hash = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
    assert_eq!(claim.annotation(hash).unwrap(), class.annotation(hash).unwrap());
    assert_eq!(claim.annotation(&format!("{hash}-version")), Some("sha256-1"));
    assert_eq!(claim["metadata"]["finalizers"], json!(["karpenter.sh/termination"]));
    hold.release();
    running(&sandbox, "web", 1).await;

    let server = sandbox.hetzner.server_named(&name).unwrap();
    let labels = json!({
        "team": "search",
        "karpenter.sh/managed-by": "karpenter",
        "karpenter.sh/cluster": CLUSTER_NAME,
        "karpenter.sh/nodepool": "web",
        "karpenter.sh/nodeclaim": name,
    });
    assert_eq!(json!(server.labels), labels);
    assert_eq!((server.firewalls, server.ssh_keys), (FIREWALL_IDS.to_vec(), SSH_KEY_IDS.to_vec()));
    assert_eq!(Vec::from_iter(server.networks.iter().map(|it| it.network)), [NETWORK_ID]);
    assert_eq!((server.ipv4, server.ipv6, server.placement_group), (None, true, None));
    assert_eq!(server.image_id, sandbox.hetzner.image_id("ubuntu-24.04", false));
    assert_eq!(server.user_data.as_deref(), Some("#cloud-config\n# hush"));
    assert!(!controller.logs().contains("hush"));
}

#[tokio::test]
async fn twenty_three_servers_take_three_spread_groups_which_go_once_they_are_empty() {
    let (sandbox, _controller) = start(&[]).await;
    fleet(&sandbox, "web", 23).await;
    let mut sizes = Vec::from_iter(sandbox.hetzner.placement_groups().iter().map(|group| group.servers.len()));
    sizes.sort_unstable();
    assert_eq!((sizes, orders(&sandbox).len()), (vec![3, 10, 10], 23));

    sandbox.delete("Deployment", "web").await;
    sandbox.delete("NodePool", "web").await;
    let is_empty = async || sandbox.hetzner.servers().is_empty() && sandbox.hetzner.placement_groups().is_empty();
    sandbox.wait_for("an empty project", is_empty).await;
}

#[tokio::test]
async fn a_group_that_filled_up_meanwhile_overflows_under_both_error_codes() {
    let (sandbox, controller) = start(&[]).await;
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    sandbox.kubelets.set_join(|server| if server.labels.is_empty() { Join::NeverRegisters } else { Join::Joins });
    for (name, code) in [("limit", GroupFull::MemberLimitReached), ("placement", GroupFull::PlacementError)] {
        sandbox.hetzner.set_group_full(code);
        let hold = hold_order(&sandbox, Effect::HoldBefore);
        demand(&sandbox, name, 1).await;
        let claim = held_order(&sandbox, &hold).await;
        let full = sandbox.hetzner.placement_groups().iter().find(|group| group.name.ends_with(name)).unwrap().id;
        for index in 0..10 {
            let name = format!("filler-{name}-{index}");
            let order = json!({"name": name, "server_type": "cx23", "image": "debian-13", "placement_group": full});
            let request = http.post(sandbox.hetzner.endpoint() + "/servers").bearer_auth(sandbox.hetzner.token());
            request.json(&order).send().await.unwrap().error_for_status().unwrap();
        }
        hold.release();
        running(&sandbox, name, 1).await;
        let group = sandbox.hetzner.server_named(&claim).unwrap().placement_group;
        assert!(group.is_some_and(|group| group != full), "{name}: {group:?}");
    }
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 0.0);

    for filler in sandbox.hetzner.servers().iter().filter(|server| server.labels.is_empty()) {
        sandbox.hetzner.delete_server(filler.id).unwrap();
    }
    sandbox.delete("NodePool", "limit").await;
    sandbox.delete("NodePool", "placement").await;
    let is_tidy = async || sandbox.hetzner.placement_groups().is_empty();
    sandbox.wait_for("the groups that others emptied to go", is_tidy).await;
}

#[tokio::test]
async fn a_sold_out_offering_falls_through_to_the_next_cheapest_within_one_claim() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.hetzner.sell_out("cx23", "fsn1", SoldOut::Refused).unwrap();
    sandbox.hetzner.sell_out("cx23", "nbg1", SoldOut::InAction).unwrap();
    sandbox.apply(class_with("web", json!({"locations": ["fsn1", "nbg1"]}))).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23", "cx33", "cx43"]))).await;
    sandbox.apply(one_per_node("web", 1)).await;
    running(&sandbox, "web", 1).await;

    let claim = claim_that_is(&sandbox, "web", "Ready").await;
    let tried = orders(&sandbox).into_iter().filter_map(|order| order.body);
    let tried = Vec::from_iter(tried.map(|body| json!([body["name"], body["server_type"], body["location"]])));
    let name = claim.name();
    assert_eq!(json!(tried), json!([[name, "cx23", "fsn1"], [name, "cx23", "nbg1"], [name, "cx33", "fsn1"]]));
    assert_eq!(claim.label("node.kubernetes.io/instance-type"), Some("cx33"));
    assert_eq!(sandbox.hetzner.peak_servers(), 1);
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 2.0);
}

#[tokio::test]
async fn a_claim_that_finds_everything_sold_out_leaves_nothing_behind() {
    let (sandbox, _controller) = start(&[]).await;
    sandbox.hetzner.sell_out("cx23", "*", SoldOut::Refused).unwrap();
    demand(&sandbox, "web", 1).await;
    event(&sandbox, "FailedScheduling", "sold out (cx23 in fsn1)").await;
    let is_tidy = async || sandbox.list("NodeClaim").await.is_empty() && sandbox.hetzner.placement_groups().is_empty();
    sandbox.wait_for("the claim and its group to go", is_tidy).await;
    assert_eq!(orders(&sandbox).len(), 1);
}

#[tokio::test]
async fn a_reached_quota_is_named_and_not_tried_again_until_a_server_is_gone() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.hetzner.set_quota(Quota::PrimaryIps, 1);
    fleet(&sandbox, "first", 1).await;
    sandbox.apply(class("second")).await;
    sandbox.apply(steady_pool("second")).await;
    sandbox.apply(one_per_node("second", 1)).await;
    event(&sandbox, "QuotaExceeded", "primary_ip_limit").await;
    event(&sandbox, "FailedScheduling", "primary_ip_limit").await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(orders(&sandbox).len(), 2);
    assert_eq!(controller.metric("zimmerer_quota_refusals_total", &[]).await, 1.0);
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 0.0);

    sandbox.delete("NodePool", "first").await;
    running(&sandbox, "second", 1).await;
}

#[tokio::test]
async fn an_order_with_an_unknown_outcome_ends_in_exactly_one_server() {
    let (sandbox, _controller) = start(&[]).await;
    for (name, effect) in
        [("lost", Effect::LoseReply), ("failed", Effect::error_after(500, "server_error")), ("proxy", Effect::Html502)]
    {
        sandbox.hetzner.inject(Fault::request("POST", "/servers", effect).times(1));
        fleet(&sandbox, name, 1).await;
    }
    assert_eq!(orders(&sandbox).iter().filter(|order| order.fault.is_some()).count(), 3);
    assert_eq!((orders(&sandbox).len(), sandbox.hetzner.created().len()), (4, 3));
    assert!(sandbox.hetzner.deleted().is_empty());
}

#[tokio::test]
async fn a_kill_right_after_the_order_neither_doubles_nor_leaks_the_server() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    for name in ["kept", "deleted"] {
        let hold = hold_order(&sandbox, Effect::HoldAfter);
        sandbox.create(lone_claim(name, "web")).await;
        held_order(&sandbox, &hold).await;
        controller.kill();
        if name == "deleted" {
            sandbox.delete("NodeClaim", name).await;
        }
        controller.restart().await;
    }
    all_gone(&sandbox, "deleted").await;
    sandbox
        .wait_for("a ready claim", async || sandbox.get("NodeClaim", "kept").await.filter(|it| it.is("Ready")))
        .await;
    assert_eq!((orders(&sandbox).len(), sandbox.hetzner.servers().len()), (2, 1));
}

#[tokio::test]
async fn a_server_whose_follow_up_action_fails_is_deleted_and_another_is_ordered() {
    let (sandbox, _controller) = start(&[]).await;
    for (name, command) in [("attach", "attach_to_network"), ("start", "start_server")] {
        sandbox.hetzner.inject(Fault::action(command, "action_failed").times(1));
        fleet(&sandbox, name, 1).await;
    }
    event(&sandbox, "LaunchFailed", "action_failed").await;
    let servers = sandbox.hetzner.servers();
    assert_eq!((sandbox.hetzner.created().len(), servers.len()), (4, 2));
    assert!(servers.iter().all(|server| server.running() && server.networks.len() == 1), "{servers:?}");
}

#[tokio::test]
async fn a_server_starts_in_its_classs_subnet_even_if_the_controller_dies_halfway() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.hetzner.add_subnet(NETWORK_ID, "10.0.9.0/24", "eu-central").unwrap();
    let hold = Hold::new();
    let attach = Fault::request("POST", "/servers/*/actions/attach_to_network", Effect::HoldAfter(hold.clone()));
    sandbox.hetzner.inject(attach.times(1));
    sandbox.apply(class_with("web", json!({"subnet": "10.0.1.0/24"}))).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node("web", 1)).await;
    let is_held = async || sandbox.hetzner.requests().iter().any(|request| request.fault.is_some());
    sandbox.wait_for("the server to be attached", is_held).await;
    assert!(!sandbox.hetzner.servers()[0].running());
    controller.restart().await;
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;

    assert_eq!(sandbox.hetzner.created().len(), 2);
    for server in sandbox.hetzner.servers() {
        assert_eq!(server.networks[0].ip.octets()[..3], [10, 0, 1]);
    }
}

#[tokio::test]
async fn a_claim_whose_order_hangs_holds_up_no_other() {
    let (sandbox, _controller) = start(&[("HCLOUD_API_TIMEOUT", "10m")]).await;
    let hold = hold_order(&sandbox, Effect::HoldBefore);
    demand(&sandbox, "web", 1).await;
    let stuck = held_order(&sandbox, &hold).await;
    sandbox.scale("web", 3).await;
    sandbox.wait_for("the other pods to run", async || sandbox.ready_pods("web").await.len() == 2).await;
    assert!(sandbox.hetzner.server_named(&stuck).is_none());

    hold.release();
    running(&sandbox, "web", 3).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
}

#[tokio::test]
async fn a_claim_written_by_a_user_gets_the_server_it_asks_for_but_never_a_strangers() {
    let (sandbox, _controller) = start(&[]).await;
    let stranger = sandbox.hetzner.insert_server(NewServer::named("taken")).unwrap();
    sandbox.apply(class("web")).await;
    let arm = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]});
    let spec = json!({"requirements": [arm], "resources": {"requests": {"cpu": "3"}}});
    sandbox.create(lone_claim("mine", "web").with(json!({"spec": spec}))).await;
    sandbox.create(lone_claim("taken", "web")).await;

    event(&sandbox, "NameTaken", "has its name").await;
    sandbox.wait_for("the refused claim to go", async || sandbox.get("NodeClaim", "taken").await.is_none()).await;
    sandbox
        .wait_for("a ready claim", async || sandbox.get("NodeClaim", "mine").await.filter(|it| it.is("Ready")))
        .await;
    let types = BTreeMap::from_iter(sandbox.hetzner.servers().into_iter().map(|it| (it.name, it.server_type)));
    assert_eq!(json!(types), json!({"mine": "cax21", "taken": stranger.server_type}));
    sandbox.delete("NodeClaim", "mine").await;
    all_gone(&sandbox, "mine").await;
    assert_eq!(sandbox.hetzner.deleted().len(), 1);
}
