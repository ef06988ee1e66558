//! The plain manifests through Kustomize and Flux, and the status as kstatus reads it.

use super::*;
use crate::chart::run_helm;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gitops");

async fn run(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Ran {
    let mut command = tokio::process::Command::new(tool(program).unwrap());
    Ran::of(command.env_clear().env("HOME", sandbox.folder()).env("KUBECONFIG", sandbox.kubeconfig()).args(arguments))
        .await
}

/// Helm waits with kstatus, the library that Flux uses too.
async fn wait_with_kstatus(sandbox: &Sandbox, manifests: &[Value], timeout: &str) -> Result<String, String> {
    std::fs::create_dir_all(sandbox.folder().join("pools/templates")).unwrap();
    let chart = sandbox.write_file("pools/Chart.yaml", "{apiVersion: v2, name: pools, version: 1.0.0}");
    sandbox
        .write_file("pools/templates/all.yaml", manifests.iter().map(|it| format!("---\n{it}\n")).collect::<String>());
    let chart = chart.parent().unwrap().to_str().unwrap();
    run_helm(sandbox, &["upgrade", "--install", "pools", chart, "--wait", "--timeout", timeout]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_plain_manifests_install_and_kstatus_waits_for_classes_and_pools() {
    let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
    let built = run(&sandbox, "kustomize", &["build", EXAMPLE]).await;
    assert!(built.code == 0 && !built.out.contains("registry.invalid"), "{}", built.error);
    // This is what Flux's controller would apply.
    let flux = format!("--kustomization-file={EXAMPLE}/flux.yaml");
    let built =
        run(&sandbox, "flux", &["build", "kustomization", "zimmerer", "--dry-run", "--path", EXAMPLE, &flux]).await;
    assert_eq!(built.code, 0, "{}", built.error);
    let file = sandbox.write_file("built.yaml", built.out);
    sandbox.kubectl(&["apply", "--server-side", "-f", file.to_str().unwrap()]).await;
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    for crd in sandbox.list("CustomResourceDefinition").await {
        assert_eq!(crd.annotation("kustomize.toolkit.fluxcd.io/prune"), Some("disabled"));
        assert_eq!(crd.annotation("argocd.argoproj.io/sync-options"), Some("Prune=false,Delete=false"));
    }

    let good = [class("web"), pool("web", "web")];
    let unchecked = wait_with_kstatus(&sandbox, &good, "5s").await.unwrap_err();
    assert!(unchecked.contains("not ready"), "{unchecked}");
    let proxy = sandbox.proxy().await;
    let kubeconfig = crate::chart::account_kubeconfig(&sandbox, &proxy);
    let _controller = sandbox.controller().envs(BRISK).env("KUBECONFIG", kubeconfig).start().await;
    wait_with_kstatus(&sandbox, &good, "2m").await.unwrap();
    let invalid = [class_with("web", json!({"labels": {"karpenter.sh/cluster": "other"}}))];
    wait_with_kstatus(&sandbox, &invalid, "5s").await.unwrap_err();
    let stalled = async || Some(existing(&sandbox, "HCloudNodeClass", "web").await).filter(|it| it.is("Stalled"));
    assert_eq!(sandbox.wait_for("the class to be stalled", stalled).await["status"]["observedGeneration"], 2);
    wait_with_kstatus(&sandbox, &good, "2m").await.unwrap();

    // The commands find the name that the patch has set.
    let mut check = sandbox.cli(&["check", "--service-account", "-o", "json"]);
    let report = Ran::of(check.env_remove("CLUSTER_NAME")).await.json();
    assert_finds(&report, "cluster-name", "ok", "production");
    assert_finds(&report, "permissions", "ok", "");
}
