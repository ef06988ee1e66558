//! Hetzner's token and the content of Secrets are shown nowhere. `bootstrap::tokens` has the same for join tokens.

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::json;
use zimmerer::api::hash;

use crate::{lifecycle::claim_that_is, support::*};

/// Looks for any eight characters of `secret` in the logs, the metrics and all that was written, but for Secrets.
pub async fn assert_unseen(controller: &Controller, secret: &str) {
    let writes = controller.proxy.writes().into_iter().filter(|write| write.resource() != "secrets");
    let written = json!(Vec::from_iter(writes.map(|write| write.body))).to_string();
    for (place, text) in [("logs", controller.logs()), ("metrics", controller.metrics().await), ("objects", written)] {
        let part = (0..=secret.len() - 8).map(|at| &secret[at..at + 8]).find(|part| text.contains(part));
        assert_eq!(part, None, "a secret is in the {place}");
    }
}

#[tokio::test]
async fn no_part_of_the_token_or_of_its_predecessor_is_shown_wherever_hetzner_echoes_it() {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    let earlier = sandbox.hetzner.token();
    let settings = [("LOG_LEVEL", "debug"), ("SHORTAGE_DURATION", "300ms")];
    let builder = sandbox.controller().envs(BRISK).envs(&settings);
    let controller = builder.env("HCLOUD_TOKEN_FILE", sandbox.write_file("token", &earlier)).start().await;
    let token = sandbox.hetzner.rotate_token();
    sandbox.write_file("token", &token);

    let echo = format!("{}-{}", &earlier[10..30], &token[40..]);
    let quota = json!({"error": {"code": "resource_limit_exceeded", "details": {"limits": [{"name": echo}]}}});
    let everywhere = json!({"error": {"code": echo, "message": echo, "details": {"fields": [{"name": echo}]}}});
    let headers = vec![("x-correlation-id", echo.clone())];
    let faults = [
        ("GET", "/images", Effect::Reply { status: 403, headers, body: everywhere.to_string() }),
        ("GET", "/images", Effect::reply(200, json!({"images": echo}))),
        ("POST", "/servers", Effect::error_echoing_token(429, "rate_limit_exceeded")),
        ("POST", "/servers", Effect::reply(403, quota)),
        ("POST", "/servers", Effect::error_echoing_token(403, "forbidden")),
    ];
    for (method, path, effect) in faults.clone() {
        sandbox.hetzner.inject(Fault::request(method, path, effect).times(1));
    }
    sandbox.hetzner.inject(Fault::action("create_server", &echo).times(1));
    fleet(&sandbox, "web", 1).await;
    assert_eq!(sandbox.hetzner.requests().iter().filter(|request| request.fault.is_some()).count(), faults.len());
    for reason in ["QuotaExceeded", "LaunchFailed"] {
        event(&sandbox, reason, "********").await;
    }

    assert_unseen(&controller, &earlier).await;
    assert_unseen(&controller, &token).await;
    let help = sandbox.cli(&["run", "--help"]).output().await.unwrap().stdout;
    assert!(!String::from_utf8(help).unwrap().contains(&token[..8]));
}

#[tokio::test]
async fn the_content_of_a_referenced_secret_enters_no_hash_and_no_object() {
    const CONTENT: &str = "#cloud-config\npassword: Zk3vQ9xTb7Lw\n";
    let (sandbox, controller) = start(&[]).await;
    let metadata = json!({"name": "join", "namespace": "default"});
    sandbox
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"data": CONTENT}}))
        .await;
    let reference = json!({"namespace": "default", "name": "join", "key": "data"});
    let stored = sandbox.apply(class("web").with(json!({"spec": {"userDataSecretRef": reference}}))).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(one_per_node("web", 1)).await;
    running(&sandbox, "web", 1).await;
    assert_eq!(sandbox.hetzner.servers()[0].user_data.as_deref(), Some(CONTENT));

    // Every hash on the claim can be computed from the class alone.
    let claim = claim_that_is(&sandbox, "web", "Ready").await;
    let spec = serde_json::from_value(stored["spec"].clone()).unwrap();
    for (key, value) in hash::CLASS.stamp(&spec) {
        assert_eq!(claim.annotation(&key), Some(&*value), "{key}");
    }
    assert_unseen(&controller, "Zk3vQ9xTb7Lw").await;
    for form in [CONTENT.to_owned(), json!(CONTENT).to_string()] {
        assert_unseen(&controller, &hash::sha256(form)[..8]).await;
    }
}
