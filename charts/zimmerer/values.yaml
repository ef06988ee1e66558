# Required. Marks this cluster's servers, so no other cluster in the Hetzner project may have the same name.
clusterName: ""

# The address at which new servers reach the API server, such as https://10.0.0.2:6443. Empty means discover it.
apiServerURL: ""

# Report what would be done, and write nothing to Kubernetes or Hetzner.
dryRun: false

image:
  # Required. Where you pushed the image that the Dockerfile builds.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:…; takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The Secret with the Hetzner token, in the release's namespace. By default it is the cloud controller manager's.
token:
  secretName: hcloud
  key: token

# Any other variable that `zimmerer run --help` lists, such as `LOG_LEVEL: debug`.
settings: {}
# Entries for the container's `env`, for values that come from a Secret or for a proxy.
extraEnv: []

crds:
  # Install and upgrade the CRDs. They are never deleted.
  install: true

rbac:
  create: true
  # The namespaces whose Secrets a class may refer to. null means the release's namespace, and [] means none.
  secretNamespaces: null
  # What a class's `bootstrap` needs: to get, create and delete Secrets in kube-system, and to look up the API server's
  # address and authority. Turn it off if every class brings its own user data.
  joinTokens: true

serviceAccount:
  create: true
  # Empty means the Deployment's name.
  name: ""
  annotations: {}

# One leads, and the others stand by.
replicas: 2
# The Lease in the release's namespace. The name is Karpenter's, so that zimmerer waits for a provider that holds it.
leaseName: karpenter-leader-election

podDisruptionBudget:
  enabled: true
  # null means 1. Where only one node can run zimmerer it means 100%, or that node could never be drained.
  maxUnavailable: null

priorityClassName: system-cluster-critical
# The node's resolver. The cluster's DNS may itself be waiting for a node.
dnsPolicy: Default

# No memory limit: use grows with the number of pods, and peaks just when nodes are needed most.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

nodeSelector:
  kubernetes.io/os: linux
# Whatever is set here, the pods also stay off nodes with the label karpenter.sh/nodepool. Without a podAntiAffinity of
# your own they prefer separate nodes.
affinity: {}
topologySpreadConstraints: []
# The taints that distributions put on control planes. The cloud controller manager's `uninitialized` taint is left out
# on purpose: it keeps the pods off a new node that has no pool label yet.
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

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
