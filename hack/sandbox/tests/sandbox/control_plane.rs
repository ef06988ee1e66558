use sandbox::manifests::{
    daemon_set, deployment, disruption_budget, job, stateful_set, template_annotations, template_spec,
};
use sandbox::{Object, condition};
use serde_json::json;

use crate::{add_server, gone, ready_pods, start, start_with_stand_in};

#[tokio::test]
async fn workloads_run_on_a_server_also_after_the_api_server_restarts() {
    let sandbox = start().await;
    add_server(&sandbox, "worker");
    sandbox.apply(deployment("web", 2, "100m", "64Mi")).await;
    sandbox.apply(daemon_set("agent", "10m", "8Mi")).await;
    let succeeds = template_annotations(json!({"sandbox/phase": "Succeeded"}));
    sandbox.apply(job("backup", "10m", "8Mi").with(succeeds)).await;

    assert_eq!(ready_pods(&sandbox, "web", 2).await[0]["spec"]["nodeName"], "worker");
    ready_pods(&sandbox, "agent", 1).await;
    sandbox.wait_for("the Job to complete", async || sandbox.get("Job", "backup").await.unwrap().is("Complete")).await;

    sandbox.restart_api_server().await;
    sandbox.scale("web", 3).await;
    ready_pods(&sandbox, "web", 3).await;
    assert!(sandbox.kubectl(&["get", "nodes"]).await.contains("worker"));

    let published = async || sandbox.get("ConfigMap", "kube-system/kube-root-ca.crt").await;
    let published = sandbox.wait_for("the cluster's authority to be published", published).await;
    assert_eq!(published["data"]["ca.crt"], std::fs::read_to_string(sandbox.folder().join("ca.crt")).unwrap());
}

#[tokio::test]
async fn an_eviction_obeys_the_disruption_budget() {
    let sandbox = start().await;
    sandbox.kubelets.add_foreign_node("metal", 4, 8.0).await;
    sandbox.apply(deployment("web", 2, "100m", "64Mi")).await;
    sandbox.apply(disruption_budget("web", 2)).await;
    let pod = ready_pods(&sandbox, "web", 2).await.remove(0);
    let budget = async || sandbox.get("PodDisruptionBudget", "web").await.unwrap();
    sandbox.wait_for("the budget to count both pods", async || budget().await["status"]["currentHealthy"] == 2).await;
    assert_eq!(condition(&budget().await, "DisruptionAllowed")["reason"], "InsufficientPods");
    assert!(!sandbox.evict(pod.name()).await);

    sandbox.apply(disruption_budget("web", 1)).await;
    sandbox.wait_for("the eviction to be allowed", async || sandbox.evict(pod.name()).await).await;
    gone(&sandbox, "Pod", pod.name()).await;
    ready_pods(&sandbox, "web", 2).await;
}

#[tokio::test]
async fn a_volume_binds_and_is_protected_while_in_use() {
    let sandbox = start().await;
    add_server(&sandbox, "worker");
    let volume = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: csi.hetzner.cloud, volumeHandle: '1'}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";
    sandbox.apply_yaml(volume).await;
    let mount = template_spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}));
    sandbox.apply(stateful_set("db", 1, "100m", "64Mi").with(mount)).await;
    ready_pods(&sandbox, "db", 1).await;

    sandbox.delete("PersistentVolumeClaim", "data").await;
    assert!(sandbox.get("PersistentVolumeClaim", "data").await.unwrap().is_deleting());
    sandbox.delete("StatefulSet", "db").await;
    gone(&sandbox, "PersistentVolumeClaim", "data").await;
}

#[tokio::test]
async fn the_garbage_collector_follows_custom_resources() {
    let sandbox = start_with_stand_in().await;
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim"});
    let owner = sandbox.create(claim.clone().with(json!({"metadata": {"name": "owner"}}))).await;
    let reference = claim.clone().with(json!({"name": "owner", "uid": owner.uid()}));
    sandbox.create(claim.with(json!({"metadata": {"name": "owned", "ownerReferences": [reference]}}))).await;

    sandbox.delete("NodeClaim", "owner").await;
    gone(&sandbox, "NodeClaim", "owned").await;
}
