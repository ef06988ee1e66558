//! `zimmerer plan`

mod daemon_set;
mod edits;
mod text;
mod workload;
mod workload_check;

use std::{path::PathBuf, process::ExitCode};

use clap::Args;

use self::edits::Edits;
use super::{output::Output, view};
use crate::{preview::changes, runtime::Access};

pub const EXIT_CODES: &str = "Exit codes:
  0  the manifests replace no node, and their pods fit
  1  the manifests are invalid, or the cluster cannot be read
  2  the command line is wrong
  3  the manifests would replace or remove nodes
  4  they replace no node, but some of their pods would stay pending";

#[derive(Args)]
pub struct PlanArguments {
    /// Classes, pools, overlays, buffers and workloads, as YAML or JSON: a file, a folder with all below it, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Take the manifests for all pools that there are to be, and preview the deletion of the others
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(arguments: PlanArguments) -> anyhow::Result<ExitCode> {
    let edits = Edits::read(&arguments.files)?;
    let connection = view::read_only(&arguments.access).await?;
    let before = connection.cluster.store.snapshot();
    let after = edits.apply(&connection, &before, arguments.prune).await?;
    let mut preview = changes::of(&before, &after);
    preview.warnings.splice(..0, edits.warnings(&after));
    arguments.output.print(&preview, text::of)?;
    let disrupts_nodes = preview.nodes.iter().any(|node| node.action.takes_the_node() && !node.already_due);
    let code = if disrupts_nodes {
        3
    } else if !preview.unschedulable.is_empty() {
        4
    } else {
        0
    };
    Ok(ExitCode::from(code))
}
