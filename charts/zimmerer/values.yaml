# Required. zimmerer labels this cluster's servers with this name. No other cluster in the Hetzner project may use it.
clusterName: ""

# The address at which new servers reach the API server, such as https://10.0.0.2:6443.
# If it is empty, zimmerer discovers the address.
apiServerURL: ""

# Only log what would be done, and write nothing to Kubernetes or Hetzner.
dryRun: false

# Approve the serving certificates of zimmerer's own nodes, and grant what that needs. Turn it on if kubelets run with
# serverTLSBootstrap and nothing else approves them, as with KubeOne and Cluster API.
approveKubeletCertificates: false

image:
  # Required. The repository to which you pushed the image that hack/image builds.
  repository: ""
  # If it is empty, the chart's appVersion is used.
  tag: ""
  # A digest, such as sha256:…, is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret with the Hetzner token, in the release's namespace. The default is the cloud controller manager's Secret.
token:
  secretName: hcloud
  key: token

# kube-scheduler's default topology spread, if you have changed it: `podTopologySpread: {defaultConstraints: [...]}`.
schedulerConfig: {}

# Any other variable that `zimmerer run --help` lists, such as `LOG_LEVEL: debug`.
settings: {}
# More entries for the container's `env`, such as proxy settings or values that come from a Secret.
extraEnv: []

crds:
  # Install and upgrade the CRDs. Uninstalling the chart never deletes them.
  install: true

rbac:
  create: true
  # The namespaces whose Secrets a class may refer to. null means the release's namespace, and [] means none.
  secretNamespaces: null
  # Grant what a class's `bootstrap` needs: getting, creating and deleting Secrets in kube-system, and reading the API
  # server's address and CA. Turn it off if every class brings its own user data.
  joinTokens: true
  # Grant patching Deployments in every namespace, so that a single replica can be moved without a gap by restarting its
  # Deployment. Without it, such a pod is evicted, and is down until its successor is Ready.
  restartDeployments: true
  # Lets zimmerer keep a list of the nodes that are gone, in the ConfigMap kube-system/zimmerer-history.
  history: true

serviceAccount:
  create: true
  # If it is empty, the Deployment's name is used.
  name: ""
  annotations: {}

# One replica is the leader, and the others stand by.
replicas: 2
# The leader election Lease, in the release's namespace. It has the same name as Karpenter's, so that zimmerer waits
# while another Karpenter provider holds it.
leaseName: karpenter-leader-election

podDisruptionBudget:
  enabled: true
  # null means 1. If only one node can run zimmerer, null means 100%, because that node could otherwise never be drained.
  maxUnavailable: null

priorityClassName: system-cluster-critical
# Use the node's resolver, because the cluster's DNS pods may themselves be waiting for a node.
dnsPolicy: Default

# There is no memory limit, because memory use grows with the number of pods and peaks when nodes are needed most.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

nodeSelector:
  kubernetes.io/os: linux
# Whatever you set here, the pods also stay off nodes with the label karpenter.sh/nodepool. Unless you set your own
# podAntiAffinity, they prefer to run on separate nodes.
affinity: {}
topologySpreadConstraints: []
# Tolerate the taints that distributions put on control plane nodes. The cloud controller manager's `uninitialized` taint
# is left out on purpose, because it keeps the pods off a new node that does not have its pool's label yet.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Install the dashboard as a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
