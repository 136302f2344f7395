# shellcheck shell=bash
# The test cluster's configuration files, written into the current directory.

# One family at a time: IPv6's duplicate address detection would add seconds to the start of every dual-stack pod.
write_pod_network() {
  local subnet=10.202.0.0/16 node=10.200.0.0/15
  [[ $1 == ipv4 ]] || subnet=fd00:202::/64 node=fd00:200::/64
  cat >cni/pods.conflist <<CONFIG
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
  "subnet": "$subnet", "routes": [{"dst": "$node"}]}}]}
CONFIG
}

# Kubelet's sync period and its Secret settings stay at their defaults, which the benchmark measures.
write_config() {
  mkdir -p pki cni
  openssl genrsa -out pki/sa.key 2048
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=test-ca -keyout pki/ca.key -out pki/ca.crt
  # A separate leaf: rustls refuses a CA certificate that is served as the server's own.
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kube-apiserver -CA pki/ca.crt -CAkey pki/ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
    -addext subjectAltName=IP:127.0.0.1,IP:10.200.0.1,IP:10.201.0.1,IP:::1,IP:fd00:200::1,DNS:kubernetes.default.svc \
    -keyout pki/api.key -out pki/api.crt
  local user token
  for user in admin:system:masters node:system:nodes; do
    token=$(openssl rand -hex 16)
    echo "$token,$([[ $user == node:* ]] && echo system:node:node-1 || echo admin),${user%%:*},${user#*:}" >>pki/tokens.csv
    cat >"${user%%:*}.kubeconfig" <<CONFIG
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:443", certificate-authority: $STATE/pki/ca.crt}}]
users: [{name: lab, user: {token: "$token"}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
CONFIG
  done
  cat >audit.yaml <<CONFIG
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, resources: [{group: "", resources: [secrets, configmaps, serviceaccounts/token]}]}
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: None}
CONFIG
  write_pod_network ipv4
  cat >containerd.toml <<CONFIG
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$CACHE/deb/usr/lib/cni"
  conf_dir = "$STATE/cni"
CONFIG
  cat >kubelet.yaml <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
maxOpenFiles: $(ulimit -Hn)
maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 500
eventBurst: 1000
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
resolvConf: ""
volumePluginDir: $STATE/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
CONFIG
}
