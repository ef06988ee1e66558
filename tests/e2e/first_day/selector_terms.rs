//! Names and labels in place of IDs.

use super::*;
use crate::{commands::plan, lifecycle::with_reason};

fn by_terms() -> Value {
    json!({
        "networkID": null,
        "networkSelectorTerms": [{"name": "kubernetes"}],
        "firewallSelectorTerms": [{"labels": {"role": "*"}}, {"id": FIREWALL_IDS[1]}],
        "sshKeySelectorTerms": [{"name": "deploy"}, {"name": "admin"}],
    })
}

async fn verdict(sandbox: &Sandbox, reason: &str) -> String {
    let class = with_reason(sandbox, ("HCloudNodeClass", "web"), "Ready", reason).await;
    condition(&class, "Ready")["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn neither_rewriting_ids_as_names_nor_a_failed_or_empty_lookup_replaces_a_node() {
    let (sandbox, mut controller) = start(&[("CLASS_CHECK_INTERVAL", "500ms")]).await;
    sandbox.hetzner.edit_resource(FIREWALL_IDS[0], "nodes", &[("role", "worker")]).unwrap();
    let by_ids = json!({"firewallIDs": FIREWALL_IDS, "sshKeyIDs": SSH_KEY_IDS});
    let old = Fleet::new("web", 1).class(by_ids.clone()).launch(&sandbox).await;
    let rewritten = class_with("web", by_terms());
    let planned = plan(&sandbox, &rewritten.to_string(), &[]).await;
    assert_eq!(planned.code, 0, "{}{}", planned.out, planned.error);

    sandbox.hetzner.inject(Fault::request("GET", "/ssh_keys", Effect::error(503, "unavailable")));
    sandbox.apply(rewritten.clone()).await;
    verdict(&sandbox, "CheckFailed").await;
    controller.restart().await;
    listings(&sandbox, 2).await;
    sandbox.hetzner.clear_faults();
    verdict(&sandbox, "Ready").await;
    let status = existing(&sandbox, "HCloudNodeClass", "web").await["status"].take();
    assert_eq!(status["networks"], json!([{"id": NETWORK_ID, "name": "kubernetes"}]));

    sandbox.hetzner.edit_resource(SSH_KEY_IDS[0], "admins", &[]).unwrap();
    let message = verdict(&sandbox, "SSHKeyNotFound").await;
    assert!(
        message.contains("it has admins (2301), deploy (") && message.ends_with("did you mean admins?"),
        "{message}"
    );
    listings(&sandbox, 2).await;
    sandbox.hetzner.edit_resource(SSH_KEY_IDS[0], "admin", &[]).unwrap();

    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    for server in sandbox.hetzner.servers() {
        let built_from = (server.networks[0].network, server.firewalls, server.ssh_keys);
        assert_eq!(built_from, (NETWORK_ID, FIREWALL_IDS.to_vec(), SSH_KEY_IDS.to_vec()));
    }
    sandbox.apply(class_with("web", by_ids)).await;
    listings(&sandbox, 4).await;
    settle(&sandbox, &controller).await;
    assert_eq!(controller.metric("zimmerer_drifts_total", &[("nodepool", "web")]).await, 0.0);
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));

    sandbox.apply(rewritten.with(json!({"spec": {"sshKeySelectorTerms": [{"name": "admin"}]}}))).await;
    assert!(drifted(&sandbox, &old[0]).await.1.contains("sshKeyIDs"));
}

#[tokio::test]
async fn terms_that_cannot_be_meant_are_refused_with_what_the_project_has() {
    let sandbox = Sandbox::start(BINARY).await;
    for (spec, expected) in [
        (json!({"networkSelectorTerms": [{"name": "kubernetes"}]}), "either networkID or"),
        (json!({"firewallSelectorTerms": [{"name": "nodes", "id": 1}]}), "exactly one of"),
        (json!({"sshKeySelectorTerms": [{"labels": {}}]}), "at least 1 prop"),
        (json!({"sshKeySelectorTerms": []}), "at least 1 item"),
    ] {
        let error = sandbox.try_create(class_with("web", spec)).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    for id in [NETWORK_ID, sandbox.hetzner.add_network("other").unwrap()] {
        sandbox.hetzner.edit_resource(id, &format!("net-{id}"), &[("env", "prod")]).unwrap();
    }
    let ambiguous =
        json!({"networkID": null, "networkSelectorTerms": [{"labels": {"env": "prod"}}], "firewallIDs": [7]});
    sandbox.apply(class_with("web", ambiguous)).await;
    let report = check(&sandbox).await;
    assert_finds(&report, "classes", "failed", "a server takes at most 1");
    assert_finds(&report, "classes", "failed", "no firewall 7; it has nodes (3801), ingress");
}
