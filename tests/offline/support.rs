//! Runs programs where they have no cluster to reach.

use std::{ffi::OsStr, path::Path};

use sandbox::hetzner::Hetzner;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

pub const BINARY: &str = env!("CARGO_BIN_EXE_zimmerer");

/// An empty working folder without a kubeconfig, and the simulated Hetzner API without its token.
pub struct Shell {
    folder: TempDir,
    pub hetzner: Hetzner,
}

/// A command that has ended.
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub error: String,
}

impl Shell {
    pub async fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), hetzner: Hetzner::start().await.unwrap() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.folder()).kill_on_drop(true);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder());
        command.env("HCLOUD_ENDPOINT", self.hetzner.endpoint()).env("KUBECONFIG", self.folder().join("none"));
        command
    }

    pub fn token(&self) -> String {
        self.hetzner.token()
    }

    pub async fn zimmerer(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(BINARY).args(arguments)).await
    }
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let output = command.output().await.unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), error: text(output.stderr) }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.error);
        self.out
    }
}

/// The absolute path of a file of the repository.
pub fn in_repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn read_text(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

pub fn read_yaml(path: &str) -> Value {
    serde_saphyr::from_str(&read_text(path)).unwrap()
}

/// The items of a JSON list, and none if it is absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
