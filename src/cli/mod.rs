//! The command line, with a file per subcommand.

mod adopt;
mod check;
mod completions;
mod cost;
mod crds;
mod deployment;
mod estimate;
mod explain;
mod help;
mod history;
mod import;
mod init;
mod installed;
mod manifest;
mod output;
mod plan;
mod plugin;
mod replace;
mod rollout;
mod run;
mod status;
mod types;
mod uninstall;
mod view;

use std::{io::ErrorKind, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::runtime::Settings;

/// A Karpenter-style node provisioner for Kubernetes on Hetzner Cloud
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Show what zimmerer would save on a cluster, before it is installed; changes nothing
    #[command(after_help = estimate::after_help())]
    Estimate(Box<estimate::EstimateArguments>),
    /// Read the cluster and the Hetzner project, and print a class, a pool and chart values for them; changes nothing
    Init(Box<init::InitArguments>),
    /// List Hetzner's server types with their size, price and stock
    Types(Box<types::TypesArguments>),
    /// Run the controller
    Run(Box<Settings>),
    /// Check the token, CRDs, permissions, classes and pools, and look for another autoscaler; --launch tries a server
    #[command(after_help = check::AFTER_HELP)]
    Check(Box<check::CheckArguments>),
    /// Show pools, nodes, cost, drift and what holds up a rollout
    Status(Box<status::StatusArguments>),
    /// Show what applying manifests would replace, launch and cost; changes nothing
    #[command(after_help = plan::EXIT_CODES)]
    Plan(Box<plan::PlanArguments>),
    /// Say why a pod gets no node, or why a node was bought, is still there or has gone
    Explain(Box<explain::ExplainArguments>),
    /// List the nodes that are gone, with why and what that saved
    History(Box<history::HistoryArguments>),
    /// Show the running rate, this month's cost and its forecast, by pool, namespace and day
    Cost(Box<cost::CostArguments>),
    /// Have nodes replaced, within their pool's budgets
    Replace(Box<replace::ReplaceArguments>),
    /// Pause or resume the replacement of nodes, in some pools or in the whole cluster
    #[command(subcommand)]
    Rollout(Box<rollout::RolloutCommand>),
    /// Turn another autoscaler's configuration into classes and pools; changes nothing in the cluster
    Import(Box<import::ImportArguments>),
    /// Preview, or with --confirm take over, the running servers of cluster-autoscaler
    Adopt(Box<adopt::AdoptArguments>),
    /// Preview, or with --confirm carry out, the removal of all that zimmerer has made, with or without its servers
    Uninstall(Box<uninstall::UninstallArguments>),
    /// Print the CustomResourceDefinitions
    Crds(crds::CrdsArguments),
    /// Print a shell completion script
    Completions(completions::CompletionsArguments),
}

pub fn main() -> ExitCode {
    if let Some(choices) = plugin::completion() {
        return output::say(&choices).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let command = plugin::parse().command;
    // Two threads suffice for waiting on APIs; planning has a thread of its own.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(code) => code,
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("zimmerer: {}", format!("{error:#}").lines().map(str::trim).collect::<Vec<_>>().join(" "));
            ExitCode::FAILURE
        }
    }
}

impl CliCommand {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Estimate(arguments) => estimate::run(*arguments).await?,
            Self::Init(arguments) => init::run(*arguments).await?,
            Self::Types(arguments) => types::run(*arguments).await?,
            Self::Uninstall(arguments) => uninstall::run(*arguments).await?,
            Self::Run(settings) => run::run(*settings).await?,
            Self::Check(arguments) => return check::run(*arguments).await,
            Self::Status(arguments) => status::run(*arguments).await?,
            Self::Plan(arguments) => return plan::run(*arguments).await,
            Self::Explain(arguments) => explain::run(*arguments).await?,
            Self::History(arguments) => history::run(*arguments).await?,
            Self::Cost(arguments) => cost::run(*arguments).await?,
            Self::Replace(arguments) => replace::run(*arguments).await?,
            Self::Rollout(command) => rollout::run(*command).await?,
            Self::Import(arguments) => import::run(*arguments).await?,
            Self::Adopt(arguments) => adopt::run(*arguments).await?,
            Self::Crds(arguments) => crds::run(&arguments).await?,
            Self::Completions(arguments) => completions::run(&arguments)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        super::help::command().debug_assert();
    }
}
