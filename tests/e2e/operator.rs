//! The process itself: start-up, probes, metrics, logs, secrecy and leader election.

use sandbox::{hetzner::*, *};
use serde_json::json;

use crate::support::*;

async fn assert_refuses_to_start(builder: ControllerBuilder<'_>, advice: &str) {
    let controller = builder.spawn().await;
    assert_eq!(controller.exited().await.code(), Some(1), "{advice}");
    let output = controller.logs();
    assert!(output.lines().count() == 1 && output.contains(advice), "expected one line with {advice:?}: {output}");
}

#[tokio::test]
async fn a_missing_or_bad_token_cluster_name_or_crd_gets_one_line_that_says_what_to_do() {
    let sandbox = Sandbox::start(BINARY).await;
    for (builder, advice) in [
        (sandbox.controller().unset("HCLOUD_TOKEN"), "no Hetzner token: set HCLOUD_TOKEN"),
        (sandbox.controller().env("HCLOUD_TOKEN", "two words"), "give the bare Hetzner Cloud API token"),
        (sandbox.controller().env("HCLOUD_TOKEN", "revoked"), "Hetzner rejects the token; set HCLOUD_TOKEN"),
        (sandbox.controller().env("HCLOUD_TOKEN_FILE", sandbox.folder().join("absent")), "check the path"),
        (sandbox.controller().unset("CLUSTER_NAME"), "no cluster name: set CLUSTER_NAME"),
        (sandbox.controller().env("CLUSTER_NAME", "my cluster"), "use at most 63 letters"),
    ] {
        assert_refuses_to_start(builder, advice).await;
    }
    let crd = "nodeclaims.karpenter.sh";
    sandbox.delete("CustomResourceDefinition", crd).await;
    sandbox.wait_for("the CRD to go", async || sandbox.try_list("NodeClaim").await.is_err()).await;
    assert_refuses_to_start(sandbox.controller(), &format!("{crd} is not installed; run: zimmerer crds |")).await;
}

#[tokio::test]
async fn probes_metrics_logs_and_events_tell_what_the_controller_does() {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.inject(Fault::request("GET", "/**", Effect::error(503, "unavailable")));
    let controller = sandbox.controller().envs(BRISK).spawn().await;
    sandbox.wait_for("a first request", async || sandbox.hetzner.request_count() > 0).await;
    assert_eq!((controller.probe("/healthz").await, controller.probe("/readyz").await), (200, 503));
    sandbox.hetzner.clear_faults();
    controller.ready().await;

    fleet(&sandbox, "web", 2).await;
    for (reason, text) in [("Nominated", "NodeClaim web-"), ("Launched", "running"), ("Initialized", "ready")] {
        assert_eq!(event(&sandbox, reason, text).await["source"]["component"], "zimmerer");
    }
    for (name, labels, value) in [
        ("karpenter_nodeclaims_created_total", &[("nodepool", "web"), ("reason", "provisioned")][..], 2.0),
        ("karpenter_nodes_created_total", &[("nodepool", "web")], 2.0),
        ("karpenter_nodepools_usage", &[("nodepool", "web"), ("resource_type", "cpu")], 4.0),
        ("karpenter_cluster_state_node_count", &[], 2.0),
        ("karpenter_build_info", &[], 1.0),
    ] {
        sandbox
            .wait_for(&format!("{name} to be {value}"), async || controller.metric(name, labels).await == value)
            .await;
    }

    assert!(controller.terminate().await.success());
    let records = controller.log_records();
    assert_eq!(records.len(), controller.logs().lines().count(), "every line is JSON");
    assert!(records.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string())));
    for server in sandbox.hetzner.servers() {
        assert!(records.iter().any(|line| line["claim"] == server.name && line["server"] == server.id));
    }
}

#[tokio::test]
async fn no_part_of_the_token_is_shown_even_when_hetzner_echoes_it() {
    let (sandbox, controller) = start(&[("LOG_LEVEL", "debug")]).await;
    for (method, path, status, code) in [
        ("GET", "/images", 403, "forbidden"),
        ("POST", "/servers", 403, "forbidden"),
        ("POST", "/servers", 422, "invalid_input"),
    ] {
        sandbox.hetzner.inject(Fault::request(method, path, Effect::error_echoing_token(status, code)).times(2));
    }
    fleet(&sandbox, "web", 1).await;
    event(&sandbox, "LaunchFailed", "********").await;

    let written = Vec::from_iter(controller.proxy.writes().into_iter().map(|write| write.body));
    let help = sandbox.cli(&["run", "--help"]).output().await.unwrap().stdout;
    let token = sandbox.hetzner.token();
    for (place, text) in [
        ("logs", controller.logs()),
        ("metrics", controller.metrics().await),
        ("objects", json!(written).to_string()),
        ("help", String::from_utf8(help).unwrap()),
    ] {
        assert!(!(0..=token.len() - 8).any(|at| text.contains(&token[at..at + 8])), "the token is in the {place}");
    }
}

#[tokio::test]
async fn one_of_two_replicas_acts_and_hands_over_on_sigterm() {
    // The lease outlasts any wait, so only a handover lets the standby in.
    let election = [("DISABLE_LEADER_ELECTION", "false"), ("LEADER_ELECTION_LEASE_DURATION", "75s")];
    let (sandbox, leader) = start(&election).await;
    let standby = sandbox.controller().envs(BRISK).envs(&election).start().await;
    fleet(&sandbox, "web", 1).await;
    assert!(standby.proxy.writes().is_empty());

    assert!(leader.terminate().await.success());
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));
}
