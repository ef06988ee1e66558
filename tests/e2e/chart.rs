//! The installed Helm chart: the controller can do its work with what the chart grants.

use std::{fs, path::PathBuf, process::Output};

use sandbox::{manifests::*, *};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/zimmerer");
const ACCOUNT: &str = "system:serviceaccount:kube-system:zimmerer";
const REQUIRED: [&str; 4] = ["--set", "clusterName=sandbox", "--set", "image.repository=example.org/zimmerer"];
const POOL_CRD: &str = "nodepools.karpenter.sh";

/// Runs helm with a home of its own.
pub async fn run_helm(sandbox: &Sandbox, arguments: &[&str]) -> Result<String, String> {
    let home = tempfile::tempdir().unwrap();
    let mut helm = Command::new(tool("helm").unwrap());
    helm.env_clear()
        .env("HOME", home.path())
        .env("KUBECONFIG", sandbox.kubeconfig())
        .args(arguments)
        .kill_on_drop(true);
    let Output { status, stdout, stderr } = helm.output().await.unwrap();
    if status.success() { Ok(String::from_utf8(stdout).unwrap()) } else { Err(String::from_utf8(stderr).unwrap()) }
}

/// `helm VERB zimmerer charts/zimmerer -n kube-system`, with the two required values.
async fn release(sandbox: &Sandbox, verb: &str, more: &[&str]) -> Result<String, String> {
    run_helm(sandbox, &[&[verb, "zimmerer", CHART, "-n", "kube-system"], &REQUIRED[..], more].concat()).await
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn environment(pod_spec: &Value) -> Vec<(&str, &str)> {
    let variables = items(&pod_spec["containers"][0]["env"]);
    variables.map(|variable| (variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap())).collect()
}

/// A kubeconfig that acts as the chart's ServiceAccount through the proxy, which sees every refusal, logged or not.
pub fn account_kubeconfig(sandbox: &Sandbox, proxy: &Proxy) -> PathBuf {
    let mut config: Value = serde_json::from_slice(&fs::read(proxy.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"as": ACCOUNT});
    sandbox.write_file("account.kubeconfig", config.to_string())
}

fn refusals(proxy: &Proxy) -> Vec<String> {
    let refused = proxy.requests().into_iter().filter(|request| request.status == Some(403));
    refused.map(|request| format!("{} {}", request.method, request.path)).collect()
}

async fn may(sandbox: &Sandbox, verb: &str, resource: &str, namespace: &str) -> bool {
    match sandbox.try_kubectl(&["auth", "can-i", verb, resource, "-n", namespace, "--as", ACCOUNT]).await {
        Ok(_) => true,
        Err(error) if error.to_string().trim_end().ends_with("exit status: 1:") => false,
        Err(error) => panic!("{error:#}"),
    }
}

async fn succeeds(command: &mut Command) {
    let Output { status, stdout, stderr } = command.output().await.unwrap();
    assert!(status.success(), "{}{}", String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
}

pub fn secret(namespace: &str, name: &str, key: &str, text: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: text}})
}

async fn apply_class_with_secret(sandbox: &Sandbox, name: &str, namespace: &str) {
    sandbox.apply(secret(namespace, "join", "script", "#cloud-config\n")).await;
    let reference = json!({"namespace": namespace, "name": "join", "key": "script"});
    sandbox.apply(class(name).with(json!({"spec": {"userData": null, "userDataSecretRef": reference}}))).await;
}

/// The chart's pods that are not on their way out.
async fn replicas(sandbox: &Sandbox) -> Vec<Value> {
    let is_replica = |pod: &Value| pod.label("app.kubernetes.io/name") == Some("zimmerer") && !pod.is_deleting();
    sandbox.list("Pod").await.into_iter().filter(is_replica).collect()
}

async fn two_ready_replicas(sandbox: &Sandbox) -> Vec<Value> {
    let are_ready = |pods: &Vec<Value>| pods.len() == 2 && pods.iter().all(|pod| pod.is("Ready"));
    sandbox.wait_for("two ready replicas", async || Some(replicas(sandbox).await).filter(are_ready)).await
}

async fn add_control_plane(sandbox: &Sandbox, name: &str) {
    sandbox.kubelets.add_foreign_node(name, 2, 4.0).await;
    let taints = json!([
        {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
        {"key": "CriticalAddonsOnly", "value": "true", "effect": "NoExecute"},
    ]);
    sandbox.patch("Node", name, json!({"spec": {"taints": taints}})).await;
}

/// Does what the kubelet would with the pod: its arguments, its variables, and the token where its volume puts it.
async fn run_pod(sandbox: &Sandbox, pod: &Value, proxy: &Proxy) -> Controller {
    let container = &pod["spec"]["containers"][0];
    let volume = &pod["spec"]["volumes"][0]["secret"];
    assert_eq!((&volume["secretName"], &volume["items"][0]["key"]), (&json!("hcloud"), &json!("token")));
    let [folder, file] = [&container["volumeMounts"][0]["mountPath"], &volume["items"][0]["path"]];
    let mounted = format!("{}/{}", folder.as_str().unwrap(), file.as_str().unwrap());
    let variables = environment(&pod["spec"]);
    assert!(variables.contains(&("HCLOUD_TOKEN_FILE", &mounted)), "{variables:?}");

    let arguments: Vec<_> = items(&container["args"]).map(|argument| argument.as_str().unwrap()).collect();
    let controller = sandbox.controller().proxy(proxy).command(BINARY, &arguments).envs(BRISK);
    let controller = controller.unset("DISABLE_LEADER_ELECTION").unset("HCLOUD_TOKEN").unset("CLUSTER_NAME");
    // A loaded machine must not cost the leader its Lease.
    let controller = controller.env("LEADER_ELECTION_LEASE_DURATION", "60s").envs(&variables);
    let token = sandbox.write_file("token", sandbox.hetzner.token());
    let controller =
        controller.env("HCLOUD_TOKEN_FILE", token).env("KUBECONFIG", account_kubeconfig(sandbox, proxy)).start().await;
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        assert_eq!(controller.probe(container[probe]["httpGet"]["path"].as_str().unwrap()).await, 200, "{probe}");
    }
    controller
}

async fn identities(sandbox: &Sandbox) -> Vec<String> {
    let mut found = Vec::new();
    for kind in ["CustomResourceDefinition", "HCloudNodeClass", "NodePool", "NodeClaim", "Node"] {
        let objects = sandbox.list(kind).await.into_iter().filter(|object| !object.is_deleting());
        found.extend(objects.map(|object| format!("{kind} {} {}", object.name(), object.uid())));
    }
    found
}

/// Makes the pools' CRD as an earlier version might have had it, and returns its present spec.
async fn age_crd(sandbox: &Sandbox, manager: &str) -> Value {
    let present = sandbox.get("CustomResourceDefinition", POOL_CRD).await.unwrap()["spec"].clone();
    let mut spec = present.clone();
    let fields = &mut spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields["weight"] = json!({"type": "integer", "description": "An earlier version."});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec});
    let file = sandbox.write_file("crd.json", crd.with(json!({"metadata": {"name": POOL_CRD}})).to_string());
    let apply = ["apply", "--server-side", "--force-conflicts", "--field-manager", manager, "-f"];
    sandbox.kubectl(&[&apply[..], &[file.to_str().unwrap()]].concat()).await;
    assert!(sandbox.get("CustomResourceDefinition", POOL_CRD).await.unwrap()["spec"] != present);
    present
}

#[tokio::test]
async fn the_installed_chart_lets_the_controller_work_and_leaves_the_nodes_when_it_goes() {
    let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    sandbox.patch("Namespace", "kube-system", restricted).await;
    release(&sandbox, "install", &[]).await.unwrap();
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;

    let pod = sandbox.wait_for("an admitted pod", async || replicas(&sandbox).await.pop()).await;
    assert!(sandbox.get("Deployment", "kube-system/zimmerer").await.is_some());
    assert_eq!(pod["spec"]["serviceAccountName"], "zimmerer");
    assert_eq!(pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    let proxy = sandbox.proxy().await;
    let leader = run_pod(&sandbox, &pod, &proxy).await;
    let standby = run_pod(&sandbox, &pod, &proxy).await;
    assert!(sandbox.get("Lease", "kube-system/karpenter-leader-election").await.is_some());

    // Launch, with user data from a Secret of the release's namespace.
    apply_class_with_secret(&sandbox, "web", "kube-system").await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node("web", 1)).await;
    running(&sandbox, "web", 1).await;

    // The managed node has room for the replicas, and yet they wait for the control plane.
    assert!(replicas(&sandbox).await.iter().all(|pod| pod["spec"]["nodeName"].is_null()));
    assert_eq!(sandbox.hetzner.created().len(), 1);
    for name in ["control-1", "control-2"] {
        add_control_plane(&sandbox, name).await;
    }
    for pod in two_ready_replicas(&sandbox).await {
        assert!(pod["spec"]["nodeName"].as_str().unwrap().starts_with("control-"));
    }

    // The standby takes over, as in a rolling update, and replaces a drifted node with one that has a join token.
    assert!(leader.terminate().await.success());
    crate::bootstrap::tokens::advertise(&sandbox).await;
    let joining = json!({"userDataSecretRef": null, "bootstrap": {"kubeadm": {}}});
    sandbox.patch("HCloudNodeClass", "web", json!({"spec": joining})).await;
    sandbox.wait_for("the drifted server to go", async || sandbox.hetzner.deleted().len() == 1).await;
    running(&sandbox, "web", 1).await;
    assert!(proxy.requests().iter().any(|request| request.is("PATCH", "deployments")));
    assert!(proxy.requests().iter().any(|request| request.is("DELETE", "secrets")));

    sandbox.patch("NodePool", "web", json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
    sandbox.scale("web", 0).await;
    let is_empty = async || sandbox.hetzner.servers().is_empty() && sandbox.list("NodeClaim").await.is_empty();
    sandbox.wait_for("the pool to be empty", is_empty).await;
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"]))).await;
    sandbox.scale("web", 1).await;
    running(&sandbox, "web", 1).await;

    // The commands work in the pod, and `check` misses nothing from its table of permissions.
    for command in ["check", "status"] {
        let mut in_pod = sandbox.cli(&[command]);
        in_pod.envs(environment(&pod["spec"])).env_remove("HCLOUD_TOKEN_FILE");
        succeeds(in_pod.env("KUBECONFIG", account_kubeconfig(&sandbox, &proxy))).await;
    }
    assert_eq!(refusals(&proxy), Vec::<String>::new());

    // A user with only a kubeconfig gets the cluster's name and the token by way of the Deployment.
    sandbox.apply(secret("kube-system", "hcloud", "token", &sandbox.hetzner.token())).await;
    succeeds(sandbox.cli(&["check", "--service-account"]).env_remove("HCLOUD_TOKEN").env_remove("CLUSTER_NAME")).await;

    // A Secret elsewhere is out of reach until its namespace is named.
    apply_class_with_secret(&sandbox, "other", "default").await;
    let other = async || sandbox.get("HCloudNodeClass", "other").await.unwrap();
    sandbox.wait_for("the class to be refused", async || other().await.to_string().contains("SecretForbidden")).await;
    assert!(may(&sandbox, "create", "secrets", "kube-system").await);
    assert!(!may(&sandbox, "list", "secrets", "kube-system").await);

    let present = age_crd(&sandbox, "helm").await;
    release(&sandbox, "upgrade", &["--set", "rbac.secretNamespaces={default},rbac.joinTokens=false"]).await.unwrap();
    assert!(sandbox.get("CustomResourceDefinition", POOL_CRD).await.unwrap()["spec"] == present);
    sandbox.wait_for("the class to be ready", async || other().await.is("Ready")).await;
    for (verb, namespace) in [("get", "kube-system"), ("create", "kube-system"), ("create", "default")] {
        assert!(!may(&sandbox, verb, "secrets", namespace).await, "{verb} in {namespace}");
    }
    let budget = sandbox.get("PodDisruptionBudget", "kube-system/zimmerer").await.unwrap();
    assert_eq!(budget["spec"]["maxUnavailable"], 1);

    let before = (identities(&sandbox).await, sandbox.hetzner.deleted().len());
    run_helm(&sandbox, &["uninstall", "zimmerer", "-n", "kube-system"]).await.unwrap();
    sandbox.wait_for("the replicas to go", async || replicas(&sandbox).await.is_empty()).await;
    standby.terminate().await;
    assert_eq!((identities(&sandbox).await, sandbox.hetzner.deleted().len()), before);
    assert_eq!(sandbox.hetzner.servers().len(), 1);
    release(&sandbox, "install", &[]).await.unwrap();
    assert_eq!(identities(&sandbox).await, before.0);
}

#[tokio::test]
async fn the_chart_takes_over_installed_crds_and_lets_a_lone_control_plane_drain() {
    let (sandbox, controller) = start(&[]).await;
    add_control_plane(&sandbox, "control").await;
    fleet(&sandbox, "web", 1).await;
    controller.terminate().await;
    let present = age_crd(&sandbox, "kubectl").await;
    let before = identities(&sandbox).await;
    let marks = json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "karpenter", "meta.helm.sh/release-namespace": "karpenter"},
    }});
    sandbox.patch("CustomResourceDefinition", "nodeclaims.karpenter.sh", marks).await;

    let refusal = release(&sandbox, "install", &[]).await.unwrap_err();
    assert!(refusal.contains("invalid ownership metadata"), "{refusal}");
    release(&sandbox, "install", &["--take-ownership", "--force-conflicts"]).await.unwrap();
    assert!(sandbox.get("CustomResourceDefinition", POOL_CRD).await.unwrap()["spec"] == present);
    assert_eq!(identities(&sandbox).await, before);
    // From now on no flag is needed.
    release(&sandbox, "upgrade", &[]).await.unwrap();

    two_ready_replicas(&sandbox).await;
    sandbox.patch("Node", "control", json!({"spec": {"unschedulable": true}})).await;
    for pod in replicas(&sandbox).await {
        sandbox.wait_for("an eviction", async || sandbox.evict(&format!("kube-system/{}", pod.name())).await).await;
    }
}

#[tokio::test]
async fn without_the_permissions_on_deployments_the_controller_evicts_and_says_so_once() {
    let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    release(&sandbox, "install", &["--set", "rbac.restartDeployments=false"]).await.unwrap();
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    assert!(!may(&sandbox, "patch", "deployments", "default").await);
    // The role of an earlier release does not even allow listing them.
    let role = sandbox.get("ClusterRole", "zimmerer").await.unwrap();
    let rules: Value = serde_json::from_str(&role["rules"].to_string().replace(",\"deployments\"", "")).unwrap();
    sandbox.patch("ClusterRole", "zimmerer", json!({"rules": rules})).await;
    sandbox.wait_for("the narrower role", async || !may(&sandbox, "list", "deployments", "default").await).await;

    let pod = sandbox.wait_for("an admitted pod", async || replicas(&sandbox).await.pop()).await;
    let proxy = sandbox.proxy().await;
    let controller = run_pod(&sandbox, &pod, &proxy).await;
    fleet(&sandbox, "web", 1).await;
    let edited = class("web").with(json!({"spec": {"revision": "2"}}));
    let planned = crate::commands::plan(&sandbox, &edited.to_string(), &[]).await.out;
    assert!(planned.contains("default/web will have a gap: it has one Ready pod, and zimmerer lacks"), "{planned}");
    let checked = crate::commands::zimmerer(&sandbox, &["check", "--service-account"]).await;
    assert!(checked.code == 0 && checked.out.contains("rbac.restartDeployments"), "{}", checked.out);

    sandbox.apply(edited).await;
    sandbox.wait_for("the drifted server to go", async || sandbox.hetzner.deleted().len() == 1).await;
    running(&sandbox, "web", 1).await;
    assert!(proxy.requests().iter().any(|request| request.is("POST", "pods/eviction")));
    assert_eq!(controller.logs().matches("single replicas are evicted").count(), 1);
}
