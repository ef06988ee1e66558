//! No server is deleted while something still needs it.

use sandbox::{manifests::*, *};
use serde_json::json;

use crate::{commands::zimmerer, rollout::steps::*, support::*};

fn consolidating() -> serde_json::Value {
    json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})
}

#[tokio::test]
async fn a_server_stays_while_a_pod_waits_for_its_local_volume_on_every_path() {
    let (sandbox, controller) = start(&[("CORDON_GRACE_PERIOD", "0s")]).await;
    let name = &Fleet::new("web", 1).launch(&sandbox).await[0];
    let [volume, claim] = generator::bound_volume("default", "data", "fsn1");
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [name]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}});
    sandbox
        .apply(volume.with(json!({"spec": {"csi": null, "local": {"path": "/data"}, "nodeAffinity": affinity}})))
        .await;
    sandbox.apply(claim).await;
    let mounted = template_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}));
    sandbox.apply(stateful_set("db", 1, "10m", "10Mi").with(mounted)).await;
    running(&sandbox, "db", 1).await;
    sandbox.delete("Deployment", "web").await;

    sandbox.kubectl(&["drain", name]).await;
    sandbox.patch("NodePool", "web", consolidating()).await;
    event_on(&sandbox, name, "DisruptionBlocked", "pod default/db-0 waits for the volume").await;
    sandbox.delete("NodeClaim", name).await;
    event_on(&sandbox, name, "ServerInUse", "PersistentVolumeClaim data").await;
    settle(&sandbox, &controller).await;
    assert!(zimmerer(&sandbox, &["status"]).await.out.contains("pod default/db-0 waits for the volume"));
    assert!(sandbox.hetzner.deleted().is_empty());

    sandbox.delete("StatefulSet", "db").await;
    gone(&sandbox, name).await;
}

#[tokio::test]
async fn a_server_that_runs_pods_under_another_provider_id_is_spared_and_the_id_is_named() {
    let (sandbox, mut controller) = start(&[("ORPHAN_GRACE_PERIOD", "0s")]).await;
    hold_joins(&sandbox);
    sandbox.apply(class("web")).await;
    sandbox.apply(steady_pool("web")).await;
    sandbox.apply(deployment("web", 1, "1", "1Gi")).await;
    let name = &nth_launch(&sandbox, "web", 1).await;
    sandbox.kubelets.add_foreign_node(name, 2, 4.0).await;
    let id = format!("k3s://{name}");
    sandbox.patch("Node", name, json!({"spec": {"providerID": id}})).await;
    sandbox.wait_for("the pod to run", async || sandbox.ready_pods("web").await.len() == 1).await;
    controller.set_env("REGISTRATION_TIMEOUT", "1ms");
    controller.restart().await;
    event_on(&sandbox, name, "KeptForInspection", &id).await;

    sandbox.delete("NodeClaim", name).await;
    event_on(&sandbox, name, "ServerInUse", &id).await;
    sandbox.patch("NodeClaim", name, json!({"metadata": {"finalizers": null}})).await;
    listings(&sandbox, 3).await;
    assert!(sandbox.hetzner.deleted().is_empty());
}

#[tokio::test]
async fn a_node_that_is_cordoned_for_a_reboot_gets_time_to_return_but_not_for_ever() {
    let (sandbox, mut controller) = start(&[]).await;
    let rebooting = Fleet::new("web", 1).class(json!({"repair": {"after": "1s"}}));
    let name = &rebooting.launch(&sandbox).await[0];
    sandbox.kubectl(&["drain", name]).await;
    sandbox.kubelets.set_ready(name, false).await;
    sandbox.patch("NodePool", "web", consolidating()).await;
    event_on(&sandbox, name, "DisruptionBlocked", "perhaps for a reboot").await;
    running(&sandbox, "web", 1).await;
    settle(&sandbox, &controller).await;
    assert_untouched(&sandbox, name).await;

    controller.set_env("CORDON_GRACE_PERIOD", "1s");
    controller.restart().await;
    gone(&sandbox, name).await;
}
