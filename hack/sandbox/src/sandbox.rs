//! Everything started together, and waits that explain themselves when they fail.

use std::ffi::OsStr;
use std::fmt::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::api_server::{ApiServer, Size};
use crate::cluster::Cluster;
use crate::control_plane::ControlPlane;
use crate::controller::ControllerBuilder;
use crate::hetzner::Hetzner;
use crate::kubelets::Kubelets;
use crate::object::{Object, condition};
use crate::process::{Process, Scratch, tail, tool};
use crate::proxy::Proxy;
use crate::reuse;
use crate::wait::{DEADLINE, Outcome, poll};

pub const CLUSTER_NAME: &str = "sandbox";

/// A failure report lists at most this many objects of a kind.
const REPORTED_OBJECTS: usize = 20;

#[derive(Default)]
#[must_use = "call start()"]
pub struct SandboxBuilder {
    binary: Option<PathBuf>,
    without_crds: bool,
    size: Size,
    reuses: bool,
    default_spread: Option<Value>,
}

impl SandboxBuilder {
    /// The `zimmerer` binary. Without one the sandbox has no CRDs.
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = Some(path.into());
        self
    }

    pub fn without_crds(mut self) -> Self {
        self.without_crds = true;
        self
    }

    /// Gives kube-scheduler these `defaultConstraints` for topology spread.
    pub fn default_spread(mut self, constraints: Value) -> Self {
        self.default_spread = Some(constraints);
        self
    }

    /// Tunes the control plane for hundreds of nodes instead of a cheap start.
    pub fn large(mut self) -> Self {
        self.size = Size::Large;
        self
    }

    pub async fn start(self) -> Result<Sandbox> {
        let scratch = Scratch::new()?;
        let start_api_server = async || ApiServer::start(&self.crds(&scratch).await?, self.size).await;
        let (api_server, cluster) = match &self.binary {
            Some(binary) if self.reuses => reuse::lease(binary, &scratch, start_api_server).await?,
            _ => start_api_server().await.map(|(api_server, cluster)| (api_server.into(), cluster))?,
        };
        let control_plane = ControlPlane::start(&scratch, api_server, cluster, self.size, self.default_spread).await?;
        let hetzner = Hetzner::start().await?;
        Ok(Sandbox {
            kubelets: Kubelets::start(control_plane.cluster.clone(), hetzner.clone()),
            hetzner,
            control_plane,
            binary: self.binary,
            controller_logs: Mutex::default(),
            logs_reported: AtomicBool::new(false),
            scratch,
        })
    }

    async fn crds(&self, scratch: &Scratch) -> Result<Vec<Value>> {
        let Some(binary) = self.binary.as_ref().filter(|_| !self.without_crds) else { return Ok(Vec::new()) };
        let mut command = scratch.command(binary);
        command.arg("crds").env("KUBECONFIG", scratch.folder().join("no-cluster-yet"));
        serde_saphyr::from_multiple(&output_of(command).await?).context("parsing the CRDs")
    }
}

/// Dereferences to [`Cluster`], for `apply`, `get`, `list` and the rest. Dropping it stops all that acts on it.
pub struct Sandbox {
    pub kubelets: Kubelets,
    pub hetzner: Hetzner,
    control_plane: ControlPlane,
    binary: Option<PathBuf>,
    controller_logs: Mutex<Vec<PathBuf>>,
    logs_reported: AtomicBool,
    scratch: Arc<Scratch>,
}

impl Sandbox {
    /// Starts a sandbox with the CRDs of `binary` installed and no controller running.
    ///
    /// Its API server may be one that an earlier test has left and that is verified to be empty again. It is held until
    /// the runtime ends. [`Self::builder`] always starts a new one, and stops it on drop.
    pub async fn start(binary: impl Into<PathBuf>) -> Self {
        let builder = SandboxBuilder { reuses: true, ..Self::builder() };
        builder.binary(binary).start().await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub fn builder() -> SandboxBuilder {
        SandboxBuilder::default()
    }

    pub fn controller(&self) -> ControllerBuilder<'_> {
        ControllerBuilder::new(self)
    }

    pub async fn proxy(&self) -> Proxy {
        Proxy::start(self.client(), &self.scratch).await.expect("the proxy starts")
    }

    /// The binary with these arguments, pointed at this sandbox as its administrator.
    pub fn cli(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.command(self.binary()));
        command.args(arguments).kill_on_drop(true);
        command
    }

    /// Runs kubectl and returns its standard output.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments).await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub async fn try_kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.command(tool("kubectl")?);
        command.env("HOME", self.folder()).args(arguments);
        let output = tokio::time::timeout(DEADLINE, output_of(command)).await;
        output.with_context(|| format!("kubectl {} did not end", arguments.join(" ")))?
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.control_plane.kubeconfig
    }

    pub fn api_server_url(&self) -> &str {
        &self.control_plane.api_server.url
    }

    /// The temporary folder, which holds `ca.crt` and the log of each process.
    pub fn folder(&self) -> &Path {
        self.scratch.folder()
    }

    /// Writes a file into the temporary folder.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.scratch.write(name, content).unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Kills the API server and waits until a new one is ready at the same address.
    pub async fn restart_api_server(&self) {
        self.control_plane.api_server.restart(self).await.unwrap_or_else(|error| panic!("{error:#}"));
    }

    /// Does `work` with kube-scheduler down, so that the next one meets all of its changes at once.
    pub async fn without_scheduler(&self, work: impl Future<Output = ()>) {
        self.control_plane.scheduler.lock().kill();
        work.await;
        self.control_plane.scheduler.lock().restart().unwrap_or_else(|error| panic!("{error:#}"));
    }

    /// Polls until `check` returns `true` or `Some(value)`, and panics with a report after [`DEADLINE`].
    pub async fn wait_for<O: Outcome>(&self, what: &str, check: impl AsyncFnMut() -> O) -> O::Value {
        self.try_wait_for(what, DEADLINE, check).await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub async fn try_wait_for<O: Outcome>(
        &self,
        what: &str,
        limit: Duration,
        check: impl AsyncFnMut() -> O,
    ) -> Result<O::Value> {
        match poll(limit, check).await {
            Some(value) => Ok(value),
            None => bail!("gave up after {limit:?} waiting for: {what}\n{}", self.report().await),
        }
    }

    /// Panics with a report if `check` is ever false during `period`. For showing that something does not happen.
    pub async fn assert_stays(&self, what: &str, period: Duration, mut check: impl AsyncFnMut() -> bool) {
        if poll(period, async || !check().await).await.is_some() {
            panic!("no longer true: {what}\n{}", self.report().await);
        }
    }

    /// The controllers' last log lines, the state of the custom resources and nodes, and the pods not running.
    pub async fn report(&self) -> String {
        self.logs_reported.store(true, Ordering::Relaxed);
        let mut report = self.log_tails();
        for kind in ["HCloudNodeClass", "NodePool", "NodeClaim", "Node", "Pod"] {
            let objects = self.try_list(kind).await.unwrap_or_default();
            let notable = objects.iter().filter(|object| kind != "Pod" || !object.is("Ready") || object.is_deleting());
            for object in notable.take(REPORTED_OBJECTS) {
                let deleting = if object.is_deleting() { " (deleting)" } else { "" };
                let _ = writeln!(report, "{kind} {}{deleting}: {}", object.name(), describe(kind, object));
            }
        }
        let servers = self.hetzner.servers();
        let names: Vec<_> = servers.iter().take(REPORTED_OBJECTS).map(|server| &server.name).collect();
        let _ = write!(report, "{} servers: {names:?}", servers.len());
        report
    }

    pub(crate) fn binary(&self) -> &Path {
        self.binary.as_deref().expect("this sandbox was started without a binary")
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        command
            .env("HCLOUD_TOKEN", self.hetzner.token())
            .env("HCLOUD_ENDPOINT", self.hetzner.endpoint())
            .env("KUBECONFIG", self.kubeconfig())
            .env("CLUSTER_NAME", CLUSTER_NAME);
        command
    }

    pub(crate) fn spawn_controller(&self, command: Command) -> Result<Process> {
        let mut logs = self.controller_logs.lock();
        let process = Process::spawn(&self.scratch, &format!("controller-{}", logs.len() + 1), command)?;
        logs.push(process.log().to_owned());
        Ok(process)
    }

    fn log_tails(&self) -> String {
        self.controller_logs.lock().iter().map(|log| format!("--- {}\n{}\n---\n", log.display(), tail(log))).collect()
    }
}

impl Deref for Sandbox {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.control_plane.cluster
    }
}

impl Drop for Sandbox {
    /// A failed assertion is easier to understand with the log, which is about to be removed.
    fn drop(&mut self) {
        if std::thread::panicking() && !*self.logs_reported.get_mut() {
            eprint!("{}", self.log_tails());
        }
    }
}

fn describe(kind: &str, object: &Value) -> String {
    let summary = |condition: &Value| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
        format!("\n    {kind}={status} {reason} {message}").trim_end().to_owned()
    };
    match kind {
        "Node" => format!("taints {}{}", object["spec"]["taints"], summary(condition(object, "Ready"))),
        "Pod" => format!("on {}{}", object["spec"]["nodeName"], summary(condition(object, "PodScheduled"))),
        _ => object["status"]["conditions"].as_array().into_iter().flatten().map(summary).collect(),
    }
}

async fn output_of(command: Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("running {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} ended with {}: {errors}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
