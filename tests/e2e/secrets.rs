//! Hetzner's token is shown nowhere, wherever Hetzner echoes it. `bootstrap::tokens` has the same for join tokens.

use sandbox::{hetzner::*, *};
use serde_json::json;

use crate::support::*;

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
