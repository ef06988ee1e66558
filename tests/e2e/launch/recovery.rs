//! Launches that are slow, fail or are cut short: none leaks a server or creates one twice.

use std::time::Duration;

use super::*;
use crate::{
    bootstrap::assert_in_group,
    lifecycle::{all_gone, lone_claim, with_reason},
};

#[tokio::test]
async fn a_create_request_with_an_unknown_outcome_ends_in_exactly_one_server() {
    let (sandbox, _controller) = start(&[]).await;
    for (name, effect) in
        [("lost", Effect::LoseReply), ("failed", Effect::error_after(500, "server_error")), ("proxy", Effect::Html502)]
    {
        sandbox.hetzner.inject(Fault::request("POST", "/servers", effect).times(1));
        fleet(&sandbox, name, 1).await;
    }
    assert_eq!(creates(&sandbox).iter().filter(|create| create.fault.is_some()).count(), 3);
    assert_eq!((creates(&sandbox).len(), sandbox.hetzner.created().len()), (4, 3));
    assert!(sandbox.hetzner.deleted().is_empty());
}

#[tokio::test]
async fn a_kill_right_after_the_create_request_neither_doubles_nor_leaks_the_server() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class("web")).await;
    for name in ["kept", "deleted"] {
        let hold = hold_create(&sandbox, Effect::HoldAfter);
        sandbox.create(lone_claim(name, "web")).await;
        held_create(&sandbox, &hold).await;
        controller.kill();
        if name == "deleted" {
            sandbox.delete("NodeClaim", name).await;
        }
        controller.restart().await;
    }
    all_gone(&sandbox, "deleted").await;
    let ready = async || sandbox.get("NodeClaim", "kept").await.filter(|it| it.is("Ready"));
    let claim = sandbox.wait_for("a ready claim", ready).await;
    assert_eq!(claim["status"]["providerID"], format!("hcloud://{}", sandbox.hetzner.created()[0].server.id));
    assert_eq!((creates(&sandbox).len(), sandbox.hetzner.servers().len()), (2, 1));
}

#[tokio::test]
async fn a_server_whose_follow_up_action_fails_is_deleted_and_another_is_launched() {
    let (sandbox, _controller) = start(&[]).await;
    for (name, command) in [("attach", "attach_to_network"), ("start", "start_server")] {
        sandbox.hetzner.inject(Fault::action(command, "action_failed").times(1));
        fleet(&sandbox, name, 1).await;
    }
    event(&sandbox, "LaunchFailed", "in the action attach_to_network").await;
    event(&sandbox, "LaunchFailed", "action_failed").await;
    let servers = sandbox.hetzner.servers();
    assert_eq!((sandbox.hetzner.created().len(), servers.len()), (4, 2));
    assert!(servers.iter().all(|server| server.running() && server.networks.len() == 1), "{servers:?}");
}

#[tokio::test]
async fn a_server_starts_in_its_classs_subnet_whichever_step_the_controller_dies_after() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.apply(class_with("web", json!({"subnet": "10.0.1.0/24"}))).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node("web", 1)).await;
    running(&sandbox, "web", 1).await;
    // Hetzner would now pick addresses from this one.
    sandbox.hetzner.add_subnet(NETWORK_ID, "10.0.9.0/24", "eu-central").unwrap();

    for (step, pods) in
        [("/servers", 2), ("/servers/*/actions/attach_to_network", 3), ("/servers/*/actions/poweron", 4)]
    {
        let hold = Hold::new();
        sandbox.hetzner.inject(Fault::request("POST", step, Effect::HoldAfter(hold.clone())).times(1));
        sandbox.scale("web", pods).await;
        arrived(&sandbox, &hold).await;
        controller.restart().await;
        running(&sandbox, "web", pods).await;
    }

    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (4, 0));
    assert!(creates(&sandbox).into_iter().all(|create| create.body.unwrap()["start_after_create"] == false));
    for server in sandbox.hetzner.servers() {
        assert_eq!(server.networks[0].ip.octets()[..3], [10, 0, 1]);
        let actions = format!("/servers/{}/actions/", server.id);
        let steps = sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST");
        let steps = Vec::from_iter(steps.filter_map(|it| it.path.strip_prefix(&actions).map(str::to_owned)));
        assert_eq!(steps, ["attach_to_network", "poweron"]);
    }
}

#[tokio::test]
async fn a_slow_create_is_recorded_at_once_and_waited_for_and_its_token_still_serves() {
    let settings = [("CREATE_TIMEOUT", "2m"), ("REGISTRATION_TIMEOUT", "1s"), ("API_SERVER_URL", "https://10.0.0.2")];
    let (sandbox, mut controller) = start(&settings).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.hetzner.set_durations(Durations { create: Duration::from_secs(4), ..Durations::default() });
    let first_poll = Hold::new();
    sandbox.hetzner.inject(Fault::request("GET", "/actions", Effect::HoldBefore(first_poll.clone())));
    let started = controller.proxy.hold_before(|write| json!({"status": write.body[1]["value"]}).is("Launched"));
    sandbox.apply(class_with("web", json!({"userData": null, "bootstrap": {"kubeadm": {}}}))).await;
    sandbox.create(lone_claim("slow", "web")).await;

    let claim = with_reason(&sandbox, ("NodeClaim", "slow"), "Launched", "Creating").await;
    let server = sandbox.hetzner.server_named("slow").unwrap();
    assert_eq!(claim["status"]["providerID"], format!("hcloud://{}", server.id));
    first_poll.release();
    sandbox.wait_for("the server to start", async || started.has_arrived()).await;
    let token = server.user_data.as_ref().unwrap().lines().find_map(|line| line.split_once("BOOTSTRAP_TOKEN="));
    assert_in_group(&sandbox, token.unwrap().1, "system:bootstrappers").await;

    // From here on a second would be too short for a busy machine.
    controller.kill();
    started.discard();
    controller.set_env("REGISTRATION_TIMEOUT", "15m");
    controller.restart().await;
    sandbox.kubelets.set_join(|_| Join::Joins);
    with_reason(&sandbox, ("NodeClaim", "slow"), "Ready", "Ready").await;
    assert_eq!((creates(&sandbox).len(), sandbox.hetzner.deleted().len()), (1, 0));
}

#[tokio::test]
async fn a_claim_whose_create_request_hangs_holds_up_no_other() {
    let (sandbox, _controller) = start(&[("HCLOUD_API_TIMEOUT", "10m")]).await;
    let hold = hold_create(&sandbox, Effect::HoldBefore);
    demand(&sandbox, "web", 1).await;
    let stuck = held_create(&sandbox, &hold).await;
    sandbox.scale("web", 3).await;
    sandbox.wait_for("the other pods to run", async || sandbox.ready_pods("web").await.len() == 2).await;
    assert!(sandbox.hetzner.server_named(&stuck).is_none());

    hold.release();
    running(&sandbox, "web", 3).await;
    assert_eq!(sandbox.hetzner.created().len(), 3);
}

#[tokio::test]
async fn a_server_that_comes_late_for_a_deleted_claim_is_deleted_and_not_adopted() {
    let (sandbox, controller) = start(&[("HCLOUD_API_TIMEOUT", "10m")]).await;
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::Html502));
    demand(&sandbox, "web", 1).await;
    let create = sandbox.wait_for("a create request", async || creates(&sandbox).pop()).await;
    let name = create.body.unwrap()["name"].as_str().unwrap().to_owned();
    sandbox.scale("web", 0).await;
    sandbox.delete("NodeClaim", &name).await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert!(sandbox.get("NodeClaim", &name).await.is_some(), "the claim has not waited for its server");

    let late = crate::garbage_collection::insert_orphan(&sandbox, &name, CLUSTER_NAME);
    all_gone(&sandbox, &name).await;
    assert!(sandbox.hetzner.deleted().iter().any(|record| record.server.id == late));
}

#[tokio::test]
async fn a_launch_that_is_refused_as_invalid_is_told_and_counted_though_its_pool_has_just_changed() {
    let (sandbox, controller) = start(&[]).await;
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::error(422, "invalid_input")).times(1));
    let is_count = |it: &proxy::Request| it.is("PATCH", "nodepools") && it.body.to_string().contains("launch-failures");
    let conflicts = controller.proxy.reject_next(2, 409, is_count);
    sandbox.apply(class("web").with(json!({"spec": {"placementGroupStrategy": "none"}}))).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(one_per_node("web", 1)).await;
    let failed = event(&sandbox, "LaunchFailed", "invalid_input").await["involvedObject"]["name"].take();
    running(&sandbox, "web", 1).await;

    let counted = controller.proxy.writes().into_iter().find(|it| is_count(it) && it.status == Some(200));
    assert!(counted.unwrap().body.to_string().contains(failed.as_str().unwrap()));
    assert_eq!(conflicts.hits(), 2);
}
