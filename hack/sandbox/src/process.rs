//! Child processes and scratch files that never outlive the sandbox, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{DEADLINE, poll};

/// The path of a program that `hack/tools` provides.
pub fn tool(name: &str) -> Result<PathBuf> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).context("no repository root")?;
    let path = repository.join(".tools/bin").join(name);
    ensure!(path.exists(), "{} is missing: run hack/tools to fetch it", path.display());
    Ok(path)
}

/// A temporary folder and a process group.
///
/// Two shells wait for a pipe from this process to close, which it does on drop and on any death, SIGKILL included.
/// The first leads the group and kills it. The second outlives the first and removes the folder.
pub(crate) struct Scratch {
    folder: PathBuf,
    killer: Child,
    sweeper: Child,
}

impl Scratch {
    pub fn new() -> Result<Arc<Self>> {
        let folder = tempfile::Builder::new().prefix("zimmerer-sandbox-").tempdir()?;
        // The kernel sends SIGHUP to an orphaned group that has a stopped member.
        let mut killer = shell("trap '' HUP; read -r _; kill -KILL 0").stdin(Stdio::piped()).spawn()?;
        let killer_output = killer.stdout.take().context("no pipe from the shell")?;
        // A dying child can slip one last file past the first attempt.
        let sweeper = shell(r#"read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#)
            .arg(folder.path())
            .stdin(killer_output)
            .spawn()?;
        Ok(Arc::new(Self { folder: folder.keep(), killer, sweeper }))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// A command that dies with the sandbox. Its environment is empty, so that no real credential can reach it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().stdin(Stdio::null()).process_group(self.killer.id().cast_signed());
        command
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.killer.wait();
        let _ = self.sweeper.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    command
}

/// A long-running child whose output goes to a file. It is killed on drop.
pub(crate) struct Process {
    command: Command,
    child: Mutex<Child>,
    log: PathBuf,
    _scratch: Arc<Scratch>,
}

impl Process {
    pub fn spawn(scratch: &Arc<Scratch>, name: &str, mut command: Command) -> Result<Self> {
        let log = scratch.folder.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        command.stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Self { command, child: Mutex::new(child), log, _scratch: scratch.clone() })
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> &Path {
        &self.log
    }

    /// The command that [`Self::restart`] runs.
    pub fn command_mut(&mut self) -> &mut Command {
        &mut self.command
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("the state of our own child is readable")
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once the child is reaped, its ID may belong to someone else.
        if matches!(child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&child), signal).expect("our own child can be signalled");
        }
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        *self.child.get_mut() = self.command.spawn()?;
        Ok(())
    }

    /// Waits until `is_ready`, and fails with the last output as soon as the process exits instead.
    pub async fn wait_until_ready(&self, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        self.wait_until_ready_within(DEADLINE, is_ready).await
    }

    pub async fn wait_until_ready_within(&self, limit: Duration, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let settled = poll(limit, async || self.exit_status().is_some() || is_ready().await).await;
        let problem = match (self.exit_status(), settled) {
            (None, Some(())) => return Ok(()),
            (None, None) => format!("was not ready within {limit:?}"),
            (Some(status), _) => format!("ended with {status}"),
        };
        bail!("{} {problem}. Its last output:\n{}", self.command.get_program().display(), tail(&self.log))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(path: &Path) -> String {
    const LINES: usize = 40;
    let log = read_log(path);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}
