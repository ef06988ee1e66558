//! Cost once the real kube-scheduler runs every pod, in the sandbox.

use std::{path::Path, time::Duration};

use sandbox::{Object, Sandbox, manifests::*};
use serde_json::json;

use crate::{cases::Case, first_fit, live, mean, print_table};

/// kube-scheduler's order differs from run to run.
const RUNS: usize = 3;

async fn cost(binary: &Path, case: &Case, steering_window: &str) -> anyhow::Result<f64> {
    let sandbox = Sandbox::builder().binary(binary).start().await?;
    case.size_nodes_of(&sandbox);
    for (index, pods) in case.pods.iter().enumerate() {
        let cpu = format!("{}m", pods.cpu_milli);
        let memory = format!("{}Mi", pods.memory_mib);
        sandbox.apply(deployment(&format!("app-{index}"), pods.count as u32, &cpu, &memory)).await;
    }
    let all_have = async |kind: &str, status: &str| {
        let pods = sandbox.list("Pod").await;
        pods.len() == case.size() && pods.iter().all(|pod| sandbox::condition(pod, kind)["status"] == status)
    };
    sandbox.wait_for("every pod to be pending", async || all_have("PodScheduled", "False").await).await;
    sandbox.apply(class("default")).await;
    sandbox.apply(case.pool().with(json!({"spec": {"disruption": {"consolidateAfter": "Never"}}}))).await;
    let controller = sandbox.controller().env("STEERING_WINDOW", steering_window).start().await;
    let all_run = async || all_have("Ready", "True").await;
    live::while_running(&controller, sandbox.try_wait_for("every pod to run", Duration::from_secs(300), all_run))
        .await?;
    Ok(sandbox.hetzner.hourly_cost() / case.best_known_hourly)
}

async fn costs(binary: &Path, case: &Case, steering_window: &str) -> anyhow::Result<Vec<f64>> {
    let mut costs = Vec::new();
    for _ in 0..RUNS {
        costs.push(cost(binary, case, steering_window).await?);
    }
    Ok(costs)
}

fn row(name: &str, steered: &[f64], unsteered: &[f64], baseline: &[f64]) -> [String; 4] {
    let mean_and_worst = |ratios: &[f64]| {
        format!("{:.3}, {:.3}", mean(ratios.iter().copied()), ratios.iter().copied().fold(0.0, f64::max))
    };
    [name.to_owned(), mean_and_worst(steered), mean_and_worst(unsteered), mean_and_worst(baseline)]
}

pub async fn run(cases: &[Case]) -> anyhow::Result<()> {
    let binary = live::binary()?;
    let mut rows = Vec::new();
    let (mut all_steered, mut all_unsteered, mut baselines) = (Vec::new(), Vec::new(), Vec::new());
    for case in cases.iter().filter(|case| (50..500).contains(&case.size())) {
        let baseline = first_fit::hourly_cost(&first_fit::plan(&case.world().snapshot)) / case.best_known_hourly;
        let steered = costs(&binary, case, "1m").await?;
        let unsteered = costs(&binary, case, "0s").await?;
        rows.push(row(&case.name, &steered, &unsteered, &[baseline]));
        all_steered.extend(steered);
        all_unsteered.extend(unsteered);
        baselines.push(baseline);
    }
    rows.push(row("all", &all_steered, &all_unsteered, &baselines));
    let header = ["Case", "zimmerer", "Without steering", "First fit, as planned"];
    print_table("Cost over the best known once kube-scheduler runs every pod: mean, worst run", header, rows);
    Ok(())
}
