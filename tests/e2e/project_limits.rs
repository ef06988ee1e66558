//! The limits that Hetzner sets for every project. That of volumes is in `scheduling::volumes`.

use sandbox::{
    hetzner::{Effect, Fault, NETWORK_ID, NewServer},
    *,
};
use serde_json::{Value, json};

use crate::{rollout::steps::*, support::*};

/// `spec` is that of a class in the network that is full.
async fn a_full_network_holds_up_only_its_own_classes(spec: Value) {
    let (sandbox, controller) = start(&[]).await;
    sandbox.kubelets.set_join(|server| if server.labels.is_empty() { Join::NeverRegisters } else { Join::Joins });
    for index in 0..99 {
        let server = NewServer { networks: vec![NETWORK_ID], ..NewServer::named(&format!("other-{index}")) };
        sandbox.hetzner.insert_server(server).unwrap();
    }
    Fleet::new("last", 1).launch(&sandbox).await;
    Fleet::new("waiting", 1).class(spec).apply(&sandbox).await;
    event(&sandbox, "QuotaExceeded", &format!("network {NETWORK_ID} is full")).await;
    event(&sandbox, "FailedScheduling", &format!("the limit of servers in network {NETWORK_ID} is reached")).await;

    Fleet::new("outside", 1).class(json!({"networkID": null})).launch(&sandbox).await;
    assert_eq!(controller.metric("zimmerer_quota_refusals_total", &[]).await, 1.0);
    assert_eq!(controller.metric("zimmerer_stock_outs_total", &[]).await, 0.0);
    assert_eq!(sandbox.hetzner.created().len(), 2, "no server is bought that could not be attached");
    let pool = existing(&sandbox, "NodePool", "waiting").await;
    let failures = pool.annotation("karpenter.hetzner.cloud/launch-failures");
    assert_eq!(failures, None, "only an attempt that is billed counts towards a pause");

    sandbox.delete("NodePool", "last").await;
    running(&sandbox, "waiting", 1).await;
}

#[tokio::test]
async fn a_launch_that_a_full_network_refuses_holds_up_no_class_outside_it() {
    a_full_network_holds_up_only_its_own_classes(json!({})).await;
}

#[tokio::test]
async fn no_server_is_ordered_for_a_subnet_of_a_full_network() {
    a_full_network_holds_up_only_its_own_classes(json!({"subnet": "10.0.1.0/24"})).await;
}

#[tokio::test]
async fn a_server_that_a_full_subnet_refuses_is_deleted_and_not_launched_again() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.hetzner.add_subnet(NETWORK_ID, "10.0.2.0/30", "eu-central").unwrap();
    Fleet::new("web", 2).class(json!({"subnet": "10.0.2.0/30"})).launch(&sandbox).await;
    sandbox.scale("web", 3).await;
    event(&sandbox, "FailedScheduling", &format!("the limit of servers in network {NETWORK_ID} is reached")).await;
    sandbox.wait_for("the third server to go", async || sandbox.hetzner.servers().len() == 2).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
}

#[tokio::test]
async fn with_no_placement_group_left_a_server_is_launched_without_one_and_an_event_says_so() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.hetzner.inject(Fault::request("POST", "/placement_groups", Effect::error(403, "resource_limit_exceeded")));
    let node = Fleet::new("web", 1).launch(&sandbox).await.remove(0);

    event_on(&sandbox, &node, "NoPlacementGroup", "launching without").await;
    assert!(sandbox.hetzner.placement_groups().is_empty());
    listings(&sandbox, 3).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    assert_eq!(launched_servers(&sandbox, "web"), [node]);
}
