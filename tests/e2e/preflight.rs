//! `zimmerer check`, and the commands as a kubectl plugin.

use std::{os::unix::fs::symlink, path::Path};

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{
    commands::{Ran, zimmerer},
    garbage_collection::insert_orphan,
    operator::assert_refuses_to_start,
    support::*,
};

#[track_caller]
pub fn assert_finds(report: &Value, check: &str, status: &str, text: &str) {
    let is_it = |it: &Value| it["check"] == check && it["status"] == status && it["message"].to_string().contains(text);
    assert!(report["checks"].as_array().unwrap().iter().any(is_it), "no {status} {check} says {text:?}: {report:#}");
}

pub fn running_image(name: &str, image: &str) -> Value {
    deployment(name, 1, "1m", "1Mi").with(template_spec(json!({"containers": [{"name": "main", "image": image}]})))
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_every_problem_at_once_and_changes_nothing() {
    // One of its own, as the CRDs are tampered with.
    let sandbox = Sandbox::builder().binary(BINARY).start().await.unwrap();
    let proxy = sandbox.proxy().await;
    let check = async |options: &[&str]| {
        let kubeconfig = proxy.kubeconfig().to_str().unwrap();
        let ran = zimmerer(&sandbox, &[&["check", "-o", "json", "--kubeconfig", kubeconfig], options].concat()).await;
        assert_eq!(ran.code, i32::from(ran.json()["ok"] == false), "{}", ran.out);
        assert!(!ran.out.contains(&sandbox.hetzner.token()));
        ran.json()
    };
    sandbox.apply(class("web")).await;
    sandbox.apply(pool("web", "web").with(only_types(&["cx23"]))).await;
    sandbox.apply(pool("mixed", "web")).await;
    sandbox.apply(running_image("dns", "example.org/cluster-proportional-autoscaler:1")).await;

    let report = check(&[]).await;
    assert_eq!(report["ok"], true, "{report:#}");
    for name in ["token", "kubernetes", "crds", "permissions", "cluster-name", "classes", "other-autoscalers"] {
        assert_finds(&report, name, "ok", "");
    }
    assert_finds(&report, "pools", "ok", "web can launch nodes");
    assert_finds(&report, "pools", "warning", "mixed: it may launch both x86 and arm");
    assert_finds(&report, "cloud-controller-manager", "warning", "install hcloud-cloud-controller-manager");

    let lease = |renewed: String| {
        let spec = json!({"holderIdentity": "elsewhere", "leaseDurationSeconds": 3600, "renewTime": renewed});
        let metadata = json!({"name": "cluster-autoscaler", "namespace": "kube-system"});
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    };
    sandbox.apply(lease("2020-01-01T00:00:00.000000Z".to_owned())).await;
    assert_finds(&check(&[]).await, "other-autoscalers", "ok", "");
    sandbox.apply(lease(format!("{:.6}", jiff::Timestamp::now()))).await;
    assert_finds(&check(&[]).await, "other-autoscalers", "failed", "from elsewhere");

    sandbox.hetzner.set_read_only(true);
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    insert_orphan(&sandbox, "theirs", CLUSTER_NAME);
    sandbox.apply(class("bad").with(json!({"spec": {"locations": ["mars"], "firewallIDs": [987_654]}}))).await;
    let generated = json!({"spec": {"userData": null, "bootstrap": {"k3s": {}}}});
    sandbox.apply(class("generated").with(generated)).await;
    sandbox.apply(pool("lost", "absent")).await;
    sandbox.apply(pool("narrow", "web").with(only_types(&["cx999"]))).await;
    sandbox.apply(running_image("scaler", "example.org/autoscaling/cluster-autoscaler:v1.34.0")).await;
    sandbox.wait_for("both pods", async || sandbox.list("Pod").await.len() == 2).await;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/revision";
    let patch = json!([{"op": "remove", "path": field}]).to_string();
    sandbox.kubectl(&["patch", "crd", "hcloudnodeclasses.karpenter.hetzner.cloud", "--type=json", "-p", &patch]).await;
    let role = ["create", "clusterrole", "some", "--verb=get,list,watch,patch", "--resource=nodes,pods/status"];
    sandbox.kubectl(&role).await;
    sandbox
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "some",
            "--clusterrole=some",
            "--serviceaccount=kube-system:zimmerer",
        ])
        .await;
    let can_i = ["auth", "can-i", "list", "nodes", "--as=system:serviceaccount:kube-system:zimmerer"];
    sandbox.wait_for("the role to take effect", async || sandbox.try_kubectl(&can_i).await.is_ok()).await;

    let report = check(&["--service-account"]).await;
    for (name, text) in [
        ("token", "read-only"),
        ("crds", "lacks spec.revision; install or upgrade"),
        ("permissions", "kube-system/zimmerer may not delete nodes;"),
        ("permissions", "may not create pods/eviction"),
        ("permissions", "may not create leases.coordination.k8s.io in kube-system"),
        ("permissions", "may not create, delete, get secrets in kube-system"),
        ("cluster-name", "(theirs)"),
        ("classes", "bad: spec.locations"),
        ("classes", "bad: spec.firewallIDs"),
        ("pools", "lost: HCloudNodeClass absent does not exist"),
        ("pools", "narrow: it can launch nothing, as its requirements match no server type"),
        ("other-autoscalers", "kubectl -n default scale deployment/scaler --replicas=0"),
    ] {
        assert_finds(&report, name, "failed", text);
    }
    assert!(!report.to_string().contains("pods/status"), "{report:#}");

    sandbox.kubectl(&["delete", "crd", "nodeclaims.karpenter.sh"]).await;
    assert_finds(&check(&[]).await, "cluster-name", "failed", "(theirs)");
    let report = check(&["--hcloud-token", "revoked", "--cluster-name", "my cluster"]).await;
    assert_finds(&report, "token", "failed", "Hetzner rejects the token");
    assert_finds(&report, "cluster-name", "failed", "cannot be a Hetzner label");
    assert_finds(&report, "crds", "failed", "nodeclaims.karpenter.sh is not installed");
    assert_finds(&report, "classes", "skipped", "token");
    assert_finds(&report, "other-autoscalers", "failed", "scaler");

    assert!(proxy.writes().iter().all(|request| request.path.ends_with("accessreviews")), "{:?}", proxy.writes());
    let is_harmless = |it: &hetzner::Request| it.method == "GET" || (it.path == "/servers/0" && it.status >= Some(400));
    assert!(sandbox.hetzner.requests().iter().all(is_harmless));

    proxy.cut_off();
    let ran = zimmerer(&sandbox, &["check", "--kubeconfig", proxy.kubeconfig().to_str().unwrap()]).await;
    assert!(ran.code == 1 && ran.out.contains("FAILED   kubernetes:") && ran.out.contains("2 failures"), "{}", ran.out);

    // The controller tells of the missing CRD as well.
    sandbox.hetzner.set_read_only(false);
    sandbox.wait_for("the CRD to go", async || sandbox.try_list("NodeClaim").await.is_err()).await;
    let advice = "nodeclaims.karpenter.sh is not installed; run: zimmerer crds |";
    assert_refuses_to_start(sandbox.controller(), advice).await;
}

/// kubectl, with the plugin on its PATH and neither a token nor a cluster name in its environment.
async fn kubectl(sandbox: &Sandbox, plugins: &Path, endpoint: &str, arguments: &[&str]) -> Ran {
    let mut command = tokio::process::Command::new(tool("kubectl").unwrap());
    command.env_clear().env("PATH", plugins).env("HOME", sandbox.folder());
    command.env("KUBECONFIG", sandbox.kubeconfig()).env("HCLOUD_ENDPOINT", endpoint);
    Ran::of(command.args(arguments)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn kubectl_runs_it_as_a_plugin_with_the_installed_controllers_name_and_token() {
    let sandbox = Sandbox::start(BINARY).await;
    let plugins = tempfile::tempdir().unwrap();
    for name in ["kubectl-zimmerer", "kubectl_complete-zimmerer"] {
        symlink(BINARY, plugins.path().join(name)).unwrap();
    }
    let endpoint = sandbox.hetzner.endpoint();
    let run = async |arguments: &[&str]| kubectl(&sandbox, plugins.path(), &endpoint, arguments).await;

    assert!(run(&["zimmerer", "--help"]).await.out.contains("Usage: kubectl zimmerer <COMMAND>"));
    assert!(run(&["zimmerer", "plan"]).await.error.contains("Usage: kubectl zimmerer plan"));
    assert_eq!(run(&["__complete", "zimmerer", "st"]).await.out, "status\n:4\n");
    assert_eq!(run(&["__complete", "zimmerer", "check", "--serv"]).await.out, "--service-account\n:4\n");
    assert_eq!(run(&["__complete", "zimmerer", "status", "-o", ""]).await.out, "text\njson\n:4\n");
    assert_eq!(run(&["__complete", "zimmerer", "plan", "-f", ""]).await.out, ":0\n");
    let ran = run(&["zimmerer", "status"]).await;
    assert!(ran.code == 1 && ran.error.contains("no Hetzner token"), "{}", ran.error);

    // The Deployment names another API than the user does, and must not be followed there.
    let elsewhere = hetzner::Hetzner::start().await.unwrap();
    let install = async |token: Value| {
        let env = json!([
            {"name": "CLUSTER_NAME", "value": "installed"},
            {"name": "HCLOUD_ENDPOINT", "value": elsewhere.endpoint()},
            token,
        ]);
        let mounts = json!([{"name": "token", "mountPath": "/run/hcloud"}]);
        let secret = json!({"secretName": "hcloud", "items": [{"key": "token", "path": "file"}]});
        let pod = json!({
            "containers": [{"name": "main", "image": "zimmerer", "env": env, "volumeMounts": mounts}],
            "volumes": [{"name": "token", "secret": secret}],
        });
        let controller = deployment("zimmerer", 0, "1m", "1Mi").with(template_spec(pod));
        sandbox.apply(controller.with(json!({"metadata": {"namespace": "kube-system"}}))).await;
    };
    install(json!({"name": "HCLOUD_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hcloud", "key": "token"}}})).await;
    let ran = run(&["zimmerer", "status"]).await;
    assert!(ran.code == 1 && ran.error.contains("Secret kube-system/hcloud does not exist"), "{}", ran.error);
    let metadata = json!({"name": "hcloud", "namespace": "kube-system"});
    let token = sandbox.hetzner.token() + "\n";
    sandbox
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": token}}))
        .await;
    assert_finds(&run(&["zimmerer", "check", "-o", "json"]).await.json(), "cluster-name", "ok", "installed");
    let own_name = run(&["zimmerer", "check", "-o", "json", "--cluster-name", "own"]).await;
    assert_finds(&own_name.json(), "cluster-name", "ok", "own,");

    install(json!({"name": "HCLOUD_TOKEN_FILE", "value": "/run/hcloud/file"})).await;
    sandbox.apply(pod("lonely", "1", "1Gi").with(json!({"metadata": {"namespace": "kube-public"}}))).await;
    let context = sandbox.kubectl(&["config", "current-context"]).await;
    let kubeconfig = format!("--kubeconfig={}", sandbox.kubeconfig().display());
    for arguments in [
        ["zimmerer", "explain", "lonely", "-n", "kube-public", "--context", context.trim(), &kubeconfig],
        ["zimmerer", "-n", "kube-public", &kubeconfig, "--context", context.trim(), "explain", "lonely"],
    ] {
        let ran = run(&arguments).await;
        assert!(ran.out.starts_with("kube-public/lonely "), "{} {}", ran.out, ran.error);
    }
    let ran = run(&["zimmerer", "status", "--context", "absent"]).await;
    assert!(ran.code == 1 && ran.error.contains("absent"), "{}", ran.error);
    assert_eq!(elsewhere.request_count(), 0);

    // Settings from a ConfigMap, and the token as a single mounted file.
    let metadata = json!({"name": "settings", "namespace": "kube-system"});
    let data = json!({"NAME": "inherited"});
    sandbox.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await;
    let container = json!({
        "name": "main",
        "image": "zimmerer",
        "args": ["run", "--hcloud-token-file=/token"],
        "envFrom": [{"prefix": "CLUSTER_", "configMapRef": {"name": "settings"}}],
        "volumeMounts": [{"name": "token", "mountPath": "/token", "subPath": "file"}],
    });
    let patch = template_spec(json!({"containers": [container]})).to_string();
    sandbox.kubectl(&["-n", "kube-system", "patch", "deployment", "zimmerer", "--type=merge", "-p", &patch]).await;
    assert_finds(&run(&["zimmerer", "check", "-o", "json"]).await.json(), "cluster-name", "ok", "inherited");
    assert!(run(&["zimmerer", "check", "--help"]).await.out.contains("PUT /servers/0"));
}
