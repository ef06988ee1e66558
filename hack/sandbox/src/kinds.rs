//! Where each kind lives in the API. A fixed table, because discovery would cost every test a round of requests.

const CLUSTER_SCOPED: &[(&str, &str, &str)] = &[
    ("NodePool", "apis/karpenter.sh/v1", "nodepools"),
    ("NodeClaim", "apis/karpenter.sh/v1", "nodeclaims"),
    ("NodeOverlay", "apis/karpenter.sh/v1alpha1", "nodeoverlays"),
    ("HCloudNodeClass", "apis/karpenter.hetzner.cloud/v1", "hcloudnodeclasses"),
    ("Namespace", "api/v1", "namespaces"),
    ("Node", "api/v1", "nodes"),
    ("PersistentVolume", "api/v1", "persistentvolumes"),
    ("CustomResourceDefinition", "apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
    ("CertificateSigningRequest", "apis/certificates.k8s.io/v1", "certificatesigningrequests"),
    ("RuntimeClass", "apis/node.k8s.io/v1", "runtimeclasses"),
    ("ClusterRole", "apis/rbac.authorization.k8s.io/v1", "clusterroles"),
    ("ClusterRoleBinding", "apis/rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    ("PriorityClass", "apis/scheduling.k8s.io/v1", "priorityclasses"),
    ("CSIDriver", "apis/storage.k8s.io/v1", "csidrivers"),
    ("CSINode", "apis/storage.k8s.io/v1", "csinodes"),
    ("StorageClass", "apis/storage.k8s.io/v1", "storageclasses"),
    ("VolumeAttachment", "apis/storage.k8s.io/v1", "volumeattachments"),
];

const NAMESPACED: &[(&str, &str, &str)] = &[
    ("ConfigMap", "api/v1", "configmaps"),
    ("Event", "api/v1", "events"),
    ("LimitRange", "api/v1", "limitranges"),
    ("PersistentVolumeClaim", "api/v1", "persistentvolumeclaims"),
    ("Pod", "api/v1", "pods"),
    ("PodTemplate", "api/v1", "podtemplates"),
    ("CapacityBuffer", "apis/autoscaling.x-k8s.io/v1beta1", "capacitybuffers"),
    ("Secret", "api/v1", "secrets"),
    ("Service", "api/v1", "services"),
    ("ServiceAccount", "api/v1", "serviceaccounts"),
    ("DaemonSet", "apis/apps/v1", "daemonsets"),
    ("Deployment", "apis/apps/v1", "deployments"),
    ("ReplicaSet", "apis/apps/v1", "replicasets"),
    ("StatefulSet", "apis/apps/v1", "statefulsets"),
    ("Job", "apis/batch/v1", "jobs"),
    ("Lease", "apis/coordination.k8s.io/v1", "leases"),
    ("PodDisruptionBudget", "apis/policy/v1", "poddisruptionbudgets"),
    ("Role", "apis/rbac.authorization.k8s.io/v1", "roles"),
    ("RoleBinding", "apis/rbac.authorization.k8s.io/v1", "rolebindings"),
];

pub(crate) struct Kind {
    api: &'static str,
    plural: &'static str,
    namespaced: bool,
}

impl Kind {
    pub fn named(name: &str) -> Self {
        let find = |table: &[(&str, &'static str, &'static str)], namespaced| {
            table.iter().find(|(kind, ..)| *kind == name).map(|&(_, api, plural)| Self { api, plural, namespaced })
        };
        find(CLUSTER_SCOPED, false)
            .or_else(|| find(NAMESPACED, true))
            .unwrap_or_else(|| panic!("the kind {name:?} is not listed in {}", file!()))
    }

    /// The collection in one namespace, or across all of them.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        match namespace {
            Some(namespace) if self.namespaced => format!("/{}/namespaces/{namespace}/{}", self.api, self.plural),
            _ => format!("/{}/{}", self.api, self.plural),
        }
    }

    /// The path of `name`, which is in `default` unless written `namespace/name`.
    pub fn object(&self, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        format!("{}/{name}", self.collection(Some(namespace)))
    }
}
