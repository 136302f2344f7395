# shellcheck shell=bash
# One node of the test cluster: its mounts, its runtime and its kubelet. The current directory is the cluster's state
# directory.

# shellcheck source=sanity-tests/lab/cgroups.sh
. "$LAB/cgroups.sh"
# shellcheck source=sanity-tests/lab/config.sh
. "$LAB/config.sh"
# shellcheck source=sanity-tests/lab/network.sh
. "$LAB/network.sh"

# supervise NAME COMMAND...: runs a service, and restarts it whenever it exits, unless the file NAME.hold exists. A test
# can kill the service by the process id in NAME.pid.
supervise() {
  local name=$1
  shift
  while :; do
    while [[ -e $name.hold ]]; do sleep 0.2; done
    "$@" >>"log/$name" 2>&1 &
    echo $! >"$name.pid"
    wait $! || true
    rm "$name.pid"
    sleep 0.5
  done &
}

# isolate_node NUMBER: turns this process's new mount and UTS namespaces into those of the node.
isolate_node() {
  local node=node-$1 key
  hostname "$node"
  mount -t sysfs sysfs /sys
  mount_cgroups
  mount -t tmpfs tmpfs /run
  touch "/run/lab-$CLUSTER"
  mkdir -p "$node"/{var-lib,var-log,sysctl}
  mount --bind "$node/var-lib" /var/lib
  mount --bind "$node/var-log" /var/log
  mount --bind hosts /etc/hosts
  # Kubelet writes these machine-wide settings when it starts. Mount copies over them, so that the machine keeps its own
  # values.
  for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
    [[ -e /proc/sys/$key ]] || continue
    cat "/proc/sys/$key" >"$node/sysctl/${key//\//.}"
    mount --bind "$node/sysctl/${key//\//.}" "/proc/sys/$key"
  done
  # A pod in a user namespace may mount /proc only if the node has a proc mount with nothing mounted on top of it. The
  # copies above cover parts of /proc, so add a second, uncovered mount.
  mkdir /run/uncovered-proc
  mount -t proc proc /run/uncovered-proc
  mount --make-rshared /
}

# start_node NUMBER: starts containerd and then kubelet. The services of node-2 have -2 after their names.
start_node() {
  local node=node-$1 suffix='' archive
  (($1 == 1)) || suffix=-$1
  write_pod_network "$1" ipv4
  write_containerd_config "$node"
  write_kubelet_config "$node"
  supervise "containerd$suffix" containerd --config "$node/containerd.toml"
  await 60 "containerd$suffix" ctr version
  for archive in images/*.tar; do ctr -n k8s.io images import "$archive"; done
  await 120 "the API server" kubectl get --raw /readyz
  supervise "kubelet$suffix" kubelet --config "$node/kubelet.yaml" --kubeconfig "$node/kubeconfig" -v 2 \
    --node-ip "10.200.0.$1" --node-labels "topology.kubernetes.io/region=r1,topology.kubernetes.io/zone=z$1"
}
