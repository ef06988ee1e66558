set -euo pipefail

say() { echo "zimmerer: $*" >&2; }

# retry ATTEMPTS COMMAND...
retry() {
  local left=$1
  shift
  until "$@"; do
    if ((--left == 0)); then
      say "giving up on: $*"
      return 1
    fi
    sleep 2
  done
}

metadata() { curl -fsS --noproxy '*' --max-time 10 "http://169.254.169.254/hetzner/v1/metadata/$1"; }

# Prints a field of this server's entry for the network NETWORK_ID, or fails.
attachment() {
  metadata private-networks | awk -v id="$NETWORK_ID" -v field="$1:" '
    /^- / { entry++; sub(/^- /, "") }
    $1 == "network_id:" && $2 == id { ours = entry }
    $1 == field { value[entry] = $2 }
    END { if (!(ours in value)) exit 1; gsub(/["\047]/, "", value[ours]); print value[ours] }'
}

# Prints the interface that has this address, or fails. The names differ between server types.
interface_with() {
  ip -o -4 address show | awk -v prefix="$1/" 'index($4, prefix) == 1 && !found++ { print $2 } END { exit !found }'
}
