//! Benchmarks of a running controller, with its default settings, in the sandbox.
//!
//! They watch pods, servers and requests, and not the controller's own output, so that another autoscaler can run them.

mod availability;
mod buffer;
mod failover;
mod latency;
mod memory;
mod requests;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
pub use availability::availability;
pub use buffer::buffer_wait;
use clap::Args;
pub use failover::failover;
use futures::FutureExt;
pub use latency::latency;
pub use memory::{memory, scale};
pub use requests::{burst, rest};
use sandbox::{Controller, ControllerBuilder, Object, Sandbox, manifests::*};
use serde_json::{Value, json};
use zimmerer::api::span;

/// Generous, as nothing is measured by a wait that runs out.
const PATIENCE: Duration = Duration::from_secs(1800);
/// How often a wait checks that the controller is still running.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "The controller under test")]
pub struct Subject {
    /// Manifests to apply in place of zimmerer's class and pool; they should allow 500 servers of type cx23
    #[arg(long)]
    manifests: Option<PathBuf>,
    /// How long the controller waits for more pods, which `latency` leaves out
    #[arg(long, default_value = "1s", value_parser = span::parse)]
    batch_window: Duration,
    /// How long `rest` watches; each of zimmerer's intervals divides the default
    #[arg(long, default_value = "30m", value_parser = span::parse)]
    rest_for: Duration,
    /// Its command, by default `zimmerer run`. It gets KUBECONFIG, HCLOUD_ENDPOINT, HCLOUD_TOKEN and CLUSTER_NAME, and
    /// no PATH. Memory is that of this very process, so a wrapper must end in exec
    #[arg(last = true)]
    command: Vec<String>,
}

/// Cargo puts this program into a folder beside the binary.
pub fn binary() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("../zimmerer"))
}

impl Subject {
    /// A cluster with no nodes, whose one pool is consolidated as by default.
    async fn sandbox(&self) -> Result<Sandbox> {
        let sandbox = Sandbox::builder().binary(binary()?).large().start().await?;
        if let Some(file) = &self.manifests {
            sandbox
                .try_kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &file.to_string_lossy()])
                .await?;
            return Ok(sandbox);
        }
        // A private network holds only 100 servers.
        sandbox.apply(class("default").with(json!({"spec": {"networkID": null}}))).await;
        let cx23 = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx23"]});
        sandbox.apply(pool("default", "default").with(template_spec(json!({"requirements": [cx23]})))).await;
        Ok(sandbox)
    }

    fn controller<'a>(&self, sandbox: &'a Sandbox) -> ControllerBuilder<'a> {
        match self.command.iter().map(String::as_str).collect::<Vec<_>>().split_first() {
            Some((program, arguments)) => sandbox.controller().command(program, arguments),
            None => sandbox.controller(),
        }
    }

    /// Returns once the controller has read what it needs from Hetzner.
    async fn start(&self, sandbox: &Sandbox, controller: ControllerBuilder<'_>) -> Result<Controller> {
        let controller = controller.spawn().await;
        let mut seen = 0;
        loop {
            tokio::time::sleep(Duration::from_secs(3)).await;
            ensure_running(&controller)?;
            let requests = sandbox.hetzner.request_count();
            if requests > 0 && requests == seen {
                return Ok(controller);
            }
            seen = requests;
        }
    }
}

fn ensure_running(controller: &Controller) -> Result<()> {
    anyhow::ensure!(controller.is_running(), "the controller has ended:\n{}", controller.logs());
    Ok(())
}

/// Runs a wait that only the controller can end, and fails with its logs as soon as it is dead.
pub async fn while_running<T>(controller: &Controller, wait: impl Future<Output = Result<T>>) -> Result<T> {
    let mut wait = std::pin::pin!(wait);
    loop {
        ensure_running(controller)?;
        if let Ok(result) = tokio::time::timeout(LIVENESS_INTERVAL, &mut wait).await {
            return result;
        }
    }
}

/// Lets the controller run for a while, and fails as soon as it is dead.
async fn watch_for(controller: &Controller, period: Duration) -> Result<()> {
    while_running(controller, tokio::time::sleep(period).map(Ok)).await?;
    ensure_running(controller)
}

/// Pods of which a cx23 holds one.
fn one_per_node(name: &str, replicas: u32) -> Value {
    deployment(name, replicas, "1500m", "1Gi")
}

/// Waits until this many pods run. It asks the Deployments, since listing thousands of pods again and again
/// would be most of the load.
async fn until_running(sandbox: &Sandbox, controller: &Controller, pods: u64) -> Result<()> {
    let are_running = async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let deployments = sandbox.list("Deployment").await;
        deployments.iter().filter_map(|it| it["status"]["readyReplicas"].as_u64()).sum::<u64>() == pods
    };
    while_running(controller, sandbox.try_wait_for(&format!("{pods} running pods"), PATIENCE, are_running)).await
}

fn print_results(title: &str, rows: impl IntoIterator<Item = (&'static str, String, &'static str)>) {
    let rows = rows.into_iter().map(|(measure, result, target)| [measure.to_owned(), result, target.to_owned()]);
    crate::print_table(title, ["Measure", "Result", "Target"], rows);
}
