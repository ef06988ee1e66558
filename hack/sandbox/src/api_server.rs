//! etcd and kube-apiserver on loopback, tuned to start cheaply.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Method, Request, header};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::cluster::{Cluster, MERGE_PATCH};
use crate::object::{Object, condition};
use crate::pki;
use crate::port::Port;
use crate::process::{Process, Scratch, tool};
use crate::wait::{DEADLINE, poll};

/// A start is seconds of work for one thread, which a crowded machine can stretch beyond [`DEADLINE`].
const START_DEADLINE: Duration = Duration::from_secs(180);

const ETCD_FLAGS: &[&str] = &[
    "--data-dir=etcd",
    "--unsafe-no-fsync",
    "--listen-peer-urls=http://127.0.0.1:0",
    // A lone member still waits out one election.
    "--heartbeat-interval=20",
    "--election-timeout=100",
    "--logger=zap",
    "--log-level=error",
];

const API_SERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.96.0.0/24",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--client-ca-file=ca.crt",
    "--token-auth-file=tokens.csv",
    "--enable-bootstrap-token-auth",
    "--authorization-mode=Node,RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=service-account.pub",
    "--service-account-signing-key-file=service-account.key",
    "--allow-privileged",
    "--enable-admission-plugins=NodeRestriction",
    // Renewing its Lease is all that an API server at rest would write.
    "--feature-gates=APIServerIdentity=false",
    // The rest only saves CPU.
    "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionPolicy,\
     ValidatingAdmissionWebhook,ResourceQuota,DefaultIngressClass",
    "--runtime-config=admissionregistration.k8s.io/v1=false,autoscaling/v1=false,autoscaling/v2=false",
    "--enable-priority-and-fairness=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
    "--profiling=false",
];

/// What the control plane is tuned for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Size {
    /// A cheap start.
    #[default]
    Small,
    /// Hundreds of nodes.
    Large,
}

/// Has a [`Scratch`] of its own, because it may serve several sandboxes in turn.
pub(crate) struct ApiServer {
    pub url: String,
    pub token: String,
    pub etcd_url: String,
    authority: Vec<u8>,
    process: tokio::sync::Mutex<Process>,
    _etcd: Process,
    _ports: [Port; 2],
    scratch: Arc<Scratch>,
}

impl ApiServer {
    pub async fn start(crds: &[Value], size: Size) -> Result<(Self, Cluster)> {
        let scratch = Scratch::new()?;
        let etcd_port = Port::reserve()?;
        let api_port = Port::reserve()?;
        let etcd_url = format!("http://127.0.0.1:{}", etcd_port.number);
        let etcd_urls = ["listen", "advertise"].map(|purpose| format!("--{purpose}-client-urls={etcd_url}"));
        let etcd = spawn_component(&scratch, "etcd", ETCD_FLAGS, &etcd_urls, size)?;

        let url = format!("https://127.0.0.1:{}", api_port.number);
        let token = format!("{:032x}", rand::random::<u128>());
        let authority = pki::generate(&scratch)?;
        let cluster = Cluster::connect(&url, authority.clone(), &token)?;
        scratch.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;

        // An API server that finds etcd's port closed backs off for a second.
        etcd.wait_until_ready(async || TcpStream::connect(("127.0.0.1", etcd_port.number)).await.is_ok()).await?;
        let addresses = [format!("--etcd-servers={etcd_url}"), format!("--secure-port={}", api_port.number)];
        let process = spawn_component(&scratch, "kube-apiserver", API_SERVER_FLAGS, &addresses, size)?;
        process.wait_until_ready_within(START_DEADLINE, async || serves(&cluster, "/readyz").await).await?;
        install_crds(&cluster, crds).await?;

        let server = Self {
            url,
            token,
            etcd_url,
            authority,
            process: process.into(),
            _etcd: etcd,
            _ports: [etcd_port, api_port],
            scratch,
        };
        Ok((server, cluster))
    }

    /// A client for the current runtime.
    pub fn connect(&self) -> Result<Cluster> {
        Cluster::connect(&self.url, self.authority.clone(), &self.token)
    }

    /// Makes the certificates and the logs appear in another folder.
    pub fn share_files(&self, folder: &Path) -> Result<()> {
        for name in ["ca.crt", "ca.key", "serving.crt", "serving.key"] {
            std::fs::copy(self.scratch.folder().join(name), folder.join(name))?;
        }
        for name in ["etcd.log", "kube-apiserver.log"] {
            std::os::unix::fs::symlink(self.scratch.folder().join(name), folder.join(name))?;
        }
        Ok(())
    }

    pub async fn restart(&self, cluster: &Cluster) -> Result<()> {
        let mut process = self.process.lock().await;
        process.restart()?;
        process.wait_until_ready_within(START_DEADLINE, async || serves(cluster, "/readyz").await).await
    }
}

/// Starts one of the control plane's programs in the scratch folder.
pub(crate) fn spawn_component(
    scratch: &Arc<Scratch>,
    name: &str,
    flags: &[&str],
    more_flags: &[String],
    size: Size,
) -> Result<Process> {
    let mut command = scratch.command(tool(name)?);
    command.current_dir(scratch.folder()).args(flags).args(more_flags);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    if size == Size::Small {
        // Together these save about a quarter of the CPU time that a start takes.
        command.env("GOGC", "400").env("GOMAXPROCS", "1");
        // A soft limit, for an API server that has served many tests.
        command.env("GOMEMLIMIT", "600MiB");
    }
    Process::spawn(scratch, name, command)
}

pub(crate) async fn serves(cluster: &Cluster, path: &str) -> bool {
    let request = Request::get(path).body(Vec::new()).expect("the path is valid");
    cluster.client().request_text(request).await.is_ok()
}

async fn install_crds(cluster: &Cluster, crds: &[Value]) -> Result<()> {
    for crd in crds {
        cluster.try_create(crd.clone()).await.with_context(|| format!("installing the CRD {}", crd.name()))?;
    }
    for crd in crds {
        poll(DEADLINE, async || is_discoverable(cluster, crd).await && backdate(cluster, crd.name()).await)
            .await
            .with_context(|| format!("the CRD {} was never established", crd.name()))?;
    }
    Ok(())
}

/// Asks the way the garbage collector does.
async fn is_discoverable(cluster: &Cluster, crd: &Value) -> bool {
    let request = Request::get("/apis")
        .header(header::ACCEPT, "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
        .body(Vec::new())
        .expect("the request is valid");
    let entry = format!(r#""resource":{}"#, crd["spec"]["names"]["plural"]);
    cluster.client().request_text(request).await.is_ok_and(|groups| groups.contains(&entry))
}

/// The API server delays every create by two seconds while the kind's CRD is less than five seconds old.
async fn backdate(cluster: &Cluster, name: &str) -> bool {
    let Some(mut crd) = cluster.get("CustomResourceDefinition", name).await else { return false };
    if condition(&crd, "Established")["status"] != "True" {
        return false;
    }
    for condition in crd["status"]["conditions"].as_array_mut().into_iter().flatten() {
        condition["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    }
    let patch = json!({"metadata": {"resourceVersion": crd["metadata"]["resourceVersion"]}, "status": crd["status"]});
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}/status");
    cluster.send(Method::PATCH, &path, MERGE_PATCH, &patch).await.is_ok()
}
