//! A single replica moves by a restart of its Deployment, where that leaves no gap.

use sandbox::{generator::*, manifests::*, *};
use serde_json::json;

use super::*;
use crate::{commands::plan, rollout::steps::*, support::*};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

#[tokio::test]
async fn the_successor_comes_first_where_the_owner_allows_it_and_plan_lists_the_rest() {
    let (sandbox, controller) = start(&[]).await;
    let old = Fleet::new("web", 1).workload(ready_after(3)).launch(&sandbox).await;
    sandbox.apply(disruption_budget("web", 1)).await;
    let single = |name| deployment(name, 1, "10m", "10Mi");
    let strategy = |strategy| json!({"spec": {"strategy": strategy}});
    let [volume, claim] = bound_volume("default", "data", "fsn1");
    let mounted = template_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}));
    let others = [
        single("careless").with(strategy(json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}))),
        single("opted-out").with(annotated("karpenter.hetzner.cloud/surge", Some("false"))),
        single("paused"),
        single("recreated").with(strategy(json!({"type": "Recreate"}))),
        single("with-volume").with(mounted),
        stateful_set("stateful", 1, "10m", "10Mi"),
    ];
    sandbox.apply(volume).await;
    sandbox.apply(claim).await;
    for workload in &others {
        sandbox.apply(workload.clone()).await;
        running(&sandbox, workload.name(), 1).await;
    }
    sandbox.patch("Deployment", "paused", json!({"spec": {"paused": true}})).await;

    let edited = class("web").with(json!({"spec": {"revision": "2"}}));
    let planned = plan(&sandbox, &edited.to_string(), &["-o", "json"]).await.json();
    let listed: Vec<_> = planned["gaps"].as_array().unwrap().iter().map(|gap| gap["workload"].clone()).collect();
    let expected = others.iter().map(|it| json!(format!("{} default/{}", it["kind"].as_str().unwrap(), it.name())));
    assert_eq!(listed, Vec::from_iter(expected));
    assert_eq!(planned["nodes"][0]["blocker"], json!(null));

    let availability = Availability::watch(&sandbox).await;
    revise(&sandbox, &["web"]).await;
    replaced(&sandbox, "web", &old).await;
    assert_eq!(availability.gaps().len(), others.len());
    assert!(!availability.gaps().contains_key("web"));
    assert_eq!(restarts(&controller), ["web"]);
    assert!(evicted_pods(&controller).iter().all(|name| !name.starts_with("web-")));
    assert_eq!(sandbox.hetzner.created().len(), 2, "the old pod and its successor are planned for as one");
    let web = existing(&sandbox, "Deployment", "web").await;
    let ours = web["metadata"]["managedFields"].as_array().unwrap().iter().find(|it| it["manager"] == "zimmerer");
    let fields =
        json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": {format!("f:{RESTARTED_AT}"): {}}}}}});
    assert_eq!(ours.unwrap()["fieldsV1"], fields, "neither the replicas nor anything else in Git becomes ours");
}

#[tokio::test]
async fn a_restart_is_made_once_across_a_crash_and_is_not_repeated_when_it_is_undone() {
    let (sandbox, mut controller) = start(&[]).await;
    let old = Fleet::new("web", 1).launch(&sandbox).await;
    let reply = controller.proxy.hold_after(|request| request.is("PATCH", "deployments"));
    edit_class(&sandbox, "web", json!({"userData": format!("#cloud-config\n# {BREAKS_PODS}\n")})).await;
    reply.arrived().await;
    controller.kill();
    reply.release();
    controller.restart().await;
    let is_recorded = async || {
        let claim = existing(&sandbox, "NodeClaim", &old[0]).await;
        claim.annotation("karpenter.hetzner.cloud/drain").is_some_and(|record| record.contains("restarted"))
    };
    sandbox.wait_for("the restart to be recorded", is_recorded).await;
    assert_eq!(existing(&sandbox, "Deployment", "web").await["metadata"]["generation"], 2);

    // As a GitOps tool would that owns the whole template.
    sandbox.patch("Deployment", "web", template_annotations(json!({RESTARTED_AT: null}))).await;
    sandbox.wait_for("the pod to be evicted instead", async || evicted_pods(&controller).len() == 1).await;
    assert_eq!(existing(&sandbox, "Deployment", "web").await["metadata"]["generation"], 3);
}
