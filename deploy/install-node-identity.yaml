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
            - --node-identity=true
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
# Source: downward-csi/templates/idle-labels.yaml
# Warns whoever sets a label that nothing in this install would act on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-idle-labels
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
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
  # Skip Kubernetes' own controllers, which would only log the warning once for each pod that they create.
  matchConditions:
    - name: is-not-a-controller
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:kube-system:')"
  variables:
    - name: metadata
      expression: >-
        [dyn(object), dyn(oldObject)].map(each,
          each == null ? dyn({})
            : request.kind.kind in ['Namespace', 'Pod'] ? each.metadata
            : request.kind.kind == 'CronJob' ? each.?spec.jobTemplate.spec.template.metadata.orValue({})
            : each.?spec.template.metadata.orValue({}))
    - name: own
      expression: "[dyn(object), dyn(oldObject)].map(each, each == null ? dyn({}) : each.metadata)"
  validations:
    - expression: >-
        [variables.metadata, variables.own].all(metadata,
          metadata[0].?labels[?'downward.csi/on-change'].orValue('none') in ['none', metadata[1].?labels[?'downward.csi/on-change'].orValue('none')])
      message: "nothing acts on the label downward.csi/on-change: set the chart's nodeIdentity and rollouts.enabled to true"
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
# Source: downward-csi/templates/idle-labels.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-idle-labels
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.4.0"
spec:
  policyName: downward-csi-idle-labels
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
