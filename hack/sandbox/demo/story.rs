//! The chapters of the demo.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sandbox::manifests::{class, deployment, disruption_budget, pool, template_spec};
use sandbox::{Controller, Object, Sandbox};
use serde_json::{Map, Value, json};

use crate::fleet::{ADOPTED, Fleet, HASH, POOL};
use crate::narrator::{Progress, chapter, check};

/// The defaults suit servers that take half a minute to boot. These take about a second.
const BRISK_TIMING: &[(&str, &str)] = &[
    ("BATCH_IDLE_DURATION", "500ms"),
    ("BATCH_MAX_DURATION", "3s"),
    ("ACTION_POLL_INTERVAL", "200ms"),
    ("NOMINATION_WINDOW", "2s"),
    ("CONSOLIDATION_VALIDATION_PERIOD", "1s"),
    ("MIN_DRAIN_DURATION", "500ms"),
    ("DISRUPTION_INTERVAL", "500ms"),
];

/// How long the controller gets to replace an adopted node before the demo believes that it will not.
const ADOPTION_WATCH: Duration = Duration::from_secs(6);

/// A class, a pool and a Deployment of one name.
struct App {
    name: &'static str,
    ubuntu: &'static str,
    /// Small types only, so that a few pods make several nodes.
    server_types: [&'static str; 2],
    replicas: u32,
    cpu: &'static str,
    memory: &'static str,
}

const WEB: App =
    App { name: "web", ubuntu: "24.04", server_types: ["cx23", "cx33"], replicas: 10, cpu: "900m", memory: "1Gi" };
const BATCH: App =
    App { name: "batch", ubuntu: "22.04", server_types: ["cax11", "cax21"], replicas: 3, cpu: "1500m", memory: "3Gi" };
const APPS: [App; 2] = [WEB, BATCH];

impl App {
    fn class(&self) -> Value {
        class(self.name).with(json!({"spec": {"imageSelector": {"version": self.ubuntu}}}))
    }

    fn pool(&self) -> Value {
        let types = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": self.server_types});
        let disruption = json!({
            "consolidationPolicy": "WhenEmpty",
            "consolidateAfter": "3s",
            "budgets": [{"nodes": "1", "reasons": ["Drifted"]}, {"nodes": "100%"}],
        });
        pool(self.name, self.name)
            .with(template_spec(json!({"requirements": [types]})))
            .with(json!({"spec": {"disruption": disruption}}))
    }

    fn deployment(&self) -> Value {
        deployment(self.name, self.replicas, self.cpu, self.memory)
            .with(template_spec(json!({"nodeSelector": {POOL: self.name}})))
    }
}

fn everything_runs(fleet: &Fleet) -> bool {
    fleet.is_settled() && APPS.iter().all(|app| fleet.ready_pods(app.name) == app.replicas as usize)
}

pub async fn set_up(binary: &Path) -> Result<(Sandbox, Controller)> {
    chapter(
        "zimmerer in a sandbox",
        "The Kubernetes control plane is real. Hetzner's API and the kubelets are simulated, so this costs nothing.",
    );
    let mut progress = Progress::new();
    progress.show("starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler");
    let sandbox = Sandbox::builder().binary(binary).start().await?;
    progress.show("starting zimmerer");
    let controller = sandbox.controller().envs(BRISK_TIMING).start().await;
    drop(progress);

    for app in APPS {
        sandbox.try_apply(app.class()).await?;
        sandbox.try_apply(app.pool()).await?;
    }
    let are_ready = async || sandbox.list("NodePool").await.iter().all(|pool| pool.is("Ready"));
    sandbox.try_wait_for("the pools to be Ready", sandbox::DEADLINE, are_ready).await?;
    let is_empty = sandbox.hetzner.servers().is_empty();
    check(is_empty, "The pools web (x86) and batch (Arm) are Ready, each with its own class and no server.")?;
    Ok((sandbox, controller))
}

pub async fn scale_up(sandbox: &Sandbox) -> Result<()> {
    let wishes = APPS.map(|app| format!("{} {} pods of {} CPU and {}", app.replicas, app.name, app.cpu, app.memory));
    chapter("1. Scale up from zero", &format!("Deploying {}.", wishes.join(", and ")));
    for app in APPS {
        sandbox.try_apply(app.deployment()).await?;
    }
    sandbox.try_apply(disruption_budget(WEB.name, WEB.replicas - 1)).await?;

    let fleet = Fleet::follow(sandbox, "every pod to run", everything_runs).await?;
    fleet.print();
    check(everything_runs(&fleet), &format!("Every pod runs, on {} new servers.", fleet.servers.len()))?;
    let is_stamped = fleet.claims.iter().all(|claim| claim.annotation(HASH).is_some());
    check(is_stamped, "Each node's claim carries the hash of the class that it was built from.")
}

pub async fn roll(sandbox: &Sandbox) -> Result<()> {
    chapter(
        "2. Edit a class, and only its nodes roll",
        "Moving the class web from Ubuntu 24.04 to Debian 13. Its pool allows one replacement at a time.",
    );
    let before = Fleet::read(sandbox).await;
    let debian = json!({"spec": {"imageSelector": {"family": "debian", "version": "13"}}});
    sandbox.try_patch("HCloudNodeClass", WEB.name, debian).await?;

    let mut fewest_pods = usize::MAX;
    let after = Fleet::follow(sandbox, "the web nodes to be replaced", |fleet| {
        fewest_pods = fewest_pods.min(fleet.ready_pods(WEB.name));
        everything_runs(fleet) && fleet.server_ids(WEB.name).is_disjoint(&before.server_ids(WEB.name))
    })
    .await?;
    after.print();

    let image = sandbox.hetzner.image_id("debian-13", false).context("the simulator has no Debian 13")?;
    let is_rebuilt = after.servers_of(WEB.name).all(|server| server.image_id == Some(image))
        && after.hashes(WEB.name).is_disjoint(&before.hashes(WEB.name));
    check(is_rebuilt, "Every web node is new, with the new image and a new hash.")?;
    let kept_serving = fewest_pods + 1 >= WEB.replicas as usize;
    check(kept_serving, &format!("At least {fewest_pods} of {} web pods were ready throughout.", WEB.replicas))?;
    check(after.server_ids(BATCH.name) == before.server_ids(BATCH.name), "The batch nodes were left alone.")
}

pub async fn adopt(sandbox: &Sandbox, controller: &mut Controller) -> Result<()> {
    chapter(
        "3. Lose the hashes, and nothing is replaced",
        "Stopping zimmerer and stripping the hashes, as if another provisioner had made these nodes.",
    );
    controller.terminate().await;
    let before = Fleet::read(sandbox).await;
    let churn = || sandbox.hetzner.created().len() + sandbox.hetzner.deleted().len();
    let churn_before = churn();
    for claim in &before.claims {
        let keys = claim["metadata"]["annotations"].as_object().into_iter().flat_map(Map::keys);
        let removals: Map<_, _> =
            keys.filter(|key| key.contains("-hash")).map(|key| (key.clone(), Value::Null)).collect();
        sandbox.try_patch("NodeClaim", claim.name(), json!({"metadata": {"annotations": removals}})).await?;
    }
    Fleet::read(sandbox).await.print();

    println!("Starting zimmerer again, and watching for {} s after it has adopted them.\n", ADOPTION_WATCH.as_secs());
    controller.restart().await;
    let mut adopted_at = None;
    let after = Fleet::follow(sandbox, "the claims to be adopted", |fleet| {
        fleet.claims.iter().all(|claim| claim.annotation(ADOPTED).is_some())
            && adopted_at.get_or_insert_with(Instant::now).elapsed() >= ADOPTION_WATCH
    })
    .await?;
    after.print();

    let is_restamped = APPS.iter().all(|app| after.hashes(app.name) == before.hashes(app.name));
    check(is_restamped, "Every claim has its hash back, and is marked as adopted.")?;
    let is_calm = churn() == churn_before && !after.claims.iter().any(|claim| claim.is("Drifted"));
    check(is_calm, "Nothing drifted, and no server was launched or deleted.")
}

pub async fn scale_to_zero(sandbox: &Sandbox) -> Result<()> {
    chapter("4. Scale to zero", "Removing every pod.");
    for app in APPS {
        sandbox.scale(app.name, 0).await;
    }
    let fleet =
        Fleet::follow(sandbox, "the empty nodes to go", |fleet| fleet.claims.is_empty() && fleet.nodes.is_empty());
    let is_empty = fleet.await?.servers.is_empty();
    println!();
    let launched = sandbox.hetzner.created().len();
    check(is_empty, &format!("All {launched} servers that were launched are deleted. The cluster costs nothing."))
}
