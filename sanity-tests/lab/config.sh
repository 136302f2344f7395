# shellcheck shell=bash
# The test cluster's credentials and configuration files, written into the current directory.

# write_kubeconfig FILE USER GROUP: makes a token for the user, which the API server will accept.
write_kubeconfig() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>pki/tokens.csv
  cat >"$1" <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://10.200.0.1:443", certificate-authority: $STATE/pki/ca.crt}}]
users: [{name: lab, user: {token: "$token"}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
CONFIG
}

write_credentials() {
  local number
  mkdir -p pki
  openssl genrsa -out pki/sa.key 2048
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=test-ca -keyout pki/ca.key -out pki/ca.crt
  # The API server gets a certificate of its own, because rustls refuses a server that presents a CA certificate.
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kube-apiserver -CA pki/ca.crt -CAkey pki/ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
    -addext subjectAltName=IP:127.0.0.1,IP:10.200.0.1,IP:10.201.0.1,IP:::1,IP:fd00:200::1,DNS:kubernetes.default.svc \
    -keyout pki/api.key -out pki/api.crt
  write_kubeconfig admin.kubeconfig admin system:masters
  for number in $(seq "$NODES"); do
    write_kubeconfig "node-$number/kubeconfig" "system:node:node-$number" system:nodes
  done
}

write_audit_policy() {
  cat >audit.yaml <<CONFIG
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, resources: [{group: "", resources: [secrets, configmaps, serviceaccounts/token]}]}
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: None}
CONFIG
}

# write_containerd_config NODE: uses version 2 of the format, which both containerd 1.6 and containerd 2 read.
write_containerd_config() {
  cat >"$1/containerd.toml" <<CONFIG
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$CACHE/deb/usr/lib/cni"
  conf_dir = "$STATE/$1/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "$(command -v "$OCI_RUNTIME")", SystemdCgroup = ${UNDER_SYSTEMD:-false}}
CONFIG
}

# write_kubelet_config NODE. The sync period and the Secret settings stay at their defaults, which the benchmark measures.
write_kubelet_config() {
  local file=$1/kubelet.yaml
  cat >"$file" <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
maxOpenFiles: $(ulimit -Hn)
maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 500
eventBurst: 1000
resolvConf: ""
volumePluginDir: $STATE/$1/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
CONFIG
  if [[ ${UNDER_SYSTEMD:-} ]]; then
    echo 'cgroupDriver: systemd' >>"$file"
    return
  fi
  printf '%s\n' 'cgroupsPerQOS: false' 'enforceNodeAllocatable: []' >>"$file"
  # Kubelets before 1.32 have none of the settings below. Without failCgroupV1, kubelet 1.35 and later refuse a cgroup
  # v1 machine.
  at_least "$KUBERNETES" 1.32 || return 0
  echo 'failCgroupV1: false' >>"$file"
  [[ $BACK_OFF != kubelet ]] || return 0
  cat >>"$file" <<CONFIG
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: $BACK_OFF}
CONFIG
}
