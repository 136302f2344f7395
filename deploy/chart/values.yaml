image:
  # The default is the name that `make image` and `make dist` give the image. If you push the image to a registry, set
  # its name there.
  repository: localhost/downward-csi
  # If this is empty, the tag is the chart's own version.
  tag: ""
  # A digest of the form sha256:..., which is used instead of the tag when it is set.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Kubelet's --root-dir. On k0s it is /var/lib/k0s/kubelet, and on MicroK8s /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet

# false, transition or true. With true, each driver may read what its node's kubelet may read. Pods can then be adopted,
# and a volume that takes its files `from` a built-in volume needs no Role. This needs Kubernetes 1.36. To turn it on or
# off in a running install, set `transition` first. docs/guides/install.md gives the steps.
nodeIdentity: false

adoption:
  # Whether to install the admission policies that act on the label downward.csi/adopt. They need `nodeIdentity: true`,
  # and are then installed by default. If nodeSelector, tolerations or affinity may keep the driver off some nodes, you
  # must set this to true or false, because an adopted pod cannot start on a node that has no driver.
  enabled:

rollouts:
  # Installs the controller that acts on the label downward.csi/on-change. This needs `nodeIdentity: true`. The
  # controller may restart any workload and evict any pod, but cannot read Secrets.
  enabled: false
  # How many namespaces may have a rollout at a time. Each namespace rolls one workload at a time.
  parallel: 5
  # How long each workload's first new pod must stay ready, with no restart, before its other pods are replaced.
  trial: 30s
  # How long a new pod may take to become ready after it starts. A Deployment's own progressDeadlineSeconds takes
  # precedence.
  timeout: 10m
  # The resources, nodeSelector and tolerations of the controller's pod.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# Set this to true if Argo CD renders the chart. The chart then adds versions of its two safety checks, on uninstalling
# and on changing nodeIdentity, that work under Argo CD. If this is empty, it is true when the cluster has Argo CD's
# kind Application. The value has no effect on `helm install` and `helm upgrade`.
argoCD:

# Whether kubelet passes each pod's service account token to the driver. With false, the driver refuses a volume that
# needs the token, such as a volume that names a Secret directly.
podTokens: true

topology:
  # Node labels that any pod may read, besides the standard topology labels. Each item is a key or a pattern such as
  # example.com/*.
  extraLabels: []

# The name that pods read as ${cluster:name} and in ${otel}. Kubernetes itself has no name for a cluster.
clusterName: ""

facts:
  # Facts that any pod may read, besides those that are allowed by default. docs/reference/volumes.md lists them. The
  # chart grants the driver only the permissions that the listed facts need. For example:
  #   - node:providerID
  #   - namespaceLabel:example.com/*
  #   - top:replicas
  allow: []

owners:
  # Kinds of owner that the driver may read when it follows a pod's owners, besides the built-in workloads. The chart
  # grants the driver `get` on them, and also `list` and `watch` if facts.allow has top:replicas. For example:
  #   - apiGroups: [argoproj.io]
  #     resources: [rollouts]
  extraRules: []

# Environment variables for the driver, such as HTTPS_PROXY and NO_PROXY. Give a list, as in a container's `env`, or a
# map of names to values.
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
  # The memory that one namespace, and all namespaces together, may use on a node. Both limits count cached Secrets and
  # ConfigMaps, and every snapshot that a container still holds.
  namespaceBytes: 268435456
  nodeBytes: 1073741824

# How long the driver lets one call from kubelet wait for a missing source, such as a Secret. Kubelet gives up on a call
# after 120 s.
publishWaitSeconds: 110

# How the driver replaces a volume's mount with that of a new snapshot: beneath (needs Linux 6.5), tuck (works on any
# kernel), or auto.
swap: auto

# The lifetime of the pod tokens that kubelet passes to the driver. The minimum is 600.
tokenExpirationSeconds: 3600

# The `context=` option of every volume's tmpfs, for nodes that enforce SELinux.
# For example system_u:object_r:container_file_t:s0.
selinuxContext: ""

# The container port `http`, which serves /healthz, /readyz and /metrics.
httpPort: 9808

# The container port `query`, which listens only on the pod's loopback address. `downward-csi holders` reaches it
# through a port forward, which the Role downward-csi-viewer allows. With 0, the chart creates neither the port nor the
# Role, and the command needs permission to `exec` in the driver's pods.
queryPort: 9809

# Lets the driver see the node's processes, so that it can tell which version of a Secret each container has. With
# false, `holders` reports containers as unknown, `inspect` reports them as unsure, and the driver sends no signals.
hostPID: true

# The path on the node of the container runtime's socket, from which `holders` learns a container's variables. If this
# is empty, the driver tries the default sockets of containerd, k3s, k0s, MicroK8s and CRI-O.
runtimeSocket: ""

# Runs the driver on the node's network, so that a network plugin can itself use the driver's volumes. httpPort is then
# a port of the node, there is no query port, and `downward-csi holders` needs permission to `exec` in the driver's
# pods.
hostNetwork: false

# The API server's address, for nodes on which the `kubernetes` Service does not work yet when the driver starts. The
# host must be in the server's certificate. If the host is empty, the driver uses the Service.
apiServer:
  host: ""
  port: 443

# The key of a taint that your nodes start with, such as downward.csi/not-ready. The driver removes the taint from its
# node once kubelet has registered the driver. This needs Kubernetes 1.30.
startupTaint: ""

probes:
  # http or exec. Use exec if a network policy keeps kubelet from reaching the driver's pod.
  mode: http
  startup: {periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# The chart accepts requests, but no limits. The memory of volumes is charged to the driver and outlives its container,
# so a memory limit could kill the driver again after every restart. Use limits.nodeBytes to bound that memory.
resources:
  requests:
    # The driver rarely uses this much. The request decides how quickly a change reaches the volumes on a node whose CPU
    # is saturated.
    cpu: 100m
    memory: 64Mi

# A pod that uses the driver cannot start on a node that has no driver. So by default the driver runs on every Linux
# node, and is evicted last.
priorityClassName: system-node-critical
# Creates a ResourceQuota for a system priority class. GKE needs one to admit pods of that class outside kube-system.
# The quota is too large to limit anything.
priorityClassQuota: true
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}

# How many nodes are upgraded at a time. Unless hostNetwork is set, each node keeps its old driver until the new driver
# works.
maxUnavailable: 10%

podLabels: {}
podAnnotations: {}

# podMonitor and prometheusRule need the Prometheus Operator's CustomResourceDefinitions. Set `labels` to match your
# Prometheus's selectors.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  # Peers that may reach the port `http`, as in an ingress rule's `from`. If the list is empty, no peer may.
  from: []
  # The egress rules must let the driver reach the API server, or your proxy and DNS. To narrow them, add `to` with
  # those addresses.
  egress:
    - ports:
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 6443}
        - {protocol: TCP, port: 16443}
