//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback, tuned to start cheaply.

use std::path::PathBuf;
use std::sync::Arc;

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
    // The rest only saves CPU.
    "--disable-admission-plugins=MutatingAdmissionPolicy,MutatingAdmissionWebhook,ValidatingAdmissionPolicy,\
     ValidatingAdmissionWebhook,ResourceQuota,DefaultIngressClass",
    "--runtime-config=admissionregistration.k8s.io/v1=false,autoscaling/v1=false,autoscaling/v2=false,\
     flowcontrol.apiserver.k8s.io/v1=false",
    "--enable-priority-and-fairness=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
    "--profiling=false",
];

const CONTROLLER_MANAGER_FLAGS: &[&str] = &[
    "--kubeconfig=admin.kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=2000",
    "--kube-api-burst=2000",
    // Attach-detach is left out, so that a VolumeAttachment stays for exactly as long as a test wants it.
    "--controllers=deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,podgc,namespace,\
     serviceaccount,nodelifecycle,taint-eviction-controller,persistentvolume-binder,pv-protection,pvc-protection,\
     ephemeral-volume,csrapproving,csrsigning,bootstrapsigner,tokencleaner,root-ca-cert-publisher",
    "--root-ca-file=ca.crt",
    "--cluster-signing-cert-file=ca.crt",
    "--cluster-signing-key-file=ca.key",
    "--pvclaimbinder-sync-period=1s",
    // Simulated kubelets send no heartbeats.
    "--node-monitor-grace-period=1000h",
    "--node-startup-grace-period=1000h",
    // By default one Node in ten seconds gets its NoExecute taint, and none in a small, unhealthy cluster.
    "--node-monitor-period=250ms",
    "--node-eviction-rate=1000",
    "--secondary-node-eviction-rate=1000",
    "--large-cluster-size-threshold=0",
];

pub(crate) struct ControlPlane {
    pub cluster: Cluster,
    pub url: String,
    pub kubeconfig: PathBuf,
    api_server: tokio::sync::Mutex<Process>,
    pub scheduler: parking_lot::Mutex<Process>,
    _others: [Process; 2],
    _ports: [Port; 2],
}

impl ControlPlane {
    pub async fn start(scratch: &Arc<Scratch>, crds: &[Value], large: bool) -> Result<Self> {
        let spawn = |name: &str, flags: &[&str], more_flags: &[String]| {
            let mut command = scratch.command(tool(name)?);
            command.current_dir(scratch.folder()).args(flags).args(more_flags);
            if cfg!(target_arch = "aarch64") {
                command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            }
            if !large {
                // Together these save about a quarter of the CPU time that a start takes.
                command.env("GOGC", "400").env("GOMAXPROCS", "1");
            }
            Process::spawn(scratch, name, command)
        };

        let (etcd_port, api_port) = (Port::reserve()?, Port::reserve()?);
        let etcd_url = format!("http://127.0.0.1:{}", etcd_port.number);
        let etcd_urls = ["listen", "advertise"].map(|purpose| format!("--{purpose}-client-urls={etcd_url}"));
        let etcd = spawn("etcd", ETCD_FLAGS, &etcd_urls)?;

        let url = format!("https://127.0.0.1:{}", api_port.number);
        let token = format!("{:032x}", rand::random::<u128>());
        let cluster = Cluster::connect(&url, pki::generate(scratch)?, &token)?;
        scratch.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
        let server = json!({"server": url, "certificate-authority": scratch.folder().join("ca.crt")});
        let kubeconfig = scratch.write("admin.kubeconfig", kubeconfig(server, json!({"token": token})))?;

        // An API server that finds etcd's port closed backs off for a second.
        etcd.wait_until_ready(async || TcpStream::connect(("127.0.0.1", etcd_port.number)).await.is_ok()).await?;
        let addresses = [format!("--etcd-servers={etcd_url}"), format!("--secure-port={}", api_port.number)];
        let api_server = spawn("kube-apiserver", API_SERVER_FLAGS, &addresses)?;
        api_server.wait_until_ready(async || serves(&cluster, "/readyz").await).await?;

        // The garbage collector looks for new kinds as it starts, and then only every 30 seconds.
        install_crds(&cluster, crds).await?;
        let controller_manager = spawn("kube-controller-manager", CONTROLLER_MANAGER_FLAGS, &[])?;
        scratch.write("scheduler.json", scheduler_configuration())?;
        let scheduler = spawn("kube-scheduler", &["--config=scheduler.json", "--secure-port=0"], &[])?;
        // Pods are refused until this exists.
        let service_account = "/api/v1/namespaces/default/serviceaccounts/default";
        controller_manager.wait_until_ready(async || serves(&cluster, service_account).await).await?;
        scheduler.wait_until_ready(async || true).await?;

        Ok(Self {
            cluster,
            url,
            kubeconfig,
            api_server: api_server.into(),
            scheduler: scheduler.into(),
            _others: [controller_manager, etcd],
            _ports: [etcd_port, api_port],
        })
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        let mut api_server = self.api_server.lock().await;
        api_server.restart()?;
        api_server.wait_until_ready(async || serves(&self.cluster, "/readyz").await).await
    }
}

pub(crate) fn kubeconfig(cluster: Value, user: Value) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": "default"}}],
        "current-context": "sandbox",
    })
    .to_string()
}

fn scheduler_configuration() -> String {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "admin.kubeconfig", "qps": 2000, "burst": 2000},
        "leaderElection": {"leaderElect": false},
        "podMaxBackoffSeconds": 1,
    })
    .to_string()
}

async fn serves(cluster: &Cluster, path: &str) -> bool {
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
