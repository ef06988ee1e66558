
# Hetzner's private networks have no IPv6, so a dual-stack node adds its public address.
public_ipv6() {
  ip -o -6 address show scope global | awk '$4 ~ /^[23]/ && !found++ { sub("/.*", "", $4); print $4 } END { exit !found }'
}

if [[ $IP_FAMILIES == *,* && -n $node_ip && $node_ip != *:* ]]; then
  ipv6=$(retry 30 public_ipv6)
  if [[ $IP_FAMILIES == IPv6,* ]]; then node_ip=$ipv6,$node_ip; else node_ip=$node_ip,$ipv6; fi
fi

# yaml_list KEY ITEM...; the plus adds to the lists in the operator's own config.yaml.
yaml_list() {
  local item
  echo "$1+:"
  for item in "${@:2}"; do echo "  - $(yaml "$item")"; done
}

agent_config() {
  local labels taints
  IFS=, read -ra labels <<<"$NODE_LABELS"
  IFS=, read -ra taints <<<"$REGISTER_TAINTS"
  echo "server: $(yaml "$SERVER_URL")"
  echo "token: $(yaml "$JOIN_TOKEN")"
  echo "node-name: $(yaml "$NODE_NAME")"
  [[ -z $node_ip ]] || echo "node-ip: $(yaml "$node_ip")"
  yaml_list node-label "${labels[@]}"
  yaml_list node-taint "${taints[@]}"
  yaml_list kubelet-arg "${kubelet_flags[@]}"
}
