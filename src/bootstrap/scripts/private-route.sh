
# Without a public IPv4 address, the way out is the network's gateway and the NAT host behind it.
address=$(retry 60 attachment ip)
gateway=$(retry 60 attachment gateway)
interface=$(retry 60 interface_with "$address")
route=(ip route replace default via "$gateway" dev "$interface" onlink)
"${route[@]}"

# A restart of the network, as during a package upgrade, drops the route.
cat >/run/systemd/system/zimmerer-route.service <<UNIT
[Unit]
Description=Keep the default route through the private network
DefaultDependencies=no

[Service]
ExecStart=/bin/sh -c 'while sleep 5; do ${route[*]}; done'
Restart=always
UNIT
systemctl daemon-reload
systemctl start --no-block zimmerer-route.service

if systemctl is-enabled --quiet systemd-resolved.service; then
  mkdir -p /etc/systemd/resolved.conf.d
  printf '[Resolve]\nDNS=185.12.64.1 185.12.64.2\n' >/etc/systemd/resolved.conf.d/50-zimmerer.conf
  systemctl restart --no-block systemd-resolved.service
elif ! grep -qs '^nameserver [0-9]*\.' /etc/resolv.conf; then
  printf 'nameserver %s\n' 185.12.64.1 185.12.64.2 >>/etc/resolv.conf
fi
