# shellcheck shell=bash
# Gives the test cluster cgroups of its own, under cgroup v1 or v2. The file `cgroups` in the current directory lists them.

CGROUP_V2=
[[ $(stat -fc %T /sys/fs/cgroup) != cgroup2fs ]] || CGROUP_V2=yes

# Prints the cluster's own cgroup in each hierarchy. Under v1 it is below the caller's cgroup, so that the caller's
# limits still apply. Under v2 it is at the top, because a cgroup that has processes cannot delegate controllers to its
# children.
own_cgroups() {
  local name path
  [[ $CGROUP_V2 ]] && echo "/sys/fs/cgroup/lab-$CLUSTER" && return
  while IFS=: read -r _ name path; do
    name=${name#name=}
    [[ ! -d /sys/fs/cgroup/${name:-unified} ]] || echo "/sys/fs/cgroup/${name:-unified}${path%/}/lab-$CLUSTER"
  done </proc/self/cgroup
}

delegate_controllers() {
  echo +cpu +cpuset +memory +pids >/sys/fs/cgroup/cgroup.subtree_control ||
    die "cannot enable cgroup controllers; run the cluster on a host or in a VM, not in a container"
}

join_cgroups() {
  local group file
  own_cgroups >cgroups
  [[ ! $CGROUP_V2 ]] || delegate_controllers
  while read -r group; do
    mkdir -p "$group"
    for file in cpuset.{cpus,mems}; do
      [[ $group != */cpuset/* ]] || cat "$group/../$file" >"$group/$file"
    done
    echo $$ >"$group/cgroup.procs"
  done <cgroups
}

mount_cgroups() {
  local name controller
  if [[ $CGROUP_V2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    delegate_controllers
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=/ read -r _ _ _ _ name _; do
    mkdir "/sys/fs/cgroup/$name"
    case $name in
      unified) mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
      systemd) mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd ;;
      *) mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name" ;;
    esac
    [[ $name != *,* ]] || for controller in ${name//,/ }; do ln -s "$name" "/sys/fs/cgroup/$controller"; done
  done <cgroups
  # The services compete for the processor as one group, as they do under systemd. Otherwise each of their threads would
  # weigh as much as all pods together, and the driver would starve whenever the API server and kubelet are busy.
  mkdir -p /sys/fs/cgroup/cpu/system
  echo $$ >/sys/fs/cgroup/cpu/system/cgroup.procs
}
