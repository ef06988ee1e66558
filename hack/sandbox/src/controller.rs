//! The controller under test, as a child process.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;

use crate::metrics;
use crate::port::Port;
use crate::process::{Process, read_log, tail};
use crate::proxy::Proxy;
use crate::sandbox::Sandbox;
use crate::wait::{DEADLINE, poll};

#[must_use = "call start() or spawn()"]
pub struct ControllerBuilder<'a> {
    sandbox: &'a Sandbox,
    program: Option<OsString>,
    arguments: Vec<OsString>,
    /// `None` unsets a variable.
    overrides: Vec<(String, Option<OsString>)>,
    proxy: Option<Proxy>,
}

impl<'a> ControllerBuilder<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, program: None, arguments: vec!["run".into()], overrides: Vec::new(), proxy: None }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.overrides.push((name.to_owned(), Some(value.as_ref().to_owned())));
        self
    }

    pub fn envs(self, variables: &[(&str, &str)]) -> Self {
        variables.iter().fold(self, |builder, (name, value)| builder.env(name, value))
    }

    pub fn unset(mut self, name: &str) -> Self {
        assert!(!matches!(name, "HCLOUD_ENDPOINT" | "KUBECONFIG"), "without {name} the controller leaves the sandbox");
        self.overrides.push((name.to_owned(), None));
        self
    }

    /// Runs this instead of `<binary> run`.
    pub fn command(mut self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        self.program = Some(program.as_ref().to_owned());
        self.arguments = arguments.iter().map(OsString::from).collect();
        self
    }

    /// Uses this proxy instead of a new one, so that faults can be in place before the first request.
    pub fn proxy(mut self, proxy: &Proxy) -> Self {
        self.proxy = Some(proxy.clone());
        self
    }

    /// Starts the controller and waits for `/readyz`.
    pub async fn start(self) -> Controller {
        let controller = self.spawn().await;
        controller.ready().await;
        controller
    }

    /// Starts the controller without waiting for it.
    pub async fn spawn(self) -> Controller {
        self.try_spawn().await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    async fn try_spawn(self) -> Result<Controller> {
        let proxy = match self.proxy {
            Some(proxy) => proxy,
            None => self.sandbox.proxy().await,
        };
        let metrics_port = Port::reserve()?;
        let probe_port = Port::reserve()?;
        let mut command = self.sandbox.command(self.program.unwrap_or_else(|| self.sandbox.binary().into()));
        command
            .args(self.arguments)
            .env("KUBECONFIG", proxy.kubeconfig())
            .env("BIND_ADDRESS", "127.0.0.1")
            .env("METRICS_PORT", metrics_port.number.to_string())
            .env("HEALTH_PROBE_PORT", probe_port.number.to_string());
        for (name, value) in self.overrides {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(DEADLINE).build()?;
        Ok(Controller { process: self.sandbox.spawn_controller(command)?, proxy, http, metrics_port, probe_port })
    }
}

/// Killed on drop. Its proxy, ports and log carry over a restart.
#[must_use = "the controller is killed when this is dropped"]
pub struct Controller {
    process: Process,
    pub proxy: Proxy,
    http: reqwest::Client,
    metrics_port: Port,
    probe_port: Port,
}

impl Controller {
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Everything written to standard output and standard error so far.
    pub fn logs(&self) -> String {
        read_log(self.process.log())
    }

    /// The lines of [`Self::logs`] that are JSON.
    pub fn log_records(&self) -> Vec<Value> {
        self.logs().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn log_file(&self) -> &Path {
        self.process.log()
    }

    pub fn metrics_url(&self) -> String {
        format!("http://127.0.0.1:{}/metrics", self.metrics_port.number)
    }

    pub async fn metrics(&self) -> String {
        let scrape = async { self.http.get(self.metrics_url()).send().await?.error_for_status()?.text().await };
        scrape.await.unwrap_or_else(|error| panic!("scraping the controller failed: {error}"))
    }

    /// The sum of the series of this name that carry all of `labels`; zero if there are none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        metrics::sum(&self.metrics().await, name, labels)
    }

    /// The HTTP status of a health endpoint, or 0 if nothing answers.
    pub async fn probe(&self, path: &str) -> u16 {
        let url = format!("http://127.0.0.1:{}{path}", self.probe_port.number);
        self.http.get(url).send().await.map_or(0, |response| response.status().as_u16())
    }

    /// Waits for `/readyz`.
    pub async fn ready(&self) {
        if let Err(error) = self.process.wait_until_ready(async || self.probe("/readyz").await == 200).await {
            panic!("{error:#}");
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Sends SIGKILL and returns once the process is gone.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub fn is_running(&self) -> bool {
        self.process.exit_status().is_none()
    }

    /// Waits for the process to exit.
    pub async fn exited(&self) -> ExitStatus {
        let status = poll(DEADLINE, async || self.process.exit_status()).await;
        status.unwrap_or_else(|| panic!("the controller did not exit. Its last output:\n{}", tail(self.log_file())))
    }

    /// Sets a variable for the next restart.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.process.command_mut().env(name, value);
    }

    /// Kills the process if it still runs, starts it again and waits for `/readyz`.
    pub async fn restart(&mut self) {
        self.respawn();
        self.ready().await;
    }

    /// Like [`Self::restart`], without the wait.
    pub fn respawn(&mut self) {
        self.process.restart().expect("the controller starts again");
    }

    /// The most resident memory that the running process has had. Linux only.
    pub fn peak_memory_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap_or_default();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        kib.map(|kib: f64| kib / 1024.0).expect("the controller is running and /proc reports its peak memory")
    }
}
