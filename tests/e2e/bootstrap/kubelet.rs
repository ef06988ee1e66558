//! A real `kubeadm join` and a real kubelet, given nothing but a server's user data.

use base64::prelude::*;

use super::{machine::Machine, *};

fn config_map(namespace: &str, name: &str, key: &str, content: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: content.to_string()}})
}

/// What `kubeadm init` leaves in a cluster for the nodes that join it.
async fn initialize_like_kubeadm(sandbox: &Sandbox) {
    let authority = BASE64_STANDARD.encode(std::fs::read(sandbox.folder().join("ca.crt")).unwrap());
    // API_SERVER_URL must take the place of this address throughout.
    let cluster = json!({"server": "https://unreachable.invalid:6443", "certificate-authority-data": authority});
    let info = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]});
    let kubeadm = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": sandbox.version().await});
    // Only what a kubelet needs to run without privileges and to open no port.
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": ["none"],
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "enableServer": false,
        "healthzPort": 0,
        "imageGCHighThresholdPercent": 100,
    });
    sandbox.apply(config_map("kube-public", "cluster-info", "kubeconfig", info)).await;
    sandbox.apply(config_map("kube-system", "kubeadm-config", "ClusterConfiguration", kubeadm)).await;
    sandbox.apply(config_map("kube-system", "kubelet-config", "kubelet", kubelet)).await;

    let rbac = |kind, name: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    let joining = "system:bootstrappers:kubeadm:default-node-token";
    for (role, resource, names) in [
        ("read-public", "configmaps", &["cluster-info"][..]),
        ("read-configs", "configmaps", &["kubeadm-config", "kubelet-config"]),
        ("read-nodes", "nodes", &[]),
    ] {
        let rule = json!({"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": ["get"]});
        sandbox.apply(rbac("ClusterRole", role).with(json!({"rules": [rule]}))).await;
    }
    for (role, group) in [
        ("read-public", "system:unauthenticated"),
        ("read-configs", joining),
        ("read-nodes", joining),
        ("system:node-bootstrapper", joining),
        ("system:certificates.k8s.io:certificatesigningrequests:nodeclient", joining),
    ] {
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "Group", "name": group}]});
        sandbox.apply(rbac("ClusterRoleBinding", &format!("join-{role}")).with(binding)).await;
    }
}

/// In millicores, bytes or pods.
fn amount(quantity: &Value) -> i64 {
    let text = quantity.as_str().unwrap();
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor =
        [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30)].iter().find(|it| it.0 == suffix).map_or(1, |it| it.1);
    number.parse::<i64>().unwrap() * factor
}

/// The test machine is no cx23, so what can be compared is how much is kept from pods.
fn held_back(object: &Value) -> [i64; 3] {
    let of = |list: &str, resource: &str| {
        let quantity = &object["status"][list][resource];
        amount(quantity) * if resource == "cpu" && !quantity.as_str().unwrap().ends_with('m') { 1000 } else { 1 }
    };
    ["cpu", "memory", "ephemeral-storage"].map(|resource| of("capacity", resource) - of("allocatable", resource))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_kubelet_joins_from_generated_user_data_and_holds_back_what_was_predicted() {
    let sandbox = Sandbox::start(BINARY).await;
    let _controller = sandbox.controller().envs(BRISK).env("API_SERVER_URL", sandbox.api_server_url()).start().await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    initialize_like_kubeadm(&sandbox).await;
    // The disk and memory of the test machine must not put the node under pressure.
    let thresholds = json!({"memory.available": "123Mi", "nodefs.available": "50Mi", "imagefs.available": "1Mi"});
    let kubelet = json!({
        "kubeReserved": {"cpu": "150m", "memory": "300Mi", "ephemeral-storage": "1Gi"},
        "systemReserved": {"cpu": "70m", "memory": "200Mi"},
        "evictionHard": thresholds.with(json!({"nodefs.inodesFree": "1", "imagefs.inodesFree": "1"})),
        "maxPods": 42,
    });
    sandbox.apply(joining_class("real", json!({"kubeadm": {}})).with(json!({"spec": {"kubelet": kubelet}}))).await;
    let labels = json!({"tier": "1.10", "node-role.kubernetes.io/worker": "true", "example.k8s.io/a": "b"});
    let spec = json!({"taints": [{"key": "team", "value": "yes", "effect": "NoSchedule"}]});
    sandbox
        .apply(one_node("real").with(json!({"spec": {"template": {"metadata": {"labels": labels}, "spec": spec}}})))
        .await;
    let server = server_of(&sandbox, "real").await;
    let predicted = crate::lifecycle::claim_that_is(&sandbox, "real", "Launched").await;

    let machine = Machine::boot_with_kubelet(&sandbox, &server).await;
    assert!(machine.read("console").contains("This node has joined the cluster"));
    let is_taken_in = |node: &Value| node.is("Ready") && node.label("karpenter.sh/registered").is_some();
    let node = sandbox.wait_for("the Node", async || sandbox.get("Node", &server.name).await.filter(is_taken_in)).await;
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", server.id));
    assert_eq!([node.label("tier"), node.label("node-role.kubernetes.io/worker")], [Some("1.10"), Some("true")]);
    assert!(node.has_taint("team") && node.has_taint("node.cloudprovider.kubernetes.io/uninitialized"));
    assert!(
        !node.has_taint("karpenter.sh/unregistered") && sandbox.events("UnregisteredTaintMissing").await.is_empty()
    );
    assert_eq!(held_back(&node), held_back(&predicted));
    assert_eq!([&node["status"]["allocatable"]["pods"], &predicted["status"]["allocatable"]["pods"]], ["42"; 2]);

    // The part of the cloud controller manager. The kubelet goes on with its own certificate, the token being gone.
    let taints = json!({"spec": {"taints": [{"key": "team", "value": "yes", "effect": "NoSchedule"}]}});
    sandbox.patch("Node", &server.name, taints).await;
    crate::lifecycle::claim_that_is(&sandbox, "real", "Ready").await;
    let token = machine.variable("JOIN_TOKEN").await;
    assert!(sandbox.get("Secret", &format!("kube-system/bootstrap-token-{}", &token[..6])).await.is_none());
}
