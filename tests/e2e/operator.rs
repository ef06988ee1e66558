//! The process itself: start-up, probes, metrics and logs.

use sandbox::{hetzner::*, *};

use crate::support::*;

pub async fn assert_refuses_to_start(builder: ControllerBuilder<'_>, advice: &str) {
    let controller = builder.spawn().await;
    assert_eq!(controller.exited().await.code(), Some(1), "{advice}");
    let output = controller.logs();
    assert!(output.lines().count() == 1 && output.contains(advice), "expected one line with {advice:?}: {output}");
}

/// A missing CRD is in `preflight`, which has an API server of its own to remove it from.
#[tokio::test]
async fn a_missing_or_bad_token_or_cluster_name_gets_one_line_that_says_what_to_do() {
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
