//! Runs a release in the sandbox, and writes what it stores and offers to `tests/releases/VERSION`.

mod states;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use releases::interface::{self, Items, Program};
use releases::{Release, state};

/// Records a release for the upgrade tests. Files that exist are kept, because what a release wrote never changes.
#[derive(Parser)]
#[command(name = "hack/record-release")]
struct Arguments {
    /// The release's zimmerer binary
    binary: PathBuf,
    /// The release's chart, such as charts/zimmerer
    chart_folder: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { binary, chart_folder } = Arguments::parse();
    let binary = binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))?;
    let program = Program::new(&binary).await;
    let version = program.output(&["--version"]).await;
    let version = version.split_whitespace().last().context("the binary printed no version")?;
    let folder = Folder(Release { version: version.to_owned() }.folder());

    let crds = program.output(&["crds"]).await;
    let command_line = program.command_line().await;
    folder.write_list(interface::CHART_VALUES, &interface::chart_values(&chart_folder))?;
    folder.write_list(interface::COMMAND_LINE, &command_line)?;
    folder.write_list(interface::CRD_FIELDS, &interface::crd_fields(&crds))?;
    folder.write(releases::CRDS, &crds)?;
    if folder.lacks(interface::JSON_KEYS) || folder.lacks(interface::METRICS) {
        let outputs = interface::tour(&binary).await;
        ensure_every_command_ran(&command_line, &outputs.json_keys)?;
        folder.write_list(interface::JSON_KEYS, &outputs.json_keys)?;
        folder.write_list(interface::METRICS, &outputs.metrics)?;
    }
    if folder.lacks(state::AT_REST) {
        folder.write(state::AT_REST, &states::at_rest(&binary).await.to_json())?;
    }
    if folder.lacks(state::LAUNCHING) {
        folder.write(state::LAUNCHING, &states::launching(&binary).await.to_json())?;
    }
    if folder.lacks(state::ROLLING_OUT) {
        folder.write(state::ROLLING_OUT, &states::rolling_out(&binary).await.to_json())?;
    }
    if folder.lacks(state::CONSOLIDATING) {
        folder.write(state::CONSOLIDATING, &states::consolidating(&binary).await.to_json())?;
    }
    Ok(())
}

fn ensure_every_command_ran(command_line: &Items, json_keys: &Items) -> Result<()> {
    for line in command_line {
        if let Some(command) = line.strip_prefix("zimmerer ").and_then(|it| it.strip_suffix(" --output value json")) {
            let has_run = json_keys.iter().any(|key| key.starts_with(&format!("{command} ")));
            ensure!(has_run, "`{command}` prints JSON; add it to hack/releases/src/interface/tour.rs");
        }
    }
    Ok(())
}

struct Folder(PathBuf);

impl Folder {
    fn lacks(&self, file: &str) -> bool {
        !self.0.join(file).exists()
    }

    fn write(&self, file: &str, content: &str) -> Result<()> {
        if self.lacks(file) {
            let path = self.0.join(file);
            fs::create_dir_all(&self.0)?;
            fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
            println!("wrote {}", path.display());
        }
        Ok(())
    }

    fn write_list(&self, file: &str, items: &Items) -> Result<()> {
        let lines: Vec<String> = items.iter().map(|item| format!("{item}\n")).collect();
        self.write(file, &lines.concat())
    }
}
