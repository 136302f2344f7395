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
# Source: downward-csi/templates/controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
  namespace: downward-csi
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
# Source: downward-csi/templates/rotations.yaml
# The controller's types in `rollout/src/rotation` have the same fields: change both together.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rotations.downward.csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
  annotations:
    # Deleting the definition would delete every Rotation, and so end every halt.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    # If Argo CD keeps the definition after rollouts are turned off, the Application does not become OutOfSync.
    argocd.argoproj.io/compare-options: IgnoreExtraneous
spec:
  group: downward.csi
  names: {kind: Rotation, listKind: RotationList, plural: rotations, singular: rotation}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: How far the changes of one Secret or ConfigMap have been rolled out to the workloads that use it.
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name.startsWith('secret-') || self.metadata.name.startsWith('configmap-')
              message: name a Rotation after its Secret or ConfigMap, as in secret-db or configmap-settings
          properties:
            metadata: {type: object}
            spec:
              type: object
              properties:
                object:
                  description: The Secret or ConfigMap. This field is needed only if that object's name is too long to be part of the Rotation's name.
                  type: object
                  required: [kind, name]
                  properties:
                    kind: {type: string, enum: [Secret, ConfigMap]}
                    name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: the object of a Rotation cannot change}
                suspend:
                  description: While this is true, no further workload is rolled for the Secret or ConfigMap.
                  type: boolean
                resume:
                  description: A request to continue after a halt. The controller acts on it once for each new value of `at`.
                  type: object
                  required: [at]
                  properties:
                    at:
                      description: Any text that differs from the previous request's, such as the current time.
                      type: string
                      minLength: 1
                      maxLength: 128
                    skip:
                      description: The workloads to leave out of the current change, such as deployment/api.
                      type: array
                      maxItems: 100
                      items: {type: string, maxLength: 512}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase:
                  type: string
                  enum: [Waiting, Rolling, Halted, Suspended, Incomplete, Complete]
                message:
                  description: What is happening, and what to do if the rotation needs someone to act.
                  type: string
                progress:
                  description: The number of workloads that are done, and the total number of workloads.
                  type: string
                counts:
                  description: The number of workloads in each state.
                  type: object
                  additionalProperties: {type: integer}
                workloads:
                  description: Up to 100 workloads, in the order in which they are rolled.
                  type: array
                  items:
                    type: object
                    required: [name, state]
                    properties:
                      name: {type: string}
                      state:
                        description: Done, Trial, Rolling, Reverting, Waiting, Stuck, Failed, Skipped or NotRolled.
                        type: string
                      reason: {type: string}
                      progress:
                        description: After the trial, the number of pods that have been replaced, and the total number of pods.
                        type: string
                      trialEnds:
                        description: The time at which the trial passes, if the trial pod stays ready until then.
                        type: string
                        format: date-time
                history:
                  description: The last ten outcomes, the oldest first.
                  type: array
                  items:
                    type: object
                    required: [time, outcome, message]
                    properties:
                      time: {type: string, format: date-time}
                      outcome: {type: string}
                      message: {type: string}
                conditions:
                  description: The conditions Ready, Reconciling and Stalled.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, observedGeneration, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                record:
                  description: The controller's own state. No other program should rely on its fields.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
---
# Source: downward-csi/templates/controller.yaml
# The controller has no access to Secrets or ConfigMaps. The policies in rollouts-accounts.yaml restrict its `patch` and
# `delete`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
rules:
  # The controller watches nodes so that it does not blame a new value when a node is down.
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # The controller deletes only a pod that is unready and has an old value. It patches a trial pod only to make kubelet
  # report that pod's status.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, list, patch, watch]
  # The controller evicts one pod of a workload for a trial. The API server checks each eviction against the
  # PodDisruptionBudgets.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list, patch, watch]
  - apiGroups: [downward.csi]
    resources: [rotations]
    verbs: [create, delete, list, watch]
  - apiGroups: [downward.csi]
    resources: [rotations/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
# Source: downward-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
rules:
  # Lets the driver impersonate the node that its own pod runs on, and no other node.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  # The requests that the driver may make as that node. The API server then allows only what it allows the node's
  # kubelet: the node's own Node and pods, and the Secrets and ConfigMaps that those pods name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: ["impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  - apiGroups: [""]
    resources: [configmaps, pods, secrets]
    verbs:
      - impersonate-on:associated-node:get
      - impersonate-on:associated-node:list
      - impersonate-on:associated-node:watch
  # The driver reads the label downward.csi/on-change of namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The driver sets a condition on a pod that has an old value. The policy downward-csi-condition refuses any other
  # change.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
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
# Source: downward-csi/templates/rotations.yaml
# Adds Rotations to the built-in role edit. Only the controller may write their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi-rotations-edit
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [downward.csi]
    resources: [rotations]
    verbs: [create, delete, deletecollection, patch, update]
---
# Source: downward-csi/templates/rotations.yaml
# Adds Rotations to the built-in role view. Only the controller may write their status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi-rotations-view
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [downward.csi]
    resources: [rotations]
    verbs: [get, list, watch]
---
# Source: downward-csi/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: downward-csi-controller}
subjects:
  - {kind: ServiceAccount, name: downward-csi-controller, namespace: "downward-csi"}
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
# Source: downward-csi/templates/controller.yaml
# For the leader election, and to import the records that release 0.3.0 kept in Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
  namespace: downward-csi
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, get, list, patch, update]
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
# Source: downward-csi/templates/controller.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
  namespace: downward-csi
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: downward-csi-controller}
subjects:
  - {kind: ServiceAccount, name: downward-csi-controller, namespace: "downward-csi"}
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
            - --node-identity=true
            - --conditions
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
# Source: downward-csi/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/instance: downward-csi
    app.kubernetes.io/name: downward-csi-controller
    app.kubernetes.io/version: 0.4.0
  name: downward-csi-controller
  namespace: downward-csi
spec:
  # One replica is enough. No change is missed while the controller is down, and a second replica would only stand by.
  replicas: 1
  # The controller of release 0.3.0 takes no part in the leader election, so it must be gone before the next one starts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: downward-csi-controller}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: downward-csi
        app.kubernetes.io/name: downward-csi-controller
        app.kubernetes.io/version: 0.4.0
    spec:
      serviceAccountName: downward-csi-controller
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      containers:
        - name: controller
          image: "localhost/downward-csi:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --namespace=downward-csi
            - --parallel=5
            - --trial=30s
            - --timeout=10m
            - --log-level=info
            - --log-format=text
          env:
            # With the pod's UID as its identity, a restarted container becomes the leader again at once.
            - name: DOWNWARD_CSI_IDENTITY
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          ports:
            - {name: http, containerPort: 9808}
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
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
  # Kubelet sends the token in the request's `secrets` field, which is never logged. The driver accepts the token there
  # or in the volume context.
  serviceAccountTokenInSecrets: true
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
---
# Source: downward-csi/templates/adoption.yaml
# Moves a new pod's built-in volumes onto the driver. Each built-in volume stays in the pod. Its mounts are redirected
# to a new CSI volume, downward-N, which takes its files from the built-in volume. `downward-csi convert` follows the
# same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-adoption
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies. A volume that a webhook adds stays with kubelet, so that the webhook finds its own
  # changes intact if it is called again.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Pods in the driver's own namespace are never adopted. The driver may need them in order to start.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["downward-csi"]}
        - {key: downward.csi/adopt, operator: Exists}
  matchConditions:
    # Nearly every pod has a projected volume for its service account token. That volume stays with kubelet, and does
    # not count.
    - name: has-a-volume-to-adopt
      expression: >-
        has(object.spec.volumes) && size(object.spec.volumes) <= 400 && object.spec.volumes.exists(volume,
          (has(volume.secret) || has(volume.configMap) || has(volume.downwardAPI) || has(volume.projected) &&
            (volume.projected.?sources.orValue(null) == null ||
              !volume.projected.sources.exists(source, has(source.serviceAccountToken)))))
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # Maps each value that turns adoption on, in lower case, to its refresh mode. Any other value, such as `none`,
    # leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # True for a pod that is adopted only if it has the label itself. A pod on the host's network may have to start
    # before the driver. A sandboxed runtime may not show the driver's mounts. And if no built-in controller owns the
    # pod, the person or operator that created it may apply it again, or compare it with the original.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion + ' ' + owner.kind in [
            'apps/v1 ReplicaSet', 'apps/v1 StatefulSet', 'apps/v1 DaemonSet', 'batch/v1 Job', 'v1 ReplicationController'
          ])
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # The sources of each volume: the projections of a projected volume, and otherwise the volume itself. A projected
    # volume with no projections has null for `sources`.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The refresh mode of each volume, in order, or '' if the volume is not to be adopted. The label always makes a
    # volume with only downward API data `live`, because programs wait for changes of their pod's labels and
    # annotations.
    - name: refresh
      expression: >-
        object.spec.volumes.transformList(index, volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(
            variables.podValue.lowerAscii() in variables.modes &&
            !variables.sources[index].exists(source, 'secret' in source || 'configMap' in source)
              ? 'live' : variables.podValue
          ).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The volumes with a mount that the driver cannot serve. The driver cannot know the path that a subPathExpr will
    # give, has `..data` only in a `live` volume, and cannot replace a mount that has Bidirectional propagation.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount,
            mount.?subPathExpr.orValue('') != '' ||
            has(mount.subPath) && mount.subPath.matches(r'^(\.?/)*\.\.') ||
            mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields of built-in volumes that the driver knows. The driver refuses a volume with any other field, such as a
    # field that a later Kubernetes adds.
    - name: itemFields
      expression: "['key', 'path', 'mode', 'fieldRef', 'resourceFieldRef']"
    - name: kinds
      expression: "['secret', 'configMap', 'downwardAPI']"
    - name: sourceFields
      expression: "['secretName', 'name', 'items', 'defaultMode', 'optional']"
    # The indexes of the volumes to adopt. A volume that is already adopted is left out, because no container mounts it
    # any more. So is a volume with an item path that kubelet accepts and the driver might refuse.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' || size(variables.mounts) > 1200 ? [] :
        object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item,
                item.all(field, field in variables.itemFields) &&
                size(item.path) <= 500 && !(item.path.contains('..') && item.path.matches(r'^(\.?/)*\.\.')))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # The N of the first new volume downward-N: one more than the highest that the pod already has.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-'))))
        ).max() + 1
    - name: names
      expression: variables.adopted.transformList(count, index, 'downward-' + string(variables.first + count))
    - name: newNames
      expression: >-
        variables.adopted.transformMapEntry(count, index, {object.spec.volumes[index].name: variables.names[count]})
    - name: driver
      # A node whose driver has yet to be upgraded may not have registered node.downward.csi, and the pod would not start
      # there.
      expression: >-
        params.?status.observedGeneration.orValue(0) == params.metadata.generation &&
        params.?status.updatedNumberScheduled.orValue(0) >= params.?status.currentNumberScheduled.orValue(0)
          ? 'node.downward.csi' : 'downward.csi'
    - name: excluded
      expression: object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('')
    - name: notExcluded
      expression: >-
        (variables.names).filter(name, !(',' + variables.excluded + ',').contains(',' + name + ','))
    - name: excludes
      expression: >-
        (variables.excluded == '' ? '' : variables.excluded + ',') + variables.notExcluded.join(',')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.adopted.transformList(count, index, JSONPatch{
            op: 'add',
            path: '/spec/volumes/-',
            value: {
              'name': dyn(variables.names[count]),
              'csi': dyn({
                'driver': dyn(variables.driver),
                'readOnly': dyn(true),
                'volumeAttributes': dyn({
                  'from': dyn(object.spec.volumes[index].name),
                  'refresh': dyn(variables.refresh[index])
                })
              })
            }
          }) +
          ['initContainers', 'containers'].map(list, dyn(object.spec)[?list].orValue([]).transformList(at, container,
            container.?volumeMounts.orValue([]).transformList(index, mount, mount.name in variables.newNames, JSONPatch{
              op: 'replace',
              path: '/spec/' + list + '/' + string(at) + '/volumeMounts/' + string(index) + '/name',
              value: variables.newNames[mount.name]
            })
          ).flatten()).flatten() +
          (size(variables.notExcluded) == 0 ? [] :
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
            [JSONPatch{
              op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excludes
            }])
---
# Source: downward-csi/templates/adoption.yaml
# Moves a new pod's built-in volumes onto the driver. Each built-in volume stays in the pod. Its mounts are redirected
# to a new CSI volume, downward-N, which takes its files from the built-in volume. `downward-csi convert` follows the
# same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-by-pod
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies. A volume that a webhook adds stays with kubelet, so that the webhook finds its own
  # changes intact if it is called again.
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Pods in the driver's own namespace are never adopted. The driver may need them in order to start.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["downward-csi"]}
        - {key: downward.csi/adopt, operator: DoesNotExist}
  matchConditions:
    # Nearly every pod has a projected volume for its service account token. That volume stays with kubelet, and does
    # not count.
    - name: has-a-volume-to-adopt
      expression: >-
        has(object.spec.volumes) && size(object.spec.volumes) <= 400 && object.spec.volumes.exists(volume,
          (object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
            object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].hasValue()) &&
          (has(volume.secret) || has(volume.configMap) || has(volume.downwardAPI) || has(volume.projected) &&
            (volume.projected.?sources.orValue(null) == null ||
              !volume.projected.sources.exists(source, has(source.serviceAccountToken)))))
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # Maps each value that turns adoption on, in lower case, to its refresh mode. Any other value, such as `none`,
    # leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # True for a pod that is adopted only if it has the label itself. A pod on the host's network may have to start
    # before the driver. A sandboxed runtime may not show the driver's mounts. And if no built-in controller owns the
    # pod, the person or operator that created it may apply it again, or compare it with the original.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion + ' ' + owner.kind in [
            'apps/v1 ReplicaSet', 'apps/v1 StatefulSet', 'apps/v1 DaemonSet', 'batch/v1 Job', 'v1 ReplicationController'
          ])
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # The sources of each volume: the projections of a projected volume, and otherwise the volume itself. A projected
    # volume with no projections has null for `sources`.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The refresh mode of each volume, in order, or '' if the volume is not to be adopted. The label always makes a
    # volume with only downward API data `live`, because programs wait for changes of their pod's labels and
    # annotations.
    - name: refresh
      expression: >-
        object.spec.volumes.transformList(index, volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(
            variables.podValue.lowerAscii() in variables.modes &&
            !variables.sources[index].exists(source, 'secret' in source || 'configMap' in source)
              ? 'live' : variables.podValue
          ).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The volumes with a mount that the driver cannot serve. The driver cannot know the path that a subPathExpr will
    # give, has `..data` only in a `live` volume, and cannot replace a mount that has Bidirectional propagation.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount,
            mount.?subPathExpr.orValue('') != '' ||
            has(mount.subPath) && mount.subPath.matches(r'^(\.?/)*\.\.') ||
            mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields of built-in volumes that the driver knows. The driver refuses a volume with any other field, such as a
    # field that a later Kubernetes adds.
    - name: itemFields
      expression: "['key', 'path', 'mode', 'fieldRef', 'resourceFieldRef']"
    - name: kinds
      expression: "['secret', 'configMap', 'downwardAPI']"
    - name: sourceFields
      expression: "['secretName', 'name', 'items', 'defaultMode', 'optional']"
    # The indexes of the volumes to adopt. A volume that is already adopted is left out, because no container mounts it
    # any more. So is a volume with an item path that kubelet accepts and the driver might refuse.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' || size(variables.mounts) > 1200 ? [] :
        object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item,
                item.all(field, field in variables.itemFields) &&
                size(item.path) <= 500 && !(item.path.contains('..') && item.path.matches(r'^(\.?/)*\.\.')))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # The N of the first new volume downward-N: one more than the highest that the pod already has.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-'))))
        ).max() + 1
    - name: names
      expression: variables.adopted.transformList(count, index, 'downward-' + string(variables.first + count))
    - name: newNames
      expression: >-
        variables.adopted.transformMapEntry(count, index, {object.spec.volumes[index].name: variables.names[count]})
    - name: driver
      # A node whose driver has yet to be upgraded may not have registered node.downward.csi, and the pod would not start
      # there.
      expression: >-
        params.?status.observedGeneration.orValue(0) == params.metadata.generation &&
        params.?status.updatedNumberScheduled.orValue(0) >= params.?status.currentNumberScheduled.orValue(0)
          ? 'node.downward.csi' : 'downward.csi'
    - name: excluded
      expression: object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('')
    - name: notExcluded
      expression: >-
        (variables.names).filter(name, !(',' + variables.excluded + ',').contains(',' + name + ','))
    - name: excludes
      expression: >-
        (variables.excluded == '' ? '' : variables.excluded + ',') + variables.notExcluded.join(',')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.adopted.transformList(count, index, JSONPatch{
            op: 'add',
            path: '/spec/volumes/-',
            value: {
              'name': dyn(variables.names[count]),
              'csi': dyn({
                'driver': dyn(variables.driver),
                'readOnly': dyn(true),
                'volumeAttributes': dyn({
                  'from': dyn(object.spec.volumes[index].name),
                  'refresh': dyn(variables.refresh[index])
                })
              })
            }
          }) +
          ['initContainers', 'containers'].map(list, dyn(object.spec)[?list].orValue([]).transformList(at, container,
            container.?volumeMounts.orValue([]).transformList(index, mount, mount.name in variables.newNames, JSONPatch{
              op: 'replace',
              path: '/spec/' + list + '/' + string(at) + '/volumeMounts/' + string(index) + '/name',
              value: variables.newNames[mount.name]
            })
          ).flatten()).flatten() +
          (size(variables.notExcluded) == 0 ? [] :
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
            [JSONPatch{
              op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excludes
            }])
---
# Source: downward-csi/templates/backups.yaml
# Excludes the driver's volumes from Velero's file backups, which would otherwise copy the Secrets in them. This policy
# covers volumes that were written by hand. The policies for adoption and for variables exclude the volumes that they
# add.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-backups
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  failurePolicy: Ignore
  # A webhook may add another volume, or replace the annotation.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # Running a mutating policy costs a second admission, so skip a pod whose volumes another policy has already
    # excluded.
    - name: has-a-volume-to-exclude
      expression: >-
        has(object.spec.volumes) && size(object.spec.volumes) <= 2000 && object.spec.volumes.exists(volume,
          volume.?csi.driver.orValue('') in ['downward.csi', 'node.downward.csi'] &&
          !(volume.name.startsWith('downward-') &&
            (',' + object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('') + ',')
              .contains(',' + volume.name + ',')))
  variables:
    # The driver takes the names of attributes in any letter case.
    - name: names
      expression: >-
        object.spec.volumes
          .filter(volume, volume.?csi.driver.orValue('') in ['downward.csi', 'node.downward.csi'])
          .map(volume, [string(volume.name)] + volume.csi.?volumeAttributes.orValue({})
            .transformList(key, value, string(key).trim().lowerAscii() == 'envvolume', string(value).trim()))
          .flatten()
    - name: excluded
      expression: object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('')
    - name: notExcluded
      expression: >-
        (variables.names).filter(name, !(',' + variables.excluded + ',').contains(',' + name + ','))
    - name: excludes
      expression: >-
        (variables.excluded == '' ? '' : variables.excluded + ',') + variables.notExcluded.join(',')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (size(variables.notExcluded) == 0 ? [] :
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
            [JSONPatch{
              op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excludes
            }])
---
# Source: downward-csi/templates/variables.yaml
# Turns a new pod's env.downward.csi/NAME annotations into variables of each of its containers. `downward-csi convert`
# makes the same change: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  # The second policy below refuses a pod that asks for variables and did not get them.
  failurePolicy: Ignore
  # Webhooks run after policies, and may add containers.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: asks-for-variables
      expression: >-
        has(object.metadata.annotations) && size(object.metadata.annotations) <= 1000 &&
        object.metadata.annotations.exists(key, key.startsWith('env.downward.csi/'))
  variables:
    - name: names
      expression: >-
        object.metadata.annotations.filter(key, key.startsWith('env.downward.csi/'))
          .map(key, string(key).substring(size('env.downward.csi/'))).sort()
    # The volume attribute `env`, as YAML. Each name and value is quoted, so that no value can end its line and define
    # another variable.
    - name: env
      expression: >-
        variables.names.map(name,
          strings.quote(name) + ': ' + strings.quote(object.metadata.annotations['env.downward.csi/' + name]) + '\n'
        ).join()
    - name: driver
      # A node whose driver has yet to be upgraded may not have registered node.downward.csi, and the pod would not start
      # there.
      expression: >-
        params.?status.observedGeneration.orValue(0) == params.metadata.generation &&
        params.?status.updatedNumberScheduled.orValue(0) >= params.?status.currentNumberScheduled.orValue(0)
          ? 'node.downward.csi' : 'downward.csi'
    # A variable that names a Secret or ConfigMap is read with the pod's token, which only the name downward.csi gets.
    - name: ownDriver
      expression: >-
        variables.env.matches(r'(?i)\$\{[^:}]*(secret|config)') ? 'downward.csi' : variables.driver
    - name: excluded
      expression: object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('')
    - name: notExcluded
      expression: >-
        (['downward-env-driver', 'downward-env']).filter(name, !(',' + variables.excluded + ',').contains(',' + name + ','))
    - name: excludes
      expression: >-
        (variables.excluded == '' ? '' : variables.excluded + ',') + variables.notExcluded.join(',')
    - name: adoption
      expression: >-
        object.metadata.?labels[?'downward.csi/adopt']
          .orValue(namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')).lowerAscii()
    # The index of the driver's volume, if `convert` or an earlier pass of this policy has added it.
    - name: earlier
      expression: >-
        object.spec.?volumes.orValue([]).transformList(index, volume,
          volume.name == 'downward-env-driver' && volume.?csi.volumeAttributes.env.hasValue(), index)
    - name: volumes
      expression: >-
        [
          {'name': dyn('downward-env'), 'emptyDir': dyn({'medium': 'Memory'})},
          {'name': dyn('downward-env-driver'), 'csi': dyn({
            'driver': dyn(variables.ownDriver),
            'readOnly': dyn(true),
            'volumeAttributes': dyn({
              'env': dyn(variables.env),
              'envVolume': dyn('downward-env'),
              'refresh': dyn(variables.adoption == 'never' ? 'never' : 'onRestart')
            })
          })}
        ]
    # Kubelet sets up only the volumes that a container mounts.
    - name: mounts
      expression: >-
        [['downward-env', 'env'], ['downward-env-driver', 'driver']].map(each,
          {'name': dyn(each[0]), 'mountPath': dyn('/run/downward.csi/' + each[1]), 'readOnly': dyn(true)})
    # Each reference is optional, because kubelet treats an empty value as a missing key. The driver itself makes the
    # pod wait for any required source.
    - name: references
      expression: >-
        variables.names.map(name, {'name': dyn(name), 'valueFrom': dyn({'fileKeyRef': {
          'volumeName': dyn('downward-env'), 'path': dyn('env'), 'key': dyn(name), 'optional': dyn(true)
        }})})
    - name: containers
      expression: >-
        ['initContainers', 'containers'].map(list, dyn(object.spec)[?list].orValue([]).transformList(index, container, {
          'path': dyn('/spec/' + list + '/' + string(index)),
          'variables': dyn(container.?env.orValue([]).map(variable, variable.name)),
          'mounted': dyn(container.?volumeMounts.orValue([]).map(mount, mount.name))
        })).flatten()
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # A patch can add to a list only if the list exists. The new variables go at the start of `env`, because $(NAME)
        # can refer only to an earlier variable.
        expression: >-
          variables.containers.map(container,
            (size(container.variables) == 0 ? [JSONPatch{op: 'add', path: container.path + '/env', value: []}] : []) +
            variables.references.filter(reference, !(reference.name in container.variables)).transformList(at, reference,
              JSONPatch{op: 'add', path: container.path + '/env/' + string(at), value: reference}) +
            (size(container.mounted) == 0
              ? [JSONPatch{op: 'add', path: container.path + '/volumeMounts', value: []}] : []) +
            variables.mounts.filter(mount, !(mount.name in container.mounted)).map(mount,
              JSONPatch{op: 'add', path: container.path + '/volumeMounts/-', value: mount})
          ).flatten() + (
            size(variables.earlier) > 0
              ? [JSONPatch{
                  op: 'replace',
                  path: '/spec/volumes/' + string(variables.earlier[0]) + '/csi/volumeAttributes/env',
                  value: variables.env
                }, JSONPatch{
                  op: 'replace',
                  path: '/spec/volumes/' + string(variables.earlier[0]) + '/csi/driver',
                  value: variables.ownDriver
                }]
              : (size(object.spec.?volumes.orValue([])) == 0
                  ? [JSONPatch{op: 'add', path: '/spec/volumes', value: []}] : []) +
                variables.volumes.map(volume, JSONPatch{op: 'add', path: '/spec/volumes/-', value: volume})
          ) +
          (size(variables.notExcluded) == 0 ? [] :
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
            [JSONPatch{
              op: 'add', path: '/metadata/annotations/backup.velero.io~1backup-volumes-excludes', value: variables.excludes
            }])
---
# Source: downward-csi/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-adoption
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
---
# Source: downward-csi/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption-by-pod
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-adoption-by-pod
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
---
# Source: downward-csi/templates/backups.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-backups
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-backups
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
---
# Source: downward-csi/templates/variables.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-variables
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
---
# Source: downward-csi/templates/adoption-values.yaml
# Refuses a misspelt value of adoption's label or annotations, which would otherwise silently leave pods unadopted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  # An error in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, pods, replicationcontrollers]
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [daemonsets, deployments, replicasets, statefulsets]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [cronjobs, jobs]
  matchConditions:
    # This cheap test lets nearly every pod skip the rest of the policy, which takes the API server several times as
    # long.
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
        has(object.metadata.annotations) && size(object.metadata.annotations) <= 1000 &&
        object.metadata.annotations.exists(key, key.startsWith('adopt.downward.csi/'))
  variables:
    - name: metadata
      expression: >-
        [dyn(object), dyn(oldObject)].map(each,
          each == null ? dyn({})
            : request.kind.kind in ['Namespace', 'Pod'] ? each.metadata
            : request.kind.kind == 'CronJob' ? each.?spec.jobTemplate.spec.template.metadata.orValue({})
            : each.?spec.template.metadata.orValue({}))
    # The adoption label and annotations, each as KEY=VALUE: first after this request, and then before it.
    - name: settings
      expression: >-
        variables.metadata.map(metadata,
          (metadata.?labels[?'downward.csi/adopt'].hasValue()
            ? ['downward.csi/adopt=' + metadata.labels['downward.csi/adopt']] : []) +
          (size(metadata.?annotations.orValue({})) > 1000 ? {} : metadata.?annotations.orValue({}))
            .filter(key, key.startsWith('adopt.downward.csi/'))
            .map(key, key + '=' + metadata.annotations[key]))
    # A bad value that the object already had is allowed. Otherwise the object could not be updated at all, not even to
    # remove a finalizer.
    - name: refused
      expression: >-
        variables.settings[0].filter(setting,
          !(setting.split('=', 2)[1].lowerAscii() in ['live', 'onrestart', 'never', 'none']) &&
          !(setting in variables.settings[1]))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: "variables.refused[0] + ' is not valid: use live, onRestart, never or none'"
      # The fallback for a value that cannot be part of a message, such as a value with a line break.
      message: >-
        a value of downward.csi/adopt or adopt.downward.csi/VOLUME is not valid: use live, onRestart, never or none
---
# Source: downward-csi/templates/rollouts-accounts.yaml
# RBAC lets the driver patch the status of every pod, and cannot be narrower. This policy restricts the driver to two
# conditions, on the pods of its own node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-condition
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    - name: is-the-driver
      expression: request.userInfo.username == 'system:serviceaccount:downward-csi:downward-csi'
  variables:
    - name: others
      expression: >-
        [dyn(oldObject), dyn(object)].map(pod,
          pod.?status.conditions.orValue([]).filter(condition,
            !(condition.type in ['downward.csi/Current', 'downward.csi/Replaceable'])))
  validations:
    # The driver's service account token names the node that the driver runs on.
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')]
      message: the driver may change only the pods of the node that it runs on
      reason: Forbidden
    # The API server updates managedFields itself, and a patch of the status cannot change the spec.
    - expression: >-
        [[dyn(oldObject.metadata), dyn(object.metadata)], [dyn(object.metadata), dyn(oldObject.metadata)]].all(pair,
          pair[0].all(key, key in ['managedFields'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(oldObject.status), dyn(object.status)], [dyn(object.status), dyn(oldObject.status)]].all(pair,
          pair[0].all(key, key in ['conditions'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        variables.others[0] == variables.others[1]
      message: the driver may change only the conditions downward.csi/Current and downward.csi/Replaceable
      reason: Forbidden
---
# Source: downward-csi/templates/rollouts-accounts.yaml
# RBAC lets the controller patch any field of any workload, and delete any pod. This policy restricts the controller to
# the changes that a rollout needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-controller
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [daemonsets, deployments, statefulsets]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:downward-csi:downward-csi-controller'
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: conditions
      expression: variables.before.?status.conditions.orValue([])
    - name: templates
      expression: "[variables.before, variables.after].map(workload, workload.spec.template)"
    - name: annotations
      expression: variables.templates.map(template, template.metadata.?annotations.orValue({}))
  validations:
    # The API server itself updates the generation, and the annotation that counts a DaemonSet's templates.
    - expression: >-
        request.operation == 'DELETE' ||
        [[dyn(variables.before.metadata), dyn(variables.after.metadata)], [dyn(variables.after.metadata), dyn(variables.before.metadata)]].all(pair,
          pair[0].all(key, key in ['annotations', 'generation', 'managedFields'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(variables.before.metadata.?annotations.orValue({})), dyn(variables.after.metadata.?annotations.orValue({}))], [dyn(variables.after.metadata.?annotations.orValue({})), dyn(variables.before.metadata.?annotations.orValue({}))]].all(pair,
          pair[0].all(key, key in ['deprecated.daemonset.template.generation'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(variables.before.spec), dyn(variables.after.spec)], [dyn(variables.after.spec), dyn(variables.before.spec)]].all(pair,
          pair[0].all(key, key in ['minReadySeconds', 'template'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(variables.templates[0].metadata), dyn(variables.templates[1].metadata)], [dyn(variables.templates[1].metadata), dyn(variables.templates[0].metadata)]].all(pair,
          pair[0].all(key, key in ['annotations'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(variables.annotations[0]), dyn(variables.annotations[1])], [dyn(variables.annotations[1]), dyn(variables.annotations[0])]].all(pair,
          pair[0].all(key, key in ['downward.csi/rolled-for'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        variables.templates[0].spec == variables.templates[1].spec
      message: the controller may change only the annotation downward.csi/rolled-for of a pod template, and minReadySeconds
      reason: Forbidden
    - expression: >-
        request.operation != 'DELETE' ||
        variables.before.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
        variables.conditions.exists(condition, condition.type == 'downward.csi/Current' && condition.status == 'False') &&
        !variables.conditions.exists(condition, condition.type == 'Ready' && condition.status == 'True')
      message: the controller may delete only a pod that has a controlling owner, and is unready and behind (has an old value)
      reason: Forbidden
---
# Source: downward-csi/templates/rollouts-accounts.yaml
# RBAC lets the controller patch any field of any pod, including its images. This policy restricts the controller to one
# toleration.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-trial-pods
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:downward-csi:downward-csi-controller'
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: tolerations
      expression: >-
        [variables.before, variables.after].map(pod,
          pod.spec.?tolerations.orValue([]).filter(toleration, toleration.?key.orValue('') != 'downward.csi/trial'))
  validations:
    - expression: >-
        [[dyn(variables.before.metadata), dyn(variables.after.metadata)], [dyn(variables.after.metadata), dyn(variables.before.metadata)]].all(pair,
          pair[0].all(key, key in ['generation', 'managedFields'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        [[dyn(variables.before.spec), dyn(variables.after.spec)], [dyn(variables.after.spec), dyn(variables.before.spec)]].all(pair,
          pair[0].all(key, key in ['tolerations'] || (key in pair[1] && pair[0][key] == pair[1][key]))) &&
        variables.tolerations[0] == variables.tolerations[1]
      message: the controller may only add the toleration downward.csi/trial to a pod
      reason: Forbidden
---
# Source: downward-csi/templates/rollouts-values.yaml
# Refuses a misspelt value of the label or the annotations that control rollouts. `downward-csi check` refuses the same
# values. No policy matches Secrets or ConfigMaps, so only `check` finds a bad label on those objects.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-rollouts-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  # An error in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, pods, replicationcontrollers]
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [daemonsets, deployments, replicasets, statefulsets]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [cronjobs, jobs]
  matchConditions:
    - name: may-have-a-setting
      expression: >-
        request.kind.kind != 'Pod' || object.metadata.?labels[?'downward.csi/on-change'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/after'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/ignore'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/min-interval'].hasValue() ||
        object.metadata.?annotations[?'downward.csi/replace-by'].hasValue()
    # Kubernetes copies a Deployment's annotations to each new ReplicaSet. If the Deployment already had a bad value,
    # refusing the copy would stop its rollouts.
    - name: is-not-a-deployments-replica-set
      expression: request.kind.kind != 'ReplicaSet' || !has(object.metadata.ownerReferences)
  variables:
    - name: metadata
      expression: >-
        [dyn(object), dyn(oldObject)].map(each,
          each == null ? dyn({})
            : request.kind.kind in ['Namespace', 'Pod'] ? each.metadata
            : request.kind.kind == 'CronJob' ? each.?spec.jobTemplate.spec.template.metadata.orValue({})
            : each.?spec.template.metadata.orValue({}))
    # The settings also apply when they are on a workload's own metadata.
    - name: own
      expression: "[dyn(object), dyn(oldObject)].map(each, each == null ? dyn({}) : each.metadata)"
  # A bad value that the object already had is allowed. Otherwise the object could not be updated at all, not even to
  # remove a finalizer.
  validations:
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0].?labels[?'downward.csi/on-change'].hasValue() ||
          metadata[0].?labels[?'downward.csi/on-change'] == metadata[1].?labels[?'downward.csi/on-change'] ||
          metadata[0].?labels[?'downward.csi/on-change'].value().matches(r'(?i)^(roll|report|none)$'))
      message: "the value of downward.csi/on-change is not valid: use roll, report or none"
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0].?annotations[?'downward.csi/ignore'].hasValue() ||
          metadata[0].?annotations[?'downward.csi/ignore'] == metadata[1].?annotations[?'downward.csi/ignore'] ||
          metadata[0].?annotations[?'downward.csi/ignore'].value().matches(r'^([\s,;\[\]"\x27]|-\s)*((?i:secrets?|configmaps?|cm)/(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)(([\s,;\[\]"\x27]|-\s)+|$))*$'))
      message: "the value of downward.csi/ignore is not valid: write items such as secret/db, configmap/flags or secret/*"
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0].?annotations[?'downward.csi/after'].hasValue() ||
          metadata[0].?annotations[?'downward.csi/after'] == metadata[1].?annotations[?'downward.csi/after'] ||
          metadata[0].?annotations[?'downward.csi/after'].value().matches(r'^([\s,;\[\]"\x27]|-\s)*((?i:(deployments?|deploy|statefulsets?|sts|daemonsets?|ds)(\.apps)?)/[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(([\s,;\[\]"\x27]|-\s)+|$))*$'))
      message: "the value of downward.csi/after is not valid: write items such as statefulset/db, deployment/api"
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0].?annotations[?'downward.csi/min-interval'].hasValue() ||
          metadata[0].?annotations[?'downward.csi/min-interval'] == metadata[1].?annotations[?'downward.csi/min-interval'] ||
          metadata[0].?annotations[?'downward.csi/min-interval'].value().matches(r'(?i)^\s*(\d{1,9}|\d{1,6} ?h( ?\d{1,6} ?m)?( ?\d{1,9} ?s)?|\d{1,6} ?m( ?\d{1,9} ?s)?|\d{1,9} ?s)\s*$'))
      message: "the value of downward.csi/min-interval is not valid: give a time such as 30s, 30m, 1h30m or 24h"
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          !metadata[0].?annotations[?'downward.csi/replace-by'].hasValue() ||
          metadata[0].?annotations[?'downward.csi/replace-by'] == metadata[1].?annotations[?'downward.csi/replace-by'] ||
          metadata[0].?annotations[?'downward.csi/replace-by'].value().matches(r'(?i)^\s*eviction\s*$'))
      message: "the value of downward.csi/replace-by is not valid: the only value is eviction"
---
# Source: downward-csi/templates/rollouts-workload-label.yaml
# Warns whoever puts `downward.csi/on-change: roll` on a workload's own metadata, where the label can only opt out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-rollouts-workload-label
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: downward.csi/on-change, operator: Exists}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [daemonsets, deployments, statefulsets]
  validations:
    # Only the request that sets the label gets the warning.
    - expression: >-
        object.metadata.?labels[?'downward.csi/on-change'].orValue('').lowerAscii() != 'roll' ||
        oldObject != null && oldObject.metadata.?labels[?'downward.csi/on-change'].orValue('').lowerAscii() == 'roll'
      message: >-
        downward.csi/on-change=roll does not turn rollouts on from a workload's own metadata, because a node does not
        see workloads: put the label on the namespace or on the pod template
---
# Source: downward-csi/templates/variables.yaml
# Refuses the annotations on a pod that would otherwise start without its variables, or wait forever for the driver.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  paramKind: {apiVersion: apps/v1, kind: DaemonSet}
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # A pod with too many annotations for a loop has its annotations formatted as text, which is then searched.
    - name: asks-for-variables
      expression: >-
        has(object.metadata.annotations) && (size(object.metadata.annotations) <= 1000
          ? object.metadata.annotations.exists(key, key.startsWith('env.downward.csi/'))
          : '%s'.format([object.metadata.annotations]).contains('"env.downward.csi/'))
  validations:
    - expression: "!('kubernetes.io/config.mirror' in object.metadata.annotations)"
      message: "a static pod cannot have env.downward.csi/ annotations: remove them"
    - expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
      message: "a Windows pod cannot have env.downward.csi/ annotations, since the driver does not run there: remove them"
    - expression: request.namespace != 'downward-csi'
      message: "a pod in the driver's own namespace cannot have env.downward.csi/ annotations: remove them"
    - expression: size(object.metadata.annotations) <= 1000
      message: "a pod with env.downward.csi/ annotations can have at most 1000 annotations: use fewer"
    - expression: object.spec.?volumes.orValue([]).exists(volume, volume.name == 'downward-env-driver')
      # The mutating policy can easily expand 100 variables, counted over all containers. If there are fewer and they
      # were not expanded, the annotations must have been added after that policy ran.
      messageExpression: >-
        size(object.metadata.annotations) <= 1000 &&
        size(object.metadata.annotations.filter(key, key.startsWith('env.downward.csi/'))) * size(object.spec.containers) < 100
          ? 'the env.downward.csi/ annotations were added by a webhook, which runs too late for them to become ' +
            'variables: put at least one of them in the pod template'
          : 'the policy downward-csi-variables could not expand the env.downward.csi/ annotations: use fewer of them'
---
# Source: downward-csi/templates/adoption-values.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-adoption-values
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
# Source: downward-csi/templates/rollouts-accounts.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-condition
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-condition
  validationActions: [Deny]
---
# Source: downward-csi/templates/rollouts-accounts.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-controller
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-controller
  validationActions: [Deny]
---
# Source: downward-csi/templates/rollouts-accounts.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-trial-pods
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-trial-pods
  validationActions: [Deny]
---
# Source: downward-csi/templates/rollouts-values.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-rollouts-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-rollouts-values
  validationActions: [Deny]
---
# Source: downward-csi/templates/rollouts-workload-label.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-rollouts-workload-label
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-rollouts-workload-label
  validationActions: [Warn]
---
# Source: downward-csi/templates/variables.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-variables
  paramRef: {name: downward-csi, namespace: "downward-csi", parameterNotFoundAction: Allow}
  validationActions: [Deny]
