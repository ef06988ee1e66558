//! What installers do that a class or a pool has to reckon with.

use super::*;
use crate::preflight::running_image;

#[tokio::test]
async fn check_warns_of_servers_that_would_be_open_outdated_or_unable_to_join() {
    let sandbox = Sandbox::start(BINARY).await;
    crate::bootstrap::tokens::advertise(&sandbox).await;
    sandbox.hetzner.apply_firewall_to_labels(FIREWALL_IDS[0], "cluster in (prod,test)").unwrap();
    let private = json!({"enablePublicIPv4": false, "enablePublicIPv6": false, "firewallIDs": FIREWALL_IDS});
    for (name, spec) in [
        ("open", joining(json!({"kubeadm": {}}))),
        ("selected", json!({"labels": {"cluster": "prod"}, "sshKeyIDs": SSH_KEY_IDS})),
        ("private", joining(json!({"k3s": {"version": "v1.30.1+k3s1"}})).with(private)),
        ("k0s", joining(json!({"k0sVersion": "v1.30.1+k0s.0"}))),
    ] {
        sandbox.apply(class_with(name, spec)).await;
    }
    sandbox.patch("HCloudNodeClass", "open", json!({"spec": {"networkID": null}})).await;
    sandbox.kubelets.add_foreign_node("control", 2, 4.0).await;
    sandbox.patch("Node", "control", json!({"spec": {"podCIDRs": ["10.42.0.0/24", "fd00:42::/64"]}})).await;
    let manager = json!({"name": "main", "image": "own", "env": [{"name": "HCLOUD_NETWORK", "value": "other"}]});
    let name = "hcloud-cloud-controller-manager";
    sandbox.apply(deployment(name, 1, "1m", "1Mi").with(template_spec(json!({"containers": [manager]})))).await;
    running(&sandbox, name, 1).await;

    let report = zimmerer(&sandbox, &["check", "-o", "json", "--api-server-url", "https://10.0.0.2:6443"]).await.json();
    for text in [
        "open: its servers are in no network",
        "open: its servers have a public address and no Hetzner firewall",
        "open: it has no SSH key",
        "private: spec.firewallIDs is ignored",
        "private: spec.enablePublicIPv6 is false",
        "private: its newest nodes get the kubelet v1.30.1+k3s1",
    ] {
        assert_finds(&report, "classes", "warning", text);
    }
    assert!(!report.to_string().contains("\"selected: "), "{report:#}");
    assert_finds(&report, "classes", "failed", "needs the ConfigMap worker-config-default-1.30");
    assert_finds(&report, "cloud-controller-manager", "failed", "class private uses the network kubernetes");

    sandbox.kubectl(&["create", "configmap", "worker-config-default-1.30", "-n", "kube-system"]).await;
    assert_finds(&check(&sandbox).await, "classes", "ok", "k0s is ready");
}

#[tokio::test]
async fn a_cluster_autoscaler_that_comes_back_pauses_disruption_and_a_minimum_size_holds() {
    let (sandbox, controller) = start(&[]).await;
    // Hetzner applies no firewall to these servers, which must not count as drift.
    let private = json!({"enablePublicIPv4": false, "enablePublicIPv6": false, "firewallIDs": FIREWALL_IDS});
    let minimum = annotated("karpenter.hetzner.cloud/min-nodes", Some("1"));
    let shrinking = json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}});
    Fleet::new("web", 3).class(private).pool(minimum).pool(shrinking).launch(&sandbox).await;
    let scaler = running_image("scaler", "example.org/cluster-autoscaler:v1.34.0");
    sandbox.apply(scaler.with(template_spec(json!({"nodeSelector": {"role": "nowhere"}})))).await;
    let is_paused = async || existing(&sandbox, "NodePool", "web").await.is("OtherAutoscalerRunning");
    sandbox.wait_for("the pool to say so", is_paused).await;
    assert_eq!(controller.metric("zimmerer_cluster_autoscaler_pods", &[]).await, 1.0);

    sandbox.scale("web", 0).await;
    event(&sandbox, "DisruptionBlocked", "cluster-autoscaler runs as pod default/scaler-").await;
    assert!(zimmerer(&sandbox, &["status"]).await.out.contains("cluster-autoscaler runs as pod"));
    assert_nothing_drained(&sandbox, &controller);

    sandbox.scale("scaler", 0).await;
    sandbox.wait_for("the pool to shrink", async || sandbox.hetzner.servers().len() == 1 && !is_paused().await).await;
    settle(&sandbox, &controller).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.servers().len()), (3, 1));
}
