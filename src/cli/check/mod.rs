//! `zimmerer check`. The JSON form is part of the public contract.

mod access;
mod cloud_controller;
mod crds;
pub mod launch;
mod resources;

use std::{io::Write, process::ExitCode};

use clap::{Arg, Args};
use serde::Serialize;

use super::{
    installed,
    output::{Format, Output, count, say},
};
use crate::{
    cluster::{
        Cluster,
        other_autoscalers::{self, OtherAutoscaler},
        permissions::ServiceAccount,
    },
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
    /// Also order one server of this class, or of the only one, see it through to a running pod, and delete it; Hetzner
    /// bills an hour
    #[arg(long, value_name = "CLASS", num_args = 0..=1, default_missing_value = "")]
    launch: Option<String>,
    /// The image of the pod that --launch runs
    #[arg(long, value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10", requires = "launch")]
    pod_image: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    leadership: Leadership,
}

/// To this command they only say which Lease to check, so `-h` leaves them out.
pub fn fold_leader_election(option: Arg) -> Arg {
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
    let is_text = arguments.output.format == Format::Text;
    let mut note = |check, results: Vec<CheckResult>| {
        for finding in results.into_iter().map(|(status, message)| Finding { check, status, message }) {
            // A reader that has gone must not keep a server from being deleted.
            if is_text {
                _ = say(&line(&finding));
            } else if arguments.launch.is_some() {
                _ = writeln!(std::io::stderr(), "{}", line(&finding));
            }
            checks.push(finding);
        }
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
            let mut view = resources::ReadableCluster::read(&cluster, project).await;
            note("permissions", access::permissions(&cluster, &arguments).await);
            note("cluster-name", if let Err(error) = &name { vec![failed(error)] } else { view.cluster_name().await });
            let (classes, pools) = view.classes_and_pools().await;
            note("classes", classes);
            note("pools", pools);
            note("cloud-controller-manager", cloud_controller::check(&view).await);
            note("kubelet-certificates", view.pending_certificates().await);
            note("other-autoscalers", look_for_autoscalers(&cluster).await);
            note("launch", launch::warn_of_leftovers(&view).await);
            if let Some(class) = &arguments.launch {
                launch::run(&view, &access, class, &arguments.pod_image, &mut |step, result| note(step, vec![result]))
                    .await;
            }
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
    let printed = arguments.output.print(&report, summary);
    if report.ok { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

async fn reach(access: &Access) -> anyhow::Result<(Cluster, String)> {
    let (cluster, _) = operator::kubernetes_unchecked(access, LeaderFence::closed()).await?;
    let version = cluster.call(cluster.client().apiserver_version()).await;
    let version = version.map_err(|error| anyhow::anyhow!("{error}; check KUBECONFIG and --context"))?;
    Ok((cluster, version.git_version))
}

async fn look_for_autoscalers(cluster: &Cluster) -> Vec<CheckResult> {
    let judge = |other: &OtherAutoscaler| {
        if other.can_delete_our_servers() {
            (CheckStatus::Failed, other.to_string())
        } else {
            (
                CheckStatus::Warning,
                format!("it cannot delete our servers, but may launch nodes for the same pods: {other}"),
            )
        }
    };
    match other_autoscalers::find(cluster).await {
        Ok(found) => or_ok(found.iter().map(judge).collect(), "none is running"),
        Err(error) => vec![(CheckStatus::Failed, format!("cannot look for them: {error}; check your permissions"))],
    }
}

fn line(Finding { check, status, message }: &Finding) -> String {
    let status = match status {
        CheckStatus::Ok => "ok",
        CheckStatus::Warning => "warning",
        CheckStatus::Failed => "FAILED",
        CheckStatus::Skipped => "skipped",
    };
    format!("{status:<8} {check}: {message}")
}

fn summary(report: &CheckReport) -> String {
    let with = |status| report.checks.iter().filter(|finding| finding.status == status).count();
    let failures = count(with(CheckStatus::Failed), "failure");
    let warnings = count(with(CheckStatus::Warning), "warning");
    format!("\n{failures}, {warnings}.")
}
