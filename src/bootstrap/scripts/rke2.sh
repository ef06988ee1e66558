
agent_config | write_private /etc/rancher/rke2/config.yaml.d/50-zimmerer.yaml

# A snapshot may have the agent installed already.
if ! command -v rke2 >/dev/null; then
  download "${DOWNLOAD_URL:-https://get.rke2.io}" /etc/karpenter-hetzner/install
  INSTALL_RKE2_VERSION=$RELEASE INSTALL_RKE2_TYPE=agent retry 10 sh /etc/karpenter-hetzner/install
fi
systemctl enable --now rke2-agent
