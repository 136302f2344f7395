image:
  # What `make image` and `make dist` write. Push it to your registry and name that here.
  repository: localhost/downward-csi
  # Left empty, the chart's own version.
  tag: ""
  # sha256:...; when set, it is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Kubelet's --root-dir. k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet

# With true, the driver reads what its node's kubelet may read, so a built-in volume behind `from` needs no Role, and
# pods can be adopted. It needs Kubernetes 1.36. On a running install, go through `transition` in either direction:
# docs/guides/install.md gives the order.
nodeIdentity: false

adoption:
  # Whether `nodeIdentity: true` installs the admission policy that acts on the label downward.csi/adopt. Left empty, it
  # does. If you narrow nodeSelector, tolerations or affinity, you must choose, because an adopted pod needs a driver
  # on its node.
  enabled:

rollouts:
  # Installs the controller that acts on the label downward.csi/on-change. It needs `nodeIdentity: true`. The controller
  # may restart any workload and evict any pod, and can read no Secret.
  enabled: false
  # How many namespaces may have a rollout at a time. Each namespace rolls one workload at a time.
  parallel: 5
  # How long each workload's first new pod must stay ready, with no restart, before its other pods are replaced.
  trial: 30s
  # How long a new pod may take from its start until it is ready. A Deployment's own progressDeadlineSeconds wins.
  timeout: 10m
  # For the controller's pod.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# Whether Argo CD renders the chart, which then adds the checks on uninstalling and on nodeIdentity in a form that works
# there. Left empty, it is true if the cluster has Argo CD's kind Application. Helm itself ignores this value.
argoCD:

# With false, kubelet hands the driver no pod tokens under either of its names, and a volume that needs one is refused.
podTokens: true

topology:
  # Node labels that any pod may read, besides the standard topology ones: keys, or prefix/* patterns.
  extraLabels: []

# What pods read as ${cluster:name}, and in ${otel}. Kubernetes itself has no name for a cluster.
clusterName: ""

facts:
  # Facts that any pod may read, besides those that are allowed by default. docs/reference/volumes.md lists them. The driver is
  # given only the rights that these need.
  #   - node:providerID
  #   - namespaceLabel:example.com/*
  #   - top:replicas
  allow: []

owners:
  # Kinds that the owner chain may follow, besides the built-in workloads. The driver is given `get` on them, and also
  # `list` and `watch` if facts.allow has top:replicas.
  #   - apiGroups: [argoproj.io]
  #     resources: [rollouts]
  extraRules: []

# The driver's environment, such as HTTPS_PROXY and NO_PROXY: a list as in a container, or a map of names to values.
env:

log:
  # error, warn, info, debug or trace. No level shows a Secret value or a token.
  level: info
  # text or json
  format: text

limits:
  attributeBytes: 262144
  objectsPerVolume: 64
  filesPerVolume: 4096
  volumeBytes: 16777216
  # These two count cached objects, and every snapshot that a container still holds.
  namespaceBytes: 268435456
  nodeBytes: 1073741824

# How long one call from kubelet waits for a missing source. Kubelet gives up after 120 s.
publishWaitSeconds: 110

# How a snapshot's mount is replaced: beneath (Linux 6.5 or later), tuck (any kernel), or auto.
swap: auto

# The life of the pod tokens that kubelet hands to the driver; at least 600.
tokenExpirationSeconds: 3600

# The `context=` option of every volume's tmpfs, for nodes that enforce SELinux.
# For example system_u:object_r:container_file_t:s0.
selinuxContext: ""

# The container port `http`, which serves /healthz, /readyz and /metrics.
httpPort: 9808

# The container port `query`, on the pod's loopback address only. `downward-csi holders` reaches it by a port forward,
# which the Role downward-csi-viewer allows. With 0 there is no port and no Role, and the command needs `exec`.
queryPort: 9809

# Lets the driver see the node's processes, and so what each container has. With false, `holders` says unknown,
# `inspect` says unsure, and no signal is sent.
hostPID: true

# The path on the node of the container runtime's socket, from which `holders` learns a container's variables. If this
# is empty, the driver tries those of containerd, k3s, k0s, MicroK8s and CRI-O.
runtimeSocket: ""

# Runs the driver on the node's network, so that a network plugin can itself use the volume. httpPort is then a port of
# the node, there is no query port, and `downward-csi holders` needs `exec`.
hostNetwork: false

# Where the driver finds the API server, for a node on which the `kubernetes` Service does not work yet. The host must
# be in the server's certificate. Left empty, the Service.
apiServer:
  host: ""
  port: 443

# The key of a taint that your nodes start with, such as downward.csi/not-ready. The driver takes it off its own node
# once it is registered there. It needs Kubernetes 1.30.
startupTaint: ""

probes:
  # http, or exec where a network policy keeps kubelet from reaching the pod.
  mode: http
  startup: {periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# Requests only. The pages of a volume are charged to the driver, and outlive its container, so a memory limit
# could kill it again at every restart. limits.nodeBytes bounds those pages instead.
resources:
  requests:
    # The driver rarely uses this much. It decides how soon a rotation arrives on a node whose CPU is saturated.
    cpu: 100m
    memory: 64Mi

# No pod that uses the driver can start on a node without it, so it runs on every Linux node and is evicted last.
priorityClassName: system-node-critical
# GKE admits a system priority class outside kube-system only under a ResourceQuota for it. The chart's limits nothing.
priorityClassQuota: true
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}

# How many nodes are upgraded at a time. Unless hostNetwork is set, each keeps its old driver until the new one works.
maxUnavailable: 10%

podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator's resource definitions. `labels` is for your Prometheus's selectors.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  # Peers that may reach the port `http`, as in an ingress rule's `from`. With none, nothing may.
  from: []
  # Must reach the API server, or your proxy and DNS. Add `to` with their addresses to narrow it.
  egress:
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 16443}
