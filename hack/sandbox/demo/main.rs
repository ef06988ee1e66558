//! Shows zimmerer at work in the sandbox, and checks every outcome that it narrates. Run it with `hack/demo`.

mod fleet;
mod narrator;
mod story;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use sandbox::{CLUSTER_NAME, Controller, Sandbox};
use tokio::signal::unix::{SignalKind, signal};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Shows zimmerer at work on a local control plane and a simulated Hetzner API.
#[derive(Parser)]
#[command(name = "hack/demo", bin_name = "hack/demo")]
struct Arguments {
    /// Leave the sandbox up at the end, and print a kubeconfig to play with.
    #[arg(long)]
    keep: bool,
    /// The zimmerer binary.
    #[arg(long, hide = true)]
    binary: PathBuf,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Whichever way this ends, dropping the sandbox stops its processes and removes its files.
    let (sandbox, controller) = tokio::select! {
        outcome = run(&arguments.binary) => outcome?,
        _ = interrupt.recv() => {
            println!("\nInterrupted. The sandbox is removed.");
            return Ok(INTERRUPTED.into());
        }
    };
    if arguments.keep {
        invite(&sandbox, &controller)?;
        interrupt.recv().await;
    }
    drop((controller, sandbox));
    println!("\nThe sandbox is removed.");
    Ok(ExitCode::SUCCESS)
}

async fn run(binary: &Path) -> Result<(Sandbox, Controller)> {
    let start = Instant::now();
    let (sandbox, mut controller) = story::set_up(binary).await?;
    story::scale_up(&sandbox).await?;
    story::roll(&sandbox).await?;
    story::adopt(&sandbox, &mut controller).await?;
    story::scale_to_zero(&sandbox).await?;
    println!("\nEvery check passed, in {} s.", start.elapsed().as_secs());
    Ok((sandbox, controller))
}

fn invite(sandbox: &Sandbox, controller: &Controller) -> Result<()> {
    let tools = sandbox::tool("kubectl")?.with_file_name("");
    println!(
        r#"
The sandbox stays up until you press Ctrl-C. In another terminal:

  export KUBECONFIG={kubeconfig} PATH="{tools}:$PATH"
  export HCLOUD_ENDPOINT={endpoint} HCLOUD_TOKEN={token} CLUSTER_NAME={CLUSTER_NAME}

  kubectl scale deployment web --replicas 12
  kubectl get nodeclaims --watch
  kubectl patch hcloudnodeclass web --type merge --patch '{{"spec": {{"revision": "2"}}}}'
  tail -f {log}
  curl {metrics}"#,
        kubeconfig = sandbox.kubeconfig().display(),
        tools = tools.display(),
        endpoint = sandbox.hetzner.endpoint(),
        token = sandbox.hetzner.token(),
        log = controller.log_file().display(),
        metrics = controller.metrics_url(),
    );
    Ok(())
}
