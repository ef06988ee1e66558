//! A claim's way from a running server to a node, and the deadlines along it.

use std::time::Duration;

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::{Value, json};

use crate::{rollout::steps::Fleet, support::*};

const ZONE: &str = "topology.kubernetes.io/zone";

/// A claim as a user would write it, which belongs to no pool and is never replaced.
pub fn lone_claim(name: &str, class: &str) -> Value {
    let spec = pool(name, class)["spec"]["template"]["spec"].take();
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name}, "spec": spec})
}

pub async fn claims_in(sandbox: &Sandbox, pool: &str) -> Vec<Value> {
    let mut claims = sandbox.list("NodeClaim").await;
    claims.retain(|claim| claim.label("karpenter.sh/nodepool") == Some(pool));
    claims
}

/// Waits for a claim of the pool whose condition of this type is true.
pub async fn claim_that_is(sandbox: &Sandbox, pool: &str, kind: &str) -> Value {
    let find = async || claims_in(sandbox, pool).await.into_iter().find(|claim| claim.is(kind));
    sandbox.wait_for(&format!("a claim of {pool} that is {kind}"), find).await
}

/// Waits until the object's condition of this type has this reason.
pub async fn with_reason(sandbox: &Sandbox, (kind, name): (&str, &str), of: &str, reason: &str) -> Value {
    let find = async || sandbox.get(kind, name).await.filter(|object| condition(object, of)["reason"] == reason);
    sandbox.wait_for(&format!("{of} of {kind} {name} to say {reason}"), find).await
}

/// Waits until the claim, the Node and the server of this name are gone.
pub async fn all_gone(sandbox: &Sandbox, name: &str) {
    let is_gone = async || {
        sandbox.get("NodeClaim", name).await.is_none()
            && sandbox.get("Node", name).await.is_none()
            && sandbox.hetzner.server_named(name).is_none()
    };
    sandbox.wait_for(&format!("the claim, Node and server {name} to be gone"), is_gone).await;
}

#[tokio::test]
async fn a_node_gets_its_claims_labels_taints_and_finalizer_and_is_initialized_once_its_startup_taint_is_gone() {
    let (sandbox, controller) = start(&[]).await;
    let metadata = json!({"labels": {"team": "search"}, "annotations": {"example.com/owner": "ada"}});
    let taint = json!({"key": "dedicated", "value": "search", "effect": "NoSchedule"});
    let startup = json!({"key": "example.com/cni", "effect": "NoSchedule"});
    let template = json!({"metadata": metadata, "spec": {"taints": [taint], "startupTaints": [startup]}});
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web").with(json!({"spec": {"template": template}}))).await;
    sandbox.apply(one_per_node("web", 1).with(template_spec(json!({"tolerations": [taint]})))).await;

    let claim = claim_that_is(&sandbox, "web", "Registered").await;
    let name = claim.name();
    with_reason(&sandbox, ("NodeClaim", name), "Initialized", "StartupTaintsExist").await;
    let has_settled = |node: &Value| node["spec"]["taints"].as_array().is_some_and(|taints| taints.len() == 2);
    let settled = async || sandbox.get("Node", name).await.filter(has_settled);
    let node = sandbox.wait_for("only the pool's taints to remain", settled).await;
    assert!(node.has_taint("dedicated") && node.has_taint("example.com/cni"), "{node}");
    for (key, value) in [
        ("team", "search"),
        ("karpenter.sh/nodepool", "web"),
        ("karpenter.sh/registered", "true"),
        ("karpenter.sh/capacity-type", "on-demand"),
        ("karpenter.hetzner.cloud/hcloudnodeclass", "web"),
        ("karpenter.hetzner.cloud/server-family", "cx"),
    ] {
        assert_eq!(node.label(key), Some(value), "{key}");
    }
    assert_eq!(node.label("karpenter.sh/initialized"), None);
    assert_eq!(node.annotation("example.com/owner"), Some("ada"));
    assert_eq!(node["metadata"]["finalizers"], json!(["karpenter.sh/termination"]));
    passes(&sandbox, &controller, "provisioner", 2).await;
    assert_eq!(sandbox.list("NodeClaim").await.len(), 1, "the pod waits for the startup taint to go");

    let node = sandbox.patch("Node", name, json!({"spec": {"taints": [taint]}})).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(sandbox.get("Node", name).await.unwrap().label("karpenter.sh/initialized"), Some("true"));
    let status = &sandbox.get("NodeClaim", name).await.unwrap()["status"];
    assert_eq!((&status["providerID"], &status["nodeName"]), (&node["spec"]["providerID"], &json!(name)));
}

#[tokio::test]
async fn a_zone_label_is_never_overwritten_and_is_filled_in_where_it_is_absent() {
    let (sandbox, controller) = start(&[]).await;
    // The last claim expects the spelling of the Node before it, and meets the other.
    for (name, is_labelled, zone) in
        [("early", true, "fsn1-dc14"), ("bare", false, "fsn1"), ("late", true, "fsn1-dc14")]
    {
        sandbox.kubelets.configure(|settings| settings.zone_label = is_labelled);
        fleet(&sandbox, name, 1).await;
        let claim = claim_that_is(&sandbox, name, "Ready").await;
        assert_eq!(sandbox.get("Node", claim.name()).await.unwrap().label(ZONE), Some(zone), "{name}");
        assert_eq!(claim.label(ZONE), Some(zone), "{name}");
        let mut writes = controller.proxy.writes();
        writes.retain(|it| it.resource() == "nodes" && it.name() == claim.name());
        assert_eq!(writes.iter().any(|it| it.body.to_string().contains(ZONE)), !is_labelled, "{name}");
    }
}

#[tokio::test]
async fn a_claim_that_misses_a_deadline_is_deleted_with_its_server_and_an_event_says_which() {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.apply(class("web")).await;
    sandbox.kubelets.set_join(|server| if server.name == "unready" { Join::NeverReady } else { Join::NeverRegisters });
    let usual = Durations::default();
    // Only one deadline is short at a time, so that a slow machine cannot trip an earlier one.
    for (name, setting, reason, text) in [
        ("unlaunched", "LAUNCH_TIMEOUT", "LaunchTimeout", "no server could be created"),
        ("unstarted", "CREATE_TIMEOUT", "CreateTimeout", "did not start"),
        ("unregistered", "REGISTRATION_TIMEOUT", "RegistrationTimeout", "check its user data"),
        ("unready", "INITIALIZATION_TIMEOUT", "InitializationTimeout", "not Ready (address "),
    ] {
        sandbox.hetzner.clear_faults();
        if name == "unlaunched" {
            sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::error(503, "unavailable")));
        }
        let start = match name {
            "unstarted" => Duration::from_secs(3600),
            "unregistered" => Duration::from_secs(2),
            _ => usual.start,
        };
        sandbox.hetzner.set_durations(Durations { start, ..usual });
        let _controller = sandbox.controller().envs(BRISK).env(setting, "2s").start().await;
        sandbox.create(lone_claim(name, "web")).await;
        assert_eq!(event(&sandbox, reason, text).await["involvedObject"]["name"], name);
        all_gone(&sandbox, name).await;
    }
    let [_, Record { time, server }, _] = sandbox.hetzner.deleted().try_into().unwrap();
    // Conditions keep whole seconds, which may cut one off.
    assert!(server.created.duration_until(time).as_secs() >= 3, "the time to register runs from the server's start");
    event(&sandbox, "RegistrationTimeout", &format!("(address {})", server.ipv4.unwrap())).await;
}

#[tokio::test]
async fn the_one_node_that_never_becomes_ready_is_replaced_and_its_address_is_reported() {
    let (sandbox, mut controller) = start(&[]).await;
    let first = std::sync::OnceLock::new();
    let is_blocked = move |server: &Server| *first.get_or_init(|| server.id) == server.id;
    sandbox.kubelets.set_join(move |server| if is_blocked(server) { Join::NeverReady } else { Join::Joins });
    Fleet::new("web", 5).apply(&sandbox).await;
    let the_odd_one = async || {
        let (working, rest): (Vec<_>, Vec<_>) =
            claims_in(&sandbox, "web").await.into_iter().partition(|it| it.is("Ready"));
        rest.into_iter().find(|claim| working.len() == 4 && condition(claim, "Initialized")["reason"] == "NodeNotReady")
    };
    let claim = sandbox.wait_for("four of the five to be ready", the_odd_one).await;
    let address = sandbox.hetzner.server_named(claim.name()).unwrap().ipv4.unwrap();

    // The deadline is short only while no other node could miss it on a busy machine.
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    controller.set_env("INITIALIZATION_TIMEOUT", "1s");
    controller.restart().await;
    let told = event(&sandbox, "InitializationTimeout", &format!("not Ready (address {address})")).await;
    assert_eq!(told["involvedObject"]["name"], claim.name());
    all_gone(&sandbox, claim.name()).await;
    controller.set_env("INITIALIZATION_TIMEOUT", "15m");
    controller.restart().await;
    sandbox.kubelets.set_join(|_| Join::Joins);

    running(&sandbox, "web", 5).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (6, 1));
    assert!(sandbox.get("NodePool", "web").await.unwrap().is("NodeRegistrationHealthy"));
}

#[tokio::test]
async fn a_server_that_joined_is_not_timed_out_because_its_actions_cannot_be_read() {
    let (sandbox, mut controller) = start(&[]).await;
    sandbox.hetzner.inject(Fault::request("GET", "/actions", Effect::error(503, "unavailable")));
    // In a network, it would not be powered on before its actions are known to have ended.
    sandbox.apply(class("web").with(json!({"spec": {"networkID": null}}))).await;
    sandbox.create(lone_claim("quiet", "web")).await;
    with_reason(&sandbox, ("NodeClaim", "quiet"), "Launched", "Creating").await;
    sandbox.wait_for("its Node", async || sandbox.get("Node", "quiet").await).await;

    controller.set_env("CREATE_TIMEOUT", "1ms");
    controller.restart().await;
    sandbox
        .wait_for("a ready claim", async || sandbox.get("NodeClaim", "quiet").await.filter(|it| it.is("Ready")))
        .await;
    assert!(sandbox.hetzner.deleted().is_empty());
}

#[tokio::test]
async fn a_server_whose_node_was_removed_by_force_and_does_not_return_is_replaced() {
    let (sandbox, mut controller) = start(&[("REJOIN_TIMEOUT", "1s")]).await;
    fleet(&sandbox, "web", 1).await;
    let claim = claim_that_is(&sandbox, "web", "Ready").await;
    controller.kill();
    sandbox.patch("Node", claim.name(), json!({"metadata": {"finalizers": null}})).await;
    sandbox.delete("Node", claim.name()).await;
    controller.restart().await;

    event(&sandbox, "NodeLost", "did not return").await;
    all_gone(&sandbox, claim.name()).await;
    assert_ne!(claim_that_is(&sandbox, "web", "Ready").await.name(), claim.name());
}

#[tokio::test]
async fn a_node_with_a_taint_that_shuts_out_its_pods_is_waited_for_and_not_launched_again() {
    let (sandbox, controller) = start(&[("STEERING_WINDOW", "0s")]).await;
    sandbox.kubelets.set_join(|_| Join::NeverReady);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(one_per_node("web", 1)).await;
    let name = claim_that_is(&sandbox, "web", "Registered").await.name().to_owned();
    // kubectl writes back every taint that it has read.
    let is_set_up = |node: Value| !node.has_taint("node.cloudprovider.kubernetes.io/uninitialized");
    sandbox.wait_for("the cloud controller", async || sandbox.get("Node", &name).await.is_some_and(is_set_up)).await;
    sandbox.kubectl(&["taint", "node", &name, "example.com/agent-not-ready:NoSchedule"]).await;
    sandbox.kubelets.set_ready(&name, true).await;

    with_reason(&sandbox, ("NodeClaim", &name), "Initialized", "UnexpectedTaint").await;
    passes(&sandbox, &controller, "provisioner", 2).await;
    sandbox.kubectl(&["taint", "node", &name, "example.com/agent-not-ready-"]).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(sandbox.hetzner.created().len(), 1);
}
