
{
  agent_config
  [[ -z $NETWORK_ID ]] || echo "flannel-iface: $(yaml "$(interface_with "$(grep -v : <<<"${node_ip//,/$'\n'}")")")"
} | write_private /etc/rancher/k3s/config.yaml.d/50-zimmerer.yaml

# A snapshot may have the agent installed already.
if [[ ! -e /etc/systemd/system/k3s-agent.service ]]; then
  download "${DOWNLOAD_URL:-https://get.k3s.io}" /etc/karpenter-hetzner/install
  INSTALL_K3S_VERSION=$RELEASE INSTALL_K3S_SKIP_START=true retry 10 sh /etc/karpenter-hetzner/install agent
fi
systemctl enable --now k3s-agent
