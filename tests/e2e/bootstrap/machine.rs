//! Boots a server's user data with the real cloud-init, in namespaces that leave the host untouched.
//!
//! The metadata service, every download, the package manager and systemd are the script `stand-in`.

use std::{
    ffi::OsStr,
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
};

use base64::prelude::*;
use sandbox::{Sandbox, hetzner::Server, tool};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

/// The least that lets containerd answer the kubelet without privileges.
const CONTAINERD: &str = r#"
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
"#;

pub struct Machine {
    root: PathBuf,
    _namespaces: Child,
}

/// Undoes the compression of large user data, as Talos and cloud-init's Hetzner data source do.
pub fn user_data(server: &Server) -> String {
    let text = server.user_data.clone().unwrap_or_default();
    BASE64_STANDARD.decode(&text).map_or(text, |bytes| gunzip(&bytes))
}

pub fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}

/// Runs a tool that judges a file, and returns what it printed.
pub async fn passes(sandbox: &Sandbox, name: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let mut command = Command::new(tool(name).unwrap());
    let output = command.env_clear().env("HOME", sandbox.folder()).args(arguments).output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{name}: {printed}");
    printed
}

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

impl Machine {
    /// With no network at all.
    pub async fn boot(sandbox: &Sandbox, server: &Server) -> Self {
        Self::boot_with_programs(sandbox, server, &[]).await
    }

    /// As from a snapshot that has these programs installed.
    pub async fn boot_with_programs(sandbox: &Sandbox, server: &Server, programs: &[&str]) -> Self {
        let root = Self::prepare(sandbox, server);
        let folder = root.join("usr/local/bin");
        fs::create_dir_all(&folder).unwrap();
        for program in programs {
            let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/bootstrap/stand-in");
            std::os::unix::fs::symlink(stand_in, folder.join(program)).unwrap();
        }
        Self::start(root, &["--net"]).await
    }

    /// With the real kubeadm, kubelet and containerd, which reach the sandbox's API server on loopback.
    pub async fn boot_with_kubelet(sandbox: &Sandbox, server: &Server) -> Self {
        let root = Self::prepare(sandbox, server);
        let plugins = tool("loopback").unwrap().with_file_name("");
        write(&root, "containerd.toml", format!("{CONTAINERD}cni.bin_dir = {:?}\n", plugins.display().to_string()));
        let network = r#"{"cniVersion": "0.3.1", "name": "only", "plugins": [{"type": "loopback"}]}"#;
        write(&root, "etc/cni/net.d/only.conflist", network);
        Self::start(root, &[]).await
    }

    fn prepare(sandbox: &Sandbox, server: &Server) -> PathBuf {
        let root = sandbox.folder().join(&server.name);
        write(&root, "user-data", user_data(server));
        write(&root, "metadata/instance-id", server.id.to_string());
        write(&root, "metadata/public-ipv4", server.ipv4.map(|ip| ip.to_string()).unwrap_or_default());
        // Another network comes first, so that taking the first entry would be wrong.
        let networks = [(1, "192.168.0.9".to_owned(), "192.168.0.1", "ens10")].into_iter();
        let networks =
            networks.chain(server.networks.iter().map(|it| (it.network, it.ip.to_string(), "10.0.0.1", "enp7s0")));
        let (entries, addresses): (String, String) = networks
            .map(|(id, ip, gateway, interface)| {
                let entry = format!("- ip: {ip}\n  alias_ips: []\n  network_id: {id}\n  gateway: {gateway}\n");
                (entry, format!("3: {interface}    inet {ip}/32 brd {ip} scope global dynamic {interface}\n"))
            })
            .collect();
        write(&root, "metadata/private-networks", entries);
        write(&root, "addresses", "");
        write(&root, "all-addresses", addresses);
        root
    }

    async fn start(root: PathBuf, more_namespaces: &[&str]) -> Self {
        let mut namespaces = Command::new("unshare")
            .args(["--user", "--map-root-user", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"])
            .args(more_namespaces)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/bootstrap/boot"))
            .args([&root, tool("cloud-init").unwrap().parent().unwrap()])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("unshare, of util-linux, is installed");
        let mut line = String::new();
        let mut output = BufReader::new(namespaces.stdout.take().unwrap());
        let _ = tokio::time::timeout(sandbox::DEADLINE * 2, output.read_line(&mut line)).await;
        let machine = Self { root, _namespaces: namespaces };
        assert_eq!(line, "booted\n", "the boot failed; it needs unprivileged user namespaces");
        machine
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub fn yaml(&self, path: &str) -> Value {
        serde_saphyr::from_str(&self.read(path)).unwrap()
    }

    /// The value that a shell reads from `join.env`.
    pub async fn variable(&self, name: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!(r#". "$0" && printf %s "${name}""#)])
            .arg(self.path("etc/karpenter-hetzner/join.env"));
        String::from_utf8(shell.output().await.unwrap().stdout).unwrap()
    }

    /// Asserts that the stand-ins were called with these texts, in this order.
    #[track_caller]
    pub fn assert_called(&self, texts: &[&str]) {
        let calls = self.read("calls");
        let mut rest = calls.as_str();
        for text in texts {
            rest = rest.split_once(text).unwrap_or_else(|| panic!("{text:?} is missing or too early in:\n{calls}")).1;
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = self.read("console");
            let lines: Vec<_> = console.lines().filter(|line| !line.contains("[DEBUG]")).collect();
            eprintln!("--- {}\n{}", self.root.display(), lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
