//! How long workloads are without a Ready pod through an image roll, a consolidation and a bad image.

use std::{collections::BTreeSet, time::Instant};

use futures::future::try_join_all;
use sandbox::{Availability, BREAKS_PODS};

use super::*;

const WORKLOADS: u32 = 30;
/// Takes up a third of the fleet, and is deleted to leave something to consolidate.
const FILLER: &str = "filler";
const FILLER_PODS: u32 = 30;
const BUDGETS: [&str; 3] = ["1", "10%", "100%"];
/// The fleet counts as at rest once it has been unchanged for this long, which outlasts the first consolidation back-off.
const AT_REST_AFTER: Duration = Duration::from_secs(100);
/// How long a bad image is watched. It is longer than the default `POD_READY_TIMEOUT`.
const BAD_IMAGE_FOR: Duration = Duration::from_secs(780);

struct Outcome {
    workloads_down: usize,
    down_for: Duration,
    took: Duration,
    nodes: (usize, usize),
}

/// One to five replicas, 5 to 90 s to Ready, and a PodDisruptionBudget for every third. Returns the number of pods.
async fn deploy(sandbox: &Sandbox) -> u64 {
    sandbox.apply(deployment(FILLER, FILLER_PODS, "200m", "128Mi")).await;
    let mut pods = u64::from(FILLER_PODS);
    for index in 0..WORKLOADS {
        let name = format!("app-{index}");
        let replicas = 1 + index % 5;
        let seconds = 5 + (index * 7 % WORKLOADS) * 85 / (WORKLOADS - 1);
        sandbox.apply(deployment(&name, replicas, "130m", "128Mi").with(ready_after(seconds))).await;
        if index % 3 == 0 {
            let one_at_a_time = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
            sandbox.apply(disruption_budget(&name, 0).with(one_at_a_time)).await;
        }
        pods += u64::from(replicas);
    }
    pods
}

async fn start(subject: &Subject, budget: &str) -> Result<(Sandbox, Controller, u64)> {
    let sandbox = subject.sandbox().await?;
    let disruption = json!({"consolidateAfter": "Never", "budgets": [{"nodes": budget}]});
    sandbox.patch("NodePool", "default", json!({"spec": {"disruption": disruption}})).await;
    let pods = deploy(&sandbox).await;
    let controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    until_running(&sandbox, &controller, pods).await?;
    Ok((sandbox, controller, pods))
}

fn servers(sandbox: &Sandbox) -> BTreeSet<i64> {
    sandbox.hetzner.servers().iter().map(|server| server.id).collect()
}

/// Applies the patch, and measures until the fleet has changed and come to rest with all pods Ready.
async fn measure(sandbox: &Sandbox, controller: &Controller, pods: u64, kind: &str, patch: Value) -> Result<Outcome> {
    let before = servers(sandbox);
    let availability = Availability::watch(sandbox).await;
    sandbox.patch(kind, "default", patch).await;
    let began = Instant::now();
    let mut last_seen = before.clone();
    let mut last_busy = began;
    while last_seen == before || last_busy.elapsed() < AT_REST_AFTER {
        anyhow::ensure!(began.elapsed() < 2 * PATIENCE, "the fleet does not come to rest");
        watch_for(controller, Duration::from_secs(2)).await?;
        let deployments = sandbox.list("Deployment").await;
        let ready: u64 = deployments.iter().filter_map(|it| it["status"]["readyReplicas"].as_u64()).sum();
        if ready != pods || servers(sandbox) != last_seen {
            last_busy = Instant::now();
            last_seen = servers(sandbox);
        }
    }
    let gaps = availability.gaps();
    Ok(Outcome {
        workloads_down: gaps.len(),
        down_for: gaps.values().sum(),
        took: last_busy - began,
        nodes: (before.len(), last_seen.len()),
    })
}

async fn roll_and_consolidate(subject: &Subject, budget: &str) -> Result<[[String; 6]; 2]> {
    let (sandbox, controller, pods) = start(subject, budget).await?;
    let image = json!({"spec": {"imageSelector": {"version": "22.04"}}});
    let roll = measure(&sandbox, &controller, pods, "HCloudNodeClass", image).await?;
    sandbox.delete("Deployment", FILLER).await;
    let is_gone = async || sandbox.ready_pods(FILLER).await.is_empty();
    sandbox.try_wait_for("the filler to go", PATIENCE, is_gone).await?;
    let consolidating = json!({"spec": {"disruption": {"consolidateAfter": "0s"}}});
    let consolidation =
        measure(&sandbox, &controller, pods - u64::from(FILLER_PODS), "NodePool", consolidating).await?;
    Ok([("Image roll", roll), ("Consolidation", consolidation)].map(|(change, it)| {
        [
            change.to_owned(),
            budget.to_owned(),
            format!("{} to {}", it.nodes.0, it.nodes.1),
            it.workloads_down.to_string(),
            format!("{} s", it.down_for.as_secs()),
            format!("{} s", it.took.as_secs()),
        ]
    }))
}

async fn bad_image(subject: &Subject) -> Result<[(&'static str, String, &'static str); 2]> {
    let (sandbox, controller, _) = start(subject, "100%").await?;
    let nodes = servers(&sandbox).len();
    let before = sandbox.list("Pod").await;
    let availability = Availability::watch(&sandbox).await;
    let user_data = format!("#cloud-config\n# {BREAKS_PODS}\n");
    sandbox.patch("HCloudNodeClass", "default", json!({"spec": {"userData": user_data}})).await;
    watch_for(&controller, BAD_IMAGE_FOR).await?;
    let after = sandbox.list("Pod").await;
    let moved = before.iter().filter(|pod| after.iter().all(|other| other.uid() != pod.uid()));
    let drained: BTreeSet<&str> = moved.filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
    Ok([
        ("Nodes that lost pods", format!("{} of {nodes}", drained.len()), "at most 1"),
        ("Workloads without a Ready pod", format!("{} of {WORKLOADS}", availability.gaps().len()), "0"),
    ])
}

/// The clusters mostly wait, so they run side by side.
pub async fn availability(subject: &Subject) -> Result<()> {
    let changes = try_join_all(BUDGETS.map(|budget| roll_and_consolidate(subject, budget)));
    let (changes, bad_image) = tokio::try_join!(changes, bad_image(subject))?;
    crate::print_table(
        &format!("{WORKLOADS} workloads through disruptions; the target is no time without a Ready pod"),
        ["Change", "Budget", "Nodes", "Workloads down", "Without a Ready pod, in all", "Duration"],
        changes.into_iter().flatten(),
    );
    print_results("A bad image, with a budget of 100%", bad_image);
    Ok(())
}
