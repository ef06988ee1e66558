
# Without a public IPv4 address, the way out is the network's gateway and the NAT host behind it.
look_up() { address=$(attachment ip) && gateway=$(attachment gateway) && interface=$(interface_with "$address"); }

set_up() {
  ip route replace default via "$gateway" dev "$interface" onlink || return
  if ! systemctl is-enabled --quiet systemd-resolved.service; then
    grep -qs '^nameserver [0-9]*\.' /etc/resolv.conf || printf 'nameserver %s\n' 185.12.64.1 185.12.64.2 >>/etc/resolv.conf
  elif [[ ! -e /etc/systemd/resolved.conf.d/50-zimmerer.conf ]]; then
    mkdir -p /etc/systemd/resolved.conf.d
    printf '[Resolve]\nDNS=185.12.64.1 185.12.64.2\n' >/etc/systemd/resolved.conf.d/50-zimmerer.conf
    systemctl restart --no-block systemd-resolved.service
  fi
}

case ${1:-boot} in
  boot)
    # Some images give the interface its address only after this hook has ended, so a unit does the waiting, and holds
    # back the stages of cloud-init that download.
    cat >/run/systemd/system/zimmerer-route.service <<UNIT
[Unit]
Description=Keep the default route through the private network
DefaultDependencies=no
Before=cloud-config.service cloud-final.service

[Service]
ExecStartPre=/bin/bash $0 wait
ExecStart=/bin/bash $0 keep
TimeoutStartSec=600
Restart=always
RestartSec=5
UNIT
    systemctl daemon-reload
    systemctl start --no-block zimmerer-route.service
    if look_up; then set_up; fi
    ;;
  wait)
    retry 150 look_up
    set_up
    ;;
  keep)
    # A restart of the network, as during a package upgrade, drops both.
    retry 150 look_up
    while sleep 10; do set_up || true; done
    ;;
esac
