# Rendered from deploy/chart by `make install.yaml`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: downward-csi
  labels:
    # The driver's pod is privileged.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: downward-csi/templates/quota.yaml
# GKE admits a pod of this priority class only in a namespace that has a quota for the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: downward-csi
  namespace: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
# Source: downward-csi/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: downward-csi
  namespace: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
---
# Source: downward-csi/templates/rbac.yaml
# The driver's own account has no access to Secrets or ConfigMaps. The driver reads them with each pod's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
rules:
  # The driver reads its own Node, for topology. RBAC cannot restrict this rule or the next to one node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The driver reads its node's pods, to find their owners and to check each request from kubelet.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # The driver posts Events on pods, for example to say why a volume is waiting.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # For ${cluster:uid}.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The driver follows each pod's chain of owners.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get]
---
# Source: downward-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: downward-csi
subjects:
  - kind: ServiceAccount
    name: downward-csi
    namespace: downward-csi
---
# Source: downward-csi/templates/viewer.yaml
# The chart binds this Role to nobody. Bind it to the people who run `downward-csi holders` or `downward-csi restart`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: downward-csi-viewer
  namespace: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
rules:
  # To find the driver of each node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To reach the driver's query port. The API server requires both verbs for a port forward over WebSocket.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
# Source: downward-csi/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: downward-csi
  namespace: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
  annotations:
    # Tells the next `helm upgrade` whether every driver that may still run registers node.downward.csi.
    downward.csi/second-name: after-rollout
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: downward-csi
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The new driver starts on standby beside the old driver, which is removed only once the new driver is ready.
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: downward-csi
        app.kubernetes.io/name: downward-csi
        app.kubernetes.io/version: 0.4.0
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: downward-csi
      # A Service called downward-csi would otherwise add variables with the prefix of the driver's own.
      enableServiceLinks: false
      # The driver needs this to see what each container has mounted, to reach the container runtime, and to signal the
      # containers that ask for a signal.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: driver
          image: "localhost/downward-csi:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --http-port=9808
            - --query-port=9809
            - --log-level=info
            - --log-format=text
            - --swap=auto
            - --publish-wait-seconds=110
            - --max-attribute-bytes=262144
            - --max-objects=64
            - --max-files=4096
            - --max-volume-bytes=16777216
            - --max-namespace-bytes=268435456
            - --max-node-bytes=1073741824
          env:
            - name: DOWNWARD_CSI_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # These are variables rather than flags, so that the commands `inspect` and `probe` get them too.
            - name: DOWNWARD_CSI_KUBELET_DIR
              value: "/var/lib/kubelet"
            - name: DOWNWARD_CSI_WORK_DIR
              value: /run/downward-csi
            - name: DOWNWARD_CSI_HISTORY_DIR
              value: /run/downward-csi-history
          ports:
            - name: http
              containerPort: 9808
            # This port listens only on the loopback address. `downward-csi holders` finds it by its name.
            - name: query
              containerPort: 9809
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            failureThreshold: 120
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            failureThreshold: 3
            periodSeconds: 5
            timeoutSeconds: 5
          # There is no memory limit. The memory of volumes is charged to this container and outlives it, so a limit
          # could kill the driver again after every restart.
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only in a privileged container.
            privileged: true
            # Mounting, giving files their owners and writing in kubelet's directory need root.
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # Kubelet's directory holds the sockets and every volume's target, and is mounted at the same path as on the
            # host. Bidirectional propagation carries the driver's mounts to the host. Do not add another hostPath
            # inside or above this directory, because it would keep old snapshots in memory.
            - name: kubelet
              mountPath: "/var/lib/kubelet"
              mountPropagation: Bidirectional
            # Mount points that only the driver sees, and the socket for `inspect` and `probe`.
            - name: work
              mountPath: /run/downward-csi
            # What the driver has observed about each pod, kept for the driver's next run. The driver uses this
            # directory only if the node's /run is a tmpfs.
            - name: history
              mountPath: /run/downward-csi-history
      volumes:
        - name: kubelet
          hostPath:
            path: "/var/lib/kubelet"
            type: Directory
        - name: work
          emptyDir:
            medium: Memory
        - name: history
          hostPath:
            path: /run/downward-csi-history
            type: DirectoryOrCreate
---
# Source: downward-csi/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: downward.csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
    # OpenShift admits an inline volume to a restricted pod only with this label. Kubernetes itself ignores the label.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  # Kubelet says which pod each volume is for.
  podInfoOnMount: true
  # Kubelet repeats each publish, which renews tokens and gives a restarted driver its volumes back.
  requiresRepublish: true
  # Secrets and ConfigMaps are read with the pod's own token.
  tokenRequests:
    - audience: ""
      expirationSeconds: 3600
  # The driver applies fsGroup itself. Files are shared between pods, so kubelet must not change them.
  fsGroupPolicy: None
---
# Source: downward-csi/templates/csidriver.yaml
# A second name for the same driver, for volumes that need no token. A pod that uses this name does not depend on its
# service account, and kubelet calls the driver only to mount and to unmount.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: node.downward.csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
    security.openshift.io/csi-ephemeral-volume-profile: restricted
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: None
