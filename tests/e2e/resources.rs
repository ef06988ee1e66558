//! The CRDs: what they default, refuse and explain, and whose manifests they accept.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{lifecycle::lone_claim, support::*};

const MANIFESTS_OF_OTHER_PROVIDERS: &str = r##"
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata: {name: default}
spec:
  locations: [nbg1, fsn1]
  imageSelector: {family: ubuntu, version: "24.04"}
  networkID: 4711
  firewallIDs: [3801]
  sshKeyIDs: [2301]
  placementGroupStrategy: spread
  enablePublicIPv4: false
  enablePublicIPv6: true
  labels: {team: platform}
  userData: "#cloud-config"
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  weight: 10
  limits: {cpu: 100, memory: 400Gi}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 1h30m
    budgets:
      - nodes: 20%
      - {nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h, reasons: [Drifted, Underutilized]}
  template:
    metadata:
      labels: {billing-team: platform}
      annotations: {example.com/owner: platform}
    spec:
      nodeClassRef: {group: karpenter.hetzner.cloud, kind: HCloudNodeClass, name: default}
      expireAfter: Never
      terminationGracePeriod: 48h
      taints: [{key: example.com/special, effect: PreferNoSchedule}]
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [nbg1]}
        - {key: karpenter.hetzner.cloud/server-family, operator: In, values: [cx, cpx], minValues: 2}
"##;

#[tokio::test]
async fn the_api_server_fills_in_defaults_and_refuses_what_can_never_work() {
    let sandbox = Sandbox::start(BINARY).await;
    let spec = &sandbox.create(pool("web", "web")).await["spec"];
    assert_eq!(spec["template"]["spec"]["expireAfter"], "720h");
    let policy = "WhenEmptyOrUnderutilized";
    let disruption = json!({"consolidateAfter": "0s", "consolidationPolicy": policy, "budgets": [{"nodes": "10%"}]});
    assert_eq!(spec["disruption"], disruption);
    let spec = &sandbox.create(class("web")).await["spec"];
    assert_eq!(spec["placementGroupStrategy"], "spread");
    assert_eq!([&spec["enablePublicIPv4"], &spec["enablePublicIPv6"]], [true, true]);
    sandbox.create(lone_claim("web", "web")).await;

    let spec = |spec: Value| json!({"spec": spec});
    let budget = |budget: Value| spec(json!({"disruption": {"budgets": [budget]}}));
    let require = |key: &str, operator: &str, values: &[&str]| {
        template_spec(json!({"requirements": [{"key": key, "operator": operator, "values": values}]}))
    };
    let unreachable = json!({"networkID": null, "enablePublicIPv4": false, "enablePublicIPv6": false});
    for (kind, patch, complaint) in [
        ("HCloudNodeClass", spec(json!({"locations": []})), "spec.locations"),
        ("HCloudNodeClass", spec(json!({"imageSelector": {"family": "windows"}})), "spec.imageSelector.family"),
        ("HCloudNodeClass", spec(json!({"imageSelector": {"family": "snapshot"}})), "needs selector or ids"),
        ("HCloudNodeClass", spec(unreachable), "a server needs an address"),
        ("HCloudNodeClass", spec(json!({"networkID": null, "subnet": "10.0.1.0/24"})), "subnet needs networkID"),
        ("HCloudNodeClass", spec(json!({"firewallIDs": [1, 2, 3, 4, 5, 6]})), "spec.firewallIDs"),
        ("HCloudNodeClass", spec(json!({"userdata": "misspelt"})), "unknown field"),
        ("NodePool", spec(json!({"weight": 101})), "spec.weight"),
        ("NodePool", spec(json!({"limits": {"cpu": "lots"}})), "spec.limits.cpu"),
        ("NodePool", spec(json!({"disruption": {"consolidateAfter": "soon"}})), "consolidateAfter"),
        ("NodePool", budget(json!({"nodes": "101%"})), "budgets[0].nodes"),
        ("NodePool", budget(json!({"nodes": "1", "schedule": "@daily"})), "both schedule and duration"),
        ("NodePool", require("team", "In", &[]), "at least one value"),
        ("NodePool", require("team", "Gt", &["many"]), "exactly one whole number"),
        ("NodePool", require("kubernetes.io/hostname", "Exists", &[]), "cannot be required"),
        ("NodePool", require("karpenter.sh/mine", "Exists", &[]), "is reserved"),
        ("NodePool", template_spec(json!({"taints": [{"key": "a", "effect": "Never"}]})), "taints[0].effect"),
        ("NodePool", template_spec(json!({"nodeClassRef": {"kind": "Other"}})), "kind is immutable"),
        ("NodePool", template_spec(json!({"nodeClassRef": {"group": "example.com"}})), "group is immutable"),
        ("NodePool", spec(json!({"replicas": 1})), "replicas cannot be added"),
        ("NodeClaim", spec(json!({"expireAfter": "1h"})), "spec is immutable"),
    ] {
        let refusal = sandbox.try_patch(kind, "web", patch).await.expect_err(complaint).to_string();
        assert!(refusal.contains(complaint), "{complaint:?} is not in: {refusal}");
    }
}

#[tokio::test]
async fn manifests_written_for_karpenter_launch_a_node_that_kubectl_lists_and_explains() {
    let (sandbox, _controller) = start(&[]).await;
    let file = sandbox.write_file("manifests.yaml", MANIFESTS_OF_OTHER_PROVIDERS);
    sandbox.kubectl(&["apply", "-f", file.to_str().unwrap()]).await;
    sandbox.apply(one_per_node("default", 1)).await;
    running(&sandbox, "default", 1).await;
    let counts_it = async || sandbox.get("NodePool", "default").await.filter(|pool| pool["status"]["nodes"] == 1);
    let pool = sandbox.wait_for("the pool to count its node", counts_it).await;
    assert_eq!(condition(&pool, "ValidationSucceeded")["reason"], "ValidationSucceeded");

    let listing = sandbox.kubectl(&["get", "karpenter"]).await.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "NAME READY IMAGE LOCATIONS AGE",
        "/default True ubuntu",
        "NAME NODECLASS NODES READY AGE",
        "/default default 1 True",
        "NAME TYPE CAPACITY ZONE NODE READY AGE",
        " cx23 on-demand nbg1-dc3 default-",
    ] {
        assert!(listing.contains(expected), "{expected:?} is not in: {listing}");
    }
    for (field, phrase) in [("hcloudnodeclass.spec.revision", "replace"), ("nodepool.spec.weight", "higher weight")] {
        let explain = async || sandbox.try_kubectl(&["explain", field]).await.ok();
        let explanation = sandbox.wait_for("the schema to be published", explain).await;
        assert!(explanation.contains(phrase), "{explanation}");
    }
}
