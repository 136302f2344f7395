# shellcheck shell=bash
# The parts of the test cluster that all nodes share: its files and its control plane. The current directory is the
# cluster's state directory, and the caller defines `supervise NAME COMMAND...`.

pack_busybox_images() {
  mkdir -p images busybox/bin && mkdir -m 1777 busybox/tmp
  cp "$CACHE/deb/bin/busybox" busybox/bin/
  chroot busybox /bin/busybox --install -s /bin
  "$ROOT/deploy/image/pack" busybox localhost/busybox:1 '{"Env":["PATH=/bin"],"Cmd":["sh"]}' >images/busybox.tar
  "$ROOT/deploy/image/pack" busybox localhost/pause:1 \
    '{"Env":["PATH=/bin"],"Cmd":["sh","-c","trap exit TERM INT; sleep 2147483647 & wait"]}' >images/pause.tar
}

# Runs the API server. A test can put additional flags in the file apiserver.flags, one on each line, for the server's
# next start.
run_api_server() {
  local more=()
  [[ ! -e apiserver.flags ]] || mapfile -t more <apiserver.flags
  exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.200.0.1 \
    --secure-port 443 --tls-cert-file pki/api.crt --tls-private-key-file pki/api.key \
    --token-auth-file pki/tokens.csv --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file pki/sa.key \
    --service-account-signing-key-file pki/sa.key --service-cluster-ip-range 10.201.0.0/24 --allow-privileged \
    --kubelet-preferred-address-types InternalIP --audit-policy-file audit.yaml --audit-log-path log/audit \
    --audit-log-maxsize 10000 --max-requests-inflight 2000 --max-mutating-requests-inflight 1000 "${more[@]}"
}

start_api_server() {
  supervise etcd etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  supervise apiserver run_api_server
}

start_controllers() {
  local client=(--kubeconfig admin.kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 1000)
  supervise controllers kube-controller-manager "${client[@]}" --service-account-private-key-file pki/sa.key \
    --root-ca-file pki/ca.crt --flex-volume-plugin-dir flex
  supervise scheduler kube-scheduler "${client[@]}"
}

write_cluster_files() {
  local number
  mkdir log
  for number in $(seq "$NODES"); do mkdir "node-$number"; done
  write_hosts
  write_credentials
  write_audit_policy
  pack_busybox_images
}

await_cluster() {
  local number
  for number in $(seq "$NODES"); do await 120 "node-$number" kubectl wait --for condition=Ready "node/node-$number"; done
  await 60 "the controllers" kubectl get serviceaccount/default configmap/kube-root-ca.crt
}
