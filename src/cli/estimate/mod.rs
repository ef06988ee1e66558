//! `zimmerer estimate`

mod dump;
mod html;
mod text;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::{installed, output::Output};
use crate::{
    model::Snapshot,
    operator::{self, OnOutage},
    preview::estimate,
    runtime::{Access, LeaderFence},
};

/// Without these there is nothing to estimate.
const NEEDED_KINDS: [&str; 2] = ["Node", "Pod"];
const SPIN: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct EstimateArguments {
    /// Read the cluster from the output of `kubectl get -o yaml` or `-o json`: a file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also write a page that can be sent on by itself
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub fn after_help() -> String {
    format!(
        "It needs read access to the cluster and a read-only HCLOUD_TOKEN, and changes nothing. For -f, dump the cluster with:\n  {}",
        dump::COMMAND
    )
}

pub async fn run(arguments: EstimateArguments) -> anyhow::Result<()> {
    // It draws only on a terminal.
    let progress = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {elapsed} {msg}")?);
    progress.enable_steady_tick(SPIN);
    let read = read(&arguments, &progress).await;
    let estimated = read.map(|(cluster, gaps)| {
        let mut estimate =
            estimate::of(&cluster, &|task, nodes| progress.set_message(format!("{task}: {nodes} nodes")));
        estimate.assumptions.extend(gaps);
        estimate
    });
    progress.finish_and_clear();
    let estimate = estimated?;
    if let Some(path) = &arguments.html {
        let written = std::fs::write(path, html::page(&estimate, jiff::Timestamp::now()));
        written.with_context(|| format!("cannot write {}; check the folder and its permissions", path.display()))?;
        eprintln!("Wrote {}.", path.display());
    }
    arguments.output.print(&estimate, text::of)
}

/// The cluster with all servers of the project, and a sentence on each kind of object that it lacks.
async fn read(arguments: &EstimateArguments, progress: &ProgressBar) -> anyhow::Result<(Snapshot, Vec<String>)> {
    let is_live = arguments.files.is_empty();
    let mut access = arguments.access.clone();
    if is_live && !access.has_token() {
        access = installed::complete(&access).await?;
    }
    let hetzner = operator::hetzner(&access, LeaderFence::closed())?;
    progress.set_message("reading the Hetzner project");
    let (catalogue, servers) = tokio::try_join!(
        operator::fetch(|| hetzner.catalogue(), OnOutage::Fail),
        operator::fetch(|| hetzner.all_servers(), OnOutage::Fail)
    )?;
    progress.set_message("reading the cluster");
    let (mut cluster, gaps) = if is_live { read_live(&access).await? } else { dump::read(&arguments.files, &access)? };
    ensure!(
        cluster.nodes.values().any(|node| node.server_id.is_some()),
        "no Node has a provider ID like hcloud://123, so none is known to be a Hetzner Cloud server; check that this is \
         the right cluster, and that it runs hcloud-cloud-controller-manager"
    );
    cluster.catalogue = Arc::new(catalogue);
    cluster.servers = servers.into_iter().map(|server| (server.id, Arc::new(server))).collect();
    Ok((cluster, gaps))
}

async fn read_live(access: &Access) -> anyhow::Result<(Snapshot, Vec<String>)> {
    let (cluster, _) = operator::kubernetes_unchecked(access, LeaderFence::closed()).await?;
    let unlisted = cluster.watches().start_and_find_gaps().await;
    if let Some(problem) = NEEDED_KINDS.iter().find_map(|kind| unlisted.get(kind)) {
        bail!("{problem}; check KUBECONFIG and the permissions, or pass a dump with -f");
    }
    let gaps = dump::OTHER_KINDS.iter().filter(|kind| unlisted.contains_key(*kind));
    Ok((cluster.store.snapshot(), gaps.map(|kind| format!("No {kind} could be read, so none is assumed.")).collect()))
}
