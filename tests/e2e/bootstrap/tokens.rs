//! The life of a join token, and where it must never be seen.

use sandbox::hetzner::{Effect, Fault};

use super::*;
use crate::{lifecycle::with_reason, rollout::steps::gone};

fn token_in(server: &Server) -> String {
    let (_, rest) = server.user_data.as_ref().unwrap().split_once("BOOTSTRAP_TOKEN=").unwrap();
    rest.lines().next().unwrap().to_owned()
}

async fn tokens(sandbox: &Sandbox) -> Vec<Value> {
    sandbox
        .list("Secret")
        .await
        .into_iter()
        .filter(|secret| secret["type"] == "bootstrap.kubernetes.io/token")
        .collect()
}

/// With no `API_SERVER_URL`, as a k3s or k0s cluster publishes it.
pub async fn advertise(sandbox: &Sandbox) {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "namespace": "default"},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.7"]}, {"addresses": ["192.0.2.5"], "conditions": {"ready": false}}],
        "ports": [{"port": 6443}],
    });
    sandbox.kubectl(&["apply", "-f", sandbox.write_file("slice.json", slice.to_string()).to_str().unwrap()]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_claim_has_its_own_token_from_its_launch_until_it_registers_or_goes() {
    let (sandbox, mut controller) = start(&[("CREATE_TIMEOUT", "1h"), ("LOG_LEVEL", "debug")]).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.apply(joining_class("web", json!({"kubeadm": {}}))).await;
    with_reason(&sandbox, ("HCloudNodeClass", "web"), "Ready", "EndpointUnknown").await;
    advertise(&sandbox).await;

    // The controller dies once the token is stored, and before it hears so.
    let stored = controller.proxy.hold_after(|request| request.is("POST", "secrets"));
    sandbox.apply(one_node("web")).await;
    stored.arrived().await;
    controller.kill();
    drop(stored);
    let first = tokens(&sandbox).await;
    let _rejection = controller.proxy.reject_next(1, 500, |request| request.is("DELETE", "secrets"));
    controller.restart().await;
    let joining = server_of(&sandbox, "web").await;
    assert_eq!(tokens(&sandbox).await, first, "the same token serves after a restart");
    assert!(joining.user_data.as_ref().unwrap().contains("API_SERVER_URL=https://192.0.2.7:6443\n"));
    let expiry =
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, first[0]["data"]["expiration"].as_str().unwrap());
    let expiry: jiff::Timestamp = String::from_utf8(expiry.unwrap()).unwrap().parse().unwrap();
    assert!(
        (75..=80).contains(&joining.created.duration_until(expiry).as_mins()),
        "it outlives both deadlines, barely"
    );

    sandbox.patch("NodePool", "web", json!({"spec": {"replicas": 2}})).await;
    let failing = sandbox.hetzner.server_named(&nth_launch(&sandbox, "web", 2).await).unwrap();
    let both = [token_in(&joining), token_in(&failing)];
    assert!(both[0][..6] != both[1][..6] && both[0][7..] != both[1][7..]);
    for token in &both {
        assert_in_group(&sandbox, token, "system:bootstrappers").await;
    }

    let id = joining.id;
    sandbox.kubelets.set_join(move |server| if server.id == id { Join::Joins } else { Join::NeverRegisters });
    with_reason(&sandbox, ("NodeClaim", &joining.name), "Registered", "Registered").await;
    let left = tokens(&sandbox).await;
    assert_eq!(
        left.iter().map(|it| it.label("karpenter.hetzner.cloud/nodeclaim")).collect::<Vec<_>>(),
        [Some(&*failing.name)]
    );

    let mut seen = vec![controller.metrics().await];
    for kind in ["NodeClaim", "NodePool", "HCloudNodeClass", "Node"] {
        seen.push(json!(sandbox.list(kind).await).to_string());
    }
    // Until then either claim could be the surplus one.
    with_reason(&sandbox, ("NodeClaim", &joining.name), "Ready", "Ready").await;
    sandbox.patch("NodePool", "web", json!({"spec": {"replicas": 1}})).await;
    sandbox.delete("NodeClaim", &failing.name).await;
    gone(&sandbox, &failing.name).await;
    sandbox.wait_for("the last token to go with its claim", async || tokens(&sandbox).await.is_empty()).await;
    seen.extend([controller.logs(), json!(sandbox.list("Event").await).to_string()]);
    for part in both.iter().flat_map(|token| token.split('.')) {
        assert!(seen.iter().all(|text| !text.contains(part)), "{part} was seen");
    }

    // An API server that has held join tokens is not reused, so this shares the sandbox.
    neither_the_token_nor_a_users_secret_is_shown_when_hetzner_quotes_the_user_data(&sandbox, &controller).await;
}

async fn neither_the_token_nor_a_users_secret_is_shown_when_hetzner_quotes_the_user_data(
    sandbox: &Sandbox,
    controller: &Controller,
) {
    const PASSWORD: &str = "Wz4Rk8Jq2Xv6";
    for text in ["BOOTSTRAP_TOKEN=", PASSWORD] {
        sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::QuoteUserData(text)).times(1));
    }
    let before = json!({"inline": format!("#!/bin/sh\nlogin {PASSWORD}\n")});
    sandbox.apply(joining_class("quoted", json!({"kubeadm": {}, "beforeJoin": before}))).await;
    sandbox.apply(one_node("quoted")).await;
    event(sandbox, "LaunchFailed", "************").await;
    server_of(sandbox, "quoted").await;

    let quoted = sandbox.hetzner.requests().into_iter().filter(|request| request.fault.is_some());
    let sent = Vec::from_iter(quoted.map(|request| request.body.unwrap()["user_data"].as_str().unwrap().to_owned()));
    assert!(sent.len() == 2 && sent[1].contains(PASSWORD), "both requests were quoted");
    for user_data in &sent {
        let token = user_data.split_once("BOOTSTRAP_TOKEN=").unwrap().1.lines().next().unwrap();
        crate::secrets::assert_unseen(controller, token).await;
    }
    crate::secrets::assert_unseen(controller, PASSWORD).await;
}
