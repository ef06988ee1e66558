//! Every label, annotation, taint and finalizer name. They are stored in clusters, so none may change.

pub const CLASS_GROUP: &str = "karpenter.hetzner.cloud";
pub const CLASS_KIND: &str = "HCloudNodeClass";
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const CLASS_FINALIZER: &str = "karpenter.hetzner.cloud/termination";
pub const CSI_DRIVER: &str = "csi.hetzner.cloud";
pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// The ConfigMap in `SYSTEM_NAMESPACE` that lists the nodes that are gone.
pub const HISTORY: &str = "zimmerer-history";
/// The key in a pool's `limits` for what its servers cost a month.
pub const MONTHLY_COST: &str = "karpenter.hetzner.cloud/monthly-cost";
pub const ON_DEMAND: &str = "on-demand";

pub fn provider_id(server: i64) -> String {
    format!("hcloud://{server}")
}

pub fn server_id(provider_id: &str) -> Option<i64> {
    provider_id.strip_prefix("hcloud://")?.parse().ok()
}

pub mod label {
    pub const POOL: &str = "karpenter.sh/nodepool";
    pub const CLASS: &str = "karpenter.hetzner.cloud/hcloudnodeclass";
    pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
    pub const REGISTERED: &str = "karpenter.sh/registered";
    pub const INITIALIZED: &str = "karpenter.sh/initialized";
    pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
    pub const FAMILY: &str = "karpenter.hetzner.cloud/server-family";
    pub const CPU_TYPE: &str = "karpenter.hetzner.cloud/cpu-type";
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    pub const ARCH: &str = "kubernetes.io/arch";
    pub const OS: &str = "kubernetes.io/os";
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    pub const REGION: &str = "topology.kubernetes.io/region";
    pub const CSI_LOCATION: &str = "csi.hetzner.cloud/location";
    pub const PROVIDED_BY: &str = "instance.hetzner.cloud/provided-by";
    pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

    /// On the Secret of a join token.
    pub const TOKEN_CLAIM: &str = "karpenter.hetzner.cloud/nodeclaim";

    pub const SERVER_MANAGED_BY: &str = "karpenter.sh/managed-by";
    pub const SERVER_CLUSTER: &str = "karpenter.sh/cluster";
    pub const SERVER_CLAIM: &str = "karpenter.sh/nodeclaim";
    /// The UID of the namespace kube-system, which tells two clusters of one name apart.
    pub const SERVER_CLUSTER_ID: &str = "karpenter.hetzner.cloud/cluster-id";

    /// The only label that cluster-autoscaler puts on a server. It names no cluster.
    pub const NODE_GROUP: &str = "hcloud/node-group";
    /// On the server of `check --launch`, with the cluster's ID.
    pub const LAUNCH_CHECK: &str = "karpenter.hetzner.cloud/launch-check";

    /// The labels whose values follow from the server type and location.
    pub const OF_OFFERING: [&str; 10] =
        [INSTANCE_TYPE, FAMILY, CPU_TYPE, ARCH, OS, REGION, ZONE, CSI_LOCATION, CAPACITY_TYPE, PROVIDED_BY];

    /// The stable spelling of a deprecated label key.
    pub fn canonical(key: &str) -> &str {
        match key {
            "beta.kubernetes.io/arch" => ARCH,
            "beta.kubernetes.io/os" => OS,
            "beta.kubernetes.io/instance-type" => INSTANCE_TYPE,
            "failure-domain.beta.kubernetes.io/zone" => ZONE,
            "failure-domain.beta.kubernetes.io/region" => REGION,
            other => other,
        }
    }
}

pub mod annotation {
    pub const CLASS_HASH: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
    pub const CLASS_HASH_VERSION: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash-version";
    pub const CLASS_FIELD_HASHES: &str = "karpenter.hetzner.cloud/hcloudnodeclass-field-hashes";
    pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
    pub const POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
    pub const POOL_FIELD_HASHES: &str = "karpenter.hetzner.cloud/nodepool-field-hashes";
    /// When the claim was stamped without proof of what its server was built from.
    pub const ADOPTED: &str = "karpenter.hetzner.cloud/adopted";
    /// An operator's request to replace the node.
    pub const REPLACE: &str = "karpenter.hetzner.cloud/replace";
    pub const HOURLY_PRICE: &str = "karpenter.hetzner.cloud/hourly-price";
    /// Digest of everything in the class that decides the node's allocatable resources.
    pub const SIZING: &str = "karpenter.hetzner.cloud/sizing";
    pub const PLANNED_FOR: &str = "karpenter.hetzner.cloud/planned-for";
    /// On a replacement: the drift reason of the node that it replaces, and the generation of the class then.
    pub const REPLACED_DRIFT_REASON: &str = "karpenter.hetzner.cloud/cures";
    /// On a claim that was launched while a node of its pool had outlived a very short `expireAfter`.
    pub const FOLLOWS_EXPIRY: &str = "karpenter.hetzner.cloud/follows-expiry";
    pub const DISRUPTION: &str = "karpenter.hetzner.cloud/disruption";
    pub const CONSOLIDATION: &str = "karpenter.hetzner.cloud/consolidation";
    /// Why a claim failed, on one that is kept for inspection.
    pub const KEPT: &str = "karpenter.hetzner.cloud/kept-for-inspection";
    pub const LAUNCH_FAILURES: &str = "karpenter.hetzner.cloud/launch-failures";
    pub const UNSCHEDULED_PODS: &str = "karpenter.hetzner.cloud/unscheduled-pods";
    pub const OVERHEAD: &str = "karpenter.hetzner.cloud/overhead";
    pub const EXTENDED_RESOURCES: &str = "karpenter.hetzner.cloud/extended-resources";
    /// On a claim: the `Pod::shape` of each DaemonSet pod that the node which it replaced had no room for.
    pub const REPLACED_FOR_DAEMONS: &str = "karpenter.hetzner.cloud/replaced-for-daemon-pods";
    pub const STOCK_OUTS: &str = "karpenter.hetzner.cloud/stock-outs";
    pub const PAID_HOURS: &str = "karpenter.hetzner.cloud/paid-hours";
    /// On a claim: why its server was bought.
    pub const PURCHASE: &str = "karpenter.hetzner.cloud/purchase";
    /// On a claim that is being drained: why it goes.
    pub const REMOVAL: &str = "karpenter.hetzner.cloud/removal";
    pub const DRAIN: &str = "karpenter.hetzner.cloud/drain";
    pub const ROLLOUT: &str = "karpenter.hetzner.cloud/rollout";
    pub const POOL_DELETED: &str = "karpenter.hetzner.cloud/nodepool-deleted";
    /// On a class that had claims when it was deleted.
    pub const DELETED_IN_USE: &str = "karpenter.hetzner.cloud/deleted-in-use";
    /// On a pool: outside the schedules of its budgets, no voluntary disruption begins.
    pub const ONLY_DURING_SCHEDULES: &str = "karpenter.hetzner.cloud/only-during-schedules";
    /// On a pool that grows and shrinks: the fewest nodes that it keeps.
    pub const MIN_NODES: &str = "karpenter.hetzner.cloud/min-nodes";
    /// On a buffer: when it begins to keep its room, for how long, and on which clocks.
    pub const SCHEDULE: &str = "karpenter.hetzner.cloud/schedule";
    pub const DURATION: &str = "karpenter.hetzner.cloud/duration";
    pub const TIME_ZONE: &str = "karpenter.hetzner.cloud/time-zone";
    pub const PRICE_OVERLAY_APPLIED: &str = "karpenter.sh/price-overlay-applied";
    pub const CAPACITY_OVERLAY_APPLIED: &str = "karpenter.sh/capacity-overlay-applied";
    /// On a CRD that other controllers ship too: this copy is ours to upgrade.
    pub const INSTALLED_BY: &str = "karpenter.hetzner.cloud/installed-by";
    /// On the namespace kube-system: halts all voluntary disruption.
    pub const DISRUPTION_PAUSED: &str = "karpenter.hetzner.cloud/disruption-paused";
    /// "false" on a pod or a Deployment: no disruption waits for the workload.
    pub const WAIT_FOR_READY: &str = "karpenter.hetzner.cloud/wait-for-ready";
    /// "false" on a pod or a Deployment: the pod is evicted, and the Deployment is never restarted.
    pub const SURGE: &str = "karpenter.hetzner.cloud/surge";
    /// What `kubectl rollout restart` writes on a pod template.
    pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
    pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
    pub const TERMINATION_DEADLINE: &str = "karpenter.sh/nodeclaim-termination-timestamp";
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
}

pub mod taint {
    pub const DISRUPTED: &str = "karpenter.sh/disrupted";
    pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
    /// Holds a new node until the pods that it was launched for have been nominated to it.
    pub const STEERING: &str = "karpenter.hetzner.cloud/steering";
    /// Steers new pods away from a node whose pods would fit on the others, so that it can run empty.
    pub const UNNEEDED: &str = "karpenter.hetzner.cloud/unneeded";
    /// Keeps pods off the node of `check --launch`.
    pub const LAUNCH_CHECK: &str = "karpenter.hetzner.cloud/launch-check";
    pub const CLOUD_UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
    pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
    pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
    pub const AUTOSCALER_DELETING: &str = "ToBeDeletedByClusterAutoscaler";
}
