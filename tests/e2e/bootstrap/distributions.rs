//! The example of each distribution, from its manifest to what the real tools say of its join.

use base64::prelude::*;
use sandbox::hetzner::{NETWORK_ID, NewSnapshot};
use sha2::{Digest, Sha256};

use super::{
    machine::{self, Machine, passes},
    *,
};

const DISTRIBUTIONS: [&str; 5] = ["kubeadm", "k3s", "rke2", "k0s", "talos"];
const TAINTS: [&str; 3] = ["karpenter.sh/unregistered=:NoExecute", "team=yes:NoSchedule", "warming=:NoSchedule"];
const CLASS_FLAGS: [&str; 2] = [
    "kube-reserved=cpu=100m,memory=300Mi",
    "eviction-hard=imagefs.available<15%,imagefs.inodesFree<5%,memory.available<200Mi,nodefs.available<10%,\
     nodefs.inodesFree<5%",
];

/// The example's class and pool, with a network, and with labels and taints that YAML would take for other types.
async fn apply_example(sandbox: &Sandbox, name: &str) {
    let file = format!("{}/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(file).unwrap().replace("v1.34.3", &sandbox.version().await);
    sandbox
        .kubectl(&["apply", "--validate=strict", "-f", sandbox.write_file("example.yaml", text).to_str().unwrap()])
        .await;
    sandbox.patch("HCloudNodeClass", name, json!({"spec": {"networkID": NETWORK_ID}})).await;
    let labels = json!({"tier": "1.10", "node-role.kubernetes.io/worker": "", "node.kubernetes.io/on": "off"});
    let spec = json!({
        "taints": [{"key": "team", "value": "yes", "effect": "NoSchedule"}],
        "startupTaints": [{"key": "warming", "effect": "NoSchedule"}],
    });
    sandbox
        .patch("NodePool", name, json!({"spec": {"template": {"metadata": {"labels": labels}, "spec": spec}}}))
        .await;
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

fn assert_labels(labels: &str, pool: &str) {
    let labels: Vec<_> = labels.split(',').collect();
    for label in ["tier=1.10", "node.kubernetes.io/on=off", &format!("karpenter.sh/nodepool={pool}")] {
        assert!(labels.contains(&label), "{label} is not in {labels:?}");
    }
    assert!(!labels.iter().any(|label| label.starts_with("node-role.") || label.contains("/zone=")), "{labels:?}");
}

fn assert_flags(flags: &[&str], server: &Server) {
    for flag in [&format!("provider-id=hcloud://{}", server.id), "cloud-provider=external"].iter().chain(&CLASS_FLAGS) {
        assert!(flags.contains(flag), "{flag} is not in {flags:?}");
    }
}

async fn boot(sandbox: &Sandbox, pool: &str) -> (Machine, Server) {
    let server = server_of(sandbox, pool).await;
    let machine = Machine::boot(sandbox, &server).await;
    passes(sandbox, "shellcheck", [machine.path("etc/karpenter-hetzner/join")]).await;
    assert_eq!(machine.variable("NODE_NAME").await, server.name);
    assert_eq!(machine.variable("REGISTER_TAINTS").await, TAINTS.join(","));
    (machine, server)
}

async fn check_kubeadm(sandbox: &Sandbox) {
    let (machine, server) = boot(sandbox, "kubeadm").await;
    let version = sandbox.version().await;
    let key = format!("/{}/deb/Release.key", version.rsplit_once('.').unwrap().0);
    machine.assert_called(&["install containerd", &key, &format!("kubeadm={}-*", &version[1..]), "kubeadm accepts"]);
    assert!(machine.read("etc/containerd/config.toml").contains("SystemdCgroup = true"));

    let config = machine.yaml("etc/karpenter-hetzner/kubeadm.yaml");
    let discovery = &config["discovery"];
    let node = &config["nodeRegistration"];
    let kubeconfig = machine.yaml(discovery["file"]["kubeConfigPath"].as_str().unwrap());
    assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "https://api.example.com:6443");
    assert_in_group(
        sandbox,
        discovery["tlsBootstrapToken"].as_str().unwrap(),
        "system:bootstrappers:kubeadm:default-node-token",
    )
    .await;
    assert_eq!(node["taints"][1], json!({"key": "team", "value": "yes", "effect": "NoSchedule"}));
    let flag = |it: &Value| format!("{}={}", it["name"].as_str().unwrap(), it["value"].as_str().unwrap());
    let flags: Vec<_> = node["kubeletExtraArgs"].as_array().unwrap().iter().map(flag).collect();
    assert_labels(flags[0].strip_prefix("node-labels=").unwrap(), "kubeadm");
    assert_eq!(flags[1], format!("node-ip={}", server.networks[0].ip));
    assert_flags(&flags.iter().map(String::as_str).collect::<Vec<_>>(), &server);
}

async fn check_agent(sandbox: &Sandbox, name: &str, port: u16, installer: &str) -> Value {
    let (machine, server) = boot(sandbox, name).await;
    machine.assert_called(&[&format!("https://get.{name}.io"), installer, &format!("enable --now {name}-agent")]);
    let config = machine.yaml(&format!("etc/rancher/{name}/config.yaml.d/50-zimmerer.yaml"));
    assert_eq!(config["server"], format!("https://api.example.com:{port}"));
    assert_eq!([&config["node-name"], &config["node-ip"]], [&json!(server.name), &json!(server.networks[0].ip)]);
    assert_eq!(texts(&config["node-taint+"]), TAINTS);
    assert_labels(&texts(&config["node-label+"]).join(","), name);
    assert_flags(&texts(&config["kubelet-arg+"]), &server);

    let authority = Sha256::digest(std::fs::read(sandbox.folder().join("ca.crt")).unwrap());
    let prefix = format!("K10{}::", authority.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    let token = config["token"].as_str().unwrap().strip_prefix(&prefix).unwrap();
    assert_in_group(sandbox, token, &format!("system:bootstrappers:{name}:default-node-token")).await;
    config
}

async fn check_k0s(sandbox: &Sandbox) {
    let (machine, server) = boot(sandbox, "k0s").await;
    let release = format!("{}+k0s.0", sandbox.version().await);
    machine.assert_called(&[&format!("/{release}/k0s-{release}-"), "k0s install worker", "k0s start"]);
    let calls = machine.read("calls");
    let words: Vec<_> = calls.lines().find(|call| call.starts_with("k0s install")).unwrap().split(' ').collect();
    let after = |flag| words[words.iter().position(|word| *word == flag).unwrap() + 1];
    assert_labels(after("--labels"), "k0s");
    assert_eq!(after("--taints"), TAINTS.join(","));
    assert_flags(&words.iter().map(|word| word.trim_start_matches('-')).collect::<Vec<_>>(), &server);

    // The token is a kubeconfig, so kubectl can try it.
    let kubeconfig = machine::gunzip(&BASE64_STANDARD.decode(machine.read(after("--token-file"))).unwrap());
    assert!(kubeconfig.contains("https://api.example.com:6443") && kubeconfig.contains("kubelet-bootstrap"));
    let file = sandbox.write_file("k0s.kubeconfig", kubeconfig);
    let arguments = ["auth", "whoami", "--kubeconfig", file.to_str().unwrap(), "--server", sandbox.api_server_url()];
    assert!(sandbox.kubectl(&arguments).await.contains("system:bootstrap:"));
}

/// What talosctl generates, comments and all, with settings of the operator's own and with Windows line ends.
async fn talos_worker(sandbox: &Sandbox) -> String {
    let own =
        json!({"machine": {"kubelet": {"extraArgs": {"node-labels": "own=1", "rotate-server-certificates": "true"}}}});
    let generate =
        ["gen", "config", "test", "https://api.example.com:6443", "--output-types", "worker", "--output", "-"];
    let printed = passes(sandbox, "talosctl", [&generate[..], &["--config-patch", &own.to_string()]].concat()).await;
    let worker = printed.replace("generating PKI and tokens\n", "");
    worker.replacen("\nmachine:\n", "\nmachine:\n    nodeLabels: {release: 1.10}\n", 1).replace('\n', "\r\n")
}

async fn check_talos(sandbox: &Sandbox, worker: &str) {
    let text = machine::user_data(&server_of(sandbox, "talos").await);
    let file = sandbox.write_file("talos.yaml", &text);
    passes(sandbox, "talosctl", ["validate", "--strict", "--mode", "cloud", "--config", file.to_str().unwrap()]).await;
    assert!(text.contains("release: 1.10\n"), "an unquoted scalar keeps its spelling");

    let [given, patched]: [Vec<Value>; 2] = [worker, &text].map(|text| serde_saphyr::from_multiple(text).unwrap());
    let kubelet = &patched[0]["machine"]["kubelet"];
    let token = &patched[0]["cluster"]["token"];
    assert_in_group(sandbox, token.as_str().unwrap(), "system:bootstrappers:nodes").await;
    assert_labels(kubelet["extraArgs"]["node-labels"].as_str().unwrap().strip_prefix("own=1,").unwrap(), "talos");
    assert_eq!(kubelet["extraArgs"]["kube-reserved"], "cpu=100m,memory=300Mi");
    assert_eq!(kubelet["extraArgs"]["rotate-server-certificates"], "true");
    assert_eq!(kubelet["extraConfig"]["registerWithTaints"][1]["value"], "yes");
    assert_eq!(kubelet["nodeIP"]["validSubnets"], json!(["10.0.1.0/24"]));
    assert_eq!(patched[0]["machine"]["network"]["interfaces"][0]["routes"][0]["gateway"], "10.0.0.1");

    let rest = |mut documents: Vec<Value>| {
        documents[0] = documents[0]
            .take()
            .with(json!({"machine": {"kubelet": null, "network": null}, "cluster": {"token": null}}));
        documents
    };
    assert!(given.len() > 1 && rest(given) == rest(patched), "all else is as it was given");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_of_each_distribution_gives_a_join_that_its_tools_accept() {
    let (sandbox, _controller) = start(&[API_SERVER_URL]).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.hetzner.add_snapshot(NewSnapshot::described("Talos v1.12.6"));
    let worker = talos_worker(&sandbox).await;
    let metadata = json!({"name": "talos-worker", "namespace": "kube-system"});
    sandbox
        .create(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"worker.yaml": worker}}),
        )
        .await;
    for name in DISTRIBUTIONS {
        apply_example(&sandbox, name).await;
    }
    let private = json!({"subnet": "10.0.1.0/24", "enablePublicIPv4": false, "enablePublicIPv6": false});
    sandbox.patch("HCloudNodeClass", "talos", json!({"spec": private})).await;
    for name in DISTRIBUTIONS {
        sandbox
            .apply(
                one_per_node(name, 1)
                    .with(template_spec(json!({"tolerations": [{"key": "team", "operator": "Exists"}]}))),
            )
            .await;
    }

    check_kubeadm(&sandbox).await;
    let version = sandbox.version().await;
    let k3s = check_agent(&sandbox, "k3s", 6443, &format!("INSTALL_K3S_VERSION={version}+k3s1")).await;
    assert_eq!(k3s["flannel-iface"], "enp7s0");
    check_agent(&sandbox, "rke2", 9345, &format!("INSTALL_RKE2_VERSION={version}+rke2r1")).await;
    check_k0s(&sandbox).await;
    check_talos(&sandbox, &worker).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_of_a_dual_stack_cluster_gets_an_address_of_each_family() {
    let (sandbox, _controller) = start(&[API_SERVER_URL]).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    sandbox.kubelets.add_foreign_node("control", 2, 4.0).await;
    sandbox.patch("Node", "control", json!({"spec": {"podCIDRs": ["10.42.0.0/24", "fd00:42::/64"]}})).await;
    sandbox.apply(joining_class("k3s", json!({"k3s": {"version": "v1.31.0+k3s1"}}))).await;
    sandbox.apply(one_node("k3s")).await;
    let server = server_of(&sandbox, "k3s").await;
    let config = Machine::boot(&sandbox, &server).await.yaml("etc/rancher/k3s/config.yaml.d/50-zimmerer.yaml");
    assert_eq!(
        [&config["node-ip"], &config["flannel-iface"]],
        [&format!("{},2001:db8::1", server.networks[0].ip), "enp7s0"]
    );
}
