//! Takes a binary through the states that together show every JSON key, every enum value and every metric.

use std::path::Path;

use sandbox::hetzner::{Effect, Fault, SoldOut};
use sandbox::manifests::{self, template_spec};
use sandbox::{Object, condition};
use serde_json::{Value, json};

use super::Items;
use super::output::{add_json_keys, metrics};
use crate::scenario::{Fleet, POOL, Scenario, workload};

pub struct Outputs {
    pub json_keys: Items,
    pub metrics: Items,
}

pub async fn tour(binary: impl AsRef<Path>) -> Outputs {
    let mut scenario = Scenario::start(binary.as_ref()).await;
    bring_about_every_state(&mut scenario).await;
    let metrics = metrics(&scenario.controller.metrics().await);
    // With the controller gone, the cluster holds still for the commands.
    scenario.controller.kill();

    let mut commands = Commands { scenario: &scenario, keys: Items::new() };
    commands.run(&["status"]).await;
    commands.explain().await;
    commands.plan().await;
    commands.adopt().await;
    commands.check().await;
    Outputs { json_keys: commands.keys, metrics }
}

/// Each pool is named after what becomes of its node.
async fn bring_about_every_state(scenario: &mut Scenario) {
    let fleets = [
        Fleet::new("replaced", 1).class(json!({"locations": ["fsn1", "nbg1"]})),
        Fleet::new("halted", 1).class(json!({"repair": {"keepFailedServer": true}})),
        Fleet::new("blocked", 1).pool(json!({"spec": {"limits": {"cpu": "100"}}})),
        Fleet::new("draining", 1),
        Fleet::new("waiting", 1),
        Fleet::new("static", 0).pool(json!({"spec": {"replicas": 1}})),
    ];
    scenario.launch(&fleets).await;
    let static_node = scenario.wait_for_claim("static", "to be Ready", |claim| claim.is("Ready")).await;
    scenario.halt_rollout("halted").await;

    // Many series appear only with their first event, so one node is replaced to the end, past a sold-out location.
    scenario.let_only_join(&["replaced", "draining"]);
    let old = scenario.wait_for_claim("replaced", "to be Ready", |claim| claim.is("Ready")).await;
    let location = scenario.hetzner.server_named(&old).expect("a Ready NodeClaim has a server").location;
    scenario.hetzner.sell_out("cx23", &location, SoldOut::Refused).expect("the catalogue has it");
    scenario.revise("replaced").await;
    scenario.wait_for("the old node to go", async || scenario.get("NodeClaim", &old).await.is_none()).await;
    scenario.hetzner.clear_faults();

    scenario.controller.proxy.reject(429, |it| it.is("POST", "pods/eviction") || it.is("PATCH", "deployments"));
    // The controller avoids the sold-out location for some minutes, so the pools that launch next get another.
    for class in ["draining", "waiting"] {
        scenario.patch("HCloudNodeClass", class, json!({"spec": {"revision": "2", "locations": ["hel1"]}})).await;
    }
    let blocked = scenario.wait_for_claim("blocked", "to be Ready", |claim| claim.is("Ready")).await;
    scenario
        .patch("Node", &blocked, json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}))
        .await;
    scenario.wait_for_claim("draining", "to drain", |claim| !condition(claim, "Drained").is_null()).await;
    scenario.wait_for_booting("waiting").await;
    scenario.revise("blocked").await;
    scenario.wait_for_claim("blocked", "to drift", |claim| claim.is("Drifted")).await;
    scenario.kubelets.set_ready(&static_node, false).await;

    scenario.hetzner.inject(Fault::request("POST", "/servers", Effect::Hang));
    scenario.add(&Fleet::new("launching", 1).class(json!({"locations": ["hel1"]}))).await;
    scenario.wait_for_claim("launching", "to exist", |_| true).await;
}

struct Commands<'a> {
    scenario: &'a Scenario,
    keys: Items,
}

impl Commands<'_> {
    /// Some commands exit with another code than 0 to tell what they found, so only the output counts.
    async fn run(&mut self, arguments: &[&str]) {
        let output = self.scenario.zimmerer(&[arguments, &["-o", "json"]].concat()).await;
        let Ok(json) = serde_json::from_slice::<Value>(&output.stdout) else {
            panic!("{arguments:?} printed no JSON: {}", String::from_utf8_lossy(&output.stderr));
        };
        // Each outlook of `explain` has keys of its own.
        let subject = match json["outlook"].as_str() {
            Some(outlook) => format!("{} ({outlook}) ", arguments[0]),
            None => format!("{} ", arguments[0]),
        };
        add_json_keys(&mut self.keys, &subject, &json);
    }

    async fn explain(&mut self) {
        let scenario = self.scenario;
        let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/gate"}]}});
        let in_pool = json!({"spec": {"nodeSelector": {POOL: "replaced"}}});
        scenario.apply(manifests::pod("gated", "1", "1Gi").with(gated)).await;
        scenario.apply(manifests::pod("needs-a-node", "1500m", "1Gi").with(in_pool)).await;
        scenario.apply(manifests::pod("too-large", "1000", "1Gi")).await;
        self.run(&["explain", "gated"]).await;
        for app in ["blocked", "launching", "needs-a-node", "too-large"] {
            let is_judged = |pod: &Value| pod.label("app") == Some(app) && !condition(pod, "PodScheduled").is_null();
            let find = async || scenario.list("Pod").await.into_iter().find(is_judged);
            let pod = scenario.wait_for(&format!("kube-scheduler to judge the pod of {app}"), find).await;
            self.run(&["explain", pod.name()]).await;
        }
    }

    async fn plan(&mut self) {
        let in_place = json!({
            "revision": "2",
            "locations": ["fsn1", "nbg1"],
            "labels": {"team": "a"},
            "rollout": {"inPlace": true},
        });
        let needs_a_device = template_spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
        let edits = [
            Fleet::new("replaced", 1).class(in_place).class,
            // This takes back the edit that drifted its node.
            Fleet::new("waiting", 1).class,
            Fleet::new("static", 0).pool(json!({"spec": {"replicas": 0}})).pool,
            workload("fits", "replaced", 1, "1500m"),
            workload("too-large", "replaced", 1, "1000"),
            workload("no-pool-can-help", "replaced", 1, "1").with(needs_a_device),
        ];
        let stream = edits.map(|manifest| manifest.to_string()).join("\n---\n");
        let file = self.scenario.write_file("edits.yaml", stream);
        self.run(&["plan", "-f", &file.to_string_lossy()]).await;
    }

    async fn adopt(&mut self) {
        self.scenario.add_autoscaler_server("old-1", "replaced").await;
        self.scenario.add_autoscaler_server("old-2", "no-such-pool").await;
        self.run(&["adopt", "--confirm"]).await;

        // A running cluster-autoscaler is listed as a rival.
        let container = json!({"name": "main", "image": "cluster-autoscaler", "args": ["--cloud-provider=hetzner"]});
        let pod = template_spec(json!({"containers": [container]}));
        self.scenario.apply(workload("cluster-autoscaler", "no-such-pool", 1, "1m").with(pod)).await;
        self.run(&["adopt"]).await;
        self.run(&["adopt", "--undo"]).await;
    }

    async fn check(&mut self) {
        // A pool that allows both architectures draws a warning, and one without a class is a failure.
        self.scenario.apply(manifests::pool("any-architecture", "replaced")).await;
        self.scenario.apply(manifests::pool("no-class", "missing")).await;
        self.run(&["check"]).await;
        self.run(&["status"]).await;

        // Without Kubernetes, most checks are skipped.
        let proxy = self.scenario.proxy().await;
        proxy.reject(403, |_| true);
        self.run(&["check", "--kubeconfig", &proxy.kubeconfig().to_string_lossy()]).await;
    }
}
