//! Brings a release into each state that is recorded, and kills it there.
//!
//! One sandbox holds several pools, each named after its situation. A pool stays at its step because the write that
//! would take it further is refused, so its objects are what a crash just before that write would leave.

use std::path::Path;
use std::time::Duration;

use releases::scenario::{DISRUPTED, Fleet, Scenario, server_types, workload};
use releases::state::{State, Work};
use sandbox::hetzner::{Durations, Effect, FIREWALL_IDS, Fault, SSH_KEY_IDS, SoldOut, Status};
use sandbox::manifests::template_spec;
use sandbox::{Object, condition};
use serde_json::{Value, json};

pub async fn at_rest(binary: &Path) -> State {
    let mut scenario = Scenario::start(binary).await;
    let fleets = [
        web(),
        Fleet::new("adopted", 0),
        Fleet::new("halted", 1).class(json!({"repair": {"keepFailedServer": true}})),
        Fleet::new("backing-off", 2).pool(server_types(&["cpx22"])),
    ];
    scenario.launch(&fleets).await;

    scenario.add_autoscaler_server("adopted-1", "adopted").await;
    scenario.run(&["adopt", "--confirm"]).await;
    scenario.wait_for_claim("adopted", "to be Ready", |claim| claim.is("Ready")).await;

    // The cheaper type is sold out, so the consolidation is cancelled. Only its record holds the next attempt back.
    scenario.hetzner.sell_out("cx33", "*", SoldOut::Refused).expect("the catalogue has it");
    scenario.patch("NodePool", "backing-off", server_types(&["cpx22", "cx33"]).with(consolidate_at_once())).await;
    let is_cancelled = async || {
        !scenario.events("DisruptionReleased").await.is_empty()
            && tainted_nodes(&scenario).await.is_empty()
            && scenario.in_pool("NodeClaim", "backing-off").await.len() == 2
    };
    scenario.wait_for("the consolidation to be cancelled", is_cancelled).await;

    scenario.halt_rollout("halted").await;
    stop(&scenario, Work::default()).await
}

/// A fleet that sets most of the fields that go into a hash or onto a server.
fn web() -> Fleet {
    let class = json!({
        "enablePublicIPv6": false,
        "firewallIDs": [FIREWALL_IDS[0]],
        "kubelet": {"systemReserved": {"memory": "200Mi"}},
        "labels": {"team": "a"},
        "placementGroupStrategy": "spread",
        "revision": "1",
        "sshKeyIDs": [SSH_KEY_IDS[0]],
    });
    let template = json!({
        "metadata": {"labels": {"team": "a"}, "annotations": {"example.com/tier": "web"}},
        "spec": {
            "taints": [{"key": "dedicated", "value": "web", "effect": "NoSchedule"}],
            "terminationGracePeriod": "1h",
        },
    });
    let tolerations = json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]});
    Fleet::new("web", 1).class(class).pool(json!({"spec": {"template": template}})).workload(template_spec(tolerations))
}

pub async fn launching(binary: &Path) -> State {
    let scenario = Scenario::start(binary).await;
    let proxy = &scenario.controller.proxy;
    scenario.let_only_join(&["steering"]);

    // The Node is Ready, and the steering taint still holds it for the pods that it was planned for.
    let untainting = proxy.reject(500, |request| {
        let taints = &request.body["spec"]["taints"];
        request.is("PATCH", "nodes") && taints.is_array() && !taints.to_string().contains("/steering")
    });
    scenario.add(&Fleet::new("steering", 1)).await;
    scenario.wait_for("the steering taint to be due", async || untainting.hits() > 0).await;

    // The server runs and has a join token, but no Node yet.
    scenario.add(&Fleet::new("booting", 1).class(json!({"userData": null, "bootstrap": {"kubeadm": {}}}))).await;
    scenario.wait_for_booting("booting").await;

    // The server exists, but its NodeClaim does not know its ID.
    proxy.reject(500, |request| request.name().starts_with("no-id-") && request.body.to_string().contains("hcloud://"));
    scenario.add(&Fleet::new("no-id", 1)).await;
    wait_for_server(&scenario, "no-id", Status::Running).await;

    // The server was created switched off, and has yet to be attached to its subnet and started.
    scenario.hetzner.inject(Fault::request("POST", "/servers/*/actions/*", Effect::Hang));
    scenario.add(&Fleet::new("switched-off", 1).class(json!({"subnet": "10.0.1.0/24"}))).await;
    wait_for_server(&scenario, "switched-off", Status::Off).await;

    // Hetzner is still creating the server.
    scenario.hetzner.set_durations(Durations::all(Duration::from_secs(3600)));
    scenario.add(&Fleet::new("creating", 1)).await;
    scenario.wait_for_claim("creating", "to have a server", |claim| claim["status"]["providerID"].is_string()).await;

    // The NodeClaim exists, and the request for its server never arrived.
    scenario.hetzner.inject(Fault::request("POST", "/servers", Effect::Hang));
    scenario.add(&Fleet::new("no-server", 1)).await;
    scenario.wait_for_claim("no-server", "to exist", |_| true).await;

    stop(&scenario, Work { launch: vec!["no-server".to_owned()], delete: Vec::new() }).await
}

pub async fn rolling_out(binary: &Path) -> State {
    let scenario = Scenario::start(binary).await;
    let proxy = &scenario.controller.proxy;
    let one_at_a_time = json!({"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}});
    let fleets = [
        Fleet::new("draining", 1).pool(template_spec(json!({"terminationGracePeriod": "1h"}))),
        Fleet::new("waiting", 2).pool(one_at_a_time),
        Fleet::new("requested", 1),
        Fleet::new("relocating", 1),
        Fleet::new("only-tainted", 1),
    ];
    scenario.launch(&fleets).await;
    let old_servers = scenario.hetzner.servers().into_iter().map(|server| server.name).collect();
    scenario.let_only_join(&["draining"]);

    // The replacement is Ready, the old NodeClaim is deleted, and its pod has yet to be evicted.
    let evictions = proxy.reject(429, |request| request.is("POST", "pods/eviction"));
    scenario.revise("draining").await;
    scenario.wait_for_claim("draining", "to drain", |claim| !condition(claim, "Drained").is_null()).await;
    scenario.wait_for("an eviction", async || evictions.hits() > 0).await;

    // In each of these pools a node is tainted and its replacement is booting. `waiting` has a second node to go.
    scenario.revise("waiting").await;
    scenario.run(&["replace", "--pool", "requested"]).await;
    scenario.patch("HCloudNodeClass", "relocating", json!({"spec": {"locations": ["nbg1"]}})).await;
    for pool in ["waiting", "requested", "relocating"] {
        scenario.wait_for_booting(pool).await;
    }

    // The node is tainted, and its record names a replacement that was never created.
    let creation = proxy.hold_before(|request| request.is("POST", "nodeclaims"));
    scenario.revise("only-tainted").await;
    creation.arrived().await;

    let launch = vec!["waiting".to_owned(), "only-tainted".to_owned()];
    let state = stop(&scenario, Work { launch, delete: old_servers }).await;
    creation.discard();
    state
}

pub async fn consolidating(binary: &Path) -> State {
    let scenario = Scenario::start(binary).await;
    let fleets =
        [Fleet::new("merging", 2).pool(server_types(&["cpx22"])), Fleet::new("packing", 2), Fleet::new("emptied", 1)];
    scenario.launch(&fleets).await;
    // Each node of `packing` has room for only one of these.
    scenario.apply(workload("packing-small", "packing", 2, "400m")).await;
    scenario.wait_until_running().await;
    scenario.let_only_join(&[]);
    scenario.controller.proxy.reject(500, |request| request.is("DELETE", "nodeclaims"));

    // One node is tainted because it is empty, and one because its pod fits on another node.
    scenario.scale("emptied", 0).await;
    scenario.scale("packing", 0).await;
    scenario.wait_until_running().await;
    for pool in ["emptied", "packing"] {
        scenario.patch("NodePool", pool, consolidate_at_once()).await;
    }

    // Two nodes are tainted, and the cheaper one that replaces both is booting.
    scenario.patch("NodePool", "merging", server_types(&["cpx22", "cx33"]).with(consolidate_at_once())).await;
    scenario.wait_for_booting("merging").await;

    let all_tainted = async || Some(tainted_nodes(&scenario).await).filter(|nodes| nodes.len() == 4);
    let delete = scenario.wait_for("four tainted nodes", all_tainted).await;
    stop(&scenario, Work { launch: Vec::new(), delete }).await
}

/// A patch for a pool.
fn consolidate_at_once() -> Value {
    json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})
}

async fn tainted_nodes(scenario: &Scenario) -> Vec<String> {
    let nodes = scenario.list("Node").await;
    nodes.iter().filter(|node| node.has_taint(DISRUPTED)).map(|node| node.name().to_owned()).collect()
}

async fn wait_for_server(scenario: &Scenario, pool: &str, status: Status) {
    let name = scenario.wait_for_claim(pool, "to exist", |_| true).await;
    let has_status = async || scenario.hetzner.server_named(&name).is_some_and(|server| server.status == status);
    scenario.wait_for(&format!("{name} to be {status:?}"), has_status).await;
}

async fn stop(scenario: &Scenario, remaining: Work) -> State {
    scenario.controller.kill();
    State::capture(scenario, remaining).await
}
