//! `zimmerer plan`, against what applying the same manifests does.

use std::collections::BTreeSet;

use super::*;

async fn claims(sandbox: &Sandbox) -> BTreeSet<String> {
    sandbox.list("NodeClaim").await.iter().map(|claim| claim.name().to_owned()).collect()
}

/// Previews a folder with these manifests, applies it, and compares. Returns the exit code.
async fn preview_and_apply(sandbox: &Sandbox, manifests: &[Value]) -> i32 {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("below")).unwrap();
    std::fs::write(folder.path().join("README.md"), "no manifest").unwrap();
    for (index, manifest) in manifests.iter().enumerate() {
        std::fs::write(folder.path().join(format!("below/{index}.yaml")), manifest.to_string()).unwrap();
    }
    let before = claims(sandbox).await;
    let ran = zimmerer(sandbox, &["plan", "--prune", "-o", "json", "-f", folder.path().to_str().unwrap()]).await;
    let preview = ran.json();

    for manifest in manifests {
        sandbox.apply(manifest.clone()).await;
    }
    for pool in items(&preview["deletedPools"]) {
        sandbox.delete("NodePool", pool["name"].as_str().unwrap()).await;
    }
    let going = items(&preview["nodes"]).filter(|node| node["action"] == "replace" || node["action"] == "remove");
    let going: BTreeSet<String> = going.map(|node| node["claim"].as_str().unwrap().to_owned()).collect();
    sandbox.wait_for("the previewed nodes to go", async || claims(sandbox).await.is_disjoint(&going)).await;
    for workload in manifests.iter().filter(|it| it["kind"] == "Deployment") {
        running(sandbox, workload.name(), workload["spec"]["replicas"].as_u64().unwrap() as u32).await;
    }
    let status = at_rest(sandbox).await;

    let after = claims(sandbox).await;
    let launched: u64 = items(&preview["servers"]).map(|it| it["count"].as_u64().unwrap()).sum();
    assert_eq!((&before - &after, after.difference(&before).count() as u64), (going, launched), "{preview:#}");
    assert_eq!(status["hourlyCost"], preview["after"]["hourly"], "{preview:#}");
    ran.code
}

#[tokio::test(flavor = "multi_thread")]
async fn each_previewed_edit_comes_true() {
    let (sandbox, _controller) = start(&[]).await;
    let web = |replicas| deployment("web", replicas, "1500m", "1Gi");
    let policy = |policy: &str| json!({"spec": {"disruption": {"consolidationPolicy": policy}}});
    let dear = pool("web", "web").with(only_types(&["cpx22"])).with(policy("WhenEmpty"));
    let wide = dear.clone().with(only_types(&["cpx22", "cx23"])).with(policy("WhenEmptyOrUnderutilized"));
    let renamed = wide.clone().with(json!({"metadata": {"name": "shop"}}));
    let revised = impatient_class("web").with(json!({"spec": {"revision": "2"}}));
    let labelled = pool("other", "web")
        .with(only_types(&["cx33"]))
        .with(json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}));
    for (edit, manifests, code) in [
        ("a first apply", vec![impatient_class("web"), dear.clone(), web(3)], 0),
        ("the same again", vec![impatient_class("web"), dear.clone(), web(3)], 0),
        ("cheaper types", vec![wide.clone()], 3),
        ("a new name", vec![renamed.clone()], 0),
        ("a new revision", vec![revised, renamed], 3),
        ("a pool that cannot take the nodes over", vec![labelled.clone()], 3),
        ("no replicas", vec![labelled, web(0)], 3),
    ] {
        println!("{edit}");
        assert_eq!(preview_and_apply(&sandbox, &manifests).await, code, "{edit}");
    }
}
