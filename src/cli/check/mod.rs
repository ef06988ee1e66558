//! `zimmerer check`. The JSON form is part of the public contract.

mod access;
mod crds;
mod resources;

use std::process::ExitCode;

use clap::{Arg, Args};
use serde::Serialize;

use super::{
    installed,
    output::{Output, count},
};
use crate::{
    cluster::{Cluster, other_autoscalers, permissions::ServiceAccount},
    operator,
    runtime::{
        Access, LeaderFence,
        settings::{LEADER_ELECTION_HEADING, Leadership},
    },
};

pub const AFTER_HELP: &str =
    "No read shows whether a token may write. So one write is sent to Hetzner, to see how it is
refused: PUT /servers/0, for a server that cannot exist.

Exit codes:
  0  no check failed, though some may warn
  1  a check failed
  2  the command line is wrong";

#[derive(Args)]
#[command(mut_args = fold_leader_election)]
pub struct CheckArguments {
    /// Check a ServiceAccount's permissions instead of your own; without a value, the chart's
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_account)]
    #[arg(num_args = 0..=1, default_missing_value = "kube-system/zimmerer")]
    service_account: Option<ServiceAccount>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    leadership: Leadership,
}

/// To this command they only say which Lease to check, so `-h` leaves them out.
fn fold_leader_election(option: Arg) -> Arg {
    if option.get_help_heading() == Some(LEADER_ELECTION_HEADING) { option.hide_short_help(true) } else { option }
}

fn service_account(text: &str) -> Result<ServiceAccount, &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    let (namespace, name) = parts.ok_or("write it like kube-system/zimmerer")?;
    Ok(ServiceAccount { namespace: namespace.to_owned(), name: name.to_owned() })
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum CheckStatus {
    Ok,
    Warning,
    Failed,
    /// It depends on a check that failed.
    Skipped,
}

type CheckResult = (CheckStatus, String);

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: CheckStatus,
    message: String,
}

#[derive(Serialize)]
struct CheckReport {
    ok: bool,
    checks: Vec<Finding>,
}

fn failed(error: &anyhow::Error) -> CheckResult {
    (CheckStatus::Failed, format!("{error:#}"))
}

fn skipped(cause: &str) -> Vec<CheckResult> {
    vec![(CheckStatus::Skipped, cause.to_owned())]
}

/// The problems, or else that all is well.
fn or_ok(problems: Vec<CheckResult>, message: impl Into<String>) -> Vec<CheckResult> {
    if problems.is_empty() { vec![(CheckStatus::Ok, message.into())] } else { problems }
}

pub async fn run(arguments: CheckArguments) -> anyhow::Result<ExitCode> {
    let mut checks = Vec::new();
    let mut note = |check, results: Vec<CheckResult>| {
        checks.extend(results.into_iter().map(|(status, message)| Finding { check, status, message }));
    };
    let (access, project) = match installed::complete(&arguments.access).await {
        Ok(access) => (access.clone(), access::project(&access).await),
        Err(_) if arguments.access.has_token() => (arguments.access.clone(), access::project(&arguments.access).await),
        Err(error) => (arguments.access.clone(), Err(error.context("HCLOUD_TOKEN is not set"))),
    };
    note("token", vec![if let Err(error) = &project { failed(error) } else { access::may_write(&access).await }]);
    let project = project.ok();
    let name = operator::cluster_name(&access);
    match reach(&access).await {
        Ok((cluster, version)) => {
            note("kubernetes", vec![(CheckStatus::Ok, format!("the API server is at {version}"))]);
            note("crds", crds::check(&cluster).await);
            let view = resources::ReadableCluster::read(&cluster, project).await;
            note("permissions", access::permissions(&cluster, &arguments).await);
            note("cluster-name", if let Err(error) = &name { vec![failed(error)] } else { view.cluster_name().await });
            let (classes, pools) = view.classes_and_pools().await;
            note("classes", classes);
            note("pools", pools);
            note("cloud-controller-manager", view.cloud_controller_manager());
            note("other-autoscalers", look_for_autoscalers(&cluster).await);
        }
        Err(error) => {
            note("kubernetes", vec![failed(&error)]);
            note("cluster-name", name.err().map_or_else(|| skipped("it needs Kubernetes"), |it| vec![failed(&it)]));
            for check in ["crds", "permissions", "classes", "pools", "cloud-controller-manager", "other-autoscalers"] {
                note(check, skipped("it needs Kubernetes"));
            }
        }
    }
    let report = CheckReport { ok: checks.iter().all(|finding| finding.status != CheckStatus::Failed), checks };
    // A reader that has gone must not turn a failure into success.
    let printed = arguments.output.print(&report, as_text);
    if report.ok { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

async fn reach(access: &Access) -> anyhow::Result<(Cluster, String)> {
    let (cluster, _) = operator::kubernetes_unchecked(access, LeaderFence::closed()).await?;
    let version = cluster.call(cluster.client().apiserver_version()).await;
    let version = version.map_err(|error| anyhow::anyhow!("{error}; check KUBECONFIG and --context"))?;
    Ok((cluster, version.git_version))
}

async fn look_for_autoscalers(cluster: &Cluster) -> Vec<CheckResult> {
    match other_autoscalers::find(cluster).await {
        Ok(found) => or_ok(found.iter().map(|it| (CheckStatus::Failed, it.to_string())).collect(), "none is running"),
        Err(error) => vec![(CheckStatus::Failed, format!("cannot look for them: {error}; check your permissions"))],
    }
}

fn as_text(report: &CheckReport) -> String {
    let line = |Finding { check, status, message }: &Finding| {
        let status = match status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Failed => "FAILED",
            CheckStatus::Skipped => "skipped",
        };
        format!("{status:<8} {check}: {message}\n")
    };
    let with = |status| report.checks.iter().filter(|finding| finding.status == status).count();
    let failures = count(with(CheckStatus::Failed), "failure");
    let warnings = count(with(CheckStatus::Warning), "warning");
    format!("{}\n{failures}, {warnings}.", report.checks.iter().map(line).collect::<String>())
}
