//! An API server, and the kube-controller-manager and kube-scheduler that each sandbox starts for itself.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api_server::{ApiServer, Size, serves, spawn_component};
use crate::cluster::Cluster;
use crate::process::{Process, Scratch};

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
    pub kubeconfig: PathBuf,
    pub scheduler: parking_lot::Mutex<Process>,
    _controller_manager: Process,
    pub api_server: Arc<ApiServer>,
}

impl ControlPlane {
    /// The CRDs must be there already: the garbage collector looks for kinds as it starts, then only every 30 seconds.
    pub async fn start(
        scratch: &Arc<Scratch>,
        api_server: Arc<ApiServer>,
        cluster: Cluster,
        size: Size,
        default_spread: Option<Value>,
    ) -> Result<Self> {
        api_server.share_files(scratch.folder())?;
        let server = json!({"server": api_server.url, "certificate-authority": scratch.folder().join("ca.crt")});
        let kubeconfig = scratch.write("admin.kubeconfig", kubeconfig(server, json!({"token": api_server.token})))?;

        let spawn = |name, flags| spawn_component(scratch, name, flags, &[], size);
        let controller_manager = spawn("kube-controller-manager", CONTROLLER_MANAGER_FLAGS)?;
        scratch.write("scheduler.json", scheduler_configuration(default_spread))?;
        let scheduler = spawn("kube-scheduler", &["--config=scheduler.json", "--secure-port=0"])?;
        // Pods are refused until this exists.
        let service_account = "/api/v1/namespaces/default/serviceaccounts/default";
        controller_manager.wait_until_ready(async || serves(&cluster, service_account).await).await?;
        scheduler.wait_until_ready(async || true).await?;

        Ok(Self {
            cluster,
            kubeconfig,
            scheduler: scheduler.into(),
            _controller_manager: controller_manager,
            api_server,
        })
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

fn scheduler_configuration(default_spread: Option<Value>) -> String {
    let spread = default_spread.map(|constraints| {
        json!({"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": constraints}})
    });
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "admin.kubeconfig", "qps": 2000, "burst": 2000},
        "leaderElection": {"leaderElect": false},
        "podMaxBackoffSeconds": 1,
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": Vec::from_iter(spread)}],
    })
    .to_string()
}
