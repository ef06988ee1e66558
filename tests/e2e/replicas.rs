//! Two replicas: whatever befalls the leader, it has stopped acting before the standby starts.

use jiff::Timestamp;
use sandbox::{hetzner::*, *};

use crate::support::*;

const LEASE: &str = "karpenter-leader-election";

/// A leader with a fleet of one node, and a standby.
async fn pair(lease_duration: &str) -> (Sandbox, Controller, Controller) {
    let election = [("DISABLE_LEADER_ELECTION", "false"), ("LEADER_ELECTION_LEASE_DURATION", lease_duration)];
    let (sandbox, leader) = start(&election).await;
    let standby = sandbox.controller().envs(BRISK).envs(&election).start().await;
    fleet(&sandbox, "web", 1).await;
    assert!(standby.proxy.writes().is_empty());
    (sandbox, leader, standby)
}

fn create_requests(sandbox: &Sandbox) -> Vec<Request> {
    sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == "/servers").collect()
}

/// Has the leader launch a second server, and holds that request on its way to Hetzner.
async fn create_request_in_flight(sandbox: &Sandbox) -> Hold {
    let hold = Hold::new();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldBefore(hold.clone())).times(1));
    sandbox.scale("web", 2).await;
    sandbox.wait_for("the second create request", async || create_requests(sandbox).len() == 2).await;
    hold
}

async fn assert_one_server_per_pod(sandbox: &Sandbox, pods: u32) {
    running(sandbox, "web", pods).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (pods as usize, 0));
}

/// Disturbs a leader that keeps trying to launch a server, and gives it every chance to once the standby leads.
async fn assert_stops_writing(disturb: impl Fn(&Controller), recover: impl Fn(&Controller)) {
    let (sandbox, leader, standby) = pair("15s").await;
    // Until this is released the standby cannot act, so any write to Hetzner is the old leader's.
    let first_listing = standby.proxy.hold_before(|request| request.is("GET", "pods"));
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::error(429, "rate_limit_exceeded")));
    sandbox.scale("web", 2).await;
    sandbox.wait_for("a launch to be put off twice", async || create_requests(&sandbox).len() >= 3).await;
    disturb(&leader);
    sandbox.scale("web", 3).await;

    first_listing.arrived().await;
    let takeover = standby.proxy.writes().into_iter().find(|write| write.status == Some(200)).unwrap();
    let took_over = Timestamp::now() - takeover.at.elapsed();
    assert_eq!(takeover.resource(), "leases");
    sandbox.hetzner.clear_faults();
    recover(&leader);
    assert_eq!(leader.exited().await.code(), Some(1));
    assert!(leader.logs().contains("lost the lease"));

    // A late renewal is harmless: it names a version of the Lease that is no more.
    let late = leader.proxy.writes().into_iter().find(|write| write.at > takeover.at && write.resource() != "leases");
    assert!(late.is_none(), "{late:?}");
    let late = sandbox.hetzner.requests().into_iter().find(|it| it.time > took_over && it.method != "GET");
    assert!(late.is_none(), "{late:?}");
    first_listing.release();
    assert_one_server_per_pod(&sandbox, 3).await;
}

#[tokio::test]
async fn a_frozen_leader_writes_nothing_when_it_wakes_after_the_takeover() {
    assert_stops_writing(|leader| leader.signal(Signal::STOP), |leader| leader.signal(Signal::CONT)).await;
}

#[tokio::test]
async fn a_leader_cut_off_from_the_api_server_leaves_hetzner_alone_before_the_takeover() {
    assert_stops_writing(|leader| leader.proxy.cut_off(), |leader| leader.proxy.restore()).await;
}

#[tokio::test]
async fn a_leader_whose_api_server_falls_silent_leaves_hetzner_alone_before_the_takeover() {
    assert_stops_writing(|leader| leader.proxy.stall(), |leader| leader.proxy.restore()).await;
}

#[tokio::test]
async fn the_create_request_of_a_killed_leader_doubles_no_server_when_it_arrives_after_the_takeover() {
    let (sandbox, leader, standby) = pair("15s").await;
    let held = create_request_in_flight(&sandbox).await;
    leader.kill();
    running(&sandbox, "web", 2).await;
    assert_eq!(standby.proxy.writes()[0].resource(), "leases");

    held.release();
    assert_eq!(sandbox.wait_for("the late request's answer", async || create_requests(&sandbox)[1].status).await, 409);
    assert_one_server_per_pod(&sandbox, 2).await;
}

#[tokio::test]
async fn deleting_the_lease_does_not_let_the_standby_in_beside_the_leader() {
    let election = [("DISABLE_LEADER_ELECTION", "false")];
    let (sandbox, leader) = start(&election).await;
    let standby = sandbox.controller().envs(BRISK).envs(&election).start().await;
    let rewrite = leader.proxy.hold_before(|request| request.is("POST", "leases"));
    sandbox.kubectl(&["delete", "lease", LEASE]).await;
    let misses = || standby.proxy.requests().iter().filter(|request| request.status == Some(404)).count();
    sandbox.wait_for("the standby to miss the Lease twice", async || misses() >= 2).await;

    rewrite.release();
    sandbox.wait_for("the Lease", async || sandbox.try_kubectl(&["get", "lease", LEASE]).await.is_ok()).await;
    assert!(standby.proxy.writes().is_empty() && leader.is_running());
}

#[tokio::test]
async fn on_sigterm_the_leader_sees_its_create_request_answered_and_hands_over() {
    // The lease outlasts any wait, so only a handover lets the standby in.
    let (sandbox, leader, standby) = pair("150s").await;
    let held = create_request_in_flight(&sandbox).await;
    let clears_holder = |it: &proxy::Request| it.is("PUT", "leases") && it.body["spec"]["holderIdentity"].is_null();
    let conflict = leader.proxy.reject_next(1, 409, clears_holder);
    leader.signal(Signal::TERM);
    sandbox.wait_for("the leader to wind down", async || leader.probe("/readyz").await == 503).await;
    assert!(!leader.proxy.writes().iter().any(clears_holder) && standby.proxy.writes().is_empty());

    held.release();
    assert!(leader.exited().await.success());
    assert_one_server_per_pod(&sandbox, 2).await;
    assert_eq!((create_requests(&sandbox).len(), conflict.hits()), (2, 1));
    assert!(leader.proxy.writes().iter().all(|write| write.at < standby.proxy.writes()[0].at));
}
