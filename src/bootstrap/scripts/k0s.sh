
# A snapshot may have k0s installed already.
if ! command -v k0s >/dev/null; then
  [[ $(uname -m) == aarch64 ]] && architecture=arm64 || architecture=amd64
  releases=${DOWNLOAD_URL:-https://github.com/k0sproject/k0s/releases/download}
  download "$releases/$RELEASE/k0s-$RELEASE-$architecture" /etc/karpenter-hetzner/k0s
  install -D -m 0755 /etc/karpenter-hetzner/k0s /usr/local/bin/k0s
  rm /etc/karpenter-hetzner/k0s
fi

printf '%s' "$JOIN_TOKEN" | write_private /etc/k0s/join-token
kubelet_flags=("hostname-override=$NODE_NAME" ${node_ip:+"node-ip=$node_ip"} "${kubelet_flags[@]}")
k0s install worker --token-file /etc/k0s/join-token --enable-cloud-provider=true \
  --labels "$NODE_LABELS" --taints "$REGISTER_TAINTS" --kubelet-extra-args "${kubelet_flags[*]/#/--}"
k0s start
