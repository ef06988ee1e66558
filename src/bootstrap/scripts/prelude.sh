
# Exported, so that a proxy or a mirror that beforeJoin has added reaches the installers.
set -a
# shellcheck source=/dev/null
. /etc/karpenter-hetzner/join.env
set +a
export -n JOIN_TOKEN BOOTSTRAP_TOKEN

# download URL FILE
download() { retry 60 curl -fsSL --connect-timeout 10 --max-time 600 -o "$2" "$1"; }

# Prints its argument as a YAML string.
yaml() { printf "'%s'" "${1//\'/\'\'}"; }

# Writes standard input to a file that only root can read.
write_private() { mkdir -p "${1%/*}" && (umask 077 && cat >"$1"); }

# Adds those of a list that are not there yet, as a Node cannot have a taint twice.
add_taints() {
  local added taint
  IFS=, read -ra added <<<"$1"
  for taint in "${added[@]}"; do
    [[ $taint == *=* ]] || taint=${taint%:*}=:${taint##*:}
    [[ ,$REGISTER_TAINTS == *",${taint%%=*}="* ]] || REGISTER_TAINTS+=,$taint
  done
}

server_id=$(retry 60 metadata instance-id)
if [[ -n $NETWORK_ID ]]; then
  node_ip=$(retry 60 attachment ip)
  retry 60 interface_with "$node_ip" >/dev/null
else
  # Empty on a server that has only IPv6, whose address the cloud controller manager reports.
  node_ip=$(retry 5 metadata public-ipv4) || node_ip=
fi

# Each flag once, as NAME=VALUE, since kubeadm does not let the last of two win. The operator's come last.
kubelet_flags=(cloud-provider=external "provider-id=hcloud://$server_id")
read -rd '' -a words <<<"$KUBELET_CLASS_ARGS ${KUBELET_EXTRA_ARGS:-}" || true
for ((at = 0; at < ${#words[@]}; at++)); do
  flag=${words[at]#-}
  flag=${flag#-}
  if [[ $flag != *=* ]]; then
    if [[ ${words[at + 1]:--} == -* ]]; then flag+='=true'; else flag+="=${words[++at]}"; fi
  fi
  case $flag in
    node-ip=*) node_ip=${flag#*=} ;;
    node-labels=*) NODE_LABELS+=,${flag#*=} ;;
    register-with-taints=*) add_taints "${flag#*=}" ;;
    *)
      for earlier in "${!kubelet_flags[@]}"; do
        [[ ${kubelet_flags[earlier]%%=*} != "${flag%%=*}" ]] || unset 'kubelet_flags[earlier]'
      done
      kubelet_flags+=("$flag")
      ;;
  esac
done
