# shellcheck shell=bash
# The test cluster's network. One veth pair joins the nodes, and nothing leads out.
#
#           address                    pods
#   node-1  10.200.0.1, fd00:200::1    10.202.0.0/16, fd00:202::/64
#   node-2  10.200.0.2, fd00:200::2    10.203.0.0/16, fd00:203::/64

has_ipv6() { [[ -e /proc/net/if_inet6 ]]; }

write_hosts() {
  printf '%s\n' '127.0.0.1 localhost' '::1 localhost' '10.200.0.1 node-1' '10.200.0.2 node-2' \
    '10.201.0.1 kubernetes.default.svc' >"$STATE/hosts"
}

# write_pod_network NUMBER ipv4|ipv6
# One family at a time: IPv6's duplicate address detection would add seconds to the start of every dual-stack pod.
write_pod_network() {
  local subnet=10.$((201 + $1)).0.0/16 cluster=10.200.0.0/14
  [[ $2 == ipv4 ]] || subnet=fd00:$((201 + $1))::/64 cluster=fd00:200::/30
  mkdir -p "$STATE/node-$1/cni"
  cat >"$STATE/node-$1/cni/pods.conflist" <<CONFIG
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
  "subnet": "$subnet", "routes": [{"dst": "$cluster"}]}}]}
CONFIG
}

# raise_interfaces NUMBER: gives that node its addresses, and brings its interfaces up.
raise_interfaces() {
  ip link set lo up
  ip addr add "10.200.0.$1/24" dev eth0
  ! has_ipv6 || ip addr add "fd00:200::$1/64" dev eth0 nodad
  ip link set eth0 up
}

connect_first_node() {
  ip link add eth0 type veth peer name eth0-peer
  raise_interfaces 1
  # There is no kube-proxy: the API server answers on its Service address and port itself.
  ip addr add 10.201.0.1/32 dev eth0
  ip link set eth0-peer up
}

# link_to_second_node PID: on node-1, hands the other end of the veth pair to the network namespace of that process.
link_to_second_node() {
  ip link set eth0-peer down
  ip link set eth0-peer netns "$1" name eth0
  ip route add 10.203.0.0/16 via 10.200.0.2
  ! has_ipv6 || ip route add fd00:203::/64 via fd00:200::2
}

connect_second_node() {
  await 30 "the link from node-1" ip link show eth0
  raise_interfaces 2
  ip route add 10.200.0.0/14 via 10.200.0.1
  ! has_ipv6 || ip route add fd00:202::/64 via fd00:200::1
}
