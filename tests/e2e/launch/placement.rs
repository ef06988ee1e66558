//! Spread groups, which hold ten servers each.

use super::*;

#[tokio::test]
async fn twenty_three_servers_take_three_spread_groups_which_go_once_they_are_empty() {
    let (sandbox, _controller) = start(&[]).await;
    fleet(&sandbox, "web", 23).await;
    let groups = Vec::from_iter(sandbox.hetzner.placement_groups().into_iter().map(|it| (it.name, it.servers.len())));
    let group = |number, size| (format!("karpenter-{CLUSTER_NAME}-web{number}"), size);
    assert_eq!(groups, [group("", 10), group("_2", 10), group("_3", 3)]);
    assert_eq!((posts(&sandbox, "/placement_groups").len(), creates(&sandbox).len()), (3, 23), "nothing was refused");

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
        let hold = hold_create(&sandbox, Effect::HoldBefore);
        demand(&sandbox, name, 1).await;
        let claim = held_create(&sandbox, &hold).await;
        let full = sandbox.hetzner.placement_groups().iter().find(|group| group.name.ends_with(name)).unwrap().id;
        for index in 0..10 {
            let name = format!("filler-{name}-{index}");
            let body = json!({"name": name, "server_type": "cx23", "image": "debian-13", "placement_group": full});
            let request = http.post(sandbox.hetzner.endpoint() + "/servers").bearer_auth(sandbox.hetzner.token());
            request.json(&body).send().await.unwrap().error_for_status().unwrap();
        }
        hold.release();
        running(&sandbox, name, 1).await;
        let group = sandbox.hetzner.server_named(&claim).unwrap().placement_group;
        assert!(group.is_some_and(|group| group != full), "{name}: {group:?}");
    }
    // Hetzner has also called a group full that had room.
    let refusal = Effect::error(422, GroupFull::MemberLimitReached.code());
    sandbox.hetzner.inject(Fault::request("POST", "/servers", refusal).times(1));
    let before = creates(&sandbox).len();
    sandbox.scale("limit", 2).await;
    running(&sandbox, "limit", 2).await;
    let [refused, accepted] = creates(&sandbox).split_off(before).try_into().unwrap();
    let refused = refused.body.unwrap();
    let accepted = accepted.body.unwrap();
    assert_eq!(refused["name"], accepted["name"]);
    assert_ne!(refused["placement_group"], accepted["placement_group"]);
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 0.0);

    for filler in sandbox.hetzner.servers().iter().filter(|server| server.labels.is_empty()) {
        sandbox.hetzner.delete_server(filler.id).unwrap();
    }
    sandbox.delete("NodePool", "limit").await;
    sandbox.delete("NodePool", "placement").await;
    let is_tidy = async || sandbox.hetzner.placement_groups().is_empty();
    sandbox.wait_for("the groups that others emptied to go", is_tidy).await;
}
