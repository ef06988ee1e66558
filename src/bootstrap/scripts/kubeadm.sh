
apt_get() { DEBIAN_FRONTEND=noninteractive retry 20 apt-get -qy -o Dpkg::Options::=--force-confold "$@"; }

mkdir -p /etc/modules-load.d /etc/sysctl.d
printf '%s\n' overlay br_netfilter >/etc/modules-load.d/kubernetes.conf
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-ip{,6}tables >/etc/sysctl.d/50-kubernetes.conf
modprobe -a overlay br_netfilter
sysctl -qp /etc/sysctl.d/50-kubernetes.conf

# What a snapshot or beforeJoin has installed or configured is left as it is.
if ! command -v containerd >/dev/null; then
  [[ -e /etc/containerd/config.toml ]] && is_configured=true || is_configured=false
  apt_get update
  apt_get install containerd
  if ! $is_configured; then
    mkdir -p /etc/containerd
    containerd config default | sed -e 's/SystemdCgroup = false/SystemdCgroup = true/' \
      -e 's|/usr/lib/cni|/opt/cni/bin|' >/etc/containerd/config.toml
  fi
  systemctl restart containerd
fi
if ! command -v kubeadm >/dev/null; then
  packages=${DOWNLOAD_URL:-https://pkgs.k8s.io/core:/stable:/v${RELEASE%.*}/deb}
  mkdir -p /etc/apt/keyrings /etc/apt/sources.list.d
  download "$packages/Release.key" /etc/apt/keyrings/kubernetes.asc
  echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $packages/ /" >/etc/apt/sources.list.d/kubernetes.list
  apt_get update
  apt_get install "kubelet=$RELEASE-*" "kubeadm=$RELEASE-*"
  apt-mark hold kubelet kubeadm
fi
systemctl enable --now containerd
systemctl enable kubelet

# With discovery by token, the kubelet would go on to the address in cluster-info, whatever API_SERVER_URL says.
write_private /etc/karpenter-hetzner/discovery.conf <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: join, cluster: {server: $(yaml "$API_SERVER_URL"), certificate-authority: /etc/karpenter-hetzner/ca.crt}}]
users: [{name: join, user: {token: $(yaml "$JOIN_TOKEN")}}]
contexts: [{name: join, context: {cluster: join, user: join}}]
current-context: join
CONFIG

IFS=, read -ra taints <<<"$REGISTER_TAINTS"
{
  echo 'apiVersion: kubeadm.k8s.io/v1beta4'
  echo 'kind: JoinConfiguration'
  echo 'discovery:'
  echo '  file: {kubeConfigPath: /etc/karpenter-hetzner/discovery.conf}'
  echo "  tlsBootstrapToken: $(yaml "$JOIN_TOKEN")"
  echo 'nodeRegistration:'
  echo "  name: $(yaml "$NODE_NAME")"
  echo '  taints:'
  for taint in "${taints[@]}"; do
    pair=${taint%:*}
    echo "    - {key: $(yaml "${pair%%=*}"), value: $(yaml "${pair#*=}"), effect: $(yaml "${taint##*:}")}"
  done
  echo '  kubeletExtraArgs:'
  for flag in "node-labels=$NODE_LABELS" ${node_ip:+"node-ip=$node_ip"} "${kubelet_flags[@]}"; do
    echo "    - {name: $(yaml "${flag%%=*}"), value: $(yaml "${flag#*=}")}"
  done
} | write_private /etc/karpenter-hetzner/kubeadm.yaml

kubeadm join --config /etc/karpenter-hetzner/kubeadm.yaml
