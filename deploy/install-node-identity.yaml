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
    app.kubernetes.io/version: "0.2.0"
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
    app.kubernetes.io/version: "0.2.0"
---
# Source: downward-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
rules:
  # To act as the node that the driver's own pod runs on, and as no other.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  # What it may ask for as that node. The API server then allows only what it allows that node's kubelet: its own Node,
  # its own pods, and the Secrets and ConfigMaps that those pods name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: ["impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  - apiGroups: [""]
    resources: [configmaps, pods, secrets]
    verbs:
      - impersonate-on:associated-node:get
      - impersonate-on:associated-node:list
      - impersonate-on:associated-node:watch
  # To say on a pod why its volume waits.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The owner chain.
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
    app.kubernetes.io/version: "0.2.0"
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
# Bound to nobody. Bind it to those who run `downward-csi holders` or `downward-csi restart`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: downward-csi-viewer
  namespace: downward-csi
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
rules:
  # To find the driver of each node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To reach its query port. The API server asks for both verbs for a port forward over WebSocket.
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
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: downward-csi
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Kubelet keeps one endpoint per driver, so the old pod must go before the new one starts.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: downward-csi
        app.kubernetes.io/name: downward-csi
        app.kubernetes.io/version: 0.2.0
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: downward-csi
      # A Service called downward-csi would otherwise add variables with the prefix of the driver's own.
      enableServiceLinks: false
      # To see what each container has mounted, to reach the runtime, and to signal the containers that ask for it.
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: driver
          image: "localhost/downward-csi:0.2.0"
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
            # Variables rather than flags, so that `inspect` and `probe` find them too.
            - name: DOWNWARD_CSI_KUBELET_DIR
              value: "/var/lib/kubelet"
            - name: DOWNWARD_CSI_WORK_DIR
              value: /run/downward-csi
            - name: DOWNWARD_CSI_HISTORY_DIR
              value: /run/downward-csi-history
          ports:
            - name: http
              containerPort: 9808
            # On the loopback address only. `downward-csi holders` finds it by this name.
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
          # No memory limit: volumes' pages are charged here and outlive the container, so one could kill it for good.
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes allows Bidirectional mount propagation only in a privileged container.
            privileged: true
            # Mounting, giving files their owners and writing in kubelet's directory need root.
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # The sockets and every volume's target, at the host's own path. Bidirectional carries the driver's mounts
            # to the host. Add no second hostPath inside or above it: that would pin old snapshots in memory.
            - name: kubelet
              mountPath: "/var/lib/kubelet"
              mountPropagation: Bidirectional
            # Mount points that only the driver sees, and the socket for `inspect` and `probe`.
            - name: work
              mountPath: /run/downward-csi
            # What the driver has seen of each pod, for its successor. It is used only if the node's /run is a tmpfs.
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
    app.kubernetes.io/version: "0.2.0"
    # OpenShift admits an inline volume to a restricted pod only with this label. Kubernetes needs none.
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
  # Kubelet sends the token in a field that is never logged. The driver takes it in either place.
  serviceAccountTokenInSecrets: true
  # The driver applies fsGroup itself. Files are shared between pods, so kubelet must not change them.
  fsGroupPolicy: None
---
# Source: downward-csi/templates/adoption.yaml
# Moves a new pod's built-in volumes onto the driver. Each is renamed to downward-source-N, which no container mounts,
# and a volume of the driver takes its old name. `downward-csi convert` follows the same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-adoption
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies, and may add volumes.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Nothing that the driver may need in order to start must wait for the driver.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["downward-csi"]}
        - {key: downward.csi/adopt, operator: Exists}
  matchConditions:
    - name: has-volumes
      expression: has(object.spec.volumes)
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # The values that adopt, by their lower-case spelling. Any other value, such as `none`, leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # A pod on the host's network may have to start before the driver, a sandboxed runtime may not show the driver's
    # mounts, and a pod that was changed here cannot be applied a second time, as one with no controller may be.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # For each volume, in order, the `refresh` that it is to have, or '' if nothing asks for its adoption.
    - name: refresh
      expression: >-
        object.spec.volumes.map(volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(variables.podValue).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The driver cannot know the path that a subPathExpr will give, and cannot swap a mount that propagates back.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount, mount.?subPathExpr.orValue('') != '' || mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields that the driver knows. It refuses a volume with any other, such as one that a later Kubernetes adds.
    - name: kinds
      expression: "['secret', 'configMap', 'downwardAPI']"
    - name: sourceFields
      expression: "['secretName', 'name', 'items', 'defaultMode', 'optional']"
    - name: itemFields
      expression: "['key', 'path', 'mode', 'fieldRef', 'resourceFieldRef']"
    # What each volume takes files from: its projections, or else itself. With no projections, `sources` is null.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The indexes of the volumes to adopt. One that was adopted before is not among them: nothing mounts its source.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' ? [] : object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item, item.all(field, field in variables.itemFields))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # Numbers start above the highest that is taken. A volume's index would not do: it changes when a webhook puts a
    # volume in front, and the next volume to be adopted would then get a name that is in use.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-source-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-source-'))))
        ).max() + 1
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # Each new volume goes right after its source, so `count` earlier ones have moved that source along.
        expression: >-
          variables.adopted.transformList(count, index, [
            JSONPatch{
              op: 'replace',
              path: '/spec/volumes/' + string(index + count) + '/name',
              value: 'downward-source-' + string(variables.first + count)
            },
            JSONPatch{
              op: 'add',
              path: '/spec/volumes/' + string(index + count + 1),
              value: {
                'name': dyn(object.spec.volumes[index].name),
                'csi': dyn({
                  'driver': dyn('downward.csi'),
                  'readOnly': dyn(true),
                  'volumeAttributes': dyn({
                    'from': dyn('downward-source-' + string(variables.first + count)),
                    'refresh': dyn(variables.refresh[index])
                  })
                })
              }
            }
          ]).flatten()
---
# Source: downward-csi/templates/adoption.yaml
# Moves a new pod's built-in volumes onto the driver. Each is renamed to downward-source-N, which no container mounts,
# and a volume of the driver takes its old name. `downward-csi convert` follows the same rules: change both together.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-by-pod
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  # If an expression fails or costs too much, the pod is created as it was, and kubelet serves its volumes.
  failurePolicy: Ignore
  # Webhooks run after policies, and may add volumes.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      # A pod's volumes cannot change after it is created.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    namespaceSelector:
      matchExpressions:
        # Nothing that the driver may need in order to start must wait for the driver.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["downward-csi"]}
        - {key: downward.csi/adopt, operator: DoesNotExist}
  matchConditions:
    - name: asks-for-adoption
      expression: >-
        object.metadata.?labels[?'downward.csi/adopt'].hasValue() ||
        object.metadata.?annotations.orValue({}).exists(key, key.startsWith('adopt.downward.csi/'))
    - name: has-volumes
      expression: has(object.spec.volumes)
    # Kubelet runs a static pod from its own file, whatever the pod's mirror in the API says.
    - name: not-a-mirror
      expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
    - name: not-windows
      expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
  variables:
    # The values that adopt, by their lower-case spelling. Any other value, such as `none`, leaves a volume alone.
    - name: modes
      expression: "{'live': 'live', 'onrestart': 'onRestart', 'never': 'never'}"
    - name: ownLabel
      expression: object.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # A pod on the host's network may have to start before the driver, a sandboxed runtime may not show the driver's
    # mounts, and a pod that was changed here cannot be applied a second time, as one with no controller may be.
    - name: needsOwnLabel
      expression: >-
        object.spec.?hostNetwork.orValue(false) ||
        object.spec.?runtimeClassName.orValue('') != '' ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    - name: podValue
      expression: >-
        variables.ownLabel != '' ? variables.ownLabel
          : namespaceObject.metadata.?labels[?'downward.csi/adopt'].orValue('')
    # For each volume, in order, the `refresh` that it is to have, or '' if nothing asks for its adoption.
    - name: refresh
      expression: >-
        object.spec.volumes.map(volume, variables.modes[?
          object.metadata.?annotations[?('adopt.downward.csi/' + volume.name)].orValue(variables.podValue).lowerAscii()
        ].orValue(''))
    - name: mounts
      expression: >-
        (object.spec.?initContainers.orValue([]) + object.spec.?containers.orValue([]))
          .map(container, container.?volumeMounts.orValue([])).flatten()
    - name: mounted
      expression: variables.mounts.map(mount, mount.name)
    # The driver cannot know the path that a subPathExpr will give, and cannot swap a mount that propagates back.
    - name: badlyMounted
      expression: >-
        variables.mounts
          .filter(mount, mount.?subPathExpr.orValue('') != '' || mount.?mountPropagation.orValue('') == 'Bidirectional')
          .map(mount, mount.name)
    # The fields that the driver knows. It refuses a volume with any other, such as one that a later Kubernetes adds.
    - name: kinds
      expression: "['secret', 'configMap', 'downwardAPI']"
    - name: sourceFields
      expression: "['secretName', 'name', 'items', 'defaultMode', 'optional']"
    - name: itemFields
      expression: "['key', 'path', 'mode', 'fieldRef', 'resourceFieldRef']"
    # What each volume takes files from: its projections, or else itself. With no projections, `sources` is null.
    - name: sources
      expression: >-
        object.spec.volumes.map(volume,
          !has(volume.projected) ? [volume]
            : volume.projected.?sources.orValue(null) == null ? [] : volume.projected.sources)
    # The indexes of the volumes to adopt. One that was adopted before is not among them: nothing mounts its source.
    - name: adopted
      expression: >-
        variables.needsOwnLabel && variables.ownLabel == '' ? [] : object.spec.volumes.transformList(index, volume,
          variables.refresh[index] != '' &&
          (has(volume.projected)
            ? volume.projected.all(field, field in ['sources', 'defaultMode'])
            : variables.kinds.exists(kind, kind in volume)) &&
          variables.sources[index].all(source,
            source.all(kind, kind == 'name' || (
              kind in variables.kinds &&
              source[kind].all(field, field in variables.sourceFields) &&
              source[kind].?items.orValue([]).all(item, item.all(field, field in variables.itemFields))))) &&
          volume.name in variables.mounted &&
          !(volume.name in variables.badlyMounted),
          index)
    # Numbers start above the highest that is taken. A volume's index would not do: it changes when a webhook puts a
    # volume in front, and the next volume to be adopted would then get a name that is in use.
    - name: first
      expression: >-
        ([-1] + object.spec.volumes
          .filter(volume, volume.name.matches('^downward-source-[0-9]+$'))
          .map(volume, int(volume.name.substring(size('downward-source-'))))
        ).max() + 1
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # Each new volume goes right after its source, so `count` earlier ones have moved that source along.
        expression: >-
          variables.adopted.transformList(count, index, [
            JSONPatch{
              op: 'replace',
              path: '/spec/volumes/' + string(index + count) + '/name',
              value: 'downward-source-' + string(variables.first + count)
            },
            JSONPatch{
              op: 'add',
              path: '/spec/volumes/' + string(index + count + 1),
              value: {
                'name': dyn(object.spec.volumes[index].name),
                'csi': dyn({
                  'driver': dyn('downward.csi'),
                  'readOnly': dyn(true),
                  'volumeAttributes': dyn({
                    'from': dyn('downward-source-' + string(variables.first + count)),
                    'refresh': dyn(variables.refresh[index])
                  })
                })
              }
            }
          ]).flatten()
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
    app.kubernetes.io/version: "0.2.0"
spec:
  # The second policy below refuses a pod that has asked for variables and has not got them.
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
      expression: object.metadata.?annotations.orValue({}).exists(key, key.startsWith('env.downward.csi/'))
  variables:
    - name: names
      expression: >-
        object.metadata.annotations.filter(key, key.startsWith('env.downward.csi/'))
          .map(key, string(key).substring(size('env.downward.csi/'))).sort()
    # YAML reads each quoted string back as it was, so no value can end its line and begin another.
    - name: env
      expression: >-
        variables.names.map(name,
          strings.quote(name) + ': ' + strings.quote(object.metadata.annotations['env.downward.csi/' + name]) + '\n'
        ).join()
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
            'driver': dyn('downward.csi'),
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
    # Each is optional because kubelet takes an empty value for a missing one. The driver waits for what is required.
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
        # A patch can add to a list only if the list exists. The variables go first, since a value can use $(NAME) only
        # of the variables above it.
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
                }]
              : (size(object.spec.?volumes.orValue([])) == 0
                  ? [JSONPatch{op: 'add', path: '/spec/volumes', value: []}] : []) +
                variables.volumes.map(volume, JSONPatch{op: 'add', path: '/spec/volumes/-', value: volume})
          )
---
# Source: downward-csi/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: downward-csi-adoption
---
# Source: downward-csi/templates/adoption.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption-by-pod
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: downward-csi-adoption-by-pod
---
# Source: downward-csi/templates/variables.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: downward-csi-variables
---
# Source: downward-csi/templates/adoption-values.yaml
# Refuses a misspelt value of adoption's label or annotations, which would otherwise leave pods unadopted in silence.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-adoption-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  # A fault in an expression must not stop pods from being created.
  failurePolicy: Ignore
  matchConstraints:
    # Workloads too, so that whoever applies one sees the refusal, and not only its controller.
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
  variables:
    # The metadata that adoption reads, after this request and before it.
    - name: metadata
      expression: >-
        [dyn(object), dyn(oldObject)].map(each,
          each == null ? dyn({})
            : request.kind.kind in ['Namespace', 'Pod'] ? each.metadata
            : request.kind.kind == 'CronJob' ? each.?spec.jobTemplate.spec.template.metadata.orValue({})
            : each.?spec.template.metadata.orValue({}))
    # Its keys of adoption, each as KEY=VALUE.
    - name: settings
      expression: >-
        variables.metadata.map(metadata,
          (metadata.?labels[?'downward.csi/adopt'].hasValue()
            ? ['downward.csi/adopt=' + metadata.labels['downward.csi/adopt']] : []) +
          metadata.?annotations.orValue({})
            .filter(key, key.startsWith('adopt.downward.csi/'))
            .map(key, key + '=' + metadata.annotations[key]))
    # A bad value from before this policy was installed passes, or its object could not even lose a finalizer.
    - name: refused
      expression: >-
        variables.settings[0].filter(setting,
          !(setting.split('=', 2)[1].lowerAscii() in ['live', 'onrestart', 'never', 'none']) &&
          !(setting in variables.settings[1]))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: "variables.refused[0] + ' is not valid: use live, onRestart, never or none'"
      # For a value that cannot be shown, such as one with a line break.
      message: >-
        a value of downward.csi/adopt or adopt.downward.csi/VOLUME is not valid: use live, onRestart, never or none
---
# Source: downward-csi/templates/variables.yaml
# Refuses the annotations on a pod that would otherwise start without its variables, or wait for a driver in vain.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: asks-for-variables
      expression: object.metadata.?annotations.orValue({}).exists(key, key.startsWith('env.downward.csi/'))
  validations:
    - expression: "!('kubernetes.io/config.mirror' in object.metadata.annotations)"
      message: "a static pod cannot have env.downward.csi/ annotations: remove them"
    - expression: >-
        object.spec.?os.name.orValue('') != 'windows' &&
        object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') != 'windows'
      message: "a Windows pod cannot have env.downward.csi/ annotations, since the driver does not run there: remove them"
    - expression: request.namespace != 'downward-csi'
      message: "a pod in the driver's own namespace cannot have env.downward.csi/ annotations: remove them"
    - expression: object.spec.?volumes.orValue([]).exists(volume, volume.name == 'downward-env-driver')
      message: "the policy downward-csi-variables could not expand the env.downward.csi/ annotations: use fewer"
---
# Source: downward-csi/templates/adoption-values.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-adoption-values
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: downward-csi-adoption-values
  validationActions: [Deny]
---
# Source: downward-csi/templates/variables.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: downward-csi-variables
  labels:
    app.kubernetes.io/name: downward-csi
    app.kubernetes.io/instance: "downward-csi"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: downward-csi-variables
  validationActions: [Deny]
