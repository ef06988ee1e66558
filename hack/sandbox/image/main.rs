//! Runs an image as the chart would, against the sandbox. `hack/image --test` starts this.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use sandbox::manifests::{class, deployment, pool, template_spec};
use sandbox::{CLUSTER_NAME, Controller, Object, Port, Sandbox, tool};
use serde_json::{Value, json};
use tokio::process::Command;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/zimmerer");
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Parser)]
struct Arguments {
    /// The folder with the OCI layout.
    layout: PathBuf,
    architectures: Vec<String>,
}

async fn output(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(tool(program)?);
    command.env_clear().env("HOME", sandbox.folder()).env("KUBECONFIG", sandbox.kubeconfig());
    let output = command.args(arguments).output().await?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
    let file = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(file.parent().context("no folder")?)?;
    Ok(fs::write(file, content)?)
}

/// An unpacked image, with the files that a kubelet would add.
struct Container {
    root: PathBuf,
    pod: Value,
    command: Vec<String>,
}

impl Container {
    async fn unpack(sandbox: &Sandbox, image: &str, architecture: &str) -> Result<Self> {
        let platform = format!("--platform=linux/{architecture}");
        let config: Value = serde_json::from_str(&output(sandbox, "crane", &["config", &platform, image]).await?)?;
        let pod = sandbox.get("Deployment", "kube-system/zimmerer").await.context("no Deployment")?;
        let pod = pod["spec"]["template"]["spec"].clone();
        let user = format!("{}:{}", pod["securityContext"]["runAsUser"], pod["securityContext"]["runAsGroup"]);
        ensure!(config["architecture"] == architecture && config["config"]["User"] == user, "{config}");

        let root = sandbox.folder().join(architecture);
        let files = root.with_extension("tar");
        fs::create_dir(&root)?;
        output(sandbox, "crane", &["export", &platform, image, &files.to_string_lossy()]).await?;
        ensure!(Command::new("tar").arg("-xf").arg(files).current_dir(&root).status().await?.success());

        let mount = pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().context("no mount")?;
        write(&root, &format!("{mount}/token"), sandbox.hetzner.token())?;
        write(&root, "/etc/hosts", "127.0.0.1 localhost\n")?;
        let token = sandbox.kubectl(&["create", "token", "zimmerer", "-n", "kube-system"]).await;
        write(&root, &format!("{ACCOUNT}/token"), token.trim())?;
        // A name, so that the static binary has to resolve one.
        let server = sandbox.api_server_url().replace("127.0.0.1", "localhost");
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority": format!("{ACCOUNT}/ca.crt")}}],
            "users": [{"name": "it", "user": {"tokenFile": format!("{ACCOUNT}/token")}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        write(&root, "/kubeconfig", kubeconfig.to_string())?;

        let (uid, gid) = user.split_once(':').unwrap_or_default();
        let isolation = ["--unshare-user", "--die-with-parent", "--uid", uid, "--gid", gid, "--ro-bind"];
        let mut command = Vec::from(isolation.map(str::to_owned));
        // Every container runtime adds /dev, and a static binary reads its random numbers there.
        fs::create_dir(root.join("dev"))?;
        command.extend([&root.to_string_lossy(), "/", "--dev", "/dev"].map(str::to_owned));
        if architecture == "arm64" && std::env::consts::ARCH != "aarch64" {
            fs::copy(tool("qemu-aarch64-static")?, root.join("qemu"))?;
            command.push("/qemu".to_owned());
        }
        command.extend(texts(&config["config"]["Entrypoint"]).map(str::to_owned));
        Ok(Self { root, pod, command })
    }

    fn trust(&self, authority: impl AsRef<[u8]>) -> Result<()> {
        write(&self.root, &format!("{ACCOUNT}/ca.crt"), authority)
    }

    async fn spawn(&self, sandbox: &Sandbox, hetzner: &str) -> Result<Controller> {
        let container = &self.pod["containers"][0];
        let arguments: Vec<&str> = self.command.iter().map(String::as_str).chain(texts(&container["args"])).collect();
        let mut controller = sandbox.controller().command(tool("bwrap")?, &arguments).unset("HCLOUD_TOKEN");
        for variable in container["env"].as_array().into_iter().flatten() {
            let [name, value] = ["name", "value"].map(|field| variable[field].as_str().unwrap_or_default());
            controller = controller.env(name, value);
        }
        Ok(controller.env("KUBECONFIG", "/kubeconfig").env("HCLOUD_ENDPOINT", hetzner).spawn().await)
    }
}

async fn refuses_certificate(sandbox: &Sandbox, container: &Container, hetzner: &str) -> Result<()> {
    let controller = container.spawn(sandbox, hetzner).await?;
    sandbox.wait_for("a certificate to be refused", async || controller.logs().contains("certificate")).await;
    Ok(())
}

async fn try_out(sandbox: &Sandbox, image: &str, architecture: &str) -> Result<()> {
    let container = Container::unpack(sandbox, image, architecture).await?;
    container.trust(rcgen::generate_simple_self_signed(["localhost".to_owned()])?.cert.pem())?;
    refuses_certificate(sandbox, &container, &sandbox.hetzner.endpoint()).await?;
    container.trust(fs::read(sandbox.folder().join("ca.crt"))?)?;
    // No public authority has signed the API server's certificate, so it cannot pass for Hetzner.
    refuses_certificate(sandbox, &container, sandbox.api_server_url()).await?;

    let controller = container.spawn(sandbox, &sandbox.hetzner.endpoint()).await?;
    controller.ready().await;
    let in_its_pool = template_spec(json!({"nodeSelector": {"karpenter.sh/nodepool": architecture}}));
    sandbox.apply(class(architecture)).await;
    sandbox.apply(pool(architecture, architecture)).await;
    sandbox.apply(deployment(architecture, 1, "1", "1Gi").with(in_its_pool)).await;
    sandbox.wait_for("a pod on a new node", async || !sandbox.ready_pods(architecture).await.is_empty()).await;
    println!("{architecture}: it verifies both certificates, and has launched a node for a pod.");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let sandbox = Sandbox::builder().start().await?;
    let port = Port::reserve()?;
    let address = format!("127.0.0.1:{}", port.number);
    let mut registry = Command::new(tool("crane")?);
    registry.args(["registry", "serve", "--address", &address]).env_clear().stderr(Stdio::null());
    let _registry = registry.kill_on_drop(true).spawn()?;
    sandbox.wait_for("the registry", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
    let image = format!("{address}/zimmerer:test");
    output(&sandbox, "crane", &["push", "--index", &arguments.layout.to_string_lossy(), &image]).await?;
    output(&sandbox, "crane", &["validate", "--remote", &image]).await?;

    let values = format!("--set=clusterName={CLUSTER_NAME},image.repository=example.org/zimmerer");
    output(&sandbox, "helm", &["install", "zimmerer", CHART, "-n", "kube-system", &values]).await?;
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    for architecture in &arguments.architectures {
        try_out(&sandbox, &image, architecture).await?;
    }
    Ok(())
}
