//! Stand-ins for the kubelets, Hetzner's cloud controller manager and its CSI driver.
//!
//! `machines` turns servers into Nodes, and `pods` runs the pods of every Node. Neither writes anything at rest.
//! Annotations on a pod steer it, and can be changed while it runs:
//!
//! | Annotation | Effect |
//! |---|---|
//! | `sandbox/ready: "false"` | It runs but is not Ready |
//! | `sandbox/ready-after: "5"` | It becomes Ready that many seconds after it starts |
//! | `sandbox/phase: Succeeded` or `Failed` | It ends |
//! | `sandbox/hold-termination` | Once deleted, it stays terminating |

mod machines;
mod node;
mod pods;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use self::node::Readiness;
use crate::cluster::Cluster;
use crate::hetzner::{Hetzner, Server};
use crate::object::Object;
use crate::wait::{DEADLINE, Task, poll};

/// Enough to keep the API server busy without queueing behind it.
const CONCURRENT_WRITES: usize = 16;

/// No pod becomes Ready on a Node with this annotation, as with a bad image. A Node gets it if its server's user data
/// contains this text.
pub const BREAKS_PODS: &str = "sandbox/breaks-pods";

/// What a server does once it has booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Joins,
    NeverRegisters,
    NeverReady,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// From a server running to its kubelet registering.
    pub boot_delay: Duration,
    /// Whether the server of a claim registers with the taint `karpenter.sh/unregistered`.
    pub unregistered_taint: bool,
    /// The key of a `NoSchedule` taint that every new Node registers with, as user data can make it.
    pub extra_taint: Option<&'static str>,
    /// Whether the kubelet knows its provider ID. If not, the cloud controller manager fills it in.
    pub registers_provider_id: bool,
    /// Whether the cloud controller manager labels new Nodes and lifts its taint.
    pub initializes_nodes: bool,
    pub zone_label: bool,
    /// Whether the cloud controller manager deletes the Node of a server that is gone. Either way its `Ready`
    /// condition turns `Unknown`.
    pub deletes_nodes: bool,
    /// Whether the pods of a deleted Node go at once. If not, the real pod collector takes 40 to 60 seconds.
    pub deletes_orphaned_pods: bool,
    /// Withheld from pods, on top of the kubelet's default eviction thresholds.
    pub reserved_millicores: u64,
    pub reserved_memory_mib: u64,
    pub max_pods: u32,
    /// The share of the advertised memory that Nodes report, in place of the shares seen on real ones.
    pub memory_share: Option<f64>,
    /// The extended resources that Nodes register with, by server type, as in `{"cx23": {"example.org/fuse": "2"}}`.
    pub extended: Value,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            boot_delay: Duration::from_millis(200),
            unregistered_taint: true,
            extra_taint: None,
            registers_provider_id: true,
            initializes_nodes: true,
            zone_label: true,
            deletes_nodes: true,
            deletes_orphaned_pods: true,
            reserved_millicores: 0,
            reserved_memory_mib: 0,
            max_pods: 110,
            memory_share: None,
            extended: Value::Null,
        }
    }
}

type JoinRule = Arc<dyn Fn(&Server) -> Join + Send + Sync>;

/// Held from reading the [`Controls`] until the Nodes are written, so that a write decided under earlier controls
/// cannot land on top of what a test has set since.
type NodeWrites = Arc<tokio::sync::Mutex<()>>;

/// What tests have asked for.
struct Controls {
    settings: Settings,
    join_rule: JoinRule,
    not_ready: HashSet<String>,
    rejoining: HashSet<String>,
}

pub struct Kubelets {
    cluster: Cluster,
    controls: Arc<Mutex<Controls>>,
    node_writes: NodeWrites,
    _tasks: [Task; 2],
}

impl Kubelets {
    pub(crate) fn start(cluster: Cluster, hetzner: Hetzner) -> Self {
        let controls = Arc::new(Mutex::new(Controls {
            settings: Settings::default(),
            join_rule: Arc::new(|_| Join::Joins),
            not_ready: HashSet::new(),
            rejoining: HashSet::new(),
        }));
        let node_writes = NodeWrites::default();
        let tasks = [
            Task::spawn(machines::run(cluster.clone(), hetzner, controls.clone(), node_writes.clone())),
            Task::spawn(pods::run(cluster.clone(), controls.clone())),
        ];
        Self { cluster, controls, node_writes, _tasks: tasks }
    }

    pub fn configure(&self, edit: impl FnOnce(&mut Settings)) {
        edit(&mut self.controls.lock().settings);
    }

    /// Decides for every server that has not joined yet, those held by an earlier rule included.
    pub fn set_join(&self, rule: impl Fn(&Server) -> Join + Send + Sync + 'static) {
        self.controls.lock().join_rule = Arc::new(rule);
    }

    /// Makes the kubelet report the Node as NotReady, or as Ready again.
    pub async fn set_ready(&self, name: &str, ready: bool) {
        let _guard = self.node_writes.lock().await;
        let readiness = if ready {
            self.controls.lock().not_ready.remove(name);
            Readiness::Ready
        } else {
            self.controls.lock().not_ready.insert(name.to_owned());
            Readiness::NotReady
        };
        let node = self.cluster.get("Node", name).await.unwrap_or_else(|| panic!("there is no Node {name}"));
        let reported = node::report(&self.cluster, &node, readiness).await;
        reported.unwrap_or_else(|error| panic!("setting the readiness of {name} failed: {error}"));
    }

    /// Restarts the server's kubelet, which registers again as soon as the name is free.
    pub fn rejoin(&self, name: &str) {
        self.controls.lock().rejoining.insert(name.to_owned());
    }

    /// Adds a Node with no Hetzner server behind it, and returns it once pods can be scheduled there.
    pub async fn add_foreign_node(&self, name: &str, cores: u32, memory_gb: f64) -> Value {
        let settings = self.controls.lock().settings.clone();
        self.cluster.create(node::foreign(name, cores, memory_gb, &settings)).await;
        let schedulable = async || self.cluster.get("Node", name).await.filter(|node| !node.has_taint(node::NOT_READY));
        poll(DEADLINE, schedulable).await.unwrap_or_else(|| panic!("{name} never lost its not-ready taint"))
    }
}
