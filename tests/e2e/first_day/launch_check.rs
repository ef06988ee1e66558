//! `zimmerer check --launch`

use std::process::Stdio;

use super::*;

async fn assert_nothing_is_left(sandbox: &Sandbox) {
    assert!(sandbox.hetzner.servers().is_empty());
    for kind in ["Node", "Pod", "Secret"] {
        sandbox.wait_for(&format!("every {kind} to go"), async || sandbox.list(kind).await.is_empty()).await;
    }
}

#[tokio::test]
async fn one_server_runs_a_pod_and_is_deleted_whatever_happens() {
    let (sandbox, _controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s")]).await;
    crate::bootstrap::tokens::advertise(&sandbox).await;
    sandbox.apply(class_with("web", joining(json!({"kubeadm": {}})).with(json!({"subnet": "10.0.1.0/24"})))).await;
    sandbox.apply(pool("web", "web").with(only_types(&["cx23", "cx33"]))).await;
    sandbox.hetzner.sell_out("cx23", "fsn1", SoldOut::Refused).unwrap();

    let ran = zimmerer(&sandbox, &["check", "--launch"]).await;
    let mut rest = &*ran.out;
    for text in
        ["one cx33 in fsn1", "costs 0.0", "order:", "boot:", "join:", "ready:", "pod:", "is deleted", "0 failures"]
    {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("{text} is missing: {}{}", ran.out, ran.error)).1;
    }
    let user_data = sandbox.hetzner.created().remove(0).server.user_data.unwrap();
    let join_token = &user_data.split_once("BOOTSTRAP_TOKEN=").unwrap().1[..23];
    assert!(ran.code == 0 && !ran.out.contains(join_token) && !ran.out.contains(&sandbox.hetzner.token()));
    assert_nothing_is_left(&sandbox).await;

    sandbox.hetzner.restock("cx23", "fsn1").unwrap();
    let fails = async |step: &str, cause: &str, timeout: &str| {
        let ran = zimmerer(&sandbox, &["check", "--launch", "web", "-o", "json", timeout]).await;
        assert_finds(&ran.json(), step, "failed", cause);
        assert_eq!(ran.code, 1);
        assert_nothing_is_left(&sandbox).await;
    };
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::error_after(504, "timeout")).times(1));
    fails("order", "try again", "--create-timeout=2m").await;
    sandbox.kubelets.set_join(|_| Join::NeverReady);
    fails("ready", "after 1s", "--initialization-timeout=1s").await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    fails("join", "cloud-init-output.log", "--registration-timeout=1s").await;

    // Ctrl-C comes while Hetzner has not answered the order yet.
    let hold = Hold::new();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldAfter(hold.clone())).times(1));
    let child = sandbox.cli(&["check", "--launch"]).stdout(Stdio::piped()).spawn().unwrap();
    sandbox.wait_for("the order", async || sandbox.hetzner.servers().len() == 1).await;
    assert_finds(&check(&sandbox).await, "launch", "warning", "hcloud server delete zimmerer-check-");
    let kill = format!("kill -INT {}", child.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    hold.release();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8(output.stdout).unwrap().contains("interrupted"));
    assert_nothing_is_left(&sandbox).await;
}
