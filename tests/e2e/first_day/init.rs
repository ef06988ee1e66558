//! `zimmerer init`, on what each installer leaves behind.

use super::*;
use crate::chart::{CHART, run_helm};

#[derive(Default)]
struct Fixture {
    /// A control plane node and a worker.
    nodes: [&'static str; 2],
    node_labels: Value,
    /// Follows the kubelet's version.
    mark: &'static str,
    is_talos: bool,
    server_labels: &'static [(&'static str, &'static str)],
    snapshot_labels: &'static [(&'static str, &'static str)],
    /// With the label selector by which it applies, if it is not attached.
    firewall: Option<(&'static str, Option<&'static str>)>,
    ssh_key: &'static str,
    /// The Secret and the key of the token.
    token: (&'static str, &'static str),
    secret_data: Value,
    /// cluster-autoscaler's Deployment and cloud provider.
    autoscaler: Option<(&'static str, &'static str)>,
}

impl Fixture {
    /// Returns the ID of the network.
    async fn build(&self, sandbox: &Sandbox) -> i64 {
        let hetzner = &sandbox.hetzner;
        let network = hetzner.add_network("prod").unwrap();
        hetzner.add_ssh_key(self.ssh_key);
        let mut firewalls = Vec::new();
        match self.firewall.map(|(name, selector)| (hetzner.add_firewall(name), selector)) {
            Some((id, Some(selector))) => hetzner.apply_firewall_to_labels(id, selector).unwrap(),
            other => firewalls.extend(other.map(|(id, _)| id)),
        }
        let snapshot = NewSnapshot::described("base").labelled(self.snapshot_labels);
        let image_id = (!self.snapshot_labels.is_empty()).then(|| hetzner.add_snapshot(snapshot));
        let system = json!({
            "kubeletVersion": format!("{}{}", sandbox.version().await, self.mark),
            "osImage": if self.is_talos { "Talos (v1.12.6)" } else { "Ubuntu 24.04.3 LTS" },
        });
        for (name, role) in self.nodes.into_iter().zip(["control-plane", "worker"]) {
            let server =
                NewServer { image_id, networks: vec![network], firewalls: firewalls.clone(), ..NewServer::named(name) };
            hetzner.insert_server(server.labelled(self.server_labels)).unwrap();
            let is_initialized =
                async || sandbox.get("Node", name).await.is_some_and(|it| it["spec"]["providerID"].is_string());
            sandbox.wait_for("the Node", is_initialized).await;
            let labels = json!({format!("node-role.kubernetes.io/{role}"): ""}).with(self.node_labels.clone());
            sandbox.patch("Node", name, json!({"metadata": {"labels": labels}})).await;
            sandbox.patch_status("Node", name, json!({"status": {"nodeInfo": system}})).await;
        }
        // The newest subnet, from which Hetzner would take addresses, is not the nodes'.
        hetzner.add_subnet(network, "10.0.9.0/24", "eu-central").unwrap();
        let secret = crate::chart::secret("kube-system", self.token.0, self.token.1, &hetzner.token());
        sandbox.apply(secret.with(json!({"stringData": self.secret_data}))).await;
        crate::bootstrap::tokens::advertise(sandbox).await;
        if let Some((name, provider)) = self.autoscaler {
            let command = json!(["./cluster-autoscaler", format!("--cloud-provider={provider}")]);
            let pod = template_spec(json!({"containers": [{"name": "main", "image": "own", "command": command}]}));
            sandbox.apply(deployment(name, 1, "1m", "1Mi").with(pod)).await;
            sandbox.wait_for("cluster-autoscaler", async || sandbox.ready_pods(name).await.len() == 1).await;
        }
        network
    }

    /// Follows what `init` prints to a first node. Returns the report, the chart values and the node's server.
    async fn first_node(self) -> (String, Value, Server) {
        let sandbox = Sandbox::start(BINARY).await;
        let network = self.build(&sandbox).await;
        let mut init = sandbox.cli(&["init", "--image", "example.org/zimmerer"]);
        let ran =
            Ran::of(init.current_dir(sandbox.folder()).env_remove("HCLOUD_TOKEN").env_remove("CLUSTER_NAME")).await;
        assert!(
            ran.code == 0 && !format!("{}{}", ran.out, ran.error).contains(&sandbox.hetzner.token()),
            "{}",
            ran.error
        );
        assert!(sandbox.hetzner.requests().iter().all(|request| request.method == "GET"));
        let file = sandbox.folder().join("zimmerer-values.yaml");
        run_helm(&sandbox, &["template", "zimmerer", CHART, "-f", file.to_str().unwrap()]).await.unwrap();
        let values: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        assert_eq!(values["token"], json!({"secretName": self.token.0, "key": self.token.1}));

        if self.is_talos {
            assert!(ran.error.contains("create secret generic talos-worker --from-file=worker.yaml"), "{}", ran.error);
            let worker = crate::chart::secret("kube-system", "talos-worker", "worker.yaml", "machine: {type: worker}");
            sandbox.apply(worker).await;
        }
        let name = values["clusterName"].as_str().unwrap();
        let _controller = sandbox.controller().envs(BRISK).env("CLUSTER_NAME", name).start().await;
        let [_, pool] = sandbox.apply_yaml(&ran.out).await.try_into().unwrap();
        assert_eq!(pool["spec"]["limits"]["karpenter.hetzner.cloud/monthly-cost"], "100");
        sandbox.apply(one_per_node("default", 1)).await;
        running(&sandbox, "default", 1).await;
        let server = sandbox.hetzner.server_named(&claims_of(&sandbox, "default").await[0]).unwrap();
        assert_eq!(server.image_id, sandbox.hetzner.server_named(self.nodes[1]).unwrap().image_id);
        assert_eq!((server.networks[0].network, server.networks[0].ip.octets()[2]), (network, 1));
        assert!(server.name["default-".len()..].chars().all(|c| c.is_ascii_hexdigit()), "{}", server.name);
        (ran.error, values, server)
    }
}

fn fixture(nodes: [&'static str; 2]) -> Fixture {
    Fixture {
        nodes,
        node_labels: json!({}),
        server_labels: &[("cluster", "prod")],
        firewall: Some(("prod", None)),
        ssh_key: "prod",
        token: ("hcloud", "token"),
        secret_data: json!({"network": "prod"}),
        ..Fixture::default()
    }
}

#[track_caller]
fn assert_says(report: &str, texts: &[&str]) {
    assert!(texts.iter().all(|text| report.contains(text)), "{texts:?} are not all in:\n{report}");
}

#[tokio::test]
async fn on_hetzner_k3s() {
    let fixture = Fixture {
        mark: "+k3s1",
        firewall: Some(("prod", Some("cluster=prod"))),
        autoscaler: Some(("cluster-autoscaler", "hetzner")),
        ..fixture(["prod-master1", "prod-pool-small-worker1"])
    };
    let (report, values, server) = fixture.first_node().await;
    let import = "zimmerer import cluster-autoscaler --deployment default/cluster-autoscaler";
    assert_says(&report, &["hetzner-k3s", import, "addons.cluster_autoscaler.enabled: false"]);
    assert!(!report.contains("Could not tell"), "{report}");
    assert_eq!(
        (&values["clusterName"], &*server.labels["cluster"], server.ssh_keys.len()),
        (&json!("prod"), "prod", 1)
    );
}

#[tokio::test]
async fn on_kube_hetzner() {
    let fixture = Fixture {
        mark: "+k3s1",
        node_labels: json!({"k3s_upgrade": "true"}),
        snapshot_labels: &[("leapmicro-snapshot", "yes")],
        autoscaler: Some(("cluster-autoscaler", "hetzner")),
        ..fixture(["prod-control-plane-abc", "prod-agent-xyz"])
    };
    let (report, _, server) = fixture.first_node().await;
    assert_says(&report, &["kube-hetzner", "autoscaler_nodepools = []", "leapmicro-snapshot=yes"]);
    assert!(server.firewalls.len() == 1 && server.user_data.unwrap().contains("k3s_upgrade=true"));
}

#[tokio::test]
async fn on_hcloud_k8s() {
    let fixture = Fixture {
        is_talos: true,
        node_labels: json!({"nodepool": "worker"}),
        snapshot_labels: &[("os", "talos"), ("cluster", "prod"), ("talos_version", "v1.12.6")],
        autoscaler: Some(("cluster-autoscaler-hetzner-cluster-autoscaler", "hetzner")),
        ..fixture(["prod-control-1", "prod-worker-1"])
    };
    assert_says(&fixture.first_node().await.0, &["hcloud-k8s", "replicaCount = 0", "--name prod-POOL"]);
}

#[tokio::test]
async fn on_hcloud_talos() {
    let fixture = Fixture {
        is_talos: true,
        snapshot_labels: &[("os", "talos")],
        ssh_key: "prod-default",
        ..fixture(["prod-control-plane-1", "prod-worker-1"])
    };
    let (report, _, server) = fixture.first_node().await;
    assert_says(&report, &["hcloud-talos", "talos_machine_configurations_worker", "zimmerer check --launch"]);
    assert_eq!(server.ssh_keys.len(), 1);
}

#[tokio::test]
async fn on_kubeone() {
    let fixture = Fixture {
        server_labels: &[("kubeone_cluster_name", "prod"), ("role", "api")],
        firewall: Some(("prod-fw", Some("kubeone_cluster_name=prod"))),
        ssh_key: "kubeone-prod",
        token: ("kubeone-ccm-credentials", "HZ_TOKEN"),
        secret_data: json!({}),
        autoscaler: Some(("cluster-autoscaler", "clusterapi")),
        ..fixture(["prod-control-plane-1", "prod-pool1-5d8f7c6b9-x2x4z"])
    };
    let (report, values, server) = fixture.first_node().await;
    assert_says(&report, &["KubeOne", "delete: true"]);
    assert!(!report.contains("zimmerer import") && values["approveKubeletCertificates"] == true, "{report}");
    assert!(server.labels.contains_key("kubeone_cluster_name") && !server.labels.contains_key("role"));
}

#[tokio::test]
async fn on_cluster_api() {
    let fixture = Fixture {
        server_labels: &[("caph-cluster-prod", "owned")],
        snapshot_labels: &[("caph-image-name", "ubuntu-k8s")],
        firewall: None,
        ssh_key: "mine",
        secret_data: json!({"apiserver-host": "198.51.100.7", "apiserver-port": "443"}),
        ..fixture(["prod-control-plane-7hq2x", "prod-md-0-c9l4k-9zt6w"])
    };
    let (report, values, server) = fixture.first_node().await;
    assert_says(&report, &["Cluster API", "- A firewall", "- The SSH key", "mine ("]);
    assert_eq!([&values["clusterName"], &values["apiServerURL"]], ["prod", "https://198.51.100.7:443"]);
    assert!(!server.labels.contains_key("caph-cluster-prod"), "Cluster API would take the server for its own");
}
