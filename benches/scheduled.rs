//! Cost once the real kube-scheduler runs every pod, in the sandbox.

use std::{path::Path, time::Duration};

use sandbox::{Object, Sandbox, manifests::*};
use serde_json::json;

use crate::{cases::Case, first_fit, live, mean, print_table};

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

pub async fn run(cases: &[Case]) -> anyhow::Result<()> {
    let binary = live::binary()?;
    let mut results = Vec::new();
    for case in cases.iter().filter(|case| (50..500).contains(&case.size())) {
        let baseline = first_fit::hourly_cost(&first_fit::plan(&case.world().snapshot)) / case.best_known_hourly;
        let steered = cost(&binary, case, "1m").await?;
        let unsteered = cost(&binary, case, "0s").await?;
        results.push((case.name.clone(), [steered, unsteered, baseline]));
    }
    results.push(("mean".to_owned(), [0, 1, 2].map(|column| mean(results.iter().map(|(_, ratios)| ratios[column])))));
    let rows = results.into_iter().map(|(name, ratios)| {
        let [steered, unsteered, baseline] = ratios.map(|ratio| format!("{ratio:.3}"));
        [name, steered, unsteered, baseline]
    });
    let header = ["Case", "zimmerer", "Without steering", "First fit, as planned"];
    print_table("Cost over the best known, once kube-scheduler runs every pod", header, rows);
    Ok(())
}
